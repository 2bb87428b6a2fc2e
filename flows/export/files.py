"""Tables as CSV, Parquet or Excel files."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from trendlink.flows.export.spreadsheet import csv_text, flattened
from trendlink.flows.warehouse.results import Results
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.results import TABLES

EXCEL_ROWS, EXCEL_CELL = 1_048_575, 32_767
PRIVATE = ("person_scores", "plausible_values")


def result_tables(results: Results) -> dict[str, pl.DataFrame]:
    return {name: results.view(name) for name in TABLES}


def write_tables(tables: Mapping[str, pl.DataFrame], out: Path, form: str, overwrite: bool) -> list[Path]:
    """A file for each table in the folder `out`, or one workbook. Files with persons are private."""
    if form == "xlsx":
        files = {out if out.suffix.lower() == ".xlsx" else out / "results.xlsx": dict(tables)}
    else:
        files = {out / f"{name}.{form}": {name: table} for name, table in tables.items()}
    if not overwrite and (taken := [path.name for path in files if path.exists()]):
        fix = "Name another place with --out, or pass --overwrite."
        raise Refusal(Problem(file=str(out), rule=f"the export would replace {some(taken)}", fix=fix))
    if form == "xlsx":
        _require_room(tables)
    folder = next(iter(files)).parent
    folder.mkdir(parents=True, exist_ok=True)
    # Written apart first, so that a failure leaves no export that only looks whole.
    with TemporaryDirectory(dir=folder) as drafts:
        for path, own in files.items():
            _write(own, Path(drafts) / path.name, form)
            if any(name in PRIVATE for name in own):
                (Path(drafts) / path.name).chmod(0o600)
        for path in files:
            os.replace(Path(drafts) / path.name, path)
    return list(files)


def _require_room(tables: Mapping[str, pl.DataFrame]) -> None:
    for name, table in tables.items():
        texts = (column for column in flattened(table) if column.dtype == pl.String)
        if len(table) > EXCEL_ROWS or any((text.str.len_chars() > EXCEL_CELL).any() for text in texts):
            rule = f"the table {name} has more rows, or a longer text, than an Excel sheet holds"
            raise Refusal(Problem(rule=rule, fix="Use --format csv or --format parquet."))


def _write(tables: Mapping[str, pl.DataFrame], path: Path, form: str) -> None:
    if form == "xlsx":
        return _write_workbook(tables, path)
    (table,) = tables.values()
    if form == "parquet":
        table.write_parquet(path)
    else:
        path.write_text(csv_text(table), encoding="utf-8", newline="")


def _write_workbook(tables: Mapping[str, pl.DataFrame], path: Path) -> None:
    from xlsxwriter import Workbook

    options = {"constant_memory": True, "tmpdir": path.parent, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with Workbook(path, options) as workbook:
        for name, table in tables.items():
            sheet = workbook.add_worksheet(name)
            # Left to itself, the writer turns some texts into formulas and links.
            sheet.add_write_handler(
                str, lambda own, row, column, text, *_: own.write_string(row, column, text)
            )
            sheet.freeze_panes(1, 0)
            sheet.write_row(0, 0, table.columns)
            # A sheet has no infinity, which degrees of freedom can be.
            finite = flattened(table).with_columns(pl.col(pl.Float64).replace(float("inf"), None))
            for number, row in enumerate(finite.iter_rows(), 1):
                sheet.write_row(number, 0, row)
