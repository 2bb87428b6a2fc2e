"""Users' tables as polars frames."""

from typing import Any

import numpy as np
import polars as pl

from irt_core._base.errors import IrtError


def as_frame(table: Any, what: str) -> pl.DataFrame:
    """Convert a polars or pandas frame, or a mapping of columns. NaN from pandas becomes null.

    `what` begins the message for anything else.
    """
    if isinstance(table, pl.DataFrame):
        return table
    if not hasattr(table, "items"):
        raise IrtError(
            f"{what} must be a polars or pandas table with named columns, not {type(table).__name__}."
        )
    # Column by column, since converting a pandas frame whole would need pyarrow.
    return pl.DataFrame([as_series(str(name), column) for name, column in table.items()])


def as_strings(column: pl.Series) -> pl.Series:
    """A column of codes as text. pandas turns whole numbers into floats beside a blank; 1.0 is still "1"."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def as_series(name: str, column: Any) -> pl.Series:
    """Convert a column of any library, or a list. pandas' several marks for a blank become null."""
    if isinstance(column, pl.Series):
        return column.alias(name)
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(name, np.asarray(column), nan_to_null=True)
    if hasattr(column, "isna"):
        cells = [None if blank else cell for cell, blank in zip(column.tolist(), column.isna(), strict=True)]
    else:
        cells = [None if isinstance(cell, float) and np.isnan(cell) else cell for cell in column]
    return pl.Series(name, cells, strict=False)
