"""The marginal likelihood of one group and its derivatives.

A group's parameters are one vector of *slots*: for each item its slope a, its intercepts ν_1..ν_M and,
with guessing, logit c; then the group's mean and log SD. P(X = m | θ) ∝ exp(m·a·θ − ν_m).

The kernels are serial and release the GIL: threads run different fits. They share a file
because numba's cache notices a change only in a function's own file.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.engine.patterns import BLOCK, Patterns

# Beyond these a quadratic wall holds a parameter that has no finite maximum. Inside, nothing acts.
SLOPE_LIMIT = 10.0
INTERCEPT_LIMIT = 40.0  # for each step
GUESSING_LIMIT = 10.0  # of logit c
LOG_SD_LIMIT = 4.0


class Layout(NamedTuple):
    steps: IntArray  # (n_items,): the highest score; 0 for an item that is left out, and has no slots
    guessing: BoolArray  # (n_items,)
    first: IntArray  # (n_items + 1,): each item's first slot, then the slot of the mean


class Curves(NamedTuple):
    """log P(x | θ_k) = x·slope·θ_k − ν_x − normaliser[k] + x·bonus[k]."""

    slope: FloatArray  # (n_items,), 0 under guessing
    normaliser: FloatArray  # (n_items, n_nodes)
    bonus: FloatArray  # (n_items, n_nodes), 0 without guessing
    probability: FloatArray  # (n_items, highest score + 1, n_nodes), before guessing


@njit(cache=True, nogil=True, error_model="numpy")
def item_curves(layout: Layout, slots: FloatArray, nodes: FloatArray) -> Curves:
    n_items, n_nodes = len(layout.steps), len(nodes)
    slope = np.zeros(n_items)
    normaliser, bonus = np.zeros((n_items, n_nodes)), np.zeros((n_items, n_nodes))
    probability = np.zeros((n_items, layout.steps.max() + 1, n_nodes))
    for i in range(n_items):
        steps, first = layout.steps[i], layout.first[i]
        if steps == 0:
            continue
        a, p = slots[first], probability[i]
        top, total = normaliser[i], np.zeros(n_nodes)
        for m in range(1, steps + 1):
            for k in range(n_nodes):
                p[m, k] = m * a * nodes[k] - slots[first + m]
                top[k] = max(top[k], p[m, k])
        for m in range(steps + 1):
            for k in range(n_nodes):
                p[m, k] = 1.0 if p[m, k] == top[k] else np.exp(p[m, k] - top[k])
                total[k] += p[m, k]
        for m in range(steps + 1):
            for k in range(n_nodes):
                p[m, k] /= total[k]
        for k in range(n_nodes):
            normaliser[i, k] += np.log(total[k])
        if layout.guessing[i]:
            c = 1 / (1 + np.exp(-slots[first + 2]))
            for k in range(n_nodes):
                normaliser[i, k] -= np.log1p(-c)
                bonus[i, k] = np.log(c + (1 - c) * p[1, k]) + normaliser[i, k]
        else:
            slope[i] = a
    return Curves(slope, normaliser, bonus, probability)


@njit(cache=True, nogil=True)
def log_prior(nodes: FloatArray, mean: float, log_sd: float) -> FloatArray:
    """The log of normal node weights that sum to 1."""
    values = -0.5 * ((nodes - mean) * np.exp(-log_sd)) ** 2
    values -= values.max()
    return values - np.log(np.exp(values).sum())


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _open_block(
    patterns: Patterns, block: int, curves: Curves, shared: FloatArray, totals: FloatArray
) -> tuple[IntArray, np.ndarray]:
    """Subtract the block's normalisers from `shared`, and set `totals` to each person's Σ a·x."""
    n = patterns.person_start[block + 1] - patterns.person_start[block]
    items = patterns.item_index[patterns.item_start[block] : patterns.item_start[block + 1]]
    scores = patterns.scores[patterns.score_start[block] : patterns.score_start[block + 1]].reshape(-1, n)
    totals[:n] = 0.0
    for j in range(len(items)):
        slope, normaliser, row = curves.slope[items[j]], curves.normaliser[items[j]], scores[j]
        for k in range(len(shared)):
            shared[k] -= normaliser[k]
        for p in range(n):
            totals[p] += slope * row[p]
    return items, scores


@njit(cache=True, nogil=True, fastmath=True)
def block_log_likelihoods(
    patterns: Patterns, block: int, layout: Layout, curves: Curves, nodes: FloatArray, prior: FloatArray
) -> FloatArray:
    """(persons, n_nodes): the log of prior times likelihood, up to each person's constant Σ ν_x."""
    shared, totals = prior.copy(), np.empty(BLOCK)
    items, scores = _open_block(patterns, block, curves, shared, totals)
    if layout.guessing[items].any():
        out = scores.astype(np.float64).T @ curves.bonus[items]
    else:
        out = np.zeros((scores.shape[1], len(nodes)))
    for p in range(len(out)):
        for k in range(len(nodes)):
            out[p, k] += shared[k] + totals[p] * nodes[k]
    return out


