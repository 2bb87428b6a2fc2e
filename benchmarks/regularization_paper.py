"""Tables 1 to 5 of Robitzsch (2023) on robust linking and regularised estimation, beside ours.

python benchmarks/regularization_paper.py [--out benchmarks/results/regularization_paper.md]
"""

import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from regularization_design import CELLS, DRIFTING, FIXED, TRUE_MEAN, concurrent_biases, simulate
from replications import parser_of, publish, run_all

PAPER_REPLICATIONS = 3000
SMOOTHED = ("L0.5", "L1", "JHL0.5", "JHL1", "HL0.5", "HL1")
TABLES = (
    ("1pl", "bias", "Table 1: bias under the 1PL"),
    ("1pl", "rmse", "Table 2: relative RMSE under the 1PL"),
    ("1pl", "rmse", "Table 3: relative RMSE by SCAD's a, under the 1PL"),
    ("2pl", "bias", "Table 4: bias under the 2PL"),
    ("2pl", "rmse", "Table 5: relative RMSE under the 2PL"),
)
OTHER_ITEMS = (DRIFTING, (2, 7, 12, 17), (7, 2, 17, 12), (0, 1, 18, 19), (8, 9, 10, 11))
INTRODUCTION = """# The paper on regularisation

Robitzsch (2023), *Comparing robust linking and regularized estimation for linking two groups in the 1PL and
2PL models in the presence of sparse uniform differential item functioning*, with 3,000 replications a cell.
Ours are made by `python benchmarks/regularization_paper.py --seed {seed}`, with {replications} replications
of the links and {calibrations} of SCAD and of concurrent calibration (CC).

A cell reads: ours ± its Monte Carlo standard error (printed). It is bold, with the letter of its explanation,
where a bias differs by more than 0.01 plus that error, or a relative RMSE by more than 5% plus two errors of
the difference.

## What the paper leaves open

Two of these choices were made by looking at the printed figures, so those columns show that the paper's
figures can be reached, and are no independent test.

- **The items.** It prints only the range, mean and SD of their parameters. Ours have those moments.
- **Which four drift.** CC weighs an item by its information, so its bias
  [depends on them](#other-drifting-items). We took four that give the printed biases of CC.
- **The smoothing of the loss.** It asks for "a sufficiently small ε, such as 0.01". Its figures belong to
  [a smaller one](#the-smoothing), and we use our default, 0.001.
- **The path of λ.** AIC and BIC choose among the highest maxima of the penalised likelihood. The columns of
  a fixed λ use `search = "local"`, as [the printed figures belong to local maxima](#local-and-global-maxima).

## Why cells differ

A cell gets the first letter whose test it passes.

- **A. The printed row is shifted.** In Table 4, links with common slopes lie about 0.01 low at N = 500 and
  2,500, even under balanced drift, where they have no bias by symmetry. *Test:* the cell agrees once the mean
  of those printed links at its N is taken off.
- **B. Ours is the better maximum.** The printed SCAD figures worsen as N grows (Table 2, BIC, unbalanced
  δ = 0.5: 100, 185, 240), which points to the paper's optimiser. At λ = 0.05 and δ = 1, a start from the
  non-robust mean leaves the sound items 0.2 from it, beyond aλ = 0.185, where SCAD pulls no more. Our starts
  are centred on the largest cluster of items. *Test:* the method is SCAD, and ours is nearer to the truth.
- **C. Another divisor.** An RMSE is relative to the row's best method, and our SCAD is better than printed.
  *Test:* the cell agrees when both rows are divided by their L2 link instead.
- **D. Rounding and chance.** *Test:* a bias agrees within a further 0.005, for the two printed decimals, and
  two Monte Carlo errors; an RMSE within three errors.
- **E. Not explained** by any of these."""


def row_shift(cell, printed):
    """The mean printed bias, under balanced drift at this N, of the 2PL's links with common slopes."""
    table = printed["table4"]
    links = [k + 3 for k, method in enumerate(table["methods"]) if method.startswith(("L", "JHL", "MAD"))]
    return np.mean(
        [row[k] for row in table["rows"] if (row[0], row[2]) == ("balanced", cell[3]) for k in links]
    )


def first_letter(tests):
    """For each method, the first of the tests that it passes. The first of all is plain agreement."""
    return np.select(list(tests.values()), list(tests), "E")


