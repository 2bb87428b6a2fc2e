"""What a data file holds, column by column."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from trendlink.flows.ingest.readers import cells, open_table
from trendlink.flows.ingest.readers.table import CellTable, Source, Variable
from trendlink.schemas.spelling import BLANKS, code, folded, label

MOST_CODES = 40  # a column with more different values is no item
LONG_ITEMS = ("item", "item_id", "itemid", "item_name", "variable")
LONG_RESPONSES = ("response", "resp", "value", "score", "answer", "code")


@dataclass(frozen=True)
class Column:
    """A column of a wide file, or an item of a long one."""

    name: str
    counts: Counter[str] | None  # of each code; None where there are too many
    variable: Variable


@dataclass(frozen=True)
class Profile:
    path: Path
    table: CellTable
    columns: dict[str, Column]  # by folded name
    long: tuple[str, str] | None  # the columns of the item and of the response
    long_items: tuple[Column, ...]

    def named(self, *names: str) -> str | None:
        """The file's own spelling of the first of these columns that has any value."""
        found = (self.columns.get(folded(name)) for name in names)
        return next((column.name for column in found if column and column.counts != Counter()), None)

    def labels(self, *names: str) -> pl.DataFrame:
        positions = [self.table.columns.index(name) for name in names]
        frame, variables = self.table.read(positions), self.table.variables
        known = [cells.without_missing(frame[str(at)], variables.get(at)) for at in positions]
        return pl.DataFrame([cells.labels(column, BLANKS) for column in known])


def profile(path: Path) -> Profile:
    table = open_table(path, Source(str(path)))
    table.check_header()
    at = {folded(name): position for position, name in enumerate(table.columns) if name}
    item = next((at[name] for name in LONG_ITEMS if name in at), None)
    response = next((at[name] for name in LONG_RESPONSES if name in at), None)
    counts: dict[int, Counter[str]] = {position: Counter() for position in at.values()}
    by_item: dict[str, Counter[str]] = {}
    n_rows = 0
    for batch in table.batches(list(at.values())):
        n_rows += len(batch)
        for position in list(counts):
            if not _add(counts[position], batch[str(position)]):
                del counts[position]
        if item is not None and response is not None:
            for (name,), rows in batch.drop_nulls(str(item)).group_by(str(item)):
                _add(by_item.setdefault(label(str(name)), Counter()), rows[str(response)])
    if not n_rows:
        raise table.source.refusal("it has a header and no persons", "Export it again.")

    def column(name: str, codes: Counter[str] | None, position: int) -> Column:
        return Column(name, codes, table.variables.get(position, Variable()))

    columns = {name: column(table.columns[place], counts.get(place), place) for name, place in at.items()}
    if item is None or response is None:
        return Profile(path, table, columns, None, ())
    items = tuple(column(name, by_item[name], response) for name in sorted(by_item) if name)
    return Profile(path, table, columns, (table.columns[item], table.columns[response]), items)


def _add(counts: Counter[str], values: pl.Series) -> bool:
    """Count the values' codes, and say whether they are still few."""
    tally = values.drop_nulls().alias("value").value_counts()
    blanks = {"", *map(code, BLANKS)}
    for value, count in tally.head(10 * MOST_CODES).iter_rows():
        if (each := code(str(value))) not in blanks:
            counts[each] += count
    return len(counts) <= MOST_CODES
