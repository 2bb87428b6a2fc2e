"""The one optimiser: limited-memory BFGS on top of a good first guess at the inverse information."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from irt_core._base.arrays import FloatArray
from irt_core._base.errors import IrtError
from irt_core.engine.cycle_data import following_grid
from irt_core.engine.model import Model, Point

TOLERANCE = 1e-6
MOST_EVALUATIONS = 1000
# After so many steps the exact information is worth its cost, which is some 50 evaluations.
PATIENCE = 60
MEMORY = 30


@dataclass(frozen=True, eq=False)
class Solution:
    model: Model
    point: Point
    evaluations: int
    gradient: float  # the largest entry of the gradient, scaled by the inverse information
    shortfall: float  # how far the objective is still below its maximum, to second order


def fit(
    model: Model,
    x: FloatArray,
    *,
    follow: bool,
    tolerance: float = TOLERANCE,
    most_evaluations: int = MOST_EVALUATIONS,
) -> Solution:
    """Maximise. With `follow`, move or refine each grid to suit the solution, and go on from there."""
    evaluations = 0
    for _ in range(6):
        solution = maximise(model, x, tolerance=tolerance, most_evaluations=most_evaluations)
        x, params, evaluations = solution.point.x, solution.point.params, evaluations + solution.evaluations
        groups = tuple(
            following_grid(group, params[model.part(g)]) if follow else group
            for g, group in enumerate(model.cycles)
        )
        if groups == model.cycles:
            return replace(solution, evaluations=evaluations)
        model = replace(model, cycles=groups)
    raise IrtError(f"The ability distribution of {_names(model)} does not settle. Check the items' scoring.")


def maximise(
    model: Model,
    x: FloatArray,
    *,
    inverse: FloatArray | None = None,
    tolerance: float = TOLERANCE,
    shortfall: float = 1e-13,
    most_evaluations: int = MOST_EVALUATIONS,
) -> Solution:
    """Climb until the scaled gradient is below `tolerance`, or promises less than `shortfall`; else refuse.

    A refit next to a known solution passes that solution's `inverse` information, and needs few steps.
    """
    point, evaluations = model.evaluate(x), 1
    while True:
        moves, changes, kept = np.empty((MEMORY, len(x))), np.empty((MEMORY, len(x))), 0
        for _ in range(PATIENCE if inverse is None else PATIENCE // 2):
            guess = model.preconditioner(point) if inverse is None else inverse.__matmul__
            step = _direction(point.gradient, moves, changes, kept, guess)
            size, slope = np.abs(step).max(initial=0), float(step @ point.gradient)
            if (size < tolerance and np.abs(guess(point.gradient)).max(initial=0) < tolerance) or (
                0 <= slope < 2 * shortfall
            ):
                return Solution(model, point, evaluations, float(size), slope / 2)
            if evaluations >= most_evaluations or not np.isfinite(size):
                raise IrtError(_failure(model, step, evaluations))
            following, used = _search(model, point, step, slope)
            evaluations += used
            if following is None:
                break
            move, change = following.x - point.x, point.gradient - following.gradient
            # A long move spans too much change of curvature to teach anything about the maximum.
            if move @ change > 0 and (kept or np.abs(move).max() < 0.5):
                moves[kept % MEMORY], changes[kept % MEMORY], kept = move, change, kept + 1
            point = following
        inverse = _safe_inverse(model, point)


def _search(model: Model, point: Point, step: FloatArray, slope: float) -> tuple[Point | None, int]:
    """Shorten the step until the objective rises. Return the new point, if any, and the evaluations."""
    length, rounding = _trusted_length(point.x, step), 1e-13 * abs(point.value) + 1e-11
    for used in range(1, 13):
        trial = model.evaluate(point.x + length * step)
        if trial.value >= point.value + 1e-4 * length * slope - rounding:
            return trial, used
        length *= 0.3
    return None, used


@njit(cache=True, nogil=True)
def _trusted_length(x: FloatArray, step: FloatArray) -> float:
    """At most 1, and no parameter moves by more than 1 plus half its size."""
    return 1 / max(1.0, (np.abs(step) / (1 + 0.5 * np.abs(x))).max())


def _direction(
    gradient: FloatArray,
    moves: FloatArray,
    changes: FloatArray,
    kept: int,
    guess: Callable[[FloatArray], FloatArray],
) -> FloatArray:
    rest, shares = _newest_first(gradient, moves, changes, kept)
    return _oldest_first(guess(rest), shares, moves, changes, kept)


@njit(cache=True, nogil=True)
def _newest_first(
    gradient: FloatArray, moves: FloatArray, changes: FloatArray, kept: int
) -> tuple[FloatArray, FloatArray]:
    rest, shares = gradient.copy(), np.zeros(MEMORY)
    for age in range(min(kept, MEMORY)):
        k = (kept - 1 - age) % MEMORY
        shares[k] = (moves[k] * rest).sum() / (moves[k] * changes[k]).sum()
        rest -= shares[k] * changes[k]
    return rest, shares


@njit(cache=True, nogil=True)
def _oldest_first(
    step: FloatArray, shares: FloatArray, moves: FloatArray, changes: FloatArray, kept: int
) -> FloatArray:
    for number in range(max(kept - MEMORY, 0), kept):
        k = number % MEMORY
        step += (shares[k] - (changes[k] * step).sum() / (moves[k] * changes[k]).sum()) * moves[k]
    return step


def _safe_inverse(model: Model, point: Point) -> FloatArray:
    """The inverse of the exact information, made positive definite for use away from the maximum."""
    information = model.information(model.hessians(point.x))
    information[np.diag_indices_from(information)] += point.curvature
    values, vectors = np.linalg.eigh(information)
    return np.asarray(vectors / np.maximum(np.abs(values), 1e-10) @ vectors.T)


def _names(model: Model) -> str:
    return ", ".join(group.name for group in model.cycles)


def _failure(model: Model, step: FloatArray, evaluations: int) -> str:
    return (
        f"The calibration of {_names(model)} did not converge in {evaluations} evaluations: "
        f"{model.describe(step)} is still moving. Check its scoring, or choose a simpler model."
    )
