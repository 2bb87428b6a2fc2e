"""Answers a question in every cycle: from the stored plausible values, or from values drawn for its terms."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads
from irt_core.options.question import QuestionOptions
from irt_core.reporting.analysis import Answer, answer_notes, cycle_estimates, cycle_tables, resolve_options
from irt_core.reporting.change_errors import VariableTrend
from irt_core.reporting.crossing import labels_of, without_blanks
from irt_core.reporting.estimates import ScalePart, to_reporting_scale
from irt_core.reporting.figures import CycleEstimates
from irt_core.reporting.formulas import Question
from irt_core.reporting.question_terms import MissingTerms, missing_terms
from irt_core.reporting.questions import Categories
from irt_core.reporting.sample_data import SampleData
from irt_core.reporting.statistics import moments
from trendlink.flows.pipeline.averages import PlannedAverage
from trendlink.flows.pipeline.questions import Asked, CycleSources, PlannedQuestion
from trendlink.flows.pipeline.step import Job, Ref
from trendlink.flows.pipeline.steps.estimate import load_part
from trendlink.flows.pipeline.steps.tabulate import load_trend
from trendlink.schemas.problems import some
from trendlink.schemas.study_file import Intervals

SOURCE = "plausible_values"  # the column that says which values an answer is from
# The columns that a question names in a cycle, other than these stored ones.
FurtherColumns = Callable[[PlannedQuestion, str, Collection[str]], Mapping[str, pl.Series]]
OF_MEMBERS = "of the members"  # there, for an average
_SOURCE_NOTES = {
    "stored": "From the stored plausible values, whose model holds the question's terms",
    "drawn": "From plausible values drawn for this question, under the stored model plus its terms",
    "published": "From the published plausible values, as they are",
    "none": "No plausible values are used",
}


class Estimated(NamedTuple):
    """What an average needs of one jurisdiction's answer. Its members must agree in all but `cycles`."""

    cycles: dict[str, CycleEstimates]
    kind: str
    parts: list[str]  # the domains or subscales that the figures' gradients are in
    differences: tuple[str, ...]
    references: list[str]  # each categorical predictor's first level


@dataclass(frozen=True, eq=False)
class _Memory(Job):
    """A job that loads each part once, and in which a part can be replaced."""

    parts: dict[Ref, Any] = field(default_factory=dict)

    def load(self, ref: Ref) -> Any:
        if ref not in self.parts:
            self.parts[ref] = super().load(ref)
        return self.parts[ref]


def stored_columns(sources: CycleSources, job: Job) -> dict[str, pl.Series]:
    """All that a question can name in a cycle. A grouping has its own name, and that of its column."""
    persons, groups = sources.persons, job.load(sources.persons.groups)
    columns = {
        column.name: column
        for ref in (persons.background, persons.covariates)
        if ref
        for column in job.load(ref)
    }
    for name, (values, _) in job.load(sources.quantiles).items():
        grouping = sources.layout.groups[name]
        assert isinstance(grouping, Intervals)
        columns.setdefault(grouping.column, pl.Series(values))
        columns[_index_of(name)] = pl.Series(values)
    for name, source in sources.layout.groups.items():
        if isinstance(source, str):
            columns.setdefault(source, groups[name])
    return columns | {column.name: column for column in groups}


def answer_question(
    planned: Sequence[PlannedQuestion],
    averages: Mapping[str, PlannedAverage],
    job: Job,
    further: FurtherColumns,
) -> Answer:
    """In every jurisdiction that has an answer, and in the averages. A note says why any other has none."""
    answers, estimates, failures, asked = [], {}, {}, planned[0].asked
    for each in planned:
        try:
            answer, estimates[each.jurisdiction] = answer_in(each, job, further)
        except IrtError as error:
            failures[each.jurisdiction] = error
        else:
            answers.append(answer)
    if not answers:
        raise next(iter(failures.values()))
    notes = [f"{name} has no answer. {error}" for name, error in failures.items()]
    for name, average in averages.items():
        members = {member: estimates.get(member) for member in average.average.members}
        if of_average := average_answer(name, average, asked, members, job):
            answers.append(of_average)
        else:
            notes.append(
                f"{name} has no answer: its members have none in common, with the same reference levels."
            )
    notes = [*(note for answer in answers for note in answer.notes), *notes]
    table, differences, changes = (
        pl.concat((getattr(answer, name) for answer in answers), how="diagonal_relaxed")
        for name in ("table", "differences", "changes")
    )
    return Answer(asked.question, table, differences, changes, tuple(dict.fromkeys(notes)))


