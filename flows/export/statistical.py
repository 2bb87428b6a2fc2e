"""A cycle's plausible values as an SPSS or Stata file: one row for each person, with all scales."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from trendlink.flows.export.plausible import CycleValues
from trendlink.schemas.items import ONE_DOMAIN
from trendlink.schemas.spelling import natural

LONGEST_NAME, LONGEST_LABEL = 32, 80  # Stata's limits, in bytes, which SPSS's exceed
_RESERVED = re.compile(
    "all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with|byte|double|float|if|in|int|long|str[0-9]*|strl|using|"
    "aggregate|array|boolean|break|case|catch|class|colvector|complex|const|continue|default|delegate|delete|do|"
    "else|eltypedef|end|enum|explicit|export|external|for|friend|function|global|goto|inline|local|mata|matrix|"
    "namespace|new|null|numeric|operator|orgtypedef|pointer|polymorphic|pragma|private|protected|public|quad|"
    "real|return|rowvector|scalar|short|signed|static|string|struct|super|switch|template|this|throw|transmorphic|"
    "try|typedef|typename|union|unsigned|vector|version|virtual|void|volatile|while",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class LabelledTable:
    columns: pl.DataFrame
    variable_labels: dict[str, str | None]
    value_labels: dict[str, dict[float | int, str]]
    stems: dict[str, str]  # by scale: what follows pv1, pv2, ... in its columns' names

    def write(self, path: Path, form: str) -> None:
        import pyreadstat

        writer = pyreadstat.write_sav if form == "sav" else pyreadstat.write_dta
        try:
            writer(
                self.columns,
                path,
                column_labels=self.variable_labels,
                variable_value_labels=self.value_labels,
            )
        except pyreadstat.ReadstatError as error:
            raise OSError(str(error)) from None


def file_names(cycles: Sequence[CycleValues]) -> list[str]:
    """plausible_values_CYCLE, with any jurisdiction, and the analysis unless that is the headline."""
    names = (
        cycle.label if cycle.scope["is_headline"] else f"{cycle.label} {cycle.scope['analysis']}"
        for cycle in cycles
    )
    return _plain_names((f"plausible_values_{name}" for name in names), 100)


def wide_table(cycle: CycleValues) -> LabelledTable:
    """Categories become numbers with value labels, and names become those that both programs accept."""
    scales = _plain_names((f"pv_{name}" for name in cycle.values), LONGEST_NAME - 4)
    stems = {
        name: "" if name == ONE_DOMAIN else stem[2:] for name, stem in zip(cycle.values, scales, strict=True)
    }
    columns, described = [*cycle.persons, *cycle.design_columns], dict(cycle.variable_labels)
    for scale, values in cycle.values.items():
        for number, column in enumerate(values.T, 1):
            columns.append(pl.Series(f"pv{number}{stems[scale]}", column, nan_to_null=True))
            described[columns[-1].name] = f"Plausible value {number}" + (
                f" of {scale}" if stems[scale] else ""
            )
    n_fixed = len(columns)
    columns += [*cycle.groups, *cycle.variables]
    names = _plain_names((column.name for column in columns), LONGEST_NAME)
    variable_labels, value_labels = dict[str, str | None](), dict[str, dict[float | int, str]]()
    for place, (name, column) in enumerate(zip(names, columns, strict=True)):
        variable_labels[name] = _cut(described.get(column.name, column.name))
        if place >= n_fixed and not column.dtype.is_numeric():
            columns[place], labels = _numbered(
                column.cast(pl.String), cycle.value_labels.get(column.name, {})
            )
            if labels:
                value_labels[name] = dict(labels.items())
    frame = pl.DataFrame([column.alias(name) for name, column in zip(names, columns, strict=True)])
    return LabelledTable(frame, variable_labels, value_labels, stems)


def _numbered(column: pl.Series, labels: dict[str, str]) -> tuple[pl.Series, dict[int, str]]:
    """Codes that are whole numbers stay. Any others are numbered from 1, and become the labels."""
    values = sorted(column.drop_nulls().unique(), key=natural)
    if all(re.fullmatch("0|-?[1-9][0-9]{0,8}", value) for value in values):
        return column.cast(pl.Float64), {
            int(value): _cut(labels[value]) for value in values if value in labels
        }
    numbers = column.cast(pl.Enum(values)).to_physical().cast(pl.Float64) + 1
    return numbers, {number: _cut(labels.get(value, value)) for number, value in enumerate(values, 1)}


def _plain_names(names: Iterable[str], longest: int) -> list[str]:
    """ASCII letters, digits and underscores, from a letter on, and different in more than letter case."""
    plain, taken = [], set()
    for name in names:
        unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = re.sub("[^A-Za-z0-9]+", "_", unaccented).strip("_")
        if not stem[:1].isalpha() or _RESERVED.fullmatch(stem):
            stem = f"v_{stem}"
        candidate, number = stem[:longest].rstrip("_"), 1
        while candidate.lower() in taken:
            number += 1
            candidate = f"{stem[: longest - len(str(number)) - 1]}_{number}"
        taken.add(candidate.lower())
        plain.append(candidate)
    return plain


def _cut(label: str) -> str:
    return label.encode()[:LONGEST_LABEL].decode(errors="ignore")
