"""Files that appear whole or not at all, and their hashes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import file_digest
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from trendlink.flows.warehouse import system
from trendlink.flows.warehouse.transient import TRANSIENT

# Otherwise DuckDB downloads an extension that a query seems to need.
OFFLINE: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def now() -> datetime:
    """UTC without its zone, which every DuckDB client can read."""
    return datetime.now(UTC).replace(tzinfo=None)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def put_in_place(draft: Path, target: Path, mode: int | None) -> None:
    """After a crash or a power cut, `target` is either what it was or the whole draft."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    if mode is not None:
        system.restrict(draft, mode)
    is_shared = mode in (system.GROUP, system.GROUP_READS)
    if is_shared:
        system.keep_group(draft, target)
    os.replace(draft, target)
    if is_shared or mode is None:
        system.inherit_access(target)
    system.flush_folder(target.parent)


@contextmanager
def replacing(target: Path, mode: int | None = None) -> Iterator[Path]:
    """A draft that nobody else can read, which replaces `target` unless the block raises.

    Without a `mode` the file gets the permissions of any new file.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(prefix=".draft-", dir=target.parent) as folder:
            yield Path(folder) / target.name
            put_in_place(Path(folder) / target.name, target, mode)
    except OSError as error:
        if error.filename is None or ".draft-" in str(error.filename):
            error.filename = str(target)
        raise


@contextmanager
def disk_faults() -> Iterator[None]:
    """Raise DuckDB's I/O errors as OSError. They have no errno, but quote the system's text for it."""
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise MemoryError from None
    except (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
        text = str(error).splitlines()[0]
        number = next((number for number in TRANSIENT if os.strerror(number) in text), None)
        raise (OSError(text) if number is None else OSError(number, text)) from None
