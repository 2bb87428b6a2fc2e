"""Fits one cycle alone, and again under each of its replicates."""

from dataclasses import asdict, dataclass
from typing import Any

from irt_core.options.fit import FitOptions
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Step, StepOutput
from trendlink.flows.pipeline.steps.score import SampleRef, Score, scores_by_domain


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibrate(Step):
    kind = "calibrate"
    version = 1
    follows = (Score,)

    sample: SampleRef
    options: FitOptions
    models: dict[str, str]  # of the items that name theirs

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for name, analysis in plan.inputs.study.analyses.items():
            for domain, scores in scores_by_domain(plan).items():
                models = plan.inputs.items.models(domain)
                for cycle, score in scores.items():
                    key = Key(name, domain, cycle)
                    plan.add(
                        cls(key=key, sample=score.sample, options=analysis.fit, models=score.of_items(models))
                    )

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self.options) | {"cycle": self.cycle, "models": self.models}

    def run(self, job: Job) -> StepOutput:
        from irt_core.calibration.summary import fit_cycle

        fit = fit_cycle(self.cycle, self.sample.load(job), self.options, self.models, job.threads)
        return StepOutput({"fit": fit})
