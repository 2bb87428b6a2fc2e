"""`analyze`."""

import argparse
from typing import Any

from trendlink.flows.cli.arguments import (
    add_command,
    add_format,
    add_jurisdiction,
    add_version,
    add_words_and_study,
    positive,
    words_of,
)
from trendlink.flows.cli.update import add_threads

_OPTIONS = (
    "statistics",
    "percentiles",
    "levels",
    "differences",
    "adjust",
    "cuts",
    "sampling_values",
    "percentile_method",
    "percentile_errors",
)
_NOT_SHOWN = (
    "degrees_of_freedom",
    "sampling_variance",
    "imputation_variance",
    "reason_code",
    "truncated",
    "from_n_persons",
)


def register(commands: Any) -> None:
    parser = add_command(commands, "analyze", run, "answer a question in every cycle, with its errors")
    add_words_and_study(
        parser,
        "QUESTION",
        "a scale such as math, cor(math, read), math ~ escs + sex, or logit(math >= 550) ~ escs",
    )
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "--by",
        metavar="COLUMN",
        help="or cut(AGE, 14, 16), or quantiles(ESCS, 4); repeat it to cross",
        **repeated,
    )
    parser.add_argument(
        "--statistic", dest="statistics", choices=("mean", "sd"), help="default: mean", **repeated
    )
    parser.add_argument("--percentiles", type=_numbers, metavar="10,90")
    parser.add_argument("--levels", type=_numbers, metavar="400,550", help="the shares at these levels")
    parser.add_argument(
        "--differences", metavar="COLUMN", help="print the differences between its groups instead", **repeated
    )
    parser.add_argument(
        "--versus", type=_pair, metavar="COLUMN=GROUP", help="or only those from this group", **repeated
    )
    parser.add_argument("--changes", action="store_true", help="print the changes between cycles instead")
    parser.add_argument("--adjust", choices=("holm", "bh"), help="add p-values adjusted for multiple tests")
    parser.add_argument(
        "--cuts", choices=("replicates", "fixed"), help="of quantile groups (default: replicates, if any)"
    )
    parser.add_argument("--percentile-method", choices=("midpoint", "step"), help="default: midpoint")
    parser.add_argument("--percentile-errors", choices=("woodruff", "replicates"), help="default: woodruff")
    parser.add_argument(
        "--sampling-values", type=positive, metavar="N", help="the sampling error from the first N values"
    )
    parser.add_argument("--analysis", metavar="NAME", help="default: the headline")
    add_jurisdiction(parser)
    add_threads(parser)
    add_version(parser)
    add_format(parser)


def run(arguments: argparse.Namespace) -> None:
    import polars as pl

    from trendlink.flows.api.reading import open_warehouse
    from trendlink.flows.cli.printing import print_table, remark

    (question,) = words_of(arguments, 1, 1, "one question, in quotes")
    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name))}
    with open_warehouse(arguments.study, arguments.version, warehouse=arguments.warehouse) as warehouse:
        answer = warehouse.analyze(
            question,
            by=arguments.by,
            analysis=arguments.analysis,
            jurisdiction=arguments.jurisdiction,
            threads=arguments.threads,
            versus=dict(arguments.versus),
            **options,
        )
    compares = arguments.differences or arguments.versus
    table = answer.differences if compares else answer.table
    if arguments.changes:
        table = answer.changes.drop_nulls(pl.selectors.starts_with("versus_")) if compares else answer.changes
    if arguments.format == "table":
        if (table["jurisdiction"] == "all").all():
            table = table.drop("jurisdiction")
        shown = (column for column in table if column.name not in _NOT_SHOWN)
        table = pl.DataFrame(
            [column for column in shown if column.null_count() < len(column) or column.name == "estimate"]
        )
    print_table(table, arguments.format)
    for note in answer.notes:
        remark(note)


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("give numbers with commas between them") from None


def _pair(text: str) -> tuple[str, str]:
    grouping, _, group = text.rpartition("=")
    if not (grouping and group):
        raise argparse.ArgumentTypeError("give a grouping and one of its groups, as in region=north")
    return grouping, group
