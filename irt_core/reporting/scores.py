"""Person scores, with the item parameters taken as known."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numba import njit

from irt_core._base.arrays import FloatArray, IntArray, ScoreArray
from irt_core._base.errors import IrtError
from irt_core.data.frames import ByGroup, by_group, to_responses
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.engine import kernels
from irt_core.engine.cycle_data import normal_grid
from irt_core.engine.patterns import blocks, find_patterns
from irt_core.engine.posterior import aligned
from irt_core.options.checking import choice

if TYPE_CHECKING:
    from irt_core.calibration.calibrate import Calibration
    from irt_core.linking.link import Link
    from irt_core.trend.result import Trend


def person_scores(
    x: "Calibration | Trend", method: str = "eap", *, link: "Link | None" = None, data: ByGroup | None = None
) -> pl.DataFrame:
    """One row for each input row: group, person (the row, from 1), estimate and standard_error.

    A `Calibration` gives scores on its own scale or, with its `link`, on the linked one; a `Trend` gives
    them on the trend's scale. `data` scores other persons of some of the groups. A person without an
    answer gets nulls. `method` is "eap", or "wle" for Warm's weighted likelihood estimate.
    """
    from irt_core.calibration.calibrate import Calibration

    if isinstance(x, Calibration):
        mean, sd = x.fitted.moments(x.fitted.population_places, x.fitted.params)
        if link is not None and link.groups != x.groups:
            raise IrtError(
                "The link has other groups than the calibration. Pass the link of this calibration."
            )
        shift, stretch = (0 * mean, 0 * sd + 1) if link is None else (link.mu, link.sigma)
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
        for item in sorted(set(responses.items) - set(x.parameters.items)):
            raise IrtError(f"data has the column {item} in group {name}, which is no calibrated item.")
        g = x.groups.index(name)
        estimate, error = score_persons(responses, x.parameters, name, mean[g], sd[g], method)
        columns = {"estimate": shift[g] + stretch[g] * estimate, "standard_error": stretch[g] * error}
        table = pl.DataFrame({"person": np.arange(len(estimate)) + 1, **columns}, nan_to_null=True)
        tables.append(table.select(pl.lit(name).alias("group"), pl.all()))
    return pl.concat(tables)


def score_persons(
    responses: Responses, parameters: ItemParameters, group: str, mean: float, sd: float, method: str = "eap"
) -> tuple[FloatArray, FloatArray]:
    """Estimates and standard errors on the parameters' scale; NaN without an answer to a calibrated item."""
    choice("method", method, ("eap", "wle"))
    layout, params = aligned(responses, parameters, group)
    patterns = find_patterns(np.where(layout.steps > 0, responses.scores, np.int8(-1)))
    information = kernels.most_information(patterns, layout, params, normal_grid(mean, sd))
    # Wider than the calibration's grid, since a single posterior can lie in the population's tail.
    nodes = normal_grid(mean, 1.5 * sd, min(0.2 * sd, 0.7 * (information + sd**-2) ** -0.5))
    curves, prior = kernels.item_curves(layout, params, nodes), kernels.log_prior(nodes, mean, np.log(sd))
    search = mean + sd * np.linspace(-20, 20, 161)
    terms = _warm_table(layout, params, search) if method == "wle" else np.empty((0, 0, 0))
    out = np.full((2, len(responses.scores)), np.nan)
    for block, (persons, items, scores) in enumerate(blocks(patterns)):
        rows = patterns.rows[persons]
        if method == "eap":
            posterior = kernels.block_log_likelihoods(patterns, block, layout, curves, nodes, prior)
            kernels.normalise(posterior)
            out[0, rows] = centre = posterior @ nodes
            out[1, rows] = np.sqrt((posterior * (nodes - centre[:, None]) ** 2).sum(axis=1))
        else:
            out[:, rows] = _warm(layout, params, items, scores, search, terms)
    return out[0], out[1]


@njit(cache=True, nogil=True)
def _warm_terms(layout: kernels.Layout, params: FloatArray, i: int, theta: float, out: FloatArray) -> None:
    """Fill `out` with the item's information I, Warm's J = Σ P′P″/P, and each score's log-derivative."""
    first, steps = layout.first[i], layout.steps[i]
    a, p = params[first], out[2 : steps + 3]
    p[0] = 0.0
    for m in range(1, steps + 1):
        p[m] = m * a * theta - params[first + m]
    top, total, mean = p.max(), 0.0, 0.0
    for m in range(steps + 1):
        p[m] = np.exp(p[m] - top)
        total += p[m]
        mean += m * p[m]
    mean /= total
    if layout.guessing[i]:
        c, fails = 1 / (1 + np.exp(-params[first + 2])), p[0] / total
        p[0], p[1] = -a * mean, a * (1 - c) * mean * fails / (c + (1 - c) * mean)
        out[0] = -p[0] * p[1]
        out[1] = out[0] * a * (fails - mean)
        return
    out[0] = out[1] = 0.0
    for m in range(steps + 1):
        chance, p[m] = p[m] / total, a * (m - mean)
        out[0] += chance * p[m] ** 2
        out[1] += chance * p[m] ** 3


@njit(cache=True, nogil=True)
def _warm_table(layout: kernels.Layout, params: FloatArray, nodes: FloatArray) -> FloatArray:
    table = np.zeros((len(layout.steps), len(nodes), layout.steps.max() + 3))
    for i in range(len(layout.steps)):
        for k in range(len(nodes) if layout.steps[i] else 0):
            _warm_terms(layout, params, i, nodes[k], table[i, k])
    return np.ascontiguousarray(table.transpose(0, 2, 1))


@njit(cache=True, nogil=True)
def _warm(
    layout: kernels.Layout,
    params: FloatArray,
    items: IntArray,
    scores: ScoreArray,
    nodes: FloatArray,
    table: FloatArray,
) -> FloatArray:
    """Solve Σ log-derivative + J / (2 I) = 0 within a bracket, so that the search cannot oscillate.

    Guessing can give several roots: take the one at which the equation's integral is highest.
    """
    out, terms = np.full((2, scores.shape[1]), np.nan), np.empty(table.shape[1])
    correction = table[items, 1].sum(axis=0) / (2 * table[items, 0].sum(axis=0) + 1e-300)
    for p in range(scores.shape[1]):
        equation = correction.copy()
        for j in range(len(items)):
            equation += table[items[j], 2 + scores[j, p]]
        integral = np.cumsum(equation)
        falls = np.flatnonzero((equation[:-1] > 0) & (equation[1:] <= 0))
        if not len(falls):
            continue
        k = falls[integral[falls].argmax()]
        kept, at_kept, theta, value = nodes[k], equation[k], nodes[k + 1], equation[k + 1]
        for _ in range(100):  # regula falsi, in the Illinois form
            last, at_last = theta, value
            theta = last - at_last * (last - kept) / (at_last - at_kept)
            information = third = value = 0.0
            for j in range(len(items)):
                _warm_terms(layout, params, items[j], theta, terms)
                information += terms[0]
                third += terms[1]
                value += terms[2 + scores[j, p]]
            value += third / (2 * information)
            if abs(value) < 1e-9 * information:
                break
            kept, at_kept = (last, at_last) if value * at_last < 0 else (kept, at_kept / 2)
        out[0, p], out[1, p] = theta, information**-0.5
    return out
