"""The `estimates` and `changes` tables of all cycles, with every source of error."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.names import natural
from irt_core.reporting.estimates import KEYS, CycleEstimates
from irt_core.reporting.nulls import REASON_COLUMNS, NullCode, NullReason, reason_table
from irt_core.trend.result import TrendErrors
from irt_core.uncertainty import TotalErrors, satterthwaite, total_errors

NO_VARIATION = NullReason(
    "no test: the change has no error, as when nobody is at a level in either cycle", NullCode.NO_VARIATION
)


def population_tables(
    cycles: Mapping[str, CycleEstimates], errors: TrendErrors, scale_sd: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `estimates` and `changes`, with every figure of any cycle for every cycle and pair of cycles.

    `cycles` are in the order of the trend whose `errors` are given, and `scale_sd` is the reporting
    scale's SD: the number of its points in one unit of the trend.
    """
    names, parts = list(cycles), list(cycles.values())
    figures = _all_figures(parts)
    listed = [_listed_in(figures, name, part) for name, part in cycles.items()]
    estimates = pl.concat(
        _estimates(table, part).select(pl.lit(name).alias("cycle"), pl.all())
        for name, table, part in zip(names, listed, parts, strict=True)
    )
    moves = _Moves(parts, errors, scale_sd)

    def changes(s: int, t: int) -> pl.DataFrame:
        pair = pl.lit(names[s]).alias("from_cycle"), pl.lit(names[t]).alias("to_cycle")
        return _changes(listed[s], listed[t], moves, s, t).select(*pair, pl.all())

    tables = [changes(s, t) for s, t in combinations(range(len(names)), 2)]
    return estimates, pl.concat(tables) if tables else changes(0, 0).clear()


def _all_figures(parts: Sequence[CycleEstimates]) -> pl.DataFrame:
    """The keys of every figure, with each grouping's groups before its gaps."""
    figures = pl.concat(part.figures.select(KEYS) for part in parts).unique(maintain_order=True)
    groups = set(figures.select("grouping", "group_value").iter_rows())
    for grouping, group in parts[0].options.versus:
        if (grouping, group) not in groups:
            raise IrtError(
                f'versus names the group "{group}" of the grouping "{grouping}", which no cycle has. '
                "Correct the name, or remove it."
            )
    labels = pl.Enum(sorted({label for _, label in groups}, key=natural))
    groupings = pl.Enum(figures["grouping"].unique(maintain_order=True))
    order = pl.col("grouping").cast(groupings), pl.col("versus").is_not_null()
    return figures.sort(*order, pl.col("group_value", "versus").cast(labels), maintain_order=True)


def _listed_in(figures: pl.DataFrame, cycle: str, part: CycleEstimates) -> pl.DataFrame:
    """`figures` with the cycle's n_persons, its reason, and its row, null where there is a reason."""
    own = part.figures.with_row_index("row")
    table = figures.join(own, on=KEYS, how="left", nulls_equal=True, maintain_order="left")
    present = set(own.filter(pl.col("versus").is_null()).select("grouping", "group_value").iter_rows())
    absent = table["row"].is_null().arg_true()
    reasons = [
        next(
            (
                NullReason(f'group "{label}" is absent in cycle {cycle}', NullCode.ABSENT_GROUP)
                for label in labels
                if label is not None and (grouping, label) not in present
            ),
            NullReason(
                f"cycle {cycle} has too many groups to compare every pair; name one under versus",
                NullCode.TOO_MANY_GROUPS,
            ),
        )
        for grouping, *labels in table[absent].select(KEYS[:3]).iter_rows()
    ]
    return table.with_columns(
        table[column.name].scatter(absent, column) for column in reason_table(reasons)
    ).with_columns(
        row=pl.when(pl.col("reason").is_null()).then("row"),
        n_persons=pl.when(pl.col("row").is_null() & pl.col("versus").is_null())
        .then(0)
        .otherwise("n_persons"),
    )


def _estimates(listed: pl.DataFrame, part: CycleEstimates) -> pl.DataFrame:
    known = listed["row"].is_not_null().to_numpy()
    rows = listed["row"].drop_nulls().to_numpy()
    sampling, imputation = part.variance.sampling[rows], part.variance.imputation[rows]
    df = satterthwaite(
        sampling + imputation,
        (sampling, part.sampling_df[rows]),
        (imputation, part.options.plausible_values - 1),
    )
    estimate, errors = part.estimate[rows], total_errors(sampling + imputation, 0, 0, 1, df)
    columns = {"estimate": estimate, "standard_error": errors.standard_error} | _tests(estimate, errors)
    table = listed.select(*KEYS, "n_persons").hstack(_filled(columns, known))
    # Only a gap has a meaningful test against 0.
    is_gap = pl.col("versus").is_not_null()
    is_share, ends = pl.col("statistic").str.starts_with("share") & ~is_gap, pl.col("lower", "upper")
    return table.with_columns(
        pl.when(is_share).then(ends.clip(0, 1)).otherwise(ends),
        pl.when(is_gap).then("p_value").alias("p_value"),
        *listed[REASON_COLUMNS],
    )


def _tests(estimate: FloatArray, errors: TotalErrors) -> dict[str, FloatArray]:
    lower, upper = errors.interval(estimate)
    df, p_value = errors.degrees_of_freedom, errors.p_value(estimate)
    return {"degrees_of_freedom": df, "lower": lower, "upper": upper, "p_value": p_value}


