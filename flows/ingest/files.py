"""Reads one file of a cycle into its persons and its responses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from trendlink.flows.ingest.codes import CodeBook, Numbers, item_names, long_codes, wide_codes
from trendlink.flows.ingest.readers import cells, open_table
from trendlink.flows.ingest.readers.table import ROW, CellTable, Source
from trendlink.schemas import cycle as tables
from trendlink.schemas.problems import Problem, Problems, Refusal, some, suggestion
from trendlink.schemas.spelling import ROUNDED_ID, folded, natural
from trendlink.schemas.study import Cycle

FILE = "file"


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    columns: dict[str, str]  # the file's column for each role that it has
    persons: pl.DataFrame  # FILE, ROW and the roles; a long file's person has a row for each set of values
    owners: Numbers  # (n_responses,) rows of `persons`
    codes: Numbers  # (n_responses,)
    rows: Numbers | None  # (n_responses,) the file's rows, where they are not the persons'
    items: frozenset[str]
    unlisted: frozenset[str]  # a long file's items that the item table does not use
    header: tuple[str, ...]
    encoding: str | None


def named_roles(cycle: Cycle) -> dict[str, str]:
    """The column for each role (schemas.tables) but the replicate weights."""
    scheme = cycle.replicates
    lists = {"id": cycle.person, "cluster": cycle.cluster, "school": cycle.school}
    roles = {f"{role}:{at}": column for role, columns in lists.items() for at, column in enumerate(columns)}
    single = {"weight": cycle.weight, "senate": cycle.senate}
    single |= {"zone": scheme.zone, "half": scheme.half} if scheme else {}
    roles |= {role: column for role, column in single.items() if column}
    roles |= {f"group:{name}": column for name, column in sorted(cycle.groups.items())}
    roles |= {f"number:{column}": column for column in sorted(cycle.conditioning.numbers)}
    return roles | {f"category:{column}": column for column in sorted(cycle.conditioning.categories)}


def missing_column(name: str, column: str, setting: str, header: tuple[str, ...]) -> Problem:
    hint = f"{suggestion(column, header)}The header has {some(filter(None, header))}."
    fix = f"Add the column, or correct {setting}."
    return Problem(file=name, rule=f'the column "{column}" is missing', hint=hint, fix=fix)


def read_part(cycle: Cycle, name: str, book: CodeBook | None, problems: Problems) -> Part:
    """Read a file of responses or, without a code book, of students. Faults in cells go to `problems`."""
    roles = named_roles(cycle)
    long = cycle.long if book else None
    items = book.items if book else {}
    keys = {"item": long.item, "response": long.response} if long else {}
    wanted = {*roles.values(), *(keys.values() if long else (item.column for item in items.values()))}
    table = open_table(
        cycle.folder / name, Source(name, wanted, cycle.sheet if book else None, cycle.encoding)
    )
    at = {role: table.find(column) for role, column in (roles | keys).items()}
    found = {item: table.find(row.column) for item, row in items.items() if not long}
    positions = {role: position for role, position in at.items() if position is not None}
    columns = {item: position for item, position in found.items() if position is not None}
    if not positions and not columns:
        hint = f"Its first row of names has {some(filter(None, table.columns))}."
        fix = "Check that it is the right file, and that it has a header."
        raise Refusal(Problem(file=name, rule="it has none of the study's columns", hint=hint, fix=fix))
    table.check_header()
    Problems(
        missing_column(name, column, "`long`" if role in keys else "`person`", table.columns)
        for role, column in (roles | keys).items()
        if role not in positions and (role in keys or tables.role(role) == "id")
    ).refuse_any()
    if book and not long and not columns:
        rule = "it has none of the item table's columns"
        fix = "Check the columns `item` and `column` there. For one row per response, set `long`."
        raise Refusal(Problem(file=name, rule=rule, hint=f"The header has {some(table.columns)}.", fix=fix))
    own = {role: position for role, position in positions.items() if role not in keys}
    own |= _replicate_columns(cycle, table, set(positions.values()) | set(columns.values()))

    unlisted: set[str] = set()
    frames, responses, met = [], [], set(columns)
    n_persons = 0
    for batch in table.read_ahead([*positions.values(), *own.values(), *columns.values()]):
        persons = batch.select(
            pl.col(ROW).cast(pl.Int64), **{role: pl.col(str(position)) for role, position in own.items()}
        )
        local = np.arange(len(batch))
        index = codes = np.empty(0, np.int32)
        if book and long:
            names = item_names(batch, table, positions["item"], positions["response"], book, unlisted)
            met |= set(names.drop_nulls().unique())
            index, codes = long_codes(batch, names, table, positions["response"], book)
            first = persons.select(pl.col(ROW).min().over(list(own))).to_series().to_numpy()
            _, kept, local = np.unique(first, return_index=True, return_inverse=True)
            persons = persons[kept]
        elif book:
            index, codes = wide_codes(batch, table, columns, book)
        rows = batch[ROW].to_numpy()[index if long else index[:0]]
        responses.append(np.stack([(local + n_persons).astype(np.int32)[index], codes]))
        frames.append((persons, rows.astype(np.int32)))
        n_persons += len(persons)
    owners, codes = np.concatenate(responses, axis=1)
    persons = pl.concat([frame for frame, _ in frames], how="vertical_relaxed")

    # A row with nothing in the study's columns is an empty row, however a spreadsheet padded it.
    filled = np.zeros(len(persons), bool)
    filled[owners] = True
    for role in own:
        if not filled.all():
            filled |= cells.tidied(persons[role], cycle.blanks).is_not_null().to_numpy()
    if not filled.all():
        persons, owners = persons.filter(filled), (np.cumsum(filled, dtype=np.int32) - 1)[owners]
    if persons.is_empty():
        raise table.source.refusal("it has a header and no persons", "Export it again.")
    return Part(
        name=name,
        columns={role: table.columns[position] for role, position in own.items()},
        persons=_typed(persons, cycle, table, own, problems).with_columns(pl.lit(name).alias(FILE)),
        owners=owners,
        codes=codes,
        rows=np.concatenate([rows for _, rows in frames]) if long else None,
        items=frozenset(met),
        unlisted=frozenset(unlisted),
        header=table.columns,
        encoding=None if cycle.encoding else table.encoding,
    )


def _replicate_columns(cycle: Cycle, table: CellTable, taken: set[int]) -> dict[str, int]:
    found = {}
    for pattern in cycle.replicates.columns if cycle.replicates else ():
        for position, column in enumerate(table.columns):
            if position not in taken and fnmatchcase(folded(column), folded(pattern).replace("[", "[[]")):
                found[f"replicate:{folded(column)}"] = table.find(column) or position
    return {role: found[role] for role in sorted(found, key=natural)}


def _typed(
    written: pl.DataFrame, cycle: Cycle, table: CellTable, positions: Mapping[str, int], problems: Problems
) -> pl.DataFrame:
    """The persons' columns as labels and numbers, validated."""
    from pandera.errors import SchemaErrors

    def report(name: str, index: pl.Series, rule: str, fix: str) -> None:
        if len(index) and name not in reported:
            reported.add(name)
            cell = written[name][index[0]]
            value = None if cell is None or not str(cell).strip() else str(cell)
            rule = rule if value else f"the cell is empty, but {rule}"
            place = {"file": table.source.name, "column": table.columns[positions[name]]}
            row, others = written[ROW][index[0]], len(index) - 1
            problems.append(Problem(**place, row=row, value=value, rule=rule, fix=fix, others=others))

    reported: set[str] = set()
    columns = [written[ROW]]
    for name, position in positions.items():
        column = cells.without_missing(written[name], table.variables.get(position))
        if tables.role(name) not in tables.NUMERIC:
            columns.append(cells.labels(column, cycle.blanks))
            rounded = columns[-1].str.contains(f"^{ROUNDED_ID}$").arg_true()
            report(name, rounded, "an id in that form has lost digits", "Export the column again, as text.")
            continue
        values, ambiguous = cells.numbers(column, cycle.blanks, cycle.decimal)
        fix = 'Set decimal = "." or decimal = "," under [data].'
        report(name, ambiguous.arg_true(), "its mark could stand for decimals or for thousands", fix)
        if tables.role(name) == "number":
            words = values.is_null() & cells.tidied(column, cycle.blanks).is_not_null()
            fix = "Correct the cell, or list the column under `categories`."
            report(name, words.arg_true(), "a column under `numbers` must hold numbers", fix)
        columns.append(values)
    persons = pl.DataFrame(columns)
    # pandera reads some names as patterns, so it sees the roles with numbers in place of the users' names.
    plain = {
        re.sub(":.*", f":{number}", name, flags=re.S): name for number, name in enumerate(persons.columns)
    }
    try:
        renamed = pl.DataFrame([persons[name].alias(short) for short, name in plain.items()])
        tables.persons_schema(plain).validate(renamed, lazy=True)
    except SchemaErrors as errors:
        for (short,), cases in errors.failure_cases.group_by("column", maintain_order=True):
            role = tables.role(str(short))
            fix = _FIXES.get(role, "Correct the cell, or delete the row if it is no sampled person.")
            report(plain[str(short)], cases["index"].unique().sort(), tables.RULES[role], fix)
    return persons


_FIXES = {"half": "Recode the column: 1 for the half whose weight is doubled, 0 for the other."}
