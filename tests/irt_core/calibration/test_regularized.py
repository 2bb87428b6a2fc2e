from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irt_core import IrtError, calibrate, estimate_trend, sim_trend_data
from irt_core.calibration.penalties import LASSO, SBIC, SCAD, Tuning, descend
from support.drift import changed, groups_of, shifted
from support.irt import items_of, make_items, marginal

ITEMS = make_items(10)
DRIFTING = ["I02", "I05", "I07"]
DATA = groups_of(ITEMS, shifted(ITEMS, DRIFTING, 0.8), n=1500)


def scad(x, lam, a):
    x = np.abs(x)
    middle = (2 * a * lam * x - x * x - lam * lam) / (2 * (a - 1))
    return np.where(x <= lam, lam * x, np.where(x <= a * lam, middle, (a + 1) * lam * lam / 2))


def regularized(data, model="2pl", **options):
    return calibrate(data, model, "regularized", **options)


def freed(fit):
    return sorted(item for item, _, g in fit.offsets.rows() if abs(g) > 0.001**0.5)


@pytest.mark.parametrize("kind", [SBIC, SCAD, LASSO])
@given(st.floats(-2, 2), st.floats(0.02, 5), st.floats(0.005, 0.5), st.floats(2.1, 9))
def test_one_offset_goes_to_the_global_minimum(kind, target, weight, size, a):
    def objective(x):
        penalty = {SBIC: x * x / (x * x + size), SCAD: scad(x, size, a), LASSO: size * np.abs(x)}[kind]
        return weight * (x - target) ** 2 / 2 + 0.1 * penalty

    tuning = Tuning(kind, 0.1, size, a, False)
    x, value = descend(np.array([[weight]]), np.array([target]), np.zeros(1), np.zeros(1), tuning, 1e-10)
    assert value == pytest.approx(objective(x[0]), abs=1e-10)
    assert value <= objective(np.linspace(-2, 2, 4001)).min() + 1e-7


@pytest.mark.parametrize("penalty", ["sbic", "scad"])
@pytest.mark.parametrize(
    ("model", "items"),
    [
        ("1pl", make_items(10, unit_slopes=True, partial_credit=4)),
        ("2pl", make_items(10, partial_credit=4)),
        ({"I01": "3pl", "I02": "3pl"}, make_items(10, guessing=2, partial_credit=4)),
    ],
    ids=["1pl+pcm", "2pl+gpcm", "mixed"],
)
def test_frees_the_drifting_items_under_every_model(penalty, model, items):
    data = groups_of(items, shifted(items, DRIFTING, 0.8), missing=0.1)
    fit = regularized(data, model, penalty=penalty)
    # By chance a sound item may be worth its price too.
    found, true = (calibrate(data, model, "concurrent", free_items=own).bic for own in (freed(fit), DRIFTING))
    assert set(freed(fit)) >= set(DRIFTING)
    assert found <= true
    assert fit.mean[1] == pytest.approx(0.3, abs=0.08)


@pytest.mark.parametrize(
    ("options", "penalty"),
    [
        ({"penalty": "lasso", "lam": 0.01}, lambda e: 0.01 * np.abs(e)),
        ({"penalty": "scad", "lam": 0.04, "scad_a": 30}, lambda e: scad(e, 0.04, 30)),
        ({"penalty": "scad", "lam": 0.04, "search": "local"}, lambda e: scad(e, 0.04, 3.7)),
    ],
    ids=["lasso", "scad", "local"],
)
def test_no_small_move_improves_the_penalised_likelihood(options, penalty):
    data = {name: frame[:400] for name, frame in DATA.items()}
    fit = regularized(data, **options)
    first, second = (items_of(fit.parameters, group) for group in "12")

    def objective(name="I01", a=0.0, b=0.0, e=0.0, mean=0.0):
        one = changed(first, [name], a=first[name]["a"] + a, b=first[name]["b"] + b)
        two = changed(second, [name], a=first[name]["a"] + a, b=second[name]["b"] + b + e)
        effects = np.array([two[item]["b"] - one[item]["b"] for item in one])
        total = marginal(data["1"], one).sum() + marginal(data["2"], two, fit.mean[1] + mean, fit.sd[1]).sum()
        return total - 400 * penalty(effects).sum()

    at_fit = objective()
    for name, key in (("I02", "a"), ("I02", "b"), ("I02", "e"), ("I03", "e"), ("I03", "mean")):
        assert max(objective(name, **{key: step}) for step in (-0.003, 0.003)) < at_fit


def test_scad_by_bic_finds_the_best_subset():
    items = make_items(6)
    data = groups_of(items, shifted(shifted(items, ["I01", "I02"], 0.7), ["I03"], -0.5), n=800)
    subsets = [list(subset) for size in range(5) for subset in combinations(items, size)]
    fits = [calibrate(data, calibration="concurrent", free_items=subset) for subset in subsets]
    best = int(np.argmin([fit.bic for fit in fits]))
    fit = regularized(data, penalty="scad")
    assert freed(fit) == subsets[best]
    assert fit.bic == pytest.approx(fits[best].bic, abs=1e-3)
    assert fit.mean == pytest.approx(fits[best].mean, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"penalty": "scad", "lam": 0.03}], ids=["sbic", "scad"])
