"""Reporting groups as numbers, in an order that does not depend on the cycle."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from irt_core._base.arrays import Frozen, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.names import natural

ALL = "all"
BLANK = -1


@dataclass(frozen=True, eq=False)
class Grouping(Frozen):
    name: str
    labels: tuple[str, ...]  # in natural order
    codes: IntArray  # (n_persons,): places in `labels`, or BLANK

    @classmethod
    def of(cls, column: pl.Series) -> "Grouping":
        if column.dtype.is_float():
            # pandas turns whole numbers into floats where one is missing; 1.0 is still group "1".
            column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        text = column.cast(pl.String).replace("", None)
        labels = sorted(text.drop_nulls().unique(), key=natural)
        codes = text.cast(pl.Enum(labels)).to_physical().cast(pl.Int64).fill_null(BLANK)
        return cls(column.name, tuple(labels), codes.to_numpy())


def columns_of(frame: pl.DataFrame | None, n_persons: int, rows: IntArray) -> list[pl.Series]:
    """The columns of a table with one row a person, cut to `rows`."""
    if frame is None or frame.width == 0:
        return []
    if frame.height != n_persons:
        raise IrtError(
            f"The table with the columns {', '.join(frame.columns)} has {frame.height} rows, but there are "
            f"{n_persons} persons. Give one row for each person, in the order of the responses."
        )
    return frame[rows].get_columns()


def count_distinct(codes: IntArray, units: IntArray, n_codes: int) -> IntArray:
    """(n_codes,): how many distinct units the persons of each code belong to."""
    width = int(units.max()) + 1
    pairs = np.unique((codes * width + units)[codes != BLANK])
    return np.bincount(pairs // width, minlength=n_codes)
