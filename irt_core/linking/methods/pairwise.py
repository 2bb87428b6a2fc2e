"""Haebara and Stocking-Lord linking, which compare the curves of two cycles at a time."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.linking.equations import LinkSolution, Terms
from irt_core.linking.methods.curve_criterion import CurveCriterion, positive_definite_inverse
from irt_core.linking.methods.curves import N_TRANSFORM, CurveFeatures, curve_losses
from irt_core.options.conventions import Conventions


@dataclass(frozen=True, eq=False)
class _Comparison:
    grid: int  # the cycle on whose scale the grid lies
    cycles: tuple[int, int]
    items: IntArray
    curves: tuple[CurveFeatures, CurveFeatures]  # each on its own scale
    entries: IntArray  # in the constants: μ and log σ of the grid's cycle, then of each other cycle


@dataclass(frozen=True, eq=False)
class PairwiseCurves(CurveCriterion):
    """A joint link lays the grid on both cycles of each pair, so that no cycle's scale is favoured."""

    @cached_property
    def _comparisons(self) -> list[_Comparison]:
        chain = self.options.approach == "chain"
        on_first = not chain and Conventions.named(self.options.conventions).pairwise_on_first_scale
        comparisons = []
        for g, h in combinations(range(self.n_cycles), 2):
            items = np.flatnonzero(self.present[:, g] & self.present[:, h])
            grids = [0] if on_first else [h] if self.options.type == "asymm" else [h, g]
            curves = self.curves(items, g), self.curves(items, h)
            for grid in grids if len(items) else ():
                cycles = np.array(list(dict.fromkeys((grid, g, h))))
                entries = np.column_stack([cycles, cycles + self.n_cycles]).ravel()
                comparisons.append(_Comparison(grid, (g, h), items, curves, entries))
        return comparisons

    def _sides(self, comparison: _Comparison, constants: FloatArray) -> tuple[CurveFeatures, CurveFeatures]:
        n, grid, sides = self.n_cycles, comparison.grid, []
        for cycle, curves in zip(comparison.cycles, comparison.curves, strict=True):
            shift = (constants[grid] - constants[cycle]) * math.exp(-constants[n + cycle])
            log_scale = constants[n + grid] - constants[n + cycle]
            sides.append(curves if cycle == grid else curves.transformed(shift, log_scale))
        return sides[0], sides[1]

    def _test_weights(self, comparison: _Comparison, weights: FloatArray) -> FloatArray | None:
        return weights[comparison.items] if self.options.method == "sl" else None

    def item_losses(self, state: FloatArray, weights: FloatArray) -> FloatArray:
        total = np.zeros(len(weights))
        for comparison in self._comparisons:
            sides, test_weights = self._sides(comparison, state), self._test_weights(comparison, weights)
            losses, _, _ = curve_losses(sides, (0, 0), self.node_weights, self.losses[0], test_weights)
            total[comparison.items] += losses
        return total

    def _comparison_terms(
        self,
        comparison: _Comparison,
        constants: FloatArray,
        weights: FloatArray,
        n_parameters: int,
        irls: bool,
    ) -> tuple[FloatArray, FloatArray, FloatArray, list[FloatArray]]:
        """Each item's loss, its gradient and Hessian by the comparison's entries, and the derivative of that
        gradient by the parameters of either cycle."""
        grid, cycles, sides = comparison.grid, comparison.cycles, self._sides(comparison, constants)
        left, right = [N_TRANSFORM + n_parameters if n_parameters or g != grid else 0 for g in cycles]
        test_weights = self._test_weights(comparison, weights)
        losses, gradient, hessian = curve_losses(
            sides, (left, right), self.node_weights, self.losses[0], test_weights, irls
        )
        # The first and second derivatives of each transformed side's shift and log scale by the entries.
        size, column = len(comparison.entries), 0
        chain, chain_second = np.zeros((left + right, size)), np.zeros((left + right, size, size))
        for cycle, side, at in zip(cycles, sides, (0, left), strict=True):
            if cycle != grid:
                column, inverse_sigma = column + 2, math.exp(-constants[self.n_cycles + cycle])
                chain[at, 0], chain[at, column], chain[at, column + 1] = (
                    inverse_sigma,
                    -inverse_sigma,
                    -side.shift,
                )
                chain[at + 1, 1], chain[at + 1, column + 1] = 1, -1
                chain_second[at, column + 1] = chain_second[at, :, column + 1] = -chain[at]
        rows = chain.T @ hessian
        by_entry = (rows.reshape(-1, len(chain)) @ chain).reshape(-1, size, size)
        if not irls:
            by_entry += (gradient @ chain_second.reshape(len(chain), -1)).reshape(by_entry.shape)
        by_parameter = [rows[:, :, at + N_TRANSFORM : at + N_TRANSFORM + n_parameters] for at in (0, left)]
        return losses, gradient @ chain, by_entry, by_parameter

    def newton(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray, bool]:
        value, gradient, hessian = 0.0, np.zeros(len(state)), np.zeros((len(state), len(state)))
        for comparison in self._comparisons:
            losses, first, second, _ = self._comparison_terms(comparison, state, weights, 0, irls=False)
            w, entries = weights[comparison.items], comparison.entries
            value += float(w @ losses)
            gradient[entries] += w @ first
            hessian[entries[:, None], entries] += second.T @ w
        inverse, definite = positive_definite_inverse(hessian[self.free[:, None], self.free])
        step = np.zeros(len(state))
        step[self.free] = -inverse @ gradient[self.free]
        return value, step, definite

    def starts_near(self, start: LinkSolution, weights: FloatArray) -> list[FloatArray]:
        """One set of terms gives the first Newton step of many refits."""
        if len(weights) == 1 or not self.losses[0].quadratic:
            return super().starts_near(start, weights)
        terms = self.terms(start, np.ones(len(self.values)), irls=not self.is_sum_over_items)
        inverses = positive_definite_inverse(np.tensordot(weights, terms.by_unknown, 1))[0]
        steps = -(inverses @ (weights @ terms.g)[:, :, None])[:, :, 0]
        return list(self.after_newton_steps(start, np.clip(steps, -0.5, 0.5)))

    def terms(self, solution: LinkSolution, weights: FloatArray, irls: bool = False) -> Terms:
        n_items, size = len(weights), 2 * self.n_cycles
        g, by_unknown = np.zeros((n_items, size)), np.zeros((n_items, size, size))
        by_parameter = np.zeros((n_items, size, self.n_cycles, self.n_parameters))
        for comparison in self._comparisons:
            _, first, second, blocks = self._comparison_terms(
                comparison, solution.constants, weights, self.n_parameters, irls
            )
            items, entries = comparison.items[:, None], comparison.entries
            w = weights[comparison.items, None, None]
            g[items, entries] += w[:, 0] * first
            by_unknown[items[:, None], entries[:, None], entries] += w * second
            for cycle, block in zip(comparison.cycles, blocks, strict=True):
                by_parameter[items, entries, cycle] += w * block
        return Terms(
            g[:, self.free], by_unknown[:, self.free[:, None], self.free], by_parameter[:, self.free]
        )
