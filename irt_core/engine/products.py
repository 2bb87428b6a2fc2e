"""Posteriors as products of tabulated probabilities, for any item model and without an exponential.

A block's items are taken in chunks of a few. A table has the probabilities of each pattern of scores on each
chunk, so that a person's posterior is the product of one row for each chunk. Expected counts go the other
way: posteriors are summed by row, and the rows are then folded into the items' scores.

`chances[i, m]` is item i's probability of the score m at each node, padded with zeros to a multiple of
PADDING nodes. Under fractional credit, `chances[i, OMISSION]` is that of an omission.
"""

from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.compiled import kernel, subroutine
from irt_core.engine.patterns import Patterns

OMISSION = 2
PADDING = 8  # a loop over the nodes then has no scalar remainder
MOST_ROWS = 64  # of a chunk of several items: the table then stays in the cache
PERSONS_PER_ROW = 4  # at the least, or building a table would cost more than it saves
SMALLEST = 1e-250  # a likelihood below it may have lost nodes to underflow, as on a test of 1,000 items
ONES = 0  # the table's row for a chunk without items


class _Chunks(NamedTuple):
    """The score m on the block's item j moves a person's row by m · stride[j]."""

    rows: np.ndarray  # (n_chunks and at least 3 more, persons): each person's row for each chunk
    n_chunks: int
    start: IntArray  # (the block's items + 1,): the first row of each item's chunk, then the number of rows
    stride: IntArray  # (the block's items,)
    n_scores: IntArray  # likewise; 1 for an item that is left out


