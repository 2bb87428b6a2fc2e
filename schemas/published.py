"""The tables of published figures and linking errors that `[scale]` names."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from pandera.polars import DataFrameSchema

ALL = "all"
FIGURE = ("grouping", "group_value", "versus", "statistic")
_NUMBERS = ("estimate", "standard_error", "degrees_of_freedom", "lower", "upper", "p_value", "n_persons")
PUBLISHED = pl.Schema(
    dict.fromkeys(("cycle", "domain", "jurisdiction", *FIGURE), pl.String)
    | dict.fromkeys(_NUMBERS, pl.Float64)
)
LINKING_ERRORS = pl.Schema(
    dict.fromkeys(("from_cycle", "to_cycle", "domain", "statistic"), pl.String)
    | {"linking_error": pl.Float64}
)
STATISTIC = r"^(mean|sd|p[0-9]+(\.[0-9]+)?|share_(below|at|at_or_above)_-?[0-9]+(\.[0-9]+)?)$"

# For each column, what it must hold and how to mend it.
RULES = {
    "cycle": ("that is no cycle of the study", "List it under [[cycles]], or correct the name."),
    "domain": ("a row needs one of the study's domains", "Name it as the item table does."),
    "grouping": ("that is no grouping of the study", "Use a name from `groups`, or all."),
    "group_value": ("a row needs both its grouping and its group, or neither", "Fill in the other."),
    "versus": ("only a group can be compared with another", "Name the grouping and the group."),
    "statistic": ("that is no statistic", "Write mean, sd, p10, share_at_or_above_400 or the like."),
    "estimate": ("an SD must be above 0, and a share from 0 to 1", "Write 0.35 for 35%."),
    "standard_error": ("an error cannot be negative, and that of a share is below 1", "Correct the cell."),
    "linking_error": ("a linking error must be a number of 0 or more", "Correct it, or delete the row."),
    "degrees_of_freedom": ("degrees of freedom must be at least 1", "Correct the cell, or empty it."),
    "p_value": ("a p-value lies from 0 to 1", "Correct the cell, or empty it."),
    "n_persons": ("a number of persons must be whole, and not negative", "Correct the cell, or empty it."),
}
RULES["from_cycle"] = RULES["cycle"]
RULES["to_cycle"] = ("a linking error needs two different cycles of the study", RULES["cycle"][1])


def faults(
    rows: pl.DataFrame, cycles: Collection[str], domains: Collection[str], groupings: Collection[str]
) -> Iterator[tuple[str, list[int]]]:
    """The columns of either table that fail its pandera schema, with the positions of the faulty rows."""
    from pandera.errors import SchemaErrors

    try:
        _schema(rows.columns, cycles, domains, groupings).validate(rows, lazy=True)
    except SchemaErrors as errors:
        for (column,), cases in errors.failure_cases.group_by("check", maintain_order=True):
            yield str(column), cases["index"].unique().sort().to_list()


def _schema(
    columns: Collection[str], cycles: Collection[str], domains: Collection[str], groupings: Collection[str]
) -> "DataFrameSchema":
    import pandera.polars as pa

    estimate, statistic, is_whole = pl.col("estimate"), pl.col("statistic"), pl.col("grouping") == ALL
    is_gap, is_share = pl.col("versus").is_not_null(), statistic.str.starts_with("share")

    def blank_or(column: str, holds: pl.Expr) -> pl.Expr:
        return pl.col(column).is_null() | holds

    conditions: Mapping[str, pl.Expr] = {
        "cycle": pl.col("cycle").is_in(list(cycles)),
        "from_cycle": pl.col("from_cycle").is_in(list(cycles)),
        "to_cycle": pl.col("to_cycle").is_in(list(cycles))
        & pl.col("to_cycle").ne_missing(pl.col("from_cycle")),
        "domain": pl.col("domain").is_in(list(domains)),
        "grouping": is_whole | pl.col("grouping").is_in(list(groupings)),
        "group_value": pl.when(is_whole)
        .then(pl.col("group_value") == ALL)
        .otherwise(pl.col("group_value").is_not_null()),
        "versus": ~(is_gap & is_whole),
        "statistic": statistic.str.contains(STATISTIC),
        "estimate": pl.when(is_share)
        .then(estimate.is_between(pl.when(is_gap).then(-1).otherwise(0), 1))
        .otherwise(statistic.ne_missing("sd") | is_gap | (estimate > 0)),
        "standard_error": blank_or(
            "standard_error", (pl.col("standard_error") >= 0) & ~(is_share & (pl.col("standard_error") >= 1))
        ),
        "linking_error": pl.col("linking_error") >= 0,
        "degrees_of_freedom": blank_or("degrees_of_freedom", pl.col("degrees_of_freedom") >= 1),
        "p_value": blank_or("p_value", pl.col("p_value").is_between(0, 1)),
        "n_persons": blank_or("n_persons", (pl.col("n_persons") >= 0) & (pl.col("n_persons") % 1 == 0)),
    }
    # A linking error without a domain or a statistic holds for all.
    optional = ("domain", "statistic") if "linking_error" in columns else ()

    def check(column: str) -> pa.Check:
        holds = blank_or(column, conditions[column]) if column in optional else conditions[column]
        return pa.Check(lambda data: data.lazyframe.select(holds.fill_null(False)), name=column, error=column)

    return pa.DataFrameSchema(checks=[check(column) for column in conditions if column in columns])
