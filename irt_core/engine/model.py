"""Cycles whose parameters are a linear function of the free ones: params = fixed + design @ x.

Every calibration strategy is a choice of that function.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.engine import bands, kernels
from irt_core.engine.constraints import Constraints, CycleItem, design_matrix
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.information import missing_information
from irt_core.engine.likelihood import likelihood
from irt_core.engine.parameterization import intercepts, n_params


class Culprit(NamedTuple):
    """What a fit fails over."""

    cycle: str
    item: str | None  # None for the cycle's mean or SD

    def __str__(self) -> str:
        return f"the scale of {self.cycle}" if self.item is None else f"item {self.item} in {self.cycle}"


class FitFailure(IrtError):
    """A fit that does not converge, or whose information is singular."""

    def __init__(self, message: str, culprit: Culprit | None = None) -> None:
        super().__init__(message)
        self.culprit = culprit


class Point(NamedTuple):
    """The objective and its derivatives at the free parameters x."""

    x: FloatArray
    params: FloatArray
    value: float  # the log-likelihood plus the log priors
    gradient: FloatArray  # in x
    log_likelihoods: FloatArray  # (n_cycles,)
    params_gradient: FloatArray
    band: FloatArray  # the complete-data information of `params`; see `kernels.add_derivatives`


@dataclass(frozen=True, eq=False)
class Model:
    cycles: tuple[CycleData, ...]
    constraints: Constraints
    starts: IntArray  # (n_cycles + 1,): where each cycle begins in `params`
    fixed: FloatArray  # (n_params,)
    design: sparse.csr_array  # (n_params, n_free)
    carries_prior: BoolArray  # (n_params,): see `kernels.add_priors`
    priors: kernels.GuessingPriors
    offsets: Mapping[CycleItem, int]  # where each offset g is in x

    def part(self, cycle: int) -> slice:
        """A cycle's part of `params`."""
        return slice(self.starts[cycle], self.starts[cycle + 1])

    def item_positions(self, cell: CycleItem) -> IntArray:
        """Where an item's slope, intercepts and guessing are in `params`."""
        data = self.cycles[cell[0]]
        i = data.items.index(cell[1])
        return np.arange(data.layout.first[i], data.layout.first[i + 1]) + self.starts[cell[0]]

    @cached_property
    def tied(self) -> dict[str, list[int]]:
        """For each item, the cycles that share its parameters."""
        tied = dict[str, list[int]]()
        for c, data in enumerate(self.cycles):
            for item, steps in zip(data.items, data.layout.steps, strict=True):
                if steps and (c, item) not in self.constraints.unique:
                    tied.setdefault(item, []).append(c)
        return tied

    def most_moved(self, direction: FloatArray) -> Culprit:
        """The item or scale that moves most in a direction of x."""
        position = int(np.nan_to_num(np.abs(self.design @ direction), nan=np.inf).argmax())
        c = int(np.searchsorted(self.starts, position, side="right")) - 1
        data = self.cycles[c]
        i = int(np.searchsorted(data.layout.first, position - self.starts[c], side="right")) - 1
        return Culprit(data.name, data.items[i] if i < len(data.items) else None)

    def evaluate(self, x: FloatArray, *, observed: bool = False) -> Point:
        """One E-step. The complete-data information is the expected one, unless `observed` is set."""
        params = self.fixed + self.design @ x
        gradient, band = np.zeros(len(params)), np.zeros((len(params), self._bandwidth))
        log_likelihoods, value = np.empty(len(self.cycles)), 0.0
        for c, data in enumerate(self.cycles):
            part = self.part(c)
            outputs = (gradient[part], band[part])
            log_likelihoods[c] = likelihood(data, params[part], observed, *outputs)
            value += log_likelihoods[c] + kernels.add_priors(
                data.layout, params[part], self.carries_prior[part], self.priors, *outputs
            )
        return Point(x, params, value, self._transposed @ gradient, log_likelihoods, gradient, band)

    def hessians(self, x: FloatArray) -> tuple[FloatArray, ...]:
        """Each cycle's observed information in its `params`, priors included (Louis, 1982)."""
        point = self.evaluate(x, observed=True)
        return tuple(
            bands.dense(point.band[self.part(c)]) - missing_information(data, point.params[self.part(c)])
            for c, data in enumerate(self.cycles)
        )

    def times(self, hessians: Sequence[FloatArray], columns: FloatArray | sparse.csr_array) -> FloatArray:
        """The block-diagonal information of `params`, times (n_params, k) columns."""
        return np.vstack([hessian @ columns[self.part(c)] for c, hessian in enumerate(hessians)])

    def information(self, hessians: Sequence[FloatArray]) -> FloatArray:
        """The observed information of x."""
        information = np.zeros((self.design.shape[1],) * 2)
        for c, hessian in enumerate(hessians):
            design = self.design[self.part(c)]
            free = np.unique(design.indices)
            design = design[:, free]
            information[np.ix_(free, free)] += design.T @ (hessian @ design)
        return information

    def nearest(self, params: FloatArray) -> FloatArray:
        """The x that comes closest to `params`, by least squares."""
        return self._project(params - self.fixed)

    def preconditioner(self, point: Point) -> Callable[[FloatArray], FloatArray]:
        """Approximate the inverse information by one step of parameter-expanded EM.

        Plain EM is slow in just the directions that move or rescale θ against a pinned distribution.
        """
        factor = bands.factor(point.band, self.design)
        slow = []
        for source, factors, constants, pinned in self._scale_directions:
            change = factors * point.params[source] + constants
            slow.append(self._project(change) / np.sqrt(point.band[pinned, 0]))
        directions = np.array(slow).reshape(len(slow), len(point.x))
        return lambda gradient: bands.solve(factor, gradient) + directions @ gradient @ directions

    def extended(self, columns: sparse.csr_array) -> "Model":
        """The model with further columns in its design. Their free parameters follow the others."""
        return replace(self, design=sparse.csr_array(sparse.hstack([self.design, columns])))

    @cached_property
    def _scale_directions(self) -> list[tuple[IntArray, FloatArray, FloatArray, int]]:
        """For each pinned mean or SD: how `params` moves with it, as factors * params[source] + constants."""
        constraints, n = self.constraints, len(self.fixed)
        if constraints.fixed:
            return []
        slope_of, score, is_slope = np.arange(n), np.zeros(n), np.zeros(n)
        for start, data in zip(self.starts, self.cycles, strict=False):
            item, step, position = intercepts(data.layout)
            slope_of[start + position], score[start + position] = start + data.layout.first[item], step
            is_slope[start + data.layout.first[item]] = 1
        is_mean, is_sd = np.zeros(n), np.zeros(n)
        is_mean[self.starts[1:] - 2] = is_sd[self.starts[1:] - 1] = 1
        directions = []
        for c in constraints.pinned_means:
            # Where several means are pinned, each moves its own cycle alone.
            moves = np.full(n, len(constraints.pinned_means) == 1)
            moves[self.part(c)] = True
            directions.append((slope_of, score * moves, is_mean * moves, self.starts[c + 1] - 2))
        if not constraints.unit_slopes:
            directions += [
                (np.arange(n), is_mean - is_slope, is_sd, self.starts[c + 1] - 1)
                for c in constraints.pinned_sds
            ]
        return directions

    def _project(self, change: FloatArray) -> FloatArray:
        return bands.solve(self._projector, self._transposed @ change)

    @cached_property
    def _projector(self) -> FloatArray:
        return bands.factor(np.ones((len(self.fixed), 1)), self.design)

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.design.T

    @cached_property
    def _bandwidth(self) -> int:
        return max(int(data.layout.steps.max()) for data in self.cycles) + 2


def build_model(
    cycles: Sequence[CycleData], constraints: Constraints, params: FloatArray, priors: kernels.GuessingPriors
) -> Model:
    """`params` gives the values of whatever the constraints do not leave free."""
    starts = np.cumsum([0, *(n_params(data.layout) for data in cycles)])
    design, carries_prior, offsets = design_matrix(cycles, constraints, starts)
    fixed = np.where(np.diff(design.indptr) > 0, 0.0, params)
    return Model(tuple(cycles), constraints, starts, fixed, design, carries_prior, priors, offsets)
