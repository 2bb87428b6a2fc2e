"""trends.duckdb: read in place, and written as a copy that a rename publishes."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import polars as pl

from trendlink.flows.warehouse import system
from trendlink.flows.warehouse.connection import Connection, attach, execute, identifier
from trendlink.flows.warehouse.files import disk_faults, put_in_place, sha256_of
from trendlink.flows.warehouse.manifest import MANIFEST, RESULTS, SECRET, History, Manifest
from trendlink.flows.warehouse.migrate import current_format, migrate, of_version
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.results import TABLES

# What DuckDB raises for a damaged file, besides its bare Error. A faulty query has classes of its own.
_DAMAGE = (duckdb.IOException, duckdb.SerializationException, duckdb.FatalException, duckdb.InternalException)


@dataclass(frozen=True)
class Results:
    """One version of a warehouse's results."""

    connection: Connection
    version: int

    def view(self, name: str) -> pl.DataFrame:
        """This version's rows of a view, in the order in which they were published."""
        return self.query(
            f"FROM stored.{name} WHERE {of_version(TABLES[name], '?')} ORDER BY rowid", self.version
        )

    def query(self, sql: str, *parameters: Any) -> pl.DataFrame:
        answer = self.connection.sql(sql, params=list(parameters) or None)
        kinds = dict(zip(answer.columns, map(str, answer.types), strict=True))
        # polars has no type for SQL's intervals.
        if intervals := [identifier(name) for name, kind in kinds.items() if "INTERVAL" in kind]:
            answer = answer.project(
                f"* REPLACE ({', '.join(f'{name}::VARCHAR AS {name}' for name in intervals)})"
            )
        return answer.pl()

    @property
    def erased_at(self) -> datetime | None:
        """When this version's private data were erased, if they were."""
        times = self.view("erasures").filter(version=self.version)["erased_at"]
        return times[0] if len(times) else None

    def require_private_data(self) -> None:
        if (time := self.erased_at) is not None:
            rule = f"the private data of version {self.version} were erased on {time:%Y-%m-%d}"
            raise Refusal(Problem(rule=rule, fix="Only its figures are left. Name a later version."))

    def at(self, version: int | str | None) -> "Results":
        """Another version, by its number or a release's name; None is the newest."""
        numbers = self.query("SELECT version FROM stored.versions")["version"].to_list()
        releases = dict(self.query("SELECT name, version FROM stored.releases").rows())
        known = {str(number): number for number in numbers} | releases | {None: max(numbers)}
        if (number := known.get(version if version is None else str(version))) is None:
            names = f", or a release: {some(releases)}" if releases else ""
            fix = f"Give a number from 1 to {max(numbers)}{names}."
            raise Refusal(Problem(rule=f'there is no version "{version}"', fix=fix))
        return replace(self, version=number)


def select_rows(table: pl.DataFrame, **wanted: str | None) -> pl.DataFrame:
    """The rows with these values, where they are given. Without an analysis, the headline's."""
    if "analysis" in wanted and wanted["analysis"] is None:
        table = table.filter("is_headline")
    for column, value in wanted.items():
        if value is not None:
            known = table[column].drop_nulls().unique(maintain_order=True)
            if value not in known:
                rule = f'there is no {column.replace("_value", "")} "{value}"'
                raise Refusal(Problem(rule=rule, fix=f"Name one of {some(known, 30)}."))
            table = table.filter(pl.col(column) == value)
    return table


def warehouse_folder(study: Path | str, warehouse: Path | str | None = None) -> Path:
    """The named folder, or warehouse/ beside the study file. That file is not read, and may be broken."""
    if warehouse is not None:
        return Path(warehouse).absolute()
    study = Path(study).absolute()
    return (study.parent if study.is_file() else study) / "warehouse"


@contextmanager
def open_results(warehouse: Path, version: int | str | None = None) -> Iterator[Results]:
    """Read-only, and without access to any other file. The views' plain names show the chosen version."""
    # The manifest is read first, so that an update meanwhile cannot make the results look older than it.
    path, manifest = warehouse / RESULTS, Manifest.read(warehouse)
    if not path.is_file():
        if manifest:
            manifest.require_kept(warehouse, None)
        fix = "Run `trendlink update` first, or name the warehouse with --warehouse."
        raise Refusal(Problem(file=str(warehouse), rule="no version is published here", fix=fix))
    with _naming_damage(path), ExitStack() as stack:
        connection = _in_place(path)
        if connection is None:
            copy = Path(stack.enter_context(TemporaryDirectory())) / RESULTS
            with closing(_migrated_copy(path, copy)) as migrated, disk_faults():
                execute(migrated, "CHECKPOINT trends")
            connection = attach(copy, "READ_ONLY")
        stack.enter_context(closing(connection))
        if manifest:
            manifest.require_kept(warehouse, History.of(connection))
        results = Results(connection, 0).at(version)
        if version is not None:
            for name, table in TABLES.items():
                rows = of_version(table, results.version)
                execute(connection, f"CREATE TEMP VIEW {name} AS FROM history.{name} WHERE {rows}")
        execute(connection, "SET enable_external_access = false; SET lock_configuration = true")
        yield results


