"""`detect_dif`: which common items drift."""

from dataclasses import replace
from typing import Any

import numpy as np

from irt_core._base.errors import IrtError
from irt_core.calibration.calibrate import Calibration
from irt_core.calibration.screen import screen_items
from irt_core.data.parameters import Covariance
from irt_core.drift.comparison import Comparison
from irt_core.drift.result import Dif
from irt_core.drift.search import search_drift
from irt_core.options.drift import DifMethod, DifOptions
from irt_core.options.validation import checked, refuse_unknown


def detect_dif(
    calibration: Calibration,
    method: str = "rmsd",
    *,
    vcov: Covariance | None = None,
    conventions: str | None = None,
    **options: Any,
) -> Dif:
    """Split the common items of a separate calibration into those that drift and the anchor.

    `method` is "rmsd", "lrt" or "wald", and `options` are those of `DifOptions`. Weights, sampling designs,
    excluded items and `conventions` are the calibration's. `vcov` replaces its covariance.
    """
    if not isinstance(calibration, Calibration) or calibration.strategy.calibration != "separate":
        raise IrtError('detect_dif needs the result of calibrate with calibration = "separate".')
    if len(calibration.groups) < 2:
        raise IrtError("Drift is a difference between cycles, and this calibration has only one.")
    refuse_unknown(options, ("method", "vcov", *(key for key in DifOptions.keys() if key != "dif_method")))
    resolved = DifOptions.of(
        dif_method=checked("method", method, DifMethod),
        conventions=conventions or calibration.options.conventions,
        **options,
    )
    if vcov is not None and not isinstance(vcov, Covariance):
        raise IrtError("vcov must be a Covariance, such as the result of dependent_vcov.")
    if vcov is not None and resolved.link_method is None:
        raise IrtError("vcov serves the parameter RMSD and the Wald test. Pass ids or designs to calibrate.")
    fitted, parameters, strategy = calibration.fitted, calibration.parameters, calibration.strategy
    n_persons = {
        (cycle.name, item): count
        for cycle in fitted.cycles
        for item, count in zip(cycle.data.items, cycle.persons_by_item, strict=True)
    }
    comparison = Comparison.of(
        parameters,
        screen_items(parameters, strategy.min_slope, strategy.exclude, calibration.problems),
        np.array([calibration.mean, calibration.sd]),
        n_persons,
        [(cycle.sample.design.method, cycle.sample.design.degrees_of_freedom) for cycle in fitted.cycles],
        lambda: vcov or calibration.vcov,
        lambda: [replace(c, params=params) for c, params in zip(fitted.cycles, fitted.params, strict=False)],
    )
    dif = search_drift(comparison, resolved)
    if dif.item_drift.is_empty() and resolved.dif_type == "nonuniform":
        raise IrtError('dif_type = "nonuniform" tests slopes, and no common item has one. Use "uniform".')
    return dif
