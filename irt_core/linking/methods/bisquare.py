"""The bisquare link: Tukey's M-estimator, with items weighted by their precision and a scale from the data.

It matches the log slopes, and then the locations. In each stage, a cell gives a difference d from the last
earlier cycle that had its item. The variance of d is s² = v + τ², where v is its sampling variance and τ² the
variance of the drift that all items have. A residual r has the weight (1 − q)² / s², with
q = min(1, r² / (2.75² s²)).

Only successive appearances of an item are compared, also in a joint link. An item that moves once is then an
outlier once, whereas between distant cycles most items may have moved.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.linking.equations import Criterion, LinkSolution, Terms
from irt_core.linking.methods.mad import weighted_median
from irt_core.linking.methods.precision import TYPICAL_DRIFT, CellPrecision

# In units of s. The usual 4.685 lets a one-sided drift in 30% of the items through.
CUTOFF = 2.75
_MEDIAN_CHI_SQUARE = 0.4549364
_SCALE_ROUNDS = 5  # after these τ² is held, so that every further step lowers one objective
_LEAST_VARIANCE = 1e-4  # of s², so that the rounding in a table without a covariance makes no outliers
_LEAST_CURVATURE = 0.3  # of the Hessian, as a share of the IRLS Hessian; a flatter minimum is mostly noise
_MOST_ITERATIONS = 2000


@dataclass(frozen=True, eq=False)
class Differences:
    """One row for each two successive appearances of an item, sorted by their pair of cycles."""

    item: IntArray
    first: IntArray
    second: IntArray
    pair: IntArray
    pairs: list[slice]  # the rows of each pair
    incidence: FloatArray  # (n_pairs, n_cycles − 1): a pair's difference in the shifts of the later cycles

    @classmethod
    def of(cls, present: BoolArray) -> "Differences":
        n_cycles = present.shape[1]
        item, cycle = np.nonzero(present)
        again = np.flatnonzero(item[1:] == item[:-1])
        again = again[np.lexsort((cycle[again + 1], cycle[again]))]
        item, first, second = item[again], cycle[again], cycle[again + 1]
        _, starts, pair = np.unique(first * n_cycles + second, return_index=True, return_inverse=True)
        pairs = list(map(slice, starts, [*starts[1:], len(item)]))
        incidence = (np.eye(n_cycles)[second[starts]] - np.eye(n_cycles)[first[starts]])[:, 1:]
        return cls(item, first, second, pair, pairs, incidence)

    def between(self, cells: FloatArray) -> FloatArray:
        """The later cell less the earlier one, from (n_items, n_cycles)."""
        return np.asarray(cells[self.item, self.second] - cells[self.item, self.first])

    def normal_matrix(self, weights: FloatArray) -> FloatArray:
        """XᵀWX, where X maps the later cycles' shifts to the differences."""
        return np.asarray(self.incidence.T * np.bincount(self.pair, weights) @ self.incidence)

    def gradient(self, values: FloatArray) -> FloatArray:
        """Xᵀ `values`."""
        return np.asarray(np.bincount(self.pair, values) @ self.incidence)

    def shifted(self, differences: FloatArray, shifts: FloatArray) -> FloatArray:
        return np.asarray(differences + (self.incidence @ shifts)[self.pair])


