"""The first screen: the trend, and a few sentences on what changed, for whom, and what to be careful of."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from trendlink.flows.report import cautions, cells, distribution, gaps, groups, jurisdictions, standing, trend
from trendlink.flows.report.blocks import Bullets, Chart, Summary, section
from trendlink.flows.report.charts import lines
from trendlink.flows.report.gaps import Gap, GapMove
from trendlink.flows.report.language import capital, listed, noop, ntr, stored, tr
from trendlink.flows.report.scope import Scope
from trendlink.flows.report.series import Move, Panel, ends, move_of

Line = tuple[str, str]  # a lead, which may be empty, and its sentences
MOST_LINES = 3  # on groups
MOST_NAMES = 3  # of jurisdictions, in one sentence
MOST_ROWS = 12  # of a chart
_GAP_MOVES = {
    GapMove.WIDENED: noop("Since {start} their gap has widened in {names}."),
    GapMove.NARROWED: noop("Since {start} their gap has narrowed in {names}."),
    GapMove.REVERSED: noop("Since {start} their gap has changed sign in {names}."),
    GapMove.SHIFTED: noop("Since {start} their gap has shifted in {names}."),
}


def _leading(scopes: Sequence[Scope]) -> list[Scope]:
    """The composites, and the domains that are in none."""
    parts = {name for scope in scopes for name in json.loads(scope.scale["weights"] or "{}")}
    return [scope for scope in scopes if scope.domain not in parts]


def of_population(every: Sequence[Scope]) -> Summary:
    scopes = _leading(every)
    changes = [
        _line(
            scope.title if len(every) > 1 else "",
            [*trend.headline(scope), *standing.in_words(scope, brief=len(scopes) > 1)],
        )
        for scope in scopes
    ]
    return _summary(scopes, _population_chart(scopes), changes, list(_for_whom(scopes)))


def _population_chart(scopes: Sequence[Scope]) -> Chart | None:
    first, several = scopes[0], len(scopes) > 1
    if not any(scope.pairs() for scope in scopes):
        # Scales cannot share an axis, so the first one stands for all.
        chart = _groups_chart(first)
        return replace(chart, title=f"{first.title}: {chart.title}") if chart and several else chart
    beside_averages = None if several else standing.chart(first)
    return beside_averages or trend.chart(scopes, tr("The mean in each cycle"))


def of_jurisdictions(every: Sequence[Scope]) -> Summary:
    scopes = _leading(every)
    several, panels = len(scopes) > 1, [jurisdictions.league(scope) for scope in scopes]
    changes = [
        _line(panel.scope.title if len(every) > 1 else "", _overall(panel, several)) for panel in panels
    ]
    whom = [_line(panel.scope.title if several else "", _who_moved(panel)) for panel in panels]
    for grouping in groups.groupings(scopes[0]):
        if len(pairs := jurisdictions.gaps_by_pair(grouping)) == 1 and len(whom) <= MOST_LINES:
            whom.append(_line(_lead(scopes[0], grouping, several), _gap_everywhere(pairs[0], grouping.means)))
    return _summary(scopes, _jurisdictions_chart(panels), changes, whom)


def _summary(scopes: Sequence[Scope], chart: Chart | None, changes: list[Line], whom: list[Line]) -> Summary:
    has_trend = any(len(scope.view("changes")) and scope.pairs() for scope in scopes)
    parts = [
        *section(tr("What changed") if has_trend else tr("What was found"), [Bullets(changes)]),
        *section(tr("For whom"), [Bullets([line for line in whom if line[1]])]),
        *section(tr("What to be careful of"), [Bullets(list(cautions.cautions(scopes)))]),
    ]
    return Summary(chart, parts)


def _line(lead: str, sentences: Iterable[str]) -> Line:
    return lead, " ".join(sentences)


def _lead(scope: Scope, grouping: groups.Grouping, several: bool) -> str:
    return (
        tr("{scale}, by {grouping}", scale=scope.title, grouping=grouping.name)
        if several
        else capital(grouping.name)
    )


def _for_whom(scopes: Sequence[Scope]) -> Iterator[Line]:
    """Where the groupings are too many, those with a changed gap come first."""
    several = len(scopes) > 1
    every = [
        (scope, each)
        for scope in scopes
        for each in groups.groupings(scope)
        if each.has_figures(scope.latest)
    ]

    def is_steady(grouping: groups.Grouping) -> bool:
        return not any(gap.move(pair) in gaps.CHANGED for gap in grouping.gaps for pair in grouping.pairs)

    for scope, grouping in sorted(every, key=lambda each: is_steady(each[1]))[: max(MOST_LINES, len(scopes))]:
        yield _line(_lead(scope, grouping, several), _of_grouping(grouping, brief=len(every) > 2))
    if not several:
        yield _line("", distribution.lowest_level_in_words(scopes[0]))


def _of_grouping(grouping: groups.Grouping, brief: bool) -> Iterator[str]:
    pairs, between = grouping.pairs, grouping.gaps
    size = list(gaps.size_in_words(between, grouping.means.latest)) if not pairs or len(between) == 1 else []
    yield from size
    if pairs and not size and not (brief and between):
        yield from groups.moves_in_words(grouping.means.series, pairs[0])
    tested = [pair for pair in pairs if any(gap.move(pair) is not GapMove.UNTESTED for gap in between)]
    changed = [pair for pair in pairs if any(gap.move(pair) in gaps.CHANGED for gap in between)]
    yield from gaps.moves_in_words(between, changed[:1] or tested or pairs[:1], 1, is_named=bool(size))


def _groups_chart(scope: Scope) -> Chart | None:
    """For a single cycle: the population's mean, and those of as many groupings as fit."""
    series = [trend.mean_of(scope, tr("All"))]
    for grouping in groups.groupings(scope):
        if len(series) + len(grouping.means.series) <= MOST_ROWS:
            series += grouping.means.ranked().series
    if len(series) == 1:
        series += distribution.of_population(scope, r"^p\d").series[: MOST_ROWS - 1]
    title = tr("Results in {cycle}", cycle=stored(scope.latest))
    return Panel(scope, series, [scope.latest]).rows(title, tr("Points"), series[0].value(scope.latest))


