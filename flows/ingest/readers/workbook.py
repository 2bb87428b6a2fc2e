"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from trendlink.flows.ingest.readers.batches import refusing_damage
from trendlink.flows.ingest.readers.packed import check_bytes
from trendlink.flows.ingest.readers.table import ROW, CellTable, Source
from trendlink.schemas import limits
from trendlink.schemas.problems import some
from trendlink.schemas.spelling import folded, tidy

# The error values, under the names that fastexcel reports.
ERROR_VALUES = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
}
# A cell with a formula: its tag's prefix, its attributes and its stored value.
_FORMULA = re.compile(
    rb"<(\w+:|)c( [^<>]*[^/<>]|)>\s*<\1f\b(?:[^<>]*/>|[^<>]*>[^<]*</\1f>)"
    rb"\s*(?:<\1v\s*/>|<\1v>([^<]*)</\1v>)?\s*</\1c>"
)
_ODS_ERROR = re.compile(rb' office:string-value=""(?=[^<>]* calcext:value-type="error")')


def read_workbook(data: bytes, path: Path, source: Source, most_bytes: int) -> CellTable:
    """The sheet that the source names or, failing that, the one with the expected columns."""
    import fastexcel

    with refusing_damage(source, "Excel"):
        if data.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            _check_size(archive, path, source, most_bytes)
            data = _with_failed_formulas_as_text(archive) or data
        book = fastexcel.read_excel(data)
        names = [name for name in book.sheet_names if folded(name) == folded(source.sheet or name)]
        if not names:
            raise source.refusal(
                f'it has no sheet "{source.sheet}"', f"Name one of {some(book.sheet_names)}."
            )
        load = partial(book.load_sheet, header_row=None, skip_rows=0)
        sheets = {name: _as_text(load(name, dtypes="string")) for name in names}
        name, header_row = _find_header(sheets, source)
        cells, numbers = sheets[name], load(name, dtypes="float").to_polars()
    source.check_size(cells.width, len(cells))

    def batches(positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        columns = [_unrounded(cells[:, at], numbers[:, at]).alias(str(at)) for at in dict.fromkeys(positions)]
        yield pl.DataFrame([pl.int_range(1, len(cells) + 1, eager=True).alias(ROW), *columns])[header_row:]

    header = tuple(tidy(cell or "") for cell in cells.row(header_row - 1))
    tops = (row for sheet in sheets.values() for row in sheet.head(limits.HEADER_ROW).iter_rows())
    top_cells = frozenset(filter(None, chain.from_iterable(tops)))
    return CellTable(source, header, batches, header_row, top_cells=top_cells)


def _find_header(sheets: dict[str, pl.DataFrame], source: Source) -> tuple[str, int]:
    """The sheet and the row, from 1, that look most like the header."""
    candidates = sorted(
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
    if not candidates:
        raise source.refusal("the workbook is empty", "Export or copy it again.")
    ((n_expected, _), negated_row), name = candidates[-1]
    rivals = [other for ((expected, _), _), other in candidates if expected > max(1, n_expected / 2)]
    if len(rivals) > 1:
        rule = f"the sheets {some(rivals)} all have the expected columns"
        raise source.refusal(rule, 'Keep one, or name the one with the responses: sheet = "name".')
    return name, -negated_row


def _as_text(sheet: Any) -> pl.DataFrame:
    """A sheet's cells, with error values as a spreadsheet shows them. fastexcel gives null for those."""
    records, failures = sheet.to_arrow_with_errors()
    columns = pl.DataFrame(records).get_columns()
    errors: dict[int, dict[int, str]] = {}
    for failure in failures.errors if failures else ():
        row, column = failure.offset_position
        kind = re.search(r"Error\((\w+)\)", failure.detail)
        errors.setdefault(column, {})[row] = ERROR_VALUES.get(kind[1] if kind else "", "#ERROR")
    for column, texts in errors.items():
        columns[column] = columns[column].scatter(list(texts), list(texts.values()))
    return pl.DataFrame(columns)


def _with_failed_formulas_as_text(archive: zipfile.ZipFile) -> bytes | None:
    """A copy in which formulas that fastexcel would take for empty cells hold text; None without any."""
    # Libraries that write formulas ask for them to be calculated on loading, and some store 0 until then.
    members = archive.namelist()
    is_stale = "xl/workbook.xml" in members and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    changed = {}
    for member in members:
        if member == "content.xml":
            marked, n_marked = _ODS_ERROR.subn(b"", archive.read(member))
        elif "worksheets/" in member and member.endswith(".xml"):
            marked, n_marked = _mark_formulas(archive.read(member), is_stale)
        else:
            continue
        if n_marked:
            changed[member] = marked
    if not changed:
        return None
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as target:
        for member in members:
            target.writestr(member, changed.get(member) or archive.read(member))
    return copy.getvalue()


def _mark_formulas(sheet: bytes, is_stale: bool) -> tuple[bytes, int]:
    """The sheet with text in place of each formula without a value, and their number."""
    if not re.search(rb"[<:]f[ >]", sheet):
        return sheet, 0
    all_zero = is_stale and all(cell[3] in (None, b"", b"0") for cell in _FORMULA.finditer(sheet))
    n_marked = 0

    def marked(cell: re.Match[bytes]) -> bytes:
        nonlocal n_marked
        prefix, attributes, value = cell.groups()
        # A text formula whose result is "" is an empty cell.
        if (value and not all_zero) or (not value and b't="str"' in attributes and not is_stale):
            return cell[0]
        n_marked += 1
        attributes = re.sub(rb' t="\w*"', b"", attributes)
        return b'<%bc%b t="str"><%bv>=formula without a value</%bv></%bc>' % (
            prefix,
            attributes,
            *[prefix] * 3,
        )

    return _FORMULA.sub(marked, sheet), n_marked


def _check_size(archive: zipfile.ZipFile, path: Path, source: Source, most_bytes: int) -> None:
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
