"""Persons classified by a column, a condition, cuts or quantiles, and the cells of several such groupings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_strings
from irt_core._base.names import natural
from irt_core.reporting.formulas import Factor
from irt_core.reporting.groups import BLANK, QuantileGrouping, cut_labels
from irt_core.reporting.subsamples import Subsample


@dataclass(frozen=True, eq=False)
class Classification:
    """Of a population's persons. `n_draws` is 1 unless plausible values decide."""

    codes: IntArray  # (n_draws, n): positions among the levels, or BLANK
    # Only for quantile groups that are cut again under each replicate:
    values: FloatArray | None = None  # (n_draws, n)
    bounds: FloatArray | None = None  # (n_draws, 1 + n_replicates, n_levels + 1), from −∞ to ∞


def without_blanks(column: pl.Series) -> pl.Series:
    """The column with null for NaN and for empty text, and with text in place of any type but numbers."""
    if column.dtype.is_float():
        return column.fill_nan(None)
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column
    return column.cast(pl.String).replace("", None)


def levels_of(factor: Factor, frames: Sequence[pl.DataFrame]) -> pl.Series:
    """The factor's categories, in the same order for all samples."""
    if factor.function == "quantiles":
        return pl.Series(QuantileGrouping(np.empty(0), factor.n_quantiles).labels)
    if factor.function == "cut":
        return pl.Series(cut_labels(factor.cuts))
    if factor.expression.is_condition:
        return pl.Series([False, True])
    name = factor.expression.column
    if name is None or name not in frames[0].columns:
        raise IrtError(
            f"{factor.expression.text} has no categories. Form them, as in cut({factor.expression.text}, "
            f"400, 550) or quantiles({factor.expression.text}, 4)."
        )
    unique = pl.concat((frame[name].unique().to_frame() for frame in frames), how="vertical_relaxed")
    levels = unique.to_series().drop_nulls().unique()
    return (
        pl.Series(sorted(levels, key=natural), dtype=pl.String)
        if levels.dtype == pl.String
        else levels.sort()
    )


def labels_of(levels: pl.Series) -> list[str]:
    return as_strings(levels).to_list()


def classify_column(column: pl.Series, levels: pl.Series) -> Classification:
    if levels.dtype == pl.String:
        codes = column.cast(pl.String).cast(pl.Enum(levels)).to_physical()
    else:
        codes = levels.search_sorted(column.cast(levels.dtype))
    return Classification(
        np.where(column.is_null().to_numpy(), BLANK, codes.fill_null(0).to_numpy().astype(np.int64))[None]
    )


def classify_numbers(
    factor: Factor, values: FloatArray, population: Subsample, recut: bool
) -> Classification:
    """`values` is (n_draws, n), NaN for a blank."""
    if factor.function == "quantiles":
        return quantile_groups(values, factor.n_quantiles, population, recut)
    codes = np.searchsorted(factor.cuts, values, side="right") if factor.function == "cut" else values == 1
    return Classification(np.where(np.isnan(values), BLANK, codes))


def quantile_groups(values: FloatArray, n_groups: int, population: Subsample, recut: bool) -> Classification:
    """`values` is (n_draws, n). With `recut`, the cuts are found again under each replicate."""
    groupings = [QuantileGrouping(draw, n_groups) for draw in values]
    codes = np.array([grouping.codes(population.weights) for grouping in groupings])
    if not recut:
        return Classification(codes)
    weightings = [population.weights, *population.replicate_weights()]
    cuts = np.array([grouping.cuts(weightings) for grouping in groupings])
    return Classification(
        codes, values, np.pad(cuts, [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    )


def cross(codes: Sequence[IntArray], sizes: Sequence[int], n_persons: int) -> IntArray:
    """(n_draws, n): each person's cell, with the last grouping varying fastest; BLANK if any of them is."""
    cells, blank = np.zeros((1, n_persons), np.int64), np.zeros((1, n_persons), bool)
    for column, size in zip(codes, sizes, strict=True):
        cells, blank = cells * size + column, blank | (column == BLANK)
    return np.where(blank, BLANK, cells)


def combinations(codes: Sequence[IntArray], n_persons: int) -> IntArray:
    """(n,): the combinations that occur, as numbers from 0; BLANK if any of the codes is."""
    numbered, blank = np.zeros(n_persons, np.int64), np.zeros(n_persons, bool)
    for column in codes:
        numbered = np.unique(numbered * (column.max() + 2) + column - BLANK, return_inverse=True)[1]
        blank |= column == BLANK
    return np.where(blank, BLANK, numbered)


def two_classes(values: FloatArray) -> IntArray | None:
    """The codes of a number that has at most two values, as an indicator has; or else None."""
    distinct, codes = np.unique(values, return_inverse=True)
    return np.where(np.isnan(values), BLANK, codes) if np.count_nonzero(~np.isnan(distinct)) <= 2 else None


def recut_subsample(
    population: Subsample, eligible: IntArray, levels: Mapping[Classification, int], draw: int
) -> Subsample:
    """A cell whose persons differ between the replicates, since quantile groups are cut again under each.

    `eligible` are the positions of the persons who fit the cell's other groupings, and `levels` has its level
    in each grouping that is cut again. A person who is outside the cell under some weights has weight 0
    there.
    """
    intervals = []
    for classification, level in levels.items():
        assert classification.values is not None
        assert classification.bounds is not None
        m = draw % len(classification.values)
        values, (lower, upper) = classification.values[m], classification.bounds[m, :, level : level + 2].T
        intervals.append((values, lower[:, None], upper[:, None]))
        eligible = eligible[(values[eligible] > np.nanmin(lower)) & (values[eligible] <= np.nanmax(upper))]
    subsample = population.part(eligible)
    weights = np.vstack([subsample.weights, subsample.replicate_weights()])
    for values, lower, upper in intervals:
        weights *= (values[eligible] > lower) & (values[eligible] <= upper)
    return replace(
        subsample,
        weights=weights[0],
        changes=weights[1:] - weights[0],
        columns=np.arange(len(eligible)),
        shares_columns=False,
    )
