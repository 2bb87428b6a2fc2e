"""One cycle's figures for the population, its groups and their gaps, pooled by Rubin's rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from irt_core._base.arrays import FloatArray, Frozen, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads
from irt_core.options.population import PopulationOptions
from irt_core.reporting.groups import ALL, BLANK, Grouping, columns_of, count_distinct
from irt_core.reporting.nulls import NullReason, reason_table
from irt_core.reporting.statistics import Statistics, Summary, deviations, moments, summarise
from irt_core.reporting.suppression import suppress
from irt_core.sampling import SamplingDesign

MOST_COMPARED = 100  # groups in a grouping whose every pair is a gap
KEYS = ("grouping", "group_value", "versus", "statistic")


@dataclass(frozen=True, eq=False)
class Variance(Frozen):
    """(n_figures,): the two parts of Rubin's variance."""

    sampling: FloatArray
    imputation: FloatArray


@dataclass(frozen=True, eq=False)
class CycleEstimates(Frozen):
    """A cycle's figures on the reporting scale, and what their changes need. Arrays are NaN if suppressed.

    A figure's *shape* is the figure with the population's mean and SD held at the trend's. The trend has
    the errors of those two, so a change takes only the shape's errors from here.
    """

    figures: pl.DataFrame  # KEYS, n_persons and reason, one row a figure
    estimate: FloatArray  # (n_figures,)
    variance: Variance  # with the items held fixed
    shape_variance: Variance
    sampling_df: FloatArray  # (n_figures,)
    gradient: FloatArray  # (n_figures, 2): derivatives in the population's mean and SD
    # (n_shown + 1, rows of the design's `spread`): the shapes' deviations, and a last row of zeros. They can
    # be single persons' contributions, so they are as private as the plausible values.
    deviations: NDArray[np.float32]
    terms: IntArray  # (n_figures, 2): a figure's deviations are one of those rows less another
    options: PopulationOptions

    def of_figures(self, values: np.ndarray) -> np.ndarray:
        """Turn an array with a row for each row of `deviations` into one with a row for each figure."""
        return np.asarray(values[self.terms[:, 0]] - values[self.terms[:, 1]])


def to_reporting_scale(values: FloatArray, weights: FloatArray, mean: float, sd: float) -> FloatArray:
    """Plausible values, all moved by one linear map, so that their pooled mean and SD are the given ones."""
    known = ~np.isnan(values[:, 0])
    means, sds = moments(values[known].T, weights[known])
    return np.asarray(mean + sd / sds.mean() * (values - means.mean()))


def estimate_cycle(
    values: FloatArray,
    design: SamplingDesign,
    groups: pl.DataFrame | None,
    schools: IntArray | None,
    mean: float,
    sd: float,
    levels: Sequence[float],
    options: PopulationOptions,
    threads: int = 1,
) -> CycleEstimates:
    """Estimate from (n_persons, n_draws) plausible values on any scale, NaN for persons who are left out.

    `mean` and `sd` are the trend's for this cycle; they and `levels` are on the reporting scale. `schools`
    numbers the persons' schools from 0; without it, the design's primary units count as schools.
    """
    statistics = Statistics(options.percentiles, np.unique(np.asarray(levels, float)))
    rows = np.flatnonzero(~np.isnan(values[:, 0]) & (design.weights > 0))
    weights = design.weights[rows]
    draws = np.ascontiguousarray(to_reporting_scale(values[rows], weights, mean, sd).T)
    groupings = [Grouping(ALL, (ALL,), np.zeros(len(rows), np.int64))]
    groupings += [Grouping.of(column) for column in columns_of(groups, len(values), rows)]
    if any(grouping.name == ALL for grouping in groupings[1:]):
        raise IrtError(f'"{ALL}" names the whole population. Give the grouping another name.')

    units = design.primary_units()
    schools = units if schools is None else schools
    members = _number_groups(groupings)
    reasons = suppress(
        members, None if schools is None else schools[rows], options.min_persons, options.min_schools
    )
    shown = np.flatnonzero([reason is None for reason in reasons])
    place = np.full(len(reasons) + 1, BLANK)  # among the shown groups; BLANK itself reads the last entry
    place[shown] = np.arange(len(shown))
    figures, pairs, statistic = _list_figures(groupings, reasons, statistics, options)
    hidden = figures["reason"].is_not_null().to_numpy()
    pairs, members = np.where(hidden[:, None], BLANK, place[pairs]), place[members]

    persons = _persons_of_groups(members)
    summaries = in_threads(
        lambda own: summarise(draws[:, own], weights[own], statistics, mean, sd), persons, threads
    )
    spread = sparse.csc_array(design.spread())[:, rows]
    n_statistics = len(statistics.names)
    terms = np.where(pairs == BLANK, BLANK, pairs * n_statistics + statistic[:, None])

    def of_figures(parts: list[FloatArray], width: int) -> FloatArray:
        stacked = np.vstack([*parts, np.zeros((1, width))])
        return np.where(hidden[:, None], np.nan, stacked[terms[:, 0]] - stacked[terms[:, 1]])

    estimates = of_figures([summary.draws.T for summary in summaries], len(draws))
    gradient = of_figures([summary.gradient for summary in summaries], 2)
    shapes = estimates - gradient @ estimates[:2]  # the first two figures are the population's mean and SD
    sampling, shape_sampling, shape_deviations = _sampling_variances(
        draws, members, summaries, statistics, spread, pairs, statistic
    )
    pooled, inflation = estimates.mean(axis=1), 1 + 1 / len(draws)
    if not hidden[0]:
        pooled[:2] = mean, sd  # to the last digit
    df = np.append(_degrees_of_freedom(design, None if units is None else units[rows], members), np.inf)
    return CycleEstimates(
        figures=figures,
        estimate=pooled,
        variance=Variance(np.where(hidden, np.nan, sampling), inflation * estimates.var(axis=1, ddof=1)),
        shape_variance=Variance(
            np.where(hidden, np.nan, shape_sampling), inflation * shapes.var(axis=1, ddof=1)
        ),
        sampling_df=np.where(hidden, np.nan, df[pairs].min(axis=1)),
        gradient=gradient,
        deviations=shape_deviations,
        terms=terms,
        options=options,
    )


