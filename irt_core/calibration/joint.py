"""From screened separate fits to the strategy that puts several groups on one scale."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from irt_core._base.errors import IrtError
from irt_core.calibration import strategies
from irt_core.calibration.prepare import Cycle
from irt_core.calibration.regularized import regularized_stage
from irt_core.calibration.screen import Reasons, exclusions
from irt_core.calibration.stages import Fitted, Place, Stage
from irt_core.data.parameter_table import read_parameters
from irt_core.data.parameters import ItemParameters
from irt_core.options.strategy import Strategy


def constrained(
    cycles: Sequence[Cycle],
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
    apart = {cell: why for cell, why in screened.items() if not why.startswith("empty category")}
    if strategy.calibration == "fixed":
        drifting = {(group, item) for group, items in dropped.items() for item in items}
        parameters = None if bank is None else read_bank(bank)
        if parameters is not None:
            weak = exclusions(Survey(parameters, {}), strategy.min_slope)
            for (_, item), why in weak.items():
                apart |= {(c.name, item): f"in the bank, {why}" for c in cycles if item in c.group.items}
        return strategies.fixed(cycles, apart.keys() | drifting, parameters), apart

    def fit_window(members: Sequence[int]) -> Stage:
        drifting = set(dropped.get(cycles[members[-1]].name, ()))
        tilted = drifting if strategy.frees_slopes else set()
        free = strategies.Invariance(apart.keys(), drifting | set(strategy.free_items), tilted)
        if strategy.penalty is not None:
            return regularized_stage(cycles, members, free, strategy.penalty)
        return strategies.concurrent_stage(
            cycles, members, free, common_slopes=strategy.calibration == "common_slopes"
        )

    return strategies.composed(cycles, approach, fit_window), apart


def read_bank(bank: Any) -> ItemParameters:
    frame = bank if isinstance(bank, pl.DataFrame) else pl.DataFrame(bank)
    if "a" not in frame.columns:
        raise IrtError("The item bank needs a column `a` of slopes. For Rasch items, fill it with 1.")
    return read_parameters(frame.with_columns(group=pl.lit("the bank")))


def problems_of(cycles: Sequence[Cycle]) -> Reasons:
    return {(cycle.name, item): why for cycle in cycles for item, why in cycle.problems.items()}


class Survey(NamedTuple):
    parameters: ItemParameters
    problems: Reasons


def surveyed(cycles: Sequence[Cycle], strategy: Strategy) -> tuple[list[Cycle], Reasons]:
    """Fit each group alone, to start from and to screen its items: roughly, unless a slope is in doubt."""
    started, reasons = list(cycles), Reasons()
    for c in range(len(cycles)):
        for tolerance in (0.03, None):
            stage = strategies.alone(started, c, tolerance)
            started[c] = replace(started[c], slots=stage.slots)
            fitted = Fitted((cycles[c],), (stage,), (Place(0, 0),), ())
            parameters = fitted.parameters([stage.slots])
            if not ((np.abs(parameters.a - strategy.min_slope) < 0.08) | (parameters.a > 4)).any():
                break
        reasons |= exclusions(
            Survey(parameters, problems_of([cycles[c]])), strategy.min_slope, strategy.exclude
        )
    return started, reasons
