"""All jurisdictions side by side: their ranking, their comparisons, and each one's trend."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import polars as pl

from trendlink.flows.report import cells, distribution, groups
from trendlink.flows.report.blocks import Block, Cell, Chart, Row, Table, beside, folded, section
from trendlink.flows.report.charts import rows as row_charts
from trendlink.flows.report.charts.lines import Line, axis_of, over_cycles
from trendlink.flows.report.continuation import scale_sentences
from trendlink.flows.report.gaps import Gap
from trendlink.flows.report.language import listed, number, stored, tr
from trendlink.flows.report.scope import Scope, ViewRow
from trendlink.flows.report.series import LEAST_SPAN, Move, Panel, Series, estimate_of, lines_key, move_of
from trendlink.flows.report.trend import marked_line, mean_of
from trendlink.schemas.published import ALL

MOST_IN_MATRIX = 10  # jurisdictions, whose differences still fit across a page
LONGEST_RUN = 5  # of neighbours in the ranking that are all named
MOST_GAPS = 3  # of a grouping, for each of which there is a table of all jurisdictions
MOST_UNFOLDED = 20  # rows of a table that is not the main one


def league(scope: Scope, rows: pl.DataFrame | None = None) -> Panel:
    """One figure of each jurisdiction and average, by default the mean, from the highest."""
    panel = Panel.of(scope, scope.means if rows is None else rows, lambda row: stored(row["jurisdiction"]))
    # Means that round to one value follow their ranks.
    compared = scope.view("comparisons", cycle=scope.latest).filter(pl.col("from_cycle").is_null())
    ranks = dict(compared.select("jurisdiction", "rank").unique().rows())
    return replace(
        panel, series=sorted(panel.series, key=lambda each: ranks.get(each.first["jurisdiction"], 0))
    ).ranked()


def is_average(scope: Scope, series: Series) -> bool:
    return series.first["jurisdiction"] in scope.averages


def members(panel: Panel) -> list[Series]:
    return [each for each in panel.series if not is_average(panel.scope, each)]


def averages(panel: Panel) -> list[Series]:
    """In the study's order."""
    found = {each.first["jurisdiction"]: each for each in panel.series}
    return [found[name] for name in panel.scope.averages if name in found]


def comparisons(scope: Scope, cycle: str) -> dict[str, dict[str, ViewRow]]:
    """For each jurisdiction, its mean less each other's and each average's.

    Pairs are tested with Holm's adjustment, as the ranges of ranks are.
    """
    rows = scope.view("comparisons", cycle=cycle).filter(pl.col("from_cycle").is_null())
    rows = rows.with_columns(p_value=pl.when("versus_average").then("p_value").otherwise("p_holm"))
    return {
        name: {row["versus"]: row for row in own}
        for name, own in rows.rows_by_key("jurisdiction", named=True).items()
    }


def rank_range(row: ViewRow | None) -> Cell:
    if row is None or row["best_rank"] is None:
        return cells.missing(None)
    best, worst = row["best_rank"], row["worst_rank"]
    return Cell(
        "–".join(map(number, dict.fromkeys([best, worst]))), saved={tr("best"): best, tr("worst"): worst}
    )


def ranked_chart(
    panel: Panel, title: str, series: Sequence[Series] | None = None, own: str = ""
) -> Chart | None:
    """The latest cycle's means with their intervals. It stresses `own`, or else the averages."""
    latest = panel.latest
    took_part = [each for each in series or panel.series if _took_part(each, latest)]
    rows = [
        estimate_of(
            each.name,
            each.figures[latest],
            each.first["jurisdiction"] == own if own else is_average(panel.scope, each),
        )
        for each in took_part
    ]
    if all(row.value is None for row in rows):
        return None
    legend = [(row_charts.BAR, tr("95% interval"))]
    rule = next((each for each in averages(panel) if each.value(latest) is not None), None)
    if rule is not None:
        legend.append((row_charts.RULE, rule.name))
    label = tr("Mean in {cycle}", cycle=stored(latest))
    return Chart(title, row_charts.intervals(rows, label, legend, rule.value(latest) if rule else None))


def _took_part(series: Series, cycle: str) -> bool:
    return series.value(cycle) is not None or cells.is_suppressed(series.figures.get(cycle))


def results(scope: Scope) -> Iterator[Block]:
    """A scale's part of the report on all jurisdictions."""
    panel = league(scope)
    title = tr("The ranking in {cycle}", cycle=stored(panel.latest))
    yield from section(title, _ranking(panel))
    yield from section(tr("The trends") if panel.pairs else tr("The means"), _trends(panel))
    for grouping in groups.groupings(scope):
        yield from section(tr("Groups by {grouping}", grouping=grouping.name), _groups(grouping))
    yield from section(tr("Percentiles and proficiency levels"), _distribution(scope))


