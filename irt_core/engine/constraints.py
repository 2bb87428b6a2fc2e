"""Which parameters the cycles share, as a sparse linear map from the free parameters to `params`."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irt_core._base.arrays import BoolArray, IntArray
from irt_core.engine.cycle_data import CycleData

CycleItem = tuple[int, str]  # a cycle's position in the model, and an item


@dataclass(frozen=True)
class Constraints:
    """By default an item has the same parameters in every cycle, and every mean and SD is free."""

    unique: Set[CycleItem] = frozenset()  # shares no parameter with other cycles
    fixed: Set[CycleItem] = frozenset()  # stays at its starting values
    uniform_dif: Set[CycleItem] = frozenset()  # has the intercepts ν_m + m·g, with a free offset g
    nonuniform_dif: Set[CycleItem] = frozenset()  # has the slope a + u, with a free offset u
    unit_slopes: Set[str] = frozenset()  # items whose slope is not estimated
    no_slope_prior: Set[str] = frozenset()  # 3PL items that the priors on the slope
    no_intercept_prior: Set[str] = frozenset()  # and on the intercept do not reach
    pinned_means: Set[int] = frozenset()
    pinned_sds: Set[int] = frozenset()


def design_matrix(
    cycles: Sequence[CycleData], constraints: Constraints, starts: IntArray
) -> tuple[sparse.csr_array, BoolArray, dict[CycleItem, int]]:
    """Return the map, the positions in `params` that carry a prior, and the column of each offset g.

    An item's free parameters are neighbours, which keeps the information within a narrow band.
    """
    occurrences: dict[str, list[tuple[CycleItem, int, int, int]]] = {}
    for c, data in enumerate(cycles):
        first = (data.layout.first + starts[c]).tolist()
        for i, (item, steps) in enumerate(zip(data.items, data.layout.steps.tolist(), strict=True)):
            if steps and (c, item) not in constraints.fixed:
                occurrences.setdefault(item, []).append(((c, item), first[i], first[i + 1], steps))

    entries: list[int] = []  # flat, for speed: the first row and column of a diagonal, its length and value
    carries_prior, offsets, n_free = np.zeros(starts[-1], bool), {}, 0
    for item, members in occurrences.items():
        shared_column = None
        for cell, first, end, steps in members:
            rows = range(first + (item in constraints.unit_slopes), end)
            if shared_column is None or cell in constraints.unique:
                column, n_free = n_free, n_free + len(rows)
                carries_prior[rows.start : end] = True
                carries_prior[first] = rows.start == first and item not in constraints.no_slope_prior
                carries_prior[first + 1] = item not in constraints.no_intercept_prior
                if cell not in constraints.unique:
                    shared_column = column
            else:
                column = shared_column
                if cell in constraints.uniform_dif:
                    entries += [n for m in range(1, steps + 1) for n in (first + m, n_free, 1, m)]
                    offsets[cell], n_free = n_free, n_free + 1
                if cell in constraints.nonuniform_dif and item not in constraints.unit_slopes:
                    entries += first, n_free, 1, 1
                    n_free += 1
            entries += rows.start, column, len(rows), 1
    for c, end in enumerate(starts[1:]):
        for row, pinned in ((end - 2, constraints.pinned_means), (end - 1, constraints.pinned_sds)):
            if c not in pinned:
                entries += row, n_free, 1, 1
                n_free += 1
    diagonals = np.array(entries, np.int32).reshape(-1, 4)
    row_index, columns, _, coefficients = diagonals.repeat(diagonals[:, 2], axis=0).T
    along = np.arange(len(columns)) - (np.cumsum(diagonals[:, 2]) - diagonals[:, 2]).repeat(diagonals[:, 2])
    rows_of, size = row_index + along, starts[-1]
    order, pointers = np.lexsort((columns, rows_of)), np.zeros(size + 1, np.int32)
    np.cumsum(np.bincount(rows_of, minlength=size), out=pointers[1:])
    compressed = coefficients[order].astype(float), (columns + along)[order].astype(np.int32), pointers
    matrix = sparse.csr_array(compressed, shape=(size, n_free))
    return matrix, carries_prior, offsets
