"""Drift along a trend. Except under `joint`, a cycle's flags depend only on the cycles up to it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.errors import IrtError
from irt_core.calibration.joint import read_bank
from irt_core.calibration.prepare import PreparedCycle
from irt_core.calibration.screen import screen_items
from irt_core.calibration.summary import CycleFit, resumed
from irt_core.data.parameters import Covariance, ItemParameters
from irt_core.data.sample import Sample
from irt_core.drift.evidence import Evidence, usable_cells, variance_df
from irt_core.drift.result import Dif, detect, joined
from irt_core.options.analysis import Analysis
from irt_core.options.drift import DifOptions
from irt_core.options.reasons import Reasons
from irt_core.trend.linked import Calibrations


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

    def evidence_of(window: Sequence[str]) -> Evidence:
        every = Calibrations([fits[name] for name in window])
        parameters, place = every.parameters, {item: i for i, item in enumerate(every.parameters.items)}
        n_persons = np.zeros(parameters.a.shape, np.int64)
        for g, name in enumerate(window):
            for item, persons in zip(fits[name].items["item"], fits[name].items["n_persons"], strict=True):
                n_persons[g, place[item]] = persons
        evidence = Evidence(
            parameters,
            usable_cells(parameters, unusable),
            np.hstack([fit.latent for fit in every.fits]),
            n_persons,
            variance_df((spread.method, spread.degrees_of_freedom) for _, spread in every.variations),
            lambda: vcov or every.vcov(),
            lambda: [cycle(name) for name in window],
        )
        return evidence if banked is None else _after_bank(evidence, banked, analysis.strategy.min_slope)

    parts: list[Dif] = []
    ends = range(banked is None, len(names))
    for end in ends[-1:] if analysis.approach == "joint" else ends:
        evidence = evidence_of(names[end - 1 if analysis.approach == "chain" and not fixed else 0 : end + 1])
        known: Collection[str] = (
            parts[-1].flagged if parts and purify and analysis.approach == "joint_restricted" else ()
        )
        n_groups = len(evidence.parameters.groups)
        if analysis.approach != "joint" and n_groups > 2:
            evidence = replace(evidence, first_tested=n_groups - 1)
        try:
            part = detect(evidence, options, known)
        except IrtError:
            if purify:
                raise
            continue  # the trend itself says what is wrong, or can do without this link
        if purify and fixed:
            # The bank keeps the item's earlier values, against which the next cycle is tested afresh.
            unusable |= {(names[end], item) for item in part.flagged}
        parts.append(part if analysis.approach == "joint" else _under_last(part, names[end]))
    if not parts:
        return None
    return joined(parts) if purify else replace(joined(parts), dropped={}, notes=())


def _under_last(part: Dif, group: str) -> Dif:
    """A pooled target gives both groups of a step an RMSD. The larger one stands for the step."""
    if part.options.rmsd_target != "pooled":
        return part
    rows = part.item_drift.sort("round", "item", "flagged", "value").with_columns(group=pl.lit(group))
    return replace(part, item_drift=rows.unique(["round", "item"], keep="last", maintain_order=True))


def _after_bank(evidence: Evidence, bank: ItemParameters, min_slope: float) -> Evidence:
    """The bank as a first group without sampling error."""
    own = evidence.parameters
    values = np.full((1, *own.stacked.shape[1:]), np.nan)
    values[..., 2] = 0.0
    for banked, item, steps in zip(bank.stacked[0], bank.items, bank.n_steps[0], strict=True):
        if item in own.items and steps <= own.tau.shape[2]:
            values[0, own.items.index(item), : 3 + steps] = banked[: 3 + steps]
    parameters = ItemParameters.from_stacked(
        bank.groups + own.groups, own.items, np.vstack([values, own.stacked])
    )
    # Fixed calibration never holds an item whose banked slope fails the screen.
    weak = np.isin(own.items, [item for _, item in screen_items(bank, min_slope)])
    return replace(
        evidence,
        parameters=parameters,
        usable=np.vstack([parameters.present[:1], evidence.usable]) & ~weak,
        latent=np.hstack([[[0.0], [1.0]], evidence.latent]),
        n_persons=np.vstack([0 * evidence.n_persons[:1], evidence.n_persons]),
    )
