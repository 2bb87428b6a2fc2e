"""trends.duckdb: read in place, and written as a copy that a rename publishes."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import polars as pl

from trendlink.flows.warehouse.files import OFFLINE, disk_faults, put_in_place
from trendlink.schemas.problems import Problem, Refusal, some

RESULTS = "trends.duckdb"
Connection = duckdb.DuckDBPyConnection


@dataclass(frozen=True)
class Results:
    """One version of a warehouse's results."""

    connection: Connection
    version: int

    def view(self, name: str) -> pl.DataFrame:
        """This version's rows of a view, in the order in which they were published."""
        rows = "version <= ?" if name == "releases" else "version = ?"
        return self.query(f"FROM stored.{_identifier(name)} WHERE {rows} ORDER BY rowid", self.version)

    def query(self, sql: str, *parameters: Any) -> pl.DataFrame:
        answer = self.connection.sql(sql, params=list(parameters) or None)
        kinds = dict(zip(answer.columns, map(str, answer.types), strict=True))
        # polars has no type for SQL's intervals.
        if intervals := [_identifier(name) for name, kind in kinds.items() if "INTERVAL" in kind]:
            answer = answer.project(
                f"* REPLACE ({', '.join(f'{name}::VARCHAR AS {name}' for name in intervals)})"
            )
        return answer.pl()

    def at(self, version: int | str | None) -> "Results":
        """Another version, by its number or a release's name; None is the newest."""
        numbers = self.query("SELECT version FROM stored.versions")["version"].to_list()
        releases = dict(self.query("SELECT name, version FROM stored.releases").rows())
        known = {str(number): number for number in numbers} | releases | {None: max(numbers)}
        if (found := known.get(version if version is None else str(version))) is None:
            names = f", or a release: {some(releases)}" if releases else ""
            fix = f"Give a number from 1 to {max(numbers)}{names}."
            raise Refusal(Problem(rule=f'there is no version "{version}"', fix=fix))
        return replace(self, version=found)


@contextmanager
def open_results(warehouse: Path, version: int | str | None = None) -> Iterator[Results]:
    """Read-only, and without access to any other file. The views' plain names show the chosen version."""
    path = warehouse / RESULTS
    if not path.is_file():
        fix = "Run `trendlink update` first, or name the warehouse with --warehouse."
        raise Refusal(Problem(file=str(warehouse), rule="no version is published here", fix=fix))
    with ExitStack() as stack:
        connection = _in_place(path)
        if connection is None:
            copy = Path(stack.enter_context(TemporaryDirectory())) / RESULTS
            _migrated_copy(path, copy).close()
            connection = _attached(copy, "READ_ONLY")
        stack.enter_context(closing(connection))
        results = Results(connection, 0).at(version)
        if version is not None:
            views = "SELECT view_name FROM duckdb_views() WHERE schema_name = 'history'"
            for name in results.query(views)["view_name"]:
                rows = f"version {'<=' if name == 'releases' else '='} {results.version}"
                view = _identifier(name)
                _run(connection, f"CREATE TEMP VIEW {view} AS FROM history.{view} WHERE {rows}")
        _run(connection, "SET enable_external_access = false; SET lock_configuration = true")
        yield results


@contextmanager
def newest(warehouse: Path) -> Iterator[Results | None]:
    """None where nothing is published yet."""
    with ExitStack() as stack:
        yield stack.enter_context(open_results(warehouse)) if (warehouse / RESULTS).exists() else None


@contextmanager
def publishing(warehouse: Path, scratch: Path) -> Iterator[Connection]:
    """A copy of the results, which replaces them unless the block raises. The caller holds the lock."""
    path, draft = warehouse / RESULTS, scratch / RESULTS
    with disk_faults(), closing(_migrated_copy(path, draft)) as connection:
        yield connection
        _run(connection, "CHECKPOINT trends")
    # DuckDB would replay another client's log into the new file.
    if (log := path.with_name(f"{RESULTS}.wal")).exists():
        rule = "a client has opened the results for writing, and left this log of its changes"
        fix = "Close that client, delete the log if it stays, and try again. Analysts connect read-only."
        raise Refusal(Problem(file=str(log), rule=rule, fix=fix))
    put_in_place(draft, path, 0o444)


