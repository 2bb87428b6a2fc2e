"""The blocks of a page. A plain string is a paragraph, and only a drawn chart is trusted as markup."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from string import ascii_lowercase

from trendlink.flows.report.charts.drawing import Drawing


@dataclass(frozen=True)
class Cell:
    """A figure in a table."""

    text: str
    aside: str = ""  # an error or an interval, in lighter type
    significant: bool | None = None  # None: not tested
    notes: tuple[str, ...] = ()  # sentences, which become footnotes
    # Its numbers for a spreadsheet, by what they add to the column's name: nothing for the figure itself.
    saved: Mapping[str, float | None] = field(default_factory=dict)
    word: str = ""  # what it amounts to, as that a gap widened


Row = Sequence[Cell | str]  # a string is words, and the first one names the row


@dataclass(frozen=True)
class Table:
    caption: str
    head: Sequence[str]
    rows: Sequence[Row]
    key: str = ""  # the note below it, on how to read it

    @cached_property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row if isinstance(cell, Cell)]

    @cached_property
    def marks(self) -> dict[str, str]:
        """Each footnote's mark: a to z, then aa to zz."""
        notes = dict.fromkeys(note for cell in self.cells for note in cell.notes)
        return {note: ascii_lowercase[k % 26] * (k // 26 + 1) for k, note in enumerate(notes)}

    @cached_property
    def column_notes(self) -> list[list[str]]:
        """For each column, the footnotes that all its cells have. Their marks stand in its head."""
        columns = [[getattr(cell, "notes", ()) for cell in column] for column in zip(*self.rows, strict=True)]
        return [[note for note in own[0] if all(note in notes for notes in own)] for own in columns]


@dataclass(frozen=True)
class Chart:
    title: str
    panels: Sequence[Drawing]  # side by side, as far as there is room
    key: str = ""


@dataclass(frozen=True)
class Exhibit:
    """A chart beside the table of its figures."""

    chart: Chart
    table: Table


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[str | tuple[str, str]]  # a pair is a lead in bold type, and its sentences


@dataclass(frozen=True)
class Quote:
    text: str


@dataclass(frozen=True)
class Folded:
    """Blocks for looking things up, which open on request and print only when they are open."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    in_contents: bool = False  # whether the contents list its parts too


@dataclass(frozen=True)
class Summary:
    """The first screen."""

    chart: Chart | None
    parts: Sequence[Section]


Block = str | Table | Chart | Exhibit | Bullets | Quote | Folded | Section | Summary


def section(title: str, blocks: Iterable[Block]) -> list[Section]:
    """A list with the section, or an empty list where it has no content."""
    content = [block for block in blocks if block not in ("", Bullets([]))]
    return [Section(title, content)] if content else []


def beside(chart: Chart | None, table: Table) -> Block:
    return table if chart is None else Exhibit(chart, table)


def folded(table: Table, beyond: int = 0) -> Block:
    """The table, folded if it has more rows than this."""
    return Folded(table.caption, [table]) if len(table.rows) > beyond else table
