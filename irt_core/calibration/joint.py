"""From screened separate fits to the strategy that puts several groups on one scale."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.errors import IrtError
from irt_core._base.frames import as_frame
from irt_core.calibration import strategies
from irt_core.calibration.prepare import PreparedCycle
from irt_core.calibration.regularized import regularized_stage
from irt_core.calibration.screen import screen_items
from irt_core.calibration.stages import Fitted, Place, Stage
from irt_core.data.parameter_table import read_parameters
from irt_core.data.parameters import ItemParameters
from irt_core.options.reasons import Exclusion, Reason, Reasons
from irt_core.options.strategy import Strategy


def constrained(
    cycles: Sequence[PreparedCycle],
    strategy: Strategy,
    approach: str,
    screened: Reasons,
    dropped: Mapping[str, Collection[str]],
    bank: Any,
) -> tuple[Fitted, Reasons]:
    """Fit a strategy other than the separate one. Return it, and the items that it left untied.

    `screened` are the exclusions after separate calibration; `dropped[g]`, the items that drift in the
    window that ends in group g.
    """
    # An empty category is no obstacle where another group fills it.
    untied = {cell: why for cell, why in screened.items() if why.code is not Exclusion.EMPTY_CATEGORY}
    if strategy.calibration == "fixed":
        drifting = {(group, item) for group, items in dropped.items() for item in items}
        parameters = None if bank is None else read_bank(bank)
        if parameters is not None:
            weak = screen_items(parameters, strategy.min_slope)
            for (_, item), why in weak.items():
                untied |= {
                    (c.name, item): Reason.of(Exclusion.UNUSABLE_IN_BANK, cause=why)
                    for c in cycles
                    if item in c.data.items
                }
        return strategies.fixed(cycles, untied.keys() | drifting, parameters), untied

    def fit_window(members: Sequence[int]) -> Stage:
        drifting = set(dropped.get(cycles[members[-1]].name, ()))
        nonuniform_dif = drifting if strategy.frees_slopes else set()
        free = strategies.Invariance(untied.keys(), drifting | set(strategy.free_items), nonuniform_dif)
        if strategy.penalty is not None:
            return regularized_stage(cycles, members, free, strategy.penalty)
        return strategies.concurrent_stage(
            cycles, members, free, common_slopes=strategy.calibration == "common_slopes"
        )

    return strategies.composed(cycles, approach, fit_window), untied


def read_bank(bank: Any) -> ItemParameters:
    frame = as_frame(bank, "The item bank")
    if "a" not in frame.columns:
        raise IrtError("The item bank needs a column `a` of slopes. For Rasch items, fill it with 1.")
    return read_parameters(frame.with_columns(group=pl.lit("the bank")))


def problems_of(cycles: Sequence[PreparedCycle]) -> Reasons:
    return {(cycle.name, item): why for cycle in cycles for item, why in cycle.problems.items()}


def surveyed(cycles: Sequence[PreparedCycle], strategy: Strategy) -> tuple[list[PreparedCycle], Reasons]:
    """Fit each group alone, to start from and to screen its items: roughly, unless a slope is in doubt."""
    started, reasons = list(cycles), Reasons()
    for c in range(len(cycles)):
        for tolerance in (0.03, None):
            stage = strategies.alone(started, c, tolerance)
            started[c] = replace(started[c], params=stage.params)
            fitted = Fitted((cycles[c],), (stage,), (Place(0, 0),), ())
            parameters = fitted.parameters([stage.params])
            if not ((np.abs(parameters.a - strategy.min_slope) < 0.08) | (parameters.a > 4)).any():
                break
        reasons |= screen_items(parameters, strategy.min_slope, strategy.exclude, problems_of([cycles[c]]))
    return started, reasons
