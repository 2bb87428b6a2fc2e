"""`serve`."""

import argparse
from typing import Any

from trendlink.flows.cli.arguments import add_command, add_study, positive, warehouse_of
from trendlink.flows.cli.process import find_writable_home
from trendlink.flows.cli.update import add_workers


def register(commands: Any) -> None:
    parser = add_command(commands, "serve", run, "update now, and then on a schedule")
    add_study(parser)
    parser.add_argument(
        "--cron", required=True, metavar="SCHEDULE", help='as in "0 2 * * *" for 02:00 each day'
    )
    parser.add_argument(
        "--timezone", default="UTC", metavar="ZONE", help="of the schedule (default: %(default)s)"
    )
    parser.add_argument(
        "--settle",
        type=_seconds,
        default=60,
        metavar="SECONDS",
        help="how long a file must have rested before a run takes it (default: %(default)s)",
    )
    parser.add_argument(
        "--port", type=positive, metavar="N", help="of the server that it starts (default: a free one)"
    )
    add_workers(parser)


def run(arguments: argparse.Namespace) -> None:
    from zoneinfo import ZoneInfo

    from trendlink.schemas.study import load_study

    try:
        ZoneInfo(arguments.timezone)
    except (KeyError, ValueError, OSError):
        arguments.wrong_call(f"{arguments.timezone!r} is no time zone; give one such as Europe/Berlin")
    study, warehouse = load_study(arguments.study), warehouse_of(arguments)
    find_writable_home(warehouse)
    from prefect.schedules import Cron

    from trendlink.flows.cli.schedule import ScheduledUpdate, serve

    try:
        schedule = Cron(arguments.cron, timezone=arguments.timezone)
    except ValueError:
        arguments.wrong_call(f'{arguments.cron!r} is no cron schedule; give one such as "0 2 * * *"')
    update = ScheduledUpdate(study.file, warehouse, arguments.settle, arguments.threads, arguments.dask)
    serve(study.name, update, schedule, arguments.port)


def _seconds(text: str) -> int:
    return 0 if text == "0" else positive(text)
