"""The items or testlets on which a link rests, and how many of them stand behind each pair of groups."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.linking.routes import Leg, Routes, joined

# Deleting a unit that alone joins some groups leaves this weight, so that the others can still be refitted.
_TRACE = 1e-6


def unit_keys(items: Sequence[str], testlets: Mapping[str, str]) -> list[tuple[str, bool]]:
    """Each item's unit, and whether that is a testlet, which may have the name of an item."""
    return [(testlets[item], True) if testlets.get(item) else (item, False) for item in items]


class Units:
    """Units are numbered by their first part and their values there.

    So neither names, nor row order, nor a later group changes a unit's number or its bootstrap weights.
    """

    def __init__(self, routes: Routes, keys: Sequence[tuple[str, bool]]) -> None:
        self._routes = routes
        numbers: dict[tuple[str, bool], int] = {}
        self.of_items: list[IntArray] = []  # for each part
        for part in routes.parts:
            order = np.argsort(np.nanmean(part.criterion.values[:, :, 1], axis=1), kind="stable")
            for item in part.items[order].tolist():
                numbers.setdefault(keys[item], len(numbers))
            self.of_items.append(np.array([numbers[keys[item]] for item in part.items.tolist()]))
        self.names = tuple(name for name, _ in numbers)
        self.of_part = [np.unique(units) for units in self.of_items]
        self.members = [own[:, None] == units for own, units in zip(self.of_part, self.of_items, strict=True)]
        self._still_joined = [self._joined_without(p) for p in range(len(routes.parts))]
        self._potentials = cache(self._inverse_laplacian)
        self.shares = cache(self._shares)

    def _joined_without(self, p: int) -> BoolArray:
        """[u, g, h]: whether two of a part's groups are still connected without its unit u."""
        present = self._routes.parts[p].criterion.present.astype(np.float32)
        pairs = np.tensordot(self.members[p].astype(np.float32), present[:, :, None] * present[:, None], 1)
        return joined(pairs.sum(axis=0) - pairs > 0)

    def deletions(self, p: int) -> FloatArray:
        """(the part's units, its items): the weights with each unit deleted."""
        needed = ~self._still_joined[p].all(axis=(1, 2))
        left = np.where(needed, _TRACE if len(self.members[p]) > 1 else 1.0, 0.0)
        return np.where(self.members[p], left[:, None], 1.0)

    def bridges(self, leg: Leg) -> list[str]:
        """The units without any one of which the leg would fall apart."""
        p, start, end = leg
        return [self.names[u] for u in self.of_part[p][~self._still_joined[p][:, start, end]]]

    def _inverse_laplacian(self, p: int) -> FloatArray:
        present = self._routes.parts[p].criterion.present.astype(float)
        laplacian = np.diag(present.sum(axis=0)) - present.T @ (present / present.sum(axis=1, keepdims=True))
        return np.asarray(np.linalg.inv(laplacian + 1))  # adding 1 fixes the origin, and no contrast

    def _shares(self, leg: Leg) -> FloatArray:
        """(n_units,): each unit's part in the leg's variance if all cells drifted alike; 0 outside it."""
        p, start, end = leg
        present, inverse = self._routes.parts[p].criterion.present, self._potentials(p)
        potential = present * (inverse[end] - inverse[start])
        variance = (potential**2).sum(axis=1) - potential.sum(axis=1) ** 2 / present.sum(axis=1)
        inside = self._routes.items_of(leg)
        return np.bincount(self.of_items[p], np.maximum(variance, 1e-30) * inside, len(self.names)).astype(
            float
        )

    def count(self, leg: Leg) -> int:
        return int(np.count_nonzero(self.shares(leg)))

    def behind_pairs(self) -> tuple[IntArray, FloatArray]:
        """For each pair of groups, the number of units and Satterthwaite's degrees of freedom.

        The latter follow from the design alone: n − 1 for n equal units, and fewer where some carry more.
        """
        routes = self._routes
        counts, freedom = np.zeros((routes.n_groups,) * 2, dtype=np.int64), np.zeros((routes.n_groups,) * 2)
        for g, h in combinations(range(routes.n_groups), 2):
            restricted = routes.approach == "joint_restricted"
            legs = routes.within(h - 1, g, h) if restricted else routes.between(g, h)
            shares = np.array([self.shares(leg) for leg in legs])
            effective = shares.sum(axis=1) ** 2 / (shares**2).sum(axis=1)
            lost = np.sqrt(effective / np.maximum(effective - 1, 0.5))
            counts[g, h] = counts[h, g] = np.count_nonzero(shares.sum(axis=0))
            freedom[g, h] = freedom[h, g] = max(1.0, shares.sum() ** 2 / np.sum((lost @ shares) ** 2))
        return counts, freedom
