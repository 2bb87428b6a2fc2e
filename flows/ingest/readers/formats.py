"""Opens a file with the reader that its extension calls for."""

import io
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from trendlink.flows.ingest.readers.batches import in_batches, refusing_damage
from trendlink.flows.ingest.readers.delimited import HEAD_BYTES, read_delimited
from trendlink.flows.ingest.readers.fixed_width import read_fixed_width
from trendlink.flows.ingest.readers.packed import unpacked
from trendlink.flows.ingest.readers.statistical import STATISTICAL, read_statistical
from trendlink.flows.ingest.readers.table import CellTable, Source
from trendlink.flows.ingest.readers.workbook import read_workbook
from trendlink.flows.warehouse.transient import TRANSIENT
from trendlink.schemas import limits
from trendlink.schemas.spelling import tidy
from trendlink.schemas.study import Cycle

EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TEXT = (".csv", ".tsv", ".txt")
PARQUET = (".parquet", ".pq")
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


def open_cycle_file(
    cycle: Cycle,
    name: str,
    wanted: Collection[str] = (),
    has_strings: bool = False,
    header_only: bool = False,
) -> CellTable:
    """One of a cycle's files, as the study describes it. The `wanted` names mark the header's row."""
    has_responses = name in cycle.files
    source = Source(
        name,
        wanted,
        sheet=cycle.sheet if has_responses else None,
        encoding=cycle.encoding,
        rename=cycle.rename,
        positions=cycle.positions if has_responses else {},
        has_strings=has_strings,
        catalog=cycle.folder / cycle.catalog if cycle.catalog else None,
        header_only=header_only,
    )
    return open_table(cycle.folder / name, source)


def open_table(path: Path, source: Source, most_bytes: int = limits.FILE_BYTES) -> CellTable:
    try:
        data, suffix = _plain_top(path, source) or unpacked(path, source, most_bytes)
        if not data:
            raise source.refusal("the file is empty", "Export or copy it again.")
        if source.sheet and suffix not in EXCEL:
            raise source.refusal("only a workbook has sheets", "Set sheet = false for this cycle.")
        if source.positions and suffix in (*EXCEL, *PARQUET, *STATISTICAL):
            raise source.refusal("only a text file has fixed widths", "Set positions = false for this cycle.")
        if suffix in EXCEL:
            table = read_workbook(data, path, source, most_bytes)
        elif suffix in PARQUET:
            table = _parquet(data, source)
        elif suffix in STATISTICAL:
            table = read_statistical(data, source, suffix)
        else:
            for signature, kind in SIGNATURES.items():
                if data.startswith(signature):
                    fix = "Give it the extension of its format, or save it as CSV."
                    raise source.refusal(f"it is not text but {kind}", fix)
            table = read_fixed_width(data, source) if source.positions else read_delimited(data, source)
    except OSError as error:
        if error.errno in TRANSIENT:
            raise
        raise source.refusal(
            f"it cannot be read ({error.strerror})", "Check its path and permissions."
        ) from None
    except MemoryError:
        raise source.refusal("it does not fit in memory", "Split the cycle into several files.") from None
    return table


def _plain_top(path: Path, source: Source) -> tuple[bytes, str] | None:
    """The top of a CSV file, where that settles its header: ASCII means the same whatever follows it."""
    if not source.header_only or source.positions or path.suffix.lower() not in TEXT:
        return None
    with path.open("rb") as file:
        top = file.read(4 * HEAD_BYTES)  # a character has up to four bytes
    return (top, path.suffix.lower()) if top.isascii() else None


def _parquet(data: bytes, source: Source) -> CellTable:
    with refusing_damage(source, "Parquet"):
        scan = pl.scan_parquet(io.BytesIO(data))
        names = scan.collect_schema().names()
        n_rows = scan.select(pl.len()).collect().item()
    source.check_size(len(names), n_rows)

    def read(positions: Sequence[int], start: int, length: int) -> pl.DataFrame:
        with refusing_damage(source, "Parquet"):
            return scan.select(pl.nth(positions)).slice(start, length).collect()

    return CellTable(source, tuple(map(tidy, names)), partial(in_batches, source, n_rows, read))