def bias_row(estimates, methods, theirs, shift):
    ours, errors = bias(estimates, methods)
    gap, shifted = np.abs(ours - theirs), np.array([not method.startswith("HL") for method in methods])
    tests = {
        "": gap <= 0.01 + errors,
        "A": shifted & (np.abs(ours - theirs + shift) <= 0.01 + errors),
        "B": np.array(list(map(is_scad, methods))) & (np.abs(ours) < np.abs(theirs)),
        "D": gap <= 0.015 + 2 * errors,
    }
    return map("{:z.3f} ± {:.3f} ({:.2f})".format, ours, errors, theirs), first_letter(tests)


def rmse_row(estimates, methods, theirs, rivals):
    counts = np.array(estimates[methods].count().row(0))

    def agrees(figures, printed, n_errors=2):
        ours, errors = figures
        return np.abs(ours - printed) <= 0.05 * printed + n_errors * errors * np.sqrt(
            1 + counts / PAPER_REPLICATIONS
        )

    figures = relative_rmse(estimates, methods, rivals)
    tests = {"": agrees(figures, theirs), "B": np.array(list(map(is_scad, methods))) & (figures[0] < theirs)}
    if "L2" in methods:
        tests["C"] = agrees(
            relative_rmse(estimates, methods, ["L2"]), 100 * theirs / theirs[methods.index("L2")]
        )
    tests["D"] = agrees(figures, theirs, 3)
    return map("{:.0f} ± {:.0f} ({:.0f})".format, *figures, theirs), first_letter(tests)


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
    (model, kind, title), table = TABLES[number - 1], printed[f"table{number}"]
    methods, rows, counts = table["methods"], [], Counter()
    for row in table["rows"]:
        cell = (model, *row[:3])
        estimates, theirs = results[cell], np.array(row[3:])
        if kind == "bias":
            texts, letters = bias_row(estimates, methods, theirs, row_shift(cell, printed) * (model == "2pl"))
        else:
            fixed = [name for name in estimates.columns if "λ=" in name and number == 3]
            texts, letters = rmse_row(estimates, methods, theirs, methods + fixed)
        shown = (
            f"**{text}** {letter}" if letter else text for text, letter in zip(texts, letters, strict=True)
        )
        rows.append({"Drift": row[0], "δ": row[1], "N": row[2]} | dict(zip(methods, shown, strict=True)))
        counts.update(letters.tolist())
    others = ", ".join(f"{letter} {n}" for letter, n in sorted(counts.items()) if letter) or "none"
    return [
        f"## {title}",
        f"{counts['']} of {counts.total()} cells agree. The others: {others}.",
        pl.DataFrame(rows),
    ]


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


def smoothing(results, printed):
    rows = []
    for model, table in (("1pl", printed["table1"]), ("2pl", printed["table4"])):
        unbalanced = [row for row in table["rows"] if row[0] == "unbalanced"]
        for method in (method for method in table["methods"] if method in SMOOTHED):
            theirs = np.array([[row[3 + table["methods"].index(method)]] for row in unbalanced])
            found = [bias(results[model, *row[:3]], [method, f"{method} wide"]) for row in unbalanced]
            ours, errors = np.swapaxes(found, 0, 1)
            agreeing = (np.abs(ours - theirs) <= 0.01 + errors).sum(axis=0)
            cells = map("{:.3f} ({})".format, ours.mean(axis=0), agreeing)
            rows.append((model.upper(), method, f"{theirs.mean():.3f}", *cells))
    return [
        "## The smoothing",
        "The mean bias over the eight rows of unbalanced drift, on the same data. In brackets: "
        "the rows that agree.",
        pl.DataFrame(rows, ["Model", "Link", "Printed", "ε = 0.001", "ε = 0.01"], orient="row"),
    ]


def other_items(given):
    text = (
        "The bias of concurrent calibration at δ = 1, in one sample of 100,000 persons a group (±0.005). "
        "Under balanced drift the first and the last item listed get easier. The first row is our choice, "
        "and the paper prints 0.00, −0.18, −0.06 and −0.17."
    )
    rows = run_all(concurrent_biases, [(items, given.seed) for items in OTHER_ITEMS], given)
    return ["## Other drifting items", text, pl.concat(rows)]


if __name__ == "__main__":
    parser = parser_of(__doc__, replications=1000)
    parser.add_argument("--calibrations", type=int, default=200, help="of the penalised and concurrent fits")
    given = parser.parse_args()
    pieces = [(cell, given.seed, given.replications, given.calibrations) for cell in CELLS]
    results = dict(zip(CELLS, run_all(simulate, pieces, given), strict=True))
    printed = tomllib.loads(Path(__file__).with_name("regularization_printed.toml").read_text("utf-8"))
    parts = [INTRODUCTION.format(**vars(given))]
    for number in range(1, 6):
        parts += compared(number, printed, results)
    publish(parts + searches(results) + smoothing(results, printed) + other_items(given), given.out)
