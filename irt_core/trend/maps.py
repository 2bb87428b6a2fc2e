"""The linear maps of bridges and of published moments, applied to cycles' means, SDs and errors.

Planning uses this module, so it imports neither numba nor scipy.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core._base.derivatives import jacobian
from irt_core.options.scale import ScaleDefinition
from irt_core.trend.placement import mapped_moments, standardised

if TYPE_CHECKING:
    from irt_core.trend.result import TrendErrors


def chain_maps(
    moments: FloatArray, cycles: Sequence[str], scale: ScaleDefinition
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Take (2 n_cycles,) means and SDs from their segments' scales to the trend's.

    Return the (2, n_cycles) intercepts and slopes, the mapped moments, and the Jacobian that maps their
    errors. A bridge is estimated from both samples, whose errors the Jacobian passes on. A published mean
    and SD come from the very sample that is matched to them, so that map is a constant.
    """
    n = len(cycles)
    at = {cycle: [c, n + c] for c, cycle in enumerate(cycles)}

    def bridged(values: np.ndarray) -> np.ndarray:
        mapped = mapped_moments(_bridge_maps(values, cycles, scale), values.reshape(2, n))
        for bridge in (cycle for cycle in cycles if cycle in scale.equivalent):
            mapped[at[bridge]] = mapped[at[scale.equivalent[bridge]]]  # to the last digit
        return mapped

    before, matching = bridged(moments), np.array([np.zeros(n), np.ones(n)])
    for cycle, tie in scale.ties(cycles).items():
        matching[:, cycles.index(cycle)] = _matching(before[at[tie]], scale.matched[tie][:2])
    after = mapped_moments(matching, before.reshape(2, n))
    for cycle in cycles:
        if cycle in scale.matched:
            after[at[cycle]] = scale.matched[cycle][:2]
        elif cycle in scale.equivalent:
            after[at[cycle]] = after[at[scale.equivalent[cycle]]]
    maps = mapped_moments(matching, _bridge_maps(moments, cycles, scale)).reshape(2, n)
    return maps, after, np.tile(matching[1], 2)[:, None] * jacobian(bridged, moments)


def _matching(moments: Any, target: Any) -> tuple[Any, Any]:
    """The intercept and slope that turn one (mean, SD) into another."""
    slope = target[1] / moments[1]
    return target[0] - slope * moments[0], slope


def _bridge_maps(moments: np.ndarray, cycles: Sequence[str], scale: ScaleDefinition) -> np.ndarray:
    population = moments.reshape(2, -1)
    maps = np.array([[0], [1]], moments.dtype).repeat(len(cycles), axis=1)
    first, *later = scale.segments(cycles)
    for segment in later:
        bridge, earlier = cycles.index(segment[0]), cycles.index(scale.equivalent[segment[0]])
        target = mapped_moments(maps[:, [earlier]], population[:, [earlier]])
        maps[:, bridge : bridge + len(segment)] = np.array(_matching(population[:, bridge], target))[:, None]
    if scale.on_bank or scale.matched or scale.reference in first:
        return maps
    return standardised(maps, population, cycles.index(scale.reference))


def mapped_errors(errors: "TrendErrors", gradient: FloatArray) -> "TrendErrors":
    """The errors of means and SDs that have this Jacobian by those of `errors`."""
    return replace(
        errors,
        sampling=gradient @ errors.sampling @ gradient.T,
        raw=gradient @ errors.raw @ gradient.T,
        corrected=gradient @ errors.corrected @ gradient.T,
        unit_shifts=errors.unit_shifts @ gradient.T,
        deviations=tuple(rows @ gradient.T for rows in errors.deviations),
    )
