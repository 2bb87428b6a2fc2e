"""A cycle as it is stored: enough to score it again, and to place a code, without its files."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from hashlib import blake2b, sha256
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

from trendlink.flows.ingest.notes import Note
from trendlink.flows.warehouse import system
from trendlink.flows.warehouse.files import OFFLINE
from trendlink.schemas.problems import Problem, Refusal
from trendlink.schemas.spelling import natural
from trendlink.schemas.study_file import Replicates

FORMAT = 2  # of the stored file. Format 1 has no forms and no value labels, and its notes are plain text.
ITEM_SET = "item_set"  # the persons' column that says which of `RawCycle.item_sets` their file has
VALUE_LABELS = pl.Schema(dict.fromkeys(("role", "value", "label", "file"), pl.String))

_COMMENTS = {
    "cycle": "One row: the format's number, the replication scheme, the items and the persons' columns.",
    "persons": "One row for each person, by id. cycle.about has the roles of the columns c0, c1 and so on.",
    "codes": "One row for each code of each item, with its count and the first place where it stands.",
    "responses": "One row for each cell that is not blank.",
}


@dataclass(frozen=True, eq=False)
class RawCycle:
    """A cycle's persons and their unscored codes."""

    persons: pl.DataFrame  # in canonical order; each column's name starts with its role (schemas.cycle)
    codes: pl.DataFrame  # schemas.cycle.CODES, by item, form and code
    responses: pl.DataFrame  # person (a row of `persons`) and code_id
    items: tuple[str, ...]  # those that the files have, also without any code
    replicates: Replicates | None
    notes: tuple[Note, ...]
    item_sets: tuple[tuple[str, ...], ...]  # the items of each kind of file, where wide files differ in them
    value_labels: pl.DataFrame  # VALUE_LABELS, as each file has them, for the values that persons have
    unread: tuple[str, ...]  # the columns or, in long files, the items that the study does not use

    @property
    def forms(self) -> tuple[str, ...]:
        """The persons' forms, as the files spell them."""
        has_forms = "form" in self.persons.columns
        return tuple(self.persons["form"].drop_nulls().unique().sort()) if has_forms else ()

    @property
    def jurisdictions(self) -> dict[str | None, pl.Series]:
        """The rows of each one's persons, in the names' order; without jurisdictions, all under None."""
        if "jurisdiction" not in self.persons.columns:
            return {None: pl.int_range(len(self.persons), eager=True)}
        rows = self.persons.select("jurisdiction").with_row_index().partition_by("jurisdiction", as_dict=True)
        return {name: rows[name,]["index"] for name in sorted((str(name) for (name,) in rows), key=natural)}

    def contents(self) -> dict[str, str]:
        """By jurisdiction, a hash of all that scoring it reads. Others add only their codes and labels."""
        keys = self.codes["item", "form", "on_form", "code"].rows()
        replicates = self.replicates and self.replicates.model_dump(mode="json")
        shared = [
            self.persons.columns,
            keys,
            self.items,
            replicates,
            self.item_sets,
            self.value_labels.rows(),
        ]
        persons = self.persons.with_columns(
            pl.Series("answers:", answer_sums(keys, self.responses, len(self.persons)))
        )
        hashes, of_shared = {}, sha256(json.dumps(shared).encode())
        for name, rows in self.jurisdictions.items():
            content, own = of_shared.copy(), persons[rows]
            content.update(own.select(~pl.selectors.float()).write_csv().encode())
            for column in own.select(pl.selectors.float()):
                content.update(column.to_numpy().tobytes())
            hashes[str(name)] = content.hexdigest()
        return hashes


def answer_sums(codes: Sequence[object], responses: pl.DataFrame, n_persons: int) -> np.ndarray:
    """(n_persons,): equal for persons with equal answers, as a sum of the hashes of their `codes`."""
    digests = b"".join(blake2b(repr(code).encode(), digest_size=8).digest() for code in codes)
    sums = np.zeros(n_persons, np.uint64)
    for batch in responses.iter_slices(2**18):
        np.add.at(
            sums, batch["person"].to_numpy(), np.frombuffer(digests, "<u8")[batch["code_id"].to_numpy()]
        )
    return sums


