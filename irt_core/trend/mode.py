"""The mode effect: how much harder the same items are in a bridge than in the sample equivalent to it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from irt_core._base.errors import IrtError
from irt_core.calibration.summary import CycleFit
from irt_core.options.analysis import Analysis
from irt_core.trend.compose import screened, units_of
from irt_core.trend.linked import StackedFits, place_by_link
from irt_core.trend.result import MODE_EFFECTS


def mode_effects(
    earlier: CycleFit,
    bridge: CycleFit,
    sd: float,
    analysis: Analysis,
    testlets: Mapping[str, str],
    unlinked: Collection[tuple[str, str]],
) -> pl.DataFrame:
    """One row for the test, where `item` is null, and one for each common item. `sd` is the population's.

    Both samples have one population, so each separate calibration is standardised on its own sample. An
    item's effect is then the difference of its difficulties. The test's effect is the fall in the mean that a
    link by the common items would show.
    """
    fits = {fit.parameters.groups[0]: fit for fit in (earlier, bridge)}
    stacked, excluded = StackedFits([earlier, bridge]), screened(fits, analysis, unlinked)
    parameters, (means, sds) = stacked.parameters, stacked.population[..., None]
    common = parameters.present.all(axis=0) & (parameters.n_steps[0] == parameters.n_steps[1])
    effects = sd * np.diff((parameters.b - means) / sds, axis=0)[0]
    errors = sd * np.sqrt(((stacked.standard_errors[..., 1] / sds) ** 2).sum(axis=0))

    rows: list[tuple[str | None, float | None, float | None, float | None, str | None]] = []
    if analysis.calibration != "separate":
        analysis = replace(Analysis.of(), fit=analysis.fit)
    try:
        link = place_by_link([earlier, bridge], analysis, 0, units_of(fits, analysis, testlets), excluded, {})
    except IrtError as error:
        rows.append(
            (None, None, None, None, str(error) if common.any() else "the samples have no common item")
        )
    else:
        change = link.maps[0, 1] + link.maps[1, 1] * link.population[0, 1]
        reason = link.errors.not_estimable.get((0, 1))
        linking = None if reason else sd * np.sqrt(max(link.errors.corrected[1, 1], 0))
        rows.append((None, -sd * change, sd * np.sqrt(link.errors.sampling[1, 1]), linking, reason))
    for i in np.flatnonzero(common):
        item = parameters.items[i]
        # Without a usable slope a difficulty means nothing.
        unusable = [f"in {cycle}, {excluded[cycle, item]}" for cycle in fits if (cycle, item) in excluded]
        rows.append(
            (item, None, None, None, unusable[0]) if unusable else (item, effects[i], errors[i], None, None)
        )
    names = tuple(reversed(fits))
    return pl.DataFrame([(*names, *row) for row in rows], MODE_EFFECTS, orient="row").fill_nan(None)
