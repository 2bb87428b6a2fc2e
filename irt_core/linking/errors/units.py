"""The testlets or items on which a link rests, and how many of them stand behind each pair of cycles."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.linking.chains import Chain, Segment, transitive_closure
from irt_core.uncertainty import linking_df

# Deleting a unit that alone joins some cycles leaves it this weight, so that the others can be refitted.
_BRIDGE_WEIGHT = 1e-6


def unit_keys(items: Sequence[str], testlets: Mapping[str, str]) -> list[tuple[str, bool]]:
    """Each item's unit, and whether that is a testlet, which may have the name of an item."""
    return [(testlets[item], True) if testlets.get(item) else (item, False) for item in items]


class LinkUnits:
    """The units of a linking error: testlets, and items that are in none.

    They are numbered by their first step and their difficulty there. So neither names, nor row order, nor a
    later cycle changes a unit's number or its bootstrap weights.
    """

    def __init__(self, chain: Chain, keys: Sequence[tuple[str, bool]]) -> None:
        self._chain = chain
        numbers: dict[tuple[str, bool], int] = {}
        self.of_items: list[IntArray] = []  # for each step, the unit of each of its items
        for step in chain.steps:
            order = np.argsort(np.nanmean(step.criterion.values[:, :, 1], axis=1), kind="stable")
            for item in step.items[order].tolist():
                numbers.setdefault(keys[item], len(numbers))
            self.of_items.append(np.array([numbers[keys[item]] for item in step.items.tolist()]))
        self.names = tuple(name for name, _ in numbers)
        self.of_step = [np.unique(units) for units in self.of_items]
        # For each step, (its units, its items).
        self.members = [
            units[:, None] == of_items for units, of_items in zip(self.of_step, self.of_items, strict=True)
        ]
        self._connected = [self._connected_without(step) for step in range(len(chain.steps))]
        self._covariances = cache(self._inverse_laplacian)
        self.variance_shares = cache(self._variance_shares)

    def _connected_without(self, step: int) -> BoolArray:
        """[u, g, h]: whether two of a step's cycles are still connected without its unit u."""
        present = self._chain.steps[step].criterion.present.astype(np.float32)
        pairs = np.tensordot(self.members[step].astype(np.float32), present[:, :, None] * present[:, None], 1)
        return transitive_closure(pairs.sum(axis=0) - pairs > 0)

    def deletion_weights(self, step: int) -> FloatArray:
        """(the step's units, its items): the item weights with each unit deleted."""
        is_bridge = ~self._connected[step].all(axis=(1, 2))
        left = np.where(is_bridge, _BRIDGE_WEIGHT if len(self.members[step]) > 1 else 1.0, 0.0)
        return np.where(self.members[step], left[:, None], 1.0)

    def bridges(self, segment: Segment) -> list[str]:
        """The units without any one of which the segment would be disconnected."""
        step, start, end = segment
        return [self.names[u] for u in self.of_step[step][~self._connected[step][:, start, end]]]

    def _inverse_laplacian(self, step: int) -> FloatArray:
        """The covariance of the cycles' shifts in a two-way layout of items and cycles, with unit errors."""
        present = self._chain.steps[step].criterion.present.astype(float)
        laplacian = np.diag(present.sum(axis=0)) - present.T @ (present / present.sum(axis=1, keepdims=True))
        return np.asarray(np.linalg.inv(laplacian + 1))  # adding 1 fixes the origin, and no contrast

    def _variance_shares(self, segment: Segment) -> FloatArray:
        """(n_units,): each unit's share of the segment's variance under equal DIF variance; 0 outside it."""
        step, start, end = segment
        present, inverse = self._chain.steps[step].criterion.present, self._covariances(step)
        influence = present * (inverse[end] - inverse[start])
        variance = (influence**2).sum(axis=1) - influence.sum(axis=1) ** 2 / present.sum(axis=1)
        variance = np.maximum(variance, 1e-30) * self._chain.items_of(segment)
        return np.bincount(self.of_items[step], variance, len(self.names)).astype(float)

    def _hessian_noise(self, segment: Segment) -> float:
        noise = self._chain.steps[segment.step].criterion.hessian_noise
        return noise and noise / float(self._chain.items_of(segment).sum())

    def count(self, segment: Segment) -> int:
        return int(np.count_nonzero(self.variance_shares(segment)))

    def by_pair(self) -> tuple[IntArray, FloatArray]:
        """(n_cycles, n_cycles) each: the number of units behind a pair, and their degrees of freedom."""
        chain, n = self._chain, self._chain.n_cycles
        counts, df = np.zeros((n, n), dtype=np.int64), np.zeros((n, n))
        for g, h in combinations(range(n), 2):
            path = chain.within(h - 1, g, h) if chain.approach == "joint_restricted" else chain.between(g, h)
            shares = np.array([self.variance_shares(segment) for segment in path])
            counts[g, h] = counts[h, g] = np.count_nonzero(shares.sum(axis=0))
            # A variance divided by A² has 4 times A's relative variance on top of its own, which is 2 / df.
            noise = np.array([self._hessian_noise(segment) for segment in path])
            extra = 2 * noise @ (shares.sum(axis=1) / shares.sum()) ** 2
            df[g, h] = df[h, g] = max(1.0, 1 / (1 / linking_df(shares) + extra))
        return counts, df
