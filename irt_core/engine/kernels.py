"""The marginal likelihood of one cycle and its derivatives.

A cycle's parameters are one vector, `params`: for each item its slope a, its intercepts ν_1..ν_M and, with
guessing, logit c; then the mean and log SD of ability. P(X = m | θ) ∝ exp(m·a·θ − ν_m).

The kernels are serial and release the GIL, so that threads can run different fits. They are written as
plain loops, which numba compiles several times faster than array expressions.
"""

from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.compiled import kernel, subroutine
from irt_core.engine.patterns import BLOCK_SIZE, Patterns

# Beyond these limits a quadratic penalty keeps a parameter finite. Within them there is no penalty.
SLOPE_LIMIT = 10.0
INTERCEPT_LIMIT = 40.0  # for each step
GUESSING_LIMIT = 10.0  # of logit c
LOG_SD_LIMIT = 4.0


class ItemLayout(NamedTuple):
    """Each item's model, and where its parameters are in `params`."""

    steps: IntArray  # (n_items,): the highest score; 0 for an item that is left out
    guessing: BoolArray  # (n_items,)
    first: IntArray  # (n_items + 1,): the position of each item's slope, then that of the mean


class GuessingPriors(NamedTuple):
    """The priors of a 3PL item: beta for c, and normal for the slope and the intercept."""

    alpha: float
    beta: float
    slope_mean: float
    slope_precision: float  # 0 for no prior
    intercept_precision: float  # likewise; its mean is 0


class ItemCurves(NamedTuple):
    """Before guessing, log P(x | θ_k) = x·slope·θ_k − ν_x − normaliser[k]."""

    slope: FloatArray  # (n_items,)
    normaliser: FloatArray  # (n_items, n_nodes)
    probability: FloatArray  # (n_items, highest score + 1, n_nodes)


class Expectations(NamedTuple):
    """The E-step's sufficient statistics."""

    seen: FloatArray  # (n_items, n_nodes): the node masses of those who answered the item
    right: FloatArray  # of those who solved it; under guessing only
    moment: FloatArray  # (n_items,): Σ w·x·E[θ]
    everyone: FloatArray  # (n_nodes,)


@kernel
def item_curves(layout: ItemLayout, params: FloatArray, nodes: FloatArray) -> ItemCurves:
    """Tabulate the item response functions at the nodes."""
    n_items, n_nodes = len(layout.steps), len(nodes)
    slope, normaliser = np.zeros(n_items), np.zeros((n_items, n_nodes))
    most_steps = 0
    for steps in layout.steps:
        most_steps = max(most_steps, steps)
    probability = np.zeros((n_items, most_steps + 1, n_nodes))
    for i in range(n_items):
        steps, first = layout.steps[i], layout.first[i]
        if steps == 0:
            continue
        a, p = params[first], probability[i]
        top, total = normaliser[i], np.zeros(n_nodes)
        for m in range(1, steps + 1):
            for k in range(n_nodes):
                p[m, k] = m * a * nodes[k] - params[first + m]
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
        slope[i] = a
    return ItemCurves(slope, normaliser, probability)


@kernel
def log_prior(nodes: FloatArray, mean: float, log_sd: float, log_factors: FloatArray) -> FloatArray:
    """The log of normal node weights times factors, scaled to sum to 1."""
    values, scale, top, total = np.zeros(len(nodes)), np.exp(-log_sd), -np.inf, 0.0
    for k in range(len(nodes)):
        values[k] = log_factors[k] - 0.5 * ((nodes[k] - mean) * scale) ** 2
        top = max(top, values[k])
    for k in range(len(nodes)):
        total += np.exp(values[k] - top)
    for k in range(len(nodes)):
        values[k] -= top + np.log(total)
    return values


@kernel(fastmath=True)
def sum_block(
    patterns: Patterns, block: int, curves: ItemCurves, prior: FloatArray, totals: FloatArray
) -> tuple[np.ndarray, FloatArray]:
    """Set `totals` to each person's Σ a·x.

    Return the block's stored scores, item after item, and the log `prior` less the items' normalisers.
    """
    n = patterns.person_start[block + 1] - patterns.person_start[block]
    items = patterns.item_index[patterns.item_start[block] : patterns.item_start[block + 1]]
    scores = patterns.scores[patterns.score_start[block] : patterns.score_start[block + 1]]
    shared = np.zeros(len(prior))
    for k in range(len(prior)):
        shared[k] = prior[k]
    for p in range(n):
        totals[p] = 0.0
    for j in range(len(items)):
        slope = curves.slope[items[j]] * patterns.score_unit[items[j]]
        normaliser, row = curves.normaliser[items[j]], scores[j * n :]
        for k in range(len(shared)):
            shared[k] -= normaliser[k]
        for p in range(n if slope else 0):
            totals[p] += slope * row[p]
    return scores, shared


