"""Coverage and accuracy of the default link under each kind of drift, and of intervals after a selection."""

from dataclasses import replace

import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish, run_all
from simulator import Conditions, Drift, simulate

import irt_core
from irt_core import sampling

DRIFTS = {
    "none": Drift(),
    "normal, SD 0.2": Drift(sd=0.2),
    "t with 3 df, SD 0.2": Drift(sd=0.2, t_df=3),
    "one or two move by 1.5": Drift(share=0.1, most=2, shift=-1.5),
    "20% move by 0.6": Drift(share=0.2, shift=-0.6),
    "30% move by 0.6": Drift(share=0.3, shift=-0.6),
    "testlets": Drift(testlet_sd=0.15, sd=0.05),
    "slopes": Drift(slope_sd=0.2),
}
DESIGNS = [(10, 1000), (20, 1000), (20, 5000), (60, 2000)]  # link items, persons
SETTINGS = {
    "plain": {},
    "partial credit": {"partial_credit_share": 0.5},
    "schools, JK2": {"school_size": 20, "weight_sd": 0.4},
    "8 cycles": {"cycles": 8, "new_items": 5},
}
METHODS = {
    "default": {},
    "purified": {"dif": "purify"},
    "purified mgm": {"dif": "purify", "link": "mgm"},
    "regularized": {"calibration": "regularized"},
}
THREE_DRIFTS = ("none", "normal, SD 0.2", "20% move by 0.6")
TABLES = {  # each cell is a method, a setting, a drift and a design
    "drift": [("default", "plain", drift, design) for drift in DRIFTS for design in DESIGNS],
    "settings": [
        ("default", setting, drift, (20, 1000)) for setting in list(SETTINGS)[1:] for drift in THREE_DRIFTS
    ],
    "selection": [
        (method, "plain", "normal, SD 0.2", design)
        for method in ("purified", "purified mgm", "regularized")
        for design in ((10, 1000), (20, 5000))
    ],
}
PIECE = 50  # data sets
PREAMBLE = """# Coverage of the default link

`python benchmarks/default_coverage.py --seed {seed} --replications {replications}`.

The data come from `simulator.py`, which shares no code with the estimators. From the first cycle to the last
the mean rises by 0.3 and the SD by 0.1. Items have no guessing, and are fitted with `model = "2pl"`. A design
is the number of link items and of persons a cycle; each cycle also has 10 items of its own. Items that move
become easier. Under "testlets", five named testlets drift with SD 0.15 and their items with 0.05 more. Under
"slopes", every log slope drifts with SD 0.2. Coverage of 95% intervals is in percent, ± its Monte Carlo
standard error, and the other figures are in SDs of the first cycle."""
SETTINGS_TEXT = """## Other items, samples and lengths

20 link items and 1,000 persons. Partial credit: half of the items have two or three steps. Schools: 50 of 20
persons, an intraclass correlation of 0.2, log weights with SD 0.4, and 25 jackknife replicates. 8 cycles:
each replaces 5 of 25 items, the drift recurs at every step, and the change is from the first to the last.
A data set has no interval if it is refused, as when nobody has one of an item's middle scores."""


def changes_of(data, method, designs):
    """The table of changes, and the number of items that the bisquare set aside."""
    if METHODS[method] or designs:
        trend = irt_core.estimate_trend(
            data.responses, model="2pl", designs=designs, testlets=data.testlets, **METHODS[method]
        )
        return trend.changes, trend.item_parameters["set_aside"].count()
    # The same figures, without the time that a trend spends on its tables of items and drift.
    link = irt_core.link_groups(irt_core.calibrate(data.responses, model="2pl"))
    changes = irt_core.linking_error(link, cluster=data.testlets).changes.rename({"estimate": "change"})
    return changes.with_columns(pl.col("statistic").replace({"mu": "mean", "sigma": "sd"})), len(
        link.set_aside
    )


def runs(method, setting, drift, design, seed, first, end):
    """A record for each data set and statistic. Every method meets the same data."""
    links, persons = design
    conditions = Conditions(persons=persons, link_items=links, drift=DRIFTS[drift], **SETTINGS[setting])
    if drift == "testlets":
        conditions = replace(conditions, testlet_size=links // 5)
    cell = {"method": method, "setting": setting, "drift": drift, "design": f"{links}, {persons:,}"}
    key, records = [seed, list(SETTINGS).index(setting), list(DRIFTS).index(drift), *design], []
    for number in range(first, end):
        data, designs = simulate(conditions, [*key, number]), None
        if conditions.school_size > 1:
            designs = {
                cycle: sampling.jackknife(data.weights[cycle], school // 2, school % 2, full=False)
                for cycle, school in data.schools.items()
            }
        try:
            changes, set_aside = changes_of(data, method, designs)
        except irt_core.IrtError:
            records += [cell | {"statistic": statistic} for statistic in ("mean", "sd")]
            continue
        for row in changes.filter(from_group="1", to_group=str(conditions.cycles)).iter_rows(named=True):
            truth = getattr(data, row["statistic"])
            result = judged(row, row["change"], truth[-1] - truth[0])
            records.append(cell | {"statistic": row["statistic"], "set aside": set_aside} | result)
    return records


def summary(records, *keys):
    """For each value of `keys`: the mean's coverage and accuracy, and the same of the SD."""
    mean, sd = (records.filter(statistic=name).group_by(keys, maintain_order=True) for name in ("mean", "sd"))
    intervals = pl.format("{} of {}", pl.col("covers").count(), pl.len())
    of_mean = mean.agg(intervals=intervals, **{"mean: coverage": coverage()}, **accuracy())
    of_sd = sd.agg(
        **{"SD: coverage": coverage(), "its bias": accuracy()["bias"], "its RMSE": accuracy()["RMSE"]}
    )
    return of_mean.join(of_sd, on=keys, maintain_order="left")


def by_design(records, value):
    table = records.group_by("drift", "design", maintain_order=True).agg(value=value)
    return table.pivot("design", index="drift", values="value")


def report(name, records):
    if name == "settings":
        return [SETTINGS_TEXT, summary(records, "setting", "drift")]
    if name == "selection":
        return [
            "## After a selection, where every item drifts with SD 0.2",
            summary(records, "method", "design"),
        ]
    mean, sd = (records.filter(statistic=statistic) for statistic in ("mean", "sd"))
    return [
        "## Each kind of drift, over the four designs",
        summary(records, "drift"),
        "Coverage of the mean in each design:",
        by_design(mean, coverage()),
        "Coverage of the SD in each design:",
        by_design(sd, coverage()),
        "Items whose location or slope is set aside, on average:",
        by_design(mean, pl.col("set aside").mean().round(2)),
    ]


if __name__ == "__main__":
    parser = parser_of(__doc__, replications=400)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    given = parser.parse_args()
    parts, n = [PREAMBLE.format(**vars(given))], given.replications
    for name in given.tables:
        pieces = [
            (*cell, given.seed, first, min(first + PIECE, n))
            for cell in TABLES[name]
            for first in range(0, n, PIECE)
        ]
        parts += report(name, pl.concat(run_all(runs, pieces, given), how="diagonal_relaxed"))
    publish(parts, given.out)
