"""What reading a cycle noticed, short of a fault."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from trendlink.schemas.problems import some

MANY_EMPTY = 0.1  # the share of persons with an empty cell from which a column gets a note


class Note(NamedTuple):
    """Its message can quote a file's names, and never a person's row."""

    code: str
    message: str  # whole sentences
    column: str | None = None
    n: int | None = None  # how many persons it concerns

    def __str__(self) -> str:
        return self.message


def blank_notes(column: str, values: pl.Series, blank_texts: pl.Series | None) -> Iterator[Note]:
    """Count the persons without a value. `blank_texts` has the text, such as NA, that was taken for none."""
    n_persons, n_empty = len(values), values.null_count()
    if blank_texts is not None and (n := blank_texts.count()):
        n_empty -= n
        message = (
            f"{n:,} of {n_persons:,} persons have {some(blank_texts.drop_nulls().unique().sort())} in the "
            f'column "{column}", which is taken for a blank. If it is a value, leave it out of `blanks`.'
        )
        yield Note("text_as_blank", message, column, n)
    if n_empty == n_persons:
        yield Note("empty_column", f'The column "{column}" is empty for every person.', column, n_empty)
    elif n_empty >= MANY_EMPTY * n_persons:
        message = f'{n_empty:,} of {n_persons:,} persons have no value in the column "{column}".'
        yield Note("empty_cells", message, column, n_empty)
