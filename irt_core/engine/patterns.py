"""Responses, arranged in blocks of persons who answered the same items.

Such persons share most of their likelihood, so the kernels compute that part once for each block.
"""

from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import FloatArray, IntArray, ScoreArray
from irt_core._base.compiled import kernel
from irt_core._base.threads import slices
from irt_core.data.sample import Responses

BLOCK_SIZE = 512  # the most persons in a block, so that its working arrays stay in the cache


class Patterns(NamedTuple):
    """A tuple, because numba takes it as one argument. Each `_start` has one entry a block, and the end."""

    rows: IntArray  # the input rows of the persons with a response, in the order of the blocks
    person_start: IntArray
    item_start: IntArray
    item_index: IntArray
    score_start: IntArray
    scores: ScoreArray  # each block's (items, persons) matrix, flattened, in multiples of `score_unit`
    # (n_items,): 1, or 1 / options under fractional credit, where a right answer is stored as `options` and
    # an omission as 1. A binary item's log-likelihood is linear in its score, so that costs no time.
    score_unit: FloatArray


def blocks(patterns: Patterns) -> Iterator[tuple[slice, IntArray, np.ndarray]]:
    """For each block: its place in `rows`, its items, and their (items, persons) scores in points.

    The scores are integers unless some omissions are fractionally correct.
    """
    starts = (patterns.person_start, patterns.item_start, patterns.score_start)
    spans = (starmap(slice, pairwise(start.tolist())) for start in starts)
    fractional = (patterns.score_unit < 1).any()
    for persons, entries, cells in zip(*spans, strict=True):
        items = patterns.item_index[entries]
        scores = patterns.scores[cells].reshape(len(items), -1)
        yield persons, items, scores / np.rint(1 / patterns.score_unit[items, None]) if fractional else scores


def find_patterns(responses: Responses) -> Patterns:
    """Sort the persons into blocks by the items that they answered."""
    scores, unit = responses.scores.view(), np.ones(len(responses.items))
    if responses.fractions is not None and responses.omitted is not None:
        unit = np.where(responses.fractions > 0, responses.fractions, 1.0)
        credited = responses.omitted & (scores == 0) & (unit < 1)
        scores = scores * np.rint(1 / unit).astype(np.int8) + credited
    scores = np.ascontiguousarray(scores)
    scores.flags.writeable = False  # numba would compile again for writable arrays
    pattern, sizes = _number_patterns(_items_seen(scores))
    return _arranged(scores, pattern, sizes, unit)


