"""Item response functions of the 1PL, 2PL, 3PL, PCM and GPCM, with D = 1.

`items` is (..., 3 + most steps), as in `ItemParameters.stacked`: a, b, c and the thresholds, which are NaN
beyond an item's steps. It may be complex, for `derivatives.jacobian`. `theta` is (n_nodes,).
"""

import numpy as np

from irt_core._base.arrays import FloatArray


def intercepts(items: np.ndarray) -> np.ndarray:
    """(..., most steps): the ν_m of P(X = m | θ) ∝ exp(m·a·θ − ν_m)."""
    return np.asarray(items[..., :1] * np.cumsum(items[..., 1:2] + items[..., 3:], axis=-1))


def category_probabilities(items: np.ndarray, theta: FloatArray) -> np.ndarray:
    """(..., most steps + 1, n_nodes): P(X = m | θ), guessing included; 0 beyond an item's steps."""
    nu = np.concatenate([np.zeros_like(items[..., :1]), intercepts(items)], axis=-1)[..., None]
    possible = ~np.isnan(nu)
    logits = np.where(possible, items[..., :1, None] * np.arange(nu.shape[-2])[:, None] * theta - nu, 0)
    odds = np.exp(logits - logits.real.max(axis=-2, keepdims=True)) * possible
    guessing = items[..., 2:3]
    probabilities = odds * ((1 - guessing)[..., None] / odds.sum(axis=-2, keepdims=True))
    probabilities[..., 1, :] += guessing
    return np.asarray(probabilities)


def expected_scores(items: np.ndarray, theta: FloatArray) -> np.ndarray:
    """(..., n_nodes): the item characteristic curve E[X | θ]."""
    probabilities = category_probabilities(items, theta)
    return np.asarray(np.arange(probabilities.shape[-2]) @ probabilities)
