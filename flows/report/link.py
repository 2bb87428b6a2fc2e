"""The link: its design, the items that left it, what moves it most, and each step's items."""

from collections.abc import Iterator

import polars as pl

from irt_core.options.reasons import Exclusion, Reason
from irt_core.plots.tables import STATISTICS, successive
from trendlink.flows.report import cells
from trendlink.flows.report.blocks import Block, Chart, Exhibit, Folded, Row, Table, folded, section
from trendlink.flows.report.charts import rows as row_charts
from trendlink.flows.report.charts.scatter import Item, against_earlier
from trendlink.flows.report.language import listed, noop, ntr, number, sentence, stored, tr
from trendlink.flows.report.scope import Scope, ViewRow
from trendlink.flows.report.series import ends

MOST_ROWS = 12  # of the charts that rank items or testlets, and of a table that is not folded
MOST_STEPS = 2  # whose items the report on all jurisdictions has
DRIFT = Reason.of(Exclusion.DRIFT).message
# An item that had nothing to link to did not leave the link.
_UNSHARED = (Exclusion.NO_OTHER_CYCLE.value, Exclusion.NO_NEIGHBOUR.value)
_SKIPPED = "set aside by the method in the step to this cycle"
_CONSEQUENCE = Exclusion.EXCLUDED_ELSEWHERE.value  # the cause is listed under those cycles
_PARAMETERS = {
    "b": (noop("Difficulty in {cycle}"), noop("Difficulty when last given")),
    "a": (noop("Slope in {cycle}"), noop("Slope when last given")),
}


def link(scope: Scope) -> Iterator[Block]:
    items = scope.shared("item_parameters").rename({"cycle": "group", "cycle_order": "order"})
    drift = scope.shared("item_drift").rename({"cycle": "group"})
    drift = drift.filter(pl.col("round") == pl.col("round").max().over("group", "item"))
    if items["group"].n_unique() < 2 and drift.is_empty():
        return
    in_chain = scope.options["approach"] == "chain" and scope.options["calibration"] != "fixed"
    pairs = successive(items, neighbours=in_chain)
    yield from section(tr("The items of the link"), [*_design(items), *_left_out(scope, items, pairs, drift)])
    yield from section(tr("What moves the result most"), _influence(scope))
    cycles = items.sort("order")["group"].unique(maintain_order=True)
    steps = [
        block
        for cycle in cycles
        if cycle not in scope.bridges
        for block in _step(scope, cycle, pairs.filter(group=cycle), drift.filter(group=cycle))
    ]
    yield from section(tr("Drift of the common items"), steps)


def _design(items: pl.DataFrame) -> Iterator[Block]:
    cycles = items.sort("order")["group"].unique(maintain_order=True).to_list()
    if len(cycles) < 2:
        return
    spans = items.sort("order").group_by("item").agg("group", first=pl.min("order"), last=pl.max("order"))
    spans = spans.sort("first", "last", pl.col("group").list.len(), "item")
    patterns = [
        ([*map(stored, own)], names)
        for own, names in spans.group_by("group", maintain_order=True).agg("item").rows()
    ]
    drawing = row_charts.presence(
        [*map(stored, cycles)], [(own, len(names), number(len(names))) for own, names in patterns]
    )
    key = tr("A column is a set of items, with their number. Dark ones are in more than one cycle.")
    yield Chart(tr("The items, by the cycles that gave them"), [drawing], key)
    if skipping := items.filter(exclusion=Exclusion.NO_NEIGHBOUR.value)["item"].n_unique():
        yield ntr(
            "A chain cannot use an item across a cycle that lacks it. That holds for {n} item here.",
            "A chain cannot use an item across a cycle that lacks it. That holds for {n} items here.",
            skipping,
        )
    rows: list[Row] = [[", ".join(own), cells.count(len(names)), ", ".join(names)] for own, names in patterns]
    yield folded(Table(tr("The items of each set"), [tr("Cycles"), tr("Number"), tr("Items")], rows))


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
        yield tr("No item was left out of the link.")
        return
    yield ntr(
        "{n} item left the link in at least one cycle.",
        "{n} items left the link in at least one cycle.",
        rows["item"].n_unique(),
    )
    body = [[item, ", ".join(map(stored, cycles)), sentence(why)] for item, why, cycles in rows.rows()]
    yield folded(
        Table(tr("Items that left the link, and why"), [tr("Item"), tr("Cycles"), tr("Reason")], body),
        MOST_ROWS,
    )


