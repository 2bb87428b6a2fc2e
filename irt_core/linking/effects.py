"""Each item's DIF effects under a link, with their standard errors."""

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.data.parameters import ItemParameters
from irt_core.linking.covariance import IndexedCovariance


def dif_effects(
    parameters: ItemParameters,
    mu: FloatArray,
    sigma: FloatArray,
    in_link: BoolArray,
    robustness_weights: FloatArray,
    fixed_scale: bool,
    errors: tuple[IndexedCovariance, FloatArray] | None,
) -> pl.DataFrame:
    """One row for each item in each cycle after its first, against the last earlier cycle that has it.

    `dif_effect` is the rise of the linked difficulty, and `slope_effect` that of the linked log slope. Their
    standard errors count the sampling error of the link, and `difference_se` is the former's without it.
    `errors` holds the covariance and the link's Jacobian.
    """
    n = len(mu)
    item, cycle = np.nonzero(parameters.present.T)
    repeated = np.flatnonzero(item[1:] == item[:-1]) + 1
    repeated = np.array(sorted(repeated, key=lambda k: (cycle[k], parameters.items[item[k]])), dtype=np.int64)
    item, pair = item[repeated], np.column_stack([cycle[repeated - 1], cycle[repeated]])
    rows, sign = np.arange(len(item))[:, None], np.array([-1.0, 1.0])
    a, b = parameters.a[pair, item[:, None]], parameters.b[pair, item[:, None]]
    a = np.where(a > 0, a, np.nan)
    effects = np.column_stack([(sigma[pair] * b + mu[pair]) @ sign, np.log(a / sigma[pair]) @ sign])

    cell_variance, variance = np.full((2, len(item), 2), np.nan)
    if errors is not None:
        covariance, jacobian = errors
        # The derivatives of both effects by the two cells' (a, b), and by every cycle's (μ, σ).
        by_cells, by_link = np.zeros((len(item), 2, 4)), np.zeros((len(item), 2, 2 * n))
        by_cells[:, 0, 1::2], by_cells[:, 1, ::2] = sign * sigma[pair], sign / a
        by_link[rows, 0, pair], by_link[rows, 0, n + pair] = sign, sign * b
        by_link[rows, 1, n + pair] = -sign / sigma[pair]
        with_link = covariance.times(jacobian)
        link_covariance = with_link.reshape(2 * n, -1) @ jacobian.reshape(2 * n, -1).T
        with_cells = with_link[:, pair, item[:, None], :2].reshape(2 * n, -1, 4).swapaxes(0, 1)
        cell_variance = (by_cells @ covariance.of_cells(pair, item, 2) * by_cells).sum(axis=2)
        cell_variance[covariance.lacking(pair.ravel(), item.repeat(2), 2, fixed_scale)[:, 0] // 2] = np.nan
        variance = (
            cell_variance
            + (2 * by_link @ with_cells * by_cells).sum(axis=2)
            + (by_link @ link_covariance * by_link).sum(axis=2)
        )
    error = np.sqrt(np.maximum(variance, 0))
    return pl.DataFrame(
        [
            pl.Series("group", [parameters.groups[g] for g in pair[:, 1]], pl.String),
            pl.Series("item", [parameters.items[i] for i in item], pl.String),
            pl.Series("versus", [parameters.groups[g] for g in pair[:, 0]], pl.String),
            pl.Series("dif_effect", effects[:, 0]),
            pl.Series("dif_effect_se", error[:, 0]),
            pl.Series("difference_se", np.sqrt(np.maximum(cell_variance[:, 0], 0))),
            pl.Series("slope_effect", effects[:, 1]),
            pl.Series("slope_effect_se", error[:, 1]),
            pl.Series("in_link", in_link[pair[:, 1], item]),
            pl.Series("weight", robustness_weights[1, pair[:, 1], item]),
            pl.Series("slope_weight", robustness_weights[0, pair[:, 1], item]),
        ]
    ).fill_nan(None)