@subroutine(fastmath=True)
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
    base, base_moment, sums = np.zeros(padded), np.zeros(padded), np.zeros(padded)
    members = np.empty(n, np.int64)
    ratio, z, moment, means = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    log_likelihood, low, highest = 0.0, totals[0], totals[0]
    for total in totals:
        low, highest = min(low, total), max(highest, total)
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
            base[k] = np.exp(max(shared[k] + centre * nodes[k] - top, -600.0))
            base_moment[k] = base[k] * nodes[k]
        for p in range(size):
            ratio[p], z[p], moment[p] = np.exp((totals[members[p]] - centre) * spacing), 0.0, 0.0
        for k in range(padded - 4, -1, -4):
            b0, b1, b2, b3 = base[k], base[k + 1], base[k + 2], base[k + 3]
            f0, f1, f2, f3 = base_moment[k], base_moment[k + 1], base_moment[k + 2], base_moment[k + 3]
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
            mass[k] += sums[k] * base[k]
        if high >= highest:
            return log_likelihood, means
        low = following


@kernel(fastmath=True)
def geometric_expectations(
    patterns: Patterns,
    blocks: IntArray,
    weights: FloatArray,
    curves: ItemCurves,
    nodes: FloatArray,
    prior: FloatArray,
    expected: Expectations,
) -> float:
    """Add the E-step of these `blocks`, which have no guessing. Return their log-likelihood without Σ ν_x."""
    totals, log_likelihood = np.zeros(BLOCK_SIZE), 0.0
    for block in blocks:
        weight = weights[patterns.person_start[block] : patterns.person_start[block + 1]]
        items = patterns.item_index[patterns.item_start[block] : patterns.item_start[block + 1]]
        scores, shared = sum_block(patterns, block, curves, prior, totals)
        mass = np.zeros(len(nodes))
        part, means = _geometric_posteriors(totals[: len(weight)], weight, shared, nodes, mass)
        log_likelihood += part
        for j in range(len(items)):
            total, answers, answered = 0.0, scores[j * len(weight) :], expected.seen[items[j]]
            for p in range(len(weight)):
                total += means[p] * answers[p]
            expected.moment[items[j]] += total * patterns.score_unit[items[j]]
            for k in range(len(nodes)):
                answered[k] += mass[k]
        for k in range(len(nodes)):
            expected.everyone[k] += mass[k]
    return log_likelihood


@subroutine(fastmath=True)
def _partial_credit_terms(
    p: FloatArray, seen: FloatArray, nodes: FloatArray, gradient: FloatArray, band: FloatArray
) -> None:
    """Add a GPCM item's derivatives. `band[s, d]` is the information of the parameters s and s + d."""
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


@subroutine(fastmath=True)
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
    """Add a 3PL item's derivatives in a, ν and logit c."""
    for k in range(len(nodes)):
        n, r, theta, knows = seen[k], right[k], nodes[k], p[1, k]
        correct = c + (1 - c) * knows
        # `share` is e^η / (c + e^η), the derivative of the log odds of a correct answer in η.
        share = knows / correct
        by_guessing = (1 - share) * (1 - c)
        score = r * share - n * knows
        gradient[0] += score * theta
        gradient[1] -= score
        gradient[2] += r * by_guessing - (n - r) * c
        if not observed:
            r = n * correct
        curvature = n * knows * p[0, k] - r * share * (1 - share)
        cross = r * share * by_guessing
        band[0, 0] += curvature * theta * theta
        band[0, 1] -= curvature * theta
        band[0, 2] += cross * theta
        band[1, 0] += curvature
        band[1, 1] -= cross
        band[2, 0] += r * by_guessing * (c - share * (1 - c)) + (n - r) * c * (1 - c)


