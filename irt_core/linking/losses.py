"""The loss functions ρ, with the derivatives that every criterion needs."""

import math
from dataclasses import dataclass

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core.linking.kernels import GAUSSIAN, LOG, POWER, RATIO, SQUARE, LossShape, evaluate_losses


@dataclass(frozen=True)
class Loss:
    """ρ(x), up to a constant factor and offset, as a function of x / `width`, where width = √ε."""

    shape: LossShape = (SQUARE, 2.0)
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

    def __call__(self, x: FloatArray, irls: bool = False) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return ρ(x), the IRLS weight ρ′(x) / x, and ρ″(x). With `irls`, the weight stands in for ρ″(x).

        The last two need only broadcast to the shape of `x`.
        """
        if self.quadratic:
            one = np.ones((1,) * x.ndim)
            return x * x / 2, one, one
        value, weight, curvature = evaluate_losses(self.shape, self.width, x.ravel()).reshape(3, *x.shape)
        return value, weight, weight if irls else curvature


def eps_for_level(name: str, variance: float, level: float) -> float:
    """The ε at which a residual of one standard error has the loss `level` (Robitzsch 2025, eq. 23)."""
    return variance * (1 - level) / level if name == "ratio" else -variance / math.log1p(-level)
