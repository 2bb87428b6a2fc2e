"""What Haebara and Stocking-Lord linking share: the grid, the starting points and the descent."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dposv

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.linking.equations import Criterion, LinkSolution
from irt_core.linking.losses import Loss
from irt_core.linking.methods.curves import N_TRANSFORM, CurveFeatures
from irt_core.linking.methods.moments import Haberman
from irt_core.options.conventions import Conventions

# The last Newton step is taken too, and leaves an error of about its square over the width of the loss.
_TOLERANCE, _SMOOTH_TOLERANCE = 1e-6, 5e-5
_MOST_ITEM_STARTS = 60


@dataclass(frozen=True, eq=False)
class CurveCriterion(Criterion):
    """A *state* is the vector that is optimised: the linking constants, then any item effects."""

    @abstractmethod
    def item_losses(self, state: FloatArray, weights: FloatArray) -> FloatArray:
        """(n_items,): their weighted sum is the objective."""

    @abstractmethod
    def newton(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray, bool]:
        """The objective, a step downhill, and whether that is the Newton step of a definite Hessian."""

    def state_at(self, constants: FloatArray) -> FloatArray:
        """A starting state with these linking constants."""
        return constants

    def improve_items(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray]:
        """The objective and the state after moving item effects to lower minima, if there are any."""
        return float(weights @ self.item_losses(state, weights)), state

    @property
    def n_parameters(self) -> int:
        plain = self.values.shape[2] == 4 and not np.nansum(self.values[:, :, 2])
        return 2 if plain else int(self.values.shape[2])

    @property
    def is_sum_over_items(self) -> bool:
        return self.options.method != "sl"

    @property
    def is_linear_in_sigma(self) -> bool:
        return self.options.method == "sl"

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
        """(n_features, n_categories): the combinations of category probabilities that are compared."""
        size = self.values.shape[2] - 2
        if self.options.method == "sl":
            return np.arange(size, dtype=float)[None]
        # Among binary items category 0 only doubles the objective.
        skip = size == 2 or Conventions.named(self.options.conventions).skip_category_zero
        return np.eye(size)[int(skip) :]

    def curves(self, items: IntArray, cycle: int) -> CurveFeatures:
        return CurveFeatures(self.values[items, cycle], self.n_steps[items], self.basis, self.theta)

    def residual_gradients(self, solution: LinkSolution) -> list[FloatArray]:
        n_features = len(self.basis)
        out = np.zeros((*self.present.shape, n_features * len(self.theta), self.n_parameters))
        for cycle in range(self.n_cycles):
            items = np.flatnonzero(self.present[:, cycle])
            curves = self.curves(items, cycle)
            slopes, _ = curves.derivatives(N_TRANSFORM + self.n_parameters, curves.features)
            # A test's difference has the noise of all its items; an item's is averaged over its categories.
            count = len(items) if self.options.method == "sl" else 1 / n_features
            scale = np.sqrt(count * np.tile(self.node_weights, n_features))
            out[items, cycle] = (slopes[:, N_TRANSFORM:] * scale).swapaxes(1, 2)
        return [out]

    def solve(self, weights: FloatArray, start: LinkSolution | None = None) -> LinkSolution:
        starts = [None] * len(weights) if start is None else self.starts_near(start, weights)
        minima = [self._search(row, state) for row, state in zip(weights, starts, strict=True)]
        states, size = np.array([state for _, state in minima]), 2 * self.n_cycles
        return LinkSolution(states[:, :size], states[:, size:], np.isfinite([value for value, _ in minima]))

    def starts_near(self, start: LinkSolution, weights: FloatArray) -> list[FloatArray]:
        """A starting state for each row of weights, from the solution under equal weights."""
        return [np.concatenate([start.constants, start.nuisance])] * len(weights)

    def _search(self, weights: FloatArray, start: FloatArray | None) -> tuple[float, FloatArray]:
        """The lowest minimum that descents from the best starting states reach, and its state."""
        convex = self.losses[0].convex
        starts = [] if start is None else [start]
        if start is None or not convex:
            states, losses = self._starts
            if self.options.method == "sl" and start is not None:
                losses = np.array([self.item_losses(state, weights) for state in states])
            ranked = states[np.argsort(losses @ weights, kind="stable")]
            starts += list(ranked[: 1 if convex or start is not None else 6])
        best = min((self.descend(state, weights) for state in starts), key=lambda pair: round(pair[0], 13))
        return (
            best if convex or start is not None or np.isinf(best[0]) else self.improve_items(best[1], weights)
        )

    @cached_property
    def _starts(self) -> tuple[FloatArray, FloatArray]:
        """Starting states, and each item's loss at each: linear links, and the link of each item alone."""
        ones = np.ones(len(self.values))
        losses = [Loss()] if self.losses[0].quadratic else [Loss(), Loss.named("lp", 1, 0.001)]
        if not self.losses[0].convex:
            losses += [Loss.named("lp", 0.25, 0.001), Loss.named("ratio", None, 0.01)]
        options = replace(self.options, method="haberman", variant="pairwise")
        linear_links = [
            Haberman(self.values, options, (loss, loss)).solve(ones[None]).constants[0] for loss in losses
        ]
        # An item with a flat curve can have any difficulty, and lead the linear links far astray.
        linear_links.append(0 * linear_links[0])
        if not self.losses[0].convex and self.options.method != "sl":
            linear_links += list(self._single_item_links(linear_links[-2]))
        states = np.array([self.state_at(constants) for constants in linear_links])
        return states, np.array([self.item_losses(state, ones) for state in states])

    def _single_item_links(self, base: FloatArray) -> FloatArray:
        """Move each item's later cycles from `base` to where that item agrees with its first cycle."""
        n, rows = self.n_cycles, np.arange(len(self.values))
        first, b = self.present.argmax(axis=1), self.values[:, :, 1]
        slopes = np.log(self.values[:, :, 0]) - base[n:]
        log_scale = np.nan_to_num(slopes - slopes[rows, first, None]) * (not self.options.fixed_scale)
        cells = np.exp(base[n:] + log_scale) * b + base[:n]
        linear_links = base + np.hstack([np.nan_to_num(cells[rows, first, None] - cells), log_scale])
        order = np.argsort(linear_links[:, :n].sum(axis=1), kind="stable")
        return np.asarray(linear_links[order[:: -(-len(rows) // _MOST_ITEM_STARTS)]])

    def descend(self, state: FloatArray, weights: FloatArray) -> tuple[float, FloatArray]:
        """Newton's method from `state`. The objective is infinite if no minimum was reached."""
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


def positive_definite_inverse(hessian: FloatArray) -> tuple[FloatArray, bool]:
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
