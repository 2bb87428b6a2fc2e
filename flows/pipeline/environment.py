"""The provenance of a result: when it was made, and by which source code and libraries."""

import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import irt_core
from trendlink import flows, schemas
from trendlink.flows.warehouse.codec import digest
from trendlink.flows.warehouse.files import now

LIBRARIES = ("numpy", "scipy", "numba", "polars", "duckdb", "pandera", "prefect")


def stamp(prefect_run: str | None) -> dict[str, Any]:
    return environment() | {"computed_at": now().isoformat(), "prefect_run": prefect_run}


@cache
def environment() -> dict[str, Any]:
    libraries = {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    return {"trendlink_version": flows.__version__, "code_version": source_hash(), "libraries": libraries}


def source_hash() -> str:
    folders = [Path(str(package.__file__)).parent for package in (irt_core, schemas, flows)]
    sources = [
        [path.relative_to(folder).as_posix(), path.read_text(encoding="utf-8")]
        for folder in folders
        for path in sorted(folder.rglob("*.py"))
    ]
    return digest(sources)[:16]
