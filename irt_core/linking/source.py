"""What a link knows of where its parameters came from: a calibration, or a table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from irt_core._base.errors import IrtError
from irt_core.calibration.calibrate import Calibration
from irt_core.calibration.screen import screen_items
from irt_core.data.parameter_table import ParameterTable, read_table
from irt_core.data.parameters import Covariance, ItemParameters
from irt_core.options.conventions import Conventions
from irt_core.options.reasons import Exclusion, Reason, Reasons
from irt_core.options.strategy import Strategy


@dataclass(frozen=True, eq=False)
class Source:
    parameters: ItemParameters
    conventions: str
    vcov: Covariance | None = None
    calibration: Calibration | None = None  # its covariance is computed only when an error needs it
    table: ParameterTable | None = None
    fixed_scale: bool = False
    exclusions: Mapping[tuple[str, str], Reason] = field(default_factory=dict)  # why, for each (group, item)

    @property
    def testlets(self) -> Mapping[str, str]:
        return self.table.testlets if self.table else {}

    def covariance(self, vcov: Any = None) -> Covariance | None:
        if vcov is None:
            return self.vcov or (self.calibration.vcov if self.calibration else None)
        if isinstance(vcov, Covariance):
            return vcov
        return (self.table or ParameterTable.of(self.parameters)).read_covariance(vcov)


def source_of(
    x: Any,
    groups: Sequence[str] | None,
    D: float,
    min_slope: float | None,
    exclude: Collection[str],
    conventions: str | None,
    fixed_scale: bool,
) -> Source:
    if isinstance(x, Calibration | ItemParameters) and (groups is not None or D != 1):
        raise IrtError(f"`groups` and `D` describe a table, and {type(x).__name__} has its own. Remove them.")
    calibration = x if isinstance(x, Calibration) else None
    conventions = conventions or (calibration.options.conventions if calibration else "trendlink")
    screen = Strategy.of("separate", conventions, min_slope=min_slope, exclude=exclude)
    table = None if isinstance(x, Calibration | ItemParameters) else read_table(x, D, groups, fixed_scale)
    parameters = x if isinstance(x, ItemParameters) else (table or x).parameters
    known = {*parameters.items, *(item for _, item in (calibration.problems if calibration else ()))}
    if unknown := sorted(set(screen.exclude) - known):
        raise IrtError(f"`exclude` names items that no group has: {', '.join(unknown)}. Check the spelling.")
    if calibration is None:
        reasons = _screened(parameters, screen, refuse=min_slope is None)
        return Source(parameters, conventions, table=table, exclusions=reasons)

    own = calibration.strategy
    if own.calibration not in ("separate", "common_slopes"):
        raise IrtError(
            f"A {own.calibration} calibration has put the groups on one scale already, so a link would find "
            'no difference. Read its `mean` and `sd`, or link a calibration = "separate".'
        )
    inherited = min_slope is None and conventions == calibration.options.conventions
    reasons = screen_items(
        parameters,
        (own if inherited else screen).min_slope,
        {*own.exclude, *screen.exclude},
        calibration.problems,
    )
    in_logits = calibration.unit_slopes and not Conventions.named(conventions).scale_from_slopes
    fixed_scale = in_logits or own.calibration == "common_slopes"
    return Source(
        parameters, conventions, calibration=calibration, fixed_scale=fixed_scale, exclusions=reasons
    )


def _screened(parameters: ItemParameters, screen: Strategy, refuse: bool) -> Reasons:
    """Unless `min_slope` was chosen, a slope of 0 or less is taken for a mistake in the table."""
    reasons, listed = {}, np.isin(parameters.items, screen.exclude)
    suspect = listed | (parameters.a < screen.min_slope) | (parameters.a <= 0)
    for g, i in np.argwhere(parameters.present & suspect):
        group, item, a = parameters.groups[g], parameters.items[i], parameters.a[g, i]
        if not listed[i] and a <= 0 and (refuse or a >= screen.min_slope):
            raise IrtError(
                f"Item {item} of group {group} has the slope {a:g}, but a link needs slopes above 0. Check "
                "its key, list it under `exclude`, or set `min_slope` to leave out all such items."
            )
        weak = Reason.of(Exclusion.LOW_SLOPE, slope=a, min_slope=screen.min_slope, hint="")
        reasons[group, item] = Reason.of(Exclusion.LISTED) if listed[i] else weak
    return reasons
