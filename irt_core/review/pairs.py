"""Statistics of pairs of items, which need no fit and hold under booklets and routing."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import linalg, special

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray, ScoreArray
from irt_core.data.sample import MISSING

# Persons beyond this number add nothing that a check could use, so a sample stands for them.
MOST_PERSONS = 20_000
PRIOR_PRECISION = 0.05  # of a difficulty, so that a constant item has one


@dataclass(frozen=True, eq=False)
class PairCounts(Frozen):
    """Numbers of persons, each (n_items, n_items). An answer passes if it has at least half of the points."""

    presented: FloatArray  # who were given both items
    answered: FloatArray  # who answered both
    passed: FloatArray  # who passed the row's item, and answered the column's
    passed_only: FloatArray  # who passed the row's item, and failed the column's


def passes(outcomes: ScoreArray, max_scores: IntArray) -> BoolArray:
    return np.asarray(outcomes >= ((max_scores + 1) // 2).astype(np.int8))


def spread_sample(n_rows: int, size: int) -> IntArray:
    """About `size` rows, or all. Steps of the golden ratio keep in time with no rotation of booklets."""
    return np.flatnonzero(np.arange(n_rows) * (np.sqrt(5) - 1) / 2 % 1 < size / max(n_rows, 1))


def count_pairs(outcomes: ScoreArray, max_scores: IntArray) -> PairCounts:
    by_item = np.ascontiguousarray(outcomes[spread_sample(len(outcomes), MOST_PERSONS)].T)
    presented, answered, passed = map(
        packed, (by_item != MISSING, by_item >= 0, passes(by_item.T, max_scores).T)
    )
    both_answered, passed_and_answered = _in_common(answered, answered), _in_common(passed, answered)
    return PairCounts(
        both_answered if np.array_equal(presented, answered) else _in_common(presented, presented),
        both_answered,
        passed_and_answered,
        passed_and_answered - _in_common(passed, passed),
    )


def packed(mask: BoolArray) -> np.ndarray:
    """Each row as a set of bits, in 64-bit words."""
    words = np.zeros((len(mask), -(-mask.shape[1] // 64) * 8), np.uint8)
    words[:, : -(-mask.shape[1] // 8)] = np.packbits(mask, axis=1)
    return words.view(np.uint64)


def pairwise_difficulties(pairs: PairCounts) -> tuple[FloatArray, FloatArray]:
    """Return Rasch difficulties with mean 0, and roughly their sampling variances.

    Among those who pass just one of two items, the odds of which one do not depend on ability (Choppin's
    pairwise estimator). So the difficulties hold where items went to abler or weaker persons.
    """
    discordant = pairs.passed_only + pairs.passed_only.T
    difficulties = np.zeros(len(discordant))
    for _ in range(50):
        easier = special.expit(difficulties - difficulties[:, None])
        gradient = (discordant * easier - pairs.passed_only).sum(axis=1) - PRIOR_PRECISION * difficulties
        curvature = discordant * easier * (1 - easier)
        hessian = np.diag(curvature.sum(axis=1) + PRIOR_PRECISION) - curvature
        step = linalg.solve(hessian, gradient, assume_a="pos")
        difficulties += step / max(1, np.abs(step).max() / 2)
        if np.abs(step).max() < 1e-3:
            break
    n_passed, n_answered = pairs.passed.diagonal(), pairs.answered.diagonal()
    # The variance of a logit, widened since the persons' abilities differ.
    return difficulties, 1.3 * (1 / (n_passed + 0.5) + 1 / (n_answered - n_passed + 0.5))


def average_scores(difficulties: FloatArray, pairs: PairCounts) -> FloatArray:
    """(n_items,): the share of the points that a person of average ability would have."""
    n_answered, n_passed = pairs.answered.diagonal(), pairs.passed.trace()
    abilities = np.linspace(-8, 8, 161)
    expected = special.expit(abilities[:, None] - difficulties) @ n_answered
    return np.asarray(special.expit(np.interp(n_passed, expected, abilities) - difficulties))


def median_correlations(pairs: PairCounts) -> tuple[FloatArray, FloatArray]:
    """Return each item's median correlation with the other items, and roughly its sampling variance.

    Unlike the item-rest correlation, it is not held up by other items that share the item's fault.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = pairs.passed / pairs.answered
        both = (pairs.passed - pairs.passed_only) / pairs.answered
        correlations = (both - shares * shares.T) / np.sqrt(shares * (1 - shares) * shares.T * (1 - shares.T))
        counts = np.isfinite(correlations) & (pairs.answered >= 20) & ~np.eye(len(shares), dtype=bool)
        variances = 0.25 / pairs.answered.diagonal() + 1.3 / (pairs.answered * counts).sum(axis=1)
    return np.ma.median(np.ma.array(correlations, mask=~counts), axis=1).filled(np.nan), variances


def blank_rate(pairs: PairCounts) -> float:
    """The share of cells that are blank within a block of items that was given.

    An item's closest companion is the item most often given with it. The rate is the median, over items, of
    the share of their persons who lack it. That is 0 in a booklet design whose every answer has a code.
    """
    n_presented = pairs.presented.diagonal()
    if len(n_presented) < 2:
        return 0.0
    together = pairs.presented / np.maximum(np.maximum.outer(n_presented, n_presented), 1)
    np.fill_diagonal(together, 0)
    return float(1 - np.median(together.max(axis=1)))


def copied_items(pairs: PairCounts, items: tuple[str, ...]) -> pl.DataFrame:
    """The pairs of items that agree far more often than any two items can: item, other, n_persons."""
    with np.errstate(invalid="ignore", divide="ignore"):
        expected = pairs.passed * (1 - pairs.passed.T / pairs.answered)
    # Items with slopes of 3 and one difficulty still disagree a third as often as independent ones.
    expected, observed = expected + expected.T, pairs.passed_only + pairs.passed_only.T
    first, second = np.nonzero(np.triu((expected >= 20) & (observed <= 0.02 * expected), 1))
    names = pl.Series(items, dtype=pl.String)
    n_persons = pairs.answered[first, second].astype(np.int64)
    return pl.DataFrame({"item": names[first], "other": names[second], "n_persons": n_persons})


def _in_common(rows: np.ndarray, columns: np.ndarray) -> FloatArray:
    """The size of the intersection of each pair of bit sets."""
    sizes = np.zeros((len(rows), len(columns)))
    for i, row in enumerate(rows):
        start = i if rows is columns else 0
        sizes[i, start:] = np.bitwise_count(row & columns[start:]).sum(axis=1, dtype=np.uint16)
    return np.maximum(sizes, sizes.T) if rows is columns else sizes
