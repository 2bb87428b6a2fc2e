"""The item parameters' sampling covariance, matched to their values by its labels."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dtrmm

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.data.parameters import Covariance, ItemParameters


class IndexedCovariance:
    """A covariance indexed like `ItemParameters.stacked`. A parameter without a label counts as constant.

    An *entry* is a position in the flattened `stacked`.
    """

    def __init__(self, vcov: Covariance, parameters: ItemParameters) -> None:
        self._parameters, self._matrices = parameters, [block.matrix for block in vcov.blocks]
        axes = (parameters.groups, parameters.items, parameters.names)
        cycles, items, names = ({name: k for k, name in enumerate(axis)} for axis in axes)
        self._block, self._row = np.full((2, *map(len, axes)), -1)
        for b, block in enumerate(vcov.blocks):
            for row, (cycle, item, name) in enumerate(block.labels):
                if cycle in cycles and item in items and name in names:
                    entry = cycles[cycle], items[item], names[name]
                    if self._block[entry] >= 0:
                        raise IrtError(
                            f"The covariance has the label {cycle}:{item}:{name} twice. Remove one."
                        )
                    self._block[entry], self._row[entry] = b, row

    @property
    def labelled(self) -> BoolArray:
        """Like `stacked`: the parameters that the covariance covers."""
        return np.asarray(self._block >= 0)

    def lacking(self, cycles: IntArray, items: IntArray, n_parameters: int, fixed_scale: bool) -> IntArray:
        """(cell, parameter) for every estimated parameter of these cells that has no label."""
        n_steps = self._parameters.n_steps[cycles, items, None]
        needed = np.ones((len(items), self._block.shape[2]), dtype=bool)
        needed[:, 0] = (self._parameters.a[cycles, items] != 1) | (not fixed_scale)
        needed[:, 2] = self._parameters.c[cycles, items] > 0
        needed[:, 3:] = (np.arange(needed.shape[1] - 3) < n_steps) & (n_steps > 1)
        return np.argwhere((needed & (self._block[cycles, items] < 0))[:, :n_parameters])

    def require(self, cycles: IntArray, items: IntArray, n_parameters: int, fixed_scale: bool) -> None:
        """Refuse a covariance that lacks an estimated parameter of these cells."""
        lacking, known = self.lacking(cycles, items, n_parameters, fixed_scale), self._parameters
        if len(lacking):
            labels = [
                f"{known.groups[cycles[k]]}:{known.items[items[k]]}:{known.names[p]}" for k, p in lacking[:5]
            ]
            more = f" and {len(lacking) - 5} more" if len(lacking) > 5 else ""
            raise IrtError(
                f"The covariance has no entry for {', '.join(labels)}{more}. Give every parameter that the "
                "link uses a labelled row and column, of zeros if it was not estimated."
            )

    def of_cells(self, cycles: IntArray, items: IntArray, n_parameters: int) -> FloatArray:
        """For each item, the covariance of its first parameters in its row of `cycles`, cycle by cycle."""
        block, row = (
            array[cycles, items[:, None], :n_parameters].reshape(len(items), -1)
            for array in (self._block, self._row)
        )
        out = np.zeros((*block.shape, block.shape[1]))
        for b, matrix in enumerate(self._matrices):
            k, left, right = np.nonzero((block == b)[:, :, None] & (block == b)[:, None])
            out[k, left, right] = matrix[row[k, left], row[k, right]]
        return out

    def times(self, derivative: FloatArray) -> FloatArray:
        """derivative · V, for a derivative of shape (any, *stacked.shape)."""
        out = np.zeros_like(derivative)
        for b, matrix in enumerate(self._matrices):
            inside = self._block == b
            rows = np.zeros((len(derivative), len(matrix)))
            rows[:, self._row[inside]] = derivative[:, inside]
            out[:, inside] = (rows @ matrix)[:, self._row[inside]]
        return out

    def submatrix(self, entries: IntArray) -> FloatArray:
        """(n_entries, n_entries): their covariance, with rows of 0 for constants."""
        block, row = self._block.ravel()[entries], self._row.ravel()[entries]
        out = np.zeros((len(entries), len(entries)))
        for b in np.unique(block[block >= 0]):
            inside = np.flatnonzero(block == b)
            out[np.ix_(inside, inside)] = self._matrices[b][np.ix_(row[inside], row[inside])]
        return out

    def within_cycle(self, cycle: int, items: IntArray, n_parameters: int) -> FloatArray:
        """(n_items, n_parameters, n_items, n_parameters): the covariance of these items' first parameters."""
        entries = np.arange(self._block.size).reshape(self._block.shape)[cycle, items, :n_parameters]
        return self.submatrix(entries.ravel()).reshape(*entries.shape, *entries.shape)

    def quadratic_form(self, entries: IntArray) -> "QuadraticForm":
        """X ↦ X V Xᵀ over these entries."""
        block, row = self._block.ravel()[entries], self._row.ravel()[entries]
        halves = []
        for b, matrix in enumerate(self._matrices):
            columns = np.flatnonzero(block == b)
            if len(columns):
                half = matrix[np.ix_(row[columns], row[columns])]
                half[np.diag_indices_from(half)] /= 2
                halves.append((columns, half))
        return QuadraticForm(tuple(halves))


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """V over some entries, as L + Lᵀ with L triangular, which halves the work of a product."""

    halves: tuple[tuple[IntArray, FloatArray], ...]  # each block's columns, and a matrix whose triangle is L

    def __call__(self, derivatives: FloatArray) -> FloatArray:
        """Σ_k X_k V X_kᵀ for `derivatives` of shape (n_figures, any k, n_entries)."""
        size = len(derivatives)
        total = np.zeros((size, size))
        for columns, half in self.halves:
            block = derivatives.take(columns, axis=2)
            nonzero = np.flatnonzero(block.any(axis=(1, 2)))  # in a chain, a cycle does not move earlier ones
            if len(nonzero):
                block = block[nonzero].reshape(len(nonzero), -1)
                product = dtrmm(1.0, half.T, block.reshape(-1, len(columns)).T).T
                total[np.ix_(nonzero, nonzero)] += product.reshape(block.shape) @ block.T
        return total + total.T
