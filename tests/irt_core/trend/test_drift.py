import numpy as np
import polars as pl
import pytest

from irt_core import IrtError, estimate_trend
from irt_core.options.analysis import Analysis
from irt_core.trend.drift import find_drift
from support.drift import METHODS, changed, groups_of, shifted
from support.irt import fit_cycle, make_items

ITEMS = make_items(12)
SECOND = shifted(ITEMS, ["I01", "I02"], 0.9)
DATA = groups_of(ITEMS, SECOND, shifted(SECOND, ["I05"], 0.9), n=2500)
BANK = pl.DataFrame([{"item": name, "a": item["a"], "b": item["b"]} for name, item in ITEMS.items()])
STEPS = {"2": ("I01", "I02"), "3": ("I05",)}
WINDOWS = {"2": ("I01", "I02"), "3": ("I01", "I02", "I05")}


@pytest.mark.parametrize("options", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize(
    ("calibration", "approach", "dropped"),
    [
        ("separate", "chain", STEPS),
        ("separate", "joint_restricted", WINDOWS),
        ("concurrent", "chain", STEPS),
        ("concurrent", "joint", {"3": WINDOWS["3"]}),
        ("common_slopes", "joint", {"3": WINDOWS["3"]}),
        ("fixed", "chain", WINDOWS),
    ],
)
def test_purification_recovers_the_trend_and_revises_nothing(options, calibration, approach, dropped):
    options = options | {"calibration": calibration, "approach": approach, "dif": "purify"}
    trend = estimate_trend(DATA, **options)
    assert trend.dif.dropped == dropped
    assert trend.mean == pytest.approx([0, 0.3, 0.6], abs=0.08)
    assert not trend.item_drift.select("group", "item", "round").is_duplicated().any()
    if approach != "joint":
        before = estimate_trend({name: DATA[name] for name in "12"}, **options)
        assert trend.mean[:2] == pytest.approx(before.mean, abs=1e-9)
        assert trend.item_drift.filter(group="2").equals(before.item_drift)


def test_purified_concurrent_calibration_frees_slopes_too():
    items = changed(ITEMS, ITEMS, a=1.4)
    data = groups_of(items, changed(items, ["I01", "I02", "I03"], a=0.55), n=6000)
    assert estimate_trend(data, calibration="concurrent").sd[1] < 0.92
    assert estimate_trend(data, calibration="concurrent", dif="purify").sd[1] == pytest.approx(1, abs=0.04)


def test_the_diagnostic_reads_no_responses_and_drops_nothing():
    analysis, plain = Analysis.of(link="mgm"), estimate_trend(DATA, link="mgm")
    fits = {name: fit_cycle(name, sample, analysis.fit) for name, sample in plain.samples.items()}
    dif = find_drift(fits, {}, analysis, {}, {})
    assert dif.dropped == {}
    assert set(dif.flagged) >= {"I01", "I02", "I05"}
    assert len(dif.item_drift) == 24
    assert plain.item_parameters["in_link"].all()
    assert find_drift(fits, {}, Analysis.of(dif="purify"), {}, {}).dropped == STEPS
    assert find_drift({"1": fits["1"]}, {}, analysis, {}, {}) is None
    assert find_drift(fits, {}, analysis, {("2", item): "weak" for item in ITEMS}, {}) is None


def test_a_pooled_target_gives_one_row_for_each_step_and_item():
    drift = estimate_trend(DATA, dif="purify", rmsd_target="pooled", procedure="one_step").item_drift
    assert drift.group_by("group").len().sort("group").rows() == [("2", 12), ("3", 12)]
    assert drift.filter("flagged")["item"].to_list() == ["I01", "I02", "I05"]


@pytest.mark.parametrize("method", ["parameter", "wald"])
def test_drift_from_an_item_bank_is_found_in_the_first_cycle_too(method):
    data = {name: DATA[name] for name in "23"}
    trend = estimate_trend(data, calibration="fixed", bank=BANK, dif="purify", **METHODS[method])
    assert trend.dif.dropped == WINDOWS
    assert trend.own_mean == pytest.approx([0.3, 0.6], abs=0.06)


def test_a_bank_has_no_responses_to_test():
    with pytest.raises(IrtError, match="no responses"):
        Analysis.of(calibration="fixed", bank=True, dif="purify", dif_method="lrt")


def test_only_the_chosen_anchor_is_purified():
    anchor = ["I01", "I02", "I03", "I04"]
    trend = estimate_trend({name: DATA[name] for name in "12"}, dif="purify", anchor=anchor)
    assert sorted(trend.dif.flagged + trend.dif.anchor) == anchor
    assert len(trend.dif.anchor) == 3
    assert any("min_anchor" in note for note in trend.notes)


def test_drift_in_most_items_is_noted():
    rng = np.random.default_rng(2)
    scattered = {name: item | {"b": item["b"] + rng.normal(0, 0.8)} for name, item in ITEMS.items()}
    trend = estimate_trend(groups_of(ITEMS, scattered), dif="purify")
    assert any("Most common items drift" in note for note in trend.notes)
