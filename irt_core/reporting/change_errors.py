"""The sampling and linking errors of the change in any figure between two cycles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.reporting.figures import CycleEstimates, RelativeErrors
from irt_core.reporting.residuals import unit_columns
from irt_core.trend.result import TrendErrors
from irt_core.uncertainty import TotalErrors, satterthwaite, total_errors


@dataclass(frozen=True, eq=False)
class VariableTrend:
    """The trend that one variable's plausible values follow."""

    cycles: Sequence[str]  # those of `errors`
    errors: TrendErrors
    scale_sd: float  # points of the reporting scale in one unit of the trend

    def columns(self, cycle: str) -> list[int]:
        """Where the cycle's mean and SD are in `errors`."""
        position = list(self.cycles).index(cycle)
        return [position, len(self.cycles) + position]


class ChangeErrors:
    """The errors of changes between two cycles: the trends', through a figure's gradient, and its own.

    `trends` are in the order of the gradients' variables. Their samples are the same and their links
    independent.
    """

    def __init__(
        self, cycles: Mapping[str, CycleEstimates], trends: Sequence[VariableTrend], earlier: str, later: str
    ) -> None:
        self.trends, self.pair = trends, (earlier, later)
        self.estimates = cycles[earlier], cycles[later]
        self.relative = [_relative(estimates) for estimates in self.estimates]
        self.dependent = trends[0].errors.dependent
        # Each trend's mean and SD in the earlier and the later cycle, and the two cycles' positions in it.
        self.columns = [trend.columns(earlier) + trend.columns(later) for trend in trends]
        self.positions = [(columns[0], columns[2]) for columns in self.columns]

    @property
    def not_estimable(self) -> str | None:
        """Why the pair has no linking error."""
        reasons = (
            trend.errors.not_estimable.get(pair)
            for trend, pair in zip(self.trends, self.positions, strict=True)
        )
        return next(filter(None, reasons), None)

    def of_figures(self, earlier: IntArray, later: IntArray) -> TotalErrors:
        """The errors of the later cycle's figures in the rows `later`, less the earlier's in `earlier`."""
        rows = earlier, later
        # (n_variables, n_figures, 4): the change's derivatives in each trend's `columns`.
        first, second = (part.gradient[figures] for part, figures in zip(self.relative, rows, strict=True))
        gradients = [
            trend.scale_sd * np.hstack([-first[:, 2 * v : 2 * v + 2], second[:, 2 * v : 2 * v + 2]])
            for v, trend in enumerate(self.trends)
        ]
        sampling, sampling_df = self._sampling_variance(rows, gradients)
        raw, corrected, linking_df = self._linking_variance(rows, gradients)
        unknown = np.nan if self.not_estimable else 0.0
        return total_errors(sampling, raw + unknown, corrected + unknown, linking_df, sampling_df)

    def _sampling_variance(
        self, rows: Sequence[IntArray], gradients: list[FloatArray]
    ) -> tuple[FloatArray, FloatArray]:
        """With the imputation variance in it, and its degrees of freedom."""
        gradient, (deviations, sample_df) = np.hstack(gradients), self._trend_deviations()
        covariances = {sample: matrix.T @ matrix for sample, matrix in deviations.items()}
        # A trend's covariance is exact, and its stored deviations may be pooled, so they are rescaled to it.
        covariance = np.sum(list(covariances.values()), axis=0)
        pooled = _quadratic(gradient, covariance)
        for v, (trend, columns) in enumerate(zip(self.trends, self.columns, strict=True)):
            covariance[4 * v : 4 * v + 4, 4 * v : 4 * v + 4] = trend.errors.sampling[np.ix_(columns, columns)]
        exact = np.maximum(_quadratic(gradient, covariance), 0)
        ratio = np.divide(exact, pooled, out=np.zeros(len(exact)), where=pooled > 0)
        variances = {sample: ratio * _quadratic(gradient, matrix) for sample, matrix in covariances.items()}

        imputations = []
        for cycle, estimates, relative, figures, sign in zip(
            self.pair, self.estimates, self.relative, rows, (-1, 1), strict=True
        ):
            sample = None if self.dependent else cycle
            with_trend = (
                relative.contrasts[figures] @ (relative.deviations @ deviations[sample]) * gradient
            ).sum(axis=1)
            variances[sample] += relative.variance.sampling[figures] + 2 * sign * np.sqrt(ratio) * with_trend
            sample_df[sample] = np.minimum(sample_df[sample], estimates.sampling_df[figures])
            imputations.append((relative.variance.imputation[figures], estimates.n_draws - 1))
        if self.dependent:
            first, second = (
                part.contrasts[figures] @ part.deviations
                for part, figures in zip(self.relative, rows, strict=True)
            )
            variances[None] -= 2 * np.einsum("fr,fr->f", first, second, dtype=float)
        sources = [*((variance, sample_df[sample]) for sample, variance in variances.items()), *imputations]
        total = np.sum([variance for variance, _ in sources], axis=0) + np.where(pooled > 0, 0, exact)
        return total, satterthwaite(total, *sources)

    def _trend_deviations(self) -> tuple[dict[str | None, FloatArray], dict[str | None, FloatArray | float]]:
        """For each independent sample, how it moves all trends' `columns`, and its degrees of freedom.

        A sample has its cycle's name. Where the same persons recur, all cycles are the one sample None.
        """
        deviations: dict[str | None, FloatArray] = {}
        degrees: dict[str | None, FloatArray | float] = {}
        for v, (trend, columns) in enumerate(zip(self.trends, self.columns, strict=True)):
            errors = trend.errors
            for cycle, matrix, df in zip(trend.cycles, errors.deviations, errors.sampling_df, strict=True):
                sample = None if self.dependent else cycle
                deviations.setdefault(sample, np.zeros((len(matrix), 4 * len(self.trends))))
                deviations[sample][:, 4 * v : 4 * v + 4] += matrix[:, columns]
                degrees.setdefault(sample, df)
        return deviations, degrees

    def _linking_variance(
        self, rows: Sequence[IntArray], gradients: list[FloatArray]
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The raw and the bias-corrected variance, and the degrees of freedom of the first.

        Deleting a testlet moves a change by the link's shift plus the figure's relative shift in the later
        cycle, less that in the earlier. So a group's lasting DIF cancels on the common testlets.
        """
        units, shifts, noise = self._relative_shifts(rows)
        by_group = (shifts**2).sum(axis=1)
        # A sum of k normal squares has about 3 (Σ s²)² / Σ s⁴ − 2 = k degrees of freedom. Fewer units carry
        # the variance where only the replaced ones do.
        fourth = np.square(shifts**2).sum(axis=1)
        effective = np.divide(3 * by_group**2, fourth, out=np.ones(len(fourth)), where=fourth > 0) - 2
        parts = [(by_group, np.clip(effective, 1, max(len(units) - 1, 1)))]
        corrected = by_group - noise
        for trend, columns, pair, gradient in zip(
            self.trends, self.columns, self.positions, gradients, strict=True
        ):
            errors, block = trend.errors, np.ix_(columns, columns)
            parts.append((np.maximum(_quadratic(gradient, errors.raw[block]), 0), errors.linking_df[pair]))
            corrected += _quadratic(gradient, errors.corrected[block])
            shared = [u for u, unit in enumerate(errors.units) if unit in units]
            of_link = gradient @ errors.unit_shifts[shared][:, columns].T
            of_group = shifts[:, unit_columns([errors.units[u] for u in shared], list(units))]
            corrected += 2 * np.sqrt(1 - 1 / max(errors.n_units[pair], 1)) * (of_link * of_group).sum(axis=1)
        raw = np.sum([variance for variance, _ in parts], axis=0)
        # A part that is 0 but for rounding lends no degrees of freedom.
        parts = [(variance, np.where(variance > 1e-12 * raw, df, 0)) for variance, df in parts]
        most = np.maximum(np.sum([df for _, df in parts], axis=0), 1)
        return raw, corrected, np.minimum(satterthwaite(raw, *parts), most)

    def _relative_shifts(self, rows: Sequence[IntArray]) -> tuple[dict[str, None], FloatArray, FloatArray]:
        """Both cycles' units, the (n_figures, n_units) shifts, and the noise in their sum of squares."""
        if not all(part.units for part in self.relative):
            return {}, np.zeros((len(rows[0]), 0)), np.zeros(len(rows[0]))
        units = dict.fromkeys(unit for part in self.relative for unit in part.units)
        shifts, noise = np.zeros((len(rows[0]), len(units))), np.zeros(len(rows[0]))
        for part, figures, sign in zip(self.relative, rows, (-1, 1), strict=True):
            shifts[:, unit_columns(part.units, list(units))] += sign * (
                part.contrasts[figures] @ part.unit_shifts
            )
            noise += part.unit_noise[figures]
        return units, shifts, noise


def _relative(estimates: CycleEstimates) -> RelativeErrors:
    assert estimates.relative is not None, "changes need figures that were estimated with anchors"
    return estimates.relative


def _quadratic(gradient: FloatArray, covariance: FloatArray) -> FloatArray:
    return np.asarray(((gradient @ covariance) * gradient).sum(axis=1))
