"""Charts of the link: its items' parameters, and their drift."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from irt_core._base.arrays import FloatArray
from irt_core.plots.canvas import (
    BLUE,
    GREY,
    INK,
    RED,
    ROW,
    WIDTH,
    NotebookFigure,
    legend,
    name_rows,
    plain,
    styled,
    values,
)
from irt_core.plots.tables import STATISTICS

PARAMETERS = {"b": "Difficulty", "a": "Slope"}
USED, LEFT_OUT = "In the link", "Left out"
MOST_NAMES = 24  # in one scatter; more could not be matched with their points
_SIDE, _NAME_SIZE = 3.9, 7.5  # a scatter's side in inches, and its names' size in points


@styled
def parameters(pairs: pl.DataFrame, pars: str = "b") -> Figure:
    """A panel for each step of `successive`, with linked_a or linked_b against its earlier value.

    The items that are left out are named first, then those furthest from the diagonal.
    """
    column, word = f"linked_{pars}", PARAMETERS[pars]
    steps = pairs.drop_nulls([column, f"{column}_before"]).partition_by("group")
    across = max(min(len(steps), 3), 1)
    down = max(-(-len(steps) // across), 1)
    height = _SIDE + 0.6
    size = np.array([WIDTH * across, height * down + 0.3])
    figure, entries = NotebookFigure(figsize=tuple(size)), {}
    for k, rows in enumerate(steps):
        # Placed by hand, since the names are laid out before anything is drawn.
        left, bottom = np.array([WIDTH * (k % across) + 0.7, height * (down - 1 - k // across) + 0.8]) / size
        axes = figure.add_axes((left, bottom, _SIDE / size[0], _SIDE / size[1]))
        points = np.column_stack([values(rows, f"{column}_before"), values(rows, column)])
        used = rows["used"].to_numpy()
        low, high = _limits(points, used)
        shown = points.clip(low + 0.015 * (high - low), high - 0.015 * (high - low))
        (line,) = axes.plot([low, high], [low, high], color=GREY, linestyle="--", linewidth=1)
        for mask, name, marker, colour in ((used, USED, "o", BLUE), (~used, LEFT_OUT, "X", RED)):
            if mask.any():
                dot = 4 if name == USED else 7
                entries[name] = axes.plot(*shown[mask].T, marker, color=colour, markersize=dot)[0]
        entries["No change"] = line
        earlier = rows["group_before"].unique()
        when = f"in {plain(earlier[0])}" if len(earlier) == 1 else "when last given"
        axes.set(xlim=(low, high), ylim=(low, high))
        axes.set(xlabel=f"{word} {when}", ylabel=f"{word} in {plain(rows['group'][0])}")
        axes.locator_params(nbins=6)
        beyond = (shown != points).any(axis=1)
        names = [
            f"{plain(item, 16)} (off the chart)" if far else plain(item, 16)
            for item, far in zip(rows["item"], beyond, strict=True)
        ]
        first = np.lexsort((-np.abs(points[:, 1] - points[:, 0]), used))[:MOST_NAMES]
        _name_points(axes, (shown - low) / (high - low), {int(i): names[i] for i in first})
    legend(figure, [(handle, name) for name, handle in entries.items()])
    return figure


def _limits(points: FloatArray, used: np.ndarray) -> tuple[float, float]:
    """Axis limits around the link's items. An item with almost no slope can have a difficulty of 50."""
    core = points[used] if used.any() else points
    span = max(np.ptp(core), 0.5)
    near = points[(points > core.min() - span / 6) & (points < core.max() + span / 6)]
    return near.min() - 0.12 * span, near.max() + 0.12 * span


def _name_points(axes: Axes, places: FloatArray, names: dict[int, str]) -> None:
    """Each name in turn takes the nearest free spot, if there is one. `places` are shares of the axes."""
    side = 72 * _SIDE
    points, leaders = places * side, []
    diagonal = np.linspace((0, 0), (side, side), 40)
    # Boxes: left, bottom, right, top.
    taken = np.vstack([np.hstack([points - 3, points + 3]), np.hstack([diagonal, diagonal])])
    turns = np.radians([0, 25, -25, 50, -50, 80, -80, 180])
    radius = np.repeat([5.0, 12, 20, 30, 42, 56, 72, 90], len(turns))[:, None]
    for i, name in names.items():
        # Away from the diagonal, along which the other points lie.
        angle = np.tile(turns, len(radius) // len(turns)) + np.radians(
            135 if points[i, 1] > points[i, 0] else -45
        )
        way = np.column_stack([np.cos(angle), np.sin(angle)])
        half, ends = np.array([0.35 * _NAME_SIZE * len(name) + 1, 0.6 * _NAME_SIZE]), points[i] + radius * way
        centres = ends + half * np.clip(2 * way, -1, 1)
        boxes = np.hstack([centres - half, centres + half])
        overlaps = (boxes[:, None, :2] < taken[:, 2:]) & (boxes[:, None, 2:] > taken[:, :2])
        free = (
            ~np.any(np.all(overlaps, axis=2), axis=1) & (boxes > 1).all(axis=1) & (boxes < side).all(axis=1)
        )
        if free.any():
            best = free.argmax()
            x, y = centres[best] / side
            axes.text(
                x, y, name, transform=axes.transAxes, size=_NAME_SIZE, ha="center", va="center_baseline"
            )
            # The leader is kept clear too, as a row of dots.
            path = np.linspace(points[i], ends[best], int(radius[best, 0] / 4) + 1)
            taken = np.vstack([taken, boxes[best], np.hstack([path - 0.3, path + 0.3])])
            leaders.append([places[i], ends[best] / side])
    leader_lines = LineCollection(
        leaders, colors="#9aa3ac", linewidths=0.5, transform=axes.transAxes, zorder=1
    )
    axes.add_collection(leader_lines, autolim=False)


@styled
def drift(table: pl.DataFrame) -> Figure:
    """A panel for each cycle, with its items by falling value. `table` is as `Dif.table`."""
    steps = table.partition_by("group")
    heights = [len(rows) + 3.5 for rows in steps] or [1]
    figure = NotebookFigure(figsize=(WIDTH, 0.4 + ROW * sum(heights)), layout="constrained")
    for rows, axes in zip(
        steps, figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0], strict=False
    ):
        rows = rows.sort("value", descending=True, nulls_last=True, maintain_order=True)
        y, cutoff = np.arange(len(rows)), values(rows, "cutoff")
        axes.barh(
            y, values(rows, "value"), 0.72, color=[RED if flag else "#a9cce3" for flag in rows["flagged"]]
        )
        # The cutoff of a test depends on the item's number of parameters.
        axes.plot(cutoff.repeat(2), (y[:, None] + [-0.5, 0.5]).ravel(), "--", color=INK, linewidth=1)
        name_rows(axes, rows["item"].to_list(), STATISTICS[rows["statistic"][0]])
        axes.set_title(plain(rows["group"][0]) if len(steps) > 1 else "")
    entries = [(Patch(color=RED), "Flagged"), (Patch(color="#a9cce3"), "Not flagged")]
    legend(figure, [*entries, (Line2D([], [], color=INK, linestyle="--", linewidth=1), "Cutoff")])
    return figure
