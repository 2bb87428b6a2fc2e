"""Differential item functioning between reporting groups, and the effect of an item's position.

Both are shifts of difficulty in logits, from the residuals of `fit.score_residuals`. Their standard errors
are linearised under the sampling design, with the item parameters held.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse, special

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.review.fit import FittedCycle, score_residuals
from irt_core.sampling import SamplingDesign

FEWEST_PERSONS = 10  # in a group, for it to get rows
# In a group and outside it, for an item to get a row. With less, one step can overshoot far.
LEAST_INFORMATION = 3
MOST_GROUPS = 200  # of a grouping: the largest get rows
DIF_COLUMNS = pl.Schema(
    dict.fromkeys(("grouping", "group_value", "item"), pl.String)
    | dict.fromkeys(("n_persons", "n_schools", "n_others", "n_other_schools"), pl.Int64)
    | dict.fromkeys(("dif", "standard_error", "p_value", "least_variance"), pl.Float64)
)


@dataclass(frozen=True, eq=False)
class _Sums:
    """Of residuals (first) and information (second), by item."""

    totals: FloatArray  # (2, n_items), weighted
    deviations: FloatArray  # (2, rows of the design's `spread`, n_items)

    @classmethod
    def of(cls, cells: Sequence[sparse.csr_array], design: SamplingDesign, persons: IntArray) -> "_Sums":
        """`cells` have the rows of these `persons`."""
        return cls(
            np.array([design.weights[persons] @ each for each in cells]),
            np.array([design.deviations(each, persons) for each in cells]),
        )

    def __sub__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.totals - other.totals, self.deviations - other.deviations)

    def shift(self) -> tuple[FloatArray, FloatArray]:
        """The shift of each item's difficulty, and its deviations."""
        information = np.where(self.totals[1] > 0, self.totals[1], np.nan)
        shift = -self.totals[0] / information
        return shift, -(self.deviations[0] + shift * self.deviations[1]) / information


def group_dif(
    fitted: FittedCycle, design: SamplingDesign, groupings: list[pl.Series], schools: IntArray | None
) -> pl.DataFrame:
    """For each group and item: how much harder it is than for equally able persons of the other groups.

    `least_variance` is that of a simple random sample, which few schools cannot make too small.
    """
    tables = [table for column in groupings for table in _dif_in(column, fitted, design, schools)]
    return pl.concat([pl.DataFrame(schema=DIF_COLUMNS), *tables])