def average_answer(
    name: str, average: PlannedAverage, asked: Asked, members: Mapping[str, tuple | None], job: Job
) -> Answer | None:
    """`members` has the fields of each one's `Estimated`. None if they have no figures that mean the same."""
    estimated = {member: Estimated(*fields) for member, fields in members.items() if fields}
    first = next(iter(estimated.values()), None)
    if (
        not first
        or len(estimated) < len(members)
        or any(each[1:] != first[1:] for each in estimated.values())
    ):
        return None
    options = replace(QuestionOptions.of(**asked.options), differences=first.differences)
    runs = average.estimates(job, {member: each.cycles for member, each in estimated.items()}, first.parts)
    tables = [
        cycle_tables(
            first.kind,
            run.cycles,
            [
                _with_history(trend, asked.published[part])
                for part, trend in zip(first.parts, run.trends, strict=True)
            ],
            options,
        )
        for run in runs
    ]
    return _joined(asked.question, name, tables, pl.lit(OF_MEMBERS), ()) if tables else None


def answer_in(
    planned: PlannedQuestion, job: Job, further: FurtherColumns = lambda *_: {}
) -> tuple[Answer, Estimated]:
    """The answer in one jurisdiction, or in a study without any."""
    asked, columns = (
        planned.asked,
        {cycle: stored_columns(sources, job) for cycle, sources in planned.cycles.items()},
    )
    for cycle, stored in columns.items():
        stored |= further(planned, cycle, stored.keys())
    observed = dict.fromkeys(name for of_cycle in columns.values() for name in of_cycle)
    # A scale's own name comes before a column's, and a column's before the second name of a domain.
    scales = {
        name: weights for name, weights in planned.scales.items() if name in weights or name not in observed
    }
    by = {name: _recut(text, planned) for name, text in asked.by.items()}
    question = Question.parse(asked.question, by, dict.fromkeys([*scales, *observed]))
    if taken := sorted({"cycle", "jurisdiction", SOURCE} & set(by)):
        raise IrtError(f'Every answer has the column "{taken[0]}". Leave it out of by.')
    variables = {name: scales[name] for name in question.names if name in scales}
    parts = list(dict.fromkeys(part for weights in variables.values() for part in weights)) or [
        next(iter(planned.trends))
    ]
    names = [name for name in question.names if name not in scales]
    lacking = {
        cycle: [
            *(part for part in parts if part not in sources.parts),
            *(name for name in names if name not in columns[cycle]),
        ]
        for cycle, sources in planned.cycles.items()
    }
    for cycle, of_cycle in planned.cycles.items():
        # Published values and ours were not drawn together, and so cannot be paired.
        if variables and not of_cycle.published.keys().isdisjoint(parts):
            lacking[cycle] += [
                f"published values of {part}" for part in parts if part not in of_cycle.published
            ]
    cycles = [cycle for cycle in planned.cycles if not lacking[cycle]]
    if not cycles:
        raise IrtError(f"No cycle has all of {some(question.names)}. Ask about fewer of them.")
    frames = _frames({cycle: [columns[cycle][name].alias(name) for name in names] for cycle in cycles})
    options = resolve_options(
        question, asked.options, [job.load(planned.cycles[c].persons.design) for c in cycles]
    )

    def load(cycle: str) -> tuple[SampleData, str]:
        memory = _Memory(job.store, max(job.threads // len(cycles), 1))
        return _sample(question, planned.cycles[cycle], frames[cycle], variables, parts, memory)

    loaded = dict(zip(cycles, in_threads(load, cycles, min(job.threads, len(cycles))), strict=True))

    def runs_of(cycle: str) -> list[int]:
        return [
            [cycle in run.settings["cycles"] for run in planned.trends[part]].index(True) for part in parts
        ]

    samples, tables = {cycle: data for cycle, (data, _) in loaded.items()}, []
    categories = Categories.of(question, list(samples.values()))
    estimates = cycle_estimates(question, categories, samples, parts, options, job.threads)
    for runs, linked in groupby(cycles, runs_of):
        trends = [
            _with_history(load_trend(job, planned.trends[part][run]), asked.published.get(part, ()))
            for part, run in zip(parts, runs, strict=True)
        ]
        tables.append(
            cycle_tables(question.kind, {cycle: estimates[cycle] for cycle in linked}, trends, options)
        )
    sources = {cycle: source for cycle, (_, source) in loaded.items()}
    notes = [
        f"{text}: {', '.join(used)}."
        for source, text in _SOURCE_NOTES.items()
        if (used := [c for c in cycles if sources[c] == source])
    ]
    notes += [f"{cycle} lacks {some(absent)}." for cycle, absent in lacking.items() if absent]
    if len(tables) > 1:
        notes.append("There are no changes between cycles that a subscale's items do not link.")
    notes += answer_notes(question, options, [data.design for data in samples.values()])
    source = pl.col("cycle").replace_strict(sources, return_dtype=pl.String)
    references = [labels_of(levels)[0] for levels in categories.factors.values()]
    return (
        _joined(asked.question, planned.jurisdiction or "all", tables, source, notes),
        Estimated(estimates, question.kind, parts, options.differences, references),
    )


def _joined(
    question: str,
    jurisdiction: str,
    runs: Sequence[Sequence[pl.DataFrame]],
    source: pl.Expr,
    notes: Sequence[str],
) -> Answer:
    """From the three tables of each run of cycles."""
    named = pl.lit(jurisdiction).alias("jurisdiction")
    table, differences, changes = (pl.concat(tables, how="diagonal") for tables in zip(*runs, strict=True))
    return Answer(
        question,
        table.select("cycle", named, pl.exclude("cycle"), source.alias(SOURCE)),
        differences.select("cycle", named, pl.exclude("cycle"), source.alias(SOURCE)),
        changes.select("from_cycle", "to_cycle", named, pl.exclude("from_cycle", "to_cycle")),
        tuple(dict.fromkeys(notes)),
    )


def _with_history(trend: VariableTrend, published: Sequence[str]) -> VariableTrend:
    """Another link than ours has placed each published cycle but the first, with unknown errors."""
    placed = [c for c, cycle in enumerate(trend.cycles) if cycle in published][1:]
    reason = "no linking error: that between published cycles is known only for the views' figures"
    unknown = {
        (s, t): reason
        for s, t in combinations(range(len(trend.cycles)), 2)
        if any(s < p <= t for p in placed)
    }
    return replace(
        trend, errors=replace(trend.errors, not_estimable={**trend.errors.not_estimable, **unknown})
    )


def _index_of(grouping: str) -> str:
    return f"{grouping} (its numbers)"


def _recut(text: str, planned: PlannedQuestion) -> str:
    """The study's quantile groups are cut again under each replicate, as in the views."""
    rules = {sources.layout.groups.get(text) for sources in planned.cycles.values()} - {None}
    counts = {rule.quantiles if isinstance(rule, Intervals) else None for rule in rules}
    return (
        f"quantiles(`{_index_of(text)}`, {counts.pop()})" if len(counts) == 1 and None not in counts else text
    )


def _frames(columns: Mapping[str, list[pl.Series]]) -> dict[str, pl.DataFrame]:
    """A column that holds numbers in one cycle does in all, though it may have few values in another."""
    numeric = {
        column.name for of_cycle in columns.values() for column in of_cycle if column.dtype.is_numeric()
    }

    def typed(cycle: str, column: pl.Series) -> pl.Series:
        column = without_blanks(column)
        numbers = column.cast(pl.Float64, strict=False) if column.name in numeric else column
        if numbers.null_count() > column.null_count():
            raise IrtError(
                f"{column.name} holds text in {cycle}, and numbers in another cycle. Code it alike in all."
            )
        return numbers

    return {
        cycle: pl.DataFrame([typed(cycle, column) for column in of_cycle])
        for cycle, of_cycle in columns.items()
    }


def _published_part(job: _Memory, sources: CycleSources, name: str) -> ScalePart:
    """The published values as they are. Their residuals are taken on the scale of the item parameters."""
    part, published = sources.parts[name], job.load(sources.published[name])
    ours, weights = job.load(part.values), job.load(sources.persons.design).weights
    weights = np.where(np.isnan(ours[:, 0] + published[:, 0]), 0, weights)
    means, sds = moments(np.nan_to_num(ours).T, weights)
    job.parts[part.values] = to_reporting_scale(published, weights, means.mean(), sds.mean())
    return ScalePart(published, None, None, load_part(job, part, sources.layout.name).residuals)


def _sample(
    question: Question,
    sources: CycleSources,
    frame: pl.DataFrame,
    variables: Mapping[str, Mapping[str, float]],
    parts: Collection[str],
    job: _Memory,
) -> tuple[SampleData, str]:
    """The cycle's data, and where its values are from."""
    persons = sources.persons
    design, groups, covariates, schools = map(
        job.load, (persons.design, persons.groups, persons.covariates, sources.schools)
    )
    data = SampleData(frame, dict.fromkeys(variables, np.empty(0)), design, schools, groups.get_columns())
    source, missing = "none", MissingTerms([], [])
    if variables and sources.published.keys() >= set(parts):
        source = "published"
    elif variables:
        source, missing = "stored", missing_terms(question, data, groups, covariates)
    if missing.groups or missing.covariates:
        source = "drawn"
        job.parts[persons.groups] = pl.DataFrame([*groups, *missing.groups])
        job.parts[persons.covariates] = pl.DataFrame([*covariates, *missing.covariates])
        needed = {sources.parts[part].values.step_id for part in parts}
        for step in [sources.draws[0], *(step for step in sources.draws[1:] if step.id in needed)]:
            job.parts.update({step.ref(name): part for name, part in step.run(job).parts.items()})
    loaded = {
        name: _published_part(job, sources, name)
        if source == "published"
        else load_part(job, sources.parts[name], sources.layout.name)
        for name in parts
    }
    values = {name: np.ascontiguousarray(part.in_points(design.weights).T) for name, part in loaded.items()}
    composites = {name: weights for name, weights in variables.items() if name not in weights}
    values |= {
        name: np.asarray(sum(weight * values[part] for part, weight in weights.items()))
        for name, weights in composites.items()
    }
    residuals = {name: part.residuals for name, part in loaded.items() if part.residuals}
    answered = [part.answered for part in loaded.values() if variables and part.answered is not None]
    return replace(data, values=values, residuals=residuals, composites=composites, answered=answered), source
