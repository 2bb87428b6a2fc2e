"""Reads a study's item table."""

import polars as pl

from trendlink.flows.ingest.readers.named import read_named
from trendlink.flows.ingest.readers.table import ROW
from trendlink.schemas import items
from trendlink.schemas.items.columns import misspelt_columns
from trendlink.schemas.problems import Problem, Problems
from trendlink.schemas.spelling import tidy
from trendlink.schemas.spreadsheet import restored
from trendlink.schemas.study import Study


def read_item_table(study: Study) -> items.ItemTable:
    """The item table, checked against the study. A draft with open questions is refused."""
    frame = read_named(study.folder, study.items, items.COLUMNS, items.REQUIRED)
    Problems(
        Problem(
            file=study.items,
            column=name,
            rule=f"the name is near `{meant}`, which the table does not have",
            fix=f'Did you mean "{meant}"? If the column only holds notes, give it another name.',
        )
        for name, meant in misspelt_columns([name for name in frame.columns if name != ROW])
    ).refuse_any()
    texts = [restored(column.cast(pl.String)) for column in frame.drop(ROW).fill_nan(None)]
    rows = [
        (row.pop(ROW), {name: text for name, cell in row.items() if cell and (text := tidy(cell))})
        for row in frame.with_columns(texts).iter_rows(named=True)
    ]
    return items.item_table(study, [(number, row) for number, row in rows if row])