@contextmanager
def newest(warehouse: Path) -> Iterator[Results | None]:
    """The newest version, or None where nothing is published yet."""
    is_published = (warehouse / RESULTS).exists() or Manifest.read(warehouse)
    with ExitStack() as stack:
        yield stack.enter_context(open_results(warehouse)) if is_published else None


@contextmanager
def publishing(warehouse: Path, scratch: Path) -> Iterator[Connection]:
    """A copy of the results, which replaces them unless the block raises. The caller holds the lock."""
    path, draft = warehouse / RESULTS, scratch / RESULTS
    manifest = Manifest.read(warehouse)
    # Damage in an old version's rows must not be copied forward under a new hash.
    if path.exists() and (manifest is None or manifest.results_hash != sha256_of(path)):
        with open_results(warehouse) as results:
            read_every_row(results)
    with disk_faults():
        with closing(_migrated_copy(path, draft)) as connection:
            yield connection
            execute(connection, "CHECKPOINT trends")
        with closing(attach(draft, "READ_ONLY")) as written:
            history = History.of(written)
    manifest = Manifest(history, sha256_of(draft), sha256_of(warehouse / SECRET))
    (scratch / "manifest").write_text(manifest.to_json(), encoding="utf-8")
    # DuckDB would replay another client's log into the new file.
    if (log := path.with_name(f"{RESULTS}.wal")).exists():
        rule = "a client has opened the results for writing, and left this log of its changes"
        fix = "Close that client, delete the log if it stays, and try again. Analysts connect read-only."
        raise Refusal(Problem(file=str(log), rule=rule, fix=fix))
    put_in_place(draft, path, system.GROUP)
    put_in_place(scratch / "manifest", warehouse / MANIFEST, system.OWNER)


def read_every_row(results: Results) -> None:
    """Make DuckDB test the checksum of each block that holds a row of any version."""
    for name in TABLES:
        results.query(f"SELECT max(hash(stored_row)) FROM stored.{name} AS stored_row")


def require_unaltered(warehouse: Path) -> None:
    """Refuse results that are damaged anywhere, or are not byte for byte the file that was published."""
    manifest = Manifest.read(warehouse)
    with open_results(warehouse) as results:
        read_every_row(results)
        is_described = manifest is not None and manifest.history == History.of(results.connection)
    # An update may replace the file while it is hashed, and its manifest follows a moment later.
    if manifest and is_described and sha256_of(warehouse / RESULTS) != manifest.results_hash:
        with open_results(warehouse) as results:
            if manifest.history == History.of(results.connection):
                raise _damaged(warehouse / RESULTS, "it was damaged or altered after it was published")


def is_damage(error: Exception) -> bool:
    return type(error) is duckdb.Error or isinstance(error, _DAMAGE)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise MemoryError from None
    except duckdb.Error as error:
        if not is_damage(error):
            raise
        raise _damaged(path, f"it is damaged ({str(error).splitlines()[0].rstrip('.')})") from None


def _damaged(path: Path, rule: str) -> Refusal:
    return Refusal(Problem(file=str(path), rule=rule, fix="Restore it from a backup."))


def append(connection: Connection, tables: Mapping[str, pl.DataFrame]) -> None:
    """Add rows to the stored tables. Each must pass its pandera schema."""
    for name, table in tables.items():
        connection.register("incoming", TABLES[name].validate(table).to_arrow())
        execute(connection, f"INSERT INTO stored.{name} BY NAME FROM incoming")
        connection.unregister("incoming")


def _in_place(path: Path) -> Connection | None:
    """None if only a copy can be read: the format is older, or a client has locked the file for writing."""
    try:
        connection = attach(path, "READ_ONLY")
    except duckdb.Error:
        return None
    with ExitStack() as unless_kept:
        unless_kept.enter_context(closing(connection))
        if _format(connection, path) < current_format():
            return None
        unless_kept.pop_all()
    return connection


def _migrated_copy(path: Path, copy: Path) -> Connection:
    if not path.exists():
        # No 1.x client opens DuckDB's default format.
        connection, from_format = attach(copy, "STORAGE_VERSION 'v1.0.0'"), 0
    else:
        shutil.copyfile(path, copy)
        try:
            connection = attach(copy, "READ_WRITE")
        except duckdb.Error:
            raise _unreadable(path) from None
        from_format = _format(connection, path)
    migrate(connection, from_format)
    return connection


def _format(connection: Connection, path: Path) -> int:
    try:
        [(number,)] = connection.execute("SELECT max(format) FROM stored.migrations").fetchall()
    except duckdb.Error:
        raise _unreadable(path) from None
    if number > current_format():
        rule = f"a newer release wrote it, in format {number}, and this one knows format {current_format()}"
        raise Refusal(Problem(file=str(path), rule=rule, fix="Upgrade trendlink."))
    return int(number)


def _unreadable(path: Path) -> Refusal:
    fix = "Restore it from a backup or, if a newer release wrote it, upgrade trendlink."
    return Refusal(Problem(file=str(path), rule="it is damaged, or holds no results of trendlink", fix=fix))
