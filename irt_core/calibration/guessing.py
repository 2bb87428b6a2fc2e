"""The evidence that binary items have a lower asymptote: a Bayes factor for each, and their mixture.

With the other items held, replacing the response function P of one item by Q changes the log-likelihood by
Σ_p w_p · log Σ_k h_pk · Q(x_p | θ_k) / P(x_p | θ_k), where h_p is the person's posterior. Persons with the
same answer and a similar posterior mean are pooled, so that maximising it takes no further pass over them.
"""

import numpy as np
from scipy.special import betainc, logsumexp

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.compiled import kernel, subroutine
from irt_core.data.item_response import category_probabilities
from irt_core.engine import kernels
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.kernels import sum_block
from irt_core.engine.parameterization import to_parameters
from irt_core.engine.patterns import Patterns
from irt_core.engine.posterior import posteriors

ASYMPTOTES = np.array([0.0, 0.07, 0.14, 0.21, 0.28, 0.36, 0.46, 0.58])  # at which the likelihood is profiled
N_STRATA = 20  # of the posterior mean, over ± REACH SDs of the cycle
REACH = 2.8
SHAPE_KNOTS = np.linspace(-2.4, 2.4, 7)  # in SDs of the cycle
SHARES = np.linspace(0.05, 1, 20)  # of the items that may have guessing


def log_bayes_factors(
    data: CycleData, params: FloatArray, tested: BoolArray, prior_c: tuple[float, float]
) -> FloatArray:
    """(n_items,): the log Bayes factor of the 3PL against the 2PL for the `tested` binary items, else 0.

    It averages the profile likelihood of c over its beta prior, and divides by that at c = 0.
    """
    items = to_parameters(data.layout, params)[tested, :4]
    probabilities = np.maximum(category_probabilities(items, data.nodes), 1e-100)
    profiles = _profiles(_pooled_posteriors(data, params, tested), probabilities, items, data.nodes)
    # Unequal weights carry less information than their sum says: Kish's effective sample size.
    gains = (profiles[:, 1:] - profiles[:, :1]) * data.weights.sum() / (data.weights @ data.weights)
    bounds = np.concatenate([[0], (ASYMPTOTES[1:-1] + ASYMPTOTES[2:]) / 2, [1]])
    factors = np.zeros(len(tested))
    factors[tested] = logsumexp(gains, b=np.diff(betainc(*prior_c, bounds)) + 1e-300, axis=1)
    return factors


def mixture(log_factors: FloatArray) -> tuple[float, FloatArray]:
    """Treat the items as exchangeable, with a uniform prior on the share of them that have guessing.

    Return the log Bayes factor of some guessing against none, and each item's probability of having it.
    """
    with np.errstate(divide="ignore"):
        with_guessing, without = np.log(SHARES)[:, None] + log_factors, np.log(1 - SHARES)[:, None]
    either = np.logaddexp(with_guessing, without)
    evidence = either.sum(axis=1)
    total = logsumexp(evidence)
    return float(total - np.log(len(SHARES))), np.exp(evidence - total) @ np.exp(with_guessing - either)


def improved_shape(data: CycleData, params: FloatArray) -> FloatArray:
    """One outer-product step towards the most likely `CycleData.shape`, a sum of smooth steps along θ."""
    basis = np.tanh((data.nodes[:, None] - params[-2]) / np.exp(params[-1]) - SHAPE_KNOTS)
    centred = basis - np.exp(data.log_prior(params)) @ basis
    gradient, information = np.zeros(len(SHAPE_KNOTS)), np.eye(len(SHAPE_KNOTS))  # the 1 damps the step
    for persons, _, _, posterior in posteriors(data, params):
        scores = posterior @ centred
        gradient += data.weights[persons] @ scores
        information += scores.T * data.weights[persons] @ scores
    return np.asarray(data.log_shape + basis @ np.linalg.solve(information, gradient))


