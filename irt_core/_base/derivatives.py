"""Numerical derivatives."""

from collections.abc import Callable

import numpy as np

from irt_core._base.arrays import FloatArray


def jacobian(function: Callable[[np.ndarray], np.ndarray], at: FloatArray) -> FloatArray:
    """Differentiate by the complex step, which is exact to rounding; `function` must take complex input.

    The derivatives are in the last axis of `at`, and form a new last axis of the result. Leading axes of
    `at` are independent problems that `function` solves at once.
    """
    steps = 1e-30j * np.eye(at.shape[-1])
    return np.stack([function(at + step).imag for step in steps], axis=-1) * 1e30
