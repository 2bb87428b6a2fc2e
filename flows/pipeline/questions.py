"""The stored steps that a question rests on. Planning needs no more than its text."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from trendlink.flows.pipeline.continuation import published_cycles
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.scales import PartTrend, PartValues, ReportedScale, reported_scales
from trendlink.flows.pipeline.step import Key, Ref, Step
from trendlink.flows.pipeline.steps.contrast import Contrast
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


class PlannedQuestion(NamedTuple):
    text: str
    by: dict[str, str]
    options: dict[str, Any]
    scales: dict[str, dict[str, float]]  # each name that a question can use, and its parts' weights
    cycles: dict[str, CycleSources]
    trends: dict[str, list[PartTrend]]  # by part: one for each run of cycles that a link joins
    published_cycles: dict[str, list[str]]  # by part: those with responses and a published mean and SD
    jurisdiction: str | None
    shares: Ref | None  # of the jurisdictions in the study's averages, as the first domain has them

    @property
    def settings(self) -> dict[str, Any]:
        """With the digests of its Refs, all that its answer depends on."""
        cycles = {
            cycle: {"groups": sources.layout.model_dump(mode="json")["groups"]}
            | {"parts": {name: part.settings for name, part in sources.parts.items()}}
            for cycle, sources in self.cycles.items()
        }
        trends = {name: [run.settings for run in runs] for name, runs in self.trends.items()}
        stated = {"question": self.text, "by": self.by, "options": self.options}
        return stated | {
            "scales": self.scales,
            "cycles": cycles,
            "trends": trends,
            "published": self.published_cycles,
        }


def plan_question(
    plan: Plan, analysis: str, text: str, by: Mapping[str, str], options: Mapping[str, Any]
) -> tuple[PlannedQuestion, ...]:
    """One for each jurisdiction."""
    reported: dict[str | None, dict[str, ReportedScale]] = {}
    for scale in reported_scales(plan):
        if scale.key.analysis == analysis:
            reported.setdefault(scale.key.jurisdiction, {})[scale.name] = scale
    return tuple(
        _planned(plan, Key(analysis, jurisdiction=name), scales, text, by, options)
        for name, scales in reported.items()
    )


def _planned(
    plan: Plan,
    key: Key,
    reported: Mapping[str, ReportedScale],
    text: str,
    by: Mapping[str, str],
    options: Mapping[str, Any],
) -> PlannedQuestion:
    """It has the first domain, and every scale whose name occurs in the question."""
    study, jurisdiction = plan.inputs.study, key.jurisdiction
    scales = {name: scale.weights or {name: 1.0} for name, scale in reported.items()}
    domains = [name for name, scale in reported.items() if scale.domains == [name]]
    if len(domains) == 1:
        scales.setdefault(SCORE, scales[domains[0]])
    written = " ".join([text, *by.values()])
    named = [part for name, weights in scales.items() if name in written for part in weights]
    parts = [reported[name] for name in dict.fromkeys([domains[0], *named])]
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
    limits = {"min_persons": study.population.min_persons, "min_schools": study.population.min_schools}
    trends = {part.name: [run[part.name] for _, run in part.runs] for part in parts}
    history = {
        part.name: [cycle for cycle in published_cycles(plan.inputs, part.domains[0]) if cycle in part.cycles]
        for part in parts
    }
    shares = next((step.ref("shares") for step in plan.of(Contrast, analysis=key.analysis)), None)
    return PlannedQuestion(
        text, dict(by), {**options, **limits}, scales, cycles, trends, history, jurisdiction, shares
    )
