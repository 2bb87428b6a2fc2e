"""Tables as CSV, Parquet or Excel files."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl

from trendlink.flows.export.spreadsheet import csv_text, flattened
from trendlink.flows.warehouse import system
from trendlink.flows.warehouse.disclosure import figures_of
from trendlink.flows.warehouse.files import replacing
from trendlink.flows.warehouse.publication import publication
from trendlink.flows.warehouse.results import Results
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.results import TABLES

EXCEL_ROWS, EXCEL_CELL = 1_048_575, 32_767
PRIVATE = ("person_scores", "plausible_values")


def result_tables(results: Results, internal: bool) -> Mapping[str, pl.DataFrame]:
    """Every view of one version: rounded for anyone or, if `internal`, with every digit."""
    if internal:
        return {name: results.view(name) for name in TABLES} | figures_of(results)
    return publication(results).tables


def write_tables(
    tables: Mapping[str, pl.DataFrame], out: Path, form: str, overwrite: bool, internal: bool
) -> list[Path]:
    """A file for each table in the folder `out`, or one workbook. Only a publication is open to everyone."""
    if form == "xlsx":
        files = {out if out.suffix.lower() == ".xlsx" else out / "results.xlsx": dict(tables)}
    else:
        files = {out / f"{name}.{form}": {name: table} for name, table in tables.items()}
    if not overwrite and (taken := [path.name for path in files if path.exists()]):
        fix = "Name another place with --out, or pass --overwrite."
        raise Refusal(Problem(file=str(out), rule=f"the export would replace {some(taken)}", fix=fix))
    if form == "xlsx":
        _require_room(tables)
    # No file is in place before all are written, so that a failure leaves no export that only looks whole.
    with ExitStack() as drafts:
        for path, content in files.items():
            mode = system.GROUP_READS if internal else None
            if any(name in PRIVATE for name in content):
                mode = system.OWNER_WRITES
            _write(content, drafts.enter_context(replacing(path, mode)), form)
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
        # Through memory, since polars reports a full disk as an error of its own.
        table.write_parquet(content := BytesIO())
        path.write_bytes(content.getbuffer())
    else:
        # Excel reads UTF-8 only after a byte order mark, which other programs can stumble over.
        text = csv_text(table)
        path.write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig", newline="")


def _write_workbook(tables: Mapping[str, pl.DataFrame], path: Path) -> None:
    from xlsxwriter import Workbook

    options = {"constant_memory": True, "tmpdir": path.parent, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    content = BytesIO()
    with _disk_faults(), Workbook(content, options) as workbook:
        for name, table in tables.items():
            sheet = workbook.add_worksheet(name)
            # Left to itself, the writer turns some texts into formulas and links.
            sheet.add_write_handler(str, _write_text)
            sheet.freeze_panes(1, 0)
            sheet.write_row(0, 0, table.columns)
            # A sheet has no infinity, which degrees of freedom can be.
            finite = flattened(table).with_columns(pl.col(pl.Float64).replace(float("inf"), None))
            for number, row in enumerate(finite.iter_rows(), 1):
                sheet.write_row(number, 0, row)
    path.write_bytes(content.getbuffer())


def _write_text(sheet: Any, row: int, column: int, text: str, *_: Any) -> Any:
    return sheet.write_string(row, column, text)


@contextmanager
def _disk_faults() -> Iterator[None]:
    """xlsxwriter wraps the OSError of its temporary files."""
    from xlsxwriter.exceptions import FileCreateError

    try:
        yield
    except FileCreateError as error:
        raise error.args[0] from None
