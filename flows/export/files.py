"""Tables as CSV, Parquet or Excel files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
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
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.published import ALL
from trendlink.schemas.results import TABLES

EXCEL_ROWS, EXCEL_CELL = 1_048_575, 32_767
PRIVATE = ("person_scores", "plausible_values")  # how the names of files with persons begin
STATISTICAL = ("sav", "dta")  # formats of the plausible values alone; the other tables are then CSV

Writer = Callable[[Path], object]


def result_tables(results: Results, internal: bool) -> Mapping[str, pl.DataFrame]:
    """Every view of one version: rounded for anyone or, if `internal`, with every digit."""
    if internal:
        return {name: results.view(name) for name in TABLES} | figures_of(results)
    return publication(results).tables


def of_jurisdiction(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Its rows of a view, and those that belong to no single one."""
    if "jurisdiction" not in rows.columns:
        return rows
    return rows.filter(pl.col("jurisdiction").fill_null(ALL).is_in([name, ALL]))


def write_tables(
    tables: Mapping[str, pl.DataFrame],
    out: Path,
    form: str,
    overwrite: bool,
    internal: bool,
    others: Mapping[str, Writer] = {},
) -> list[Path]:
    """A file for each table in the folder `out`, or one workbook. Only a publication is open to everyone.

    `others` are further files about persons, by name, which go beside those.
    """
    if form == "xlsx":
        files = {out if out.suffix.lower() == ".xlsx" else out / "results.xlsx": dict(tables)}
    else:
        form = "csv" if form in STATISTICAL else form
        files = {out / f"{name}.{form}": {name: table} for name, table in tables.items()}
    writers = {next(iter(files)).with_name(name): write for name, write in others.items()}
    if not overwrite and (taken := [path.name for path in (*files, *writers) if path.exists()]):
        fix = "Name another place with --out, or pass --overwrite."
        raise Refusal(Problem(file=str(out), rule=f"the export would replace {some(taken)}", fix=fix))
    if form == "xlsx":
        _require_room(tables)
    # No file is in place before all are written, so that a failure leaves no export that only looks whole.
    with ExitStack() as drafts:
        for path, content in files.items():
            mode = system.GROUP_READS if internal else None
            if any(name.startswith(PRIVATE) for name in content):
                mode = system.OWNER_WRITES
            _write(content, drafts.enter_context(replacing(path, mode)), form)
        for path, write in writers.items():
            write(drafts.enter_context(replacing(path, system.OWNER_WRITES)))
    return [*files, *writers]


def plausible_value_files(
    results: Results, store: Store, form: str, jurisdiction: str | None = None
) -> tuple[dict[str, pl.DataFrame], dict[str, Writer]]:
    """The tables and the other files of the plausible values in this format."""
    # Imported here, since they load numba.
    from trendlink.flows.export.note import note_text
    from trendlink.flows.export.plausible import cycle_values, label_table, long_table
    from trendlink.flows.export.statistical import file_names, wide_table

    cycles, conditioning = list(cycle_values(results, store, jurisdiction)), results.view("conditioning")
    tables, writers = {}, dict[str, Writer]()
    if form in STATISTICAL:
        names, wide = [f"{name}.{form}" for name in file_names(cycles)], list(map(wide_table, cycles))
        writers = {name: partial(table.write, form=form) for name, table in zip(names, wide, strict=True)}
        note = note_text(cycles, conditioning, names, [table.stems for table in wide])
    else:
        tables["plausible_values"] = long_table(cycles)
        if len(labels := label_table(cycles)):
            tables["plausible_values_labels"] = labels
        note = note_text(cycles, conditioning, ["plausible_values"] * len(cycles), [None] * len(cycles))
    return tables, writers | {"plausible_values_note.txt": lambda path: path.write_text(note, "utf-8")}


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
