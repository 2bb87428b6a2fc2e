"""What a trend is, whichever strategy made it."""

from collections.abc import Mapping
from dataclasses import dataclass

from irt_core.arrays import FloatArray, Frozen, IntArray


@dataclass(frozen=True, eq=False)
class TrendErrors(Frozen):
    """Covariances of (mean of each group, then SD of each group), on the trend's scale."""

    sampling: FloatArray  # (2 n_groups, 2 n_groups)
    raw: FloatArray  # linking, with the sampling noise of the item parameters still in it
    corrected: FloatArray  # linking, less that noise; signed, so a variance may be negative
    n_units: IntArray  # (n_groups, n_groups): the items or testlets that a pair's link rests on
    linking_df: FloatArray  # (n_groups, n_groups): degrees of freedom of a pair's linking variance
    not_estimable: Mapping[tuple[int, int], str]  # pairs (earlier, later) without a linking error, and why
    # For each group, (rows of its design's `spread`, 2 n_groups): how its sampling moves the trend. They
    # give the covariance with the group's other statistics. `sampling` is exact where they are pooled.
    deviations: tuple[FloatArray, ...]
    dependent: bool  # whether rows of `deviations` mean the same in every group, and add
    sampling_df: FloatArray  # (n_groups,)
    sampling_methods: tuple[str, ...]  # (n_groups,)
