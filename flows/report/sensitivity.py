"""How the trend depends on the linking method, and the study's other analyses."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from trendlink.flows.report import cells
from trendlink.flows.report.blocks import Block, Chart, Exhibit, Row, Table
from trendlink.flows.report.charts import rows as row_charts
from trendlink.flows.report.language import capital, stored, tr
from trendlink.flows.report.scope import Scope, ViewRow
from trendlink.flows.report.series import estimate_of

# The names in the view `sensitivity` of the plain chains, by the option `link`.
_CHAINS = {
    "bisquare": "bisquare chain",
    "mm": "mean-mean chain",
    "mgm": "mean-geometric-mean chain",
    "haberman": "Haberman chain",
}


def other_methods(scope: Scope) -> pl.DataFrame:
    """Without the analysis's own method, whose repetition there has only an approximate linking error."""
    options, rows = scope.options, scope.view("sensitivity")
    is_plain = (options["calibration"], options["approach"]) == ("separate", "chain") and options[
        "dif"
    ] != "purify"
    if (
        is_plain
        and options["pow"] in (None, 2)
        and options["loss"] in (None, "lp")
        and not options["variant"]
    ):
        return rows.filter(pl.col("method").ne_missing(_CHAINS.get(options["link"])))
    return rows


def sensitivity(scope: Scope) -> Iterator[Block]:
    """Only the report's own change has an error, so that no change has two."""
    cycles = [cycle for cycle in scope.with_responses if cycle != scope.reference]
    methods = {tr("This report"): scope.view("trend")}
    methods |= {
        capital(stored(rows["method"][0])): rows for rows in other_methods(scope).partition_by("method")
    }
    for name in scope.views["analyses"]["analysis"].to_list():
        if name != scope.analysis and len(rows := replace(scope, analysis=name).view("trend")):
            methods[tr("Analysis {name}", name=name)] = rows
    by_cycle = {name: rows.rows_by_key("cycle", named=True, unique=True) for name, rows in methods.items()}
    own = next(iter(by_cycle.values()))
    cycles = [cycle for cycle in cycles if own[cycle]["change"] is not None]
    if len(methods) == 1 or not cycles:
        return
    yield tr(
        "The intervals in this report take its method as given. The others below are also reasonable ways "
        "to link the same cycles. Where they lie far apart, the choice among them is an uncertainty of "
        "its own."
    )
    caption = tr("The difference of each mean from that of {cycle}, by method", cycle=stored(scope.reference))
    table = _table(caption, by_cycle, cycles, "change")
    if scope.has_jurisdictions:
        table = replace(table, key=tr("A national link rests on this jurisdiction's own calibrations alone."))
    last = cycles[-1]

    def change(row: ViewRow | None, with_interval: bool) -> ViewRow | None:
        return row and {
            **row,
            "estimate": row["change"],
            **({} if with_interval else {"lower": None, "upper": None}),
        }

    estimates = [
        estimate_of(name, change(rows.get(last), rows is own), rows is own) for name, rows in by_cycle.items()
    ]
    label = tr("{end} less {start}, in points", end=stored(last), start=stored(scope.reference))
    legend = [(row_charts.BAR, tr("95% interval"))] if own[last]["lower"] is not None else []
    yield Exhibit(Chart(tr("The change by method"), row_charts.intervals(estimates, label, legend, 0)), table)


def of_pool(scope: Scope) -> Iterator[Block]:
    """With jurisdictions the methods are compared on the international parameters."""
    rows = scope.shared("sensitivity")
    if len(rows):
        by_cycle = {
            capital(stored(own["method"][0])): own.rows_by_key("cycle", named=True, unique=True)
            for own in rows.partition_by("method")
        }
        yield tr(
            "The jurisdictions share one link. Another method would move all their changes much alike, by "
            "about as much as it moves their pooled mean. The pool may hold other jurisdictions in each "
            "cycle."
        )
        caption = tr("The mean of the pooled jurisdictions, by method")
        yield _table(caption, by_cycle, rows["cycle"].unique(maintain_order=True).to_list(), "mean")


def _table(
    caption: str, methods: Mapping[str, Mapping[str, ViewRow]], cycles: list[str], column: str
) -> Table:
    rows: list[Row] = [
        [name, *(cells.plain(own.get(cycle), column, signed=column == "change") for cycle in cycles)]
        for name, own in methods.items()
    ]
    key = tr(
        "The linking methods use separate calibrations of the cycles, and no item is removed for drift first."
    )
    return Table(caption, [tr("Method"), *map(stored, cycles)], rows, key)
