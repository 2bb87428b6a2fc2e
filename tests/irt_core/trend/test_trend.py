import numpy as np
import polars as pl
import pytest

import irt_core
from irt_core import IrtError, sampling
from irt_core.calibration import replicates
from irt_core.data.frames import to_samples
from irt_core.data.sample import Responses, Sample
from irt_core.options.analysis import Analysis
from support.irt import answer, make_groups, make_items

ITEMS = make_items(12, partial_credit=2)
TESTLETS = {item: f"T{k // 2}" for k, item in enumerate(ITEMS)}
DATA = make_groups(ITEMS, 1000, [0, 0.4, 0.7], [1, 1.2, 0.9], missing=0.1, drift=0.15)
WEIGHTS = {name: np.random.default_rng(int(name)).lognormal(0, 0.3, 1000) for name in DATA}
STRATEGIES = {
    "separate": {},
    "restricted link": {"approach": "joint_restricted"},
    "concurrent chain": {"calibration": "concurrent"},
    "concurrent restricted": {"calibration": "concurrent", "approach": "joint_restricted"},
    "fixed": {"calibration": "fixed"},
    "regularized chain": {"calibration": "regularized"},
    "concurrent joint": {"calibration": "concurrent", "approach": "joint"},
    "common slopes": {"calibration": "common_slopes"},
}
SEQUENTIAL = list(STRATEGIES)[:6]
FIGURES = ["change", "standard_error", "linking_error", "raw_linking_error", "degrees_of_freedom"]


def changed(group, **columns):
    return DATA | {group: DATA[group].with_columns(**columns)}


def reason(trend, group, item):
    return trend.item_parameters.filter(group=group, item=item)["excluded_because"].item()


