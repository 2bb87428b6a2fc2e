"""`update`."""

import argparse
from pathlib import Path
from typing import Any

from trendlink.flows.cli.arguments import add_command, add_format, add_study, filled, positive, warehouse_of
from trendlink.flows.cli.process import find_writable_home
from trendlink.schemas.problems import printable


def register(commands: Any) -> None:
    parser = add_command(commands, "update", run, "compute what is new and publish a version")
    add_study(parser)
    add_direct(parser)
    parser.add_argument(
        "--revise", type=filled, metavar="REASON", help="let released figures move, and store why"
    )
    parser.add_argument(
        "--remove",
        action="append",
        default=[],
        metavar="NAME",
        help="go on without this published cycle or file, which has left the study; may be repeated",
    )
    parser.add_argument(
        "--recompute", action="store_true", help="compute every step again, under today's methods"
    )
    add_workers(parser)
    add_format(parser)


def add_direct(parser: Any) -> None:
    parser.add_argument("--direct", action="store_true", help="run the same plan without Prefect")


def add_threads(parser: Any) -> None:
    parser.add_argument("--threads", type=positive, metavar="N", help="default: one for each core")


def add_workers(parser: argparse.ArgumentParser) -> None:
    workers = parser.add_mutually_exclusive_group()
    add_threads(workers)
    workers.add_argument(
        "--dask",
        type=_cluster,
        metavar="N|ADDRESS",
        help="run on N local Dask processes, or on that scheduler",
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.direct and arguments.dask:
        arguments.wrong_call("--dask runs through Prefect, so it does not go with --direct")
    options = {key: getattr(arguments, key) for key in ("revise", "remove", "recompute", "threads", "dask")}
    update_and_show(
        arguments.study.absolute(), warehouse_of(arguments), arguments.direct, arguments.format, **options
    )


def update_and_show(
    study: Path, warehouse: Path, direct: bool, form: str = "table", dask: str | None = None, **options: Any
) -> None:
    from trendlink.flows import update
    from trendlink.flows.cli.printing import remark
    from trendlink.flows.cli.read import show_trend
    from trendlink.flows.pipeline.publish import next_plan, result_of
    from trendlink.schemas.study import load_study

    load_study(study)  # before a warehouse is made beside what is no study
    find_writable_home(warehouse)
    if direct:
        result = update(study, warehouse=warehouse, **options)
    else:
        # Prefect takes seconds to start, which a wrong study file or an update with nothing new is spared.
        _, number, is_current = next_plan(study, warehouse, options.get("remove", ()))
        if is_current and not options.get("recompute"):
            result = result_of(warehouse, number)
        else:
            from trendlink.flows.cli.prefect_run import update_through_prefect

            result = update_through_prefect(study, warehouse, dask, **options)
    for line in result.remarks:
        remark(line)
    if form == "table":
        print(printable(str(result)), end="\n\n")
    else:
        remark(str(result))
    show_trend(warehouse, result.version, form)


def _cluster(text: str) -> str:
    if text.isdecimal():
        return str(positive(text))
    if "://" not in text:
        raise argparse.ArgumentTypeError(
            "give a number of processes, or an address such as tcp://scheduler:8786"
        )
    return text
