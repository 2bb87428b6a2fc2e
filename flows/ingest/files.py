"""Reads one file of a cycle into its persons and its responses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trendlink.flows.reading import cells, open_table
from trendlink.flows.reading.table import ROW, Source, Table
from trendlink.schemas import limits, tables
from trendlink.schemas.items import Item
from trendlink.schemas.problems import Problem, Problems, Refusal, some, suggestion
from trendlink.schemas.spelling import code, folded, label, natural
from trendlink.schemas.study import Cycle

FILE = "file"
Numbers = NDArray[np.int32]


@dataclass
class CodeBook:
    """Numbers each item's codes as they are met, and keeps the first place of each."""

    items: Mapping[str, Item]
    blanks: frozenset[str]
    numbers: dict[tuple[str, str], int] = field(default_factory=dict)
    places: list[tuple[str, int, str]] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)
    blanks_met: set[tuple[str, str]] = field(default_factory=set)

    def number(self, item: str, text: str, file: str, row: int, column: str) -> int:
        """The number of this cell's code; -1 for a blank."""
        key = (item, code(text))
        if not key[1] or key[1] in self.blanks:
            self.blanks_met.add(key)
            return -1
        if key not in self.numbers:
            self.numbers[key] = len(self.places)
            self.places.append((file, row, column))
            self.sizes[item] = self.sizes.get(item, 0) + 1
            if self.sizes[item] > limits.CODES:
                rule = f"item {item} has more than {limits.CODES:,} different codes"
                fix = "Check that the item table names the right column."
                raise Refusal(Problem(file=file, row=row, column=column, rule=rule, fix=fix))
        return self.numbers[key]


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


def named_roles(cycle: Cycle) -> dict[str, str]:
    """The column for each role (schemas.tables) but the replicate weights."""
    scheme = cycle.replicates
    roles = {f"id:{number}": column for number, column in enumerate(cycle.person)}
    single = {
        "weight": cycle.weight,
        "cluster": cycle.cluster,
        "school": cycle.school,
        "senate": cycle.senate,
    }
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

    frames, responses, unlisted, met = [], [], set(), set(columns)
    n_persons = 0
    for batch in table.batches([*positions.values(), *own.values(), *columns.values()]):
        persons = batch.select(ROW, **{role: pl.col(str(position)) for role, position in own.items()})
        owners = np.arange(len(batch), dtype=np.int32)
        index, codes = owners[:0], owners[:0]
        if book and long:
            names = _item_names(batch, table, positions["item"], positions["response"], book, unlisted)
            met |= set(names.drop_nulls().unique())
            index, codes = _long_codes(batch, names, table, positions["response"], book)
            first = persons.select(pl.col(ROW).min().over(list(own))).to_series().to_numpy()
            _, kept, owners = np.unique(first, return_index=True, return_inverse=True)
            persons = persons[kept]
        elif book:
            index, codes = _wide_codes(batch, table, columns, book)
        rows = batch[ROW].to_numpy()[index if long else index[:0]]
        responses.append(np.stack([owners[index] + n_persons, codes]).astype(np.int32))
        frames.append((persons, rows.astype(np.int32)))
        n_persons += len(persons)
    owners, codes = np.concatenate(responses, axis=1)
    persons = pl.concat([frame for frame, _ in frames], how="vertical_relaxed")

    # A row with nothing in the study's columns is an empty row, however a spreadsheet padded it.
    filled = np.bincount(owners, minlength=len(persons)) > 0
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
    )


def _replicate_columns(cycle: Cycle, table: Table, taken: set[int]) -> dict[str, int]:
    found = {}
    for pattern in cycle.replicates.columns if cycle.replicates else ():
        for position, column in enumerate(table.columns):
            if position not in taken and fnmatchcase(folded(column), folded(pattern).replace("[", "[[]")):
                found[f"replicate:{folded(column)}"] = table.find(column) or position
    return {role: found[role] for role in sorted(found, key=natural)}


def _wide_codes(
    batch: pl.DataFrame, table: Table, columns: Mapping[str, int], book: CodeBook
) -> tuple[Numbers, Numbers]:
    """Each response's row in the batch, and its code's number."""
    rows, indices, codes = batch[ROW].to_numpy(), [], []
    by_name = batch.to_dict()
    for item, position in columns.items():
        column = by_name[str(position)]
        if column.has_nulls():
            book.blanks_met.add((item, ""))
        index = np.flatnonzero(column.is_not_null().to_numpy())
        numbers = _numbered(item, column.drop_nulls(), rows[index], table, position, book)
        indices.append(index[numbers >= 0])
        codes.append(numbers[numbers >= 0])
    return np.concatenate(indices).astype(np.int32), np.concatenate(codes)


def _long_codes(
    batch: pl.DataFrame, names: pl.Series, table: Table, position: int, book: CodeBook
) -> tuple[Numbers, Numbers]:
    frame = batch.select(ROW, value=pl.col(str(position)).cast(pl.String).fill_null(""), item=names)
    numbers = np.full(len(batch), -1, np.int32)
    for (item,), own in frame.with_row_index().drop_nulls("item").group_by("item", maintain_order=True):
        numbers[own["index"]] = _numbered(str(item), own["value"], own[ROW].to_numpy(), table, position, book)
    index = np.flatnonzero(numbers >= 0).astype(np.int32)
    return index, numbers[index]


def _numbered(item: str, values: pl.Series, rows: NDArray, table: Table, at: int, book: CodeBook) -> Numbers:
    """The code numbers of one item's cells. Only the few different cells pass through Python."""
    if values.is_empty():
        return np.empty(0, np.int32)
    values = values.cast(pl.String)
    first = values.arg_unique().to_numpy()
    texts = values.gather(first)
    numbers = [
        book.number(item, text, table.source.name, int(row), table.columns[at])
        for text, row in zip(texts, rows[first], strict=True)
    ]
    return np.array(numbers, np.int32)[values.cast(pl.Enum(texts)).to_physical().to_numpy()]


def _item_names(
    batch: pl.DataFrame, table: Table, at: int, response: int, book: CodeBook, unlisted: set[str]
) -> pl.Series:
    """The item of each row of a long file; null for one that the item table does not use."""
    written = batch[str(at)].cast(pl.String).fill_null("")
    exact = {row.column: item for item, row in book.items.items()}
    loose = {folded(column): item for column, item in exact.items()}
    names: dict[str, str | None] = {}
    for text in written.unique():
        names[text] = exact.get(label(text), loose.get(folded(label(text))))
        if names[text] is None and code(text) in {"", *book.blanks}:
            answered = cells.tidied(batch[str(response)], book.blanks).is_not_null()
            if len(rows := batch[ROW].filter(answered & (written == text))):
                place = {"file": table.source.name, "row": rows[0], "column": table.columns[at]}
                raise Refusal(Problem(**place, rule="the response has no item", fix="Name its item."))
        elif names[text] is None:
            unlisted.add(label(text))
    return written.replace_strict(names, return_dtype=pl.String)


def _typed(
    written: pl.DataFrame, cycle: Cycle, table: Table, positions: Mapping[str, int], problems: Problems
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
