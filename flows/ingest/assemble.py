"""Puts a cycle's files together, and checks them as a whole."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from trendlink.flows.ingest.codes import CodeBook, Numbers
from trendlink.flows.ingest.files import FILE, FileContents, missing_column, read_file
from trendlink.flows.ingest.groups import with_derived_groups
from trendlink.flows.ingest.layout import named_roles, placements
from trendlink.flows.ingest.matching import match_by_id, order_by_content
from trendlink.flows.ingest.notes import Note, blank_notes
from trendlink.flows.ingest.persons import BLANK_TEXT, OPTIONAL
from trendlink.flows.ingest.readers.table import ROW
from trendlink.flows.ingest.sampling_design import design_problems
from trendlink.flows.ingest.stored import ITEM_SET, VALUE_LABELS, RawCycle
from trendlink.schemas import limits
from trendlink.schemas.cycle import CODES, responses_schema, role_of
from trendlink.schemas.items import OTHER_FORMS, ItemTable
from trendlink.schemas.items.schema import item_frame
from trendlink.schemas.problems import Problem, Problems, Refusal, some, suggestion
from trendlink.schemas.published import ALL
from trendlink.schemas.spelling import SYSTEM_MISSING, code, folded, form_key, natural
from trendlink.schemas.study import Cycle


def read_cycle(cycle: Cycle, item_table: ItemTable, problems: Problems | None = None) -> RawCycle:
    """Read and check a cycle. Given `problems`, faults that leave the codes readable go there instead."""
    item_frame(item_table)
    faults = Problems()
    book = CodeBook(placements(cycle, item_table), frozenset(map(code, cycle.blanks)))
    files, students = (
        _read_files(cycle, cycle.files, book, faults),
        _read_files(cycle, cycle.students, None, faults),
    )
    if len(files) + len(students) < len(cycle.files) + len(cycle.students):
        raise Refusal(*faults)
    faults.extend(_missing_items(cycle, files, item_table))
    faults.extend(_unsure_blanks(cycle, book, item_table))
    faults.extend(_missing_roles(cycle, files, students))

    items_by_file = [_items_in(file, book) for file in files]
    items = tuple(sorted(set().union(*items_by_file)))
    item_sets = () if cycle.long or len(set(items_by_file)) == 1 else tuple(sorted(set(items_by_file)))
    frames = [
        file.persons.with_columns(pl.lit(item_sets.index(item_set)).alias(ITEM_SET))
        if item_sets
        else file.persons
        for file, item_set in zip(files, items_by_file, strict=True)
    ]
    rows = pl.concat(frames, how="diagonal")
    starts = np.cumsum([0, *map(len, frames)], dtype=np.int32)
    person_of = np.concatenate([file.person_of + start for file, start in zip(files, starts, strict=False)])
    codes, code_ids = _code_table(book, np.concatenate([file.codes for file in files]))

    columns = {role: column for file in (*files, *students) for role, column in file.columns.items()}
    notes = [*_file_notes(cycle, files, students), *_idle_points(cycle, book)]
    if ids := [role for role in named_roles(cycle) if role_of(role) == "id"]:
        listed = pl.concat([file.persons for file in students], how="diagonal") if students else None
        persons, numbers = match_by_id(rows, listed, ids, columns, bool(cycle.long), faults)
        if n := len(persons) - pl.Series(numbers).n_unique():
            message = f"{n:,} persons in {some(cycle.students)} have no row of responses."
            notes.append(Note("no_responses", message, n=n))
    else:
        roles = sorted(set(rows.columns) & set(columns))
        persons, numbers = order_by_content(rows, roles, person_of, code_ids, codes)
    person_of = numbers[person_of]
    if len(persons) * len(items) > limits.CELLS:
        rule = f"the cycle has more than {limits.CELLS:,} pairs of person and item"
        raise Refusal(*faults, Problem(file=cycle.files[0], rule=rule, fix="Check `person`."))
    if cycle.long and not faults:
        faults.extend(_repeated_responses(files, person_of, code_ids, codes))
    if not len(person_of):
        fix = "Check that the item table names the right columns."
        faults.append(Problem(file=some(cycle.files), rule="no person has a response", fix=fix))
    if not faults:
        faults.extend(_group_problems(persons, columns))
        faults.extend(design_problems(cycle, persons, columns))
        if cycle.form and len(book.placements) > 1:
            faults.extend(_missing_form_columns(persons, files, items, item_table, cycle))
            faults.extend(_missing_forms(persons, person_of, code_ids, codes, item_table, cycle))
    if problems is None:
        faults.refuse_any()
    else:
        problems.extend(faults)

    for role in persons.columns:
        if role_of(role) in OPTIONAL:
            notes += blank_notes(
                columns[role], persons[role], persons.get_column(BLANK_TEXT + role, default=None)
            )
    value_labels = _value_labels(persons, [*students, *files])
    if not faults:
        persons = with_derived_groups(cycle, persons, notes)
    responses = pl.DataFrame({"person": person_of, "code_id": code_ids})
    CODES.validate(codes)
    if len(responses):
        responses_schema(len(persons), len(codes)).validate(responses)
    # Without ids, only their file and row tie persons to columns that are read later.
    dropped = (FILE, ROW) if ids else ()
    kept = [name for name in persons.columns if name not in dropped and not name.startswith(BLANK_TEXT)]
    return RawCycle(
        persons=pl.DataFrame([persons[name] for name in sorted(kept, key=natural)]),
        codes=codes,
        responses=responses,
        items=items,
        replicates=cycle.replicates,
        notes=tuple(dict.fromkeys(notes)),
        item_sets=item_sets,
        value_labels=value_labels,
        unread=tuple(sorted(frozenset().union(*(file.unread for file in files)), key=natural)),
    )


def _read_files(
    cycle: Cycle, names: Sequence[str], book: CodeBook | None, faults: Problems
) -> list[FileContents]:
    """The files that can be read; the others' problems go to `faults`."""
    files = []
    for name in names:
        with faults.gathering():
            files.append(read_file(cycle, name, book, faults))
    return files


