import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irt_core
from irt_core import IrtError, sampling
from irt_core.calibration import gradients
from support.irt import answer, make_groups, make_items

ITEMS = make_items(10, partial_credit=2)
DATA = make_groups(ITEMS, 800, [0, 0.4], [1, 1.2], missing=0.1)
FAMILIES = {
    "1pl": make_items(12, unit_slopes=True, partial_credit=3),
    "2pl": make_items(12, partial_credit=3),
    "3pl": make_items(12, partial_credit=3, guessing=9),
}


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("calibration", ["concurrent", "fixed"])
def test_every_model_recovers_the_truth_under_weights(model, calibration):
    data = make_groups(FAMILIES[model], 6000, [0, 0.5], [1, 1.3], missing=0.2)
    weights = {name: np.random.default_rng(3).lognormal(0, 0.4, 6000) for name in data}
    fit = irt_core.calibrate(data, model, calibration, pweights=weights)
    errors = fit.moment_errors.row(1, named=True)
    assert abs(fit.mean[1] - 0.5) < 3 * errors["mean_se"] < 0.12
    assert abs(fit.sd[1] - 1.3) < 3 * errors["sd_se"] < 0.15
    truth = [item["b"] for item in FAMILIES[model].values()]
    np.testing.assert_allclose(fit.parameters.b[1], truth, atol=0.35)


def test_common_slopes_leave_the_shift_to_the_difficulties():
    fit = irt_core.calibrate(make_groups(ITEMS, 8000, [0, 0.5], [1, 1.3]), calibration="common_slopes")
    np.testing.assert_array_equal(fit.parameters.a[0], fit.parameters.a[1])
    np.testing.assert_array_equal(fit.mean, 0)
    assert fit.sd[1] == pytest.approx(1.3, abs=0.05)
    assert (fit.parameters.b[0] - fit.parameters.b[1]).mean() == pytest.approx(0.5, abs=0.05)


def test_frames_arrays_and_lists_give_one_result():
    frame = DATA["1"]
    expected = irt_core.calibrate({"1": frame}).parameters.table
    floats = frame.to_numpy().astype(float)
    for other in (
        pd.DataFrame(floats, columns=frame.columns),
        pd.DataFrame(floats, columns=frame.columns).astype("Int64"),
        frame.cast(pl.Float32),
        floats,
        frame.fill_null(-1).to_numpy(),
    ):
        assert irt_core.calibrate([other]).parameters.table.equals(expected)


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_order_of_rows_and_columns_and_unit_of_weights_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    weights, rows = rng.lognormal(0, 0.5, 800), rng.permutation(800)
    first = irt_core.calibrate({"1": DATA["1"]}, pweights={"1": weights})
    shuffled = DATA["1"][rows].select(rng.permutation(DATA["1"].columns).tolist())
    second = irt_core.calibrate({"1": shuffled}, pweights={"1": 100 * weights[rows]})
    for read in (
        lambda fit: fit.parameters.table.sort("item")["b"],
        lambda fit: fit.vcov.table.sort("item", "parameter")["standard_error"],
    ):
        np.testing.assert_allclose(read(first), read(second), atol=1e-5)
    assert first.log_likelihood == pytest.approx(second.log_likelihood, abs=1e-6)


def test_a_weight_of_two_is_a_person_twice_and_a_person_without_answers_is_nobody():
    frame, weights = DATA["1"], np.where(np.arange(800) < 300, 2.0, 1.0)
    weighted = irt_core.calibrate([frame], pweights=[weights])
    repeated = irt_core.calibrate([pl.concat([frame, frame[:300], frame.clear(5)])])
    np.testing.assert_allclose(weighted.parameters.b, repeated.parameters.b, atol=1e-5)
    assert repeated.table["n_persons"].item() == 1100


@pytest.mark.slow
@pytest.mark.parametrize("clustered", [False, True])
def test_the_sandwich_matches_the_spread_under_weights_and_clusters(clustered):
    rng, items, estimates, errors = np.random.default_rng(5), make_items(8), [], []
    schools = np.arange(1000) // 10
    for _ in range(150):
        theta = (
            0.6 * rng.normal(size=100)[schools] + 0.8 * rng.normal(size=1000)
            if clustered
            else rng.normal(size=1000)
        )
        weights = rng.lognormal(0, 0.7, 1000)
        design = sampling.clustered(weights, schools) if clustered else sampling.independent(weights)
        fit = irt_core.calibrate([answer(items, theta, rng)], designs=[design])
        estimates.append(fit.parameters.b[0])
        errors.append(fit.vcov.table.filter(parameter="b")["standard_error"].to_numpy())
    ratio = np.sqrt((np.square(errors).mean(axis=0) / np.var(estimates, axis=0, ddof=1)).mean())
    assert ratio == pytest.approx(1, abs=0.08)


def test_the_covariance_of_many_persons_is_exact_and_not_pooled():
    frame, weights = make_groups(ITEMS, 5000, [0])["1"], np.random.default_rng(1).lognormal(0, 0.5, 5000)
    forward = irt_core.calibrate([frame], pweights=[weights]).vcov.matrix
    pairs = sampling.clustered(np.repeat(weights, 2), np.repeat(np.arange(5000), 2))
    doubled = irt_core.calibrate([frame[np.repeat(np.arange(5000), 2)]], designs=[pairs]).vcov.matrix
    backward = irt_core.calibrate([frame.reverse()], pweights=[weights[::-1]]).vcov.matrix
    np.testing.assert_allclose(forward, backward, atol=1e-8)
    np.testing.assert_allclose(forward, doubled * 4999 / 5000, atol=1e-8)


