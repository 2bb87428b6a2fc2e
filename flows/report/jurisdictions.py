"""The tables that compare jurisdictions, and the views as one jurisdiction's report needs them."""

from collections.abc import Iterator

import polars as pl

from trendlink.flows.report.blocks import Block, Cell, Folded, Table
from trendlink.flows.report.scope import WHOLE, Scope, ViewRow, Views, errors_key, listed, missing
from trendlink.schemas.published import ALL

FULL_REPORTS = "The option --jurisdiction of trendlink report gives one jurisdiction's results in full."
# The views of the international calibration and link, which every jurisdiction's report shows.
_SHARED = ("calibrations", "item_parameters", "item_drift", "scale_links", "findings")


def views_of(views: Views, jurisdiction: str) -> Views:
    def own(name: str, rows: pl.DataFrame) -> pl.DataFrame:
        if "jurisdiction" not in rows.columns or name == "decisions":
            return rows
        return rows.filter(pl.col("jurisdiction").is_in([jurisdiction, *[ALL] * (name in _SHARED)]))

    return {name: own(name, rows) for name, rows in views.items()}


def with_responses(views: Views) -> list[str]:
    """The jurisdictions without the averages, those with the most cycles first."""
    counts = views["lineage"].filter(step="place").group_by("jurisdiction", maintain_order=True).len()
    return counts.sort("len", descending=True, maintain_order=True)["jurisdiction"].to_list()


def league_table(scope: Scope) -> Iterator[Block]:
    """Each jurisdiction's means and main changes, ordered by its latest mean. `scope` has them all."""
    means, changes = (scope.view(name, statistic="mean", **WHOLE) for name in ("estimates", "changes"))
    cycles, pairs, last = scope.cycles, scope.main_pairs, scope.cycles[-1]
    figures: dict[tuple[str, ...], ViewRow] = {
        (row["jurisdiction"], row["cycle"]): row for row in means.rows(named=True)
    }
    figures |= {
        (row["jurisdiction"], row["from_cycle"], row["to_cycle"]): row for row in changes.rows(named=True)
    }
    compared = scope.view("comparisons", cycle=last).filter(pl.col("from_cycle").is_null())
    ranks = {name: ends for name, *ends in compared["jurisdiction", "best_rank", "worst_rank"].rows()}
    ordered = means.sort("cycle_order", "estimate", descending=True, nulls_last=True)["jurisdiction"]
    names, countries = ordered.unique(maintain_order=True).to_list(), with_responses(scope.views)
    averages = [name for name in names if name not in countries]
    keys = [*((cycle,) for cycle in cycles), *pairs]
    rows: list[list[Cell | str]] = [
        [
            f"{name} (average)" if name in averages else name,
            *(
                scope.figure(figures[name, *key]) if (name, *key) in figures else missing(None)
                for key in keys
            ),
            *([Cell("–".join(map(str, dict.fromkeys(ranks.get(name, ())))))] if ranks else []),
        ]
        for name in sorted(names, key=averages.__contains__)
    ]
    head = [
        "Jurisdiction",
        *cycles,
        *(f"{start} to {end}" for start, end in pairs),
        *[f"Rank in {last}"] * bool(ranks),
    ]
    key = f"{errors_key(bool(pairs))} A dash: it did not take part."
    for source, words in (("published", "published"), ("carried", "released")):
        if kept := means.filter(source=source)["cycle"].unique(maintain_order=True).to_list():
            key += f" Figures of {listed(kept)} stand as they were {words}."
    if ranks:
        key += " A range of ranks spans those that it cannot be told from, with Holm's adjustment."
    yield Table("The mean of each jurisdiction", head, rows, key)
    yield from _unique_items(scope)


def _unique_items(scope: Scope) -> Iterator[Block]:
    rows = scope.view("unique_parameters").group_by("jurisdiction", "cycle", maintain_order=True)
    body = [
        [name, cycle, Cell(str(len(items))), listed(items, 12)]
        for name, cycle, items in rows.agg(pl.col("item").unique().sort()).rows()
    ]
    if body:
        key = "They work otherwise there than elsewhere, and so do not tie the jurisdiction to the scale."
        yield Folded(
            Table(
                "Items with parameters of their own", ["Jurisdiction", "Cycle", "Number", "Items"], body, key
            )
        )
