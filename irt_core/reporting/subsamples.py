"""A set of persons with their weights, and their weighted means under every replicate of the design."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.compiled import kernel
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
    shares_columns: bool = False  # whether persons with the same weights have one column

    @classmethod
    def of(cls, design: SamplingDesign, persons: IntArray) -> "Subsample":
        if design.changes is None:
            return cls(persons, design.weights[persons], design.factored_spread[1], persons, None)
        changes, columns = design.changes_by_column
        return cls(
            persons,
            design.weights[persons],
            changes,
            columns[persons],
            design.factor,
            design.columns is not None,
        )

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
        chunks = slices(len(self.persons), max(budget // n_terms, 256))
        totals = np.zeros((1 + self.n_rows, n_terms))
        if self.shares_columns:
            used = np.zeros(self.changes.shape[1], bool)
            used[self.columns] = True
            places, sums = (np.cumsum(used) - 1)[self.columns], np.zeros((n_terms, np.count_nonzero(used)))
            sums[0] = np.bincount(places)
            for chunk in chunks:
                first = 1
                for block in terms(chunk):
                    _add_by_column(
                        np.ascontiguousarray(block, float), places[chunk], sums[first : first + len(block)]
                    )
                    first += len(block)
            totals[0], totals[1:] = (
                sums @ (np.bincount(places, self.weights) / sums[0]),
                self.changes[:, used] @ sums.T,
            )
        else:
            for chunk in chunks:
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


@kernel
def _add_by_column(terms: FloatArray, columns: IntArray, sums: FloatArray) -> None:
    for t in range(len(terms)):
        term, total = terms[t], sums[t]
        for p in range(len(columns)):
            total[np.uint64(columns[p])] += term[p]  # an unsigned index needs no test for wrapping round
