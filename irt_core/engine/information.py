"""The persons' gradients, and the information that not seeing θ takes away."""

from collections.abc import Iterator

import numpy as np
from numba import njit
from scipy import sparse
from scipy.special import expit

from irt_core.arrays import FloatArray, IntArray, ScoreArray
from irt_core.engine import kernels
from irt_core.engine.group import Group
from irt_core.engine.posterior import posteriors

NEGLIGIBLE = 1e-11  # posterior mass


def missing_information(group: Group, slots: FloatArray) -> FloatArray:
    """(n_slots, n_slots): Σ w·Cov(gradient given θ), the covariance being over each person's posterior."""
    total = np.zeros((len(slots), len(slots)))
    for used, _, spread in _blocks(group, slots, with_spread=True):
        total[np.ix_(used, used)] += spread.T @ spread
    return total


def person_gradients(group: Group, slots: FloatArray) -> sparse.csr_array:
    """(persons in `patterns.rows`, n_slots): the gradient of each person's unweighted log-likelihood."""
    patterns, sizes = group.patterns, np.diff(group.layout.first)
    widths = np.add.reduceat(sizes[patterns.item_index], patterns.item_start[:-1]) + 2
    starts = np.concatenate([[0], np.cumsum(np.repeat(widths, np.diff(patterns.person_start)))])
    index_type = np.int32 if starts[-1] < 2**31 else np.int64
    values, columns, at = np.empty(starts[-1]), np.empty(starts[-1], index_type), 0
    for used, gradients, _ in _blocks(group, slots, with_spread=False):
        values[at : at + gradients.size] = gradients.ravel()
        columns[at : at + gradients.size].reshape(gradients.shape)[:] = used
        at += gradients.size
    return sparse.csr_array(
        (values, columns, starts.astype(index_type)), shape=(len(patterns.rows), len(slots))
    )


def _blocks(
    group: Group, slots: FloatArray, *, with_spread: bool
) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
    table = _node_gradients(group, slots)
    for persons, items, scores, posterior in posteriors(group, slots):
        yield _block(table, group.layout.first, items, scores, posterior, group.weights[persons], with_spread)


def _node_gradients(group: Group, slots: FloatArray) -> FloatArray:
    """(n_slots, highest score + 1, n_nodes): the derivative of log P(score | θ_k) in each slot."""
    layout, nodes = group.layout, group.nodes
    probability = kernels.item_curves(layout, slots, nodes).probability
    table = np.zeros((len(slots), *probability.shape[1:]))
    scores = np.arange(probability.shape[1])
    for i in np.flatnonzero(layout.steps):
        own, p = table[layout.first[i] : layout.first[i + 1]], probability[i]
        if layout.guessing[i]:
            c = expit(slots[layout.first[i] + 2])
            share = p[1] / (c + (1 - c) * p[1])
            own[1, 0], own[1, 1] = p[1], p[1] - share
            own[0] = -own[1] * nodes
            own[2, 0], own[2, 1] = -c, (1 - share) * (1 - c)
        else:
            own[0] = (scores[:, None] - scores @ p) * nodes
            own[1:] = p[1 : len(own), None] - np.eye(len(scores))[1 : len(own), :, None]
    sd, prior = np.exp(slots[-1]), np.exp(kernels.log_prior(nodes, slots[-2], slots[-1]))
    z = (nodes - slots[-2]) / sd
    table[-2, 0], table[-1, 0] = (z - prior @ z) / sd, z * z - prior @ (z * z)
    return table


@njit(cache=True, nogil=True, fastmath=True)
def _block(
    table: FloatArray,
    first: IntArray,
    items: IntArray,
    scores: ScoreArray,
    posterior: FloatArray,
    weights: FloatArray,
    with_spread: bool,
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return the block's slots, its persons' gradients, and S with SᵀS its missing information."""
    n_persons, n_nodes = posterior.shape
    width = (first[items + 1] - first[items]).sum() + 2
    used, owner = np.empty(width, np.int64), np.zeros(width, np.int64)
    used[-2], used[-1], at = first[-1], first[-1] + 1, 0
    for j in range(len(items)):
        for slot in range(first[items[j]], first[items[j] + 1]):
            used[at], owner[at] = slot, j
            at += 1
    # Node-major, so that the loops below run along the slots.
    by_node = np.ascontiguousarray(table[used].transpose(1, 2, 0))
    gradients = np.zeros((n_persons, width))
    spread = np.empty(((posterior > NEGLIGIBLE).sum() if with_spread else 0, width))
    scratch, answer, row = np.empty((n_nodes, width)), np.zeros(width, np.int64), 0
    for p in range(n_persons):
        top = 0
        for s in range(width - 2):
            answer[s] = scores[owner[s], p]
            top = max(top, answer[s])
        mean = gradients[p]
        for k in range(n_nodes):
            mass = posterior[p, k]
            if mass > NEGLIGIBLE:
                value, zero, one = scratch[k], by_node[0, k], by_node[1, k]
                for s in range(width):
                    low, high = zero[s], one[s]
                    value[s] = high if answer[s] == 1 else low
                for score in range(2, min(top + 1, len(by_node))):
                    other = by_node[score, k]
                    for s in range(width):
                        low, high = value[s], other[s]
                        value[s] = high if answer[s] == score else low
                for s in range(width):
                    mean[s] += mass * value[s]
        for k in range(n_nodes if with_spread else 0):
            if posterior[p, k] > NEGLIGIBLE:
                root, value, out = np.sqrt(weights[p] * posterior[p, k]), scratch[k], spread[row]
                for s in range(width):
                    out[s] = root * (value[s] - mean[s])
                row += 1
    return used, gradients, spread
