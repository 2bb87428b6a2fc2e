"""A trend from a concurrent, fixed or regularised calibration, which needs no link.

Its linking error is the same jackknife: a unit leaves the link when its items get cycle-specific parameters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.derivatives import jacobian
from irt_core._base.threads import in_threads, slices
from irt_core.calibration import covariance
from irt_core.calibration.replicates import under_replicates
from irt_core.calibration.stages import ByStage, Fitted, Place, Stage, refit, sensitivities, without_drift
from irt_core.calibration.summary import calibration_table, errors_like, item_table
from irt_core.data.connectivity import cut_off
from irt_core.data.parameters import ItemParameters
from irt_core.engine.parameterization import from_parameters
from irt_core.options.analysis import Analysis
from irt_core.trend.placement import PlacedCycles, mapped_moments, standardised
from irt_core.trend.result import TrendErrors
from irt_core.uncertainty import jackknife_factor, linking_df, not_computed, rests_on_one_unit

# For each stage, the design columns that give each unit's items cycle-specific parameters.
FreeingColumns = Sequence[Mapping[str, sparse.csr_array]]
# For each (stage, unit) without which the stage is not connected, the cycles that are then cut off.
IndispensableUnits = Mapping[tuple[int, str], set[int]]


class BankErrors(NamedTuple):
    parameters: ItemParameters
    standard_errors: FloatArray  # like `parameters.stacked`, and 0 where the bank gives none


class _TrendFunction:
    """The trend as a function of the mean and SD of every cycle in every stage."""

    def __init__(self, fitted: Fitted, reference: int | None) -> None:
        self.fitted, self.reference = fitted, reference
        self.places = [Place(s, g) for s, stage in enumerate(fitted.stages) for g in range(len(stage.cycles))]
        self.estimate = fitted.moments(self.places, fitted.params).ravel()
        # Refits deviate from this. It is not the estimate where a penalty has selected the model.
        self.centre = self.stage_moments([stage.solution.point.params for stage in fitted.stages])
        self.jacobian = jacobian(self, self.estimate)
        self.gradients = covariance.moment_gradients(fitted, self.places)

    def __call__(self, stage_moments: np.ndarray) -> np.ndarray:
        return mapped_moments(*self.maps(stage_moments))

    def stage_moments(self, params: Sequence[FloatArray]) -> FloatArray:
        return self.fitted.moments(self.places, params).ravel()

    def maps(self, stage_moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cycle's map onto the trend's scale, and its population's mean and SD before that map."""
        fitted, at = self.fitted, dict(zip(self.places, stage_moments.reshape(2, -1).T, strict=True))
        maps = np.array([[0, 1]] * len(fitted.cycles), stage_moments.dtype)
        for c in range(1, len(maps) if fitted.windows else 0):
            # A window's scale is tied to the rest by its first cycle, which is placed already.
            window = fitted.item_places[c].stage
            first = fitted.stages[window].cycles[0]
            mean, sd = mapped_moments(maps[first, :, None], at[fitted.item_places[first]][:, None])
            window_mean, window_sd = at[Place(window, 0)]
            maps[c] = mean - sd / window_sd * window_mean, sd / window_sd
        population = np.array([at[place] for place in fitted.population_places]).T
        if self.reference is None:
            return maps.T, population
        return standardised(maps.T, population, self.reference), population

    def params_gradients(self, jacobian: FloatArray) -> ByStage:
        return {s: jacobian @ gradient for s, gradient in self.gradients.items()}


