"""Figures that are published already, laid over the computed ones, and the changes that reach back to them.

A computed cycle is tied to a published one, its *tie*, by the mean and SD. A change between cycles with
different ties passes from one cycle to its tie, on to the other tie, and from there to the other cycle. Its
sampling error is that of its two ends, and its linking variance the sum over those three parts.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.options.scale import LinkKind, ScaleDefinition
from irt_core.reporting.estimates import KEYS
from irt_core.reporting.groups import ALL
from irt_core.reporting.nulls import REASON_COLUMNS, NullCode, NullReason
from irt_core.uncertainty import TotalErrors, satterthwaite

COMPUTED = "computed"  # the `source` of a figure that is neither published nor carried


@dataclass(frozen=True, eq=False)
class FixedFigures:
    """What is published on one scale. Everything is in points."""

    cycles: tuple[str, ...]  # in order, with and without responses
    ties: Mapping[str, str]  # of the cycles that are computed
    equivalent: Mapping[str, str]  # as in `ScaleDefinition`
    estimates: pl.DataFrame  # rows of `estimates`, with their `source`
    changes: pl.DataFrame  # rows of `changes` that a release has fixed
    linking_errors: pl.DataFrame  # from_cycle, to_cycle, statistic (null: any location) and linking_error
    same_persons: bool


class _Part(NamedTuple):
    """(n_figures,) each: what one part of the way adds to a change's variances. NaN stands for unknown."""

    sampling: FloatArray
    linking: FloatArray
    estimated: FloatArray  # the variance whose estimate has `df` degrees of freedom
    df: FloatArray


