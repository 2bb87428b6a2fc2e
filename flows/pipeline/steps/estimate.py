"""Computes one cycle's figures on one scale: for the population, its groups and their gaps."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from irt_core.options.population import PopulationOptions
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.scales import PartValues, reported_scales
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.draw_subscales import DrawSubscales
from trendlink.flows.pipeline.steps.score import Score

if TYPE_CHECKING:
    from irt_core.reporting.estimates import ScalePart


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate(Step):
    kind = "estimate"
    version = 2
    follows = (DrawSubscales,)
    effort = 8

    parts: dict[str, PartValues]
    design: Ref
    groups: Ref
    quantiles: Ref
    schools: Ref
    levels: tuple[float, ...]
    options: PopulationOptions

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for scale in reported_scales(plan):
            for cycle, parts in scale.cycles.items():
                score = plan.at(Score, Key(None, scale.domains[0], cycle, scale.key.jurisdiction))
                step = cls(
                    key=scale.key._replace(cycle=cycle),
                    parts=parts,
                    design=score.ref("design"),
                    groups=score.ref("groups"),
                    quantiles=score.ref("quantiles"),
                    schools=score.ref("schools"),
                    levels=scale.levels,
                    options=plan.inputs.study.population,
                )
                plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "parts": {name: part.settings for name, part in self.parts.items()},
            "levels": list(self.levels),
            "population": self.options.settings(),
        }

    def run(self, job: Job) -> StepOutput:
        from irt_core.reporting.estimates import estimate_scale
        from irt_core.reporting.groups import QuantileGrouping

        design, groups, schools = map(job.load, (self.design, self.groups, self.schools))
        quantiles = {name: QuantileGrouping(*stored) for name, stored in job.load(self.quantiles).items()}
        parts = [load_part(job, part, self.cycle) for part in self.parts.values()]
        estimates = estimate_scale(
            parts, design, groups, schools, self.levels, self.options, job.threads, quantiles
        )
        return StepOutput({"estimates": estimates})


def load_part(job: Job, part: PartValues, cycle: str) -> "ScalePart":
    """Its values, with the moments and the residuals that go with them."""
    from irt_core.reporting.estimates import ScalePart
    from irt_core.reporting.residuals import unit_residuals

    values, settings = job.load(part.values), part.settings
    sample, parameters = part.dimension.sample.load(job), job.load(part.dimension.parameters)
    residuals = unit_residuals(sample, parameters, cycle, values, settings["testlets"], settings.get("items"))
    responses = sample.scoring or sample.responses
    if "items" in settings:
        responses = responses.take(items=np.flatnonzero(np.isin(responses.items, settings["items"])))
    answered = responses.answered
    return ScalePart(values, settings["mean"], settings["sd"], residuals, settings["weight"], answered)
