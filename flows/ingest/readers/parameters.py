"""Reads item banks, other software's tables of item parameters, and their covariance matrices."""

from collections.abc import Collection, Mapping
from pathlib import Path

import polars as pl

from irt_core._base.errors import IrtError
from irt_core._base.names import NUMERIC_COLUMN
from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.formats import open_table
from trendlink.flows.ingest.readers.item_table import read_item_table
from trendlink.flows.ingest.readers.named import numbers_of, require_columns, with_names
from trendlink.flows.ingest.readers.parameter_formats import SHEET, ProgramOutput, read_program_output
from trendlink.flows.ingest.readers.table import ROW, Source
from trendlink.schemas import limits
from trendlink.schemas.problems import Problem, Problems, Refusal, some
from trendlink.schemas.spelling import BLANKS, column_key
from trendlink.schemas.study import Study

_HEADINGS = ("group", "item", "a", "b", "c", "d", "b1", "d1", "tau1")  # they mark the header's row


def read_bank(study: Study, analysis: str) -> pl.DataFrame | None:
    """The rows of an analysis's bank, if it has one, for the study's items: checked, and with D = 1."""
    if analysis not in study.banks:
        return None
    from irt_core.data.bank import standard_bank

    name, stated = study.banks[analysis], study.analyses[analysis].strategy.D
    items = {row.item for row in read_item_table(study).rows}
    output = _read(study.folder / name, name, study.blanks)
    metric = _metric(output, stated, name, f"D = 1.7 or D = 1 under [analyses.{analysis}]")
    table = output.table
    if "a" not in table.columns and "model" in table.columns:
        table = table.with_columns(a=pl.lit(None, pl.Float64))  # so that the model is what gets named
    _validate(table.filter(pl.col("item").is_in(list(items))), name)
    try:
        return standard_bank(table.drop(ROW), items, metric)
    except IrtError as error:
        raise Refusal(Problem(file=name, rule="the item bank cannot be used", fix=str(error))) from None


def read_parameter_tables(
    files: Mapping[str, Path], D: float | None, sheet: str | None = None
) -> tuple[pl.DataFrame, float]:
    """One table with a row for each group and item, and its D. A file of one group takes its key as that."""
    outputs = {group: _read(path, str(path), BLANKS) for group, path in files.items()}
    if sheet is not None and not any(SHEET in output.table.columns for output in outputs.values()):
        raise Refusal(
            Problem(rule="--sheet is for the IEA's workbooks, and no file is one", fix="Remove it.")
        )
    # Where every file leaves D open, it is the same in all, and 1 will do.
    all_open = all(output.D is None for output in outputs.values())
    tables, metrics = [], []
    for group, output in outputs.items():
        name, table = str(files[group]), _of_sheet(output.table, sheet, str(files[group]))
        _validate(table, name)
        # Among files of several programs, --D is for those that do not state their own.
        stated = (
            1.0
            if all_open and D is None
            else D
            if all_open or output.D is None or len(outputs) == 1
            else None
        )
        metrics.append(_metric(output, stated, name, "--D 1.7 or --D 1"))
        if len(files) > 1:
            table = (
                table.rename({"cycle": "group"})
                if "cycle" in table.columns and "group" not in table.columns
                else table
            )
            if "group" not in table.columns or (output.program and table["group"].n_unique() == 1):
                table = table.with_columns(group=pl.lit(group))
        tables.append(table.drop(ROW))
    if len(tables) == 1:
        return tables[0], metrics[0]
    return pl.concat(
        map(_standardised, tables, metrics, map(str, files.values())), how="diagonal_relaxed"
    ), 1.0


def read_covariance_table(path: Path) -> pl.DataFrame:
    """A square table, whose first column holds the rows' labels."""
    table = open_table(path, Source(str(path)))
    named = with_names(table, ("label", *table.columns[1:]))
    return _with_numbers(named, str(path), table.columns[1:], BLANKS).drop(ROW)


def _read(path: Path, name: str, blanks: tuple[str, ...]) -> ProgramOutput:
    """A file of any format, with ROW. A plain table has no `program`."""
    if output := read_program_output(path, name):
        return output
    table = open_table(path, Source(name, _HEADINGS), limits.SETTINGS_BYTES)
    names = [column_key(column) for column in table.columns]
    # Case matters in one place: beside a location, D is the metric and not an intercept.
    if "D" in table.columns and ({"b", "b1"} & set(names) or names.count("d") > 1):
        names[table.columns.index("D")] = "D"
    require_columns(table, names, ["item"])
    numeric = [
        column for column in names if NUMERIC_COLUMN.fullmatch(column) or column in ("linked_a", "linked_b")
    ]
    return ProgramOutput(_with_numbers(with_names(table, tuple(names)), name, numeric, blanks), "", None)


def _metric(output: ProgramOutput, stated: float | None, name: str, option: str) -> float:
    """The file's D, or the one that the user has `stated`. A plain table's is 1 unless a column says so."""
    if output.D is not None and stated is not None and abs(stated - output.D) > 0.005:
        rule = f"the parameters of {output.program} have D = {output.D:g}, not {stated:g}"
        raise Refusal(Problem(file=name, rule=rule, fix="Remove the option D."))
    if output.program and output.D is None and stated is None:
        rule = f"a file of {output.program} does not say which D its slopes have"
        raise Refusal(Problem(file=name, rule=rule, fix=f"Set {option}, as SCALE was in its run."))
    return output.D or stated or 1.0


def _of_sheet(table: pl.DataFrame, sheet: str | None, name: str) -> pl.DataFrame:
    """Each sheet of a workbook is a scale of its own, so a link takes one."""
    if SHEET not in table.columns:
        return table
    sheets = table[SHEET].unique(maintain_order=True).to_list()
    if len(sheets) == 1:
        return table
    # TIMSS 2007 calls G8-MAT what later years call MAT.
    chosen = [each for each in sheets if each == sheet] or [
        each for each in sheets if (sheet or "").endswith(f"-{each}")
    ]
    if not chosen:
        rule = f"it has parameters on the sheets {some(sheets)}"
        raise Refusal(Problem(file=name, rule=rule, fix="Name one with --sheet."))
    return table.filter(pl.col(SHEET) == chosen[0])


def _standardised(table: pl.DataFrame, D: float, name: str) -> pl.DataFrame:
    """One file among several, in the one form that all can share."""
    from irt_core.data.parameter_table import in_standard_form

    try:
        return in_standard_form(table, D)
    except IrtError as error:
        raise Refusal(Problem(file=name, rule="its item parameters cannot be used", fix=str(error))) from None


def _validate(table: pl.DataFrame, name: str) -> None:
    from trendlink.schemas.parameters import validate_parameters

    validate_parameters(table, list(filter(NUMERIC_COLUMN.fullmatch, table.columns)), name, table[ROW])


def _with_numbers(
    frame: pl.DataFrame, file: str, numeric: Collection[str], blanks: tuple[str, ...]
) -> pl.DataFrame:
    """A table of parameters without its empty rows: the `numeric` columns as numbers, the rest as labels."""
    problems, columns = Problems(), [frame[ROW]]
    for column in frame.drop(ROW):
        if column.name in numeric:
            # An infinite parameter is refused later, and only if its item is in use.
            columns.append(numbers_of(frame, column.name, file, blanks, problems, finite=False))
        else:
            # A group or an item may well be named NA.
            columns.append(cells.labels(column, () if column.name in ("group", "cycle", "item") else blanks))
    problems.refuse_any()
    return pl.DataFrame(columns).filter(pl.any_horizontal(pl.exclude(ROW).is_not_null()))
