"""The two statistics of an item that the bisquare link compares, and how precisely each is known.

The difficulty b of a very easy or hard item is an extrapolation, and its error follows that of the slope. The
*location* b + x / a is the ability at which the item's logit is x, with x chosen to make it most precise. It
changes with the scale as b does. Guessing is the same on every scale, so both the location and the log slope
are also regressed on the error in c, which would otherwise dominate their own.
"""

from dataclasses import dataclass, replace

import numpy as np

from irt_core._base.arrays import FloatArray

TYPICAL_DRIFT = 0.01  # a variance that keeps precision weights from resting on a few items


@dataclass(frozen=True, eq=False)
class CellPrecision:
    logit: FloatArray  # (n_items,): x
    by_guessing: FloatArray  # (2, n_items): the coefficients of c in the log slope and in x
    mean_guessing: FloatArray  # (n_items,)
    variance: FloatArray  # (2, n_items, n_cycles): sampling variances, less what a cycle's items share
    n_parameters: int  # 3 if c is used, else 2

    @classmethod
    def unknown(cls, values: FloatArray) -> "CellPrecision":
        """Without a covariance, the statistics are log a and b, and all items are equally precise."""
        n_items, n_cycles = values.shape[:2]
        return cls(
            np.zeros(n_items), np.zeros((2, n_items)), np.zeros(n_items), np.zeros((2, n_items, n_cycles)), 2
        )

    @classmethod
    def of(cls, values: FloatArray, covariances: list[FloatArray], fixed_scale: bool) -> "CellPrecision":
        """`covariances` has, for each cycle, that of a, b and perhaps c of its items: (n, k, n, k)."""
        present, k = ~np.isnan(values[:, :, 1]), covariances[0].shape[1]
        blocks = np.zeros((*present.shape, 3, 3))
        for cycle, covariance in enumerate(covariances):
            blocks[present[:, cycle], cycle, :k, :k] = np.einsum("ipiq->ipq", covariance)
        a, zero = np.where(present, values[:, :, 0], 1), np.zeros(present.shape)
        (slope_by_guessing,) = _control_variates(blocks, [1 / a, zero, zero], [[zero, zero, zero + 1]])
        logit, logit_by_guessing = _control_variates(
            blocks, [zero, zero + 1, zero], [[-1 / a**2, zero, zero], [zero, zero, 1 / a]]
        )
        by_guessing = np.array([slope_by_guessing, logit_by_guessing])
        precision = cls(logit, by_guessing, np.nanmean(values[:, :, 2], axis=1), np.array([zero, zero]), k)

        (_, location), gradients = precision.statistics(values)
        variance = np.zeros((2, *present.shape))
        for cycle, covariance in enumerate(covariances):
            items = present[:, cycle]
            gradient = gradients[:, items, cycle]
            half = np.einsum("sip,ipjq->sijq", gradient, covariance)
            # Σ_q half[s, i, j, q] · gradient[t, j, q] as (s, t, i, j); einsum is far slower here.
            of_statistics = (half.transpose(0, 2, 1, 3) @ gradient.transpose(1, 2, 0)).transpose(0, 3, 2, 1)
            levers = np.zeros(items.sum()) if fixed_scale else location[items, cycle]
            variance[:, items, cycle] = _item_specific_variances(of_statistics, levers)
        return replace(precision, variance=variance)

    def statistics(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The log slopes and locations, (2, n_items, n_cycles), and their derivatives by a, b and c."""
        a, b, c = np.moveaxis(np.where(np.isnan(values[:, :, 1:2]), 1, values[:, :, :3]), 2, 0)
        in_slope, in_logit = self.by_guessing[:, :, None] + 0 * a
        excess = c - self.mean_guessing[:, None]
        logit = self.logit[:, None] + in_logit * excess
        gradients = np.array([[1 / a, 0 * a, in_slope], [-logit / a**2, 1 + 0 * a, in_logit / a]])
        statistics = np.array([np.log(a) + in_slope * excess, b + logit / a])
        return statistics, np.moveaxis(gradients, 1, -1)[..., : self.n_parameters]


def _control_variates(
    blocks: FloatArray, target: list[FloatArray], controls: list[list[FloatArray]]
) -> FloatArray:
    """(n_controls, n_items): the β that minimise Var(target + Σ β · control), summed over an item's cycles.

    The target and the controls are given by their derivatives by a, b and c. A constant control gets β = 0.
    """
    gradients = np.array([target, *controls])
    covariance = np.einsum("spig,igpq,tqig->ist", gradients, blocks, gradients)
    inverse = np.linalg.pinv(covariance[:, 1:, 1:], 1e-10, hermitian=True)
    return np.asarray(-(inverse @ covariance[:, 1:, :1])[:, :, 0].T)


def _item_specific_variances(covariance: FloatArray, location: FloatArray) -> FloatArray:
    """(2, n): each statistic's variance around the mean of its cycle's items, from (2, 2, n, n).

    The sample's mean and SD move all items together. The link absorbs that, so it is no part of a residual.
    """
    (of_slopes, mixed), (_, of_locations) = covariance
    slope_variance, weights = _centred_variances(of_slopes)
    # An error in the mean log slope is an error in σ, which moves each location in proportion.
    with_scale = np.outer(location, weights @ mixed)
    of_scale = np.outer(location, location) * (weights @ of_slopes @ weights)
    return np.array(
        [slope_variance, _centred_variances(of_locations + with_scale + with_scale.T + of_scale)[0]]
    )


def _centred_variances(covariance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Var(e_i − ē) / (1 − w_i), which is Var(e_i) for independent errors, and the weights w of ē."""
    variances = np.maximum(covariance.diagonal(), 0)
    weights = 1 / (variances + TYPICAL_DRIFT / 2)
    weights /= weights.sum()
    if len(weights) == 1:
        return variances, weights
    with_mean = covariance @ weights
    return np.maximum(variances - 2 * with_mean + weights @ with_mean, 0) / (1 - weights), weights