@pytest.mark.slow
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("model", ["1pl", "2pl", "3pl"])
def test_every_strategy_finds_the_truth_within_its_errors(strategy, model):
    items = make_items(12, partial_credit=2, unit_slopes=model == "1pl", guessing=10 * (model == "3pl"))
    data = make_groups(items, 1000, [0, 0.4, 0.7], [1, 1.2, 0.9], seed=3, drift=0.1)
    trend = irt_core.estimate_trend(
        data, model=model, pweights=WEIGHTS, testlets=TESTLETS, **STRATEGIES[strategy]
    )
    changes = trend.changes
    truth = [0.4, 0.7, 0.3, 0.2, -0.1, -0.3]
    assert ((changes["change"] - pl.Series(truth)).abs() < 3.3 * changes["total_error"]).all()
    assert changes["total_error"].max() < 0.2  # well below the changes, so that the line above can fail
    np.testing.assert_allclose(
        changes["total_error"], np.hypot(changes["standard_error"], changes["linking_error"])
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "dif"),
    [*((name, "none") for name in SEQUENTIAL), *((name, "purify") for name in SEQUENTIAL[:-1])],
)
def test_a_new_cycle_revises_no_figure_and_no_error(strategy, dif):
    before, after = (
        irt_core.estimate_trend(
            dict(list(DATA.items())[:n]),
            pweights=list(WEIGHTS.values())[:n],
            testlets=TESTLETS,
            dif=dif,
            **STRATEGIES[strategy],
        ).changes.filter(from_group="1", to_group="2")
        for n in (2, 3)
    )
    np.testing.assert_allclose(before[FIGURES], after[FIGURES], rtol=1e-7, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("calibration", ["concurrent", "fixed"])
def test_the_jackknife_of_a_constrained_fit_equals_refits_without_each_unit(calibration):
    data, options = {name: DATA[name] for name in "12"}, {"calibration": calibration}
    trend = irt_core.estimate_trend(data, testlets=TESTLETS, **options)
    refits = [
        irt_core.calibrate(data, exclude=[item for item in ITEMS if TESTLETS[item] == unit], **options).mean[
            1
        ]
        for unit in sorted(set(TESTLETS.values()))
    ]
    expected = np.sqrt(5 / 6 * np.sum((refits - trend.mean[1]) ** 2))
    assert trend.linking_errors["raw"][0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("calibration", ["concurrent", "fixed", "common_slopes"])
def test_without_drift_the_standard_error_is_the_spread_and_the_linking_error_vanishes(calibration):
    items, trends = make_items(8), []
    for seed in range(100):
        data = make_groups(items, 2000, [0, 0.4], seed=seed)
        trends.append(irt_core.estimate_trend(data, calibration=calibration))
    sampled, raw, corrected = (
        np.mean([getattr(t.errors, key)[1, 1] for t in trends]) for key in ("sampling", "raw", "corrected")
    )
    assert np.sqrt(sampled) == pytest.approx(np.std([t.mean[1] for t in trends], ddof=1), rel=0.2)
    assert abs(corrected) < 0.2 * raw


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["separate", "concurrent chain", "fixed", "common slopes"])
def test_recalibrated_replicates_agree_with_the_cluster_sandwich(strategy):
    schools = np.arange(1000) // 40
    # Delete-one-school replicates estimate what the sandwich does.
    designs = [
        {name: sampling.clustered(w, schools) for name, w in WEIGHTS.items()},
        {
            name: sampling.replicated(w, w[:, None] * (schools[:, None] != np.arange(25)), 24 / 25)
            for name, w in WEIGHTS.items()
        },
    ]
    options = STRATEGIES[strategy]
    sandwich, recalibrated = (
        irt_core.estimate_trend(DATA, designs=d, threads=2, **options).changes for d in designs
    )
    np.testing.assert_allclose(recalibrated["standard_error"], sandwich["standard_error"], rtol=0.04)


def test_threads_change_no_figure():
    rng = np.random.default_rng(0)
    designs = {
        n: sampling.jackknife(w, rng.integers(10, size=1000), rng.integers(2, size=1000), full=True)
        for n, w in WEIGHTS.items()
    }
    one, two = (irt_core.estimate_trend(DATA, designs=designs, threads=n).changes for n in (1, 2))
    assert one.equals(two)


def test_a_replicate_that_empties_a_category_counts_and_is_named():
    zones, halves = np.arange(1000) % 20, np.arange(1000) // 20 % 2
    solved = DATA["2"]["I10"].fill_null(0).to_numpy() * (zones == 3) * (halves == 0)
    designs = {name: sampling.jackknife(np.ones(1000), zones, halves, full=False) for name in DATA}
    trend = irt_core.estimate_trend(changed("2", I10=pl.Series(solved)), designs=designs, model="1pl")
    assert "20 replicates" in trend.notes[0]
    assert "I10 (1)" in trend.notes[0]
    assert trend.table["standard_error"].max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["separate", "concurrent joint", "fixed"])
