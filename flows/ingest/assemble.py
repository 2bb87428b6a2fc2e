"""Puts a cycle's files together, with its persons and codes in an order of their own."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b

import numpy as np
import polars as pl

from trendlink.flows.ingest.codes import CodeBook, Numbers
from trendlink.flows.ingest.files import FILE, Part, missing_column, named_roles, read_part
from trendlink.flows.ingest.readers.cells import in_id_order
from trendlink.flows.ingest.readers.table import ROW
from trendlink.flows.ingest.sampling_design import design_problems
from trendlink.flows.ingest.stored import RawCycle
from trendlink.schemas import cycle as tables
from trendlink.schemas import limits
from trendlink.schemas.items import ItemTable
from trendlink.schemas.problems import Problem, Problems, Refusal, some, suggestion
from trendlink.schemas.spelling import code, folded, natural
from trendlink.schemas.study import Cycle


def read_cycle(cycle: Cycle, item_table: ItemTable, problems: Problems | None = None) -> RawCycle:
    """Read and check a cycle. Given `problems`, faults that leave the codes readable go there instead."""
    faults = Problems()
    book = CodeBook(item_table.of_cycle(cycle.name), frozenset(map(code, cycle.blanks)))
    parts: list[Part] = []
    students: list[Part] = []
    for names, read, own_book in ((cycle.files, parts, book), (cycle.students, students, None)):
        for name in names:
            with faults.gathering():
                read.append(read_part(cycle, name, own_book, faults))
    if len(parts) + len(students) < len(cycle.files) + len(cycle.students):
        raise Refusal(*faults)
    faults.extend(_missing_items(cycle, parts, book, item_table.file))
    faults.extend(_missing_roles(cycle, parts, students))

    ids = [role for role in named_roles(cycle) if tables.role(role) == "id"]
    columns = {role: column for part in (*parts, *students) for role, column in part.columns.items()}
    rows = pl.concat([part.persons for part in parts], how="diagonal")
    starts = np.cumsum([0, *(len(part.persons) for part in parts)], dtype=np.int32)
    owners = np.concatenate([part.owners + start for part, start in zip(parts, starts, strict=False)])
    codes, code_ids = _codes(book, np.concatenate([part.codes for part in parts]))
    notes = list(_notes([*parts, *students]))
    if ids:
        listed = pl.concat([part.persons for part in students], how="diagonal") if students else None
        persons, numbers = _by_id(rows, listed, ids, columns, bool(cycle.long), faults)
        if absent := len(persons) - pl.Series(numbers).n_unique():
            notes.append(f"{absent:,} persons in {some(cycle.students)} have no row of responses.")
    else:
        persons, numbers = _by_content(rows, owners, code_ids, codes)
    owners = numbers[owners]
    if len(persons) * len(book.items) > limits.CELLS:
        rule = f"the cycle has more than {limits.CELLS:,} pairs of person and item"
        raise Refusal(*faults, Problem(file=cycle.files[0], rule=rule, fix="Check `person`."))
    if cycle.long and not faults:
        faults.extend(_repeated_responses(parts, owners, code_ids, codes))
    if not len(owners):
        fix = "Check that the item table names the right columns."
        faults.append(Problem(file=some(cycle.files), rule="no person has a response", fix=fix))
    for role in persons.columns:
        if role in columns and persons[role].null_count() == len(persons):
            notes.append(f'The column "{columns[role]}" is empty for every person.')
    if not faults:
        faults.extend(_group_problems(persons, columns))
        faults.extend(design_problems(cycle, persons, columns))
    if problems is None:
        faults.refuse_any()
    else:
        problems.extend(faults)

    responses = pl.DataFrame({"person": owners, "code_id": code_ids})
    tables.CODES.validate(codes)
    if len(responses):
        tables.responses_schema(len(persons), len(codes)).validate(responses)
    persons = persons.select(sorted(set(persons.columns) - {FILE, ROW}, key=natural))
    found = tuple(sorted(frozenset().union(*(part.items for part in parts))))
    return RawCycle(persons, codes, responses, found, cycle.replicates, tuple(notes))


def _missing_items(cycle: Cycle, parts: Sequence[Part], book: CodeBook, table: str) -> Iterator[Problem]:
    files = some(cycle.files)
    found = frozenset().union(*(part.items for part in parts))
    absent = [item for name, item in book.items.items() if item.cycle is not None and name not in found]
    if absent:
        others = {name for part in parts for name in (part.unlisted if cycle.long else part.header)}
        others -= {item.column for item in book.items.values()}
        what = "no row has the item" if cycle.long else "there is no column"
        yield Problem(
            file=files,
            rule=f"{what} {some(item.column for item in absent)}, which {table} lists for this cycle",
            hint=suggestion(absent[0].column, others).strip(),
            fix=f"Correct `column` in row {some(str(item.row) for item in absent)} there, or set `use` to 0.",
        )
    for name, item in book.items.items():
        if item.unsure_blank and {(name, ""), (name, item.unsure_blank)} <= book.blanks_met:
            rule = f'it may be a code or a blank: "{item.column}" in {files} has it beside blanks'
            fix = "If it is a code, leave it out of `blanks` under [data]. Otherwise empty this cell."
            yield Problem(file=table, row=item.row, value=item.unsure_blank, rule=rule, fix=fix)


def _missing_roles(cycle: Cycle, parts: Sequence[Part], students: Sequence[Part]) -> Iterator[Problem]:
    """A column must be in every student file or else in every file of responses."""
    roles = named_roles(cycle) | {r: c for part in (*parts, *students) for r, c in part.columns.items()}
    if cycle.replicates and cycle.replicates.columns:
        patterns = cycle.replicates.columns
        if not any(tables.role(role) == "replicate" for role in roles):
            roles["replicate:"] = some(patterns)
        else:
            roles |= {f"replicate:{folded(name)}": name for name in patterns if not set(name) & set("*?")}
    settings = {"group": "groups", "number": "conditioning", "category": "conditioning"}
    settings |= dict.fromkeys(("replicate", "zone", "half"), "replicates")
    for role, column in roles.items():
        holders = students if any(role in part.columns for part in students) else parts
        for part in holders:
            if role not in part.columns:
                setting = settings.get(tables.role(role), tables.role(role))
                yield missing_column(part.name, column, f"`{setting}` in the study file", part.header)


def _notes(parts: Sequence[Part]) -> Iterator[str]:
    for part in parts:
        if part.encoding and not part.encoding.lower().startswith(("utf", "ascii")):
            yield f"{part.name} was read as {part.encoding}. If its names look wrong, set `encoding`."
        if part.unlisted:
            names = some(sorted(part.unlisted))
            yield f"{part.name} has rows for {names}, which the item table does not use."


def _codes(book: CodeBook, met: Numbers) -> tuple[pl.DataFrame, Numbers]:
    """The table of codes, by item and code, and the responses' codes in its numbering."""
    schema = {"item": pl.String, "code": pl.String, "file": pl.String, "row": pl.Int64, "column": pl.String}
    places = [(*key, *place) for key, place in zip(book.numbers, book.places, strict=True)]
    codes = pl.DataFrame(places, schema, orient="row")
    codes = codes.with_columns(n=np.bincount(met, minlength=len(codes))).with_row_index("met")
    codes = codes.sort("item", "code").with_columns(code_id=pl.int_range(pl.len(), dtype=pl.Int32))
    return codes.drop("met"), codes.sort("met")["code_id"].to_numpy()[met]