def _pooled_posteriors(data: CycleData, params: FloatArray, tested: BoolArray) -> FloatArray:
    """(tested items, 2, N_STRATA, n_nodes): the weighted sum of the posteriors, by answer and stratum."""
    rows = np.where(tested, np.cumsum(tested) - 1, -1)
    pooled = np.zeros((tested.sum(), 2, N_STRATA, len(data.nodes)))
    z = (data.nodes - params[-2]) / np.exp(params[-1])
    if data.layout.guessing.any():
        for persons, items, scores, posterior in posteriors(data, params):
            weights = data.weights[persons]
            _pool(rows[items], scores * weights, weights, posterior, z, pooled)
    else:
        curves = kernels.item_curves(data.layout, params, data.nodes)
        prior = data.log_prior(params)
        _pool_by_total(data.patterns, data.weights, curves, prior, data.nodes, rows, z, pooled)
    return pooled


@kernel(fastmath=True)
def _pool(
    rows: IntArray,
    right: FloatArray,
    weights: FloatArray,
    posterior: FloatArray,
    z: FloatArray,
    pooled: FloatArray,
) -> None:
    """Add posteriors with these `weights`, of which (items, posteriors) `right` belongs to right answers."""
    for p in range(len(posterior)):
        masses, mean = posterior[p], 0.0
        for k in range(len(z)):
            mean += masses[k] * z[k]
        stratum = min(max(int((mean + REACH) / (2 * REACH) * N_STRATA), 0), N_STRATA - 1)
        for j in range(len(rows)):
            for answer in range(2 if rows[j] >= 0 else 0):
                weight = right[j, p] if answer else weights[p] - right[j, p]
                if weight > 1e-9 * weights[p]:
                    target = pooled[rows[j], answer, stratum]
                    for k in range(len(z)):
                        target[k] += weight * masses[k]


@kernel(fastmath=True)
def _pool_by_total(
    patterns: Patterns,
    weights: FloatArray,
    curves: kernels.ItemCurves,
    prior: FloatArray,
    nodes: FloatArray,
    rows: IntArray,
    z: FloatArray,
    pooled: FloatArray,
) -> None:
    """Without guessing, a block's posteriors depend only on the totals Σ a·x, so it needs few of them.

    Totals are rounded to about 0.4 of their SD given θ, which adds 1.5% to their variance.
    """
    totals = np.zeros(len(weights))
    for block in range(len(patterns.person_start) - 1):
        weight = weights[patterns.person_start[block] : patterns.person_start[block + 1]]
        items = patterns.item_index[patterns.item_start[block] : patterns.item_start[block + 1]]
        scores, shared = sum_block(patterns, block, curves, prior, totals)
        width = 1e-3
        for i in items:
            width += curves.slope[i] ** 2
        width = 0.17 * np.sqrt(width)
        level, lowest, highest = np.zeros(len(weight), np.int64), 2**62, -(2**62)
        for p in range(len(weight)):
            level[p] = round(totals[p] / width)
            lowest, highest = min(lowest, level[p]), max(highest, level[p])
        # The levels that occur are numbered from 1.
        numbers, levels, n = np.zeros(highest - lowest + 1, np.int64), np.zeros(len(weight)), 0
        for p in range(len(weight)):
            if not numbers[level[p] - lowest]:
                numbers[level[p] - lowest], levels[n] = n + 1, level[p] * width
                n += 1
            level[p] = numbers[level[p] - lowest] - 1
        posterior, everyone, right = np.empty((n, len(nodes))), np.zeros(n), np.zeros((len(items), n))
        for number in range(n):
            top, total = -1e300, 0.0
            for k in range(len(nodes)):
                top = max(top, shared[k] + levels[number] * nodes[k])
            for k in range(len(nodes)):
                posterior[number, k] = np.exp(max(shared[k] + levels[number] * nodes[k] - top, -100.0))
                total += posterior[number, k]
            for k in range(len(nodes)):
                posterior[number, k] /= total
        for p in range(len(weight)):
            everyone[level[p]] += weight[p]
        item_rows = np.zeros(len(items), np.int64)
        for j in range(len(items)):
            item_rows[j], unit, answers, sums = (
                rows[items[j]],
                patterns.score_unit[items[j]],
                scores[j * len(weight) :],
                right[j],
            )
            for p in range(len(weight) if item_rows[j] >= 0 else 0):
                sums[np.uint64(level[p])] += weight[p] * unit * answers[p]
        _pool(item_rows, right, everyone, posterior, z, pooled)


