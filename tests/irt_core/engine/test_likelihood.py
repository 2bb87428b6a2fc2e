import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irt_core
from irt_core.data.sample import Responses
from irt_core.engine.information import person_gradients
from irt_core.engine.patterns import find_patterns
from support.irt import items_of, make_groups, make_items, marginal

MIXED = make_items(9, partial_credit=3, guessing=2)
MODELS = {"I01": "3pl", "I02": "3pl"}


@pytest.fixture(scope="module")
def stage():
    data = make_groups(MIXED, 400, [0, 0.5], missing=0.2)
    weights = {name: np.random.default_rng(1).uniform(0.5, 2, 400) for name in data}
    fit = irt_core.calibrate(
        data,
        MODELS,
        "concurrent",
        pweights=weights,
        free_items=["I03", "I09"],
        prior_a=(1, 2),
        min_slope=-np.inf,
    )
    return fit.fitted.stages[0]


def test_gradient_and_information_equal_finite_differences(stage):
    model, h = stage.model, 1e-5
    x = stage.solution.point.x + np.random.default_rng(2).normal(0, 0.1, len(stage.solution.point.x))
    pairs = [(model.evaluate(x + h * step), model.evaluate(x - h * step)) for step in np.eye(len(x))]
    gradient = [(up.value - down.value) / (2 * h) for up, down in pairs]
    hessian = np.array([(down.gradient - up.gradient) / (2 * h) for up, down in pairs])
    np.testing.assert_allclose(model.evaluate(x).gradient, gradient, atol=1e-5)
    np.testing.assert_allclose(model.information(model.hessians(x)), hessian, atol=1e-5)


def test_the_persons_gradients_sum_to_the_groups(stage):
    model, point = stage.model, stage.solution.point
    group = model.cycles[1]  # which carries no prior
    params = point.params[model.part(1)]
    total = np.zeros(len(params))
    for persons, used, gradients in person_gradients(group, params):
        total[used] += group.weights[persons] @ gradients
    np.testing.assert_allclose(total, point.params_gradient[model.part(1)], atol=1e-7)


@pytest.mark.parametrize(
    ("items", "model", "missing"),
    [
        (MIXED, MODELS, 0.3),
        (make_items(8, unit_slopes=True, partial_credit=2), "1pl", 0.0),
        # So long and steep a test needs several bands of totals and a finer grid.
        ({name: item | {"a": 2 * item["a"]} for name, item in make_items(120).items()}, "2pl", 0.0),
    ],
    ids=["mixed", "rasch", "long"],
)
def test_the_log_likelihood_equals_plain_integration(items, model, missing):
    data = make_groups(items, 700, [0], [1.3], missing=missing)
    fit = irt_core.calibrate(data, model)
    plain = marginal(data["1"], items_of(fit.parameters, "1"), 0, fit.sd[0]).sum()
    assert fit.log_likelihood == pytest.approx(plain, abs=1e-3)


@given(st.integers(0, 10**6), st.integers(1, 1200), st.integers(1, 70), st.sampled_from("CF"))
def test_blocks_hold_exactly_the_responses(seed, n_persons, n_items, order):
    rng = np.random.default_rng(seed)
    booklets = rng.random((rng.integers(1, 40), n_items)) < 0.5
    scores = np.where(
        booklets[rng.integers(len(booklets), size=n_persons)], rng.integers(3, size=(n_persons, n_items)), -1
    )
    responses = Responses(
        tuple(map(str, range(n_items))), scores.astype(np.int8, order=order), np.full(n_items, 2)
    )
    patterns, rebuilt = find_patterns(responses), np.full(scores.shape, -1)
    for block in range(len(patterns.person_start) - 1):
        rows = patterns.rows[slice(*patterns.person_start[block : block + 2])]
        items = patterns.item_index[slice(*patterns.item_start[block : block + 2])]
        packed = patterns.scores[slice(*patterns.score_start[block : block + 2])]
        rebuilt[np.ix_(rows, items)] = packed.reshape(len(items), -1).T
    np.testing.assert_array_equal(rebuilt, scores)
