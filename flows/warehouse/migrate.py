"""Brings a file of results to today's format.

Tables, views and comments are made anew from their descriptions in schemas/results, and keep all their rows.
Then each script in sql/migrations that the file has not had fills what no column's default can.
"""

from collections.abc import Iterator
from importlib.resources import files

import polars as pl

from trendlink.flows.warehouse.connection import Connection, execute, identifier, literal
from trendlink.schemas.results import TABLES
from trendlink.schemas.results.table import Column, StoredTable

_SQL_TYPES = {
    pl.String: "VARCHAR",
    pl.Int64: "BIGINT",
    pl.Boolean: "BOOLEAN",
    pl.Float64: "DOUBLE",
    pl.Datetime: "TIMESTAMP",
}
_SCHEMAS = """
    CREATE SCHEMA IF NOT EXISTS stored;
    CREATE SCHEMA IF NOT EXISTS history;
    CREATE TABLE IF NOT EXISTS stored.migrations (format BIGINT NOT NULL);
    COMMENT ON TABLE stored.migrations IS 'One row for each migration that this file has had.';
    COMMENT ON COLUMN stored.migrations.format IS 'Its number. The highest is the format of the file.'
"""


def migrations() -> dict[int, str]:
    """The scripts in order, each under the number of the format that it leads to."""
    scripts = sorted(files("trendlink.sql").joinpath("migrations").iterdir(), key=lambda script: script.name)
    return {
        int(script.name.partition("_")[0]): script.read_text(encoding="utf-8")
        for script in scripts
        if script.name.endswith(".sql")
    }


def current_format() -> int:
    return max(migrations())


def migrate(connection: Connection, from_format: int) -> None:
    """`from_format` is 0 for an empty file."""
    pending = {number: script for number, script in migrations().items() if number > from_format}
    if not pending:
        return
    listed = connection.execute("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'stored'")
    existing = {name for (name,) in listed.fetchall()}
    statements = ["BEGIN", _SCHEMAS]
    for name, table in TABLES.items():
        statements += _table_statements(name, table, name in existing)
    for name, table in TABLES.items():
        statements += _view_statements(name, table)
    for number, script in pending.items():
        statements += [script, f"INSERT INTO stored.migrations VALUES ({number})"]
    execute(connection, ";\n".join([*statements, "COMMIT"]))


def of_version(table: StoredTable, version: int | str) -> str:
    """The SQL condition for the rows that a version shows."""
    return f"version {'<=' if table.cumulative else '='} {version}"


def _table_statements(name: str, table: StoredTable, exists: bool) -> Iterator[str]:
    # pandera checks keys and NULLs before each insert. An index would multiply the file's size.
    columns = ", ".join(_definition(key, column) for key, column in table.columns.items())
    if exists:
        yield f"ALTER TABLE stored.{name} RENAME TO earlier"
    yield f"CREATE TABLE stored.{name} ({columns})"
    if exists:
        yield f"INSERT INTO stored.{name} BY NAME (FROM stored.earlier ORDER BY rowid)"
        yield "DROP TABLE stored.earlier"


def _definition(name: str, column: Column) -> str:
    is_list = isinstance(column.dtype, pl.List)
    sql_type = _SQL_TYPES[(column.dtype.inner if is_list else column.dtype).base_type()]
    default = "" if column.default is None else f" DEFAULT {literal(column.default)}"
    return f"{identifier(name)} {sql_type}{'[]' if is_list else ''}{default}"


def _view_statements(name: str, table: StoredTable) -> Iterator[str]:
    # DuckDB 1.x rejects a view with a computed column that has no alias.
    newest = of_version(table, "(SELECT max(version) AS newest FROM stored.versions)")
    yield f"CREATE OR REPLACE VIEW history.{name} AS SELECT * FROM stored.{name}"
    yield f"CREATE OR REPLACE VIEW main.{name} AS SELECT * FROM stored.{name} WHERE {newest}"
    for kind, schema in (("TABLE", "stored"), ("VIEW", "history"), ("VIEW", "main")):
        yield f"COMMENT ON {kind} {schema}.{name} IS {literal(table.description)}"
        for key, column in table.columns.items():
            yield f"COMMENT ON COLUMN {schema}.{name}.{identifier(key)} IS {literal(column.description)}"