def write_cycle(raw: RawCycle, target: Path) -> None:
    about = {
        "columns": raw.persons.columns,
        "items": raw.items,
        "replicates": raw.replicates and raw.replicates.model_dump(mode="json"),
        "notes": raw.notes,
        "item_sets": raw.item_sets,
        "value_labels": raw.value_labels.rows(),
        "unread": raw.unread,
    }
    # Users' names stay out of SQL, which would not tell "Sex" from "sex".
    numbered = raw.persons.rename({name: f"c{number}" for number, name in enumerate(raw.persons.columns)})
    tables = {
        "cycle": pl.DataFrame({"format": [FORMAT], "about": [json.dumps(about)]}),
        "persons": numbered.with_row_index("person"),
        "codes": raw.codes,
        "responses": raw.responses,
    }
    with duckdb.connect(target, config=OFFLINE | {"storage_compatibility_version": "v1.0.0"}) as connection:
        system.restrict(target, system.OWNER_WRITES)
        for name, frame in tables.items():
            connection.register("incoming", frame.to_arrow())
            connection.execute(f"CREATE TABLE {name} AS FROM incoming").fetchall()
            connection.execute(f"COMMENT ON TABLE {name} IS $${_COMMENTS[name]}$$").fetchall()


def open_stored(file: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(file, read_only=True, config=OFFLINE)
    [(number,)] = connection.execute("SELECT format FROM cycle").fetchall()
    if number > FORMAT:
        connection.close()
        rule = f"a later release wrote this cycle, in format {number}"
        raise Refusal(Problem(file=file.name, rule=rule, fix="Upgrade trendlink."))
    return connection


def read_stored(
    file: Path, items: Collection[str] | None = None, jurisdiction: str | None = None
) -> RawCycle:
    """`read_opened` of a file."""
    with open_stored(file) as connection:
        return read_opened(connection, items, jurisdiction)


def read_opened(
    connection: duckdb.DuckDBPyConnection, items: Collection[str] | None, jurisdiction: str | None
) -> RawCycle:
    """The stored cycle or one jurisdiction of it, with the responses to these items or to all.

    Without any item, the replicate weights are left blank too.
    """
    about = json.loads(connection.execute("SELECT about FROM cycle").fetchall()[0][0])
    persons_of, values = "persons", []
    if jurisdiction is not None:
        persons_of, values = (
            f"persons WHERE c{about['columns'].index('jurisdiction')} = ?",
            [jurisdiction],
        )
    columns = ", ".join(
        "NULL" if items is not None and not len(items) and name.startswith("replicate:") else f"c{number}"
        for number, name in enumerate(about["columns"])
    )
    persons = connection.sql(
        f"SELECT person, {columns} FROM {persons_of} ORDER BY person", params=values
    ).pl()
    rows = persons.drop_in_place("person").cast(pl.Int32)
    codes = connection.sql("FROM codes ORDER BY code_id").pl()
    wanted = codes if items is None else codes.filter(pl.col("item").is_in(list(items)))
    connection.register("wanted", wanted.select("code_id").to_arrow())
    only = "" if len(wanted) == len(codes) else "SEMI JOIN wanted USING (code_id)"
    query = f"SELECT person, code_id FROM responses {only} WHERE person BETWEEN {rows[0]} AND {rows[-1]}"
    responses = connection.sql(query).pl()
    if jurisdiction is not None:
        responses = responses.filter(pl.col("person").is_in(rows.implode()))
        responses = responses.with_columns(person=rows.search_sorted(responses["person"]).cast(pl.Int32))
    persons.columns = about["columns"]
    if "form" not in codes.columns:
        codes = codes.with_columns(form=pl.lit(None, pl.String), on_form=True)
    return RawCycle(
        persons=persons,
        codes=codes,
        responses=responses,
        items=tuple(about["items"]),
        replicates=about["replicates"] and Replicates(**about["replicates"]),
        notes=tuple(Note("note", note) if isinstance(note, str) else Note(*note) for note in about["notes"]),
        item_sets=tuple(map(tuple, about.get("item_sets", ()))),
        value_labels=pl.DataFrame(about.get("value_labels", []), VALUE_LABELS, orient="row"),
        unread=tuple(about.get("unread", ())),
    )
