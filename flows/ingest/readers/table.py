"""The table of cells that every format is read into, and what a reader is told about its file."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from trendlink.schemas import limits
from trendlink.schemas.problems import Problem, Refusal
from trendlink.schemas.spelling import folded

ROW = "row"


@dataclass(frozen=True)
class Source:
    """A file, and what the study says about it."""

    name: str
    wanted: Collection[str] = ()  # names that its header is expected to have
    sheet: str | None = None
    encoding: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)  # from a name in the file to that in the study
    positions: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # of a fixed-width file, from 1
    has_strings: bool = False  # of answers, in which a leading space is a blank answer and no padding
    catalog: Path | None = None  # SAS keeps value labels in a file of their own
    header_only: bool = False  # the rows will not be asked for

    def refusal(self, rule: str, fix: str, row: int | None = None) -> Refusal:
        return Refusal(Problem(file=self.name, row=row, rule=rule, fix=fix))

    @cached_property
    def _folded(self) -> frozenset[str]:
        return frozenset(folded(name) for name in (*self.wanted, *self.rename))

    def header_score(self, cells: Iterable[str]) -> tuple[int, int]:
        """How much a row looks like the header: its expected names, or else its different words."""
        names = {folded(cell) for cell in set(cells)}
        expected = len(names & self._folded)
        return expected, 0 if expected else sum(any(map(str.isalpha, name)) for name in names)

    def check_size(self, n_columns: int, n_rows: int = 0) -> None:
        sizes = [
            (n_columns, limits.COLUMNS, "columns"),
            (n_rows, limits.ROWS, "rows"),
            (n_rows * n_columns, limits.CELLS, "cells"),
        ]
        for size, limit, what in sizes:
            if size > limit:
                fix = "Leave out what the study does not use, or split the cycle into several files."
                raise self.refusal(f"it has more than the {limit:,} {what} that a file may have", fix)

    def long_cell(self, row: int) -> Refusal:
        rule = f"a cell is longer than {limits.CELL_LENGTH:,} characters"
        return self.refusal(rule, "Shorten it, or close its quotation mark.", row)


@dataclass(frozen=True)
class Variable:
    """What a statistics package records about a column."""

    label: str = ""
    value_labels: Mapping[str, str] = field(default_factory=dict)  # by code
    missing: Sequence[tuple[float | str, float | str]] = ()  # ranges of codes that are declared missing
    has_system_missing: bool = False  # it is numeric, so that a null is what the package shows as "."


@dataclass(frozen=True)
class CellTable:
    """A file's header, and a way to read its columns."""

    source: Source
    columns: tuple[str, ...]  # the header, tidied; "" where a column has no name
    # Yields the rows in batches: ROW, and each position asked for, under its number, as text or numbers.
    batches: Callable[[Sequence[int]], Iterator[pl.DataFrame]]
    header_row: int | None = None
    variables: Mapping[int, Variable] = field(default_factory=dict)
    encoding: str | None = None  # of a text file
    separator: str = ","  # of a delimited file
    # The cells of all rows that could be taken for the header, where it has to be looked for.
    top_cells: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self.source.check_size(len(self.columns))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The header in the study's names."""
        renamed = {folded(old): new for old, new in self.source.rename.items()}
        return tuple(renamed.get(folded(column), column) for column in self.columns)

    @property
    def possible_names(self) -> frozenset[str]:
        """Every name that `find` could find, whichever row is taken for the header."""
        return self.top_cells.union(self.columns, self.source.rename.values())

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(folded(name), []).append(position)
        return positions

    def find(self, name: str) -> int | None:
        """The position of a column. Letter case counts only between names that the study tells apart."""
        positions = self._positions.get(folded(name), [])
        spellings = [self.names[position] for position in positions]
        if len(positions) < 2:
            return positions[0] if positions else None
        if len(set(spellings)) == len(spellings) and {name, *spellings} <= set(self.source.wanted):
            return positions[spellings.index(name)] if name in spellings else None
        raise self._repeated(name, positions)

    def check_header(self) -> None:
        """Refuse a name that stands twice, which means that files were pasted side by side."""
        seen: dict[str, int] = {}
        for position, name in enumerate(self.names):
            if name and seen.setdefault(name, position) != position:
                raise self._repeated(name, [seen[name], position])

    def _repeated(self, name: str, positions: Sequence[int]) -> Refusal:
        rule = f"the header repeats this name, in columns {positions[0] + 1} and {positions[1] + 1}"
        fix = "Rename or delete one of them."
        if any(self.names[position] != self.columns[position] for position in positions):
            fix = "`rename` gives a column the name of another. Set it only in the cycles that need it."
        return Refusal(Problem(file=self.source.name, row=self.header_row, value=name, rule=rule, fix=fix))

    def read_ahead(self, positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        """The batches, each parsed in a second thread while the caller works on the one before."""
        batches = self.batches(positions)
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, batches, None)
            while (batch := coming.result()) is not None:
                coming = reader.submit(next, batches, None)
                yield batch

    def read(self, positions: Sequence[int]) -> pl.DataFrame:
        return pl.concat(self.batches(positions))
