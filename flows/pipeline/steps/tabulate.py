"""Joins the cycles' figures, and computes their changes with every source of error."""

from dataclasses import dataclass
from typing import Any

from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.estimate import Estimate
from trendlink.flows.pipeline.steps.link import Link


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tabulate(Step):
    kind = "tabulate"
    version = 2
    follows = (Estimate,)
    tables = ("estimates", "changes")

    estimates: dict[str, Ref]  # by cycle
    errors: Ref
    scale_sd: float

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for link in plan.of(Link):
            cycles = plan.of(Estimate, analysis=link.key.analysis, domain=link.key.domain)
            step = cls(
                key=link.key,
                estimates={estimate.cycle: estimate.ref("estimates") for estimate in cycles},
                errors=link.ref("errors"),
                scale_sd=plan.inputs.study.scale(str(link.key.domain)).sd,
            )
            plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {"cycles": list(self.estimates), "scale_sd": self.scale_sd}

    def run(self, job: Job) -> StepOutput:
        from irt_core.reporting.changes import population_tables

        cycles = {cycle: job.load(estimates) for cycle, estimates in self.estimates.items()}
        estimates, changes = population_tables(cycles, job.load(self.errors), self.scale_sd)
        return StepOutput({"estimates": estimates, "changes": changes})
