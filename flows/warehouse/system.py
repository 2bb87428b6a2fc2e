"""All that trendlink does differently on Windows, Linux and other POSIX systems."""

import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

# A file's permissions. What the warehouse has stored is never written again.
OWNER, GROUP = 0o400, 0o440
OWNER_WRITES, GROUP_READS = 0o600, 0o640
# For our own processes. The libraries make millions of objects, which Python would search at every 700.
GARBAGE_THRESHOLDS = 100_000, 10, 100


def restrict(path: Path, mode: int) -> None:
    """Set a file's or a folder's permissions.

    Windows knows only a read-only flag, which would keep the owner from replacing or deleting the file.
    There, `mkdir(mode=0o700)` makes a folder private, and what is made in it stays so wherever it moves.
    """
    if sys.platform != "win32":
        path.chmod(mode)


def keep_group(draft: Path, target: Path) -> None:
    """Give a draft the group of the file that it will replace, or that its folder hands down."""
    if sys.platform == "win32":
        return
    if target.exists() or target.parent.stat().st_mode & stat.S_ISGID:
        # An owner who has left that group keeps their own.
        with suppress(PermissionError):
            os.chown(draft, -1, (target if target.exists() else target.parent).stat().st_gid)


def inherit_access(path: Path) -> None:
    """On Windows, let a file that has left a private folder take the access rules of its new one."""
    if sys.platform == "win32":
        subprocess.run(["icacls", path, "/reset", "/q"], check=False, capture_output=True)


def flush_folder(folder: Path) -> None:
    """Make a rename last through a power cut. Windows cannot open a folder, and journals renames."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def changed_at(status: os.stat_result) -> int:
    """When a file last changed, in nanoseconds. Programs can set st_mtime back, but not POSIX's st_ctime."""
    return status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns


def is_open_for_writing(path: Path) -> bool:
    """Linux refuses a read lease on such a file. False wherever the system cannot tell."""
    if sys.platform != "linux":
        return False
    import fcntl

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
    lines = Path("/proc/mounts").read_text(encoding="utf-8", errors="replace").splitlines()
    mounts = [line.split()[1:3] for line in lines]
    around = [(len(folder), kind) for folder, kind in mounts if path.resolve().is_relative_to(folder)]
    return max(around, default=(0, ""))[1].startswith(("nfs", "cifs", "smb"))
