"""Penalties on offsets, and the minimum of a quadratic plus such a penalty by coordinate descent."""

from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core._base.compiled import kernel, subroutine

SBIC, SCAD, LASSO = range(3)
MOST_SWEEPS = 2000


class Tuning(NamedTuple):
    kind: int
    strength: float  # multiplies the penalty
    size: float  # ε of the smooth BIC, or λ
    scad_a: float
    local: bool  # stay at the nearest local minimum


@subroutine
def _cost(x: float, tuning: Tuning) -> float:
    x, size, a = abs(x), tuning.size, tuning.scad_a
    if tuning.kind == SBIC:
        return tuning.strength * x * x / (x * x + size)
    if tuning.kind == LASSO or x <= size:
        return tuning.strength * size * x
    x = min(x, a * size)
    return tuning.strength * (2 * a * size * x - x * x - size * size) / (2 * (a - 1))


@kernel
def cost(offsets: FloatArray, tuning: Tuning) -> float:
    total = 0.0
    for x in offsets:
        total += _cost(x, tuning)
    return total


@subroutine
def _smooth_root(x: float, u: float, weight: float, tuning: Tuning) -> float:
    """Iterated ridge steps, which move steadily from x to the nearest minimum."""
    for _ in range(200):
        before, x = x, u / (1 + 2 * tuning.strength * tuning.size / (weight * (x * x + tuning.size) ** 2))
        if abs(x - before) < 1e-12:
            break
    return x


@subroutine
def _shrunk(target: float, weight: float, current: float, tuning: Tuning) -> float:
    """The x with the least weight·(x − target)²/2 + penalty, from among all of its local minima."""
    u, size, a, pull = abs(target), tuning.size, tuning.scad_a, tuning.strength / weight
    if tuning.kind == LASSO:
        return np.sign(target) * max(u - pull * size, 0.0)
    if tuning.local:
        # SCAD lies below its tangent.
        slope = min(size, max(a * size - abs(current), 0.0) / (a - 1))
        return np.sign(target) * max(u - pull * slope, 0.0)
    if tuning.kind == SBIC:
        near, far = _smooth_root(0.0, u, weight, tuning), _smooth_root(u, u, weight, tuning)
    else:
        near, far = min(max(u - pull * size, 0.0), size), max(u, a * size)
        if pull < a - 1 and size * (1 + pull) < u < a * size:
            near = (u * (a - 1) - pull * a * size) / (a - 1 - pull)
    gain = weight * ((near - u) ** 2 - (far - u) ** 2) / 2 + _cost(near, tuning) - _cost(far, tuning)
    return np.sign(target) * (far if gain > 0 else near)


@kernel
def descend(
    curvature: FloatArray,
    centre: FloatArray,
    gradient: FloatArray,
    start: FloatArray,
    tuning: Tuning,
    tolerance: float,
) -> tuple[FloatArray, float]:
    """Minimise d·curvature·d/2 − gradient·d + penalty(centre + d). Return centre + d, and that value."""
    x, rest = start.copy(), gradient.copy()
    for j in range(len(x)):
        for k in range(len(x) if x[j] != centre[j] else 0):
            rest[k] -= curvature[j, k] * (x[j] - centre[j])
    for _ in range(MOST_SWEEPS):
        largest = 0.0
        for j in range(len(x)):
            shrunk = _shrunk(x[j] + rest[j] / curvature[j, j], curvature[j, j], x[j], tuning)
            step, x[j] = shrunk - x[j], shrunk
            for k in range(len(x) if step else 0):
                rest[k] -= curvature[j, k] * step
            largest = max(largest, abs(step))
        if largest < tolerance:
            break
    return x, cost(x, tuning) - ((gradient + rest) * (x - centre)).sum() / 2
