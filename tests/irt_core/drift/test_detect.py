import numpy as np
import polars as pl
import pytest
from scipy import stats

from irt_core import IrtError, calibrate, dependent_vcov, detect_dif, link_groups, sampling, sim_trend_data
from support.drift import METHODS, as_arguments, changed, groups_of, shifted
from support.irt import answer, items_of, make_items, probabilities

ITEMS = make_items(10)
PLAIN = changed(ITEMS, ITEMS, a=1.0, b=0.0)
every_method = pytest.mark.parametrize(
    "options", [as_arguments(keys) for keys in METHODS.values()], ids=METHODS
)


@every_method
@pytest.mark.parametrize(
    ("model", "items"),
    [
        ("1pl", make_items(10, unit_slopes=True, partial_credit=3)),
        ("2pl", make_items(10, partial_credit=3)),
        (
            {"I01": "3pl", "I02": "3pl", "I03": "1pl"},
            changed(make_items(10, 0, guessing=2, partial_credit=3), ["I03"], a=1.0),
        ),
    ],
    ids=["1pl+pcm", "2pl+gpcm", "mixed"],
)
def test_finds_the_drifting_items_under_every_model(options, model, items):
    data = groups_of(items, items, shifted(items, ["I02", "I09"], 0.8), missing=0.1)
    weights = {name: np.random.default_rng(1).uniform(0.5, 2, 2000) for name in data}
    dif = detect_dif(calibrate(data, model, pweights=weights), **options)
    assert dif.flagged == ("I02", "I09")
    assert dif.anchor == tuple(sorted(set(items) - {"I02", "I09"}))
    assert dif.converged
    assert dif.history[-1] == ()
    assert dif.item_drift.filter("flagged").select("group", "item").sort("item").rows() == [
        ("3", "I02"),
        ("3", "I09"),
    ]


@every_method
def test_drifting_items_do_not_make_sound_ones_look_guilty(options):
    fit = calibrate(groups_of(PLAIN, shifted(PLAIN, ["I01", "I02", "I03"], 0.8), n=8000))
    assert detect_dif(fit, **options).flagged == ("I01", "I02", "I03")
    assert len(detect_dif(fit, procedure="one_step", **options).flagged) > 3


def test_the_earlier_curve_shows_the_whole_drift_and_the_pooled_one_half():
    fit = calibrate(groups_of(PLAIN, shifted(PLAIN, ["I01"], 0.5), n=20_000))
    theta = stats.norm.ppf(np.arange(0.5, 2000) / 2000, 0.3)
    truth = np.sqrt(np.mean((probabilities(theta, 1, 0) - probabilities(theta, 1, 0.5)) ** 2))
    earlier, pooled = detect_dif(fit), detect_dif(fit, rmsd_target="pooled", procedure="one_step")
    assert earlier.flagged == ("I01",)
    assert earlier.rmsd.filter(item="I01")["rmsd"].item() == pytest.approx(truth, abs=0.01)
    assert pooled.rmsd.filter(item="I01")["rmsd"].to_list() == pytest.approx([0.45 * truth] * 2, abs=0.006)


def test_the_rmsd_of_partial_credit_is_that_of_the_linked_category_curves():
    items = make_items(6, partial_credit=2)
    fit = calibrate(groups_of(items, changed(items, ["I06"], tau=(-1.0, 1.0))))
    link, z = link_groups(fit, method="mgm"), np.linspace(-6, 6, 601)
    first = probabilities(link.mu[1] + link.sigma[1] * z, **items_of(fit.parameters, "1")["I06"])
    second = probabilities(z, **items_of(fit.parameters, "2")["I06"])
    expected = np.sqrt(np.average(((first - second) ** 2).mean(axis=1), weights=stats.norm.pdf(z)))
    dif = detect_dif(fit, procedure="one_step")
    assert dif.rmsd.filter(item="I06")["rmsd"].item() == pytest.approx(expected, abs=1e-5)
    assert dif.flagged == ("I06",)


@every_method
def test_a_change_of_guessing_is_drift(options):
    items = changed(make_items(12, guessing=1), ["I01"], a=1.8, b=1.0, c=0.1)
    fit = calibrate(groups_of(items, changed(items, ["I01"], c=0.35), n=4000), {"I01": "3pl"})
    assert detect_dif(fit, **options).flagged == ("I01",)


@pytest.mark.parametrize("rmsd_method", ["parameter", "data"])
def test_small_samples_do_not_pass_for_drift(rmsd_method):
    fits = [calibrate(groups_of(ITEMS, ITEMS, n=300, seed=seed)) for seed in range(15)]
    found = [detect_dif(fit, rmsd_method=rmsd_method) for fit in fits]
    table = pl.concat(dif.rmsd for dif in found)
    assert (table["rmsd"] > 0.05).sum() > 10
    assert sum(len(dif.flagged) for dif in found) <= 4
    assert table["rmsd_bc"].mean() < 0.8 * table["rmsd"].mean()
    assert table["n_persons"].unique().to_list() == [300]


