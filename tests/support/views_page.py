"""Writes docs/views.md from the comments of a new warehouse: python tests/support/views_page.py"""

from pathlib import Path
from tempfile import TemporaryDirectory

from trendlink.flows.warehouse.connection import attach
from trendlink.flows.warehouse.migrate import migrate
from trendlink.schemas.results import TABLES

INTRODUCTION = """<!-- Generated from schemas/results by tests/support/views_page.py. -->
# Views

`warehouse/trends.duckdb` holds every version of every result, and no student row or answer key. Each view
shows the newest version, and the view of the same name in the schema `history` shows all versions.
[Operations](operations.md#analysts) says how to connect.

- Means, SDs and their errors are on the reporting scale.
- A figure that is suppressed or cannot be estimated is NULL, and `reason` says why where the view has it.
  Every view suppresses the figures on too few persons. See [who may see what](disclosure.md).
- Filter on `is_headline` or `analysis`: every analysis has its own rows. Sort cycles by `cycle_order`.
- `grouping` is also a keyword of SQL, so write it as `"grouping"`.
"""
SHARED = ("version", "analysis", "is_headline", "domain", "jurisdiction", "cycle", "cycle_order")
SHARED += ("degrees_of_freedom", "lower", "upper", "reason", "reason_code")


def views_page():
    with TemporaryDirectory() as folder, attach(Path(folder, "new"), "READ_WRITE") as connection:
        migrate(connection, 0)
        views = dict(
            connection.execute("SELECT view_name, comment FROM duckdb_views() WHERE NOT internal").fetchall()
        )
        columns = connection.execute(
            "SELECT table_name, column_name, data_type, comment FROM duckdb_columns() "
            "WHERE schema_name = 'history' ORDER BY column_index"
        ).fetchall()
    shared = [column[1:] for column in columns if column[0] == "trend" and column[1] in SHARED]
    parts = [INTRODUCTION, "## Shared columns\n", _table(shared)]
    for name in TABLES:
        own = [column[1:] for column in columns if column[0] == name]
        has = ", ".join(f"`{column[0]}`" for column in own if column in shared)
        parts += [f"## {name}\n\n{views[name]}\n\nShared columns: {has}.\n"]
        parts += [_table([column for column in own if column not in shared])]
    return "\n".join(parts)


def _table(columns):
    rows = [f"| `{name}` | {kind.lower()} | {comment} |\n" for name, kind, comment in columns]
    return "".join(["| Column | Type | Meaning |\n|---|---|---|\n", *rows])


if __name__ == "__main__":
    (Path(__file__).parents[2] / "docs" / "views.md").write_text(views_page())
