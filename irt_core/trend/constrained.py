"""A trend from a concurrent, fixed or regularised calibration, which needs no link.

Its linking error is the same jackknife: a unit leaves the link when its items get parameters of their own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import sparse

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.derivatives import jacobian
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads
from irt_core.calibration import covariance
from irt_core.calibration.stages import ByStage, Fitted, Place, Stage, refit, sensitivities
from irt_core.calibration.summary import calibration_table, errors_like, item_table
from irt_core.data.connectivity import cut_off
from irt_core.data.parameters import ItemParameters
from irt_core.engine.optimize import Solution
from irt_core.options.analysis import Analysis
from irt_core.trend.result import TrendErrors
from irt_core.trend.scale import Scaled, figures, rebased


class _Trend:
    """The trend as a function of the mean and SD of every group of every stage."""

    def __init__(self, fitted: Fitted, reference: int) -> None:
        self.fitted, self.reference = fitted, reference
        self.places = [Place(s, g) for s, stage in enumerate(fitted.stages) for g in range(len(stage.cycles))]
        self.estimate = fitted.moments(self.places, fitted.params).ravel()
        self.centre = self.moments([stage.solution for stage in fitted.stages])
        self.jacobian = jacobian(self.figures, self.estimate)
        self.gradients = covariance.moment_gradients(fitted, self.places)

    def moments(self, solutions: Sequence[Solution]) -> FloatArray:
        return self.fitted.moments(self.places, [solution.point.params for solution in solutions]).ravel()

    def maps(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fitted, at = self.fitted, dict(zip(self.places, moments.reshape(2, -1).T, strict=True))
        maps = np.array([[0, 1]] * len(fitted.cycles), moments.dtype)
        for c in range(1, len(maps) if fitted.windows else 0):
            # A window's scale is tied to the rest by its first group, which is placed already.
            first = fitted.stages[fitted.item_places[c].stage].cycles[0]
            mean, sd = figures(maps[first, :, None], at[fitted.item_places[first]][:, None])
            own_mean, own_sd = at[Place(fitted.item_places[c].stage, 0)]
            maps[c] = mean - sd / own_sd * own_mean, sd / own_sd
        population = np.array([at[place] for place in fitted.population_places]).T
        return rebased(maps.T, population, self.reference), population

    def figures(self, moments: np.ndarray) -> np.ndarray:
        return figures(*self.maps(moments))

    def params_gradients(self, jacobian: FloatArray) -> ByStage:
        return {s: jacobian @ gradient for s, gradient in self.gradients.items()}


def constrained_trend(
    fitted: Fitted, analysis: Analysis, reference: int, units: Mapping[str, str], threads: int
) -> Scaled:
    trend, sandwich, n = _Trend(fitted, reference), covariance.Sandwich(fitted), len(fitted.cycles)
    sandwich.prepare(range(n), threads)
    response = sensitivities(fitted, trend.params_gradients(trend.jacobian))
    deviations, shares = [], []
    for c, cycle in enumerate(fitted.cycles):
        if cycle.sample.design.n_replicates:
            values = covariance.under_replicates(
                fitted, c, lambda s: trend.figures(trend.moments(s)), threads
            )
            deviations.append(
                (np.array(values) - trend.figures(trend.centre)) * np.sqrt(cycle.sample.design.factor)
            )
            shares.append(deviations[c].T @ deviations[c])
        else:
            deviations.append(sandwich.deviations(response, c))
            shares.append(sandwich.share(response, c))
    dependent = covariance.is_dependent(fitted)
    if dependent:
        shares = [covariance.summed(deviations).T @ covariance.summed(deviations)]

    parameters = fitted.parameters(fitted.params)
    entries, variances = covariance.entries_of(parameters), []
    for g in range(n):
        own = sensitivities(fitted, covariance.entry_gradients(fitted, entries[entries[:, 0] == g]))
        variances.append(np.diag(sandwich.covariance(own)))

    releases = [_releases(stage, units) for stage in fitted.stages]
    lone = _lone_units(fitted, releases, units)
    # Each stage has the jackknife factor of its own units, so that a later cycle changes no earlier error.
    counts = np.array(
        [
            len(releases[s.held_from[0].stage] if s.reporting else releases[k])
            for k, s in enumerate(fitted.stages)
        ]
    )
    scaled = trend.jacobian * np.tile(
        [np.sqrt(1 - 1 / counts[s]) if counts[s] else 1.0 for s, _ in trend.places], 2
    )
    gradients = trend.params_gradients(scaled)
    full = sensitivities(fitted, gradients)
    moved = [sandwich.deviations(full, c) for c in range(n)]

    def without(unit: str) -> tuple[FloatArray, FloatArray]:
        released = {
            s: fitted.stages[s].curvature.released(own[unit])
            for s, own in enumerate(releases)
            if unit in own and (s, unit) not in lone
        }
        solutions = refit(fitted, released=released)
        stages = [
            _refitted(own, solutions[s]) if s in released else own for s, own in enumerate(fitted.stages)
        ]
        other = replace(fitted, stages=tuple(stages))
        response, spread = sensitivities(other, gradients), sandwich.of(other)
        parts = [spread.deviations(response, c) - own for c, own in enumerate(moved)]
        rows = covariance.summed(parts) if dependent else np.vstack(parts)
        return trend.moments(solutions) - trend.centre, rows.T @ rows

    names = sorted({unit for s, own in enumerate(releases) for unit in own if (s, unit) not in lone})
    results = in_threads(without, names, threads)
    shifts = np.array([shift for shift, _ in results]).reshape(len(names), len(trend.centre))
    raw = (shifts @ scaled.T).T @ (shifts @ scaled.T)
    n_units, degrees, not_estimable = _pairs(fitted, analysis, releases, lone)
    designs = [cycle.sample.design for cycle in fitted.cycles]
    errors = TrendErrors(
        sampling=np.sum(shares, axis=0),
        raw=raw,
        corrected=raw - sum(noise for _, noise in results),
        n_units=n_units,
        linking_df=degrees,
        not_estimable=not_estimable,
        deviations=tuple(deviations),
        dependent=dependent,
        sampling_df=np.array([design.degrees_of_freedom for design in designs], float),
        sampling_methods=tuple(design.method for design in designs),
    )
    return Scaled(
        parameters,
        errors_like(parameters, entries, np.concatenate(variances)),
        *_in_link(fitted, parameters),
        *trend.maps(trend.estimate),
        errors,
        tuple(names),
        shifts @ trend.jacobian.T,
        item_table(fitted),
        calibration_table(
            fitted, [_tuning_note(fitted.stages[item_place.stage]) for item_place in fitted.item_places]
        ),
        None,
    )


def _tied(stage: Stage) -> dict[str, list[int]]:
    return {} if stage.reporting else stage.model.tied


def _refitted(stage: Stage, solution: Solution) -> Stage:
    """The refit as a stage, whose own derivatives give the sampling noise of its shift.

    Those of the full fit would be far cheaper, but overstate that noise twofold under drift and tenfold along
    a chain, which cancels the linking error.
    """
    refitted = replace(stage, solution=solution, selection=None)
    try:
        refitted.curvature  # noqa: B018
    except IrtError:
        # Set free, an item with an empty category has no finite estimate. This shift then keeps its noise.
        return stage
    return refitted


def _anchors(stage: Stage) -> list[set[str]]:
    """For each group of the stage, the items whose location is held or shared with another group."""
    model, anchors = stage.model, [set[str]() for _ in stage.cycles]
    for item, groups in _tied(stage).items():
        level = [g for g in groups if (g, item) not in model.offsets]
        for g in level:
            if len(level) > 1 or (g, item) in model.constraints.fixed:
                anchors[g].add(item)
    return anchors


def _releases(stage: Stage, units: Mapping[str, str]) -> dict[str, sparse.csr_array]:
    """For each unit of the stage's link, the directions in the params that set its items free.

    Guessing stays common: it says nothing about the scale.
    """
    model, rules, params = stage.model, stage.model.constraints, dict[str, list[int]]()
    for item, groups in _tied(stage).items():
        for g in groups if (groups[0], item) in rules.fixed else groups[1:]:
            group, own = model.cycles[g], model.item_positions((g, item))
            intercepts = own[
                1 + ((g, item) in model.offsets) : 1 + group.layout.steps[group.items.index(item)]
            ]
            slope = own[:0] if item in rules.unit_slopes or (g, item) in rules.nonuniform_dif else own[:1]
            params.setdefault(units.get(item, item), []).extend([*slope, *intercepts])
    identity = sparse.identity(len(model.fixed), format="csc")
    return {unit: sparse.csr_array(identity[:, own]) for unit, own in params.items() if own}


def _lone_units(
    fitted: Fitted, releases: Sequence[Mapping[str, object]], units: Mapping[str, str]
) -> dict[tuple[int, str], set[int]]:
    """For each stage and unit without which the stage falls apart, the cycles that are then cut off."""
    lone = {}
    for s, stage in enumerate(fitted.stages):
        anchors = _anchors(stage)
        for unit in releases[s]:
            rest = [{item for item in items if units.get(item, item) != unit} for items in anchors]
            if lost := cut_off(rest) or ([0] if len(rest) == 1 and not rest[0] else []):
                lone[s, unit] = {stage.cycles[g] for g in lost}
    return lone


def _pairs(
    fitted: Fitted,
    analysis: Analysis,
    releases: Sequence[Mapping[str, object]],
    lone: Mapping[tuple[int, str], set[int]],
) -> tuple[IntArray, FloatArray, dict[tuple[int, int], str]]:
    """For each pair of cycles: its units, their degrees of freedom, and why it has no linking error."""
    n = len(fitted.cycles)
    n_units, degrees, not_estimable = np.zeros((n, n), int), np.zeros((n, n)), {}
    for pair in combinations(range(n), 2):
        if analysis.calibration == "fixed":
            between: Sequence[int] = range(pair[1] + 1)
        else:
            between = range(pair[0] + 1, pair[1] + 1) if analysis.approach == "chain" else pair
        stages = {fitted.item_places[c].stage for c in between if releases[fitted.item_places[c].stage]}
        cells = (pair, pair[::-1])
        n_units[cells] = len({unit for s in stages for unit in releases[s]})
        degrees[cells] = min(len(releases[s]) for s in stages) - 1
        for (s, unit), lost in lone.items():
            # A stage that falls apart is not refitted, so the unit's effect on all of its pairs is unknown.
            if s in stages:
                cycles = ", ".join(fitted.names[c] for c in sorted(lost))
                not_estimable[pair] = f"not estimable: the link of {cycles} rests on {unit} alone"
    return n_units, degrees, not_estimable


def _in_link(fitted: Fitted, parameters: ItemParameters) -> tuple[BoolArray, BoolArray]:
    """The cells that any stage ties, and those that tie a cycle to earlier ones in its own stage."""
    in_link, place = np.zeros_like(parameters.present), {item: i for i, item in enumerate(parameters.items)}
    for stage in fitted.stages:
        for c, items in zip(stage.cycles, _anchors(stage), strict=True):
            in_link[c, [place[item] for item in items]] = True
        for held_params in () if stage.reporting else stage.held_from:
            source = fitted.stages[held_params.stage]
            group = source.model.cycles[0]
            lent = np.unique(np.searchsorted(group.layout.first, held_params.sources, side="right") - 1)
            in_link[source.cycles[0], [place[group.items[i]] for i in lent]] = True
    links_back = np.zeros_like(in_link)
    for c, item_place in enumerate(fitted.item_places):
        stage = fitted.stages[item_place.stage]
        anchors, held = _anchors(stage), {item for _, item in stage.model.constraints.fixed}
        links_back[
            c, [place[item] for item in anchors[item_place.group] & held.union(*anchors[: item_place.group])]
        ] = True
    return in_link, links_back


def _tuning_note(stage: Stage) -> str | None:
    if stage.selection is None:
        return None
    tuning = ", ".join(f"{key} = {value:g}" for key, value in stage.selection.tuning.items())
    return f"Regularised with {tuning}, which frees {len(stage.model.offsets)} offsets."
