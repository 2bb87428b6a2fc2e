"""A cycle's international calibration, and the sampling covariance of its item parameters."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, Frozen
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
from irt_core.jurisdictions.multigroup import (
    ROUGH,
    MultigroupFit,
    ProfiledDerivatives,
    fit_groups,
    fit_multigroup,
    profiled,
)
from irt_core.jurisdictions.national import NationalFit, as_scored, national_fit
from irt_core.jurisdictions.samples import Cell, JurisdictionSample, mixture, pooled_rows
from irt_core.jurisdictions.unique import (
    UniqueParameters,
    decided_sets,
    unique_parameters,
    with_unique_parameters,
)


@dataclass(frozen=True, eq=False)
class InternationalFit(Frozen):
    """On the scale where the jurisdictions together, each with the same weight, have mean 0 and SD 1."""

    summary: CycleFit  # of the international parameters: all that a link needs
    # These two have each jurisdiction in the calibration.
    unique: Mapping[str, tuple[UniqueParameters, ...]]
    national: Mapping[str, NationalFit]

    @property
    def unique_cells(self) -> list[Cell]:
        return [(name, each.language, each.item) for name, sets in self.unique.items() for each in sets]


def calibrate_international(
    pilot: SeparateFit,
    members: Mapping[str, JurisdictionSample],
    rule: str,
    units: Mapping[str, str],
    decided: Collection[tuple[str, str]] = (),
    with_item_fit: bool = False,
) -> InternationalFit:
    """Fit the multiple-group model with its errors, from the fit of the members' `pilot_sample`.

    `decided` has the (jurisdiction, item) that get parameters of their own whatever `rule` finds. Each
    group's own parameters are profiled out of the errors, so their cost is linear in the groups.
    """
    cycle = replace(pilot.cycle, params=pilot.stage.params)
    fit = fit_multigroup(members, cycle, ROUGH)
    if decided:
        fit = fit.refitted(decided_sets(fit, decided))
    fit = _standardised(with_unique_parameters(fit, rule))
    reported, sums, national = as_scored(fit, members), _Sums(fit, members), {}
    of_reported = sums if reported is fit else _Sums(reported, members)
    for name in members:
        derivatives = sums.add(name)
        if reported is not fit:
            derivatives = of_reported.add(name)
        national[name] = national_fit(name, fit, reported, derivatives, units, with_item_fit)
    unique = {name: unique_parameters(fit, name) for name in members}
    return InternationalFit(_summary(pilot, members, sums, of_reported), unique, national)


class _Sums:
    """Sums over the groups of a fit, with their means and SDs profiled out."""

    def __init__(self, fit: MultigroupFit, members: Mapping[str, JurisdictionSample]) -> None:
        places, n_rows = pooled_rows([member.sample.design.n_deviations for member in members.values()])
        n = fit.params.shape[1] - 2
        self.fit, self.rows_of = fit, dict(zip(members, places, strict=True))
        self.pooled, self.jacobians = mixture(fit.shares, fit.moments)
        self.information = np.zeros((n, n))  # of the item parameters
        self.gradients = np.zeros((n_rows, n))  # the deviations of their gradient
        self.moments = np.zeros((n_rows, 2))  # those of the pooled mean and SD, with the items held
        self.by_items = np.zeros((n, 2))  # the derivatives of these two in the items

    def add(self, jurisdiction: str) -> list[ProfiledDerivatives]:
        """Add a jurisdiction's groups, and return their derivatives."""
        groups, rows, n = self.fit.groups_of(jurisdiction), self.rows_of[jurisdiction], len(self.information)
        of_groups = [self.fit.derivatives(g) for g in groups]
        for g, derivatives in zip(groups, of_groups, strict=True):
            of_items, item_rows, inverse = profiled(
                derivatives.information, derivatives.deviations, np.array([n, n + 1])
            )
            to_pooled = inverse * [1, self.fit.moments[g, 1]] @ self.jacobians[g, :2]
            self.information += of_items[:n, :n]
            self.gradients[rows] += item_rows[:, :n]
            self.moments[rows] += derivatives.deviations[:, n:] @ to_pooled
            self.moments[rows] += np.outer(derivatives.weight_deviations, self.jacobians[g, 2])
            self.by_items -= derivatives.information[:n, n:] @ to_pooled
        return of_groups


