"""`trend` and `sql`."""

import argparse
from importlib.resources import files
from math import floor, log10
from pathlib import Path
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
from trendlink.schemas.problems import Problem, Refusal, printable

_SHOWN = ("cycle", "n_persons", "mean", "sd", "change", "standard_error", "linking_error", "total_error")


def register(commands: Any) -> None:
    parser = add_command(commands, "trend", run_trend, "print the trend")
    add_study(parser)
    add_version(parser)
    parser.add_argument("--analysis", metavar="NAME", help="default: the headline")
    parser.add_argument("--domain", metavar="NAME", help="default: all")
    add_format(parser)

    parser = add_command(commands, "sql", run_sql, "query the views, read-only")
    add_words_and_study(parser, "QUERY", "one statement in DuckDB's SQL, or the name of an example query")
    parser.add_argument("--examples", action="store_true", help="list the example queries")
    add_version(parser)
    add_format(parser)


def run_trend(arguments: argparse.Namespace) -> None:
    show_trend(
        warehouse_of(arguments), arguments.version, arguments.format, arguments.analysis, arguments.domain
    )


def show_trend(
    warehouse: Path,
    version: int | str | None,
    form: str,
    analysis: str | None = None,
    domain: str | None = None,
) -> None:
    from trendlink.flows.audit.trace import chosen
    from trendlink.flows.cli.printing import aligned, print_table
    from trendlink.flows.warehouse.results import open_results

    with open_results(warehouse, version) as results:
        trend = chosen(results.view("trend"), analysis=analysis, domain=domain)
        if form != "table":
            return print_table(trend, form)
        study, name = results.view("versions")["study"][0], trend["analysis"][0]
        summary = results.view("analyses").filter(analysis=name)["summary"][0]
        scales = results.view("scales").rows_by_key("domain", named=True, unique=True)
    print(printable(f"{study}: version {results.version}, analysis {name} ({summary})"))
    for (own,), rows in trend.group_by("domain", maintain_order=True):
        print("" if own == "all" else f"\n{printable(own)}")
        print(aligned(rows.select(_SHOWN), digits=max(3 - floor(log10(scales[own]["sd"])), 0)))
        methods = rows.group_by("sampling_method", maintain_order=True).agg("cycle").rows()
        sampling = "; ".join(f"{method} ({', '.join(cycles)})" for method, cycles in methods)
        notes = [f"Changes are from {scales[own]['reference']}. Sampling errors: {sampling}."]
        notes += [
            f"{cycle}: {reason}" for cycle, reason in rows.select("cycle", "reason").drop_nulls().rows()
        ]
        print("\n".join(map(printable, notes)))


def example_queries() -> dict[str, str]:
    """By name. Each begins with its question, as a comment."""
    scripts = sorted(files("trendlink.sql").joinpath("queries").iterdir(), key=lambda script: script.name)
    return {
        each.name[:-4]: each.read_text(encoding="utf-8") for each in scripts if each.name.endswith(".sql")
    }


def run_sql(arguments: argparse.Namespace) -> None:
    import duckdb
    import polars as pl

    from trendlink.flows.cli.printing import print_table
    from trendlink.flows.warehouse.results import open_results

    examples = example_queries()
    if arguments.examples:
        words_of(arguments, 0, 0, "either a query or --examples")
        questions = [text.splitlines()[0].removeprefix("-- ") for text in examples.values()]
        return print_table(pl.DataFrame({"name": list(examples), "question": questions}), arguments.format)
    (query,) = words_of(arguments, 1, 1, "one query, in quotes")
    query = examples.get(query, query)
    with open_results(warehouse_of(arguments), arguments.version) as results:
        try:
            statements = results.connection.extract_statements(query)
            # PIVOT is several statements inside. Whatever passes here, the connection cannot write.
            kinds = (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN, duckdb.StatementType.MULTI)
            if len(statements) != 1 or statements[0].type not in kinds:
                rule = "`sql` is read-only, and takes one query"
                raise Refusal(Problem(rule=rule, fix="Give one SELECT. To write files, use `export`."))
            table = results.query(query)
        except (duckdb.Error, pl.exceptions.PolarsError) as error:
            first, *rest = str(error).splitlines()
            lines = " ".join(line for line in rest if line.strip(" ^") and not line.startswith("LINE"))
            fix = f"{lines} SHOW TABLES lists the views, and DESCRIBE trend the columns of one.".strip()
            raise Refusal(Problem(rule=f"the query failed: {first.rstrip('.!')}", fix=fix)) from None
    print_table(table, arguments.format)
