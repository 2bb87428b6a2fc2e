"""The pandera schema of a parsed item table.

pandera takes half a second to load, so this is applied where responses are read, and not while planning.
"""

import pandera.polars as pa
import polars as pl

from trendlink.schemas import limits
from trendlink.schemas.items.columns import MODELS
from trendlink.schemas.items.table import ItemTable

_NAME = pa.Check.str_length(min_value=1)

ITEMS = pa.DataFrameSchema(
    {
        "item": pa.Column(pl.String, _NAME),
        "cycle": pa.Column(pl.String, _NAME, nullable=True),
        "form": pa.Column(pl.String, _NAME, nullable=True),
        "column": pa.Column(pl.String, _NAME),
        "character": pa.Column(pl.Int64, pa.Check.in_range(1, limits.CELL_LENGTH), nullable=True),
        "domain": pa.Column(pl.String, _NAME, nullable=True),
        "testlet": pa.Column(pl.String, _NAME, nullable=True),
        "block": pa.Column(pl.String, _NAME, nullable=True),
        "position": pa.Column(pl.Int64, pa.Check.ge(1), nullable=True),
        "model": pa.Column(pl.String, pa.Check.isin(MODELS), nullable=True),
        "options": pa.Column(pl.Int64, pa.Check.in_range(2, limits.OPTIONS), nullable=True),
        "max_score": pa.Column(pl.Int64, pa.Check.in_range(1, limits.MAX_SCORE)),
    },
    unique=["item", "cycle", "form"],
    strict=True,
    description="One row for each item, cycle and form. Keys and codes are left out.",
)


def item_frame(table: ItemTable) -> pl.DataFrame:
    """The table's used rows, validated against ITEMS."""
    types = {name: column.dtype.type for name, column in ITEMS.columns.items()}
    rows = [
        [form if name == "form" else getattr(row, name) for name in types]
        for row in table.rows
        for form in row.forms or (None,)
    ]
    return ITEMS.validate(pl.DataFrame(rows, types, orient="row"))
