"""One jurisdiction against the averages and the other jurisdictions."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from trendlink.flows.report import cells, jurisdictions, trend
from trendlink.flows.report.blocks import Block, Chart, Row, Table, beside
from trendlink.flows.report.charts.drawing import GREY, SHAPES, Mark
from trendlink.flows.report.charts.lines import Line, Point, axis_of, over_cycles
from trendlink.flows.report.language import noop, number, quoted, stored, tr
from trendlink.flows.report.scope import Scope
from trendlink.flows.report.series import LEAST_SPAN, Move, Series, change_name, lines_key, move_of

_LEVELS = {
    Move.ROSE: noop("In {cycle} it was {points} above {average}."),
    Move.FELL: noop("In {cycle} it was {points} below {average}."),
    Move.STEADY: noop("In {cycle} it did not differ significantly from {average}."),
}
_CHANGES = {
    Move.ROSE: noop("It has gained {points} on {average} since {start}."),
    Move.FELL: noop("It has lost {points} against {average} since {start}."),
}
_UNTESTED = noop("Not tested")
_SIDES = {
    Move.FELL: noop("Significantly higher"),
    Move.STEADY: noop("Not significantly different"),
    Move.ROSE: noop("Significantly lower"),
}


def _differences(scope: Scope) -> dict[str, Series]:
    """The jurisdiction less each average, by the average's name."""
    rows = scope.view("comparisons").filter("versus_average")
    return {
        name: Series(
            stored(name),
            {row["cycle"]: row for row in own if row["from_cycle"] is None},
            {(row["from_cycle"], row["cycle"]): row for row in own if row["from_cycle"] is not None},
        )
        for name, own in rows.rows_by_key("versus", named=True).items()
    }


def in_words(scope: Scope, brief: bool) -> Iterator[str]:
    """Against the first average and, unless `brief`, how that has changed and its rank."""
    for difference in list(_differences(scope).values())[:1]:
        row, name = difference.figures.get(scope.latest), quoted(difference.name)
        if row is not None and (text := _LEVELS.get(move_of(row))):
            yield tr(text, points=cells.points(row), average=name, cycle=stored(scope.latest))
        if brief:
            return
        for pair in scope.pairs()[:1]:
            if text := _CHANGES.get(difference.move(pair)):
                yield tr(
                    text, points=cells.points(difference.changes[pair]), average=name, start=stored(pair[0])
                )
    others = scope.view("comparisons", cycle=scope.latest).filter(
        pl.col("from_cycle").is_null(), versus_average=False
    )
    for best, worst in others.select("best_rank", "worst_rank").drop_nulls().head(1).rows():
        total = number(len(others) + 1)
        if best == worst:
            yield tr("Its rank among {total} jurisdictions was {rank}.", total=total, rank=number(best))
        else:
            text = noop("Its rank among {total} jurisdictions lay between {best} and {worst}.")
            yield tr(text, total=total, best=number(best), worst=number(worst))


def chart(scope: Scope) -> Chart | None:
    """Its trend beside those of the averages; None if there is none of either."""
    if not scope.averages:
        return None
    panel = jurisdictions.league(scope.of(None))
    averages = [
        Line(
            each.name,
            {cycle: Point(value) for cycle in scope.cycles if (value := each.value(cycle)) is not None},
            Mark(GREY, shape, stroke="4 3"),
        )
        for each, shape in zip(jurisdictions.averages(panel), SHAPES[1:], strict=False)
    ]
    own = trend.marked_line(trend.mean_of(scope, stored(str(scope.jurisdiction))), scope.latest)
    lines = [*(line for line in averages if line.points), replace(own, mark=Mark(stroke=""))]
    if len(lines) == 1 or not scope.pairs() or not own.points:
        return None
    axis = axis_of(lines, LEAST_SPAN * scope.scale["sd"])
    cycles = {cycle: stored(cycle) for cycle in scope.cycles}
    drawing = over_cycles(lines, cycles, axis, bridges=[*scope.bridges])
    return Chart(tr("The mean in each cycle, beside the averages"), [drawing], lines_key(lines))


def against_averages(scope: Scope) -> Iterator[Block]:
    differences, pairs = _differences(scope).values(), scope.pairs()
    cycles = [cycle for cycle in scope.cycles if any(cycle in each.figures for each in differences)]
    pairs = [pair for pair in pairs if any(pair in each.changes for each in differences)]
    rows: list[Row] = [
        [
            each.name,
            *(cells.figure(each.figures.get(cycle)) for cycle in cycles),
            *(cells.figure(each.changes.get(pair)) for pair in pairs),
        ]
        for each in differences
    ]
    if cycles:
        caption = tr(
            "The mean of {jurisdiction} less each average", jurisdiction=stored(str(scope.jurisdiction))
        )
        head = [tr("Average"), *map(stored, cycles), *map(change_name, pairs)]
        yield Table(caption, head, rows, cells.errors_key(bool(pairs)))


def among_others(scope: Scope) -> Iterator[Block]:
    own, panel = str(scope.jurisdiction), jurisdictions.league(scope.of(None))
    # It may have left before the study's latest cycle.
    panel = replace(panel, cycles=panel.cycles[: panel.cycles.index(scope.latest) + 1]).ranked()
    compared = jurisdictions.comparisons(scope, scope.latest).get(own, {})
    sides: dict[str, list[str]] = {text: [] for text in (*_SIDES.values(), _UNTESTED)}
    for each in jurisdictions.members(panel):
        if row := compared.get(each.first["jurisdiction"]):
            sides[_SIDES.get(move_of(row), _UNTESTED)].append(each.name)
    rows: list[Row] = [
        [tr(text), cells.count(len(names)), ", ".join(names)] for text, names in sides.items() if names
    ]
    if rows:
        caption = tr(
            "The other jurisdictions against {jurisdiction} in {cycle}",
            jurisdiction=stored(own),
            cycle=stored(scope.latest),
        )
        key = tr("The tests have Holm's adjustment for the number of pairs.")
        table = Table(caption, [tr("Their mean"), tr("Number"), tr("Jurisdictions")], rows, key)
        yield beside(jurisdictions.ranked_chart(panel, tr("The jurisdictions by their mean"), own=own), table)
