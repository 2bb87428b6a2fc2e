"""One group's statistics under each plausible value, and how they depend on the persons' weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse, special

from irt_core._base.arrays import FloatArray, Frozen, IntArray


@dataclass(frozen=True, eq=False)
class Statistics(Frozen):
    """The mean, SD and percentiles, the share in each band between levels, and at or above each level."""

    percentiles: tuple[float, ...]
    levels: FloatArray  # ascending

    @property
    def names(self) -> list[tuple[str, str]]:
        """Each statistic's name, and its kind as the option `gaps` calls it."""
        levels = [f"{level:.12g}" for level in self.levels]
        shares = [f"share_below_{level}" for level in levels[:1]] + [f"share_at_{level}" for level in levels]
        shares += [f"share_at_or_above_{level}" for level in levels]
        percentiles = [(f"p{percentile:g}", "percentiles") for percentile in self.percentiles]
        return [("mean", "mean"), ("sd", "sd"), *percentiles, *((share, "levels") for share in shares)]

    @property
    def shares(self) -> FloatArray:
        """(n_shares, n_levels + 1): each share as a sum of bands."""
        n_bands = len(self.levels) + 1
        bands = np.eye(n_bands)
        return np.vstack([bands, np.triu(np.ones_like(bands))[1:]]) if n_bands > 1 else bands[:0]


@dataclass(frozen=True, eq=False)
class Summary(Frozen):
    """Of one group. The statistics are in the order of `Statistics.names`."""

    draws: FloatArray  # (n_draws, n_statistics)
    # (n_statistics, 2): derivatives in the mean and the SD that the whole population is given.
    gradient: FloatArray
    sparsity: FloatArray  # (n_percentiles,): 1 / density
    weight: float


def summarise(
    values: FloatArray, weights: FloatArray, statistics: Statistics, mean: float, sd: float
) -> Summary:
    """`values` is (n_draws, n_persons) for one group of a population that has this mean and SD."""
    total = weights.sum()
    weights = weights / total
    means, sds = moments(values, weights)
    shares, levels = np.array(statistics.percentiles) / 100, statistics.levels

    # Densities are differences across windows that narrow with the effective sample size. For percentiles
    # the width is the one with the least mean squared error under normality.
    narrowing, z = (weights @ weights) ** 0.2, special.ndtri(shares)
    window = narrowing * (4.5 * np.exp(-2 * z**2) / (2 * np.pi) ** 2 / (2 * z**2 + 1) ** 2) ** 0.2
    window = np.minimum(window, 0.9 * np.minimum(shares, 1 - shares))
    reach = narrowing * (sds.mean() or sd)
    asked = np.stack([shares, shares - window, shares + window])
    cuts = np.stack([levels, levels - reach, levels + reach])
    quantiles, below = np.empty((len(values), *asked.shape)), np.empty((len(values), *cuts.shape))
    for m, draw in enumerate(values):
        order = np.argsort(draw)
        ordered, cumulative = draw[order], np.concatenate([[0], np.cumsum(weights[order])])
        cumulative /= cumulative[-1]
        quantiles[m] = np.interp(asked, (cumulative[:-1] + cumulative[1:]) / 2, ordered)
        below[m] = cumulative[np.searchsorted(ordered, cuts)]
    sparsity = (quantiles[:, 2] - quantiles[:, 1]).mean(axis=0) / (2 * window)
    # A window overstates the sparsity in a tail. This takes off what it would add for a normal curve.
    across = (special.ndtri(shares + window) - special.ndtri(shares - window)) / (2 * window)
    sparsity *= np.sqrt(2 * np.pi) * np.exp(z**2 / 2) / across
    density = (below[:, 2] - below[:, 1]).mean(axis=0) / (2 * reach)

    bands = np.diff(below[:, 0], prepend=0, append=1, axis=1)
    # Rounded so that a share of everyone is exactly 1, and its change is no rounding error to be tested.
    draws = np.column_stack([means, sds, quantiles[:, 0], (bands @ statistics.shares.T).round(14)])
    located = draws[:, : 2 + len(shares)].mean(axis=0)
    of_locations = np.column_stack([np.ones(len(located)), (located - mean) / sd])
    of_locations[1] = 0, located[1] / sd
    of_below = -density[:, None] * np.column_stack([np.ones(len(levels)), (levels - mean) / sd])
    of_shares = statistics.shares @ np.diff(of_below, prepend=0, append=0, axis=0)
    of_shares[np.isin(draws[:, len(located) :].mean(axis=0), (0, 1))] = 0
    return Summary(draws, np.vstack([of_locations, of_shares]), sparsity, float(total))


