"""From the cycles' separate calibrations to their trend by common items."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.errors import IrtError
from irt_core.calibration.joint import constrained
from irt_core.calibration.screen import screen_items
from irt_core.calibration.summary import CycleFit, resumed, summarise
from irt_core.data.bank import bank_standard_errors, read_bank
from irt_core.data.parameters import Covariance
from irt_core.data.sample import Sample
from irt_core.options.analysis import Analysis
from irt_core.options.reasons import Exclusion, Reason, Reasons
from irt_core.options.scale import ScaleDefinition
from irt_core.trend import tables
from irt_core.trend.constrained import BankErrors, place_by_constraints
from irt_core.trend.drift import find_drift
from irt_core.trend.linked import place_by_link
from irt_core.trend.placement import mapped_moments
from irt_core.trend.result import MODE_EFFECTS, Trend
from irt_core.trend.selection import counts_selection, with_selection_error


def compose(
    fits: Mapping[str, CycleFit],
    samples: Mapping[str, Sample],
    analysis: Analysis,
    *,
    reference: str | None,
    testlets: Mapping[str, str],
    models: Mapping[str, str],
    unlinked: Collection[tuple[str, str]] = (),
    bank: Any = None,
    vcov: Covariance | None = None,
    threads: int = 1,
) -> Trend:
    """Screen the items, look for drift, then link or refit. `samples` is read only where it is needed.

    The `reference` gets mean 0 and SD 1. Without one, the trend keeps the metric of the `bank`.
    """
    groups = tuple(fits)
    units, origin = units_of(fits, analysis, testlets), 0 if reference is None else groups.index(reference)
    excluded = screened(fits, analysis, unlinked)
    dif = find_drift(fits, samples, analysis, excluded, models, bank, vcov)
    dropped: Mapping[str, Collection[str]] = dif.dropped if dif else {}

    if analysis.calibration == "separate":
        placement = place_by_link(list(fits.values()), analysis, origin, units, excluded, dropped, vcov)
    else:
        cycles = [resumed(fits[name], samples[name], analysis.fit, models) for name in groups]
        if analysis.calibration == "common_slopes":
            # Drift in an item's location does no harm to this fit, so it acts in the link alone.
            fitted, _ = constrained(cycles, analysis.strategy, "joint", excluded, {}, None)
            placement = place_by_link(
                [summarise(fitted, threads)], analysis, origin, units, excluded, dropped, vcov
            )
        else:
            fitted, excluded = constrained(
                cycles, analysis.strategy, analysis.approach, excluded, dropped, bank
            )
            bank_errors = None if bank is None else BankErrors(read_bank(bank), bank_standard_errors(bank))
            standard = None if reference is None else origin
            placement = place_by_constraints(fitted, analysis, standard, units, threads, bank_errors)

    if counts_selection(analysis) and len(groups) > 1:
        placement = with_selection_error(
            placement, list(fits.values()), analysis, origin, units, excluded, vcov
        )

    mean, sd = mapped_moments(placement.maps, placement.population).reshape(2, -1).copy()
    if reference is not None:
        mean[origin], sd[origin] = 0.0, 1.0  # which they are but for rounding
    if not (
        np.isfinite(mean).all() and np.isfinite(sd).all() and np.isfinite(placement.errors.sampling).all()
    ):
        raise IrtError("The trend is not finite. Check the link items' parameters, and min_slope.")
    return Trend(
        groups=groups,
        reference=groups[origin],
        analysis=analysis,
        mean=mean,
        sd=sd,
        errors=placement.errors,
        parameters=placement.parameters,
        shift=placement.maps[0],
        stretch=placement.maps[1],
        own_mean=placement.population[0],
        own_sd=placement.population[1],
        item_parameters=tables.item_parameters(placement, analysis, units, excluded, dropped),
        item_drift=dif.item_drift if dif else pl.DataFrame(schema=tables.NO_DRIFT),
        calibrations=placement.calibrations,
        links=ScaleDefinition(groups[origin], on_bank=reference is None).links(groups),
        mode_effects=MODE_EFFECTS.to_frame(),
        link=placement.link,
        dif=dif,
        samples=samples,
    )


def screened(
    fits: Mapping[str, CycleFit], analysis: Analysis, unlinked: Collection[tuple[str, str]] = ()
) -> Reasons:
    """Why each (cycle, item) may not link: the slope screen, `exclude`, or the decisions in `unlinked`."""
    strategy = analysis.strategy
    reasons = (
        screen_items(fit.parameters, strategy.min_slope, strategy.exclude, fit.problems)
        for fit in fits.values()
    )
    decided = {
        (cycle, item): Reason.of(Exclusion.UNLINKED)
        for cycle, item in unlinked
        if cycle in fits and item in fits[cycle].parameters.items
    }
    return {cell: why for of_cycle in reasons for cell, why in of_cycle.items()} | decided


def units_of(fits: Mapping[str, CycleFit], analysis: Analysis, testlets: Mapping[str, str]) -> dict[str, str]:
    """Each item's unit. An item without a testlet is its own, even if some testlet has its name."""
    testlets = testlets if analysis.units == "testlet" else {}
    taken = set(testlets.values())
    items = (item for fit in fits.values() for item in fit.parameters.items)
    return {item: testlets.get(item, f"{item} (item)" if item in taken else item) for item in items}
