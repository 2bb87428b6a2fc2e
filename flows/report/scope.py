"""The rows of one analysis and domain, and how its figures are written."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import floor, log10
from typing import Any

import polars as pl

from irt_core.reporting.nulls import SUPPRESSED
from trendlink.flows.report.blocks import Cell
from trendlink.flows.warehouse.publication import ALPHA

ViewRow = Mapping[str, Any]
Views = Mapping[str, pl.DataFrame]  # rounded; those of figures also have each row's `step` of rounding
WHOLE = {"grouping": "all", "group_value": "all"}


@dataclass(frozen=True)
class Scope:
    views: Views
    analysis: str
    domain: str

    def view(self, name: str, **values: str) -> pl.DataFrame:
        return self.views[name].filter(analysis=self.analysis, domain=self.domain, **values)

    def setting(self, subject: str, name: str) -> Any:
        values = self.views["settings"].filter(subject=subject, setting=name)["value"]
        return json.loads(values[0]) if len(values) else None

    @cached_property
    def options(self) -> dict[str, Any]:
        return dict(json.loads(self.views["analyses"].filter(analysis=self.analysis)["settings"][0]))

    @cached_property
    def scale(self) -> ViewRow:
        return self.views["scales"].filter(domain=self.domain).row(0, named=True)

    @property
    def is_domain(self) -> bool:
        """Whether it has a calibration and a link, which a subscale or composite has not."""
        return bool(self.scale["kind"] == "domain")

    @property
    def has_jurisdictions(self) -> bool:
        return "unique" in self.options

    @cached_property
    def cycles(self) -> list[str]:
        return self.view("trend").sort("cycle_order")["cycle"].unique(maintain_order=True).to_list()

    @cached_property
    def with_responses(self) -> list[str]:
        """The cycles, without those that are published figures alone."""
        calibrated = self.views["calibrations"]["cycle"]
        return [cycle for cycle in self.cycles if cycle in calibrated]

    @property
    def reference(self) -> str:
        return str(self.scale["reference"])

    @property
    def main_pairs(self) -> list[tuple[str, str]]:
        """The latest cycle against the one before it, and against the reference or else the first."""
        *earlier, last = self.cycles
        if not earlier:
            return []
        base = self.reference if self.reference in earlier else earlier[0]
        return [(cycle, last) for cycle in dict.fromkeys([earlier[-1], base])]

    @property
    def unit(self) -> str:
        """What the linking error takes as drawn at random."""
        items = self.view("item_parameters")
        return "testlet" if (items["unit"] != items["item"]).any() else "item"

    @cached_property
    def digits(self) -> int:
        """The decimals to which the whole population's figures are published."""
        return decimals(self.view("trend")["step"].min())

    def points(self, value: float, signed: bool = False) -> str:
        return number(value, self.digits, signed)

    def error(self, value: float) -> str:
        """An error has one more decimal than its figure."""
        return number(value, self.digits + 1)

    def cell(self, value: float | None, why: ViewRow | str | None = None, signed: bool = False) -> Cell:
        return missing(why) if value is None else Cell(self.points(value, signed))

    def error_cell(self, row: ViewRow, column: str) -> Cell:
        return missing(row) if row[column] is None else Cell(self.error(row[column]))

    def figure(self, row: ViewRow) -> Cell:
        """A row of `estimates` with its standard error, or of `changes` with its total error."""
        if row["estimate"] is None:
            return missing(row)
        factor = 100 if row["statistic"].startswith("share") else 1
        step, is_change = factor * row["step"], "total_error" in row
        error = row["total_error" if is_change else "standard_error"]
        return Cell(
            number(factor * row["estimate"], decimals(step), signed=is_change or row["versus"] is not None),
            "" if error is None else f"({number(factor * error, decimals(step / 10))})",
            is_significant(row),
            row["reason"],
        )

    def interval(self, row: ViewRow) -> str:
        return "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}".join(
            self.points(row[end], True) for end in ("lower", "upper")
        )


def is_significant(row: ViewRow) -> bool:
    return row["p_value"] is not None and row["p_value"] < ALPHA


def errors_key(with_changes: bool) -> str:
    if with_changes:
        return "In brackets: the standard error or, for a change, the total error."
    return "In brackets: the standard error."


def missing(why: ViewRow | str | None) -> Cell:
    """The cell of a figure that is NULL, with its row's reason, or this text, as a footnote."""
    reason, code = (why["reason"], why["reason_code"]) if isinstance(why, Mapping) else (why, None)
    if reason is None:
        return Cell("–")
    return Cell("", "suppressed" if code in SUPPRESSED else "no figure", note=reason)


def persons_cell(row: ViewRow) -> Cell:
    return missing(row) if row["n_persons"] is None else Cell(f"{row['n_persons']:,}")


def decimals(step: Any) -> int:
    """Those of the multiples of a step such as 0.02."""
    return max(-floor(log10(step) + 1e-9), 0)


def decimals_of(values: pl.Series) -> int:
    """The fewest that show all these rounded values."""
    return next((digits for digits in range(3) if ((values.round(digits) - values).abs() < 1e-9).all()), 3)


def number(value: float, digits: int, signed: bool = False) -> str:
    sign = "+" if signed and round(value, digits) else ""
    return f"{value:{sign}z,.{digits}f}".replace("-", "−")


def with_unit(points: str) -> str:
    return f"{points} point" if points.lstrip("+−") == "1" else f"{points} points"


def listed(names: Iterable[str], most: int | None = None) -> str:
    words = list(names)
    if most is not None and len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most} others"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
