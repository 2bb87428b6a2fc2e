"""A figure over the cycles with its changes: what they amount to, and their table and chart."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import polars as pl

from irt_core.options.scale import LinkKind
from trendlink.flows.report import cells
from trendlink.flows.report.blocks import Block, Chart, Table, beside
from trendlink.flows.report.charts import rows as row_charts
from trendlink.flows.report.charts.lines import MOST_LINES, Line, Point, axis_of, over_cycles
from trendlink.flows.report.language import stored, tr
from trendlink.flows.report.scope import Pair, Scope, ViewRow, cycles_of

KEYS = ("jurisdiction", "grouping", "group_value", "versus", "statistic")
LEAST_SPAN = 0.3  # of a chart's axis, in SDs: a narrower one would make chance look like a trend


class Move(Enum):
    ROSE = auto()
    FELL = auto()
    SLIGHT = auto()  # significant, and so small that rounding hides its direction
    STEADY = auto()  # not significant
    UNTESTED = auto()
    MISSING = auto()

    @property
    def is_tested(self) -> bool:
        return self not in (Move.UNTESTED, Move.MISSING)


@dataclass(frozen=True)
class Series:
    name: str
    figures: Mapping[str, ViewRow]  # by cycle
    changes: Mapping[Pair, ViewRow]

    @property
    def first(self) -> ViewRow:
        return next(iter(self.figures.values()))

    def value(self, cycle: str) -> float | None:
        return cells.shown(self.figures[cycle], "estimate") if cycle in self.figures else None

    def move(self, pair: Pair) -> Move:
        return move_of(self.changes.get(pair))


def move_of(row: ViewRow | None) -> Move:
    """What a change or a difference amounts to."""
    if row is None or row["estimate"] is None:
        return Move.MISSING
    if (is_significant := cells.significance(row)) is None:
        return Move.UNTESTED
    if not is_significant:
        return Move.STEADY
    return Move.ROSE if row["estimate"] > 0 else Move.FELL if row["estimate"] < 0 else Move.SLIGHT


def series_of(figures: pl.DataFrame, changes: pl.DataFrame, name: Callable[[ViewRow], str]) -> list[Series]:
    """Those of some rows of `estimates`, in their order. `changes` may hold other figures too."""
    keys = list(KEYS)
    moves = changes.join(figures.select(keys), keys, "semi", nulls_equal=True, maintain_order="left")
    by_key = moves.rows_by_key(keys, named=True, include_key=True)
    return [
        Series(
            name(rows[-1]),
            {row["cycle"]: row for row in rows},
            {(row["from_cycle"], row["to_cycle"]): row for row in by_key.get(key, ())},
        )
        for key, rows in figures.rows_by_key(keys, named=True, include_key=True).items()
    ]


@dataclass(frozen=True)
class Panel:
    """Several series, with the cycles and the changes that they show."""

    scope: Scope
    series: Sequence[Series]
    cycles: Sequence[str]

    @classmethod
    def of(cls, scope: Scope, figures: pl.DataFrame, name: Callable[[ViewRow], str]) -> "Panel":
        cycles = cycles_of(figures)
        changes = scope.view("changes").filter(pl.col("to_cycle").is_in(scope.times(cycles)[-1:]))
        return cls(scope, series_of(figures, changes, name) if cycles else [], cycles)

    @property
    def pairs(self) -> list[Pair]:
        pairs = self.scope.pairs(self.cycles)
        return [pair for pair in pairs if any(pair in each.changes for each in self.series)]

    @property
    def latest(self) -> str:
        return self.scope.times(self.cycles)[-1]

    def ranked(self) -> "Panel":
        """From the highest in the latest cycle, with those that lack a figure last."""

        def place(series: Series) -> tuple[bool, float]:
            return series.value(self.latest) is None, -(series.value(self.latest) or 0)

        return replace(self, series=sorted(self.series, key=place))

    def table(self, caption: str, what: str, signed: bool = False) -> Table:
        """A row for each series: its figure in every cycle, and then its changes."""
        pairs = self.pairs
        return Table(
            caption,
            [what, *(cycle_name(self.scope, cycle) for cycle in self.cycles), *map(change_name, pairs)],
            [
                [
                    each.name,
                    *(cells.figure(each.figures.get(cycle), signed) for cycle in self.cycles),
                    *(cells.figure(each.changes.get(pair)) for pair in pairs),
                ]
                for each in self.series
            ],
            cells.errors_key(bool(pairs)),
        )

    @property
    def has_lines(self) -> bool:
        return bool(self.pairs) and len(self.series) <= MOST_LINES

    def exhibit(self, table: Table, label: str, zero: bool = False) -> Block:
        """The table with lines or, where they would be too many or too short, the latest cycle in rows."""
        if self.has_lines:
            chart = self.lines(table.caption, label, zero)
        else:
            chart = self.ranked().rows(table.caption, label, 0 if zero else None)
        return beside(chart, table)

    def lines(self, title: str, label: str, zero: bool = False) -> Chart | None:
        lines = [line_of(each) for each in self.series]
        if not any(line.points for line in lines):
            return None
        axis = axis_of(lines, LEAST_SPAN * self.scope.scale["sd"], zero=zero)
        drawing = over_cycles(lines, self.names, axis, title=label, bridges=list(self.scope.bridges))
        return Chart(title, [drawing], lines_key(lines))

    def rows(self, title: str, label: str, rule: float | None = None) -> Chart | None:
        if all(each.value(self.latest) is None for each in self.series):
            return None
        earlier = self.pairs[0][0] if self.pairs else None
        estimates = [
            replace(estimate_of(each.name, each.figures.get(self.latest)), earlier=each.value(earlier or ""))
            for each in self.series
        ]
        legend = [(row_charts.DOT, stored(self.latest)), (row_charts.BAR, tr("95% interval"))]
        if earlier and any(row.earlier is not None for row in estimates):
            legend.append((row_charts.EARLIER, stored(earlier)))
        return Chart(title, row_charts.intervals(estimates, label, legend, rule))

    @property
    def names(self) -> dict[str, str]:
        return {cycle: stored(cycle) for cycle in self.cycles}


def line_of(series: Series, texts: Mapping[str, str] | None = None) -> Line:
    points = {
        cycle: Point(
            value,
            cells.shown(row, "lower"),
            cells.shown(row, "upper"),
            (texts or {}).get(cycle, ""),
            hollow=row["source"] in (LinkKind.PUBLISHED, LinkKind.CARRIED),
        )
        for cycle, row in series.figures.items()
        if (value := series.value(cycle)) is not None
    }
    return Line(series.name, points)


def lines_key(lines: Sequence[Line]) -> str:
    points = [point for line in lines for point in line.points.values()]
    key = []
    if any(point.lower is not None for point in points):
        key.append(tr("Bars: 95% intervals within a cycle."))
    if any(point.hollow for point in points):
        key.append(tr("Hollow points: figures that were published earlier."))
    if any(point.text.endswith("*") for point in points):
        key.append(tr("* Differs significantly from the latest mean."))
    return " ".join(key)


def estimate_of(name: str, row: ViewRow | None, stressed: bool = False) -> row_charts.Estimate:
    if row is None or row["estimate"] is None:
        return row_charts.Estimate(name, None, text=cells.absence(row))
    value, lower, upper = (cells.shown(row, column) for column in ("estimate", "lower", "upper"))
    return row_charts.Estimate(name, value, lower, upper, cells.written(row, "estimate"), stressed)


def cycle_name(scope: Scope, cycle: str) -> str:
    return tr("{cycle} (bridge)", cycle=stored(cycle)) if cycle in scope.bridges else stored(cycle)


def ends(pair: Pair) -> dict[str, str]:
    """The values of {start} and {end}."""
    return {"start": stored(pair[0]), "end": stored(pair[1])}


def change_name(pair: Pair) -> str:
    return tr("Change since {start}", start=stored(pair[0]))
