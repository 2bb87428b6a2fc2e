"""Computes one cycle's figures for the population, its groups and their gaps."""

from dataclasses import dataclass
from typing import Any

from irt_core.options.population import PopulationOptions
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.draw import Draw
from trendlink.flows.pipeline.steps.link import Link
from trendlink.flows.pipeline.steps.score import SampleRef, scores_by_domain


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate(Step):
    kind = "estimate"
    version = 2
    follows = (Draw,)

    values: Ref
    sample: SampleRef
    parameters: Ref
    testlets: dict[str, str]  # the units of the linking error; any other item is its own
    groups: Ref
    schools: Ref
    mean: float  # the cycle's, on the reporting scale
    sd: float
    levels: tuple[float, ...]
    options: PopulationOptions

    @classmethod
    def plan(cls, plan: Plan) -> None:
        study, scores = plan.inputs.study, scores_by_domain(plan)
        for link in plan.of(Link):
            domain = str(link.key.domain)
            scale = study.scale(domain)
            for cycle, score in scores[domain].items():
                (draw,) = plan.of(Draw, analysis=link.key.analysis, cycle=cycle)
                moments = link.facts.get(cycle, {"mean": 0.0, "sd": 1.0})
                step = cls(
                    key=link.key._replace(cycle=cycle),
                    after=(link.ref(),),
                    values=draw.values(domain),
                    sample=score.sample,
                    parameters=link.parameters(cycle),
                    testlets=score.of_items(link.testlets) if link.analysis.units == "testlet" else {},
                    groups=score.ref("groups"),
                    schools=score.ref("schools"),
                    mean=scale.mean + scale.sd * moments["mean"],
                    sd=scale.sd * moments["sd"],
                    levels=scale.levels,
                    options=study.population,
                )
                plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "sd": self.sd,
            "levels": list(self.levels),
            "testlets": self.testlets,
            "population": self.options.settings(),
        }

    def run(self, job: Job) -> StepOutput:
        from irt_core.reporting.estimates import estimate_cycle
        from irt_core.reporting.residuals import unit_residuals

        values, groups, schools = map(job.load, (self.values, self.groups, self.schools))
        sample = self.sample.load(job)
        residuals = unit_residuals(sample, job.load(self.parameters), self.cycle, values, self.testlets)
        estimates = estimate_cycle(
            values,
            sample.design,
            groups,
            schools,
            self.mean,
            self.sd,
            self.levels,
            self.options,
            job.threads,
            residuals,
        )
        return StepOutput({"estimates": estimates})
