"""A calibration with its sampling covariance, and without its persons: all that a link needs of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray
from irt_core.calibration import covariance, strategies
from irt_core.calibration.prepare import PreparedCycle, prepare
from irt_core.calibration.stages import Fitted, sensitivities
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Sample
from irt_core.engine.kernels import SLOPE_LIMIT
from irt_core.engine.optimize import Solution
from irt_core.engine.parameterization import from_parameters
from irt_core.options.fit import FitOptions
from irt_core.options.reasons import Exclusion, Reason, Reasons, reason_columns

# Below this a replicate's slope makes b = ν / a meaningless.
UNSTABLE_SLOPE = 0.1


@dataclass(frozen=True, eq=False)
class SamplingVariation(Frozen):
    """How one cycle's sampling moves a fit's outputs: its entries, then its groups' means, then their SDs."""

    covariance: FloatArray  # (n_outputs, n_outputs)
    deviations: FloatArray  # (rows of the design's `spread`, n_outputs)
    replicate_factor: float  # 0 unless the deviations are recalibrations
    held: IntArray  # (n_groups, n_items): under how many replicates an item keeps its full-sample values
    degrees_of_freedom: int
    method: str
    recurs: bool  # whether the same persons are in other cycles


@dataclass(frozen=True, eq=False)
class CycleFit(Frozen):
    """One cycle, or under common slopes all of them."""

    parameters: ItemParameters
    standard_errors: FloatArray  # like `parameters.stacked`
    latent: FloatArray  # (2, n_groups): mean and SD in the calibration
    population: FloatArray  # (2, n_groups): of the reported population, on the same scale
    variations: tuple[SamplingVariation, ...]  # (n_groups,)
    items: pl.DataFrame  # group, item, model, n_persons, exclusion, problem
    calibrations: pl.DataFrame

    @property
    def problems(self) -> Reasons:
        rows = self.items.select("group", "item", "exclusion", "problem").drop_nulls().iter_rows()
        return {(cycle, item): Reason(Exclusion(code), message) for cycle, item, code, message in rows}

    @property
    def unit_slopes(self) -> bool:
        return bool(self.items["model"].is_in(["1PL", "PCM"]).all())


def fit_cycle(
    name: str, sample: Sample, options: FitOptions, models: Mapping[str, str], threads: int = 1
) -> CycleFit:
    """Calibrate one cycle alone, and again under each of its replicates."""
    return summarise(strategies.separate([prepare(name, sample, options, models)]), threads)


def resumed(fit: CycleFit, sample: Sample, options: FitOptions, models: Mapping[str, str]) -> PreparedCycle:
    """The cycle, ready for a further fit that starts from its separate calibration."""
    cycle = prepare(fit.parameters.groups[0], sample, options, models)
    return replace(cycle, params=from_parameters(fit.parameters.stacked[0], *fit.latent[:, 0])[1])


def summarise(fitted: Fitted, threads: int) -> CycleFit:
    parameters = fitted.parameters(fitted.params)
    entries = covariance.entries_of(parameters)
    sandwich, variations, variance, response = covariance.Sandwich(fitted), [], np.zeros(len(entries)), None
    sandwich.prepare(
        [c for c, own in enumerate(fitted.cycles) if not own.sample.design.n_replicates], threads
    )
    for c, cycle in enumerate(fitted.cycles):
        design = cycle.sample.design
        if design.n_replicates:
            deviations, unstable = _recalibrated(fitted, c, parameters, entries, threads)
            variance += (deviations[:, : len(entries)] ** 2).sum(axis=0)
            # An item's own error counts every replicate; only the link is kept from a senseless value.
            deviations[:, : len(entries)][unstable[:, entries[:, 0], entries[:, 1]]] = 0
            matrix, held = deviations.T @ deviations, unstable.sum(axis=0)
        else:
            if response is None:
                outputs = covariance.entry_gradients(fitted, entries)
                outputs = covariance.stack(
                    outputs, covariance.moment_gradients(fitted, fitted.population_places)
                )
                response = sensitivities(fitted, outputs)
            deviations, matrix = sandwich.deviations(response, c), sandwich.share(response, c)
            variance += np.diag(matrix)[: len(entries)]
            held = np.zeros(parameters.a.shape, int)
        factor = design.factor if design.n_replicates else 0.0
        variations.append(
            SamplingVariation(
                matrix,
                deviations,
                factor,
                held,
                design.degrees_of_freedom,
                design.method,
                design.keys is not None,
            )
        )
    notes = [_held_note(parameters, spread) for spread in variations]
    return CycleFit(
        parameters,
        errors_like(parameters, entries, variance),
        fitted.moments(fitted.item_places, fitted.params),
        fitted.moments(fitted.population_places, fitted.params),
        tuple(variations),
        item_table(fitted),
        calibration_table(fitted, notes),
    )


