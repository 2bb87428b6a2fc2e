"""The losses ρ, with the derivatives that every criterion needs."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from irt_core._base.arrays import FloatArray

SQUARE, POWER, LOG, RATIO, GAUSSIAN = range(5)
Shape = tuple[int, float]  # one of the five above, and the power


@dataclass(frozen=True)
class Loss:
    """ρ(x), up to a constant factor and offset, as a function of x / `width`, where width = √ε."""

    shape: Shape = (SQUARE, 2.0)
    width: float = 1.0

    @classmethod
    def named(cls, name: str, power: float | None, eps: float) -> "Loss":
        if name == "mad" or power == 2:
            return cls()
        kind = {"lp": POWER, "log": LOG, "ratio": RATIO, "gaussian": GAUSSIAN}[name]
        return cls((kind, float(power or 0)), math.sqrt(eps))

    @property
    def quadratic(self) -> bool:
        return self.shape[0] == SQUARE

    @property
    def convex(self) -> bool:
        return self.shape[1] >= 1

    def __call__(self, x: FloatArray, secant: bool = False) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return ρ(x), ρ′(x) / x and ρ″(x); with `secant`, ρ′(x) / x stands in for ρ″(x).

        The last two need only broadcast to the shape of `x`.
        """
        if self.quadratic:
            one = np.ones((1,) * x.ndim)
            return x * x / 2, one, one
        value, weight, curvature = _evaluate_all(self.shape, self.width, x.ravel()).reshape(3, *x.shape)
        return value, weight, weight if secant else curvature


def eps_for_level(name: str, variance: float, level: float) -> float:
    """The ε at which a residual of one standard error has the loss `level` (Robitzsch 2025, eq. 23)."""
    return variance * (1 - level) / level if name == "ratio" else -variance / math.log1p(-level)


# The kernels of shifts.py have this compiled in. After changing it, delete their cache in __pycache__.
@njit(cache=True, nogil=True, error_model="numpy")
def evaluate(shape: Shape, u: float) -> tuple[float, float, float]:
    """ρ(u), ρ′(u) / u and ρ″(u) of a robust loss with ε = 1. Each is scaled to u² / 2 near 0."""
    kind, power = shape
    square = u * u
    if kind == GAUSSIAN:
        bell = math.exp(-square)
        return (square if square < 1e-8 else 1 - bell) / 2, bell, bell * (1 - 2 * square)
    inverse = 1 / (1 + square)
    if kind == RATIO:
        return square * inverse / 2, inverse**2, inverse**3 * (1 - 3 * square)
    if kind == LOG:
        return math.log1p(square) / 2, inverse, inverse**2 * (1 - square)
    if power == 1:
        raised = math.sqrt(1 + square)
    elif power == 0.5:
        raised = math.sqrt(math.sqrt(1 + square))
    else:
        raised = (1 + square) ** (power / 2)
    return (raised - 1) / power, raised * inverse, raised * inverse**2 * (1 + (power - 1) * square)


@njit(cache=True, nogil=True, error_model="numpy")
def _evaluate_all(shape: Shape, width: float, x: FloatArray) -> FloatArray:
    out = np.empty((3, len(x)))
    for k in range(len(x)):
        value, out[1, k], out[2, k] = evaluate(shape, x[k] * (1 / width))
        out[0, k] = value * width**2
    return out
