"""p-values adjusted for the number of tests in their family."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from irt_core._base.arrays import FloatArray
from irt_core._base.errors import IrtError
from irt_core.options.validation import checked


def adjust_p_values(p_values: ArrayLike, method: str) -> FloatArray:
    """By "holm" (Holm, 1979), or by "bh" (Benjamini and Hochberg, 1995). NaN is no test, and stays NaN."""
    checked("method", method, Literal["holm", "bh"])
    adjusted = np.array(p_values, float)
    if adjusted.ndim != 1 or ((adjusted < 0) | (adjusted > 1)).any():
        raise IrtError("p_values must be a list of numbers from 0 to 1.")
    n_tests = np.count_nonzero(~np.isnan(adjusted))
    order, rank = np.argsort(adjusted)[:n_tests], np.arange(1, n_tests + 1)
    if method == "holm":
        ordered = np.maximum.accumulate(adjusted[order] * (n_tests + 1 - rank))
    else:
        ordered = np.minimum.accumulate((adjusted[order] * n_tests / rank)[::-1])[::-1]
    adjusted[order] = np.minimum(ordered, 1)
    return adjusted
