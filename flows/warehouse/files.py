"""Files that appear whole or not at all, and their hashes."""

import errno
import fcntl
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import file_digest
from pathlib import Path

import duckdb

# Otherwise DuckDB downloads an extension that a query seems to need.
OFFLINE: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
# Faults of a network disk or a busy system. Refused input and a full disk would only fail again.
TRANSIENT = frozenset({errno.EAGAIN, errno.EBUSY, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET})


def now() -> datetime:
    """UTC without its zone, which every DuckDB client can read."""
    return datetime.now(UTC).replace(tzinfo=None)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def put_in_place(draft: Path, target: Path, mode: int) -> None:
    """After a crash or a power cut, `target` is either what it was or the whole draft."""
    draft.chmod(mode)
    _flush(draft)
    os.replace(draft, target)
    _flush(target.parent)


def is_open_for_writing(path: Path) -> bool:
    """Linux refuses a read lease on such a file. False wherever the system cannot tell."""
    if sys.platform != "linux":
        return False
    with path.open("rb") as file:
        try:
            # A writer who comes during the lease sends a signal, and the default one would end the process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            # A network share refuses leases for other reasons too.
            return not _is_on_share(path)
        except OSError:
            pass
    return False


def _is_on_share(path: Path) -> bool:
    mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text(errors="replace").splitlines()]
    around = [(len(folder), kind) for folder, kind in mounts if path.resolve().is_relative_to(folder)]
    return max(around, default=(0, ""))[1].startswith(("nfs", "cifs", "smb"))


@contextmanager
def disk_faults() -> Iterator[None]:
    """Raise DuckDB's I/O errors as OSError. They have no errno, but quote the system's text for it."""
    try:
        yield
    except (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
        text = str(error).splitlines()[0]
        number = next((number for number in TRANSIENT if os.strerror(number) in text), None)
        raise (OSError(text) if number is None else OSError(number, text)) from None


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
