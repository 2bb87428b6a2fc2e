"""Tables 1 to 5 of Robitzsch (2023) on robust linking and regularised estimation, beside ours.

python benchmarks/regularization_paper.py [--store FOLDER] [--out benchmarks/results/regularization_paper.md]
"""

import argparse
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from regularization_design import CELLS, FIXED, TRUE_MEAN, concurrent_bias, less_smoothed, simulate
from replications import publish

PAPER_REPLICATIONS = 3000
SMOOTHED = ("L0.5", "L1", "JHL0.5", "JHL1", "HL0.5", "HL1")
TABLES = (
    ("1pl", "bias", "Table 1: bias under the 1PL"),
    ("1pl", "rmse", "Table 2: relative RMSE under the 1PL"),
    ("1pl", "rmse", "Table 3: relative RMSE by SCAD's a, under the 1PL"),
    ("2pl", "bias", "Table 4: bias under the 2PL"),
    ("2pl", "rmse", "Table 5: relative RMSE under the 2PL"),
)
INTRODUCTION = """# The paper on regularisation

Robitzsch (2023), *Comparing robust linking and regularized estimation for linking two groups in the 1PL and
2PL models in the presence of sparse uniform differential item functioning*, with 3,000 replications a cell.
Ours are made by `python benchmarks/regularization_paper.py`. "Runs" gives the replications of the links, and
how many of them SCAD and concurrent calibration (CC) take.

A cell reads: ours ± its Monte Carlo standard error (printed). It is bold, with the letter of its explanation,
where a bias differs by more than 0.01 plus two such errors, or a relative RMSE by more than 5% plus two
errors of the difference.

The paper prints only the range, mean and SD of its item parameters, and not which four items drift. Ours have
those moments, and the 3rd, 8th, 13th and 18th easiest drift. Its path of λ is not printed either. AIC and BIC
choose among the highest maxima of the penalised likelihood. The columns of a fixed λ use `search = "local"`,
because [the printed figures belong to local maxima](#local-and-global-maxima).

## Why cells differ

- **A. Ours is the better maximum.** SCAD is less biased or more precise than printed. The printed figures
  worsen as N grows (Table 2, BIC, unbalanced δ = 0.5: 100, 185, 240), which points to its optimiser.
  At λ = 0.05 and δ = 1, a start from the non-robust mean leaves the sound items 0.2 from it, beyond
  aλ = 0.185, where SCAD pulls no more. Our starts are centred on the largest cluster of items.
- **B. The smoothing of the loss.** We use ε = 0.01, which the paper names as an example. With it, L1 has a
  bias of at least 0.026 under unbalanced drift however large the sample, and the paper prints 0.02.
  [With ε = 0.001](#a-smaller-ε) the figures move to the printed ones.
- **C. Which items drift.** Concurrent calibration weighs an item by its information, so its bias
  [depends on the four items](#other-drifting-items). So does SCAD's where λ is too large to free them all.
- **D. A shift of whole printed rows.** At N = 500 and 2,500, Table 4 lies 0.01 to 0.02 lower than at
  N = 1,000 and 5,000 wherever the slopes are common, even for L2 under balanced drift, which has no bias by
  symmetry. Haberman's link of separate fits (HL) shows no such shift, and neither do our figures.
- **E. Not explained.** The design's unknown parts may be the cause, or chance."""


def explanation(number, cell, method, ours, printed):
    if number == 4 and cell[3] in (500, 2500) and method[:2] not in ("HL", "CC") and ours > printed:
        return "D" if cell[1] == "balanced" or not is_scad(method) else "A"
    if method in SMOOTHED:
        return "B"
    if is_scad(method) and abs(ours) < abs(printed):
        return "A"
    return "C" if method in ("CC", "0.1", "0.15") else "E"


def is_scad(method):
    return method.startswith(("AIC", "BIC", "0."))


def bias(estimates, methods):
    misses = estimates.select(pl.col(methods) - TRUE_MEAN)
    return np.array(misses.mean().row(0)), np.array(misses.std().row(0)) / np.sqrt(misses.count().row(0))


def relative_rmse(estimates, methods, rivals):
    """Each RMSE over the best rival's, in percent, and its error. Ratios are taken on shared replications."""
    squares = {
        name: (estimates[name].drop_nulls().to_numpy() - TRUE_MEAN) ** 2 for name in {*methods, *rivals}
    }

    def ratio(name, other):
        n = min(len(squares[name]), len(squares[other]))
        top, bottom = squares[name][:n], squares[other][:n]
        value = 100 * np.sqrt(top.mean() / bottom.mean())
        return value, value / 2 * np.std(top / top.mean() - bottom / bottom.mean()) / np.sqrt(n)

    best = rivals[0]
    for name in rivals:
        best = name if ratio(name, best)[0] < 100 else best
    return np.array([ratio(name, best) for name in methods]).T