def test_unit_slopes_estimate_each_groups_sd():
    data = make_groups(make_items(15, unit_slopes=True), 8000, [0, 0.5], [1.5, 0.8])
    np.testing.assert_allclose(irt_core.calibrate(data, "1pl").sd, [1.5, 0.8], atol=0.05)
    np.testing.assert_allclose(irt_core.calibrate(data, "1pl", "concurrent").sd, [1.5, 0.8], atol=0.05)


def test_the_grid_follows_a_distant_group():
    items = {name: item | {"b": 1.5 + 2 * item["b"]} for name, item in make_items(30).items()}
    data = make_groups(items, 6000, [0, 3], [1, 1.6])
    followed = irt_core.calibrate(data, calibration="fixed")
    wide = irt_core.calibrate(data, calibration="fixed", theta_nodes=301, theta_range=(-8, 16))
    np.testing.assert_allclose([followed.mean, followed.sd], [wide.mean, wide.sd], atol=1e-4)


def test_convergence_is_judged_on_the_gradient():
    data = make_groups(FAMILIES["3pl"], 1000, [0])
    point = irt_core.calibrate(data, "3pl").fitted.stages[0]
    newton = point.curvature.inverse @ point.solution.point.gradient
    assert np.abs(newton).max() < 1e-4
    with pytest.raises(IrtError, match=r"did not converge in \d+ evaluations: item I\d+ in 1"):
        irt_core.calibrate(data, "3pl", maxit=4)


def test_a_slope_prior_tames_the_3pl():
    data = make_groups(FAMILIES["3pl"], 300, [0])
    free, tamed = (
        irt_core.calibrate(data, "3pl", prior_a=prior).parameters.a[0, :9] for prior in (None, (1.3, 0.1))
    )
    assert np.abs(tamed - 1.3).max() < 0.1 < np.abs(free - 1.3).max()


def test_a_fixed_calibration_carries_the_banks_error():
    data = {"1": make_groups(ITEMS, 300, [0])["1"], "2": make_groups(ITEMS, 20000, [0.3], seed=1)["1"]}
    estimated = irt_core.calibrate(data, calibration="fixed")
    given_bank = irt_core.calibrate(
        {"2": data["2"]}, calibration="fixed", bank=estimated.parameters.of_group("1").table
    )
    assert given_bank.mean[0] == pytest.approx(estimated.mean[1], abs=1e-5)
    # The first group's own mean is known to 1 / sqrt(300), and the second group's cannot be better.
    assert estimated.moment_errors["mean_se"][1] > 300**-0.5 > 5 * given_bank.moment_errors["mean_se"][0]


def _with(group, **columns):
    return DATA | {group: DATA[group].with_columns(**columns)}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (_with("2", I03=pl.col("I03").fill_null(9)), {}, "Item I03 has a score of 9 but none of 2"),
        (_with("2", I03=pl.col("I03") / 2), {}, r"Group 2, row \d+, item I03: found 0.5"),
        (_with("2", I03=pl.lit(999)), {}, "row 1, item I03: found 999"),
        (_with("2", name=pl.lit("x")), {}, "not numeric"),
        (DATA["1"], {}, "must be a mapping"),
        (DATA, {"pweights": {"1": np.ones(800)}}, "pweights has the groups 1"),
        (DATA, {"pweights": [np.ones(800), -np.ones(800)]}, "not negative"),
        (DATA, {"pweights": [np.ones(800), np.ones(8)]}, "800 rows, but 8 weights"),
        (DATA, {"model": "4pl"}, "unknown"),
        (DATA, {"model": {"I10": "3pl"}}, "the 3PL is for binary items"),
        (DATA, {"free_items": ["I01"]}, 'free_items has no effect under calibration = "separate"'),
        (DATA, {"calibration": "concurrent", "free_items": ["X"]}, "free_items names X"),
        (DATA, {"model": "2pl", "prior_c": (2, 8)}, "belong to the 3PL"),
        (DATA, {"calibration": "concurrent", "free_items": list(ITEMS)}, "disconnected.* joins 2 to 1"),
        ({"1": DATA["1"][:, :5], "2": DATA["2"][:, 5:]}, {"calibration": "fixed"}, "2 shares no answered"),
        ({"1": DATA["1"][:, :2]}, {}, "2 items that can be calibrated"),
    ],
)
def test_bad_input_is_refused_by_name(data, options, message):
    with pytest.raises(IrtError, match=message):
        irt_core.calibrate(data, **options)


def test_the_covariance_of_many_clusters_is_exact_however_they_are_cut(monkeypatch):
    weights, schools = np.random.default_rng(5).lognormal(0, 0.4, 800), np.arange(800) // 4
    data, designs = [DATA["1"]], [sampling.clustered(weights, schools)]
    unpooled = irt_core.calibrate(data, designs=designs).vcov.matrix
    monkeypatch.setattr(sampling, "MOST_UNITS", 50)
    monkeypatch.setattr(gradients, "MOST_TOTALS", 2000)
    np.testing.assert_allclose(irt_core.calibrate(data, designs=designs).vcov.matrix, unpooled, atol=1e-12)
