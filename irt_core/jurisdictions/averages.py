"""Averages over jurisdictions of any figure from plausible values, with all that their changes need."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.jurisdictions.samples import pooled_rows
from irt_core.jurisdictions.trends import JurisdictionTrends, Weights
from irt_core.reporting.change_errors import VariableTrend
from irt_core.reporting.figures import CycleEstimates, RelativeErrors, Variance
from irt_core.reporting.nulls import REASON_COLUMNS, NullCode, NullReason
from irt_core.reporting.residuals import unit_columns
from irt_core.trend.result import TrendErrors
from irt_core.uncertainty import total_errors

INCOMPLETE = NullReason("no average: one of its members has no figure", NullCode.NOT_ESTIMABLE)


class AverageEstimates(NamedTuple):
    """What the tables of one jurisdiction rest on too."""

    cycles: dict[str, CycleEstimates]
    trends: list[VariableTrend]
    weights: Weights


def average_estimates(
    members: Mapping[str, Mapping[str, CycleEstimates]],
    trends: Sequence[JurisdictionTrends],
    weights: Weights,
) -> AverageEstimates:
    """An average's figures in each cycle of `weights`, and its trends.

    `members` is by jurisdiction and cycle. `trends` are in points, one for each variable of the gradients.
    """
    errors = {name: [each.of(name)[1] for each in trends] for name in members}
    cycles = {}
    for cycle, shares in weights.items():
        samples = [members[name][cycle] for name in shares]
        rows, figures = _common_figures(samples)
        moving = [_Moments(name, cycle, trends, errors[name]) for name in shares]
        cycles[cycle] = _averaged(samples, rows, figures, np.array(list(shares.values())), moving)
    of_average = [VariableTrend(list(weights), each.combination(weights)[1], 1.0) for each in trends]
    return AverageEstimates(cycles, of_average, weights)


def averaged_rows(figures: pl.DataFrame, shares: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """The average of jurisdictions' rows of `estimates`, such as published ones, by cycle and `keys`.

    `shares` has each `cycle`, `jurisdiction` and its `share`. The samples are independent, so variances add.
    """
    variance, n_members = (pl.col("share") * pl.col("standard_error")) ** 2, pl.col("n_members").first()
    rows = (
        shares.with_columns(n_members=pl.len().over("cycle"))
        .join(figures, ["cycle", "jurisdiction"], maintain_order="left_right")
        .group_by("cycle", *keys, maintain_order=True)
        .agg(
            n_persons=pl.when(pl.col("n_persons").count() == n_members).then(pl.col("n_persons").sum()),
            estimate=pl.when(pl.col("estimate").count() == n_members).then(pl.col("share").dot("estimate")),
            variance=pl.when(variance.count() == n_members).then(variance.sum()),
            noise=(variance**2 / pl.col("degrees_of_freedom")).sum(),
            source=pl.col("source").filter(pl.col("source") != "computed").first(),
        )
    )
    estimate, variances, noise = rows["estimate", "variance", "noise"].cast(pl.Float64).to_numpy().T
    degrees = np.divide(variances**2, noise, out=np.full(len(rows), np.inf), where=noise > 0)
    errors = total_errors(variances, 0.0, 0.0, 1.0, degrees)
    numbers = {"standard_error": errors.standard_error, **errors.tests(estimate)}
    numbers["degrees_of_freedom"] = np.where(np.isinf(degrees), np.nan, degrees)
    is_gap, ends = pl.col("versus").is_not_null(), pl.col("lower", "upper")
    is_share = pl.col("statistic").str.starts_with("share") & ~is_gap
    return (
        rows.drop("variance", "noise")
        .hstack(pl.DataFrame(numbers, nan_to_null=True))
        .with_columns(
            pl.when(is_share).then(ends.clip(0, 1)).otherwise(ends).name.keep(),
            pl.when(is_gap).then("p_value").alias("p_value"),
            *_incomplete(pl.col("standard_error").is_null()),
        )
    )


class _Moments:
    """How one member's means and SDs move in one cycle. The columns are those of a figure's gradient."""

    def __init__(
        self, name: str, cycle: str, trends: Sequence[JurisdictionTrends], errors: Sequence[TrendErrors]
    ) -> None:
        self.deviations = np.hstack([each.own_deviations(name, cycle) for each in trends])
        self.units = [unit for each in errors for unit in each.units]
        self.shifts = np.zeros((self.deviations.shape[1], len(self.units)))
        start = 0
        for v, (trend, each) in enumerate(zip(trends, errors, strict=True)):
            columns = VariableTrend(list(trend.fits[name]), each, 1.0).columns(cycle)
            self.shifts[2 * v : 2 * v + 2, start : start + len(each.units)] = each.unit_shifts[:, columns].T
            start += len(each.units)


def _common_figures(samples: Sequence[CycleEstimates]) -> tuple[IntArray, pl.DataFrame]:
    """The figures that all samples list, and the (n_samples, n_figures) rows that they have there."""
    keys = [name for name in samples[0].figures.columns if name not in ("n_persons", *REASON_COLUMNS)]
    common = (
        pl.concat((sample.figures.with_row_index("row") for sample in samples), how="vertical_relaxed")
        .group_by(keys, maintain_order=True)
        .agg("row", n_persons=pl.when(pl.col("n_persons").null_count() == 0).then(pl.col("n_persons").sum()))
        .filter(pl.col("row").list.len() == len(samples))
    )
    return np.array(common["row"].to_list(), np.int64).reshape(-1, len(samples)).T, common.drop("row")


def _averaged(
    samples: Sequence[CycleEstimates],
    rows: IntArray,
    figures: pl.DataFrame,
    shares: FloatArray,
    moving: Sequence[_Moments],
) -> CycleEstimates:
    def of_all(arrays: Sequence[FloatArray]) -> FloatArray:
        return np.array([array[own] for array, own in zip(arrays, rows, strict=True)])

    estimate = shares @ of_all([sample.estimate for sample in samples])
    sampling = shares[:, None] ** 2 * of_all([sample.variance.sampling for sample in samples])
    total = sampling.sum(axis=0)
    noise = (sampling**2 / of_all([sample.sampling_df for sample in samples])).sum(axis=0)
    reasons = _incomplete(pl.lit(pl.Series(np.isnan(estimate + total))))
    return replace(
        samples[0],
        figures=figures.with_columns(reasons).select(samples[0].figures.columns),
        estimate=estimate,
        variance=Variance(total, shares**2 @ of_all([sample.variance.imputation for sample in samples])),
        sampling_df=np.divide(total**2, noise, out=np.ones(len(noise)), where=noise > 0),
        # For the degrees of freedom: the members' values are drawn independently.
        n_draws=1 + round((samples[0].n_draws - 1) / float(shares @ shares)),
        relative=_relative([sample.relative for sample in samples if sample.relative], rows, shares, moving),
        versus=(),
    )


def _relative(
    parts: Sequence[RelativeErrors], rows: IntArray, shares: FloatArray, moving: Sequence[_Moments]
) -> RelativeErrors:
    """The average's errors when its own mean and SD are held.

    A member's figure moves with its own mean and SD, and by another gradient than the average's, as a share
    at a level does. That excess belongs here. The testlets' shifts add up before they are squared, so drift
    that all members share does not average out.
    """
    gradient = np.sum(
        [w * part.gradient[own] for w, part, own in zip(shares, parts, rows, strict=True)], axis=0
    )
    of_parts = (
        unit for part, moments in zip(parts, moving, strict=True) for unit in (*part.units, *moments.units)
    )
    units, n = list(dict.fromkeys(of_parts)), rows.shape[1]
    shifts, (sampling, imputation, noise) = np.zeros((n, len(units))), np.zeros((3, n))
    for share, part, own, moments in zip(shares, parts, rows, moving, strict=True):
        contrasts, excess = part.contrasts[own], part.gradient[own] - gradient
        # With g the member's gradient and ḡ the average's, gᵀΣg − ḡᵀΣḡ = (g − ḡ)ᵀΣ(g + ḡ).
        covariance = moments.deviations.T @ moments.deviations
        sampling += share**2 * (
            part.variance.sampling[own]
            + 2 * (contrasts @ (part.deviations @ moments.deviations) * part.gradient[own]).sum(axis=1)
            + (excess @ covariance * (part.gradient[own] + gradient)).sum(axis=1)
        )
        imputation += share**2 * part.variance.imputation[own]
        noise += share**2 * part.unit_noise[own]
        shifts[:, unit_columns(part.units, units)] += share * (contrasts @ part.unit_shifts)
        np.add.at(
            shifts.T, unit_columns(moments.units, units), share * (excess @ np.nan_to_num(moments.shifts)).T
        )
    n_rows = pooled_rows([len(moments.deviations) for moments in moving])[1]
    # The covariances with the means and SDs are in `sampling` already, so no deviations remain.
    none = np.broadcast_to(np.float32(0), (n, n_rows))
    identity = sparse.eye_array(n, format="csr")
    return RelativeErrors(
        gradient, Variance(sampling, imputation), identity, none, tuple(units), shifts, noise
    )


def _incomplete(condition: pl.Expr) -> list[pl.Expr]:
    return [
        pl.when(condition).then(pl.lit(str(text))).alias(name)
        for name, text in zip(REASON_COLUMNS, INCOMPLETE, strict=True)
    ]
