"""What the command line sets for its whole process. Importing trendlink sets none of it."""

import atexit
import gc
import io
import logging
import os
import sys
from pathlib import Path

from trendlink.flows.warehouse.system import GARBAGE_THRESHOLDS

# Prefect reads these when it is imported, and passes them on to its processes.
PREFECT_ENVIRONMENT = {
    # These keep it from contacting outside hosts.
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # The commands print their own progress; Prefect's records keep its full log.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
}


class _ProgressHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from trendlink.flows.cli.printing import remark

        remark(record.getMessage())


_PROGRESS = _ProgressHandler()


def set_up_process() -> None:
    """Print progress on standard error, and keep Prefect offline. Call it before Prefect is imported."""
    gc.set_threshold(*GARBAGE_THRESHOLDS)
    atexit.register(gc.freeze)  # or the exit would search them all several times
    for name, value in PREFECT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Redirected output would otherwise be in the locale's encoding, which on Windows lacks most letters.
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")
    logger = logging.getLogger("trendlink")
    logger.addHandler(_PROGRESS)
    logger.setLevel(logging.INFO)
    logger.propagate = False


def find_writable_home(warehouse: Path) -> None:
    """For an account without a writable home, keep Prefect's records and the compiled kernels in private/.

    Call it before Prefect and numba are imported.
    """
    from trendlink.flows.warehouse.store import private_folder

    home = Path(os.path.expanduser("~"))
    if home.is_dir() and os.access(home, os.W_OK):
        return
    private = private_folder(warehouse)
    os.environ.setdefault("XDG_CACHE_HOME", str(private / "cache"))
    if "PREFECT_HOME" not in os.environ and not os.access(home / ".prefect", os.W_OK):
        os.environ["PREFECT_HOME"] = str(private / "prefect")
        if os.access(profiles := home / ".prefect" / "profiles.toml", os.R_OK):
            os.environ.setdefault("PREFECT_PROFILES_PATH", str(profiles))