def compared(number, printed, results):
    """One table, and how many of its cells agree."""
    (model, kind, title), methods, rows, agreeing = TABLES[number - 1], printed["methods"], [], 0
    for row in printed["rows"]:
        cell = (model, *row[:3])
        estimates, theirs = results[cell], np.array(row[3:])
        if kind == "bias":
            ours, errors = bias(estimates, methods)
            allowed, form = 0.01 + 2 * errors, "{:.3f} ± {:.3f} ({:.2f})"
        else:
            fixed = [name for name in estimates.columns if "λ=" in name and number == 3]
            ours, errors = relative_rmse(estimates, methods, methods + fixed)
            counts = np.array(estimates[methods].count().row(0))
            allowed, form = (
                0.05 * theirs + 2 * errors * np.sqrt(1 + counts / PAPER_REPLICATIONS),
                "{:.0f} ± {:.0f} ({:.0f})",
            )
        shown = {"Drift": row[0], "δ": row[1], "N": row[2]}
        shown["Runs"] = "{}, {}".format(*estimates["MAD", "BIC"].count().row(0))
        for k, method in enumerate(methods):
            shown[method] = form.format(ours[k], errors[k], theirs[k]).replace("-0.000", "0.000")
            if abs(ours[k] - theirs[k]) > allowed[k]:
                shown[method] = f"**{shown[method]}** {explanation(number, cell, method, ours[k], theirs[k])}"
            else:
                agreeing += 1
        rows.append(shown)
    return [f"## {title}", f"{agreeing} of {len(rows) * len(methods)} cells agree.", pl.DataFrame(rows)]


def searches(results):
    rows = []
    for cell, estimates in results.items():
        if cell[1] == "unbalanced":
            columns = {
                f"λ = {lam}, {search}": name
                for lam in FIXED
                for search, name in (("local", f"{lam}"), ("global", f"a=3.7 λ={lam}"))
            }
            figures = (
                f"{value:.3f} ± {error:.3f}"
                for value, error in zip(*bias(estimates, list(columns.values())), strict=True)
            )
            rows.append(
                {"Model": cell[0].upper(), "δ": cell[2], "N": cell[3]}
                | dict(zip(columns, figures, strict=True))
            )
    return [
        "## Local and global maxima",
        "The bias at a fixed λ under unbalanced drift, at the nearest maximum and at the highest.",
        pl.DataFrame(rows),
    ]


def smoothing(results, printed, args):
    rows = []
    for cell, table in (
        (("1pl", "unbalanced", 1.0, 2500), "table1"),
        (("2pl", "unbalanced", 0.5, 2500), "table4"),
    ):
        less = stored(args.store, (*cell, "less"), partial(less_smoothed, cell, args.calibrations))
        row = next(row for row in printed[table]["rows"] if tuple(row[:3]) == cell[1:])
        for method, theirs in zip(printed[table]["methods"], row[3:], strict=True):
            if method in SMOOTHED:
                figures = (
                    "{:.3f} ± {:.3f}".format(*np.ravel(bias(own, [method]))) for own in (results[cell], less)
                )
                rows.append((cell[0].upper(), *cell[2:], method, *figures, f"{theirs:.2f}"))
    columns = ["Model", "δ", "N", "Link", "ε = 0.01", "ε = 0.001", "Printed"]
    text = f"The bias under unbalanced drift; {args.calibrations} replications for the smaller ε."
    return ["## A smaller ε", text, pl.DataFrame(rows, columns, orient="row")]


def concurrent_biases():
    cells = [(model, kind, 1.0, 5000) for model in ("1pl", "2pl") for kind in ("balanced", "unbalanced")]
    rows = [
        {"Drifting items, from the easiest": ", ".join(str(i + 1) for i in drifting)}
        | {f"{cell[0].upper()}, {cell[1]}": f"{concurrent_bias(cell, drifting):.3f}" for cell in cells}
        for drifting in ((2, 7, 12, 17), (7, 2, 17, 12), (0, 1, 18, 19), (8, 9, 10, 11))
    ]
    return pl.DataFrame(rows)


def other_items(args):
    text = (
        "The bias of concurrent calibration at δ = 1, in one sample of 100,000 persons a group (±0.005). "
        "Under balanced drift the first and the last item listed get easier. The paper prints 0.00, −0.18, "
        "−0.06 and −0.17."
    )
    return ["## Other drifting items", text, stored(args.store, ["other items"], concurrent_biases)]


def stored(folder, key, compute):
    file = folder and folder / f"{'_'.join(map(str, key))}.parquet"
    if file and file.exists():
        return pl.read_parquet(file)
    estimates = compute()
    if file:
        folder.mkdir(parents=True, exist_ok=True)
        estimates.write_parquet(file)
    return estimates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replications", type=int, default=1000, help="of the links, in each cell")
    parser.add_argument("--calibrations", type=int, default=200, help="of the penalised and concurrent fits")
    parser.add_argument("--store", type=Path, help="keep each cell's estimates here, and reuse them")
    parser.add_argument("--out", type=Path, help="also write the tables to this file")
    args = parser.parse_args()
    results = {
        cell: stored(args.store, cell, partial(simulate, cell, args.replications, args.calibrations))
        for cell in CELLS
    }
    printed = tomllib.loads(Path(__file__).with_name("regularization_printed.toml").read_text("utf-8"))
    parts = [INTRODUCTION]
    for number in range(1, 6):
        parts += compared(number, printed[f"table{number}"], results)
    publish(parts + searches(results) + smoothing(results, printed, args) + other_items(args), args.out)
