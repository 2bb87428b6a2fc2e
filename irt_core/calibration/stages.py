"""A strategy is a sequence of stages: fits, which may hold parameters at an earlier stage's values.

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
    """One cycle in one stage."""

    stage: int
    member: int  # the position among the stage's cycles


class HeldParams(NamedTuple):
    """Parameters that a stage holds at the estimates of an earlier `stage`."""

    stage: int
    sources: IntArray  # positions in that stage's `params`
    targets: IntArray  # and in the holding stage's


class Information(NamedTuple):
    """The observed information of a model at its maximum."""

    model: Model
    hessians: tuple[FloatArray, ...]  # of each cycle's `params`
    inverse: FloatArray  # of the information of the free parameters

    def released(self, columns: sparse.csr_array) -> "Information":
        """The information with further columns in the design, by the inverse of a partitioned matrix."""
        product = self.model.times(self.hessians, columns.toarray())
        border = self.model.design.T @ product
        regression = self.inverse @ border
        corner = np.linalg.pinv(columns.T @ product - border.T @ regression, hermitian=True)
        side = -regression @ corner
        inverse = np.block([[self.inverse - side @ regression.T, side], [side.T, corner]])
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
    """One maximised likelihood."""

    cycles: tuple[int, ...]  # the positions in `Fitted.cycles` of those that it fits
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

    def refitted(self, solution: Solution) -> "Stage":
        """The stage at another solution, for `sensitivities` and the sandwich alone.

        Those need no derivatives of the items that a bank holds, which saves most of their time.
        """
        model = solution.model
        varies = np.diff(model.design.indptr) > 0
        for held in self.held_from:
            varies[held.targets] = True
        n_before = np.concatenate([[0], np.cumsum(varies)])
        cycles = tuple(
            replace(data, wanted=np.diff(n_before[start + data.layout.first]) > 0)
            for start, data in zip(model.starts, model.cycles, strict=False)
        )
        return replace(self, solution=replace(solution, model=replace(model, cycles=cycles)), selection=None)

    @unlocked_property
    def curvature(self) -> Information:
        """The observed information. It refuses a fit that the data do not determine."""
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
    """The stages of a strategy, and where each cycle's results are among them."""

    cycles: tuple[PreparedCycle, ...]
    stages: tuple[Stage, ...]
    item_places: tuple[Place, ...]  # where each cycle's reported item parameters are
    population_places: tuple[Place, ...]  # where its reported mean and SD are, on the same scale
    # Whether each cycle's stage is a window with a scale of its own, tied to the rest by its first cycle.
    windows: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(cycle.name for cycle in self.cycles)

    @property
    def params(self) -> list[FloatArray]:
        return [stage.params for stage in self.stages]

    def data(self, place: Place) -> CycleData:
        return self.stages[place.stage].model.cycles[place.member]

    def part(self, place: Place) -> slice:
        return self.stages[place.stage].model.part(place.member)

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
        """Each cycle's item parameters, given the `params` of every stage."""
        items, columns = self.columns
        widest = max(int(self.data(place).layout.steps.max()) for place in self.item_places)
        values = np.full((len(self.cycles), len(items), 3 + widest), np.nan)
        values[..., 2] = 0.0
        for g, place in enumerate(self.item_places):
            stacked = to_parameters(self.data(place).layout, params[place.stage][self.part(place)])
            values[g, columns[g], : stacked.shape[1]] = stacked
        return ItemParameters.from_stacked(self.names, items, values)


def sensitivities(fitted: Fitted, gradients: ByStage) -> ByStage:
    """Delta method: J·H⁻¹ for each stage, passing through the parameters that later stages hold.

    `gradients` are the J of some outputs in `params`. The result times a score vector is their change.
    """
    pending, influence = dict(gradients), {}
    for s in reversed(range(len(fitted.stages))):
        if s not in pending:
            continue
        stage = fitted.stages[s]
        model, hessians, inverse = stage.curvature
        influence[s] = pending[s] @ model.design @ inverse @ model.design.T
        if stage.held_from:
            # A held parameter acts directly, and through the parameters that adjust to it.
            total = pending[s] - model.times(hessians, influence[s].T).T
            for held in stage.held_from:
                back = np.zeros((len(total), len(fitted.stages[held.stage].params)))
                back[:, held.sources] = total[:, held.targets]
                pending[held.stage] = pending.get(held.stage, 0) + back
    return influence


def refit(
    fitted: Fitted,
    weights: Mapping[int, FloatArray] | None = None,
    released: Mapping[int, Information] | None = None,
) -> list[Solution]:
    """Repeat the stages that other weights for some cycles, or released parameters, can move."""
    weights, released, solutions = weights or {}, released or {}, list[Solution]()
    for s, stage in enumerate(fitted.stages):
        moved = any(
            solutions[held.stage] is not fitted.stages[held.stage].solution for held in stage.held_from
        )
        if not (moved or s in released or weights.keys() & stage.cycles):
            solutions.append(stage.solution)
            continue
        model, _, inverse = released.get(s) or stage.curvature
        samples, fixed = list(model.cycles), model.fixed.copy()
        for g, c in enumerate(stage.cycles):
            if c in weights:
                cycle, rows = fitted.cycles[c], samples[g].patterns.rows
                samples[g] = samples[g].weighted(
                    fit_weights(cycle.sample, cycle.options, rows, weights[c], not stage.reporting)
                )
        for held in stage.held_from:
            fixed[held.targets] = solutions[held.stage].point.params[held.sources]
        x = np.zeros(len(inverse))
        x[: len(stage.solution.point.x)] = stage.solution.point.x
        model = replace(model, cycles=tuple(samples), fixed=fixed)
        solutions.append(maximise(model, x, inverse=inverse, tolerance=REFIT_TOLERANCE))
    return solutions