@dataclass(frozen=True, eq=False)
class Bisquare(Criterion):
    """The nuisance parameters are s² of every difference, for the log slopes and then for the locations."""

    precision: CellPrecision

    @property
    def n_parameters(self) -> int:
        return self.precision.n_parameters

    @property
    def hessian_noise(self) -> float:
        """Var ψ′ / (E ψ′)² for normal residuals."""
        return 1.38

    @cached_property
    def _rows(self) -> Differences:
        return Differences.of(self.present)

    @cached_property
    def _statistics(self) -> tuple[FloatArray, FloatArray]:
        return self.precision.statistics(self.values)

    def solve(self, weights: FloatArray, start: LinkSolution | None = None) -> LinkSolution:
        fits = [self._solve_one(row[self._rows.item]) for row in weights]
        return LinkSolution(*map(np.array, zip(*fits, strict=True)))

    def _solve_one(self, weights: FloatArray) -> tuple[FloatArray, FloatArray, bool]:
        rows, (log_slope, location), noise = self._rows, self._statistics[0], self.precision.variance
        constants, variances = np.zeros((2, self.n_cycles)), np.ones((2, len(weights)))

        def summed(cells: FloatArray) -> FloatArray:
            return np.asarray(cells[rows.item, rows.first] + cells[rows.item, rows.second])

        scale_converged = True
        if not self.options.fixed_scale:
            constants[1, 1:], variances[0], scale_converged = _m_estimate(
                rows, -rows.between(log_slope), summed(noise[0]), weights
            )
        sigma = np.exp(constants[1])
        constants[0, 1:], variances[1], converged = _m_estimate(
            rows, rows.between(sigma * location), summed(sigma**2 * noise[1]), weights
        )
        return constants.ravel(), variances, scale_converged and converged

    def _residuals(self, solution: LinkSolution) -> FloatArray:
        """(2, n_differences): of the log slopes, then of the locations."""
        (log_slope, location), (mu, log_sigma) = self._statistics[0], solution.constants.reshape(2, -1)
        slopes = np.zeros_like(log_slope) if self.options.fixed_scale else log_sigma - log_slope
        return np.array([self._rows.between(slopes), self._rows.between(np.exp(log_sigma) * location + mu)])

    def _weights(self, solution: LinkSolution, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """(2, n_differences) each: ψ(r) / r and ψ′(r), times the items' weights."""
        weight, curvature = _bisquare(self._residuals(solution), solution.nuisance)
        factor = weights[self._rows.item]
        return weight * factor, curvature * factor

    def terms(self, solution: LinkSolution, weights: FloatArray, irls: bool = False) -> Terms:
        """With `irls`, g is rescaled so that A⁻¹g is still the M-estimator's influence (Huber's sandwich)."""
        rows, n, n_items = self._rows, self.n_cycles, len(weights)
        weight, curvature = self._weights(solution, weights)
        (_, location), gradients = self._statistics
        sigma = np.exp(solution.constants[n:])

        # Each item's equations for the later cycles, and their derivatives by its cells' linked statistics.
        psi, slope = np.zeros((2, 2, n_items, n, n))
        psi[:, rows.item, rows.second, rows.first] = weight * self._residuals(solution)
        slope[:, rows.item, rows.second, rows.first] = weight if irls else curvature
        g = (psi.sum(axis=3) - psi.sum(axis=2))[:, :, 1:]
        slope += slope.swapaxes(2, 3)
        by_slope, by_location = (slope.sum(axis=3, keepdims=True) * np.eye(n) - slope)[:, :, 1:]
        if irls:
            for stage in range(2):
                g[stage] = g[stage] @ _sandwich_correction(rows, weight[stage], curvature[stage]).T

        by_mu, by_log_sigma = by_location[:, :, 1:], (by_location * (sigma * location)[:, None])[:, :, 1:]
        by_unknown = np.block([[by_mu, by_log_sigma], [np.zeros_like(by_mu), by_slope[:, :, 1:]]])
        by_parameter = np.hstack(
            [
                (by_location * sigma)[..., None] * gradients[1][:, None],
                -by_slope[..., None] * gradients[0][:, None],
            ]
        )
        size = len(self.free)
        return Terms(np.hstack(g[::-1])[:, :size], by_unknown[:, :size, :size], by_parameter[:, :size])

    def robustness_weights(self, solution: LinkSolution) -> FloatArray:
        rows, variance = self._rows, np.maximum(solution.nuisance, _LEAST_VARIANCE)
        weights = np.full((2, *self.present.shape), np.nan)
        weights[:, rows.item, rows.second] = _bisquare(self._residuals(solution), variance)[0] * variance
        if self.options.fixed_scale:
            weights[0] = np.nan
        return weights

    def retained(self, solution: LinkSolution) -> BoolArray:
        rows, retained = self._rows, np.zeros_like(self.present)
        used = self._weights(solution, np.ones(len(self.values)))[0][1] > 0
        retained[rows.item[used], rows.first[used]] = retained[rows.item[used], rows.second[used]] = True
        return retained


def _bisquare(residuals: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The IRLS weight ψ(r) / r and the curvature ψ′(r) of residuals with these variances."""
    variance = np.maximum(variance, _LEAST_VARIANCE)
    q = np.minimum(residuals**2 / (CUTOFF**2 * variance), 1)
    return (1 - q) ** 2 / variance, (1 - q) * (1 - 5 * q) / variance


def _m_estimate(
    rows: Differences, differences: FloatArray, noise: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, bool]:
    """The later cycles' shifts that bring `differences` to 0, each difference's s², and convergence."""
    # Start where each pair's weighted median is met as nearly as possible.
    precision = weights / (noise + TYPICAL_DRIFT)
    medians = np.array([weighted_median(differences[pair], precision[pair]) for pair in rows.pairs])
    start = np.linalg.solve(rows.normal_matrix(precision), rows.gradient(precision * medians[rows.pair]))
    shifts = -np.asarray(start, float)
    variance, length = noise, np.inf
    for iteration in range(_MOST_ITERATIONS):
        residuals = rows.shifted(differences, shifts)
        if iteration < _SCALE_ROUNDS:
            variance = noise + _drift_variance(rows, residuals, noise, weights)
        elif length < 1e-11:
            return shifts, variance, True
        weight, curvature = _bisquare(residuals, variance)
        hessian = rows.normal_matrix(weights * weight)
        # IRLS converges only linearly. Newton's method finishes once the minimum's basin is certain.
        if iteration > _SCALE_ROUNDS and length < 1e-3 * np.sqrt(variance.min()):
            exact = rows.normal_matrix(weights * curvature)
            if np.linalg.eigvalsh(exact - 0.05 * hessian)[0] > 0:
                hessian = exact
        try:
            step = -np.linalg.solve(hessian, rows.gradient(weights * weight * residuals))
        except np.linalg.LinAlgError:
            break
        shifts, length = shifts + step, np.abs(step).max()
    return shifts, variance, False


def _drift_variance(
    rows: Differences, residuals: FloatArray, noise: FloatArray, weights: FloatArray
) -> FloatArray:
    """τ² of each difference, from the median squared residual less the sampling variance.

    A pair of cycles may share few items, so its own estimate counts only where it exceeds the pooled
    one. Then no pair loses more than half of its items, and the design stays connected.
    """

    def estimate(part: slice) -> float:
        n = weights[part].sum()
        squares = residuals[part] ** 2 / _MEDIAN_CHI_SQUARE * n / max(n - 1.5, 0.5)
        return max(weighted_median(squares - noise[part], weights[part]), 0.0)

    by_pair = np.array([estimate(pair) for pair in rows.pairs])
    return np.asarray(np.maximum(by_pair, estimate(slice(None)) if len(by_pair) > 1 else 0)[rows.pair])


def _sandwich_correction(rows: Differences, weight: FloatArray, curvature: FloatArray) -> FloatArray:
    """The IRLS Hessian times the inverse of the exact one, whose relative eigenvalues have a floor."""
    irls = rows.normal_matrix(weight)
    values, vectors = eigh(rows.normal_matrix(curvature), irls)
    return np.asarray(irls @ (vectors / np.maximum(values, _LEAST_CURVATURE)) @ vectors.T)
