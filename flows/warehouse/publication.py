"""One version's views as anyone may see them: rounded, so that no sum or difference gives a person away.

A person moves a mean of n persons by about SD / n, and each step of rounding is several times that. The
rules and their evidence are in docs/disclosure.md.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.options.reasons import Exclusion
from trendlink.flows.warehouse.disclosure import Tables, figures_of, persons_behind, with_effective_counts
from trendlink.flows.warehouse.published_answers import ANSWERS, only_published, persons_and_sd
from trendlink.flows.warehouse.results import Results
from trendlink.schemas.results import TABLES
from trendlink.schemas.results.rounding import Rounding

ALPHA = 0.05  # the views' intervals are at 95%
PERSONS_STEP = 10
# A step is at least so many times 1 / n, in SDs or shares, in logits, and in proportions of an item.
FIGURE_FACTOR, LOGIT_FACTOR, PROPORTION_FACTOR = 4, 30, 6
# A whole population's mean recurs in every change and interval, so its last digit needs a wider margin.
LAST_DIGIT_FACTOR = 15
# Even the direction in which one of these crosses a step would tell a person's answer or group.
_STEADY = (Rounding.PERSONS, Rounding.DIAGNOSTIC, Rounding.LOGIT, Rounding.PROPORTION, Rounding.DRIFT)


@dataclass(frozen=True, eq=False)
class Publication:
    tables: Tables  # every view
    steps: Mapping[str, FloatArray]  # for each view of figures: the step of each row's reported figures


@dataclass(frozen=True, eq=False)
class _RoundedTable:
    exact: pl.DataFrame
    rounded: pl.DataFrame

    def in_order_of(self, rows: pl.DataFrame, name: str) -> "_RoundedTable":
        keys = [key for key in TABLES[name].unique if key != "version"]
        exact, rounded = (
            rows[keys].join(table, keys, "left", nulls_equal=True, maintain_order="left")
            for table in (self.exact, self.rounded)
        )
        return _RoundedTable(exact, rounded)


def publication(results: Results) -> Publication:
    """Round a version. Counts and diagnostics that have hardly moved keep their earlier rounded values."""
    figures: dict[str, _RoundedTable] = {}
    for version in range(1, results.version + 1):
        figures, steps = _round_version(results.at(version), figures)
    tables = {name: figures[name].rounded if name in figures else results.view(name) for name in TABLES}
    return Publication({name: _withheld(name, rows) for name, rows in tables.items()}, steps)


def figure_step(n_persons: FloatArray, sd: FloatArray) -> FloatArray:
    """About a hundredth of the SD; a thousandth for very many persons, and more for few. A share has SD 1."""
    hundredth = 10 ** (np.round(np.log10(sd)) - 2)
    coarse = _step_above(np.maximum(FIGURE_FACTOR * sd / n_persons, hundredth))
    return np.where(LAST_DIGIT_FACTOR * sd / n_persons <= hundredth / 10, hundredth / 10, coarse)


def _round_version(
    results: Results, earlier: Mapping[str, _RoundedTable]
) -> tuple[dict[str, _RoundedTable], dict[str, FloatArray]]:
    settings, scales = results.view("settings"), dict(results.view("scales")["domain", "sd"].rows())
    exact = only_published(figures_of(results), settings)
    before = {
        name: earlier.get(name, _RoundedTable(rows.clear(), rows.clear())).in_order_of(rows, name)
        for name, rows in exact.items()
    }
    # Counts come first, since the other steps rest on them.
    counted = {
        name: rows.with_columns(
            _round(rows[key], np.full(len(rows), PERSONS_STEP), before[name])
            for key, column in TABLES[name].columns.items()
            if column.rounded is Rounding.PERSONS
        )
        for name, rows in exact.items()
    }
    figures, steps, effective = {}, {}, with_effective_counts(counted, results.view("lineage"))
    for name, rows in counted.items():
        if name in ANSWERS:
            n_persons, sd = persons_and_sd(rows, effective["answers"], scales, settings)
            sizes = {False: n_persons}
        else:
            kinds = {False, *(column.since_before for column in TABLES[name].columns.values())}
            sizes = {since: _floats(persons_behind(effective, name, since)) for since in kinds}
            # Figures that other software published have no count.
            sizes = {since: np.nan_to_num(size, nan=np.inf).clip(1) for since, size in sizes.items()}
            sd = _sd_of(rows, scales)
        steps[name] = figure_step(sizes[False], sd)
        for key, column in TABLES[name].columns.items():
            kind = column.rounded
            if kind not in (Rounding.EXACT, Rounding.WITHHELD, Rounding.PERSONS, Rounding.EXCLUSION):
                step = _step(kind, rows, key, sizes[column.since_before], sd)
                rounded = _round(rows[key], step, before[name] if kind in _STEADY else None)
                rows = rows.with_columns(
                    _p_value(rows[key], rounded) if kind is Rounding.P_VALUE else rounded
                )
        figures[name] = _RoundedTable(exact[name], rows)
    return figures, steps


def _sd_of(rows: pl.DataFrame, scales: Mapping[str, float]) -> FloatArray:
    sd = pl.repeat(max(scales.values()), pl.len())
    if "domain" in rows.columns:
        sd = pl.col("domain").replace_strict(scales, default=sd, return_dtype=pl.Float64)
    if "statistic" in rows.columns:
        sd = pl.when(pl.col("statistic").str.starts_with("share")).then(1.0).otherwise(sd)
    return _floats(rows.select(sd).to_series())


def _step(kind: Rounding, rows: pl.DataFrame, key: str, n: FloatArray, sd: FloatArray) -> FloatArray:
    if kind is Rounding.DIAGNOSTIC and "item" in rows.columns:
        return _step_above(sd * np.maximum(LOGIT_FACTOR / n, 0.001))
    if kind in (Rounding.FIGURE, Rounding.DIAGNOSTIC):
        return figure_step(n, sd)
    if kind is Rounding.ERROR:
        return figure_step(n, sd) / 10
    points = _floats(rows["max_score"]) if key == "mean_score" else 1
    of_proportions = _step_above(np.maximum(PROPORTION_FACTOR * points / n, 0.001))
    if kind is Rounding.PROPORTION:
        return of_proportions
    if kind is Rounding.LOGIT:
        return _step_above(np.maximum(LOGIT_FACTOR / n, 0.001))
    size = np.nan_to_num(np.abs(_floats(rows[key])), posinf=1).clip(0.001)
    first_digit = 10 ** np.floor(np.log10(size))
    if kind is Rounding.DIGITS:
        return first_digit / 10
    if kind is Rounding.P_VALUE:
        # A large p-value is nearly linear in its figure, and would give more digits of it.
        return np.where(size < 0.1, first_digit, _step_above((3 / np.sqrt(n)).clip(0.1, 0.5)))
    # A person moves a z by about 1 / √n, and a χ² by 2 z times that.
    is_test = rows["statistic"].str.contains("_(z|chisq)$").to_numpy()
    return np.where(is_test, _step_above(np.maximum(8 * np.sqrt(size.clip(1) / n), 0.1)), of_proportions)


def _step_above(least: FloatArray) -> FloatArray:
    """The next of 1, 2 and 5 times a power of ten."""
    power = 10 ** np.floor(np.log10(least))
    digits = np.array([1, 2, 5, 10])
    return power * digits[np.searchsorted(digits, least / power - 1e-9)]


def _round(column: pl.Series, steps: FloatArray, before: _RoundedTable | None) -> pl.Series:
    """The nearest multiple of each row's step or, if the value has hardly moved, its multiple in `before`."""
    is_list = isinstance(column.dtype, pl.List)
    lengths = column.list.len().to_list() if is_list else []
    width = max(filter(None, lengths), default=1)
    values, step = _entries(column, width), steps[:, None]
    rounded = np.round(np.round(values / step) * step, 12) + 0.0  # which turns −0 into 0
    if before is not None:
        then, published = (_entries(table[column.name], width) for table in (before.exact, before.rounded))
        is_kept = (np.abs(values - then) < step / 2) & (np.abs(values - published) < step)
        rounded = np.where(is_kept, published, rounded)
    if not is_list:
        return pl.Series(column.name, rounded[:, 0], nan_to_null=True).cast(column.dtype)
    lists = [None if n is None else row[:n] for row, n in zip(rounded.tolist(), lengths, strict=True)]
    return pl.Series(column.name, lists, column.dtype).list.eval(pl.element().fill_nan(None))


