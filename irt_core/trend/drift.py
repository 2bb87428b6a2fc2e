"""Drift along a trend. Except under `joint`, a cycle's flags depend only on the cycles up to it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.errors import IrtError
from irt_core.calibration.prepare import PreparedCycle
from irt_core.calibration.screen import screen_items
from irt_core.calibration.summary import CycleFit, resumed
from irt_core.data.bank import read_bank
from irt_core.data.parameters import Covariance, ItemParameters
from irt_core.data.sample import Sample
from irt_core.drift.comparison import Comparison
from irt_core.drift.result import Dif, joined
from irt_core.drift.search import search_drift
from irt_core.options.analysis import Analysis
from irt_core.options.drift import DifOptions
from irt_core.options.reasons import Reasons
from irt_core.trend.linked import StackedFits


def find_drift(
    fits: Mapping[str, CycleFit],
    samples: Mapping[str, Sample],
    analysis: Analysis,
    excluded: Reasons,
    models: Mapping[str, str],
    bank: Any = None,
    vcov: Covariance | None = None,
) -> Dif | None:
    """Look for drift in each step or window of the analysis. None if there is nothing to compare.

    Without `dif = "purify"` one step of the parameter RMSD is a diagnostic: it flags, and drops nothing.
    """
    names, purify, fixed = list(fits), analysis.dif == "purify", analysis.calibration == "fixed"
    options = (
        analysis.drift
        if purify
        else DifOptions.of(conventions=analysis.fit.conventions, procedure="one_step")
    )
    banked = None if bank is None else read_bank(bank)
    anchor = analysis.link.anchor if analysis.link else None
    unusable = set(excluded) | {
        (name, item)
        for name, fit in fits.items()
        for item in fit.parameters.items
        if item in analysis.strategy.free_items or (anchor is not None and item not in anchor)
    }

    @cache
    def cycle(name: str) -> PreparedCycle:
        return resumed(fits[name], samples[name], analysis.fit, models)

    def comparison_of(window: Sequence[str]) -> Comparison:
        stacked = StackedFits([fits[name] for name in window])
        counts = (row for fit in stacked.fits for row in fit.items["group", "item", "n_persons"].rows())
        comparison = Comparison.of(
            stacked.parameters,
            unusable,
            np.hstack([fit.latent for fit in stacked.fits]),
            {(name, item): count for name, item, count in counts},
            [(variation.method, variation.degrees_of_freedom) for _, variation in stacked.variations],
            lambda: vcov or stacked.vcov(),
            lambda: [cycle(name) for name in window],
        )
        return comparison if banked is None else _with_bank(comparison, banked, analysis.strategy.min_slope)

    parts: list[Dif] = []
    ends = range(1 if banked is None else 0, len(names))
    for end in ends[-1:] if analysis.approach == "joint" else ends:
        comparison = comparison_of(
            names[end - 1 if analysis.approach == "chain" and not fixed else 0 : end + 1]
        )
        known: Collection[str] = (
            parts[-1].flagged if parts and purify and analysis.approach == "joint_restricted" else ()
        )
        n_cycles = len(comparison.parameters.groups)
        if analysis.approach != "joint" and n_cycles > 2:
            comparison = replace(comparison, first_tested=n_cycles - 1)
        try:
            part = search_drift(comparison, options, known)
        except IrtError:
            if purify:
                raise
            continue  # the trend itself says what is wrong, or can do without this link
        if purify and fixed:
            # The bank keeps the item's earlier values, against which the next cycle is tested afresh.
            unusable |= {(names[end], item) for item in part.flagged}
        parts.append(part if analysis.approach == "joint" else _as_one_step(part, names[end]))
    if not parts:
        return None
    return joined(parts) if purify else replace(joined(parts), dropped={}, notes=())


def _as_one_step(part: Dif, cycle: str) -> Dif:
    """A pooled target gives both cycles of a step an RMSD. The larger one stands for the step."""
    if part.options.rmsd_target != "pooled":
        return part
    rows = part.item_drift.sort("round", "item", "flagged", "value").with_columns(group=pl.lit(cycle))
    return replace(part, item_drift=rows.unique(["round", "item"], keep="last", maintain_order=True))


def _with_bank(comparison: Comparison, bank: ItemParameters, min_slope: float) -> Comparison:
    """The bank as a first cycle without sampling error."""
    calibrated = comparison.parameters
    values = np.full((1, *calibrated.stacked.shape[1:]), np.nan)
    values[..., 2] = 0.0
    for banked, item, steps in zip(bank.stacked[0], bank.items, bank.n_steps[0], strict=True):
        if item in calibrated.items and steps <= calibrated.tau.shape[2]:
            values[0, calibrated.items.index(item), : 3 + steps] = banked[: 3 + steps]
    parameters = ItemParameters.from_stacked(
        bank.groups + calibrated.groups, calibrated.items, np.vstack([values, calibrated.stacked])
    )
    # Fixed calibration never holds an item whose banked slope fails the screen.
    weak = np.isin(calibrated.items, [item for _, item in screen_items(bank, min_slope)])
    return replace(
        comparison,
        parameters=parameters,
        usable=np.vstack([parameters.present[:1], comparison.usable]) & ~weak,
        latent=np.hstack([[[0.0], [1.0]], comparison.latent]),
        n_persons=np.vstack([0 * comparison.n_persons[:1], comparison.n_persons]),
    )
