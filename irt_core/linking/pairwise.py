"""Haebara and Stocking-Lord linking, which compare the curves of two groups at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from irt_core.arrays import FloatArray, IntArray
from irt_core.conventions import Conventions
from irt_core.linking.curves import N_MOVES, Curves, disagreement
from irt_core.linking.form import Fit, Terms
from irt_core.linking.matching import CurveCriterion, downhill_inverse


@dataclass(frozen=True, eq=False)
class _Comparison:
    grid: int  # the group on whose scale the grid lies
    groups: tuple[int, int]
    items: IntArray
    curves: tuple[Curves, Curves]  # each on its own scale


@dataclass(frozen=True, eq=False)
class _Shares:
    """One comparison's part of the items' terms."""

    items: IntArray
    entries: IntArray  # the entries of the placement that it depends on
    losses: FloatArray  # (n_items,)
    gradient: FloatArray  # (n_items, n_entries)
    hessian: FloatArray  # (n_items, n_entries, n_entries)
    by_parameter: dict[int, FloatArray]  # for both groups, (n_items, n_entries, n_parameters)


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
            comparisons += [_Comparison(grid, (g, h), items, curves) for grid in grids if len(items)]
        return comparisons

    def _sides(self, comparison: _Comparison, placement: FloatArray) -> tuple[Curves, Curves]:
        n, grid, sides = self.n_groups, comparison.grid, []
        for group, own in zip(comparison.groups, comparison.curves, strict=True):
            shift = (placement[grid] - placement[group]) * np.exp(-placement[n + group])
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
        self, placement: FloatArray, weights: FloatArray, n_parameters: int, secant: bool
    ) -> Iterator[_Shares]:
        n = self.n_groups
        for comparison in self._comparisons:
            grid, groups, sides = comparison.grid, comparison.groups, self._sides(comparison, placement)
            left, right = (N_MOVES + n_parameters if n_parameters or g != grid else 0 for g in groups)
            summed = self._summed(comparison, weights)
            losses, gradient, hessian = disagreement(
                sides, (left, right), self.node_weights, self.losses[0], summed, secant
            )
            # From each moved side's shift and stretch to (μ, log σ) of the grid's group and of its own.
            moved = [(g, side, at) for g, side, at in zip(groups, sides, (0, left), strict=True) if g != grid]
            entries = np.array([entry for g in (grid, *(m[0] for m in moved)) for entry in (g, n + g)])
            chain, bend = np.zeros((left + right, len(entries))), np.zeros((left + right, len(entries) ** 2))
            for k, (group, side, at) in enumerate(moved, start=1):
                mu, scale, shrink = 2 * k, 2 * k + 1, np.exp(-placement[n + group])
                chain[at, 0], chain[at, mu], chain[at, scale] = shrink, -shrink, -side.shift
                chain[at + 1, 1], chain[at + 1, scale] = 1, -1
                second = bend[at].reshape(len(entries), -1)
                second[scale] = second[:, scale] = -chain[at]
            rows = chain.T @ hessian
            by_entry = rows @ chain
            if not secant:
                by_entry += (gradient @ bend).reshape(by_entry.shape)
            by_parameter = {
                g: rows[:, :, at + N_MOVES : at + N_MOVES + n_parameters]
                for g, at in zip(groups, (0, left), strict=True)
            }
            yield _Shares(comparison.items, entries, losses, gradient @ chain, by_entry, by_parameter)

    def newton(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray, bool]:
        value, gradient, hessian = 0.0, np.zeros(len(state)), np.zeros((len(state), len(state)))
        for share in self._shares(state, weights, 0, secant=False):
            w, entries = weights[share.items], share.entries
            value += w @ share.losses
            gradient[entries] += w @ share.gradient
            hessian[entries[:, None], entries] += share.hessian.T @ w
        inverse, definite = downhill_inverse(hessian[self.free[:, None], self.free])
        step = np.zeros(len(state))
        step[self.free] = -inverse @ gradient[self.free]
        return value, step, definite

    def terms(self, fit: Fit, weights: FloatArray, secant: bool = False) -> Terms:
        n_items, size = len(weights), 2 * self.n_groups
        g, by_unknown = np.zeros((n_items, size)), np.zeros((n_items, size, size))
        by_parameter = np.zeros((n_items, size, self.n_groups, self.n_parameters))
        for share in self._shares(fit.placement, weights, self.n_parameters, secant):
            items, entries, w = share.items[:, None], share.entries, weights[share.items, None, None]
            g[items, entries] += w[:, 0] * share.gradient
            by_unknown[items[:, None], entries[:, None], entries] += w * share.hessian
            for group, block in share.by_parameter.items():
                by_parameter[items, entries, group] += w * block
        return Terms(
            g[:, self.free], by_unknown[:, self.free[:, None], self.free], by_parameter[:, self.free]
        )
