"""Reads the small tables: a study's item table, and tables of item parameters and their covariance."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from irt_core._base.names import PARAMETER_COLUMN
from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.formats import open_table
from trendlink.flows.ingest.readers.table import ROW, Source, Table
from trendlink.schemas import items, limits
from trendlink.schemas.problems import Problem, Problems, some, suggestion
from trendlink.schemas.spelling import BLANKS, folded, tidy
from trendlink.schemas.study import Study


def read_item_table(study: Study) -> items.ItemTable:
    """The item table, checked against the study. A draft with open questions is refused."""
    frame = _read(study, study.items, items.COLUMNS, items.REQUIRED)
    rows = [
        (row.pop(ROW), {name: text for name, cell in row.items() if cell and (text := tidy(cell))})
        for row in frame.with_columns(pl.exclude(ROW).cast(pl.String)).iter_rows(named=True)
    ]
    return items.item_table(study, [(number, row) for number, row in rows if row])


def read_bank(study: Study, analysis: str) -> pl.DataFrame | None:
    """The item bank of an analysis, if it has one, with its parameters as numbers."""
    if (name := study.banks.get(analysis)) is None:
        return None
    frame = _read(study, name, ("item", "a", "b", "c", "d", "b1", "d1", "tau1"), ("item",))
    return _with_numbers(frame, name, list(filter(PARAMETER_COLUMN.fullmatch, frame.columns)), study.blanks)


def read_parameter_table(path: Path) -> pl.DataFrame:
    """A table from other software, with one row for each group and item."""
    table = open_table(path, Source(str(path), ("group", "item", "a", "b", "d")))
    frame = _named(table, tuple(map(folded, table.columns)))
    return _with_numbers(frame, str(path), list(filter(PARAMETER_COLUMN.fullmatch, frame.columns)), BLANKS)


def read_covariance_table(path: Path) -> pl.DataFrame:
    """A square table, whose first column holds the rows' labels."""
    table = open_table(path, Source(str(path)))
    return _with_numbers(_named(table, ("label", *table.columns[1:])), str(path), table.columns[1:], BLANKS)


def _with_numbers(
    frame: pl.DataFrame, file: str, numeric: Collection[str], blanks: tuple[str, ...]
) -> pl.DataFrame:
    """A table of parameters without its empty rows: the `numeric` columns as numbers, the rest as labels."""
    problems, columns = Problems(), []
    for column in frame.drop(ROW):
        if column.name not in numeric:
            # A group or an item may well be named NA.
            columns.append(cells.labels(column, () if column.name in ("group", "item") else blanks))
            continue
        values, ambiguous = cells.numbers(column, blanks, None)
        wrong = ambiguous | values.is_null() & cells.tidied(column, blanks).is_not_null()
        rule, fix = "a parameter must be a number", "Write it with the decimal mark of its column."
        problems.extend(
            Problem(file=file, row=row, column=column.name, value=value, rule=rule, fix=fix)
            for row, value in frame.filter(wrong).select(ROW, column.name).iter_rows()
        )
        columns.append(values)
    problems.refuse_any()
    return pl.DataFrame(columns).filter(pl.any_horizontal(pl.all().is_not_null()))


def _read(study: Study, name: str, known: tuple[str, ...], required: tuple[str, ...]) -> pl.DataFrame:
    """The named columns, with "Max score" as max_score."""
    wanted = {spelling for column in known for spelling in (column, column.replace("_", " "))}
    table = open_table(study.folder / name, Source(name, wanted), limits.SETTINGS_BYTES)
    names = tuple(re.sub("[ -]", "_", folded(column)) for column in table.columns)
    problems = Problems()
    for column in required:
        if column not in names:
            hint = f"{suggestion(column, names)}The header has {some(filter(None, table.columns))}."
            rule = f'the column "{column}" is missing'
            problems.append(Problem(file=name, row=table.header_row, rule=rule, hint=hint, fix="Add it."))
    problems.refuse_any()
    return _named(table, names)


def _named(table: Table, names: tuple[str, ...]) -> pl.DataFrame:
    """ROW, and the table's columns under these names. One without a name is left out."""
    replace(table, columns=names).check_header()
    named = {str(position): column for position, column in enumerate(names) if column not in ("", ROW)}
    return table.read([int(position) for position in named]).rename(named)
