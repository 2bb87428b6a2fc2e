"""`lower_a`, against a bounded maximisation of a likelihood that is written out here."""

import numpy as np
import pytest
from scipy import optimize, special

import irt_core
from irt_core import IrtError

SLOPES = np.array([1.2, 1.0, 1.5, 0.9, 0.05, -0.8])


def responses(seed, mean=0.0):
    rng = np.random.default_rng(seed)
    logits = SLOPES * rng.normal(mean, 1, (600, 1)) - np.linspace(-1, 1, 6)
    return (rng.random(logits.shape) < special.expit(logits)).astype(np.int8)


def test_the_fit_is_the_maximum_within_the_bound():
    scores, nodes = responses(1), np.linspace(-6, 6, 61)
    patterns, counts = np.unique(scores, axis=0, return_counts=True)
    prior = special.log_softmax(-(nodes**2) / 2)

    def deviance(x):
        logits = x[:6, None] * nodes - x[6:, None]
        joint = patterns @ logits - np.logaddexp(0, logits).sum(axis=0) + prior
        return -counts @ special.logsumexp(joint, axis=1)

    bounds = [(0.3, None)] * 6 + [(None, None)] * 6
    best = optimize.minimize(deviance, np.repeat([1.0, 0], 6), bounds=bounds, tol=1e-13)
    fit = irt_core.calibrate([scores], model="2pl", lower_a=0.3)
    assert fit.item_parameters["a"].to_list() == pytest.approx(best.x[:6], abs=2e-3)
    assert fit.item_parameters["a"].to_list()[4:] == [0.3, 0.3]
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)


@pytest.mark.parametrize("calibration", ["separate", "concurrent", "fixed", "common_slopes"])
def test_every_strategy_honours_it(calibration):
    data = [responses(1), responses(2, 0.3)]
    trend = irt_core.estimate_trend(data, model="2pl", calibration=calibration, lower_a=0.1, min_slope=0.05)
    assert trend.item_parameters["a"].min() == pytest.approx(0.1)
    assert abs(trend.mean[1] - 0.3) < 3 * trend.table["total_error"][1] < 1


def test_a_penalised_fit_refuses_it():
    with pytest.raises(IrtError, match="lower_a has no effect"):
        irt_core.calibrate([responses(1), responses(2)], calibration="regularized", lower_a=0.1)