def with_history(
    estimates: pl.DataFrame, changes: pl.DataFrame, history: FixedFigures
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `estimates` and `changes` for all cycles of the history, each row with its `source`."""
    tables = _Tables(estimates, changes, history)
    pairs = [tables.change(*pair) for pair in combinations(history.cycles, 2)]
    return pl.concat(tables.shown.values()), pl.concat([tables.changes.clear(), *pairs])


class _Tables:
    """Every table here has one row for each figure of any cycle, in one order."""

    def __init__(self, estimates: pl.DataFrame, changes: pl.DataFrame, history: FixedFigures) -> None:
        self.history = history
        self.estimates, self.changes = (
            rows.with_columns(source=pl.lit(COMPUTED)) for rows in (estimates, changes)
        )
        self.published = _like(self.estimates, history.estimates)
        self.released = _like(self.changes, history.changes)
        self.figures = pl.concat([self.estimates[KEYS], self.published[KEYS]]).unique(maintain_order=True)
        self.shown = {cycle: self._shown(cycle) for cycle in history.cycles}
        self.between = cache(self._between)

    def change(self, earlier: str, later: str) -> pl.DataFrame:
        """The pair's rows of `changes`."""
        history, first, second = self.history, self.shown[earlier], self.shown[later]
        computed = self._of_pair(self.changes, earlier, later)
        ties = [history.ties.get(cycle, cycle) for cycle in (earlier, later)]
        if history.equivalent.get(later) == earlier:
            # They agree by assumption. The errors say how far two samples of one population can differ.
            parts = [self._sampled(earlier), self._sampled(later)]
        elif ties[0] != ties[1]:
            parts = [self._on_scale(earlier), self.between(*sorted(ties, key=history.cycles.index))]
            parts.append(self._on_scale(later))
        elif ties[0] in (earlier, later):
            parts = [self._from_tie(later if ties[0] == earlier else earlier)]
        else:
            parts = []
        sampling, linking = (sum((part[k] for part in parts), np.zeros(len(first))) for k in range(2))
        if history.same_persons:
            # The published errors cannot tell how the two samples covary.
            sampling = np.where(computed["standard_error"].is_null(), sampling, _squared(computed))
        estimate = _values(second, "estimate") - _values(first, "estimate")
        for cycle, tie in zip((earlier, later), ties, strict=True):
            # As when a subscale's items do not link the cycle to its tie.
            is_apart = self._of_pair(self.changes, cycle, tie)["reason_code"] == NullCode.NOT_ESTIMABLE.value
            estimate = np.where(is_apart.fill_null(False), np.nan, estimate)
        sampling, linking = (np.where(np.isnan(estimate), np.nan, part) for part in (sampling, linking))
        total = sampling + linking
        df = satterthwaite(total, *((np.nan_to_num(part.estimated), part.df) for part in parts))
        errors = TotalErrors(np.sqrt(sampling), np.sqrt(linking), np.sqrt(total), np.zeros(len(df), bool), df)
        rows = pl.DataFrame(
            {
                "estimate": estimate,
                "standard_error": errors.standard_error,
                "linking_error": errors.linking_error,
                "total_error": errors.total_error,
                **_tests(estimate, errors),
            },
            nan_to_null=True,
        ).with_columns(
            *self.figures,
            from_cycle=pl.lit(earlier),
            to_cycle=pl.lit(later),
            n_persons=second["n_persons"],
            from_n_persons=first["n_persons"],
            truncated=pl.when(pl.col("linking_error").is_not_null()).then(False),
            source=pl.when(first["source"] == second["source"])
            .then(first["source"])
            .otherwise(pl.lit(COMPUTED)),
        )
        rows = _like(self.changes, rows.with_columns(self._reasons(earlier, later, ties)))
        if not parts:
            rows = _overlaid(rows, computed)
        return _overlaid(rows, self._of_pair(self.released, earlier, later))

    def _reasons(self, earlier: str, later: str, ties: list[str]) -> list[pl.Expr]:
        first, second = self.shown[earlier], self.shown[later]
        to_ties = [
            self._of_pair(self.changes, cycle, tie) for cycle, tie in zip((earlier, later), ties, strict=True)
        ]
        text = f"no linking error is published for this figure between {ties[0]} and {ties[1]}"
        unknown = NullReason(text, NullCode.NO_LINKING_ERROR)
        flat = NullReason("no test: the change has no error", NullCode.NO_VARIATION)
        return [
            pl.coalesce(
                *(pl.when(rows["estimate"].is_null()).then(rows[name]) for rows in (first, second)),
                pl.when(pl.col("standard_error").is_null()).then(pl.coalesce(first[name], second[name])),
                *(pl.when(rows["linking_error"].is_null()).then(rows[name]) for rows in to_ties),
                pl.when(pl.col("linking_error").is_null()).then(pl.lit(str(unknown[k]))),
                pl.when(pl.col("total_error") == 0).then(pl.lit(str(flat[k]))),
            ).alias(name)
            for k, name in enumerate(REASON_COLUMNS)
        ]

    def _shown(self, cycle: str) -> pl.DataFrame:
        """A cycle's published figures, and its computed ones where none is published."""
        is_computed = cycle in self.estimates["cycle"]
        absent = self.figures.with_columns(
            cycle=pl.lit(cycle),
            reason=pl.lit(f"not {'computed' if is_computed else 'published'} for {cycle}"),
            reason_code=pl.lit(NullCode.NOT_PUBLISHED.value),
            source=pl.lit(COMPUTED if is_computed else LinkKind.PUBLISHED.value),
        )
        rows = _overlaid(_like(self.estimates, absent), self._aligned(self.estimates.filter(cycle=cycle)))
        return _overlaid(rows, self._aligned(self.published.filter(cycle=cycle)))

    def _sampled(self, cycle: str) -> _Part:
        """A figure's own error: the published one, or the computed one where none is published."""
        rows = self.shown[cycle]
        computed = self._aligned(self.estimates.filter(cycle=cycle))
        variance = np.where(rows["standard_error"].is_null(), _squared(computed), _squared(rows))
        return _Part(variance, np.zeros(len(rows)), variance, _df(rows))

    def _from_tie(self, cycle: str) -> _Part:
        """The change between a cycle and its tie, with the tie's published error in place of the computed."""
        tie = self.history.ties[cycle]
        change = self._of_pair(self.changes, tie, cycle)
        sampling = np.maximum(
            self._sampled(tie).sampling + self._less_tie(cycle), self._sampled(cycle).sampling
        )
        return _Part(
            sampling, _squared(change, "linking_error"), _squared(change, "total_error"), _df(change)
        )

    def _on_scale(self, cycle: str) -> _Part:
        """The error of a cycle's figure against the scale of its tie.

        The tie's sample sets both the published moments and those that are matched to them, so its error
        cancels. It stays if the way from the tie leads straight over a bridge.
        """
        if cycle not in self.history.ties:
            return self._sampled(cycle)
        tie = self.history.ties[cycle]
        sampling, least = self._less_tie(cycle), self._sampled(cycle).sampling
        if self._leaves_by_bridge(tie, cycle):
            of_tie = self.figures.with_columns(variance=self._sampled(tie).sampling)
            rows = of_tie.join(of_tie.filter(grouping=ALL), "statistic", "left", maintain_order="left")
            least = np.where(rows["versus"].is_null(), np.nan_to_num(_values(rows, "variance_right")), 0)
            sampling = sampling + 2 * least
        return self._from_tie(cycle)._replace(sampling=np.maximum(sampling, least))

    def _less_tie(self, cycle: str) -> FloatArray:
        """The computed sampling variance of the change from the tie, less that of the tie's figure."""
        tie = self.history.ties[cycle]
        of_tie = _squared(self._aligned(self.estimates.filter(cycle=tie)))
        change = _squared(self._of_pair(self.changes, tie, cycle))
        # Where today's rules give the tie no such figure, the cycle's own error is all that is known.
        return np.where(np.isnan(of_tie), self._sampled(cycle).sampling, change - of_tie)

    def _leaves_by_bridge(self, tie: str, cycle: str) -> bool:
        segments = ScaleDefinition(tie, equivalent=self.history.equivalent).segments(self.history.cycles)
        start = {name: segment[0] for segment in segments for name in segment}
        while start[cycle] != start[tie] and start[cycle] in self.history.equivalent:
            cycle = self.history.equivalent[start[cycle]]
        return cycle == tie

    def _between(self, earlier: str, later: str) -> _Part:
        """The link between two ties: as released or published, or else through the cycles between them."""
        rows = self._of_pair(self.released, earlier, later)
        if all(LinkKind.CARRIED in self.shown[cycle]["source"] for cycle in (earlier, later)):
            # A figure that the release lacked has today's linking error.
            rows = _overlaid(self._of_pair(self.changes, earlier, later), rows)
        # A released change also holds the sampling error of the item parameters.
        noise = np.fmax(_squared(rows) - self._sampled(earlier).sampling - self._sampled(later).sampling, 0)
        linking = _squared(rows, "linking_error")
        part = _Part(noise, linking, linking, _df(rows))
        part = _first_known(part, self._published_link(earlier, later))
        cycles = self.history.cycles
        for middle in cycles[cycles.index(earlier) + 1 : cycles.index(later)]:
            one, other = self.between(earlier, middle), self.between(middle, later)
            sums = (one[k] + other[k] for k in range(3))
            part = _first_known(part, _Part._make([*sums, np.minimum(one.df, other.df)]))
        return part

    def _published_link(self, earlier: str, later: str) -> _Part:
        """A row without a statistic is the error of a shift, and so holds for means and percentiles."""
        pair = pl.col("from_cycle").is_in([earlier, later]) & pl.col("to_cycle").is_in([earlier, later])
        listed = dict(self.history.linking_errors.filter(pair)["statistic", "linking_error"].rows())
        errors = [
            None
            if versus is not None
            else listed.get(
                statistic, listed.get(None) if statistic == "mean" or statistic[0] == "p" else None
            )
            for versus, statistic in self.figures["versus", "statistic"].rows()
        ]
        none = np.zeros(len(errors))
        return _Part(none, np.array(errors, float) ** 2, none, none + np.inf)

    def _of_pair(self, changes: pl.DataFrame, one: str, other: str) -> pl.DataFrame:
        earlier, later = sorted([one, other], key=self.history.cycles.index)
        return self._aligned(changes.filter(from_cycle=earlier, to_cycle=later))

    def _aligned(self, rows: pl.DataFrame) -> pl.DataFrame:
        """With nulls, also in `source`, for the figures that `rows` lacks."""
        return self.figures.join(rows, KEYS, "left", nulls_equal=True, maintain_order="left")[rows.columns]


def completed_estimates(rows: pl.DataFrame) -> pl.DataFrame:
    """Published rows of `estimates`, with the intervals, tests and reasons that they lack."""
    estimate, error, df = _values(rows, "estimate"), _values(rows, "standard_error"), _df(rows)
    errors = TotalErrors(error, 0 * error, error, np.zeros(len(rows), bool), df)
    tests = pl.DataFrame(_tests(estimate, errors), nan_to_null=True)
    is_gap, lacks_error = pl.col("versus").is_not_null(), pl.col("standard_error").is_null()
    is_share = pl.col("statistic").str.starts_with("share") & ~is_gap
    return rows.with_columns(
        *(
            pl.coalesce(end, pl.when(is_share).then(tests[end].clip(0, 1)).otherwise(tests[end]))
            for end in ("lower", "upper")
        ),
        pl.coalesce("p_value", pl.when(is_gap).then(tests["p_value"])),
        reason=pl.when(lacks_error).then("no standard error is published for " + pl.col("cycle")),
        reason_code=pl.when(lacks_error).then(pl.lit(NullCode.NOT_PUBLISHED.value)),
        source=pl.lit(LinkKind.PUBLISHED.value),
    )


def _tests(estimate: FloatArray, errors: TotalErrors) -> dict[str, FloatArray]:
    """Published errors have no degrees of freedom, and give normal intervals."""
    df = np.where(np.isinf(errors.degrees_of_freedom), np.nan, errors.degrees_of_freedom)
    return errors.tests(estimate) | {"degrees_of_freedom": df}


def _first_known(part: _Part, other: _Part) -> _Part:
    return _Part._make(np.where(np.isnan(part.linking), np.array(other), np.array(part)))


def _like(model: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """`rows` with the model's columns and types."""
    return pl.concat([model.clear(), rows], how="diagonal_relaxed").select(model.columns).cast(model.schema)


def _overlaid(rows: pl.DataFrame, over: pl.DataFrame) -> pl.DataFrame:
    """Each row from `over` where that has one."""
    return pl.DataFrame(
        [over[name].zip_with(over["source"].is_not_null(), rows[name]) for name in rows.columns]
    )


def _values(rows: pl.DataFrame, column: str) -> FloatArray:
    return rows[column].cast(pl.Float64).to_numpy()


def _squared(rows: pl.DataFrame, column: str = "standard_error") -> FloatArray:
    return _values(rows, column) ** 2


def _df(rows: pl.DataFrame) -> FloatArray:
    return np.nan_to_num(_values(rows, "degrees_of_freedom"), nan=np.inf, posinf=np.inf)
