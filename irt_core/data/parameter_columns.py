"""What the columns of a table of item parameters mean, and which tables cannot be read as ours."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_strings
from irt_core._base.names import NUMERIC_COLUMN, PARAMETER_COLUMN, natural

# Columns that may hold numbers and say nothing about an item's response function.
_DESCRIPTIVE = re.compile(
    r"group|cycle|item|testlet|unit|domain|model|max_score|n_persons|note.*|version|analysis|jurisdiction"
    r"|cycle_order|is_headline|in_link|links_back|linked_[ab]|dif_effect|.*_se|se_.*|se|unnamed: 0|index|",
    re.IGNORECASE,
)
_MODEL_COLUMNS = ("model", "itemtype", "irt_model")
_OUR_MODELS = re.compile(r"[123]plm?|rasch|g?pcm?|(generali[sz]ed)?partialcredit(model)?")
_GRADED = re.compile(r"grm?|graded(response)?(model)?")
_UPPER_ASYMPTOTES = ("u", "upper", "upper_asymptote")


def text_of(column: pl.Series) -> list[Any]:
    """A column of names as text, with None for a blank."""
    return as_strings(column).str.strip_chars().replace("", None).to_list()


def location_columns(names: Sequence[str]) -> list[str]:
    """The columns that give the items' locations, which must be those of one form."""
    located = sorted((n for n in names if PARAMETER_COLUMN.fullmatch(n) and n not in "ac"), key=natural)
    lookalikes = sorted({"g", "guess", "guessing"} & set(names))
    if lookalikes and "c" not in names:
        raise IrtError(
            f"The column `{lookalikes[0]}` looks like the lower asymptote. Name it `c`, or remove it."
        )
    for stem, head in (("tau", ["b"]), ("b", []), ("d", []), ("d", ["d"]), ("b", ["b"]), ("d", ["b"])):
        if located and located == [*head, *(f"{stem}{k + 1}" for k in range(len(located) - len(head)))]:
            return located
    raise IrtError(
        f"The table gives the items' locations in {', '.join(located) or 'no column'}. Use one form: "
        "`b`, with steps at b + `tau1`, ... or at b − `d1`, ...; the steps `b1`, `b2`, ...; or, "
        "without `b`, the intercepts `d` or `d1`, `d2`, ...."
    )


def metric_of(frame: pl.DataFrame, D: float) -> float:
    """The table's own `D` if it has that column, which an argument other than 1 must not contradict."""
    if "D" not in frame.columns or frame.is_empty():
        return D
    stated = frame["D"].cast(pl.Float64, strict=False).unique().to_list()
    if len(stated) > 1 or stated[0] is None or not 0 < stated[0] < np.inf:
        raise IrtError(
            "The column `D` must hold one number above 0, the same in every row. Intercepts go in `d`."
        )
    if D not in (1, stated[0]):
        raise IrtError(f"D = {D:g} was given, but the table states D = {stated[0]:g}. Remove the option.")
    return float(stated[0])


def refuse_ignored_numbers(frame: pl.DataFrame) -> None:
    """A numeric column that we do not read may be a parameter that we do not have."""
    for column in frame:
        name = column.name
        if NUMERIC_COLUMN.fullmatch(name) or _DESCRIPTIVE.fullmatch(name) or name in _UPPER_ASYMPTOTES:
            continue
        if column.dtype.is_nested():
            numeric = True
        else:
            cells = pl.Series(text_of(column), dtype=pl.String).drop_nulls().str.replace(",", ".")
            numeric = len(cells) > 0 and not cells.cast(pl.Float64, strict=False).has_nulls()
        if numeric:
            raise IrtError(
                f"The column `{name}` holds numbers that would be ignored. If it is a parameter, name it "
                f"as ours are (a, b, c, tau1, ...); if not, remove it or rename it to `note_{name}`."
            )


