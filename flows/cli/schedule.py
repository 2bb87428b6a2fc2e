"""A Prefect deployment of the update, and the process that runs it."""

import asyncio
import os
import re
import signal
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from prefect import flow, get_client
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from trendlink.flows.cli.prefect_run import log_refusals_without_traceback, task_runner
from trendlink.flows.cli.prefect_server import prefect_server
from trendlink.flows.cli.printing import remark
from trendlink.flows.cli.process import set_up_process
from trendlink.flows.orchestration.flow import update_flow

POLL_SECONDS = 2
DASK = "TRENDLINK_DASK"  # passes --dask on to the process of each run


@flow(
    name=update_flow.name,
    flow_run_name=update_flow.flow_run_name,
    task_runner=task_runner(os.environ.get(DASK)),
    persist_result=False,
)
def scheduled_update(study: str, warehouse: str, settle: float, threads: int | None) -> Any:
    """Check and store the study's new cycles, calibrate and link them, and publish a version of the trend."""
    set_up_process()
    log_refusals_without_traceback()
    return update_flow.fn(study, warehouse, threads=threads, settle=settle)


def cron_schedule(cron: str, timezone: str) -> Schedule:
    """Raises ValueError for what is no schedule."""
    return Cron(cron, timezone=timezone)


def serve(
    name: str, study: Path, warehouse: Path, schedule: Schedule, port: int | None, **options: Any
) -> None:
    """Update once now, and then on the schedule until Ctrl-C or SIGTERM."""
    if dask := options.pop("dask"):
        task_runner(dask)  # which refuses without prefect-dask
        os.environ[DASK] = dask
    # Two studies of one name must not take over each other's deployment.
    name = f"{re.sub('[/%&<>]', ' ', name)} {sha256(bytes(warehouse.resolve())).hexdigest()[:6]}"
    parameters = {"study": str(study), "warehouse": str(warehouse), **options}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), prefect_server(remark, port, schedules=True):
        asyncio.run(_run(name, schedule, parameters))


async def _run(name: str, schedule: Schedule, parameters: dict[str, Any]) -> None:
    runner = Runner(name="trendlink", query_seconds=POLL_SECONDS, prefetch_seconds=0)
    deployment = await runner.aadd_flow(
        scheduled_update,
        name=name,
        schedule=schedule,
        parameters=parameters,
        entrypoint_type=EntrypointType.MODULE_PATH,
        concurrency_limit=ConcurrencyLimitConfig(
            limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
        ),
    )
    async with get_client() as client:
        await client.create_flow_run_from_deployment(deployment)
    page = f"{get_current_settings().ui_url}/deployments/deployment/{deployment}"
    remark(f"Serving until Ctrl-C. The runs are at {page}")
    await runner.start()
