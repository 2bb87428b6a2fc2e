"""Score vectors and the missing information (Louis, 1982).

Given θ, a person's score vector is baseline(θ) + x · per_point(θ) in each parameter of an item with the
score x. Its posterior moments are therefore a few matrix products. Without guessing, per_point is θ for the
slope; the intercepts get a constant, which has no variance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.compiled import kernel
from irt_core.engine import kernels
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.parameterization import intercepts
from irt_core.engine.posterior import posteriors

NEGLIGIBLE = 1e-12  # posterior mass


class _ScoreFunctions(NamedTuple):
    baseline: FloatArray  # (n_params, n_nodes)
    guessing_items: IntArray
    per_point: FloatArray  # (n_guessing_items, 3, n_nodes)
    # For these 3PL items x counts the wrong answers, which are fewer: `_add_pairs` is quadratic in them.
    reversed_items: BoolArray  # (n_items,)


class _Block(NamedTuple):
    """Persons who answered the same items. `plain` items are those without guessing."""

    persons: slice  # their places in `patterns.rows`
    positions: IntArray  # in `params`: of the plain items, the mean and SD, and then of the 3PL items
    posterior: FloatArray  # (persons, n_nodes)
    plain_scores: np.ndarray  # (plain items, persons)
    slopes: IntArray  # where the plain items' slopes are in `positions`
    intercepts: IntArray  # and their intercepts
    owners: IntArray  # the row of each intercept's item in `plain_scores`
    steps: np.ndarray  # (intercepts, 1): the score that each belongs to
    guessing_index: IntArray  # of the block's 3PL items, in `guessing_items`
    guessing_scores: FloatArray  # (3PL items, persons)

    @property
    def n_plain(self) -> int:
        return len(self.positions) - 3 * len(self.guessing_index)

    def guessing_means(self, functions: _ScoreFunctions, masses: FloatArray) -> FloatArray:
        """(3 · 3PL items, persons): x · Σ_k per_point(θ_k) · masses[person, k]."""
        per_point = functions.per_point[self.guessing_index].reshape(-1, masses.shape[1])
        means = (per_point @ masses.T).reshape(-1, 3, len(masses))
        means *= self.guessing_scores[:, None]
        return means.reshape(-1, len(masses))


def missing_information(data: CycleData, params: FloatArray) -> FloatArray:
    """(n_params, n_params): Σ w · Cov(score vector given θ), over each person's posterior."""
    functions, nodes = _score_functions(data, params), data.nodes
    total, n_guessing = np.zeros((len(params), len(params))), len(functions.guessing_items)
    pair_masses = np.zeros((n_guessing * (n_guessing + 1) // 2, len(nodes)))
    for block in _blocks(data, params, functions):
        posterior, weights = block.posterior, data.weights[block.persons]
        baseline, answers = functions.baseline[block.positions], block.plain_scores.astype(float)
        weighted = posterior * weights[:, None]
        centred = posterior * (nodes - (posterior @ nodes)[:, None])
        # The covariance is half + halfᵀ, so each cross term is formed once.
        of_nodes = weighted.T @ posterior
        of_nodes.flat[:: len(nodes) + 1] -= weights @ posterior
        with_baseline = baseline @ (of_nodes / -2)
        with_baseline[block.slopes] += (answers * weights) @ centred
        if len(block.guessing_index):
            guessing = slice(block.n_plain, None)
            means = block.guessing_means(functions, posterior)
            products = functions.per_point[block.guessing_index] * (block.guessing_scores @ weighted)[:, None]
            with_baseline[guessing] += products.reshape(-1, len(nodes)) - means @ weighted
        half = with_baseline @ baseline.T
        variances = weights * (centred @ nodes)
        add_block(half, block.slopes, (answers * (variances / 2)) @ answers.T)
        if len(block.guessing_index):
            means *= np.sqrt(weights / 2)
            half[guessing, guessing] -= means @ means.T
            if len(answers):
                half[guessing, block.slopes] += (
                    block.guessing_means(functions, centred) @ (answers * weights).T
                )
            _add_pairs(block.guessing_index, block.guessing_scores, posterior, weights, pair_masses)
        add_block(total, block.positions, half)
    for j, item in enumerate(functions.guessing_items):
        masses = pair_masses[j * (j + 1) // 2 :][: j + 1].copy()
        masses[j] /= 2
        products = (functions.per_point[: j + 1] * masses[:, None]).reshape(-1, len(nodes))
        earlier = (data.layout.first[functions.guessing_items[: j + 1], None] + np.arange(3)).ravel()
        total[data.layout.first[item] : data.layout.first[item + 1], earlier] += (
            functions.per_point[j] @ products.T
        )
    return total + total.T


def person_gradients(data: CycleData, params: FloatArray) -> Iterator[tuple[slice, IntArray, FloatArray]]:
    """For each block: its place in `patterns.rows`, its positions in `params`, and its score vectors."""
    functions = _score_functions(data, params)
    for block in _blocks(data, params, functions):
        gradients = functions.baseline[block.positions] @ block.posterior.T
        gradients[block.slopes] += block.plain_scores * (block.posterior @ data.nodes)
        # 1 for an intercept's own score, and the fraction for an omission with fractional credit.
        gradients[block.intercepts] -= np.maximum(1 - abs(block.plain_scores[block.owners] - block.steps), 0)
        if len(block.guessing_index):
            gradients[block.n_plain :] += block.guessing_means(functions, block.posterior)
        yield block.persons, block.positions, gradients.T


def _blocks(data: CycleData, params: FloatArray, functions: _ScoreFunctions) -> Iterator[_Block]:
    layout = data.layout
    is_plain, guessing_index = (layout.steps > 0) & ~layout.guessing, np.cumsum(layout.guessing) - 1
    # For each of `params`: its item, with one more for the mean and SD, and its place within the item.
    item_of = np.repeat(np.arange(len(layout.first)), np.diff(layout.first, append=len(params)))
    place = np.arange(len(params)) - layout.first[item_of]
    for persons, items, scores, posterior in posteriors(data, params):
        plain, guessing = is_plain[items], layout.guessing[items]
        answered = np.zeros(len(layout.first), bool)
        answered[items[plain]] = answered[-1] = True
        positions = answered[item_of].nonzero()[0]
        steps, with_guessing = place[positions[:-2]], items[guessing]
        slopes, others = (steps == 0).nonzero()[0], steps.nonzero()[0]
        yield _Block(
            persons,
            np.concatenate([positions, (layout.first[with_guessing, None] + np.arange(3)).ravel()]),
            posterior,
            scores[plain],
            slopes,
            others,
            slopes.searchsorted(others) - 1,
            steps[others, None].astype(np.int8),
            guessing_index[with_guessing],
            abs(functions.reversed_items[with_guessing, None] - scores[guessing]).astype(float),
        )


def _score_functions(data: CycleData, params: FloatArray) -> _ScoreFunctions:
    """Tabulate the derivatives of log P(x | θ_k), and of the log node weights, in each parameter."""
    layout, nodes = data.layout, data.nodes
    probability = kernels.item_curves(layout, params, nodes).probability
    baseline, fitted = np.zeros((len(params), len(nodes))), np.flatnonzero(layout.steps)
    baseline[layout.first[fitted]] = -(np.arange(probability.shape[1]) @ probability[fitted]) * nodes
    item, score, position = intercepts(layout)
    baseline[position] = probability[item, score]

    guessing = np.flatnonzero(layout.guessing)
    positions = layout.first[guessing, None] + np.arange(3)
    c, knows = expit(params[positions[:, 2:]]), probability[guessing, 1]
    share = knows / (c + (1 - c) * knows)  # of the right answers that are not guessed
    per_point = np.stack([share * nodes, -share, (1 - share) * (1 - c) + c], axis=1)
    baseline[positions[:, 2]] = -c
    reversed_items = data.counts[:, 1] > data.counts[:, 0]
    baseline[positions[reversed_items[guessing]]] += per_point[reversed_items[guessing]]
    per_point[reversed_items[guessing]] *= -1

    sd, prior = np.exp(params[-1]), np.exp(data.log_prior(params))
    z = (nodes - params[-2]) / sd
    baseline[-2], baseline[-1] = (z - prior @ z) / sd, z * z - prior @ (z * z)
    return _ScoreFunctions(baseline, guessing, per_point, reversed_items)


@kernel
def add_block(total: FloatArray, positions: IntArray, block: FloatArray) -> None:
    """Add a square `block` to these rows and columns of `total`."""
    for s in range(len(positions)):
        row = total[positions[s]]
        for t in range(len(positions)):
            row[np.uint64(positions[t])] += block[s, t]


@kernel(fastmath=True)
def _add_pairs(
    items: IntArray, scores: FloatArray, posterior: FloatArray, weights: FloatArray, masses: FloatArray
) -> None:
    """Add w · x_i · x_j times each posterior to the row i(i + 1)/2 + j of `masses`, for the items j ≤ i."""
    scored = np.empty(len(items), np.int64)
    for p in range(len(posterior)):
        low, high, n = 0, posterior.shape[1], 0
        while low < high - 1 and posterior[p, low] < NEGLIGIBLE:
            low += 1
        while high > low + 1 and posterior[p, high - 1] < NEGLIGIBLE:
            high -= 1
        for j in range(len(items)):
            scored[n] = j
            n += scores[j, p] > 0
        window = posterior[p, low:high]
        for u in range(n):
            i, weight = items[scored[u]], weights[p] * scores[scored[u], p]
            for v in range(u + 1):
                row, factor = (
                    masses[i * (i + 1) // 2 + items[scored[v]], low:high],
                    weight * scores[scored[v], p],
                )
                for k in range(len(window)):
                    row[k] += factor * window[k]
