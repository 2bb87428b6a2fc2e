from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import ndtr

from irt_core import IrtError, estimate_population, estimate_trend, sampling, sim_trend_data
from irt_core.reporting.changes import population_tables
from support.population import LEVELS, estimated, figure, plainly

SCALE = {"mean": 500, "sd": 100, "levels": LEVELS}
ERRORS = ["standard_error", "linking_error", "total_error", "degrees_of_freedom", "p_value"]


@pytest.fixture(scope="module")
def data():
    drift = {
        "overlap": 1,
        "testlet_size": 2,
        "testlet_sd": 0.25,
        "dif": "random",
        "dif_par": "a",
        "dif_pct": 1,
    }
    return sim_trend_data(3, 1200, 16, school_size=25, weight_sd=0.3, gap=[0.3, 0.5, 0.8], seed=1, **drift)


@pytest.fixture(scope="module")
def trend(data):
    return estimate_trend(data, designs=data.designs, testlets=data.testlets, ref="2", link="mgm")


@pytest.fixture(scope="module")
def result(data, trend):
    return estimate_population(trend, data.groups, **SCALE)


def test_the_population_s_mean_and_sd_and_their_changes_are_the_trend_s(trend, result):
    for row in trend.table.to_dicts():
        assert figure(result.estimates, cycle=row["group"])["estimate"] == 500 + 100 * row["mean"]
        assert figure(result.estimates, "sd", cycle=row["group"])["estimate"] == 100 * row["sd"]
    for row in trend.changes.to_dicts():
        ours = figure(
            result.changes, row["statistic"], from_cycle=row["from_group"], to_cycle=row["to_group"]
        )
        assert ours["estimate"] == pytest.approx(100 * row["change"])
        assert [ours[name] for name in ERRORS] == pytest.approx(
            [row[name] * (100 if name.endswith("error") else 1) for name in ERRORS], rel=1e-6
        )


def test_the_plausible_values_reproduce_the_estimates(data, result):
    girls = (data.persons["3"]["subgroup"] == "a").to_numpy()
    values, weights = result.plausible_values["3"][girls], data.designs["3"].weights[girls]
    for statistic in ("mean", "sd", "share_at_420"):
        again = np.mean([plainly(statistic, draw, weights) for draw in values.T])
        assert figure(result.estimates, statistic, "a", cycle="3")["estimate"] == pytest.approx(again)


def with_the_common_link_alone(data, trend):
    """The changes without the groups' own linking errors."""
    values = estimate_population(trend, data.groups, **SCALE).plausible_values
    cycles = {
        name: estimated(values[name], data.designs[name], data.groups[name], mean=None, sd=None)
        for name in values
    }
    return population_tables(cycles, trend.errors, 100)[1]


def test_a_change_of_scale_reaches_a_gap_in_proportion_to_its_size(data, trend, result):
    changes = with_the_common_link_alone(data, trend)
    pair = {"from_cycle": "2", "to_cycle": "3"}
    gap, sd = figure(result.estimates, "mean", "a", "b", cycle="3"), figure(result.estimates, "sd", cycle="3")
    expected = figure(result.changes, "sd", **pair)["linking_error"] * gap["estimate"] / sd["estimate"]
    assert expected > 1
    assert figure(changes, "mean", "a", "b", **pair)["linking_error"] == pytest.approx(expected)


def test_a_shift_of_the_link_cancels_from_a_gap_and_reaches_all_else_alike(data):
    trend = estimate_trend(data, model="1pl", designs=data.designs, testlets=data.testlets)
    changes = with_the_common_link_alone(data, trend).filter(from_cycle="1", to_cycle="3")
    shift = figure(changes)["linking_error"]
    assert shift > 3
    assert figure(changes, "mean", "a", "b")["linking_error"] == pytest.approx(0, abs=1e-6)
    assert figure(changes, "p90", "b")["linking_error"] == pytest.approx(shift)
    density = np.exp(-(((560 - 500 - 100 * trend.mean[2]) / (100 * trend.sd[2])) ** 2) / 2) / (
        251 * trend.sd[2]
    )
    assert figure(changes, "share_at_or_above_560")["linking_error"] == pytest.approx(
        density * shift, rel=0.1
    )