def test_the_robust_z_drops_no_item_for_fitting_well():
    # Sizeable shifts in both directions leave the one sound item far below the median.
    items = dict(list(PLAIN.items())[:9])
    moved = shifted(shifted(items, list(items)[1:5], 0.6), list(items)[5:], -0.6)
    fit = calibrate(groups_of(items, moved, n=20_000), "1pl")
    options = {"cutoff_type": "data_driven", "procedure": "one_step", "alpha": 1}
    assert "I01" in detect_dif(fit, conventions="irtlink", **options).flagged
    assert "I01" not in detect_dif(fit, **options).flagged


@every_method
def test_drift_among_those_who_carry_the_weight_is_found(options):
    rng = np.random.default_rng(3)
    parts = (
        answer(shifted(ITEMS, ["I04"], 0.6), rng.normal(size=800), rng),
        answer(ITEMS, rng.normal(size=7200), rng),
    )
    data = {"1": answer(ITEMS, rng.normal(size=4000), rng), "2": pl.concat(parts)}
    weights = {"1": np.ones(4000), "2": np.repeat([36.0, 1.0], [800, 7200])}
    assert detect_dif(calibrate(data), **options).flagged == ()
    assert detect_dif(calibrate(data, pweights=weights), **options).flagged == ("I04",)


@every_method
def test_copies_of_a_person_in_one_cluster_add_no_evidence(options):
    data = groups_of(ITEMS, shifted(ITEMS, ["I04"], 0.3), n=700)
    tripled = {name: pl.concat([frame] * 3) for name, frame in data.items()}
    designs = dict.fromkeys(data, sampling.clustered(np.ones(2100), np.tile(np.arange(700), 3)))
    once = detect_dif(calibrate(data, covariance="sandwich"), procedure="one_step", **options).item_drift
    thrice = detect_dif(calibrate(tripled, designs=designs), procedure="one_step", **options).item_drift
    np.testing.assert_allclose(thrice["p_value"], once["p_value"], atol=0.003)


@every_method
def test_recurring_persons_make_a_change_clearer(options):
    # Half of the answers are the very same, so the differences have half of the variance.
    data = groups_of(ITEMS, ITEMS, n=1600)
    data["2"] = pl.concat(
        [data["1"][:800], answer(ITEMS, np.random.default_rng(5).normal(size=800), np.random.default_rng(6))]
    )
    ids = dict.fromkeys(data, range(1600))
    apart, paired = (
        detect_dif(calibrate(data, ids=own), procedure="one_step", **options).item_drift
        for own in (None, ids)
    )
    assert (paired["p_value"] < apart["p_value"]).all()
    if options["method"] != "rmsd":
        assert (paired["value"] / apart["value"]).median() == pytest.approx(2, rel=0.15)


def test_the_likelihood_ratio_is_that_of_two_concurrent_fits():
    items = make_items(8, partial_credit=2)
    data = groups_of(items, items, shifted(items, ["I08"], 0.4), n=800)
    invariant = calibrate(data, calibration="concurrent").log_likelihood
    for dif_type, key, df in (("uniform", "free_items", 2), ("both", "exclude", 6)):
        row = detect_dif(calibrate(data), "lrt", dif_type=dif_type, procedure="one_step").lrt.filter(
            item="I08"
        )
        freed = calibrate(data, calibration="concurrent", **{key: ["I08"]}).log_likelihood
        assert row["chisq"].item() == pytest.approx(2 * (freed - invariant), abs=1e-3)
        assert row["df"].item() == df


def test_later_rounds_test_against_the_purified_anchor():
    data = groups_of(ITEMS, shifted(ITEMS, ["I01", "I02", "I03"], 0.8))
    dif = detect_dif(calibrate(data), "lrt", alpha=0.001)
    null, freed = (
        calibrate(data, calibration="concurrent", exclude=[*dif.flagged, *more]).log_likelihood
        for more in ([], ["I07"])
    )
    assert dif.lrt.filter(item="I07")["chisq"].item() == pytest.approx(2 * (freed - null), abs=1e-3)
    assert sorted(dif.lrt["item"]) == sorted(ITEMS)


def test_the_uniform_wald_test_is_the_links_own_effect_over_its_error():
    items = make_items(10, partial_credit=2)
    fit = calibrate(groups_of(items, shifted(items, ["I05"], 0.4)))
    wald, effects = (
        detect_dif(fit, "wald", dif_type="uniform", procedure="one_step").wald,
        link_groups(fit, method="mgm").dif,
    )
    effects = wald.join(effects, on=["group", "item"])
    assert len(effects) == 10
    np.testing.assert_allclose(
        effects["chisq"], (effects["dif_effect"] / effects["dif_effect_se"]) ** 2, rtol=1e-4
    )


