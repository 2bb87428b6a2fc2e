"""Connections to DuckDB files, and names and texts as SQL."""

from pathlib import Path

import duckdb

from trendlink.flows.warehouse.files import OFFLINE

Connection = duckdb.DuckDBPyConnection


def attach(path: Path, options: str) -> Connection:
    """Attach to a database of its own, or a process would keep seeing the file that it first opened."""
    connection = duckdb.connect(config=OFFLINE | {"temp_directory": ""})
    try:
        execute(connection, f"ATTACH {literal(path)} AS trends (TYPE duckdb, {options}); USE trends")
    except BaseException:
        connection.close()
        raise
    return connection


def execute(connection: Connection, sql: str) -> None:
    connection.execute(sql).fetchall()


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
