"""Links of calibrations and of tables, the screens, and the DIF effects."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import irt_core
from irt_core import IrtError, link_groups, linking_error
from irt_core.linking.link import fit_link
from irt_core.options.link import LinkOptions
from support import SHARED_DATA, needs_shared_data
from support.linking import covariance_for, figures, simulated, with_values


@needs_shared_data
def test_the_example_of_the_l0_paper():
    folder = SHARED_DATA / "datadif"
    published = json.loads((folder / "expected.json").read_text())["published_example"]
    fit = irt_core.calibrate(
        {g: pl.read_csv(folder / f"group{g}.csv").drop("id") for g in (1, 2)}, model="1pl"
    )
    assert link_groups(fit, method="mm").mu[1] == pytest.approx(
        published["mean_mean"]["published"], abs=0.002
    )
    for case, level in zip(published["l0"], [None, 0.2, 0.4] * 2, strict=True):
        fixed = link_groups(fit, method="mm", loss=case["loss"], eps=case["eps"])
        assert fixed.mu[1] == pytest.approx(case["published"], abs=0.002)
        if level:
            driven = link_groups(fit, method="mm", loss=case["loss"], eps="auto", eps_level=level)
            assert driven.eps == pytest.approx([case["eps"]], abs=0.001)
            assert driven.mu[1] == pytest.approx(case["published"], abs=0.002)
    first = link_groups(fit, method="mm", loss="ratio", eps="auto").dif.row(0, named=True)
    assert first["dif_effect"] == pytest.approx(published["dif_effect_item_1"]["published"], abs=0.002)
    assert first["difference_se"] == pytest.approx(
        published["se_of_dif_effect_item_1"]["published"], abs=0.002
    )


def test_a_calibration_brings_its_scale_its_screen_and_its_covariance():
    data = dict(irt_core.sim_trend_data(2, 800, 10, mu=[0, 0.4], overlap=1, seed=1))
    assert link_groups(irt_core.calibrate(data, model="1pl"), method="haebara").sigma[1] == 1
    item = data["2"].columns[0]
    data["2"] = data["2"].with_columns((1 - pl.col(item)).alias(item))
    link = link_groups(irt_core.calibrate(data))
    assert link.excluded.select("group", "item").rows() == [("2", item)]
    row = linking_error(link).table.row(1, named=True)
    assert 0.03 < row["standard_error"] < 0.1
    assert abs(row["estimate"] - 0.4) < 3 * row["total_error"]
    with pytest.raises(IrtError, match="on one scale already"):
        link_groups(irt_core.calibrate(data, calibration="concurrent"))


def test_a_flat_item_of_a_table_stays_out_and_a_falling_one_is_refused():
    table = simulated(2).table

    def with_slope(a):
        weak = (pl.col("group") == "2") & (pl.col("item") == "I03")
        return table.with_columns(
            a=pl.when(weak).then(a).otherwise("a"), b=pl.when(weak).then(-156).otherwise("b")
        )

    clean = figures(link_groups(table, exclude=["I03"]))
    assert_allclose(figures(link_groups(with_slope(0.0008))), clean)
    assert_allclose(figures(link_groups(with_slope(-0.0008), min_slope=0.3)), clean)
    with pytest.raises(IrtError, match=r"Item I03 of group 2 has the slope -0\.0008"):
        link_groups(with_slope(-0.0008))


def test_mean_sigma_matches_the_spread_of_the_difficulties():
    parameters = simulated(2)
    (old, new), link = parameters.b, link_groups(parameters, method="ms")
    sigma = old.std() / new.std()
    assert_allclose([link.mu[1], link.sigma[1]], [old.mean() - sigma * new.mean(), sigma])


def test_the_mad_rule_averages_the_items_within_its_cutoff():
    parameters = simulated(2, 20, dif=0.05, fixed_scale=True)
    values = parameters.stacked
    values[1, :3, 1] += 0.8
    moved = values[1, :, 1] - values[0, :, 1]
    kept = np.abs(moved - np.median(moved)) <= 2.7 * stats.median_abs_deviation(moved, scale="normal")
    link = link_groups(with_values(parameters, values), loss="mad", fixed_scale=True)
    assert not kept[:3].any()
    assert link.mu[1] == pytest.approx(-moved[kept].mean())
    assert (link.in_link == kept).all()
    assert (link.outliers == ~kept).all()


def test_joint_haberman_on_common_slopes_minimises_the_papers_criterion():
    parameters = simulated(2, 8, fixed_scale=True)

    def criterion(x):
        return (((parameters.b + np.array([[0], [x[0]]]) - x[1:]) ** 2 + 0.01) ** 0.5).sum()

    best = optimize.minimize(criterion, np.zeros(9), tol=1e-10).x[0]
    link = link_groups(parameters, "joint", pow=1, eps=0.01, use_intercepts=False, fixed_scale=True)
    assert link.mu[1] == pytest.approx(best, abs=1e-5)


def test_an_item_can_leave_one_step_alone():
    parameters = simulated(3)
    link = fit_link(parameters, LinkOptions.of(method="mgm"), dropped={"3": ["I00"]})
    assert link.in_link[:, 0].tolist() == [True, True, False]
    assert link.mu[1] == link_groups(parameters, method="mgm").mu[1]
    step = link_groups(parameters.table.filter(pl.col("group") != "1"), method="mgm", exclude=["I00"])
    assert link.mu[2] == pytest.approx(link.mu[1] + link.sigma[1] * step.mu[1])


@pytest.mark.parametrize(
    "keys", [{"method": "mgm"}, {"approach": "joint", "method": "haberman"}, {"method": "sl", "ref": "2"}]
)
def test_the_errors_of_dif_effects_are_those_of_the_delta_method(keys):
    parameters = simulated(3, 6, missing=0.15, seed=1)
    vcov, values, slopes = covariance_for(parameters), parameters.stacked, []
    dif = link_groups(parameters, vcov=vcov, **keys).dif
    for group, item, name in vcov.labels:
        moved = values.copy()
        moved[parameters.groups.index(group), parameters.items.index(item), parameters.names.index(name)] += (
            1e-6
        )
        changed = link_groups(with_values(parameters, moved), **keys).dif if name in "ab" else dif
        slopes.append(
            (changed["dif_effect", "slope_effect"] - dif["dif_effect", "slope_effect"]).to_numpy() / 1e-6
        )
    variance = np.einsum("kie,kl,lie->ie", np.array(slopes), vcov.matrix, np.array(slopes))
    assert_allclose(dif["dif_effect_se", "slope_effect_se"], variance**0.5, rtol=1e-4)


def test_errors_survive_pickling_and_print():
    errors = linking_error(link_groups(simulated(), method="haebara"))
    assert repr(pickle.loads(pickle.dumps(errors))) == repr(errors)
    assert "haebara" in repr(errors.link)
    assert errors.table["standard_error"].is_null().all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"method": "sandwich_osw", "jk_scale": "classical"}, "jk_scale has no effect"),
        ({"n_draws": 100}, "n_draws has no effect"),
        ({"method": "jackknife_bc"}, "is unknown"),
        ({"cluster": {"I99": "T"}}, "I99"),
        ({"h": 1e-5}, "option h is unknown"),
    ],
)
def test_an_error_option_that_cannot_hold_is_refused(keys, message):
    with pytest.raises(IrtError, match=message):
        linking_error(link_groups(simulated()), **keys)