def test_the_larger_of_two_clusters_is_the_anchor(options):
    # The drifting items have the steeper slopes, so the invariant fit lies nearer to them.
    items = changed(changed(make_items(11), make_items(11), a=0.8), list(ITEMS)[:5], a=2.0)
    data = groups_of(items, shifted(items, list(ITEMS)[:5], 0.8), n=4000)
    assert calibrate(data, calibration="concurrent").mean[1] < -0.1
    assert freed(regularized(data, **options)) == list(ITEMS)[:5]


@pytest.mark.parametrize("penalty", ["sbic", "scad", "lasso"])
def test_the_unit_of_the_weights_does_not_matter(penalty):
    heavy = regularized(DATA, penalty=penalty, pweights=dict.fromkeys(DATA, np.full(1500, 100.0)))
    np.testing.assert_allclose(heavy.offsets["g"], regularized(DATA, penalty=penalty).offsets["g"], atol=1e-5)


def test_persons_with_next_to_no_weight_do_not_count_as_sample_size():
    few = {name: frame[:150] for name, frame in DATA.items()}
    weights = dict.fromkeys(DATA, np.where(np.arange(1500) < 150, 1.0, 1e-9))
    np.testing.assert_allclose(
        regularized(DATA, pweights=weights).offsets["g"], regularized(few).offsets["g"], atol=1e-4
    )


def test_eps_is_chosen_by_the_ordinary_bic_of_the_offsets_that_it_keeps():
    eps = [3, 0.01, 0.001]
    assert regularized(DATA, eps=eps, conventions="irtlink").selection.tuning == {"eps": 3}
    fit = regularized(DATA, eps=eps)
    assert fit.selection.tuning == {"eps": 0.001}
    plain = calibrate(DATA, calibration="concurrent", free_items=DRIFTING)
    assert fit.selection.path.filter("chosen")["bic"].item() == pytest.approx(plain.bic, abs=1e-3)


def test_lambda_and_a_are_chosen_by_the_criterion():
    options = {"penalty": "scad", "lam": [0.3, 0.05, 0.005], "scad_a": [3.7, 9]}
    fits = {name: regularized(DATA, criterion=name, **options) for name in ("aic", "bic")}
    for name, fit in fits.items():
        path = fit.selection.path
        chosen = path.filter("chosen").row(0, named=True)
        assert len(path) == 6
        assert chosen[name] == pytest.approx(path[name].min(), abs=1e-5)
        assert fit.selection.tuning == {"lam": chosen["lam"], "scad_a": chosen["scad_a"]}
        assert chosen["mean"] == pytest.approx(fit.mean, abs=1e-3)
        assert chosen["bic"] == pytest.approx(fit.bic, abs=0.02)
    assert fits["aic"].n_parameters >= fits["bic"].n_parameters


def test_a_heavy_penalty_gives_the_concurrent_fit_and_a_slight_one_still_has_errors():
    concurrent = calibrate(DATA, calibration="concurrent")
    assert regularized(DATA, penalty="lasso", lam=5).mean == pytest.approx(concurrent.mean, abs=1e-5)
    for options in ({"penalty": "scad", "lam": 1e-6}, {"penalty": "lasso", "lam": 1e-6}, {"eps": 1e4}):
        assert np.isfinite(regularized(DATA, **options).moment_errors["mean_se"].to_numpy()).all()


@pytest.mark.parametrize("approach", ["chain", "joint", "joint_restricted"])
def test_a_regularised_trend_has_errors(approach):
    second = shifted(ITEMS, DRIFTING[:2], 0.8)
    data = groups_of(ITEMS, second, shifted(second, DRIFTING[2:], 0.8))
    table = estimate_trend(data, calibration="regularized", approach=approach).table[1:]
    assert (abs(table["mean"] - np.array([0.3, 0.6])) < 3 * table["total_error"]).all()
    assert table["total_error"].is_between(0.02, 0.08).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "ridge"}, "is unknown"),
        ({"lam": 0.1}, "no effect under penalty"),
        ({"penalty": "lasso", "scad_a": 3}, "no effect under penalty"),
        ({"penalty": "scad", "scad_a": 2}, "above 2"),
        ({"penalty": "scad", "lam": 0.1, "criterion": "aic"}, "nothing to choose"),
        ({"eps": []}, "above 0"),
    ],
)
def test_options_without_meaning_are_refused(options, message):
    with pytest.raises(IrtError, match=message):
        regularized(DATA, **options)


def test_one_group_is_calibrated_alone():
    assert regularized([DATA["1"]]).log_likelihood == pytest.approx(calibrate([DATA["1"]]).log_likelihood)


def test_converges_where_guessing_and_drifting_slopes_bend_the_likelihood():
    drift = {"dif": "random", "dif_pct": 0.5, "dif_sd": 1, "dif_par": "both", "dif_sd_a": 0.4}
    data = sim_trend_data(2, 600, 10, overlap=1, model="3PL", seed=4, **drift)
    fit = regularized(data, "3pl", penalty="scad", lam=0.03)
    plain = calibrate(data, "3pl", "concurrent", free_items=freed(fit))
    assert fit.mean == pytest.approx(plain.mean, abs=1e-4)