def in_brief(scope: Scope) -> Iterator[Block]:
    """A subscale's part."""
    panel = league(scope)
    yield beside(ranked_chart(panel, scope.title), means_table(panel))


def means_table(panel: Panel) -> Table:
    ordered = replace(panel, series=[*averages(panel), *members(panel)])
    table = ordered.table(tr("The mean of each jurisdiction"), tr("Jurisdiction"))
    return replace(table, key=" ".join([table.key, *cells.dash_key(table), *scale_sentences(panel.scope)]))


def _ranking(panel: Panel) -> Iterator[Block]:
    chart = ranked_chart(panel, tr("The jurisdictions by their mean"))
    compared = comparisons(panel.scope, panel.latest)
    ranked = [each for each in members(panel) if each.first["jurisdiction"] in compared]
    if not ranked:
        yield from [chart] if chart else []
        return
    yield beside(chart, _comparison_table(panel, ranked, compared))
    if 1 < len(ranked) <= MOST_IN_MATRIX:
        codes = [each.first["jurisdiction"] for each in ranked]
        rows: list[Row] = [
            [each.name, *(cells.figure(compared[code].get(other)) for other in codes)]
            for each, code in zip(ranked, codes, strict=True)
        ]
        key = tr(
            "The row's mean less the column's, with its standard error. The tests have Holm's adjustment."
        )
        head = [tr("Jurisdiction"), *(each.name for each in ranked)]
        yield folded(Table(tr("The difference between each pair of jurisdictions"), head, rows, key))


def _comparison_table(
    panel: Panel, ranked: Sequence[Series], compared: dict[str, dict[str, ViewRow]]
) -> Table:
    names = {each.first["jurisdiction"]: each.name for each in ranked}
    means = [each for each in averages(panel) if each.value(panel.latest) is not None]

    def others(code: str, *moves: Move) -> str:
        chosen = {other for other in names if other != code and move_of(compared[code].get(other)) in moves}
        return ", ".join(_runs(names, chosen, code))

    untested = {code: others(code, Move.UNTESTED, Move.MISSING) for code in names}
    rows: list[Row] = [
        [
            each.name,
            cells.figure(each.figures.get(panel.latest)),
            rank_range(next(iter(compared[code].values()))),
            *(cells.figure(compared[code].get(average.first["jurisdiction"])) for average in means),
            others(code, Move.STEADY),
            *([untested[code]] if any(untested.values()) else []),
        ]
        for each, code in zip(ranked, names, strict=True)
    ]
    head = [tr("Jurisdiction"), tr("Mean"), tr("Range of ranks")]
    head += [tr("Difference from {average}", average=each.name) for each in means]
    head += [
        tr("Not significantly different from"),
        *([tr("Not tested against")] if any(untested.values()) else []),
    ]
    key = tr(
        "A jurisdiction differs significantly from each one that its row does not cover. These tests, and so "
        "the ranges of ranks, have Holm's adjustment for the number of pairs."
    )
    caption = tr("How the jurisdictions compare in {cycle}", cycle=stored(panel.latest))
    return Table(caption, head, rows, f"{key} {cells.errors_key(False)}")


def _runs(names: Mapping[str, str], chosen: Collection[str], own: str) -> Iterator[str]:
    """The chosen names in their order, with a long run of them by its ends."""
    for is_chosen, run in groupby((code for code in names if code != own), lambda code: code in chosen):
        words = [names[code] for code in run]
        if is_chosen and len(words) > LONGEST_RUN:
            yield tr("all from {first} to {last}", first=words[0], last=words[-1])
        elif is_chosen:
            yield from words


def _trends(panel: Panel) -> Iterator[Block]:
    def has_trend(series: Series) -> bool:
        return sum(series.value(cycle) is not None for cycle in panel.cycles) > 1

    shown = [
        *filter(has_trend, averages(panel)),
        *sorted(filter(has_trend, members(panel)), key=lambda each: each.name.casefold()),
    ]
    if shown:
        yield _small_charts(panel, shown)
    yield means_table(panel)


def _small_charts(panel: Panel, shown: Sequence[Series]) -> Chart:
    """All have one number of points to the centimetre, so that their slopes can be compared."""

    def line_of(series: Series) -> Line:
        last = panel.scope.times([cycle for cycle in panel.cycles if series.value(cycle) is not None])[-1]
        if last != panel.latest:  # the panel has only the changes up to its own latest cycle
            series = mean_of(panel.scope.of(series.first["jurisdiction"]), series.name)
        return marked_line(series, last)

    lines = list(map(line_of, shown))
    ends = [
        [end for p in line.points.values() for end in (p.value, p.lower, p.upper) if end is not None]
        for line in lines
    ]
    span = max(LEAST_SPAN * panel.scope.scale["sd"], *(max(own) - min(own) for own in ends))
    axes = [axis_of([line], span, 4) for line in lines]
    n_ticks, bridges = max(len(axis.ticks) for axis in axes), [*panel.scope.bridges]
    drawings = [
        over_cycles(
            [line], panel.names, axis.with_ticks(n_ticks), title=line.name, small=True, bridges=bridges
        )
        for line, axis in zip(lines, axes, strict=True)
    ]
    key = [lines_key(lines), tr("Each chart has its own part of the scale, and all parts are equally long.")]
    return Chart(tr("The mean of each jurisdiction in each cycle"), drawings, " ".join(key))


