"""The groups of each grouping, and the gaps between them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from trendlink.flows.report import cells, gaps
from trendlink.flows.report.blocks import Block, Row, Section, Table, folded, section
from trendlink.flows.report.charts import lines
from trendlink.flows.report.distribution import statistic_names
from trendlink.flows.report.gaps import Gap, GapMove
from trendlink.flows.report.language import listed, noop, ntr, quoted, sentence, stored, tr
from trendlink.flows.report.scope import IS_GAP, Pair, Scope, Views, cycles_of
from trendlink.flows.report.series import Move, Panel, Series, cycle_name, move_of
from trendlink.schemas.published import ALL

_CODE = re.compile(r"[-\d./]+")


def group_names(views: Views, grouping: str) -> dict[str, str]:
    """Each group's latest label, unless two groups would then have one name."""
    rows = views["estimates"].filter(grouping=grouping).sort("cycle_order", maintain_order=True)
    labels = dict(
        rows.select("group_value", "group_label")
        .drop_nulls()
        .unique(keep="last", maintain_order=True)
        .iter_rows()
    )
    labels = labels if len(set(labels.values())) == len(labels) else {}
    codes = pl.concat([rows["group_value"], rows["versus"]]).drop_nulls().unique(maintain_order=True)
    return {code: group_name(grouping, labels.get(code, code)) for code in codes}


def group_name(grouping: str, label: str) -> str:
    """A bare code such as 1 would read as a figure."""
    return stored(f"{grouping} {label}" if _CODE.fullmatch(label) else label)


def without_labels(views: Views) -> list[str]:
    """The groupings that have only numbers to name their groups by."""
    groups = views["estimates"].select("grouping", name=pl.coalesce("group_label", "group_value"))
    codes = groups.group_by("grouping", maintain_order=True).agg(
        pl.col("name").str.contains(r"^-?\d+$").all()
    )
    return codes.filter("name")["grouping"].to_list()


@dataclass(frozen=True)
class Grouping:
    name: str
    rows: pl.DataFrame  # of `estimates`
    labels: dict[str, str]
    means: Panel
    gaps: Sequence[Gap]  # between the means

    @property
    def pairs(self) -> list[Pair]:
        return self.means.pairs

    def has_figures(self, *cycles: str) -> bool:
        return any(each.value(cycle) is not None for each in self.means.series for cycle in cycles)

    def why_empty(self) -> str | None:
        """What stands in place of its tables if they would have no figure."""
        if self.has_figures(*self.means.cycles):
            return None
        reasons = self.rows["reason"].drop_nulls().head(1)
        return " ".join([tr("No mean of these groups can be shown."), *map(sentence, reasons)])


def groupings(scope: Scope) -> Iterator[Grouping]:
    """In the scope of one population, each gap has its latest leader first."""
    for rows in scope.view("estimates").filter(pl.col("grouping") != ALL).partition_by("grouping"):
        if len(cycles_of(rows.filter(~IS_GAP, statistic="mean"))):
            yield _grouping(scope, rows)


def _grouping(scope: Scope, rows: pl.DataFrame) -> Grouping:
    labels = group_names(scope.views, rows["grouping"][0])
    every = Panel.of(scope, rows.filter(statistic="mean"), lambda row: labels[row["group_value"]])
    between = [
        Gap(each.name, labels[each.first["versus"]], each) for each in every.series if each.first["versus"]
    ]
    if scope.jurisdiction is not None:
        between = [gap.leader_first(every.latest) for gap in between]
    means = replace(every, series=[each for each in every.series if each.first["versus"] is None])
    return Grouping(stored(rows["grouping"][0]), rows, labels, means, between)


def moves_in_words(groups: Sequence[Series], pair: Pair) -> Iterator[str]:
    moves, start = [each.move(pair) for each in groups], stored(pair[0])
    rose, fell = (
        listed([quoted(each.name) for each, move in zip(groups, moves, strict=True) if move is way], 3)
        for way in (Move.ROSE, Move.FELL)
    )
    if rose and fell:
        yield tr(
            "Since {start} the mean has risen for {some} and fallen for {others}.",
            start=start,
            some=rose,
            others=fell,
        )
    elif rose:
        yield tr("Since {start} the mean has risen for {groups}.", start=start, groups=rose)
    elif fell:
        yield tr("Since {start} the mean has fallen for {groups}.", start=start, groups=fell)
    elif set(moves) == {Move.STEADY}:
        yield tr("No group's mean has changed significantly since {start}.", start=start)
    elif Move.STEADY in moves and Move.SLIGHT not in moves:
        yield tr("No group's mean that can be tested has changed significantly since {start}.", start=start)
    elif Move.SLIGHT not in moves:
        yield tr("No group's change since {start} can be tested.", start=start)


def sections(scope: Scope) -> Iterator[Section]:
    for grouping in groupings(scope):
        yield from section(tr("Groups by {grouping}", grouping=grouping.name), _blocks(scope, grouping))


