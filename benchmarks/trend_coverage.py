"""How often the 95% interval for a change in the mean holds the true change, by method and kind of drift."""

import sys

import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish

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
# Each method's options, and in which replications it runs: the costly ones in every second or fifth.
METHODS = {
    "default": ({}, 1),
    "haebara": ({"link": "haebara"}, 2),
    "stocking-lord": ({"link": "sl"}, 2),
    "joint haberman": ({"approach": "joint"}, 2),
    "robust, pow = 1": ({"pow": 1}, 2),
    "robust, pow = 0": ({"pow": 0}, 2),
    "purified": ({"dif": "purify"}, 2),
    "concurrent": ({"calibration": "concurrent"}, 5),
    "fixed": ({"calibration": "fixed"}, 5),
    "regularized": ({"calibration": "regularized"}, 5),
}
PREAMBLE = """# Coverage of 95% intervals for a change in the mean

`python benchmarks/trend_coverage.py --replications {replications} --others {others} --seed {seed}`

The change is from the first cycle to the last, in SDs of the first; the truth is 0.3. Items are 2PL. With 10
link items a test has 20 items, and each pair of neighbouring cycles has its own 10; with 30 or 60 every
cycle takes just those. Schools have 20 persons, an intraclass correlation of 0.2, and log weights with
SD 0.4.

- Random drift: in each later cycle, SD 0.2 in every difficulty and 0.1 in every log slope.
- Testlet drift: SD 0.15 for each testlet (of 2 items with 10 link items, else of 5), and 0.1 for each item.
- One-sided drift: a fifth of the first link's items become 0.6 harder.

The default runs on {replications} data sets of each design. Of the first {others}, the other links run on
every second and the other calibrations on every fifth. Coverage is in percent, ± its Monte Carlo standard
error."""


def replicate(design, number, seed, others):
    """One data set under each method that is due."""
    drift, links, persons, sample, cycles = design
    test = {"I": 20, "overlap": 0.5, "design": "successive"} if links == 10 else {"I": links, "overlap": 1}
    # The simulator shifts the first common items, and its share counts those of all links.
    share = {"dif_pct": 0.2 / (cycles - 1)} if drift == "one-sided" and links == 10 else {}
    data = irt_core.sim_trend_data(
        cycles,
        persons,
        mu=[0.3 * t / (cycles - 1) for t in range(cycles)],
        sigma=[1 + 0.1 * t / (cycles - 1) for t in range(cycles)],
        testlet_size=(2 if links == 10 else 5) if drift == "testlet" else 1,
        seed=[seed, DESIGNS.index(design), number],
        **test | DRIFTS[drift] | SAMPLES[sample] | share,
    )
    for method, (options, every) in METHODS.items():
        if number % every == 0 and (method == "default" or number < others):
            record = dict(zip(FACTORS, design, strict=True), method=method)
            try:
                trend = irt_core.estimate_trend(data, designs=data.designs, testlets=data.testlets, **options)
            except irt_core.IrtError:
                yield record
                continue
            row = trend.changes.filter(statistic="mean", from_group="1", to_group=str(cycles)).row(
                0, named=True
            )
            yield record | judged(row, row["change"], 0.3)


def tables(records):
    def by_drift(value):
        table = records.group_by("method", "drift", maintain_order=True).agg(value=value)
        return table.pivot("drift", index="method", values="value")

    def by_design(methods):
        return records.filter(pl.col("method").is_in(methods)).group_by(*FACTORS, maintain_order=True)

    counts = pl.format("{} of {}", pl.col("covers").count(), pl.len())
    each = records.group_by("method", *FACTORS, maintain_order=True).agg(value=coverage())
    return [
        "## The default analysis",
        by_design(["default"]).agg(intervals=counts, coverage=coverage(), **accuracy()),
        "## Every method, over the four designs of each drift\n\nCoverage:",
        by_drift(coverage()),
        "Bias / root mean square error / root mean square of the stated total error:",
        by_drift(pl.format("{} / {} / {}", *accuracy().values())),
        "Data sets that gave an interval; the others were refused, or had no linking error:",
        by_drift(counts),
        "## Coverage of every method in every design",
        each.pivot("method", index=FACTORS, values="value"),
    ]


def report(records, given):
    publish(
        [PREAMBLE.format(**vars(given)), *tables(pl.DataFrame(records, infer_schema_length=None))], given.out
    )


if __name__ == "__main__":
    parser = parser_of(__doc__, replications=400)
    parser.add_argument("--others", type=int, default=400, help="replications that other methods draw on")
    given, records = parser.parse_args(), []
    for design in DESIGNS:
        print(*design, file=sys.stderr)
        for number in range(given.replications):
            records += replicate(design, number, given.seed, given.others)
    report(records, given)
