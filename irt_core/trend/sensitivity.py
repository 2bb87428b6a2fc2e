"""The same trend under the other reasonable links, from the same calibrations."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.derivatives import jacobian
from irt_core._base.errors import IrtError
from irt_core.calibration.summary import CycleFit
from irt_core.linking.errors.estimate import estimate_errors
from irt_core.options.analysis import Analysis
from irt_core.trend.compose import screened, units_of
from irt_core.trend.linked import StackedFits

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
    {
        "method": pl.String,
        "group": pl.String,
        **dict.fromkeys(("mean", "sd", "change", "linking_error"), pl.Float64),
        "reason": pl.String,
    }
)


def compare_methods(
    fits: Mapping[str, CycleFit],
    analysis: Analysis,
    *,
    reference: str,
    testlets: Mapping[str, str],
    unlinked: Collection[tuple[str, str]] = (),
) -> pl.DataFrame:
    """Link by each method, on the analysis's screened items and without purification.

    A method that cannot link this design gives nulls with the reason. The linking errors are bias-corrected.
    """
    cycles, rows = tuple(fits), list[tuple[Any, ...]]()
    if len(cycles) < 2:
        return pl.DataFrame(schema=SCHEMA)
    stacked, origin, n = StackedFits(list(fits.values())), cycles.index(reference), len(cycles)
    vcov, excluded, units = (
        stacked.vcov(),
        screened(fits, analysis, unlinked),
        units_of(fits, analysis, testlets),
    )
    for method, keys in METHODS.items():
        # The one-step jackknife is within a few percent of the refits; a robust loss keeps its own default.
        other = replace(Analysis.of(**keys, errors=None if "pow" in keys else "ajk"), fit=analysis.fit)
        try:
            link = stacked.link(other, origin, excluded, {}, vcov)
            errors = estimate_errors(link, other.error_options, units=units, vcov=vcov)
        except IrtError as error:
            rows += [(method, cycle, None, None, None, None, str(error)) for cycle in cycles]
            continue
        at = np.concatenate([link.mu, link.sigma, stacked.population.ravel()])
        mean, sd = stacked.moments(at, origin).reshape(2, n)
        gradient = jacobian(lambda values: stacked.moments(values, origin), at)[:n, : 2 * n]
        linking = np.sqrt(np.maximum(np.diag(gradient @ errors.corrected @ gradient.T), 0))
        for g, cycle in enumerate(cycles):
            reason = errors.not_estimable.get((min(g, origin), max(g, origin)))
            rows.append((method, cycle, mean[g], sd[g], mean[g], None if reason else linking[g], reason))
    return pl.DataFrame(rows, SCHEMA, orient="row")
