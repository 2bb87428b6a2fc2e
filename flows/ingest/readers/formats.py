"""Opens a file by its extension. Parquet, SPSS, Stata, SAS and Excel are read here."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from trendlink.flows.ingest.readers.delimited import read_delimited
from trendlink.flows.ingest.readers.packed import check_bytes, unpacked
from trendlink.flows.ingest.readers.table import ROW, CellTable, Source, Variable
from trendlink.schemas import limits
from trendlink.schemas.problems import Refusal, some
from trendlink.schemas.spelling import code, folded, tidy

BATCH_CELLS = 20_000_000
EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
PACKAGES = {
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
SIGNATURES = {
    b"PAR1": "Parquet (.parquet)",
    b"$FL2": "SPSS (.sav)",
    b"$FL3": "SPSS (.zsav)",
    b"<stata_dta>": "Stata (.dta)",
    b"HEADER RECORD*": "SAS transport (.xpt)",
    b"PK\x03\x04": "Excel (.xlsx) or a zip archive (.zip)",
    b"\xd0\xcf\x11\xe0": "Excel (.xls)",
    b"\x1f\x8b": "gzip (.gz)",
    b"%PDF": "PDF",
}


def open_table(path: Path, source: Source, most_bytes: int = limits.FILE_BYTES) -> CellTable:
    try:
        data, suffix = unpacked(path, source, most_bytes)
        if not data:
            raise source.refusal("the file is empty", "Export or copy it again.")
        if source.sheet and suffix not in EXCEL:
            raise source.refusal("only a workbook has sheets", "Set sheet = false for this cycle.")
        if suffix in EXCEL:
            table = _workbook(data, path, source, most_bytes)
        elif suffix in PARQUET:
            table = _parquet(data, source)
        elif suffix in PACKAGES:
            table = _package(data, source, suffix)
        else:
            for signature, kind in SIGNATURES.items():
                if data.startswith(signature):
                    fix = "Give it the extension of its format, or save it as CSV."
                    raise source.refusal(f"it is not text but {kind}", fix)
            table = read_delimited(data, source)
    except OSError as error:
        raise source.refusal(
            f"it cannot be read ({error.strerror})", "Check its path and permissions."
        ) from None
    except MemoryError:
        raise source.refusal("it does not fit in memory", "Split the cycle into several files.") from None
    return table


@contextmanager
def _reading(source: Source, kind: str) -> Iterator[None]:
    """Each library has its own exceptions for a damaged file, and their text can quote its cells."""
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException):
        rule = f"it is cut short, damaged or no {kind} file"
        raise source.refusal(
            rule, "Export or copy it again, or give it the extension of its format."
        ) from None


def _in_batches(
    source: Source,
    n_rows: int,
    read: Callable[[Sequence[int], int, int], pl.DataFrame],
    positions: Sequence[int],
) -> Iterator[pl.DataFrame]:
    """`read` takes positions, a first row and a length. Text and numbers pass; other types become text."""
    positions = list(dict.fromkeys(positions))
    length = max(BATCH_CELLS // max(len(positions), 1), 1)
    for start in range(0, max(n_rows, 1), length):
        frame = read(positions, start, length)
        batch = pl.DataFrame(
            [_plain(column).alias(str(at)) for at, column in zip(positions, frame, strict=True)]
        )
        batch = batch.with_columns(pl.int_range(start + 1, start + 1 + len(batch)).alias(ROW))
        if texts := [name for name, kind in batch.schema.items() if kind == pl.String]:
            long = batch.filter(pl.any_horizontal(pl.col(texts).str.len_chars() > limits.CELL_LENGTH))
            if len(long):
                raise source.long_cell(long[ROW][0])
        yield batch


def _plain(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.fill_nan(None)
    if column.dtype.is_integer() or column.dtype == pl.Boolean:
        return column.cast(pl.Int8) if column.dtype == pl.Boolean else column
    if column.dtype == pl.Object or column.dtype.is_nested() or column.dtype == pl.Binary:
        return pl.Series([None if cell is None else str(cell) for cell in column.to_list()], dtype=pl.String)
    return column.cast(pl.String)


def _parquet(data: bytes, source: Source) -> CellTable:
    with _reading(source, "Parquet"):
        scan = pl.scan_parquet(io.BytesIO(data))
        names = scan.collect_schema().names()
        n_rows = scan.select(pl.len()).collect().item()
    source.check_size(len(names), n_rows)

    def read(positions: Sequence[int], start: int, length: int) -> pl.DataFrame:
        with _reading(source, "Parquet"):
            return scan.select(pl.nth(positions)).slice(start, length).collect()

    return CellTable(source, tuple(map(tidy, names)), partial(_in_batches, source, n_rows, read))


def _package(data: bytes, source: Source, suffix: str) -> CellTable:
    """A file of SPSS, Stata or SAS. Its missing codes are kept, since they mean omitted and the like."""
    import pyreadstat

    kind = PACKAGES[suffix]
    options: dict[str, Any] = {"disable_datetime_conversion": True, "output_format": "dict"}
    options |= {"user_missing": True} if kind in ("sav", "dta", "sas7bdat") else {}
    options |= {"encoding": source.encoding} if source.encoding and kind != "por" else {}

    def load(**keys: Any) -> Any:
        with _reading(source, suffix):
            return getattr(pyreadstat, f"read_{kind}")(io.BytesIO(data), **options, **keys)

    # A transport file does not record its number of rows, but is made of whole 80-byte cards.
    if kind == "xport" and len(data) % 80:
        raise source.refusal("it is cut short, or no SAS transport file", "Export or copy it again.")
    meta = load(metadataonly=True)[1]
    names = meta.column_names
    source.check_size(len(names), meta.number_rows or 0)
    # Some of these formats do not record their length.
    n_rows = meta.number_rows or len(load(usecols=names[:1])[0][names[0]])

    def read(positions: Sequence[int], start: int, length: int) -> pl.DataFrame:
        wanted = [names[position] for position in positions]
        columns = load(usecols=wanted, row_offset=start, row_limit=length)[0]
        return pl.DataFrame([_series(name, columns[name], meta) for name in wanted])

    variables = {
        position: Variable(
            meta.column_names_to_labels.get(name) or "",
            {_code(value, kind): text for value, text in meta.variable_value_labels.get(name, {}).items()},
            [(span["lo"], span["hi"]) for span in meta.missing_ranges.get(name, [])],
        )
        for position, name in enumerate(names)
    }
    return CellTable(
        source, tuple(map(tidy, names)), partial(_in_batches, source, n_rows, read), None, variables
    )


def _code(value: Any, kind: str) -> str:
    return code(f".{value}" if isinstance(value, str) and kind != "sav" else str(value))


def _series(name: str, cells: Any, meta: Any) -> pl.Series:
    """Stata's and SAS's missing codes arrive as letters among the numbers, and are written .a as there."""
    if meta.readstat_variable_types[name] == "string":
        return pl.Series(name, cells, pl.String)
    try:
        return pl.Series(name, cells, pl.Float64)
    except TypeError:
        texts = [
            f".{cell}" if isinstance(cell, str) else None if cell is None else str(cell) for cell in cells
        ]
        return pl.Series(name, texts, pl.String)


def _workbook(data: bytes, path: Path, source: Source, most_bytes: int) -> CellTable:
    import fastexcel

    with _reading(source, "Excel"):
        if data.startswith(b"PK"):
            _check_workbook(zipfile.ZipFile(io.BytesIO(data)), path, source, most_bytes)
        book = fastexcel.read_excel(data)
        names = [name for name in book.sheet_names if folded(name) == folded(source.sheet or name)]
        if not names:
            raise source.refusal(
                f'it has no sheet "{source.sheet}"', f"Name one of {some(book.sheet_names)}."
            )

        def load(name: str, kind: Any) -> pl.DataFrame:
            return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()

        sheets = {name: load(name, "string") for name in names}
        headers = sorted(
            (
                max(
                    (source.header_score(cell or "" for cell in row), -number)
                    for number, row in enumerate(cells.head(limits.HEADER_ROW).iter_rows(), 1)
                ),
                name,
            )
            for name, cells in sheets.items()
            if len(cells)
        )
        if not headers:
            raise source.refusal("the workbook is empty", "Export or copy it again.")
        (score, top), name = headers[-1]
        rivals = [other for ((expected, _), _), other in headers if expected > max(1, score[0] / 2)]
        if len(rivals) > 1:
            rule = f"the sheets {some(rivals)} all have the expected columns"
            raise source.refusal(rule, 'Keep one, or name the one with the responses: sheet = "name".')
        cells, numbers = sheets[name], load(name, "float")
    source.check_size(cells.width, len(cells))

    def batches(positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        columns = [_unrounded(cells[:, at], numbers[:, at]).alias(str(at)) for at in dict.fromkeys(positions)]
        yield pl.DataFrame([pl.int_range(1, len(cells) + 1, eager=True).alias(ROW), *columns])[-top:]

    header = tuple(tidy(cell or "") for cell in cells.row(-top - 1))
    tops = (row for sheet in sheets.values() for row in sheet.head(limits.HEADER_ROW).iter_rows())
    return CellTable(
        source, header, batches, -top, top_cells=frozenset(filter(None, chain.from_iterable(tops)))
    )


def _check_workbook(archive: zipfile.ZipFile, path: Path, source: Source, most_bytes: int) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell far out can take all memory."""
    check_bytes(sum(member.file_size for member in archive.infolist()), path, source, most_bytes)
    for member in archive.namelist():
        with archive.open(member) as stream:
            corner = re.search(rb'<dimension ref="\w+:(([A-Z]{1,3})([0-9]{1,7}))"', stream.read(4096))
        if corner:
            width = sum((letter - 64) * 26**place for place, letter in enumerate(corner[2][::-1]))
            if width * int(corner[3]) > limits.SHEET_CELLS:
                rule = (
                    f"a sheet reaches to {corner[1].decode()}, past the limit of {limits.SHEET_CELLS:,} cells"
                )
                raise source.refusal(rule, "Delete the rows and columns beyond the data, or save it as CSV.")


def _unrounded(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """A cell read as text is rounded to nine decimals, and TRUE is 1."""
    differs = (texts.cast(pl.Float64, strict=False) != numbers) | texts.is_in(["true", "false"])
    return numbers.cast(pl.String).zip_with((differs & numbers.is_not_null()).fill_null(False), texts)
