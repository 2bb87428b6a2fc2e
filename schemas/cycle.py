"""The pandera schemas of a cycle's tables."""

from collections.abc import Iterable

import pandera.polars as pa
import polars as pl

from trendlink.schemas import limits

# A column of persons is named by its role and, if the role has several, by ":" and a name: "group:sex".
# These are the rules that the schema below enforces, as a message states them.
RULES = {
    "id": "every person needs an id",
    "jurisdiction": "every person needs a jurisdiction",
    "language": "every person needs a language",
    "weight": "a weight must be a number of 0 or more",
    "replicate": "a replicate weight must be a number of 0 or more",
    "cluster": "every person needs a cluster",
    "school": "every person needs a school",
    "senate": "every person needs a stratum for the senate weights",
    "zone": "every person needs a jackknife zone",
    "half": "a jackknife half must be 0 or 1",
    "number": "a conditioning number must be finite",
    "index": "a number that is cut into groups must be finite",
}
NUMERIC = ("weight", "replicate", "number", "index")


def persons_schema(columns: Iterable[str]) -> pa.DataFrameSchema:
    """One row for each person, with those of these columns that have a role."""
    finite = pa.Check(lambda data: data.lazyframe.select(pl.col(data.key).is_finite()), name="finite")
    weight = pa.Column(pl.Float64, [pa.Check.ge(0), finite])
    by_role = dict.fromkeys(RULES, pa.Column(pl.String)) | {
        "weight": weight,
        "replicate": weight,
        "half": pa.Column(pl.String, pa.Check.isin(["0", "1"])),
        "number": pa.Column(pl.Float64, finite, nullable=True),
        "index": pa.Column(pl.Float64, finite, nullable=True),
        "form": pa.Column(pl.String, nullable=True),
        "crossed": pa.Column(pl.String, nullable=True),
        "group": pa.Column(pl.String, nullable=True),
        "category": pa.Column(pl.String, nullable=True),
    }
    return pa.DataFrameSchema({name: by_role[role_of(name)] for name in columns if role_of(name) in by_role})


def role_of(column: str) -> str:
    """The role in a column's name."""
    return column.partition(":")[0]


# One row for each code of each item, with the first place where it stands. `form` is null unless the item
# table's row names forms. A code that is not `on_form` stands in an item's column on a form without it.
CODES = pa.DataFrameSchema(
    {
        "code_id": pa.Column(pl.Int32, unique=True),
        "item": pa.Column(pl.String),
        "form": pa.Column(pl.String, nullable=True),
        "on_form": pa.Column(pl.Boolean),
        "code": pa.Column(pl.String, pa.Check.str_length(1, 4 * limits.CELL_LENGTH)),
        "n": pa.Column(pl.Int64, pa.Check.gt(0)),
        "file": pa.Column(pl.String),
        "row": pa.Column(pl.Int64, pa.Check.gt(0)),
        "column": pa.Column(pl.String),
    },
    unique=["item", "form", "on_form", "code"],
    strict=True,
)


def responses_schema(n_persons: int, n_codes: int) -> pa.DataFrameSchema:
    """One row for each cell that is not blank."""
    return pa.DataFrameSchema(
        {
            "person": pa.Column(pl.Int32, pa.Check.in_range(0, n_persons - 1)),
            "code_id": pa.Column(pl.Int32, pa.Check.in_range(0, n_codes - 1)),
        },
        strict=True,
    )
