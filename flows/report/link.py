"""The link: its design, the items that left it, each step's items, and what moves it most."""

from collections.abc import Iterator

import polars as pl

from irt_core.options.reasons import Exclusion, Reason
from irt_core.plots import items as charts
from irt_core.plots import series
from trendlink.flows.report.blocks import (
    Block,
    CaptionedChart,
    Cell,
    Exhibit,
    Folded,
    Section,
    Table,
    section,
)
from trendlink.flows.report.continuation import bridges
from trendlink.flows.report.scope import (
    Scope,
    ViewRow,
    capital,
    counted,
    decimals_of,
    listed,
    missing,
    number,
    with_unit,
)

MOST_ROWS = 12  # of the charts that rank items or testlets
DRIFT = Reason.of(Exclusion.DRIFT).message
# An item that had nothing to link to did not leave the link.
_UNSHARED = (Exclusion.NO_OTHER_CYCLE.value, Exclusion.NO_NEIGHBOUR.value)
_SKIPPED = "set aside by the method in the step to this cycle"
_CONSEQUENCE = Exclusion.EXCLUDED_ELSEWHERE.value  # the cause is listed under those cycles


def link(scope: Scope) -> Iterator[Block]:
    items = scope.view("item_parameters").rename({"cycle": "group", "cycle_order": "order"})
    drift = scope.view("item_drift").rename({"cycle": "group"})
    drift = drift.filter(pl.col("round") == pl.col("round").max().over("group", "item"))
    if len(scope.cycles) == 1 and drift.is_empty():
        return
    yield "Cycles are put on one scale through the items that they share. This part is for technical readers."
    in_chain = scope.options["approach"] == "chain" and scope.options["calibration"] != "fixed"
    pairs = charts.successive(items, neighbours=in_chain)
    yield from section("Design", _design(items))
    yield from section("Items that left the link", _left_out(scope, items, pairs, drift))
    yield from section(f"The {scope.unit} that moves the result most", _influence(scope))
    for cycle in (cycle for cycle in scope.cycles if cycle not in bridges(scope)):
        yield from _step(scope, cycle, pairs.filter(group=cycle), drift.filter(group=cycle))


def _design(items: pl.DataFrame) -> Iterator[Block]:
    unshared = pl.col("exclusion").is_in(_UNSHARED)
    role = pl.when("in_link").then(pl.lit(charts.USED)).when(unshared).then(pl.lit(charts.UNSHARED))
    figure = charts.design(items.with_columns(role=role.otherwise(pl.lit(charts.LEFT_OUT))))
    spans = items.sort("order").group_by("item").agg("group", first=pl.min("order"), last=pl.max("order"))
    spans = spans.sort("first", "last", pl.col("group").list.len(), "item")
    patterns = spans.group_by("group", maintain_order=True).agg("item").rows()
    if skipping := items.filter(exclusion=Exclusion.NO_NEIGHBOUR.value)["item"].n_unique():
        yield (
            "A chain links each cycle only with the one before it, so it cannot use an item across a cycle "
            f"that lacks it. That holds for {counted(skipping, 'item')} here."
        )
    table = Table(
        "The items, by the cycles that gave them",
        ["Cycles", "Number", "Items"],
        [[", ".join(cycles), Cell(str(len(names))), ", ".join(names)] for cycles, names in patterns],
    )
    yield Exhibit([CaptionedChart(figure, "Items by cycles. Each column is an item.")], table)


