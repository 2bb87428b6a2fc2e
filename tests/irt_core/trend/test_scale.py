"""Banks, published moments and bridges, against known truth and against trends without them."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from irt_core import IrtError, estimate_trend, person_scores

SLOPES, DIFFICULTIES = np.tile([0.9, 1.2, 1.6], 4), np.linspace(-1.6, 1.6, 12)
ITEMS = [f"I{i:02}" for i in range(12)]
BANK = pl.DataFrame({"item": ITEMS, "a": SLOPES, "b": DIFFICULTIES})
PLAIN = {"model": "2pl", "link": "mgm"}
ERRORS = ["change", "standard_error", "linking_error", "total_error", "degrees_of_freedom"]


def sample(seed, mean, sd=1.0, harder=0.0, prefix=""):
    rng = np.random.default_rng(seed)
    ability = rng.normal(mean, sd, (2500, 1))
    scores = rng.random((2500, 12)) < expit(
        SLOPES * (ability - DIFFICULTIES - harder - rng.normal(0, 0.08, 12))
    )
    return pl.DataFrame(scores.astype(np.int8), [prefix + item for item in ITEMS], orient="row")


# The items are 0.3 harder in the second mode, which begins with a second sample of the population of 2019.
DATA = {
    "2015": sample(1, -0.4, 1.2),
    "2019": sample(2, -0.2, 1.2),
    "bridge": sample(3, -0.2, 1.2, harder=0.3),
    "2023": sample(4, 0.1, 1.2, harder=0.3),
}
PAPER, DIGITAL = ({name: DATA[name] for name in names} for names in (["2015", "2019"], ["bridge", "2023"]))


def change(trend, first, second):
    return trend.changes.filter(from_group=first, to_group=second, statistic="mean").row(0, named=True)


@pytest.fixture(scope="module")
def bridged():
    return estimate_trend(DATA, equivalent_to={"bridge": "2019"}, **PLAIN)


def test_a_bank_sets_the_scale_unless_a_reference_is_named():
    fixed = {"calibration": "fixed", "bank": BANK, "model": "2pl"}
    trend, named = estimate_trend(PAPER, **fixed), estimate_trend(PAPER, ref="2015", **fixed)
    np.testing.assert_allclose([trend.mean, trend.sd], [[-0.4, -0.2], [1.2, 1.2]], atol=0.08)
    np.testing.assert_allclose(trend.item_parameters["linked_b"][:12], DIFFICULTIES, atol=1e-9)
    np.testing.assert_allclose(named.mean, (trend.mean - trend.mean[0]) / trend.sd[0], atol=1e-9)
    assert trend.scale_links["kind"].to_list() == ["bank", "common_items"]


def test_a_banks_errors_move_the_mean_as_its_parameters_would():
    def placed(bank):
        return estimate_trend({"2015": DATA["2015"]}, calibration="fixed", bank=bank, model="2pl")

    is_first = pl.col("item") == "I05"
    exact, uncertain = placed(BANK), placed(BANK.with_columns(b_se=pl.when(is_first).then(0.5)))
    slope = (placed(BANK.with_columns(pl.col("b") + 0.01 * is_first)).mean[0] - exact.mean[0]) / 0.01
    added = [trend.scale_links["standard_error"][0] ** 2 for trend in (uncertain, exact)]
    assert added[0] - added[1] == pytest.approx((0.5 * slope) ** 2, rel=0.02)


@pytest.mark.parametrize("options", [PLAIN, {"model": "2pl", "calibration": "concurrent"}], ids=str)
def test_published_moments_rescale_the_trend_that_has_that_cycle_as_reference(options):
    plain = estimate_trend(PAPER, ref="2019", **options)
    tied = estimate_trend(PAPER, published={"2019": (480, 90)}, **options)
    np.testing.assert_allclose([tied.mean, tied.sd], [480 + 90 * plain.mean, 90 * plain.sd])
    np.testing.assert_allclose(tied.changes[ERRORS[:4]], 90 * plain.changes[ERRORS[:4]].to_numpy(), atol=1e-6)
    np.testing.assert_allclose(person_scores(tied)["estimate"], 480 + 90 * person_scores(plain)["estimate"])


def test_a_cycle_is_tied_to_the_last_published_one_before_it():
    data = PAPER | {"2021": sample(5, 0.0, 1.2), "2023": sample(6, 0.1, 1.2)}
    plain = estimate_trend(data, **PLAIN)
    tied = estimate_trend(data, published={"2015": (500, 100), "2021": (400, 50)}, **PLAIN)
    last = 400 + 50 * (plain.mean[3] - plain.mean[2]) / plain.sd[2]
    np.testing.assert_allclose(tied.mean, [500, 500 + 100 * plain.mean[1], 400, last])


def test_a_bridge_keeps_the_mode_effect_out_of_the_trend_and_reports_it(bridged):
    np.testing.assert_allclose(bridged.mean, np.array([0, 0.2, 0.2, 0.5]) / 1.2, atol=0.08)
    assert (bridged.mean[2], bridged.sd[2]) == (bridged.mean[1], bridged.sd[1])
    test, *items = bridged.mode_effects.rows(named=True)
    assert (test["item"], [row["item"] for row in items]) == (None, ITEMS)
    by_items = change(
        estimate_trend({name: DATA[name] for name in ("2019", "bridge")}, **PLAIN), "2019", "bridge"
    )
    assert test["mode_effect"] == pytest.approx(-bridged.sd[1] * by_items["change"])
    for effect in (test["mode_effect"], np.mean([row["mode_effect"] for row in items])):
        assert effect == pytest.approx(0.3 / 1.2, abs=3 * by_items["total_error"])
    assert bridged.scale_links["kind", "from_group"].rows()[2] == ("equivalent_groups", "2019")


def test_a_change_across_a_bridge_has_the_errors_of_both_sides(bridged):
    before, after = estimate_trend(PAPER, **PLAIN), estimate_trend(DIGITAL, **PLAIN)
    across, unit = change(bridged, "2015", "2023"), before.sd[1]
    assert across["change"] == pytest.approx(before.mean[1] + unit * after.mean[1])
    gradient = np.array([0, 1, 0, after.mean[1]])  # in the means and SDs before the bridge
    for error, name in (("standard_error", "sampling"), ("raw_linking_error", "raw")):
        first, second = getattr(before.errors, name), getattr(after.errors, name)
        assert across[error] ** 2 == pytest.approx(gradient @ first @ gradient + unit**2 * second[1, 1])
    assert across["n_units"] == 24


def test_a_bridge_needs_no_common_item_and_any_cycle_can_be_the_reference(bridged):
    renamed = PAPER | {name: rows.select(pl.all().name.prefix("e")) for name, rows in DIGITAL.items()}
    trend = estimate_trend(renamed, equivalent_to={"bridge": "2019"}, ref="2023", **PLAIN)
    np.testing.assert_allclose(trend.mean, (bridged.mean - bridged.mean[3]) / bridged.sd[3], atol=1e-7)
    assert trend.mode_effects["mode_effect", "reason"].rows() == [(None, "the samples have no common item")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"equivalent_to": {"2015": "2019"}}, "must be listed after it"),
        ({"equivalent_to": {"2019": "2011"}}, "2011 is not among the cycles"),
        ({"published": {"2019": (500, 0)}}, "published cannot be"),
        ({"published": {"2019": (500, 90)}, "conventions": "irtlink"}, "irtlink"),
    ],
)
def test_a_scale_that_cannot_be_is_refused(arguments, message):
    with pytest.raises(IrtError, match=message):
        estimate_trend(PAPER, model="2pl", **arguments)