def _jurisdictions_chart(panels: Sequence[Panel]) -> Chart | None:
    """The trends of few jurisdictions, or else those of the first average, or else the ranking."""
    first = panels[0]
    has_changes = any(each.move(pair) is not Move.MISSING for each in first.series for pair in first.pairs)
    if len(panels) == 1 and has_changes and len(first.series) <= lines.MOST_LINES:
        return first.lines(tr("The mean of each jurisdiction in each cycle"), "")
    name = next(iter(first.scope.averages), "")
    averages = [panel.scope.of(name) for panel in panels]
    if all(
        scope.pairs() and scope.latest == panel.latest for scope, panel in zip(averages, panels, strict=True)
    ):
        return trend.chart(averages, tr("{average}: the mean in each cycle", average=stored(name)))
    return _ranking_chart(first, len(panels) > 1)


def _ranking_chart(panel: Panel, several: bool) -> Chart | None:
    series, title = (
        [each for each in panel.series if each.value(panel.latest) is not None],
        tr("The jurisdictions by their mean"),
    )
    if len(series) > MOST_ROWS:
        members = [each for each in series if not jurisdictions.is_average(panel.scope, each)]
        middle = {each.name for each in members[5:-5]}
        series, title = (
            [each for each in series if each.name not in middle],
            tr("The highest and the lowest means"),
        )
    return jurisdictions.ranked_chart(panel, f"{panel.scope.title}: {title}" if several else title, series)