def _influence(scope: Scope) -> Iterator[Block]:
    """Only of the means that the link moves: a published one stays."""
    moved = scope.view("trend", source="computed").filter(
        pl.col("change").is_not_null() & ~pl.col("is_reference")
    )
    cycles = moved["cycle"].to_list()
    shifts = scope.view("unit_influence").filter(pl.col("cycle").is_in(cycles))
    ranked = shifts.drop_nulls("mean_shift").sort(
        pl.col("mean_shift").abs(), descending=True, maintain_order=True
    )
    if scope.jurisdiction is None or ranked.is_empty():
        return
    most = ranked.row(0, named=True)
    if most["mean_shift"] == 0:
        yield tr("No single testlet or item moves a mean by as much as its rounding.")
        return
    units = pl.concat([ranked.filter(cycle=most["cycle"]), ranked])["unit"].unique(maintain_order=True)
    top, by_place = units.head(MOST_ROWS), shifts.rows_by_key(["unit", "cycle"], named=True, unique=True)
    unit = tr("Testlet") if scope.by_testlet else tr("Item")
    table = Table(
        tr("How each cycle's mean moves when a part of the link is left out"),
        [unit, *map(stored, cycles)],
        [
            [name, *(cells.plain(by_place.get((name, cycle)), "mean_shift", True) for cycle in cycles)]
            for name in top
        ],
        tr(
            "The {shown} of {total} that move {cycle} most.",
            shown=number(len(top)),
            total=number(len(units)),
            cycle=stored(most["cycle"]),
        )
        if len(top) < len(units)
        else "",
    )
    rows = [
        row_charts.Estimate(name, row["mean_shift"], 0, row["mean_shift"])
        for name in top
        if (row := by_place.get((name, most["cycle"]))) and row["mean_shift"] is not None
    ]
    title = tr("How the mean of {cycle} moves without each", cycle=stored(most["cycle"]))
    yield Exhibit(Chart(title, row_charts.intervals(rows, tr("Points"), rule=0)), table)


def _step(scope: Scope, cycle: str, pairs: pl.DataFrame, drift: pl.DataFrame) -> Iterator[Block]:
    drift = drift.sort("value", descending=True, nulls_last=True, maintain_order=True)
    earlier = pairs["group_before"].unique()
    before = earlier[0] if len(earlier) == 1 else None
    blocks = [*_parameters(scope, cycle, before, pairs), *_drift(cycle, drift)]
    if not blocks:
        return
    text, used = [], number(len(pairs.filter("used")))
    if len(pairs):
        text.append(
            ntr(
                "{cycle} has {n} item in common with earlier cycles, and the link uses {used}.",
                "{cycle} has {n} items in common with earlier cycles, and the link uses {used}.",
                len(pairs),
                cycle=stored(cycle),
                used=used,
            )
            if before is None
            else ntr(
                "{end} has {n} item in common with {start}, and the link uses {used}.",
                "{end} has {n} items in common with {start}, and the link uses {used}.",
                len(pairs),
                **ends((before, cycle)),
                used=used,
            )
        )
    if flagged := drift.filter("flagged")["item"].to_list():
        text.append(
            ntr(
                "In {cycle}, {n} item is flagged for drift: {items}.",
                "In {cycle}, {n} items are flagged for drift: {items}.",
                len(flagged),
                cycle=stored(cycle),
                items=listed(flagged, 8),
            )
        )
        is_purified = scope.options["dif"] == "purify"
        text.append(
            tr("Flagged items left the link.")
            if is_purified
            else tr("A flag alone removes no item in this analysis.")
        )
    elif drift["value"].count():
        text.append(tr("In {cycle} no item is flagged for drift.", cycle=stored(cycle)))
    yield " ".join(text)
    # Beside many jurisdictions, the items of every cycle would take megabytes.
    if scope.jurisdiction is not None or cycle in scope.cycles[-MOST_STEPS:]:
        yield Folded(tr("The common items of {cycle}", cycle=stored(cycle)), blocks)


