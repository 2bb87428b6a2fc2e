"""The calibrations that a test of drift compares, and the statistics that all tests share."""

from collections.abc import Callable, Collection, Iterable, Mapping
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
class Comparison:
    """Separate calibrations of some cycles. The two functions are called only by tests that need them."""

    parameters: ItemParameters
    usable: BoolArray  # (n_cycles, n_items)
    latent: FloatArray  # (2, n_cycles): each cycle's mean and SD on its own scale
    n_persons: IntArray  # (n_cycles, n_items)
    degrees_of_freedom: float  # of the sampling covariance
    vcov: Callable[[], Covariance]
    cycles: Callable[[], list[PreparedCycle]]
    first_tested: int = 0  # the cycles before this one serve only for comparison

    @classmethod
    def of(
        cls,
        parameters: ItemParameters,
        excluded: Collection[tuple[str, str]],
        latent: FloatArray,
        n_persons: Mapping[tuple[str, str], int],
        designs: Iterable[tuple[str, int]],
        vcov: Callable[[], Covariance],
        cycles: Callable[[], list[PreparedCycle]],
    ) -> "Comparison":
        """`excluded` and `n_persons` are by (cycle, item); `designs` are the cycles' (method, df)."""
        cells = [[(cycle, item) for item in parameters.items] for cycle in parameters.groups]
        usable = parameters.present & ~np.array([[cell in excluded for cell in row] for row in cells])
        counts = np.array([[n_persons.get(cell, 0) for cell in row] for row in cells], np.int64)
        # Independent persons are so many that their covariance counts as known.
        df = min((df for method, df in designs if method != SamplingDesign.method), default=np.inf)
        return cls(parameters, usable, latent, counts, df, vcov, cycles)

    @cached_property
    def common(self) -> BoolArray:
        """(n_cycles, n_items): the usable cells of the items that have two or more with the same scores."""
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
        """The pairs of cycles to link: neighbours if they share `least` items, else a spanning tree."""
        names = np.array(self.parameters.items)
        require_connected(self.parameters.groups, [set(names[row]) for row in self.common])
        shared = self.common.astype(int) @ self.common.T
        if np.diag(shared, 1).min() >= least:
            return [(g, g + 1) for g in range(len(shared) - 1)]
        return [(g, h) for g, h in np.argwhere(minimum_spanning_tree(-np.triu(shared, 1)).toarray()).tolist()]

    def contrasts(self, cycles: IntArray, pooled: bool) -> list[tuple[int, FloatArray]]:
        """For an item of these cycles: each tested cycle, and the weights that compare it with the target."""
        identity = np.eye(len(cycles))
        target = identity.mean(axis=0) if pooled else identity[0]
        tested = (k for k, g in enumerate(cycles) if g >= self.first_tested and (pooled or k))
        return [(int(cycles[k]), identity[k] - target) for k in tested]

    def concurrent(self, cycles: list[PreparedCycle], anchor: BoolArray) -> Stage:
        """The fit of all cycles in which only the anchor is invariant."""
        names, items = self.parameters.groups, self.parameters.items
        tied = {(names[g], items[i]) for g, i in np.argwhere(self.common & anchor).tolist()}
        untied = {(cycle.name, item) for cycle in cycles for item in cycle.data.items} - tied
        return concurrent_stage(cycles, range(len(cycles)), Invariance(untied))


class DriftStatistics(NamedTuple):
    """Each is (n_cycles, n_items), NaN where nothing was tested. A χ² is under the item's last cycle."""

    value: FloatArray  # an RMSD or a χ²
    corrected: FloatArray  # the RMSD less its bias
    df: FloatArray  # of the χ²
    p: FloatArray

    @classmethod
    def empty(cls, comparison: Comparison) -> "DriftStatistics":
        return cls(*np.full((4, *comparison.usable.shape), np.nan))


def p_value(chi_square: FloatArray | float, df: FloatArray | float, variance_df: float) -> FloatArray:
    """The p-value of a χ², as Hotelling's T² where its covariance comes from clusters or replicates."""
    if np.isinf(variance_df):
        return np.asarray(special.chdtrc(df, chi_square))
    rest = np.maximum(variance_df - df + 1, 1)
    return np.asarray(special.fdtrc(df, rest, chi_square * rest / (df * variance_df)))


def critical(level: float, df: FloatArray, variance_df: float) -> FloatArray:
    """The χ² at which `p_value` is `level`."""
    if np.isinf(variance_df):
        return np.asarray(special.chdtri(df, level))
    rest = np.maximum(variance_df - df + 1, 1)
    return np.asarray(special.fdtri(df, rest, 1 - level) * df * variance_df / rest)


def rmsd(differences: FloatArray, noise: FloatArray, variance_df: float) -> tuple[FloatArray, ...]:
    """Return the RMSD, its bias correction (T4 of Robitzsch, 2025) and its p-value without drift.

    The squares of (..., n) `differences` sum to the RMSD². Their covariance is noiseᵀ·noise.
    """
    value = np.sqrt((differences**2).sum(axis=-1))
    transposed = np.swapaxes(noise, -1, -2)
    gram = noise @ transposed if noise.shape[-2] < noise.shape[-1] else transposed @ noise
    total, squares = (noise**2).sum(axis=(-1, -2)), (gram**2).sum(axis=(-1, -2))
    along = ((noise @ differences[..., None]) ** 2).sum(axis=(-1, -2))
    safe = np.maximum(value, 1e-8)
    corrected = np.where(value < 1e-8, 0, np.maximum(value - total / (2 * safe) + along / (2 * safe**3), 0))
    # Satterthwaite's χ², which has the mean and variance of the RMSD².
    with np.errstate(invalid="ignore", divide="ignore"):
        return value, corrected, p_value(value**2 * total / squares, total**2 / squares, variance_df)
