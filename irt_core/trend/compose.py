"""From the cycles' separate calibrations to the trend of one analysis."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.errors import IrtError
from irt_core.calibration.joint import constrained
from irt_core.calibration.screen import screen_items
from irt_core.calibration.summary import CycleFit, resumed, summarise
from irt_core.data.parameters import Covariance
from irt_core.data.sample import Sample
from irt_core.options.analysis import Analysis
from irt_core.options.reasons import Reasons
from irt_core.trend import tables
from irt_core.trend.constrained import constrained_trend
from irt_core.trend.drift import find_drift
from irt_core.trend.linked import linked
from irt_core.trend.result import Trend
from irt_core.trend.scale import figures


def compose(
    fits: Mapping[str, CycleFit],
    samples: Mapping[str, Sample],
    analysis: Analysis,
    *,
    reference: str,
    testlets: Mapping[str, str],
    models: Mapping[str, str],
    bank: Any = None,
    vcov: Covariance | None = None,
    threads: int = 1,
) -> Trend:
    """Screen the items, look for drift, then link or refit. `samples` is read only where it is needed."""
    groups = tuple(fits)
    if reference not in groups:
        raise IrtError(f"The reference {reference} is not among the groups {', '.join(groups)}.")
    units, origin = units_of(fits, analysis, testlets), groups.index(reference)
    excluded = screened(fits, analysis)
    dif = find_drift(fits, samples, analysis, excluded, models, bank, vcov)
    dropped: Mapping[str, Collection[str]] = dif.dropped if dif else {}

    if analysis.calibration == "separate":
        scaled = linked(list(fits.values()), analysis, origin, units, excluded, dropped, vcov)
    else:
        cycles = [resumed(fits[name], samples[name], analysis.fit, models) for name in groups]
        if analysis.calibration == "common_slopes":
            # Drift in an item's location does no harm to this fit, so it acts in the link alone.
            fitted, _ = constrained(cycles, analysis.strategy, "joint", excluded, {}, None)
            scaled = linked([summarise(fitted, threads)], analysis, origin, units, excluded, dropped, vcov)
        else:
            fitted, excluded = constrained(
                cycles, analysis.strategy, analysis.approach, excluded, dropped, bank
            )
            scaled = constrained_trend(fitted, analysis, origin, units, threads)

    mean, sd = figures(scaled.maps, scaled.population).reshape(2, -1).copy()
    mean[origin], sd[origin] = 0.0, 1.0  # which they are but for rounding
    if not (np.isfinite(mean).all() and np.isfinite(sd).all() and np.isfinite(scaled.errors.sampling).all()):
        raise IrtError("The trend is not finite. Check the link items' parameters, and min_slope.")
    return Trend(
        groups=groups,
        reference=reference,
        analysis=analysis,
        mean=mean,
        sd=sd,
        errors=scaled.errors,
        parameters=scaled.parameters,
        shift=scaled.maps[0],
        stretch=scaled.maps[1],
        own_mean=scaled.population[0],
        own_sd=scaled.population[1],
        item_parameters=tables.item_parameters(scaled, analysis, units, excluded, dropped),
        item_drift=dif.item_drift if dif else pl.DataFrame(schema=tables.NO_DRIFT),
        calibrations=scaled.calibrations,
        unit_influence=tables.unit_influence(scaled),
        link=scaled.link,
        dif=dif,
        samples=samples,
    )


def screened(fits: Mapping[str, CycleFit], analysis: Analysis) -> Reasons:
    strategy = analysis.strategy
    reasons = (
        screen_items(fit.parameters, strategy.min_slope, strategy.exclude, fit.problems)
        for fit in fits.values()
    )
    return {cell: why for own in reasons for cell, why in own.items()}


def units_of(fits: Mapping[str, CycleFit], analysis: Analysis, testlets: Mapping[str, str]) -> dict[str, str]:
    """Each item's unit. An item without a testlet is its own, even if some testlet has its name."""
    testlets = testlets if analysis.units == "testlet" else {}
    taken = set(testlets.values())
    items = (item for fit in fits.values() for item in fit.parameters.items)
    return {item: testlets.get(item, f"{item} (item)" if item in taken else item) for item in items}
