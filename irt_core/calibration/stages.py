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
from irt_core.engine.optimize import Solution, maximise, trusted_length
from irt_core.engine.parameterization import copy_items, rescaled, to_parameters

# A refit stops when its next step is below this size, or this share of its way so far.
# It then takes that step unchecked, which leaves about a tenth of it.
REFIT_TOLERANCE, REFIT_SHARE = 1e-5, 0.004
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
        return ItemParameters.from_stacked(self.names, self.columns[0], self.stacked(params))

    def stacked(self, params: Sequence[FloatArray]) -> FloatArray:
        """The values of `parameters`, as in `ItemParameters.stacked`."""
        items, columns = self.columns
        widest = max(int(self.data(place).layout.steps.max()) for place in self.item_places)
        values = np.full((len(self.cycles), len(items), 3 + widest), np.nan)
        values[..., 2] = 0.0
        for g, place in enumerate(self.item_places):
            stacked = to_parameters(self.data(place).layout, params[place.stage][self.part(place)])
            values[g, columns[g], : stacked.shape[1]] = stacked
        return values


def sensitivities(
    fitted: Fitted, gradients: ByStage, released: Mapping[int, Information] | None = None
) -> ByStage:
    """Delta method: J·H⁻¹ for each stage, passing through the parameters that later stages hold.

    `gradients` are the J of some outputs in `params`. The result times a score vector is their change.
    """
    pending, influence = dict(gradients), {}
    for s in reversed(range(len(fitted.stages))):
        if s not in pending:
            continue
        stage = fitted.stages[s]
        model, hessians, inverse = (released or {}).get(s) or stage.curvature
        influence[s] = pending[s] @ model.design @ inverse @ model.design.T
        if stage.held_from:
            # A held parameter acts directly, and through the parameters that adjust to it.
            total = pending[s] - model.times(hessians, influence[s].T).T
            for held in stage.held_from:
                back = np.zeros((len(total), len(fitted.stages[held.stage].params)))
                back[:, held.sources] = total[:, held.targets]
                pending[held.stage] = pending.get(held.stage, 0) + back
    return influence


class Refit(NamedTuple):
    """A stage's estimate, and its samples, under other weights or with released parameters."""

    params: FloatArray
    cycles: tuple[CycleData, ...]


def refit_stage(
    fitted: Fitted,
    s: int,
    earlier: Sequence[FloatArray],
    weights: Mapping[int, FloatArray],
    released: Information | None = None,
    gradient: FloatArray | None = None,
) -> Refit:
    """Repeat stage s, given the `earlier` stages' params, if they, some cycles' weights or its design differ.

    `released` is an information with further columns in its design, and guides the steps. `gradient` is the
    change that the weights make in the gradient of the stage's params, if that is known.
    """
    stage = fitted.stages[s]
    model, point = stage.model, stage.solution.point
    samples, fixed = list(model.cycles), model.fixed.copy()
    for held in stage.held_from:
        fixed[held.targets] = earlier[held.stage][held.sources]
    if released is None and not weights.keys() & stage.cycles and np.array_equal(fixed, model.fixed):
        return Refit(point.params, model.cycles)
    for g, c in enumerate(stage.cycles):
        if c in weights:
            cycle, rows = fitted.cycles[c], samples[g].patterns.rows
            samples[g] = samples[g].weighted(
                fit_weights(cycle.sample, cycle.options, rows, weights[c], not stage.reporting)
            )
    guide, tolerance = released or stage.curvature, REFIT_TOLERANCE
    x, design = np.zeros(len(guide.inverse)), guide.model.design
    x[: len(point.x)] = point.x
    if gradient is not None or not weights.keys() & stage.cycles:
        # The first step then needs no pass over the persons.
        known = point.params_gradient - model.times(guide.hessians, (fixed - model.fixed)[:, None])[:, 0]
        step = guide.inverse @ (design.T @ (known if gradient is None else known + gradient))
        step *= trusted_length(x, step)
        x, tolerance = x + step, max(tolerance, REFIT_SHARE * abs(step).max())
    model = replace(model, cycles=tuple(samples), fixed=fixed, design=design)
    solution = maximise(model, x, inverse=guide.inverse, tolerance=tolerance, relative=REFIT_SHARE)
    return Refit(solution.point.params + model.design @ solution.step, model.cycles)


def refit(
    fitted: Fitted,
    weights: Mapping[int, FloatArray] | None = None,
    released: Mapping[int, Information] | None = None,
) -> list[Refit]:
    """Repeat the stages that other weights for some cycles, or released parameters, can move."""
    refits = list[Refit]()
    for s in range(len(fitted.stages)):
        earlier = [refit.params for refit in refits]
        refits.append(refit_stage(fitted, s, earlier, weights or {}, (released or {}).get(s)))
    return refits


def without_drift(fitted: Fitted, s: int) -> Stage:
    """Stage s as if its constraints held: each cycle's items at their separate estimates, on its scale.

    Only its derivatives have a meaning. Where an item misfits, those of the stage itself couple the item's
    slope to the cycle's mean, and overstate the noise of freeing that item up to tenfold.
    """
    stage = fitted.stages[s]
    model, point = stage.model, stage.solution.point
    params = point.params.copy()
    for g, c in enumerate(stage.cycles):
        cycle, own = fitted.cycles[c], params[model.part(g)]
        unit = 1.0 if cycle.unit_slopes else np.exp(own[-1] - cycle.params[-1])
        separate = rescaled(cycle.data.layout, cycle.params, own[-2] - unit * cycle.params[-2], unit)
        copy_items(cycle.data.layout, separate, model.cycles[g].layout, own)
    model = replace(model, fixed=model.fixed + params - point.params)
    moved = replace(stage, solution=replace(stage.solution, model=model, point=point._replace(params=params)))
    try:
        moved.curvature  # noqa: B018
    except FitFailure:
        return stage
    return moved