def _entries(column: pl.Series, width: int) -> FloatArray:
    """(n_rows, width): a column's numbers, or its lists padded with NaN."""
    if not isinstance(column.dtype, pl.List):
        return _floats(column)[:, None]
    return np.column_stack([_floats(column.list.get(k, null_on_oob=True)) for k in range(width)])


def _floats(column: pl.Series) -> FloatArray:
    return column.cast(pl.Float64).to_numpy()


def _p_value(exact: pl.Series, rounded: pl.Series) -> pl.Series:
    """It stays on its side of 0.05 and of 0.1, and 0.001 stands for all below."""
    least = pl.when(exact >= 0.1).then(0.1).otherwise(0.001)
    most = pl.when(exact < ALPHA).then(0.04).otherwise(1.0)
    return pl.select(pl.lit(rounded).clip(least, most)).to_series()


def _withheld(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    for key, column in TABLES[name].columns.items():
        if column.rounded is Rounding.WITHHELD:
            rows = rows.with_columns(pl.lit(None, column.dtype).alias(key))
        elif column.rounded is Rounding.EXCLUSION:
            has_slope = pl.col("exclusion") == Exclusion.LOW_SLOPE.value
            text = pl.when(has_slope).then(pl.lit("slope is below min_slope")).otherwise(key)
            rows = rows.with_columns(text.alias(key))
    return rows