def moments(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The weighted mean and SD of each row."""
    means = values @ weights / weights.sum()
    squares = [(row - mean) ** 2 @ weights for row, mean in zip(values, means, strict=True)]
    return means, np.sqrt(np.array(squares) / weights.sum())


def deviations(
    values: FloatArray,
    draw: int,
    members: IntArray,
    summaries: Sequence[Summary],
    statistics: Statistics,
    spread: sparse.csc_array,
) -> FloatArray:
    """(n_groups, n_statistics, rows of `spread`): the sampling deviations under one draw's `values`.

    `members` is (n_persons, n_groupings), with places in `summaries` and −1 for none. Every influence is a
    linear function of a few terms of a person's value, so only those terms pass through the design.
    """
    n_percentiles, n_bands = len(statistics.percentiles), len(statistics.levels) + 1
    figures = np.stack([summary.draws[draw] for summary in summaries])
    totals = np.zeros((len(summaries), spread.shape[0], 3 + n_percentiles + 1 + n_bands))
    cuts = np.ascontiguousarray(figures[:, 2 : 2 + n_percentiles])
    design = spread.indptr.astype(np.int64), spread.indices, spread.data
    _add_terms(values, members, figures[:, 0].copy(), cuts, statistics.levels, *design, totals)

    shares = np.array(statistics.percentiles) / 100
    influence = np.zeros((*figures.shape, totals.shape[2]))
    for terms, figure, summary in zip(influence, figures, summaries, strict=True):
        terms[0, 1] = 1
        if figure[1] > 0:
            terms[1, [0, 2]] = -figure[1] / 2, 1 / (2 * figure[1])
        of_percentiles, of_shares = terms[2 : 2 + n_percentiles], terms[2 + n_percentiles :]
        of_percentiles[:, 0] = summary.sparsity * shares
        of_percentiles[:, 3:-n_bands] = -summary.sparsity[:, None] * np.tri(n_percentiles, n_percentiles + 1)
        of_shares[:, 0] = -figure[2 + n_percentiles :]
        of_shares[:, -n_bands:] = statistics.shares
        of_shares[figure[2 + n_percentiles :] == 1] = 0
        terms /= summary.weight
    return np.asarray(influence @ totals.transpose(0, 2, 1))


@njit(cache=True, nogil=True)
def _add_terms(
    values: FloatArray,
    members: IntArray,
    means: FloatArray,
    cuts: FloatArray,
    levels: FloatArray,
    starts: IntArray,
    rows: np.ndarray,
    entries: FloatArray,
    totals: FloatArray,
) -> None:
    """The terms: 1, the distance from the mean, its square, and the place among percentiles and levels."""
    for p in range(len(values)):
        band = 4 + cuts.shape[1]
        for level in levels:
            band += values[p] >= level
        for group in members[p]:
            if group < 0:
                continue
            distance, place = values[p] - means[group], 3
            for k in range(cuts.shape[1]):
                place += values[p] > cuts[group, k]
            for k in range(starts[p], starts[p + 1]):
                row, entry = rows[k], entries[k]
                totals[group, row, 0] += entry
                totals[group, row, 1] += entry * distance
                totals[group, row, 2] += entry * distance * distance
                totals[group, row, place] += entry
                totals[group, row, band] += entry
