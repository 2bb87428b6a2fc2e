"""What a data file holds, column by column."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from trendlink.flows.draft import layouts
from trendlink.flows.ingest.readers import cells, open_table
from trendlink.flows.ingest.readers.table import CellTable, Source, Variable
from trendlink.schemas.problems import Refusal
from trendlink.schemas.spelling import BLANKS, code, folded, label, natural

MOST_CODES = 40  # a column with more different values is no item
SAMPLE_ROWS = 20_000  # from which a file's layout is guessed


@dataclass(frozen=True)
class ColumnProfile:
    """A column of a wide file, an item of a long one, or one character of a string of answers."""

    name: str
    counts: Counter[str] | None  # of each code; None where there are too many
    variable: Variable
    character: int | None = None

    @property
    def item_name(self) -> str:
        return f"{self.name}_{self.character:02d}" if self.character else self.name


@dataclass(frozen=True, eq=False)
class Profile:
    path: Path
    table: CellTable
    columns: dict[str, ColumnProfile]  # by folded name
    sample: pl.DataFrame  # the first rows, under the numbers of the columns
    long: layouts.LongColumns | None = None
    strings: tuple[str, ...] = ()  # the columns that hold strings of answers
    # The items of a long file, or the characters of strings.
    packed_items: Sequence[ColumnProfile] = field(default_factory=tuple)

    def named(self, *names: str) -> str | None:
        """The file's spelling of the first of these columns that has any value."""
        columns = (self.columns.get(folded(name)) for name in names)
        return next((column.name for column in columns if column and column.counts != Counter()), None)

    def labels(self, *names: str) -> pl.DataFrame:
        """These columns in full, as ids or groups."""
        positions = [self.table.columns.index(name) for name in names]
        frame, variables = self.table.read(positions), self.table.variables
        known = [cells.without_missing(frame[str(at)], variables.get(at)) for at in positions]
        return pl.DataFrame([cells.labels(column, BLANKS) for column in known])

    def sampled(self, name: str) -> pl.Series:
        """A column's first rows, with null for the codes that its file declares missing."""
        position = self.table.columns.index(name)
        return cells.without_missing(self.sample[str(position)], self.table.variables.get(position))

    @property
    def candidates(self) -> list[ColumnProfile]:
        """What could be items."""
        if self.long:
            return list(self.packed_items)
        return [
            *(each for each in self.columns.values() if each.name not in self.strings),
            *self.packed_items,
        ]


def profile(path: Path, encoding: str | None = None) -> Profile:
    table = _opened(path, encoding)
    table.check_header()
    positions = {folded(name): position for position, name in enumerate(table.columns) if name}
    counts: dict[int, Counter[str]] = {position: Counter() for position in positions.values()}
    first_batches, n_rows = [], 0
    for batch in table.batches(list(positions.values())):
        if n_rows < SAMPLE_ROWS:
            first_batches.append(batch.head(SAMPLE_ROWS - n_rows))
        n_rows += len(batch)
        for position in list(counts):
            if not _count(counts[position], batch[str(position)]):
                del counts[position]
    if not n_rows or not positions:
        raise table.source.refusal("it has a header and no persons", "Export it again.")
    columns = {
        name: ColumnProfile(table.columns[at], counts.get(at), table.variables.get(at, Variable()))
        for name, at in positions.items()
    }
    file = Profile(path, table, columns, pl.concat(first_batches, how="vertical_relaxed"))
    few_codes = [column.name for column in columns.values() if column.counts]
    if long := layouts.long_columns(table, few_codes):
        return replace(file, long=long, packed_items=_long_items(table, long))
    strings = [
        column.name
        for column in columns.values()
        if layouts.is_answer_string(column.name, file.sampled(column.name))
    ]
    characters = [each for name in strings for each in _characters(table, name)]
    return replace(file, strings=tuple(strings), packed_items=characters)


def _opened(path: Path, encoding: str | None) -> CellTable:
    source = Source(str(path), encoding=encoding, has_strings=True)
    table = open_table(path, replace(source, has_strings=False))
    if table.encoding is None:
        return table
    has_separator = any(mark in cell for cell in table.top_cells for mark in ",;\t|")
    if not has_separator and (positions := _fixed_width_columns(path, source)):
        return open_table(path, replace(source, positions=positions))
    first = next(table.batches(range(len(table.columns))))
    has_strings = any(layouts.is_answer_string(name, first[str(at)]) for at, name in enumerate(table.columns))
    return open_table(path, source) if has_strings else table


def _fixed_width_columns(path: Path, source: Source) -> dict[str, tuple[int, int]]:
    try:
        lines = open_table(path, replace(source, positions={"line": (1, layouts.LONGEST_LINE)}))
    except Refusal:
        return {}
    return layouts.fixed_width_columns(next(lines.batches([0]))["0"])


def _long_items(table: CellTable, long: layouts.LongColumns) -> list[ColumnProfile]:
    item, response = table.columns.index(long.item), table.columns.index(long.response)
    counts: dict[str, Counter[str]] = {}
    for batch in table.batches([item, response]):
        for (name,), rows in batch.drop_nulls(str(item)).group_by(str(item)):
            _count(counts.setdefault(label(str(name)), Counter()), rows[str(response)])
    variable = table.variables.get(response, Variable())
    return [ColumnProfile(name, counts[name], variable) for name in sorted(counts, key=natural) if name]


def _characters(table: CellTable, name: str) -> list[ColumnProfile]:
    position = table.columns.index(name)
    text = table.read([position])[str(position)].cast(pl.String)
    text = text.filter(cells.tidied(text, BLANKS).is_not_null())
    characters = []
    for place in range(text.str.strip_chars_end().str.len_chars().sort()[-1]):
        counts = Counter[str]()
        # In a string, a point is a mark that someone made, and so a code.
        _count(counts, text.str.slice(place, 1), blanks=())
        characters.append(ColumnProfile(name, counts, Variable(), place + 1))
    return characters


def _count(counts: Counter[str], values: pl.Series, blanks: Sequence[str] = BLANKS) -> bool:
    """Add the values' codes to `counts`, and say whether they are still few."""
    tally = values.drop_nulls().alias("value").value_counts()
    blank_codes = {"", *map(code, blanks)}
    for value, count in tally.head(10 * MOST_CODES).iter_rows():
        if (each := code(str(value))) not in blank_codes:
            counts[each] += count
    return len(counts) <= MOST_CODES
