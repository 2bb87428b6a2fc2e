"""A file's columns about persons, as validated labels and numbers."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.identifiers import rounded
from trendlink.flows.ingest.readers.table import ROW, CellTable
from trendlink.schemas.cycle import NUMERIC, RULES, persons_schema, role_of
from trendlink.schemas.problems import Problem, Problems
from trendlink.schemas.spelling import ERROR_CELL
from trendlink.schemas.study import Cycle

BLANK_TEXT = "blank_text:"  # before a role: the text, such as NA, of its cells that were taken for blanks
OPTIONAL = ("group", "crossed", "index", "category", "number")  # roles in which a person may have no value
_NOT_A_NUMBER = {
    "number": (
        "a column under `numbers` must hold numbers",
        "Correct the cell, or list the column under `categories`.",
    ),
    "index": (
        "a column that is cut into groups must hold numbers",
        "Correct the cell or, if it stands for no value, list it under `blanks`.",
    ),
}
_FIXES = {"half": "Recode the column: 1 for the half whose weight is doubled, 0 for the other."}


def typed_persons(
    written: pl.DataFrame, cycle: Cycle, table: CellTable, positions: Mapping[str, int], problems: Problems
) -> pl.DataFrame:
    """ROW, each role in `positions`, and its BLANK_TEXT if it has any. A column's first fault is reported."""
    from pandera.errors import SchemaErrors

    def report(name: str, index: pl.Series, rule: str, fix: str) -> None:
        if len(index) and name not in reported:
            reported.add(name)
            cell = written[name][index[0]]
            value = None if cell is None or not str(cell).strip() else str(cell)
            rule = rule if value else f"the cell is empty, but {rule}"
            place: dict[str, Any] = {"file": table.source.name, "column": table.columns[positions[name]]}
            row, others = written[ROW][index[0]], len(index) - 1
            problems.append(Problem(**place, row=row, value=value, rule=rule, fix=fix, others=others))

    reported: set[str] = set()
    columns, blank_texts = [written[ROW]], []
    for name, position in positions.items():
        column, role = cells.without_missing(written[name], table.variables.get(position)), role_of(name)
        if role in NUMERIC:
            values, ambiguous = cells.numbers(column, cycle.blanks, cycle.decimal)
            fix = 'Set decimal = "." or decimal = "," under [data].'
            report(name, ambiguous.arg_true(), "its mark could stand for decimals or for thousands", fix)
            if role in _NOT_A_NUMBER:
                words = values.is_null() & cells.tidied(column, cycle.blanks).is_not_null()
                report(name, words.arg_true(), *_NOT_A_NUMBER[role])
        else:
            values = cells.labels(column, cycle.blanks)
            lost = rounded(column, values, is_id=role in ("id", "cluster", "school"))
            fix = "Export the column again as text, from a file that still has the whole ids."
            report(name, lost.arg_true(), "the column's ids were rounded, and have lost digits", fix)
            failed = values.str.contains(f"^(?:{ERROR_CELL})$")
            report(
                name, failed.arg_true(), "a formula has left no value here", "Correct the cell, or empty it."
            )
            fix = 'Name the file\'s encoding under [data], as in encoding = "cp1252".'
            report(name, values.str.contains("\ufffd").arg_true(), "a byte in it cannot be decoded", fix)
        columns.append(values)
        if role in OPTIONAL and (texts := cells.blank_texts(column, values)).count():
            blank_texts.append(texts.alias(BLANK_TEXT + name))
    persons = pl.DataFrame(columns)
    # pandera reads some names as patterns, so it sees the roles with numbers in place of the users' names.
    numbered = {
        re.sub(":.*", f":{number}", name, flags=re.S): name for number, name in enumerate(persons.columns)
    }
    try:
        renamed = pl.DataFrame([persons[name].alias(short) for short, name in numbered.items()])
        persons_schema(numbered).validate(renamed, lazy=True)
    except SchemaErrors as errors:
        for (short,), cases in errors.failure_cases.group_by("column", maintain_order=True):
            role = role_of(str(short))
            fix = _FIXES.get(role, "Correct the cell, or delete the row if it is no sampled person.")
            report(numbered[str(short)], cases["index"].unique().sort(), RULES[role], fix)
    return persons.with_columns(blank_texts)
