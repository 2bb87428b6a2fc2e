"""The one place where sampling and linking errors combine into intervals and p-values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from irt_core._base.arrays import BoolArray, FloatArray, Frozen

LEVEL = 0.95


@dataclass(frozen=True, eq=False)
class TotalErrors(Frozen):
    """Arrays of one shape. Where the linking error is NaN, so is everything but the standard error."""

    standard_error: FloatArray
    linking_error: FloatArray  # bias-corrected
    total_error: FloatArray
    truncated: BoolArray  # the corrected linking variance was negative, and is shown as 0
    degrees_of_freedom: FloatArray  # of the total error

    def interval(self, estimate: ArrayLike, level: float = LEVEL) -> tuple[FloatArray, FloatArray]:
        """The lower and upper ends of the t interval."""
        reach = special.stdtrit(self.degrees_of_freedom, (1 + level) / 2) * self.total_error
        return np.asarray(estimate) - reach, np.asarray(estimate) + reach

    def p_value(self, estimate: ArrayLike) -> FloatArray:
        """Two-sided, against a true value of 0. NaN for a figure without error, which tests nothing."""
        error = np.where(self.total_error > 0, self.total_error, np.nan)
        return np.asarray(2 * special.stdtr(self.degrees_of_freedom, -np.abs(estimate) / error))


def total_errors(
    sampling: ArrayLike, raw: ArrayLike, corrected: ArrayLike, linking_df: ArrayLike, sampling_df: ArrayLike
) -> TotalErrors:
    """Combine variances, element by element. Pass NaN for a linking variance that is not estimable.

    `raw` still holds the sampling noise of the item parameters and `corrected` does not, so the total counts
    sampling once. It is `raw` that varies with the few link units, so it sets the degrees of freedom.
    """
    sampling, raw, corrected, linking_df, sampling_df = np.broadcast_arrays(
        *(np.asarray(value, float) for value in (sampling, raw, corrected, linking_df, sampling_df))
    )
    sampling, linking = np.maximum(sampling, 0), np.maximum(corrected, 0)
    total = sampling + linking
    # A variance from few units is usually too small, and would then claim too many degrees of freedom: with
    # two or three units, 87% to 93% of intervals would cover. So `raw` counts as its median-unbiased value.
    linking_df = np.maximum(linking_df, 1)
    likely = raw * linking_df / special.chdtri(linking_df, 0.5)
    return TotalErrors(
        standard_error=np.asarray(np.sqrt(sampling)),
        linking_error=np.asarray(np.sqrt(linking)),
        total_error=np.asarray(np.sqrt(total)),
        truncated=np.asarray(corrected < 0),
        degrees_of_freedom=satterthwaite(total, (sampling, sampling_df), (likely, linking_df)),
    )


def satterthwaite(total: ArrayLike, *parts: tuple[ArrayLike, ArrayLike]) -> FloatArray:
    """The degrees of freedom of a variance whose noise comes from independent (variance, df) parts.

    They are never below those of the weakest part that contributes, nor above the sum of all.
    """
    total = np.asarray(total, float)
    noise, least, most = np.zeros(total.shape), np.full(total.shape, np.inf), np.zeros(total.shape)
    for variance, df in parts:
        df = np.maximum(df, 1)
        noise = noise + np.square(variance) / df
        least = np.where(np.greater(variance, 0), np.minimum(least, df), least)
        most = most + df
    with np.errstate(divide="ignore", invalid="ignore"):
        matched = np.where(noise == 0, most, total**2 / noise)
    return np.where(np.isnan(total), np.nan, np.minimum(np.maximum(matched, least), most))
