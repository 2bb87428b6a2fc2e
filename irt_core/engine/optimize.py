"""Maximisation of a `Model` by limited-memory BFGS, preconditioned by EM or by a known information."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core._base.compiled import kernel
from irt_core._base.errors import IrtError
from irt_core.engine.cycle_data import adapted_grid
from irt_core.engine.model import FitFailure, Model, Point

TOLERANCE = 1e-6
MOST_EVALUATIONS = 1000
# After this many steps the observed information is computed; it costs some 50 evaluations.
STEPS_PER_HESSIAN = 60
MEMORY = 30


@dataclass(frozen=True, eq=False)
class Solution:
    """A model at its maximum."""

    model: Model
    point: Point
    evaluations: int
    step: FloatArray  # the next one: the gradient, scaled by the inverse information

    @property
    def gradient(self) -> float:
        """The largest entry of the scaled gradient."""
        return float(np.abs(self.step).max(initial=0))

    @property
    def shortfall(self) -> float:
        """How far the objective is still below its maximum, to second order."""
        return float(self.step @ self.point.gradient) / 2


def fit(
    model: Model,
    x: FloatArray,
    *,
    adapt_grid: bool,
    tolerance: float = TOLERANCE,
    most_evaluations: int = MOST_EVALUATIONS,
) -> Solution:
    """Maximise. With `adapt_grid`, move or refine each grid to suit the solution, and maximise again."""
    evaluations = 0
    for _ in range(6):
        solution = maximise(model, x, tolerance=tolerance, most_evaluations=most_evaluations)
        x, params, evaluations = solution.point.x, solution.point.params, evaluations + solution.evaluations
        cycles = tuple(
            adapted_grid(data, params[model.part(g)]) if adapt_grid else data
            for g, data in enumerate(model.cycles)
        )
        if cycles == model.cycles:
            return replace(solution, evaluations=evaluations)
        model = replace(model, cycles=cycles)
    raise IrtError(f"The ability distribution of {_names(model)} does not settle. Check the items' scoring.")


def maximise(
    model: Model,
    x: FloatArray,
    *,
    inverse: FloatArray | None = None,
    tolerance: float = TOLERANCE,
    relative: float = 0.0,
    shortfall: float = 1e-13,
    most_evaluations: int = MOST_EVALUATIONS,
) -> Solution:
    """Iterate until the scaled gradient is below `tolerance`, or the expected gain is below `shortfall`.

    A refit next to a known solution passes that solution's `inverse` information, and needs few steps. It may
    also stop once the scaled gradient is below the `relative` share of the way from the start.
    """
    point, evaluations = model.evaluate(x), 1
    while True:
        moves, changes, n_pairs = np.empty((MEMORY, len(x))), np.empty((MEMORY, len(x))), 0
        for _ in range(STEPS_PER_HESSIAN if inverse is None else STEPS_PER_HESSIAN // 2):
            precondition = model.preconditioner(point) if inverse is None else inverse.__matmul__
            step = _direction(point.gradient, moves, changes, n_pairs, precondition)
            size, slope = np.abs(step).max(initial=0), float(step @ point.gradient)
            small = max(tolerance, relative * np.abs(point.x - x).max(initial=0)) if relative else tolerance
            if (size < small and np.abs(precondition(point.gradient)).max(initial=0) < small) or (
                0 <= slope < 2 * shortfall
            ):
                return Solution(model, point, evaluations, step)
            if evaluations >= most_evaluations or not np.isfinite(size):
                raise _not_converged(model, step, evaluations)
            accepted, used = _search(model, point, step, slope)
            evaluations += used
            if accepted is None:
                break
            move, change = accepted.x - point.x, point.gradient - accepted.gradient
            # The curvature along a long first step says little about that at the maximum.
            if move @ change > 0 and (n_pairs or np.abs(move).max() < 0.5):
                moves[n_pairs % MEMORY], changes[n_pairs % MEMORY], n_pairs = move, change, n_pairs + 1
            point = accepted
        inverse = _safe_inverse(model, point)


def _search(model: Model, point: Point, step: FloatArray, slope: float) -> tuple[Point | None, int]:
    """Backtracking line search. Return the new point, if any, and the evaluations."""
    length, rounding = trusted_length(point.x, step), 1e-13 * abs(point.value) + 1e-11
    for used in range(1, 13):
        trial = model.evaluate(point.x + length * step)
        if trial.value >= point.value + 1e-4 * length * slope - rounding:
            return trial, used
        length *= 0.3
    return None, used


def trusted_length(x: FloatArray, step: FloatArray) -> float:
    """At most 1, and no parameter moves by more than 1 plus half its size."""
    return 1 / max(1.0, float((np.abs(step) / (1 + 0.5 * np.abs(x))).max()))


def _direction(
    gradient: FloatArray,
    moves: FloatArray,
    changes: FloatArray,
    n_pairs: int,
    precondition: Callable[[FloatArray], FloatArray],
) -> FloatArray:
    """The two-loop recursion of L-BFGS, over the stored moves and their changes of the gradient."""
    rest, shares = gradient.copy(), np.zeros(MEMORY)
    _recursion(rest, shares, moves, changes, n_pairs, True)
    step = precondition(rest)
    _recursion(step, shares, moves, changes, n_pairs, False)
    return step


@kernel(fastmath=True)
def _recursion(
    vector: FloatArray,
    shares: FloatArray,
    moves: FloatArray,
    changes: FloatArray,
    n_pairs: int,
    first_loop: bool,
) -> None:
    """Update `vector` in place. The first loop runs from the newest pair, and sets `shares`."""
    n_kept = min(n_pairs, MEMORY)
    for turn in range(n_kept):
        k = (n_pairs - 1 - turn if first_loop else n_pairs - n_kept + turn) % MEMORY
        onto, along = (moves[k], changes[k]) if first_loop else (changes[k], moves[k])
        product = curvature = 0.0
        for s in range(len(vector)):
            product += onto[s] * vector[s]
            curvature += onto[s] * along[s]
        factor = (0.0 if first_loop else shares[k]) - product / curvature
        shares[k] = product / curvature
        for s in range(len(vector)):
            vector[s] += factor * along[s]


def _safe_inverse(model: Model, point: Point) -> FloatArray:
    """The inverse of the exact information, made positive definite for use away from the maximum."""
    information = model.information(model.hessians(point.x))
    values, vectors = np.linalg.eigh(information)
    return np.asarray(vectors / np.maximum(np.abs(values), 1e-10) @ vectors.T)


def _names(model: Model) -> str:
    return ", ".join(data.name for data in model.cycles)


def _not_converged(model: Model, step: FloatArray, evaluations: int) -> FitFailure:
    culprit = model.most_moved(step)
    return FitFailure(
        f"The calibration of {_names(model)} did not converge in {evaluations} evaluations: "
        f"{culprit} is still moving. Check its scoring, or choose a simpler model.",
        culprit,
    )