def _dif_in(
    column: pl.Series,
    fitted: FittedCycle,
    design: SamplingDesign,
    schools: IntArray | None,
) -> Iterator[pl.DataFrame]:
    """One table for each group of a grouping."""
    sizes = (
        column.drop_nulls().rename("value").value_counts().sort("count", "value", descending=[True, False])
    )
    values = sizes.head(MOST_GROUPS).filter(pl.col("count") >= FEWEST_PERSONS)["value"].sort().to_list()
    if len(sizes) < 2 or not values:
        return
    numbers = column.replace_strict(values, range(len(values)), default=len(values)).fill_null(len(values))
    members = [np.flatnonzero(numbers == number) for number in range(len(values) + 1)]
    cells, n_items = score_residuals(fitted, members), len(fitted.responses.items)

    def sums(rows: IntArray) -> _Sums:
        return _Sums.of([each[rows] for each in cells], design, rows)

    def counts(rows: IntArray) -> tuple[IntArray, FloatArray, IntArray | None]:
        """By item: persons, unweighted information and, by school and item, persons."""
        information = cells[1][rows]
        by_school = None
        if schools is not None:
            places = schools[rows].repeat(np.diff(information.indptr)) * n_items + information.indices
            by_school = np.bincount(places, minlength=(schools.max() + 1) * n_items).reshape(-1, n_items)
        return np.bincount(information.indices, minlength=n_items), information.sum(axis=0), by_school

    labelled = np.flatnonzero(column.is_not_null())
    everyone, (n_all, all_information, all_by_school) = sums(labelled), counts(labelled)
    for value, rows in zip(values, members, strict=False):
        group, (n_persons, information, by_school) = sums(rows), counts(rows)
        (shift, deviations), (other_shift, other_deviations) = group.shift(), (everyone - group).shift()
        dif, error = shift - other_shift, np.linalg.norm(deviations - other_deviations, axis=0)
        n_schools = n_other_schools = None
        if by_school is not None and all_by_school is not None:
            n_schools, n_other_schools = np.count_nonzero([by_school, all_by_school - by_school], axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            table = {
                "grouping": column.name,
                "group_value": value,
                "item": pl.Series(fitted.responses.items),
                "n_persons": n_persons,
                "n_schools": n_schools,
                "n_others": n_all - n_persons,
                "n_other_schools": n_other_schools,
                "dif": dif,
                "standard_error": error,
                "p_value": 2 * special.stdtr(design.degrees_of_freedom, -np.abs(dif / error)),
                "least_variance": 1 / information + 1 / (all_information - information),
            }
        is_known = np.minimum(information, all_information - information) >= LEAST_INFORMATION
        yield pl.DataFrame(table, DIF_COLUMNS).fill_nan(None).filter(is_known).drop_nulls("dif")


def hide_small(dif: pl.DataFrame, min_persons: int, min_schools: int) -> pl.DataFrame:
    """Null the figures of a group that has too few persons or schools on an item, or whose others have."""
    few_persons = pl.min_horizontal("n_persons", "n_others") < min_persons
    few_schools = (pl.min_horizontal("n_schools", "n_other_schools") < min_schools).fill_null(False)
    reason = (
        pl.when(few_persons)
        .then(pl.lit(f"suppressed: fewer than {min_persons} persons"))
        .when(few_schools)
        .then(pl.lit(f"suppressed: fewer than {min_schools} schools"))
    )
    figures = pl.col("n_persons", "n_others", "dif", "standard_error", "p_value")
    return dif.with_columns(pl.when(reason.is_null()).then(figures), reason=reason).drop(
        "n_schools", "n_other_schools"
    )


def position_effects(
    fitted: FittedCycle, design: SamplingDesign, forms: IntArray, positions: FloatArray
) -> tuple[pl.DataFrame, tuple[float, float]]:
    """Return how much harder each item is at its last position than at its first, and the same for the test.

    `positions` is (n_forms, n_items), NaN where unknown, and `forms` has each person's row of it or -1.
    Difficulty is taken to be linear in position. The test's effect, with its standard error, is that of
    moving an item from the first position of any item to the last.
    """
    residuals, information = score_residuals(fitted, [np.arange(len(forms))])
    persons, items = np.repeat(np.arange(len(forms)), np.diff(residuals.indptr)), residuals.indices
    places = np.vstack([positions, np.full(positions.shape[1], np.nan)])[forms[persons], items]
    mass = np.where(np.isnan(places), 0, fitted.weights[persons] * information.data)
    n_items = positions.shape[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.bincount(items, mass * np.nan_to_num(places), n_items) / np.bincount(items, mass, n_items)
    centred = np.nan_to_num(places - means[items])
    first, last = np.fmin.reduce(positions, axis=0), np.fmax.reduce(positions, axis=0)
    centred[~(last > first)[items]] = 0
    residuals.data *= centred
    information.data *= centred**2
    sums = _Sums.of((residuals, information), design, np.arange(len(forms)))
    slopes, deviations = sums.shift()
    pooled, pooled_deviations = _Sums(
        sums.totals.sum(axis=1, keepdims=True), sums.deviations.sum(axis=2, keepdims=True)
    ).shift()
    length = np.fmax.reduce(last) - np.fmin.reduce(first)
    table = {
        "item": pl.Series(fitted.responses.items, dtype=pl.String),
        "position_effect": slopes * (last - first),
        "position_effect_se": np.linalg.norm(deviations, axis=0) * (last - first),
    }
    return pl.DataFrame(table, nan_to_null=True), (
        float(pooled[0] * length),
        float(np.linalg.norm(pooled_deviations) * length),
    )
