"""Which code and libraries make a result."""

import platform
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import irt_core
from trendlink import flows, schemas
from trendlink.flows.warehouse.codec import digest

LIBRARIES = ("numpy", "scipy", "numba", "polars", "duckdb", "pandera", "prefect")
# The parts of the application that can move a figure. Commands and reports cannot.
_IN_FLOWS = ("ingest/**/*.py", "pipeline/**/*.py", "checks.py", "warehouse/codec.py")


@cache
def code_version() -> str:
    """A hash of the source, which no one can forget to raise."""
    sources = []
    for package, patterns in ((irt_core, ["**/*.py"]), (schemas, ["*.py"]), (flows, _IN_FLOWS)):
        folder = Path(str(package.__file__)).parent
        paths = sorted(
            path for pattern in patterns for path in folder.glob(pattern) if path.parent.name != "plots"
        )
        sources += [[path.relative_to(folder).as_posix(), path.read_text(encoding="utf-8")] for path in paths]
    return digest(sources)[:16]


def stamp(prefect_run: str | None) -> dict[str, Any]:
    """How and when something is being made."""
    return _environment() | {"computed_at": now().isoformat(), "prefect_run": prefect_run}


def now() -> datetime:
    """UTC without its zone, which every DuckDB client can read."""
    return datetime.now(UTC).replace(tzinfo=None)


@cache
def _environment() -> dict[str, Any]:
    libraries = {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    return {"trendlink_version": flows.__version__, "code_version": code_version(), "libraries": libraries}
