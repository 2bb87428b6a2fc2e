"""The description of a stored table, from which its SQL, its views, its checks and its manual follow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from trendlink.schemas.results.rounding import Rounding

if TYPE_CHECKING:
    from pandera.polars import DataFrameSchema, PolarsData


@dataclass(frozen=True)
class Column:
    dtype: Any  # a polars type
    description: str
    nullable: bool = False
    minimum: float | None = None
    maximum: float | None = None
    finite: bool = False
    # For the rows of an earlier format, and for a step's table that lacks the column.
    default: str | bool | float | None = None
    # How a step's value, in SDs of the reference cycle, goes onto the reporting scale.
    on_scale: Literal["location", "difference"] | None = None
    frozen: bool = False  # whether a release guards it
    reproducible: bool = True  # not so for an optimiser's diagnostics
    rounding: Rounding | None = None  # see `rounded`
    since_before: bool = False  # whether it also rests on the cycle in which the row's item was last given

    @property
    def rounded(self) -> Rounding:
        """Its rounding in a publication. All but EXACT also make it NULL in a row on too few persons."""
        if self.rounding is not None:
            return self.rounding
        if self.dtype not in (pl.Float64, pl.List(pl.Float64)):
            return Rounding.EXACT
        if self.on_scale:
            return Rounding.DIAGNOSTIC
        return Rounding.LOGIT if self.maximum is None else Rounding.PROPORTION

    def rules(self, values: pl.Expr) -> Iterator[tuple[str, pl.Expr]]:
        """What its values must be, and whether each is."""
        if not self.nullable:
            yield "must not be null", values.is_not_null()
        if self.finite:
            yield "must be finite", values.is_finite()
        if self.minimum is not None:
            yield f"must be at least {self.minimum:g}", values >= self.minimum
        if self.maximum is not None:
            yield f"must be at most {self.maximum:g}", values <= self.maximum


Columns = dict[str, Column]


@dataclass(frozen=True, eq=False)
class StoredTable:
    description: str
    keys: tuple[str, ...]  # with version, analysis, domain and jurisdiction, they identify a row
    columns: Mapping[str, Column]
    cumulative: bool = False  # whether a version also shows the rows of earlier ones

    @property
    def unique(self) -> tuple[str, ...]:
        scope = ("version", "analysis", "domain", "jurisdiction")
        return (*(name for name in scope if name in self.columns), *self.keys)

    def validate(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with this table's columns, defaults and types, once they pass its pandera schema."""
        typed = rows.with_columns(
            pl.lit(column.default).alias(name)
            for name, column in self.columns.items()
            if name not in rows.columns and column.default is not None
        ).select(pl.col(name).cast(column.dtype) for name, column in self.columns.items())
        return self._schema.validate(typed) if len(typed) else typed

    @cached_property
    def _schema(self) -> "DataFrameSchema":
        # Commands that only read use the descriptions too, and are spared this import.
        import pandera.polars as pa

        # One check for all columns, since pandera takes as long for each as for a million rows.
        return pa.DataFrameSchema(checks=pa.Check(self._check_columns), unique=list(self.unique))

    def _check_columns(self, data: "PolarsData") -> bool:
        rules = (
            holds.all().alias(f"{name} {rule}")
            for name, column in self.columns.items()
            for rule, holds in column.rules(pl.col(name))
        )
        if broken := [rule.name for rule in data.lazyframe.select(rules).collect() if not rule.item()]:
            raise ValueError("; ".join(broken))  # pandera reports it
        return True


def table(description: str, keys: Sequence[str], *columns: Columns, **options: Any) -> StoredTable:
    merged = {"version": count("The version that the row belongs to.")}
    for more in columns:
        merged |= more
    return StoredTable(description, tuple(keys), merged, **options)


def text(description: str, **options: Any) -> Column:
    return Column(pl.String, description, **options)


def count(description: str, **options: Any) -> Column:
    return Column(pl.Int64, description, minimum=0, **options)


def persons(description: str, **options: Any) -> Column:
    return count(description, nullable=True, rounding=Rounding.PERSONS, **options)


def flag(description: str, **options: Any) -> Column:
    return Column(pl.Boolean, description, **options)


def number(description: str, **options: Any) -> Column:
    return Column(pl.Float64, description, nullable=True, finite=True, **options)


def nonnegative(description: str, **options: Any) -> Column:
    return number(description, minimum=0, **options)


def proportion(description: str, **options: Any) -> Column:
    return number(description, minimum=0, maximum=1 + 1e-9, **options)


def typed(dtype: Any, description: str, **options: Any) -> Column:
    return Column(dtype, description, nullable=True, **options)


def amended(columns: Columns, **changes: Any) -> Columns:
    """The same columns with other attributes."""
    return {name: replace(column, **changes) for name, column in columns.items()}
