"""The trend of the whole population's mean."""

from collections.abc import Iterator, Sequence

from irt_core.options.scale import LinkKind
from trendlink.flows.report import cells
from trendlink.flows.report.blocks import Block, Cell, Chart, Row, Table, beside
from trendlink.flows.report.charts.lines import Line, axis_of, over_cycles
from trendlink.flows.report.continuation import is_standardised, scale_sentences
from trendlink.flows.report.language import noop, quoted, sentence, stored, tr
from trendlink.flows.report.scope import WHOLE_MEAN, Pair, Scope
from trendlink.flows.report.series import (
    LEAST_SPAN,
    Move,
    Series,
    cycle_name,
    ends,
    line_of,
    lines_key,
    series_of,
)
from trendlink.schemas.published import ALL

_MOVES = {
    Move.ROSE: noop("It rose by {points} from {start} to {end}."),
    Move.FELL: noop("It fell by {points} from {start} to {end}."),
    Move.SLIGHT: noop("From {start} to {end} the mean changed significantly, but by less than its rounding."),
    Move.STEADY: noop("It does not differ significantly from the mean of {start}."),
    Move.UNTESTED: noop("It differs by {points} from the mean of {start}, which cannot be tested."),
    Move.MISSING: noop("Its change since {start} cannot be given."),
}
_BOTH = {
    Move.ROSE: noop("It rose by {recent} from {previous}, and by {overall} from {first}."),
    Move.FELL: noop("It fell by {recent} from {previous}, and by {overall} from {first}."),
    Move.STEADY: noop("It does not differ significantly from the mean of {previous} or {first}."),
}
_MOVES_OF_AVERAGE = {
    Move.ROSE: noop("From {start} to {end}, {average} rose by {points}."),
    Move.FELL: noop("From {start} to {end}, {average} fell by {points}."),
    Move.SLIGHT: noop(
        "From {start} to {end}, {average} changed significantly, but by less than its rounding."
    ),
    Move.STEADY: noop("From {start} to {end}, {average} did not change significantly."),
    Move.UNTESTED: noop(
        "The values of {average} in {start} and {end} are {points} apart, which cannot be tested."
    ),
}
_SOURCES = {
    "computed": noop("computed"),
    LinkKind.PUBLISHED.value: noop("published"),
    LinkKind.CARRIED.value: noop("carried forward"),
}


def mean_of(scope: Scope, name: str = "") -> Series:
    (series,) = series_of(scope.means, scope.view("changes", **WHOLE_MEAN), lambda _: name or scope.title)
    return series


def headline(scope: Scope) -> list[str]:
    """The latest mean, and its changes."""
    mean, cycle, pairs = mean_of(scope), stored(scope.latest), scope.pairs()
    last = mean.figures[scope.latest]
    if last["estimate"] is None:
        why = [sentence(last["reason"])] if last["reason"] else []
        return [tr("The mean of {cycle} is not shown.", cycle=cycle), *why]
    level = {"cycle": cycle, "mean": cells.written(last, "estimate")}
    if scope.latest == scope.reference and is_standardised(scope) and not scope.has_jurisdictions:
        first = tr("The mean in {cycle} was {mean} points, which is set by the scale.", **level)
    else:
        first = tr("The mean in {cycle} was {mean} points.", **level)
    if not pairs:
        return [first, tr("There is no earlier cycle to compare it with.")]
    moves = [mean.move(pair) for pair in pairs]
    if len(pairs) == 2 and moves[0] is moves[1] and moves[0] in _BOTH:
        recent, overall = (cells.points(mean.changes[pair]) for pair in pairs)
        starts = {"previous": stored(pairs[0][0]), "first": stored(pairs[1][0])}
        return [first, tr(_BOTH[moves[0]], **starts, recent=recent, overall=overall)]
    return [first, *(change_in_words(mean, pair) for pair in pairs)]


def change_in_words(mean: Series, pair: Pair, average: str = "") -> str:
    """Of a population's mean, or of the named average."""
    move = mean.move(pair)
    size = "" if move is Move.MISSING else cells.points(mean.changes[pair])
    return tr(
        (_MOVES_OF_AVERAGE if average else _MOVES)[move], **ends(pair), points=size, average=quoted(average)
    )


def marked_line(mean: Series, latest: str) -> Line:
    """With each mean written out, and marked where it differs significantly from the latest."""

    def text(cycle: str) -> str:
        change = mean.changes.get((cycle, latest))
        mark = "*" if change is not None and cells.significance(change) else ""
        return cells.written(mean.figures[cycle], "estimate") + mark

    return line_of(mean, {cycle: text(cycle) for cycle in mean.figures if mean.value(cycle) is not None})


def chart(scopes: Sequence[Scope], title: str) -> Chart | None:
    """One scale's trend, or a small one of each scale."""
    panels, small = [], len(scopes) > 1
    lines = [(scope, marked_line(mean_of(scope), scope.latest)) for scope in scopes]
    for scope, line in lines:
        if line.points:
            axis = axis_of([line], LEAST_SPAN * scope.scale["sd"], 3 if small else 5)
            cycles, name = {cycle: stored(cycle) for cycle in scope.cycles}, line.name if small else ""
            panels.append(
                over_cycles([line], cycles, axis, title=name, small=small, bridges=[*scope.bridges])
            )
    return Chart(title, panels, lines_key([line for _, line in lines])) if panels else None


def trend(scope: Scope, drawn: Chart | None = None) -> Iterator[Block]:
    """With its own chart, unless it is given one."""
    if drawn is None and scope.pairs():
        drawn = chart([scope], tr("The mean in each cycle"))
    yield beside(drawn, _table(scope))


def _table(scope: Scope) -> Table:
    """Each cycle's change is that up to the latest, as the chart marks it."""
    mean, times = mean_of(scope), scope.times(scope.cycles)
    sds = scope.view("estimates", grouping=ALL, statistic="sd").rows_by_key("cycle", named=True, unique=True)
    counts = dict(scope.view("trend")["cycle", "n_persons"].rows())
    has_sources = any(mean.figures[cycle]["source"] != "computed" for cycle in scope.cycles)

    def row(cycle: str) -> Row:
        own, change = mean.figures[cycle], mean.changes.get((cycle, scope.latest))
        is_earlier = scope.cycles.index(cycle) < scope.cycles.index(scope.latest)
        changes = [cells.figure(change), cells.interval(change)] if is_earlier else [Cell(""), Cell("")]
        return [
            cycle_name(scope, cycle),
            *([tr(_SOURCES[own["source"]])] if has_sources else []),
            cells.missing(own) if cells.is_suppressed(own) else cells.count(counts.get(cycle)),
            *(cells.figure(each, known_source=own["source"]) for each in (own, sds.get(cycle))),
            *(changes if len(times) > 1 else []),
        ]

    head = [tr("Cycle"), *([tr("Source")] if has_sources else []), tr("Persons"), tr("Mean"), tr("SD")]
    if len(times) > 1:
        head += [tr("Change to {end}", end=stored(scope.latest)), tr("95% interval")]
    key = " ".join([cells.errors_key(len(times) > 1), *scale_sentences(scope)])
    caption = tr("Mean and standard deviation (SD) in each cycle")
    return Table(caption, head, [row(cycle) for cycle in scope.cycles], key)
