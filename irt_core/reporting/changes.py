"""The tables `estimates` and `changes`: figures with their errors, intervals and tests."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.names import natural
from irt_core.reporting.change_errors import ChangeErrors, VariableTrend
from irt_core.reporting.estimates import KEYS
from irt_core.reporting.figures import CycleEstimates
from irt_core.reporting.nulls import REASON_COLUMNS, NullCode, NullReason, reason_table
from irt_core.trend.result import TrendErrors
from irt_core.uncertainty import satterthwaite, total_errors

NO_VARIATION = NullReason(
    "no test: the change has no error, as when nobody is at a level in either cycle", NullCode.NO_VARIATION
)
GROUPS_MOVE = NullReason(
    "no linking error: the groups are formed on plausible values, and so depend on the link",
    NullCode.NO_LINKING_ERROR,
)


def population_tables(
    cycles: Mapping[str, CycleEstimates], errors: TrendErrors, scale_sd: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `estimates` and `changes`, with every figure of any cycle for every cycle and pair of cycles.

    `cycles` are in the order of the trend whose `errors` are given, and `scale_sd` is the reporting
    scale's SD: the number of its points in one unit of the trend.
    """
    return scale_tables(cycles, [VariableTrend(list(cycles), errors, scale_sd)])


def scale_tables(
    cycles: Mapping[str, CycleEstimates], trends: Sequence[VariableTrend]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The same tables for a scale of several parts, whose `trends` are in the order of those parts."""
    figures = _all_figures(list(cycles.values()))
    listed = {name: _listed_in(figures, name, estimates) for name, estimates in cycles.items()}
    estimates = pl.concat(
        cycle_table(cycles[name], listed[name]).select(pl.lit(name).alias("cycle"), pl.all())
        for name in cycles
    )
    return estimates, changes_table(listed, cycles, trends)


def cycle_table(estimates: CycleEstimates, listed: pl.DataFrame | None = None) -> pl.DataFrame:
    """One cycle's rows of `estimates`, without the column `cycle`; by default those of its own figures."""
    # Only a gap has a meaningful test against 0.
    is_gap = pl.col("versus").is_not_null()
    is_share = pl.col("statistic").str.starts_with("share") & ~is_gap
    listed = estimates.figures.with_row_index("row") if listed is None else listed
    return estimates_table(listed, estimates, is_gap, is_share)


def estimates_table(
    listed: pl.DataFrame, estimates: CycleEstimates, is_tested: pl.Expr, is_share: pl.Expr
) -> pl.DataFrame:
    """`listed` has keys, n_persons, the reasons, and each figure's `row` in `estimates` or null."""
    known, rows = listed["row"].is_not_null().to_numpy(), listed["row"].drop_nulls().to_numpy()
    sampling, imputation = estimates.variance.sampling[rows], estimates.variance.imputation[rows]
    df = satterthwaite(
        sampling + imputation, (sampling, estimates.sampling_df[rows]), (imputation, estimates.n_draws - 1)
    )
    estimate, errors = estimates.estimate[rows], total_errors(sampling + imputation, 0, 0, 1, df)
    columns = {"estimate": estimate, "standard_error": errors.standard_error} | errors.tests(estimate)
    ends = pl.col("lower", "upper")
    return (
        listed.drop("row", *REASON_COLUMNS)
        .hstack(_with_nulls(columns, known))
        .with_columns(
            pl.when(is_share).then(ends.clip(0, 1)).otherwise(ends),
            pl.when(is_tested).then("p_value").alias("p_value"),
            *listed[REASON_COLUMNS],
        )
    )


def changes_table(
    listed: Mapping[str, pl.DataFrame], cycles: Mapping[str, CycleEstimates], trends: Sequence[VariableTrend]
) -> pl.DataFrame:
    """Every pair of cycles' changes. The `listed` tables, as for `estimates_table`, have the same keys."""
    first, pairs = next(iter(cycles)), list(combinations(cycles, 2))
    errors = [ChangeErrors(cycles, trends, *pair) for pair in pairs or [(first, first)]]
    # All pairs in one table, since a query costs more than a pair's figures.
    earlier, later = (pl.concat(listed[each.pair[side]] for each in errors) for side in range(2))
    rows = {name: table["row"].cast(pl.Int64).fill_null(-1).to_numpy() for name, table in listed.items()}
    parts = [_changes(rows[each.pair[0]], rows[each.pair[1]], each) for each in errors]
    known = (earlier["row"].is_not_null() & later["row"].is_not_null()).to_numpy()
    figures = _with_nulls({name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, known)
    of_row = np.repeat(np.arange(len(errors)), len(listed[first]))
    names = pl.DataFrame([each.pair for each in errors], ["from_cycle", "to_cycle"], orient="row")[of_row]
    unlinked = reason_table(
        NullReason(each.not_estimable, NullCode.NO_LINKING_ERROR) if each.not_estimable else GROUPS_MOVE
        for each in errors
    )[of_row]
    reasons = (
        pl.coalesce(
            pl.lit(earlier[name]),
            pl.lit(later[name]),
            pl.when(pl.col("linking_error").is_null()).then(pl.lit(unlinked[name])),
            pl.when(pl.col("total_error") == 0).then(pl.lit(str(flat))),
        ).alias(name)
        for name, flat in zip(REASON_COLUMNS, NO_VARIATION, strict=True)
    )
    keys = later.drop("row", *REASON_COLUMNS).with_columns(from_n_persons=earlier["n_persons"])
    table = names.hstack(keys).hstack(figures).with_columns(pl.col("truncated").cast(pl.Boolean), *reasons)
    return table if pairs else table.clear()


def _all_figures(cycles: Sequence[CycleEstimates]) -> pl.DataFrame:
    """The keys of every figure, with each grouping's groups before its gaps."""
    figures = pl.concat(cycle.figures.select(KEYS) for cycle in cycles).unique(maintain_order=True)
    groups = set(figures.select("grouping", "group_value").iter_rows())
    for grouping, group in cycles[-1].versus:
        if (grouping, group) not in groups:
            raise IrtError(
                f'versus names the group "{group}" of the grouping "{grouping}", which no cycle has. '
                "Correct the name, or remove it."
            )
    labels = pl.Enum(sorted({label for _, label in groups}, key=natural))
    groupings = pl.Enum(figures["grouping"].unique(maintain_order=True))
    order = pl.col("grouping").cast(groupings), pl.col("versus").is_not_null()
    return figures.sort(*order, pl.col("group_value", "versus").cast(labels), maintain_order=True)


def _listed_in(figures: pl.DataFrame, cycle: str, estimates: CycleEstimates) -> pl.DataFrame:
    """`figures` with the cycle's n_persons, its reasons, and its `row`: null if it lacks the figure."""
    in_cycle = estimates.figures.with_row_index("row")
    table = figures.join(in_cycle, on=KEYS, how="left", nulls_equal=True, maintain_order="left")
    present = set(in_cycle.filter(pl.col("versus").is_null()).select("grouping", "group_value").iter_rows())

    def why_absent(grouping: str, *labels: str | None) -> NullReason:
        for label in labels:
            if label is not None and (grouping, label) not in present:
                return NullReason(f'group "{label}" is absent in cycle {cycle}', NullCode.ABSENT_GROUP)
        text = f"cycle {cycle} has too many groups to compare every pair; name one under versus"
        return NullReason(text, NullCode.TOO_MANY_GROUPS)

    absent = table["row"].is_null().arg_true()
    reasons = reason_table(why_absent(*keys) for keys in table[absent].select(KEYS[:3]).iter_rows())
    is_absent_group = pl.col("row").is_null() & pl.col("versus").is_null()
    return table.with_columns(
        *(table[column.name].scatter(absent, column) for column in reasons),
        n_persons=pl.when(is_absent_group).then(0).otherwise("n_persons"),
    )


def _changes(earlier: IntArray, later: IntArray, pair: ChangeErrors) -> dict[str, FloatArray]:
    """Of the figures that both cycles have. `earlier` and `later` are their rows there, or −1."""
    first, second = (rows[(earlier >= 0) & (later >= 0)] for rows in (earlier, later))
    estimate = pair.estimates[1].estimate[second] - pair.estimates[0].estimate[first]
    errors = pair.of_figures(first, second)
    columns = {
        "estimate": estimate,
        "standard_error": errors.standard_error,
        "linking_error": errors.linking_error,
        "total_error": errors.total_error,
        "truncated": np.where(np.isnan(errors.linking_error), np.nan, errors.truncated),
    }
    return columns | errors.tests(estimate)


def _with_nulls(columns: Mapping[str, np.ndarray], known: BoolArray) -> pl.DataFrame:
    """Columns with the given values in the `known` rows, and null in the others and for NaN."""
    full = np.full((len(columns), len(known)), np.nan)
    full[:, known] = list(columns.values())
    return pl.DataFrame(dict(zip(columns, full, strict=True)), nan_to_null=True)