@njit(cache=True, nogil=True, fastmath=True)
def normalise(values: FloatArray) -> FloatArray:
    """Turn each row of logs into probabilities, in place, and return the logs of the rows' sums."""
    logs = np.empty(len(values))
    for p in range(len(values)):
        row = values[p]
        top, total = row.max(), 0.0
        for k in range(len(row)):
            row[k] = np.exp(row[k] - top) if row[k] > top - 34 else 0.0
            total += row[k]
        for k in range(len(row)):
            row[k] /= total
        logs[p] = top + np.log(total)
    return logs


@njit(cache=True, nogil=True, fastmath=True)
def _geometric_posteriors(
    totals: FloatArray, weights: FloatArray, shared: FloatArray, nodes: FloatArray, mass: FloatArray
) -> tuple[float, FloatArray]:
    """Add the persons' weighted posteriors to `mass`; return their log-likelihood and weighted means.

    Without guessing a posterior is exp(shared[k] + total·θ_k). On equally spaced nodes that is a
    polynomial in exp(total·spacing): one exp a person, and loops that vectorise across persons. Totals
    are taken in bands, each about its own centre, so that no power overflows.
    """
    n, n_nodes = len(totals), len(nodes)
    padded = (n_nodes + 3) // 4 * 4
    spacing = (nodes[-1] - nodes[0]) / (n_nodes - 1)
    width = 600 / (spacing * padded)
    plain, first, sums = np.zeros(padded), np.zeros(padded), np.zeros(padded)
    members = np.empty(n, np.int64)
    ratio, z, moment, means = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    log_likelihood, low, highest = 0.0, totals.min(), totals.max()
    while True:
        high = min(low + width, highest)
        centre, following, size = (low + high) / 2, highest, 0
        for p in range(n):
            if totals[p] > high:
                following = min(following, totals[p])
            elif totals[p] >= low:
                members[size] = p
                size += 1
        top = shared[0] + centre * nodes[0]
        for k in range(n_nodes):
            top = max(top, shared[k] + centre * nodes[k])
        for k in range(n_nodes):
            plain[k] = np.exp(max(shared[k] + centre * nodes[k] - top, -600.0))
            first[k] = plain[k] * nodes[k]
        for p in range(size):
            ratio[p], z[p], moment[p] = np.exp((totals[members[p]] - centre) * spacing), 0.0, 0.0
        for k in range(padded - 4, -1, -4):
            b0, b1, b2, b3 = plain[k], plain[k + 1], plain[k + 2], plain[k + 3]
            f0, f1, f2, f3 = first[k], first[k + 1], first[k + 2], first[k + 3]
            for p in range(size):
                r = ratio[p]
                z[p] = (((z[p] * r + b3) * r + b2) * r + b1) * r + b0
                moment[p] = (((moment[p] * r + f3) * r + f2) * r + f1) * r + f0
        for p in range(size):
            person = members[p]
            log_likelihood += weights[person] * (np.log(z[p]) + top + (totals[person] - centre) * nodes[0])
            z[p] = weights[person] / z[p]
            means[person] = moment[p] * z[p]
        for k in range(0, padded, 4):
            s0 = s1 = s2 = s3 = 0.0
            for p in range(size):
                r, q0 = ratio[p], z[p]
                q1 = q0 * r
                q2 = q1 * r
                q3 = q2 * r
                z[p] = q3 * r
                s0 += q0
                s1 += q1
                s2 += q2
                s3 += q3
            sums[k], sums[k + 1], sums[k + 2], sums[k + 3] = s0, s1, s2, s3
        for k in range(n_nodes):
            mass[k] += sums[k] * plain[k]
        if high >= highest:
            return log_likelihood, means
        low = following


