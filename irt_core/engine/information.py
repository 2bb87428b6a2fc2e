"""The persons' gradients, and the information that not seeing θ takes away."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.special import expit

from irt_core._base.arrays import FloatArray, IntArray, ScoreArray
from irt_core.engine import kernels
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.posterior import posteriors

NEGLIGIBLE = 1e-11  # posterior mass


class _Block(NamedTuple):
    """Persons who saw the same items.

    Without guessing, a gradient given θ is that of a score of 0, plus x·θ for the slope, less 1 for the
    intercept of the score. Its moments are then a few matrix products, and not a sum node by node.
    """

    table: FloatArray  # see `_node_gradients`
    used: IntArray  # the params of the items, then of the mean and SD
    owners: IntArray  # for each of the items' params, its row in `scores`
    places: IntArray  # and its place among that item's params
    slopes: IntArray  # where the slopes are in `used`
    scores: ScoreArray  # (items, persons)
    posterior: FloatArray  # (persons, nodes)
    weights: FloatArray
    has_guessing: bool


def missing_information(group: CycleData, params: FloatArray) -> FloatArray:
    """(n_params, n_params): Σ w·Cov(gradient given θ), the covariance being over each person's posterior."""
    total, nodes = np.zeros((len(params), len(params))), group.nodes
    for _, block in _blocks(group, params):
        if block.has_guessing:
            spread = _node_by_node(block, True)[1]
            own = spread.T @ spread
        else:
            weighted = block.posterior * block.weights[:, None]
            moments = block.posterior * (nodes - (block.posterior @ nodes)[:, None])
            shared, answers = block.table[block.used, 0], block.scores.astype(float)
            own = shared @ (np.diag(weighted.sum(axis=0)) - weighted.T @ block.posterior) @ shared.T
            cross = (answers * block.weights) @ moments @ shared.T
            own[block.slopes] += cross
            own[:, block.slopes] += cross.T
            own[np.ix_(block.slopes, block.slopes)] += (
                answers * (block.weights * (moments @ nodes))
            ) @ answers.T
        total[np.ix_(block.used, block.used)] += own
    return total


def person_gradients(group: CycleData, params: FloatArray) -> Iterator[tuple[slice, IntArray, FloatArray]]:
    """For each block: its place in `patterns.rows`, its params, and its persons' unweighted gradients."""
    for persons, block in _blocks(group, params):
        if block.has_guessing:
            yield persons, block.used, _node_by_node(block, False)[0]
            continue
        by_slot = block.table[block.used, 0] @ block.posterior.T
        by_slot[block.slopes] += block.scores * (block.posterior @ group.nodes)
        is_intercept = block.places[:, None] > 0
        by_slot[:-2] -= (block.scores[block.owners] == block.places[:, None]) & is_intercept
        yield persons, block.used, np.ascontiguousarray(by_slot.T)


def _blocks(group: CycleData, params: FloatArray) -> Iterator[tuple[slice, _Block]]:
    table, first = _node_gradients(group, params), group.layout.first
    for persons, items, scores, posterior in posteriors(group, params):
        fitted = group.layout.steps[items] > 0
        items, sizes = items[fitted], np.diff(first)[items[fitted]]
        owners, slopes = np.repeat(np.arange(len(items)), sizes), np.cumsum(sizes) - sizes
        places = np.arange(len(owners)) - slopes[owners]
        used = np.append(first[items[owners]] + places, [first[-1], first[-1] + 1])
        guessing, weights = bool(group.layout.guessing[items].any()), group.weights[persons]
        yield (
            persons,
            _Block(table, used, owners, places, slopes, scores[fitted], posterior, weights, guessing),
        )


def _node_gradients(group: CycleData, params: FloatArray) -> FloatArray:
    """(n_params, highest score + 1, n_nodes): the derivative of log P(score | θ_k) in each position."""
    layout, nodes = group.layout, group.nodes
    probability = kernels.item_curves(layout, params, nodes).probability
    table = np.zeros((len(params), *probability.shape[1:]))
    scores = np.arange(probability.shape[1])
    for i in np.flatnonzero(layout.steps):
        own, p = table[layout.first[i] : layout.first[i + 1]], probability[i]
        if layout.guessing[i]:
            c = expit(params[layout.first[i] + 2])
            share = p[1] / (c + (1 - c) * p[1])
            own[1, 0], own[1, 1] = p[1], p[1] - share
            own[0] = -own[1] * nodes
            own[2, 0], own[2, 1] = -c, (1 - share) * (1 - c)
        else:
            own[0] = (scores[:, None] - scores @ p) * nodes
            own[1:] = p[1 : len(own), None] - np.eye(len(scores))[1 : len(own), :, None]
    sd, prior = np.exp(params[-1]), np.exp(kernels.log_prior(nodes, params[-2], params[-1]))
    z = (nodes - params[-2]) / sd
    table[-2, 0], table[-1, 0] = (z - prior @ z) / sd, z * z - prior @ (z * z)
    return table


@njit(cache=True, nogil=True, fastmath=True)
def _node_by_node(block: _Block, with_spread: bool) -> tuple[FloatArray, FloatArray]:
    """For any item model: the persons' gradients, and S with SᵀS the block's missing information."""
    table, used, owner, scores = block.table, block.used, block.owners, block.scores
    posterior, weights = block.posterior, block.weights
    (n_persons, n_nodes), width = posterior.shape, len(used)
    # Node-major, so that the loops below run along the params.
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
    return gradients, spread
