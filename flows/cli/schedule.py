"""A Prefect deployment of one study's update, and the loop that carries out its runs.

The server says only when to run. What runs is fixed by the command line, so nobody who reaches the server can
revise a release, remove a cycle or name another study. Prefect's own runner would take the parameters from
the server, and its concurrency limit keeps the slot of a killed run for ever.
"""

import multiprocessing
import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from uuid import UUID

import httpx
from filelock import FileLock, Timeout
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.flow_engine import run_flow
from prefect.schedules import Schedule
from prefect.settings import (
    PREFECT_API_REQUEST_TIMEOUT,
    PREFECT_CLIENT_MAX_RETRIES,
    get_current_settings,
    temporary_settings,
)
from prefect.states import Cancelled, Crashed, Failed, Pending

from trendlink.flows.cli.prefect_run import log_refusals_without_traceback, task_runner
from trendlink.flows.cli.prefect_server import OwnServer, connected_to, prefect_server
from trendlink.flows.cli.printing import remark
from trendlink.flows.cli.process import set_up_process
from trendlink.flows.orchestration.flow import update_flow
from trendlink.flows.warehouse.store import private_folder
from trendlink.flows.warehouse.system import OWNER_WRITES
from trendlink.schemas.problems import Problem, Refusal

POLL_SECONDS = 2
PASSWORD = "server-password"  # in private/
NO_PARAMETERS = {"type": "object", "title": "Parameters", "properties": {}, "additionalProperties": False}


@dataclass(frozen=True)
class ScheduledUpdate:
    study: Path
    warehouse: Path
    settle: float
    threads: int | None
    dask: str | None


def serve(name: str, update: ScheduledUpdate, schedule: Schedule, port: int | None) -> None:
    """Update once now, and then on the schedule until Ctrl-C or SIGTERM."""
    task_runner(update.dask)  # which refuses without prefect-dask
    private = private_folder(update.warehouse)
    # Two studies of one name must not take over each other's deployment.
    name = f"{re.sub('[/%&<>]', ' ', name)} {sha256(bytes(update.warehouse.resolve())).hexdigest()[:6]}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        _sole_server(private),
        prefect_server(port, private / PASSWORD) as server,
        get_client(sync_client=True) as client,
    ):
        deployment = _deploy(client, name, schedule)
        try:
            _end_open_runs(client, deployment)
            client.create_flow_run_from_deployment(deployment)
            page = f"{get_current_settings().ui_url}/deployments/deployment/{deployment}"
            remark(f"Serving until Ctrl-C. The runs are at {page}")
            while True:
                with _surviving_an_outage(server):
                    if run := _due_run(client, deployment):
                        _supervise(client, run, update, server)
                        _end_open_runs(client, deployment)
                time.sleep(POLL_SECONDS)
        finally:
            _withdraw(deployment)


@contextmanager
def _sole_server(private: Path) -> Iterator[None]:
    try:
        lock = FileLock(private / "serve.lock", mode=OWNER_WRITES).acquire(timeout=0)
    except Timeout:
        rule = "another `serve` is updating this warehouse"
        raise Refusal(Problem(file=str(private.parent), rule=rule, fix="Stop that one first.")) from None
    with lock:
        yield


def _deploy(client: SyncPrefectClient, name: str, schedule: Schedule) -> UUID:
    return client.create_deployment(
        client.create_flow(update_flow),
        name,
        description="Carried out by `trendlink serve`, which fixes the study. A run takes no parameters.",
        schedules=[DeploymentScheduleCreate.from_schedule(schedule)],
        parameter_openapi_schema=NO_PARAMETERS,
        enforce_parameter_schema=True,
        paused=False,
    )


def _withdraw(deployment: UUID) -> None:
    """Pause the deployment, without waiting for a server that has stopped too."""
    with (
        suppress(httpx.HTTPError, ObjectNotFound),
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0, PREFECT_API_REQUEST_TIMEOUT: 3}),
        get_client(sync_client=True) as client,
    ):
        _end_open_runs(client, deployment)
        client.pause_deployment(deployment)


@contextmanager
def _surviving_an_outage(server: OwnServer | None) -> Iterator[None]:
    """The user's server may come back. Our own cannot, so `serve` ends and its supervisor can restart it."""
    try:
        yield
    except ObjectNotFound:
        remark("The run was deleted on the Prefect server.")
    except httpx.HTTPError as error:
        if server is not None and isinstance(error, httpx.ConnectError):
            raise Refusal(Problem(rule="Prefect's server has stopped", fix="Start `serve` again.")) from None
        remark(f"A request to the Prefect server failed ({type(error).__name__}). Trying again.")


def _due_run(client: SyncPrefectClient, deployment: UUID) -> FlowRun | None:
    """Claim the latest run that is due. It takes every delivery, so the earlier ones are cancelled."""
    due = []
    for run in client.get_scheduled_flow_runs_for_deployments([deployment], datetime.now(UTC)):
        if run.parameters:
            message = "A run of `serve` takes no parameters. To revise or remove, use `trendlink update`."
            client.set_flow_run_state(run.id, Failed(message=message), force=True)
            remark(message)
        else:
            due.append(run)
    if not due:
        return None
    *earlier, latest = due
    for run in earlier:
        client.set_flow_run_state(run.id, Cancelled(message="A later run was due as well."), force=True)
    client.set_flow_run_state(latest.id, Pending(), force=True)
    return client.read_flow_run(latest.id)


def _supervise(
    client: SyncPrefectClient, run: FlowRun, update: ScheduledUpdate, server: OwnServer | None
) -> None:
    """Carry out a run in a process of its own, which returns its memory and can be killed without loss."""
    process = multiprocessing.get_context("spawn").Process(target=_carry_out, args=(run, update, server))
    process.start()
    try:
        while process.is_alive():
            process.join(POLL_SECONDS)
            with _surviving_an_outage(server):
                if client.read_flow_run(run.id).state_type in ("CANCELLING", "CANCELLED"):
                    return
    finally:
        process.kill()
        process.join()


def _carry_out(run: FlowRun, update: ScheduledUpdate, server: OwnServer | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    set_up_process()
    log_refusals_without_traceback()
    parameters = {
        "study": str(update.study),
        "warehouse": str(update.warehouse),
        "threads": update.threads,
        "settle": update.settle,
    }
    with connected_to(server):
        flow = update_flow.with_options(task_runner=task_runner(update.dask))
        run_flow(flow, run, parameters, return_type="state")


def _end_with_the_parent() -> None:
    """A run that outlived a killed `serve` would keep the warehouse locked."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _end_open_runs(client: SyncPrefectClient, deployment: UUID) -> None:
    """Give a final state to the runs whose process is gone."""
    is_open = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
    wanted = FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment]}, "state": is_open})
    for run in client.read_flow_runs(flow_run_filter=wanted):
        message = "A run was stopped before its end. The next one goes on from its finished steps."
        state = Cancelled if run.state_type == "CANCELLING" else Crashed
        client.set_flow_run_state(run.id, state(message=message), force=True)
        remark(message)