@pytest.mark.parametrize(
    ("column", "expected"),
    [(1 - pl.col("I03"), "a negative slope suggests a wrong key"), (pl.lit(1), "constant: every score is 1")],
    ids=["miskeyed", "constant"],
)
def test_a_broken_item_leaves_the_link_with_its_reason(strategy, column, expected):
    trend = irt_core.estimate_trend(changed("2", I03=column), **STRATEGIES[strategy])
    assert expected in reason(trend, "2", "I03")
    absent = irt_core.estimate_trend(DATA | {"2": DATA["2"].drop("I03")}, **STRATEGIES[strategy])
    np.testing.assert_allclose([trend.mean, trend.sd], [absent.mean, absent.sd], atol=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("recode", [{2: 1}, {1: 0}], ids=["top", "middle"])
def test_an_empty_category_ends_a_link_but_not_a_concurrent_fit(recode):
    data = changed("2", I12=pl.col("I12").replace(recode))
    assert reason(irt_core.estimate_trend(data), "2", "I12") == f"empty category: nobody scored {min(recode)}"
    assert reason(irt_core.estimate_trend(data, calibration="concurrent"), "2", "I12") is None


def test_a_design_that_screening_disconnects_is_refused():
    data = {"old": DATA["1"][:, :6], "new": DATA["2"][:, 5:].with_columns(I06=1 - pl.col("I06"))}
    for options in STRATEGIES.values():
        with pytest.raises(IrtError, match="new"):
            irt_core.estimate_trend(data, **options)


@pytest.mark.parametrize("strategy", ["separate", "concurrent chain", "fixed"])
def test_a_link_on_one_unit_has_no_linking_error(strategy):
    data = DATA | {"2": DATA["2"][:, :8], "3": DATA["3"][:, 6:], "1": DATA["1"][:, :6]}
    table = irt_core.estimate_trend(data, testlets=TESTLETS, **STRATEGIES[strategy]).table
    assert table["total_error"].is_null().to_list() == [False, False, True]
    assert "T3" in table["reason"][2]


@pytest.mark.slow
def test_unit_slopes_do_not_distort_the_trend():
    data = make_groups(make_items(15, unit_slopes=True), 20000, [0, 0.6, 1.2], [1.2, 1.8, 1.8])
    for strategy in ("separate", "concurrent chain", "concurrent joint", "fixed"):
        trend = irt_core.estimate_trend(data, model="1pl", **STRATEGIES[strategy])
        np.testing.assert_allclose([trend.mean, trend.sd], [[0, 0.5, 1], [1, 1.5, 1.5]], atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_another_reference_rescales_and_one_group_is_a_trend(strategy):
    first, second = (irt_core.estimate_trend(DATA, ref=ref, **STRATEGIES[strategy]) for ref in (1, "2"))
    np.testing.assert_allclose(second.mean, (first.mean - first.mean[1]) / first.sd[1], atol=1e-9)
    assert second.table["total_error"][1] == 0
    alone = irt_core.estimate_trend({"1": DATA["1"]}, **STRATEGIES[strategy])
    assert alone.table["mean", "sd", "total_error"].rows() == [(0, 1, 0)]


def test_senate_weights_calibrate_and_full_weights_report():
    rng, n = np.random.default_rng(1), 6000
    state = np.arange(n) % 2
    samples = {}
    for name, share in (("1", 0.5), ("2", 0.9)):
        # Neither state changes, but the abler one grows.
        scores = to_samples([answer(ITEMS, rng.normal(state - 0.5, 1), rng)])["1"].responses
        samples[name] = Sample(scores, sampling.independent(np.where(state, share, 1 - share)), senate=state)
    trend = irt_core.estimate_trend(samples)
    assert trend.link.mu[1] == pytest.approx(0, abs=0.06)
    assert trend.mean[1] == pytest.approx(0.4 / np.sqrt(1.25), abs=0.06)


def test_the_trend_follows_the_rules_for_scoring():
    samples = to_samples(DATA)
    responses = samples["3"].responses
    zeros = Responses(responses.items, np.maximum(responses.scores, 0), responses.max_scores)
    plain = irt_core.estimate_trend(samples)
    strict = irt_core.estimate_trend(samples | {"3": Sample(responses, samples["3"].design, zeros)})
    np.testing.assert_array_equal(plain.parameters.b, strict.parameters.b)
    assert strict.mean[2] < plain.mean[2] - 0.2
    assert strict.mean[2] == pytest.approx(
        irt_core.person_scores(strict).filter(group="3")["estimate"].mean(), abs=1e-4
    )


def test_a_bank_places_every_cycle():
    bank = pl.DataFrame([{"item": name, "a": item["a"], "b": item["b"]} for name, item in ITEMS.items()][:10])
    data = make_groups(ITEMS, 5000, [0.5, 1.0], [1, 1])
    trend = irt_core.estimate_trend(data, calibration="fixed", bank=bank)
    np.testing.assert_allclose(trend.mean, [0.5, 1.0], atol=0.05)
    assert trend.table["change"][1] == pytest.approx(0.5, abs=0.06)
    with pytest.raises(IrtError, match="The item bank shares no item with the data"):
        irt_core.estimate_trend(
            data, calibration="fixed", bank=bank.with_columns(item="other" + pl.col("item"))
        )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"modle": "2pl"}, 'Did you mean "model"'),
        ({"calibration": "concurrent", "link": "mm"}, 'link has no effect under calibration = "concurrent"'),
        ({"calibration": "concurrent", "errors": "sandwich_osw"}, "has no link"),
        ({"calibration": "fixed", "approach": "joint"}, "Remove approach"),
        ({"calibration": "common_slopes", "approach": "chain"}, "Remove approach"),
        ({"calibration": "regularized", "dif": "purify"}, "frees drifting items itself"),
        ({"cutoff": 0.1}, 'without dif = "purify"'),
        ({"bank": True}, 'needs calibration = "fixed"'),
        ({"approach": "joint", "link": "mm"}, "mm"),
        ({"exclude": "I01"}, "list of item names"),
        ({"min_slope": "low"}, "Give a number"),
    ],
)
def test_a_combination_without_meaning_is_refused_before_any_fit(keys, message):
    with pytest.raises(IrtError, match=message):
        Analysis.of(**keys)


