"""Reporting groups that the study derives from columns: crosses, cuts and quantile groups."""

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core._base.frames import as_strings
from irt_core.reporting.groups import BLANK, QuantileGrouping, cut_labels, labelled
from trendlink.flows.ingest.background import without_missing_codes
from trendlink.flows.ingest.notes import Note
from trendlink.schemas import limits
from trendlink.schemas.cycle import role_of
from trendlink.schemas.problems import Problem, Refusal
from trendlink.schemas.study import Cycle
from trendlink.schemas.study_file import Intervals

SEPARATOR = "/"  # between the values of a cross


def with_derived_groups(cycle: Cycle, persons: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """Add the role `group` of each cross and cut. An index of quantile groups becomes `quantiles`."""
    for name, grouping in cycle.groups.items():
        if isinstance(grouping, tuple):
            parts = _parts(persons, name)
            groups = parts.select(pl.concat_str(pl.all(), separator=SEPARATOR)).to_series()
            _require_distinct(cycle, name, parts, groups)
            persons = persons.with_columns(groups.alias(f"group:{name}"))
        elif isinstance(grouping, Intervals):
            index = persons[f"index:{name}"]
            cells = index.drop_nulls().unique().alias("number").to_frame()
            cells = cells.with_columns(text=as_strings(cells["number"]))
            index = without_missing_codes(grouping.column, index, cells, notes)
            if grouping.quantiles:
                derived = index.alias(f"quantiles:{grouping.quantiles}:{name}")
            else:
                intervals = np.searchsorted(grouping.cuts, index.to_numpy(), side="right")
                derived = labelled(
                    cut_labels(grouping.cuts), np.where(index.is_null(), BLANK, intervals)
                ).alias(f"group:{name}")
            persons = pl.DataFrame([*(column for column in persons if column.name != index.name), derived])
    return persons


def quantile_indices(persons: pl.DataFrame) -> dict[str, QuantileGrouping]:
    """By the grouping's name."""
    indices = {}
    for column in persons:
        if role_of(column.name) == "quantiles":
            _, n_groups, name = column.name.split(":", 2)
            indices[name] = QuantileGrouping(column.to_numpy(), int(n_groups))
    return indices


def reporting_groups(persons: pl.DataFrame, weights: FloatArray) -> pl.DataFrame:
    """One column of text for each grouping, with the quantile groups cut among these persons."""
    columns = [
        column.alias(column.name.partition(":")[2]) for column in persons if role_of(column.name) == "group"
    ]
    for name, grouping in quantile_indices(persons).items():
        columns.append(labelled(grouping.labels, grouping.codes(weights)).alias(name))
    return pl.DataFrame(columns)


def cross_combinations(persons: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """By the grouping's name: the combinations that occur, with a column for each crossed role."""
    names = [role.split(":", 2)[2] for role in persons.columns if role.startswith("crossed:0:")]
    return {name: _parts(persons, name).drop_nulls().unique() for name in names}


def _parts(persons: pl.DataFrame, name: str) -> pl.DataFrame:
    columns = [
        column
        for column in persons
        if role_of(column.name) == "crossed" and column.name.split(":", 2)[2] == name
    ]
    return pl.DataFrame(sorted(columns, key=lambda column: int(column.name.split(":")[1])))


def _require_distinct(cycle: Cycle, name: str, parts: pl.DataFrame, groups: pl.Series) -> None:
    n_groups = groups.drop_nulls().n_unique()
    if n_groups > limits.GROUPS:
        rule = f'the grouping "{name}" has {n_groups:,} combinations, and may have {limits.GROUPS:,}'
        raise Refusal(
            Problem(file=cycle.files[0], rule=rule, fix="Cross fewer columns, or merge their values.")
        )
    if n_groups < len(parts.drop_nulls().unique()):
        rule = f'two combinations of the grouping "{name}" read alike, since their values hold "{SEPARATOR}"'
        raise Refusal(Problem(file=cycle.files[0], rule=rule, fix="Recode one of those values."))