def _items_in(file: FileContents, book: CodeBook) -> tuple[str, ...]:
    placed = (placement for form in book.placements.values() for placement in form)
    return tuple(sorted({each.item for each in placed if each.on_form and each.column in file.found}))


def _missing_items(cycle: Cycle, files: Sequence[FileContents], table: ItemTable) -> Iterator[Problem]:
    """An item that is listed for this cycle must be in one of its files."""
    found = frozenset().union(*(file.found for file in files))
    if absent := [row for row in table.rows_of(cycle.name) if row.cycle and row.column not in found]:
        what = "no row has the item" if cycle.long else "there is no column"
        columns = dict.fromkeys(row.column for row in absent)
        yield Problem(
            file=some(cycle.files),
            rule=f"{what} {some(columns)}, which {table.file} lists for this cycle",
            hint=suggestion(absent[0].column, frozenset().union(*(file.unread for file in files))).strip(),
            fix=f"Correct `column` in row {some(str(row.row) for row in absent)} there, or set `use` to 0.",
        )


def _unsure_blanks(cycle: Cycle, book: CodeBook, table: ItemTable) -> Iterator[Problem]:
    """A lone NA in the item table is a code only if the data tell it from an empty cell."""
    if unsure := [case for case in book.with_unsure_blank if case not in book.with_empty_cell]:
        file, placement = unsure[0]
        word = str(placement.unsure_blank)
        row = next(
            row for row in table.rows_of(cycle.name) if (row.item, row.unsure_blank) == (placement.item, word)
        )
        yield Problem(
            file=table.file,
            row=row.row,
            column=row.missing[word],
            value=word,
            rule=f'it may be a code of "{placement.column}" in {file}, or an empty cell in both files',
            fix="If it is a code, put it in double quotes, or leave it out of `blanks` under [data]. "
            "Otherwise empty this cell.",
            others=len({placement for _, placement in unsure}) - 1,
        )


