"""trendlink check"""

import argparse
from typing import Any

from trendlink.flows.cli.arguments import add_command, add_format, add_study


def register(commands: Any) -> None:
    summary = "validate the files, and show the item statistics, the design and the plan; stores nothing"
    parser = add_command(commands, "check", run, summary)
    add_study(parser)
    add_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from trendlink.flows import check
    from trendlink.flows.cli.printing import aligned, print_table, remark
    from trendlink.schemas.problems import printable

    checked = check(arguments.study, warehouse=arguments.warehouse)
    found, plan = checked.inspection, checked.plan
    sections = {
        "Cycles": aligned(found.cycles).split("\n"),
        "Items shared between cycles": aligned(found.links).split("\n") if len(found.links) else [],
        "Worth a look": found.remarks,
        "Plan": plan.split("\n"),
    }
    # A program gets the one table on standard output, and the rest on standard error.
    say = print if arguments.format == "table" else remark
    say("Item statistics")
    print_table(found.item_statistics, arguments.format, digits=2)
    for title, lines in sections.items():
        for line in ("", title, *lines) if lines else ():
            say(printable(line))
