"""Where a stored table differs from the same table as it is made again."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from trendlink.schemas.results import TABLES


@dataclass(frozen=True)
class Difference:
    """The row in which a column differs most, within an analysis and domain."""

    view: str
    place: str  # that row's keys
    column: str | None  # None: only one of the tables has the row
    stored: Any
    again: Any
    size: float | None  # the absolute difference, between numbers
    n_rows: int  # how many differ

    def __str__(self) -> str:
        rows = f"{self.n_rows:,} rows differ" if self.n_rows > 1 else "1 row differs"
        if self.column is None:
            fault = "stored, and not made anew" if self.stored else "not stored"
            return f"{self.view}: the row {self.place} is {fault} ({rows})"
        values = f"{_shown(self.stored)} stored and {_shown(self.again)} anew"
        size = "" if self.size is None else f"by {self.size:.3g}; "
        return f"{self.view}: {self.column} of {self.place} is {values} ({size}{rows})"


def differences(
    view: str, stored: pl.DataFrame, again: pl.DataFrame, tolerance: float
) -> Iterator[Difference]:
    """Compare the figures that both have. `tolerance` is relative, or absolute for values below 1."""
    table = TABLES[view]
    keys = [key for key in table.unique if key != "version" and key in again.columns]
    columns = [
        name
        for name, column in table.columns.items()
        if name in stored.columns and name in again.columns and name not in table.unique
        if column.reproducible and column.dtype != pl.String
    ]
    again = again.select(pl.col(name).cast(stored.schema[name]) for name in (*keys, *columns))
    both = stored.with_columns(_row=True).join(
        again.with_columns(_row=True),
        keys,
        "full",
        suffix=" again",
        nulls_equal=True,
        coalesce=True,
        maintain_order="left",
    )
    scope = [key for key in ("analysis", "domain") if key in keys]
    for rows in both.partition_by(scope) if scope else [both]:
        paired = pl.col("_row").is_not_null() & pl.col("_row again").is_not_null()
        if len(unpaired := rows.filter(~paired)):
            row = unpaired.row(0, named=True)
            yield Difference(
                view, _place(row, keys), None, row["_row"], row["_row again"], None, len(unpaired)
            )
        for name in columns:
            size, differs = _compared(name, stored.schema[name], tolerance)
            if len(differing := rows.filter(paired, differs).with_columns(_size=size)):
                row = differing.sort("_size", descending=True, nulls_last=True, maintain_order=True).row(
                    0, named=True
                )
                yield Difference(
                    view,
                    _place(row, keys),
                    name,
                    row[name],
                    row[f"{name} again"],
                    row["_size"],
                    len(differing),
                )


def _compared(name: str, dtype: pl.DataType, tolerance: float) -> tuple[pl.Expr, pl.Expr]:
    """Return the size of a row's difference, and whether it counts."""
    old, new = pl.col(name), pl.col(f"{name} again")
    if isinstance(dtype, pl.List):
        alike = old.list.len() == new.list.len()
        size = (pl.when(alike).then(old) - pl.when(alike).then(new)).list.eval(pl.element().abs()).list.max()
        bound = tolerance * old.list.eval(pl.element().abs()).list.max().clip(1)
        return size, (size > bound).fill_null(False) | old.list.len().ne_missing(new.list.len())
    size = (old.cast(pl.Float64) - new.cast(pl.Float64)).abs()
    if dtype != pl.Float64:
        return size, old.ne_missing(new)
    # Degrees of freedom can be vast or infinite, and matter only by their inverse.
    if name == "degrees_of_freedom":
        old, new = 1 / old, 1 / new
    return size, old.ne_missing(new) & ~((old - new).abs() <= tolerance * old.abs().clip(1)).fill_null(False)


def _place(row: dict[str, Any], keys: list[str]) -> str:
    return ", ".join(str(row[key]) for key in keys if row[key] not in (None, "all"))


def _shown(value: Any) -> str:
    return "NULL" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