def _left_out(scope: Scope, items: pl.DataFrame, pairs: pl.DataFrame, drift: pl.DataFrame) -> Iterator[Block]:
    # An item that one step of a chain drops may still link that cycle to the next.
    dropped = drift.filter(pl.col("flagged") & (scope.options["dif"] == "purify"))
    items = items.join(dropped["group", "item", "flagged"], on=["group", "item"], how="left")
    skipped = pairs.select(
        "group", "item", skipped=pl.col("in_link") & pl.col("in_link_before") & ~pl.col("used")
    )
    items = items.join(skipped, on=["group", "item"], how="left")
    in_step = pl.when("flagged").then(pl.lit(DRIFT)).when("skipped").then(pl.lit(_SKIPPED))
    in_cycle = pl.when(~pl.col("exclusion").is_in([*_UNSHARED, _CONSEQUENCE])).then("excluded_because")
    rows = (
        items.with_columns(why=pl.coalesce(in_cycle, in_step))
        .drop_nulls("why")
        .sort("item", "order")
        .group_by("item", "why", maintain_order=True)
        .agg("group")
    )
    if rows.is_empty():
        yield "No item was left out of the link."
        return
    yield f"{counted(rows['item'].n_unique(), 'item')} left the link in at least one cycle."
    body = [[item, ", ".join(cycles), capital(why)] for item, why, cycles in rows.rows()]
    yield Table("Items that left the link, and why", ["Item", "Cycles", "Reason"], body)


def _influence(scope: Scope) -> Iterator[Block]:
    shown = scope.view("trend").filter(pl.col("change").is_not_null() & ~pl.col("is_reference"))["cycle"]
    shifts = scope.view("unit_influence").filter(pl.col("cycle").is_in(shown.to_list()))
    ranked = shifts.drop_nulls("mean_shift").sort(
        pl.col("mean_shift").abs(), descending=True, maintain_order=True
    )
    if ranked.is_empty():
        return
    unit, cycle, shift = ranked["unit", "cycle", "mean_shift"].row(0)
    if shift == 0:
        yield f"No single {scope.unit} moves a mean by as much as its rounding."
        return
    yield (
        f"Without {scope.unit} {unit} in the link, the mean of {cycle} would be "
        f"{with_unit(scope.points(abs(shift)))} {'higher' if shift > 0 else 'lower'}. "
        f"No other {scope.unit} moves a mean more."
    )
    units = pl.concat([ranked.filter(cycle=cycle), ranked])["unit"].unique(maintain_order=True)
    top = units.head(MOST_ROWS).to_list()
    values = {(name, moved): value for name, moved, value in shifts["unit", "cycle", "mean_shift"].rows()}
    reason = "not estimable: the cycles cannot be linked without it"
    table = Table(
        f"How each cycle's mean moves when one {scope.unit} leaves the link",
        [capital(scope.unit), *shown],
        [
            [name, *(scope.cell(values.get((name, moved)), reason, signed=True) for moved in shown)]
            for name in top
        ],
        f"The {len(top)} of {len(units)} that move {cycle} most." if len(top) < len(units) else "",
    )
    moves = pl.Series([values.get((name, cycle)) for name in top], dtype=pl.Float64)
    figure = series.bars(pl.DataFrame({"name": top, "shift": moves}), "Points")
    yield Exhibit(
        [CaptionedChart(figure, f"How the mean of {cycle} moves without each {scope.unit}.")], table
    )


def _step(scope: Scope, cycle: str, pairs: pl.DataFrame, drift: pl.DataFrame) -> list[Section]:
    drift = drift.sort("value", descending=True, nulls_last=True, maintain_order=True)
    flagged = drift.filter("flagged")["item"].to_list()
    purified = scope.options["dif"] == "purify"
    earlier = pairs["group_before"].unique()
    title = f"From {earlier[0]} to {cycle}" if len(earlier) == 1 else f"The link of {cycle}"
    return section(title, [*_parameters(scope, cycle, pairs), *_drift(cycle, drift, flagged, purified)])


