"""The one function that computes figures from plausible values, for the views and for any later question.

A figure is a term of a statistic in one group, or a linear contrast of such, as a gap is.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from irt_core._base.arrays import BoolArray, FloatArray, Frozen
from irt_core._base.threads import in_threads, slices
from irt_core.reporting.nulls import REASON_COLUMNS, NullCode, NullReason, reason_table
from irt_core.reporting.relative import Anchors
from irt_core.reporting.residuals import N_RANDOM_GROUPS
from irt_core.reporting.statistics import Evaluation, Statistic, Variables
from irt_core.reporting.subsamples import Subsample

EMPTY_REPLICATE = NullReason(
    "no standard error: a replicate leaves out all of the group's persons", NullCode.NOT_ESTIMABLE
)


@dataclass(frozen=True, eq=False)
class ReportedGroup:
    # Builds the group's subsample; or one for each draw, if plausible values decide who is in it.
    subsamples: Callable[[], Sequence[Subsample]]
    sampling_df: float
    withheld: Mapping[int, NullReason] = field(default_factory=dict)  # terms that are suppressed, by position


@dataclass(frozen=True, eq=False)
class Variance(Frozen):
    """(n_figures,): the two parts of Rubin's variance."""

    sampling: FloatArray
    imputation: FloatArray


@dataclass(frozen=True, eq=False)
class RelativeErrors(Frozen):
    """The errors of figures when the population's mean and SD are held fixed: what their changes need.

    The trend has the errors of those two. Arrays with `n_terms` rows have one for each group and term.
    """

    gradient: FloatArray  # (n_figures, 2 n_variables): derivatives in each variable's population mean and SD
    variance: Variance
    contrasts: sparse.csr_array  # (n_figures, n_terms)
    # (n_terms, n_rows of the design), as means over the draws. They can be single persons' contributions, so
    # they are as private as the plausible values.
    deviations: NDArray[np.float32]
    units: tuple[str, ...]  # the testlets of the cycle; none if its responses are not known
    unit_shifts: FloatArray  # (n_terms, n_units): how a term moves without each, times the jackknife's factor
    unit_noise: FloatArray  # (n_figures,): the sampling noise in the sum of their squares


@dataclass(frozen=True, eq=False)
class CycleEstimates(Frozen):
    """One sample's figures, pooled by Rubin's rules. Arrays are NaN where a figure is NULL."""

    figures: pl.DataFrame  # one row a figure: its keys, n_persons, reason and reason_code
    estimate: FloatArray  # (n_figures,)
    variance: Variance  # with the items held fixed
    sampling_df: FloatArray  # (n_figures,)
    n_draws: int
    relative: RelativeErrors | None  # None unless changes were asked for
    versus: tuple[
        tuple[str, str], ...
    ] = ()  # groupings, and the group that each one's gaps were asked against


def estimate_figures(
    figures: pl.DataFrame,
    contrasts: sparse.csr_array,
    statistic: Statistic,
    variables: Variables,
    groups: Sequence[ReportedGroup | NullReason],
    *,
    anchors: Anchors | None = None,
    sampling_draws: int | None = None,
    threads: int = 1,
) -> CycleEstimates:
    """Compute the statistic in each group, under every draw and replicate, and pool its contrasts.

    `figures` has the keys and n_persons of each row of `contrasts`, whose columns run over the groups and,
    within each, over the statistic's terms. A group that is given as a reason has no figures. The sampling
    variance is the mean over the first `sampling_draws` draws, by default all.
    """
    n_terms = len(statistic.terms)
    compared = np.zeros((len(groups), n_terms), bool)
    compared.flat[contrasts[np.flatnonzero(np.diff(contrasts.indptr) > 1)].indices] = True

    def summarise(g: int) -> _GroupSummary | None:
        group = groups[g]
        if isinstance(group, NullReason):
            return None
        return _summarise(statistic, variables, group, anchors, compared[g], sampling_draws)

    summaries = in_threads(summarise, range(len(groups)), threads)
    shown = {g: summary for g, summary in enumerate(summaries) if summary}
    pool = _Pool(contrasts, compared, list(shown))
    draws = contrasts @ pool.stack([summary.draws.T for summary in shown.values()])
    sampling = pool.sums_of_squares([summary.sampling for summary in shown.values()])
    reasons = _reasons(contrasts, groups, summaries, n_terms)
    suppressed = np.array([isinstance(group, NullReason) for group in groups])
    df = np.array([np.nan if isinstance(group, NullReason) else group.sampling_df for group in groups])
    group_of_entry, starts = contrasts.indices // n_terms, contrasts.indptr[:-1]
    counted = pl.Series(~np.logical_or.reduceat(suppressed[group_of_entry], starts))
    return CycleEstimates(
        figures=figures.with_columns(pl.when(counted).then("n_persons"), *reasons[REASON_COLUMNS]),
        estimate=draws.mean(axis=1),
        variance=Variance(sampling, _imputation_variance(draws)),
        sampling_df=np.minimum.reduceat(df[group_of_entry], starts),
        n_draws=draws.shape[1],
        relative=None if anchors is None else _relative_errors(pool, list(shown.values()), anchors),
    )


