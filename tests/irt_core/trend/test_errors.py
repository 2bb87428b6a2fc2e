"""A trend's linking error after a selection of items, and without one."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from irt_core import IrtError, estimate_trend
from support.irt import make_groups, make_items

ITEMS = make_items(10)
MOVED = ITEMS | {
    item: ITEMS[item] | {"b": ITEMS[item]["b"] + shift}
    for item, shift in (("I04", 1.5), ("I05", 0.4), ("I06", -0.3))
}
DATA = {"1": make_groups(ITEMS, 1500, [0])["1"], "2": make_groups(MOVED, 1500, [0.4], [1.2], seed=2)["1"]}
BANK = pl.DataFrame([{"item": name, "a": item["a"], "b": item["b"]} for name, item in ITEMS.items()])


def trend(data=DATA, **options):
    return estimate_trend(data, model="2pl", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"dif": "purify"},
        {"dif": "purify", "link": "mgm", "errors": "ajk"},
        {"dif": "purify", "calibration": "concurrent"},
        {"dif": "purify", "calibration": "fixed", "bank": BANK},
        {"calibration": "regularized"},
    ],
    ids=lambda options: "-".join(value for value in options.values() if isinstance(value, str)),
)
def test_a_selection_adds_its_distance_from_the_bisquare_to_that_links_error(options):
    selected, robust = trend(**options), trend().changes
    unit = selected.sd[0]  # not 1 on a bank's metric
    distance = selected.changes["change"] - unit * robust["change"]
    assert distance.abs().max() > 1e-3
    expected = np.hypot(unit * robust["total_error"], distance)
    assert_allclose(selected.changes["total_error"], np.maximum(expected, selected.changes["standard_error"]))


def test_under_irtlinks_conventions_the_selection_is_not_counted():
    purified = trend(dif="purify", conventions="irtlink")
    assert purified.dif.linkable == tuple(ITEMS)
    chosen = trend(exclude=purified.dif.flagged, conventions="irtlink")
    assert purified.dif.flagged
    assert_allclose(purified.errors.raw, chosen.errors.raw)


def test_cycles_that_only_a_bank_joins_say_that_the_selection_is_not_counted():
    apart = {"1": DATA["1"][:, :5], "2": DATA["2"][:, 5:]}
    (note,) = trend(apart, dif="purify", calibration="fixed", bank=BANK).notes[:1]
    assert "do not count the selection" in note


@pytest.mark.parametrize("options", [{}, {"calibration": "concurrent"}, {"dif": "purify"}], ids=str)
def test_le_none_leaves_the_standard_error_alone(options):
    none, usual = trend(le="none", **options).changes, trend(**options).changes
    assert none["change", "standard_error"].equals(usual["change", "standard_error"])
    assert all(none[name].is_null().all() for name in ("linking_error", "total_error", "lower", "p_value"))
    assert set(none["reason"]) == {'not computed: errors = "none"'}
    with pytest.raises(IrtError, match="the same option"):
        trend(le="none", errors="ajk")


def test_a_covariance_by_group_replaces_the_fits():
    small, large = (
        trend(vcov=[size * np.eye(20)] * 2, link="mgm").errors.sampling for size in (0.001, 0.004)
    )
    assert small[3, 3] > 0
    assert_allclose(large, 4 * small)


def test_an_item_that_the_bisquare_sets_aside_has_a_code():
    row = trend().item_parameters.filter(item="I04")["in_link", "exclusion", "set_aside", "link_weight"]
    assert row.rows() == [(False, "set_aside", None, None), (False, "set_aside", "location", 0)]
