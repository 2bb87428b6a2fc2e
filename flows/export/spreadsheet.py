"""Tables as a spreadsheet can hold them, with text that stays text."""

import json

import polars as pl

from trendlink.schemas.spreadsheet import defused


def flattened(table: pl.DataFrame) -> pl.DataFrame:
    """Lists, and whatever else has no kind of cell, as JSON text."""
    return pl.DataFrame([_as_cells(column) for column in table])


def csv_text(table: pl.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    flat = flattened(table)
    columns = [defused(column) if column.dtype == pl.String else column for column in flat]
    names = defused(pl.Series(flat.columns, dtype=pl.String))
    return pl.DataFrame(dict(zip(names, columns, strict=True))).write_csv()


def _as_cells(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        cells = [v if v is None else json.dumps(v, default=str, ensure_ascii=False) for v in column.to_list()]
        return pl.Series(column.name, cells, pl.String)
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column
