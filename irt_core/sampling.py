"""Sampling designs: weights with replicates or clusters, and the variance estimates that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy import sparse

from irt_core._base.arrays import FloatArray, Frozen, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.threads import unlocked_property

# Deviations are stored, one row a unit. Beyond this many units they are pooled, which leaves a variance
# unbiased and adds about 1% of noise to a standard error. A trend's own errors are pooled only where a
# cycle enters more than one fit.
MOST_UNITS = 4000


@dataclass(frozen=True, eq=False)
class SamplingDesign(Frozen):
    """Weights, and either replicate weights, or clusters, or neither (independent persons)."""

    weights: FloatArray  # (n_persons,)
    method: str = "independent persons"  # says which sampling error a figure shows
    # (n_replicates, n_persons or n_columns): replicate weight less weight. Sparse where a replicate moves few
    # persons, as a jackknife's does.
    changes: FloatArray | sparse.csr_array | None = None
    factor: float = 1.0  # variance = factor * sum of squared replicate deviations
    clusters: IntArray | None = None  # (n_persons,), numbered from 0
    # (n_persons,) non-negative keys of the persons, or of their clusters, that are equal across cycles.
    # Set only where the same persons recur.
    keys: IntArray | None = None
    # The variance strata, which are the degrees of freedom of a replicate variance.
    strata: int | None = None
    # (n_persons,): each person's column of dense `changes`, where many have all their weights in common, as
    # those of a school do. A sum is then taken by column first.
    columns: IntArray | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (np.isfinite(self.weights).all() and (self.weights >= 0).all() and self.weights.any()):
            raise IrtError("Weights must be finite and not negative, and not all zero.")

    @property
    def n_replicates(self) -> int:
        return 0 if self.changes is None else int(self.changes.shape[0])

    @property
    def degrees_of_freedom(self) -> int:
        """Of a variance estimate: the strata or replicates, or the units less 1."""
        if self.changes is not None:
            return self.strata or self.n_replicates
        return max(int(self.units.max()), 1)

    @property
    def units(self) -> IntArray:
        """(n_persons,): the independently sampled unit of each person, numbered from 0."""
        return np.arange(len(self.weights)) if self.clusters is None else self.clusters

    def primary_units(self) -> IntArray | None:
        """(n_persons,): the clusters, or the sets of persons whom every replicate moves the same way.

        None for independent persons.
        """
        return self.clusters if self.changes is None else self._replicate_patterns

    @unlocked_property
    def changes_by_column(self) -> tuple[FloatArray | sparse.csc_array, IntArray]:
        """`changes` in a layout that can be cut by column, and each person's column."""
        assert self.changes is not None
        changes = self.changes if isinstance(self.changes, np.ndarray) else sparse.csc_array(self.changes)
        return changes, np.arange(len(self.weights)) if self.columns is None else self.columns

    @unlocked_property
    def _replicate_patterns(self) -> IntArray:
        changes, columns = self.changes_by_column
        keys = np.random.default_rng(0).integers(2**48, size=self.n_replicates)
        # Replicate weights are often adjusted afresh for non-response, which moves everyone a little.
        if isinstance(changes, np.ndarray):
            clear = np.maximum(changes.max(axis=0), -changes.min(axis=0)) / 2
            patterns = sum(
                key * (np.sign(row) * (abs(row) > clear)).astype(np.int64)
                for key, row in zip(keys, changes, strict=True)
            )
        else:
            clear = np.repeat(abs(changes).max(axis=0).toarray().ravel(), np.diff(changes.indptr)) / 2
            signs = (np.sign(changes.data) * (abs(changes.data) > clear)).astype(np.int64)
            patterns = keys @ sparse.csc_array((signs, changes.indices, changes.indptr), shape=changes.shape)
        return np.unique(patterns, return_inverse=True)[1][columns]

    def replicate(self, number: int) -> FloatArray:
        """(n_persons,): the weights of one replicate."""
        assert self.changes is not None
        row = self.changes[[number]]
        changes = (row if isinstance(row, np.ndarray) else row.toarray())[0]
        return np.maximum(self.weights + (changes if self.columns is None else changes[self.columns]), 0)

    def spread(self) -> sparse.csr_array:
        """Return S, (n_rows, n_persons), such that the rows of S @ u are an estimate's deviations.

        u is (n_persons, k): the derivative of the estimate with respect to each person's weight, so that
        weights @ u = 0. The estimate's covariance is (S @ u).T @ (S @ u). Where persons recur, row r means
        the same in every cycle, and the cycles' deviations add before they are squared.
        """
        if self.changes is not None:
            scaled = self.changes * np.sqrt(self.factor)
            return sparse.csr_array(scaled if self.columns is None else scaled[:, self.columns])
        rows = (self.units if self.keys is None else self.keys) % MOST_UNITS
        values = self.weights * np.sqrt(self.small_sample_factor)
        return sparse.csr_array((values, (rows, np.arange(len(rows)))), shape=(self.n_deviations, len(rows)))

    @unlocked_property
    def factored_spread(self) -> tuple[FloatArray | None, sparse.csc_array]:
        """M and A with `spread` = M @ A, where A sums the persons of each column. Else None and `spread`."""
        if not isinstance(self.changes, np.ndarray):
            return None, sparse.csc_array(self.spread())
        columns, n_persons = self.changes_by_column[1], len(self.weights)
        members = sparse.csc_array(
            (np.ones(n_persons), columns, np.arange(n_persons + 1)), shape=(self.changes.shape[1], n_persons)
        )
        return self.changes * np.sqrt(self.factor), members

    @property
    def n_deviations(self) -> int:
        """The rows of `spread`."""
        if self.changes is not None:
            return self.n_replicates
        return min(int(self.units.max()) + 1, MOST_UNITS) if self.keys is None else MOST_UNITS

    def deviations(
        self, values: np.ndarray | sparse.csr_array, persons: IntArray | None = None
    ) -> FloatArray:
        """`spread()[:, persons] @ values`. By default `values` has a row for every person."""
        mixing, members = self.factored_spread
        sums = sparse.csr_array(members[:, persons]) @ values if persons is not None else members @ values
        if mixing is not None:
            return np.asarray(mixing @ sums)
        return np.asarray(sums if isinstance(sums, np.ndarray) else sums.toarray())

    @property
    def is_pooled(self) -> bool:
        """Whether a row of `spread` may hold several independent units."""
        return self.changes is None and (self.keys is not None or int(self.units.max()) >= MOST_UNITS)

    @property
    def small_sample_factor(self) -> float:
        """C / (C - 1) for C clusters. Persons are many, and take none."""
        return 1.0 if self.clusters is None else 1 + 1 / self.degrees_of_freedom


