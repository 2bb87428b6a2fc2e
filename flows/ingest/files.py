"""Reads one file of a cycle into its persons and its responses."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from trendlink.flows.ingest.codes import CodeBook, Located, Numbers, long_codes, long_columns, wide_codes
from trendlink.flows.ingest.layout import named_roles
from trendlink.flows.ingest.persons import typed_persons
from trendlink.flows.ingest.readers import cells, open_cycle_file
from trendlink.flows.ingest.readers.table import ROW, CellTable
from trendlink.flows.ingest.strings import aligned_strings
from trendlink.schemas.items import OTHER_FORMS
from trendlink.schemas.problems import Problem, Problems, Refusal, some, suggestion
from trendlink.schemas.spelling import folded, form_key, natural
from trendlink.schemas.study import Cycle

FILE = "file"


@dataclass(frozen=True, eq=False)
class FileContents:
    """What one file holds of the study's columns."""

    name: str
    columns: dict[str, str]  # the file's column for each role that it has
    persons: pl.DataFrame  # FILE, ROW and the roles; a long file's person has a row for each set of values
    person_of: Numbers  # (n_responses,) rows of `persons`
    codes: Numbers  # (n_responses,) in the code book's numbering
    rows: Numbers | None  # (n_responses,) the file's rows, where they are not the persons'
    found: frozenset[str]  # the item table's columns that the file has
    unread: frozenset[str]  # its columns or, in a long file, its items that the study does not use
    header: tuple[str, ...]
    value_labels: dict[str, Mapping[str, str]]  # by role and code
    encoding: str | None  # where it was guessed


def missing_column(name: str, column: str, setting: str, header: tuple[str, ...]) -> Problem:
    hint = f"{suggestion(column, header)}The header has {some(filter(None, header))}."
    fix = f"Add the column, or correct {setting}."
    return Problem(file=name, rule=f'the column "{column}" is missing', hint=hint, fix=fix)


def read_file(cycle: Cycle, name: str, book: CodeBook | None, problems: Problems) -> FileContents:
    """Read a file of responses or, without a code book, of students. Faults in cells go to `problems`."""
    table, roles, long, item_columns = _open(cycle, name, book)
    located = {
        form: [
            (placement, long[1] if long else item_columns[placement.column])
            for placement in placements
            if long or placement.column in item_columns
        ]
        for form, placements in (book.placements if book else {}).items()
    }
    found, unlisted = set(item_columns), set[str]()
    frames, responses, rows, n_persons = [], [], [], 0
    for batch in table.read_ahead([*roles.values(), *long, *item_columns.values()]):
        persons = batch.select(
            pl.col(ROW).cast(pl.Int64), **{role: pl.col(str(position)) for role, position in roles.items()}
        )
        person_of_row = np.arange(n_persons, n_persons + len(batch), dtype=np.int32)
        if book and long:
            batch = batch.with_columns(column=long_columns(batch, table, long[0], long[1], book, unlisted))
            found |= set(batch["column"].drop_nulls().unique())
            first = persons.select(pl.col(ROW).min().over(list(roles))).to_series().to_numpy()
            _, kept, inverse = np.unique(first, return_index=True, return_inverse=True)
            persons, person_of_row = persons[kept], (inverse + n_persons).astype(np.int32)
        for form, at in _rows_by_form(batch, table, roles.get("form"), located, cycle.blanks):
            assert book is not None
            on_form, person_of = (batch, person_of_row) if at is None else (batch[at], person_of_row[at])
            if long:
                index, codes = long_codes(on_form, on_form["column"], table, located[form], book)
                rows.append(on_form[ROW].to_numpy()[index].astype(np.int32))
            else:
                on_form = _with_aligned_strings(on_form, table, located[form], cycle.blanks)
                index, codes = wide_codes(on_form, table, located[form], book)
            responses.append(np.stack([person_of[index], codes]))
        frames.append(persons)
        n_persons += len(persons)
    person_of, codes = np.concatenate([np.empty((2, 0), np.int32), *responses], axis=1)
    persons, person_of = _without_empty_rows(
        pl.concat(frames, how="vertical_relaxed"), person_of, cycle.blanks
    )
    if persons.is_empty():
        raise table.source.refusal("it has a header and no persons", "Export it again.")
    persons = typed_persons(persons, cycle, table, roles, problems).with_columns(pl.lit(name).alias(FILE))
    read = {*roles.values(), *item_columns.values()}
    unread = (
        unlisted if long else {column for at, column in enumerate(table.names) if column and at not in read}
    )
    return FileContents(
        name=name,
        columns={role: table.columns[position] for role, position in roles.items()},
        persons=persons,
        person_of=person_of,
        codes=codes,
        rows=np.concatenate([np.empty(0, np.int32), *rows]) if long else None,
        found=frozenset(found),
        unread=frozenset(unread),
        header=table.names,
        value_labels={
            role: table.variables[at].value_labels for role, at in roles.items() if table.variables
        },
        encoding=None if cycle.encoding else table.encoding,
    )


