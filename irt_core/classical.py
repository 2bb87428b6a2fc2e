"""Classical item statistics, for any pattern of missing answers."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from irt_core._base.arrays import FloatArray, Frozen, IntArray, ScoreArray
from irt_core.data.sample import MISSING, Responses


@dataclass(frozen=True, eq=False)
class ItemScores(Frozen):
    """Each item's weighted mean score, and its correlation with the *rest*. NaN where there is none.

    A person's rest is the mean of the other answers, each as a share of its maximum less the item's mean
    share. It needs no complete row, and an easy booklet does not pass for ability.
    """

    responses: Responses
    n_persons: IntArray  # (n_items,)
    means: FloatArray  # (n_items,)
    correlations: FloatArray  # (n_items,)
    totals: FloatArray  # (2, n_persons): the sum of a person's centred shares, and their number

    def rest(self, item: int) -> FloatArray:
        """(n_persons,): NaN for those who did not answer the item, or no other."""
        scores, (total, count) = self.responses.scores[:, item], self.totals
        own = np.nan_to_num(scores - self.means[item]) / self.responses.max_scores[item]
        return np.asarray((total - own) / np.where((scores >= 0) & (count > 1), count - 1, np.nan))


def item_scores(responses: Responses, weights: FloatArray) -> ItemScores:
    persons, weight = tally(responses.scores, weights)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = weight @ np.arange(weight.shape[1]) / weight.sum(axis=1)
        totals, sums = _rest_sums(responses.scores, weights, means, 1 / responses.max_scores)
        x, y, xx, yy, xy = sums.T[1:] / sums[:, 0]
        variances = (xx - x * x, yy - y * y)
        varies = np.minimum(*variances) > 1e-12
        correlations = np.where(varies, (xy - x * y) / np.sqrt(variances[0] * variances[1]), np.nan)
    return ItemScores(responses, persons.sum(axis=1).astype(np.int64), means, correlations, totals)


@njit(cache=True, nogil=True)
def tally(values: ScoreArray, weights: FloatArray) -> FloatArray:
    """(2, n_items, 256): how many persons, and what weight, have each value but MISSING.

    A negative value counts from the end, as an index does.
    """
    counts = np.zeros((2, values.shape[1], 256))
    for p in range(len(values)):
        row = values[p]
        for i in range(len(row)):
            if row[i] != MISSING:
                counts[0, i, row[i]] += 1
                counts[1, i, row[i]] += weights[p]
    return counts


@njit(cache=True, nogil=True)
def _rest_sums(
    scores: ScoreArray, weights: FloatArray, means: FloatArray, scales: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The persons' totals, and for each item the weighted sums of 1, x, y, x², y², xy of share and rest."""
    totals, sums = np.zeros((2, len(scores))), np.zeros((len(means), 6))
    items, shares = np.empty(len(means), np.int64), np.empty(len(means))
    for p in range(len(scores)):
        row, n, total = scores[p], 0, 0.0
        for i in range(len(row)):
            if row[i] >= 0:
                items[n], shares[n] = i, 0.0 if np.isnan(means[i]) else (row[i] - means[i]) * scales[i]
                total += shares[n]
                n += 1
        totals[0, p], totals[1, p] = total, n
        for k in range(n if n > 1 else 0):
            x, y, w = shares[k], (total - shares[k]) / (n - 1), weights[p]
            for j, term in enumerate((1.0, x, y, x * x, y * y, x * y)):
                sums[items[k], j] += w * term
    return totals, sums
