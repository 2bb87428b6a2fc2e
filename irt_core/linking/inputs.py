"""Read what `link_groups` is given, a calibration or a table, and screen its items."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from irt_core._base.errors import IrtError
from irt_core.calibration.calibrate import Calibration
from irt_core.calibration.screen import screen_items
from irt_core.data.agreement import require_correlated_cycles
from irt_core.data.parameter_table import ParameterTable, read_table
from irt_core.data.parameters import Covariance, ItemParameters
from irt_core.linking.vcov_forms import read_vcov
from irt_core.options.conventions import Conventions
from irt_core.options.reasons import Exclusion, Reason, Reasons
from irt_core.options.strategy import Strategy


@dataclass(frozen=True, eq=False)
class LinkInput:
    """Item parameters, with what their calibration or table says about them."""

    parameters: ItemParameters
    conventions: str
    vcov: Covariance | None = None
    calibration: Calibration | None = None  # its covariance is computed only when it is needed
    table: ParameterTable | None = None
    fixed_scale: bool = False
    exclusions: Mapping[tuple[str, str], Reason] = field(default_factory=dict)  # by (cycle, item)

    @property
    def testlets(self) -> Mapping[str, str]:
        return self.table.testlets if self.table else {}

    def covariance(self, vcov: Any = None) -> Covariance | None:
        """`vcov` as a Covariance or, without one, that which came with the parameters."""
        if vcov is None:
            return self.vcov or (self.calibration.vcov if self.calibration else None)
        return read_vcov(vcov, self.table or ParameterTable.of(self.parameters))


def read_input(
    x: Any,
    groups: Sequence[str] | None,
    D: float,
    min_slope: float | None,
    exclude: Collection[str],
    conventions: str | None,
    fixed_scale: bool,
) -> LinkInput:
    """Check the arguments of `link_groups` that describe `x`, and find the cells that may not link."""
    if isinstance(x, Calibration | ItemParameters) and (groups is not None or D != 1):
        raise IrtError(f"`groups` and `D` describe a table, and {type(x).__name__} has its own. Remove them.")
    calibration = x if isinstance(x, Calibration) else None
    conventions = conventions or (calibration.options.conventions if calibration else "trendlink")
    screen = Strategy.of("separate", conventions, min_slope=min_slope, exclude=exclude)
    table = (
        None
        if isinstance(x, Calibration | ItemParameters)
        else read_table(x, D, groups, fixed_scale, screen.exclude)
    )
    parameters = x if isinstance(x, ItemParameters) else (table or x).parameters
    known = {*parameters.items, *(item for _, item in (calibration.problems if calibration else ()))}
    if unknown := sorted(set(screen.exclude) - known - (table.dropped if table else set())):
        raise IrtError(f"`exclude` names items that no group has: {', '.join(unknown)}. Check the spelling.")
    if calibration is None:
        reasons = _screen_table(parameters, screen, min_slope_stated=min_slope is not None)
        if table is not None and conventions != "irtlink":
            require_correlated_cycles(parameters, reasons)
        return LinkInput(parameters, conventions, table=table, exclusions=reasons)

    strategy = calibration.strategy
    if strategy.calibration not in ("separate", "common_slopes"):
        raise IrtError(
            f"A {strategy.calibration} calibration has put the groups on one scale already, so a link would "
            'find no difference. Read its `mean` and `sd`, or link a calibration = "separate".'
        )
    inherited = min_slope is None and conventions == calibration.options.conventions
    lowest = (strategy if inherited else screen).min_slope
    reasons = screen_items(parameters, lowest, {*strategy.exclude, *screen.exclude}, calibration.problems)
    in_logits = calibration.unit_slopes and not Conventions.named(conventions).scale_from_slopes
    fixed_scale = in_logits or strategy.calibration == "common_slopes"
    return LinkInput(
        parameters, conventions, calibration=calibration, fixed_scale=fixed_scale, exclusions=reasons
    )


def _screen_table(parameters: ItemParameters, screen: Strategy, min_slope_stated: bool) -> Reasons:
    """Unless a stated `min_slope` removes it, a slope of 0 or less is taken for a mistake in the table."""
    negative = (parameters.a <= 0) & ~np.isin(parameters.items, screen.exclude)
    if min_slope_stated:
        negative &= parameters.a >= screen.min_slope
    if negative.any():
        g, i = np.argwhere(negative)[0]
        raise IrtError(
            f"Item {parameters.items[i]} of group {parameters.groups[g]} has the slope "
            f"{parameters.a[g, i]:g}, but a link needs slopes above 0. Check its key, list it under "
            "`exclude`, or set `min_slope` to leave out all such items."
        )
    reasons = screen_items(parameters, screen.min_slope, screen.exclude)
    # The limit on slopes is that of our own calibration, and says nothing about other software's.
    return {cell: why for cell, why in reasons.items() if why.code is not Exclusion.INFINITE_SLOPE}
