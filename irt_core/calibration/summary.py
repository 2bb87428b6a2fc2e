"""A calibration with its sampling covariance, and without its persons: all that a link needs of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray
from irt_core.calibration import covariance
from irt_core.calibration.prepare import PreparedCycle, prepare
from irt_core.calibration.replicates import Replicates, under_replicates
from irt_core.calibration.separate import SeparateFit, without_failing_items
from irt_core.calibration.stages import Fitted, sensitivities
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Sample
from irt_core.engine.kernels import SLOPE_LIMIT
from irt_core.engine.parameterization import from_parameters
from irt_core.options.fit import FitOptions
from irt_core.options.reasons import Exclusion, Reason, Reasons, reason_columns

# Below this a replicate's slope makes b = ν / a meaningless.
UNSTABLE_SLOPE = 0.1


@dataclass(frozen=True, eq=False)
class SamplingVariation(Frozen):
    """One cycle's share of the sampling error of a fit's item parameters, then its means, then its SDs."""

    covariance: FloatArray  # (n_outputs, n_outputs)
    deviations: FloatArray  # (rows of the design's `spread`, n_outputs)
    replicate_factor: float  # 0 unless the deviations are recalibrations
    held: IntArray  # (n_cycles, n_items): under how many replicates an item keeps its full-sample values
    degrees_of_freedom: int
    method: str
    recurs: bool  # whether the same persons are in other cycles


@dataclass(frozen=True, eq=False)
class CycleFit(Frozen):
    """The calibration of one cycle, or under common slopes all of them."""

    parameters: ItemParameters
    standard_errors: FloatArray  # like `parameters.stacked`
    latent: FloatArray  # (2, n_cycles): mean and SD in the calibration
    population: FloatArray  # (2, n_cycles): of the reported population, on the same scale
    variations: tuple[SamplingVariation, ...]  # (n_cycles,)
    items: pl.DataFrame  # group, item, model, n_persons, exclusion, problem
    calibrations: pl.DataFrame

    @property
    def problems(self) -> Reasons:
        rows = self.items.select("group", "item", "exclusion", "problem").drop_nulls().iter_rows()
        return {(cycle, item): Reason(Exclusion(code), message) for cycle, item, code, message in rows}

    @property
    def guessing(self) -> dict[str, bool]:
        """For each calibrated binary item, whether later cycles are to give it the 3PL."""
        rows = self.items.filter(pl.col("model").is_in(["2PL", "3PL"]))["item", "model", "exclusion"].rows()
        return {
            item: model == "3PL" or code == Exclusion.UNDETERMINED
            for item, model, code in rows
            if code != Exclusion.CONSTANT
        }

    @property
    def unit_slopes(self) -> bool:
        return bool(self.items["model"].is_in(["1PL", "PCM"]).all())


def summarise_cycle(fit: SeparateFit, threads: int) -> CycleFit:
    """The summary of a separate fit, in which no 3PL item keeps the errors from being computed."""
    return without_failing_items(fit, lambda fit: summarise(fit.fitted, threads))


def resumed(fit: CycleFit, sample: Sample, options: FitOptions, models: Mapping[str, str]) -> PreparedCycle:
    """The cycle with the models and values of its separate calibration, ready for a further fit."""
    cycle = prepare(fit.parameters.groups[0], sample, options, models)
    cycle = cycle.with_guessing(np.isin(cycle.data.items, fit.items.filter(model="3PL")["item"].to_list()))
    return replace(
        cycle,
        params=from_parameters(fit.parameters.stacked[0], *fit.latent[:, 0])[1],
        problems={item: why for (_, item), why in fit.problems.items()},
    )


def summarise(fitted: Fitted, threads: int) -> CycleFit:
    """Compute the sampling errors of a fit: by recalibration, else by the sandwich."""
    parameters = fitted.parameters(fitted.params)
    entries = covariance.entries_of(parameters)
    sandwich, variations, variance, influence = covariance.Sandwich(fitted), [], np.zeros(len(entries)), None
    sandwich.prepare(threads)
    for c, cycle in enumerate(fitted.cycles):
        design = cycle.sample.design
        if design.n_replicates:
            deviations, unstable = _recalibrated(
                fitted, c, under_replicates(fitted, c, sandwich, threads), parameters, entries
            )
            variance += (deviations[:, : len(entries)] ** 2).sum(axis=0)
            # An item's own error counts every replicate; only the link is kept from a senseless value.
            deviations[:, : len(entries)][unstable[:, entries[:, 0], entries[:, 1]]] = 0
            matrix, held = deviations.T @ deviations, unstable.sum(axis=0)
        else:
            if influence is None:
                outputs = covariance.entry_gradients(fitted, entries)
                outputs = covariance.stack(
                    outputs, covariance.moment_gradients(fitted, fitted.population_places)
                )
                influence = sensitivities(fitted, outputs)
            deviations, matrix = sandwich.deviations(influence, c), sandwich.share(influence, c)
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
    notes = [_held_note(parameters, variation) for variation in variations]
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
    fitted: Fitted, c: int, replicates: Replicates, full: ItemParameters, entries: IntArray
) -> tuple[FloatArray, BoolArray]:
    """Return the outputs' deviations, and (n_replicates, n_cycles, n_items) where an item is unstable."""
    where, columns = tuple(entries.T), fitted.columns[1]
    floor = np.where(full.a > 0, np.minimum(UNSTABLE_SLOPE, full.a / 3), -np.inf)

    def read(params: Sequence[FloatArray]) -> tuple[FloatArray, FloatArray]:
        stacked, moments = fitted.stacked(params), fitted.moments(fitted.population_places, params)
        return np.concatenate([stacked[where], moments.ravel()]), stacked[..., 0]

    values, slopes = map(np.array, zip(*map(read, zip(*replicates.params, strict=True)), strict=True))
    unstable = (slopes < floor) | ((slopes > SLOPE_LIMIT) & (full.a <= SLOPE_LIMIT))
    unstable[:, c, columns[c]] |= replicates.emptied & full.present[c, columns[c]]
    centre = read([stage.solution.point.params for stage in fitted.stages])[0]
    return (values - centre) * np.sqrt(fitted.cycles[c].sample.design.factor), unstable


