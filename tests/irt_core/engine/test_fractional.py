"""Omissions that count as 1 / options of a point, against a likelihood written without the engine."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

import irt_core
from irt_core import IrtError, sampling
from irt_core.data.sample import Responses, Sample
from irt_core.engine.information import person_gradients
from irt_core.engine.posterior import person_likelihoods
from irt_core.options.fit import FitOptions
from support.irt import fit_cycle, items_of, make_groups, make_items, probabilities

ITEMS = make_items(9, partial_credit=2, guessing=3)
MODELS = dict.fromkeys(["I01", "I02", "I03"], "3pl")
FRACTIONS = np.array([1 / 4, 1 / 5, 0, 1 / 3, 1 / 2, 1 / 4, 0, 0, 0])
THETA = np.linspace(-8, 8, 401)


@pytest.fixture(scope="module")
def samples():
    rng, samples = np.random.default_rng(5), {}
    for name, frame in make_groups(ITEMS, 600, [0, 0.4], missing=0.02).items():
        scores = frame.fill_null(-1).to_numpy().astype(np.int8)
        omitted = (rng.random(scores.shape) < 0.3) & (scores == 0) & (FRACTIONS > 0)
        responses = Responses(tuple(ITEMS), scores, np.array([1] * 7 + [2] * 2), FRACTIONS, omitted)
        samples[name] = Sample(responses, sampling.independent(rng.uniform(0.5, 1.5, 600)))
    return samples


@pytest.fixture(scope="module")
def fit(samples):
    return irt_core.calibrate(samples, MODELS, "concurrent", prior_a=(1, 2))


def plain_log_likelihoods(responses, items, theta):
    total = np.zeros((len(responses.scores), len(theta)))
    for i, name in enumerate(responses.items):
        logs = np.vstack([np.log(probabilities(theta, **items[name])).T, np.zeros(len(theta))])
        omission = FRACTIONS[i] * logs[1] + (1 - FRACTIONS[i]) * logs[0]
        total += np.where(responses.omitted[:, [i]], omission, logs[responses.scores[:, i]])
    return total


def test_the_likelihood_is_the_weighted_product(samples, fit):
    responses, weights = samples["2"].responses, samples["2"].design.weights
    plain = plain_log_likelihoods(responses, items_of(fit.parameters, "2"), THETA)
    prior = np.log(softmax(-0.5 * ((THETA - fit.mean[1]) / fit.sd[1]) ** 2))
    assert fit.log_likelihoods[1] == pytest.approx(
        weights @ logsumexp(plain + prior, axis=1) / weights.mean()
    )
    ours = np.log(person_likelihoods(responses, fit.parameters, "2", THETA))
    np.testing.assert_allclose(ours, plain - plain.max(axis=1, keepdims=True), atol=1e-8)
    rows = np.array([7, 3, 500])
    np.testing.assert_allclose(
        person_likelihoods(responses.take(rows), fit.parameters, "2", THETA), np.exp(ours[rows])
    )


def test_the_derivatives_equal_finite_differences(fit):
    stage, h = fit.fitted.stages[0], 1e-5
    model, x = stage.model, stage.solution.point.x + 0.05
    pairs = [(model.evaluate(x + h * step), model.evaluate(x - h * step)) for step in np.eye(len(x))]
    point, hessian = model.evaluate(x), [(down.gradient - up.gradient) / (2 * h) for up, down in pairs]
    np.testing.assert_allclose(
        point.gradient, [(up.value - down.value) / (2 * h) for up, down in pairs], atol=1e-5
    )
    np.testing.assert_allclose(model.information(model.hessians(x)), hessian, atol=1e-5)
    data, total = model.cycles[1], np.zeros(len(point.params[model.part(1)]))
    for persons, positions, gradients in person_gradients(data, point.params[model.part(1)]):
        total[positions] += data.weights[persons] @ gradients
    np.testing.assert_allclose(total, point.params_gradient[model.part(1)], atol=1e-7)


def test_person_scores_count_the_fractions(samples, fit):
    responses, items = samples["1"].responses, items_of(fit.parameters, "1")
    posterior = softmax(plain_log_likelihoods(responses, items, THETA) - THETA**2 / 2, axis=1)
    eap = irt_core.person_scores(fit).filter(group="1")["estimate"]
    np.testing.assert_allclose(eap, posterior @ THETA, atol=1e-6)

    person = int(responses.omitted.sum(axis=1).argmax())
    one = responses.take(np.array([person]))

    def warm(theta, h=1e-4):
        around = theta + np.array([-h, 0, h])
        p = np.hstack(
            [probabilities(around, **items[i]) for i, x in zip(items, one.scores[0], strict=True) if x >= 0]
        )
        first, second = (p[2] - p[0]) / (2 * h), (p[2] - 2 * p[1] + p[0]) / h**2
        low, _, high = plain_log_likelihoods(one, items, around)[0]
        return (high - low) / (2 * h) + (first * second / p[1]).sum() / (2 * (first**2 / p[1]).sum())

    wle = irt_core.person_scores(fit, "wle").filter(group="1")["estimate"][person]
    assert wle == pytest.approx(brentq(warm, wle - 0.5, wle + 0.5), abs=1e-5)


def test_a_replicate_is_the_calibration_under_its_weights(samples):
    sample, options = samples["1"], FitOptions.of(model="2pl")
    design = sampling.jackknife(sample.design.weights, np.arange(600) % 3, np.arange(600) % 2, full=False)
    summary = fit_cycle("1", replace(sample, design=design), options)
    again = irt_core.calibrate(
        {"1": replace(sample, design=sampling.independent(design.replicate(0)))}, "2pl"
    )
    moved = again.parameters.stacked - summary.parameters.stacked
    np.testing.assert_allclose(summary.variations[0].deviations[0, :2], moved[0, 0, :2], atol=1e-4)


@pytest.mark.parametrize("fractions", [[0.3, 0], [0, 0.5], [1, 0]])
def test_a_fraction_needs_a_binary_item_and_whole_options(fractions):
    scores = np.zeros((3, 2), np.int8)
    with pytest.raises(IrtError, match="cannot give fractional credit"):
        Responses(("A", "B"), scores, np.array([1, 2]), np.array(fractions, float), scores == 0)