def _number_groups(groupings: Sequence[Grouping]) -> IntArray:
    """(n_persons, n_groupings): each person's groups, numbered through all groupings, or BLANK."""
    codes = np.column_stack([grouping.codes for grouping in groupings])
    sizes = np.array([len(grouping.labels) for grouping in groupings])
    return np.where(codes == BLANK, BLANK, codes + np.cumsum(sizes) - sizes)


def _persons_of_groups(members: IntArray) -> list[IntArray]:
    persons, grouping = np.nonzero(members != BLANK)
    group = members[persons, grouping]
    return np.split(persons[np.argsort(group, kind="stable")], np.cumsum(np.bincount(group)))[:-1]


def _list_figures(
    groupings: Sequence[Grouping],
    reasons: Sequence[NullReason | None],
    statistics: Statistics,
    options: PopulationOptions,
) -> tuple[pl.DataFrame, IntArray, IntArray]:
    """The figures' table, their (n_figures, 2) groups with BLANK unless a gap, and their statistics."""
    names, start = statistics.names, 0
    rows: list[tuple[str, str, str | None, str, int | None, NullReason | None]] = []
    numbers = []
    for grouping in groupings:
        labels, own = grouping.labels, reasons[start:]
        sizes = np.bincount(grouping.codes[grouping.codes != BLANK]).tolist()
        for g, label in enumerate(labels):
            for k, (name, _) in enumerate(names):
                rows.append((grouping.name, label, None, name, None if own[g] else sizes[g], own[g]))
                numbers.append((start + g, BLANK, k))
        compared = [(k, name) for k, (name, kind) in enumerate(names) if kind in options.gaps]
        for g, h in _gaps(grouping, options):
            reason = own[g] or own[h]
            size = None if reason else sizes[g] + sizes[h]
            rows += [(grouping.name, labels[g], labels[h], name, size, reason) for _, name in compared]
            numbers += [(start + g, start + h, k) for k, _ in compared]
        start += len(labels)
    schema = dict.fromkeys(KEYS, pl.String) | {"n_persons": pl.Int64}
    table = np.array(numbers)
    figures = pl.DataFrame([row[:-1] for row in rows], schema, orient="row")
    return figures.hstack(reason_table(row[-1] for row in rows)), table[:, :2], table[:, 2]


def _gaps(grouping: Grouping, options: PopulationOptions) -> list[tuple[int, int]]:
    places, versus = range(len(grouping.labels)), dict(options.versus).get(grouping.name)
    if versus is None:
        return list(combinations(places, 2)) if len(places) <= MOST_COMPARED else []
    return [(g, h) for h in places if grouping.labels[h] == versus for g in places if g != h]


def _sampling_variances(
    draws: FloatArray,
    members: IntArray,
    summaries: Sequence[Summary],
    statistics: Statistics,
    spread: sparse.csc_array,
    pairs: IntArray,
    statistic: IntArray,
) -> tuple[FloatArray, FloatArray, NDArray[np.float32]]:
    """The figures' variances, their shapes' variances and the shapes' deviations, as means over the draws."""
    plain, shape = np.zeros(len(pairs)), np.zeros(len(pairs))
    total = np.zeros((len(summaries) * len(statistics.names) + 1, spread.shape[0]))
    for m, values in enumerate(draws if summaries else []):
        moved = deviations(values, m, members, summaries, statistics, spread)
        plain += _squares(moved, pairs, statistic)
        moved -= np.stack([summary.gradient for summary in summaries]) @ moved[0, :2]
        shape += _squares(moved, pairs, statistic)
        total[:-1] += moved.reshape(len(total) - 1, -1)
    return plain / len(draws), shape / len(draws), (total / len(draws)).astype(np.float32)


def _squares(moved: FloatArray, pairs: IntArray, statistic: IntArray) -> FloatArray:
    """Each figure's sum of squared deviations. The two groups of a gap share a sample, and so covary."""
    own = np.einsum("gkr,gkr->gk", moved, moved)
    squares, is_gap = own[pairs[:, 0], statistic], pairs[:, 1] != BLANK
    for k in np.unique(statistic[is_gap]):
        gaps = np.flatnonzero(is_gap & (statistic == k))
        first, second = pairs[gaps].T
        others, place = np.unique(second, return_inverse=True)
        squares[gaps] += own[second, k] - 2 * (moved[:, k] @ moved[others, k].T)[first, place]
    return np.asarray(np.maximum(squares, 0))


def _degrees_of_freedom(design: SamplingDesign, units: IntArray | None, members: IntArray) -> FloatArray:
    """(n_groups,): the design's, or fewer for a group that lies in few of its primary units."""
    n_groups = int(members.max()) + 1
    if units is None:
        counts = np.bincount(members[members != BLANK], minlength=n_groups)
    else:
        counts = np.sum([count_distinct(column, units, n_groups) for column in members.T], axis=0)
    return np.clip(counts - 1.0, 1, design.degrees_of_freedom)
