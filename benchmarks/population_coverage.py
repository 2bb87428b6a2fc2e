"""How often the 95% intervals for changes in groups' figures, percentiles and shares hold the true change."""

import numpy as np
import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish, run_all
from scipy import optimize, special
from simulator import Conditions, Drift, simulate

import irt_core
from irt_core.options.population import PopulationOptions
from irt_core.reporting.changes import population_tables
from irt_core.reporting.estimates import estimate_cycle

COMMON_LINK_RUNS = 100
LEVELS = (-1.0, 0.5)
FOUR_GROUPS = {"persons": 3000, "group_means": (-0.45, -0.15, 0.15, 0.45), "link_items": 20}
SCHOOLS = {"school_size": 20, "weight_sd": 0.4, "testlet_size": 3, "link_items": 21, "new_items": 21}
DESIGNS = {
    "no DIF": Conditions(**FOUR_GROUPS),
    "lasting DIF": Conditions(**FOUR_GROUPS, new_items=20, lasting_dif_sd=0.3),
    "groups' drift": Conditions(**FOUR_GROUPS, group_drift_sd=0.2),
    "all at once, in schools": Conditions(
        **FOUR_GROUPS | SCHOOLS,
        partial_credit_share=0.2,
        drift=Drift(sd=0.05, testlet_sd=0.15),
        lasting_dif_sd=0.25,
        group_drift_sd=0.1,
    ),
}
PREAMBLE = """# Coverage of 95% intervals for changes in population results

`python benchmarks/population_coverage.py --replications {replications} --seed {seed}`

Two cycles of 3,000 persons under the 2PL and the default link, in SDs of the first. The mean rises by 0.3 and
the SD by 0.1. Four equal groups lie 0.3 SD apart. The data come from `benchmarks/simulator.py`.

| Design | Items (common) | DIF of a group's items or testlets |
|---|---|---|
| no DIF | 30 (20) | none |
| lasting DIF | 40 (20) | SD 0.3, the same in both cycles |
| groups' drift | 30 (20) | SD 0.2 in the second cycle |
| all at once, in schools | 42 (21) | lasting with SD 0.25, and drift with SD 0.1 |

The last design has 150 schools with unequal weights, and testlets of three items, a fifth of which have
partial credit. Its testlets also drift for all groups, with SD 0.15. Percentiles are the 10th, 50th and 90th,
and shares are those at or above −1 and 0.5. Coverage is in percent, ± its Monte Carlo standard error as if a
run's intervals were independent. `common link` is the coverage with the trend's linking error alone, and
`width` is the interval's mean width over its width then, both in the first 100 runs."""


def true_figures(data, cycle):
    """Each group's figures, and those of the population, which is a mixture of the groups."""
    means, sd = data.group_mean[cycle], data.group_sd[cycle]
    figures = {}
    for group, centres in {"all": means, **{str(g): means[[g]] for g in range(len(means))}}.items():

        def below(x, share=0.0, centres=centres):
            return special.ndtr((x - centres) / sd).mean() - share

        figures[group] = {"mean": centres.mean(), "sd": np.sqrt(sd**2 + centres.var())}
        figures[group] |= {f"p{p}": optimize.brentq(below, -9, 9, (p / 100,)) for p in (10, 50, 90)}
        figures[group] |= {f"share_at_or_above_{level:g}": 1 - below(level) for level in LEVELS}
    return figures


def with_common_link(trend, population, groups):
    """The changes in groups' means and SDs and in their gaps, with the trend's linking error alone."""
    options = PopulationOptions.of(percentiles=[], gaps=["mean", "sd"])
    cycles = {
        cycle: estimate_cycle(
            values, trend.samples[cycle].design, groups[cycle], None, None, None, [], options
        )
        for cycle, values in population.plausible_values.items()
    }
    return by_keys(population_tables(cycles, trend.errors, 1.0)[1])


def by_keys(changes):
    return {(row["group_value"], row["versus"], row["statistic"]): row for row in changes.to_dicts()}


def replicate(name, number, seed):
    conditions = DESIGNS[name]
    data, designs = simulate(conditions, [seed, list(DESIGNS).index(name), number]), None
    if conditions.school_size > 1:
        designs = {c: irt_core.sampling.clustered(data.weights[c], data.schools[c]) for c in data.schools}
    trend = irt_core.estimate_trend(data.responses, model="2pl", designs=designs, testlets=data.testlets)
    groups = {cycle: pl.DataFrame({"group": codes}) for cycle, codes in data.groups.items()}
    options = {"levels": LEVELS, "percentiles": [10, 50, 90], "gaps": ["mean", "sd", "percentiles", "levels"]}
    population = irt_core.estimate_population(trend, groups, **options)
    common = with_common_link(trend, population, groups) if number < COMMON_LINK_RUNS else {}
    first, second = (true_figures(data, cycle) for cycle in (0, 1))
    for (group, versus, statistic), row in by_keys(population.changes).items():
        if statistic not in first[group]:
            continue
        truth = second[group][statistic] - first[group][statistic]
        if versus:
            truth -= second[versus][statistic] - first[versus][statistic]
        record = {
            "design": name,
            "of": "gap" if versus else "population" if group == "all" else "group",
            "statistic": {"p": "percentiles", "m": "mean"}.get(
                statistic[0], "SD" if statistic == "sd" else "shares"
            ),
        }
        if plain := common.get((group, versus, statistic)):
            record["common covers"] = plain["lower"] <= truth <= plain["upper"]
            record["width"] = (row["upper"] - row["lower"]) / (plain["upper"] - plain["lower"])
        yield record | judged(row, row["estimate"], truth)


def simulate_design(name, seed, first, last):
    return [row for number in range(first, last) for row in replicate(name, number, seed)]


if __name__ == "__main__":
    given = parser_of(__doc__, replications=400).parse_args()
    starts = range(0, given.replications, 50)
    pieces = [(name, given.seed, n, min(n + 50, given.replications)) for name in DESIGNS for n in starts]
    records = pl.concat(run_all(simulate_design, pieces, given), how="diagonal")
    table = records.group_by("design", "of", "statistic", maintain_order=True).agg(
        pl.col("covers").count().alias("intervals"),
        coverage().alias("coverage"),
        *(expression.alias(name) for name, expression in accuracy().items()),
        (100 * pl.col("common covers").mean()).round(1).cast(pl.String).fill_null("").alias("common link"),
        pl.col("width").mean().round(2).cast(pl.String).fill_null(""),
    )
    publish([PREAMBLE.format(**vars(given)), table], given.out)
