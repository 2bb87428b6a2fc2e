import numpy as np
import pytest

import irt_core
from support.irt import answer, make_items

ITEMS = make_items(9, partial_credit=2, guessing=2)


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    first = rng.normal(size=2000)
    second = 0.3 + 0.9 * first + np.sqrt(0.19) * rng.normal(size=2000)
    data = {"1": answer(ITEMS, first, rng), "2": answer(ITEMS, second[200:], rng)}
    weights = rng.lognormal(0, 0.4, 2000)
    arguments = {"model": {"I01": "3pl", "I02": "3pl"}, "pweights": [weights, weights[200:]]}
    return data, [range(2000), range(200, 2000)], arguments


@pytest.mark.slow
def test_the_stacked_covariance_agrees_with_the_bootstrap_for_all_models_under_weights(panel):
    data, ids, arguments = panel
    fit = irt_core.calibrate(data, **arguments)
    stacked, drawn = irt_core.dependent_vcov(fit, ids), irt_core.dependent_vcov(fit, ids, "bootstrap", seed=1)
    assert stacked.overlap.tolist() == [[2000, 1800], [1800, 1800]]
    assert np.median(np.diag(drawn.matrix) / np.diag(stacked.matrix)) == pytest.approx(1, abs=0.1)
    shift = np.array([(name == "b") * (1 if group == "1" else -1) for group, _, name in stacked.labels])
    variances = [shift @ vcov.matrix @ shift for vcov in (stacked, drawn, stacked.independence)]
    assert variances[1] == pytest.approx(variances[0], rel=0.25)
    assert variances[0] < 0.7 * variances[2]


def test_dependence_reaches_the_errors_by_every_route(panel):
    data, ids, arguments = panel
    fit = irt_core.calibrate(data, **arguments)
    vcov = irt_core.dependent_vcov(fit, ids)
    linked = np.sqrt(irt_core.linking_error(irt_core.link_groups(fit), vcov=vcov).sampling[1, 1])
    errors = [
        irt_core.estimate_trend(data, **arguments, **route).table["standard_error"][1]
        for route in ({"ids": ids}, {"vcov": vcov}, {})
    ]
    np.testing.assert_allclose(errors[:2], linked, rtol=1e-4)
    assert linked < 0.85 * errors[2]


def test_an_id_may_not_repeat_within_a_group(panel):
    with pytest.raises(irt_core.IrtError, match="Group 2 needs one id for each row"):
        irt_core.dependent_vcov(irt_core.calibrate(panel[0]), [range(2000), [1] * 1800])
