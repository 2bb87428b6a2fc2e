"""The same trend under the other reasonable links, from the same calibrations."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core._base.derivatives import jacobian
from irt_core._base.errors import IrtError
from irt_core.calibration.summary import CycleFit
from irt_core.linking.errors.estimate import estimate_errors
from irt_core.options.analysis import Analysis
from irt_core.options.scale import ScaleDefinition
from irt_core.trend.compose import screened, units_of
from irt_core.trend.linked import StackedFits
from irt_core.trend.maps import chain_maps
from irt_core.trend.scale import linked_spans

METHODS: dict[str, dict[str, Any]] = {
    "bisquare chain": {"link": "bisquare"},
    "mean-mean chain": {"link": "mm"},
    "mean-geometric-mean chain": {"link": "mgm"},
    "Haberman chain": {"link": "haberman"},
    "Haebara chain": {"link": "haebara", "weights": "normal_1", "theta_metric": "from"},
    "Stocking-Lord chain": {"link": "sl", "weights": "normal_1", "theta_metric": "from"},
    "robust Haberman chain (L1)": {"link": "haberman", "pow": 1},
    "Haberman joint, difficulties": {"approach": "joint", "link": "haberman", "use_intercepts": False},
    "Haberman joint, intercepts": {"approach": "joint", "link": "haberman"},
}
SCHEMA = pl.Schema(
    dict.fromkeys(("method", "group", "tie"), pl.String)
    | dict.fromkeys(("mean", "sd", "linking_error"), pl.Float64)
    | {"reason": pl.String}
)


def compare_methods(
    fits: Mapping[str, CycleFit],
    analysis: Analysis,
    scale: ScaleDefinition,
    *,
    testlets: Mapping[str, str],
    unlinked: Collection[tuple[str, str]] = (),
    methods: Mapping[str, Mapping[str, Any]] = METHODS,
) -> pl.DataFrame:
    """Link by each method, on the analysis's screened items and without purification.

    The linking error is that of the change from the cycle's `tie`: a matched cycle, or else the reference. A
    method that cannot link this design gives nulls with the reason.
    """
    cycles, rows = list(fits), list[tuple[Any, ...]]()
    if len(cycles) < 2:
        return SCHEMA.to_frame()
    segments, n = scale.segments(cycles), len(cycles)
    ties = scale.ties(cycles) or dict.fromkeys(cycles, scale.reference)
    linkers = [
        _linker(
            {cycle: fits[cycle] for cycle in segment},
            scale.origin(segment, cycles),
            analysis,
            testlets,
            unlinked,
        )
        for segment in segments
    ]
    for method, keys in methods.items():
        # The one-step jackknife is within a few percent of the refits; a robust loss keeps its own default.
        other = replace(Analysis.of(**keys, errors=None if "pow" in keys else "ajk"), fit=analysis.fit)
        try:
            links = [link(other) for link in linkers]
        except IrtError as error:
            rows += [(method, cycle, ties[cycle], None, None, None, str(error)) for cycle in cycles]
            continue
        moments, corrected = np.zeros(2 * n), np.zeros((2 * n, 2 * n))
        for segment, (of_segment, covariance, _) in zip(segments, links, strict=True):
            places = np.tile(np.isin(cycles, segment), 2)
            moments[places], corrected[np.ix_(places, places)] = of_segment, covariance
        _, moments, gradient = chain_maps(moments, cycles, scale)
        for c, cycle in enumerate(cycles):
            contrast = gradient[c] - gradient[cycles.index(ties[cycle])]
            spans = linked_spans(ties[cycle], cycle, segments, scale)
            reason = next((links[k][2][pair] for k, pair in spans if pair in links[k][2]), None)
            linking = None if reason else np.sqrt(max(contrast @ corrected @ contrast, 0))
            rows.append((method, cycle, ties[cycle], moments[c], moments[n + c], linking, reason))
    return pl.DataFrame(rows, SCHEMA, orient="row")


def _linker(
    fits: Mapping[str, CycleFit],
    reference: str,
    analysis: Analysis,
    testlets: Mapping[str, str],
    unlinked: Collection[tuple[str, str]],
) -> Callable[[Analysis], tuple[FloatArray, FloatArray, Mapping[tuple[int, int], str]]]:
    """Return a function from a method to the means and SDs, their linking covariance, and `not_estimable`."""
    stacked, origin, n = StackedFits(list(fits.values())), list(fits).index(reference), len(fits)
    vcov, excluded, units = (
        stacked.vcov(),
        screened(fits, analysis, unlinked),
        units_of(fits, analysis, testlets),
    )

    def linked(method: Analysis) -> tuple[FloatArray, FloatArray, Mapping[tuple[int, int], str]]:
        if n == 1:
            return np.array([0.0, 1.0]), np.zeros((2, 2)), {}
        link = stacked.link(method, origin, excluded, {}, vcov)
        errors = estimate_errors(link, method.error_options, units=units, vcov=vcov)
        estimate = np.concatenate([link.mu, link.sigma, stacked.population.ravel()])
        gradient = jacobian(lambda values: stacked.moments(values, origin), estimate)[:, : 2 * n]
        return (
            stacked.moments(estimate, origin),
            gradient @ errors.corrected @ gradient.T,
            errors.not_estimable,
        )

    return linked
