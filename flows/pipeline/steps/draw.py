"""Draws a cycle's plausible values. They depend on the link only through that cycle's item parameters."""

from dataclasses import dataclass
from typing import Any

from irt_core.options.population import PopulationOptions
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.link import Link
from trendlink.flows.pipeline.steps.score import SampleRef, scores_by_domain


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Draw(Step):
    kind = "draw"
    version = 1
    follows = (Link,)

    sample: SampleRef
    groups: Ref
    covariates: Ref
    parameters: Ref
    n_values: int
    seed: int

    @classmethod
    def plan(cls, plan: Plan) -> None:
        options, scores = plan.inputs.study.population, scores_by_domain(plan)
        for link in plan.of(Link):
            for cycle, score in scores[str(link.key.domain)].items():
                step = cls(
                    key=link.key._replace(cycle=cycle),
                    sample=score.sample,
                    groups=score.ref("groups"),
                    covariates=score.ref("covariates"),
                    parameters=link.parameters(cycle),
                    n_values=options.plausible_values,
                    seed=options.seed,
                )
                plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {"plausible_values": self.n_values, "seed": self.seed}

    def run(self, job: Job) -> StepOutput:
        from irt_core.reporting.plausible import draw_plausible_values

        values = draw_plausible_values(
            self.sample.load(job),
            job.load(self.parameters),
            self.cycle,
            job.load(self.groups),
            job.load(self.covariates),
            PopulationOptions.of(**self.settings),
            job.threads,
        )
        return StepOutput({"values": values})