def _blocks(scope: Scope, grouping: Grouping) -> Iterator[Block]:
    if empty := grouping.why_empty():
        yield empty
        return
    means, between, name = grouping.means, grouping.gaps, grouping.name
    if len(between) > lines.MOST_LINES or not means.pairs:  # as their chart has them
        between = sorted(between, key=lambda gap: -(gap.series.value(means.latest) or 0))
    yield means.exhibit(means.table(tr("Mean by {grouping}", grouping=name), tr("Group")), tr("Mean"))
    in_full = len(between) <= max(gaps.MOST_GAPS, len(means.series))
    yield " ".join(gaps.moves_in_words(between, grouping.pairs, 3))
    if between and in_full:
        panel = replace(means, series=[replace(gap.series, name=gap.name) for gap in between])
        table = gap_table(
            panel, between, tr("Gaps between the means by {grouping}", grouping=name), tr("Lead of")
        )
        yield panel.exhibit(table, tr("Lead in points"), zero=True)
    elif between:
        yield ntr(
            "There is {n} gap between these groups, too many to list. The export holds them all.",
            "There are {n} gaps between these groups, too many to list. The export holds them all.",
            len(between),
        )
        yield folded(_standings(grouping))
    yield folded(_all_statistics(scope, grouping, grouping.rows.filter(~IS_GAP)))
    if in_full and (others := grouping.rows.filter(IS_GAP))["statistic"].ne("mean").any():
        yield folded(_all_statistics(scope, grouping, others))


def gap_table(panel: Panel, between: Sequence[Gap], caption: str, what: str) -> Table:
    """The panel's table, in which each significant change of a gap also has its word."""
    table, rows = panel.table(caption, what, signed=True), list[Row]()
    for gap, row in zip(between, table.rows, strict=True):
        kept = len(row) - len(panel.pairs)
        changes = [
            replace(cell, word=tr(gap.move(pair).value)) if gap.move(pair) in gaps.CHANGED else cell
            for pair, cell in zip(panel.pairs, row[kept:], strict=True)
            if isinstance(cell, cells.Cell)
        ]
        rows.append([*row[:kept], *changes])
    key = [table.key]
    if any((each.value(cycle) or 0) < 0 for each in panel.series for cycle in panel.cycles):
        key.insert(0, tr("A negative lead means that the second group was ahead."))
    if any(gap.move(pair) is GapMove.SHIFTED for gap in between for pair in panel.pairs):
        key.append(
            tr("Shifted: the change is significant, but the data cannot tell whether the sign has changed.")
        )
    return replace(table, rows=rows, key=" ".join(key))


def _standings(grouping: Grouping) -> Table:
    means, outcomes = grouping.means.ranked(), Counter[tuple[str, int]]()
    for gap in grouping.gaps:
        if (move := move_of(gap.series.figures.get(means.latest))).is_tested:
            side = int(move is Move.ROSE)  # the leader is first
            outcomes.update([(gap.one, side), (gap.other, -side)])
    rows: list[Row] = [
        [
            each.name,
            cells.figure(each.figures.get(means.latest)),
            *(
                cells.count(None if each.value(means.latest) is None else outcomes[each.name, side])
                for side in (1, 0, -1)
            ),
        ]
        for each in means.series
    ]
    return Table(
        tr("How each group compares with the others in {cycle}", cycle=stored(means.latest)),
        [
            tr("Group"),
            tr("Mean"),
            tr("Significantly above"),
            tr("Not significantly different"),
            tr("Significantly below"),
        ],
        rows,
        " ".join([tr("The last three columns count other groups."), cells.errors_key(False)]),
    )


def _all_statistics(scope: Scope, grouping: Grouping, rows: pl.DataFrame) -> Table:
    names, is_gap, labels = statistic_names(rows), rows["versus"][0] is not None, grouping.labels
    shown = [name for name in names if not name.startswith("share_at_or_above")]
    rows = rows.filter(pl.col("cycle").is_in(grouping.means.cycles))
    body: list[Row] = []
    for (value, versus), own in rows.rows_by_key(
        ["group_value", "versus"], named=True, include_key=True
    ).items():
        name = tr("{one} over {other}", one=labels[value], other=labels[versus]) if is_gap else labels[value]
        for cycle in grouping.means.cycles:
            if figures := {row["statistic"]: row for row in own if row["cycle"] == cycle}:
                persons = [] if is_gap else [cells.count(next(iter(figures.values()))["n_persons"])]
                statistics = (cells.figure(figures.get(statistic), is_gap) for statistic in shown)
                body.append([name, cycle_name(scope, cycle), *persons, *statistics])
    caption = noop("All gaps by {grouping}") if is_gap else noop("All figures by {grouping}")
    return Table(
        tr(caption, grouping=grouping.name),
        ([tr("Lead of"), tr("Cycle")] if is_gap else [tr("Group"), tr("Cycle"), tr("Persons")])
        + [f"{names[name]}, %" if name.startswith("share") else names[name] for name in shown],
        body,
        cells.errors_key(False),
    )
