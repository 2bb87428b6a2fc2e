"""`versions`, `diff`, `lineage`, `verify` and `release`."""

import argparse
from dataclasses import asdict, fields
from typing import Any

from trendlink.flows.cli.arguments import (
    add_command,
    add_format,
    add_study,
    add_version,
    add_words_and_study,
    warehouse_of,
    words_of,
)
from trendlink.flows.cli.update import add_threads
from trendlink.schemas.problems import Problem, Refusal, printable

NOISE = 1e-8  # of the scale's SD: a smaller difference is rounding
_VERSIONS = """
    SELECT version, created_at, (SELECT string_agg(name, ', ' ORDER BY released_at) FROM history.releases AS r
        WHERE r.version = v.version) AS releases, v.* EXCLUDE (version, created_at)
    FROM history.versions AS v ORDER BY version
"""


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
    add_format(parser)

    parser = add_command(
        commands, "lineage", run_lineage, "follow a figure back to its files, settings and code"
    )
    add_study(parser)
    add_version(parser)
    parser.add_argument("--analysis", metavar="NAME", help="default: the headline")
    parser.add_argument("--domain", metavar="NAME", help="default: each")
    parser.add_argument("--cycle", metavar="NAME", help="default: the last")
    parser.add_argument("--grouping", metavar="NAME", help="with the next two, names a figure of `estimates`")
    parser.add_argument("--group", metavar="VALUE", help="default: the whole population")
    parser.add_argument("--statistic", metavar="NAME", help="default: mean")
    add_format(parser)

    parser = add_command(commands, "verify", run_verify, "compute a version again from the warehouse alone")
    add_study(parser)
    add_version(parser)
    add_threads(parser)

    parser = add_command(commands, "release", run_release, "freeze the newest version's figures as published")
    add_words_and_study(parser, "NAME", "the release's name")


def run_versions(arguments: argparse.Namespace) -> None:
    from trendlink.flows.cli.printing import print_table
    from trendlink.flows.warehouse.results import open_results

    with open_results(warehouse_of(arguments)) as results:
        table = results.query(_VERSIONS)
    if arguments.format == "table":
        table = table.select("version", "created_at", "releases", "summary", "revision_reason")
    print_table(table, arguments.format)


def run_diff(arguments: argparse.Namespace) -> None:
    import polars as pl

    from trendlink.flows.audit.causes import Cause, causes
    from trendlink.flows.audit.figures import PLACE, moved, published_figures
    from trendlink.flows.cli.printing import print_table
    from trendlink.flows.warehouse.results import open_results

    words = words_of(arguments, 0, 2, "at most two versions")
    with open_results(warehouse_of(arguments)) as results:
        if not words and results.version == 1:
            raise Refusal(Problem(rule="there is only one version", fix="Compare after the next update."))
        old, new = results.at(words[0] if words else results.version - 1), results.at((*words, None, None)[1])
        found, before, after = causes(old, new), published_figures(old), published_figures(new)
        span = min(old.version, new.version), max(old.version, new.version)
        reasons = results.query(
            "SELECT version, revision_reason FROM history.versions WHERE version > ? AND version <= ?",
            *span,
        ).drop_nulls()
    figures = moved(before, after, NOISE)
    if arguments.format != "table":
        names = [field.name for field in fields(Cause)]
        table = pl.DataFrame(map(asdict, found), dict.fromkeys(names, pl.String))
        table = table.rename({"before": "setting_before", "after": "setting_after"})
        rows = pl.concat([table, figures.with_columns(kind=pl.lit("figure"))], how="diagonal")
        return print_table(rows, arguments.format)
    lines = [f"From version {old.version} to version {new.version}:"]
    lines += [f"  {cause}" for cause in found] or ["  the same files, keys, settings and code"]
    lines += [f"  version {number} is a revision: {reason}" for number, reason in reasons.rows()]
    n_new = len(after.drop_nulls("value").join(before, on=PLACE, how="anti", nulls_equal=True))
    counts = ", ".join(
        f"{len(own):,} in {view}" for (view,), own in figures.group_by("view", maintain_order=True)
    )
    lines += ["", f"Figures that moved: {counts or 'none'}. New figures: {n_new:,}."]
    print("\n".join(map(printable, lines)))
    shown = figures if arguments.all else figures.filter(view="trend")
    if len(shown):
        print()
        print_table(
            shown.select(name for name in shown.columns if name not in PLACE or shown[name].count()), digits=4
        )
    if len(shown) < len(figures):
        print("--all lists those of estimates and changes too.")


def run_lineage(arguments: argparse.Namespace) -> None:
    import polars as pl

    from trendlink.flows.audit.trace import told, trace
    from trendlink.flows.cli.printing import print_table
    from trendlink.flows.warehouse.results import open_results

    figure = {
        "grouping": arguments.grouping,
        "group_value": arguments.group,
        "statistic": arguments.statistic,
    }
    with open_results(warehouse_of(arguments), arguments.version) as results:
        traces = trace(results, arguments.analysis, arguments.domain, arguments.cycle, **figure)
    if arguments.format == "table":
        print("\n\n".join("\n".join(map(printable, told(row, steps))) for row, steps in traces))
    else:
        print_table(pl.concat(steps for _, steps in traces).unique(maintain_order=True), arguments.format)


def run_verify(arguments: argparse.Namespace) -> None:
    from trendlink.flows.audit.verify import verify
    from trendlink.flows.cli.printing import remark
    from trendlink.flows.pipeline.run import Runner

    print(verify(warehouse_of(arguments), arguments.version, Runner(remark, arguments.threads)))


def run_release(arguments: argparse.Namespace) -> None:
    from trendlink.flows.audit.releases import release
    from trendlink.flows.cli.printing import remark

    name = words_of(arguments, 1, 1, "one name for the release")[0].strip()
    print(printable(f'Version {release(warehouse_of(arguments), name, remark)} is released as "{name}".'))
