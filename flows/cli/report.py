"""`report`."""

import argparse
from pathlib import Path
from typing import Any

from trendlink.flows.cli.arguments import add_command, add_jurisdiction, add_study, add_version, warehouse_of


def register(commands: Any) -> None:
    parser = add_command(commands, "report", run, "write a report, as one HTML file that works offline")
    add_study(parser)
    add_version(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="such as report.html")
    parser.add_argument("--analysis", metavar="NAME", help="the one to show in full (default: the headline)")
    add_jurisdiction(parser, "write its full report (default: the tables that compare all)")


def run(arguments: argparse.Namespace) -> None:
    from trendlink.flows.cli.printing import remark
    from trendlink.flows.report.page import render, write
    from trendlink.flows.report.target import require_replaceable
    from trendlink.flows.warehouse.results import open_results

    if arguments.out.suffix.lower() not in (".html", ".htm"):
        arguments.wrong_call("give a name that ends in .html as --out; for a PDF, print it from a browser")
    require_replaceable(arguments.out, "report")
    with open_results(warehouse_of(arguments), arguments.version) as results:
        write(render(results, arguments.analysis, arguments.jurisdiction), arguments.out)
    remark(f"Wrote the report of version {results.version} to {arguments.out}.")