@pytest.mark.parametrize("options", [{"link": "mm", "loss": "mad"}, {"calibration": "regularized"}], ids=str)
def test_an_item_that_only_a_middle_step_drops_shows_there(options):
    data = irt_core.sim_trend_data(4, 3000, 12, overlap=1, shifts={"A04": [0, 0, 1.5, 1.5]}, seed=1)
    rows = irt_core.estimate_trend(data, **options).item_parameters.filter(item="A04")
    assert rows["in_link"].all()
    assert rows["links_back"].to_list() == [False, True, False, True]


@pytest.mark.long
@pytest.mark.parametrize("calibration", ["concurrent", "fixed"])
def test_under_strong_drift_the_correction_takes_off_no_more_than_sampling_adds(calibration):
    items = ITEMS | {name: ITEMS[name] | {"a": 2.2} for name in ("I11", "I12")}
    drifted = items | {name: items[name] | {"b": items[name]["b"] + 0.8} for name in ("I11", "I12")}
    shifts, errors = [], []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        data = [answer(items, rng.normal(size=1000), rng), answer(drifted, rng.normal(size=1000), rng)]
        trend = irt_core.estimate_trend(data, testlets=TESTLETS, calibration=calibration)
        shifts.append(trend.unit_influence.filter(group="2")["mean_shift"].to_numpy())
        errors.append((trend.errors.raw[1, 1], trend.errors.corrected[1, 1]))
    (raw, corrected), noise = np.mean(errors, axis=0), 5 / 6 * np.var(shifts, axis=0, ddof=1).sum()
    # The correction is the noise without drift. What drift adds to the noise is lost beside the drift itself.
    assert noise / 2 < raw - corrected < noise
    assert np.sqrt(corrected) == pytest.approx(np.sqrt(raw - noise), rel=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("calibration", ["concurrent", "fixed"])
def test_a_long_chain_of_constrained_fits_keeps_its_linking_error(calibration):
    """With equally good items, it is the standard error of their mean true drift."""
    pool, drift = {"a": [1.2], "b": [-0.5, 0, 0.5]}, {"dif": "random", "dif_pct": 1, "dif_sd": 0.25}
    found, true = [], []
    for seed in range(3):
        data = irt_core.sim_trend_data(5, 500, I=20, overlap=1, mu=0, pool=pool, seed=seed, **drift)
        found.append(irt_core.estimate_trend(data, calibration=calibration).errors.corrected[4, 4])
        true.append(data.dif_effects[:, 4].var(ddof=1) / 20)
    assert np.mean(found) ** 0.5 == pytest.approx(np.mean(true) ** 0.5, rel=0.2)


@pytest.mark.parametrize("strategy", ["separate", "concurrent chain", "fixed"])
def test_replicates_that_keep_their_newton_step_give_the_errors_of_full_refits(strategy, monkeypatch):
    zones, halves = np.arange(1000) % 40, np.arange(1000) // 40 % 2
    designs = {name: sampling.jackknife(w, zones, halves, full=False) for name, w in WEIGHTS.items()}
    stepped = irt_core.estimate_trend(DATA, designs=designs, **STRATEGIES[strategy])
    monkeypatch.setattr(replicates, "AGREEMENT", 0.0)
    refitted = irt_core.estimate_trend(DATA, designs=designs, **STRATEGIES[strategy])
    for table, column in (("changes", "standard_error"), ("item_parameters", "a_se")):
        errors = [getattr(trend, table)[column].to_numpy() for trend in (stepped, refitted)]
        np.testing.assert_allclose(*errors, rtol=0.02)
    assert not stepped.changes.equals(refitted.changes)
