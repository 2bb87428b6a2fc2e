"""Columns that hold a string of answers, in which one character too many or too few shifts all the rest."""

from collections.abc import Collection

import polars as pl

from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.table import ROW, CellTable
from trendlink.schemas.problems import Problem, Refusal
from trendlink.schemas.spelling import EXPONENT

_AS_TEXT = "Export the column again as text, with every character."


def aligned_strings(
    batch: pl.DataFrame, table: CellTable, position: int, n_answers: int, blanks: Collection[str]
) -> pl.Series:
    """The column as text, for persons of one form. `n_answers` is the last `character` that it has."""
    column = batch[str(position)]

    def refuse(is_faulty: pl.Series, rule: str, fix: str) -> None:
        if len(at := is_faulty.arg_true()):
            place = {"file": table.source.name, "row": batch[ROW][at[0]], "column": table.columns[position]}
            raise Refusal(Problem(**place, value=str(column[at[0]]), rule=rule, fix=fix, others=len(at) - 1))

    if column.dtype.is_float():
        column = column.fill_nan(None)
        refuse(column.abs() >= 1e15, "the answers were rounded, as a number", _AS_TEXT)
        column = column.cast(pl.Int64)
    text = column.cast(pl.String)
    tidy = cells.tidied(text, blanks)
    # A lone NA is a missing string, unless the string is that short. A lone point is the first answer.
    n_marks = text.str.strip_chars().str.len_chars().fill_null(0)
    text = text.set(tidy.is_null() & (n_marks != 1) & (n_marks < max(n_answers, 1)), None)
    if text.null_count() == len(text):
        return text
    refuse(tidy.str.contains(f"^{EXPONENT}$"), "the answers were rounded, as a number", _AS_TEXT)

    # Spaces before every string are padding where the answers would otherwise not fit.
    lengths = text.str.strip_chars_end().str.len_chars().cast(pl.Int64)
    indent = (text.str.len_chars() - text.str.strip_chars_start().str.len_chars()).drop_nulls().sort()[0]
    if (padding := min(indent, lengths.drop_nulls().sort()[-1] - n_answers)) > 0:
        text, lengths = text.str.slice(padding), lengths - padding

    usual = max(lengths.drop_nulls().mode().sort()[-1], n_answers)
    refuse(
        lengths > usual,
        f"the string is longer than its {usual} answers",
        "Remove what shifts the answers, or list the further ones in the item table.",
    )
    # Taken for a number, a string of scores loses its leading zeros.
    is_short = text.str.len_chars() < n_answers
    is_number = text.str.contains("^(0|[1-9][0-9]*)$")
    if is_short.any() and is_number.all() and text.str.contains("0", literal=True).any():
        refuse(is_short, f"it has fewer than {n_answers} answers, and may have lost leading zeros", _AS_TEXT)
    return text
