"""Coverage of changes that reach back to a published cycle, or across a bridge.

An earlier agency scales the cycles P and T and publishes their means, SDs, standard errors and linking error.
We take over with T's responses and those figures. A is the next cycle, B a second sample of one population
on another instrument without common items, and D follows B. Items drift by an SD of 0.1 at every step.
"""

import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish, run_all
from simulator import Conditions, Drift, simulate

import irt_core
from irt_core.reporting.history import FixedFigures, completed_estimates, with_history

# The cycle that the bridge sample is equivalent to, and the changes that are judged.
DESIGNS = {
    "A": ["P to T", "T to A", "P to A", "T to B", "A to D", "T to D", "P to D"],
    "T": ["T to D", "P to B", "P to D"],
}
TEST = {"persons": 800, "link_items": 16, "new_items": 4, "drift": Drift(sd=0.1)}
MODEL = {"model": "2pl"}
POPULATION = {"plausible_values": 5, "percentiles": []}
PIECE = 50


def one_run(bridged, seed):
    """Our estimates and changes of the mean, their published means and linking error, and the true means."""
    names = ["P", "T", "A"][: 3 if bridged == "A" else 2]
    old = simulate(Conditions(cycles=len(names), **TEST), [*seed, 0])
    new = simulate(Conditions(cycles=2, **TEST), [*seed, 1])
    data = dict(zip(names, old.responses.values(), strict=True))
    for name, rows in zip("BD", new.responses.values(), strict=True):
        data[name] = rows.rename(lambda item: f"e{item}")
    truth = dict(zip([*names, "B", "D"], [*old.mean, *old.mean[-1] + old.sd[-1] * new.mean], strict=True))

    theirs = irt_core.estimate_trend({"P": data.pop("P"), "T": data["T"]}, link="mgm", **MODEL)
    moments = {"T": (theirs.mean[1], theirs.sd[1])}
    ours = irt_core.estimate_trend(data, published=moments, equivalent_to={"B": bridged}, **MODEL)
    computed = irt_core.estimate_population(ours, **POPULATION)
    estimates, changes = (rows.filter(statistic="mean") for rows in (computed.estimates, computed.changes))
    # Their standard errors hold the items fixed, as ours do, and their linking error has the rest.
    errors = estimates["standard_error"][0] * theirs.sd / theirs.sd[1]
    published = pl.concat([estimates[0]] * 2).with_columns(
        cycle=pl.Series(theirs.groups), estimate=theirs.mean, standard_error=errors, degrees_of_freedom=None
    )
    rest = max(theirs.table["total_error"][1] ** 2 - errors @ errors, 0)
    linking = pl.DataFrame({"from_cycle": "P", "to_cycle": "T", "linking_error": rest**0.5})
    return [estimates, changes, published, linking], truth


def runs(bridged, seed, start, stop):
    """The runs are merged with their published figures at once, each as a statistic of its own."""
    results = [one_run(bridged, [seed, ord(bridged), run]) for run in range(start, stop)]
    named = [
        [rows.with_columns(statistic=pl.lit(str(k))) for rows in run] for k, (run, _) in enumerate(results)
    ]
    estimates, changes, published, linking = map(pl.concat, zip(*named, strict=True))
    truth = results[0][1]
    ties = {name: "T" for name in truth if name not in "PT"}
    history = FixedFigures(
        tuple(truth), ties, {"B": bridged}, completed_estimates(published), pl.DataFrame(), linking, False
    )
    return [
        {"B equivalent to": bridged, "change": change}
        | judged(row, row["estimate"], truth[row["to_cycle"]] - truth[row["from_cycle"]])
        for row in with_history(estimates, changes, history)[1].rows(named=True)
        if (change := f"{row['from_cycle']} to {row['to_cycle']}") in DESIGNS[bridged]
    ]


def main():
    parser = parser_of(__doc__, 1000)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    arguments = parser.parse_args()
    n = arguments.replications
    pieces = [
        (bridged, arguments.seed, start, min(start + PIECE, n))
        for bridged in arguments.designs
        for start in range(0, n, PIECE)
    ]
    rows = pl.concat(run_all(runs, pieces, arguments))
    table = rows.group_by("B equivalent to", "change", maintain_order=True).agg(
        runs=pl.len(), **{"covered, %": coverage()}, **accuracy()
    )
    title, description = __doc__.strip().split("\n\n")
    command = f"`python benchmarks/scale_coverage.py --seed {arguments.seed} --replications {n}`"
    design = "The default link, 800 persons and 20 items a cycle. Figures are in SDs of P."
    publish([f"# {title.rstrip('.')}", command, description, design, table], arguments.out)


if __name__ == "__main__":
    main()