def _summary(
    pilot: SeparateFit, members: Mapping[str, JurisdictionSample], sums: _Sums, of_reported: _Sums
) -> CycleFit:
    fit, designs = sums.fit, [member.sample.design for member in members.values()]
    sharing = (fit.sets == 0).argmax(axis=0).repeat(np.diff(fit.layout.first))
    params = np.append(fit.params[sharing, np.arange(len(sharing))], [0.0, 0.0])
    parameters = ItemParameters.from_stacked(
        [pilot.cycle.name], fit.items, to_parameters(fit.layout, params)[None]
    )
    entries, item_rows = entries_of(parameters), _item_deviations(sums, pilot.cycle)
    deviations = np.hstack(
        [
            item_rows @ parameter_jacobian(fit.layout, params)[entries[:, 1], entries[:, 2], :-2].T,
            of_reported.moments + item_rows @ of_reported.by_items,
        ]
    )
    covariance, df = deviations.T @ deviations, sum(design.degrees_of_freedom for design in designs)
    no_replicates, method = np.zeros(parameters.a.shape, int), pilot.cycle.sample.design.method
    variation = SamplingVariation(covariance, deviations, 0.0, no_replicates, df, method, False)
    fitted = Fitted((pilot.cycle,), (pilot.stage,), (Place(0, 0),), (Place(0, 0),))
    weights = np.concatenate([group.prepared.data.weights for group in fit.groups])
    calibrations = calibration_table(fitted, [None]).with_columns(
        n_persons=pl.lit(np.count_nonzero(weights), pl.Int64),
        n_without_response=pl.lit(sum(len(design.weights) for design in designs) - len(weights), pl.Int64),
        log_likelihood=float(fit.solution.point.log_likelihoods.sum()),
        latent_mean=sums.pooled[0],
        latent_sd=sums.pooled[1],
        iterations=pl.lit(fit.solution.evaluations, pl.Int64),
        max_gradient=fit.solution.gradient,
    )
    n_persons = np.sum([group.prepared.persons_by_item for group in fit.groups], axis=0)
    items = item_table(fitted).with_columns(n_persons=pl.col("item").replace_strict(fit.items, n_persons))
    standard_errors = errors_like(parameters, entries, np.diag(covariance)[: len(entries)])
    latent, population = sums.pooled[:, None], of_reported.pooled[:, None]
    return CycleFit(parameters, standard_errors, latent, population, (variation,), items, calibrations)


def _standardised(fit: MultigroupFit) -> MultigroupFit:
    """The same fit on the scale of all groups together, on which slopes are screened."""
    (mean, sd), _ = mixture(fit.shares, fit.moments)
    unit = 1.0 if fit.groups[0].prepared.unit_slopes else 1 / sd
    start = np.array([rescaled(fit.layout, params, -mean * unit, unit) for params in fit.params])
    return fit_groups(fit.groups, fit.sets, start, fit.held)


def _item_deviations(sums: _Sums, cycle: PreparedCycle) -> FloatArray:
    """The sampling deviations of the international `params`.

    The information is singular in the origin and unit of the scale, which the pooled mean and SD fix.
    """
    fit, information, gradients, moments = sums.fit, sums.information, sums.gradients, sums.moments
    free = np.ones(len(information), bool)
    free[fit.layout.first[:-1][np.isin(fit.items, list(cycle.unit_slopes))]] = False
    constraints = sums.by_items[free, : 1 if cycle.in_logits else 2]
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
    return deviations
