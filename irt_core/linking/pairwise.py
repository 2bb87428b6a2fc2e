"""Haebara and Stocking-Lord linking, which compare the curves of two groups at a time."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.linking.curves import N_MOVES, Curves, disagreement
from irt_core.linking.equations import Fit, Terms
from irt_core.linking.matching import CurveCriterion, downhill_inverse
from irt_core.options.conventions import Conventions


@dataclass(frozen=True, eq=False)
class _Comparison:
    grid: int  # the group on whose scale the grid lies
    groups: tuple[int, int]
    items: IntArray
    curves: tuple[Curves, Curves]  # each on its own scale
    entries: IntArray  # in the placement: μ and log σ of the grid's group, then of each other group


@dataclass(frozen=True, eq=False)
class PairwiseCurves(CurveCriterion):
    """A joint link lays the grid on both groups of each pair, so that no group's scale is favoured."""

    @cached_property
    def _comparisons(self) -> list[_Comparison]:
        chain = self.options.approach == "chain"
        on_first = not chain and Conventions.named(self.options.conventions).pairwise_on_first_scale
        comparisons = []
        for g, h in combinations(range(self.n_groups), 2):
            items = np.flatnonzero(self.present[:, g] & self.present[:, h])
            grids = [0] if on_first else [h] if self.options.type == "asymm" else [h, g]
            curves = self.curves(items, g), self.curves(items, h)
            for grid in grids if len(items) else ():
                groups = np.array(list(dict.fromkeys((grid, g, h))))
                entries = np.column_stack([groups, groups + self.n_groups]).ravel()
                comparisons.append(_Comparison(grid, (g, h), items, curves, entries))
        return comparisons

    def _sides(self, comparison: _Comparison, placement: FloatArray) -> tuple[Curves, Curves]:
        n, grid, sides = self.n_groups, comparison.grid, []
        for group, own in zip(comparison.groups, comparison.curves, strict=True):
            shift = (placement[grid] - placement[group]) * math.exp(-placement[n + group])
            stretch = placement[n + grid] - placement[n + group]
            sides.append(own if group == grid else own.moved(shift, stretch))
        return sides[0], sides[1]

    def _summed(self, comparison: _Comparison, weights: FloatArray) -> FloatArray | None:
        return weights[comparison.items] if self.options.method == "sl" else None

    def item_losses(self, state: FloatArray, weights: FloatArray) -> FloatArray:
        total = np.zeros(len(weights))
        for comparison in self._comparisons:
            sides, summed = self._sides(comparison, state), self._summed(comparison, weights)
            total[comparison.items] += disagreement(sides, (0, 0), self.node_weights, self.losses[0], summed)[
                0
            ]
        return total

    def _shares(
        self,
        comparison: _Comparison,
        placement: FloatArray,
        weights: FloatArray,
        n_parameters: int,
        secant: bool,
    ) -> tuple[FloatArray, FloatArray, FloatArray, list[FloatArray]]:
        """Each item's loss, its gradient and Hessian by the comparison's entries, and the derivative of that
        gradient by the parameters of either group."""
        grid, groups, sides = comparison.grid, comparison.groups, self._sides(comparison, placement)
        left, right = [N_MOVES + n_parameters if n_parameters or g != grid else 0 for g in groups]
        summed = self._summed(comparison, weights)
        losses, gradient, hessian = disagreement(
            sides, (left, right), self.node_weights, self.losses[0], summed, secant
        )
        # The first and second derivatives of each moved side's shift and stretch by the entries.
        size, mu = len(comparison.entries), 0
        chain, bend = np.zeros((left + right, size)), np.zeros((left + right, size, size))
        for group, side, at in zip(groups, sides, (0, left), strict=True):
            if group != grid:
                mu, shrink = mu + 2, math.exp(-placement[self.n_groups + group])
                chain[at, 0], chain[at, mu], chain[at, mu + 1] = shrink, -shrink, -side.shift
                chain[at + 1, 1], chain[at + 1, mu + 1] = 1, -1
                bend[at, mu + 1] = bend[at, :, mu + 1] = -chain[at]
        rows = chain.T @ hessian
        by_entry = (rows.reshape(-1, len(chain)) @ chain).reshape(-1, size, size)
        if not secant:
            by_entry += (gradient @ bend.reshape(len(chain), -1)).reshape(by_entry.shape)
        by_parameter = [rows[:, :, at + N_MOVES : at + N_MOVES + n_parameters] for at in (0, left)]
        return losses, gradient @ chain, by_entry, by_parameter

    def newton(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray, bool]:
        value, gradient, hessian = 0.0, np.zeros(len(state)), np.zeros((len(state), len(state)))
        for comparison in self._comparisons:
            losses, first, second, _ = self._shares(comparison, state, weights, 0, secant=False)
            w, entries = weights[comparison.items], comparison.entries
            value += float(w @ losses)
            gradient[entries] += w @ first
            hessian[entries[:, None], entries] += second.T @ w
        inverse, definite = downhill_inverse(hessian[self.free[:, None], self.free])
        step = np.zeros(len(state))
        step[self.free] = -inverse @ gradient[self.free]
        return value, step, definite

    def near_states(self, near: Fit, weights: FloatArray) -> list[FloatArray]:
        """One set of terms gives the first Newton step of many refits."""
        if len(weights) == 1 or not self.losses[0].quadratic:
            return super().near_states(near, weights)
        terms = self.terms(near, np.ones(len(self.values)), secant=self.options.method == "sl")
        inverses = downhill_inverse(np.tensordot(weights, terms.by_unknown, 1))[0]
        steps = -(inverses @ (weights @ terms.g)[:, :, None])[:, :, 0]
        return list(self.stepped(near, np.clip(steps, -0.5, 0.5)))

    def terms(self, fit: Fit, weights: FloatArray, secant: bool = False) -> Terms:
        n_items, size = len(weights), 2 * self.n_groups
        g, by_unknown = np.zeros((n_items, size)), np.zeros((n_items, size, size))
        by_parameter = np.zeros((n_items, size, self.n_groups, self.n_parameters))
        for comparison in self._comparisons:
            _, first, second, blocks = self._shares(
                comparison, fit.placement, weights, self.n_parameters, secant
            )
            items, entries = comparison.items[:, None], comparison.entries
            w = weights[comparison.items, None, None]
            g[items, entries] += w[:, 0] * first
            by_unknown[items[:, None], entries[:, None], entries] += w * second
            for group, block in zip(comparison.groups, blocks, strict=True):
                by_parameter[items, entries, group] += w * block
        return Terms(
            g[:, self.free], by_unknown[:, self.free[:, None], self.free], by_parameter[:, self.free]
        )