@dataclass(frozen=True, eq=False)
class _Squares:
    """A group's deviations, reduced to their sums of squares except where a contrast needs them."""

    sums: FloatArray  # (n_terms,)
    kept: NDArray[np.float32]  # (the compared terms, n_deviations)

    @classmethod
    def of(cls, deviations: FloatArray, compared: BoolArray) -> "_Squares":
        """`deviations` is (n_draws, n_terms, n_rows), and the sums are means over the draws."""
        rows = np.hstack(list(deviations)) / np.sqrt(len(deviations))
        return cls(np.einsum("tr,tr->t", rows, rows), rows[compared].astype(np.float32))


@dataclass(frozen=True, eq=False)
class _RelativeSummary:
    gradient: FloatArray  # (n_terms, 2 n_variables)
    draws: FloatArray
    sampling: _Squares
    deviations: NDArray[np.float32]  # (n_terms, n_rows)
    unit_shifts: FloatArray  # (n_terms, n_units)
    unit_noise: _Squares


@dataclass(frozen=True, eq=False)
class _GroupSummary:
    draws: FloatArray  # (n_draws, n_terms)
    sampling: _Squares
    problem: NullReason
    relative: _RelativeSummary | None


def _summarise(
    statistic: Statistic,
    variables: Variables,
    group: ReportedGroup,
    anchors: Anchors | None,
    compared: BoolArray,
    sampling_draws: int | None,
) -> _GroupSummary:
    def withholding(evaluation: Evaluation) -> Evaluation:
        for term in group.withheld:
            evaluation.draws[:, term] = evaluation.deviations[:, term] = np.nan
        return evaluation

    subsamples = group.subsamples()
    if len(subsamples) == 1:
        inside = variables.take(subsamples[0].persons)
        evaluation = withholding(statistic.evaluate(inside, subsamples[0]))
        terms = anchors.relative(statistic, inside, subsamples[0], evaluation) if anchors else None
    else:
        by_draw = [
            withholding(statistic.evaluate(variables.take(subsample.persons, slice(m, m + 1)), subsample))
            for m, subsample in enumerate(subsamples)
        ]
        evaluation = Evaluation(
            np.concatenate([part.draws for part in by_draw]),
            np.concatenate([part.deviations for part in by_draw]),
            next((part.problem for part in by_draw if part.problem), None),
        )
        terms = anchors.unknown(evaluation) if anchors else None
    sampling = _Squares.of(evaluation.deviations[:sampling_draws], compared)
    summary = _GroupSummary(evaluation.draws, sampling, evaluation.problem or EMPTY_REPLICATE, None)
    if terms is None:
        return summary
    by_random_group = terms.unit_shifts.reshape(len(compared), -1, N_RANDOM_GROUPS)
    noise = by_random_group - by_random_group.mean(axis=2, keepdims=True)
    noise *= np.sqrt(N_RANDOM_GROUPS / (N_RANDOM_GROUPS - 1))
    relative = _RelativeSummary(
        terms.gradient,
        terms.draws,
        _Squares.of(terms.deviations[:sampling_draws], compared),
        terms.deviations.mean(axis=0).astype(np.float32),
        by_random_group.sum(axis=2),
        _Squares.of(noise.reshape(1, len(compared), -1), compared),
    )
    return replace(summary, relative=relative)


