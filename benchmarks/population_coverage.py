"""How often the 95% intervals for changes in population results hold the true change."""

import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish, run_all

import irt_core

LEVEL = 0.5
SURVEY = {"school_size": 20, "weight_sd": 0.4, "mu": [0, 0.2], "sigma": [1, 1.1], "gap": [0.3, 0.5]}
DRIFT = {
    "testlet_size": 3,
    "testlet_sd": 0.15,
    "dif": "random",
    "dif_pct": 1,
    "dif_sd": 0.1,
    "dif_par": "both",
}
DESIGNS = {
    "100 schools, 8 testlets": {"N": 2000, "I": 30, "overlap": 0.8},
    "40 schools, 4 testlets": {"N": 800, "I": 20, "overlap": 0.6},
}
PREAMBLE = """# Coverage of 95% intervals for changes in population results

`python benchmarks/population_coverage.py --replications {replications} --seed {seed}`

Two cycles under the default analysis, in SDs of the first. Schools have 20 persons, an intraclass
correlation of 0.2, and log weights with SD 0.4. The mean rises by 0.2, the SD by 0.1, and the gap between
two groups from 0.3 to 0.5. Testlets of three 2PL items drift with SD 0.15, and each item with SD 0.1 in
its difficulty and 0.15 in its log slope. The tests have 30 and 20 items. Coverage is in percent, ± its Monte
Carlo standard error."""


def replicate(name, number, seed):
    seeds = [seed, list(DESIGNS).index(name), number]
    data = irt_core.sim_trend_data(2, seed=seeds, **DESIGNS[name], **SURVEY, **DRIFT)
    trend = irt_core.estimate_trend(data, designs=data.designs, testlets=data.testlets)
    changes = irt_core.estimate_population(trend, data.groups, levels=[LEVEL], percentiles=[10, 50]).changes
    rows = {(row["statistic"], row["group_value"], row["versus"]): row for row in changes.to_dicts()}
    for figure, keys, truth in (
        ("mean", ("mean", "all", None), data.true_mu),
        ("SD", ("sd", "all", None), data.true_sigma),
        ("a group's mean", ("mean", "a", None), data.true_mu + data.true_gap / 2),
        ("gap", ("mean", "a", "b"), data.true_gap),
        ("10th percentile", ("p10", "all", None), data.true_percentile(10)),
        ("median", ("p50", "all", None), data.true_percentile(50)),
        (f"share from {LEVEL} up", (f"share_at_or_above_{LEVEL}", "all", None), data.true_share(LEVEL)),
    ):
        yield {"design": name, "change in": figure} | judged(
            rows[keys], rows[keys]["estimate"], truth[1] - truth[0]
        )


def simulate(name, seed, replications):
    return [row for number in range(replications) for row in replicate(name, number, seed)]


if __name__ == "__main__":
    given = parser_of(__doc__, replications=1000).parse_args()
    records = pl.concat(
        run_all(simulate, [(name, given.seed, given.replications) for name in DESIGNS], given)
    )
    groups = records.group_by("design", "change in", maintain_order=True)
    table = groups.agg(intervals=pl.col("covers").count(), coverage=coverage(), **accuracy())
    publish([PREAMBLE.format(**vars(given)), table], given.out)
