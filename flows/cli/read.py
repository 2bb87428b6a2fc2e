"""`trend` and `sql`."""

import argparse
from math import log10
from pathlib import Path
from typing import Any

from trendlink.flows.cli.arguments import (
    add_command,
    add_format,
    add_jurisdiction,
    add_study,
    add_version,
    add_words_and_study,
    warehouse_of,
    words_of,
)
from trendlink.schemas.problems import printable

_SOURCES = {"published": "As published", "carried": "As released, under the methods of that time"}
_SHOWN = ("cycle", "n_persons", "mean", "sd", "change", "standard_error", "linking_error", "total_error")


def register(commands: Any) -> None:
    parser = add_command(commands, "trend", run_trend, "print the trend")
    add_study(parser)
    add_version(parser)
    parser.add_argument("--analysis", metavar="NAME", help="default: the headline")
    parser.add_argument("--domain", metavar="NAME", help="default: all")
    add_jurisdiction(parser)
    add_format(parser)

    parser = add_command(commands, "sql", run_sql, "query the views, read-only")
    add_words_and_study(parser, "QUERY", "one statement in DuckDB's SQL, or the name of an example query")
    parser.add_argument("--examples", action="store_true", help="list the example queries")
    add_version(parser)
    add_format(parser)


def run_trend(arguments: argparse.Namespace) -> None:
    show_trend(
        warehouse_of(arguments),
        arguments.version,
        arguments.format,
        arguments.analysis,
        arguments.domain,
        arguments.jurisdiction,
    )


def show_trend(
    warehouse: Path,
    version: int | str | None,
    form: str,
    analysis: str | None = None,
    domain: str | None = None,
    jurisdiction: str | None = None,
) -> None:
    import polars as pl

    from trendlink.flows.cli.printing import aligned, print_table
    from trendlink.flows.warehouse.results import open_results, select_rows

    with open_results(warehouse, version) as results:
        trend = select_rows(
            results.view("trend"), analysis=analysis, domain=domain, jurisdiction=jurisdiction
        )
        if form != "table":
            return print_table(trend, form)
        study, name = results.view("versions")["study"][0], trend["analysis"][0]
        summary = results.view("analyses").filter(analysis=name)["summary"][0]
        scales = results.view("scales").rows_by_key("domain", named=True, unique=True)
    print(printable(f"{study}: version {results.version}, analysis {name} ({summary})"))
    for (scale,), rows in trend.group_by("domain", maintain_order=True):
        print("" if scale == "all" else f"\n{printable(scale)}")
        named = ["jurisdiction"] if (rows["jurisdiction"] != "all").any() else []
        print(aligned(rows.select(*named, *_SHOWN), digits=max(3 - round(log10(scales[scale]["sd"])), 0)))
        methods = rows.group_by("sampling_method", maintain_order=True).agg("cycle").rows()
        sampling = "; ".join(f"{method} ({', '.join(dict.fromkeys(cycles))})" for method, cycles in methods)
        notes = [f"Changes are from {scales[scale]['reference']}. Sampling errors: {sampling}."]
        sources = (
            rows.filter(rows["source"] != "computed").group_by("source", maintain_order=True).agg("cycle")
        )
        notes += [
            f"{_SOURCES[source]}: {', '.join(dict.fromkeys(cycles))}." for source, cycles in sources.rows()
        ]
        reasons = rows.drop_nulls("reason").group_by("reason", maintain_order=True)
        places = reasons.agg(place=pl.concat_str(*named, "cycle", separator=" "))
        notes += [f"{', '.join(place)}: {reason}" for reason, place in places.rows()]
        print("\n".join(map(printable, notes)))


def run_sql(arguments: argparse.Namespace) -> None:
    import polars as pl

    from trendlink.flows.api.reading import example_queries, open_warehouse
    from trendlink.flows.cli.printing import print_table

    if arguments.examples:
        words_of(arguments, 0, 0, "either a query or --examples")
        examples = example_queries()
        questions = [text.splitlines()[0].removeprefix("-- ") for text in examples.values()]
        return print_table(pl.DataFrame({"name": list(examples), "question": questions}), arguments.format)
    (query,) = words_of(arguments, 1, 1, "one query, in quotes")
    with open_warehouse(arguments.study, arguments.version, warehouse=arguments.warehouse) as warehouse:
        table = warehouse.sql(query)
    print_table(table, arguments.format)
