"""A trend from separate calibrations, through a link."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.derivatives import jacobian
from irt_core._base.errors import IrtError
from irt_core.calibration.covariance import entries_of, labels_of, summed
from irt_core.calibration.replicates import refined
from irt_core.calibration.summary import CycleFit, SamplingVariation
from irt_core.data.parameters import Covariance, CovarianceBlock, ItemParameters
from irt_core.linking.errors.estimate import estimate_errors
from irt_core.linking.link import Link, fit_link
from irt_core.options.analysis import Analysis
from irt_core.trend.placement import PlacedCycles, mapped_moments, standardised
from irt_core.trend.result import TrendErrors


def stack_parameters(parts: Sequence[ItemParameters]) -> ItemParameters:
    """The parameters of different cycles as one record, with the items in the order of their first use."""
    items = dict.fromkeys(item for part in parts for item in part.items)
    column_of, width = {item: i for i, item in enumerate(items)}, max(len(part.names) for part in parts)
    blocks = []
    for part in parts:
        block = np.full((len(part.groups), len(items), width), np.nan)
        block[..., 2] = 0.0
        block[:, [column_of[item] for item in part.items], : len(part.names)] = part.stacked
        blocks.append(block)
    cycles = [cycle for part in parts for cycle in part.groups]
    return ItemParameters.from_stacked(cycles, list(items), np.vstack(blocks))


class StackedFits:
    """Several fits as one set of item parameters, with the place of each fit's outputs in it."""

    def __init__(self, fits: Sequence[CycleFit]) -> None:
        self.fits = fits
        self.parameters = stack_parameters([fit.parameters for fit in fits])
        cycles, column_of = self.parameters.groups, {item: i for i, item in enumerate(self.parameters.items)}
        self.standard_errors = np.full(self.parameters.stacked.shape, np.nan)
        # For each fit: its item parameters' indices into `stacked`, and those of its means and SDs.
        self.entries: list[tuple[IntArray, IntArray, IntArray]] = []
        self.moment_entries: list[IntArray] = []
        for fit in fits:
            rows = np.array([cycles.index(cycle) for cycle in fit.parameters.groups])
            columns = np.array([column_of[item] for item in fit.parameters.items])
            cells = np.ix_(rows, columns, np.arange(len(fit.parameters.names)))
            self.standard_errors[cells] = fit.standard_errors
            c, i, k = entries_of(fit.parameters).T
            self.entries.append((rows[c], columns[i], k))
            self.moment_entries.append(np.concatenate([rows, len(cycles) + rows]))
        self.population = np.hstack([fit.population for fit in fits])
        # For each cycle: its fit's number, and how its sampling moves that fit.
        self.variations = [(f, variation) for f, fit in enumerate(fits) for variation in fit.variations]
        self.dependent = all(variation.recurs for _, variation in self.variations)
        self.unit_slopes = all(fit.unit_slopes for fit in fits)

    def vcov(self) -> Covariance:
        """The sampling covariance of the item parameters: one block a fit, or one in all if persons recur."""
        labelled = [(labels_of(fit.parameters, entries_of(fit.parameters)), fit) for fit in self.fits]
        if self.dependent:
            summed(
                [variation.deviations[:, :1] for _, variation in self.variations]
            )  # refuses unequal designs
            rows = np.hstack(
                [summed([v.deviations[:, : len(labels)] for v in fit.variations]) for labels, fit in labelled]
            )
            all_labels = tuple(label for labels, _ in labelled for label in labels)
            return Covariance((CovarianceBlock(all_labels, rows.T @ rows),))
        blocks = []
        for labels, fit in labelled:
            n = len(labels)
            blocks.append(
                CovarianceBlock(labels, np.sum([v.covariance[:n, :n] for v in fit.variations], axis=0))
            )
        return Covariance(tuple(blocks))

    def link(
        self,
        analysis: Analysis,
        reference: int,
        excluded: Collection[tuple[str, str]],
        dropped: Mapping[str, Collection[str]],
        vcov: Covariance,
    ) -> Link:
        """Link without the `excluded` cells, and without `dropped[c]` in the step that ends in cycle c."""
        parameters = self.parameters
        usable, column_of = parameters.present, {item: i for i, item in enumerate(parameters.items)}
        for cycle, item in excluded:
            usable[parameters.groups.index(cycle), column_of[item]] = False
        if analysis.fit.conventions == "irtlink":
            # There a flagged item leaves every link, and is not counted.
            usable &= ~np.isin(parameters.items, [item for items in dropped.values() for item in items])
        options = replace(analysis.link_options(self.unit_slopes), ref=parameters.groups[reference])
        return fit_link(parameters, options, usable=usable, dropped=dropped, vcov=vcov)

    def moments(self, values: np.ndarray, reference: int) -> np.ndarray:
        """The trend's means and SDs, from one vector: the link's mu and sigma, the fits' means and SDs."""
        maps, population = values.reshape(2, 2, -1)
        return mapped_moments(self.standardised(maps, population, reference), population)

    def standardised(self, maps: np.ndarray, population: np.ndarray, reference: int) -> np.ndarray:
        # Unit slopes fix the scale in logits, so the reference's SD only rescales it and adds no error.
        unit = maps[1, reference] * self.population[1, reference] if self.unit_slopes else None
        return standardised(maps, population, reference, unit)


