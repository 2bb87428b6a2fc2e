"""What the links on response curves share: the grid, the starting points and the descent."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dposv

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.linking.curves import N_MOVES, Curves
from irt_core.linking.equations import Criterion, Fit
from irt_core.linking.linear import Haberman
from irt_core.linking.losses import Loss
from irt_core.options.conventions import Conventions

# The last Newton step is taken too, and leaves an error of about its square over the width of the loss.
_TOLERANCE, _SMOOTH_TOLERANCE = 1e-6, 5e-5
_MOST_ITEM_STARTS = 60


@dataclass(frozen=True, eq=False)
class CurveCriterion(Criterion):
    """A *state* is the placement followed by any item effects, as one vector."""

    @abstractmethod
    def item_losses(self, state: FloatArray, weights: FloatArray) -> FloatArray:
        """(n_items,): their weighted sum is the objective."""

    @abstractmethod
    def newton(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray, bool]:
        """The objective, a step downhill, and whether that is the Newton step of a definite Hessian."""

    def state_at(self, placement: FloatArray) -> FloatArray:
        return placement

    def polish(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray]:
        """Leave a local minimum for a lower one, where the criterion knows a way."""
        return float(weights @ self.item_losses(state, weights)), state

    @property
    def n_parameters(self) -> int:
        plain = self.values.shape[2] == 4 and not np.nansum(self.values[:, :, 2])
        return 2 if plain else int(self.values.shape[2])

    @cached_property
    def theta(self) -> FloatArray:
        return np.linspace(-6, 6, 101) if self.options.theta is None else np.array(self.options.theta)

    @cached_property
    def node_weights(self) -> FloatArray:
        sd = float((self.options.weights or "").partition("_")[2] or "inf")
        density = np.exp(-((self.theta / sd) ** 2) / 2)
        return np.asarray(density / density.sum())

    @cached_property
    def n_steps(self) -> IntArray:
        return np.asarray((~np.isnan(self.values[:, :, 3:])).sum(axis=2).max(axis=1))

    @cached_property
    def basis(self) -> FloatArray:
        size = self.values.shape[2] - 2
        if self.options.method == "sl":
            return np.arange(size, dtype=float)[None]
        # Among binary items category 0 only doubles the objective.
        skip = size == 2 or Conventions.named(self.options.conventions).skip_category_zero
        return np.eye(size)[int(skip) :]

    def curves(self, items: IntArray, group: int) -> Curves:
        return Curves(self.values[items, group], self.n_steps[items], self.basis, self.theta)

    def sensitivities(self, fit: Fit) -> list[FloatArray]:
        n_features = len(self.basis)
        out = np.zeros((*self.present.shape, n_features * len(self.theta), self.n_parameters))
        for group in range(self.n_groups):
            items = np.flatnonzero(self.present[:, group])
            curves = self.curves(items, group)
            slopes, _ = curves.derivatives(N_MOVES + self.n_parameters, curves.features)
            # A test's gap gathers the noise of all its items; an item's is averaged over its categories.
            count = len(items) if self.options.method == "sl" else 1 / n_features
            scale = np.sqrt(count * np.tile(self.node_weights, n_features))
            out[items, group] = (slopes[:, N_MOVES:] * scale).swapaxes(1, 2)
        return [out]

    def solve(self, weights: FloatArray, near: Fit | None = None) -> Fit:
        starts = [None] * len(weights) if near is None else self.near_states(near, weights)
        found = [self._search(row, start) for row, start in zip(weights, starts, strict=True)]
        states, size = np.array([state for _, state in found]), 2 * self.n_groups
        return Fit(states[:, :size], states[:, size:], np.isfinite([value for value, _ in found]))

    def near_states(self, near: Fit, weights: FloatArray) -> list[FloatArray]:
        return [np.concatenate([near.placement, near.effects])] * len(weights)

    def _search(self, weights: FloatArray, near: FloatArray | None) -> tuple[float, FloatArray]:
        convex = self.losses[0].convex
        starts = [] if near is None else [near]
        if near is None or not convex:
            states, losses = self._starts
            if self.options.method == "sl" and near is not None:
                losses = np.array([self.item_losses(state, weights) for state in states])
            ranked = states[np.argsort(losses @ weights, kind="stable")]
            starts += list(ranked[: 1 if convex or near is not None else 6])
        best = min((self.descend(start, weights) for start in starts), key=lambda found: round(found[0], 13))
        return best if convex or near is not None or np.isinf(best[0]) else self.polish(best[1], weights)

    @cached_property
    def _starts(self) -> tuple[FloatArray, FloatArray]:
        """Starting states, and each item's loss at each: linear links, and the link of each item alone."""
        ones = np.ones(len(self.values))
        losses = [Loss()] if self.losses[0].quadratic else [Loss(), Loss.named("lp", 1, 0.001)]
        if not self.losses[0].convex:
            losses += [Loss.named("lp", 0.25, 0.001), Loss.named("ratio", None, 0.01)]
        options = replace(self.options, method="haberman", variant="pairwise")
        placements = [
            Haberman(self.values, options, (loss, loss)).solve(ones[None]).placement[0] for loss in losses
        ]
        # An item with a flat curve can have any difficulty, and lead the linear links far astray.
        placements.append(0 * placements[0])
        if not self.losses[0].convex and self.options.method != "sl":
            placements += list(self._item_placements(placements[-2]))
        states = np.array([self.state_at(placement) for placement in placements])
        return states, np.array([self.item_losses(state, ones) for state in states])

    def _item_placements(self, base: FloatArray) -> FloatArray:
        """Move each item's later groups from `base` to where that item agrees with its first group."""
        n, rows = self.n_groups, np.arange(len(self.values))
        first, b = self.present.argmax(axis=1), self.values[:, :, 1]
        slopes = np.log(self.values[:, :, 0]) - base[n:]
        stretch = np.nan_to_num(slopes - slopes[rows, first, None]) * (not self.options.fixed_scale)
        cells = np.exp(base[n:] + stretch) * b + base[:n]
        placements = base + np.hstack([np.nan_to_num(cells[rows, first, None] - cells), stretch])
        order = np.argsort(placements[:, :n].sum(axis=1), kind="stable")
        return np.asarray(placements[order[:: -(-len(rows) // _MOST_ITEM_STARTS)]])

    def descend(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray]:
        """The local minimum below `state` and its objective, which is infinite if none was reached."""
        value, step, definite = self.newton(state, weights)
        tolerance = _SMOOTH_TOLERANCE if self.losses[0].quadratic else _TOLERANCE
        for _ in range(200):
            length = np.abs(step).max()
            if not length >= (tolerance if definite else _TOLERANCE):
                return (value if definite and length >= 0 else np.inf), state + step
            step = step / max(1, length)
            for _ in range(25):
                trial = self.newton(state + step, weights)
                if trial[0] <= value + 1e-14 * (value + weights.sum() * 1e-3):
                    break
                step = step / 3
            else:
                break
            state = state + step
            value, step, definite = trial
        return np.inf, state


def downhill_inverse(hessian: FloatArray) -> tuple[FloatArray, bool]:
    """The inverse of each matrix with its eigenvalues made positive, and whether they all were already."""
    if hessian.ndim == 2:
        # The usual case, in a tenth of the time.
        _, inverse, failed = dposv(hessian, np.eye(len(hessian)))
        if not failed and 0 < hessian.trace() * inverse.trace() < 1e12:
            return inverse, True
    values, vectors = np.linalg.eigh(np.where(np.isfinite(hessian), hessian, 0))
    floor = 1e-13 * np.abs(values).max(axis=-1, keepdims=True) + 1e-200
    inverse = (vectors / np.maximum(np.abs(values), floor)[..., None, :]) @ vectors.swapaxes(-1, -2)
    return inverse, bool((values > floor).all())
