"""Which parameters the groups share, as a sparse map from free parameters to params."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irt_core._base.arrays import BoolArray, IntArray
from irt_core.engine.cycle_data import CycleData

CycleItem = tuple[int, str]  # a group's place in the model, and an item


@dataclass(frozen=True)
class Constraints:
    """By default an item has the same parameters in every group, and every mean and SD is free."""

    unique: Set[CycleItem] = frozenset()  # has parameters of its own
    fixed: Set[CycleItem] = frozenset()  # stays at its starting values
    uniform_dif: Set[CycleItem] = frozenset()  # has the intercepts ν_m + m·g
    nonuniform_dif: Set[CycleItem] = frozenset()  # has the slope a + u
    unit_slopes: Set[str] = frozenset()  # items whose slope is not estimated
    pinned_means: Set[int] = frozenset()
    pinned_sds: Set[int] = frozenset()


def design_of(
    groups: Sequence[CycleData], rules: Constraints, starts: IntArray
) -> tuple[sparse.csr_array, BoolArray, dict[CycleItem, int]]:
    """Return the design, the params that own a parameter, and where each offset g is among the parameters.

    An item's parameters are neighbours, which keeps the information within a narrow band.
    """
    cells: dict[str, list[tuple[CycleItem, int, int, int]]] = {}
    for g, group in enumerate(groups):
        first = (group.layout.first + starts[g]).tolist()
        for i, (item, steps) in enumerate(zip(group.items, group.layout.steps.tolist(), strict=True)):
            if steps and (g, item) not in rules.fixed:
                cells.setdefault(item, []).append(((g, item), first[i], first[i + 1], steps))

    entries: list[tuple[int, int, int]] = []  # position, parameter, coefficient
    owns, offsets, n = np.zeros(starts[-1], bool), {}, 0
    for item, members in cells.items():
        shared = None
        for cell, first, end, steps in members:
            free = range(first + (item in rules.unit_slopes), end)
            if shared is None or cell in rules.unique:
                base, n = n, n + len(free)
                owns[free.start : end] = True
                shared = shared if cell in rules.unique else base
            else:
                base = shared
                if cell in rules.uniform_dif:
                    entries += [(first + m, n, m) for m in range(1, steps + 1)]
                    offsets[cell], n = n, n + 1
                if cell in rules.nonuniform_dif and item not in rules.unit_slopes:
                    entries.append((first, n, 1))
                    n += 1
            entries += [(position, base + k, 1) for k, position in enumerate(free)]
    for g in range(len(groups)):
        for position, pinned in (
            (starts[g + 1] - 2, rules.pinned_means),
            (starts[g + 1] - 1, rules.pinned_sds),
        ):
            if g not in pinned:
                entries.append((position, n, 1))
                n += 1
    position, parameter, coefficient = np.array(sorted(entries), np.int32).reshape(-1, 3).T
    pointers = np.searchsorted(position, np.arange(starts[-1] + 1)).astype(np.int32)
    design = sparse.csr_array((coefficient.astype(float), parameter.copy(), pointers), shape=(starts[-1], n))
    return design, owns, offsets
