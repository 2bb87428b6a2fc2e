"""`review`."""

import argparse
from pathlib import Path
from typing import Any

from trendlink.flows.cli.arguments import add_command, add_jurisdiction, add_study, warehouse_of
from trendlink.flows.cli.update import add_threads


def register(commands: Any) -> None:
    summary = "write the item review, which gives the keys away, as one HTML file for the owner"
    parser = add_command(commands, "review", run, summary)
    add_study(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="such as review.html")
    parser.add_argument("--analysis", metavar="NAME", help="whose item fit to show (default: the headline)")
    add_jurisdiction(parser, "whose answers to review, in a study that has any")
    add_threads(parser)


def run(arguments: argparse.Namespace) -> None:
    from trendlink.flows.cli.printing import remark
    from trendlink.flows.pipeline.run import Runner
    from trendlink.flows.pipeline.trial import item_review
    from trendlink.flows.report.review.page import render
    from trendlink.flows.report.target import require_replaceable
    from trendlink.flows.warehouse import system
    from trendlink.flows.warehouse.files import replacing

    if arguments.out.suffix.lower() not in (".html", ".htm"):
        arguments.wrong_call("give a name that ends in .html as --out")
    require_replaceable(arguments.out, "review")
    review = item_review(
        arguments.study,
        warehouse_of(arguments),
        Runner(arguments.threads),
        arguments.analysis,
        arguments.jurisdiction,
    )
    with replacing(arguments.out, system.OWNER_WRITES) as draft:
        draft.write_text(render(review), encoding="utf-8")
    remark(f"Wrote the item review to {arguments.out}. It gives the answer keys away.")
