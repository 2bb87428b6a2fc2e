"""Moment links and Haberman linking: first the scales from the slopes, then the locations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.linking.equations import Criterion, LinkSolution, Terms
from irt_core.linking.losses import Loss
from irt_core.linking.methods.shifts import fit_shifts, item_effects


@dataclass(frozen=True, eq=False)
class Haberman(Criterion):
    """Haberman linking. Between two cycles, its pairwise form is mean-geometric-mean linking.

    The values that should agree are log a − log σ, and then σ b + μ or, with intercepts, a b + â μ, where â
    is the item's pooled slope.
    """

    @property
    def pairwise(self) -> bool:
        return self.options.variant == "pairwise" or self.options.method != "haberman"

    @cached_property
    def _item_weights(self) -> FloatArray:
        counts = self.present.sum(axis=1)
        return np.asarray(
            1 / counts if self.options.item_weights == "inverse_admin" else np.ones(len(counts))
        )

    @cached_property
    def _plain_mean(self) -> BoolArray:
        """Items whose pooled slope is the mean of their cells. Two cells have two equally good effects."""
        return np.asarray((self.present.sum(axis=1) == 2) | self.pairwise | self.losses[0].quadratic)

    def _pooled_slopes(self, log_sigma: FloatArray) -> FloatArray:
        cells = np.log(self.values[:, :, 0]) - log_sigma[..., None, :]
        pooled = np.where(self.present, cells, 0).sum(axis=-1) / self.present.sum(axis=1)
        if not self._plain_mean.all():
            pooled = np.where(self._plain_mean, pooled, item_effects(cells, self.losses[0]))
        return np.asarray(np.exp(pooled))

    def _scales(self, weights: FloatArray, start: FloatArray | None) -> tuple[FloatArray, BoolArray]:
        log_a = np.log(self.values[:, :, 0])
        return fit_shifts(-log_a, np.ones(len(log_a)), weights, self.losses[0], self.pairwise, start)

    def solve(self, weights: FloatArray, start: LinkSolution | None = None) -> LinkSolution:
        n, a, b = self.n_cycles, self.values[:, :, 0], self.values[:, :, 1]
        weights = weights * self._item_weights
        start_mu, start_scale = (None, None) if start is None else (start.constants[:n], start.constants[n:])
        if self.options.fixed_scale:
            log_sigma, scale_converged = np.zeros((1, n)), np.ones(1, dtype=bool)
        else:
            log_sigma, scale_converged = self._scales(weights, start_scale)
        if self.options.use_intercepts:
            cells, slopes = a * b, self._pooled_slopes(log_sigma)
        else:
            cells, slopes = np.exp(log_sigma)[:, None, :] * b, np.ones(len(b))
        mu, location_converged = fit_shifts(cells, slopes, weights, self.losses[1], self.pairwise, start_mu)
        return LinkSolution(
            np.hstack([mu, log_sigma + 0 * mu]), np.zeros((len(mu), 0)), scale_converged & location_converged
        )

    def terms(self, solution: LinkSolution, weights: FloatArray, irls: bool = False) -> Terms:
        n, n_items = self.n_cycles, len(weights)
        mu, log_sigma = solution.constants[:n], solution.constants[n:]
        a, b = (np.where(self.present, self.values[:, :, k], 1.0) for k in (0, 1))
        weights = weights * self._item_weights
        # Both stages' equations, for every cycle but the first, by (μ, log σ) and by (a, b).
        g, by_constant = np.empty((n_items, 2, n - 1)), np.zeros((n_items, 2, n - 1, 2, n))
        by_parameter = np.zeros((n_items, 2, n - 1, n, 2))

        g[:, 1], change, share = self._stage_terms(np.log(a) - log_sigma, weights, self.losses[0], irls)
        by_constant[:, 1, :, 1] = -change
        by_parameter[:, 1, :, :, 0] = change / a[:, None]
        if self.options.use_intercepts:
            pooled = self._pooled_slopes(log_sigma)[:, None]
            cells = a * b + pooled * mu
            g[:, 0], change, _ = self._stage_terms(cells, weights * pooled[:, 0], self.losses[1], irls)
            even = self.present / self.present.sum(axis=1, keepdims=True)
            share = np.where(self._plain_mean[:, None], even, share)
            through_pooled = (g[:, 0] + pooled * (change @ mu))[:, :, None] * share[:, None]
            by_constant[:, 0, :, 0] = change * pooled[:, :, None]
            by_constant[:, 0, :, 1] = -through_pooled
            by_parameter[:, 0, :, :, 0] = change * b[:, None] + through_pooled / a[:, None]
            by_parameter[:, 0, :, :, 1] = change * a[:, None]
        else:
            sigma = np.exp(log_sigma)
            g[:, 0], change, _ = self._stage_terms(sigma * b + mu, weights, self.losses[1], irls)
            by_constant[:, 0, :, 0] = change
            by_constant[:, 0, :, 1] = change * (sigma * b)[:, None]
            by_parameter[:, 0, :, :, 1] = change * sigma
        size, stages = len(self.free), 1 if self.options.fixed_scale else 2
        return Terms(
            g[:, :stages].reshape(n_items, size),
            by_constant[:, :stages, :, :stages, 1:].reshape(n_items, size, size),
            by_parameter[:, :stages].reshape(n_items, size, n, 2),
        )

    def _stage_terms(
        self, cells: FloatArray, weights: FloatArray, loss: Loss, irls: bool
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """One stage's g_i, its derivative by the item's cells, and each cell's share in the item effect."""
        later = np.arange(self.n_cycles - 1)
        share = self.present.astype(float)
        if self.pairwise:
            differences = cells[:, 1:, None] - cells[:, None]
            _, weight, curvature = loss(differences, irls)
            both = (weights[:, None] * share)[:, 1:, None] * share[:, None]
            psi, change = (both * weight * differences).sum(axis=2), -both * curvature
            change[:, later, later + 1] -= change.sum(axis=2)
            return psi, change, share
        residuals = cells - item_effects(np.where(self.present, cells, np.nan), loss)[:, None]
        _, weight, curvature = loss(residuals, irls)
        share = share * curvature
        curvatures = weights[:, None] * share[:, 1:]
        share /= share.sum(axis=1, keepdims=True)
        change = -curvatures[:, :, None] * share[:, None]
        change[:, later, later + 1] += curvatures
        return (weights[:, None] * self.present * weight * residuals)[:, 1:], change, share

    def residual_gradients(self, solution: LinkSolution) -> list[FloatArray]:
        a, b = self.values[:, :, 0], self.values[:, :, 1]
        sigma = np.exp(solution.constants[self.n_cycles :])
        location = (b, a) if self.options.use_intercepts else (0 * b, sigma + 0 * b)
        return [np.stack(pair, axis=2)[:, :, None] for pair in ((1 / a, 0 * a), location)]


