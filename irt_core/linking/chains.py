"""How the steps' linking constants compose into each cycle's μ and σ.

The path between two cycles is a series of segments. A segment places one cycle relative to another within
one step, and rests on a set of items of its own: it is a step of a chain, or the part of a joint design
between two cycles through which every path must pass. Each segment has its own small-sample factor, so that
the error of an earlier cycle does not depend on items that cannot move it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.linking.steps import LinkStep


class Segment(NamedTuple):
    step: int
    start: int  # positions among that step's cycles
    end: int


def transitive_closure(adjacent: BoolArray) -> BoolArray:
    """Which cycles a path connects, for a stack of adjacency matrices in the last two axes."""
    connected = adjacent | np.eye(adjacent.shape[-1], dtype=bool)
    for _ in range((adjacent.shape[-1] - 2).bit_length()):
        connected = connected.astype(np.float32) @ connected.astype(np.float32) > 0
    return connected


@dataclass(frozen=True, eq=False)
class Chain:
    """The fitted steps of a link under any approach. A joint link is a chain of one step."""

    steps: Sequence[LinkStep]
    approach: str
    n_cycles: int
    reference: int

    @cached_property
    def _connected_without(self) -> list[BoolArray]:
        """For each step, [v, g, h]: whether a path that avoids cycle v joins g and h."""
        connected = []
        for step in self.steps:
            present, others = step.criterion.present.astype(float), ~np.eye(len(step.cycles), dtype=bool)
            connected.append(
                transitive_closure((present.T @ present > 0) & others[:, :, None] & others[:, None])
            )
        return connected

    def within(self, step: int, start: int, end: int) -> list[Segment]:
        """The segments between two positions of one step."""
        if start == end:
            return []
        without = self._connected_without[step]
        cuts = [v for v in np.flatnonzero(~without[:, start, end]).tolist() if v not in (start, end)]
        cuts.sort(key=lambda v: without[v, start].sum())
        return [Segment(step, g, h) for g, h in pairwise([start, *cuts, end])]

    def between(self, start: int, end: int) -> list[Segment]:
        """The segments from one of the link's cycles to another."""
        if self.approach == "joint" or start == end:
            return self.within(0, start, end)
        if self.approach == "joint_restricted":
            return self.within(start - 1, start, 0) + self.within(end - 1, 0, end)
        steps = range(start, end) if start < end else range(start - 1, end - 1, -1)
        forward = bool(self.steps[0].cycles[0] == 0) == (start < end)
        return [Segment(step, 0, 1) if forward else Segment(step, 1, 0) for step in steps]

    def items_of(self, segment: Segment) -> BoolArray:
        """Which of its step's items can move the segment."""
        step, without = self.steps[segment.step], self._connected_without[segment.step]
        cycles = np.arange(len(step.cycles))
        itself = cycles[:, None] == cycles
        inside = [(without[:, g] | itself | (cycles == g)[:, None]).all(axis=0) for g in segment[1:]]
        return np.asarray((step.criterion.present & inside[0] & inside[1]).sum(axis=1) > 1)

    @cached_property
    def paths(self) -> list[list[Segment]]:
        """Each cycle's path from the reference."""
        return [self.between(self.reference, cycle) for cycle in range(self.n_cycles)]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each step's constants lie in `constants`."""
        ends = np.cumsum([0, *(2 * len(step.cycles) for step in self.steps)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def constants(self) -> FloatArray:
        """The linking constants of all steps, end to end."""
        return np.concatenate([step.solution.constants for step in self.steps])

    @cached_property
    def _ends(self) -> IntArray:
        """(4, n_cycles, most segments): where μ and log σ of each segment's start and end lie.

        Shorter paths are padded with segments that lead from a cycle to itself.
        """
        ends = np.zeros((4, self.n_cycles, max(map(len, self.paths))), dtype=np.int64)
        for cycle, path in enumerate(self.paths):
            for k, (step, start, end) in enumerate(path):
                size = len(self.steps[step].cycles)
                ends[:, cycle, k] = self.spans[step].start + np.array([start, size + start, end, size + end])
        return ends

    def factors(self, by_segment: Mapping[Segment, float] | None = None) -> FloatArray:
        """(n_cycles, most segments): a factor for each segment of `paths`, by default 1; 0 for padding."""
        factors = np.zeros(self._ends.shape[1:])
        for cycle, path in enumerate(self.paths):
            factors[cycle, : len(path)] = 1 if by_segment is None else [by_segment[s] for s in path]
        return factors

    def _cumulative(self, constants: FloatArray) -> tuple[FloatArray, FloatArray]:
        """μ and σ at the end of each segment, as (..., n_cycles, most segments)."""
        mu_from, scale_from, mu_to, scale_to = (constants[..., index] for index in self._ends)
        log_sigma = np.cumsum(scale_to - scale_from, axis=-1)
        return np.cumsum(np.exp(log_sigma - scale_to) * (mu_to - mu_from), axis=-1), np.exp(log_sigma)

    def compose(self, constants: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each cycle's μ and σ on the reference's scale."""
        mu, sigma = self._cumulative(constants)
        return mu[:, -1], sigma[:, -1]

    def changes(self, constants: FloatArray, factors: FloatArray) -> FloatArray:
        """(n_rows, 2 n_cycles): the change of μ and σ under each row, each segment's share times its factor.

        The segments take their new values one by one, so their shares add up to the whole change exactly.
        """
        (mu, sigma), (new_mu, new_sigma) = self._cumulative(self.constants), self._cumulative(constants)
        ratio = new_sigma / sigma
        changes = (new_mu + ratio * (mu[:, -1:] - mu) - mu[:, -1:], (ratio - 1) * sigma[:, -1:])
        return np.hstack([(np.diff(change, axis=-1, prepend=0) * factors).sum(axis=-1) for change in changes])

    def jacobians(self, constants: FloatArray, factors: FloatArray) -> FloatArray:
        """(n_rows, 2 n_cycles, n_constants): the derivative of `changes` at each row."""
        (mu, sigma), n = self._cumulative(constants), self.n_cycles
        unit = sigma * np.exp(-constants[:, self._ends[3]]) * factors
        later_shift = (mu[:, :, -1:] - mu) * factors
        shift = np.diff(mu, axis=-1, prepend=0) * factors
        by_end = (-unit, -later_shift - shift, unit, later_shift)
        jacobians = np.zeros((len(constants), 2 * n, constants.shape[1]))
        cycles, by_scale = np.arange(n), sigma[:, :, -1:] * factors
        for k in range(factors.shape[1]):
            for index, derivative in zip(self._ends[:, :, k], by_end, strict=True):
                jacobians[:, cycles, index] += derivative[:, :, k]
            jacobians[:, n + cycles, self._ends[1, :, k]] -= by_scale[:, :, k]
            jacobians[:, n + cycles, self._ends[3, :, k]] += by_scale[:, :, k]
        return jacobians

    def jacobian(self, factors: FloatArray) -> FloatArray:
        """(2 n_cycles, n_constants): that derivative at the link itself."""
        return np.asarray(self.jacobians(self.constants[None], factors)[0])
