"""A set of persons with their weights, and their weighted means under every replicate of the design."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.threads import slices
from irt_core.sampling import SamplingDesign

# A design without replicates is linearised: its rows move the weights by this share of their sum.
_LINEARISATION_STEP = 1e-7
# Numbers in the terms of the persons who are summed at once. A dense product is fastest within the cache,
# and a sparse one pays for each chunk with a pass over all of the design's rows.
_DENSE_CHUNK, _SPARSE_CHUNK = 2**17, 2**21


@dataclass(frozen=True, eq=False)
class Subsample:
    """Any statistic of weighted means gets its sampling deviations from `means` and `deviations`."""

    persons: IntArray  # (n,): ascending rows of the sample
    weights: FloatArray  # (n,)
    # (n_rows, n_columns): replicate weight less weight, or the rows of a linearised design's sandwich.
    changes: FloatArray | sparse.csc_array
    columns: IntArray  # (n,): each person's column in `changes`
    factor: float | None  # of the replicate variance; None if the design is linearised

    @classmethod
    def of(cls, design: SamplingDesign, persons: IntArray) -> "Subsample":
        changes = design.spread() if design.changes is None else design.changes
        n_rows, n_persons = changes.shape
        matrix: FloatArray | sparse.csc_array
        if changes.nnz == n_rows * n_persons and changes.has_sorted_indices:
            matrix = changes.data.reshape(n_rows, n_persons)
        else:
            matrix = changes.toarray() if changes.nnz > n_rows * n_persons / 4 else sparse.csc_array(changes)
        factor = None if design.changes is None else design.factor
        return cls(persons, design.weights[persons], matrix, persons, factor)

    def part(self, positions: IntArray) -> "Subsample":
        """The persons at these ascending positions."""
        persons, weights, columns = self.persons[positions], self.weights[positions], self.columns[positions]
        return replace(self, persons=persons, weights=weights, columns=columns)

    def without_replicates(self) -> "Subsample":
        return replace(self, changes=np.empty((0, self.changes.shape[1])))

    @property
    def n_rows(self) -> int:
        return int(self.changes.shape[0])

    @property
    def is_replicated(self) -> bool:
        return self.factor is not None

    def replicate_weights(self) -> FloatArray:
        """(n_replicates, n)."""
        changes = self.changes[:, self.columns]
        return np.maximum(
            self.weights + (changes if isinstance(changes, np.ndarray) else changes.toarray()), 0
        )

    def means(self, terms: Callable[[slice], Sequence[np.ndarray]]) -> FloatArray:
        """(1 + n_rows, n_terms): weighted means in the full sample, then under each replicate.

        `terms` gives blocks of (some terms, persons) for a slice of the persons. A replicate that leaves
        the subsample without weight gives NaN.
        """
        n_terms = 1 + sum(len(block) for block in terms(slice(0, 1)))
        budget = _DENSE_CHUNK if isinstance(self.changes, np.ndarray) else _SPARSE_CHUNK
        totals = np.zeros((1 + self.n_rows, n_terms))
        for chunk in slices(len(self.persons), max(budget // n_terms, 256)):
            block = np.concatenate([np.ones((1, chunk.stop - chunk.start)), *terms(chunk)])
            totals[0] += block @ self.weights[chunk]
            totals[1:] += self._changes_of(self.columns[chunk]) @ block.T
        totals[1:] = totals[0] + self._step * totals[1:]
        weight = np.where(totals[:, :1] > 1e-9 * totals[0, 0], totals[:, :1], np.nan)
        return np.asarray(totals[:, 1:] / weight)

    def deviations(self, statistics: FloatArray) -> FloatArray:
        """From (1 + n_rows, ...) statistics to (..., n_rows) deviations; their squares sum to a variance."""
        scale = 1 / self._step if self.factor is None else np.sqrt(self.factor)
        return np.asarray(np.moveaxis(statistics[1:] - statistics[0], 0, -1) * scale)

    @property
    def _step(self) -> float:
        return 1.0 if self.is_replicated else _LINEARISATION_STEP * self.weights.sum() / self.weights.max()

    def _changes_of(self, columns: IntArray) -> FloatArray | sparse.csc_array:
        if columns[-1] - columns[0] == len(columns) - 1:
            return self.changes[:, columns[0] : columns[-1] + 1]
        if isinstance(self.changes, np.ndarray):
            return self.changes.take(columns, axis=1, mode="clip")
        return self.changes[:, columns]
