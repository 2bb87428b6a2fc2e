"""The national link: a jurisdiction's cycles are calibrated by themselves, and linked directly.

This gives the marginal trend of Robitzsch and Lüdtke (2023). Lasting DIF cancels in it altogether.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, Frozen
from irt_core._base.errors import IrtError
from irt_core.calibration.covariance import entries_of
from irt_core.calibration.prepare import estimable_steps
from irt_core.calibration.strategies import constrained_model, solve
from irt_core.calibration.summary import CycleFit, SamplingVariation, errors_like
from irt_core.data.parameters import ItemParameters
from irt_core.engine import bands
from irt_core.engine.constraints import Constraints
from irt_core.engine.parameterization import copy_items, n_params, parameter_jacobian, to_parameters
from irt_core.jurisdictions.multigroup import MultigroupFit
from irt_core.options.analysis import Analysis
from irt_core.options.scale import ScaleDefinition
from irt_core.trend.sensitivity import SCHEMA, compare_methods

METHOD = "national link"
TOLERANCE = 0.005  # in logits: a tenth or so of an item's error in one jurisdiction


@dataclass(frozen=True, eq=False)
class OwnCalibration(Frozen):
    """A jurisdiction's own parameters of all its items, on a scale that keeps its mean and SD."""

    parameters: ItemParameters
    # (n_items, n_names, n_names): each item's sampling covariance, with the abilities taken as known. What
    # that leaves out moves all items together, and so is not in a linking error.
    covariances: FloatArray
    moments: FloatArray  # (2,): mean and SD
    unit_slopes: bool


def own_calibration(fit: MultigroupFit, groups: Sequence[int], moments: FloatArray) -> OwnCalibration | None:
    """Refit the largest of a jurisdiction's `groups` alone. Guessing, which it hardly determines, is held."""
    g = max(groups, key=lambda g: fit.groups[g].share)
    cycle, data, steps = fit.groups[g].prepared, fit.data(g), fit.layout.steps
    data = data.with_layout(
        np.where(estimable_steps(data.counts > 0) == steps, steps, 0), fit.layout.guessing
    )
    layout, start = data.layout, np.zeros(n_params(data.layout))
    if np.count_nonzero(layout.steps) < 3:
        return None
    copy_items(fit.layout, fit.params[g], layout, start)
    model = constrained_model([cycle], [data], Constraints(pinned_means={0}, pinned_sds={0}), start)
    guessing = model.design[layout.first[:-1][layout.guessing] + 2].indices
    design = model.design[:, np.delete(np.arange(model.design.shape[1]), guessing)]
    free = np.diff(design.indptr) > 0
    model = replace(model, design=design, fixed=np.where(free, 0, start))
    try:
        point = solve(model, start, cycle.options, TOLERANCE).point
        inverse = np.linalg.inv(bands.dense(point.band)[np.ix_(free, free)])
    except (IrtError, np.linalg.LinAlgError):
        return None
    fitted, kish = np.flatnonzero(layout.steps), data.weights @ data.weights / data.weights.sum()
    jacobian = np.nan_to_num(parameter_jacobian(layout, point.params)[fitted][..., free])
    covariances = np.tensordot(jacobian, kish * inverse, 1) @ jacobian.transpose(0, 2, 1)
    parameters = ItemParameters.from_stacked(
        [fit.groups[g].cycle],
        [data.items[i] for i in fitted],
        to_parameters(layout, point.params)[None, fitted],
    )
    return OwnCalibration(parameters, covariances, moments, bool(cycle.unit_slopes))


def national_link(
    calibrations: Mapping[str, OwnCalibration | None],
    analysis: Analysis,
    scale: ScaleDefinition,
    cycles: Sequence[str],
    moments: Sequence[float],
    testlets: Mapping[str, str],
    unlinked: Collection[tuple[str, str]] = (),
) -> pl.DataFrame:
    """Rows as in `compare_methods`, by the bisquare chain and the jurisdiction's own bridge samples.

    `cycles` are those of all jurisdictions. The reference of `scale` gets these `moments`.
    """
    fits, reasons = {cycle: _as_cycle_fit(own) for cycle, own in calibrations.items() if own}, []
    for cycle in calibrations.keys() - fits.keys():
        reasons.append(f"its responses of {cycle} do not determine item parameters of its own")
    bridges = {}
    for bridge, earlier in scale.equivalent.items():
        if {bridge, earlier} <= calibrations.keys():
            bridges[bridge] = earlier
        elif len({cycles.index(cycle) >= cycles.index(bridge) for cycle in calibrations}) > 1:
            reasons.append(f"it lacks a sample of the bridge from {earlier} to {bridge}")
    if reasons:
        rows = [(METHOD, cycle, scale.reference, None, None, None, min(reasons)) for cycle in calibrations]
        return pl.DataFrame(rows, SCHEMA, orient="row")
    methods = {METHOD: {"link": "bisquare"}}
    table = compare_methods(
        fits,
        analysis,
        replace(scale, equivalent=bridges),
        testlets=testlets,
        unlinked=unlinked,
        methods=methods,
    )
    mean, sd = moments
    return table.with_columns(pl.col("mean") * sd + mean, pl.col("sd", "linking_error") * sd)


def _as_cycle_fit(own: OwnCalibration) -> CycleFit:
    parameters, entries = own.parameters, entries_of(own.parameters)
    _, item, name = entries.T
    covariance = own.covariances[item[:, None], name[:, None], name] * (item[:, None] == item)
    variation = SamplingVariation(
        np.pad(covariance, (0, 2)), np.zeros((0, len(item) + 2)), 0.0, np.zeros(0, int), 1, METHOD, False
    )
    items = pl.DataFrame({"item": parameters.items}).with_columns(
        group=pl.lit(parameters.groups[0]),
        model=pl.lit("1PL" if own.unit_slopes else "2PL"),
        exclusion=pl.lit(None, pl.String),
        problem=pl.lit(None, pl.String),
    )
    errors, moments = errors_like(parameters, entries, np.diag(covariance)), own.moments[:, None]
    return CycleFit(parameters, errors, moments, moments, (variation,), items, pl.DataFrame())
