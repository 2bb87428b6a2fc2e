"""A Prefect deployment of the update, and the process that runs it."""

import asyncio
import re
import signal
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from trendlink.flows.cli.prefect_server import prefect_server
from trendlink.flows.cli.printing import remark
from trendlink.flows.orchestration.flow import require_dask, update_flow

POLL_SECONDS = 2


def cron_schedule(cron: str, timezone: str) -> Schedule:
    """Raises ValueError for what is no schedule. Commands reach Prefect only through this package."""
    return Cron(cron, timezone=timezone)


def serve(
    name: str, study: Path, warehouse: Path, schedule: Schedule, port: int | None, **options: Any
) -> None:
    """Update once now, and then on the schedule until Ctrl-C or SIGTERM."""
    require_dask(options.get("dask"))
    # Two studies of one name must not take over each other's deployment.
    name = f"{re.sub('[/%&<>]', ' ', name)} {sha256(bytes(warehouse.resolve())).hexdigest()[:6]}"
    parameters = {"study": str(study), "warehouse": str(warehouse), **options}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), prefect_server(remark, port, schedules=True):
        asyncio.run(_run(name, schedule, parameters))


async def _run(name: str, schedule: Schedule, parameters: dict[str, Any]) -> None:
    runner = Runner(name="trendlink", query_seconds=POLL_SECONDS, prefetch_seconds=0)
    deployment = await runner.aadd_flow(
        update_flow,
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
