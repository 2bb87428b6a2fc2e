"""Differential item functioning between reporting groups, and the effect of an item's position.

Both are shifts of difficulty in logits, from the residuals of `fit.score_residuals`. Their standard errors
are linearised under the sampling design, with the item parameters held.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse, special

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.review.classical import count_schools
from irt_core.review.fit import FittedCycle, score_residuals
from irt_core.sampling import SamplingDesign

FEWEST_PERSONS = 10  # in a group and outside it, for an item to get a row
MOST_GROUPS = 200  # of a grouping: the largest get rows
DIF_COLUMNS = pl.Schema(
    dict.fromkeys(("grouping", "group_value", "item"), pl.String)
    | dict.fromkeys(("n_persons", "n_schools", "n_others", "n_other_schools"), pl.Int64)
    | dict.fromkeys(("dif", "standard_error", "p_value"), pl.Float64)
)


@dataclass(frozen=True, eq=False)
class _Sums:
    """Of residuals (first) and information (second), by item."""

    totals: FloatArray  # (2, n_items), weighted
    deviations: FloatArray  # (2, rows of the design's `spread`, n_items)

    @classmethod
    def of(
        cls, cells: tuple[sparse.csr_array, ...], weights: FloatArray, spread: sparse.csr_array
    ) -> "_Sums":
        return cls(
            np.array([weights @ each for each in cells]),
            np.array([(spread @ each).toarray() for each in cells]),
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
    """For each group and item: how much harder it is than for equally able persons of the other groups."""
    scores, weights, spread = fitted.responses.scores, fitted.weights, sparse.csc_array(design.spread())
    tables = [pl.DataFrame(schema=DIF_COLUMNS)]
    for column in groupings:
        by_value = (
            pl.DataFrame({"value": column}).with_row_index().group_by("value").agg("index").sort("value")
        )
        members = {value: rows.to_numpy() for value, rows in zip(*by_value.get_columns(), strict=True)}
        labelled = np.flatnonzero(column.is_not_null())
        largest = sorted(
            (value for value in members if value is not None), key=lambda value: -len(members[value])
        )
        values = sorted(value for value in largest[:MOST_GROUPS] if len(members[value]) >= FEWEST_PERSONS)
        if len(largest) < 2 or not values:
            continue
        others = np.flatnonzero(~column.is_in(values).fill_null(False))
        cells = score_residuals(fitted, [*(members[value] for value in values), others])

        def sums(rows: IntArray, cells: tuple[sparse.csr_array, ...] = cells) -> _Sums:
            return _Sums.of(
                tuple(each[rows] for each in cells), weights[rows], sparse.csr_array(spread[:, rows])
            )

        def sizes(rows: IntArray) -> tuple[IntArray, pl.Series]:
            part = scores[rows]
            part.flags.writeable = False  # as the kernel was compiled for
            return np.count_nonzero(part >= 0, axis=0), count_schools(
                part, None if schools is None else schools[rows]
            )

        everyone, (n_all, all_schools) = sums(labelled), sizes(labelled)
        for value in values:
            group, (n_persons, n_schools) = sums(members[value]), sizes(members[value])
            (shift, deviations), (other_shift, other_deviations) = group.shift(), (everyone - group).shift()
            dif, error = shift - other_shift, np.linalg.norm(deviations - other_deviations, axis=0)
            with np.errstate(invalid="ignore", divide="ignore"):
                p_value = 2 * special.stdtr(design.degrees_of_freedom, -np.abs(dif / error))
            # The others are in every school that the group lacks, and in those that it shares with them.
            other_schools = all_schools - n_schools
            if schools is not None:
                other_schools += len(
                    np.intersect1d(
                        schools[members[value]], schools[np.setdiff1d(labelled, members[value], True)]
                    )
                )
            columns = [
                column.name,
                value,
                pl.Series(fitted.responses.items),
                n_persons,
                n_schools,
                n_all - n_persons,
                other_schools,
                dif,
                error,
                p_value,
            ]
            table = pl.DataFrame(dict(zip(DIF_COLUMNS, columns, strict=True)), DIF_COLUMNS).fill_nan(None)
            tables.append(
                table.filter(pl.min_horizontal("n_persons", "n_others") >= FEWEST_PERSONS).drop_nulls("dif")
            )
    return pl.concat(tables)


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
    sums = _Sums.of((residuals, information), fitted.weights, design.spread())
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
