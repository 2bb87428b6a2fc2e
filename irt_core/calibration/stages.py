"""A strategy is a sequence of stages: fits, each of which may hold slots at an earlier stage's values.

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
from irt_core._base.errors import IrtError
from irt_core._base.threads import unlocked_property
from irt_core.calibration.prepare import Cycle, fit_weights
from irt_core.data.parameters import ItemParameters
from irt_core.engine.group import Group
from irt_core.engine.model import Model
from irt_core.engine.optimize import Solution, maximise
from irt_core.engine.slots import to_parameters

REFIT_TOLERANCE = 1e-5
# For each stage concerned, (n_outputs, the stage's slots).
ByStage = dict[int, FloatArray]


class Place(NamedTuple):
    stage: int
    group: int  # within the stage


class Feed(NamedTuple):
    stage: int
    sources: IntArray  # slots of that stage
    targets: IntArray


class Curvature(NamedTuple):
    model: Model
    hessians: tuple[FloatArray, ...]  # of each group's slots
    inverse: FloatArray  # of the information of the model's parameters

    def released(self, columns: sparse.csr_array) -> "Curvature":
        """The same with further free directions in the slots, by bordering the inverse."""
        product = self.model.times(self.hessians, columns.toarray())
        border = self.model.design.T @ product
        pulled = self.inverse @ border
        corner = np.linalg.pinv(columns.T @ product - border.T @ pulled, hermitian=True)
        side = -pulled @ corner
        inverse = np.block([[self.inverse - side @ pulled.T, side], [side.T, corner]])
        return Curvature(self.model.extended(columns), self.hessians, inverse)


@dataclass(frozen=True, eq=False)
class Selection:
    """A penalised fit. Its stage's solution is the plain fit of the offsets that it kept."""

    slots: FloatArray
    log_likelihoods: FloatArray
    n_parameters: float
    offsets: Mapping[tuple[int, str], float]
    tuning: Mapping[str, float]  # the chosen eps, or lam and scad_a
    path: pl.DataFrame  # one row for each candidate


@dataclass(frozen=True, eq=False)
class Stage:
    cycles: tuple[int, ...]  # whose data its groups hold
    solution: Solution
    feeds: tuple[Feed, ...] = ()
    reporting: bool = False  # fits a population under the scores and weights for reporting
    selection: Selection | None = None

    @property
    def model(self) -> Model:
        return self.solution.model

    @property
    def slots(self) -> FloatArray:
        """The estimate."""
        return self.selection.slots if self.selection else self.solution.point.slots

    @unlocked_property
    def curvature(self) -> Curvature:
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
            raise IrtError(
                f"The data do not determine {model.describe(flat)}, so the fit has no standard errors. "
                "Leave the item out, or choose a simpler model."
            )
        return Curvature(model, hessians, linalg.cho_solve(factor, np.diag(scale)) * scale[:, None])


@dataclass(frozen=True, eq=False)
class Fitted:
    cycles: tuple[Cycle, ...]
    stages: tuple[Stage, ...]
    homes: tuple[Place, ...]  # where each cycle's reported item parameters are
    populations: tuple[Place, ...]  # where its reported mean and SD are, on the same scale
    # Whether each home stage is a window with a scale of its own, which its first group ties to the rest.
    windows: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(cycle.name for cycle in self.cycles)

    @property
    def slots(self) -> list[FloatArray]:
        return [stage.slots for stage in self.stages]

    def group(self, place: Place) -> Group:
        return self.stages[place.stage].model.groups[place.group]

    def part(self, place: Place) -> slice:
        return self.stages[place.stage].model.part(place.group)

    def moments(self, places: Sequence[Place], slots: Sequence[FloatArray]) -> FloatArray:
        """(2, n_places): means and SDs."""
        mean, log_sd = np.array([slots[place.stage][self.part(place)][-2:] for place in places]).T
        return np.array([mean, np.exp(log_sd)])

    @cached_property
    def columns(self) -> tuple[tuple[str, ...], list[IntArray]]:
        """All items, and where each cycle's items are among them."""
        place: dict[str, int] = {}
        columns = [np.array([place.setdefault(i, len(place)) for i in c.group.items]) for c in self.cycles]
        return tuple(place), columns

    def parameters(self, slots: Sequence[FloatArray]) -> ItemParameters:
        items, columns = self.columns
        widest = max(int(self.group(home).layout.steps.max()) for home in self.homes)
        values = np.full((len(self.cycles), len(items), 3 + widest), np.nan)
        values[..., 2] = 0.0
        for g, home in enumerate(self.homes):
            own = to_parameters(self.group(home).layout, slots[home.stage][self.part(home)])
            values[g, columns[g], : own.shape[1]] = own
        return ItemParameters.from_stacked(self.names, items, values)


def sensitivities(fitted: Fitted, gradients: ByStage) -> ByStage:
    """From outputs' gradients in the slots to their response to a change in the likelihoods' gradients."""
    pending, response = dict(gradients), {}
    for s in reversed(range(len(fitted.stages))):
        if s not in pending:
            continue
        stage = fitted.stages[s]
        model, hessians, inverse = stage.curvature
        response[s] = pending[s] @ model.design @ inverse @ model.design.T
        if stage.feeds:
            # A fed slot acts directly, and through the parameters that adjust to it.
            total = pending[s] - model.times(hessians, response[s].T).T
            for feed in stage.feeds:
                back = np.zeros((len(total), len(fitted.stages[feed.stage].slots)))
                back[:, feed.sources] = total[:, feed.targets]
                pending[feed.stage] = pending.get(feed.stage, 0) + back
    return response


def refit(
    fitted: Fitted,
    weights: Mapping[int, FloatArray] | None = None,
    released: Mapping[int, Curvature] | None = None,
) -> list[Solution]:
    """Repeat the stages that other weights for some cycles, or released slots, can move."""
    weights, released, solutions = weights or {}, released or {}, list[Solution]()
    for s, stage in enumerate(fitted.stages):
        fed = any(solutions[feed.stage] is not fitted.stages[feed.stage].solution for feed in stage.feeds)
        if not (fed or s in released or weights.keys() & stage.cycles):
            solutions.append(stage.solution)
            continue
        model, _, inverse = released.get(s) or stage.curvature
        groups, fixed = list(model.groups), model.fixed.copy()
        for g, c in enumerate(stage.cycles):
            if c in weights:
                cycle, rows = fitted.cycles[c], groups[g].patterns.rows
                groups[g] = groups[g].weighted(
                    fit_weights(cycle.sample, cycle.options, rows, weights[c], not stage.reporting)
                )
        for feed in stage.feeds:
            fixed[feed.targets] = solutions[feed.stage].point.slots[feed.sources]
        x = np.zeros(len(inverse))
        x[: len(stage.solution.point.x)] = stage.solution.point.x
        model = replace(model, groups=tuple(groups), fixed=fixed)
        solutions.append(maximise(model, x, inverse=inverse, tolerance=REFIT_TOLERANCE))
    return solutions