def _items_seen(scores: ScoreArray) -> np.ndarray:
    """(n_persons, n_words): one bit for each item that the person answered."""
    n_words = max(-(-scores.shape[1] // 32), 1)
    seen = np.empty((len(scores), n_words), np.uint32)
    # A strip at a time, which stays in the cache.
    answered = np.zeros((2**12 // n_words + 1, 32 * n_words), bool)
    for rows in slices(len(scores), len(answered)):
        strip = answered[: rows.stop - rows.start]
        np.greater_equal(scores[rows], 0, out=strip[:, : scores.shape[1]])
        seen[rows] = np.packbits(strip).view(np.uint32).reshape(-1, n_words)
    return seen


@kernel
def _number_patterns(seen: np.ndarray) -> tuple[IntArray, IntArray]:
    """Number the distinct rows through a hash table; -1 for an empty row. Also return their sizes."""
    n_persons, n_words = seen.shape
    size = 2 * n_persons + 1
    first = np.zeros(size, np.int64)  # 1 + the first person with the row that is kept here
    number, sizes = np.zeros(n_persons, np.int64), np.zeros(n_persons, np.int64)
    n_patterns = 0
    for p in range(n_persons):
        key, any_item = 0, False
        for w in range(n_words):
            key = (key * 1000003 + int(seen[p, w])) & 0x7FFFFFFFFFF
            any_item |= seen[p, w] != 0
        if not any_item:
            number[p] = -1
            continue
        place = key % size
        while first[place]:
            same = True
            for w in range(n_words):
                same &= seen[first[place] - 1, w] == seen[p, w]
            if same:
                break
            place = (place + 1) % size
        if not first[place]:
            first[place], number[p] = p + 1, n_patterns
            n_patterns += 1
        else:
            number[p] = number[first[place] - 1]
        sizes[number[p]] += 1
    return number, sizes[:n_patterns]


def _arranged(scores: ScoreArray, pattern: IntArray, sizes: IntArray, unit: FloatArray) -> Patterns:
    """Cut the patterns into blocks, given each person's `pattern` and the patterns' sizes."""
    ends, n_blocks = np.cumsum(sizes), (sizes + BLOCK_SIZE - 1) // BLOCK_SIZE
    rows = np.zeros(sizes.sum(), np.int64)
    _sort_by_pattern(pattern, ends - sizes, rows)
    within = np.arange(n_blocks.sum()) - np.repeat(np.cumsum(n_blocks) - n_blocks, n_blocks)
    person_start = np.append(np.repeat(ends - sizes, n_blocks) + BLOCK_SIZE * within, len(rows))
    answered = scores[rows[person_start[:-1]]] >= 0
    n_items = answered.sum(axis=1)
    item_start, score_start = (np.append(0, np.cumsum(n)) for n in (n_items, n_items * np.diff(person_start)))
    item_index, packed = np.ascontiguousarray(np.nonzero(answered)[1]), np.empty(score_start[-1], np.int8)
    patterns = Patterns(rows, person_start, item_start, item_index, score_start, packed, unit)
    _pack(scores, patterns)
    return patterns


@kernel
def _sort_by_pattern(pattern: IntArray, cursor: IntArray, rows: IntArray) -> None:
    """A counting sort, in which `cursor` starts at each pattern's first place in `rows`."""
    for p in range(len(pattern)):
        if pattern[p] >= 0:
            rows[cursor[pattern[p]]] = p
            cursor[pattern[p]] += 1


@kernel
def _pack(scores: ScoreArray, patterns: Patterns) -> None:
    """Fill `patterns.scores`."""
    for block in range(len(patterns.person_start) - 1):
        members = patterns.rows[patterns.person_start[block] : patterns.person_start[block + 1]]
        items = patterns.item_index[patterns.item_start[block] : patterns.item_start[block + 1]]
        out, n = patterns.scores[patterns.score_start[block] :], len(members)
        for p in range(n):
            row = np.uint64(members[p])
            for j in range(len(items)):
                out[np.uint64(j * n + p)] = scores[row, np.uint64(items[j])]


def category_counts(patterns: Patterns, weights: FloatArray, max_scores: IntArray) -> FloatArray:
    """(n_items, highest score + 1): the weight on each score. `weights` follows `patterns.rows`."""
    return np.asarray(_category_counts(patterns, weights, max_scores, max_scores.max() + 1))


@kernel(fastmath=True)
def _category_counts(
    patterns: Patterns, weights: FloatArray, max_scores: IntArray, n_scores: int
) -> FloatArray:
    counts = np.zeros((len(max_scores), n_scores))
    for block in range(len(patterns.person_start) - 1):
        weight = weights[patterns.person_start[block] : patterns.person_start[block + 1]]
        items = patterns.item_index[patterns.item_start[block] : patterns.item_start[block + 1]]
        for j in range(len(items)):
            scores = patterns.scores[patterns.score_start[block] + j * len(weight) :]
            # Each category is summed by itself, so that an empty one is exactly 0.
            unit = patterns.score_unit[items[j]]
            if unit < 1:
                options = round(1 / unit)
                for p in range(len(weight)):
                    counts[items[j], 0] += weight[p] * (options - scores[p]) * unit
                    counts[items[j], 1] += weight[p] * scores[p] * unit
                continue
            for category in range(max_scores[items[j]] + 1):
                total = 0.0
                for p in range(len(weight)):
                    total += weight[p] * (scores[p] == category)
                counts[items[j], category] += total
    return counts