@dataclass(frozen=True, eq=False)
class _Pool:
    """Carries the shown groups' terms into the contrasts."""

    contrasts: sparse.csr_array
    compared: BoolArray  # (n_groups, n_terms): the terms that enter a contrast of several
    shown: list[int]

    def stack(self, arrays: Sequence[np.ndarray], width: int = 1) -> np.ndarray:
        """(n_groups · n_terms, width), from the shown groups' (n_terms, width); NaN for the others."""
        width, dtype = (arrays[0].shape[1], arrays[0].dtype) if arrays else (width, np.dtype(float))
        stacked = np.full((*self.compared.shape, width), np.nan, dtype)
        for g, array in zip(self.shown, arrays, strict=True):
            stacked[g] = array
        return stacked.reshape(self.compared.size, width)

    def sums_of_squares(self, squares: Sequence[_Squares]) -> FloatArray:
        """(n_figures,). The groups of a contrast share a sample, so their deviations add before squaring."""
        sums = self.contrasts.power(2) @ self.stack([part.sums[:, None] for part in squares])[:, 0]
        several = np.flatnonzero((np.diff(self.contrasts.indptr) > 1) & ~np.isnan(sums))
        if len(several):
            kept = np.vstack([part.kept for part in squares])
            columns = np.arange(self.compared.size).reshape(self.compared.shape)[self.shown]
            contrasts = self.contrasts[several][:, columns[self.compared[self.shown]]].astype(np.float32)
            for chunk in slices(len(several), max(2**22 // max(kept.shape[1], 1), 1)):
                deviations = contrasts[chunk] @ kept
                sums[several[chunk]] = np.einsum("fr,fr->f", deviations, deviations, dtype=float)
        return np.asarray(sums)


def _relative_errors(pool: _Pool, summaries: Sequence[_GroupSummary], anchors: Anchors) -> RelativeErrors:
    parts = [summary.relative for summary in summaries if summary.relative]
    return RelativeErrors(
        gradient=pool.contrasts @ pool.stack([part.gradient for part in parts], 2 * len(anchors.names)),
        variance=Variance(
            pool.sums_of_squares([part.sampling for part in parts]),
            _imputation_variance(pool.contrasts @ pool.stack([part.draws.T for part in parts])),
        ),
        contrasts=pool.contrasts,
        deviations=pool.stack([part.deviations for part in parts], anchors.n_rows),
        units=anchors.units,
        unit_shifts=pool.stack([part.unit_shifts for part in parts], len(anchors.units)),
        unit_noise=pool.sums_of_squares([part.unit_noise for part in parts]),
    )


def _imputation_variance(draws: FloatArray) -> FloatArray:
    n_draws = draws.shape[1]
    return np.asarray((1 + 1 / n_draws) * draws.var(axis=1, ddof=min(n_draws - 1, 1)))


def _reasons(
    contrasts: sparse.csr_array,
    groups: Sequence[ReportedGroup | NullReason],
    summaries: Sequence[_GroupSummary | None],
    n_terms: int,
) -> pl.DataFrame:
    """Each figure's reason is that of the first of its terms that has one."""
    of_terms: list[NullReason | None] = []
    for group, summary in zip(groups, summaries, strict=True):
        if isinstance(group, NullReason):
            of_terms += [group] * n_terms
        elif summary is not None:
            undefined = np.isnan(summary.draws.sum(axis=0) + summary.sampling.sums)
            of_terms += [
                group.withheld.get(t, summary.problem) if undefined[t] else None for t in range(n_terms)
            ]
    has_reason = np.array([reason is not None for reason in of_terms])
    candidates = np.where(has_reason[contrasts.indices], contrasts.indices, len(of_terms))
    return reason_table([*of_terms, None])[np.minimum.reduceat(candidates, contrasts.indptr[:-1])]
