"""A cycle's international calibration, and the sampling covariance of its item parameters."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, Frozen, IntArray
from irt_core._base.errors import IrtError
from irt_core.calibration.covariance import entries_of
from irt_core.calibration.prepare import PreparedCycle
from irt_core.calibration.separate import SeparateFit
from irt_core.calibration.stages import Fitted, Place
from irt_core.calibration.summary import (
    CycleFit,
    SamplingVariation,
    calibration_table,
    errors_like,
    item_table,
)
from irt_core.data.parameters import ItemParameters
from irt_core.engine.model import FitFailure
from irt_core.engine.parameterization import parameter_jacobian, rescaled, to_parameters
from irt_core.jurisdictions.multigroup import MultigroupFit, answered, fit_groups, language_groups, profiled
from irt_core.jurisdictions.samples import Cell, JurisdictionSample, mixture, pooled_rows
from irt_core.jurisdictions.unique import estimable_cells, with_unique_parameters


@dataclass(frozen=True, eq=False)
class UniqueParameters(Frozen):
    """One jurisdiction's own parameters of an item, for one language."""

    language: str | None
    item: str
    number: int  # jurisdictions with the same number for an item share these parameters
    values: FloatArray | None = None  # as in `ItemParameters.stacked`; None if they are yet to be estimated


@dataclass(frozen=True, eq=False)
class InternationalFit(Frozen):
    """On the scale where the jurisdictions together, each with the same weight, have mean 0 and SD 1."""

    summary: CycleFit  # of the international parameters: all that a link needs
    unique: Mapping[str, tuple[UniqueParameters, ...]]  # for each jurisdiction in the calibration

    @property
    def unique_cells(self) -> list[Cell]:
        return [(name, each.language, each.item) for name, sets in self.unique.items() for each in sets]


def calibrate_groups(
    pooled_fit: SeparateFit,
    members: Mapping[str, JurisdictionSample],
    rule: str,
    decided: Collection[tuple[str, str]] = (),
) -> MultigroupFit:
    """Fit the multiple-group model, from the fit of the pooled sample that has settled the items' models.

    `decided` has the (jurisdiction, item) that get parameters of their own whatever `rule` finds.
    """
    groups, params = language_groups(members, pooled_fit.cycle), pooled_fit.stage.params
    sets = np.zeros((len(groups), len(pooled_fit.cycle.data.items)), np.int64)
    fit = _standardised(fit_groups(groups, sets, np.tile(params, (len(groups), 1)), sets > 0))
    if decided:
        fit = fit.refitted(decided_sets(fit, decided))
    searched = with_unique_parameters(fit, rule)
    return searched if searched is fit and not decided else _standardised(searched)


def decided_sets(fit: MultigroupFit, decided: Collection[tuple[str, str]]) -> IntArray:
    """The fit's sets, and one more for each of these (jurisdiction, item) that it has."""
    sets, estimable = fit.sets.copy(), estimable_cells(fit)
    for jurisdiction, item in sorted(decided):
        cells = np.outer(
            [group.jurisdiction == jurisdiction for group in fit.groups], np.array(fit.items) == item
        )
        if (cells & np.array([answered(group.prepared.data) for group in fit.groups])).any() and not (
            cells & estimable
        ).any():
            raise IrtError(
                f"Item {item} has an empty category in {jurisdiction}, so it cannot be unique there. Drop it."
            )
        # The last group to have an item keeps what are then its own parameters, and the international ones.
        if (estimable & (sets == 0) & ~cells)[:, cells.any(axis=0)].any() or fit.held[cells].any():
            sets[cells & estimable & (sets == 0)] = sets[:, cells.any(axis=0)].max(initial=0) + 1
    return sets


