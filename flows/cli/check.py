"""`check`."""

import argparse
from typing import Any

from trendlink.flows.cli.arguments import add_command, add_format, add_study
from trendlink.flows.cli.update import add_threads


def register(commands: Any) -> None:
    summary = "run an update's plan without publishing, and show its findings; stores nothing"
    parser = add_command(commands, "check", run, summary)
    add_study(parser)
    add_threads(parser)
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    from trendlink.flows import check
    from trendlink.flows.cli.printing import aligned, print_table, remark
    from trendlink.schemas.problems import printable

    result = check(arguments.study, warehouse=arguments.warehouse, threads=arguments.threads)
    sections = {
        "What stops an update": str(result.refusal).split("\n") if result.stops else [],
        "Worth a look": result.remarks,
        "Cycles": aligned(result.cycles).split("\n"),
        "Items shared between cycles": aligned(result.links).split("\n") if len(result.links) else [],
        "Plan": result.plan.split("\n"),
    }
    # A program gets the one table on standard output, and the rest on standard error.
    say = print if arguments.format == "table" else remark
    say(str(result))
    for title, lines in sections.items():
        for line in ("", title, *lines) if lines else ():
            say(printable(line))
    say("")
    say("Item statistics")
    print_table(result.item_statistics, arguments.format, digits=2)
    # A terminal shows only the end of a long table.
    say("")
    say(f"{result} See the top of this output." if result.stops or result.remarks else str(result))
    return int(result.stops)
