"""The MAD rule: remove the items whose difficulty moved unusually far, then link on the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.linking.equations import Criterion, LinkSolution, Terms

_MAD_TO_SD = 1.4826
_AROUND_HALF = np.array([0.5 - 1e-12, 0.5 + 1e-12])


@dataclass(frozen=True, eq=False)
class MadRule(Criterion):
    """Any two-cycle criterion behind the rule of Robitzsch (2023, eq. 12), applied anew in every refit."""

    method: type[Criterion]

    @cached_property
    def _inner(self) -> Criterion:
        return self.method(self.values, self.options, self.losses)

    @property
    def n_parameters(self) -> int:
        return self._inner.n_parameters

    @property
    def is_sum_over_items(self) -> bool:
        return self._inner.is_sum_over_items

    @property
    def is_linear_in_sigma(self) -> bool:
        return self._inner.is_linear_in_sigma

    def _inliers(self, weights: FloatArray) -> BoolArray:
        a, b = self.values[:, :, 0], self.values[:, :, 1]
        log_sigma = 0.0 if self.options.fixed_scale else weighted_median(np.log(a[:, 1] / a[:, 0]), weights)
        # Both cycles meet halfway, so that the rule does not depend on which comes first.
        change = np.exp(log_sigma / 2) * b[:, 1] - np.exp(-log_sigma / 2) * b[:, 0]
        distance = np.abs(change - weighted_median(change, weights))
        limit = (self.options.mad_cutoff or 0) * _MAD_TO_SD * weighted_median(distance, weights)
        return np.asarray(distance <= limit + 1e-9)

    def solve(self, weights: FloatArray, start: LinkSolution | None = None) -> LinkSolution:
        return self._inner.solve(weights * [self._inliers(row) for row in weights], start)

    def terms(self, solution: LinkSolution, weights: FloatArray, irls: bool = False) -> Terms:
        return self._inner.terms(solution, weights * self._inliers(weights), irls)

    def retained(self, solution: LinkSolution) -> BoolArray:
        return np.asarray(self.present & self._inliers(np.ones(len(self.values)))[:, None])


def weighted_median(values: FloatArray, weights: FloatArray) -> float:
    """The weighted median, which is the ordinary one under weights of 0 and 1."""
    order = values.argsort()
    cumulative = weights[order].cumsum()
    lower, upper = order[cumulative.searchsorted(cumulative[-1] * _AROUND_HALF)]
    return float(values[lower] + values[upper]) / 2