def _open(
    cycle: Cycle, name: str, book: CodeBook | None
) -> tuple[CellTable, dict[str, int], tuple[int, ...], dict[str, int]]:
    """The file, and the positions of its roles, of a long file's item and response, and of items' columns."""
    roles = named_roles(cycle)
    long = (cycle.long.item, cycle.long.response) if book and cycle.long else ()
    placements = [each for form in book.placements.values() for each in form] if book and not long else []
    wanted = dict.fromkeys(placement.column for placement in placements)
    has_strings = any(placement.character for placement in placements)
    table = open_cycle_file(cycle, name, {*roles.values(), *long, *wanted}, has_strings)
    positions = {role: at for role, column in roles.items() if (at := table.find(column)) is not None}
    item_columns = {column: at for column in wanted if (at := table.find(column)) is not None}
    long_at = tuple(at for column in long if (at := table.find(column)) is not None)
    if not positions and not item_columns and not long_at:
        hint = f"Its first row of names has {some(filter(None, table.columns))}."
        fix = (
            "Check that it is the right file, and that it has a header. For a fixed-width file, give its "
            'columns under [data], as in positions = { id = "1-8", answers = "9-20" }.'
        )
        raise Refusal(Problem(file=name, rule="it has none of the study's columns", hint=hint, fix=fix))
    table.check_header()
    required = dict.fromkeys(cycle.person, "`person`") | dict.fromkeys(long, "`long`")
    if book and cycle.form and len(book.placements) > 1:
        required[cycle.form] = "`form`, which each file of responses needs"
    Problems(
        missing_column(name, column, setting, table.names)
        for column, setting in required.items()
        if table.find(column) is None
    ).refuse_any()
    if book and not long and not item_columns:
        rule = "it has none of the item table's columns"
        fix = (
            "Check the columns `item` and `column` there. For one row per response, set `long`. "
            "If one column holds a string of answers, name it in `column`, and each place in `character`."
        )
        raise Refusal(Problem(file=name, rule=rule, hint=f"The header has {some(table.names)}.", fix=fix))
    taken = {*positions.values(), *long_at, *item_columns.values()}
    return table, positions | _replicate_columns(cycle, table, taken), long_at, item_columns


def _replicate_columns(cycle: Cycle, table: CellTable, taken: set[int]) -> dict[str, int]:
    positions = {}
    for pattern in cycle.replicates.columns if cycle.replicates else ():
        for position, column in enumerate(table.names):
            if position not in taken and fnmatchcase(folded(column), folded(pattern).replace("[", "[[]")):
                positions[f"replicate:{folded(column)}"] = table.find(column) or position
    return {role: positions[role] for role in sorted(positions, key=natural)}


def _rows_by_form(
    batch: pl.DataFrame,
    table: CellTable,
    form_at: int | None,
    named: Collection[str],
    blanks: Collection[str],
) -> Iterator[tuple[str, Numbers | None]]:
    """The `named` forms that the batch has, each with its rows; None stands for all rows."""
    if len(named) < 2 or form_at is None:
        if named:
            yield OTHER_FORMS, None
        return
    written = cells.labels(cells.without_missing(batch[str(form_at)], table.variables.get(form_at)), blanks)
    written = written.fill_null("")
    keys = {text: form_key(text) if form_key(text) in named else OTHER_FORMS for text in written.unique()}
    forms = written.replace_strict(keys, return_dtype=pl.String)
    for form in sorted(set(keys.values())):
        yield form, (forms == form).arg_true().to_numpy()


def _with_aligned_strings(
    batch: pl.DataFrame, table: CellTable, located: Sequence[Located], blanks: Collection[str]
) -> pl.DataFrame:
    lengths: dict[int, int] = {}
    for placement, position in located:
        if placement.character:
            lengths[position] = max(lengths.get(position, 0), placement.character if placement.on_form else 0)
    if not lengths:
        return batch
    return batch.with_columns(aligned_strings(batch, table, at, n, blanks) for at, n in lengths.items())


def _without_empty_rows(
    persons: pl.DataFrame, person_of: Numbers, blanks: Collection[str]
) -> tuple[pl.DataFrame, Numbers]:
    """Drop the rows with nothing in the study's columns, however a spreadsheet padded them."""
    filled = np.zeros(len(persons), bool)
    filled[person_of] = True
    for column in persons:
        if column.name != ROW and not filled.all():
            filled |= cells.tidied(column, blanks).is_not_null().to_numpy()
    if filled.all():
        return persons, person_of
    return persons.filter(filled), (np.cumsum(filled, dtype=np.int32) - 1)[person_of]
