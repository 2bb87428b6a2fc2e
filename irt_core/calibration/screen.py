"""The screen that keeps weak, diverging and excluded items out of a link."""

from collections.abc import Collection, Mapping

import numpy as np

from irt_core.data.parameters import ItemParameters
from irt_core.engine.kernels import SLOPE_LIMIT
from irt_core.options.reasons import Exclusion, Reason, Reasons


def screen_items(
    parameters: ItemParameters,
    min_slope: float,
    exclude: Collection[str] = (),
    problems: Mapping[tuple[str, str], Reason] | None = None,
) -> Reasons:
    """Return why each unusable (cycle, item) may not link: its slope, `exclude`, or one of `problems`."""
    reasons = dict(problems or {})
    for g, i in np.argwhere(parameters.present).tolist():
        cell, slope = (parameters.groups[g], parameters.items[i]), parameters.a[g, i]
        if cell[1] in exclude:
            reasons[cell] = Reason.of(Exclusion.LISTED)
        elif slope < min_slope:
            hint = "; a negative slope suggests a wrong key" if slope < 0 else ""
            reasons[cell] = Reason.of(Exclusion.LOW_SLOPE, slope=slope, min_slope=min_slope, hint=hint)
        elif slope > SLOPE_LIMIT:
            reasons[cell] = Reason.of(Exclusion.INFINITE_SLOPE, limit=SLOPE_LIMIT)
    return reasons
