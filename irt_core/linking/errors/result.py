"""The errors of a link, as whole covariance matrices and as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.display import Result
from irt_core.linking.link import Link
from irt_core.options.link import ErrorOptions
from irt_core.uncertainty import contrast_table


@dataclass(frozen=True, eq=False, repr=False)
class LinkingError(Result):
    """Covariances of (μ of each cycle, then σ of each), on the reference cycle's scale."""

    link: Link
    options: ErrorOptions
    raw: FloatArray  # (2 n_cycles, 2 n_cycles): over the choice of link items, with sampling noise in it
    corrected: FloatArray  # less that noise; signed, so a variance may be negative. `raw` without a vcov
    sampling: FloatArray  # over samples of persons; 0 without a vcov
    has_vcov: bool
    n_units: IntArray  # (n_cycles, n_cycles): the items or testlets that a pair's link rests on
    linking_df: FloatArray  # (n_cycles, n_cycles): degrees of freedom of a pair's linking variance
    not_estimable: Mapping[tuple[int, int], str]  # pairs (earlier, later) whose entries mean nothing, and why
    unit_names: tuple[str, ...]
    unit_shifts: FloatArray  # (n_units, 2 n_cycles): how μ and σ move when a unit leaves the link

    @property
    def table(self) -> pl.DataFrame:
        """One row for each cycle and statistic (mu, sigma), with the errors against the reference."""
        pairs = [(self.link.chain.reference, g) for g in range(len(self.link.groups))]
        table = self._contrasts(pairs).drop("from_group", "lower", "upper").rename({"to_group": "group"})
        return table.with_columns(estimate=np.concatenate([self.link.mu, self.link.sigma]))

    @property
    def changes(self) -> pl.DataFrame:
        """One row for each pair of cycles and statistic: the difference, its errors and its 95% interval."""
        return self._contrasts(list(combinations(range(len(self.link.groups)), 2)))

    def _contrasts(self, pairs: Sequence[tuple[int, int]]) -> pl.DataFrame:
        estimates = {"mu": self.link.mu, "sigma": self.link.sigma}
        table = contrast_table(self.link.groups, estimates, pairs, self)
        table = table.rename({"change": "estimate", "raw_linking_error": "raw", "linking_error": "corrected"})
        need_vcov = ("corrected", "standard_error", "total_error", "lower", "upper")
        if not self.has_vcov:
            table = table.with_columns(**dict.fromkeys(need_vcov, pl.lit(None, pl.Float64)), truncated=False)
        keys = ("from_group", "to_group", "statistic")
        return table.select(*keys, "estimate", "raw", *need_vcov, "truncated", "n_units", "reason")

    def _display(self) -> tuple[str, pl.DataFrame]:
        return f"Errors of the {self.link.options.describe()}, by {self.options.estimator}", self.table
