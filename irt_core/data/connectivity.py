"""Whether common items join all cycles."""

from collections.abc import Hashable, Sequence, Set

import numpy as np
from scipy.sparse.csgraph import connected_components

from irt_core._base.arrays import BoolArray
from irt_core._base.errors import IrtError


def unreachable(adjacent: BoolArray) -> list[int]:
    """The cycles that no path joins to the first, given (n_cycles, n_cycles) which pairs are linked."""
    if adjacent[0, 1:].all() or adjacent.diagonal(1).all():  # the usual designs, without scipy's overhead
        return []
    component = connected_components(adjacent, directed=False)[1]
    return [int(cycle) for cycle in np.flatnonzero(component != component[0])]


def cut_off(items: Sequence[Set[Hashable]]) -> list[int]:
    """The cycles that no path of common items joins to the first, given each cycle's items."""
    return unreachable(np.array([[not first.isdisjoint(second) for second in items] for first in items]))


def require_connected(cycles: Sequence[str], items: Sequence[Set[str]]) -> None:
    """Refuse a design in which some cycle is cut off."""
    if lost := cut_off(items):
        raise IrtError(
            f"The design is disconnected: no usable common item joins {', '.join(cycles[c] for c in lost)} "
            f"to {cycles[0]}. Check the items' names, and which are excluded, freed or too weak to link."
        )
