"""Tables and charts as files, which stand in the page as data links. So saving them needs no script."""

import csv
import re
from collections.abc import Iterator, Sequence
from io import StringIO
from itertools import islice
from urllib.parse import quote

import polars as pl
from markupsafe import Markup

from trendlink.flows.report.blocks import Cell, Chart, Table
from trendlink.flows.report.charts.drawing import as_file
from trendlink.flows.report.language import tr
from trendlink.schemas.spreadsheet import defused

_UNESCAPED = " '()*+,/:;=>"


def file_name(title: str, suffix: str) -> str:
    words = re.findall(r"\w+", title.lower())
    return f"{'-'.join(words)[:80] or 'trendlink'}.{suffix}"


def table_link(table: Table) -> Markup:
    """CSV with plain numbers. Errors, tests and footnotes get columns of their own."""
    cells = zip(table.head, zip(*table.rows, strict=True), strict=True)
    columns = [column for name, own in cells for column in _columns(name, own)]
    texts = iter(defused(pl.Series([text for column in columns for text in column], dtype=pl.String)))
    file = StringIO()
    csv.writer(file).writerows(zip(*(list(islice(texts, len(column))) for column in columns), strict=True))
    # Excel reads UTF-8 only after a byte order mark.
    return _link("text/csv", file.getvalue() if file.getvalue().isascii() else f"\ufeff{file.getvalue()}")


def chart_link(chart: Chart, title: str) -> Markup:
    return _link("image/svg+xml", as_file(title, chart.panels, chart.key))


def _columns(name: str, cells: Sequence[Cell | str]) -> Iterator[list[str]]:
    """One column of a page as columns of a file, each with its name first."""
    figures = [cell if isinstance(cell, Cell) else Cell(cell) for cell in cells]
    parts = dict.fromkeys(part for cell in figures for part in cell.saved)
    if not parts:
        yield [name, *(cell.text for cell in figures)]
    for part in parts:
        values = (cell.saved.get(part) for cell in figures)
        texts = ("" if value is None else f"{value:z.10f}".rstrip("0").rstrip(".") for value in values)
        yield [f"{name}: {part}" if part else name, *texts]
    if any(cell.significant is not None for cell in figures):
        test, words = tr("significant"), {True: tr("yes"), False: tr("no"), None: ""}
        yield [f"{name}: {test}", *(words[cell.significant] for cell in figures)]
    if any(cell.notes or cell.word for cell in figures):
        note = tr("note")
        yield [f"{name}: {note}", *(" ".join([cell.word, *cell.notes]).strip() for cell in figures)]


def _link(media_type: str, content: str) -> Markup:
    """Safe between double quotes: those, & and < are escaped. Base64 would be a third longer."""
    return Markup(f"data:{media_type};charset=utf-8,{quote(content, safe=_UNESCAPED)}")