def append(connection: Connection, tables: Mapping[str, pl.DataFrame]) -> None:
    """Each table must pass its pandera schema."""
    from trendlink.schemas.results import TABLES

    for name, table in tables.items():
        schema = TABLES[name]
        typed = table.select(pl.col(key).cast(column.dtype.type) for key, column in schema.columns.items())
        connection.register("incoming", schema.validate(typed).to_arrow())
        _run(connection, f"INSERT INTO stored.{name} BY NAME FROM incoming")
        connection.unregister("incoming")


def migrations() -> list[str]:
    """The scripts in order. A warehouse's format is the number of those that it has had."""
    scripts = [each for each in files("trendlink.sql").joinpath("migrations").iterdir() if each.is_file()]
    return [
        script.read_text(encoding="utf-8")
        for script in sorted(scripts, key=lambda script: script.name)
        if script.name.endswith(".sql")
    ]


def _in_place(path: Path) -> Connection | None:
    """None if only a copy can be read: the format is older, or a client has locked the file for writing."""
    try:
        connection = _attached(path, "READ_ONLY")
    except duckdb.Error:
        return None
    with ExitStack() as unless_kept:
        unless_kept.enter_context(closing(connection))
        if _format(connection, path) < len(migrations()):
            return None
        unless_kept.pop_all()
    return connection


def _migrated_copy(path: Path, copy: Path) -> Connection:
    if not path.exists():
        # No 1.x client opens DuckDB's default format.
        connection, done = _attached(copy, "STORAGE_VERSION 'v1.0.0'"), 0
    else:
        shutil.copyfile(path, copy)
        try:
            connection = _attached(copy, "READ_WRITE")
        except duckdb.Error:
            raise _unreadable(path) from None
        done = _format(connection, path)
    if pending := migrations()[done:]:
        _run(connection, "BEGIN")
        for number, script in enumerate(pending, done + 1):
            _run(connection, f"{script}; INSERT INTO stored.migrations VALUES ({number})")
        _comment(connection)
        _run(connection, "COMMIT")
    return connection


def _format(connection: Connection, path: Path) -> int:
    try:
        [(number,)] = connection.execute("SELECT max(format) FROM stored.migrations").fetchall()
    except duckdb.Error:
        raise _unreadable(path) from None
    if number > len(migrations()):
        rule = f"a newer release wrote it, in format {number}, and this one knows format {len(migrations())}"
        raise Refusal(Problem(file=str(path), rule=rule, fix="Upgrade trendlink."))
    return int(number)


def _unreadable(path: Path) -> Refusal:
    fix = "Restore it from a backup or, if a newer release wrote it, upgrade trendlink."
    return Refusal(Problem(file=str(path), rule="it cannot be read as trendlink's results", fix=fix))


def _comment(connection: Connection) -> None:
    """Each table and column is described once, in its pandera schema."""
    from trendlink.schemas.results import TABLES

    statements = []
    for name, schema in TABLES.items():
        for kind, place in (("TABLE", "stored"), ("VIEW", "history"), ("VIEW", "main")):
            statements.append(f"COMMENT ON {kind} {place}.{name} IS {_literal(schema.description)}")
            statements += [
                f"COMMENT ON COLUMN {place}.{name}.{_identifier(key)} IS {_literal(column.description)}"
                for key, column in schema.columns.items()
            ]
    _run(connection, ";".join(statements))


def _attached(path: Path, options: str) -> Connection:
    """Attached to a database of its own, or a process would keep seeing the file that it first opened."""
    connection = duckdb.connect(config=OFFLINE | {"temp_directory": ""})
    try:
        _run(connection, f"ATTACH {_literal(path)} AS trends (TYPE duckdb, {options}); USE trends")
    except BaseException:
        connection.close()
        raise
    return connection


def _run(connection: Connection, sql: str) -> None:
    connection.execute(sql).fetchall()


def _literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
