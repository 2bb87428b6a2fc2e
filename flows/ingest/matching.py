"""Matches the rows of a cycle's files to persons, and puts the persons in a canonical order."""

import numpy as np
import polars as pl

from trendlink.flows.ingest.codes import Numbers
from trendlink.flows.ingest.files import FILE
from trendlink.flows.ingest.readers.identifiers import in_id_order
from trendlink.flows.ingest.readers.table import ROW
from trendlink.flows.ingest.stored import answer_sums
from trendlink.schemas.problems import Problem, Problems


def match_by_id(
    rows: pl.DataFrame,
    students: pl.DataFrame | None,
    ids: list[str],
    columns: dict[str, str],
    long: bool,
    faults: Problems,
) -> tuple[pl.DataFrame, Numbers]:
    """The persons by id, and the number of each row's person. `students` are the student files' rows."""

    def report(cases: pl.DataFrame, shown: list[str], rule: str, fix: str) -> None:
        """`rule` may name the place of the person's first row as {}."""
        if len(cases := cases.drop_nulls(ids)):
            case = cases.row(0, named=True)
            first = f"row {case.get('row_first')}"
            first += "" if case.get("file_first") == case[FILE] else f" of {case.get('file_first')}"
            column = " + ".join(columns[role] for role in shown)
            value = " + ".join("" if case[role] is None else str(case[role]) for role in shown)
            place = {"file": case[FILE], "row": case[ROW], "column": column, "value": value}
            faults.append(Problem(**place, rule=rule.format(first), fix=fix, others=len(cases) - 1))

    def joined_by_id(frame: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
        return frame.join(other, ids, how="left", suffix="_first", nulls_equal=True, maintain_order="left")

    def first_rows(frame: pl.DataFrame, may_repeat: bool) -> pl.DataFrame:
        is_first = frame.select(pl.struct(ids).is_first_distinct()).to_series()
        first = frame.filter(is_first)
        if not may_repeat and not is_first.all():
            fix = "Delete the repeated row. If ids restart in each school or file, list both under `person`."
            report(joined_by_id(frame.filter(~is_first), first), ids, "this person is already in {}", fix)
        return first

    persons = first_rows(rows, long)
    if students is not None:
        students = first_rows(students, False)
        fix = "Add the person to the student file. If ids have leading zeros, both files need them."
        report(persons.join(students, ids, how="anti"), ids, "no student file has this person", fix)
        persons = joined_by_id(students, persons).select(
            *students.columns, *(name for name in persons.columns if name not in students.columns)
        )
    persons = persons.sort(in_id_order(ids))
    compared = [role for role in rows.columns if role in columns and role not in ids]
    compared = compared if long or students is not None else []
    joined = joined_by_id(rows, persons.select(*ids, FILE, ROW, *compared).with_row_index("person"))
    if not faults:
        for role in compared:
            values, first = joined[role], joined[f"{role}_first"]
            # Beside a student file, a file of responses need not have the column.
            differs = joined.filter(values.ne_missing(first) & (values.is_not_null() | (students is None)))
            fix = "Make them agree or, for two persons, add the column that tells them apart to `person`."
            report(differs, [role], "the same person has another value in {}", fix)
    return persons, joined["person"].fill_null(0).to_numpy().astype(np.int32)


def order_by_content(
    rows: pl.DataFrame, roles: list[str], person_of: Numbers, code_ids: Numbers, codes: pl.DataFrame
) -> tuple[pl.DataFrame, Numbers]:
    """Persons without ids are named by their place in the files, and ordered by what their rows hold."""
    responses = pl.DataFrame({"person": person_of, "code_id": code_ids})
    content = answer_sums(codes["item", "code"].rows(), responses, len(rows))
    order = rows.select(pl.arg_sort_by(pl.lit(pl.Series(content)), *roles)).to_series().to_numpy()
    number = (pl.int_range(pl.len()).over(FILE) + 1).cast(pl.String)
    name = number if rows[FILE].n_unique() == 1 else pl.col(FILE) + ":" + number
    return rows.with_columns(name.alias("id:0"))[order], np.argsort(order).astype(np.int32)