def _held_note(parameters: ItemParameters, variation: SamplingVariation) -> str | None:
    counts = variation.held.max(axis=0)
    listed = ", ".join(f"{parameters.items[i]} ({counts[i]})" for i in np.flatnonzero(counts))
    if not listed:
        return None
    return (
        f"Under some of the {len(variation.deviations)} replicates a slope vanishes or diverges, or a "
        f"category is empty. Those replicates count, and link with the item's full-sample values: {listed}."
    )


def errors_like(parameters: ItemParameters, entries: IntArray, variance: FloatArray) -> FloatArray:
    """Standard errors in the shape of `stacked`; NaN for what the model does not estimate."""
    errors = np.full(parameters.stacked.shape, np.nan)
    errors[tuple(entries.T)] = np.sqrt(np.where(variance > 0, variance, np.nan))
    return errors


def item_table(fitted: Fitted) -> pl.DataFrame:
    """One row for each cycle and answered item, with its model."""
    rows = []
    for cycle, place in zip(fitted.cycles, fitted.item_places, strict=True):
        data = fitted.data(place)
        for i, persons in enumerate(cycle.persons_by_item.tolist()):
            if persons:
                item, unit = data.items[i], cycle.families[i] == "1pl"
                binary = "3PL" if data.layout.guessing[i] else "1PL" if unit else "2PL"
                model = binary if data.max_scores[i] == 1 else "PCM" if unit else "GPCM"
                problem = cycle.problems.get(item)
                if (
                    problem
                    and problem.code is not Exclusion.UNDETERMINED
                    and data.layout.steps[i] == data.max_scores[i]
                ):
                    problem = None  # another cycle or the bank has filled the empty category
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
    """One row for each cycle, with the size and the convergence of its fit."""
    rows, latent = [], fitted.moments(fitted.item_places, fitted.params)
    for c, (cycle, place) in enumerate(zip(fitted.cycles, fitted.item_places, strict=True)):
        stage, design = fitted.stages[place.stage], cycle.sample.design
        weights = fitted.data(fitted.population_places[c]).weights
        rows.append(
            {
                "group": cycle.name,
                "n_persons": int(np.count_nonzero(weights)),
                "n_without_response": len(design.weights) - len(weights),
                "n_items": int((fitted.data(place).layout.steps > 0).sum()),
                "log_likelihood": float(
                    (stage.selection or stage.solution.point).log_likelihoods[place.member]
                ),
                "latent_mean": float(latent[0, c]),
                "latent_sd": float(latent[1, c]),
                "n_nodes": len(fitted.data(place).nodes),
                "iterations": stage.solution.evaluations,
                "max_gradient": stage.solution.gradient,
                "sampling_method": design.method,
                "n_replicates": design.n_replicates,
                "note": notes[c],
            }
        )
    return pl.DataFrame(rows, schema_overrides={"note": pl.String})
