"""CSV and its relatives: find the separator and the header, check every row's length, read as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice, repeat

import chardet
import numpy as np
import polars as pl

from trendlink.flows.ingest.readers.table import ROW, CellTable, Source
from trendlink.schemas import limits
from trendlink.schemas.problems import Problem, Refusal
from trendlink.schemas.spelling import tidy

SEPARATORS = ",;\t| "
BLOCK_BYTES = 2**23
HEAD_BYTES = 2**21
# Those that spreadsheets save. With Big5 or rarer ones listed, an ü is often taken for a Chinese character.
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
ENCODINGS += [*(f"cp{page}" for page in range(1250, 1259)), "cp874", "cp932", "cp949", "gb18030"]
UNIT = "\x1f"  # separates the cells of rows whose quotation marks have been resolved


@dataclass(frozen=True)
class _Dialect:
    separator: str
    header_row: int
    n_names: int  # cells in the header's row
    width: int  # cells in every other row


def as_utf8(data: bytes, source: Source) -> tuple[bytes, str]:
    """A text file in UTF-8 with Unix line ends, and its encoding. A stray byte becomes U+FFFD."""
    encoding = (
        source.encoding or chardet.detect(data, max_bytes=len(data), include_encodings=ENCODINGS)["encoding"]
    )
    try:
        if source.encoding or encoding != "ascii":  # which would be copied twice, and stay the same
            data = data.decode(encoding or "", errors="replace").lstrip("\ufeff").encode()
    except (UnicodeError, LookupError):
        rule = f"it is not {encoding} text" if encoding else "it is not text, or has NUL bytes in it"
        fix = "Save it as CSV in UTF-8, or give it the extension of its format."
        raise source.refusal(rule, fix) from None
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (nul := data.find(b"\0")) >= 0:
        fix = "Save it again as CSV, or give it the extension of its format."
        raise source.refusal("there is a NUL byte, which text never has", fix, data.count(b"\n", 0, nul) + 1)
    return data, str(encoding)


def read_delimited(data: bytes, source: Source) -> CellTable:
    data, encoding = as_utf8(data, source)
    tops = _top_rows(data, source)
    separator, header_row, head = _header(tops, source)
    names = [tidy(name) for name in head[0]]
    source.check_size(len(names))
    width = _width(names, head[1:])
    columns = names[:width]
    if width == len(names) + 1:
        if _has_row_names(data, separator, head[1:]):
            columns = ["", *names]
        elif any(row[-1].strip() for row in head[1:] if len(row) == width):
            width = len(names)
    dialect = _Dialect(separator, header_row, len(names), width)
    batches = partial(_batches, data, source, dialect, len(columns))
    cells = frozenset(cell for rows in tops.values() for row in rows[: limits.HEADER_ROW] for cell in row)
    return CellTable(
        source, tuple(columns), batches, header_row, encoding=encoding, separator=separator, top_cells=cells
    )


def _records(lines: io.TextIOBase, separator: str, source: Source, strict: bool) -> Iterator[list[str]]:
    is_padded = separator == " " or not source.has_strings
    stripped = (line.rstrip(" \n") + "\n" for line in lines)
    return csv.reader(stripped, delimiter=separator, skipinitialspace=is_padded, strict=strict)


def _top_rows(data: bytes, source: Source) -> dict[str, list[list[str]]]:
    """The first rows, as each separator would cut them."""
    head = data[:HEAD_BYTES].decode(errors="ignore")
    if not head.strip(SEPARATORS + '\n"') and len(data) <= HEAD_BYTES:
        raise source.refusal("the file is empty", "Export or copy it again.")
    tops: dict[str, list[list[str]]] = {separator: [] for separator in SEPARATORS}
    for separator, rows in tops.items():
        with suppress(csv.Error):
            rows.extend(islice(_records(io.StringIO(head), separator, source, False), 2 * limits.HEADER_ROW))
    return tops


def _header(tops: dict[str, list[list[str]]], source: Source) -> tuple[str, int, list[list[str]]]:
    """The separator, the header's row, and the first rows from the header on."""
    candidates = []
    for separator, rows in tops.items():
        for number, row in enumerate(rows[: limits.HEADER_ROW]):
            if any(cell.strip() for cell in row):
                expected, words = source.header_score(row[: limits.COLUMNS])
                candidates.append(((expected, words, -number), separator, number + 1, rows[number:]))
        # Any title has words between spaces, so the space is tried only where nothing else gives a header.
        if separator == SEPARATORS[-2] and any(max(rank[:2]) > 1 for rank, *_ in candidates):
            break
    if not candidates:
        rule = f"no header is found in its first {limits.HEADER_ROW} rows"
        raise source.refusal(rule, "Start it with a row of column names.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _width(names: list[str], rows: list[list[str]]) -> int:
    """The rows' length, which differs from the header's by row names or by separators at the end."""
    lengths = Counter(len(row) for row in rows if any(cell.strip() for cell in row))
    usual = lengths.most_common(1)[0][0] if lengths else len(names)
    fits = usual <= len(names) + 1 and not any(names[usual:]) and lengths[len(names)] == 0
    return usual if fits else len(names)


def _has_row_names(data: bytes, separator: str, rows: list[list[str]]) -> bool:
    """R's write.table numbers the rows in a first column that the header leaves out."""
    firsts = [row[0] for row in rows if row]
    counted = firsts == [str(number + 1) for number in range(len(firsts))]
    quoted = len(set(firsts)) == len(firsts) and f'\n"{firsts[0]}"'.encode() in data[:HEAD_BYTES]
    if not (counted or quoted):
        return False
    # Rows that all end in an empty cell have a separator too many instead.
    mark = re.escape(separator.encode())
    filled = re.compile(rb"(?<![" + mark + rb'\n ])(?<!"") *(?:\n|\Z)')
    start = data.find(b"\n" + (b'"' if quoted else b"") + firsts[0].encode()) + 1
    return bool(filled.search(data, start))


def _blocks(data: bytes, source: Source, separator: str) -> Iterator[tuple[list[bytes], bytes]]:
    """Rows without quoting, a block at a time, and the byte that separates their cells."""
    if b'"' not in data and separator != " ":
        start = 0
        while start < len(data):
            end = data.find(b"\n", start + BLOCK_BYTES)
            end = len(data) if end < 0 else end
            yield data[start:end].split(b"\n"), separator.encode()
            start = end + 1
        return
    lines: list[bytes] = []
    row = size = 0
    try:
        for record in _records(io.TextIOWrapper(io.BytesIO(data), "utf-8"), separator, source, strict=True):
            lines.append(UNIT.join(record).replace("\n", " ").encode())
            row, size = row + 1, size + len(lines[-1]) + 1
            if size > BLOCK_BYTES:
                yield lines, UNIT.encode()
                lines, size = [], 0
    except csv.Error as error:
        if "field limit" in str(error):
            raise source.long_cell(row + 1) from None
        rule = "a quotation mark is not closed, or text follows it within the cell"
        raise source.refusal(
            rule, 'Close it, and write a mark inside quoted text twice: "".', row + 1
        ) from None
    yield lines, UNIT.encode()


def _batches(
    data: bytes, source: Source, dialect: _Dialect, n_columns: int, positions: Sequence[int]
) -> Iterator[pl.DataFrame]:
    # A cell beyond the header is read too, to see that it is empty.
    read = sorted({*positions, *range(n_columns, dialect.width)})
    names = [str(position) for position in range(dialect.width)]
    uneven: list[tuple[int, int]] = []
    n_uneven, before, header = 0, 0, b""
    for lines, mark in _blocks(data, source, dialect.separator):
        rows = np.arange(before + 1, before + 1 + len(lines))
        if before < dialect.header_row <= before + len(lines):
            header = lines[dialect.header_row - before - 1]
        before += len(lines)
        source.check_size(dialect.width, before)
        keep = rows > dialect.header_row
        if header in (body := lines[len(lines) - keep.sum() :]):
            fix = "Delete the row. To read several files as one cycle, list them under `files`."
            raise source.refusal("the header is repeated", fix, int(rows[keep][body.index(header)]))
        n_cells = np.fromiter(map(bytes.count, lines, repeat(mark)), int, len(lines)) + 1
        lengths = np.fromiter(map(len, lines), int, len(lines))
        keep &= lengths >= n_cells
        for at in np.flatnonzero(keep & ((n_cells != dialect.width) | (lengths > limits.CELL_LENGTH))):
            if not lines[at].lstrip(mark + b" \t"):
                keep[at] = False
            elif n_cells[at] != dialect.width:
                n_uneven += 1
                uneven = uneven or [(int(rows[at]), int(n_cells[at]))]
            elif max(len(cell.decode()) for cell in lines[at].split(mark)) > limits.CELL_LENGTH:
                raise source.long_cell(int(rows[at]))
        if uneven:
            continue
        rows = rows[keep]
        batch = pl.read_csv(
            b"\n".join([mark.join(map(str.encode, names)), *compress(lines, keep.tolist()), b""]),
            separator=mark.decode(),
            quote_char=None,
            infer_schema=False,
            columns=[names[position] for position in read],
            row_index_name=ROW,
            row_index_offset=int(rows[0]) if len(rows) else 0,
        )
        # Setting the numbers afterwards copies every column, so it is kept for blocks with empty rows.
        if len(rows) and rows[-1] - rows[0] >= len(rows):
            batch = batch.with_columns(pl.Series(ROW, rows, pl.UInt32))
        if n_columns < dialect.width:
            filled = batch.filter(pl.col(str(n_columns)).str.strip_chars() != "")
            if len(filled):
                raise _uneven(source, filled[ROW][0], dialect.width, dialect.n_names, len(filled))
        yield batch.select(ROW, *map(str, dict.fromkeys(positions)))
    if uneven:
        raise _uneven(source, *uneven[0], dialect.width, n_uneven)


def _uneven(source: Source, row: int, n_cells: int, width: int, n_rows: int) -> Refusal:
    fix = (
        "Complete the row, or delete it if it is a note. If it is the last row, the file may be cut short."
        if n_cells < width
        else "Remove the extra cells, or put quotation marks around a cell that holds the separator."
    )
    cells = "1 cell" if n_cells == 1 else f"{n_cells:,} cells"
    rule = f"the row has {cells} where the table has {width:,} columns"
    return Refusal(Problem(file=source.name, row=row, rule=rule, fix=fix, others=n_rows - 1))
