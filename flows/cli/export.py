"""`export`."""

import argparse
from pathlib import Path
from typing import Any

from trendlink.flows.cli.arguments import add_command, add_jurisdiction, add_study, add_version, warehouse_of


def register(commands: Any) -> None:
    parser = add_command(commands, "export", run, "write the result tables, rounded for publication")
    add_study(parser)
    add_version(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="PATH", help="a folder, or an .xlsx file")
    parser.add_argument(
        "--format",
        choices=("csv", "parquet", "xlsx", "sav", "dta"),
        help="default: csv, or xlsx for such a file; sav and dta write the plausible values for SPSS, Stata",
    )
    parser.add_argument(
        "--internal",
        action="store_true",
        help="keep every digit: for the study's analysts, and not to publish",
    )
    parser.add_argument(
        "--person-scores", action="store_true", help="add each person's EAP and WLE, with id and weight"
    )
    parser.add_argument(
        "--plausible-values",
        action="store_true",
        help="add each person's plausible values, with the sampling design, groups and background",
    )
    add_jurisdiction(parser, "only its rows, and those that all share (default: every one's)")
    parser.add_argument("--overwrite", action="store_true", help="replace files of the same names")


def run(arguments: argparse.Namespace) -> None:
    from trendlink.flows.cli.printing import remark
    from trendlink.flows.export.files import (
        PRIVATE,
        STATISTICAL,
        Writer,
        of_jurisdiction,
        plausible_value_files,
        result_tables,
        write_tables,
    )
    from trendlink.flows.warehouse.results import open_results, select_rows
    from trendlink.flows.warehouse.store import Store

    suffix, warehouse = arguments.out.suffix.lower(), warehouse_of(arguments)
    form = arguments.format or ("xlsx" if suffix == ".xlsx" else "csv")
    if suffix in (".csv", ".parquet", ".sav", ".dta") or (suffix == ".xlsx" and form != "xlsx"):
        arguments.wrong_call("only a workbook is one file: give a folder as --out")
    if form in STATISTICAL and not arguments.plausible_values:
        arguments.wrong_call(f"--format {form} is for the plausible values: add --plausible-values")
    private = [table for table in PRIVATE if getattr(arguments, table)]
    with open_results(warehouse, arguments.version) as results:
        tables = dict(result_tables(results, arguments.internal))
        if (name := arguments.jurisdiction) is not None:
            select_rows(results.view("lineage" if private else "trend"), jurisdiction=name)  # or refuses
            tables = {view: of_jurisdiction(rows, name) for view, rows in tables.items()}
        store, others = Store.of(warehouse), dict[str, Writer]()
        if private:
            results.require_private_data()
        if arguments.person_scores:
            from trendlink.flows.export.persons import person_scores  # which loads numba

            tables["person_scores"] = person_scores(results, store, name)
        if arguments.plausible_values:
            of_values, others = plausible_value_files(results, store, form, name)
            tables |= of_values
    write_tables(tables, arguments.out, form, arguments.overwrite, arguments.internal, others)
    n_tables = len(tables) + sum(name.endswith(STATISTICAL) for name in others)
    remark(f"Wrote {n_tables} tables of version {results.version} to {arguments.out}.")
    if arguments.internal:
        remark("They have every digit, from which persons can be worked out. Do not publish them.")
    else:
        remark("The results are rounded for publication; --internal keeps every digit.")
    if private:
        remark(f"Keep {' and '.join(private)} private: each row is a person, with the id.")
