"""What the readers of binary formats share: batches of rows, and one message for a damaged file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from trendlink.flows.ingest.readers.table import ROW, Source
from trendlink.schemas import limits
from trendlink.schemas.problems import Refusal

BATCH_CELLS = 20_000_000


@contextmanager
def refusing_damage(source: Source, kind: str) -> Iterator[None]:
    """Each library has its own exceptions for a damaged file, and their text can quote its cells."""
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException):
        rule = f"it is cut short, damaged or no {kind} file"
        raise source.refusal(
            rule, "Export or copy it again, or give it the extension of its format."
        ) from None


def in_batches(
    source: Source,
    n_rows: int,
    read: Callable[[Sequence[int], int, int], pl.DataFrame],
    positions: Sequence[int],
) -> Iterator[pl.DataFrame]:
    """`read` takes positions, a first row and a length. Text and numbers pass; other types become text."""
    positions = list(dict.fromkeys(positions))
    length = max(BATCH_CELLS // max(len(positions), 1), 1)
    for start in range(0, max(n_rows, 1), length):
        frame = read(positions, start, length)
        batch = pl.DataFrame(
            [_text_or_numbers(column).alias(str(at)) for at, column in zip(positions, frame, strict=True)]
        )
        batch = batch.with_columns(pl.int_range(start + 1, start + 1 + len(batch)).alias(ROW))
        if texts := [name for name, kind in batch.schema.items() if kind == pl.String]:
            long = batch.filter(pl.any_horizontal(pl.col(texts).str.len_chars() > limits.CELL_LENGTH))
            if len(long):
                raise source.long_cell(long[ROW][0])
        yield batch


def _text_or_numbers(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Boolean:
        return column.cast(pl.Int8)
    if column.dtype not in (pl.Int128, pl.UInt128) and (column.dtype.is_integer() or column.dtype.is_float()):
        return column
    if column.dtype == pl.Object or column.dtype.is_nested() or column.dtype == pl.Binary:
        return pl.Series([None if cell is None else str(cell) for cell in column.to_list()], dtype=pl.String)
    return column.cast(pl.String)