@dataclass(frozen=True, eq=False)
class MeanMean(Haberman):
    """Mean-mean linking of two cycles: the scale comes from the residuals σ a_0 − a_1."""

    @property
    def is_linear_in_sigma(self) -> bool:
        return True

    def _scales(self, weights: FloatArray, start: FloatArray | None) -> tuple[FloatArray, BoolArray]:
        earlier, later = self.values[:, :, 0].T
        cells = np.column_stack([0 * later, -later])
        # Dividing the weights by a_0 cancels the a_0 that differentiating the residual brings.
        sigma, converged = fit_shifts(cells, earlier, weights / earlier, self.losses[0], pairwise=True)
        sigma[:, 0] = 1
        return np.log(sigma), converged

    def terms(self, solution: LinkSolution, weights: FloatArray, irls: bool = False) -> Terms:
        terms = super().terms(solution, weights, irls)
        (earlier, later), sigma = self.values[:, :, 0].T, np.exp(solution.constants[3])
        residuals = sigma * earlier - later
        _, weight, curvature = self.losses[0](residuals, irls)
        terms.g[:, 1] = weights * weight * residuals
        terms.by_unknown[:, 1, 1] = weights * curvature * sigma * earlier
        terms.by_parameter[:, 1, :, 0] = np.outer(weights * curvature, [sigma, -1])
        return terms

    def residual_gradients(self, solution: LinkSolution) -> list[FloatArray]:
        slope, location = super().residual_gradients(solution)
        slope[:, :, 0, 0] = [np.exp(solution.constants[3]), 1]
        return [slope, location]


@dataclass(frozen=True, eq=False)
class MeanSigma(Criterion):
    """Mean-sigma linking of two cycles. The later cycle's mean difficulty is a nuisance parameter."""

    @property
    def is_linear_in_sigma(self) -> bool:
        return True

    def solve(self, weights: FloatArray, start: LinkSolution | None = None) -> LinkSolution:
        b, shares = self.values[:, :, 1], weights / weights.sum(axis=1, keepdims=True)
        means = shares @ b
        variances = np.einsum("fi,fig->fg", shares, (b - means[:, None]) ** 2)
        varies = (variances > 1e-12).all(axis=1)
        variances[~varies] = 1
        sigma = np.sqrt(variances[:, 0] / variances[:, 1])
        constants = np.column_stack([0 * sigma, means[:, 0] - sigma * means[:, 1], 0 * sigma, np.log(sigma)])
        return LinkSolution(constants, means[:, 1], varies)

    def terms(self, solution: LinkSolution, weights: FloatArray, irls: bool = False) -> Terms:
        earlier, later = self.values[:, :, 1].T
        mu, sigma, mean = solution.constants[1], np.exp(solution.constants[3]), solution.nuisance
        old, new = earlier - mu - sigma * mean, sigma * (later - mean)
        one, zero = np.ones(len(old)), np.zeros(len(old))
        g = np.array([new - old, new**2 - old**2, later - mean])
        by_unknown = np.array(
            [
                [one, sigma * later, zero],
                [2 * old, 2 * new**2 + 2 * old * sigma * mean, 2 * sigma * (old - new)],
                [zero, zero, -one],
            ]
        )
        by_difficulty = np.array([[-one, sigma * one], [-2 * old, 2 * sigma * new], [zero, one]])
        by_parameter = np.stack([0 * by_difficulty, by_difficulty], axis=2)
        return Terms(*(np.moveaxis(array * weights, -1, 0) for array in (g, by_unknown, by_parameter)))
