"""Turns a batch of cells into numbered codes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trendlink.flows.ingest.layout import Placement
from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.table import ROW, CellTable
from trendlink.schemas import limits
from trendlink.schemas.problems import Problem, Refusal
from trendlink.schemas.spelling import SYSTEM_MISSING, code, folded, label

Numbers = NDArray[np.int32]
Located = tuple[Placement, int]  # with the position of its column in the file
_code = lru_cache(maxsize=1024)(code)


@dataclass
class CodeBook:
    """Numbers the items' codes as they are met, and keeps the first place of each."""

    placements: Mapping[str, Sequence[Placement]]  # by form
    blanks: frozenset[str]
    numbers: dict[tuple[str, str | None, bool, str], int] = field(default_factory=dict)  # as CODES' key
    places: list[tuple[str, int, str]] = field(default_factory=list)  # file, row and column
    n_codes: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    # The files in which an item has its `unsure_blank`, and those in which it has an empty cell.
    with_unsure_blank: dict[tuple[str, Placement], None] = field(default_factory=dict)
    with_empty_cell: set[tuple[str, Placement]] = field(default_factory=set)

    def number(self, placement: Placement, text: str, file: str, row: int, column: str) -> int:
        """The number of this cell's code; -1 for a blank."""
        cell = _code(text)
        if not cell:
            self.with_empty_cell.add((file, placement))
        if not cell or (cell in self.blanks and cell not in placement.declared_blanks):
            return -1
        if cell == placement.unsure_blank:
            self.with_unsure_blank[file, placement] = None
        key = (placement.item, placement.form, placement.on_form, cell)
        if key not in self.numbers:
            self.numbers[key] = len(self.places)
            self.places.append((file, row, column))
            self.n_codes[key[:2]] += 1
            if self.n_codes[key[:2]] > limits.CODES:
                rule = f"item {placement.item} has more than {limits.CODES:,} different codes"
                fix = "Check that the item table names the right column and, for a string, the `character`."
                raise Refusal(Problem(file=file, row=row, column=column, rule=rule, fix=fix))
        return self.numbers[key]


def wide_codes(
    batch: pl.DataFrame, table: CellTable, located: Sequence[Located], book: CodeBook
) -> tuple[Numbers, Numbers]:
    """Each response's row in the batch, and its code's number."""
    if not located:
        return np.empty(0, np.int32), np.empty(0, np.int32)
    # One query for all columns: a query for each would cost more than reading the file.
    types = batch.schema
    columns = batch.select(
        _cells(placement, position, types[str(position)], table).alias(str(number))
        for number, (placement, position) in enumerate(located)
    ).get_columns()
    book.with_empty_cell.update(
        (table.source.name, placement)
        for (placement, _), column in zip(located, columns, strict=True)
        if placement.unsure_blank and column.has_nulls()
    )
    # Columns of one type become text together, and only in the cells that are filled.
    is_mixed = len({column.dtype for column in columns}) > 1
    values = pl.concat([column.cast(pl.String) for column in columns] if is_mixed else columns)
    counts = [len(batch) - column.null_count() for column in columns]
    which = np.repeat(np.arange(len(located)), counts)
    index = values.is_not_null().arg_true().to_numpy() - which * len(batch)
    return _numbered(batch, table, located, which, values.drop_nulls().cast(pl.String), index, book)


def long_codes(
    batch: pl.DataFrame, columns: pl.Series, table: CellTable, located: Sequence[Located], book: CodeBook
) -> tuple[Numbers, Numbers]:
    """The same for a long file. `columns` has each row's item, by its `column` in the item table."""
    which = columns.cast(pl.Enum([placement.column for placement, _ in located]), strict=False).to_physical()
    index = which.is_not_null().arg_true()
    if index.is_empty():
        return np.empty(0, np.int32), np.empty(0, np.int32)
    numbers, position = which.gather(index).to_numpy().astype(np.int64), located[0][1]
    values = batch[str(position)].gather(index)
    texts = values.cast(pl.String)
    # Each item decides for itself whether a null or a NaN is a code.
    for word, is_word in ((SYSTEM_MISSING, values.is_null()), ("NAN", texts == "NaN")):
        declares = np.array([word in placement.declared_blanks for placement, _ in located])[numbers]
        if word == SYSTEM_MISSING and _has_system_missing(table, position):
            texts = texts.set(is_word & pl.Series(declares), word)
        elif word == "NAN" and values.dtype.is_float():
            texts = texts.set(is_word.fill_null(False) & pl.Series(~declares), None)
    return _numbered(batch, table, located, numbers, texts.fill_null(""), index.to_numpy(), book)


def long_columns(
    batch: pl.DataFrame, table: CellTable, item_at: int, response_at: int, book: CodeBook, unlisted: set[str]
) -> pl.Series:
    """The item table's `column` for each row of a long file; null for one that it does not use."""
    written = batch[str(item_at)].cast(pl.String).fill_null("")
    exact = {placement.column for placements in book.placements.values() for placement in placements}
    loose = {folded(column): column for column in sorted(exact)}
    columns: dict[str, str | None] = {}
    for text in written.unique():
        name = label(text)
        columns[text] = name if name in exact else loose.get(folded(name))
        if columns[text] is None and code(text) in {"", *book.blanks}:
            answered = cells.tidied(batch[str(response_at)], book.blanks).is_not_null()
            if len(rows := batch[ROW].filter(answered & (written == text))):
                place = {"file": table.source.name, "row": rows[0], "column": table.columns[item_at]}
                raise Refusal(Problem(**place, rule="the response has no item", fix="Name its item."))
        elif columns[text] is None:
            unlisted.add(name)
    return written.replace_strict(columns, return_dtype=pl.String)


def _has_system_missing(table: CellTable, position: int) -> bool:
    return position in table.variables and table.variables[position].has_system_missing


def _cells(placement: Placement, position: int, dtype: pl.DataType, table: CellTable) -> pl.Expr:
    """An item's cells in a wide file. A system-missing value or a NaN is null unless the item declares it."""
    column = pl.col(str(position))
    if placement.character:
        return column.str.slice(placement.character - 1, 1)
    if dtype.is_float() and "NAN" not in placement.declared_blanks:
        column = column.fill_nan(None)
    if SYSTEM_MISSING in placement.declared_blanks and _has_system_missing(table, position):
        column = column.cast(pl.String).fill_null(SYSTEM_MISSING)
    return column


def _numbered(
    batch: pl.DataFrame,
    table: CellTable,
    located: Sequence[Located],
    which: NDArray,
    values: pl.Series,
    index: NDArray,
    book: CodeBook,
) -> tuple[Numbers, Numbers]:
    """Cell k has located[which[k]], values[k] and the row index[k]. Only new pairs pass through Python."""
    if values.is_empty():
        return np.empty(0, np.int32), np.empty(0, np.int32)
    texts, places = cells.distinct(values)
    pairs = places + which * len(texts)
    first = pl.Series(pairs).arg_unique().to_numpy()
    numbers = [
        book.number(located[at][0], text, table.source.name, row, table.columns[located[at][1]])
        for at, text, row in zip(
            which[first], values.gather(first), batch[ROW].gather(index[first]), strict=True
        )
    ]
    by_pair = np.empty(len(located) * len(texts), np.int32)
    by_pair[pairs[first]] = numbers
    codes = by_pair[pairs]
    kept = slice(None) if min(numbers) >= 0 else codes >= 0
    return index[kept].astype(np.int32), codes[kept]
