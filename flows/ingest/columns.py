"""Further columns of a cycle's files, lined up with its stored persons. No response is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from irt_core._base.arrays import IntArray
from trendlink.flows.ingest.files import FILE, missing_column
from trendlink.flows.ingest.layout import named_roles
from trendlink.flows.ingest.readers import cells, open_cycle_file
from trendlink.flows.ingest.readers.table import ROW, CellTable, Variable
from trendlink.flows.ingest.stored import RawCycle
from trendlink.schemas.problems import Problem, Problems, Refusal, some
from trendlink.schemas.spelling import folded
from trendlink.schemas.study import Cycle


@dataclass(frozen=True, eq=False)
class FileColumn:
    """One file's part of a column. Each different cell is held once, so that it is parsed once."""

    file: str
    header: str  # the column's name in that file
    variable: Variable | None
    distinct: pl.Series  # the different cells; null for a blank and for a code that is declared missing
    codes: np.ndarray  # (n_rows,): places in `distinct`
    persons: IntArray  # (n_rows,): each row's place among the stored persons
    rows: IntArray  # (n_rows,): as an editor counts

    def refuse(self, is_faulty: pl.Series, rule: str, fix: str) -> None:
        """Refuse the first row whose cell is marked in this mask of `distinct`, if there is one."""
        self.refuse_rows(is_faulty.fill_null(False).to_numpy()[self.codes], rule, fix)

    def refuse_rows(self, is_faulty: np.ndarray, rule: str, fix: str) -> None:
        if is_faulty.any():
            first, others = int(is_faulty.argmax()), int(is_faulty.sum()) - 1
            value, row = str(self.distinct[int(self.codes[first])]), int(self.rows[first])
            raise Refusal(
                Problem(
                    file=self.file,
                    row=row,
                    column=self.header,
                    value=value,
                    rule=rule,
                    fix=fix,
                    others=others,
                )
            )

    def numbers(self, cycle: Cycle) -> pl.Series:
        """`distinct` as numbers; null where a cell has none."""
        values, is_ambiguous = cells.numbers(self.distinct, cycle.blanks, cycle.decimal)
        fix = 'Set decimal = "." or decimal = "," under [data].'
        self.refuse(is_ambiguous, "its mark could stand for decimals or for thousands", fix)
        return values


def read_columns(
    cycle: Cycle, stored: RawCycle, patterns: Sequence[str], setting: str
) -> dict[str, list[FileColumn]]:
    """The columns that the names or patterns of this `setting` match, each with its part in every file.

    A pattern with * or ? matches only columns that the study uses for nothing else.
    """
    wanted = {*named_roles(cycle).values(), *stored.codes["column"].unique(), *patterns}
    tables = [open_cycle_file(cycle, name, wanted) for name in (*cycle.students, *cycle.files)]
    names = _matching_names(cycle, stored, tables, patterns, setting)
    columns: dict[str, list[FileColumn]] = {name: [] for name in names}
    for table in tables:
        positions = {name: at for name in names if (at := table.find(name)) is not None}
        for name, part in _read_file(cycle, stored.persons, table, positions) if positions else ():
            columns[name].append(part)
    return columns


def person_values(parts: Sequence[FileColumn], parsed: Sequence[pl.Series], n_persons: int) -> pl.Series:
    """Each stored person's value, given each part's `distinct` cells as parsed. Their rows must agree."""
    values, places = person_places(parts, parsed, n_persons)
    return values.gather(places)


def person_places(
    parts: Sequence[FileColumn], parsed: Sequence[pl.Series], n_persons: int
) -> tuple[pl.Series, IntArray]:
    """The same as a few values, and each person's place among them."""
    values = pl.concat(parsed)
    # Equal values get the place of the first of them, and a blank gets the place past the end.
    numbered = values.alias("value").to_frame().with_row_index("place")
    first = numbered.select(pl.col("place").min().over("value")).to_series().to_numpy()
    places = np.where(values.is_null().to_numpy(), len(values), first)
    chosen, start = np.full(n_persons, len(values)), 0
    for part in parts:
        of_rows = places[start : start + len(part.distinct)][part.codes]
        is_new = (of_rows < len(values)) & (chosen[part.persons] == len(values))
        chosen[part.persons[is_new][::-1]] = of_rows[is_new][::-1]
        differs = (of_rows < len(values)) & (of_rows != chosen[part.persons])
        part.refuse_rows(differs, "the same person has another value in another row", "Make them agree.")
        start += len(part.distinct)
    return values.extend_constant(None, 1), chosen


def _matching_names(
    cycle: Cycle, stored: RawCycle, tables: Sequence[CellTable], patterns: Sequence[str], setting: str
) -> list[str]:
    header = {folded(name): name for table in reversed(tables) for name in table.names if name}
    if cycle.long:
        taken = {
            folded(name) for name in (*named_roles(cycle).values(), cycle.long.item, cycle.long.response)
        }
        unused = [
            key for key in header if key not in taken and f"replicate:{key}" not in stored.persons.columns
        ]
    else:
        unused = [key for key in map(folded, stored.unread) if key in header]
    names, problems = set(), Problems()
    for pattern in patterns:
        key = folded(pattern)
        matches = [key] if key in header else [n for n in unused if fnmatchcase(n, key.replace("[", "[[]"))]
        if not matches:
            problems.append(missing_column(some(cycle.paths), pattern, setting, tuple(header.values())))
        names |= {pattern if match == key else header[match] for match in matches}
    problems.refuse_any()
    return sorted({folded(name): name for name in sorted(names)}.values())


def _read_file(
    cycle: Cycle, persons: pl.DataFrame, table: CellTable, positions: dict[str, int]
) -> Iterator[tuple[str, FileColumn]]:
    ids = {f"id:{number}": table.find(column) for number, column in enumerate(cycle.person)}
    wanted = dict.fromkeys([*(at for at in ids.values() if at is not None), *positions.values()])
    # As categories, hundreds of columns of text take a quarter of the memory.
    batches = (batch.cast({pl.String: pl.Categorical}) for batch in table.read_ahead(list(wanted)))
    written = pl.concat(batches, how="vertical_relaxed")

    def distinct_cells(position: int | None) -> tuple[pl.Series, np.ndarray]:
        column = written[str(position)]
        distinct, codes = cells.distinct(column.to_physical())
        if column.dtype == pl.Categorical:
            distinct = distinct.cat.to(pl.Categorical).cast(pl.String)
        variable = None if position is None else table.variables.get(position)
        return cells.without_missing(distinct, variable), codes

    keys = written.select(pl.lit(table.source.name).alias(FILE), pl.col(ROW).cast(pl.Int64))
    for role, position in ids.items():
        distinct, codes = distinct_cells(position)
        keys = keys.with_columns(cells.labels(distinct, cycle.blanks).gather(codes).alias(role))
    by = list(ids) or [FILE, ROW]
    matched = keys.with_row_index("at").join(persons[by].with_row_index("person"), by, maintain_order="left")
    at, places, rows = (matched[name].to_numpy().astype(np.int64) for name in ("at", "person", ROW))
    for name, position in positions.items():
        distinct, codes = distinct_cells(position)
        header, variable = table.columns[position], table.variables.get(position)
        yield name, FileColumn(table.source.name, header, variable, distinct, codes[at], places, rows)
