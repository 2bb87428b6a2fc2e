from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from irt_core.data.sample import MISSING
from irt_core.review.checks import fitted, losses
from irt_core.review.checks.labels import changed_labels
from irt_core.review.delivery import OMITTED
from irt_core.review.summary import summarise
from support.review import BLOCKS, ITEMS, N_ITEMS, delivery_of, draw_scores, screened, stops

DESIGNS = ("one form", "booklets", "routing")
PERSONS, COLUMNS = np.arange(1500)[:, None], np.arange(N_ITEMS)
CHANCE = np.random.default_rng(9).random((1500, N_ITEMS))


def put(scores, where, value):
    """Only in the cells that were given."""
    return np.where(where & (scores >= 0), value, scores)


FAULTS = {
    "all reversed": ("uncorrelated_link", lambda x, _: put(x, True, 1 - x)),
    "columns moved by one": ("uncorrelated_link", lambda x, _: np.roll(x, 1, axis=1)),
    "every sixth key wrong": ("miskeyed_items", lambda x, _: put(x, COLUMNS % 6 == 0, 1 - x)),
    "columns sorted apart": (
        "miskeyed_items",
        lambda x, _: put(x, COLUMNS % 3 == 0, np.random.default_rng(0).permuted(draw_scores(7), axis=0)),
    ),
    "constant items": ("degenerate_items", lambda x, _: put(x, COLUMNS < 4, 0)),
    "a copied column": ("copied_columns", lambda x, _: x[:, np.where(COLUMNS == 5, 2, COLUMNS)]),
    "rows exported twice": ("copied_rows", lambda x, _: np.vstack([x, x[:100]])),
    "a row filled down": (
        "copied_rows",
        lambda x, _: np.vstack(
            [x, x[np.full(150, np.argmin(abs(x.clip(0).sum(1) - 0.5 * (x >= 0).sum(1))))]]
        ),
    ),
    "rows of the last cycle": ("copied_rows", lambda x, old: np.vstack([x, old[:300]])),
    "the last cycle, shuffled": ("copied_cycle", lambda _, old: old[::-1]),
    "absent persons as zeros": ("zero_scores", lambda x, _: put(x, PERSONS < 75, 0)),
    "absent persons": ("absence_jump", lambda x, _: put(x, PERSONS < 200, MISSING)),
    "omissions": ("unanswered_jump", lambda x, _: put(x, CHANCE < 0.2, OMITTED)),
    "blanks": ("unanswered_jump", lambda x, _: put(x, CHANCE < 0.15, MISSING)),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("change", [-1, 1])
def test_sound_cycles_have_no_finding(design, change):
    drift = np.random.default_rng(0).normal(0, 0.2, N_ITEMS)
    weights = np.random.default_rng(1).lognormal(0, 0.7, 1500)
    later = draw_scores(2, design=design, mean=change, harder=drift)
    assert not screened(delivery_of(draw_scores(1, design=design), weights), delivery_of(later, weights))


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_delivery_is_stopped_by_name(design, fault):
    code, broken = FAULTS[fault]
    old = draw_scores(1, design=design)
    assert code in stops(screened(delivery_of(old), delivery_of(broken(draw_scores(2, design=design), old))))


def test_one_faulty_item_is_named_and_stops_nothing():
    scores = put(put(draw_scores(1), COLUMNS == 3, 1 - draw_scores(1)), COLUMNS == 7, 1)
    scores = put(scores, (COLUMNS == 9) & (CHANCE < 0.3), OMITTED)
    findings = screened(delivery_of(put(draw_scores(2), CHANCE < 0.02, OMITTED)), delivery_of(scores))
    expected = {("wrong_key", "i03"), ("constant_item", "i07"), ("omission_jump", "i09")}
    assert {(finding.code, finding.item) for finding in findings} == expected


@pytest.mark.parametrize("value", ["reversed", 0])
def test_a_booklet_that_disagrees_is_stopped_in_a_first_cycle(value):
    scores = draw_scores(1, design="booklets")
    cells = (PERSONS % 3 == 0) & (BLOCKS == 1)
    scores = (
        put(scores, cells, 0)
        if value == 0
        else put(scores, cells & (abs(scores.clip(0).mean(0) - 1 / 3) > 0.13), 1 - scores)
    )
    assert set(stops(screened(delivery_of(scores)))["disagreeing_form"].evidence[1:]) <= set(ITEMS[12:24])


def test_omissions_that_turn_blank_are_stopped_and_a_return_to_an_earlier_level_is_not():
    old, new = (put(draw_scores(seed), CHANCE < 0.05, code) for seed, code in ((1, OMITTED), (2, MISSING)))
    assert list(stops(screened(delivery_of(old), delivery_of(new)))) == ["unanswered_jump"]
    again = put(draw_scores(3), CHANCE < 0.05, OMITTED)
    assert not screened(delivery_of(old), delivery_of(new), delivery_of(again))


@pytest.mark.parametrize(("booklets", "severity"), [("MMRB-", "stop"), ("MRRRRRRB--", "warning")])
def test_booklets_without_any_of_the_domains_are_told_from_absent_persons(booklets, severity):
    """A booklet has mathematics, reading, both, or neither."""

    def delivery(seed, booklets):
        scores, booklet = draw_scores(seed), np.resize(list(booklets), (1500, 1))
        domains = {
            name: delivery_of(put(part, ~np.isin(booklet, [name, "B"]), MISSING)).domains["all"]
            for name, part in zip("MR", np.hsplit(scores, 2), strict=True)
        }
        return replace(delivery_of(scores), domains=domains)

    findings = screened(delivery(1, "MMRB"), delivery(2, booklets))
    assert [(each.code, each.severity) for each in findings] == [("absence_jump", severity)]


def test_short_tests_repeat_rows_by_chance_but_not_with_their_weights():
    scores, weights = draw_scores(1, 6000)[:, :10], np.random.default_rng(0).lognormal(0, 0.3, 6000)
    assert not screened(delivery_of(draw_scores(2, 6000)[:, :10]), delivery_of(scores))
    rows = np.r_[:6000, :600]
    assert list(stops(screened(delivery_of(scores[rows], weights[rows])))) == ["copied_rows"]


@pytest.mark.parametrize("large", [[999], [9999, 9999, 99999], [2300] * 20])
def test_dominating_weights_are_stopped_and_stay_private(large):
    weights = np.random.default_rng(0).lognormal(3.1, 0.3, 1500)
    weights[: len(large)] = large
    [finding] = screened(delivery_of(draw_scores(1), weights))
    assert (finding.code, finding.statistics) == ("dominating_weight", None)
    assert str(max(large)) in finding.detail


def test_the_weights_of_senate_strata_may_differ_in_size():
    country = np.arange(1500) < 60
    assert not screened(delivery_of(draw_scores(1), np.where(country, 5000.0, 1), senate=country))


@pytest.mark.parametrize(
    ("column", "values", "severity"),
    [
        ("senate", "ABCD", "stop"),
        ("senate", "AB", "stop"),
        ("region", "AB", "stop"),
        ("region", "AAAAAABC", "stop"),
        ("region", "ABZ", "warning"),
        ("region", "ABC" * 30 + "D", None),
    ],
)
def test_a_change_of_the_population(column, values, severity):
    cycles = (
        delivery_of(draw_scores(seed), **{column: np.resize(list(each), 1500)})
        for seed, each in enumerate(("ABC", values))
    )
    assert [(each.code, each.severity) for each in screened(*cycles)] == (
        [("population_change", severity)] if severity else []
    )


@pytest.mark.parametrize(
    ("labels", "severity"),
    [
        ("boy girl other", "stop"),
        ("girl boy unknown", "stop"),
        ("Fille Garçon Autre", "warning"),
        ("GIRL Boys other", None),
    ],
)
def test_value_labels(labels, severity):
    now, before = (dict(zip("123", each.split(), strict=True)) for each in (labels, "girl boy other"))
    findings = changed_labels("sex", now, before, "2019.sav", "2019", False)
    assert [each.severity for each in findings] == ([severity] if severity else [])


@pytest.mark.parametrize(
    ("n_left", "evidence", "is_lost"),
    [
        (28, {}, False),
        (28, {"unread": ["i280", "age"]}, False),
        (28, {"unread": [f"I_{number:03d}_r" for number in range(28, 36)]}, True),
        (28, {"stated": ITEMS}, True),
        (28, {"published": ITEMS}, True),
        (24, {"unread": [f"v{number}" for number in range(12)]}, True),
        (24, {"in_files": ITEMS}, True),
        (12, {}, True),
    ],
)
def test_lost_items_are_told_from_retired_ones(n_left, evidence, is_lost):
    before, now = (summarise(delivery_of(draw_scores(1, 100)[:, :n])) for n in (N_ITEMS, n_left))
    fields = dict.fromkeys(("stated", "in_files", "published", "unread"), ()) | evidence
    expected = losses.ExpectedItems({item: item for item in ITEMS}, **fields)
    findings = stops(losses.lost_items("all", expected, now, before))
    assert [each.evidence for each in findings.values()] == ([ITEMS[n_left:]] if is_lost else [])


def test_a_published_cycle_may_lose_a_few_persons():
    severities = [
        [each.severity for each in losses.shrunken_cycle({"all": n}, {"all": 1000})]
        for n in (1200, 999, 980, 900)
    ]
    assert severities == [[], [], ["warning"], ["stop"]]


def test_a_panel_whose_ids_do_not_recur():
    assert not list(losses.unrepeated_persons(["2", "3"], {"a": ["01", "02"]}))
    assert list(losses.unrepeated_persons(["7"], {"a": ["01", "02"]}))


@pytest.mark.parametrize(
    ("drift", "severity"), [([0.8] * 8, "stop"), ([0.8, -0.8] * 4, "warning"), ([0.2] * 8, None)]
)
def test_only_drift_in_one_direction_biases_a_group(drift, severity):
    rows = {"grouping": "country", "group_value": "D", "item": ITEMS, "n_persons": 2000, "n_others": 6000}
    before = pl.DataFrame(rows | {"dif": np.sin(COLUMNS), "standard_error": 0.06, "least_variance": 0.003})
    now = before.with_columns(pl.col("dif") + np.r_[drift, np.zeros(28)] - np.sum(drift) / N_ITEMS)
    findings = list(fitted.changed_dif(now, before, "b", "a"))
    assert [(each.severity, each.evidence[2:]) for each in findings] == (
        [(severity, ITEMS[:8])] if severity else []
    )