@njit(cache=True, nogil=True, fastmath=True)
def _expectations(
    patterns: Patterns,
    weights: FloatArray,
    layout: Layout,
    curves: Curves,
    nodes: FloatArray,
    prior: FloatArray,
) -> tuple[float, FloatArray, FloatArray, FloatArray, FloatArray]:
    """The E-step. Return the log-likelihood without Σ ν_x, and the expected sufficient statistics."""
    n_items, n_nodes = curves.normaliser.shape
    seen = np.zeros((n_items, n_nodes))  # node masses of those who answered the item
    right = np.zeros((n_items, n_nodes))  # of those who solved it, under guessing only
    moment = np.zeros(n_items)  # Σ w·x·E[θ]
    everyone, mass, shared, totals = np.zeros(n_nodes), np.empty(n_nodes), np.empty(n_nodes), np.empty(BLOCK)
    log_likelihood = 0.0
    for block in range(len(patterns.person_start) - 1):
        weight = weights[patterns.person_start[block] : patterns.person_start[block + 1]]
        shared[:], mass[:] = prior, 0.0
        items, scores = _open_block(patterns, block, curves, shared, totals)
        if layout.guessing[items].any():
            posterior = block_log_likelihoods(patterns, block, layout, curves, nodes, prior)
            log_likelihood += (weight * normalise(posterior)).sum()
            means = np.zeros(len(weight))
            for p in range(len(weight)):
                for k in range(n_nodes):
                    posterior[p, k] *= weight[p]
                    mass[k] += posterior[p, k]
                    means[p] += posterior[p, k] * nodes[k]
            right[items] += scores.astype(np.float64) @ posterior
        else:
            part, means = _geometric_posteriors(totals[: len(weight)], weight, shared, nodes, mass)
            log_likelihood += part
        for j in range(len(items)):
            total, answers, answered = 0.0, scores[j], seen[items[j]]
            for p in range(len(weight)):
                total += means[p] * answers[p]
            moment[items[j]] += total
            for k in range(n_nodes):
                answered[k] += mass[k]
        everyone += mass
    return log_likelihood, seen, right, moment, everyone


@njit(cache=True, nogil=True, fastmath=True)
def _partial_credit_terms(
    p: FloatArray, seen: FloatArray, nodes: FloatArray, gradient: FloatArray, band: FloatArray
) -> None:
    """Add the terms that depend on the node masses. `band[s, d]` is the information of slots s, s + d."""
    steps, mean = len(gradient) - 1, np.zeros(len(nodes))
    for m in range(1, steps + 1):
        for k in range(len(nodes)):
            mean[k] += m * p[m, k]
    for m in range(1, steps + 1):
        count = moment = cross = square = 0.0
        for k in range(len(nodes)):
            expected = seen[k] * p[m, k]
            count += expected
            moment += expected * nodes[k]
            cross += expected * nodes[k] * (m - mean[k])
            square += expected * nodes[k] * nodes[k] * (m - mean[k])
        gradient[0] -= m * moment
        gradient[m] += count
        band[0, 0] += m * square
        band[0, m] -= cross
        band[m, 0] += count
        for other in range(m, steps + 1):
            both = 0.0
            for k in range(len(nodes)):
                both += seen[k] * p[m, k] * p[other, k]
            band[m, other - m] -= both


@njit(cache=True, nogil=True, fastmath=True)
def _guessing_terms(
    p: FloatArray,
    c: float,
    seen: FloatArray,
    right: FloatArray,
    nodes: FloatArray,
    observed: bool,
    gradient: FloatArray,
    band: FloatArray,
) -> None:
    for k in range(len(nodes)):
        n, r, theta, knows = seen[k], right[k], nodes[k], p[1, k]
        correct = c + (1 - c) * knows
        # `share` is e^η / (c + e^η), the derivative of the log odds of a correct answer in η.
        share = knows / correct
        lucky = (1 - share) * (1 - c)
        score = r * share - n * knows
        gradient[0] += score * theta
        gradient[1] -= score
        gradient[2] += r * lucky - (n - r) * c
        if not observed:
            r = n * correct
        curvature = n * knows * p[0, k] - r * share * (1 - share)
        cross = r * share * lucky
        band[0, 0] += curvature * theta * theta
        band[0, 1] -= curvature * theta
        band[0, 2] += cross * theta
        band[1, 0] += curvature
        band[1, 1] -= cross
        band[2, 0] += r * lucky * (c - share * (1 - c)) + (n - r) * c * (1 - c)


@njit(cache=True, nogil=True)
def _distribution_terms(
    z: FloatArray,
    sd: float,
    prior: FloatArray,
    mass: FloatArray,
    observed: bool,
    gradient: FloatArray,
    band: FloatArray,
) -> None:
    """Derivatives in the mean and the log SD. They allow for the rescaling of the node weights."""
    expected = mass.sum() * prior
    excess = mass - expected
    linear, square = (z - (prior * z).sum()) / sd, z * z - (prior * z * z).sum()
    gradient[0], gradient[1] = (mass * linear).sum(), (mass * square).sum()
    band[0, 0] = (expected * linear * linear).sum()
    band[0, 1] = (expected * linear * square).sum() + observed * 2 * gradient[0]
    band[1, 0] = (expected * square * square).sum() + observed * 2 * (excess * z * z).sum()


