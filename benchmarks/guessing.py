"""Bias and coverage of the default analysis under guessing, and its price where there is none."""

import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish, run_all
from simulator import Conditions, simulate

import irt_core

GUESSING = {
    "none": {},
    "all items": {"guessing": 0.2},
    "half of the items": {"guessing": 0.2, "guessing_share": 0.5},
    "all, hard items": {"guessing": 0.2, "mean_difficulty": 1.5},
    "none, skewed ability": {"skewness": 1.0},
}
CELLS = [(guessing, 3000) for guessing in GUESSING]
CELLS += [(guessing, 1000) for guessing in ("half of the items", "none, skewed ability")]
COMPARED = ("none", "all items", "none, skewed ability")  # with the 2PL
PIECE = 50  # data sets
PREAMBLE = """# The default model under guessing

`python benchmarks/guessing.py --seed {seed}`, {replications} data sets a cell.

The data come from `simulator.py`, which shares no code with the estimators: two cycles of 30 binary
items, 20 of them common, without drift. The mean rises by 0.6 and the SD by 0.1. An item that has
guessing has c = 0.2, and hard items have a mean difficulty of 1.5. Skewed ability has a skewness of 1 in
both cycles. Both models use the default link, and neither is told the items' format. Coverage of 95%
intervals is in percent, ± its Monte Carlo standard error, and the other figures are in SDs of the first
cycle. The last column is the share of the link items that got the 3PL."""


def replicate(cell, first, n_sets, seed):
    guessing, persons = CELLS[cell]
    rows = []
    for number in range(first, first + n_sets):
        data = simulate(Conditions(persons=persons, change=0.6, **GUESSING[guessing]), [seed, cell, number])
        for model in ("auto", "2pl") if guessing in COMPARED else ("auto",):
            trend = irt_core.estimate_trend(data.responses, model=model)
            linked = trend.item_parameters.filter(pl.col("item").is_duplicated())
            for change in trend.changes.iter_rows(named=True):
                truth = getattr(data, change["statistic"])
                rows.append(
                    {"guessing": guessing, "persons": persons, "model": model, "figure": change["statistic"]}
                    | judged(change, change["change"], truth[1] - truth[0])
                    | {"3PL": (linked["model"] == "3PL").mean()}
                )
    return rows


def main():
    given = parser_of(__doc__, replications=400).parse_args()
    pieces = [
        (cell, first, min(PIECE, given.replications - first), given.seed)
        for cell in range(len(CELLS))
        for first in range(0, given.replications, PIECE)
    ]
    runs = pl.concat(run_all(replicate, pieces, given))
    table = runs.group_by("guessing", "persons", "model", "figure", maintain_order=True).agg(
        coverage().alias("coverage"), **accuracy(), **{"3PL": pl.col("3PL").mean().round(2)}
    )
    publish([PREAMBLE.format(**vars(given)), table], given.out)


if __name__ == "__main__":
    main()
