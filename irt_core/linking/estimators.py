"""The error estimators, each written once for every criterion.

An estimator says how a part's placement changes when each unit is deleted, and how that change follows the
item parameters. The squared changes add up to the raw linking variance, and their sampling variances to the
noise that it contains.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.linking.equations import flatten
from irt_core.linking.parts import Part

_SEED = 20251


@dataclass(frozen=True, eq=False)
class Deletions:
    """One part without each of its units."""

    placements: FloatArray  # (n_units, 2 n_groups); NaN where the link failed
    derivative: Callable[[int], FloatArray]  # for a unit, like Part.derivative


def refitted(part: Part, weights: FloatArray) -> Deletions:
    """The jackknife: the same link under each row of weights."""
    fits = part.criterion.solve(weights, part.fit)
    placements = np.where(fits.converged[:, None], fits.placement, np.nan)
    return Deletions(placements, lambda unit: part.derivative_at(fits[unit], weights[unit]))


def linearised(part: Part, mix: FloatArray, newton: bool, centred: bool = True) -> Deletions:
    """The step A⁻¹ g_u of the sandwiches or, with `newton`, (A − A_u)⁻¹ g_u of the approximate jackknife.

    `mix` (n_units, n_items) makes each unit's term from the items'. The noise of a fitted term is that of
    H_u − A_u A⁻¹ H: what moves all items alike goes into the estimate and not into the residuals.
    """
    criterion = part.criterion
    # Stocking-Lord splits into items only with the test's slope held fixed.
    secant = part.smoothed or criterion.options.method == "sl"
    terms = criterion.terms(part.fit, np.ones(len(part.items)), secant)
    total, own = terms.by_unknown.sum(axis=0), np.tensordot(mix, terms.by_unknown, 1)
    inverses = _inverses(total - own) if newton else np.broadcast_to(np.linalg.inv(total), own.shape)
    steps = inverses @ (mix @ terms.g)[:, :, None]
    by_parameter = flatten(terms.by_parameter)[:, part.cells]
    item_of_cell = part.cells // (criterion.n_groups * criterion.n_parameters)
    following = np.linalg.solve(total, by_parameter) * centred

    def derivative(unit: int) -> FloatArray:
        fitted = by_parameter * mix[unit, item_of_cell] - own[unit] @ following
        return part.derivative + criterion.to_placement(inverses[unit]) @ fitted

    if newton:
        return Deletions(criterion.stepped(part.fit, steps[:, :, 0]), derivative)
    return Deletions(part.fit.placement + criterion.to_placement(steps)[:, :, 0], derivative)


def within_patterns(members: BoolArray, presence: BoolArray) -> FloatArray:
    """Centre each unit among those that are in the same groups. One that is alone there stays as it is."""
    _, pattern, sizes = np.unique(members @ presence, axis=0, return_inverse=True, return_counts=True)
    size, alike = sizes[pattern, None], pattern[:, None] == pattern
    centred = (members - alike @ members.astype(float) / size) * np.sqrt(size / np.maximum(size - 1, 1))
    return np.where(size > 1, centred, members)


def bootstrap_weights(n_units: int, n_draws: int) -> FloatArray:
    """(n_draws, n_units) of the Bayesian bootstrap. A unit's column does not depend on the later units.

    No weight is 0, so no draw disconnects the design. Each unit takes every quantile of the exponential
    distribution once, which lowers the simulation error.
    """
    ranks = np.random.default_rng(_SEED).random((n_units, n_draws)).argsort(axis=1)
    return np.asarray(-np.log((ranks.T + 0.5) / n_draws))


def tempered(changes: FloatArray) -> FloatArray:
    """Scale a part's draws (n_draws, 2 n_groups) to the normal SD that their mean absolute size implies.

    Under a robust loss a few draws land in a far minimum that other items would seldom lead to. They rule
    the mean square, whose intervals cover up to 99.7%. Normal draws stay as they are.
    """
    by_statistic = changes.reshape(len(changes), 2, -1)
    implied = np.sqrt(np.pi / 2) * np.abs(by_statistic).mean(axis=0).sum(axis=1)
    actual = np.sqrt((by_statistic**2).mean(axis=0)).sum(axis=1)
    return np.asarray(by_statistic * (implied / np.maximum(actual, 1e-300))[:, None]).reshape(changes.shape)


def _inverses(matrices: FloatArray) -> FloatArray:
    """NaN for a singular matrix, which means that the link is not identified without that unit."""
    out = np.full_like(matrices, np.nan)
    sound = np.linalg.cond(matrices) < 1e13
    out[sound] = np.linalg.inv(matrices[sound])
    return out
