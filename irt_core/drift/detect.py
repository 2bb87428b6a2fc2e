"""`detect_dif`: which common items drift."""

from dataclasses import replace
from typing import Any

import numpy as np

from irt_core._base.errors import IrtError
from irt_core.calibration.calibrate import Calibration
from irt_core.calibration.screen import screen_items
from irt_core.data.parameters import Covariance
from irt_core.drift.evidence import Evidence, usable_cells, variance_df
from irt_core.drift.result import Dif, detect
from irt_core.options.drift import DifOptions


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
        raise IrtError("Drift is a difference between groups, and this calibration has only one.")
    if options.setdefault("dif_method", method) != method and method != "rmsd":
        raise IrtError("method and dif_method are the same option. Give one of them.")
    chosen = DifOptions.of(conventions=conventions or calibration.options.conventions, **options)
    if vcov is not None and not isinstance(vcov, Covariance):
        raise IrtError("vcov must be a Covariance, such as the result of dependent_vcov.")
    if vcov is not None and chosen.link_method is None:
        raise IrtError("vcov serves the parameter RMSD and the Wald test. Pass ids or designs to calibrate.")
    fitted, parameters, strategy = calibration.fitted, calibration.parameters, calibration.strategy
    n_persons = np.zeros(parameters.a.shape, np.int64)
    for g, cycle in enumerate(fitted.cycles):
        n_persons[g, fitted.columns[1][g]] = cycle.persons_by_item
    designs = [cycle.sample.design for cycle in fitted.cycles]
    evidence = Evidence(
        parameters,
        usable_cells(
            parameters, screen_items(parameters, strategy.min_slope, strategy.exclude, calibration.problems)
        ),
        np.array([calibration.mean, calibration.sd]),
        n_persons,
        variance_df((design.method, design.degrees_of_freedom) for design in designs),
        lambda: vcov or calibration.vcov,
        lambda: [replace(c, params=params) for c, params in zip(fitted.cycles, fitted.params, strict=False)],
    )
    dif = detect(evidence, chosen)
    if dif.item_drift.is_empty() and chosen.dif_type == "nonuniform":
        raise IrtError('dif_type = "nonuniform" tests slopes, and no common item has one. Use "uniform".')
    return dif
