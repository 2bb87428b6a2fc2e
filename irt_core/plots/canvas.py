"""What all charts share: the palette, the style, and names that are drawn as they are written."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from io import BytesIO
from typing import Any, ParamSpec

import numpy as np
import polars as pl
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from irt_core._base.arrays import FloatArray

# Okabe and Ito's colours, which the colour-blind can tell apart. Shape or lightness always says the same.
BLUE, RED = "#0072b2", "#d55e00"
INK, GREY = "#1f2933", "#66707a"
WIDTH = 4.8  # inches
ROW = 0.21

_STYLE: Any = {
    "font.size": 9,
    "text.usetex": False,
    "text.parse_math": True,  # or the escapes of `plain` would show
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "lines.markersize": 5.5,
}
_Arguments = ParamSpec("_Arguments")


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot, whose global state a library should leave alone."""

    def _repr_png_(self) -> bytes:
        picture = BytesIO()
        self.savefig(picture, format="png", dpi=110)
        return picture.getvalue()


def styled(draw: Callable[_Arguments, Figure]) -> Callable[_Arguments, Figure]:
    @wraps(draw)
    def in_style(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Figure:
        with rc_context(_STYLE):
            return draw(*arguments, **keywords)

    return in_style


def plain(name: str, most: int = 30) -> str:
    """Escaped, since matplotlib reads text between dollar signs as mathematics, and cut to fit a chart."""
    text = "".join(letter if letter.isprintable() else " " for letter in name)
    if len(text) > most:
        text = f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"
    return text.replace("$", r"\$")


def values(table: pl.DataFrame, column: str) -> FloatArray:
    """With NaN, which is not drawn, for null."""
    return table[column].cast(pl.Float64).to_numpy()


def panel(height: float) -> tuple[Figure, Axes]:
    figure = NotebookFigure(figsize=(WIDTH, height), layout="constrained")
    return figure, figure.add_subplot()


def name_rows(axes: Axes, names: Sequence[str], label: str) -> None:
    """One row for each name, from the top."""
    axes.set_yticks(range(len(names)), [plain(name) for name in names])
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.tick_params(axis="x", labeltop=len(names) > 30)
    axes.locator_params(axis="x", nbins=5)
    axes.set_xlabel(plain(label, 60))
    axes.grid(axis="x")


def name_columns(axes: Axes, names: Sequence[str]) -> None:
    labels = [plain(name, 20) for name in names]
    if len(labels) * (max(map(len, labels)) + 1) > 48:
        axes.set_xticks(np.arange(len(names)), labels, rotation=40, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(np.arange(len(names)), labels)
    axes.set_xlim(-0.4, len(names) - 0.6)


def legend(figure: Figure, entries: Iterable[tuple[Any, str]]) -> None:
    """Handles are passed by hand: matplotlib would skip a name that starts with an underscore."""
    pairs: list[tuple[Artist, str]] = [(handle, plain(name, 48)) for handle, name in entries]
    if pairs:
        across = max(1, 66 // (max(len(name) for _, name in pairs) + 7))
        n_rows = -(-len(pairs) // across)
        place: Any = "outside lower center" if figure.get_layout_engine() else "lower center"
        handles, names = zip(*pairs, strict=True)
        figure.legend(handles, names, loc=place, ncols=-(-len(pairs) // n_rows))
