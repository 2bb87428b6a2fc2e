"""Where irtlink goes wrong (L1 to L10 for links, E1 to E9 for errors), the defaults do not."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from irt_core import IrtError, link_groups, linking_error
from irt_core.linking.methods.pairwise import PairwiseCurves
from support.linking import case_table, covariance_for, figures, simulated, with_values


def rasch_table(earlier, later):
    items = [f"I{i:02d}" for i in range(len(earlier))]
    groups = np.repeat([1, 2], len(items))
    return pl.DataFrame({"group": groups, "item": items * 2, "a": 1.0, "b": np.append(earlier, later)})


def without_link(table, keep=()):
    """The successive design, in which groups 2 and 3 share only the items to `keep`."""
    second = table.filter(group=2)["item"].to_list()
    return table.filter(
        (pl.col("group") != 3) | ~pl.col("item").is_in(second) | pl.col("item").is_in(list(keep))
    )


def test_l1_rounding_error_does_not_choose_the_minimum():
    table, rng = case_table("g4_2pl_random_incomplete"), np.random.default_rng(0)
    noisy = [table.with_columns(pl.col("a", "b") + rng.normal(0, 1e-12, table.height)) for _ in range(5)]
    found = np.array([figures(link_groups(frame, "joint", pow=0.5)) for frame in noisy])
    assert np.ptp(found, axis=0).max() < 1e-8


@pytest.mark.parametrize(
    ("keys", "loss"),
    [
        ({"loss": "ratio"}, lambda x: x**2 / (x**2 + 0.01)),
        ({"loss": "gaussian", "eps": 0.001}, lambda x: 1 - np.exp(-(x**2) / 0.001)),
        ({"loss": "log"}, lambda x: np.log(x**2 + 0.01)),
        ({"pow": 0.3}, lambda x: (x**2 + 0.001) ** 0.15),
    ],
)
def test_l1_no_point_of_a_fine_grid_is_lower(keys, loss):
    rng, grid = np.random.default_rng(1), np.linspace(-2, 2, 8001)[:, None]
    for _ in range(40):
        moved = rng.normal(0, 0.2, 12) + 0.8 * (np.arange(12) < 4)
        mu = link_groups(rasch_table(0 * moved, moved), fixed_scale=True, **keys).mu[1]
        assert loss(moved + mu).sum() <= loss(moved + grid).sum(axis=1).min() + 1e-9


def test_l2_simultaneous_haebara_estimates_under_the_l0_loss():
    table = case_table("g4_2pl_sparse_complete")
    zero, near = (link_groups(table, "joint", "haebara", pow=p, eps=0.001) for p in (0, 0.25))
    assert_allclose(figures(zero), figures(near), atol=0.03)
    assert zero.sigma[2] > 1.15


@pytest.mark.parametrize("method", ["haberman", "haebara", "sl"])
def test_l3_pairwise_links_honour_the_loss(method):
    table = case_table("g4_2pl_sparse_complete")
    plain, robust = (link_groups(table, "joint", method, variant="pairwise", pow=p) for p in (2, 0.5))
    assert np.abs(figures(plain) - figures(robust)).max() > 1e-3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"use_intercept": True}, "Did you mean .use_intercepts"),
        ({"use_intercepts": True}, "use_intercepts has no effect on a chain mgm"),
        ({"eps": 0.1}, "eps has no effect"),
        ({"weights": "normal_1"}, "weights has no effect"),
        ({"approach": "joint", "item_weights": "uniform"}, "item_weights has no effect"),
        ({"approach": "joint", "method": "haebara", "type": "symm"}, "type has no effect"),
        ({"method": "bisquare", "pow": 1}, "pow has no effect on a chain bisquare link"),
        ({"method": "bisquare", "conventions": "irtlink"}, "irtlink has no bisquare"),
        ({"approach": "joint", "method": "mm"}, "two groups at a time"),
        ({"approach": "joint", "loss": "mad"}, "between two groups"),
        ({"method": "sl", "type": "symm", "theta_metric": "from"}, "both scales"),
        ({"method": "ms", "pow": 1}, "Mean-sigma"),
        ({"pow": 3}, "pow cannot be 3"),
        ({"pow": 1, "loss": "ratio"}, "contradicts"),
        ({"pow": 1, "eps": "auto"}, "bounded loss"),
        ({"loss": "ratio", "eps": "auto"}, "needs the covariance"),
        ({"ref": 7}, "not a group"),
        ({"anchor": ["I01", "I99"]}, "I99"),
        ({"exclude": ["I99"]}, "I99"),
    ],
)
def test_l3_an_option_without_effect_is_refused(keys, message):
    with pytest.raises(IrtError, match=message):
        link_groups(simulated(), **keys)


def test_l4_zero_power_is_the_bounded_loss_and_the_log_loss_has_its_own_name():
    table = case_table("g2_2pl_sparse")

    def mu(**keys):
        return link_groups(table, method="haebara", **keys).mu[1]

    assert mu(pow=0) == mu(loss="ratio")
    assert mu(pow=0, conventions="irtlink") == mu(loss="log")
    assert abs(mu(loss="ratio") - mu(loss="log")) > 0.01


@pytest.mark.parametrize("method", ["haebara", "sl"])
def test_l5_pairwise_links_do_not_depend_on_which_group_is_first(method):
    table, keys = case_table("g4_2pl_random_successive"), {"variant": "pairwise", "ref": "1"}
    forward, backward = (
        link_groups(table, "joint", method, groups=list(o), **keys) for o in ("1234", "4321")
    )
    assert_allclose([forward.mu, forward.sigma], [backward.mu[::-1], backward.sigma[::-1]], atol=1e-7)


@pytest.mark.parametrize("approach", ["chain", "joint", "joint_restricted"])
def test_l6_a_disconnected_design_is_refused_by_name(approach):
    table = case_table("g4_2pl_random_successive")
    with pytest.raises(IrtError, match=r"disconnected.* joins 3"):
        link_groups(without_link(table), approach, "haebara")
    with pytest.raises(IrtError, match="disconnected"):
        link_groups(table, approach, "haebara", anchor=table.filter(group=1)["item"].to_list())


@pytest.mark.parametrize("method", ["haebara", "sl"])
def test_l7_blank_thresholds_mean_a_binary_item_with_its_guessing(method):
    table = simulated(mixed=True).table
    blanked = table.with_columns(tau1=pl.when(pl.col("tau2").is_not_null()).then("tau1"))
    full, blank, no_c = (figures(link_groups(t, method=method)) for t in (table, blanked, blanked.drop("c")))
    assert_allclose(blank, full, atol=1e-12)
    assert np.abs(no_c - full).max() > 1e-4


def test_l8_reverse_scoring_only_flips_the_mean():
    parameters = link_groups(case_table("g2_gpcm_random")).parameters
    values = parameters.stacked
    values[:, :, 1] *= -1
    for (g, i), steps in np.ndenumerate(parameters.n_steps):
        values[g, i, 3 : 3 + steps] = -values[g, i, 3 : 3 + steps][::-1]
    one, other = (link_groups(p, method="haebara") for p in (parameters, with_values(parameters, values)))
    assert_allclose([one.mu, one.sigma], [-other.mu, other.sigma], atol=1e-8)


@pytest.mark.parametrize(
    "keys",
    [{"method": "haebara"}, {"method": "sl"}, {"method": "ms"}, {"approach": "joint", "method": "haebara"}],
)
def test_l9_a_fixed_scale_is_a_choice_for_every_method(keys):
    table = case_table("g2_1pl_sparse")
    assert link_groups(table, fixed_scale=True, **keys).sigma[1] == 1
    assert abs(link_groups(table, **keys).sigma[1] - 1) > 1e-3


def test_l10_a_link_without_a_minimum_is_refused():
    # Far from every node the curves are flat, so nothing determines the link.
    far = rasch_table([300.0, 310, 320], [305.0, 300, 330]).with_columns(a=5.0)
    with pytest.raises(IrtError, match="No solution was found for the link from 1 to 2"):
        link_groups(far, method="haebara")


def test_l10_an_accepted_link_has_no_gradient_left():
    (step,) = link_groups(case_table("g2_2pl_sparse"), method="haebara", pow=0.25).chain.steps
    assert isinstance(step.criterion, PairwiseCurves)
    terms = step.criterion.terms(step.solution, np.ones(len(step.items)))
    assert np.abs(terms.g.sum(axis=0)).max() < 1e-8 * np.abs(terms.g).max()


@pytest.mark.parametrize("method", ["jackknife", "ajk", "sandwich_esw", "sandwich_bosw"])
def test_e1_the_error_of_a_mean_is_its_standard_error(method):
    moved = np.array([0.1, -0.3, 0.25, 0.0, 0.4])
    errors = linking_error(link_groups(rasch_table(0 * moved, moved), method="mgm", fixed_scale=True), method)
    assert errors.raw[1, 1] == pytest.approx(moved.var(ddof=1) / 5)
    assert errors.linking_df[0, 1] == pytest.approx(4)


@pytest.mark.parametrize("approach", ["chain", "joint", "joint_restricted"])
def test_e2_only_units_that_can_move_a_group_count(approach):
    table, keys = case_table("g4_2pl_random_successive"), {"method": "haberman", "use_intercepts": False}
    for last in (2, 3, 4):
        errors = linking_error(link_groups(table.filter(pl.col("group") <= last), approach, **keys))
        assert errors.raw[1, 1] ** 0.5 == pytest.approx(0.1176, abs=5e-5)
        assert errors.n_units[0, 1] == 6


@pytest.mark.parametrize("approach", ["chain", "joint"])
@pytest.mark.parametrize("method", ["jackknife", "ajk", "sandwich_osw", "sandwich_esw", "bootstrap"])
def test_e3_a_link_on_one_unit_has_no_error_and_the_others_keep_theirs(approach, method):
    whole = case_table("g4_2pl_random_successive")
    only = min(set(whole.filter(group=2)["item"]) & set(whole.filter(group=3)["item"]))
    vcov = covariance_for(link_groups(whole).parameters)
    errors, intact = (
        linking_error(link_groups(table, approach, "haberman", vcov=vcov), method)
        for table in (without_link(whole, [only]), whole)
    )
    assert set(errors.not_estimable) == {(0, 2), (0, 3), (1, 2), (1, 3)}
    rows = errors.table.filter(statistic="mu")
    assert rows["reason"][2] == f"not estimable: the link from 2 to 3 rests on {only} alone"
    assert (
        rows["raw"].is_null().to_list()
        == rows["total_error"].is_null().to_list()
        == [False, False, True, True]
    )
    assert rows["raw"][1] == pytest.approx(intact.table["raw"][1], rel=0.2 if method == "bootstrap" else 1e-6)
    assert np.isfinite([errors.raw, errors.corrected]).all()


def test_e3_mean_sigma_on_two_items_has_no_error():
    errors = linking_error(link_groups(rasch_table([0.0, 1], [0.2, 1.5]), method="ms"))
    assert "no solution without I0" in errors.not_estimable[0, 1]


@pytest.mark.slow
def test_e4_the_default_estimator_of_a_robust_link_covers():
    rng, covered = np.random.default_rng(2), {None: [], "jackknife": []}
    for _ in range(150):
        table = rasch_table(np.zeros(20), rng.normal(0, 0.3, 20))
        link = link_groups(table, loss="ratio", fixed_scale=True)
        for method, hits in covered.items():
            hits.append(abs(link.mu[1]) < 2.093 * linking_error(link, method).raw[1, 1] ** 0.5)
    assert 0.92 < np.mean(covered[None]) < 0.99
    assert np.mean(covered["jackknife"]) < 0.88


@pytest.mark.parametrize("method", ["sandwich_bosw", "sandwich_esw", "ajk", "jackknife", "bootstrap"])
def test_e5_noise_that_all_items_share_is_not_subtracted(method):
    parameters = simulated(2, 20, fixed_scale=True)
    link = link_groups(parameters, method="mgm", fixed_scale=True)
    errors = linking_error(link, method, covariance_for(parameters, own=0.01, shared=0.002))
    assert (errors.raw - errors.corrected)[1, 1] == pytest.approx(2 * 0.01 / 20)
    assert errors.sampling[1, 1] == pytest.approx(2 * 0.01 / 20 + 2 * 0.002)


def test_e6_a_negative_variance_is_kept_and_flagged():
    parameters = simulated(2, dif=0.01)
    errors = linking_error(link_groups(parameters), vcov=covariance_for(parameters))
    row = errors.table.row(1, named=True)
    assert errors.corrected[1, 1] < 0
    assert (row["corrected"], row["truncated"], row["total_error"]) == (0, True, row["standard_error"])


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "sl"},
        {"method": "haebara", "approach": "joint"},
        {"approach": "joint", "method": "haberman"},
    ],
)
def test_e7_every_link_has_a_standard_error_that_matches_its_spread(keys):
    parameters, rng = simulated(mixed=True), np.random.default_rng(3)
    grid = {} if keys["method"] == "haberman" else {"theta": np.linspace(-4, 4, 11)}
    vcov, link = covariance_for(parameters, own=0.001), link_groups(parameters, **keys, **grid)
    draws, values = [], parameters.stacked
    estimated = ~np.isnan(values)
    estimated[:, :, 2] = parameters.c > 0
    for noise in rng.multivariate_normal(np.zeros(len(vcov.labels)), vcov.matrix, 300):
        drawn = values.copy()
        drawn[estimated] += noise
        draws.append(np.hstack(link.refit(with_values(parameters, drawn))))
    # 300 draws give an SD to 4%.
    assert_allclose(np.diag(linking_error(link, vcov=vcov).sampling) ** 0.5, np.std(draws, axis=0), rtol=0.12)


def test_e8_a_covariance_is_matched_by_label_or_refused():
    link, vcov = (
        link_groups(case_table("g4_2pl_random_incomplete")),
        case_table("g4_2pl_random_incomplete.vcov"),
    )
    shuffled = vcov.select(vcov.columns[0], *vcov.columns[:0:-1]).sample(fraction=1, shuffle=True, seed=0)
    assert_allclose(linking_error(link, vcov=shuffled).sampling, linking_error(link, vcov=vcov).sampling)
    item = link.parameters.items[np.flatnonzero(link.in_link[1])[0]]
    name, first = f"g2:{item}:b", pl.col(vcov.columns[0])
    with pytest.raises(IrtError, match=f"match no parameter of the table: {name}x"):
        linking_error(
            link, vcov=vcov.rename({name: f"{name}x"}).with_columns(first.replace(name, f"{name}x"))
        )
    with pytest.raises(IrtError, match=f"no entry for 2:{item}:b"):
        linking_error(link, vcov=vcov.drop(name).filter(first != name))
    with pytest.raises(IrtError, match="has no labels"):
        linking_error(link, vcov=np.eye(vcov.height - 1))


def test_e9_any_two_groups_compare():
    table = simulated(4, 40).table
    errors, against_third = (
        linking_error(link_groups(table, method="mgm", fixed_scale=True, ref=ref)) for ref in (1, 3)
    )
    (change,) = errors.changes.filter(from_group="3", to_group="4", statistic="mu")["raw"]
    assert change == pytest.approx(against_third.raw[3, 3] ** 0.5)
    # Both groups' errors hold the first group's drift, which their difference is free of.
    assert change < 0.9 * np.hypot(*np.diag(errors.raw)[2:4] ** 0.5)