@kernel(fastmath=True)
def _profiles(
    pooled: FloatArray, probabilities: FloatArray, items: FloatArray, nodes: FloatArray
) -> FloatArray:
    """(items, ASYMPTOTES): the pooled log-likelihood, maximised over the slope and intercept."""
    profiles = np.zeros((len(items), len(ASYMPTOTES)))
    for i in range(len(items)):
        # Dividing by the item's own response function leaves the posterior given the other items.
        others, sizes = np.zeros((2, N_STRATA, len(nodes))), np.zeros((2, N_STRATA))
        for answer in range(2):
            for stratum in range(N_STRATA):
                masses, total = pooled[i, answer, stratum], 1e-300
                for k in range(len(nodes)):
                    sizes[answer, stratum] += masses[k]
                    others[answer, stratum, k] = masses[k] / probabilities[i, answer, k]
                    total += others[answer, stratum, k]
                for k in range(len(nodes)):
                    others[answer, stratum, k] /= total
        slope, intercept, value, best = items[i, 0], items[i, 0] * items[i, 1], 0.0, -1e30
        for place in range(len(ASYMPTOTES)):
            if value < best - 6:
                value = -1e30
            else:
                value, slope, intercept = _maximise(others, sizes, nodes, ASYMPTOTES[place], slope, intercept)
            profiles[i, place], best = value, max(best, value)
    return profiles


@subroutine(fastmath=True)
def _maximise(
    others: FloatArray, sizes: FloatArray, nodes: FloatArray, c: float, slope: float, intercept: float
) -> tuple[float, float, float]:
    """Return the maximum for one item and asymptote, and its slope and intercept, by outer-product steps."""
    right, density = np.empty(len(nodes)), np.empty(len(nodes))
    best, step_a, step_nu = -1e30, 0.0, 0.0
    for _ in range(25):
        for k in range(len(nodes)):
            knows = 1 / (1 + np.exp(min(intercept + step_nu - (slope + step_a) * nodes[k], 200.0)))
            right[k], density[k] = c + (1 - c) * knows, (1 - c) * knows * (1 - knows)
        value = g_a = g_nu = h_aa = h_anu = h_nunu = 0.0
        for answer in range(2):
            for stratum in range(N_STRATA):
                size, masses = sizes[answer, stratum], others[answer, stratum]
                if size == 0:
                    continue
                chance = by_a = by_nu = 0.0
                for k in range(len(nodes)):
                    chance += masses[k] * right[k]
                    by_nu -= masses[k] * density[k]
                    by_a += masses[k] * density[k] * nodes[k]
                chance = max(chance if answer else 1 - chance, 1e-12)
                by_a, by_nu = by_a * (2 * answer - 1) / chance, by_nu * (2 * answer - 1) / chance
                value += size * np.log(chance)
                g_a, g_nu = g_a + size * by_a, g_nu + size * by_nu
                h_aa, h_anu, h_nunu = (
                    h_aa + size * by_a**2,
                    h_anu + size * by_a * by_nu,
                    h_nunu + size * by_nu**2,
                )
        if value < best:
            step_a, step_nu = step_a / 3, step_nu / 3
            continue
        best, slope, intercept = value, slope + step_a, intercept + step_nu
        h_aa, h_nunu = h_aa + 0.2, h_nunu + 0.05  # damps the steps of an item that the data say little about
        determinant = h_aa * h_nunu - h_anu**2
        step_a, step_nu = (
            (h_nunu * g_a - h_anu * g_nu) / determinant,
            (h_aa * g_nu - h_anu * g_a) / determinant,
        )
        gain = (step_a * g_a + step_nu * g_nu) / 2
        if gain < 0.05:
            return best + gain, slope, intercept
    return best, slope, intercept
