"""From screened separate fits to the strategy that puts several cycles on one scale."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from irt_core.calibration import strategies
from irt_core.calibration.prepare import PreparedCycle
from irt_core.calibration.regularized import regularized_stage
from irt_core.calibration.screen import screen_items
from irt_core.calibration.stages import Fitted, Stage
from irt_core.data.agreement import require_correlated
from irt_core.data.bank import read_bank
from irt_core.data.parameter_table import BANK
from irt_core.data.parameters import ItemParameters
from irt_core.engine.parameterization import to_parameters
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

    `screened` are the exclusions after separate calibration; `dropped[name]`, the items that drift in
    the window that ends in that cycle.
    """
    # An empty category is no obstacle where another cycle fills it.
    untied = {cell: why for cell, why in screened.items() if why.code is not Exclusion.EMPTY_CATEGORY}
    if strategy.calibration == "fixed":
        drifting = {(name, item) for name, items in dropped.items() for item in items}
        parameters = None if bank is None else read_bank(bank)
        if parameters is not None:
            _check_against_bank(cycles, parameters, untied)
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


def _check_against_bank(cycles: Sequence[PreparedCycle], bank: ItemParameters, untied: Reasons) -> None:
    """Refuse a bank whose difficulties do not go with those of some cycle's separate calibration."""
    banked = dict(zip(bank.items, bank.stacked[0, :, :2], strict=True))
    for cycle in cycles:
        if cycle.options.conventions == "irtlink":
            continue
        estimates = to_parameters(cycle.data.layout, cycle.params)[:, :2]
        common = [
            i
            for i, item in enumerate(cycle.data.items)
            if item in banked and (cycle.name, item) not in untied
        ]
        held = np.array([banked[cycle.data.items[i]] for i in common]).reshape(-1, 2)
        require_correlated(held, estimates[common], (BANK, cycle.name))


def problems_of(cycles: Sequence[PreparedCycle]) -> Reasons:
    """The items that their own cycle's responses keep out of the link."""
    return {(cycle.name, item): why for cycle in cycles for item, why in cycle.problems.items()}
