"""What the command line sets for its whole process. Importing trendlink sets none of it."""

import logging
import os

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
    for name, value in PREFECT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    logger = logging.getLogger("trendlink")
    logger.addHandler(_PROGRESS)
    logger.setLevel(logging.INFO)
    logger.propagate = False