def _parameters(scope: Scope, cycle: str, before: str | None, pairs: pl.DataFrame) -> Iterator[Block]:
    if pairs.drop_nulls(["linked_b", "linked_b_before"]).is_empty():
        return
    moves = (pairs["linked_a"] - pairs["linked_a_before"]).abs() > 0.005
    names, panels = dict[str, str](), []
    for kind in ["b", "a"] if moves.any() else ["b"]:
        now, last = _PARAMETERS[kind]
        own = {
            f"linked_{kind}_before": tr(last) if before is None else tr(now, cycle=stored(before)),
            f"linked_{kind}": tr(now, cycle=stored(cycle)),
        }
        items = [Item(*row) for row in pairs.select("item", *own, "used").drop_nulls().rows()]
        panels.append(against_earlier(items, *own.values()))
        names |= own
    if scope.options["calibration"] in ("separate", "common_slopes"):
        key = tr("An item whose difficulty lies above the dashed line has become harder.")
    else:
        key = tr("This calibration ties the parameters of common items, so judge drift by its statistic.")
    yield Chart(tr("The common items of {cycle}, after linking", cycle=stored(cycle)), panels, key)
    digits = cells.fewest_digits(value for name in names for value in pairs[name])
    units = {"item": tr("Item")} | ({"unit": tr("Testlet")} if scope.by_testlet else {})
    rows: list[Row] = [
        [
            *(row[name] for name in units),
            *(cells.decimal(row[name], digits) for name in names),
            _yes(row["used"]),
        ]
        for row in pairs.iter_rows(named=True)
    ]
    head = [*units.values(), *names.values(), tr("In the link")]
    yield Table(
        tr("The parameters of the common items of {cycle}", cycle=stored(cycle)), head, rows, tr("In logits.")
    )


def _yes(value: bool) -> str:
    return tr("yes") if value else tr("no")


def _drift(cycle: str, drift: pl.DataFrame) -> Iterator[Block]:
    if drift["value"].is_null().all():
        return
    statistic, name = drift["statistic"][0], stored(STATISTICS[drift["statistic"][0]])
    digits = {column: cells.fewest_digits(drift[column]) for column in ("value", "cutoff")}
    rows: list[Row] = [
        [row["item"], *(cells.decimal(row[column], k) for column, k in digits.items()), _yes(row["flagged"])]
        for row in drift.iter_rows(named=True)
    ]
    key = [tr("The RMSD measures how far an item's response curve has moved.")] if "rmsd" in statistic else []
    if (~drift["flagged"] & (drift["value"] > drift["cutoff"])).any():
        key.append(
            tr("An item beyond the cutoff is not flagged if sampling could explain it, or the link needs it.")
        )
    head = [tr("Item"), name, tr("Cutoff"), tr("Flagged")]
    table = Table(tr("The drift of each item in {cycle}", cycle=stored(cycle)), head, rows, " ".join(key))

    def estimate(row: ViewRow) -> row_charts.Estimate:
        return row_charts.Estimate(row["item"], row["value"], 0, row["value"], stressed=row["flagged"])

    largest = [estimate(row) for row in drift.drop_nulls("value").head(MOST_ROWS).iter_rows(named=True)]
    # The cutoff of a test depends on the item's number of parameters.
    cutoff = drift["cutoff"][0] if drift["cutoff"].n_unique() == 1 else None
    legend = [(row_charts.STRESSED, tr("Flagged")), (row_charts.DOT, tr("Not flagged"))]
    legend += [] if cutoff is None else [(row_charts.RULE, tr("Cutoff"))]
    title = tr("The items that drift most in {cycle}", cycle=stored(cycle))
    yield Exhibit(Chart(title, row_charts.intervals(largest, name, legend, cutoff)), table)