def unsupported(frame: pl.DataFrame) -> list[str | None]:
    """For each row, the model or parameter that we do not have, or None."""
    faults: list[str | None] = [None] * frame.height
    steps = [name for name in frame.columns if re.fullmatch(r"(b|d|tau)2", name)]
    several_steps = np.any([frame[name].is_not_null().to_numpy() for name in steps], axis=0) | np.zeros(
        frame.height, bool
    )
    for name in sorted(set(_MODEL_COLUMNS) & set(frame.columns)):
        for row, model in enumerate(text_of(frame[name])):
            spelling = re.sub(r"[\W_]", "", (model or "2pl").lower())
            # A graded item with two categories is a 2PL item.
            if not (
                _OUR_MODELS.fullmatch(spelling) or (_GRADED.fullmatch(spelling) and not several_steps[row])
            ):
                faults[row] = f'the model "{model}"'
    for name in sorted(set(_UPPER_ASYMPTOTES) & set(frame.columns)):
        for row, upper in enumerate(text_of(frame[name])):
            if upper is not None and not re.fullmatch(r"1([.,]0*)?", upper):
                faults[row] = f"an upper asymptote ({name} = {upper})"
    return faults


def supported_rows(frame: pl.DataFrame, in_use: BoolArray) -> pl.DataFrame:
    """Refuse a row `in_use` whose model we do not have, and drop the other such rows."""
    faults = unsupported(frame)
    foreign = np.array([fault is not None for fault in faults], bool)
    if (foreign & in_use).any():
        first, *others = np.flatnonzero(foreign & in_use).tolist()
        more = f" (as do {len(others)} more)" if others else ""
        raise IrtError(
            f"Item {frame['item'][first]} has {faults[first]}{more}, but trendlink has only the 1PL, "
            "2PL, 3PL, PCM and GPCM. Remove such items from the table."
        )
    return frame.filter(~foreign)


def is_export(names: Collection[str]) -> bool:
    """Whether these are the columns of our own table `item_parameters`."""
    return "linked_b" in names and "thresholds" in names


def from_export(frame: pl.DataFrame) -> pl.DataFrame:
    """Give our own `item_parameters` the columns of any other table, and keep the headline's estimates."""
    if "is_headline" in frame.columns:
        headline = frame.filter(pl.col("is_headline").cast(pl.String).str.to_lowercase().is_in(["true", "1"]))
        frame = frame if headline.is_empty() else headline
    for name in ("version", "analysis"):
        if name in frame.columns and frame[name].n_unique() > 1:
            raise IrtError(f"The table of item parameters has more than one {name}. Keep the rows of one.")
    if "unit" in frame.columns and "testlet" not in frame.columns:
        frame = frame.with_columns(testlet=pl.when(pl.col("unit") != pl.col("item")).then("unit"))
    # An item that could not be calibrated, or that too few persons took, has no parameters.
    kept = [
        name
        for name in frame.columns
        if name in ("thresholds", "D") or NUMERIC_COLUMN.fullmatch(name) or _DESCRIPTIVE.fullmatch(name)
    ]
    return frame.select(kept).filter(pl.col("b").is_not_null())


def with_threshold_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Spread the lists in `thresholds` and `thresholds_se`, which may be JSON, over tau1, tau1_se, ..."""
    for suffix in ("", "_se"):
        if (name := f"thresholds{suffix}") not in frame.columns:
            continue
        if f"tau1{suffix}" in frame.columns:
            raise IrtError(f"The table has both `{name}` and `tau1{suffix}`. Keep one.")
        lists = [
            _as_list(cell, item) for cell, item in zip(frame[name].to_list(), frame["item"], strict=True)
        ]
        frame = frame.drop(name).with_columns(
            pl.Series(f"tau{k + 1}{suffix}", [row[k] if k < len(row) else None for row in lists], pl.Float64)
            for k in range(max(map(len, lists), default=0))
        )
    return frame


def _as_list(cell: Any, item: str) -> list[float | None]:
    try:
        values = json.loads(cell or "[]") if isinstance(cell, str) else [] if cell is None else cell
        return [None if value is None else float(value) for value in values]
    except (ValueError, TypeError):
        raise IrtError(
            f'Item {item} has the thresholds "{cell}". Write them as a list: [-0.5, 0.5].'
        ) from None
