"""A strategy is a sequence of stages: fits, each of which may hold params at an earlier stage's values.

Errors are written once against that form. `sensitivities` linearises it, and `refit` repeats it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import linalg, sparse

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.threads import unlocked_property
from irt_core.calibration.prepare import PreparedCycle, fit_weights
from irt_core.data.parameters import ItemParameters
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.model import FitFailure, Model
from irt_core.engine.optimize import Solution, maximise
from irt_core.engine.parameterization import to_parameters

REFIT_TOLERANCE = 1e-5
# For each stage concerned, (n_outputs, the stage's params).
ByStage = dict[int, FloatArray]


class Place(NamedTuple):
    stage: int
    group: int  # within the stage


class HeldParams(NamedTuple):
    stage: int
    sources: IntArray  # params of that stage
    targets: IntArray


class Information(NamedTuple):
    model: Model
    hessians: tuple[FloatArray, ...]  # of each group's params
    inverse: FloatArray  # of the information of the model's parameters

    def released(self, columns: sparse.csr_array) -> "Information":
        """The same with further free directions in the params, by bordering the inverse."""
        product = self.model.times(self.hessians, columns.toarray())
        border = self.model.design.T @ product
        pulled = self.inverse @ border
        corner = np.linalg.pinv(columns.T @ product - border.T @ pulled, hermitian=True)
        side = -pulled @ corner
        inverse = np.block([[self.inverse - side @ pulled.T, side], [side.T, corner]])
        return Information(self.model.extended(columns), self.hessians, inverse)


@dataclass(frozen=True, eq=False)
class Selection:
    """A penalised fit. Its stage's solution is the plain fit of the offsets that it kept."""

    params: FloatArray
    log_likelihoods: FloatArray
    n_parameters: float
    offsets: Mapping[tuple[int, str], float]
    tuning: Mapping[str, float]  # the chosen eps, or lam and scad_a
    path: pl.DataFrame  # one row for each candidate


@dataclass(frozen=True, eq=False)
class Stage:
    cycles: tuple[int, ...]  # whose data its groups hold
    solution: Solution
    held_from: tuple[HeldParams, ...] = ()
    reporting: bool = False  # fits a population under the scores and weights for reporting
    selection: Selection | None = None

    @property
    def model(self) -> Model:
        return self.solution.model

    @property
    def params(self) -> FloatArray:
        """The estimate."""
        return self.selection.params if self.selection else self.solution.point.params

    @unlocked_property
    def curvature(self) -> Information:
        model = self.model
        hessians = model.hessians(self.solution.point.x)
        information = model.information(hessians)
        scale = np.abs(np.diag(information)) ** -0.5
        scaled = information * scale * scale[:, None]
        try:
            factor = linalg.cho_factor(scaled)
            determined = np.diag(factor[0]).min() > 1e-4
        except (linalg.LinAlgError, ValueError):
            determined = False
        if not determined:
            flat = np.linalg.eigh(np.nan_to_num(scaled))[1][:, 0]
            culprit = model.most_moved(flat)
            raise FitFailure(
                f"The data do not determine {culprit}, so the fit has no standard errors. "
                "Leave the item out, or choose a simpler model.",
                culprit,
            )
        return Information(model, hessians, linalg.cho_solve(factor, np.diag(scale)) * scale[:, None])


@dataclass(frozen=True, eq=False)
class Fitted:
    cycles: tuple[PreparedCycle, ...]
    stages: tuple[Stage, ...]
    item_places: tuple[Place, ...]  # where each cycle's reported item parameters are
    population_places: tuple[Place, ...]  # where its reported mean and SD are, on the same scale
    # Whether each cycle's stage is a window with a scale of its own, which its first group ties to the rest.
    windows: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(cycle.name for cycle in self.cycles)

    @property
    def params(self) -> list[FloatArray]:
        return [stage.params for stage in self.stages]

    def data(self, place: Place) -> CycleData:
        return self.stages[place.stage].model.cycles[place.group]

    def part(self, place: Place) -> slice:
        return self.stages[place.stage].model.part(place.group)

    def moments(self, places: Sequence[Place], params: Sequence[FloatArray]) -> FloatArray:
        """(2, n_places): means and SDs."""
        mean, log_sd = np.array([params[place.stage][self.part(place)][-2:] for place in places]).T
        return np.array([mean, np.exp(log_sd)])

    @cached_property
    def columns(self) -> tuple[tuple[str, ...], list[IntArray]]:
        """All items, and where each cycle's items are among them."""
        place: dict[str, int] = {}
        columns = [np.array([place.setdefault(i, len(place)) for i in c.data.items]) for c in self.cycles]
        return tuple(place), columns

    def parameters(self, params: Sequence[FloatArray]) -> ItemParameters:
        items, columns = self.columns
        widest = max(int(self.data(item_place).layout.steps.max()) for item_place in self.item_places)
        values = np.full((len(self.cycles), len(items), 3 + widest), np.nan)
        values[..., 2] = 0.0
        for g, item_place in enumerate(self.item_places):
            own = to_parameters(self.data(item_place).layout, params[item_place.stage][self.part(item_place)])
            values[g, columns[g], : own.shape[1]] = own
        return ItemParameters.from_stacked(self.names, items, values)


def sensitivities(fitted: Fitted, gradients: ByStage) -> ByStage:
    """From outputs' gradients in the params to their response to a change in the likelihoods' gradients."""
    pending, response = dict(gradients), {}
    for s in reversed(range(len(fitted.stages))):
        if s not in pending:
            continue
        stage = fitted.stages[s]
        model, hessians, inverse = stage.curvature
        response[s] = pending[s] @ model.design @ inverse @ model.design.T
        if stage.held_from:
            # A fed position acts directly, and through the parameters that adjust to it.
            total = pending[s] - model.times(hessians, response[s].T).T
            for held_params in stage.held_from:
                back = np.zeros((len(total), len(fitted.stages[held_params.stage].params)))
                back[:, held_params.sources] = total[:, held_params.targets]
                pending[held_params.stage] = pending.get(held_params.stage, 0) + back
    return response


def refit(
    fitted: Fitted,
    weights: Mapping[int, FloatArray] | None = None,
    released: Mapping[int, Information] | None = None,
) -> list[Solution]:
    """Repeat the stages that other weights for some cycles, or released params, can move."""
    weights, released, solutions = weights or {}, released or {}, list[Solution]()
    for s, stage in enumerate(fitted.stages):
        fed = any(
            solutions[held_params.stage] is not fitted.stages[held_params.stage].solution
            for held_params in stage.held_from
        )
        if not (fed or s in released or weights.keys() & stage.cycles):
            solutions.append(stage.solution)
            continue
        model, _, inverse = released.get(s) or stage.curvature
        groups, fixed = list(model.cycles), model.fixed.copy()
        for g, c in enumerate(stage.cycles):
            if c in weights:
                cycle, rows = fitted.cycles[c], groups[g].patterns.rows
                groups[g] = groups[g].weighted(
                    fit_weights(cycle.sample, cycle.options, rows, weights[c], not stage.reporting)
                )
        for held_params in stage.held_from:
            fixed[held_params.targets] = solutions[held_params.stage].point.params[held_params.sources]
        x = np.zeros(len(inverse))
        x[: len(stage.solution.point.x)] = stage.solution.point.x
        model = replace(model, cycles=tuple(groups), fixed=fixed)
        solutions.append(maximise(model, x, inverse=inverse, tolerance=REFIT_TOLERANCE))
    return solutions
