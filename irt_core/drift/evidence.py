"""What every test of drift starts from, and what it finds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.sparse.csgraph import minimum_spanning_tree

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.calibration.prepare import PreparedCycle
from irt_core.calibration.stages import Stage
from irt_core.calibration.strategies import Invariance, concurrent_stage
from irt_core.data.connectivity import require_connected
from irt_core.data.parameters import Covariance, ItemParameters
from irt_core.sampling import SamplingDesign


@dataclass(frozen=True, eq=False)
class Evidence:
    """Separate calibrations of some groups. The two functions are called only by tests that need them."""

    parameters: ItemParameters
    usable: BoolArray  # (n_groups, n_items)
    latent: FloatArray  # (2, n_groups): each group's mean and SD on its own scale
    n_persons: IntArray  # (n_groups, n_items)
    degrees_of_freedom: float  # of the sampling covariance
    vcov: Callable[[], Covariance]
    cycles: Callable[[], list[PreparedCycle]]
    first_tested: int = 0  # the groups before this one serve only for comparison

    @cached_property
    def common(self) -> BoolArray:
        """(n_groups, n_items): the usable cells of the items that have two or more with the same scores."""
        steps = self.parameters.n_steps
        cells = self.usable & (steps == steps[self.usable.argmax(axis=0), np.arange(steps.shape[1])])
        return cells & (cells.sum(axis=0) > 1)

    @property
    def full_anchor(self) -> BoolArray:
        return np.asarray(self.common.any(axis=0))

    @property
    def candidates(self) -> BoolArray:
        return np.asarray(self.common[self.first_tested :].any(axis=0))

    def links(self, least: int) -> list[tuple[int, int]]:
        """The pairs that hold the groups together: neighbours if they share enough, else the strongest."""
        names = np.array(self.parameters.items)
        require_connected(self.parameters.groups, [set(names[own]) for own in self.common])
        shared = self.common.astype(int) @ self.common.T
        if np.diag(shared, 1).min() >= least:
            return [(g, g + 1) for g in range(len(shared) - 1)]
        return [(g, h) for g, h in np.argwhere(minimum_spanning_tree(-np.triu(shared, 1)).toarray()).tolist()]

    def contrasts(self, groups: IntArray, pooled: bool) -> list[tuple[int, FloatArray]]:
        """For an item of these groups: each tested group, and the weights that compare it with the target."""
        identity = np.eye(len(groups))
        target = identity.mean(axis=0) if pooled else identity[0]
        tested = (k for k, g in enumerate(groups) if g >= self.first_tested and (pooled or k))
        return [(int(groups[k]), identity[k] - target) for k in tested]

    def concurrent(self, cycles: list[PreparedCycle], anchor: BoolArray) -> Stage:
        """The fit of all groups in which only the anchor is invariant."""
        groups, items = self.parameters.groups, self.parameters.items
        tied = {(groups[g], items[i]) for g, i in np.argwhere(self.common & anchor).tolist()}
        untied = {(cycle.name, item) for cycle in cycles for item in cycle.data.items} - tied
        return concurrent_stage(cycles, range(len(cycles)), Invariance(untied))


class Findings(NamedTuple):
    """Each is (n_groups, n_items), NaN where nothing was tested. A χ² is under the item's last group."""

    value: FloatArray  # an RMSD or a χ²
    corrected: FloatArray  # the RMSD less its bias
    df: FloatArray  # of the χ²
    p: FloatArray

    @classmethod
    def empty(cls, evidence: Evidence) -> "Findings":
        return cls(*np.full((4, *evidence.usable.shape), np.nan))


def tail(chi_square: FloatArray | float, df: FloatArray | float, variance_df: float) -> FloatArray:
    """The p-value of a χ², as Hotelling's T² where its covariance comes from clusters or replicates."""
    if np.isinf(variance_df):
        return np.asarray(special.chdtrc(df, chi_square))
    rest = np.maximum(variance_df - df + 1, 1)
    return np.asarray(special.fdtrc(df, rest, chi_square * rest / (df * variance_df)))


def critical(level: float, df: FloatArray, variance_df: float) -> FloatArray:
    """The χ² at which `tail` is `level`."""
    if np.isinf(variance_df):
        return np.asarray(special.chdtri(df, level))
    rest = np.maximum(variance_df - df + 1, 1)
    return np.asarray(special.fdtri(df, rest, 1 - level) * df * variance_df / rest)


def rmsd(differences: FloatArray, noise: FloatArray, variance_df: float) -> tuple[FloatArray, ...]:
    """Return the RMSD, its bias correction (T4 of Robitzsch, 2025) and its p-value without drift.

    The squares of (..., n) `differences` sum to the RMSD². Their covariance is noiseᵀ·noise.
    """
    value = np.sqrt((differences**2).sum(axis=-1))
    turned = np.swapaxes(noise, -1, -2)
    gram = noise @ turned if noise.shape[-2] < noise.shape[-1] else turned @ noise
    total, squares = (noise**2).sum(axis=(-1, -2)), (gram**2).sum(axis=(-1, -2))
    along = ((noise @ differences[..., None]) ** 2).sum(axis=(-1, -2))
    safe = np.maximum(value, 1e-8)
    corrected = np.where(value < 1e-8, 0, np.maximum(value - total / (2 * safe) + along / (2 * safe**3), 0))
    # Satterthwaite's χ², which has the mean and variance of the RMSD².
    with np.errstate(invalid="ignore", divide="ignore"):
        return value, corrected, tail(value**2 * total / squares, total**2 / squares, variance_df)


def usable_cells(parameters: ItemParameters, excluded: Iterable[tuple[str, str]]) -> BoolArray:
    cells = set(excluded)
    left_out = [[(group, item) in cells for item in parameters.items] for group in parameters.groups]
    return parameters.present & ~np.array(left_out)


def variance_df(designs: Iterable[tuple[str, int]]) -> float:
    """From each group's sampling method and degrees of freedom. Independent persons are many."""
    return min((df for method, df in designs if method != SamplingDesign.method), default=np.inf)
