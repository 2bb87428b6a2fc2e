"""The error of a trend whose link items were selected by purification or regularisation.

The selected items agree because they were selected, so a jackknife over them is too small, and a jackknife
of the whole selection is erratic and slow. The bisquare link on all items has an honest error. The selected
estimate's mean squared error is taken as that error's square plus the squared distance between the two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from irt_core._base.errors import IrtError
from irt_core.calibration.summary import CycleFit
from irt_core.data.parameters import Covariance
from irt_core.options.analysis import Analysis
from irt_core.options.link import ErrorOptions, LinkOptions
from irt_core.options.reasons import Reasons
from irt_core.trend.linked import place_by_link
from irt_core.trend.placement import PlacedCycles, mapped_moments
from irt_core.uncertainty import difference_variances


def counts_selection(analysis: Analysis) -> bool:
    """Whether the analysis selects its link items, and its errors are to allow for that."""
    selects = analysis.dif == "purify" or analysis.calibration == "regularized"
    return selects and analysis.fit.conventions != "irtlink" and analysis.error_options.method != "none"


def with_selection_error(
    placement: PlacedCycles,
    fits: Sequence[CycleFit],
    analysis: Analysis,
    reference: int,
    units: Mapping[str, str],
    excluded: Reasons,
    vcov: Covariance | None,
) -> PlacedCycles:
    """Replace the linking error of every change. `fits` are the cycles' separate calibrations."""
    cells = ((fit.parameters.groups[0], item) for fit in fits for item in fit.parameters.items)
    freed = {cell for cell in cells if cell[1] in analysis.strategy.free_items}
    try:
        robust = place_by_link(
            fits, _bisquare_like(analysis), reference, units, {*excluded, *freed}, {}, vcov
        )
    except IrtError as error:  # as when only a bank joins the cycles
        note = f"The linking errors do not count the selection of items, which needs a bisquare link. {error}"
        last = pl.int_range(pl.len()) == pl.len() - 1
        notes = pl.concat_str("note", pl.when(last).then(pl.lit(note)), separator=" ", ignore_nulls=True)
        return replace(
            placement, calibrations=placement.calibrations.with_columns(note=notes.replace("", None))
        )
    n, errors = len(fits), placement.errors
    selected = mapped_moments(placement.maps, placement.population)
    # Only changes from the reference are compared, since a bank has an origin and unit of its own.
    changes = np.kron(np.eye(2), np.eye(n) - np.eye(n)[reference])
    rescaled = changes * selected[n + reference]
    distance = changes @ selected - rescaled @ mapped_moments(robust.maps, robust.population)

    def excess(name: str) -> np.ndarray:
        of_robust, of_selected = getattr(robust.errors, name), getattr(errors, name)
        return np.asarray(rescaled @ of_robust @ rescaled.T - changes @ of_selected @ changes.T)

    lift = _lift_to_zero(robust.errors.corrected, n)
    added = np.outer(distance, distance) + excess("sampling")
    errors = replace(
        errors,
        raw=errors.raw + excess("raw") + added,
        corrected=errors.corrected + excess("corrected") + added + rescaled @ lift @ rescaled.T,
        n_units=robust.errors.n_units,
        linking_df=robust.errors.linking_df,
        not_estimable=robust.errors.not_estimable,
    )
    return replace(placement, errors=errors)


def _lift_to_zero(covariance: np.ndarray, n_cycles: int) -> np.ndarray:
    """What to add to a signed covariance so that no change's variance is below 0, as its table shows it.

    Each pair of cycles is treated by itself, so that a later cycle changes no earlier error.
    """
    lift = np.zeros_like(covariance)
    for statistic in (slice(0, n_cycles), slice(n_cycles, None)):
        of_changes = difference_variances(covariance[statistic, statistic])
        lift[statistic, statistic] = np.minimum(of_changes, 0) / 2
    return lift


def _bisquare_like(analysis: Analysis) -> Analysis:
    """The analysis with a bisquare link in place of its own, on the same cycles and anchor."""
    approach = "joint_restricted" if analysis.calibration == "fixed" else analysis.approach
    link = LinkOptions.of(approach=approach, method="bisquare")
    if analysis.link is None:
        return replace(analysis, link=link, error_options=ErrorOptions.of())
    fixed_scale = analysis.scale_chosen and analysis.link.fixed_scale
    return replace(analysis, link=replace(link, anchor=analysis.link.anchor, fixed_scale=fixed_scale))
