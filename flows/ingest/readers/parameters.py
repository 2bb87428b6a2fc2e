"""Reads item banks, other software's tables of item parameters, and their covariance matrices."""

from collections.abc import Collection
from pathlib import Path

import polars as pl

from irt_core._base.names import PARAMETER_COLUMN
from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.formats import open_table
from trendlink.flows.ingest.readers.named import read_named, with_names
from trendlink.flows.ingest.readers.table import ROW, Source
from trendlink.schemas.problems import Problem, Problems
from trendlink.schemas.spelling import BLANKS, folded
from trendlink.schemas.study import Study


def read_bank(study: Study, analysis: str) -> pl.DataFrame | None:
    """The item bank of an analysis, if it has one, with its parameters as numbers."""
    if (name := study.banks.get(analysis)) is None:
        return None
    frame = read_named(study.folder, name, ("item", "a", "b", "c", "d", "b1", "d1", "tau1"), ("item",))
    return _with_numbers(frame, name, list(filter(PARAMETER_COLUMN.fullmatch, frame.columns)), study.blanks)


def read_parameter_table(path: Path) -> pl.DataFrame:
    """A table from other software, with one row for each group and item."""
    table = open_table(path, Source(str(path), ("group", "item", "a", "b", "d")))
    frame = with_names(table, tuple(map(folded, table.columns)))
    return _with_numbers(frame, str(path), list(filter(PARAMETER_COLUMN.fullmatch, frame.columns)), BLANKS)


def read_covariance_table(path: Path) -> pl.DataFrame:
    """A square table, whose first column holds the rows' labels."""
    table = open_table(path, Source(str(path)))
    return _with_numbers(
        with_names(table, ("label", *table.columns[1:])), str(path), table.columns[1:], BLANKS
    )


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
