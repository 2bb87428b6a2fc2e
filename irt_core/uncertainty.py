"""The one place where sampling and linking errors combine into intervals and p-values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy import special

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray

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
        half_width = special.stdtrit(self.degrees_of_freedom, (1 + level) / 2) * self.total_error
        return np.asarray(estimate) - half_width, np.asarray(estimate) + half_width

    def p_value(self, estimate: ArrayLike) -> FloatArray:
        """Two-sided, against a true value of 0. NaN for a figure without error, which tests nothing."""
        error = np.where(self.total_error > 0, self.total_error, np.nan)
        return np.asarray(2 * special.stdtr(self.degrees_of_freedom, -np.abs(estimate) / error))

    def tests(self, estimate: ArrayLike) -> dict[str, FloatArray]:
        """The columns `degrees_of_freedom`, `lower`, `upper` and `p_value`."""
        lower, upper = self.interval(estimate)
        df, p_value = self.degrees_of_freedom, self.p_value(estimate)
        return {"degrees_of_freedom": df, "lower": lower, "upper": upper, "p_value": p_value}


class ErrorCovariances(Protocol):
    """The errors of some statistics of every cycle: all cycles' first statistic, then their second."""

    @property
    def sampling(self) -> FloatArray: ...
    @property
    def raw(self) -> FloatArray: ...
    @property
    def corrected(self) -> FloatArray: ...
    @property
    def n_units(self) -> IntArray: ...
    @property
    def linking_df(self) -> FloatArray: ...
    @property
    def not_estimable(self) -> Mapping[tuple[int, int], str]: ...


def contrast_matrix(n_cycles: int, n_statistics: int, pairs: Sequence[tuple[int, int]]) -> FloatArray:
    """One row for each statistic and pair of cycles, which takes the first cycle from the second."""
    first, second = np.array(pairs, int).reshape(-1, 2).T
    return np.asarray(
        np.kron(np.eye(n_statistics), np.eye(n_cycles)[second] - np.eye(n_cycles)[first]), float
    )


def difference_variances(covariance: FloatArray) -> FloatArray:
    """(n, n): the variance of each figure less each other one."""
    return np.add.outer(np.diag(covariance), np.diag(covariance)) - 2 * covariance


def contrast_table(
    cycles: Sequence[str],
    estimates: Mapping[str, FloatArray],
    pairs: Sequence[tuple[int, int]],
    errors: ErrorCovariances,
    sampling_df: ArrayLike = np.inf,
) -> pl.DataFrame:
    """The change of each statistic in `estimates` between each pair of cycles, with errors and interval.

    The rows are those of `contrast_matrix`, and `sampling_df` is one number or one for each row.
    """
    contrasts, pairs = contrast_matrix(len(cycles), len(estimates), pairs), list(pairs) * len(estimates)
    first, second = np.array(pairs, int).reshape(-1, 2).T
    reasons = [errors.not_estimable.get((min(pair), max(pair))) for pair in pairs]
    unknown = np.array([np.nan if reason else 0.0 for reason in reasons])
    sampling, raw, corrected = (
        (contrasts @ matrix * contrasts).sum(axis=1)
        for matrix in (errors.sampling, errors.raw, errors.corrected)
    )
    raw = np.maximum(raw, 0) + unknown
    total = total_errors(sampling, raw, corrected + unknown, errors.linking_df[first, second], sampling_df)
    change = contrasts @ np.concatenate(list(estimates.values()))
    columns = {
        "from_group": pl.Series([cycles[g] for g in first], dtype=pl.String),
        "to_group": pl.Series([cycles[g] for g in second], dtype=pl.String),
        "statistic": pl.Series(
            np.repeat(list(estimates), len(pairs) // len(estimates)).tolist(), dtype=pl.String
        ),
        "change": change,
        "standard_error": total.standard_error,
        "linking_error": total.linking_error,
        "total_error": total.total_error,
        **total.tests(change),
        "raw_linking_error": np.sqrt(raw),
        "truncated": total.truncated,
        "n_units": errors.n_units[first, second],
        "reason": pl.Series(reasons, dtype=pl.String),
    }
    return pl.DataFrame(columns, nan_to_null=True)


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
    median_unbiased = raw * linking_df / special.chdtri(linking_df, 0.5)
    return TotalErrors(
        standard_error=np.asarray(np.sqrt(sampling)),
        linking_error=np.asarray(np.sqrt(linking)),
        total_error=np.asarray(np.sqrt(total)),
        truncated=np.asarray(corrected < 0),
        degrees_of_freedom=satterthwaite(total, (sampling, sampling_df), (median_unbiased, linking_df)),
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


def jackknife_factor(n_units: int) -> float:
    """(n − 1) / n, by which the squared changes of a delete-one jackknife add up to a variance."""
    return (n_units - 1) / n_units if n_units else 1.0


def linking_df(shares: FloatArray) -> float:
    """Satterthwaite's degrees of freedom of a linking variance, from the design alone.

    `shares` is (n_steps, n_units): each unit's expected share of the variance of each step between two
    cycles. One step with n equal units has n − 1, and fewer where some units carry more of the link.
    """
    effective = shares.sum(axis=1) ** 2 / (shares**2).sum(axis=1)
    centring = np.sqrt(effective / np.maximum(effective - 1, 0.5))
    return max(1.0, float(shares.sum() ** 2 / np.sum((centring @ shares) ** 2)))


def rests_on_one_unit(link: str, unit: str) -> str:
    """Why a pair of cycles has no linking error: no jackknife can delete the only unit that joins them."""
    return f"not estimable: the link {link} rests on {unit} alone"


def not_computed(n_cycles: int) -> dict[tuple[int, int], str]:
    """Why no pair of cycles has a linking error when the user has asked for none."""
    return dict.fromkeys(combinations(range(n_cycles), 2), 'not computed: errors = "none"')