@pytest.mark.parametrize("recur", [False, True])
def test_sampling_errors_are_those_of_repeating_everything_under_each_replicate(recur):
    data = sim_trend_data(
        2, 1500, 12, overlap=1, school_size=50, weight_sd=0.3, gap=0.6, person_overlap=float(recur), seed=2
    )
    school, designs = np.arange(1500) // 50, {}
    for name, design in data.designs.items():
        designs[name] = sampling.jackknife(design.weights, school // 2, school % 2, full=False)
        designs[name] = replace(designs[name], keys=np.arange(1500)) if recur else designs[name]
    result = estimate_population(estimate_trend(data, designs=designs, link="mgm"), data.groups, **SCALE)
    asked = [
        ("mean", "a", None),
        ("mean", "a", "b"),
        ("sd", "b", None),
        ("share_at_or_above_560", "all", None),
    ]

    def smoothly(statistic, scores, weights):
        # As the trend moves, persons jump across the level, which would inflate a jackknife's variance.
        if statistic.startswith("share"):
            return np.average(ndtr((scores - 560) / 8), weights=weights)
        return plainly(statistic, scores, weights)

    def by_cycle(weights):
        """(cycles, figures, draws), with each draw given the trend's mean and SD under these weights."""
        trend, figures = estimate_trend(data, pweights=weights, link="mgm"), np.zeros((2, len(asked), 10))
        for t, (name, own) in enumerate(weights.items()):
            groups = {None: 0 * own, "all": own} | {
                g: own * (data.persons[name]["subgroup"].to_numpy() == g) for g in "ab"
            }
            for m, draw in enumerate(result.plausible_values[name].T):
                z = (draw - plainly("mean", draw, own)) / plainly("sd", draw, own)
                scores = 500 + 100 * (trend.mean[t] + trend.sd[t] * z)
                for k, (statistic, group, versus) in enumerate(asked):
                    figures[t, k, m] = smoothly(statistic, scores, groups[group])
                    figures[t, k, m] -= smoothly(statistic, scores, groups[versus]) if versus else 0
        # Beyond the mean and SD, the population's shape is the model's, so its draws count as their mean.
        figures[:, -1] = figures[:, -1].mean(axis=1, keepdims=True)
        return figures

    full = {name: design.weights for name, design in designs.items()}
    moved = [["1", "2"]] if recur else [["1"], ["2"]]
    replicates = [
        full | {name: designs[name].replicate(r) for name in names} for names in moved for r in range(15)
    ]
    centre = by_cycle(full)
    within = sum(np.diff(by_cycle(weights) - centre, axis=0)[0] ** 2 for weights in replicates).mean(axis=1)
    # The cycles' values are drawn independently, so their imputation variances add up.
    expected = np.sqrt(within + 1.1 * centre.var(axis=2, ddof=1).sum(axis=0))
    assert [figure(result.changes, *keys)["standard_error"] for keys in asked] == pytest.approx(
        expected, rel=0.07
    )


def test_absent_and_suppressed_groups_have_no_change_and_say_why(trend):
    regions = {
        "1": ["old"] * 400 + ["north"] * 400 + ["south"] * 400,
        "2": ["north"] * 600 + ["south"] * 600,
        "3": ["north"] * 1190 + ["south"] * 10,
    }
    result = estimate_population(trend, {name: {"region": labels} for name, labels in regions.items()})
    absent = figure(result.estimates, group="old", cycle="2")
    assert (absent["n_persons"], absent["estimate"]) == (0, None)
    for keys in (("old", None), ("north", "old")):
        row = figure(result.changes, "mean", *keys, from_cycle="1", to_cycle="2")
        assert (row["estimate"], row["reason"]) == (None, 'group "old" is absent in cycle 2')
    assert figure(result.changes, group="south", from_cycle="1", to_cycle="2")["total_error"] > 0
    later = result.changes.filter(grouping="region", to_cycle="3")
    assert later.select(pl.col("estimate", "lower", *ERRORS).is_null().all()).row(0) == (True,) * 7
    assert later["reason"].null_count() == 0


def test_a_link_on_one_testlet_gives_changes_without_an_interval(data):
    trend = estimate_trend(data, testlets=dict.fromkeys(data.testlets, "only"))
    row = figure(estimate_population(trend).changes, "p10", from_cycle="1", to_cycle="2")
    assert row["standard_error"] > 0
    assert [row[name] for name in (*ERRORS[1:], "lower", "truncated")] == [None] * 6
    assert row["reason"] == trend.errors.not_estimable[0, 1]


def test_shares_of_nobody_and_of_everybody_are_exact_and_untested(trend):
    result = estimate_population(trend, levels=[-9, -1, 0, 1, 3.3, 9])
    for statistic, share in (("share_at_or_above_-9", 1), ("share_at_9", 0)):
        assert figure(result.estimates, statistic, cycle="1")["estimate"] == share
        row = figure(result.changes, statistic, from_cycle="1", to_cycle="3")
        assert (row["estimate"], row["p_value"], row["reason"][:7]) == (0, None, "no test")
    rare = figure(result.estimates, "share_at_3.3", cycle="1")
    assert 0 == rare["lower"] < rare["estimate"] < rare["upper"]


def test_a_population_under_the_threshold_has_no_figure(data, trend):
    result = estimate_population(trend, data.groups, min_schools=49)
    for table in (result.estimates, result.changes):
        assert table["estimate", "reason"].unique().rows() == [(None, "suppressed: fewer than 49 schools")]


def test_one_cycle_has_estimates_and_no_changes(data, result):
    alone = estimate_population(estimate_trend({"1": data["1"]}), plausible_values=40, **SCALE)
    reliability = np.corrcoef(alone.plausible_values["1"].T)[0, 1:].mean()
    assert figure(alone.estimates)["standard_error"] == pytest.approx(
        100 / (1200 * reliability) ** 0.5, rel=0.1
    )
    assert alone.changes.is_empty()
    assert alone.changes.schema == result.changes.schema


def test_pandas_tables_with_blanks_give_what_polars_gives(trend):
    sex, age = ["f", "m", "m", None] * 300, [14, 15, None] * 400
    tables = [kind({"sex": sex, "age": age}) for kind in (pl.DataFrame, pd.DataFrame)]
    first, second = (estimate_population(trend, [table] * 3, covariates=[table] * 3) for table in tables)
    assert first.estimates.drop(pl.selectors.float()).equals(second.estimates.drop(pl.selectors.float()))
    assert second.estimates["estimate"].to_list() == pytest.approx(first.estimates["estimate"].to_list())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"versus": {"subgroup": "c"}}, "which no cycle has"),
        ({"sd": 0}, "above 0"),
        ({"schools": [[1, 2]] * 3}, "each of the 1200 persons"),
        ({"covariates": [[1, 2]] * 3}, "named columns"),
    ],
)
def test_bad_arguments_are_refused(data, trend, options, message):
    with pytest.raises(IrtError, match=message):
        estimate_population(trend, data.groups, **options)
