"""How items fit their calibrated curves: in all, between groups, and by their position on a form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from irt_core._base.arrays import FloatArray, Frozen, IntArray, ScoreArray
from irt_core._base.compiled import kernel
from irt_core.data.item_response import category_probabilities
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.engine.posterior import person_likelihoods

NODES = np.linspace(-5, 5, 41)  # in SDs of the cycle's population
MOST_INTERVALS = 10  # of an observed curve


@dataclass(frozen=True, eq=False)
class FittedCycle(Frozen):
    """A cycle's scores beside the model, on NODES. Items without parameters have NaN curves."""

    responses: Responses
    weights: FloatArray  # (n_persons,)
    likelihoods: FloatArray  # (n_persons, n_nodes)
    probabilities: FloatArray  # (n_items, most scores, n_nodes)
    slopes: FloatArray  # (n_items,): logits per SD of the population

    @property
    def calibrated(self) -> np.ndarray:
        return ~np.isnan(self.slopes)


def fitted_cycle(
    responses: Responses, weights: FloatArray, parameters: ItemParameters, cycle: str, mean: float, sd: float
) -> FittedCycle:
    """`mean` and `sd` are those of the population, on the scale of the cycle's `parameters`."""
    theta, row = mean + sd * NODES, parameters.groups.index(cycle)
    likelihoods = person_likelihoods(responses, parameters, cycle, theta)
    place = {item: i for i, item in enumerate(parameters.items) if parameters.present[row, i]}
    known = np.array([item in place for item in responses.items])
    stacked = parameters.stacked[row, [place[item] for item in responses.items if item in place]]
    n_scores = max(int(responses.max_scores.max()) + 1, stacked.shape[1] - 2)
    probabilities = np.full((len(known), n_scores, len(NODES)), np.nan)
    probabilities[known] = 0
    probabilities[known, : stacked.shape[1] - 2] = category_probabilities(stacked, theta)
    slopes = np.full(len(known), np.nan)
    slopes[known] = stacked[:, 0] * sd
    return FittedCycle(responses, weights, likelihoods, probabilities, slopes)


