"""The one form of every link: estimating equations Σ_i w_i g_i(δ; γ_i) = 0, with a term for each item.

A criterion links the cycles of one step. Its linking constants are μ of each cycle, then log σ of each, and
are 0 for the first cycle. The unknowns δ are the free constants, then any nuisance parameters. γ_i holds the
parameters of item i in all cycles; a *cell* is one item in one cycle.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.linking.losses import Loss
from irt_core.options.link import LinkOptions


@dataclass(frozen=True, eq=False)
class LinkSolution:
    """A criterion's solutions, one for each row of item weights. Indexing picks one of them."""

    constants: FloatArray  # (n_fits, 2 n_cycles)
    nuisance: FloatArray  # (n_fits, ...): whatever else the criterion estimates, such as common items
    converged: BoolArray  # (n_fits,)

    def __getitem__(self, row: int) -> "LinkSolution":
        return LinkSolution(self.constants[row], self.nuisance[row], self.converged[row])


@dataclass(frozen=True, eq=False)
class Terms:
    """Each item's weighted term and its total derivatives, with the item's effects profiled out."""

    g: FloatArray  # (n_items, n_unknowns)
    by_unknown: FloatArray  # (n_items, n_unknowns, n_unknowns): A_i = ∂g_i/∂δ
    by_parameter: FloatArray  # (n_items, n_unknowns, n_cycles, n_parameters): H_i = ∂g_i/∂γ_i

    @property
    def by_all_parameters(self) -> FloatArray:
        """H = Σ H_i as a matrix, (n_unknowns, n_items · n_cycles · n_parameters)."""
        return self.by_parameter.swapaxes(0, 1).reshape(self.by_parameter.shape[1], -1)


@dataclass(frozen=True, eq=False)
class Criterion(ABC):
    """What a linking method supplies. The error estimators use this interface only."""

    values: FloatArray  # (n_items, n_cycles, parameters as in ItemParameters.stacked); NaN if not linked
    options: LinkOptions
    losses: tuple[Loss, ...]  # one for each kind of residual in `residual_gradients`

    @abstractmethod
    def solve(self, weights: FloatArray, start: LinkSolution | None = None) -> LinkSolution:
        """Fit under each row of `weights` (n_fits, n_items). A weight of 0 is the same as removing the item.

        `start` is the solution of a similar problem, which saves most of the search.
        """

    @abstractmethod
    def terms(self, solution: LinkSolution, weights: FloatArray, irls: bool = False) -> Terms:
        """The terms at one solution. With `irls`, the derivatives hold the loss's weights ρ′(r) / r fixed."""

    def residual_gradients(self, solution: LinkSolution) -> list[FloatArray]:
        """For each loss, (n_items, n_cycles, any, n_parameters): its residuals' derivatives by each cell.

        Only a criterion that takes eps = "auto" needs them.
        """
        raise NotImplementedError

    def retained(self, solution: LinkSolution) -> BoolArray:
        """(n_items, n_cycles): the cells that are left after the criterion's rule for outliers, if any."""
        return self.present

    def robustness_weights(self, solution: LinkSolution) -> FloatArray:
        """(2, n_items, n_cycles): the weights, 1 to 0, of each cell's log slope and of its location.

        NaN for an item's first cell, and where the criterion has no such weights.
        """
        return np.full((2, *self.present.shape), np.nan)

    def with_values(self, values: FloatArray) -> Self:
        """The same criterion on other values of the same cells."""
        return replace(self, values=values)

    @property
    def n_parameters(self) -> int:
        """How many of a cell's parameters, from the first, the criterion reads."""
        return 2

    @property
    def is_sum_over_items(self) -> bool:
        """False if an item's term depends on the others. Such terms are separate only under `irls`."""
        return True

    @property
    def is_linear_in_sigma(self) -> bool:
        """Whether the equations are written in σ, and not in log σ. It matters for a Newton step."""
        return False

    @property
    def hessian_noise(self) -> float:
        """n times the relative variance of A over samples of n items, where it is not negligible.

        A linking variance is divided by A², so this noise costs it degrees of freedom.
        """
        return 0.0

    @property
    def n_cycles(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def present(self) -> BoolArray:
        """(n_items, n_cycles): the cells that enter."""
        return ~np.isnan(self.values[:, :, 1])

    @cached_property
    def free(self) -> IntArray:
        """The positions of the constants that are estimated."""
        later = np.arange(1, self.n_cycles)
        return later if self.options.fixed_scale else np.concatenate([later, later + self.n_cycles])

    def after_newton_steps(self, solution: LinkSolution, steps: FloatArray) -> FloatArray:
        """The constants after each of `steps` (n_steps, n_unknowns) from one solution."""
        changes = np.zeros((len(steps), len(solution.constants)))
        changes[:, self.free] = steps[:, : len(self.free)]
        if self.is_linear_in_sigma:
            with np.errstate(invalid="ignore", divide="ignore"):
                changes[:, self.n_cycles :] = np.log1p(changes[:, self.n_cycles :])
        return np.asarray(solution.constants + changes)

    def derivative(self, terms: Terms) -> FloatArray:
        """−A⁻¹H, (2 n_cycles, n_items · n_cycles · n_parameters): the constants by the item parameters."""
        inverse = np.linalg.inv(terms.by_unknown.sum(axis=0))
        return self.as_constants(-inverse) @ terms.by_all_parameters

    def as_constants(self, rows: FloatArray) -> FloatArray:
        """Turn the last axis but one from unknowns into constants, with 0 for those that are fixed."""
        constants = np.zeros((*rows.shape[:-2], 2 * self.n_cycles, rows.shape[-1]))
        constants[..., self.free, :] = rows[..., : len(self.free), :]
        return constants