def place_by_link(
    fits: Sequence[CycleFit],
    analysis: Analysis,
    reference: int,
    units: Mapping[str, str],
    excluded: Collection[tuple[str, str]],
    dropped: Mapping[str, Collection[str]],
    vcov: Covariance | None = None,
) -> PlacedCycles:
    """Link the fits, and carry the link's and the samples' errors to the trend by the delta method.

    A given `vcov` replaces the fits' covariance of the item parameters.
    """
    stacked = StackedFits(fits)
    n = len(stacked.parameters.groups)
    link, link_errors, maps = None, None, np.array([np.zeros(n), np.ones(n)])
    link_by_items = np.zeros((2 * n, *stacked.standard_errors.shape))
    if n > 1:
        covariance = vcov or stacked.vcov()
        link = stacked.link(analysis, reference, excluded, dropped, covariance)
        link_errors = estimate_errors(link, analysis.error_options, units=units, vcov=covariance)
        maps, link_by_items = np.array([link.mu, link.sigma]), link.jacobian
    estimate = np.concatenate([maps.ravel(), stacked.population.ravel()])
    gradient = jacobian(lambda values: stacked.moments(values, reference), estimate)
    by_link, by_population = gradient[:, : 2 * n], gradient[:, 2 * n :]

    deviations, sampling = [], np.zeros((2 * n, 2 * n))
    for f, variation in stacked.variations:
        by_items = by_link @ link_by_items[:, *stacked.entries[f]]
        by_fit = np.hstack([by_items, by_population[:, stacked.moment_entries[f]]])
        # A robust minimum jumps under small changes, so its replicates go through the smoothed derivatives.
        if variation.replicate_factor and link is not None and not link.options.robust and vcov is None:
            deviations.append(_relinked(stacked, link, f, variation, reference, by_fit))
            sampling += deviations[-1].T @ deviations[-1]
        else:
            deviations.append(variation.deviations @ by_fit.T)
            if vcov is not None:
                by_fit[:, : by_items.shape[1]] = 0  # the items' part comes from `vcov` below
            sampling += by_fit @ variation.covariance @ by_fit.T
    if stacked.dependent and vcov is None:
        sampling = summed(deviations).T @ summed(deviations)
    errors = TrendErrors(
        sampling=sampling,
        raw=np.zeros_like(sampling),
        corrected=np.zeros_like(sampling),
        n_units=np.zeros((n, n), int),
        linking_df=np.zeros((n, n)),
        not_estimable={},
        units=(),
        unit_shifts=np.zeros((0, 2 * n)),
        deviations=tuple(deviations),
        dependent=stacked.dependent,
        sampling_df=np.array([variation.degrees_of_freedom for _, variation in stacked.variations], float),
        sampling_methods=tuple(variation.method for _, variation in stacked.variations),
    )
    if link_errors is not None:
        errors = replace(
            errors,
            sampling=sampling if vcov is None else sampling + by_link @ link_errors.sampling @ by_link.T,
            raw=by_link @ link_errors.raw @ by_link.T,
            corrected=by_link @ link_errors.corrected @ by_link.T,
            n_units=link_errors.n_units,
            linking_df=link_errors.linking_df,
            not_estimable=dict(link_errors.not_estimable),
            units=tuple(link_errors.unit_names),
            unit_shifts=link_errors.unit_shifts @ by_link.T,
        )
    unlinked = np.zeros_like(stacked.parameters.present)
    return PlacedCycles(
        parameters=stacked.parameters,
        standard_errors=stacked.standard_errors,
        in_link=unlinked if link is None else link.in_link,
        links_back=unlinked if link is None else link.links_back,
        maps=stacked.standardised(maps, stacked.population, reference),
        population=stacked.population,
        errors=errors,
        items=pl.concat(fit.items for fit in fits),
        calibrations=pl.concat(fit.calibrations for fit in fits),
        link=link,
    )


def _relinked(
    stacked: StackedFits, link: Link, f: int, variation: SamplingVariation, reference: int, by_fit: FloatArray
) -> FloatArray:
    """The trend's deviations when the link is repeated on each replicate's recalibration of fit f.

    `by_fit`, the trend's derivatives in the fit's outputs, serves the replicates for which it is as good.
    """
    full, entries, root = stacked.parameters, stacked.entries[f], np.sqrt(variation.replicate_factor)
    changes = variation.deviations / root
    centre = stacked.moments(np.concatenate([link.mu, link.sigma, stacked.population.ravel()]), reference)

    def relinked(number: int) -> FloatArray:
        values, population = full.stacked.copy(), stacked.population.flatten()
        values[entries] += changes[number, : len(entries[0])]
        population[stacked.moment_entries[f]] += changes[number, len(entries[0]) :]
        try:
            maps = link.refit(ItemParameters.from_stacked(full.groups, full.items, values))
        except IrtError as error:
            names = ", ".join(stacked.fits[f].parameters.groups)
            raise IrtError(f"Under replicate {number + 1} of {names}: {error}") from None
        return (stacked.moments(np.concatenate([*maps, population]), reference) - centre).reshape(2, -1).T

    # Each cycle's mean and SD are one part, so that a later cycle changes no earlier error.
    linear = (changes @ by_fit.T).reshape(len(changes), 2, -1).swapaxes(1, 2)
    by_cycle = refined(linear, abs(changes).max(axis=1), relinked)
    return np.asarray(by_cycle.swapaxes(1, 2).reshape(len(changes), -1) * root)