def _missing_form_columns(
    persons: pl.DataFrame, files: Sequence[FileContents], items: Sequence[str], table: ItemTable, cycle: Cycle
) -> Iterator[Problem]:
    """A cycle that has an item on one form must have its column for every other form that was taken."""
    found, by_form = frozenset().union(*(file.found for file in files)), table.by_form(cycle.name)
    for form in persons["form"].drop_nulls().unique().sort():
        rows = by_form.get(form_key(form), by_form[OTHER_FORMS]).values()
        if absent := [row for row in rows if row.item in items and row.column not in found]:
            columns = some(dict.fromkeys(row.column for row in absent))
            yield Problem(
                file=some(cycle.files),
                rule=f"{columns} is missing, which {table.file} lists for form {form}",
                fix=f"Correct `column` or `form` in row {some(str(row.row) for row in absent)} there.",
            )


def _missing_forms(
    persons: pl.DataFrame,
    person_of: Numbers,
    code_ids: Numbers,
    codes: pl.DataFrame,
    table: ItemTable,
    cycle: Cycle,
) -> Iterator[Problem]:
    """Where keys or columns differ by form, an answer has no meaning without one."""
    if not persons["form"].has_nulls():
        return
    missing = {(row.item, each) for row in table.rows_of(cycle.name) for each in row.missing}
    is_answer = np.array([pair not in missing for pair in codes.select("item", "code").iter_rows()])
    answering = persons[np.unique(person_of[is_answer[code_ids]])]
    if len(cases := answering.filter(pl.col("form").is_null()).sort(FILE, ROW)):
        place = {"file": cases[FILE][0], "row": cases[ROW][0], "column": cycle.form}
        rule = "the cell is empty, but a person with answers needs a form"
        yield Problem(**place, rule=rule, fix="Fill it in.", others=len(cases) - 1)


def _missing_roles(
    cycle: Cycle, files: Sequence[FileContents], students: Sequence[FileContents]
) -> Iterator[Problem]:
    """A column must be in every student file or else in every file of responses."""
    roles = named_roles(cycle) | {r: c for file in (*files, *students) for r, c in file.columns.items()}
    if cycle.replicates and cycle.replicates.columns:
        patterns = cycle.replicates.columns
        if not any(role_of(role) == "replicate" for role in roles):
            roles["replicate:"] = some(patterns)
        else:
            roles |= {f"replicate:{folded(name)}": name for name in patterns if not set(name) & set("*?")}
    settings = dict.fromkeys(("group", "crossed", "index"), "groups") | dict.fromkeys(
        ("number", "category"), "conditioning"
    )
    settings |= dict.fromkeys(("replicate", "zone", "half"), "replicates")
    for role, column in roles.items():
        holders = students if any(role in file.columns for file in students) else files
        for file in holders:
            if role not in file.columns:
                setting = settings.get(role_of(role), role_of(role))
                yield missing_column(file.name, column, f"`{setting}` in the study file", file.header)


def _file_notes(
    cycle: Cycle, files: Sequence[FileContents], students: Sequence[FileContents]
) -> Iterator[Note]:
    for file in (*files, *students):
        if file.encoding and not file.encoding.lower().startswith(("utf", "ascii")):
            message = f"{file.name} was read as {file.encoding}. If its names look wrong, set `encoding`."
            yield Note("guessed_encoding", message)
    for file in files:
        if cycle.long and file.unread:
            message = (
                f"{file.name} has rows for {some(sorted(file.unread))}, which the item table does not use."
            )
            yield Note("unlisted_items", message)


def _idle_points(cycle: Cycle, book: CodeBook) -> Iterator[Note]:
    """Converting a statistics package's file to another format empties its system-missing cells."""
    placed = (placement for form in book.placements.values() for placement in form)
    declaring = {
        each.item for each in placed if SYSTEM_MISSING in each.declared_blanks and not each.unsure_blank
    }
    codes = {code for item, *_, code in book.numbers if item in declaring}
    if codes and SYSTEM_MISSING not in codes:
        message = (
            f'The item table declares the code ".", which no cell of {some(cycle.files)} has. If such cells '
            'were saved empty, set blank = "omitted" under [missing].'
        )
        yield Note("unused_point", message)


