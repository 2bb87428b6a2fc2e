"""Reads the small tables that a study file names, such as the item table, by the names of their columns."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.formats import open_table
from trendlink.flows.ingest.readers.table import ROW, CellTable, Source
from trendlink.schemas import limits
from trendlink.schemas.problems import Problem, Problems, some, suggestion
from trendlink.schemas.spelling import column_key


def read_named(folder: Path, name: str, known: Collection[str], required: Collection[str]) -> pl.DataFrame:
    """ROW and all named columns, with "Max score" as max_score. The `known` names mark the header's row."""
    wanted = {spelling for column in known for spelling in (column, column.replace("_", " "))}
    table = open_table(folder / name, Source(name, wanted), limits.SETTINGS_BYTES)
    names = tuple(column_key(column) for column in table.columns)
    require_columns(table, names, required)
    return with_names(table, names)


def require_columns(table: CellTable, names: Collection[str], required: Collection[str]) -> None:
    """`names` are the keys of the table's columns."""
    Problems(
        Problem(
            file=table.source.name,
            row=table.header_row,
            rule=f'the column "{column}" is missing',
            hint=f"{suggestion(column, names)}The header has {some(filter(None, table.columns))}.",
            fix="Add it.",
        )
        for column in required
        if column not in names
    ).refuse_any()


def with_names(table: CellTable, names: tuple[str, ...]) -> pl.DataFrame:
    """ROW, and the table's columns under these names. One without a name is left out."""
    replace(table, columns=names).check_header()
    named = {str(position): column for position, column in enumerate(names) if column not in ("", ROW)}
    return table.read([int(position) for position in named]).rename(named)


def numbers_of(
    rows: pl.DataFrame, column: str, file: str, blanks: Collection[str], problems: Problems, finite: bool
) -> pl.Series:
    """A column as numbers. Each cell that is neither one nor blank goes to `problems`."""
    values, ambiguous = cells.numbers(rows[column], blanks, None)
    is_number = (values.is_finite().fill_null(False) if finite else values.is_not_null()) & ~ambiguous
    wrong = rows.filter(~is_number & cells.tidied(rows[column], blanks).is_not_null())
    rule, fix = "it must be a number", "Write it with the decimal mark of its column, and no other sign."
    problems.extend(
        Problem(file=file, row=row, column=column, value=str(value), rule=rule, fix=fix)
        for row, value in wrong[ROW, column].rows()
    )
    return values
