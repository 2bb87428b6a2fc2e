"""The sampling covariance of anything that is a smooth function of a strategy's stages."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads
from irt_core.calibration.gradients import cluster_squares, gradient_deviations
from irt_core.calibration.stages import ByStage, Fitted, Place
from irt_core.data.parameters import ItemParameters, ParameterLabel
from irt_core.engine.parameterization import parameter_jacobian


def entries_of(parameters: ItemParameters) -> IntArray:
    """(n, 3): the cycle, item and parameter of each entry of a covariance, as indices into `stacked`."""
    listed = ~np.isnan(parameters.stacked) & parameters.present[..., None]
    listed[..., 2] &= parameters.c > 0
    listed[..., 3:] &= (parameters.n_steps > 1)[..., None]
    return np.argwhere(listed)


def labels_of(parameters: ItemParameters, entries: IntArray) -> tuple[ParameterLabel, ...]:
    cycles, items, names = parameters.groups, parameters.items, parameters.names
    return tuple((cycles[g], items[i], names[k]) for g, i, k in entries.tolist())


def entry_gradients(fitted: Fitted, entries: IntArray) -> ByStage:
    """The gradients of the listed item parameters in the stages' `params`."""
    items, columns = fitted.columns
    gradients: ByStage = {}
    for g in np.unique(entries[:, 0]):
        place, rows = fitted.item_places[g], np.flatnonzero(entries[:, 0] == g)
        params, position = fitted.stages[place.stage].params, np.zeros(len(items), int)
        position[columns[g]] = np.arange(len(columns[g]))
        jacobian = parameter_jacobian(fitted.data(place).layout, params[fitted.part(place)])
        gradient = gradients.setdefault(place.stage, np.zeros((len(entries), len(params))))
        gradient[rows, fitted.part(place)] = jacobian[position[entries[rows, 1]], entries[rows, 2]]
    return gradients


def moment_gradients(fitted: Fitted, places: Sequence[Place]) -> ByStage:
    """The gradients of the places' means, then of their SDs."""
    gradients: ByStage = {}
    for k, place in enumerate(places):
        params, end = fitted.stages[place.stage].params, fitted.part(place).stop
        gradient = gradients.setdefault(place.stage, np.zeros((2 * len(places), len(params))))
        gradient[k, end - 2], gradient[len(places) + k, end - 1] = 1.0, np.exp(params[end - 1])
    return gradients


def stack(first: ByStage, second: ByStage) -> ByStage:
    """The outputs of `first`, then those of `second`."""
    rows = [len(next(iter(part.values()))) for part in (first, second)]
    return {
        s: np.vstack(
            [
                part.get(s, np.zeros((n, either.shape[1])))
                for part, n in zip((first, second), rows, strict=True)
            ]
        )
        for s, either in (first | second).items()
    }


def is_dependent(fitted: Fitted) -> bool:
    """Whether the same persons or clusters recur in the cycles."""
    return all(cycle.sample.design.keys is not None for cycle in fitted.cycles)


def summed(deviations: Sequence[FloatArray]) -> FloatArray:
    """The deviations of dependent samples, whose rows mean the same."""
    if len({len(part) for part in deviations}) > 1:
        raise IrtError(
            "Where the same persons recur, all groups need the same sampling design: the same replicates, "
            "or none. Give them that, or treat the samples as independent."
        )
    return np.asarray(sum(deviations))


class Sandwich:
    """Design-based sandwich covariance, from `sensitivities`. Caches the summed score vectors."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._rows: dict[Place, FloatArray] = {}
        self._meat: dict[Place, FloatArray] = {}

    def prepare(self, threads: int) -> None:
        """Compute every stage's information and score vectors, in threads."""
        stages = self._fitted.stages
        places = [Place(s, g) for s, stage in enumerate(stages) for g in range(len(stage.cycles))]
        passes: list[Callable[[], object]] = [partial(getattr, stage, "curvature") for stage in stages]
        passes += [partial(self.gradient_rows, place) for place in places]
        in_threads(lambda work: work(), passes, threads)

    def deviations(self, influence: ByStage, cycle: int) -> FloatArray:
        """(rows of the design's `spread`, n_outputs): deviations whose cross product is the cycle's share."""
        parts = [self.gradient_rows(place) @ rows.T for place, rows in self._places(influence, cycle)]
        if parts:
            return np.asarray(sum(parts))
        n_rows = self._fitted.cycles[cycle].sample.design.n_deviations
        return np.zeros((n_rows, len(next(iter(influence.values())))))

    def share(self, influence: ByStage, cycle: int) -> FloatArray:
        """(n_outputs, n_outputs): the covariance that comes from the sampling of one cycle."""
        if not (places := self._places(influence, cycle)):
            return np.zeros((len(next(iter(influence.values()))),) * 2)
        if self._enters_once(cycle):
            ((place, rows),) = places
            if not self._is_simple(cycle):
                self.gradient_rows(place)
                meat = self._meat[place]
            else:
                meat = self._fitted.stages[place.stage].curvature.hessians[place.member]
            return rows @ meat @ rows.T
        deviations = self.deviations(influence, cycle)
        return deviations.T @ deviations

    def covariance(self, influence: ByStage) -> FloatArray:
        """(n_outputs, n_outputs): the covariance from the sampling of all cycles."""
        cycles = range(len(self._fitted.cycles))
        if is_dependent(self._fitted):
            total = summed([self.deviations(influence, c) for c in cycles])
            return total.T @ total
        return np.asarray(sum(self.share(influence, c) for c in cycles))

    def _places(self, influence: ByStage, cycle: int) -> list[tuple[Place, FloatArray]]:
        stages = self._fitted.stages
        places = [
            Place(s, stages[s].cycles.index(cycle)) for s in sorted(influence) if cycle in stages[s].cycles
        ]
        return [(place, influence[place.stage][:, self._fitted.part(place)]) for place in places]

    def _enters_once(self, cycle: int) -> bool:
        # Decided by the strategy and not by counting, so that a later cycle changes no earlier error.
        return not (self._fitted.windows or self._fitted.cycles[cycle].has_reporting_fit)

    def _is_simple(self, c: int) -> bool:
        """Whether the model's own information describes the sample."""
        cycle = self._fitted.cycles[c]
        design, weights = cycle.sample.design, cycle.data.weights
        unweighted = design.clusters is None and not design.n_replicates and weights.min() == weights.max()
        # Fractional scores vary less than the model says, so they need the sandwich too.
        simple = unweighted and cycle.sample.responses.omitted is None
        return cycle.options.covariance == "information" or (cycle.options.covariance == "auto" and simple)

    def gradient_rows(self, place: Place) -> FloatArray:
        """(rows of the design's `spread`, the place's params): the sums of the persons' score vectors."""
        if place not in self._rows:
            c = self._fitted.stages[place.stage].cycles[place.member]
            design = self._fitted.cycles[c].sample.design
            needs_meat = self._enters_once(c) and not self._is_simple(c)
            # Pooled rows would add noise to the covariance, so its meat then comes from the units themselves.
            exact = needs_meat and design.is_pooled
            rows, squares = gradient_deviations(
                self._fitted, place, with_squares=exact and design.clusters is None
            )
            if exact and design.clusters is not None:
                squares = cluster_squares(self._fitted, place, design.weights, design.clusters)
            if needs_meat:
                self._meat[place] = rows.T @ rows if squares is None else squares * design.small_sample_factor
            self._rows[place] = rows
        return self._rows[place]
