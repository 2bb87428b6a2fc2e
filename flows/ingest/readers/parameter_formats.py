"""Item parameters in the IEA's workbooks and in the output of PARSCALE, flexMIRT and ConQuest.

Each reader gives rows in the columns of a plain table of parameters. A model that we do not have is named
in `model`, and refused later if the item is in use.
"""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from trendlink.flows.ingest.readers.table import ROW
from trendlink.schemas import limits
from trendlink.schemas.problems import Problem, Refusal, some

Record = dict[str, Any]  # one item's cells, and ROW

SHEET = "note_sheet"  # the column that names a workbook's sheet
_NUMBER = r"-?\d*\.\d+(?:[eE][-+]?\d+)?"
_PARSCALE_MODELS = {1: "normal ogive", 2: "normal ogive", 3: "graded", 4: "graded", 7: "GPCM", 8: "GPCM"}


class ProgramOutput(NamedTuple):
    table: pl.DataFrame
    program: str
    D: float | None  # None where the file does not say


class _Unreadable(Exception):
    """What is wrong with a file, and in which row."""

    def __init__(
        self, row: int | None, rule: str, fix: str = "Give the file as the program wrote it."
    ) -> None:
        self.row, self.rule, self.fix = row, rule, fix


def read_program_output(path: Path, name: str) -> ProgramOutput | None:
    """The parameters in a file of one of these formats; None for any other file."""
    readers: dict[str, tuple[str, float | None, Callable[[Path], Iterator[Record]]]] = {
        r"\.par$": ("PARSCALE", None, _parscale),
        r"\.(prm|anc|shw)$": ("ConQuest", 1.0, _conquest),
        r"-(prm|irt)\.txt$": ("flexMIRT", 1.0, _flexmirt),
        r"\.xls[xm]?$": ("the IEA", 1.7, _iea),
    }
    for pattern, (program, metric, reader) in readers.items():
        # The reader of plain tables says what is wrong with a file that is missing or too large.
        if (
            re.search(pattern, path.name.lower())
            and path.is_file()
            and path.stat().st_size <= limits.SETTINGS_BYTES
        ):
            try:
                records = list(reader(path))
                if not records and reader is not _iea:
                    raise _Unreadable(None, f"it has no item parameters in the format of {program}")
            except _Unreadable as fault:
                raise Refusal(Problem(file=name, row=fault.row, rule=fault.rule, fix=fault.fix)) from None
            if records:
                table = pl.DataFrame(records, infer_schema_length=None)
                return ProgramOutput(
                    table.select(column for column in table if not column.is_null().all()), program, metric
                )
    return None


def _lines(path: Path) -> list[tuple[int, str]]:
    """Numbered from 1. These programs write ASCII, apart from labels."""
    return list(enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1))


def _numbered(stem: str, values: list[Any], suffix: str = "") -> Record:
    return {f"{stem}{k}{suffix}": value for k, value in enumerate(values, 1)}


# PARSCALE


def _parscale(path: Path) -> Iterator[Record]:
    """A block has one line for each item, then its categories' parameters d, then their errors."""
    lines = _lines(path)
    header = re.fullmatch(r".{8}((?: *\d+){3,})\s*", lines[2][1]) if len(lines) > 3 else None
    if header is None or len(header[1].split()) < 3:
        raise _Unreadable(3, "it lacks the numbers of blocks and items, and the model, of a PARSCALE file")
    _, n_items, code = map(int, header[1].split()[:3])
    group, block, categories, n_categories, n_read = "1", list[Record](), list[float](), 0, 0
    for row, line in lines[3:]:
        if title := re.fullmatch(r"GROUP\s+(\S+)\s*", line):
            group = title[1]
        elif item := re.fullmatch(rf".{{8}}([ \d]{{4}}\d)([^.]{{4}})((?:\s*{_NUMBER}){{6}})\s*", line):
            values = map(float, re.findall(_NUMBER, item[3]))
            cells = dict(zip(("a", "a_se", "b", "b_se", "c", "c_se"), values, strict=True))
            block.append({ROW: row, "group": group, "item": item[2].strip(), **cells})
            n_categories = int(item[1])
        elif block and re.fullmatch(rf"(\s*{_NUMBER})+\s*", line):
            categories += map(float, re.findall(_NUMBER, line))
            if len(categories) == 2 * n_categories:
                model = _PARSCALE_MODELS.get(code, f"PARSCALE's model {code}")
                yield from (_with_categories(record, categories, model, row) for record in block)
                block, categories, n_read = [], [], n_read + len(block)
        elif not re.fullmatch(r"[\s\d]*", line):
            raise _Unreadable(row, "it is no line of a PARSCALE parameter file")
    if block or not n_read or n_read % max(n_items, 1):
        raise _Unreadable(None, f"it announces {n_items} items, and has {n_read} whole ones")


