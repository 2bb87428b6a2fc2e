"""Tables 1 to 3 of Robitzsch (2025), "Computational Aspects of L0 Linking in the Rasch Model".

    python benchmarks/l0_paper.py [--replications 1000] [--out benchmarks/results/l0_paper.md]

Responses are simulated as in the paper's section 4.1, calibrated by `calibrate` and linked by `link_groups`.
"""

from itertools import product

import numpy as np
import polars as pl
from replications import parser_of, publish, run_all

import irt_core

DIFFICULTIES = np.array([-0.314, 0.411, -1.097, -0.542, -1.854, -0.403, -0.895, 0.715, 0.841, 0.139])
MU, SIGMA = 0.3, 1.2
CELLS = list(product((0.4, 0.8), (10, 20, 40), (125, 250, 500, 1000)))  # κ, items, persons
LINKS = list(product(("ratio", "gaussian"), (0.25, 0.1, 0.05, 0.01, "y = 0.2", "y = 0.4")))
REFERENCE = LINKS.index(("ratio", 0.01))
SMOOTH = LINKS.index(("ratio", 0.25))  # wide enough to have one minimum as a rule
PAPER_REPLICATIONS = 5000

PRINTED_EPS = [
    [0.9, 0.065, 0.03, 0.15, 0.1, 0.09],
    [0.2, 0.05, 0.03, 0.1, 0.1, 0.09],
    [0.1, 0.035, 0.025, 0.1, 0.095, 0.085],
]
PRINTED_BIAS = """
0.107 0.103 0.102 0.102 0.110 0.105 0.107 0.101 0.100 0.101 0.112 0.106
0.098 0.087 0.082 0.079 0.096 0.085 0.101 0.086 0.080 0.078 0.101 0.087
0.088 0.066 0.052 0.041 0.068 0.049 0.097 0.067 0.046 0.033 0.075 0.048
0.082 0.050 0.031 0.015 0.034 0.019 0.096 0.057 0.026 0.010 0.035 0.013
0.104 0.100 0.099 0.099 0.107 0.102 0.104 0.099 0.096 0.096 0.109 0.103
0.098 0.086 0.080 0.075 0.097 0.084 0.102 0.084 0.075 0.069 0.102 0.086
0.089 0.066 0.051 0.036 0.069 0.048 0.097 0.068 0.044 0.028 0.076 0.046
0.081 0.049 0.028 0.009 0.031 0.014 0.095 0.056 0.023 0.003 0.032 0.008
0.105 0.101 0.098 0.096 0.108 0.103 0.106 0.099 0.096 0.096 0.110 0.105
0.098 0.086 0.077 0.070 0.097 0.083 0.101 0.084 0.071 0.063 0.101 0.086
0.099 0.076 0.059 0.039 0.079 0.055 0.107 0.078 0.051 0.029 0.087 0.054
0.087 0.054 0.033 0.012 0.036 0.018 0.100 0.062 0.027 0.006 0.036 0.012
0.114 0.093 0.087 0.084 0.138 0.102 0.105 0.078 0.074 0.074 0.152 0.099
0.069 0.037 0.027 0.023 0.064 0.033 0.066 0.021 0.015 0.015 0.067 0.023
0.048 0.017 0.008 0.003 0.019 0.006 0.047 0.004 0.000 0.001 0.009 0.000
0.039 0.011 0.004 0.001 0.005 0.001 0.040 0.002 0.000 0.000 0.000 0.000
0.112 0.082 0.073 0.069 0.140 0.096 0.103 0.063 0.055 0.054 0.155 0.095
0.069 0.033 0.020 0.014 0.063 0.029 0.065 0.015 0.007 0.005 0.065 0.017
0.047 0.015 0.006 0.000 0.017 0.004 0.046 0.003 0.002 0.003 0.007 0.001
0.038 0.011 0.004 0.000 0.005 0.001 0.039 0.002 0.000 0.000 0.000 0.000
0.109 0.075 0.061 0.054 0.140 0.092 0.099 0.052 0.041 0.036 0.156 0.090
0.071 0.033 0.020 0.011 0.065 0.029 0.067 0.015 0.006 0.005 0.067 0.018
0.051 0.020 0.011 0.005 0.022 0.009 0.050 0.007 0.003 0.003 0.011 0.003
0.039 0.012 0.005 0.001 0.006 0.002 0.040 0.002 0.001 0.001 0.001 0.001
"""
PRINTED_RMSE = """
83.5 90.5 95.0 100 80.2 86.3 83.0 92.9 99.0 105.2 79.1 84.0
83.4 88.1 93.3 100 83.7 89.4 83.2 89.1 96.6 105.8 83.2 88.1
92.6 89.0 91.0 100 89.1 92.0 95.6 89.8 92.3 103.8 90.5 91.6
123.1 102.5 94.8 100 95.5 96.2 134.4 108.1 94.6 102.4 97.5 94.0
83.2 88.6 93.8 100 81.8 85.1 83.0 90.9 98.1 105.6 81.4 83.6
85.9 86.9 91.3 100 85.7 87.8 86.4 87.0 93.7 104.5 86.4 86.5
101.9 93.4 91.7 100 94.0 92.1 106.3 94.1 91.0 103.2 96.8 90.7
141.1 111.1 97.7 100 99.2 95.7 155.9 118.4 95.8 100.4 100.7 91.7
85.6 88.9 93.5 100 85.2 86.5 85.4 89.8 97.1 105.9 85.2 85.6
91.5 89.7 91.6 100 91.1 89.9 92.4 89.3 92.5 104.4 92.4 89.3
120.2 105.7 97.9 100 107.2 96.8 126.2 107.1 94.9 101.5 112.2 95.7
169.0 127.9 106.9 100 109.1 98.3 187.6 137.6 103.0 99.7 110.8 94.2
87.2 92.6 96.0 100 85.6 89.3 87.9 95.9 100.5 106.1 86.8 88.7
90.3 89.4 92.8 100 89.6 90.2 91.4 89.1 94.6 106.2 91.4 89.0
94.8 87.2 89.8 100 87.1 90.7 97.7 84.0 87.5 105.3 84.6 86.6
101.5 87.9 88.4 100 88.0 93.7 106.2 85.6 86.5 102.4 87.2 91.9
88.7 90.9 95.0 100 91.6 88.7 88.5 92.2 97.6 104.7 94.4 88.2
94.6 88.3 90.9 100 92.9 88.5 94.8 85.6 90.8 104.9 94.7 85.2
97.2 86.3 87.6 100 86.6 88.6 99.0 83.7 86.1 104.1 84.2 85.5
106.8 90.5 90.2 100 90.0 94.0 109.8 88.1 88.7 102.4 88.3 91.4
92.1 90.7 94.0 100 98.3 90.2 90.2 89.4 95.3 103.8 102.7 88.8
101.0 90.8 91.2 100 98.6 90.4 100.3 87.5 90.1 104.0 100.1 87.6
105.4 90.3 89.7 100 90.8 90.2 106.1 87.0 87.9 104.9 87.7 87.6
116.4 94.8 93.3 100 93.3 95.4 118.6 92.0 92.2 101.8 91.9 93.7
"""


