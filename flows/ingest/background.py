"""A cycle's background columns, as numbers and categories with their labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from irt_core._base.arrays import IntArray
from trendlink.flows.ingest.columns import FileColumn, person_places, person_values, read_columns
from trendlink.flows.ingest.notes import Note, blank_notes
from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.stored import RawCycle
from trendlink.schemas import limits
from trendlink.schemas.problems import Problem, Problems, Refusal, some
from trendlink.schemas.spelling import ERROR_CELL, code, folded, natural
from trendlink.schemas.study import Cycle

MOST_WHOLE_VALUES = 12  # of a column of numbers that counts as categories
# The programmes write a missing index as 9997, 9999 or the like. Such a code is taken for a blank where it is
# this many times as large as any other value: as a number it would hide the column's relation to ability.
MISSING_CODE, MISSING_CODE_RATIO = r"^-?9+[5-9]$", 5


@dataclass(frozen=True, eq=False)
class BackgroundColumns:
    columns: pl.DataFrame  # one row for each stored person; Float64 for a number, Enum for categories
    value_labels: dict[str, dict[str, str]]  # by column and value
    variable_labels: dict[str, str]
    notes: tuple[Note, ...]


def read_background(cycle: Cycle, stored: RawCycle) -> BackgroundColumns:
    """The columns that `background` names, but those of `conditioning`, which are stored with the persons."""
    direct = {folded(name) for name in (*cycle.conditioning.numbers, *cycle.conditioning.categories)}
    responses = set() if cycle.long else {folded(name) for name in stored.codes["column"].unique()}
    stated = {folded(name): labels for name, labels in cycle.labels.items()}
    columns, value_labels, variable_labels, notes, problems = [], {}, {}, list[Note](), Problems()
    for name, parts in read_columns(cycle, stored, cycle.background, "`background`").items():
        if folded(name) in direct:
            continue
        variables = [part.variable for part in reversed(parts) if part.variable]
        labels = {value: text for variable in variables for value, text in variable.value_labels.items()}
        labels |= {code(value): text for value, text in stated.get(folded(name), {}).items()}
        with problems.gathering():
            if folded(parts[0].header) in responses:
                rule, fix = (
                    "it holds an item's responses, which would count twice",
                    "Remove it from `background`.",
                )
                raise Refusal(Problem(file=parts[0].file, column=parts[0].header, rule=rule, fix=fix))
            column = _typed(cycle, parts, labels, len(stored.persons), notes).alias(name)
            columns.append(column)
            if column.dtype == pl.Enum:
                values = column.drop_nulls().unique().sort()
                value_labels[name] = {value: labels[code(value)] for value in values if code(value) in labels}
            if described := [variable.label for variable in variables if variable.label]:
                variable_labels[name] = described[-1]
    problems.refuse_any()
    return BackgroundColumns(pl.DataFrame(columns), value_labels, variable_labels, tuple(notes))


def _typed(
    cycle: Cycle, parts: Sequence[FileColumn], labelled: Collection[str], n_persons: int, notes: list[Note]
) -> pl.Series:
    """Categories if the column is text, has value labels or has few whole values; else numbers."""
    texts = [cells.labels(part.distinct, cycle.blanks) for part in parts]
    for part, text in zip(parts, texts, strict=True):
        is_error = text.str.contains(f"^(?:{ERROR_CELL})$")
        part.refuse(is_error, "a formula has left no value here", "Correct the cell, or empty it.")
    numbers = [cells.numbers(part.distinct, cycle.blanks, cycle.decimal)[0] for part in parts]
    values = (
        pl.DataFrame({"text": pl.concat(texts), "number": pl.concat(numbers)}).drop_nulls("text").unique()
    )
    words = values.filter(~pl.col("number").is_finite().fill_null(False))["text"]
    values = values.filter(pl.col("number").is_finite())
    is_whole = (values["number"] % 1 == 0).all()
    # An index often has labels for its missing codes alone.
    n_unlabelled = sum(code(text) not in labelled for text in values["text"]) if labelled else len(values)
    is_index = n_unlabelled > MOST_WHOLE_VALUES and not is_whole
    if is_index and len(words):
        for part, text in zip(parts, texts, strict=True):
            fix = "Correct the cell or, if it stands for no value, list it under `blanks`."
            part.refuse(text.is_in(words.implode()), "the column's other cells hold numbers", fix)
    has_codes = len(words) or (is_whole and values["text"].str.contains("^0[0-9]").any())
    is_labelled = n_unlabelled < len(values) and n_unlabelled <= MOST_WHOLE_VALUES
    if has_codes or is_labelled or (is_whole and len(values) <= MOST_WHOLE_VALUES):
        column = _categories(parts, *person_places(parts, texts, n_persons))
    else:
        column = person_values(parts, [part.numbers(cycle) for part in parts], n_persons)
        column = without_missing_codes(parts[0].header, column, values, notes)
    if len(words) and not cycle.long:
        # Among words NA may be one of them, as Namibia is.
        for part, text in zip(parts, texts, strict=True):
            blanks = cells.blank_texts(part.distinct, text).gather(part.codes)
            counted = blank_notes(part.header, text.gather(part.codes), blanks)
            notes += [note for note in counted if note.code == "text_as_blank"]
    return column


def _categories(parts: Sequence[FileColumn], values: pl.Series, places: IntArray) -> pl.Series:
    categories = values.filter(np.bincount(places, minlength=len(values)) > 0).drop_nulls().unique()
    if len(categories) > limits.GROUPS:
        rule = f"it has {len(categories):,} categories, and a background column may have {limits.GROUPS:,}"
        fix = "Merge them or, if it holds ids or free text, leave it out of `background`."
        raise Refusal(Problem(file=parts[0].file, column=parts[0].header, rule=rule, fix=fix))
    return values.cast(pl.Enum(sorted(categories, key=natural)), strict=False).gather(places)


def without_missing_codes(name: str, column: pl.Series, values: pl.DataFrame, notes: list[Note]) -> pl.Series:
    """`values` has the column's different cells, as `text` and as `number`."""
    is_code = pl.col("text").str.contains(MISSING_CODE)
    largest = pl.col("number").abs().filter(~is_code).max()
    codes = values.filter(is_code & (pl.col("number").abs() > MISSING_CODE_RATIO * largest)).sort("number")
    is_missing = column.is_in(codes["number"].implode()).fill_null(False)
    if n := int(is_missing.sum()):
        message = (
            f'{n:,} of {len(column):,} persons have {some(codes["text"])} in the column "{name}", '
            "which is taken for a missing-value code."
        )
        notes.append(Note("code_as_blank", message, name, n))
    return column.set(is_missing, None)
