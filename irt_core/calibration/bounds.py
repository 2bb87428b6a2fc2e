"""A lower bound on the slopes, by the active-set method."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.engine.model import Model
from irt_core.engine.optimize import Solution

MOST_ROUNDS = 20


def solve_above(
    model: Model, start: FloatArray, lower: float, solve: Callable[[Model, FloatArray], Solution]
) -> Solution:
    """Maximise subject to every estimated slope being at least `lower`.

    In the solution's model a slope at the bound is a constant, so it has no error and replicates hold it.
    """
    slopes = _slope_columns(model)
    held, solution = np.zeros(len(slopes), bool), solve(model, start)
    for _ in range(MOST_ROUNDS):
        point = solution.point
        would_fall = (model.design.T @ point.params_gradient)[slopes] <= 0
        bound = np.where(held, would_fall, model.nearest(point.params)[slopes] < lower)
        if (bound == held).all():
            return solution
        held = bound
        solution = solve(_holding(model, slopes[held], lower), point.params)
    raise IrtError(f"The slopes do not settle under lower_a = {lower:g}. Lower it, or use min_slope instead.")


def _slope_columns(model: Model) -> IntArray:
    """The free parameters that are slopes."""
    rows = [
        start + data.layout.first[:-1][data.layout.steps > 0]
        for start, data in zip(model.starts, model.cycles, strict=False)
    ]
    of_slopes = model.design[np.concatenate(rows)]
    # A slope with non-uniform DIF has its offset in a later column.
    return np.unique(of_slopes.indices[of_slopes.indptr[:-1][np.diff(of_slopes.indptr) > 0]]).astype(np.int64)


def _holding(model: Model, columns: IntArray, value: float) -> Model:
    """The model with these free parameters fixed at `value`."""
    is_held = np.isin(np.arange(model.design.shape[1]), columns)
    return replace(
        model,
        fixed=model.fixed + model.design @ (value * is_held),
        design=sparse.csr_array(model.design[:, np.flatnonzero(~is_held)]),
        offsets={cell: column - int(is_held[:column].sum()) for cell, column in model.offsets.items()},
    )