def _filled(columns: Mapping[str, np.ndarray], known: np.ndarray) -> pl.DataFrame:
    """Columns with the given values in the `known` rows, and null in the others and for NaN."""
    full = np.full((len(columns), len(known)), np.nan)
    full[:, known] = list(columns.values())
    return pl.DataFrame(dict(zip(columns, full, strict=True)), nan_to_null=True)


def _changes(earlier: pl.DataFrame, later: pl.DataFrame, moves: "_Moves", s: int, t: int) -> pl.DataFrame:
    known = (earlier["row"].is_not_null() & later["row"].is_not_null()).to_numpy()
    rows = [table["row"].filter(known).to_numpy().astype(np.int64) for table in (earlier, later)]
    estimate = moves.parts[t].estimate[rows[1]] - moves.parts[s].estimate[rows[0]]
    errors = moves.errors_of_change(s, t, *rows)
    columns = {
        "estimate": estimate,
        "standard_error": errors.standard_error,
        "linking_error": errors.linking_error,
        "total_error": errors.total_error,
        "truncated": np.where(np.isnan(errors.linking_error), np.nan, errors.truncated),
    }
    table = later.select(*KEYS, "n_persons", earlier["n_persons"].alias("from_n_persons"))
    table = table.hstack(_filled(columns | _tests(estimate, errors), known))
    text = moves.errors.not_estimable.get((s, t))
    unlinked, untested = reason_table(
        [NullReason(text, NullCode.NO_LINKING_ERROR) if text else None, NO_VARIATION]
    ).to_dicts()
    reasons = (
        pl.coalesce(
            pl.lit(earlier[name]),
            pl.lit(later[name]),
            pl.lit(unlinked[name], pl.String),
            pl.when(pl.col("total_error") == 0).then(pl.lit(untested[name])),
        ).alias(name)
        for name in REASON_COLUMNS
    )
    return table.with_columns(pl.col("truncated").cast(pl.Boolean), *reasons)


class _Moves:
    """How each cycle's sampling moves the trend and the figures' shapes, in points of the reporting scale."""

    def __init__(self, parts: Sequence[CycleEstimates], errors: TrendErrors, scale_sd: float) -> None:
        self.parts, self.errors, self.scale_sd = parts, errors, scale_sd
        trend = [scale_sd * deviations for deviations in errors.deviations]
        if errors.dependent:
            trend = [np.sum(trend, axis=0)] * len(trend)
        # Each independent sample's part of the trend's covariance; the same persons are one sample.
        self.samples = [own.T @ own for own in (trend[:1] if errors.dependent else trend)]
        # For each cycle, (n_figures, 2 n_cycles): the covariance of its shapes with the trend.
        self.crossed = [
            part.of_figures(part.deviations @ own) for part, own in zip(parts, trend, strict=True)
        ]

    def errors_of_change(self, s: int, t: int, earlier: IntArray, later: IntArray) -> TotalErrors:
        """The errors of cycle t's figures in the rows `later`, less cycle s's in the rows `earlier`."""
        errors, n_cycles = self.errors, len(self.parts)
        places = [s, n_cycles + s, t, n_cycles + t]
        gradient = np.hstack([-self.parts[s].gradient[earlier], self.parts[t].gradient[later]])

        def carried(covariance: FloatArray) -> FloatArray:
            return np.asarray(((gradient @ covariance[np.ix_(places, places)]) * gradient).sum(axis=1))

        # The trend's own covariance is exact where its stored deviations are pooled, so they are rescaled.
        variances = [carried(sample) for sample in self.samples]
        pooled, exact = np.sum(variances, axis=0), np.maximum(self.scale_sd**2 * carried(errors.sampling), 0)
        ratio = np.divide(exact, pooled, out=np.zeros(len(exact)), where=pooled > 0)
        variances = [ratio * variance for variance in variances]
        dfs: list[FloatArray | float] = list(errors.sampling_df[: len(variances)])
        imputations = []
        for cycle, rows, sign in ((s, earlier, -1), (t, later, 1)):
            part, sample = self.parts[cycle], 0 if errors.dependent else cycle
            crossed = (self.crossed[cycle][rows][:, places] * gradient).sum(axis=1)
            variances[sample] += part.shape_variance.sampling[rows] + 2 * sign * np.sqrt(ratio) * crossed
            dfs[sample] = np.minimum(dfs[sample], part.sampling_df[rows])
            imputations.append((part.shape_variance.imputation[rows], part.options.plausible_values - 1))
        if errors.dependent:
            first, second = (part.of_figures(part.deviations) for part in (self.parts[s], self.parts[t]))
            variances[0] -= 2 * np.einsum("fr,fr->f", first[earlier], second[later], dtype=float)

        sources = [*zip(variances, dfs, strict=True), *imputations]
        sampling = np.sum([variance for variance, _ in sources], axis=0) + np.where(pooled > 0, 0, exact)
        in_points = np.nan if (s, t) in errors.not_estimable else self.scale_sd**2
        return total_errors(
            sampling,
            in_points * carried(errors.raw),
            in_points * carried(errors.corrected),
            errors.linking_df[s, t],
            satterthwaite(sampling, *sources),
        )