def place_by_constraints(
    fitted: Fitted,
    analysis: Analysis,
    reference: int | None,
    units: Mapping[str, str],
    threads: int,
    bank_errors: BankErrors | None = None,
) -> PlacedCycles:
    """The trend of a constrained fit, with its errors. Without a `reference` it keeps the bank's metric."""
    trend, sandwich, n = _TrendFunction(fitted, reference), covariance.Sandwich(fitted), len(fitted.cycles)
    sandwich.prepare(threads)
    response = sensitivities(fitted, trend.params_gradients(trend.jacobian))
    deviations, sampling = _sampling_errors(trend, sandwich, response, threads)

    parameters = fitted.parameters(fitted.params)
    entries, variances = covariance.entries_of(parameters), []
    for c in range(n):
        gradients = covariance.entry_gradients(fitted, entries[entries[:, 0] == c])
        variances.append(np.diag(sandwich.covariance(sensitivities(fitted, gradients))))

    freeing = [_freeing_columns(stage, units) for stage in fitted.stages]
    indispensable = _indispensable_units(fitted, freeing, units)
    n_units, degrees, not_estimable = _pairs(fitted, analysis, freeing, indispensable)
    if analysis.error_options.method == "none":
        freeing, not_estimable = [{} for _ in freeing], not_computed(n)
    names, shifts, raw, noise = _jackknife(trend, freeing, indispensable, threads)
    if bank_errors is not None:
        # The bank's noise makes its items misfit, so the jackknife has seen it as well.
        of_bank = _bank_covariance(fitted, response, bank_errors)
        sampling, noise = sampling + of_bank, noise + of_bank
    designs = [cycle.sample.design for cycle in fitted.cycles]
    errors = TrendErrors(
        sampling=sampling,
        raw=raw,
        corrected=raw - noise,
        n_units=n_units,
        linking_df=degrees,
        not_estimable=not_estimable,
        units=names,
        unit_shifts=shifts,
        deviations=tuple(deviations),
        dependent=covariance.is_dependent(fitted),
        sampling_df=np.array([design.degrees_of_freedom for design in designs], float),
        sampling_methods=tuple(design.method for design in designs),
    )
    notes = [_tuning_note(fitted.stages[place.stage]) for place in fitted.item_places]
    return PlacedCycles(
        parameters,
        errors_like(parameters, entries, np.concatenate(variances)),
        *_in_link(fitted, parameters),
        *trend.maps(trend.estimate),
        errors,
        item_table(fitted),
        calibration_table(fitted, notes),
        None,
    )


def _sampling_errors(
    trend: _TrendFunction, sandwich: covariance.Sandwich, response: ByStage, threads: int
) -> tuple[list[FloatArray], FloatArray]:
    """Each cycle's deviations of the trend, by refits or linearised, and their covariance."""
    fitted, deviations, shares = trend.fitted, [], []
    for c, cycle in enumerate(fitted.cycles):
        design = cycle.sample.design
        if design.n_replicates:
            replicates = under_replicates(fitted, c, sandwich, threads)
            values = [trend(trend.stage_moments(params)) for params in zip(*replicates.params, strict=True)]
            deviations.append((np.array(values) - trend(trend.centre)) * np.sqrt(design.factor))
            shares.append(deviations[c].T @ deviations[c])
        else:
            deviations.append(sandwich.deviations(response, c))
            shares.append(sandwich.share(response, c))
    if covariance.is_dependent(fitted):
        return deviations, covariance.summed(deviations).T @ covariance.summed(deviations)
    return deviations, np.sum(shares, axis=0)


def _jackknife(
    trend: _TrendFunction,
    freeing: FreeingColumns,
    indispensable: IndispensableUnits,
    threads: int,
) -> tuple[tuple[str, ...], FloatArray, FloatArray, FloatArray]:
    """Refit with each unit freed.

    Return the units, the trend's shift without each, the jackknife covariance, and its sampling noise.
    """
    fitted = trend.fitted
    # Each stage has the jackknife factor of its own units, so that a later cycle changes no earlier error.
    counts = [
        len(freeing[stage.held_from[0].stage if stage.reporting else s])
        for s, stage in enumerate(fitted.stages)
    ]
    factors = [np.sqrt(jackknife_factor(counts[s])) for s, _ in trend.places]
    weighted = trend.jacobian * np.tile(factors, 2)
    gradients = trend.params_gradients(weighted)
    stages = in_threads(
        lambda s: without_drift(fitted, s) if freeing[s] else fitted.stages[s], range(len(freeing)), threads
    )
    null = replace(fitted, stages=tuple(stages))
    full_response = sensitivities(null, gradients)

    def without(unit: str) -> tuple[FloatArray, ByStage]:
        """The shift of every stage's moments, and the trend's linearised response less that with the unit."""
        freed = {
            s: stages[s].curvature.released(columns[unit])
            for s, columns in enumerate(freeing)
            if unit in columns and (s, unit) not in indispensable
        }
        moments = trend.stage_moments([params for params, _ in refit(fitted, released=freed)])
        response = sensitivities(null, gradients, freed)
        return moments - trend.centre, {s: response[s] - full_response[s] for s in response}

    names = sorted(
        {unit for s, columns in enumerate(freeing) for unit in columns if (s, unit) not in indispensable}
    )
    results = in_threads(without, names, threads)
    shifts = np.array([shift for shift, _ in results]).reshape(len(names), len(trend.centre))
    raw = (shifts @ weighted.T).T @ (shifts @ weighted.T)
    noise = _noise(null, [response for _, response in results], len(raw))
    return tuple(names), shifts @ trend.jacobian.T, raw, noise


