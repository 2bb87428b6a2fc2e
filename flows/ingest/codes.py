"""Turns a batch of cells into numbered codes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.table import ROW, CellTable
from trendlink.schemas import limits
from trendlink.schemas.items import Item
from trendlink.schemas.problems import Problem, Refusal
from trendlink.schemas.spelling import code, folded, label

Numbers = NDArray[np.int32]
_code = lru_cache(maxsize=1024)(code)


@dataclass
class CodeBook:
    """Numbers each item's codes as they are met, and keeps the first place of each."""

    items: Mapping[str, Item]
    blanks: frozenset[str]
    numbers: dict[tuple[str, str], int] = field(default_factory=dict)
    places: list[tuple[str, int, str]] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)
    blanks_met: set[tuple[str, str]] = field(default_factory=set)

    def number(self, item: str, text: str, file: str, row: int, column: str) -> int:
        """The number of this cell's code; -1 for a blank."""
        key = (item, _code(text))
        if not key[1] or key[1] in self.blanks:
            self.blanks_met.add(key)
            return -1
        if key not in self.numbers:
            self.numbers[key] = len(self.places)
            self.places.append((file, row, column))
            self.sizes[item] = self.sizes.get(item, 0) + 1
            if self.sizes[item] > limits.CODES:
                rule = f"item {item} has more than {limits.CODES:,} different codes"
                fix = "Check that the item table names the right column."
                raise Refusal(Problem(file=file, row=row, column=column, rule=rule, fix=fix))
        return self.numbers[key]


def wide_codes(
    batch: pl.DataFrame, table: CellTable, columns: Mapping[str, int], book: CodeBook
) -> tuple[Numbers, Numbers]:
    """Each response's row in the batch, and its code's number."""
    # One query for all columns: a query for each would cost more than reading the file.
    own = [pl.col(str(position)).alias(str(number)) for number, position in enumerate(columns.values())]
    lists = (
        batch.select(own)
        .select(
            pl.all().drop_nulls().cast(pl.String).implode(),
            pl.all().is_not_null().arg_true().implode().name.prefix("at"),
        )
        .get_columns()
    )
    values, index = pl.concat(lists[: len(own)]), pl.concat(lists[len(own) :])
    counts = index.list.len().to_numpy()
    book.blanks_met.update(
        (item, "") for item, count in zip(columns, counts, strict=True) if count < len(batch)
    )
    items = np.repeat(np.arange(len(own)), counts)
    values, index = values.explode(empty_as_null=False), index.explode(empty_as_null=False)
    return _numbered(batch, table, list(columns.items()), items, values, index.to_numpy(), book)


def long_codes(
    batch: pl.DataFrame, names: pl.Series, table: CellTable, position: int, book: CodeBook
) -> tuple[Numbers, Numbers]:
    """The same for a long file, whose rows' items are `names`."""
    index = names.is_not_null().arg_true()
    items = names.gather(index).cast(pl.Enum(list(book.items))).to_physical().to_numpy().astype(np.int64)
    values = batch[str(position)].gather(index).cast(pl.String).fill_null("")
    return _numbered(
        batch, table, [(item, position) for item in book.items], items, values, index.to_numpy(), book
    )


def _numbered(
    batch: pl.DataFrame,
    table: CellTable,
    columns: Sequence[tuple[str, int]],
    items: NDArray,
    values: pl.Series,
    index: NDArray,
    book: CodeBook,
) -> tuple[Numbers, Numbers]:
    """Cell k has columns[items[k]], values[k] and the row index[k]. Only new pairs pass through Python."""
    if values.is_empty():
        return np.empty(0, np.int32), np.empty(0, np.int32)
    texts = values.unique()
    pairs = values.cast(pl.Enum(texts)).to_physical().to_numpy() + items * len(texts)
    first = pl.Series(pairs).arg_unique().to_numpy()
    numbers = [
        book.number(columns[at][0], text, table.source.name, row, table.columns[columns[at][1]])
        for at, text, row in zip(
            items[first], values.gather(first), batch[ROW].gather(index[first]), strict=True
        )
    ]
    by_pair = np.empty(len(columns) * len(texts), np.int32)
    by_pair[pairs[first]] = numbers
    codes = by_pair[pairs]
    kept = slice(None) if min(numbers) >= 0 else codes >= 0
    return index[kept].astype(np.int32), codes[kept]


def item_names(
    batch: pl.DataFrame, table: CellTable, at: int, response: int, book: CodeBook, unlisted: set[str]
) -> pl.Series:
    """The item of each row of a long file; null for one that the item table does not use."""
    written = batch[str(at)].cast(pl.String).fill_null("")
    exact = {row.column: item for item, row in book.items.items()}
    loose = {folded(column): item for column, item in exact.items()}
    names: dict[str, str | None] = {}
    for text in written.unique():
        names[text] = exact.get(label(text), loose.get(folded(label(text))))
        if names[text] is None and code(text) in {"", *book.blanks}:
            answered = cells.tidied(batch[str(response)], book.blanks).is_not_null()
            if len(rows := batch[ROW].filter(answered & (written == text))):
                place = {"file": table.source.name, "row": rows[0], "column": table.columns[at]}
                raise Refusal(Problem(**place, rule="the response has no item", fix="Name its item."))
        elif names[text] is None:
            unlisted.add(label(text))
    return written.replace_strict(names, return_dtype=pl.String)