def _parameters(scope: Scope, cycle: str, pairs: pl.DataFrame) -> Iterator[Block]:
    if pairs.drop_nulls(["linked_b", "linked_b_before"]).is_empty():
        return
    earlier = pairs["group_before"].unique()
    before = earlier[0] if len(earlier) == 1 else "when last given"
    partner = earlier[0] if len(earlier) == 1 else "earlier cycles"
    text = f"{cycle} shares {counted(len(pairs), 'item')} with {partner}, "
    text += f"and the link uses {'them all' if pairs['used'].all() else pairs['used'].sum()}. "
    if scope.options["calibration"] in ("separate", "common_slopes"):
        yield (text + "In the chart of difficulties, an item above the dashed line has become harder.")
    else:
        yield text + "This calibration ties the parameters of common items, so judge drift by its statistic."
    moves = (pairs["linked_a"] - pairs["linked_a_before"]).abs() > 0.005
    kinds = ["b", "a"] if moves.any() else ["b"]
    words = {kind: charts.PARAMETERS[kind] for kind in kinds}
    columns = [f"linked_{kind}{suffix}" for kind in kinds for suffix in ("_before", "")]
    names = {"Item": "item"} if scope.unit == "item" else {"Item": "item", "Testlet": "unit"}

    digits = decimals_of(pl.concat(pairs[name] for name in columns))

    def cells(row: ViewRow) -> list[Cell | str]:
        figures = [
            missing(None) if row[name] is None else Cell(number(row[name], digits)) for name in columns
        ]
        return [*(row[name] for name in names.values()), *figures, "yes" if row["used"] else "no"]

    table = Table(
        f"The common items of {cycle}",
        [*names, *(f"{word} {when}" for word in words.values() for when in (before, cycle)), "In the link"],
        [cells(row) for row in pairs.iter_rows(named=True)],
        f"On the scale where {scope.reference} has mean 0 and SD 1.",
    )
    named = " Those left out or furthest from the line are named." if len(pairs) > charts.MOST_NAMES else ""
    drawn = [
        CaptionedChart(charts.parameters(pairs, kind), f"{word} of each common item, after linking.{named}")
        for kind, word in words.items()
    ]
    yield Exhibit(drawn, table)


def _drift(cycle: str, drift: pl.DataFrame, flagged: list[str], purified: bool) -> Iterator[Block]:
    if drift["value"].is_null().all():
        return
    if flagged:
        outcome = "Flagged items left the link." if purified else "This analysis removes no item for a flag."
        yield (
            f"Of {counted(len(drift), 'item')} tested for drift in {cycle}, {len(flagged)} "
            f"{'is' if len(flagged) == 1 else 'are'} flagged: {listed(flagged, 8)}. {outcome}"
        )
    else:
        yield f"Of {counted(len(drift), 'item')} tested for drift in {cycle}, none is flagged."
    rows = drift.filter((pl.int_range(pl.len()) < MOST_ROWS) | pl.col("flagged"))
    chart = CaptionedChart(charts.drift(rows), f"The largest drift statistics in {cycle}, and the cutoff.")
    yield Exhibit([chart], _drift_table(rows, f"The items that drift most in {cycle}"))
    if len(rows) < len(drift):
        yield Folded(_drift_table(drift, f"The drift of all {len(drift)} items in {cycle}"))


def _drift_table(rows: pl.DataFrame, caption: str) -> Table:
    statistic = rows["statistic"][0]
    name = charts.STATISTICS[statistic]
    digits = {name: decimals_of(rows[name]) for name in ("value", "cutoff")}
    key = "The RMSD measures how far an item's response curve has moved. " if "rmsd" in statistic else ""
    if (~rows["flagged"] & (rows["value"] > rows["cutoff"])).any():
        key += "An item beyond the cutoff is not flagged if sampling could explain it, or the link needs it."
    body: list[list[Cell | str]] = [
        [
            row["item"],
            *(Cell("–" if row[k] is None else number(row[k], digits[k])) for k in digits),
            "yes" if row["flagged"] else "no",
        ]
        for row in rows.iter_rows(named=True)
    ]
    return Table(caption, ["Item", name, "Cutoff", "Flagged"], body, key)
