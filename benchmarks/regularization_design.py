"""The simulations of Robitzsch (2023), as far as the paper gives their design."""

from itertools import product

import numpy as np
import polars as pl
from scipy import optimize, stats

import irt_core

TRUE_MEAN = 0.3
CELLS = list(product(("1pl", "2pl"), ("balanced", "unbalanced"), (0.5, 1.0), (500, 1000, 2500, 5000)))
POWERS = (0.5, 1, 2)
FIXED = (0.05, 0.1, 0.15)
SCAD_A = (2.2, 2.5, 3, 3.7, 4.5, 6, 9)
LAMBDAS = (0.005, 0.0075, 0.0125, 0.015, 0.025, 0.035, *(k / 100 for k in range(1, 21)), 0.3, 0.5, 1)
# The paper's grid, and no screen of weak items.
FIT = {"theta_nodes": 41, "theta_range": (-8, 8), "min_slope": -np.inf}


def spread(low, high, mean, sd):
    """Twenty values with this range, mean and SD: quantiles of a beta distribution."""

    def values(shape):
        return low + (high - low) * stats.beta.ppf(np.linspace(0, 1, 20), *np.exp(shape))

    def misfit(shape):
        return values(shape).mean() - mean, values(shape).std(ddof=1) - sd

    return values(optimize.fsolve(misfit, [0, 0]))


def item_pool():
    b, a, rng = spread(-1.88, 1.61, 0, 1.2), spread(0.58, 1.57, 1, 0.3), np.random.default_rng(1)
    while abs(np.corrcoef(a, b)[0, 1] + 0.02) > 0.005:
        a = rng.permutation(a)
    return a, b


def in_table_3(cell):
    return cell[:2] == ("1pl", "unbalanced") and cell[3] < 5000


def draw(cell, number, a, b, drifting=(2, 7, 12, 17), n=None):
    model, kind, delta, n = *cell[:3], n or cell[3]
    rng, drift = np.random.default_rng((2023, CELLS.index(cell), number)), np.zeros(20)
    drift[list(drifting)] = delta * np.array((-1, 1, 1, -1) if kind == "balanced" else 1)
    data = []
    for mean, sd, difficulty in ((0, 1, b), (TRUE_MEAN, 1.2, b + drift)):
        logits = (1 if model == "1pl" else a) * (rng.normal(mean, sd, (n, 1)) - difficulty)
        data.append((rng.random((n, 20)) * (1 + np.exp(-logits)) < 1).astype(np.int8))
    return data


def links(data, model, eps=0.01):
    """The second group's mean under each link."""

    def mean(fit, approach, method, p=2, **options):
        loss = {} if p == 2 else {"pow": p, "eps": eps}
        return irt_core.link_groups(fit, approach, method, **loss, **options).mu[1]

    separate = irt_core.calibrate(data, model, **FIT)
    first = separate if model == "1pl" else irt_core.calibrate(data, model, "common_slopes", **FIT)
    means = {f"L{p}": mean(first, "chain", "mm", p, fixed_scale=True) for p in POWERS}
    means["MAD"] = mean(first, "chain", "mm", loss="mad", fixed_scale=True)
    for p in POWERS if model == "2pl" else ():
        means[f"JHL{p}"] = mean(first, "joint", "haberman", p, use_intercepts=False, fixed_scale=True)
        means[f"HL{p}"] = mean(separate, "joint", "haberman", p, use_intercepts=False)
    return means


def calibrations(data, cell):
    """The second group's mean under concurrent calibration and under SCAD, from each path of λ."""

    def path(**options):
        fit = irt_core.calibrate(data, cell[0], "regularized", penalty="scad", **FIT, **options)
        return fit.selection.path.with_columns(pl.col("mean").list.last()).rows(named=True)

    means = {"CC": irt_core.calibrate(data, cell[0], "concurrent", **FIT).mean[1]}
    means |= {f"{row['lam']:g}": row["mean"] for row in path(lam=FIXED, search="local")}
    values = SCAD_A if in_table_3(cell) else (3.7,)
    rows = path(lam=LAMBDAS, scad_a=values)
    means |= {f"a={row['scad_a']:g} λ={row['lam']:g}": row["mean"] for row in rows}
    for criterion, a in product(("aic", "bic"), (*values, None)):
        best = min((row for row in rows if a in (None, row["scad_a"])), key=lambda row: row[criterion])
        means[f"{criterion.upper()} a={a or 'opt'}"] = best["mean"]
    return means | {"AIC": means["AIC a=3.7"], "BIC": means["BIC a=3.7"]}


def simulate(cell, n_links, n_calibrations):
    """One row for each replication. The costlier methods take the first replications only."""
    pool, rows = item_pool(), []
    for number in range(n_links):
        data = draw(cell, number, *pool)
        rows.append(links(data, cell[0]) | (calibrations(data, cell) if number < n_calibrations else {}))
    return pl.DataFrame(rows)


def less_smoothed(cell, n_links):
    """The links on the same data, with a tenth of the ε that the paper names."""
    pool = item_pool()
    return pl.DataFrame([links(draw(cell, number, *pool), cell[0], 0.001) for number in range(n_links)])


def concurrent_bias(cell, drifting):
    """The bias in a sample so large that its standard error is about 0.005."""
    data = draw(cell, 0, *item_pool(), drifting, 100_000)
    return irt_core.calibrate(data, cell[0], "concurrent", **FIT).mean[1] - TRUE_MEAN
