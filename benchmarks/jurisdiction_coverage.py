"""How often the 95% intervals for jurisdictions' changes hold the true change."""

import numpy as np
import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish, run_all
from simulator import Conditions, Drift, simulate

import irt_core

SIX = {
    "persons": 6000,
    "group_means": (-0.6, -0.3, -0.1, 0.1, 0.3, 0.6),
    "testlet_size": 2,
    "link_items": 18,
    "new_items": 10,
}
INTERNATIONAL = Drift(sd=0.05, testlet_sd=0.15)
DESIGNS = {
    "no DIF": Conditions(**SIX),
    "lasting DIF": Conditions(**SIX, lasting_dif_sd=0.25),
    "own drift": Conditions(**SIX, group_drift_sd=0.15),
    "international drift": Conditions(**SIX, drift=INTERNATIONAL),
    "all together": Conditions(**SIX, lasting_dif_sd=0.25, group_drift_sd=0.1, drift=INTERNATIONAL),
}
AVERAGE = ["0", "2", "3"]
PIECE = 20
PREAMBLE = """# Coverage of 95% intervals for jurisdictions' changes

`python benchmarks/jurisdiction_coverage.py --replications {replications} --seed {seed}`

Six jurisdictions of about 1,000 persons, whose means span 1.2 SD, in two cycles under the default analysis. A cycle
has 14 testlets of two items, 9 of them common. Lasting DIF has an SD of 0.25, a jurisdiction's own drift 0.15 (0.1
beside the others), and the international drift 0.15. The average has three members. The data come from
`benchmarks/simulator.py`. Coverage is in percent, ± its Monte Carlo standard error as if a run's intervals were
independent. `unique` is the percentage of cells that got parameters of their own."""  # noqa: E501


def replicate(design, seed, first, count):
    rows = []
    for number in range(first, first + count):
        data = simulate(DESIGNS[design], [seed, list(DESIGNS).index(design), number])
        trend = irt_core.estimate_trend(
            data.responses,
            jurisdictions=data.groups,
            testlets=data.testlets,
            averages={"average": {"members": AVERAGE}},
        )
        true = {str(g): change for g, change in enumerate(data.group_mean[1] - data.group_mean[0])}
        true["average"] = np.mean([true[member] for member in AVERAGE])
        about = {"design": design, "unique": len(trend.unique) / len(trend.item_fit)}
        for row in trend.changes.filter(statistic="mean").rows(named=True):
            figure = "an average's change" if row["jurisdiction"] == "average" else "a jurisdiction's change"
            rows.append(about | {"figure": figure} | judged(row, row["change"], true[row["jurisdiction"]]))
        pairs = trend.comparisons.drop_nulls("from_group").filter(
            pl.col("jurisdiction") < pl.col("versus"), versus_average=False
        )
        for row in pairs.rows(named=True):
            difference = true[row["jurisdiction"]] - true[row["versus"]]
            rows.append(
                about | {"figure": "the difference of two"} | judged(row, row["estimate"], difference)
            )
    return rows


def main():
    arguments = parser_of(__doc__, 400).parse_args()
    n = arguments.replications
    pieces = [
        (design, arguments.seed, first, min(PIECE, n - first))
        for first in range(0, n, PIECE)
        for design in DESIGNS
    ]
    table = (
        pl.concat(run_all(replicate, pieces, arguments))
        .group_by("design", "figure", maintain_order=True)
        .agg(coverage=coverage(), **accuracy(), unique=(100 * pl.col("unique").mean()).round(2))
    )
    publish([PREAMBLE.format(**vars(arguments)), table], arguments.out)


if __name__ == "__main__":
    main()
