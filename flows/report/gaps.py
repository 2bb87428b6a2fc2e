"""Gaps between groups, and whether they widened, narrowed or changed sign."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from trendlink.flows.report import cells
from trendlink.flows.report.language import noop, ntr, number, quoted, stored, tr
from trendlink.flows.report.scope import Pair, ViewRow
from trendlink.flows.report.series import Move, Series, move_of

MOST_GAPS = 45  # that are named: every pair of ten groups. Sixty groups have 1,770


class GapMove(Enum):
    """The values are the words of a table."""

    WIDENED = noop("widened")
    NARROWED = noop("narrowed")
    REVERSED = noop("changed sign")
    SHIFTED = noop("shifted")  # significantly, and between two values of which one may well be 0
    STEADY = noop("no significant change")
    UNTESTED = noop("not tested")


CHANGED = (GapMove.WIDENED, GapMove.NARROWED, GapMove.REVERSED, GapMove.SHIFTED)
_SENTENCES = {
    GapMove.WIDENED: noop("The gap between {one} and {other} has widened since {start}."),
    GapMove.NARROWED: noop("The gap between {one} and {other} has narrowed since {start}."),
    GapMove.REVERSED: noop("The gap between {one} and {other} has changed sign since {start}."),
    GapMove.SHIFTED: noop("The gap between {one} and {other} has shifted since {start}."),
    GapMove.STEADY: noop("The gap between {one} and {other} has not changed significantly since {start}."),
    GapMove.UNTESTED: noop(
        "Whether the gap between {one} and {other} has changed since {start} cannot be tested."
    ),
}


# After a sentence that has named the groups.
_SEQUELS = {
    GapMove.WIDENED: noop("That gap has widened since {start}."),
    GapMove.NARROWED: noop("That gap has narrowed since {start}."),
    GapMove.REVERSED: noop("That gap has changed sign since {start}."),
    GapMove.STEADY: noop("Their gap has not changed significantly since {start}."),
}


@dataclass(frozen=True)
class Gap:
    """`series` is one group's figure less the other's."""

    one: str
    other: str
    series: Series

    def turned(self) -> "Gap":
        figures = {cycle: _negated(row) for cycle, row in self.series.figures.items()}
        changes = {pair: _negated(row) for pair, row in self.series.changes.items()}
        return Gap(self.other, self.one, replace(self.series, figures=figures, changes=changes))

    def leader_first(self, cycle: str) -> "Gap":
        return self.turned() if (self.series.value(cycle) or 0) < 0 else self

    @property
    def name(self) -> str:
        return tr("{one} over {other}", one=self.one, other=self.other)

    @property
    def groups(self) -> dict[str, str]:
        """The values of {one} and {other}."""
        return {"one": quoted(self.one), "other": quoted(self.other)}

    def move(self, pair: Pair) -> GapMove:
        """Only a significant change counts. A change of sign also needs both gaps to be significant."""
        change, (before, now) = self.series.move(pair), map(self.series.value, pair)
        if not change.is_tested or before is None or now is None:
            return GapMove.UNTESTED
        if change is Move.STEADY:
            return GapMove.STEADY
        if before * now < 0:
            are_significant = all(cells.significance(self.series.figures[cycle]) for cycle in pair)
            return GapMove.REVERSED if are_significant else GapMove.SHIFTED
        if change is Move.SLIGHT or before == now == 0:
            return GapMove.SHIFTED
        return GapMove.WIDENED if (change is Move.ROSE) == (before + now > 0) else GapMove.NARROWED

    def move_in_words(self, pair: Pair, start: str, is_named: bool = False) -> str:
        move, change = self.move(pair), self.series.move(pair)
        if is_named and move in _SEQUELS:
            return tr(_SEQUELS[move], start=start)
        if move is GapMove.SHIFTED and change is not Move.SLIGHT:
            gained = self if change is Move.ROSE else self.turned()
            text = noop("The gap between {one} and {other} has shifted in favour of {one} since {start}.")
            return tr(text, **gained.groups, start=start)
        return tr(_SENTENCES[move], **self.groups, start=start)


def _negated(row: ViewRow) -> ViewRow:
    opposites = {"estimate": row["estimate"], "lower": row["upper"], "upper": row["lower"]}
    return {**row, **{name: None if value is None else -value for name, value in opposites.items()}}


def moves_in_words(
    gaps: Sequence[Gap], pairs: Sequence[Pair], most: int, is_named: bool = False
) -> Iterator[str]:
    """For each pair of cycles the `most` largest changes by name, and what is known of the other gaps."""
    starts = {pair: stored(pair[0]) for pair in pairs}
    if len(pairs) == 2 and all(gap.move(pair) is GapMove.STEADY for gap in gaps for pair in pairs):
        starts = {pairs[0]: tr("{one} or {other}", one=starts[pairs[0]], other=starts[pairs[1]])}
    for k, (pair, start) in enumerate(starts.items()):
        if len(gaps) == 1:
            yield gaps[0].move_in_words(pair, start, is_named or k > 0)
        elif gaps:
            yield from _of_several(gaps, pair, start, most)


def _of_several(gaps: Sequence[Gap], pair: Pair, start: str, most: int) -> Iterator[str]:
    changed = [gap for gap in gaps if gap.move(pair) in CHANGED]
    changed.sort(key=lambda gap: -abs(gap.series.changes[pair]["estimate"]))
    untested = sum(gap.move(pair) is GapMove.UNTESTED for gap in gaps)
    if changed and len(gaps) > MOST_GAPS:
        yield tr(
            "Of {total} gaps that can be tested, {changed} changed significantly since {start}; chance alone "
            "would give about one in twenty.",
            total=number(len(gaps) - untested),
            changed=number(len(changed)),
            start=start,
        )
    elif changed:
        yield from (gap.move_in_words(pair, start) for gap in changed[:most])
        if (more := len(changed) - most) > 0:
            yield ntr(
                "{n} more gap has changed significantly.", "{n} more gaps have changed significantly.", more
            )
    elif untested == len(gaps):
        yield tr("No gap's change since {start} can be tested.", start=start)
    elif untested:
        yield tr("No gap that can be tested has changed significantly since {start}.", start=start)
    else:
        yield tr("No gap has changed significantly since {start}.", start=start)


def size_in_words(gaps: Sequence[Gap], cycle: str) -> Iterator[str]:
    """The largest significant gap of a cycle, or that there is none. Gaps have their leader first."""
    moves = [move_of(gap.series.figures.get(cycle)) for gap in gaps]
    if leads := [gap for gap, move in zip(gaps, moves, strict=True) if move is Move.ROSE]:
        gap = max(leads, key=lambda gap: gap.series.value(cycle) or 0)
        size = cells.points(gap.series.figures[cycle])
        text = noop("In {cycle} the mean of {one} was {points} above that of {other}.")
        yield tr(text, cycle=stored(cycle), points=size, **gap.groups)
    elif moves == [Move.STEADY]:
        yield tr(
            "In {cycle}, {one} and {other} did not differ significantly.",
            cycle=stored(cycle),
            **gaps[0].groups,
        )
    elif moves and set(moves) == {Move.STEADY}:
        yield tr("In {cycle} no gap was significant.", cycle=stored(cycle))
