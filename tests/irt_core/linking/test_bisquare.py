"""The default link. Its coverage is measured by benchmarks/default_coverage.py."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import irt_core
from irt_core import Covariance, link_groups, linking_error
from support.linking import MU, SIGMA, covariance_for, figures, simulated, with_values


def rasch_link(changes, variances=None, **keys):
    items, n = [f"I{i:02d}" for i in range(len(changes))], len(changes)
    b = np.append(np.zeros(n), changes)
    table = pl.DataFrame({"group": np.repeat([1, 2], n), "item": items * 2, "a": 1.0, "b": b})
    vcov = None
    if variances is not None:
        blocks = (([(g, item, "b") for item in items], np.diag(variances) / 2) for g in (1, 2))
        vcov = Covariance.from_blocks(blocks)
    return link_groups(table, vcov=vcov, fixed_scale=True, **keys)


@pytest.mark.parametrize(
    ("keys", "method"),
    [
        ({}, "bisquare"),
        ({"approach": "joint"}, "bisquare"),
        ({"pow": 1}, "mgm"),
        ({"loss": "mad"}, "mgm"),
        ({"approach": "joint", "pow": 2}, "haberman"),
        ({"approach": "joint", "use_intercepts": False}, "haberman"),
        ({"conventions": "irtlink"}, "mgm"),
    ],
)
def test_it_is_the_default_unless_an_option_belongs_to_another_link(keys, method):
    assert link_groups(simulated(), **keys).options.method == method


@pytest.mark.parametrize("approach", ["chain", "joint", "joint_restricted"])
@pytest.mark.parametrize("with_vcov", [False, True])
def test_items_that_move_one_way_are_set_aside_in_that_step_alone(approach, with_vcov):
    exact = simulated(4, 20, dif=0, mixed=True)
    values = exact.stacked
    values[2:, :6, 1] += 0.8 / SIGMA[2:4, None]
    values[1:, 7, 0] *= 0.5
    vcov = covariance_for(exact) if with_vcov else None
    link = link_groups(with_values(exact, values), approach, vcov=vcov)
    assert_allclose(figures(link), [*MU[:4], *SIGMA[:4]], atol=1e-9)
    assert link.set_aside == {("2", "I07"): "slope"} | {("3", f"I0{i}"): "location" for i in range(6)}
    assert link.links_back.sum(axis=1).tolist() == [0, 20, 14, 20]
    assert link.excluded["group", "item"].rows() == [("3", f"I0{i}") for i in range(6)]
    assert link.dif.filter(weight=0)["dif_effect"].to_list() == pytest.approx([0.8] * 6)


def test_it_minimises_tukeys_loss_in_units_of_each_items_standard_error():
    variances = np.linspace(0.01, 0.04, 15)
    # These agree better than their errors allow, so that τ² is 0.
    changes = np.append(np.random.default_rng(0).normal(0, 0.4, 13) * variances[:13] ** 0.5, [0.4, 1.5])
    link = rasch_link(changes, variances)
    weights = 1 / (variances / 2 + 0.005)
    weights /= weights.sum()
    noise = (variances * (1 - 2 * weights) + weights**2 @ variances) / (1 - weights)

    def loss(mu):
        return np.sum(1 - (1 - np.minimum((changes + mu) ** 2 / (2.75**2 * noise), 1)) ** 3)

    assert link.mu[1] == pytest.approx(optimize.minimize_scalar(loss, (-0.05, 0.05), tol=1e-12).x, abs=1e-7)
    assert 0 < link.robustness_weights[1, 1, 13] < 0.5
    assert link.set_aside == {("2", "I14"): "location"}


def test_drift_that_all_items_have_widens_the_scale_and_not_the_list_of_outliers():
    changes = np.random.default_rng(1).normal(0, 0.3, 2000)
    link = rasch_link(changes)
    assert len(link.set_aside) < 25
    # Tukey's estimator has an efficiency of 71% at this cutoff.
    assert linking_error(link).raw[1, 1] ** 0.5 == pytest.approx(0.3 / (2000 * 0.71) ** 0.5, rel=0.1)


def test_noise_that_a_cycles_items_share_changes_no_weight():
    parameters = simulated(2, 20, seed=1)
    links = [link_groups(parameters, vcov=covariance_for(parameters, shared=s)) for s in (0, 0.002)]
    assert_allclose(*map(figures, links), atol=1e-6)


@pytest.mark.parametrize("approach", ["chain", "joint"])
@pytest.mark.parametrize("fixed_scale", [False, True])
def test_the_terms_derivatives_equal_finite_differences(approach, fixed_scale):
    parameters, rng = (
        simulated(3, mixed=True, missing=0.15, seed=3, fixed_scale=fixed_scale),
        np.random.default_rng(0),
    )
    (block, *_) = (vcov := covariance_for(parameters)).blocks
    loading = rng.normal(0, 0.02, len(block.labels))  # so that b, a and c are correlated
    vcov = Covariance((replace(block, matrix=block.matrix + np.outer(loading, loading)), *vcov.blocks[1:]))
    step = link_groups(parameters, approach, vcov=vcov, fixed_scale=fixed_scale).chain.steps[0]
    criterion, solution, ones = step.criterion, step.solution, np.ones(len(step.items))
    terms = criterion.terms(solution, ones)
    assert criterion.n_parameters == 3
    assert_allclose(terms.g.sum(axis=0), 0, atol=1e-7)

    by_constant, by_value = rng.normal(size=len(criterion.free)), rng.normal(size=criterion.values.shape)

    def g(h):
        constants = solution.constants + h * criterion.as_constants(by_constant[:, None])[:, 0]
        moved = criterion.with_values(criterion.values + h * by_value)
        return moved.terms(replace(solution, constants=constants), ones).g

    expected = terms.by_unknown @ by_constant + np.einsum(
        "iugp,igp->iu", terms.by_parameter, by_value[..., :3]
    )
    assert_allclose((g(1e-7) - g(-1e-7)) / 2e-7, expected, rtol=1e-5, atol=1e-4)


def test_a_hard_item_is_compared_where_it_is_known_best():
    data = irt_core.sim_trend_data(2, 1500, 20, overlap=1, mu=[-2, -2], sigma=[1, 1], seed=1)
    fit = irt_core.calibrate(data, model="2pl")
    plain, default = (linking_error(link_groups(fit, method=method)) for method in ("mgm", None))
    assert default.sampling[1, 1] < 0.8 * plain.sampling[1, 1]


def test_a_testlet_that_has_all_the_weight_leaves_a_wide_error_and_not_none():
    link = rasch_link([0, 0.02, -0.02, 0.01, -0.01, 1.0], np.full(6, 0.002))
    errors = linking_error(link, cluster={f"I0{i}": "T" for i in range(5)})
    assert link.set_aside == {("2", "I05"): "location"}
    assert not errors.not_estimable
    assert errors.raw[1, 1] == pytest.approx(0.5, abs=0.01)


def test_one_or_two_items_link_by_their_mean():
    assert rasch_link([0.3]).mu[1] == pytest.approx(-0.3)
    assert "rests on I00 alone" in linking_error(rasch_link([0.3], [0.01])).not_estimable[0, 1]
    link = rasch_link([0.1, 2.1], [0.01, 0.01])
    assert (link.mu[1], link.set_aside) == (pytest.approx(-1.1), {})
