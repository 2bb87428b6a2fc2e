"""The update as a Prefect flow, with one task run for each missing step."""

import errno
import json
import logging
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefect import flow, get_client, get_run_logger, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.runtime import flow_run
from prefect.states import Completed, State

from trendlink.flows.cli.prefect_server import LOOPBACK, prefect_server
from trendlink.flows.cli.printing import remark
from trendlink.flows.pipeline.code import now
from trendlink.flows.pipeline.inputs import Unsettled
from trendlink.flows.pipeline.plan import Step
from trendlink.flows.pipeline.run import Runner, perform_here
from trendlink.flows.update import Outcome, update
from trendlink.flows.warehouse.results import open_results
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Problem, Refusal

# Faults of a network disk or a busy system. Refused input and a full disk would only fail again.
PASSING = {errno.EAGAIN, errno.EBUSY, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET}
RECORDING_SECONDS = 10


class Stopped(Exception):
    """What Prefect may record of an error: any exception's text could quote a student's row or a key."""

    def __init__(self, text: str, error: Exception | None = None) -> None:
        super().__init__(text)
        self.error = error

    @classmethod
    def by(cls, error: Exception) -> "Stopped":
        if isinstance(error, Refusal):
            return cls(error.without_values(), error)
        if isinstance(error, OSError):
            return cls(str(error), error)
        place = traceback.extract_tb(error.__traceback__)[-1]
        text = f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}."
        return cls(f"{text} `trendlink update --direct` shows its text.", error)


class RunStopped(Stopped):
    """Prefect pickles a failed flow's exception into its folder, whatever persist_result says."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args


def _guarded(work: Callable[[], Any], kind: type[Stopped]) -> Any:
    try:
        return work()
    except Exception as error:
        stopped = kind.by(error)
    # Raised out here, so that the original is not chained to it.
    raise stopped


def _is_passing(_task: Any, _run: Any, state: State) -> bool:
    error = getattr(state.result(raise_on_failure=False), "error", None)
    return isinstance(error, OSError) and error.errno in PASSING


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], Stopped):
        record.msg, record.args, record.exc_info = str(record.exc_info[1]), (), None
    return True


_RUN_LOGGERS = [logging.getLogger(name) for name in ("prefect.flow_runs", "prefect.task_runs")]
for _logger in _RUN_LOGGERS:
    _logger.addFilter(_without_traceback)


# The store decides what is current; a second cache could disagree with it.
@task(
    name="step",
    task_run_name="{label}",
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=2,
    retry_delay_seconds=[1, 10],
    retry_condition_fn=_is_passing,
)
def run_step(label: str, work: Callable[[], None]) -> None:
    _guarded(work, Stopped)


def _run_name() -> str:
    study = Path(flow_run.parameters["study"])
    return f"update {(study.parent if study.suffix == '.toml' else study).name} {now():%Y-%m-%d %H:%M:%S}"


@flow(name="trendlink-update", flow_run_name=_run_name, persist_result=False)
def update_flow(
    study: str,
    warehouse: str,
    revise: str | None = None,
    remove: list[str] | None = None,
    threads: int | None = None,
    dask: str | None = None,
    settle: float | None = None,
) -> Any:
    """Check and store the study's new cycles, calibrate and link them, and publish a version of the trend."""
    logger, run_id = get_run_logger(), str(flow_run.id)

    def say(text: str) -> None:
        logger.info(text)
        remark(text)

    def work() -> Outcome | State:
        with _submitting(dask) as (submit, slots):

            def perform(step: Step, store: Store, own_threads: int) -> None:
                try:
                    # Prefect walks through a task's arguments, but not into a function's.
                    submit(step.label, partial(perform_here, step, store, own_threads, run_id))
                except Stopped as stopped:
                    raise stopped.error or stopped from None

            runner = Runner(say, slots or threads, perform, run_id, shares_memory=dask is None)
            try:
                outcome = update(Path(study), Path(warehouse), runner, revise, remove or (), settle)
            except Unsettled as reason:
                say(text := reason.without_values().replace("\n", " "))
                return Completed(name="Waiting", message=text)
        # A command prints the outcome itself; a scheduled run has only its log.
        (logger.info if settle is None else say)(str(outcome))
        if outcome.summary is not None:
            _attach_trend(Path(warehouse), outcome)
        return outcome

    return _guarded(work, RunStopped)


def update_through_prefect(study: Path, warehouse: Path, **options: Any) -> Outcome:
    """One flow run. A refusal reaches the caller whole, and Prefect's records without its values."""
    require_dask(options.get("dask"))
    with prefect_server(remark) as is_own, _quiet_console():
        state = update_flow(str(study), str(warehouse), **options, return_state=True)
        if is_own:
            _await_records(state)
        result: Any = state.result(raise_on_failure=False)
    if isinstance(result, BaseException):
        raise getattr(result, "error", None) or result
    return result


def require_dask(dask: str | None) -> None:
    if dask is not None and find_spec("prefect_dask") is None:
        raise Refusal(
            Problem(rule="--dask needs prefect-dask", fix="Install trendlink with the extra [dask].")
        )


@contextmanager
def _submitting(dask: str | None) -> Iterator[tuple[Callable[[str, Any], None], int | None]]:
    """A function that runs one task to its end, and how many a cluster can run at once."""
    if dask is None:
        yield run_step, None
        return
    from prefect_dask import DaskTaskRunner

    local = {"threads_per_worker": 1, "host": LOOPBACK, "dashboard_address": None, "memory_limit": 0}
    local["scheduler_kwargs"] = {"dashboard_address": f"{LOOPBACK}:0", "dashboard": False}
    with ExitStack() as stack:
        runner = stack.enter_context(
            DaskTaskRunner(cluster_kwargs=local | {"n_workers": int(dask)})
            if dask.isdecimal()
            else DaskTaskRunner(address=dask)
        )
        slots = max(sum(runner.client.nthreads().values()), 1)
        yield (lambda label, work: runner.submit(run_step, {"label": label, "work": work}).result()), slots


def _attach_trend(warehouse: Path, outcome: Outcome) -> None:
    with open_results(warehouse, outcome.version) as results:
        trend = results.view("trend").filter("is_headline")
    figures = ("mean", "sd", "change", "standard_error", "linking_error", "total_error")
    table = trend.select("domain", "cycle", "n_persons", *(trend[name].round(3) for name in figures))
    rows = json.loads(table.write_json())
    create_table_artifact(rows, key="trend", description=f"The headline trend of version {outcome.version}")


@contextmanager
def _quiet_console() -> Iterator[None]:
    """The command prints a refusal once, and whole."""
    names = ("", "prefect", *(logger.name for logger in _RUN_LOGGERS))
    handlers = {handler for name in names for handler in logging.getLogger(name).handlers}
    levels = {handler: handler.level for handler in handlers if handler.name == "console"}
    for handler in levels:
        handler.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for handler, level in levels.items():
            handler.setLevel(level)


def _await_records(state: State) -> None:
    """Prefect records task runs in the background, and a server that stops now would lose the last ones."""
    APILogWorker.drain_all()
    EventsWorker.drain_all()
    this_run = FlowRunFilter.model_validate({"id": {"any_": [state.state_details.flow_run_id]}})
    deadline, before = time.monotonic() + RECORDING_SECONDS, None
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            count, unfinished = 0, False
            while runs := client.read_task_runs(flow_run_filter=this_run, offset=count):
                count += len(runs)
                unfinished |= not all(run.state and run.state.is_final() for run in runs)
            if count == before and not unfinished:
                return
            before = count
            time.sleep(1.2)
