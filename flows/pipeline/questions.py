"""The stored steps that a question rests on. Planning needs no more than its text."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from trendlink.flows.pipeline.averages import PlannedAverage, plan_averages
from trendlink.flows.pipeline.continuation import published_cycles
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.scales import PartTrend, PartValues, ReportedScale, reported_scales
from trendlink.flows.pipeline.step import Key, Ref, Step
from trendlink.flows.pipeline.steps.draw import Draw, PersonsRef
from trendlink.flows.pipeline.steps.draw_subscales import DrawSubscales
from trendlink.flows.pipeline.steps.published_values import PublishedValues
from trendlink.flows.pipeline.steps.score import Score
from trendlink.schemas.study import Cycle

SCORE = "score"  # a second name for the domain of a study that has one


class CycleSources(NamedTuple):
    parts: dict[str, PartValues]  # by domain or subscale
    published: dict[str, Ref]  # the plausible values that other software published, by domain
    persons: PersonsRef
    schools: Ref
    quantiles: Ref
    layout: Cycle
    draws: list[Step]  # those that gave the parts' values, in the order in which they run


class Asked(NamedTuple):
    """What a question is in all jurisdictions."""

    question: str
    by: dict[str, str]
    options: dict[str, Any]
    published: dict[str, list[str]]  # by domain or subscale: the cycles with a published mean and SD


class PlannedQuestion(NamedTuple):
    asked: Asked
    scales: dict[str, dict[str, float]]  # each name that a question can use, and its parts' weights
    cycles: dict[str, CycleSources]
    trends: dict[str, list[PartTrend]]  # by part: one for each run of cycles that a link joins
    jurisdiction: str | None

    @property
    def settings(self) -> dict[str, Any]:
        """With the digests of its Refs, all that its answer depends on."""
        cycles = {
            cycle: {"groups": sources.layout.model_dump(mode="json")["groups"]}
            | {"parts": {name: part.settings for name, part in sources.parts.items()}}
            for cycle, sources in self.cycles.items()
        }
        trends = {name: [run.settings for run in runs] for name, runs in self.trends.items()}
        return self.asked._asdict() | {"scales": self.scales, "cycles": cycles, "trends": trends}


def plan_question(
    plan: Plan, analysis: str, text: str, by: Mapping[str, str], options: Mapping[str, Any]
) -> tuple[PlannedQuestion, ...]:
    """One for each jurisdiction."""
    study, reported, any_of = plan.inputs.study, dict[str | None, dict[str, ReportedScale]](), {}
    for scale in reported_scales(plan):
        if scale.key.analysis == analysis:
            reported.setdefault(scale.key.jurisdiction, {})[scale.name] = any_of[scale.name] = scale
    limits = {"min_persons": study.population.min_persons, "min_schools": study.population.min_schools}
    parts = _named_parts(any_of, " ".join([text, *by.values()]))
    history = {part.name: published_cycles(plan.inputs, part.domains[0]) for part in parts}
    asked = Asked(text, dict(by), {**options, **limits}, history)
    names = _variables(any_of)
    return tuple(
        _planned(plan, Key(analysis, jurisdiction=name), own, asked, names) for name, own in reported.items()
    )


def question_averages(plan: Plan, analysis: str, asked: Asked) -> dict[str, PlannedAverage]:
    """The study's averages, on the scales that a question may need."""
    if not plan.inputs.study.averages:
        return {}
    scales = {scale.name: scale for scale in reported_scales(plan) if scale.key.analysis == analysis}
    return plan_averages(plan, [scales[name] for name in asked.published])


def _variables(reported: Mapping[str, ReportedScale]) -> dict[str, dict[str, float]]:
    """Each name that a question can use, and its parts' weights."""
    scales = {name: scale.weights or {name: 1.0} for name, scale in reported.items()}
    domains = [name for name, scale in reported.items() if scale.domains == [name]]
    return ({SCORE: scales[domains[0]]} if len(domains) == 1 else {}) | scales


def _named_parts(reported: Mapping[str, ReportedScale], written: str) -> list[ReportedScale]:
    """The first domain, and the parts of every scale whose name occurs in a question."""
    first = next(name for name, scale in reported.items() if scale.domains == [name])
    named = [part for name, weights in _variables(reported).items() if name in written for part in weights]
    return [reported[name] for name in dict.fromkeys([first, *named])]


def _planned(
    plan: Plan, key: Key, reported: Mapping[str, ReportedScale], asked: Asked, names: Collection[str]
) -> PlannedQuestion:
    """`names` are those of the whole study, so that `score` cannot mean a jurisdiction's only domain."""
    study, jurisdiction = plan.inputs.study, key.jurisdiction
    parts = _named_parts(reported, " ".join([asked.question, *asked.by.values()]))
    cycles = {}
    for layout in study.cycles:
        if present := {
            part.name: part.cycles[layout.name][part.name] for part in parts if layout.name in part.cycles
        }:
            draw = plan.at(Draw, key._replace(cycle=layout.name))
            score = plan.at(Score, Key(None, next(iter(draw.domains)), layout.name, jurisdiction))
            published = {
                name: step.values(name, jurisdiction)
                for step in plan.of(PublishedValues, cycle=layout.name)
                for name in present
                if name in study.published_values[layout.name]
            }
            parents = {reported[name].parent for name in present}
            later = [
                step
                for step in plan.of(
                    DrawSubscales, analysis=key.analysis, cycle=layout.name, jurisdiction=jurisdiction
                )
                if step.key.domain in parents
            ]
            cycles[layout.name] = CycleSources(
                present,
                published,
                draw.persons,
                score.ref("schools"),
                score.ref("quantiles"),
                layout,
                [draw, *later],
            )
    trends = {part.name: [run[part.name] for _, run in part.runs] for part in parts}
    scales = {name: weights for name, weights in _variables(reported).items() if name in names}
    return PlannedQuestion(asked, scales, cycles, trends, jurisdiction)