@pytest.mark.parametrize("method", ["lrt", "wald"])
def test_unit_slopes_are_not_tested(method):
    fit = calibrate(groups_of(PLAIN, PLAIN, PLAIN, n=400), "1pl")
    assert getattr(detect_dif(fit, method), method)["df"].unique().to_list() == [2]
    with pytest.raises(IrtError, match="no common item has one"):
        detect_dif(fit, method, dif_type="nonuniform")


@pytest.mark.parametrize("method", ["lrt", "wald"])
def test_uniform_and_nonuniform_drift_are_told_apart(method):
    items = changed(ITEMS, ["I01", "I02"], a=1.5, b=0.0)
    fit = calibrate(groups_of(items, changed(items, ["I02"], a=0.7), n=3000))
    found = {
        kind: detect_dif(fit, method, dif_type=kind, alpha=0.001).flagged
        for kind in ("uniform", "nonuniform")
    }
    assert found == {"uniform": (), "nonuniform": ("I02",)}


@every_method
def test_every_link_keeps_its_anchor(options):
    items = make_items(12)
    first, second = ({name: items[name] for name in list(items)[k : k + 6]} for k in (0, 6))
    scattered = {
        name: item | {"b": item["b"] + 0.9 * (k - 2.5)} for k, (name, item) in enumerate(first.items())
    }
    dif = detect_dif(calibrate(groups_of(first, scattered | second, second)), **options)
    assert len(dif.flagged) == 3
    assert set(dif.flagged) < set(first)
    assert not dif.converged
    assert "min_anchor" in dif.notes[0]


def test_the_round_limit_is_reported():
    dif = detect_dif(
        calibrate(groups_of(ITEMS, shifted(shifted(ITEMS, ["I01"], 1.5), ["I02"], 0.6))), max_iter=1
    )
    assert (dif.flagged, dif.rounds, dif.converged) == (("I01",), 1, False)
    assert "max_iter" in repr(dif)


@every_method
def test_groups_that_are_linked_only_through_a_later_one(options):
    items = make_items(14)
    first, second = ({name: items[name] for name in list(items)[k : k + 7]} for k in (0, 7))
    fit = calibrate(groups_of(first, second, shifted(items, ["I03", "I10"], 0.8)))
    assert detect_dif(fit, **options).flagged == ("I03", "I10")


@every_method
def test_screened_items_are_neither_flagged_nor_anchors(options):
    data = groups_of(ITEMS, ITEMS)
    data["2"] = data["2"].with_columns(I01=1 - pl.col("I01"), I02=1)
    dif = detect_dif(calibrate(data, exclude=["I03"]), **options)
    assert (dif.flagged, dif.anchor) == ((), tuple(sorted(ITEMS))[3:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mantel"}, "is unknown"),
        ({"cutof": 0.1}, "cutof is unknown"),
        ({"method": "lrt", "cutoff": 0.1}, "cutoff has no effect"),
        ({"tau": 2}, "tau has no effect"),
        ({"flag_on": "data"}, "flag_on has no effect"),
        ({"procedure": "one_step", "max_iter": 3}, "max_iter has no effect"),
        ({"cutoff": [0.05, 0.1]}, "Several cutoffs"),
        ({"cutoff": float("nan")}, "above 0"),
        ({"alpha": 5}, "at most 1"),
        ({"min_anchor": 0}, "whole number of at least 1"),
    ],
)
def test_options_without_meaning_are_refused(options, message):
    with pytest.raises(IrtError, match=message):
        detect_dif(calibrate(sim_trend_data(2, 200, seed=1)), **options)


def test_what_cannot_be_compared_is_refused():
    data = groups_of(ITEMS, ITEMS, n=300)
    strangers = {"1": data["1"], "2": data["2"].rename(str.lower)}
    for fit, message in (
        (calibrate(data, calibration="concurrent"), "separate"),
        (calibrate([data["1"]]), "only one"),
        (calibrate(strangers), "disconnected"),
    ):
        with pytest.raises(IrtError, match=message):
            detect_dif(fit)


def test_a_given_covariance_is_used_or_refused():
    data = sim_trend_data(2, 500, overlap=1, I=8, person_overlap=1.0, seed=1)
    fit = calibrate(data)
    given = detect_dif(fit, "wald", vcov=dependent_vcov(fit, data.person_ids)).wald
    declared = detect_dif(calibrate(data, ids=data.person_ids), "wald").wald
    np.testing.assert_allclose(given["chisq"], declared["chisq"], rtol=1e-4)
    for vcov, message in ((np.eye(32), "must be a Covariance"), (calibrate([data["1"]]).vcov, "no entry")):
        with pytest.raises(IrtError, match=message):
            detect_dif(fit, vcov=vcov)
