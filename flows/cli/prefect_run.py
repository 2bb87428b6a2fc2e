"""One update as a flow run: its task runner, its console, and its records."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from trendlink.flows.cli.prefect_server import prefect_server
from trendlink.flows.cli.server_thread import LOOPBACK
from trendlink.flows.orchestration.flow import update_flow
from trendlink.flows.orchestration.redaction import Redacted
from trendlink.flows.pipeline.publish import UpdateResult
from trendlink.schemas.problems import Problem, Refusal

_RUN_LOGGERS = ("prefect.flow_runs", "prefect.task_runs")


def update_through_prefect(
    study: Path, warehouse: Path, dask: str | None = None, **options: Any
) -> UpdateResult:
    """One flow run. A refusal reaches the caller whole, and Prefect's records without its values."""
    flow = update_flow.with_options(task_runner=task_runner(dask))
    log_refusals_without_traceback()
    with prefect_server() as own_server, _quiet_console():
        state = flow(str(study), str(warehouse), **options, return_state=True)
        if own_server:
            APILogWorker.drain_all()
            EventsWorker.drain_all()
        result: Any = state.result(raise_on_failure=False)
    if isinstance(result, BaseException):
        raise getattr(result, "original", None) or result
    return result


def task_runner(dask: str | None) -> TaskRunner[Any]:
    """Threads, that many local Dask processes, or the Dask scheduler at that address."""
    if dask is None:
        return ThreadPoolTaskRunner()
    if find_spec("prefect_dask") is None:
        raise Refusal(
            Problem(rule="--dask needs prefect-dask", fix="Install trendlink with the extra [dask].")
        )
    from prefect_dask import DaskTaskRunner

    if not dask.isdecimal():
        return DaskTaskRunner(address=dask)
    cluster = {
        "n_workers": int(dask),
        "threads_per_worker": 1,
        "memory_limit": 0,
        "host": LOOPBACK,
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": f"{LOOPBACK}:0", "dashboard": False},
    }
    return DaskTaskRunner(cluster_kwargs=cluster)


def log_refusals_without_traceback() -> None:
    for name in _RUN_LOGGERS:
        logging.getLogger(name).addFilter(_without_traceback)


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], Redacted):
        record.msg, record.args, record.exc_info = str(record.exc_info[1]), (), None
    return True


@contextmanager
def _quiet_console() -> Iterator[None]:
    """The command prints a refusal once, and whole."""
    handlers = {
        handler for name in ("", "prefect", *_RUN_LOGGERS) for handler in logging.getLogger(name).handlers
    }
    levels = {handler: handler.level for handler in handlers if handler.name == "console"}
    for handler in levels:
        handler.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for handler, level in levels.items():
            handler.setLevel(level)
