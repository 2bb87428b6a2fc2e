"""Coverage of a change in the mean under the methods other than the default, by kind of drift."""

from itertools import product

import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish, run_all

import irt_core

DRIFTS = {
    "none": {},
    "random": {"dif": "random", "dif_pct": 1, "dif_sd": 0.2, "dif_par": "both", "dif_sd_a": 0.1},
    "testlet": {"dif": "random", "dif_pct": 1, "dif_sd": 0.1, "testlet_sd": 0.15},
    "one-sided": {"dif": "unbalanced", "dif_pct": 0.2, "dif_effect": 0.6},
}
SAMPLES = {"simple": {}, "schools": {"school_size": 20, "weight_sd": 0.4}}
# A fraction of the full design: each drift meets every level of every other factor.
DESIGNS = [  # drift, link items, persons, sample, cycles
    ("none", 10, 500, "schools", 5),
    ("none", 10, 5000, "simple", 2),
    ("none", 30, 1500, "schools", 2),
    ("none", 60, 500, "simple", 2),
    ("random", 10, 500, "simple", 2),
    ("random", 10, 5000, "schools", 2),
    ("random", 30, 500, "simple", 5),
    ("random", 60, 1500, "schools", 2),
    ("testlet", 10, 1500, "simple", 5),
    ("testlet", 10, 500, "schools", 2),
    ("testlet", 30, 5000, "simple", 2),
    ("testlet", 60, 500, "schools", 2),
    ("one-sided", 10, 1500, "simple", 2),
    ("one-sided", 10, 500, "schools", 5),
    ("one-sided", 30, 5000, "schools", 2),
    ("one-sided", 60, 500, "simple", 2),
]
FACTORS = ("drift", "link items", "persons", "sample", "cycles")
METHODS = {
    "mgm": {"link": "mgm"},
    "haebara": {"link": "haebara"},
    "stocking-lord": {"link": "sl"},
    "joint haberman": {"approach": "joint", "link": "haberman"},
    "robust, pow = 1": {"pow": 1},
    "robust, pow = 0": {"pow": 0},
    "concurrent": {"calibration": "concurrent"},
    "fixed": {"calibration": "fixed"},
}
PIECE = 50  # data sets
PREAMBLE = """# Coverage of 95% intervals for a change in the mean

`python benchmarks/trend_coverage.py --seed {seed}`

The change is from the first cycle to the last, in SDs of the first; the truth is 0.3. Items are 2PL. With 10
link items a test has 20 items, and each pair of neighbouring cycles has its own 10; with 30 or 60 every
cycle takes just those. Schools have 20 persons, an intraclass correlation of 0.2, and log weights with
SD 0.4.

- Random drift: in each later cycle, SD 0.2 in every difficulty and 0.1 in every log slope.
- Testlet drift: SD 0.15 for each testlet (of 2 items with 10 link items, else of 5), and 0.1 for each item.
- One-sided drift: a fifth of the first link's items become 0.6 harder.

In each design `mgm` runs on {replications} data sets, the other links on the first {links} of them,
and the other calibrations on the first {calibrations}. Coverage is in percent, ± its Monte Carlo standard
error."""


def draw(design, seed, number):
    drift, links, persons, sample, cycles = design
    test = {"I": 20, "overlap": 0.5, "design": "successive"} if links == 10 else {"I": links, "overlap": 1}
    # The simulator shifts the first common items, and its share counts those of all links.
    share = {"dif_pct": 0.2 / (cycles - 1)} if drift == "one-sided" and links == 10 else {}
    return irt_core.sim_trend_data(
        cycles,
        persons,
        mu=[0.3 * t / (cycles - 1) for t in range(cycles)],
        sigma=[1 + 0.1 * t / (cycles - 1) for t in range(cycles)],
        testlet_size=(2 if links == 10 else 5) if drift == "testlet" else 1,
        seed=[seed, DESIGNS.index(design), number],
        **test | DRIFTS[drift] | SAMPLES[sample] | share,
    )


def simulate(design, method, seed, first, end):
    """A record for each data set. Every method meets the same ones."""
    records = []
    for number in range(first, end):
        data, record = draw(design, seed, number), dict(zip(FACTORS, design, strict=True), method=method)
        try:
            trend = irt_core.estimate_trend(
                data, model="2pl", designs=data.designs, testlets=data.testlets, **METHODS[method]
            )
        except irt_core.IrtError:
            records.append(record)
            continue
        row = trend.changes.filter(statistic="mean", from_group="1", to_group=str(len(data))).row(
            0, named=True
        )
        records.append(record | judged(row, row["change"], 0.3))
    return records


def tables(records):
    def by_drift(value):
        table = records.group_by("method", "drift", maintain_order=True).agg(value=value)
        return table.pivot("drift", index="method", values="value")

    def by_design(methods):
        return records.filter(pl.col("method").is_in(methods)).group_by(*FACTORS, maintain_order=True)

    counts = pl.format("{} of {}", pl.col("covers").count(), pl.len())
    each = records.group_by("method", *FACTORS, maintain_order=True).agg(value=coverage())
    return [
        "## A chain of `mgm` links",
        by_design(["mgm"]).agg(intervals=counts, coverage=coverage(), **accuracy()),
        "## Every method, over the four designs of each drift\n\nCoverage:",
        by_drift(coverage()),
        "Bias / root mean square error / root mean square of the stated total error:",
        by_drift(pl.format("{} / {} / {}", *accuracy().values())),
        "Data sets that gave an interval; the others were refused, or had no linking error:",
        by_drift(counts),
        "## Coverage of every method in every design",
        each.pivot("method", index=FACTORS, values="value"),
    ]


if __name__ == "__main__":
    parser = parser_of(__doc__, replications=1000)
    parser.add_argument("--links", type=int, default=300, help="replications of the other links")
    parser.add_argument("--calibrations", type=int, default=100, help="those of the other calibrations")
    given, pieces = parser.parse_args(), []
    for design, (method, options) in product(DESIGNS, METHODS.items()):
        n = (
            given.calibrations
            if "calibration" in options
            else given.links
            if method != "mgm"
            else given.replications
        )
        pieces += [(design, method, given.seed, first, min(first + PIECE, n)) for first in range(0, n, PIECE)]
    records = pl.concat(run_all(simulate, pieces, given), how="diagonal_relaxed")
    publish([PREAMBLE.format(**vars(given)), *tables(records)], given.out)