@subroutine
def _distribution_terms(
    nodes: FloatArray,
    mean: float,
    sd: float,
    prior: FloatArray,
    mass: FloatArray,
    observed: bool,
    gradient: FloatArray,
    band: FloatArray,
) -> None:
    """Derivatives in the mean and the log SD. They allow for the rescaling of the log `prior`'s weights."""
    total = first = second = 0.0
    for k in range(len(nodes)):
        z = (nodes[k] - mean) / sd
        total += mass[k]
        first += np.exp(prior[k]) * z
        second += np.exp(prior[k]) * z * z
    for k in range(len(nodes)):
        z, expected = (nodes[k] - mean) / sd, total * np.exp(prior[k])
        linear, square = (z - first) / sd, z * z - second
        gradient[0] += mass[k] * linear
        gradient[1] += mass[k] * square
        band[0, 0] += expected * linear * linear
        band[0, 1] += expected * linear * square + observed * 2 * mass[k] * linear
        band[1, 0] += expected * square * square + observed * 2 * (mass[k] - expected) * z * z


@kernel
def add_derivatives(
    counts: FloatArray,
    layout: ItemLayout,
    nodes: FloatArray,
    prior: FloatArray,
    params: FloatArray,
    curves: ItemCurves,
    expected: Expectations,
    observed: bool,
    gradient: FloatArray,
    band: FloatArray,
) -> float:
    """Fill the zeroed `gradient`, and `band` with the complete-data information. Return −Σ ν_x.

    That information is the expected one, which is never indefinite, unless `observed` is set. The sum is
    over the answers to the items without guessing.
    """
    (seen, right, moment, mass), value = expected, 0.0
    for i in range(len(layout.steps)):
        start, end = layout.first[i], layout.first[i + 1]
        item_gradient, item_band, p = gradient[start:end], band[start:end], curves.probability[i]
        if layout.guessing[i]:
            c = 1 / (1 + np.exp(-params[end - 1]))
            _guessing_terms(p, c, seen[i], right[i], nodes, observed, item_gradient, item_band)
        elif end > start:
            item_gradient[0] = moment[i]
            for m in range(1, end - start):
                item_gradient[m] = -counts[i, m]
                value -= counts[i, m] * params[start + m]
            _partial_credit_terms(p, seen[i], nodes, item_gradient, item_band)
    _distribution_terms(
        nodes, params[-2], np.exp(params[-1]), prior, mass, observed, gradient[-2:], band[-2:]
    )
    return value


@kernel
def add_priors(
    layout: ItemLayout,
    params: FloatArray,
    carries_prior: BoolArray,
    priors: GuessingPriors,
    gradient: FloatArray,
    band: FloatArray,
) -> float:
    """Add the 3PL's priors and the limits' penalty to the derivatives, and return their log density.

    A parameter that several cycles share `carries_prior` in the first alone, so that its prior counts once.
    """
    limits, value = np.zeros(len(params)), 0.0
    limits[-2], limits[-1] = np.inf, LOG_SD_LIMIT
    for i in range(len(layout.steps)):
        if layout.steps[i] == 0:
            continue
        first = layout.first[i]
        limits[first] = SLOPE_LIMIT
        for m in range(1, layout.steps[i] + 1):
            limits[first + m] = m * INTERCEPT_LIMIT
        if layout.guessing[i]:
            limits[first + 2] = GUESSING_LIMIT
            if carries_prior[first + 2]:
                c = 1 / (1 + np.exp(-params[first + 2]))
                value += (priors.alpha - 1) * np.log(c) + (priors.beta - 1) * np.log1p(-c)
                gradient[first + 2] += (priors.alpha - 1) * (1 - c) - (priors.beta - 1) * c
                band[first + 2, 0] += (priors.alpha + priors.beta - 2) * c * (1 - c)
            if carries_prior[first]:
                value -= priors.slope_precision * (params[first] - priors.slope_mean) ** 2 / 2
                gradient[first] -= priors.slope_precision * (params[first] - priors.slope_mean)
                band[first, 0] += priors.slope_precision
            if carries_prior[first + 1]:
                value -= priors.intercept_precision * params[first + 1] ** 2 / 2
                gradient[first + 1] -= priors.intercept_precision * params[first + 1]
                band[first + 1, 0] += priors.intercept_precision
    for s in range(len(params)):
        beyond = abs(params[s]) - limits[s]
        if beyond > 0:
            value -= beyond * beyond / 2
            gradient[s] -= beyond * np.sign(params[s])
            band[s, 0] += 1
    return value
