"""The whole population's percentiles, and its shares at the proficiency levels."""

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from trendlink.flows.report import cells
from trendlink.flows.report.blocks import Block, Chart, Exhibit, Table, folded
from trendlink.flows.report.charts.rows import shares
from trendlink.flows.report.language import constant, current, noop, stored, tr
from trendlink.flows.report.scope import Scope
from trendlink.flows.report.series import Move, Panel, cycle_name
from trendlink.schemas.published import ALL

# By Unicode's categories of ordinal numbers.
_PERCENTILES = {
    "one": noop("{n}st percentile"),
    "two": noop("{n}nd percentile"),
    "few": noop("{n}rd percentile"),
}
_STATISTIC = re.compile(r"(p|share_below_|share_at_|share_at_or_above_)(-?[\d.]+)")
_SHARE_MOVES = {
    Move.ROSE: noop("That share has risen by {points} since {start}."),
    Move.FELL: noop("That share has fallen by {points} since {start}."),
    Move.STEADY: noop("That share has not changed significantly since {start}."),
}


def statistic_names(rows: pl.DataFrame) -> dict[str, str]:
    """The name of each statistic in the rows. One that is not ours keeps its own."""
    names = {statistic: statistic for statistic in rows["statistic"].unique(maintain_order=True)}
    parsed = {name: (match[1], float(match[2])) for name in names if (match := _STATISTIC.fullmatch(name))}
    bounds = sorted({value for kind, value in parsed.values() if kind in ("share_at_", "share_at_or_above_")})
    for name, (kind, value) in parsed.items():
        low, high = constant(value), next((constant(bound) for bound in bounds if bound > value), None)
        if kind == "p":
            form = current().locale.ordinal_form(int(value)) if value.is_integer() else "other"
            names[name] = tr(_PERCENTILES.get(form, noop("{n}th percentile")), n=low)
        elif kind == "share_below_":
            names[name] = tr("Below {low}", low=low)
        elif kind == "share_at_" and high:
            names[name] = tr("{low} to {high}", low=low, high=high)
        else:
            names[name] = tr("{low} and above", low=low)
    return names | {
        name: tr(text) for name, text in (("mean", noop("Mean")), ("sd", noop("SD"))) if name in names
    }


def of_population(scope: Scope, pattern: str) -> Panel:
    rows = scope.view("estimates", grouping=ALL)
    names = statistic_names(rows)
    return Panel.of(
        scope, rows.filter(pl.col("statistic").str.contains(pattern)), lambda row: names[row["statistic"]]
    )


def percentiles(scope: Scope) -> Iterator[Block]:
    panel = of_population(scope, r"^p\d")
    if panel.series:
        yield tr("A percentile is the score below which that per cent of the population lies.")
        yield panel.exhibit(panel.table(tr("Percentiles of the population"), tr("Percentile")), tr("Points"))


def lowest_level_in_words(scope: Scope) -> Iterator[str]:
    panel = of_population(scope, "^share_below_")
    if not panel.series or (lowest := panel.series[0]).value(panel.latest) is None:
        return
    yield tr(
        "In {cycle}, {share}% scored below {level} points.",
        cycle=stored(panel.latest),
        share=cells.written(lowest.figures[panel.latest], "estimate"),
        level=constant(float(lowest.first["statistic"].removeprefix("share_below_"))),
    )
    for pair in panel.pairs[:1]:
        if text := _SHARE_MOVES.get(lowest.move(pair)):
            yield tr(text, points=cells.points(lowest.changes[pair]), start=stored(pair[0]))


def share_table(panel: Panel, caption: str, what: str) -> Table:
    table = panel.table(caption, what)
    return (
        replace(table, key=" ".join([tr("Changes are in percentage points."), table.key]))
        if panel.pairs
        else table
    )


def levels(scope: Scope) -> Iterator[Block]:
    panel = of_population(scope, r"^share_(below|at)_[^o]")
    if panel.series:
        title = tr("Per cent at each level")
        table = share_table(panel, title, tr("Score"))
        bars = [
            (
                cycle_name(scope, cycle),
                [
                    (each.value(cycle) or 0, cells.written(each.figures[cycle], "estimate"))
                    for each in panel.series
                ],
            )
            for cycle in panel.cycles
            if all(each.value(cycle) is not None for each in panel.series)
        ]
        # Where only some levels were published, they make no whole.
        bars = [bar for bar in bars if abs(sum(size for size, _ in bar[1]) - 100) <= 10]
        names = [each.name for each in panel.series]
        yield Exhibit(Chart(title, [shares(bars, names)]), table) if bars else table
    above = of_population(scope, "^share_at_or_above")
    if above.series:
        table = share_table(above, tr("Per cent at or above each level"), tr("Score"))
        yield folded(table) if panel.series else table
