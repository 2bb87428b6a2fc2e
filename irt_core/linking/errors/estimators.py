"""The error estimators for one step, each written once for every criterion.

An estimator says how the step's linking constants change when each unit is deleted, and how that change
depends on the item parameters. The squared changes add up to the raw linking variance, and their sampling
variances to the noise that it contains.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.linking.steps import LinkStep

_SEED = 20251


@dataclass(frozen=True, eq=False)
class Deletions:
    """One step without each of its units."""

    constants: FloatArray  # (n_units, 2 n_cycles); NaN where the link failed
    derivative: Callable[[int], FloatArray]  # for a unit, like LinkStep.derivative


def refitted(step: LinkStep, weights: FloatArray) -> Deletions:
    """The jackknife: the same link under each row of item weights."""
    solutions = step.criterion.solve(weights, step.solution)
    constants = np.where(solutions.converged[:, None], solutions.constants, np.nan)
    return Deletions(constants, lambda unit: step.derivative_at(solutions[unit], weights[unit]))


def linearised(step: LinkStep, members: FloatArray, newton: bool, centred: bool = True) -> Deletions:
    """The change A⁻¹ g_u of the sandwiches or, with `newton`, (A − A_u)⁻¹ g_u of the approximate jackknife.

    `members` (n_units, n_items) makes each unit's term from the items'. The noise of a fitted term is that of
    H_u − A_u A⁻¹ H: what moves all items alike goes into the estimate and not into the residuals.
    """
    criterion = step.criterion
    irls = step.irls or not criterion.is_sum_over_items
    terms = criterion.terms(step.solution, np.ones(len(step.items)), irls)
    bread, of_units = terms.by_unknown.sum(axis=0), np.tensordot(members, terms.by_unknown, 1)
    inverses = (
        _inverses(bread - of_units) if newton else np.broadcast_to(np.linalg.inv(bread), of_units.shape)
    )
    changes = inverses @ (members @ terms.g)[:, :, None]
    by_parameter = terms.by_all_parameters[:, step.columns]
    item_of_column = step.columns // (criterion.n_cycles * criterion.n_parameters)
    absorbed = np.linalg.solve(bread, by_parameter) if centred else np.zeros_like(by_parameter)

    def derivative(unit: int) -> FloatArray:
        fitted = by_parameter * members[unit, item_of_column] - of_units[unit] @ absorbed
        return step.derivative + criterion.as_constants(inverses[unit]) @ fitted

    if newton:
        return Deletions(criterion.after_newton_steps(step.solution, changes[:, :, 0]), derivative)
    return Deletions(step.solution.constants + criterion.as_constants(changes)[:, :, 0], derivative)


def centred_within_patterns(members: BoolArray, presence: BoolArray) -> FloatArray:
    """Centre each unit among those that are in the same cycles. One that is alone there stays as it is."""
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


def scaled_to_mean_deviation(changes: FloatArray) -> FloatArray:
    """Scale a step's draws (n_draws, 2 n_cycles) to the normal SD that their mean absolute size implies.

    Under a robust loss a few draws land in a far minimum that other items would seldom lead to. They
    dominate the mean square, whose intervals cover up to 99.7%. Normal draws stay as they are.
    """
    by_statistic = changes.reshape(len(changes), 2, -1)
    implied = np.sqrt(np.pi / 2) * np.abs(by_statistic).mean(axis=0).sum(axis=1)
    actual = np.sqrt((by_statistic**2).mean(axis=0)).sum(axis=1)
    return np.asarray(by_statistic * (implied / np.maximum(actual, 1e-300))[:, None]).reshape(changes.shape)


def _inverses(matrices: FloatArray) -> FloatArray:
    """NaN for a singular matrix, which means that the link is not identified without that unit."""
    inverses = np.full_like(matrices, np.nan)
    regular = np.linalg.cond(matrices) < 1e13
    inverses[regular] = np.linalg.inv(matrices[regular])
    return inverses
