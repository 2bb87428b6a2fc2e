"""Posteriors from tabulated products, against sums of logarithms that are written without the engine."""

import numpy as np
import polars as pl
import pytest

from irt_core.data.frames import to_responses
from irt_core.data.parameters import ItemParameters
from irt_core.engine.posterior import person_likelihoods
from support.irt import log_likelihoods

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
