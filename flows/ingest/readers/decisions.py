"""Reads a study's decisions."""

import polars as pl

from trendlink.flows.ingest.readers.formats import open_table
from trendlink.flows.ingest.readers.named import read_named
from trendlink.flows.ingest.readers.table import ROW, Source
from trendlink.schemas.decisions import COLUMNS, REQUIRED, Decisions, parse_decisions
from trendlink.schemas.items import ItemTable
from trendlink.schemas.problems import Problem, Problems, suggestion
from trendlink.schemas.spelling import label, tidy
from trendlink.schemas.study import Study


def read_decisions(study: Study, items: ItemTable) -> Decisions:
    """The decisions, checked against the study. Other columns than ours are notes, such as who decided."""
    if study.decisions is None:
        return Decisions()
    frame = read_named(study.folder, study.decisions, COLUMNS, REQUIRED)
    header = tuple(name for name in frame.columns if name != ROW)
    # A misspelt `cycle` would otherwise make a decision hold for every cycle.
    absent = [name for name in COLUMNS if name not in header]
    Problems(
        Problem(file=study.decisions, column=name, rule="decisions have no such column", fix=meant.strip())
        for name in header
        if name not in COLUMNS and (meant := suggestion(name, absent))
    ).refuse_any()
    rows = {
        row[ROW]: [(tidy if name == "reason" else label)(row.get(name) or "") or None for name in COLUMNS]
        for row in frame.fill_nan(None).with_columns(pl.exclude(ROW).cast(pl.String)).iter_rows(named=True)
    }
    rows = {number: row for number, row in rows.items() if any(row)}
    cells = pl.DataFrame(list(rows.values()), dict.fromkeys(COLUMNS, pl.String), orient="row")
    decisions = parse_decisions(study.decisions, cells, list(rows), study, items)
    separator = open_table(study.folder / study.decisions, Source(study.decisions, COLUMNS)).separator
    return Decisions(file=study.decisions, rows=decisions, header=header, separator=separator)
