import numpy as np
import polars as pl
import pytest

from irt_core import IrtError, sim_trend_data
from support.irt import probabilities


def test_a_seed_repeats_the_data_and_drift_leaves_the_persons_alone():
    plain, again, other = (sim_trend_data(2, 50, seed=seed) for seed in (1, 1, 2))
    drifted = sim_trend_data(2, 50, dif="random", seed=1)
    assert plain["2"].equals(again["2"])
    assert not plain["2"].equals(other["2"])
    assert plain["1"].equals(drifted["1"])
    assert plain.persons["2"].equals(drifted.persons["2"])


@pytest.mark.parametrize("model", ["1PL", "2pl", "3PL", "GPCM", "PCM"])
def test_answers_follow_the_drifted_item_curves(model):
    both = "b" if model in ("1PL", "PCM") else "both"
    data = sim_trend_data(
        2, 20_000, 5, overlap=1, dif="balanced", dif_pct=0.8, dif_par=both, model=model, seed=1
    )
    theta = data.persons["2"]["theta"].to_numpy()
    for i, item in enumerate(data.true_ipars.to_dicts()):
        tau = [value for name, value in item.items() if name.startswith("tau")] or [0.0]
        a, b = item["a"] * np.exp(data.dif_effects_a[i, 1]), item["b"] + data.dif_effects[i, 1]
        expected = probabilities(theta, a, b, item.get("c", 0), tau)
        scores = data["2"][item["item"]].to_numpy()
        residuals = np.eye(expected.shape[1])[scores] - expected
        assert np.abs([residuals.mean(axis=0), theta @ residuals / len(theta)]).max() < 0.014  # 4 SEs


def test_drift_in_a_successive_design_does_not_cancel():
    data = sim_trend_data(3, 4, 10, overlap=0.25, design="successive", dif="unbalanced", dif_pct=0.75)
    effects = dict(zip(data.true_ipars["item"], data.dif_effects.tolist(), strict=True))
    assert data.dif_items == ("L1_01", "L1_02", "L2_01")
    assert (effects["L1_01"], effects["L2_01"]) == ([0, 0.5, 0], [0, 0, 0.5])


def test_the_items_of_a_testlet_drift_together():
    data = sim_trend_data(3, 4, 400, overlap=0.5, testlet_size=4, testlet_sd=0.2, seed=1)
    common, own = data.dif_effects[:200], data.dif_effects[200:]
    assert data.testlets["A01"] == data.testlets["A04"] != data.testlets["A05"]
    by_testlet = pl.DataFrame({"unit": [data.testlets[i] for i in data.dif_items], "shift": common[:, 1]})
    assert len(by_testlet.unique()) == 50
    assert common[:, 1:].std() == pytest.approx(0.2, rel=0.25)
    assert not own.any()
    assert not common[:, 0].any()


def test_own_parameters_and_shifts():
    data = sim_trend_data(2, 4, 4, overlap=1, pool={"a": [1, 2], "b": [-1, 1]}, shifts={"A02": [0, 0.7]})
    assert data.true_ipars.rows() == [("A01", 1, -1), ("A02", 2, 1), ("A03", 1, -1), ("A04", 2, 1)]
    assert (data.dif_items, data.dif_effects[1].tolist()) == (("A02",), [0, 0.7])


@pytest.mark.parametrize("school_size", [1, 5])
def test_the_weighted_sample_has_the_true_values_and_the_unweighted_does_not(school_size):
    data = sim_trend_data(
        2, 100_000, 5, [0, 1], [1, 1.5], school_size=school_size, weight_sd=0.5, gap=[0, 1.2], seed=1
    )
    theta, weights = (data.persons["2"][name].to_numpy() for name in ("theta", "weight"))
    first = (data.persons["2"]["subgroup"] == "a").to_numpy()
    assert np.log(weights).std() == pytest.approx(0.5, abs=0.01)
    assert np.average(theta, weights=weights) == pytest.approx(1, abs=0.025)
    assert theta.mean() > 1.15
    assert np.sqrt(np.cov(theta, aweights=weights)) == pytest.approx(1.5, abs=0.02)
    means = [np.average(theta, weights=weights * side) for side in (first, ~first)]
    assert means[0] - means[1] == pytest.approx(1.2, abs=0.04)
    assert np.average(theta >= 2, weights=weights) == pytest.approx(data.true_share(2)[1], abs=0.007)
    assert np.average(theta < data.true_percentile(10)[1], weights=weights) == pytest.approx(0.1, abs=0.006)


def test_schools_hold_their_share_of_the_variance():
    theta = sim_trend_data(2, 40_000, 5, school_size=2, icc=0.3, seed=1).persons["1"]["theta"].to_numpy()
    assert np.corrcoef(theta[::2], theta[1::2])[0, 1] == pytest.approx(0.3, abs=0.025)


@pytest.mark.parametrize("school_size", [1, 7])
def test_persons_who_recur_correlate_and_keep_their_keys(school_size):
    data = sim_trend_data(3, 20_000, 5, person_overlap=0.5, person_cor=0.6, school_size=school_size, seed=1)
    theta = np.array([table["theta"] for table in data.persons.values()])
    assert np.corrcoef(theta[:, :10_000])[0, 1:] == pytest.approx([0.6, 0.36], abs=0.04)
    assert np.corrcoef(theta[:, 10_000:])[0, 1:] == pytest.approx([0, 0], abs=0.04)
    first, last = data.designs["1"].keys, data.designs["3"].keys
    assert (first[:10_000] == last[:10_000]).all()
    assert not np.isin(last[10_000:], first).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_groups": 1}, "at least 2"),
        ({"N": 10.5}, "whole number"),
        ({"mu": [0, 1]}, "each of the 3 groups"),
        ({"sigma": [1, 0, 1]}, "must be positive"),
        ({"overlap": 0.05}, "fewer than 2 common items"),
        ({"overlap": 0.6, "design": "successive"}, "at most 0.5"),
        ({"dif": "balanced", "dif_pct": 0.01}, "is no item"),
        ({"dif": "uniform"}, "unknown"),
        ({"dif_par": "a", "model": "1PL"}, "no slopes"),
        ({"model": "GPCM", "n_cat": 10}, "from 2 to 9"),
        ({"n_cat": 5}, "needs model"),
        ({"icc": 0.2}, "needs schools"),
        ({"pool": {"b": [0], "c": [0.2]}}, "none beyond a, b"),
        ({"shifts": {"X": [0, 1, 1]}}, "unknown"),
    ],
)
def test_arguments_without_meaning_are_refused(options, message):
    with pytest.raises(IrtError, match=message):
        sim_trend_data(**{"n_groups": 3, "N": 10} | options)
