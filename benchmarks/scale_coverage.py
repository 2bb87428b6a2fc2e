"""Coverage of changes that reach back to a published cycle, or across a bridge.

An earlier agency scales the cycles P and T and publishes their means, SDs, standard errors and linking error.
We take over with T's responses and those figures. A is the next cycle, B a second sample of one population
on another instrument without common items, and D follows B. Items drift by an SD of 0.1 at every step.
"""

import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish, run_all
from simulator import Conditions, Drift, simulate

import irt_core
from irt_core.reporting.history import History, completed_estimates, with_history

# The cycle that the bridge sample is equivalent to, and the changes that are judged.
DESIGNS = {
    "A": ["P to T", "T to A", "P to A", "T to B", "A to D", "T to D", "P to D"],
    "T": ["T to D", "P to B", "P to D"],
}
TEST = {"persons": 800, "link_items": 16, "new_items": 4, "drift": Drift(sd=0.1)}
MODEL = {"model": "2pl"}
POPULATION = {"plausible_values": 5, "percentiles": []}
PIECE = 25


def one_run(bridged, seed):
    names = ["P", "T", "A"][: 3 if bridged == "A" else 2]
    old = simulate(Conditions(cycles=len(names), **TEST), [*seed, 0])
    new = simulate(Conditions(cycles=2, **TEST), [*seed, 1])
    data = dict(zip(names, old.responses.values(), strict=True))
    data |= {
        name: rows.select(pl.all().name.prefix("e"))
        for name, rows in zip("BD", new.responses.values(), strict=True)
    }
    truth = dict(zip(names, old.mean, strict=True))
    truth |= dict(zip("BD", old.mean[-1] + old.sd[-1] * new.mean, strict=True))

    theirs = irt_core.estimate_trend({name: data[name] for name in "PT"}, link="mgm", **MODEL)
    figures = irt_core.estimate_population(theirs, seed=1, **POPULATION).estimates
    errors = theirs.changes.filter(statistic="mean")
    # Their standard errors hold the items fixed, so the link's sampling error belongs to its linking error.
    rest = errors["total_error"][0] ** 2 - (figures.filter(statistic="mean")["standard_error"] ** 2).sum()
    linking = pl.DataFrame(
        {"from_cycle": "P", "to_cycle": "T", "statistic": None, "linking_error": max(rest, 0) ** 0.5}
    )

    del data["P"]
    equivalent = {"B": bridged}
    ours = irt_core.estimate_trend(
        data, published={"T": (theirs.mean[1], theirs.sd[1])}, equivalent_to=equivalent, **MODEL
    )
    computed = irt_core.estimate_population(ours, **POPULATION)
    ties = {name: "T" for name in data if name != "T"}
    history = History(
        ("P", *data), ties, equivalent, completed_estimates(figures), pl.DataFrame(), linking, False
    )
    changes = with_history(computed.estimates, computed.changes, history)[1].filter(statistic="mean")
    for row in changes.rows(named=True):
        first, second = row["from_cycle"], row["to_cycle"]
        if (change := f"{first} to {second}") in DESIGNS[bridged]:
            yield {"B equivalent to": bridged, "change": change} | judged(
                row, row["estimate"], truth[second] - truth[first]
            )


def runs(bridged, seed, start, stop):
    return [row for run in range(start, stop) for row in one_run(bridged, [seed, ord(bridged), run])]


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
    text = (
        f"{__doc__.strip()}\n\nThe default link, 800 persons and 20 items a cycle. Figures are in SDs of P."
    )
    publish([f"# {text}", table], arguments.out)


if __name__ == "__main__":
    main()
