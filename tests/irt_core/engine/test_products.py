"""Posteriors from tabulated products, against sums of logarithms that are written without the engine."""

import numpy as np
import polars as pl
import pytest
from scipy.special import log_expit

from irt_core.data.frames import to_responses
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.engine.posterior import person_likelihoods
from support.irt import log_likelihoods, probabilities

THETA = np.linspace(-6, 6, 61)


@pytest.mark.parametrize(("n_persons", "n_items"), [(1, 1), (3, 5), (40, 23), (700, 23), (30, 1500)])
def test_likelihoods_hold_for_any_size_of_block_and_length_of_test(n_persons, n_items):
    """Random answers to 1,500 items have a probability far below the smallest float."""
    rng, names = np.random.default_rng(n_items), [f"I{i}" for i in range(n_items)]
    steps = rng.choice([1, 1, 3], n_items)
    stacked = np.full((n_items, 6), np.nan)
    stacked[:, :3] = np.column_stack(
        [rng.uniform(0.5, 2, n_items), rng.normal(size=n_items), rng.choice([0, 0.2], n_items) * (steps == 1)]
    )
    stacked[steps == 1, 3], stacked[steps == 3, 3:] = 0, [-0.5, 0.1, 0.4]
    frame = pl.DataFrame(rng.integers(steps + 1, size=(n_persons, n_items)), names, orient="row")
    items = {
        name: {"a": a, "b": b, "c": c, "tau": tau[:top]}
        for name, (a, b, c, *tau), top in zip(names, stacked, steps, strict=True)
    }
    logs, parameters = (
        log_likelihoods(frame, items, THETA),
        ItemParameters.from_stacked(["1"], names, stacked[None]),
    )
    np.testing.assert_allclose(
        person_likelihoods(to_responses("1", frame), parameters, "1", THETA),
        np.exp(logs - logs.max(axis=1, keepdims=True)),
        rtol=1e-8,
        atol=1e-100,
    )


def test_answers_that_contradict_steep_items_do_not_underflow():
    """Failing the easy items and passing the hard ones is equally unlikely at any ability between them."""
    names, difficulties = [f"I{i}" for i in range(30)], np.repeat([-4.0, 4.0], 15)
    stacked = np.column_stack([np.full(30, 8.0), difficulties, np.zeros((30, 2))])
    responses = to_responses(
        "1", pl.DataFrame(np.tile(1 * (difficulties > 0), (300, 1)), names, orient="row")
    )
    logs = 15 * (log_expit(-8 * (THETA + 4)) + log_expit(8 * (THETA - 4)))
    found = person_likelihoods(
        responses, ItemParameters.from_stacked(["1"], names, stacked[None]), "1", THETA
    )
    np.testing.assert_allclose(found[7], np.exp(logs - logs.max()), rtol=1e-8)


def test_an_omission_is_not_taken_for_a_score_that_only_the_parameters_have():
    scores, omitted = np.array([[0], [1], [0]], np.int8), np.array([[False], [False], [True]])
    responses = Responses(("I",), scores, np.array([1]), np.array([0.25]), omitted)
    parameters = ItemParameters.from_stacked(["1"], ["I"], np.array([[[1.2, 0, 0, -0.5, 0.5]]]))
    wrong, right, _ = probabilities(THETA, a=1.2, b=0, c=0, tau=(-0.5, 0.5)).T
    expected = np.array([wrong, right, wrong**0.75 * right**0.25])
    found = person_likelihoods(responses, parameters, "1", THETA)
    np.testing.assert_allclose(found, expected / expected.max(axis=1, keepdims=True))
