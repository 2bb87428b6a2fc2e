"""model = "auto", and a 3PL with items that the data do not determine."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

import irt_core
from irt_core import IrtError, sampling
from irt_core.calibration.guessing import ASYMPTOTES, log_bayes_factors
from irt_core.data.frames import to_samples
from irt_core.options.fit import FitOptions
from support.irt import answer, fit_cycle, items_of, log_likelihoods, make_groups, make_items, probabilities


def hard(items):
    return {name: item | {"b": item["b"] / 2 + 0.8, "a": item["a"] + 0.4} for name, item in items.items()}


HALF = hard(make_items(20, partial_credit=2, guessing=9))
GUESSED = {name for name, item in HALF.items() if item["c"]}


def with_guessing(fit, group):
    return set(fit.parameters.table.filter(pl.col("group") == group, pl.col("c") > 0)["item"])


@pytest.fixture(scope="module")
def data():
    return make_groups(HALF, 4000, [0, 0.6])


def test_without_guessing_it_is_the_2pl():
    data = make_groups(make_items(15, partial_credit=2), 2000, [0, 0.4], missing=0.001)
    auto = irt_core.calibrate(data, multiple_choice=["I01", "I02", "I03"])
    np.testing.assert_array_equal(auto.parameters.stacked, irt_core.calibrate(data, "2pl").parameters.stacked)


def test_it_finds_the_items_with_guessing(data):
    fit = irt_core.calibrate(data)
    assert with_guessing(fit, "1") == with_guessing(fit, "2") == GUESSED
    assert fit.parameters.table.filter(pl.col("c") > 0)["c"].mean() == pytest.approx(0.2, abs=0.02)


def test_the_format_decides_for_items_too_easy_to_tell():
    items = HALF | {name: HALF[name] | {"b": -2.0} for name in ("I01", "I02", "I10", "I11")}
    data = make_groups(items, 3000, [0])
    assert with_guessing(irt_core.calibrate(data, multiple_choice=GUESSED), "1") == GUESSED


def test_an_item_keeps_the_model_of_its_first_cycle(data):
    plain = make_groups({name: item | {"c": 0.0} for name, item in HALF.items()}, 4000, [0], seed=3)["1"]
    fit = irt_core.calibrate({"1": plain.drop("I01", "I02", "I03", "I04"), "2": data["1"]})
    assert with_guessing(fit, "1") == set()
    assert with_guessing(fit, "2") <= {"I01", "I02", "I03", "I04"}
    assert with_guessing(irt_core.calibrate({"1": data["1"], "2": plain}), "2") == GUESSED


def test_the_order_of_persons_and_items_changes_nothing(data):
    shuffled = data["1"].sample(fraction=1, shuffle=True, seed=1).select(reversed(data["1"].columns))
    first, second = (
        irt_core.calibrate([frame]).parameters.table.sort("item") for frame in (data["1"], shuffled)
    )
    np.testing.assert_allclose(first["a", "b", "c"], second["a", "b", "c"], atol=1e-4)


def test_a_bayes_factor_is_that_of_the_plain_likelihood():
    frame = make_groups(hard(make_items(8, guessing=8)), 1500, [0])["1"]
    fit = irt_core.calibrate([frame], "2pl")
    items, stage = items_of(fit.parameters, "1"), fit.fitted.stages[0]
    theta, right = np.linspace(-5, 5, 41), frame["I01"].to_numpy()[:, None] == 1
    first = items.pop("I01")
    others = np.exp(log_likelihoods(frame, items, theta) - theta**2 / 2)

    def loss(x, c):
        chance = probabilities(theta, *x, c)[:, 1]
        return -np.log((others * np.where(right, chance, 1 - chance)).sum(axis=1)).sum()

    start = [first["a"], first["b"]]
    gains = np.array(
        [-optimize.minimize(loss, start, (c,), "Nelder-Mead", tol=0.01).fun for c in ASYMPTOTES[:6]]
    )
    prior = stats.beta(5, 17).pdf(ASYMPTOTES[1:6])
    plain = np.log(np.exp(gains[1:] - gains[0]) @ prior / prior.sum())
    ours = log_bayes_factors(stage.model.cycles[0], stage.params, np.ones(8, bool), (5.0, 17.0))[0]
    assert ours == pytest.approx(plain, abs=0.3)


@pytest.mark.parametrize("model", ["3pl", "auto"])
@pytest.mark.parametrize("n_right", [1, 3])
def test_an_item_that_nearly_nobody_solves_stops_nothing(data, model, n_right):
    frame = (
        data["1"]
        .head(900)
        .with_columns(I05=(pl.int_range(900) % 300 == 7).cast(int) * (pl.int_range(900) < 300 * n_right))
    )
    design = sampling.jackknife(np.ones(900), np.arange(900) % 3, np.arange(900) // 3 % 2, full=False)
    sample = to_samples({"1": frame}, designs={"1": design})["1"]
    fit = fit_cycle("1", sample, FitOptions.of(model=model), earlier=dict.fromkeys(GUESSED, True))
    assert (fit.items.filter(pl.col("item").is_in(GUESSED - {"I05"}))["model"] == "3PL").all()
    assert np.isfinite(fit.variations[0].covariance).all()
    assert np.isfinite(irt_core.calibrate([frame], model).vcov.matrix).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "auto", "conventions": "irtlink"}, "irtlink has no model"),
        ({"model": {"I01": "auto"}, "conventions": "irtlink"}, "irtlink has no model"),
        ({"model": "2pl", "multiple_choice": ["I01"]}, "multiple_choice has no effect"),
        ({"multiple_choice": ["I99"]}, "I99, which is no item"),
    ],
)
def test_what_auto_cannot_honour_is_refused(data, options, message):
    with pytest.raises(IrtError, match=message):
        irt_core.calibrate(data, **options)


def test_irtlinks_default_stays_the_2pl(data):
    assert with_guessing(irt_core.calibrate([data["1"]], conventions="irtlink"), "1") == set()


def test_a_skewed_distribution_is_not_taken_for_guessing():
    rng = np.random.default_rng(0)
    frame = answer(make_items(30), (rng.gamma(4, size=4000) - 4) / 2, rng)
    assert with_guessing(irt_core.calibrate([frame]), "1") == set()


@pytest.mark.parametrize("calibration", ["separate", "concurrent"])
def test_an_item_without_a_finite_difficulty_loses_its_guessing_and_leaves_the_link(calibration):
    data = make_groups(make_items(10, guessing=10), 500, [0, 0.3])
    data["1"] = data["1"].with_columns(I05=(np.random.default_rng(0).random(500) < 0.1).astype(int))
    items = irt_core.estimate_trend(data, model="3pl", calibration=calibration).item_parameters.filter(
        item="I05"
    )
    assert items["model", "in_link"].rows() == [("2PL", False), ("3PL", False)]
    assert irt_core.calibrate(data, "3pl").problems["1", "I05"].code == "undetermined"
