"""The one form of every link: estimating equations Σ_i w_i g_i(δ; γ_i) = 0, with a term for each item.

A criterion links the groups of one step or window. Its *placement* is (μ of each group, then log σ of each),
with the first group at zero. The unknowns δ are the free entries of the placement, then any of its own.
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
class Fit:
    """A criterion's solutions, one for each row of weights. Indexing picks one of them."""

    placement: FloatArray  # (n_fits, 2 n_groups)
    effects: FloatArray  # (n_fits, ...): whatever else the criterion estimated
    converged: BoolArray  # (n_fits,)

    def __getitem__(self, row: int) -> "Fit":
        return Fit(self.placement[row], self.effects[row], self.converged[row])


@dataclass(frozen=True, eq=False)
class Terms:
    """Each item's weighted term and its total derivatives, with the item's own effects profiled out."""

    g: FloatArray  # (n_items, n_unknowns)
    by_unknown: FloatArray  # (n_items, n_unknowns, n_unknowns): A_i
    by_parameter: FloatArray  # (n_items, n_unknowns, n_groups, n_parameters): H_i


@dataclass(frozen=True, eq=False)
class Criterion(ABC):
    """What a linking method supplies. No error estimator knows more of a method than this."""

    values: FloatArray  # (n_items, n_groups, parameters as in ItemParameters.stacked); NaN if not linked
    options: LinkOptions
    losses: tuple[Loss, ...]  # one for each kind of residual in `sensitivities`

    @abstractmethod
    def solve(self, weights: FloatArray, near: Fit | None = None) -> Fit:
        """Fit under each row of `weights` (n_fits, n_items). A weight of 0 is the same as removing the item.

        `near` is the solution of a similar problem, which saves most of the search.
        """

    @abstractmethod
    def terms(self, fit: Fit, weights: FloatArray, secant: bool = False) -> Terms:
        """The terms at one fit. With `secant`, as weighted least squares with its weights held fixed."""

    def sensitivities(self, fit: Fit) -> list[FloatArray]:
        """For each loss, (n_items, n_groups, any, n_parameters): how a cell's parameters move residuals.

        Only a criterion that takes eps = "auto" needs it.
        """
        raise NotImplementedError

    def kept(self) -> BoolArray:
        """(n_items,): the items that the criterion does not remove by a rule of its own."""
        return np.ones(len(self.values), dtype=bool)

    def with_values(self, values: FloatArray) -> Self:
        return replace(self, values=values)

    @property
    def n_parameters(self) -> int:
        """How many of a cell's parameters, from the first, the criterion reads."""
        return 2

    @property
    def n_groups(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def present(self) -> BoolArray:
        return ~np.isnan(self.values[:, :, 1])

    @cached_property
    def free(self) -> IntArray:
        """The entries of the placement that are estimated."""
        later = np.arange(1, self.n_groups)
        return later if self.options.fixed_scale else np.concatenate([later, later + self.n_groups])

    def stepped(self, fit: Fit, steps: FloatArray) -> FloatArray:
        """The placements after each of `steps` (n_steps, n_unknowns) from one fit."""
        moves = np.zeros((len(steps), len(fit.placement)))
        moves[:, self.free] = steps[:, : len(self.free)]
        if self.options.method in ("mm", "ms", "sl"):
            # These equations are written in σ, so a step multiplies σ by 1 + step and not by exp(step).
            with np.errstate(invalid="ignore", divide="ignore"):
                moves[:, self.n_groups :] = np.log1p(moves[:, self.n_groups :])
        return np.asarray(fit.placement + moves)

    def derivative(self, terms: Terms) -> FloatArray:
        """(2 n_groups, n_items · n_groups · n_parameters): how the placement follows the parameters."""
        inverse = np.linalg.inv(terms.by_unknown.sum(axis=0))
        return self.to_placement(-inverse) @ flatten(terms.by_parameter)

    def to_placement(self, rows: FloatArray) -> FloatArray:
        """Turn the last axis but one from unknowns into the placement's entries."""
        out = np.zeros((*rows.shape[:-2], 2 * self.n_groups, rows.shape[-1]))
        out[..., self.free, :] = rows[..., : len(self.free), :]
        return out


def flatten(by_parameter: FloatArray) -> FloatArray:
    """H = Σ H_i as a matrix, (n_unknowns, n_items · n_groups · n_parameters)."""
    return by_parameter.swapaxes(0, 1).reshape(by_parameter.shape[1], -1)
