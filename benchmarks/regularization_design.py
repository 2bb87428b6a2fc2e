"""The simulations of Robitzsch (2023), as far as the paper gives their design."""

from itertools import product

import numpy as np
import polars as pl
from scipy import optimize, stats

import irt_core

TRUE_MEAN = 0.3
CELLS = list(product(("1pl", "2pl"), ("balanced", "unbalanced"), (0.5, 1.0), (500, 1000, 2500, 5000)))
ROBUST_POWERS = (0.5, 1)
FIXED = (0.05, 0.1, 0.15)
SCAD_A = (2.2, 2.5, 3, 3.7, 4.5, 6, 9)
LAMBDAS = (0.005, 0.0075, 0.0125, 0.015, 0.025, 0.035, *(k / 100 for k in range(1, 21)), 0.3, 0.5, 1)
# The four items that drift, counted from 0 and from the easiest. Under balanced drift the first and the last
# get easier. The paper does not name them; these give its biases of concurrent calibration.
DRIFTING = (3, 12, 19, 16)
EPS, WIDE_EPS = 0.001, 0.01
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


def draw(cell, seed, number, a, b, drifting=DRIFTING, n=None):
    model, kind, delta, n = *cell[:3], n or cell[3]
    rng, drift = np.random.default_rng((seed, CELLS.index(cell), number)), np.zeros(20)
    drift[list(drifting)] = delta * np.array((-1, 1, 1, -1) if kind == "balanced" else 1)
    data = []
    for mean, sd, difficulty in ((0, 1, b), (TRUE_MEAN, 1.2, b + drift)):
        logits = (1 if model == "1pl" else a) * (rng.normal(mean, sd, (n, 1)) - difficulty)
        data.append((rng.random((n, 20)) * (1 + np.exp(-logits)) < 1).astype(np.int8))
    return data


def links(data, cell):
    """The second group's mean under each link. Under unbalanced drift, also with the wider ε."""
    separate = irt_core.calibrate(data, cell[0], **FIT)
    first = separate if cell[0] == "1pl" else irt_core.calibrate(data, "2pl", "common_slopes", **FIT)
    families = {"L": (first, {"method": "mm", "fixed_scale": True})}
    if cell[0] == "2pl":
        haberman = {"approach": "joint", "use_intercepts": False}
        families |= {"JHL": (first, haberman | {"fixed_scale": True}), "HL": (separate, haberman)}
    losses = {f"{p}": {"pow": p, "eps": EPS} for p in ROBUST_POWERS} | {"2": {}}
    if cell[1] == "unbalanced":
        losses |= {f"{p} wide": {"pow": p, "eps": WIDE_EPS} for p in ROBUST_POWERS}
    means = {
        family + name: irt_core.link_groups(fit, **method, **loss).mu[1]
        for family, (fit, method) in families.items()
        for name, loss in losses.items()
    }
    return means | {"MAD": irt_core.link_groups(first, method="mm", loss="mad", fixed_scale=True).mu[1]}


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


def simulate(cell, seed, n_links, n_calibrations):
    """One row for each replication. The costlier methods take the first replications only."""
    pool, rows = item_pool(), []
    for number in range(n_links):
        data = draw(cell, seed, number, *pool)
        rows.append(links(data, cell) | (calibrations(data, cell) if number < n_calibrations else {}))
    return rows


def concurrent_biases(drifting, seed):
    """At δ = 1, in a sample so large that the standard error is about 0.005."""
    row = {"Drifting items, from the easiest": ", ".join(str(i + 1) for i in drifting)}
    for model, kind in product(("1pl", "2pl"), ("balanced", "unbalanced")):
        data = draw((model, kind, 1.0, 5000), seed, 0, *item_pool(), drifting, 100_000)
        bias = irt_core.calibrate(data, model, "concurrent", **FIT).mean[1] - TRUE_MEAN
        row[f"{model.upper()}, {kind}"] = f"{bias:.3f}"
    return [row]
