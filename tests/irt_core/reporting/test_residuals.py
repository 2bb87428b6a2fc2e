"""A group's own linking error."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special

from irt_core import estimate_population, estimate_trend, sampling
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses, Sample
from irt_core.options.population import PopulationOptions
from irt_core.reporting.estimates import estimate_cycle
from irt_core.reporting.residuals import unit_residuals
from support.population import figure

NODES = np.linspace(-5, 5, 101)
ITEMS = [f"I{i:02d}" for i in range(24)]
TESTLETS = {item: f"T{i // 3}" for i, item in enumerate(ITEMS)}
SLOPES, DIFFICULTIES = np.tile([0.9, 1.2, 1.5], 8), np.resize([-1, 0.3, 1, -0.4, 0], 24)
DIF = np.repeat([0.5, -0.3, 0.1, -0.5, 0.4, 0, -0.35, 0.15], 3)


def answers(rng, theta, dif):
    return (
        rng.random((len(theta), 24)) < special.expit(SLOPES * (theta[:, None] - DIFFICULTIES - dif))
    ).astype(np.int8)


def likelihoods(scores, kept=slice(None)):
    logits = (SLOPES * (NODES[:, None] - DIFFICULTIES))[:, kept]
    scores = scores[:, kept]
    return np.exp((scores == 1) @ special.log_expit(logits).T + (scores == 0) @ special.log_expit(-logits).T)


def fitted_moments(likelihood):
    """A group's mean and SD by marginal maximum likelihood."""

    def deviance(moments):
        return -np.log(
            likelihood @ np.exp(-(((NODES - moments[0]) / moments[1]) ** 2) / 2) / moments[1]
        ).mean()

    return optimize.minimize(deviance, [0, 1], tol=1e-7).x


@pytest.fixture(scope="module", params=["complete", "booklets"])
def one_cycle(request):
    """Two groups, with DIF in the first. Plausible values come from each group's exact posteriors."""
    rng, group = np.random.default_rng(1), np.repeat([0, 1], 3000)
    scores = answers(rng, rng.normal(0.5 * group - 0.25), np.outer(group == 0, DIF))
    if request.param == "booklets":
        scores[np.repeat(rng.random((6000, 8)).argsort(axis=1) < 4, 3, axis=1)] = -1
    values = np.empty((6000, 4))
    for g in (0, 1):
        likelihood = likelihoods(scores[group == g])
        mean, sd = fitted_moments(likelihood)
        cumulative = np.cumsum(likelihood * np.exp(-(((NODES - mean) / sd) ** 2) / 2), axis=1)
        below = cumulative[:, None] < cumulative[:, None, -1:] * rng.random((3000, 4, 1))
        values[group == g] = NODES[below.sum(axis=2)]
    sample = Sample(Responses(tuple(ITEMS), scores, np.ones(24, int)), sampling.independent(np.ones(6000)))
    stacked = np.column_stack([SLOPES, DIFFICULTIES, np.zeros((24, 2))])
    parameters = ItemParameters.from_stacked(["1"], ITEMS, stacked[None])
    return sample, group, values, unit_residuals(sample, parameters, "1", values, TESTLETS)


def gap_shifts(sample, group, values, residuals):
    options = PopulationOptions.of(percentiles=[], gaps=["mean", "sd"])
    groups = pl.DataFrame({"g": group})
    estimates = estimate_cycle(
        values, sample.design, groups, None, None, None, [], options, residuals=residuals
    )
    return (estimates.relative.contrasts @ estimates.relative.unit_shifts)[-2:]


def test_a_gap_s_shifts_are_those_of_refitting_without_each_testlet(one_cycle):
    sample, group, _, _ = one_cycle

    def gaps(kept):
        first, second = (
            fitted_moments(likelihoods(sample.responses.scores[group == g], kept)) for g in (0, 1)
        )
        return first - second

    refitted = np.array([gaps(np.arange(24) // 3 != unit) for unit in range(8)]) - gaps(slice(None))
    expected, shifts = np.sqrt(7 / 8) * refitted.T, gap_shifts(*one_cycle)
    assert np.linalg.norm(expected[0]) > 0.1
    assert np.linalg.norm(shifts[0] - expected[0]) < 0.12 * np.linalg.norm(expected[0])
    assert np.linalg.norm(shifts[1] - expected[1]) < 0.02


def test_lasting_dif_enters_a_gap_s_change_only_through_the_replaced_testlets():
    rng, group = np.random.default_rng(2), np.tile([0, 1], 2000)
    scores = [answers(rng, rng.normal(size=4000), np.outer(group == 0, DIF)) for _ in range(2)]
    data = {str(t): pl.DataFrame(cycle, ITEMS, orient="row") for t, cycle in enumerate(scores)}

    def linking_error(data):
        trend = estimate_trend(data, model="2pl", testlets=TESTLETS)
        changes = estimate_population(trend, [{"g": group}] * 2, percentiles=[]).changes
        return figure(changes, "mean", "0", "1")["linking_error"]

    assert linking_error(data) < 0.02
    # Each cycle has 6 testlets, of which 4 are common. The jackknife of the planted DIF:
    first, second = np.pad(DIF[:18:3] - DIF[:18].mean(), (0, 2)), np.pad(DIF[6::3] - DIF[6:].mean(), (2, 0))
    expected = np.linalg.norm(second - first) / np.sqrt(6 * 5)
    replaced = {"0": data["0"].select(ITEMS[:18]), "1": data["1"].select(ITEMS[6:])}
    assert linking_error(replaced) == pytest.approx(expected, rel=0.2)