def _noise(fitted: Fitted, responses: Sequence[ByStage], n_outputs: int) -> FloatArray:
    """The sum of the sampling covariances of these linearised responses."""
    sandwich, noise = covariance.Sandwich(fitted), np.zeros((n_outputs, n_outputs))
    for piece in slices(len(responses), 32):
        stacked = {s: np.vstack([response[s] for response in responses[piece]]) for s in responses[0]}
        moved = {s: rows for s, rows in stacked.items() if rows.any()} or stacked
        parts = [sandwich.deviations(moved, c) for c in range(len(fitted.cycles))]
        for deviations in [covariance.summed(parts)] if covariance.is_dependent(fitted) else parts:
            rows = deviations.reshape(-1, n_outputs)
            noise += rows.T @ rows
    return noise


def _bank_covariance(fitted: Fitted, response: ByStage, bank: BankErrors) -> FloatArray:
    """The trend's covariance due to the errors of the bank's parameters, which are taken as independent."""
    # The trend's derivatives in held params: a change in one changes the likelihood's gradient by −H.
    by_params = {
        s: -fitted.stages[s].model.times(fitted.stages[s].curvature.hessians, rows.T)
        for s, rows in response.items()
    }
    step, deviations = 1e-6, [np.zeros(2 * len(fitted.cycles))]
    for item, values, errors in zip(
        bank.parameters.items, bank.parameters.stacked[0], bank.standard_errors[0], strict=True
    ):
        held = [
            by_params[place.stage][fitted.stages[place.stage].model.item_positions((0, item))]
            for places in zip(fitted.item_places, fitted.population_places, strict=True)
            if (0, item) in fitted.stages[places[0].stage].model.constraints.fixed
            for place in set(places)
        ]
        uncertain = (errors > 0) & np.isfinite(values)
        uncertain[2] &= values[2] > 0
        for change in np.diag(errors)[uncertain] if held else ():
            moved = from_parameters((values + step * change)[None])[1] - from_parameters(values[None])[1]
            deviations.append(moved[:-2] / step @ sum(held))
    return np.array(deviations).T @ np.array(deviations)


def _tied(stage: Stage) -> dict[str, list[int]]:
    return {} if stage.reporting else stage.model.tied


def _anchors(stage: Stage) -> list[set[str]]:
    """For each cycle of the stage, the items whose location is held or shared with another cycle."""
    model, anchors = stage.model, [set[str]() for _ in stage.cycles]
    for item, cycles in _tied(stage).items():
        invariant = [g for g in cycles if (g, item) not in model.offsets]
        for g in invariant:
            if len(invariant) > 1 or (g, item) in model.constraints.fixed:
                anchors[g].add(item)
    return anchors


