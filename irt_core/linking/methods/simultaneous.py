"""Simultaneous Haebara linking: every cycle's curves against those of one common item."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.linking.equations import LinkSolution, Terms
from irt_core.linking.methods.curve_criterion import CurveCriterion, positive_definite_inverse
from irt_core.linking.methods.curves import N_TRANSFORM, CurveFeatures, curve_losses


@dataclass(frozen=True, eq=False)
class SimultaneousCurves(CurveCriterion):
    """The item effects are the common items' parameters. Given the constants, the items separate."""

    held: BoolArray | None = None  # (n_items,): common slopes that are not estimated

    def with_values(self, values: FloatArray) -> Self:
        return replace(self, values=values, held=~self._estimated[:, 0])

    @cached_property
    def _observed(self) -> list[CurveFeatures]:
        return [self.curves(np.flatnonzero(column), g) for g, column in enumerate(self.present.T)]

    @cached_property
    def _estimated(self) -> BoolArray:
        """(n_items, n_parameters): which of a common item's parameters are free."""
        a = self.values[:, :, 0]
        # Under a fixed scale, a slope that all cycles share is given and not estimated again.
        shared = (np.nanmax(a, axis=1) - np.nanmin(a, axis=1) < 1e-12) & self.options.fixed_scale
        slope = ~(shared if self.held is None else self.held)
        # The first threshold stays, since b moves all of them together.
        steps = np.arange(self.values.shape[2] - 3)
        thresholds = (steps > 0) & (steps < self.n_steps[:, None])
        # A free c can run off to −∞ with b. No scale acts on c, so the mean of the cells serves.
        free = np.column_stack([slope, np.ones_like(slope), np.zeros_like(slope), thresholds])
        return free[:, : self.n_parameters]

    @cached_property
    def _averaged(self) -> BoolArray:
        """(n_items, 3): which of a, b and c is not estimated, but is the mean of the item's cells."""
        slope = ~self._estimated[:, 0]
        return np.column_stack([slope, np.zeros_like(slope), np.ones_like(slope)])

    @cached_property
    def _means(self) -> FloatArray:
        return np.asarray(np.nanmean(self.values[:, :, :3], axis=1))

    def _linked(self, constants: FloatArray) -> FloatArray:
        """Every cell's parameters on the common scale."""
        mu, sigma = constants[: self.n_cycles], np.exp(constants[self.n_cycles :])
        linked = self.values.copy()
        linked[:, :, 0] /= sigma
        linked[:, :, 1] = sigma * linked[:, :, 1] + mu
        linked[:, :, 3:] *= sigma[:, None]
        return linked

    def state_at(self, constants: FloatArray) -> FloatArray:
        middle = np.ma.median(np.ma.masked_invalid(self._linked(constants)), axis=1).filled(0)
        return np.concatenate([constants, middle[:, : self.n_parameters].ravel()])

    def _split(self, state: FloatArray) -> tuple[FloatArray, FloatArray]:
        constants, common = state[: 2 * self.n_cycles], np.zeros((len(self.values), self.values.shape[2]))
        common[:, : self.n_parameters] = state[len(constants) :].reshape(len(common), -1)
        common[:, :3] = np.where(self._averaged, self._means, common[:, :3])
        return constants, common

    def _compare(
        self, state: FloatArray, n_variables: tuple[int, int], irls: bool = False
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """For every cell: the loss, gradient and Hessian by the common side's variables, then its own."""
        constants, common = self._split(state)
        size, shape = sum(n_variables), self.present.shape
        out = np.zeros(shape), np.zeros((*shape, size)), np.zeros((*shape, size, size))
        for g, curves in enumerate(self._observed):
            items = self.present[:, g]
            side = replace(
                curves, values=common[items], shift=constants[g], log_scale=constants[self.n_cycles + g]
            )
            results = curve_losses((side, curves), n_variables, self.node_weights, self.losses[0], None, irls)
            for array, part in zip(out, results, strict=True):
                array[items, g] = part
        return out

    def item_losses(self, state: FloatArray, weights: FloatArray) -> FloatArray:
        return np.asarray(self._compare(state, (0, 0))[0].sum(axis=1))

    def _blocks(self, gradient: FloatArray, hessian: FloatArray) -> tuple[FloatArray, ...]:
        """Each item's gradient and Hessian in blocks: constants (d), effects (e), d × d, d × e and e × e."""
        n_items, n = self.present.shape
        effects, cycles = slice(N_TRANSFORM, N_TRANSFORM + self.n_parameters), np.arange(n)
        constants = np.zeros((n_items, 2, n, 2, n))
        constants[:, :, cycles, :, cycles] = hessian[:, :, :N_TRANSFORM, :N_TRANSFORM].swapaxes(0, 1)
        return (
            gradient[:, :, :N_TRANSFORM].swapaxes(1, 2).reshape(n_items, 2 * n)[:, self.free],
            gradient[:, :, effects].sum(axis=1),
            constants.reshape(n_items, 2 * n, 2 * n)[:, self.free[:, None], self.free],
            hessian[:, :, :N_TRANSFORM, effects].swapaxes(1, 2).reshape(n_items, 2 * n, -1)[:, self.free],
            hessian[:, :, effects, effects].sum(axis=1),
        )

    def _effects_inverse(self, hessian: FloatArray, active: BoolArray) -> tuple[FloatArray, bool]:
        """The inverse over each active item's free effects, and 0 elsewhere."""
        free = self._estimated & active[:, None]
        both = free[:, :, None] & free[:, None]
        filler = np.eye(free.shape[1]) * (np.abs(hessian).max(axis=(1, 2), keepdims=True) + 1e-100)
        inverse, definite = positive_definite_inverse(np.where(both, hessian, filler))
        return inverse * both, definite

    def newton(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray, bool]:
        losses, gradient, hessian = self._compare(state, (N_TRANSFORM + self.n_parameters, 0))
        d, e, dd, de, ee = self._blocks(gradient, hessian)
        inner, items_definite = self._effects_inverse(ee, weights > 0)
        coupling = de @ inner
        outer, definite = positive_definite_inverse(
            np.tensordot(weights, dd - coupling @ de.swapaxes(1, 2), 1)
        )
        constants_step = -outer @ (weights @ (d - (coupling @ e[:, :, None])[:, :, 0]))
        item_step, following = (-(inner @ side[:, :, None])[:, :, 0] for side in (e, constants_step @ de))
        # One flat item must not shorten the step of all the others. Only its own part may be cut, since
        # the whole goes downhill only while every item follows the constants.
        effects = item_step / np.maximum(1, 2 * np.abs(item_step).max(axis=1, keepdims=True)) + following
        step = np.concatenate([np.zeros(2 * self.n_cycles), effects.ravel()])
        step[self.free] = constants_step
        return float(weights @ losses.sum(axis=1)), step, definite and items_definite

    def improve_items(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray]:
        """A common item has a local minimum near each of its cells. Move items to lower ones."""
        value, size = float(weights @ self.item_losses(state, weights)), 2 * self.n_cycles
        while True:
            best, lowest = state[size:].reshape(len(weights), -1), self.item_losses(state, weights)
            linked, moved = self._linked(state[:size])[:, :, : self.n_parameters], False
            for g in range(self.n_cycles):
                start = np.where(self.present[:, g, None], np.nan_to_num(linked[:, g]), best)
                effects, losses = self._fit_items(state[:size], start)
                lower = (losses < lowest * (1 - 1e-7) - 1e-15) & (weights > 0)
                best, lowest = np.where(lower[:, None], effects, best), np.where(lower, losses, lowest)
                moved |= bool(lower.any())
            if not moved:
                return value, state
            lower_value, lower_state = self.descend(np.concatenate([state[:size], best.ravel()]), weights)
            if not lower_value < value:
                return value, state
            value, state = lower_value, lower_state

    def _fit_items(self, constants: FloatArray, effects: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each item's descent at fixed constants, by reweighted least squares."""
        all_items, n_variables = np.ones(len(effects), dtype=bool), (N_TRANSFORM + self.n_parameters, 0)
        best, lowest = effects, np.full(len(effects), np.inf)
        for _ in range(15):
            losses, gradient, hessian = self._compare(np.append(constants, effects), n_variables, irls=True)
            lower = losses.sum(axis=1) < lowest
            best, lowest = np.where(lower[:, None], effects, best), np.fmin(losses.sum(axis=1), lowest)
            _, e, _, _, ee = self._blocks(gradient, hessian)
            step = -(self._effects_inverse(ee, all_items)[0] @ e[:, :, None])[:, :, 0]
            effects = np.where(lower[:, None], effects + np.clip(1.5 * step, -0.5, 0.5), (effects + best) / 2)
        return best, lowest

    def terms(self, solution: LinkSolution, weights: FloatArray, irls: bool = False) -> Terms:
        count = N_TRANSFORM + self.n_parameters
        _, gradient, hessian = self._compare(
            np.append(solution.constants, solution.nuisance), (count, count), irls
        )
        d, _, dd, de, ee = self._blocks(gradient, hessian)
        coupling = de @ self._effects_inverse(ee, weights > 0)[0]
        cross, n = hessian[:, :, :count, count + N_TRANSFORM :], self.n_cycles
        direct, cycles = np.zeros((len(weights), 2, n, n, self.n_parameters)), np.arange(n)
        direct[:, :, cycles, cycles] = cross[:, :, :N_TRANSFORM].swapaxes(1, 2)
        by_parameter = direct.reshape(len(weights), 2 * n, n, -1)[:, self.free]
        by_parameter -= np.einsum("ide,igep->idgp", coupling, cross[:, :, N_TRANSFORM:])
        share = self.present / self.present.sum(axis=1, keepdims=True)
        through_means = (de - coupling @ ee)[:, :, :3] * self._averaged[:, None, : self.n_parameters]
        by_parameter[..., :3] += through_means[:, :, None] * share[:, None, :, None]
        w = weights[:, None, None]
        return Terms(w[:, 0] * d, w * (dd - coupling @ de.swapaxes(1, 2)), w[..., None] * by_parameter)