def item_fit(fitted: FittedCycle, fewest_persons: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each item's RMSD and MD, and its observed and modelled curves.

    With the posteriors h, the observed curve is O_k(θ) = Σ w·h(θ)·[x = k] / Σ w·h(θ). For a top score K,
    RMSD = √(Σ_θ f Σ_k (O_k − P_k)² / (K + 1)) and MD = Σ_θ f Σ_k k·(O_k − P_k) / K. f is the distribution of
    those who have the item, so that a routed item is judged where it was given. The curves have intervals of
    equal weight, each with at least `fewest_persons`.
    """
    responses, probabilities = fitted.responses, fitted.probabilities

    def expected_counts(scores: ScoreArray) -> FloatArray:
        return _expected_counts(
            scores, fitted.weights, fitted.likelihoods, _normal(0, 1), probabilities.shape[1]
        )

    counts = expected_counts(responses.scores)
    if responses.omitted is not None and responses.fractions is not None:
        credit = expected_counts(responses.omitted.astype(np.int8) - 1)[:, 0] * responses.fractions[:, None]
        counts[:, 0] -= credit
        counts[:, 1] += credit
    n_persons = np.count_nonzero(responses.scores >= 0, axis=0)
    totals = counts.sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        density = totals / totals.sum(axis=2, keepdims=True)
    residuals = counts / np.maximum(totals, 1e-300) - probabilities
    names, top = pl.Series(responses.items, dtype=pl.String), responses.max_scores
    fit = {
        "item": names,
        "n_persons": n_persons,
        "rmsd": np.sqrt((density * residuals**2).sum(axis=(1, 2)) / (top + 1)),
        "md": (density * residuals).sum(axis=2) @ np.arange(counts.shape[1]) / top,
    }
    rows = []
    for i in np.flatnonzero(fitted.calibrated & (totals.sum(axis=(1, 2)) > 0)):
        if n_intervals := min(MOST_INTERVALS, n_persons[i] // max(fewest_persons, 1)):
            shares = _interval_shares(density[i, 0], n_intervals)
            modelled = probabilities[i, 1 : top[i] + 1] @ shares
            observed = modelled + residuals[i, 1 : top[i] + 1] @ shares
            k, m = np.indices(modelled.shape).reshape(2, -1)
            columns = k + 1, m + 1, (NODES @ shares)[m], observed.ravel(), modelled.ravel()
            rows.append(np.array([np.full(len(k), i), *columns]))
    item, score, interval, ability, observed, modelled = np.hstack(rows) if rows else np.empty((6, 0))
    curves = {
        "item": names[item.astype(np.int64)],
        "score": score.astype(np.int64),
        "ability_interval": interval.astype(np.int64),
        "ability": ability,
        "observed": observed.clip(0, 1),
        "modelled": modelled.clip(0, 1),
    }
    return pl.DataFrame(fit, nan_to_null=True), pl.DataFrame(curves)


def score_residuals(
    fitted: FittedCycle, members: Sequence[IntArray]
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return each score less its posterior expectation, and its information about the item's logit.

    Both are (n_persons, n_items). −Σ w·residual / Σ w·information is one Newton step towards the shift of
    difficulty, in logits, that fits a set of persons. `members` divides all persons into groups. Each has
    its own normal distribution, so that a difference in ability does not pass for DIF.
    """
    priors, prior_of = np.empty((len(members), len(NODES))), np.zeros(len(fitted.weights), np.int64)
    for number, rows in enumerate(members):
        priors[number], prior_of[rows] = _fitted_prior(fitted.likelihoods[rows], fitted.weights[rows]), number
    expected = np.nan_to_num(np.arange(fitted.probabilities.shape[1]) @ fitted.probabilities)
    usable = np.abs(np.nan_to_num(fitted.slopes)) > 1e-3
    gradients = np.gradient(expected, NODES, axis=1) / np.where(usable, fitted.slopes, 1)[:, None]
    scores = fitted.responses.scores
    residuals, information, columns, starts = _residuals(
        scores, usable, fitted.likelihoods, priors, prior_of, expected, gradients - expected**2
    )
    omitted, fractions = fitted.responses.omitted, fitted.responses.fractions
    if omitted is not None and fractions is not None:
        residuals += omitted[(scores >= 0) & usable] * fractions[columns]
    return (
        sparse.csr_array((residuals, columns, starts), shape=scores.shape),
        sparse.csr_array((information, columns, starts), shape=scores.shape),
    )


def _normal(mean: float, sd: float) -> FloatArray:
    density = np.exp(-0.5 * ((NODES - mean) / sd) ** 2)
    return np.asarray(density / density.sum())


def _fitted_prior(likelihoods: FloatArray, weights: FloatArray) -> FloatArray:
    """The normal distribution on NODES that fits these persons, by EM."""
    mean, sd = 0.0, 1.0
    for _ in range(200 if weights.any() else 0):
        prior = _normal(mean, sd)
        posterior = (
            prior * ((weights / np.maximum(likelihoods @ prior, 1e-300)) @ likelihoods) / weights.sum()
        )
        previous, mean = (mean, sd), float(posterior @ NODES)
        sd = max(float(np.sqrt(posterior @ (NODES - mean) ** 2)), 0.25)  # the grid's spacing
        if max(abs(mean - previous[0]), abs(sd - previous[1])) <= 1e-4:
            break
    return _normal(mean, sd)


def _interval_shares(density: FloatArray, n_intervals: int) -> FloatArray:
    """(n_nodes, n_intervals): each node's share of each interval, where the intervals have equal mass."""
    below = np.concatenate([[0], np.cumsum(density)])[:, None] * n_intervals - np.arange(n_intervals)
    return np.diff(below.clip(0, 1), axis=0)


@kernel(fastmath=True)
def _expected_counts(
    scores: ScoreArray, weights: FloatArray, likelihoods: FloatArray, prior: FloatArray, n_scores: int
) -> FloatArray:
    """(n_items, n_scores, n_nodes): the sums of the weighted posteriors."""
    counts, posterior = np.zeros((scores.shape[1], n_scores, len(prior))), np.empty(len(prior))
    for p in range(len(scores)):
        total = 1e-300
        for q in range(len(prior)):
            total += likelihoods[p, q] * prior[q]
        for q in range(len(prior)):
            posterior[q] = likelihoods[p, q] * prior[q] * (weights[p] / total)
        for i in range(scores.shape[1]):
            if scores[p, i] >= 0:
                target = counts[i, scores[p, i]]
                for q in range(len(prior)):
                    target[q] += posterior[q]
    return counts


@kernel(fastmath=True)
def _residuals(
    scores: ScoreArray,
    usable: np.ndarray,
    likelihoods: FloatArray,
    priors: FloatArray,
    prior_of: IntArray,
    expected: FloatArray,
    curvature: FloatArray,
) -> tuple[FloatArray, FloatArray, np.ndarray, np.ndarray]:
    """The arrays of two CSR matrices. `curvature` is dE/dlogit − E², for the information of Louis (1982)."""
    starts = np.zeros(len(scores) + 1, np.int32)
    for p in range(len(scores)):
        n = 0
        for i in range(scores.shape[1]):
            n += scores[p, i] >= 0 and usable[i]
        starts[p + 1] = starts[p] + n
    residuals, information, columns = (
        np.empty(starts[-1]),
        np.empty(starts[-1]),
        np.empty(starts[-1], np.int32),
    )
    posterior = np.empty(priors.shape[1])
    for p in range(len(scores)):
        total, cell = 1e-300, starts[p]
        for q in range(len(posterior)):
            posterior[q] = likelihoods[p, q] * priors[prior_of[p], q]
            total += posterior[q]
        for i in range(scores.shape[1]):
            if scores[p, i] >= 0 and usable[i]:
                mean = second = 0.0
                for q in range(len(posterior)):
                    mean += posterior[q] * expected[i, q]
                    second += posterior[q] * curvature[i, q]
                mean /= total
                residuals[cell], information[cell], columns[cell] = (
                    scores[p, i] - mean,
                    second / total + mean**2,
                    i,
                )
                cell += 1
    return residuals, information, columns, starts
