"""What every linking method and every error estimator must do."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from irt_core import link_groups, linking_error
from irt_core.options import link as options
from support.linking import (
    BISQUARE,
    LEAST_SQUARES,
    MU,
    ROBUST,
    SIGMA,
    covariance_for,
    figures,
    label,
    simulated,
    with_values,
)

ESTIMATORS = [name for name in options.ESTIMATORS if name != "none"]
every_method = pytest.mark.parametrize("keys", LEAST_SQUARES + ROBUST + BISQUARE, ids=label)
least_squares = pytest.mark.parametrize("keys", LEAST_SQUARES, ids=label)
either_scale = pytest.mark.parametrize("fixed_scale", [False, True], ids=["free", "fixed"])


def on_small_grid(keys):
    return keys | ({"theta": np.linspace(-4, 4, 17)} if keys["method"] in ("haebara", "sl") else {})


@every_method
@either_scale
def test_recovers_the_truth_without_dif(keys, fixed_scale):
    parameters = simulated(4, dif=0, mixed=True, missing=0.2, fixed_scale=fixed_scale)
    link = link_groups(parameters, fixed_scale=fixed_scale, **on_small_grid(keys))
    assert_allclose(link.mu, MU[:4], atol=1e-8)
    assert_allclose(link.sigma, 1 if fixed_scale else SIGMA[:4], atol=1e-8)
    assert_allclose(link.dif.select("dif_effect", "slope_effect"), 0, atol=1e-7)
    assert_allclose(linking_error(link, "jackknife").raw, 0, atol=1e-14)


@every_method
def test_row_order_and_names_do_not_matter(keys):
    table = simulated(mixed=True, missing=0.15).table
    renamed = table.sample(fraction=1, shuffle=True, seed=1).with_columns(
        pl.col("item").str.reverse(), group="cycle " + (pl.col("group").cast(int) + 7).cast(str)
    )
    links = [link_groups(frame, **on_small_grid(keys)) for frame in (table, renamed)]
    assert_allclose(*map(figures, links), atol=1e-9)
    draws = {"n_draws": 50} if keys in ROBUST else {}
    assert_allclose(*(linking_error(link, **draws).raw for link in links), atol=1e-9)


@every_method
def test_a_zero_weight_is_removal(keys):
    parameters, keys = simulated(mixed=True, missing=0.15, seed=2), on_small_grid(keys)
    link = link_groups(parameters, **keys)
    errors = linking_error(link, "jackknife", cluster={"I01": "pair", "I05": "pair"})
    without = link_groups(parameters.table.filter(~pl.col("item").is_in(["I01", "I05"])), **keys)
    shift = errors.unit_shifts[errors.unit_names.index("pair")]
    assert_allclose(figures(link) + shift, figures(without), atol=1e-8)


@pytest.mark.parametrize("keys", LEAST_SQUARES + ROBUST, ids=label)
@either_scale
def test_derivatives_equal_finite_differences(keys, fixed_scale):
    parameters = simulated(mixed=True, missing=0.15, seed=3, fixed_scale=fixed_scale)
    # Only under irtlink's conventions is the Jacobian of a robust link the exact one.
    conventions = "irtlink" if keys in ROBUST else "trendlink"
    link = link_groups(
        parameters, fixed_scale=fixed_scale, ref="2", conventions=conventions, **on_small_grid(keys)
    )
    values, step = parameters.stacked, 1e-6
    direction = np.random.default_rng(0).normal(size=values.shape) * (np.nan_to_num(values) != 0)
    up, down = (np.hstack(link.refit(with_values(parameters, values + h * direction))) for h in (step, -step))
    assert_allclose(np.tensordot(link.jacobian, direction, 3), (up - down) / (2 * step), atol=2e-6, rtol=1e-5)


@every_method
def test_a_refit_is_the_link_of_the_new_values(keys):
    old, keys = simulated(mixed=True, seed=4), on_small_grid(keys)
    values = old.stacked
    values[:, :, :2] += np.random.default_rng(0).normal(0, 0.02, values[:, :, :2].shape)
    new = with_values(old, values)
    assert_allclose(
        np.hstack(link_groups(old, **keys).refit(new)), figures(link_groups(new, **keys)), atol=1e-8
    )


@least_squares
def test_approximate_estimators_are_close_to_refits(keys):
    # The approximations drop terms that grow with the DIF. At twice this much, they reach 3.4% for `ajk`.
    parameters = simulated(n_items=60, mixed=True, seed=5, dif=0.1)
    link = link_groups(parameters, vcov=covariance_for(parameters), **on_small_grid(keys))
    testlets = {item: f"T{k // 2}" for k, item in enumerate(parameters.items)}
    found = {method: linking_error(link, method, cluster=testlets) for method in ESTIMATORS[:-1]}
    exact = found.pop("jackknife")
    for method, errors in found.items():
        # A sandwich lacks the leverage of the deleted unit, which is a few percent of each variance.
        tolerance = 0.03 if method == "ajk" else 0.1
        noise, exact_noise = (np.diag(e.raw - e.corrected) for e in (errors, exact))
        assert_allclose(
            np.sqrt(np.diag(errors.raw)), np.sqrt(np.diag(exact.raw)), rtol=tolerance, err_msg=method
        )
        assert_allclose(np.sqrt(noise), np.sqrt(exact_noise), rtol=tolerance, err_msg=method)
        assert_allclose(errors.sampling, exact.sampling)


@pytest.mark.parametrize("keys", ROBUST + BISQUARE, ids=label)
def test_every_estimator_serves_every_robust_link(keys):
    parameters = simulated(n_items=15, mixed=True, seed=6, dif=0.2)
    link = link_groups(parameters, vcov=covariance_for(parameters), **on_small_grid(keys))
    for method in ESTIMATORS:
        errors = linking_error(link, method, n_draws=50 if method == "bootstrap" else None)
        table = errors.table.filter(pl.col("group") != "1")
        assert not errors.not_estimable
        assert (table["raw"] > table["corrected"]).all()
        assert (table["standard_error"] > 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [keys for keys in LEAST_SQUARES + ROBUST + BISQUARE if keys.get("approach") != "joint"], ids=label
)
def test_a_later_group_changes_no_earlier_figure(keys):
    parameters = simulated(4, 16, mixed=True, missing=0.25, seed=7)
    # New items sort first, so that positions shift too.
    parameters = replace(parameters, items=parameters.items[::-1])
    vcov, table = covariance_for(parameters), parameters.table
    testlets = {item: f"T{k // 2}" for k, item in enumerate(parameters.items)}
    links = [
        link_groups(
            frame.with_columns(testlet=pl.col("item").replace(testlets)), vcov=vcov, **on_small_grid(keys)
        )
        for frame in (table.filter(pl.col("group") != "4"), table)
    ]
    for method in ESTIMATORS if keys["method"] not in ("haebara", "sl") else ["ajk"]:
        before, after = (
            linking_error(link, method).changes.filter(pl.col("to_group") != "4") for link in links
        )
        numbers = pl.selectors.numeric()
        assert_allclose(before.select(numbers), after.select(numbers), atol=1e-10, err_msg=method)
