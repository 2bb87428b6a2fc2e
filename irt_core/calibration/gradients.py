"""Sums of the persons' score vectors, which are made a block at a time and never held for all persons."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.compiled import kernel
from irt_core._base.threads import slices
from irt_core.calibration.stages import Fitted, Place
from irt_core.engine.information import add_block, person_gradients

MOST_TOTALS = 2**25  # numbers in the clusters' sums that are held at once


class GradientSums(NamedTuple):
    """Of score vectors that are centred within their cycle, since its total weight is fixed."""

    totals: FloatArray  # (n_rows, n_params)
    squares: FloatArray | None  # (n_params, n_params): Σ w² g gᵀ over the persons


def gradient_sums(
    fitted: Fitted, place: Place, weights: sparse.sparray, *, with_squares: bool = False
) -> GradientSums:
    """Sum by the rows of an (n_rows, all persons) matrix that is in the units of the design's weights."""
    stage, data = fitted.stages[place.stage], fitted.data(place)
    params = stage.solution.point.params[fitted.part(place)]
    columns = data.in_fit_weights(weights, fitted.cycles[stage.cycles[place.member]].sample.design.weights)
    totals, squares = np.zeros((columns.shape[0], len(params))), np.zeros((len(params), len(params)))
    mean, by_square = np.zeros((2, len(params)))
    for persons, positions, gradients in person_gradients(data, params):
        starts, gradients = columns.indptr[persons.start : persons.stop + 1], np.ascontiguousarray(gradients)
        _add_rows(starts, columns.indices, columns.data, positions, gradients, totals)
        mean[positions] += data.weights[persons] @ gradients
        if with_squares:
            gradients *= data.weights[persons, None]
            add_block(squares, positions, gradients.T @ gradients)
            by_square[positions] += data.weights[persons] @ gradients
    mean /= data.weights.sum()
    cross = np.outer(by_square - data.weights @ data.weights / 2 * mean, mean)
    # In place, since the totals can fill the cache many times.
    totals = dger(-1.0, mean, columns.sum(axis=1), a=totals.T, overwrite_a=True).T
    return GradientSums(totals, squares - cross - cross.T if with_squares else None)


def gradient_deviations(fitted: Fitted, place: Place, *, with_squares: bool = False) -> GradientSums:
    """Sum by the rows of the design's `spread`; first by school, where that saves work."""
    design = fitted.cycles[fitted.stages[place.stage].cycles[place.member]].sample.design
    part = fitted.part(place)
    mixing, members = design.factored_spread
    if mixing is None:
        return gradient_sums(fitted, place, members, with_squares=with_squares)
    if members.shape[0] * (part.stop - part.start) > MOST_TOTALS:
        return gradient_sums(fitted, place, design.spread(), with_squares=with_squares)
    totals, squares = gradient_sums(fitted, place, members, with_squares=with_squares)
    return GradientSums(mixing @ totals, squares)


def cluster_squares(fitted: Fitted, place: Place, weights: FloatArray, clusters: IntArray) -> FloatArray:
    """The sum, over the clusters, of the outer product of each one's weighted gradients."""
    members = sparse.csr_array((weights, (clusters, np.arange(len(clusters)))))
    part = fitted.part(place)
    pieces = slices(members.shape[0], MOST_TOTALS // (part.stop - part.start))
    sums = (gradient_sums(fitted, place, members[piece]).totals for piece in pieces)
    return np.asarray(sum(totals.T @ totals for totals in sums))


@kernel(fastmath=True)
def _add_rows(
    starts: np.ndarray,
    rows: np.ndarray,
    weights: FloatArray,
    positions: IntArray,
    gradients: FloatArray,
    totals: FloatArray,
) -> None:
    """Add each person's gradient to the rows of `totals` that the person's sparse column names.

    Each row's sum is formed side by side before it is spread over the `positions`, which vectorises.
    """
    slots, n_used = np.zeros(len(totals), np.int64), 0
    sums = np.zeros((min(len(totals), starts[-1] - starts[0]), len(positions)))
    for p in range(len(gradients)):
        gradient = gradients[p]
        for k in range(starts[p], starts[p + 1]):
            if slots[rows[k]] == 0:
                n_used += 1
                slots[rows[k]] = n_used
            total, weight = sums[slots[rows[k]] - 1], weights[k]
            for s in range(len(gradient)):
                total[s] += weight * gradient[s]
    for row in range(len(totals)):
        for s in range(len(positions) if slots[row] else 0):
            totals[row, np.uint64(positions[s])] += sums[slots[row] - 1, s]