@njit(cache=True, nogil=True)
def likelihood(
    patterns: Patterns,
    weights: FloatArray,
    counts: FloatArray,
    layout: Layout,
    nodes: FloatArray,
    slots: FloatArray,
    observed: bool,
    gradient: FloatArray,
    band: FloatArray,
) -> float:
    """Return the log-likelihood. Fill the zeroed `gradient`, and `band` with the information if θ were seen.

    That information is the expected one, which is never indefinite, unless `observed` is set.
    """
    curves = item_curves(layout, slots, nodes)
    prior = log_prior(nodes, slots[-2], slots[-1])
    value, seen, right, moment, mass = _expectations(patterns, weights, layout, curves, nodes, prior)
    for i in range(len(layout.steps)):
        start, end = layout.first[i], layout.first[i + 1]
        own, own_band, p = gradient[start:end], band[start:end], curves.probability[i]
        if layout.guessing[i]:
            c = 1 / (1 + np.exp(-slots[end - 1]))
            _guessing_terms(p, c, seen[i], right[i], nodes, observed, own, own_band)
        elif end > start:
            own[0] = moment[i]
            for m in range(1, end - start):
                own[m] = -counts[i, m]
                value -= counts[i, m] * slots[start + m]
            _partial_credit_terms(p, seen[i], nodes, own, own_band)
    sd = np.exp(slots[-1])
    _distribution_terms((nodes - slots[-2]) / sd, sd, np.exp(prior), mass, observed, gradient[-2:], band[-2:])
    return value


@njit(cache=True, nogil=True)
def add_priors(
    layout: Layout,
    slots: FloatArray,
    owns: BoolArray,
    priors: FloatArray,
    gradient: FloatArray,
    band: FloatArray,
) -> float:
    """Add the walls and the 3PL's priors to the derivatives, and return their log density.

    `priors` is the beta prior's two parameters, then the slope prior's mean and precision. Only the slot
    that `owns` a parameter carries its prior, so that it counts once.
    """
    limits = np.full(len(slots), np.inf)
    limits[-1] = LOG_SD_LIMIT
    value = 0.0
    for i in np.flatnonzero(layout.steps):
        first = layout.first[i]
        limits[first] = SLOPE_LIMIT
        for m in range(1, layout.steps[i] + 1):
            limits[first + m] = m * INTERCEPT_LIMIT
        if layout.guessing[i]:
            limits[first + 2] = GUESSING_LIMIT
            if owns[first + 2]:
                c = 1 / (1 + np.exp(-slots[first + 2]))
                value += (priors[0] - 1) * np.log(c) + (priors[1] - 1) * np.log1p(-c)
                gradient[first + 2] += (priors[0] - 1) * (1 - c) - (priors[1] - 1) * c
                band[first + 2, 0] += (priors[0] + priors[1] - 2) * c * (1 - c)
            if owns[first]:
                value -= priors[3] * (slots[first] - priors[2]) ** 2 / 2
                gradient[first] -= priors[3] * (slots[first] - priors[2])
                band[first, 0] += priors[3]
    for s in range(len(slots)):
        beyond = abs(slots[s]) - limits[s]
        if beyond > 0:
            value -= beyond * beyond / 2
            gradient[s] -= beyond * np.sign(slots[s])
            band[s, 0] += 1
    return value


@njit(cache=True, nogil=True, fastmath=True)
def most_information(patterns: Patterns, layout: Layout, slots: FloatArray, nodes: FloatArray) -> float:
    """The highest test information of any person at any node; guessing, which lowers it, is ignored."""
    probability = item_curves(layout, slots, nodes).probability
    information = np.zeros((len(layout.steps), len(nodes)))
    for i in np.flatnonzero(layout.steps):
        for k in range(len(nodes)):
            mean = square = 0.0
            for m in range(1, layout.steps[i] + 1):
                mean += m * probability[i, m, k]
                square += m * m * probability[i, m, k]
            information[i, k] = slots[layout.first[i]] ** 2 * (square - mean * mean)
    most = 0.0
    for block in range(len(patterns.item_start) - 1):
        total = np.zeros(len(nodes))
        for item in patterns.item_index[patterns.item_start[block] : patterns.item_start[block + 1]]:
            for k in range(len(nodes)):
                total[k] += information[item, k]
        most = max(most, total.max())
    return most
