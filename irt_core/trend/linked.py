"""A trend from calibrations on their own scales, through a link."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.derivatives import jacobian
from irt_core._base.errors import IrtError
from irt_core.calibration.covariance import entries_of, labels_of, summed
from irt_core.calibration.summary import CycleFit, SamplingVariation
from irt_core.data.parameters import Covariance, CovarianceBlock, ItemParameters
from irt_core.linking.error import estimate_errors
from irt_core.linking.link import Link, fit_link
from irt_core.options.analysis import Analysis
from irt_core.trend.result import TrendErrors
from irt_core.trend.scale import Scaled, figures, rebased


class Calibrations:
    """Several fits side by side."""

    def __init__(self, fits: Sequence[CycleFit]) -> None:
        self.fits = fits
        groups = [group for fit in fits for group in fit.parameters.groups]
        place = {
            item: i for i, item in enumerate(dict.fromkeys(i for fit in fits for i in fit.parameters.items))
        }
        width = max(len(fit.parameters.names) for fit in fits)
        values, self.standard_errors = np.full((2, len(groups), len(place), width), np.nan)
        values[..., 2] = 0.0
        # For each fit: where its entries are in the whole, and where its means and SDs are.
        self.entries: list[tuple[IntArray, IntArray, IntArray]] = []
        self.moments: list[IntArray] = []
        for fit in fits:
            rows = np.array([groups.index(group) for group in fit.parameters.groups])
            columns = np.array([place[item] for item in fit.parameters.items])
            cells = np.ix_(rows, columns, np.arange(len(fit.parameters.names)))
            values[cells], self.standard_errors[cells] = fit.parameters.stacked, fit.standard_errors
            g, i, k = entries_of(fit.parameters).T
            self.entries.append((rows[g], columns[i], k))
            self.moments.append(np.concatenate([rows, len(groups) + rows]))
        self.parameters = ItemParameters.from_stacked(groups, list(place), values)
        self.population = np.hstack([fit.population for fit in fits])
        self.variations = [(f, spread) for f, fit in enumerate(fits) for spread in fit.variations]
        self.dependent = all(spread.recurs for _, spread in self.variations)
        self.unit_slopes = all(fit.unit_slopes for fit in fits)

    def vcov(self) -> Covariance:
        labels = [labels_of(fit.parameters, entries_of(fit.parameters)) for fit in self.fits]
        parts = list(zip(labels, self.fits, strict=True))
        if self.dependent:
            summed([spread.deviations[:, :1] for _, spread in self.variations])  # refuses unequal designs
            rows = np.hstack(
                [summed([s.deviations[:, : len(own)] for s in fit.variations]) for own, fit in parts]
            )
            return Covariance(
                (CovarianceBlock(tuple(label for own in labels for label in own), rows.T @ rows),)
            )
        matrices = [
            np.sum([s.covariance[: len(own), : len(own)] for s in fit.variations], axis=0)
            for own, fit in parts
        ]
        return Covariance(tuple(map(CovarianceBlock, labels, matrices)))

    def link(
        self,
        analysis: Analysis,
        reference: int,
        excluded: Collection[tuple[str, str]],
        dropped: Mapping[str, Collection[str]],
        vcov: Covariance,
    ) -> Link:
        parameters = self.parameters
        usable, place = parameters.present, {item: i for i, item in enumerate(parameters.items)}
        for group, item in excluded:
            usable[parameters.groups.index(group), place[item]] = False
        if analysis.fit.conventions == "irtlink":
            # There a flagged item leaves every link, and is not counted.
            usable &= ~np.isin(parameters.items, [item for items in dropped.values() for item in items])
        options = replace(analysis.link_options(self.unit_slopes), ref=parameters.groups[reference])
        return fit_link(parameters, options, usable=usable, dropped=dropped, vcov=vcov)

    def figures(self, values: np.ndarray, reference: int) -> np.ndarray:
        """The trend from a link's mu and sigma, then the populations' means and SDs, in one vector."""
        maps, population = values.reshape(2, 2, -1)
        return figures(self.rebased(maps, population, reference), population)

    def rebased(self, maps: np.ndarray, population: np.ndarray, reference: int) -> np.ndarray:
        # Unit slopes give a scale of their own, the logit, which the trend's unit merely rescales.
        unit = maps[1, reference] * self.population[1, reference] if self.unit_slopes else None
        return rebased(maps, population, reference, unit)


def linked(
    fits: Sequence[CycleFit],
    analysis: Analysis,
    reference: int,
    units: Mapping[str, str],
    excluded: Collection[tuple[str, str]],
    dropped: Mapping[str, Collection[str]],
    vcov: Covariance | None = None,
) -> Scaled:
    """A given `vcov` stands for the fits' own covariance of the item parameters."""
    every = Calibrations(fits)
    n = len(every.parameters.groups)
    link, found, names, shifts = None, None, tuple[str, ...](), np.zeros((0, 2 * n))
    maps, slopes = np.array([np.zeros(n), np.ones(n)]), np.zeros((2 * n, *every.standard_errors.shape))
    if n > 1:
        covariance = vcov or every.vcov()
        link = every.link(analysis, reference, excluded, dropped, covariance)
        found = estimate_errors(link, analysis.error_options, units=units, vcov=covariance)
        maps, slopes = np.array([link.mu, link.sigma]), link.jacobian
    at = np.concatenate([maps.ravel(), every.population.ravel()])
    gradient = jacobian(lambda values: every.figures(values, reference), at)
    by_link, by_population = gradient[:, : 2 * n], gradient[:, 2 * n :]

    deviations, sampling = [], np.zeros((2 * n, 2 * n))
    for f, spread in every.variations:
        own = np.hstack([by_link @ slopes[:, *every.entries[f]], by_population[:, every.moments[f]]])
        # A robust minimum jumps about under small changes, so its replicates go through the smoothed slopes.
        if spread.replicate_factor and link is not None and not link.options.robust and vcov is None:
            deviations.append(_relinked(every, link, f, spread, reference))
            sampling += deviations[-1].T @ deviations[-1]
        else:
            deviations.append(spread.deviations @ own.T)
            own[:, : len(every.entries[f][0])] *= vcov is None
            sampling += own @ spread.covariance @ own.T
    if every.dependent and vcov is None:
        sampling = summed(deviations).T @ summed(deviations)
    nothing = np.zeros((n, n), int)
    errors = TrendErrors(
        sampling=sampling,
        raw=0 * sampling,
        corrected=0 * sampling,
        n_units=nothing,
        linking_df=nothing + 0.0,
        not_estimable={},
        deviations=tuple(deviations),
        dependent=every.dependent,
        sampling_df=np.array([spread.degrees_of_freedom for _, spread in every.variations], float),
        sampling_methods=tuple(spread.method for _, spread in every.variations),
    )
    if found is not None:
        names, shifts = tuple(found.unit_names), found.unit_shifts @ by_link.T
        errors = replace(
            errors,
            sampling=sampling if vcov is None else sampling + by_link @ found.sampling @ by_link.T,
            raw=by_link @ found.raw @ by_link.T,
            corrected=by_link @ found.corrected @ by_link.T,
            n_units=found.n_units,
            linking_df=found.degrees_of_freedom,
            not_estimable=dict(found.not_estimable),
        )
    return Scaled(
        every.parameters,
        every.standard_errors,
        np.zeros_like(every.parameters.present) if link is None else link.in_link,
        np.zeros_like(every.parameters.present) if link is None else link.links_back,
        every.rebased(maps, every.population, reference),
        every.population,
        errors,
        names,
        shifts,
        pl.concat(fit.items for fit in fits),
        pl.concat(fit.calibrations for fit in fits),
        link,
    )


def _relinked(
    every: Calibrations, link: Link, f: int, spread: SamplingVariation, reference: int
) -> FloatArray:
    """The trend's deviations when the link is repeated on each of one cycle's recalibrations."""
    full, entries, root = every.parameters, every.entries[f], np.sqrt(spread.replicate_factor)
    stacked, rows = full.stacked, []
    for number, change in enumerate(spread.deviations / root):
        values, population = stacked.copy(), every.population.flatten()
        values[entries] += change[: len(entries[0])]
        population[every.moments[f]] += change[len(entries[0]) :]
        try:
            maps = link.refit(ItemParameters.from_stacked(full.groups, full.items, values))
        except IrtError as error:
            names = ", ".join(every.fits[f].parameters.groups)
            raise IrtError(f"Under replicate {number + 1} of {names}: {error}") from None
        rows.append(every.figures(np.concatenate([*maps, population]), reference))
    centre = every.figures(np.concatenate([link.mu, link.sigma, every.population.ravel()]), reference)
    return np.asarray((np.array(rows) - centre) * root)
