"""`versions`, `diff`, `lineage`, `verify`, `release` and `erase`."""

import argparse
from typing import Any

from trendlink.flows.cli.arguments import (
    add_command,
    add_format,
    add_jurisdiction,
    add_study,
    add_version,
    add_words_and_study,
    filled,
    warehouse_of,
    words_of,
)
from trendlink.flows.cli.update import add_threads
from trendlink.schemas.problems import printable


def register(commands: Any) -> None:
    parser = add_command(commands, "versions", run_versions, "list the versions, with what changed and why")
    add_study(parser)
    add_format(parser)

    parser = add_command(commands, "diff", run_diff, "show which figures moved between two versions, and why")
    add_words_and_study(
        parser,
        "VERSION",
        "old and new, as numbers or releases; new defaults to the newest, old to the one before",
    )
    parser.add_argument(
        "--all", action="store_true", help="list the moved estimates and changes too, as csv and json do"
    )
    add_jurisdiction(parser)
    add_format(parser)

    parser = add_command(
        commands, "lineage", run_lineage, "follow a figure back to its files, settings and code"
    )
    add_study(parser)
    add_version(parser)
    parser.add_argument("--analysis", metavar="NAME", help="default: the headline")
    parser.add_argument("--domain", metavar="NAME", help="default: each")
    add_jurisdiction(parser)
    parser.add_argument("--cycle", metavar="NAME", help="default: the last")
    parser.add_argument("--grouping", metavar="NAME", help="with the next two, names a figure of `estimates`")
    parser.add_argument("--group", metavar="VALUE", help="default: the whole population")
    parser.add_argument("--statistic", metavar="NAME", help="default: mean")
    add_format(parser)

    parser = add_command(
        commands, "verify", run_verify, "check that a version is intact, and compute it again"
    )
    add_study(parser)
    add_version(parser)
    add_threads(parser)

    parser = add_command(commands, "release", run_release, "freeze the newest version's figures as published")
    add_words_and_study(parser, "NAME", "the release's name")

    parser = add_command(commands, "erase", run_erase, "delete the private data of old versions")
    add_words_and_study(parser, "VERSION", "numbers or releases; without any, only what no version uses")
    parser.add_argument("--reason", type=filled, required=True, metavar="TEXT", help="which is recorded")


def run_versions(arguments: argparse.Namespace) -> None:
    from trendlink.flows.audit.diff import version_list
    from trendlink.flows.cli.printing import print_table
    from trendlink.flows.warehouse.results import open_results

    with open_results(warehouse_of(arguments)) as results:
        table = version_list(results)
    if arguments.format == "table":
        table = table.select("version", "created_at", "releases", "summary", "revision_reason")
    print_table(table, arguments.format)


def run_diff(arguments: argparse.Namespace) -> None:
    import polars as pl

    from trendlink.flows.audit.diff import diff
    from trendlink.flows.audit.figures import PLACE, counts_by_view
    from trendlink.flows.cli.printing import print_table
    from trendlink.flows.warehouse.results import open_results

    words = words_of(arguments, 0, 2, "at most two versions")
    with open_results(warehouse_of(arguments)) as results:
        compared = diff(results, *words, jurisdiction=arguments.jurisdiction)
    if arguments.format != "table":
        return print_table(compared.table, arguments.format)
    lines = [f"From version {compared.old} to version {compared.new}:"]
    lines += [f"  {cause}" for cause in compared.causes] or ["  the same files, keys, settings and code"]
    lines += [f"  version {number} is a revision: {reason}" for number, reason in compared.revisions]
    counts = counts_by_view(compared.moved) or "none"
    lines += ["", f"Figures that moved: {counts}. New figures: {compared.n_new:,}."]
    print("\n".join(map(printable, lines)))
    shown = compared.moved if arguments.all else compared.moved.filter(view="trend")
    if len(shown):
        print()
        shown = shown.with_columns(pl.col("jurisdiction").replace("all", None))
        print_table(
            shown.select(name for name in shown.columns if name not in PLACE or shown[name].count()), digits=4
        )
    if len(shown) < len(compared.moved):
        print("--all lists those of estimates and changes too.")


def run_lineage(arguments: argparse.Namespace) -> None:
    import polars as pl

    from trendlink.flows.audit.trace import trace, trace_lines
    from trendlink.flows.cli.printing import print_table
    from trendlink.flows.warehouse.results import open_results

    figure = {
        "grouping": arguments.grouping,
        "group_value": arguments.group,
        "statistic": arguments.statistic,
    }
    with open_results(warehouse_of(arguments), arguments.version) as results:
        traces = trace(
            results, arguments.analysis, arguments.domain, arguments.cycle, arguments.jurisdiction, **figure
        )
    if arguments.format == "table":
        print("\n\n".join("\n".join(map(printable, trace_lines(row, steps))) for row, steps in traces))
    else:
        print_table(pl.concat(steps for _, steps in traces).unique(maintain_order=True), arguments.format)


def run_verify(arguments: argparse.Namespace) -> None:
    from trendlink.flows import verify

    verified = verify(warehouse=warehouse_of(arguments), version=arguments.version, threads=arguments.threads)
    print("\n".join(map(printable, str(verified).split("\n"))))


def run_release(arguments: argparse.Namespace) -> None:
    from trendlink.flows import release

    (name,) = words_of(arguments, 1, 1, "one name for the release")
    print(printable(str(release(arguments.study, name, warehouse=arguments.warehouse))))


def run_erase(arguments: argparse.Namespace) -> None:
    from trendlink.flows import erase

    versions = words_of(arguments, 0, len(arguments.words), "the versions to erase")
    print(erase(arguments.study, versions, arguments.reason, warehouse=arguments.warehouse))
