"""Recalibration under replicate weights: one Newton step for all replicates, and refits where it falls short.

The score vectors give every replicate's gradient in one pass over the persons. A step's error is of the
second order, and so is largest where the step is: refitting in that order shows when to stop.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads, slices
from irt_core.calibration.covariance import Sandwich
from irt_core.calibration.stages import Fitted, Place, Stage, refit_stage
from irt_core.engine.model import FitFailure

# The most by which a step may miss its refit, as a share of a typical change. Such errors add to a standard
# error in quadrature, so by about 1%.
AGREEMENT = 0.15
BATCH = 4  # refits in a row that must agree


class Replicates(NamedTuple):
    """A strategy's estimates under the replicates of one cycle."""

    params: list[FloatArray]  # for each stage, (n_replicates, its params)
    emptied: BoolArray  # (n_replicates, the cycle's items): whether a category has lost all its weight


def refined(
    linear: FloatArray, sizes: FloatArray, exact: Callable[[int], FloatArray], threads: int = 1
) -> FloatArray:
    """Replace linearised changes by `exact` ones in the order of falling `sizes`, until the two agree.

    `linear` is (n_replicates, n_parts, k). Each part stops by itself, so that none depends on another.
    """
    changes, typical = linear.copy(), np.sqrt((linear**2).mean(axis=0))
    order, pending = np.argsort(-sizes, kind="stable"), np.ones(linear.shape[1], bool)
    for batch in slices(len(order), BATCH):
        numbers = order[batch]
        values = np.array(in_threads(exact, numbers.tolist(), threads))
        changes[np.ix_(numbers, pending)] = values[:, pending]
        allowed = AGREEMENT * np.maximum(typical, abs(linear[numbers])) + 1e-7
        pending &= ~(abs(values - linear[numbers]) <= allowed).all(axis=(0, 2))
        if not pending.any():
            break
    return changes


def under_replicates(fitted: Fitted, c: int, sandwich: Sandwich, threads: int) -> Replicates:
    """Recalibrate under each replicate of cycle c. One that fails stops everything: none is dropped."""
    cycle = fitted.cycles[c]
    design, item_place = cycle.sample.design, fitted.item_places[c]
    replicates = Replicates([], np.zeros((design.n_replicates, len(cycle.data.items)), bool))

    def refitted(s: int, gradients: FloatArray, number: int) -> FloatArray:
        earlier, weights = [params[number] for params in replicates.params], {c: design.replicate(number)}
        try:
            params, samples = refit_stage(fitted, s, earlier, weights, gradient=gradients[number])
        except IrtError as error:
            message = f"Under replicate {number + 1} of {cycle.name}: {error}"
            raise FitFailure(message, getattr(error, "culprit", None)) from None
        if s == item_place.stage:
            emptied = (samples[item_place.member].counts == 0) & (fitted.data(item_place).counts > 0)
            replicates.emptied[number] = emptied.any(axis=1)
        return np.asarray(params - fitted.stages[s].solution.point.params)[None]

    for s, stage in enumerate(fitted.stages):
        gradients = np.zeros((design.n_replicates, len(stage.params)))
        if c in stage.cycles:
            place = Place(s, stage.cycles.index(c))
            gradients[:, fitted.part(place)] = sandwich.gradient_rows(place) / np.sqrt(design.factor)
        changes = _newton_steps(stage, gradients, replicates.params)
        if changes.any():
            sizes = abs(changes).max(axis=1)
            changes = refined(changes[:, None], sizes, partial(refitted, s, gradients), threads)[:, 0]
        replicates.params.append(stage.solution.point.params + changes)
    return replicates


def _newton_steps(stage: Stage, gradients: FloatArray, earlier: list[FloatArray]) -> FloatArray:
    """(n_replicates, params): a stage's linearised changes, from its gradients and the `earlier` params."""
    moved = np.zeros_like(gradients)
    for held in stage.held_from:
        moved[:, held.targets] = earlier[held.stage][:, held.sources] - stage.model.fixed[held.targets]
    model, hessians, inverse = stage.curvature
    if moved.any():
        gradients = gradients - model.times(hessians, moved.T).T
    return (
        np.asarray(moved + gradients @ model.design @ inverse @ model.design.T) if gradients.any() else moved
    )
