"""Classical item statistics, for any pattern of missing answers."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, Frozen, IntArray, ScoreArray
from irt_core._base.compiled import kernel
from irt_core.data.sample import MISSING, Responses
from irt_core.review.delivery import NOT_REACHED, OMITTED, Answers, Choices


@dataclass(frozen=True, eq=False)
class RestScores(Frozen):
    """The criterion of all item correlations.

    A person's rest score for an item is the mean of the other answers, each less its item's centre and as a
    share of its maximum. It needs no complete row, and an easy booklet does not pass for ability.
    """

    responses: Responses
    centres: FloatArray  # (n_items,)
    totals: FloatArray  # (2, n_persons): the sum of a person's centred shares, and their number
    sums: FloatArray  # (3, n_items, most scores): of w, w·rest and w·rest² among those with each score

    @property
    def correlations(self) -> FloatArray:
        """(n_items,): the weighted correlation of score and rest score; NaN where either is constant."""
        scores = np.arange(self.sums.shape[2])
        weight, rest, _ = self.sums
        return _correlation(self.sums.sum(axis=2), weight @ scores, weight @ scores**2, rest @ scores)

    def point_biserials(self, items: IntArray, weight: FloatArray, rest: FloatArray) -> FloatArray:
        """For answers to `items` with these sums of w and w·rest: their correlation with the rest score."""
        return _correlation(self.sums.sum(axis=2)[:, items], weight, weight, rest)

    def standardised(self, items: IntArray, weight: FloatArray, rest: FloatArray) -> FloatArray:
        """For the same answers: the mean rest score, in SDs from the mean of all who have the item."""
        total, first, second = self.sums.sum(axis=2)[:, items]
        with np.errstate(invalid="ignore", divide="ignore"):
            variance = second / total - (first / total) ** 2
            return np.where(variance > 1e-12, (rest / weight - first / total) / np.sqrt(variance), np.nan)


def rest_scores(responses: Responses, weights: FloatArray, centres: FloatArray) -> RestScores:
    n_scores = int(responses.max_scores.max()) + 1
    totals, sums = _rest_sums(responses.scores, weights, centres, 1 / responses.max_scores, n_scores)
    return RestScores(responses, centres, totals, sums)


def item_tables(answers: Answers, weights: FloatArray) -> tuple[pl.DataFrame, pl.DataFrame, RestScores]:
    """Return the statistics of each item and of each of its scores, and the rest scores behind them.

    Counts are of persons, and all else is weighted. Neither table holds a key.
    """
    responses = answers.responses
    persons, weight = tally(responses.scores, weights)
    is_complete = np.array_equal(answers.outcomes, responses.scores)
    presented, presented_weight = (persons, weight) if is_complete else tally(answers.outcomes, weights)
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = weight / weight.sum(axis=1, keepdims=True)
        rates = presented_weight / presented_weight.sum(axis=1, keepdims=True)
    means = shares @ np.arange(shares.shape[1])
    rest = rest_scores(responses, weights, np.nan_to_num(means))
    items = {
        "item": pl.Series(responses.items, dtype=pl.String),
        "max_score": responses.max_scores,
        "n_presented": presented.sum(axis=1).astype(np.int64),
        "n_persons": persons.sum(axis=1).astype(np.int64),
        "n_omitted": presented[:, OMITTED].astype(np.int64),
        "n_not_reached": presented[:, NOT_REACHED].astype(np.int64),
        "omitted_rate": rates[:, OMITTED],
        "not_reached_rate": rates[:, NOT_REACHED],
        "mean_score": means,
        "facility": means / responses.max_scores,
        "item_rest_correlation": rest.correlations,
    }
    item, score = np.nonzero(np.arange(rest.sums.shape[2]) <= responses.max_scores[:, None])
    categories = {
        "item": pl.Series(responses.items, dtype=pl.String)[item],
        "score": score,
        "n_persons": persons[item, score].astype(np.int64),
        "share": shares[item, score],
        "point_biserial": rest.point_biserials(item, *rest.sums[:2, item, score]),
        "mean_rest_score": rest.standardised(item, *rest.sums[:2, item, score]),
    }
    return pl.DataFrame(items, nan_to_null=True), pl.DataFrame(categories, nan_to_null=True), rest


def distractor_table(choices: Choices, weights: FloatArray, rest: RestScores) -> pl.DataFrame:
    """`choices.options` with each option's persons, share, point-biserial and mean rest score.

    Shares are of those who chose any option of the item on that form. The table gives the keys away.
    """
    options, responses = choices.options, rest.responses
    place = {item: i for i, item in enumerate(responses.items)}
    items = options["item"].replace_strict(place, return_dtype=pl.Int64).to_numpy()
    shares = (options["score"].to_numpy() - rest.centres[items]) / responses.max_scores[items]
    total, count = rest.totals[:, choices.persons]
    rest_score = (total - shares[choices.chosen]) / np.maximum(count - 1, 1)
    weight = weights[choices.persons]

    def summed(values: FloatArray | None) -> FloatArray:
        return np.bincount(choices.chosen, values, len(options)).astype(float)

    sums = summed(weight * (count > 1)), summed(weight * (count > 1) * rest_score)
    return (
        options.with_columns(
            n_persons=summed(None).astype(np.int64),
            share=summed(weight),
            point_biserial=rest.point_biserials(items, *sums),
            mean_rest_score=rest.standardised(items, *sums),
        )
        .with_columns(pl.col("share") / pl.col("share").sum().over("item", "form"))
        .fill_nan(None)
    )


def _correlation(moments: FloatArray, x: FloatArray, xx: FloatArray, xy: FloatArray) -> FloatArray:
    """Pearson's correlation from weighted sums. `moments` has those of 1, y and y²."""
    total, y, yy = moments
    with np.errstate(invalid="ignore", divide="ignore"):
        variances = xx / total - (x / total) ** 2, yy / total - (y / total) ** 2
        covariance = xy / total - x * y / total**2
        varies = np.minimum(*variances) > 1e-12
        return np.where(varies, covariance / np.sqrt(variances[0] * variances[1]), np.nan)


@kernel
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


@kernel
def _rest_sums(
    scores: ScoreArray, weights: FloatArray, centres: FloatArray, scales: FloatArray, n_scores: int
) -> tuple[FloatArray, FloatArray]:
    """The fields `totals` and `sums` of RestScores."""
    totals, sums = np.zeros((2, len(scores))), np.zeros((3, len(centres), n_scores))
    items = np.empty(len(centres), np.int64)
    for p in range(len(scores)):
        row, n, total = scores[p], 0, 0.0
        for i in range(len(row)):
            if row[i] >= 0:
                items[n] = i
                total += (row[i] - centres[i]) * scales[i]
                n += 1
        totals[0, p], totals[1, p] = total, n
        for k in range(n if n > 1 else 0):
            i = items[k]
            rest = (total - (row[i] - centres[i]) * scales[i]) / (n - 1)
            sums[0, i, row[i]] += weights[p]
            sums[1, i, row[i]] += weights[p] * rest
            sums[2, i, row[i]] += weights[p] * rest * rest
    return totals, sums
