"""Which items may not link, and why."""

from collections.abc import Collection, Mapping
from typing import Protocol

import numpy as np

from irt_core.data.parameters import ItemParameters
from irt_core.engine.kernels import SLOPE_LIMIT

Reasons = dict[tuple[str, str], str]  # for each (group, item)


class Screened(Protocol):
    @property
    def parameters(self) -> ItemParameters: ...

    @property
    def problems(self) -> Mapping[tuple[str, str], str]: ...


def exclusions(fit: Screened, min_slope: float, exclude: Collection[str] = ()) -> Reasons:
    """An item leaves the link in those groups where it is excluded, weak, diverging or not estimable."""
    parameters, reasons = fit.parameters, {}
    for g, i in np.argwhere(parameters.present).tolist():
        cell, a = (parameters.groups[g], parameters.items[i]), parameters.a[g, i]
        if cell[1] in exclude:
            reasons[cell] = "listed in exclude"
        elif a < min_slope:
            hint = "; a negative slope suggests a wrong key" if a < 0 else ""
            reasons[cell] = f"slope {a:.3g} is below min_slope {min_slope:g}{hint}"
        elif a > SLOPE_LIMIT:
            reasons[cell] = f"slope has no finite estimate, and is held near {SLOPE_LIMIT:g}"
    return {**fit.problems, **reasons}
