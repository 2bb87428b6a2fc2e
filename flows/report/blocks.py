"""The blocks of a page. A plain string is a paragraph, and only a drawn chart is trusted as markup."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase

from matplotlib.figure import Figure


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""  # an error or an interval, in lighter type
    strong: bool = False  # distinguishable from zero
    note: str | None = None  # becomes a footnote


@dataclass(frozen=True)
class Table:
    caption: str
    head: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]  # a string is words, which align left; a Cell is a figure
    key: str = ""  # the note below it, on how to read it

    @cached_property
    def notes(self) -> dict[str, str]:
        """Each footnote's mark: a to z, then aa to zz."""
        texts = dict.fromkeys(c.note for row in self.rows for c in row if isinstance(c, Cell) and c.note)
        return {text: ascii_lowercase[k % 26] * (k // 26 + 1) for k, text in enumerate(texts)}

    @property
    def has_strong(self) -> bool:
        return any(isinstance(cell, Cell) and cell.strong for row in self.rows for cell in row)


@dataclass(frozen=True)
class CaptionedChart:
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Exhibit:
    """Charts, and the table of their figures."""

    charts: Sequence[CaptionedChart]
    table: Table


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[str]


@dataclass(frozen=True)
class Quote:
    text: str


@dataclass(frozen=True)
class SmallPrint:
    """Small print."""

    text: str


@dataclass(frozen=True)
class Folded:
    """A table for looking things up, which opens on request and prints only when it is open."""

    table: Table


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    in_contents: bool = False  # whether the contents list its parts too
    labels_parts: bool = False  # whether its parts repeat its title, for a reader who lands in the middle


Block = str | Table | Exhibit | Bullets | Quote | SmallPrint | Folded | Section


def section(title: str, blocks: Iterable[Block]) -> list[Section]:
    """A list with the section, or an empty list where it has no content."""
    content = list(blocks)
    return [Section(title, content)] if content else []
