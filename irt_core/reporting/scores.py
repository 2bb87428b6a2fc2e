"""Person scores, with the item parameters taken as known."""

from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.compiled import kernel
from irt_core._base.errors import IrtError
from irt_core.calibration.calibrate import Calibration
from irt_core.data.frames import ByGroup, by_group, to_responses
from irt_core.data.item_response import category_probabilities
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.engine import kernels
from irt_core.engine.cycle_data import most_information, normal_grid
from irt_core.engine.parameterization import to_parameters
from irt_core.engine.patterns import Patterns, blocks, find_patterns
from irt_core.engine.posterior import aligned, person_posteriors
from irt_core.options.validation import checked

if TYPE_CHECKING:
    from irt_core.linking.link import Link
    from irt_core.trend.result import Trend

WLE_REACH = 20  # of the search, in SDs of the population
MOST_WLE_NODES = 2001
STENCIL = 8  # the nodes through which Warm's equation is interpolated


def person_scores(
    x: "Calibration | Trend", method: str = "eap", *, link: "Link | None" = None, data: ByGroup | None = None
) -> pl.DataFrame:
    """One row for each input row: group, person (the row, from 1), estimate and standard_error.

    A `Calibration` gives scores on its own scale or, with its `link`, on the linked one; a `Trend` gives
    them on the trend's scale. `data` scores other persons of some of the groups. A person without an
    answer gets nulls. `method` is "eap", or "wle" for Warm's weighted likelihood estimate.
    """
    if isinstance(x, Calibration):
        mean, sd = x.fitted.moments(x.fitted.population_places, x.fitted.params)
        if link is not None and link.groups != x.groups:
            raise IrtError(
                "The link has other groups than the calibration. Pass the link of this calibration."
            )
        shift, stretch = (0 * mean, 0 * sd + 1) if link is None else (link.mu, link.sigma)
    elif not hasattr(x, "own_mean"):
        raise IrtError("person_scores takes a calibration, or the trend of one population.")
    elif link is not None:
        raise IrtError("A trend is linked already. Pass a link only with a calibration.")
    else:
        mean, sd, shift, stretch = x.own_mean, x.own_sd, x.shift, x.stretch
    if data is None:
        persons = {name: x.samples[name].scoring or x.samples[name].responses for name in x.groups}
    else:
        persons = {name: to_responses(name, table) for name, table in by_group(data, "data").items()}
    tables = []
    for name, responses in persons.items():
        if name not in x.groups:
            raise IrtError(f"data has the group {name}, which is not among {', '.join(x.groups)}.")
        if unknown := sorted(set(responses.items) - set(x.parameters.items)):
            raise IrtError(f"data has the column {unknown[0]} in group {name}, which is no calibrated item.")
        g = x.groups.index(name)
        estimate, error = score_persons(responses, x.parameters, name, mean[g], sd[g], method)
        columns = {"estimate": shift[g] + stretch[g] * estimate, "standard_error": stretch[g] * error}
        table = pl.DataFrame({"person": np.arange(len(estimate)) + 1, **columns}, nan_to_null=True)
        tables.append(table.select(pl.lit(name).alias("group"), pl.all()))
    return pl.concat(tables)


def score_persons(
    responses: Responses, parameters: ItemParameters, cycle: str, mean: float, sd: float, method: str = "eap"
) -> tuple[FloatArray, FloatArray]:
    """Estimates and standard errors on the parameters' scale; NaN without an answer to a calibrated item."""
    estimator = _eap if checked("method", method, Literal["eap", "wle"]) == "eap" else _wle
    out = np.full((2, len(responses.scores)), np.nan)
    calibrated = np.flatnonzero(aligned(responses, parameters, cycle)[0].steps)
    if len(calibrated):
        responses = responses if len(calibrated) == len(responses.items) else responses.take(items=calibrated)
        patterns = find_patterns(responses)
        out[:, patterns.rows] = estimator(patterns, *aligned(responses, parameters, cycle), mean, sd)
    return out[0], out[1]


def _eap(
    patterns: Patterns, layout: kernels.ItemLayout, params: FloatArray, mean: float, sd: float
) -> FloatArray:
    """(2, persons): posterior means and SDs under a normal prior."""
    information = most_information(patterns, layout, params, normal_grid(mean, sd))
    # Wider than the calibration's grid, since a single posterior can lie in the population's tail.
    nodes = normal_grid(mean, 1.5 * sd, min(0.2 * sd, 0.7 * (information + sd**-2) ** -0.5))
    prior = np.exp(kernels.log_prior(nodes, mean, np.log(sd), 0 * nodes))
    out = np.empty((2, len(patterns.rows)))
    for persons, posterior in person_posteriors(patterns, layout, params, nodes, prior):
        out[0, persons] = centre = posterior @ nodes
        out[1, persons] = np.sqrt((posterior * (nodes - centre[:, None]) ** 2).sum(axis=1))
    return out


