"""Responses, arranged in blocks of persons who saw the same items.

Most of a likelihood is shared by such persons, so the kernels compute it once a block.
"""

from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
from numba import njit

from irt_core._base.arrays import FloatArray, IntArray, ScoreArray

BLOCK = 512  # the most persons in a block, so that its working arrays stay in the cache


class Patterns(NamedTuple):
    """A tuple, because numba takes it as one argument. Each `_start` has one entry a block, and the end."""

    rows: IntArray  # the input rows of the persons with a response, in the order of the blocks
    person_start: IntArray
    item_start: IntArray
    item_index: IntArray
    score_start: IntArray
    scores: ScoreArray  # each block's (items, persons) matrix, flattened


def blocks(patterns: Patterns) -> Iterator[tuple[slice, IntArray, ScoreArray]]:
    """For each block: its place in `rows`, its items, and their (items, persons) scores."""
    starts = (patterns.person_start, patterns.item_start, patterns.score_start)
    for persons, items, scores in zip(
        *(starmap(slice, pairwise(own.tolist())) for own in starts), strict=True
    ):
        index = patterns.item_index[items]
        yield persons, index, patterns.scores[scores].reshape(len(index), -1)


def find_patterns(scores: ScoreArray) -> Patterns:
    """Arrange an (n_persons, n_items) matrix, in which a negative score is missing."""
    view = scores.view()
    view.flags.writeable = False  # numba would compile again for writable arrays
    number, sizes = _number_patterns(_items_seen(view))
    return Patterns(*_arrange(view, number, sizes))


@njit(cache=True, nogil=True)
def _items_seen(scores: ScoreArray) -> np.ndarray:
    """(n_persons, n_words): one bit for each item that the person answered."""
    n_persons, n_items = scores.shape
    seen = np.zeros((n_persons, (n_items + 31) // 32), np.uint32)
    word = np.zeros(128, np.uint32)
    # Strips of persons are quick to read whether the matrix is stored by rows or by columns.
    for start in range(0, n_persons, 128):
        strip = scores[start : start + 128]
        for w in range(seen.shape[1]):
            word[:] = 0
            for item in range(32 * w, min(32 * w + 32, n_items)):
                bit = np.uint32(1 << (item - 32 * w))
                column = strip[:, item]
                for p in range(len(column)):
                    word[p] |= bit * np.uint32(column[p] >= 0)
            seen[start : start + len(strip), w] = word[: len(strip)]
    return seen


@njit(cache=True, nogil=True)
def _number_patterns(seen: np.ndarray) -> tuple[IntArray, IntArray]:
    """Number the distinct rows through a hash table; -1 for an empty row. Also return their sizes."""
    n_persons, n_words = seen.shape
    size = 2 * n_persons + 1
    first = np.full(size, -1, np.int64)
    number = np.full(n_persons, -1, np.int64)
    sizes = np.zeros(n_persons, np.int64)
    n_patterns = 0
    for p in range(n_persons):
        key, any_item = 0, False
        for w in range(n_words):
            key = (key * 1000003 + int(seen[p, w])) & 0x7FFFFFFFFFF
            any_item |= seen[p, w] != 0
        if not any_item:
            continue
        place = key % size
        while first[place] >= 0:
            same = True
            for w in range(n_words):
                same &= seen[first[place], w] == seen[p, w]
            if same:
                break
            place = (place + 1) % size
        if first[place] < 0:
            first[place], number[p] = p, n_patterns
            n_patterns += 1
        else:
            number[p] = number[first[place]]
        sizes[number[p]] += 1
    return number, sizes[:n_patterns]


@njit(cache=True, nogil=True)
def _arrange(
    scores: ScoreArray, number: IntArray, sizes: IntArray
) -> tuple[IntArray, IntArray, IntArray, IntArray, IntArray, ScoreArray]:
    ends = np.cumsum(sizes)
    cursor = ends - sizes
    rows = np.empty(sizes.sum(), np.int64)
    for p in range(len(number)):
        if number[p] >= 0:
            rows[cursor[number[p]]] = p
            cursor[number[p]] += 1

    n_blocks = ((sizes + BLOCK - 1) // BLOCK).sum()
    person_start = np.zeros(n_blocks + 1, np.int64)
    item_start, score_start = person_start.copy(), person_start.copy()
    block = 0
    for pattern in range(len(sizes)):
        n_items = (scores[rows[ends[pattern] - 1]] >= 0).sum()
        for start in range(ends[pattern] - sizes[pattern], ends[pattern], BLOCK):
            n = min(BLOCK, ends[pattern] - start)
            person_start[block + 1] = start + n
            item_start[block + 1] = item_start[block] + n_items
            score_start[block + 1] = score_start[block] + n * n_items
            block += 1

    item_index = np.empty(item_start[-1], np.int64)
    packed = np.empty(score_start[-1], np.int8)
    for block in range(n_blocks):
        members = rows[person_start[block] : person_start[block + 1]]
        items = np.flatnonzero(scores[members[0]] >= 0)
        item_index[item_start[block] : item_start[block + 1]] = items
        out = packed[score_start[block] : score_start[block + 1]].reshape(len(items), len(members))
        for j in range(len(items)):
            column = scores[:, items[j]]
            for p in range(len(members)):
                out[j, p] = column[np.uint64(members[p])]
    return rows, person_start, item_start, item_index, score_start, packed


@njit(cache=True, nogil=True, fastmath=True)
def category_counts(patterns: Patterns, weights: FloatArray, max_scores: IntArray) -> FloatArray:
    """(n_items, highest score + 1): the weight on each score. `weights` follows `patterns.rows`."""
    counts = np.zeros((len(max_scores), max_scores.max() + 1))
    for block in range(len(patterns.person_start) - 1):
        weight = weights[patterns.person_start[block] : patterns.person_start[block + 1]]
        items = patterns.item_index[patterns.item_start[block] : patterns.item_start[block + 1]]
        flat = patterns.scores[patterns.score_start[block] : patterns.score_start[block + 1]]
        scores = flat.reshape(len(items), len(weight))
        for j in range(len(items)):
            # Each category is summed apart, so that an empty one is exactly 0.
            for category in range(max_scores[items[j]] + 1):
                total = 0.0
                for p in range(len(weight)):
                    total += weight[p] * (scores[j, p] == category)
                counts[items[j], category] += total
    return counts