def calibrated(rng, kappa, n_items, n_persons):
    b = np.tile(DIFFICULTIES, n_items // 10)
    drift = kappa * (np.arange(n_items) % 10 < 3)
    data = {}
    for group, mean, sd, difficulties in (("1", 0, 1, b), ("2", MU, SIGMA, b + drift)):
        logits = rng.normal(mean, sd, (n_persons, 1)) - difficulties
        data[group] = (rng.logistic(size=logits.shape) < logits).astype(int)
    return irt_core.calibrate(data, model="1pl")


def simulate(cell, seed, replications):
    """For each replication: the links' estimates, and the differences b2 − b1 that were linked."""
    rng, records = np.random.default_rng([seed, CELLS.index(cell)]), []
    for _ in range(replications):
        fit = calibrated(rng, *cell)
        estimates = [irt_core.link_groups(fit, loss=loss, **smoothing(eps)).mu[1] for loss, eps in LINKS]
        b = fit.item_parameters["b"].to_numpy().reshape(2, -1)
        records.append({"estimates": estimates, "differences": (b[1] - b[0]).tolist()})
    return records


def smoothing(eps):
    return (
        {"eps": "auto", "eps_level": float(eps.removeprefix("y = "))}
        if isinstance(eps, str)
        else {"eps": eps}
    )


def optimal_eps(kappa, n_items, n_persons, variance=8.0, share=0.2):
    """Equations 20 to 22, with the factor 1 / I that the printed equation 21 lacks."""
    steps = (np.arange(1, 10) / 1000, np.arange(2, 20) / 200, np.arange(2, 21) / 20)
    eps, z = np.concatenate(steps)[:, None, None], np.linspace(-8, 8, 8001)
    x = np.array([[kappa], [0]]) + z * np.sqrt(variance / n_persons)
    density, shares = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum(), np.array([share, 1 - share])
    pull, bend = 2 * x * eps / (x**2 + eps) ** 2, 2 * eps * (eps - 3 * x**2) / (x**2 + eps) ** 3
    mean = pull @ density
    spread = (pull**2 @ density - mean**2) @ shares / n_items
    return float(eps.ravel()[np.argmin(((mean @ shares) ** 2 + spread) / (bend @ density @ shares) ** 2)])


def absolute_bias(estimates):
    """For each link, the figure and its Monte Carlo standard error."""
    return np.abs(estimates.mean(axis=0) - MU), estimates.std(axis=0) / np.sqrt(len(estimates))


def relative_rmse(estimates, reference=REFERENCE):
    squares = (estimates - MU) ** 2
    shares = squares / squares.mean(axis=0)
    ratio = 100 * np.sqrt(squares.mean(axis=0) / squares[:, reference].mean())
    return ratio, ratio / 2 * (shares - shares[:, [reference]]).std(axis=0) / np.sqrt(len(estimates))


def not_global(estimates, differences):
    """In how many samples a fine grid has a lower ratio loss (ε = 0.01) than our estimate."""

    def loss(mu, moved):
        return (1 - 0.01 / ((moved + mu) ** 2 + 0.01)).sum(axis=-1)

    grid = np.linspace(-1.5, 2, 701)[:, None]
    pairs = zip(estimates[:, REFERENCE], differences, strict=True)
    return sum(loss(grid, moved).min() < loss(mu, moved) - 1e-9 for mu, moved in pairs)


def printed(text):
    return dict(zip(CELLS, np.array(text.split(), float).reshape(len(CELLS), -1), strict=True))


def side_by_side(runs, figure, paper, slack, digits):
    """The table, and which entries differ by more than `slack` plus three standard errors."""
    rows, differing = [], {}
    for cell, (estimates, _) in runs.items():
        ours, error = figure(estimates)
        both = error * np.sqrt(1 + len(estimates) / PAPER_REPLICATIONS)
        differing[cell] = np.abs(ours - paper[cell]) > slack + 3 * both
        row = dict(zip(("κ", "I", "N"), cell, strict=True))
        for k, (loss, eps) in enumerate(LINKS):
            text = f"{ours[k]:.{digits}f} ± {error[k]:.{digits}f} ({paper[cell][k]:.{digits}f})"
            row[f"{loss} {eps}"] = f"**{text}**" if differing[cell][k] else text
        rows.append(row)
    return pl.DataFrame(rows), differing


def explained(runs, differing):
    """Each differing row of Table 3 again, relative to a link that no optimiser can get wrong."""
    rows, paper = [], printed(PRINTED_RMSE)
    for cell in (cell for cell in runs if differing[cell].any()):
        ours, error = relative_rmse(runs[cell][0], SMOOTH)
        theirs = 100 * paper[cell] / paper[cell][SMOOTH]
        both = error * np.sqrt(1 + len(runs[cell][0]) / PAPER_REPLICATIONS)
        left = np.flatnonzero(np.abs(ours - theirs) > 0.1 + 3 * both)
        entries = [f"{LINKS[k][0]} {LINKS[k][1]}: {ours[k]:.1f} ({theirs[k]:.1f})" for k in left]
        rows.append((*cell, int(differing[cell].sum()), "; ".join(entries) or "none"))
    return pl.DataFrame(rows, ["κ", "I", "N", "bold entries", "entries that still differ"], orient="row")


def beyond_tolerance(runs):
    """The entries of Table 2 beyond 0.01 plus one standard error, and what the far minima add to them."""
    rows = []
    for cell, (estimates, _) in runs.items():
        (bias, error), paper = absolute_bias(estimates), printed(PRINTED_BIAS)[cell]
        for k in np.flatnonzero(np.abs(bias - paper) > 0.01 + error):
            far = estimates[:, k] < MU - cell[0] / 2
            figures = (bias[k], paper[k], far.mean(), abs(estimates[~far, k].mean() - MU))
            rows.append((*cell, " ".join(map(str, LINKS[k])), *(f"{figure:.3f}" for figure in figures)))
    names = ["κ", "I", "N", "link", "ours", "printed", "share on the drifting items", "bias of the rest"]
    return pl.DataFrame(rows, names, orient="row")


def table_1():
    rows = []
    for n_items, paper in zip((10, 20, 40), PRINTED_EPS, strict=True):
        cells = zip(product((0.4, 0.8), (250, 500, 1000)), paper, strict=True)
        entries = {f"κ = {k}, N = {n}": f"{optimal_eps(k, n_items, n):g} ({eps:g})" for (k, n), eps in cells}
        rows.append({"I": n_items} | entries)
    return pl.DataFrame(rows)


def report(runs, replications):
    bias, biased = side_by_side(runs, absolute_bias, printed(PRINTED_BIAS), 0.01, 3)
    rmse, differing = side_by_side(runs, relative_rmse, printed(PRINTED_RMSE), 0.05, 1)
    gaps = [np.abs(absolute_bias(run[0])[0] - printed(PRINTED_BIAS)[cell]) for cell, run in runs.items()]
    errors = [absolute_bias(run[0])[1] for run in runs.values()]
    missed = sum(not_global(estimates, differences) for estimates, differences in runs.values())
    n_entries = len(runs) * len(LINKS)
    return [
        "# The L0 paper's tables",
        'Robitzsch (2025), "Computational Aspects of L0 Linking in the Rasch Model", by '
        f"`python benchmarks/l0_paper.py` with {replications} replications a cell. Entries are ours ± the "
        "Monte Carlo standard error, and the printed value in brackets. Columns with y have ε from the data.",
        "## Table 1: the best ε of the ratio loss",
        "The paper prints neither the sampling variance V nor the share π of drifting items. With V = 8 and "
        "π = 0.2 in its formulas, only the pattern can be compared: the best ε falls with more persons and "
        "with more items, and does so most for small DIF.",
        table_1(),
        "## Table 2: absolute bias",
        f"Of {n_entries} entries, {np.sum(np.array(gaps) <= 0.01 + np.array(errors))} lie within 0.01 plus "
        f"one Monte Carlo standard error of the printed value, and the largest gap is {np.max(gaps):.3f}. "
        f"Entries beyond 0.01 plus three standard errors are bold: {np.sum(list(biased.values()))}.",
        bias,
        "The entries beyond 0.01 plus one standard error follow. With few items and a narrow loss, the "
        "global minimum now and then lies on the drifting items, where a local optimiser seldom goes.",
        beyond_tolerance(runs),
        "## Table 3: RMSE, as a percentage of that of the ratio loss with ε = 0.01",
        f"Entries beyond three standard errors of the difference are bold: "
        f"{np.sum(list(differing.values()))} of {n_entries}.",
        rmse,
        "### Why entries differ",
        "Every entry is divided by the RMSE under ε = 0.01, a loss with many local minima where samples are "
        "small. We take the global minimum: a grid of step 0.005 found a lower point in "
        f"{missed} of {len(runs) * replications} samples. The paper uses the local optimiser `nlminb`. "
        "Where that stops near the mean-mean estimate, it misses the far minima that add most to the RMSE. "
        "Its divisor is then smaller, which raises the whole printed row. Below, each row with a bold entry "
        "is divided by the ratio loss with ε = 0.25 instead, on which the optimiser has little influence. "
        "What still differs is listed as ours (printed).",
        explained(runs, differing),
    ]


def main():
    given = parser_of(__doc__.splitlines()[0], 1000).parse_args()
    tables = run_all(simulate, [(cell, given.seed, given.replications) for cell in CELLS], given)
    runs = {
        cell: [np.array(column.to_list()) for column in table]
        for cell, table in zip(CELLS, tables, strict=True)
    }
    publish(report(runs, given.replications), given.out)


if __name__ == "__main__":
    main()
