"""How well plausible values give back the SDs and correlations of the abilities behind them."""

import numpy as np
import polars as pl
from replications import parser_of, publish, run_all

import irt_core

# Persons, covariates, the share of the variance that they explain, dimensions, items in each, correlation.
DESIGNS = {
    "no covariates": (6000, 0, 0.0, 3, 12, 0.8),
    "300 covariates": (6000, 300, 0.35, 3, 12, 0.8),
    "300 covariates that explain nothing": (6000, 300, 0.0, 3, 12, 0.8),
    "12 subscales with guessing": (6000, 20, 0.35, 12, 6, 0.9),
}
PREAMBLE = """# SDs and correlations of plausible values

`python benchmarks/values_accuracy.py --replications {replications} --seed {seed}`

6,000 persons, of whom half lack the first dimension. Three dimensions have 12 2PL items each and correlate
0.8; the subscales have 6 items with guessing of 0.2, and correlate 0.9. The covariates are independent, and
explain 35% of the variance. Ten values are compared with the same persons' true abilities: the mean error, ±
its Monte Carlo standard error, and in brackets the SD of a single run's error."""


def replicate(name, number, seed):
    n, n_covariates, explained, size, n_items, correlation = DESIGNS[name]
    rng = np.random.default_rng([seed, list(DESIGNS).index(name), number])
    root = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(size))
    x = rng.normal(size=(n, n_covariates))
    predicted = x @ rng.normal(size=(n_covariates, size)) * np.sqrt(explained / max(n_covariates, 1))
    theta = (predicted + np.sqrt(1 - explained) * rng.normal(size=(n, size))) @ root.T
    dimension, c = np.repeat(np.arange(size), n_items), 0.2 * (size > 3)
    a, b = rng.uniform(1, 2.2, len(dimension)), rng.normal(0, 0.8, len(dimension))
    chance = c + (1 - c) / (1 + np.exp(-a * (theta[:, dimension] - b)))
    scores = (rng.random(chance.shape) < chance).astype(float)
    scores[::2, dimension == 0] = np.nan
    items = pl.DataFrame({"item": np.arange(len(a)), "dimension": dimension, "a": a, "b": b, "c": c})
    result = irt_core.plausible_values(scores, items, covariates=pl.DataFrame(x) if n_covariates else None)
    values = np.array([result.values[d] for d in range(size)])
    sds = values.std(axis=1).mean(axis=1) / theta.std(axis=0) - 1
    correlations = np.mean([np.corrcoef(draw) for draw in values.transpose(2, 0, 1)], axis=0) - np.corrcoef(
        theta.T
    )
    return {
        "design": name,
        "SD, half lack it (%)": 100 * sds[0],
        "SD, others (%)": 100 * sds[1:].mean(),
        "SD of the sum (%)": 100 * (values.sum(axis=0).std(axis=0).mean() / theta.sum(axis=1).std() - 1),
        "correlation, half lack one": correlations[0, 1:].mean(),
        "correlation, others": correlations[1, 2:].mean(),
    }


def simulate(name, seed, replications):
    return [replicate(name, number, seed) for number in range(replications)]


def summary(name):
    column, digits = pl.col(name), 2 if "%" in name else 4
    figures = column.mean(), column.std() / pl.len().sqrt(), column.std()
    return pl.format("{} ± {} ({})", *(figure.round(digits) for figure in figures)).alias(name)


if __name__ == "__main__":
    given = parser_of(__doc__, replications=40).parse_args()
    records = pl.concat(
        run_all(simulate, [(name, given.seed, given.replications) for name in DESIGNS], given)
    )
    table = records.group_by("design", maintain_order=True).agg(map(summary, records.columns[1:]))
    publish([PREAMBLE.format(**vars(given)), table], given.out)