def summarise_international(
    pooled_fit: SeparateFit, fit: MultigroupFit, members: Mapping[str, JurisdictionSample]
) -> InternationalFit:
    """Add the errors. Each group's own parameters are profiled out, so the cost is linear in the groups."""
    name, params = (
        pooled_fit.cycle.name,
        fit.params[
            (fit.sets == 0).argmax(axis=0).repeat(np.diff(fit.layout.first)),
            np.arange(fit.params.shape[1] - 2),
        ],
    )
    params = np.append(params, [0.0, 0.0])
    parameters = ItemParameters.from_stacked([name], fit.items, to_parameters(fit.layout, params)[None])
    entries = entries_of(parameters)
    item_rows, latent_rows, latent_by_items = _item_deviations(fit, members, pooled_fit.cycle)
    reported = fit
    if any(member.sample.scoring for member in members.values()):
        groups = language_groups(members, pooled_fit.cycle, for_scoring=True)
        reported = fit_groups(groups, fit.sets, fit.params, np.ones_like(fit.held))
        _, _, latent_rows, latent_by_items = _sums(reported, members)
    deviations = np.hstack(
        [
            item_rows @ parameter_jacobian(fit.layout, params)[entries[:, 1], entries[:, 2], :-2].T,
            latent_rows + item_rows @ latent_by_items,
        ]
    )
    covariance, design = deviations.T @ deviations, pooled_fit.cycle.sample.design
    no_replicates = np.zeros(parameters.a.shape, int)
    variation = SamplingVariation(
        covariance, deviations, 0.0, no_replicates, design.degrees_of_freedom, design.method, False
    )
    latent, population = (mixture(each.shares, each.moments)[0][:, None] for each in (fit, reported))
    fitted = Fitted((pooled_fit.cycle,), (pooled_fit.stage,), (Place(0, 0),), (Place(0, 0),))
    calibrations = calibration_table(fitted, [None]).with_columns(
        log_likelihood=float(fit.solution.point.log_likelihoods.sum()),
        latent_mean=latent[0, 0],
        latent_sd=latent[1, 0],
        iterations=pl.lit(fit.solution.evaluations, pl.Int64),
        max_gradient=fit.solution.gradient,
    )
    standard_errors = errors_like(parameters, entries, np.diag(covariance)[: len(entries)])
    summary = CycleFit(
        parameters, standard_errors, latent, population, (variation,), item_table(fitted), calibrations
    )
    return InternationalFit(summary, {member: unique_parameters(fit, member) for member in members})


def unique_parameters(fit: MultigroupFit, jurisdiction: str) -> tuple[UniqueParameters, ...]:
    return tuple(
        UniqueParameters(
            group.language, fit.items[i], int(fit.sets[g, i]), to_parameters(fit.layout, fit.params[g])[i]
        )
        for g, group in enumerate(fit.groups)
        if group.jurisdiction == jurisdiction
        for i in np.flatnonzero(fit.sets[g])
    )


def _standardised(fit: MultigroupFit) -> MultigroupFit:
    """The same fit on the scale of all groups together, on which slopes are screened."""
    (mean, sd), _ = mixture(fit.shares, fit.moments)
    unit = 1.0 if fit.groups[0].prepared.unit_slopes else 1 / sd
    start = np.array([rescaled(fit.layout, params, -mean * unit, unit) for params in fit.params])
    return fit_groups(fit.groups, fit.sets, start, fit.held)


def _sums(
    fit: MultigroupFit, members: Mapping[str, JurisdictionSample]
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Sum over the groups, with their means and SDs profiled out.

    Return the information of the item parameters and their gradient's deviations; then the deviations of the
    pooled mean and SD with the items held, and their (n_item_params, 2) derivatives in the items.
    """
    places, n_rows = pooled_rows([member.sample.design.spread().shape[0] for member in members.values()])
    rows_of, n = dict(zip(members, places, strict=True)), fit.params.shape[1] - 2
    information, gradients, moments, by_items = (
        np.zeros((n, n)),
        np.zeros((n_rows, n)),
        np.zeros((n_rows, 2)),
        np.zeros((n, 2)),
    )
    jacobians = mixture(fit.shares, fit.moments)[1]
    for g, derivatives in enumerate(fit.derivatives()):
        of_items, item_rows, inverse = profiled(
            derivatives.information, derivatives.deviations, np.array([n, n + 1])
        )
        to_pooled = inverse * [1, fit.moments[g, 1]] @ jacobians[g, :2]
        rows = rows_of[fit.groups[g].jurisdiction]
        information += of_items[:n, :n]
        gradients[rows] += item_rows[:, :n]
        moments[rows] += derivatives.deviations[:, n:] @ to_pooled + np.outer(
            derivatives.weight_deviations, jacobians[g, 2]
        )
        by_items -= derivatives.information[:n, n:] @ to_pooled
    return information, gradients, moments, by_items


def _item_deviations(
    fit: MultigroupFit, members: Mapping[str, JurisdictionSample], cycle: PreparedCycle
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The sampling deviations of the international `params`, and the last two results of `_sums`.

    The information is singular in the origin and unit of the scale, which the pooled mean and SD fix.
    """
    information, gradients, moments, by_items = _sums(fit, members)
    free = np.ones(len(information), bool)
    free[fit.layout.first[:-1][np.isin(fit.items, list(cycle.unit_slopes))]] = False
    constraints = by_items[free, : 1 if cycle.in_logits else 2]
    n_constraints = constraints.shape[1]
    bordered = np.block(
        [
            [information[np.ix_(free, free)], constraints],
            [constraints.T, np.zeros((n_constraints, n_constraints))],
        ]
    )
    try:
        inverse = np.linalg.inv(bordered)
    except np.linalg.LinAlgError:
        raise FitFailure(
            f"The data do not determine the items of {cycle.name}. Choose a simpler model."
        ) from None
    deviations = np.zeros(gradients.shape)
    deviations[:, free] = (
        np.hstack([gradients[:, free], -moments[:, :n_constraints]]) @ inverse[:, : free.sum()]
    )
    return deviations, moments, by_items