def _recalibrated(
    fitted: Fitted, c: int, full: ItemParameters, entries: IntArray, threads: int
) -> tuple[FloatArray, BoolArray]:
    """Return the outputs' deviations, and (n_replicates, n_groups, n_items) where an item is unstable."""
    where, columns = tuple(entries.T), fitted.columns[1]
    floor = np.where(full.a > 0, np.minimum(UNSTABLE_SLOPE, full.a / 3), -np.inf)

    def read(solutions: list[Solution]) -> tuple[FloatArray, BoolArray]:
        params = [solution.point.params for solution in solutions]
        parameters = fitted.parameters(params)
        unstable = (parameters.a < floor) | ((parameters.a > SLOPE_LIMIT) & (full.a <= SLOPE_LIMIT))
        item_place = fitted.item_places[c]
        emptied = (solutions[item_place.stage].model.cycles[item_place.group].counts == 0) & (
            fitted.data(item_place).counts > 0
        )
        unstable[c, columns[c]] |= emptied.any(axis=1) & full.present[c, columns[c]]
        moments = fitted.moments(fitted.population_places, params)
        return np.concatenate([parameters.stacked[where], moments.ravel()]), unstable

    values, unstable = zip(*covariance.under_replicates(fitted, c, read, threads), strict=True)
    centre = read([stage.solution for stage in fitted.stages])[0]
    return (np.array(values) - centre) * np.sqrt(fitted.cycles[c].sample.design.factor), np.array(unstable)


def _held_note(parameters: ItemParameters, spread: SamplingVariation) -> str | None:
    counts = spread.held.max(axis=0)
    listed = ", ".join(f"{parameters.items[i]} ({counts[i]})" for i in np.flatnonzero(counts))
    if not listed:
        return None
    return (
        f"Under some of the {len(spread.deviations)} replicates a slope vanishes or diverges, or a category "
        f"is empty. Those replicates count, and link with the item's full-sample values: {listed}."
    )


def errors_like(parameters: ItemParameters, entries: IntArray, variance: FloatArray) -> FloatArray:
    """Standard errors in the shape of `stacked`; NaN for what the model does not estimate."""
    errors = np.full(parameters.stacked.shape, np.nan)
    errors[tuple(entries.T)] = np.sqrt(np.where(variance > 0, variance, np.nan))
    return errors


def item_table(fitted: Fitted) -> pl.DataFrame:
    rows = []
    for cycle, item_place in zip(fitted.cycles, fitted.item_places, strict=True):
        group = fitted.data(item_place)
        for i, persons in enumerate(cycle.persons_by_item.tolist()):
            if persons:
                item, unit = group.items[i], cycle.families[i] == "1pl"
                binary = "3PL" if group.layout.guessing[i] else "1PL" if unit else "2PL"
                model = binary if group.max_scores[i] == 1 else "PCM" if unit else "GPCM"
                problem = cycle.problems.get(item) if group.layout.steps[i] < group.max_scores[i] else None
                rows.append((cycle.name, item, model, persons, *reason_columns(problem)))
    schema = {
        "group": pl.String,
        "item": pl.String,
        "model": pl.String,
        "n_persons": pl.Int64,
        "exclusion": pl.String,
        "problem": pl.String,
    }
    return pl.DataFrame(rows, pl.Schema(schema), orient="row")


def calibration_table(fitted: Fitted, notes: list[str | None]) -> pl.DataFrame:
    rows, latent = [], fitted.moments(fitted.item_places, fitted.params)
    for c, (cycle, item_place) in enumerate(zip(fitted.cycles, fitted.item_places, strict=True)):
        stage, design = fitted.stages[item_place.stage], cycle.sample.design
        weights = fitted.data(fitted.population_places[c]).weights
        rows.append(
            {
                "group": cycle.name,
                "n_persons": int(np.count_nonzero(weights)),
                "n_without_response": len(design.weights) - len(weights),
                "n_items": int((fitted.data(item_place).layout.steps > 0).sum()),
                "log_likelihood": float(
                    (stage.selection or stage.solution.point).log_likelihoods[item_place.group]
                ),
                "latent_mean": float(latent[0, c]),
                "latent_sd": float(latent[1, c]),
                "n_nodes": len(fitted.data(item_place).nodes),
                "iterations": stage.solution.evaluations,
                "max_gradient": stage.solution.gradient,
                "sampling_method": design.method,
                "n_replicates": design.n_replicates,
                "note": notes[c],
            }
        )
    return pl.DataFrame(rows, schema_overrides={"note": pl.String})