def _by_id(
    rows: pl.DataFrame,
    listed: pl.DataFrame | None,
    ids: list[str],
    columns: dict[str, str],
    long: bool,
    faults: Problems,
) -> tuple[pl.DataFrame, Numbers]:
    """The persons by id, and the number of each row's person."""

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

    def beside(frame: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
        return frame.join(other, ids, how="left", suffix="_first", nulls_equal=True, maintain_order="left")

    def once(frame: pl.DataFrame, may_repeat: bool) -> pl.DataFrame:
        is_first = frame.select(pl.struct(ids).is_first_distinct()).to_series()
        first = frame.filter(is_first)
        if not may_repeat and not is_first.all():
            fix = "Delete the repeated row. If ids restart in each school or file, list both under `person`."
            report(beside(frame.filter(~is_first), first), ids, "this person is already in {}", fix)
        return first

    persons = once(rows, long)
    if listed is not None:
        listed = once(listed, False)
        fix = "Add the person to the student file. If ids have leading zeros, both files need them."
        report(persons.join(listed, ids, how="anti"), ids, "no student file has this person", fix)
        persons = beside(listed, persons).select(
            *listed.columns, *(name for name in persons.columns if name not in listed.columns)
        )
    persons = persons.sort(in_id_order(ids))
    compared = [role for role in rows.columns if role in columns and role not in ids]
    compared = compared if long or listed is not None else []
    joined = beside(rows, persons.select(*ids, FILE, ROW, *compared).with_row_index("person"))
    if not faults:
        for role in compared:
            own, first = joined[role], joined[f"{role}_first"]
            # Beside a student file, a file of responses need not have the column.
            differs = joined.filter(own.ne_missing(first) & (own.is_not_null() | (listed is None)))
            fix = "Make them agree or, for two persons, add the column that tells them apart to `person`."
            report(differs, [role], "the same person has another value in {}", fix)
    return persons, joined["person"].fill_null(0).to_numpy().astype(np.int32)


def _by_content(
    rows: pl.DataFrame, owners: Numbers, code_ids: Numbers, codes: pl.DataFrame
) -> tuple[pl.DataFrame, Numbers]:
    """Persons without ids are named by their place in the files, and ordered by what their rows hold."""
    pairs = codes.select("item", "code").iter_rows()
    digests = b"".join(blake2b(repr(pair).encode(), digest_size=8).digest() for pair in pairs)
    content = np.zeros(len(rows), np.uint64)
    np.add.at(content, owners, np.frombuffer(digests, "<u8")[code_ids])
    roles = sorted(set(rows.columns) - {FILE, ROW})
    order = rows.select(pl.arg_sort_by(pl.lit(pl.Series(content)), *roles)).to_series().to_numpy()
    number = (pl.int_range(pl.len()).over(FILE) + 1).cast(pl.String)
    name = number if rows[FILE].n_unique() == 1 else pl.col(FILE) + ":" + number
    return rows.with_columns(name.alias("id:0"))[order], np.argsort(order).astype(np.int32)


def _repeated_responses(
    parts: Sequence[Part], owners: Numbers, code_ids: Numbers, codes: pl.DataFrame
) -> Iterator[Problem]:
    items = codes["item"].rle_id().to_numpy().astype(np.int64)
    pairs = items[code_ids] * (int(owners.max(initial=0)) + 1) + owners
    repeated = np.flatnonzero(~pl.Series(pairs).is_first_distinct().to_numpy())
    if len(repeated):
        files = np.repeat(np.arange(len(parts)), [len(part.owners) for part in parts])
        rows = np.concatenate([part.rows for part in parts if part.rows is not None])
        again, first = repeated[0], np.argmax(pairs == pairs[repeated[0]])
        item, file = codes["item"][int(code_ids[again])], parts[files[first]].name
        yield Problem(
            file=parts[files[again]].name,
            row=int(rows[again]),
            rule=f"this person answers item {item} already in row {rows[first]} of {file}",
            fix="Keep one response for each person and item.",
            others=len(repeated) - 1,
        )


def _group_problems(persons: pl.DataFrame, columns: dict[str, str]) -> Iterator[Problem]:
    for role in persons.columns:
        if tables.role(role) not in ("group", "category", "senate"):
            continue
        counts = (
            persons[role].alias("value").drop_nulls().value_counts().sort("count", "value", descending=True)
        )
        if len(counts) > limits.GROUPS:
            rule = f"it has {len(counts):,} different values, and groups may have {limits.GROUPS:,}"
            fix = "Merge them into fewer groups, or name another column."
            yield Problem(file=persons[FILE][0], column=columns[role], rule=rule, fix=fix)
            continue
        spellings: dict[str, str] = {}
        for value in counts["value"]:
            if (usual := spellings.setdefault(folded(value).rstrip(".,;"), value)) != value:
                file, row = persons.filter(persons[role] == value).select(FILE, ROW).sort(FILE, ROW).row(0)
                rule = "other rows differ from it only in letter case or a final mark, and may be its group"
                place = {"file": file, "row": row, "column": columns[role], "value": value}
                yield Problem(**place, rule=rule, hint=f'They have "{usual}".', fix="Use one spelling.")