def _wle(
    patterns: Patterns, layout: kernels.ItemLayout, params: FloatArray, mean: float, sd: float
) -> FloatArray:
    """(2, persons): Warm's (1989) weighted likelihood estimates and their standard errors.

    The terms of his equation are smooth, so they are tabulated once and interpolated. The spacing keeps
    the error of an estimate near 1e-7.
    """
    items = to_parameters(layout, params)
    spacing = min(sd / 4, 0.3 / max(np.abs(items[:, 0] * layout.steps).max(), 1e-6))
    n_nodes = min(int(2 * WLE_REACH * sd / spacing) + 1, MOST_WLE_NODES)
    nodes = mean + sd * np.linspace(-WLE_REACH, WLE_REACH, n_nodes)
    terms, per_point = _warm_terms(items, nodes)
    out = np.empty((2, len(patterns.rows)))
    for persons, answered, scores in blocks(patterns):
        # Without guessing a point adds the slope, whatever θ is.
        gains = per_point[answered] if layout.guessing[answered].any() else items[answered, :1]
        totals, summed = scores.astype(float).T @ gains, _sum_terms(terms, answered)
        shared = summed[0] + summed[2] / (2 * summed[1] + 1e-300)
        # Before `low` a person's equation is positive throughout, and from `high` on it nowhere is.
        low = np.searchsorted(-np.minimum.accumulate(shared), totals.min(axis=1))
        high = np.searchsorted(-np.maximum.accumulate(shared[::-1])[::-1], totals.max(axis=1))
        out[:, persons] = _solve_warm(totals, summed, shared, nodes, low, high)
    return out


def _warm_terms(items: FloatArray, nodes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Tabulate each item's terms of Warm's equation.

    Return (n_items, 3, n_nodes): the derivative of log P(X = 0 | θ), the information I = Σ P′²/P and
    J = Σ P′P″/P; and (n_items, n_nodes): what each point of the score adds to that derivative.
    """
    a, c = items[:, :1], items[:, 2:3]
    unguessed = items.copy()
    unguessed[:, 2] = 0
    p = category_probabilities(unguessed, nodes)
    scores = np.arange(p.shape[1])
    expected = scores @ p
    deviations = a[:, None] * (scores[:, None] - expected[:, None])
    # Guessing scales I and J by the share of right answers that are not guessed.
    share = np.where(c > 0, p[:, 1] / np.where(c > 0, c + (1 - c) * p[:, 1], 1), 1.0)
    information = p * deviations * deviations
    terms = [
        -a * expected,
        share * (1 - c) * information.sum(axis=1),
        share * (1 - c) * (information * deviations).sum(axis=1),
    ]
    return np.stack(terms, axis=1), a * share


@kernel(fastmath=True)
def _sum_terms(terms: FloatArray, items: IntArray) -> FloatArray:
    total = np.zeros(terms.shape[1:])
    for i in items:
        for term in range(len(total)):
            for k in range(terms.shape[2]):
                total[term, k] += terms[i, term, k]
    return total


@kernel
def _solve_warm(
    totals: FloatArray,
    terms: FloatArray,
    shared: FloatArray,
    nodes: FloatArray,
    low: IntArray,
    high: IntArray,
) -> FloatArray:
    """(2, persons): the root of totals + `shared`, which is terms[0] + J / (2 I), and 1 / √I there.

    `totals` is (persons, n_nodes), or (persons, 1) where it does not depend on θ. Guessing can give several
    roots: take the one at which the equation's integral, the weighted log-likelihood, is highest.
    """
    out, n_nodes, stride = np.full((2, len(totals)), np.nan), len(nodes), int(totals.shape[1] > 1)
    barycentric = np.ones(STENCIL)
    for j in range(1, STENCIL):
        barycentric[j] = -barycentric[j - 1] * (STENCIL - j) / j
    for p in range(len(totals)):
        total = totals[p]
        node, integral, highest, before = -1, 0.0, -np.inf, 0.0
        for k in range(max(low[p] - 1, 0), min(high[p] + 1, n_nodes)):
            value = shared[k] + total[k * stride]
            if before > 0 and value <= 0 and integral > highest:
                node, highest = k - 1, integral
            integral += value
            before = value
        if node < 0:
            continue
        first = min(max(node + 1 - STENCIL // 2, 0), n_nodes - STENCIL)
        # Regula falsi in the Illinois form, in units of the spacing. It keeps the root bracketed.
        other, at_other = float(node), shared[node] + total[node * stride]
        place, value, information = node + 1.0, shared[node + 1] + total[(node + 1) * stride], 0.0
        for _ in range(100):
            last, at_last = place, value
            place = last - at_last * (last - other) / (at_last - at_other)
            norm = score = information = skew = 0.0
            for k in range(first, first + STENCIL):
                weight = barycentric[k - first] / (place - k + 1e-30)
                norm += weight
                score += weight * (terms[0, k] + total[k * stride])
                information += weight * terms[1, k]
                skew += weight * terms[2, k]
            value, information = score / norm + skew / (2 * information), information / norm
            if abs(value) < 1e-9 * information:
                break
            other, at_other = (last, at_last) if value * at_last < 0 else (other, at_other / 2)
        out[0, p], out[1, p] = nodes[0] + place * (nodes[1] - nodes[0]), information**-0.5
    return out
