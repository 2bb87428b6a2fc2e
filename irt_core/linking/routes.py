"""How the parts' placements compose into each group's mean and SD.

The route between two groups is a series of *legs*. A leg places one group relative to another within one
part, and rests on a set of items of its own: a step of a chain, or a stretch of a joint design between two
groups through which every path must pass. Giving each leg its own small-sample factor keeps the error of an
earlier group clear of items that cannot move it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.linking.parts import Part

Leg = tuple[int, int, int]  # a part, and the positions in it of the groups from which and to which it leads


def joined(neighbours: BoolArray) -> BoolArray:
    """Which groups a path connects, for adjacency matrices in the last two axes."""
    reach = neighbours | np.eye(neighbours.shape[-1], dtype=bool)
    for _ in range((neighbours.shape[-1] - 2).bit_length()):
        reach = reach.astype(np.float32) @ reach.astype(np.float32) > 0
    return reach


@dataclass(frozen=True, eq=False)
class Routes:
    parts: Sequence[Part]
    approach: str
    n_groups: int
    reference: int

    @cached_property
    def _without(self) -> list[BoolArray]:
        """For each part, [v, g, h]: whether a path that avoids group v joins g and h."""
        out = []
        for part in self.parts:
            present, others = part.criterion.present.astype(float), ~np.eye(len(part.groups), dtype=bool)
            out.append(joined((present.T @ present > 0) & others[:, :, None] & others[:, None]))
        return out

    def within(self, p: int, start: int, end: int) -> list[Leg]:
        """The legs between two positions of one part."""
        if start == end:
            return []
        without = self._without[p]
        cuts = [v for v in np.flatnonzero(~without[:, start, end]).tolist() if v not in (start, end)]
        cuts.sort(key=lambda v: without[v, start].sum())
        return [(p, g, h) for g, h in pairwise([start, *cuts, end])]

    def between(self, start: int, end: int) -> list[Leg]:
        if self.approach == "joint" or start == end:
            return self.within(0, start, end)
        if self.approach == "joint_restricted":
            return self.within(start - 1, start, 0) + self.within(end - 1, 0, end)
        steps = range(start, end) if start < end else range(start - 1, end - 1, -1)
        forward = bool(self.parts[0].groups[0] == 0) == (start < end)
        return [(p, 0, 1) if forward else (p, 1, 0) for p in steps]

    def items_of(self, leg: Leg) -> BoolArray:
        """Which of the part's items can move the leg."""
        p, start, end = leg
        without, groups = self._without[p], np.arange(len(self.parts[p].groups))
        itself = groups[:, None] == groups
        inside = [(without[:, g] | itself | (groups == g)[:, None]).all(axis=0) for g in (start, end)]
        return np.asarray((self.parts[p].criterion.present & inside[0] & inside[1]).sum(axis=1) > 1)

    @cached_property
    def legs(self) -> list[list[Leg]]:
        """Each group's route from the reference."""
        return [self.between(self.reference, group) for group in range(self.n_groups)]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each part's placement lies in the vector of them all."""
        ends = np.cumsum([0, *(2 * len(part.groups) for part in self.parts)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def placements(self) -> FloatArray:
        return np.concatenate([part.fit.placement for part in self.parts])

    @cached_property
    def _ends(self) -> IntArray:
        """(4, n_groups, most legs): where μ and log σ of each leg's start and end lie. Padding stays put."""
        ends = np.zeros((4, self.n_groups, max(map(len, self.legs))), dtype=np.int64)
        for group, legs in enumerate(self.legs):
            for k, (p, start, end) in enumerate(legs):
                size = len(self.parts[p].groups)
                ends[:, group, k] = self.spans[p].start + np.array([start, size + start, end, size + end])
        return ends

    def per_leg(self, values: dict[Leg, float] | None) -> FloatArray:
        """(n_groups, most legs): a number for each leg of `legs`, 1 if none are given, and 0 for padding."""
        out = np.zeros(self._ends.shape[1:])
        for group, legs in enumerate(self.legs):
            out[group, : len(legs)] = 1 if values is None else [values[leg] for leg in legs]
        return out

    def _walk(self, placements: FloatArray) -> tuple[FloatArray, FloatArray]:
        """μ and σ at the end of each leg, as (..., n_groups, most legs)."""
        mu_from, scale_from, mu_to, scale_to = (placements[..., index] for index in self._ends)
        log_sigma = np.cumsum(scale_to - scale_from, axis=-1)
        return np.cumsum(np.exp(log_sigma - scale_to) * (mu_to - mu_from), axis=-1), np.exp(log_sigma)

    def compose(self, placements: FloatArray) -> tuple[FloatArray, FloatArray]:
        mu, sigma = self._walk(placements)
        return mu[:, -1], sigma[:, -1]

    def moves(self, placements: FloatArray, factors: FloatArray) -> FloatArray:
        """(n_rows, 2 n_groups): the change of μ and σ, with each leg's part in it times its factor.

        The legs take their new values one by one, so the parts add up to the whole change exactly.
        """
        (mu, sigma), (new_mu, new_sigma) = self._walk(self.placements), self._walk(placements)
        ratio = new_sigma / sigma
        changes = (new_mu + ratio * (mu[:, -1:] - mu) - mu[:, -1:], (ratio - 1) * sigma[:, -1:])
        return np.hstack([(np.diff(change, axis=-1, prepend=0) * factors).sum(axis=-1) for change in changes])

    def slopes(self, placements: FloatArray, factors: FloatArray) -> FloatArray:
        """(n_rows, 2 n_groups, n_placements): the derivative of μ and σ, each leg's part times its factor."""
        (mu, sigma), n = self._walk(placements), self.n_groups
        unit = sigma * np.exp(-placements[:, self._ends[3]]) * factors
        after = (mu[:, :, -1:] - mu) * factors
        own = np.diff(mu, axis=-1, prepend=0) * factors
        out = np.zeros((len(placements), 2 * n, placements.shape[1]))
        groups, stretch = np.arange(n), sigma[:, :, -1:] * factors
        for k in range(factors.shape[1]):
            for index, slope in zip(self._ends[:, :, k], (-unit, -after - own, unit, after), strict=True):
                out[:, groups, index] += slope[:, :, k]
            out[:, n + groups, self._ends[1, :, k]] -= stretch[:, :, k]
            out[:, n + groups, self._ends[3, :, k]] += stretch[:, :, k]
        return out