def _value_labels(persons: pl.DataFrame, files: Sequence[FileContents]) -> pl.DataFrame:
    """Each file's labels for the values that persons have in a column of categories."""
    rows = []
    for role in sorted(persons.columns):
        if role_of(role) in ("group", "crossed", "category", "senate"):
            values = persons[role].drop_nulls().unique().sort()
            for file in files:
                labels = file.value_labels.get(role) or {}
                rows += [
                    (role, value, text, file.name) for value in values if (text := labels.get(code(value)))
                ]
    return pl.DataFrame(rows, VALUE_LABELS, orient="row")


def _code_table(book: CodeBook, numbers: Numbers) -> tuple[pl.DataFrame, Numbers]:
    """The table of codes in canonical order, and the responses' codes in its numbering."""
    key = {"item": pl.String, "form": pl.String, "on_form": pl.Boolean, "code": pl.String}
    rows = [(*each, *place) for each, place in zip(book.numbers, book.places, strict=True)]
    codes = pl.DataFrame(rows, key | {"file": pl.String, "row": pl.Int64, "column": pl.String}, orient="row")
    codes = codes.with_columns(n=np.bincount(numbers, minlength=len(codes))).with_row_index("number")
    codes = codes.sort(list(key)).with_columns(code_id=pl.int_range(pl.len(), dtype=pl.Int32))
    return codes.drop("number"), codes.sort("number")["code_id"].to_numpy()[numbers]


def _repeated_responses(
    files: Sequence[FileContents], person_of: Numbers, code_ids: Numbers, codes: pl.DataFrame
) -> Iterator[Problem]:
    items = codes.select(pl.struct("item", "on_form").rle_id()).to_series().to_numpy().astype(np.int64)
    pairs = items[code_ids] * (int(person_of.max(initial=0)) + 1) + person_of
    repeated = np.flatnonzero(~pl.Series(pairs).is_first_distinct().to_numpy())
    if len(repeated):
        file_of = np.repeat(np.arange(len(files)), [len(file.person_of) for file in files])
        rows = np.concatenate([file.rows for file in files if file.rows is not None])
        again, first = repeated[0], np.argmax(pairs == pairs[repeated[0]])
        item, first_file = codes["item"][int(code_ids[again])], files[file_of[first]].name
        yield Problem(
            file=files[file_of[again]].name,
            row=int(rows[again]),
            rule=f"this person answers item {item} already in row {rows[first]} of {first_file}",
            fix="Keep one response for each person and item.",
            others=len(repeated) - 1,
        )


def _group_problems(persons: pl.DataFrame, columns: dict[str, str]) -> Iterator[Problem]:
    for role in persons.columns:
        if role_of(role) not in ("group", "crossed", "category", "senate", "jurisdiction", "language"):
            continue
        counts = (
            persons[role].alias("value").drop_nulls().value_counts().sort("count", "value", descending=True)
        )
        if len(counts) > limits.GROUPS:
            rule = f"it has {len(counts):,} different values, and groups may have {limits.GROUPS:,}"
            fix = "Merge them into fewer groups, or name another column."
            yield Problem(file=persons[FILE][0], column=columns[role], rule=rule, fix=fix)
            continue
        if role == "jurisdiction" and ALL in counts["value"]:
            rule, fix = "the views use that name for what jurisdictions share", "Rename the jurisdiction."
            yield Problem(file=persons[FILE][0], column=columns[role], value=ALL, rule=rule, fix=fix)
        spellings: dict[str, str] = {}
        for value in counts["value"]:
            if (usual := spellings.setdefault(folded(value).rstrip(".,;"), value)) != value:
                file, row = persons.filter(persons[role] == value).select(FILE, ROW).sort(FILE, ROW).row(0)
                rule = "other rows differ from it only in letter case or a final mark, and may be its group"
                place = {"file": file, "row": row, "column": columns[role], "value": value}
                yield Problem(**place, rule=rule, hint=f'They have "{usual}".', fix="Use one spelling.")