def _overall(panel: Panel, brief: bool) -> Iterator[str]:
    members, latest = jurisdictions.members(panel), panel.latest
    shown = [each for each in members if each.value(latest) is not None]
    if len(shown) > 1:
        high, low = (cells.written(each.figures[latest], "estimate") for each in (shown[0], shown[-1]))
        text = noop("In {cycle} the jurisdictions' means ranged from {low} to {high} points.")
        yield tr(text, cycle=stored(latest), low=low, high=high)
    elif shown:
        text = noop("In {cycle} only {jurisdiction} has a mean: {mean} points.")
        yield tr(
            text,
            cycle=stored(latest),
            jurisdiction=shown[0].name,
            mean=cells.written(shown[0].figures[latest], "estimate"),
        )
    else:
        yield tr("No mean of {cycle} is shown.", cycle=stored(latest))
    for pair in panel.scope.pairs()[:1]:
        if all(each.move(pair) is Move.MISSING for each in members):
            yield tr("No change from {start} to {end} can be given for any of them.", **ends(pair))
    for average in jurisdictions.averages(panel)[:1]:
        pairs = [pair for pair in panel.pairs if average.move(pair) is not Move.MISSING]
        for pair in pairs[:1] if brief or all(average.move(pair) is Move.STEADY for pair in pairs) else pairs:
            yield trend.change_in_words(average, pair, average.name)


def _who_moved(panel: Panel) -> Iterator[str]:
    for pair in panel.pairs[:1]:
        members, start = jurisdictions.members(panel), stored(pair[0])
        moves = [each.move(pair) for each in members]
        rose, fell = (
            _some([each.name for each, move in zip(members, moves, strict=True) if move is way])
            for way in (Move.ROSE, Move.FELL)
        )
        if rose and fell:
            text = noop("Since {start} the mean has risen in {some} and fallen in {others}.")
            yield tr(text, start=start, some=rose, others=fell)
        elif rose:
            yield tr("Since {start} the mean has risen in {names}.", start=start, names=rose)
        elif fell:
            yield tr("Since {start} the mean has fallen in {names}.", start=start, names=fell)
        steady = _some([each.name for each, move in zip(members, moves, strict=True) if move is Move.STEADY])
        if steady and (rose or fell):
            yield tr("It has not changed significantly in {names}.", names=steady)
        elif steady:
            yield tr(
                "Since {start} the mean has not changed significantly in {names}.", start=start, names=steady
            )
        if untested := moves.count(Move.UNTESTED):
            yield ntr(
                "The change of {n} jurisdiction cannot be tested.",
                "The changes of {n} jurisdictions cannot be tested.",
                untested,
            )


def _some(names: Sequence[str]) -> str:
    """Few jurisdictions by name, and many by their number."""
    return (
        listed(names)
        if len(names) <= MOST_NAMES
        else ntr("{n} jurisdiction", "{n} jurisdictions", len(names))
    )


def _gap_everywhere(between: Sequence[Gap], means: Panel) -> Iterator[str]:
    members = [gap for gap in between if not jurisdictions.is_average(means.scope, gap.series)]
    named = [(stored(gap.series.first["jurisdiction"]), gap) for gap in members]
    sides = {name: move_of(gap.series.figures.get(means.latest)) for name, gap in named}
    for way, gap in ((Move.ROSE, between[0]), (Move.FELL, between[0].turned())):
        if names := [name for name, side in sides.items() if side is way]:
            text = noop("In {cycle} the mean of {one} was above that of {other} in {names}.")
            yield tr(text, cycle=stored(means.latest), names=_some(names), **gap.groups)
    if not {Move.ROSE, Move.FELL, Move.SLIGHT} & set(sides.values()):
        if Move.STEADY not in sides.values():
            return
        text = noop("In {cycle} no jurisdiction showed a significant gap between {one} and {other}.")
        yield tr(text, cycle=stored(means.latest), **between[0].groups)
    for pair in means.pairs[:1]:
        moves = {name: gap.move(pair) for name, gap in named}
        for move, text in _GAP_MOVES.items():
            if names := [name for name, own in moves.items() if own is move]:
                yield tr(text, start=stored(pair[0]), names=_some(names))
        if GapMove.STEADY in moves.values() and not set(_GAP_MOVES) & set(moves.values()):
            yield tr(
                "No jurisdiction shows a significant change in their gap since {start}.",
                start=stored(pair[0]),
            )