def gaps_by_pair(grouping: groups.Grouping) -> list[list[Gap]]:
    """For each pair of groups, its gap in every jurisdiction: with the group first that leads in most."""
    pairs: dict[frozenset[str], list[Gap]] = {}
    for gap in grouping.gaps:
        own = pairs.setdefault(frozenset((gap.one, gap.other)), [])
        own.append(gap if not own or gap.one == own[0].one else gap.turned())

    def balance(own: list[Gap]) -> int:
        return sum(
            1 if value > 0 else -1 for gap in own if (value := gap.series.value(grouping.means.latest))
        )

    return [own if balance(own) >= 0 else [gap.turned() for gap in own] for own in pairs.values()]


def _groups(grouping: groups.Grouping) -> Iterator[Block]:
    if empty := grouping.why_empty():
        yield empty
        return
    pairs, means = gaps_by_pair(grouping), grouping.means
    if len(pairs) > MOST_GAPS or len(grouping.labels) > MOST_GAPS + 1:
        yield tr(
            "These groups are too many to show for all jurisdictions. Each jurisdiction's own report has "
            "them."
        )
        return
    for own in pairs:
        named = {gap.series.first["jurisdiction"]: gap for gap in own}
        panel = replace(
            means, series=[replace(gap.series, name=stored(code)) for code, gap in named.items()]
        ).ranked()
        title = tr("The lead of {one} over {other}", **own[0].groups)
        ordered = [named[each.first["jurisdiction"]] for each in panel.series]
        shown = [each for each in panel.series if _took_part(each, panel.latest)]
        chart = replace(panel, series=shown).rows(title, tr("Lead in points"), 0)
        table = groups.gap_table(panel, ordered, title, tr("Jurisdiction"))
        yield from [chart, folded(table)] if chart and len(own) > MOST_UNFOLDED else [beside(chart, table)]
    series = [
        replace(each, name=f"{stored(each.first['jurisdiction'])}: {each.name}") for each in means.series
    ]
    caption = tr("Mean by {grouping}", grouping=grouping.name)
    # Each jurisdiction's own report has every cycle.
    compared = [
        cycle for cycle in means.cycles if cycle == means.latest or any(cycle in pair for pair in means.pairs)
    ]
    yield folded(replace(means, series=series, cycles=compared).table(caption, tr("Group")))


def _distribution(scope: Scope) -> Iterator[Block]:
    rows = scope.view("estimates", grouping=ALL)
    names, panel = distribution.statistic_names(rows), league(scope)
    latest = rows.filter(cycle=panel.latest).rows_by_key(
        ["jurisdiction", "statistic"], named=True, include_key=True, unique=True
    )
    ordered = [each for each in (*averages(panel), *members(panel)) if _took_part(each, panel.latest)]
    cycle = stored(panel.latest)
    for caption, prefixes in (
        (tr("SD and percentiles in {cycle}", cycle=cycle), ("sd", "p")),
        (tr("Per cent at or above each level in {cycle}", cycle=cycle), ("share_at_or_above",)),
    ):
        shown = [name for name in names if name.startswith(prefixes)]
        body: list[Row] = [
            [each.name, *(cells.figure(latest.get((each.first["jurisdiction"], name))) for name in shown)]
            for each in ordered
        ]
        if shown and body:
            head = [tr("Jurisdiction"), *(names[name] for name in shown)]
            yield folded(Table(caption, head, body, cells.errors_key(False)), MOST_UNFOLDED)
    lowest = next((name for name in names if name.startswith("share_below_")), None)
    if lowest and (below := league(scope, rows.filter(statistic=lowest))).pairs:
        caption = tr("{level}, in per cent", level=names[lowest])
        yield folded(distribution.share_table(below, caption, tr("Jurisdiction")), MOST_UNFOLDED)


def unique_items(scope: Scope) -> Iterator[Block]:
    rows = scope.view("unique_parameters").group_by("jurisdiction", "cycle", maintain_order=True)
    body: list[Row] = [
        [stored(name), stored(cycle), cells.count(len(items)), listed(items, 12)]
        for name, cycle, items in rows.agg(pl.col("item").unique().sort()).rows()
    ]
    if body:
        key = tr("They work otherwise there than elsewhere, and so do not tie the jurisdiction to the scale.")
        head = [tr("Jurisdiction"), tr("Cycle"), tr("Number"), tr("Items")]
        yield folded(Table(tr("Items with parameters of their own"), head, body, key), 10)