def _with_categories(record: Record, categories: list[float], model: str, row: int) -> Record:
    """Add a block's steps b − d. Its first or last category parameter is no step, and is written as 0."""
    values, errors = categories[: len(categories) // 2], categories[len(categories) // 2 :]
    unused = [k for k in (0, len(values) - 1) if values[k] == errors[k] == 0]
    if not unused or len(values) < 2:
        raise _Unreadable(row, "neither the first nor the last category parameter is 0")
    if len(unused) == 2 and abs(sum(values)) > 0.01 and len(values) > 2:
        raise _Unreadable(row, "it is unclear whether the first or the last category parameter is a step")
    spare = unused[0] if model == "GPCM" else unused[-1]
    del values[spare], errors[spare]
    mean = sum(values) / len(values)
    record = record | {"b": record["b"] - mean, "model": model}
    if len(values) == 1:
        return record
    return record | _numbered("d", [value - mean for value in values]) | _numbered("d", errors, "_se")


# flexMIRT


def _flexmirt(path: Path) -> Iterator[Record]:
    """A line has its kind (1 for an item), label, group, dimensions, model, categories and parameters."""
    if path.name.lower().endswith("-irt.txt"):
        raise _Unreadable(
            None, "flexMIRT rounds this file to two decimals", "Give its -prm.txt file instead."
        )
    lines = [
        (row, line.strip().split("\t" if "\t" in line else None))
        for row, line in _lines(path)
        if line.strip()
    ]
    groups = {fields[2]: fields[1] for _, fields in lines if fields[0] == "0" and len(fields) > 2}
    for row, fields in lines:
        if fields[0] == "0":
            continue
        try:
            kind, item, group, dimensions, model, categories, *rest = fields
            cells = _flexmirt_item(int(dimensions), int(model), int(categories) - 1, list(map(float, rest)))
        except (ValueError, OverflowError):
            kind = ""
        if kind != "1":
            raise _Unreadable(row, "it is no line of a flexMIRT parameter file")
        yield {ROW: row, "group": groups.get(group, group), "item": item, **cells}


def _flexmirt_item(dimensions: int, model: int, steps: int, values: list[float]) -> Record:
    if dimensions != 1:
        return {"model": "multidimensional"}
    if model == 1:
        logit, intercept, slope = values
        return {"model": "3PL", "a": slope, "c": 1 / (1 + math.exp(-logit)), "d1": intercept}
    if model == 2 and len(values) == steps + 1:
        return {"model": "graded", "a": values[-1], **_numbered("d", values[:-1])}
    if model != 3 or len(values) != 2 * steps + 3:
        raise ValueError
    # The nominal model is the GPCM if its scoring function is linear. Its intercepts are coefficients of
    # the trend basis (Thissen, Cai & Bock, 2010), whose code is 0.
    *scoring, slope, basis = values[: steps + 3]
    if scoring != [0, 1, *[0] * (steps - 1)] or basis != 0:
        return {"model": "nominal"}
    linear, *waves = values[steps + 3 :]
    intercepts = [
        linear * k + sum(gamma * math.sin(math.pi * j * k / steps) for j, gamma in enumerate(waves, 1))
        for k in range(1, steps + 1)
    ]
    return {"model": "GPCM", "a": slope, **_numbered("d", intercepts)}


# ConQuest


def _conquest(path: Path) -> Iterator[Record]:
    """The model `item` or `item + item*step`, in which a step lies at the item's location plus its own."""
    shown = path.suffix.lower() == ".shw"
    items: dict[str, Record] = {}
    steps: dict[str, list[tuple[float, float | None]]] = {}
    for row, item, step, value, error in (_conquest_tables if shown else _conquest_export)(_lines(path)):
        if step is None and item in items:
            raise _Unreadable(row, f"the item {item} is listed twice", "Give the items distinct labels.")
        if step is None:
            items[item] = {ROW: row, "item": item, "a": 1.0, "b": value, "b_se": error}
        elif step == len(steps.setdefault(item, [])) + 1:
            steps[item].append((value, error))
        else:
            raise _Unreadable(row, f"the steps of the item {item} are not numbered from 1")
    for item, record in items.items():
        values, errors = (
            [value for value, _ in steps.get(item, [])],
            [error for _, error in steps.get(item, [])],
        )
        if values and not shown:
            values.append(-sum(values))  # the last step is constrained, and not exported
        yield record | _numbered("tau", values) | _numbered("tau", errors, "_se")


_Estimate = tuple[int, str, int | None, float, float | None]  # row, item, step, value, standard error
_OTHER_TERM = "Only the models `item` and `item + item*step` can be read."


def _conquest_export(lines: list[tuple[int, str]]) -> Iterator[_Estimate]:
    for row, line in lines:
        if not line.strip():
            continue
        entry = re.fullmatch(
            rf"\s*\d+\s+({_NUMBER})\s*/\*\s*item (\S+)(?: (?:step|category) (\d+))?\s*\*/\s*", line
        )
        if entry is None:
            raise _Unreadable(
                row, "it is no parameter of an item or its step, with ConQuest's comment", _OTHER_TERM
            )
        yield row, entry[2], (entry[3] and int(entry[3])) or None, float(entry[1]), None


def _conquest_tables(lines: list[tuple[int, str]]) -> Iterator[_Estimate]:
    term = None
    for row, line in lines:
        if re.search(r"slopes are (free|estimated)|score estimates|scoresfree", line, re.IGNORECASE):
            raise _Unreadable(
                row, "this run estimated slopes", "Write its parameters as a table with a, b and tau1, ..."
            )
        if title := re.match(r"TERM \d+: (.*\S)", line):
            term = title[1].lower()
            if term not in ("item", "item*step"):
                raise _Unreadable(row, f"the model has the term {title[1]}", _OTHER_TERM)
        elif line.startswith(("An asterisk", "=")):
            term = None
        elif term and re.match(r"\s*\d+\s", line):
            # Each row ends in two fit statistics, which are cut off: a step 0 has nothing before them.
            estimates = re.sub(r"\S+\s*\(.*", "", line)
            step = r"\s+(?P<step>\d+)" if term == "item*step" else "(?P<step>)"
            entry = re.fullmatch(
                rf"\s*\d+\s+(\S+){step}(?:\s+({_NUMBER})\*?(?:\s+({_NUMBER}))?)?\s*", estimates
            )
            if entry is None:
                raise _Unreadable(row, "it is no row of ConQuest's table of estimates")
            if entry[3]:
                yield (
                    row,
                    entry[1],
                    int(entry[2]) if entry[2] else None,
                    float(entry[3]),
                    float(entry[4]) if entry[4] else None,
                )


# The IEA's workbooks


def _iea(path: Path) -> Iterator[Record]:
    """Sheets headed Slope (a), Location (b), Guessing (c), Step 1 (d), ... Steps lie at b − d."""
    import fastexcel

    try:
        workbook = fastexcel.read_excel(path)
        sheets = {
            name: workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars().rows()
            for name in workbook.sheet_names
        }
    except fastexcel.FastExcelError:
        return  # The reader of plain tables names the fault.
    for sheet, rows in sheets.items():
        for number, header in enumerate(rows[:30]):
            columns = _iea_columns(header)
            if {"a", "b"} <= columns.keys():
                yield from _iea_items(sheet, rows, number + 1, columns)
                break


def _iea_columns(header: tuple[str | None, ...]) -> dict[str, int]:
    """Where each parameter is. Its standard error follows it, under no heading or under one with SD."""
    columns, names = {}, {"slope": "a", "location": "b", "guessing": "c"}
    for position, (cell, following) in enumerate(zip(header, [*header[1:], "end"], strict=True)):
        heading = re.fullmatch(
            r"(slope|location|guessing|step (\d+))\s*\([a-dt][ij]\d*\)", (cell or "").strip().lower()
        )
        if heading:
            name = f"d{heading[2]}" if heading[2] else names[heading[1]]
            columns[name] = position
            if following is None or re.search(r"\bS[DE]\b", following):
                columns[f"{name}_se"] = position + 1
    return columns


def _iea_items(
    sheet: str, rows: list[tuple[str | None, ...]], start: int, columns: dict[str, int]
) -> Iterator[Record]:
    body = [
        (number, row)
        for number, row in enumerate(rows[start:], start + 1)
        if row[columns["a"]] or row[columns["b"]]
    ]
    # Beside its id an item may have a footnote mark, an RMSD, and its place in a block, such as M01_02.
    is_id = re.compile(r"(?![A-Z]+\d\d_\d)[A-Za-z]\w+").fullmatch
    counts = [sum(bool(is_id((row[k] or "").strip())) for _, row in body) for k in range(columns["a"])]
    if not any(counts):
        raise _Unreadable(start, f"the sheet {sheet} has no column of item ids before the slopes")
    for number, row in body:
        record: Record = {
            ROW: number,
            SHEET: sheet,
            "item": (row[counts.index(max(counts))] or "").strip() or None,
        }
        for name, position in columns.items():
            text = (row[position] or "").strip(" ()―—–").replace("−", "-")
            try:
                record[name] = None if text in ("", "-") else float(text)
            except ValueError:
                rule = f"the sheet {sheet} has {some([text])} where {name} should be a number"
                raise _Unreadable(number, rule, "Correct it.") from None
        yield record