@kernel
def score_chances(
    probability: FloatArray, steps: IntArray, guessing: FloatArray, unit: FloatArray
) -> FloatArray:
    """`chances`, from the probabilities before guessing, each item's asymptote and `Patterns.score_unit`."""
    n_items, n_scores, n_nodes = probability.shape
    chances = np.zeros((n_items, max(n_scores, OMISSION + 1), -(-n_nodes // PADDING) * PADDING))
    for i in range(n_items):
        for m in range(steps[i] + 1):
            for k in range(n_nodes):
                chances[i, m, k] = (1 - guessing[i]) * probability[i, m, k] + guessing[i] * m
        for k in range(n_nodes if unit[i] < 1 and steps[i] else 0):
            chances[i, OMISSION, k] = chances[i, 0, k] ** (1 - unit[i]) * chances[i, 1, k] ** unit[i]
    return chances


@subroutine
def _chunks(patterns: Patterns, block: int, steps: IntArray) -> _Chunks:
    first, n = patterns.item_start[block], patterns.person_start[block + 1] - patterns.person_start[block]
    n_items, most = patterns.item_start[block + 1] - first, min(n // PERSONS_PER_ROW, MOST_ROWS)
    start, stride, n_scores = (
        np.zeros(n_items + 1, np.int64),
        np.zeros(n_items, np.int64),
        np.zeros(n_items, np.int64),
    )
    rows, chunk, size = np.zeros((n_items + 3, n), np.uint32), -1, 1
    for j in range(n_items):
        item, scores = patterns.item_index[first + j], patterns.scores[patterns.score_start[block] + j * n :]
        is_fractional = patterns.score_unit[item] < 1 and steps[item] > 0
        n_scores[j] = OMISSION + 1 if is_fractional else steps[item] + 1
        if chunk < 0 or size * n_scores[j] > most:
            start[n_items] += size
            chunk, size = chunk + 1, 1
            for p in range(n):
                rows[chunk, p] = start[n_items]
        start[j], stride[j], top = start[n_items], size, 1 if is_fractional else steps[item]
        # Only a person without weight can have a score above the item's steps.
        for p in range(n):
            rows[chunk, p] += size * (OMISSION if is_fractional and scores[p] == 1 else min(scores[p], top))
        size *= n_scores[j]
    start[n_items] += size
    return _Chunks(rows, chunk + 1, start, stride, n_scores)


@subroutine(fastmath=True)
def _table(
    chunks: _Chunks, items: IntArray, steps: IntArray, chances: FloatArray, prior: FloatArray
) -> FloatArray:
    """(rows, padded nodes). The first chunk's rows include the `prior`."""
    width = chances.shape[2]
    table = np.zeros((chunks.start[-1], width))
    for k in range(len(prior)):
        table[ONES, k] = 1.0
    for j in range(len(chunks.stride)):
        start, stride, item = chunks.start[j], chunks.stride[j], items[j]
        for k in range(len(prior) if j == 0 or start != chunks.start[j - 1] else 0):
            table[start, k] = 1.0 if j else prior[k]
        for row in range(start, start + stride if steps[item] else 0):
            source = np.uint64(row)
            for score in range(1, chunks.n_scores[j]):
                target = np.uint64(row + score * stride)
                for k in range(width):
                    table[target, k] = table[source, k] * chances[item, score, k]
            for k in range(width):
                table[source, k] *= chances[item, 0, k]
    return table


@kernel(fastmath=True)
def visit_posteriors(
    patterns: Patterns,
    blocks: IntArray,
    steps: IntArray,
    chances: FloatArray,
    prior: FloatArray,
    weights: FloatArray,
    counts: FloatArray,
    posterior: FloatArray,
) -> float:
    """Add the posteriors of these `blocks` to `counts` with their `weights`, and return the log-likelihood.

    `counts` is like `chances`, with one more item whose score 0 sums everyone. Given no weights, fill one
    block's (persons, n_nodes) `posterior` instead. `prior` has the nodes' weights.
    """
    width, log_likelihood = chances.shape[2], 0.0
    product = np.zeros(width)
    for block in blocks:
        chunks, items = _chunks(patterns, block, steps), patterns.item_index[patterns.item_start[block] :]
        table, rows = _table(chunks, items, steps, chances, prior), chunks.rows
        sums = np.zeros((len(table) if len(weights) else 0, width))
        for p in range(rows.shape[1]):
            total = log_factor = 0.0
            for chunk in range(0, chunks.n_chunks, 4):
                a, b, c, d = rows[chunk, p], rows[chunk + 1, p], rows[chunk + 2, p], rows[chunk + 3, p]
                total = 0.0
                for k in range(width):
                    product[k] = (
                        (product[k] if chunk else 1.0) * table[a, k] * table[b, k] * table[c, k] * table[d, k]
                    )
                    total += product[k]
            if total < SMALLEST:
                log_factor, total = _product_by_logs(chunks, table, p, len(prior), product)
            scale = 1 / total
            if len(weights):
                weight = weights[patterns.person_start[block] + p]
                log_likelihood, scale = log_likelihood + weight * (log_factor + np.log(total)), scale * weight
                for chunk in range(chunks.n_chunks):
                    own = rows[chunk, p]
                    for k in range(width):
                        sums[own, k] += scale * product[k]
            else:
                for k in range(len(prior)):
                    posterior[p, k] = scale * product[k]
        if len(weights):
            _fold(chunks, items, sums, counts)
    return log_likelihood


@subroutine(fastmath=True)
def _product_by_logs(
    chunks: _Chunks, table: FloatArray, p: int, n_nodes: int, product: FloatArray
) -> tuple[float, float]:
    """Set a person's `product`, divided by its maximum. Return the log of that maximum, and the sum."""
    top, total = -1e300, 0.0
    for k in range(n_nodes):
        product[k] = 0.0
        for chunk in range(chunks.n_chunks):
            product[k] += np.log(max(table[chunks.rows[chunk, p], k], 1e-307))
        top = max(top, product[k])
    for k in range(n_nodes):
        product[k] = np.exp(product[k] - top)
        total += product[k]
    return top, total


@subroutine(fastmath=True)
def _fold(chunks: _Chunks, items: IntArray, sums: FloatArray, counts: FloatArray) -> None:
    """Summing a chunk's rows over its last item's scores leaves those of its other items."""
    for j in range(len(chunks.stride) - 1, -1, -1):
        start, stride, item = chunks.start[j], chunks.stride[j], items[j]
        for score in range(chunks.n_scores[j]):
            for row in range(start, start + stride):
                source, target = np.uint64(row + score * stride), np.uint64(row)
                for k in range(sums.shape[1]):
                    counts[item, score, k] += sums[source, k]
                for k in range(sums.shape[1] if score else 0):
                    sums[target, k] += sums[source, k]
    for k in range(sums.shape[1]):
        counts[-1, 0, k] += sums[chunks.start[0], k]
