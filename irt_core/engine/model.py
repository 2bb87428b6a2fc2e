"""A model is groups whose params are a linear function of free parameters: params = fixed + design @ x.

Every calibration strategy is a choice of that function, and perhaps a penalty.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.engine import bands, kernels
from irt_core.engine.constraints import Constraints, CycleItem, design_of
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.information import missing_information
from irt_core.engine.parameterization import intercepts, n_params

# Takes x. Returns what it subtracts from the objective, its gradient, and a curvature (never negative)
# for each parameter.
Penalty = Callable[[FloatArray], tuple[float, FloatArray, FloatArray]]


class Point(NamedTuple):
    x: FloatArray
    params: FloatArray
    value: float  # the objective: log-likelihood, priors and penalty
    gradient: FloatArray  # in x
    log_likelihoods: FloatArray  # (n_groups,)
    params_gradient: FloatArray
    band: FloatArray  # the params' information if θ were seen; see `kernels.likelihood`
    curvature: FloatArray | float  # the penalty's


@dataclass(frozen=True, eq=False)
class Model:
    cycles: tuple[CycleData, ...]
    constraints: Constraints
    starts: IntArray  # (n_groups + 1,): where each group's params begin
    fixed: FloatArray  # (n_params,)
    design: sparse.csr_array  # (n_params, n_parameters)
    owns: BoolArray  # (n_params,): the first position of each parameter
    priors: FloatArray  # see `kernels.add_priors`
    offsets: Mapping[CycleItem, int]  # where each g is in x
    penalty: Penalty | None = None

    def part(self, group: int) -> slice:
        return slice(self.starts[group], self.starts[group + 1])

    def item_positions(self, cell: CycleItem) -> IntArray:
        group = self.cycles[cell[0]]
        i = group.items.index(cell[1])
        return np.arange(group.layout.first[i], group.layout.first[i + 1]) + self.starts[cell[0]]

    @cached_property
    def tied(self) -> dict[str, list[int]]:
        """For each item, the groups that share its parameters."""
        tied = dict[str, list[int]]()
        for g, group in enumerate(self.cycles):
            for item, steps in zip(group.items, group.layout.steps, strict=True):
                if steps and (g, item) not in self.constraints.unique:
                    tied.setdefault(item, []).append(g)
        return tied

    def describe(self, direction: FloatArray) -> str:
        """Name what moves most in a direction of x."""
        position = int(np.nan_to_num(np.abs(self.design @ direction), nan=np.inf).argmax())
        g = int(np.searchsorted(self.starts, position, side="right")) - 1
        group = self.cycles[g]
        i = int(np.searchsorted(group.layout.first, position - self.starts[g], side="right")) - 1
        return (
            f"item {group.items[i]} in {group.name}" if i < len(group.items) else f"the scale of {group.name}"
        )

    def evaluate(self, x: FloatArray, *, observed: bool = False) -> Point:
        params = self.fixed + self.design @ x
        gradient, band = np.zeros(len(params)), np.zeros((len(params), self._widest))
        log_likelihoods, value = np.empty(len(self.cycles)), 0.0
        for g, group in enumerate(self.cycles):
            part = self.part(g)
            own, derivatives = params[part], (gradient[part], band[part])
            log_likelihoods[g] = kernels.likelihood(
                group.patterns,
                group.weights,
                group.counts,
                group.layout,
                group.nodes,
                own,
                observed,
                *derivatives,
            )
            value += log_likelihoods[g] + kernels.add_priors(
                group.layout, own, self.owns[part], self.priors, *derivatives
            )
        cost, pull, curvature = self.penalty(x) if self.penalty else (0.0, 0.0, 0.0)
        return Point(
            x,
            params,
            value - cost,
            self._transposed @ gradient - pull,
            log_likelihoods,
            gradient,
            band,
            curvature,
        )

    def hessians(self, x: FloatArray) -> tuple[FloatArray, ...]:
        """Each group's observed information in its params, priors included."""
        point = self.evaluate(x, observed=True)
        return tuple(
            bands.dense(point.band[self.part(g)]) - missing_information(group, point.params[self.part(g)])
            for g, group in enumerate(self.cycles)
        )

    def times(self, hessians: Sequence[FloatArray], columns: FloatArray | sparse.csr_array) -> FloatArray:
        """The block-diagonal information of the params, times (n_params, k) columns."""
        return np.vstack([hessian @ columns[self.part(g)] for g, hessian in enumerate(hessians)])

    def information(self, hessians: Sequence[FloatArray]) -> FloatArray:
        """The observed information of x, without the penalty."""
        return np.asarray(self._transposed @ self.times(hessians, self.design))

    def nearest(self, params: FloatArray) -> FloatArray:
        """The x whose params are closest to the given ones."""
        return self._project(params - self.fixed)

    def preconditioner(self, point: Point) -> Callable[[FloatArray], FloatArray]:
        """A cheap stand-in for the inverse information: one step of parameter-expanded EM.

        Plain EM is slow in just the directions that shift or stretch θ against a pinned distribution.
        """
        factor = self._factor(point.band, point.curvature)
        slow = []
        for source, factors, constants, pinned in self._scale_directions:
            change = factors * point.params[source] + constants
            slow.append(self._project(change) / np.sqrt(point.band[pinned, 0]))
        directions = np.array(slow).reshape(len(slow), len(point.x))
        return lambda gradient: bands.solve(factor, gradient) + directions @ gradient @ directions

    @cached_property
    def _scale_directions(self) -> list[tuple[IntArray, FloatArray, FloatArray, int]]:
        """How the params move, factors * params[source] + constants, for each pinned mean or SD."""
        rules, n = self.constraints, len(self.fixed)
        if rules.fixed:
            return []
        slope_of, score, is_slope = np.arange(n), np.zeros(n), np.zeros(n)
        for start, group in zip(self.starts, self.cycles, strict=False):
            item, step, position = intercepts(group.layout)
            slope_of[start + position], score[start + position] = start + group.layout.first[item], step
            is_slope[start + group.layout.first[item]] = 1
        is_mean, is_sd = np.zeros(n), np.zeros(n)
        is_mean[self.starts[1:] - 2] = is_sd[self.starts[1:] - 1] = 1
        directions = []
        for g in rules.pinned_means:
            # Where several means are pinned, each group's location is its own.
            moves = np.full(n, len(rules.pinned_means) == 1)
            moves[self.part(g)] = True
            directions.append((slope_of, score * moves, is_mean * moves, self.starts[g + 1] - 2))
        for g in () if rules.unit_slopes else rules.pinned_sds:
            directions.append((np.arange(n), is_mean - is_slope, is_sd, self.starts[g + 1] - 1))
        return directions

    def _project(self, change: FloatArray) -> FloatArray:
        return bands.solve(self._projector, self._transposed @ change)

    @cached_property
    def _projector(self) -> FloatArray:
        return self._factor(np.ones((len(self.fixed), 1)), 0.0)

    def _factor(self, band: FloatArray, curvature: FloatArray | float) -> FloatArray:
        design = self.design
        diagonal = np.zeros(design.shape[1]) + curvature
        return bands.factor(band, design.indptr, design.indices, design.data, diagonal)

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.design.T

    @cached_property
    def _widest(self) -> int:
        return max(int(group.layout.steps.max()) for group in self.cycles) + 2

    def extended(self, columns: sparse.csr_array) -> "Model":
        """The model with further free directions in the params. Their parameters follow the others."""
        return replace(self, design=sparse.csr_array(sparse.hstack([self.design, columns])))


def build_model(
    groups: Sequence[CycleData], constraints: Constraints, params: FloatArray, priors: FloatArray
) -> Model:
    """`params` gives the values of whatever the constraints do not leave free."""
    starts = np.cumsum([0, *(n_params(group.layout) for group in groups)])
    design, owns, offsets = design_of(groups, constraints, starts)
    fixed = np.where(np.diff(design.indptr) > 0, 0.0, params)
    return Model(tuple(groups), constraints, starts, fixed, design, owns, priors, offsets)
