"""`simulate`: write a synthetic study, with its true values."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trendlink.flows.cli.arguments import add_command, positive
from trendlink.schemas.problems import Problem, Refusal

if TYPE_CHECKING:
    import polars as pl

    from irt_core.simulate import Simulation

MEAN, SD = 500, 100
STUDY = """name = "Simulated study"
items = "items.csv"

[data]
files = "cycle*.csv"
{jurisdiction}person = "person"
weight = "weight"
{cluster}groups = {{ subgroup = "subgroup" }}

[scale]
mean = {mean}
sd = {sd}
levels = [400, 475, 550, 625]

[analyses.main]
model = "{model}"
"""
FAMILIES = {"1pl": "1pl", "2pl": "2pl", "3pl": "3pl", "pcm": "1pl", "gpcm": "2pl"}
DRIFTS: dict[str, dict[str, Any]] = {
    "testlet": {"testlet_sd": 0.1},
    "random": {"dif": "random", "dif_pct": 1, "dif_sd": 0.2},
    "one-sided": {"dif": "unbalanced", "dif_pct": 0.2},
    "none": {},
}


def register(commands: Any) -> None:
    parser = add_command(commands, "simulate", simulate, "write a synthetic study, with its true values")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="where to write (default: here)")
    for name, default, meaning in (
        ("cycles", 3, "at least 2"),
        ("jurisdictions", 1, "each has its own trend, and its own drift"),
        ("persons", 2000, "in each cycle and jurisdiction"),
        ("items", 30, "in each cycle; four fifths are in all cycles"),
        ("school-size", 20, "1 for no schools"),
    ):
        meaning = f"{meaning} (default: {default})"
        parser.add_argument(f"--{name}", type=positive, default=default, metavar="N", help=meaning)
    parser.add_argument("--model", type=str.lower, choices=FAMILIES, default="2pl", help="default: 2pl")
    parser.add_argument("--drift", choices=DRIFTS, default="testlet", help="default: testlet")
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="default: 1")


def simulate(arguments: argparse.Namespace) -> None:
    import shlex

    import polars as pl

    from trendlink.flows.cli.printing import print_table, remark

    for name, least in (("cycles", 2), ("items", 5), ("persons", 5 * arguments.school_size), ("seed", 0)):
        if getattr(arguments, name) < least:
            arguments.wrong_call(f"--{name} must be at least {least}")
    folder, n = arguments.folder, arguments.jurisdictions
    each = [_tables(_simulation(arguments, place)) for place in range(n)]
    tables = each[0]
    for name in tables.keys() - {"items.csv"} if n > 1 else ():
        tables[name] = pl.concat(
            own[name].select(pl.lit(f"J{place}").alias("jurisdiction"), pl.all())
            for place, own in enumerate(each, 1)
        )
    # A cycle left from another run would join this study, with a truth of its own.
    for taken in (*(folder / name for name in ("study.toml", *tables)), *folder.glob("cycle*.csv")):
        if taken.exists():
            raise Refusal(Problem(file=str(taken), rule="the file exists already", fix="Name a new folder."))
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.write_csv(folder.absolute() / name, float_precision=6)
    cluster = 'cluster = "school"\n' if arguments.school_size > 1 else ""
    jurisdiction = 'jurisdiction = "jurisdiction"\n' if n > 1 else ""
    study = STUDY.format(
        jurisdiction=jurisdiction, cluster=cluster, mean=MEAN, sd=SD, model=FAMILIES[arguments.model]
    )
    (folder / "study.toml").write_text(study, encoding="utf-8")
    print_table(tables["true_trend.csv"], digits=1)
    remark(f"These are the true values. To estimate them: trendlink update {shlex.quote(str(folder))}")


def _simulation(arguments: argparse.Namespace, place: int) -> "Simulation":
    """One jurisdiction. Their first means span up to one SD, and together they have mean 0 and SD 1."""
    from irt_core.simulate import sim_trend_data

    n = arguments.jurisdictions
    offset, spread = (place - (n - 1) / 2) / n, (n**2 - 1) / (12 * n**2)
    return sim_trend_data(
        arguments.cycles,
        arguments.persons,
        arguments.items,
        mu=[offset + (0.1 - 0.2 * offset) * t for t in range(arguments.cycles)],
        sigma=(1 - spread) ** 0.5,
        overlap=0.8,
        model=arguments.model,
        testlet_size=3,
        school_size=arguments.school_size,
        weight_sd=0.3,
        gap=0.3,
        seed=[arguments.seed, place] if place else arguments.seed,
        **DRIFTS[arguments.drift],
    )


def _tables(data: "Simulation") -> dict[str, "pl.DataFrame"]:
    """Each file's name and table. The true item parameters are in SDs of the first cycle."""
    import polars as pl

    cycles, pool = [f"cycle{name}" for name in data], data.true_ipars
    steps = max(sum(name.startswith("tau") for name in pool.columns), 1)
    truth = {"mean": MEAN + SD * data.true_mu, "sd": SD * data.true_sigma, "gap": SD * data.true_gap}
    drifted = (
        pool.select(pl.lit(cycle).alias("cycle"), pl.all())
        .with_columns(pl.col("b") + data.dif_effects[:, t], drift=data.dif_effects[:, t])
        .filter(pl.col("item").is_in(scores.columns))
        for t, (cycle, scores) in enumerate(zip(cycles, data.values(), strict=True))
    )
    tables = {
        "items.csv": pool.select(
            "item", max_score=steps, testlet=pl.col("item").replace(dict(data.testlets))
        ),
        "true_trend.csv": pl.DataFrame({"cycle": cycles} | truth),
        "true_items.csv": pl.concat(drifted),
    }
    for cycle, (name, scores) in zip(cycles, data.items(), strict=True):
        persons = data.persons[name]
        unused = ["theta", "school"] if persons["school"].has_nulls() else ["theta"]
        tables[f"{cycle}.csv"] = persons.drop(unused).hstack(scores)
    return tables
