"""Responses from known parameters, and a likelihood written without the engine."""

import numpy as np
import polars as pl
from scipy.special import logsumexp

from irt_core.calibration.prepare import prepare
from irt_core.calibration.separate import fit_alone
from irt_core.calibration.summary import summarise_cycle


def probabilities(theta, a, b, c=0.0, tau=(0.0,)):
    """(len(theta), n_categories)."""
    steps = a * (np.asarray(theta)[:, None] - b - np.asarray(tau))
    logits = np.hstack([np.zeros((len(steps), 1)), steps.cumsum(axis=1)])
    p = np.exp(logits - logsumexp(logits, axis=1, keepdims=True))
    return np.stack([(1 - c) * p[:, 0], c + (1 - c) * p[:, 1]], axis=1) if c else p


def make_items(n, seed=0, *, unit_slopes=False, partial_credit=0, guessing=0):
    """Item name -> keyword arguments of `probabilities`. The last items have partial credit."""
    rng = np.random.default_rng(seed)
    return {
        f"I{i + 1:02d}": {
            "a": 1.0 if unit_slopes else rng.uniform(0.8, 1.8),
            "b": rng.uniform(-1.3, 1.3),
            "c": 0.2 if i < guessing else 0.0,
            "tau": (-0.5, 0.5) if i >= n - partial_credit else (0.0,),
        }
        for i in range(n)
    }


def answer(items, theta, rng, missing=0.0):
    columns = {}
    for name, item in items.items():
        scores = (probabilities(theta, **item).cumsum(axis=1) < rng.random((len(theta), 1))).sum(axis=1)
        columns[name] = np.where(rng.random(len(theta)) < missing, np.nan, scores)
    return pl.DataFrame(columns, nan_to_null=True).cast(pl.Int64)


def make_groups(items, n, means, sds=None, seed=0, missing=0.0, drift=0.0):
    """Groups "1", "2", ... `drift` is the SD of each group's own shifts of the difficulties."""
    rng, groups = np.random.default_rng(seed), {}
    for g, (mean, sd) in enumerate(zip(means, sds or [1.0] * len(means), strict=True)):
        own = {name: item | {"b": item["b"] + drift * rng.normal()} for name, item in items.items()}
        groups[str(g + 1)] = answer(own, rng.normal(mean, sd, n), rng, missing)
    return groups


def items_of(parameters, group):
    rows = parameters.table.filter(group=group).to_dicts()
    return {
        row["item"]: {
            "a": row["a"],
            "b": row["b"],
            "c": row["c"],
            "tau": [value for key, value in row.items() if key.startswith("tau") and value is not None]
            or [0.0],
        }
        for row in rows
    }


def log_likelihoods(frame, items, theta):
    """(n_persons, len(theta))."""
    total = np.zeros((len(frame), len(theta)))
    for name, item in items.items():
        scores = frame[name].fill_null(-1).to_numpy()
        total += np.vstack([np.log(probabilities(theta, **item)).T, np.zeros(len(theta))])[scores]
    return total


def marginal(frame, items, mean=0.0, sd=1.0):
    """Each person's marginal log-likelihood, on a grid far finer and wider than the engine's."""
    z = np.linspace(-8, 8, 1201)
    prior = -z * z / 2
    return logsumexp(log_likelihoods(frame, items, mean + sd * z) + prior - logsumexp(prior), axis=1)


def fit_cycle(name, sample, options, earlier=None):
    """A cycle's separate calibration with its errors, as the step `calibrate` makes it."""
    return summarise_cycle(fit_alone(prepare(name, sample, options, {}), earlier or {}, ()), 1)