def independent(weights: ArrayLike) -> SamplingDesign:
    """Persons who were sampled independently, with these weights."""
    return SamplingDesign(np.asarray(weights, float))


def clustered(weights: ArrayLike, clusters: ArrayLike | Sequence[Any]) -> SamplingDesign:
    """A cluster sandwich, for samples that have school ids and no replicates."""
    numbers = _numbered(clusters, weights, "cluster")
    if numbers.max() == 0:
        raise IrtError("All persons are in one cluster, which gives no sampling error. Check the column.")
    return SamplingDesign(np.asarray(weights, float), "cluster sandwich", clusters=numbers)


def replicated(
    weights: ArrayLike, replicates: ArrayLike, factor: float, method: str = "replicate weights"
) -> SamplingDesign:
    """Supplied replicate weights, (n_persons, n_replicates), with the factor of their variance formula."""
    full = np.asarray(weights, float)
    if len(np.shape(replicates)) != 2 or np.shape(replicates)[0] != len(full) or np.shape(replicates)[1] < 2:
        raise IrtError("Replicate weights need one row for each person and at least two columns.")
    if not factor > 0:
        raise IrtError(f"The factor of the replicate variance must be positive, not {factor}.")
    # Column by column, so that a large table is not copied as a whole.
    given = replicates.get_columns() if isinstance(replicates, pl.DataFrame) else np.asarray(replicates).T
    rows = [np.asarray(row, float) for row in given]
    # Persons with the same random combination of their weights have the same weights.
    combination = full.copy()
    for row, coefficient in zip(rows, np.random.default_rng(0).normal(size=len(rows)), strict=True):
        if not 0 <= row.min(initial=0) <= row.max(initial=0) < np.inf:
            raise IrtError("Replicate weights must be finite and not negative.")
        combination += coefficient * row
    _, first, columns = np.unique(combination, return_index=True, return_inverse=True)
    are_shared = len(first) <= len(full) / 4
    persons = first if are_shared else slice(None)
    changes = np.empty((len(rows), len(full[persons])))
    for change, row in zip(changes, rows, strict=True):
        np.subtract(row[persons], full[persons], out=change)
    if not (n_moved := np.count_nonzero(changes)):
        raise IrtError("Every replicate weight equals the full weight. Check the replicate columns.")
    if are_shared:
        return SamplingDesign(full, method, changes, factor, columns=columns)
    return SamplingDesign(
        full, method, changes if n_moved >= changes.size / 4 else sparse.csr_array(changes), factor
    )


def fay(weights: ArrayLike, replicates: ArrayLike, factor: float = 0.5) -> SamplingDesign:
    """Fay's balanced repeated replication, in which a weight is multiplied by `factor` or 2 - `factor`."""
    if not 0 <= factor < 1:
        raise IrtError(f"Fay's factor must be at least 0 and below 1, not {factor}.")
    n_replicates = np.shape(replicates)[-1]
    return replicated(weights, replicates, 1 / (n_replicates * (1 - factor) ** 2), "Fay BRR")


def jackknife(weights: ArrayLike, zones: ArrayLike, halves: ArrayLike, *, full: bool) -> SamplingDesign:
    """JK2: a zone's half 1 is doubled and its half 0 dropped; the full scheme adds the mirror image."""
    weight, zone, half = np.asarray(weights, float), _numbered(zones, weights, "zone"), np.asarray(halves)
    if half.shape != weight.shape or not np.isin(half, (0, 1)).all():
        raise IrtError("Each person's jackknife half must be 0 or 1.")
    n_zones = int(zone.max()) + 1
    if n_zones < 2:
        raise IrtError("All persons are in one jackknife zone. Check the zone column.")
    changes = sparse.csr_array((np.where(half == 1, weight, -weight), (zone, np.arange(len(zone)))))
    if full:
        both = sparse.csr_array(sparse.vstack([changes, -changes]))
        return SamplingDesign(weight, "JK2 (full)", both, 0.5, strata=n_zones)
    return SamplingDesign(weight, "JK2 (half)", changes, strata=n_zones)


def _numbered(values: ArrayLike | Sequence[Any], weights: ArrayLike, what: str) -> IntArray:
    if np.shape(values) != np.shape(weights):
        raise IrtError(f"There must be one {what} for each weight.")
    return np.unique(np.asarray(values), return_inverse=True)[1]
