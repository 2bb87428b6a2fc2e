"""Tables on standard output, and remarks on standard error."""

import json
import sys
from datetime import datetime
from decimal import Decimal
from math import isfinite
from typing import Any

import polars as pl

from trendlink.flows.export.spreadsheet import csv_text
from trendlink.schemas.problems import printable


def print_table(table: pl.DataFrame, form: str = "table", digits: int = 3) -> None:
    """Every row and column. Only the form for people is rounded."""
    if form == "csv":
        sys.stdout.write(csv_text(table))
    elif form == "json":
        print(json.dumps(_for_json(table.to_dicts()), indent=1, ensure_ascii=False))
    else:
        print(aligned(table, digits))


def aligned(table: pl.DataFrame, digits: int = 3) -> str:
    columns = []
    for column in table:
        cells = [printable(column.name), *(_shown(value, digits) for value in column.to_list())]
        width = max(map(len, cells))
        cells.insert(1, "-" * width)
        columns.append(
            [cell.rjust(width) if column.dtype.is_numeric() else cell.ljust(width) for cell in cells]
        )
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def remark(text: str) -> None:
    """Progress and notes, which must not end up in a piped table."""
    sys.stderr.write(printable(text) + "\n")
    sys.stderr.flush()


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_json(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_for_json(entry) for entry in value]
    if isinstance(value, Decimal):  # which SQL's sums of whole numbers are
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float):
        return value if isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)


def _shown(value: Any, digits: int) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:z.{digits}f}"
    if isinstance(value, list):
        return ", ".join(_shown(entry, digits) for entry in value)
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    return printable(str(value))
