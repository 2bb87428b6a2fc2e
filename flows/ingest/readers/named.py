"""Reads the small tables that a study file names, such as the item table, by the names of their columns."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from trendlink.flows.ingest.readers.formats import open_table
from trendlink.flows.ingest.readers.table import ROW, CellTable, Source
from trendlink.schemas import limits
from trendlink.schemas.problems import Problem, Problems, some, suggestion
from trendlink.schemas.spelling import folded


def read_named(folder: Path, name: str, known: Collection[str], required: Collection[str]) -> pl.DataFrame:
    """ROW and all named columns, with "Max score" as max_score. The `known` names mark the header's row."""
    wanted = {spelling for column in known for spelling in (column, column.replace("_", " "))}
    table = open_table(folder / name, Source(name, wanted), limits.SETTINGS_BYTES)
    names = tuple(re.sub("[ -]", "_", folded(column)) for column in table.columns)
    problems = Problems()
    for column in required:
        if column not in names:
            hint = f"{suggestion(column, names)}The header has {some(filter(None, table.columns))}."
            rule = f'the column "{column}" is missing'
            problems.append(Problem(file=name, row=table.header_row, rule=rule, hint=hint, fix="Add it."))
    problems.refuse_any()
    return with_names(table, names)


def with_names(table: CellTable, names: tuple[str, ...]) -> pl.DataFrame:
    """ROW, and the table's columns under these names. One without a name is left out."""
    replace(table, columns=names).check_header()
    named = {str(position): column for position, column in enumerate(names) if column not in ("", ROW)}
    return table.read([int(position) for position in named]).rename(named)