def _freeing_columns(stage: Stage, units: Mapping[str, str]) -> dict[str, sparse.csr_array]:
    """For each unit of the stage's link, the design columns that give its items cycle-specific parameters.

    Guessing stays common: it says nothing about the scale.
    """
    model, rules, freed = stage.model, stage.model.constraints, dict[str, list[int]]()
    for item, cycles in _tied(stage).items():
        for g in cycles if (cycles[0], item) in rules.fixed else cycles[1:]:
            data, (slope, *intercepts) = model.cycles[g], model.item_positions((g, item))
            positions = freed.setdefault(units.get(item, item), [])
            if item not in rules.unit_slopes and (g, item) not in rules.nonuniform_dif:
                positions.append(slope)
            first = 1 if (g, item) in model.offsets else 0
            positions.extend(intercepts[first : data.layout.steps[data.items.index(item)]])
    identity = sparse.identity(len(model.fixed), format="csc")
    return {unit: sparse.csr_array(identity[:, positions]) for unit, positions in freed.items() if positions}


def _indispensable_units(
    fitted: Fitted, freeing: FreeingColumns, units: Mapping[str, str]
) -> IndispensableUnits:
    indispensable = {}
    for s, stage in enumerate(fitted.stages):
        anchors = _anchors(stage)
        for unit in freeing[s]:
            rest = [{item for item in items if units.get(item, item) != unit} for items in anchors]
            if lost := cut_off(rest) or ([0] if len(rest) == 1 and not rest[0] else []):
                indispensable[s, unit] = {stage.cycles[g] for g in lost}
    return indispensable


def _pairs(
    fitted: Fitted, analysis: Analysis, freeing: FreeingColumns, indispensable: IndispensableUnits
) -> tuple[IntArray, FloatArray, dict[tuple[int, int], str]]:
    """For each pair of cycles: its units' number and degrees of freedom, and why it has no linking error."""
    n = len(fitted.cycles)
    n_units, degrees, not_estimable = np.zeros((n, n), int), np.zeros((n, n)), {}
    for pair in combinations(range(n), 2):
        if analysis.calibration == "fixed":
            between: Sequence[int] = range(pair[1] + 1)
        else:
            between = range(pair[0] + 1, pair[1] + 1) if analysis.approach == "chain" else pair
        stages = {fitted.item_places[c].stage for c in between if freeing[fitted.item_places[c].stage]}
        cells = (pair, pair[::-1])
        names = sorted({unit for s in stages for unit in freeing[s]})
        # The mean of m units has the variance 1 / m, of which each has an equal share.
        shares = np.array([np.isin(names, list(freeing[s])) / len(freeing[s]) ** 2 for s in sorted(stages)])
        n_units[cells], degrees[cells] = len(names), linking_df(shares)
        for (s, unit), lost in indispensable.items():
            # A stage that falls apart is not refitted, so the unit's effect on all of its pairs is unknown.
            if s in stages:
                cycles = ", ".join(fitted.names[c] for c in sorted(lost))
                not_estimable[pair] = rests_on_one_unit(f"of {cycles}", unit)
    return n_units, degrees, not_estimable


def _in_link(fitted: Fitted, parameters: ItemParameters) -> tuple[BoolArray, BoolArray]:
    """The cells that any stage ties, and those that tie a cycle to earlier ones in its own stage."""
    in_link, links_back = np.zeros((2, *parameters.present.shape), bool)
    column_of = {item: i for i, item in enumerate(parameters.items)}
    for stage in fitted.stages:
        for c, items in zip(stage.cycles, _anchors(stage), strict=True):
            in_link[c, [column_of[item] for item in items]] = True
        for held in () if stage.reporting else stage.held_from:
            source = fitted.stages[held.stage]
            data = source.model.cycles[0]
            held_items = np.unique(np.searchsorted(data.layout.first, held.sources, side="right") - 1)
            in_link[source.cycles[0], [column_of[data.items[i]] for i in held_items]] = True
    for c, (s, g) in enumerate(fitted.item_places):
        anchors, fixed = (
            _anchors(fitted.stages[s]),
            {item for _, item in fitted.stages[s].model.constraints.fixed},
        )
        links_back[c, [column_of[item] for item in anchors[g] & fixed.union(*anchors[:g])]] = True
    return in_link, links_back


def _tuning_note(stage: Stage) -> str | None:
    if stage.selection is None:
        return None
    tuning = ", ".join(f"{key} = {value:g}" for key, value in stage.selection.tuning.items())
    return f"Regularised with {tuning}, which frees {len(stage.model.offsets)} offsets."
