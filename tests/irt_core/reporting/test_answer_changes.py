"""The changes of a question's figures, with their linking errors."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from irt_core import estimate_population, estimate_trend, sim_trend_data
from irt_core.options.question import QuestionOptions
from irt_core.reporting.analysis import Answer, cycle_estimates, cycle_tables
from irt_core.reporting.change_errors import VariableTrend
from irt_core.reporting.formulas import Question
from irt_core.reporting.questions import Categories
from irt_core.reporting.residuals import unit_residuals
from irt_core.reporting.sample_data import SampleData
from support.population import figure

ERRORS = ["estimate", "standard_error", "linking_error", "degrees_of_freedom"]


@pytest.fixture(scope="module")
def cycles():
    """Testlets drift, and in the second cycle two of them become harder for the group a."""
    drift = {"testlet_size": 2, "testlet_sd": 0.25, "dif": "random", "dif_par": "a", "dif_pct": 1}
    data = sim_trend_data(2, 1500, 16, overlap=1, school_size=25, gap=0.6, seed=1, **drift)
    is_a, rng = pl.col("subgroup") == "a", np.random.default_rng(1)
    fails = data.groups["2"].select(is_a).to_series() & pl.Series(rng.random(1500) < 0.3)
    scores = {"1": data["1"], "2": data["2"].with_columns(pl.nth(0, 1, 2, 3) * ~fails)}
    trend = estimate_trend(scores, model="2pl", link="mgm", designs=data.designs, testlets=data.testlets)
    population, samples = estimate_population(trend, data.groups, mean=500, sd=100), {}
    for t, (cycle, values) in enumerate(population.plausible_values.items()):
        abilities = ((values - 500) / 100 - trend.shift[t]) / trend.stretch[t]
        residuals = unit_residuals(trend.samples[cycle], trend.parameters, cycle, abilities, data.testlets)
        frame = data.groups[cycle].with_columns(index=values.mean(axis=1) / 100 + rng.normal(size=1500))
        samples[cycle] = SampleData(
            frame, {"math": values.T}, data.designs[cycle], residuals={"math": residuals}
        )
    return trend, population, samples


def ask(cycles, question, by=(), with_residuals=True, **options):
    trend, _, samples = cycles
    samples = (
        samples if with_residuals else {cycle: replace(data, residuals={}) for cycle, data in samples.items()}
    )
    parsed = Question.parse(question, by, ["math", "subgroup", "index"])
    trends, settings = [VariableTrend(trend.groups, trend.errors, 100)], QuestionOptions.of(**options)
    estimates = cycle_estimates(
        parsed, Categories.of(parsed, list(samples.values())), samples, ["math"], settings
    )
    return Answer(question, *cycle_tables(parsed.kind, estimates, trends, settings))


def errors(row):
    return [row[name] for name in ERRORS]


def test_a_gap_s_change_is_the_view_s_also_as_a_slope(cycles):
    expected = figure(cycles[1].changes, "mean", "a", "b")
    assert expected["linking_error"] > expected["standard_error"] / 2
    gap = ask(cycles, "math", ["subgroup"], differences="subgroup").changes.drop_nulls("versus_subgroup")
    assert errors(gap.row(0, named=True)) == pytest.approx(errors(expected), rel=0.01)
    slope = ask(cycles, "math ~ C(subgroup, 'b')").changes.row(1, named=True)
    assert errors(slope) == pytest.approx(errors(gap.row(0, named=True)), rel=1e-4)


def test_the_link_s_scale_reaches_a_slope_in_proportion_and_cancels_from_a_correlation(cycles):
    sd, change = figure(cycles[1].estimates, "sd", cycle="2"), figure(cycles[1].changes, "sd")
    assert change["linking_error"] > 1
    for question, term in (("math ~ index", "index"), ("index ~ math", "math")):
        answer = ask(cycles, question, with_residuals=False)
        slope, linking = (
            answer.table.filter(term=term)["estimate"][1],
            answer.changes.filter(term=term)["linking_error"][0],
        )
        # A slope on plausible values is a reciprocal, whose central difference is 4% too steep.
        slope *= 1 / (1 - 0.2**2) if term == "math" else 1
        assert linking == pytest.approx(slope * change["linking_error"] / sd["estimate"], rel=0.05)
    assert ask(cycles, "cor(math, index)", with_residuals=False).changes["linking_error"][0] < 1e-9


def test_the_log_odds_of_a_level_have_the_errors_of_its_share(cycles):
    shares = ask(cycles, "math", levels=[500])
    share = shares.table.filter(term="share_at_or_above_500")["estimate"][1]
    change = shares.changes.filter(term="share_at_or_above_500").row(0, named=True)
    odds = ask(cycles, "logit(math >= 500) ~ 1").changes.row(0, named=True)
    assert odds["linking_error"] == pytest.approx(change["linking_error"] / (share * (1 - share)), rel=0.1)


def test_an_observed_figure_has_no_linking_error_and_groups_of_plausible_values_an_unknown_one(cycles):
    answer = ask(cycles, "index")
    assert answer.changes["linking_error"][0] == 0
    assert answer.changes["standard_error"][0] == pytest.approx(np.hypot(*answer.table["standard_error"]))
    unknown = ask(cycles, "index", ["math >= 500"]).changes
    assert unknown["linking_error", "lower", "reason_code"].unique().rows() == [
        (None, None, "no_linking_error")
    ]
