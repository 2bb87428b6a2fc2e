"""Fits one cycle alone, and again under each of its replicates."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import polars as pl

from irt_core.options.fit import FitOptions
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.score import SampleRef, Score, scores_by_domain


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibrate(Step):
    kind = "calibrate"
    version = 2
    follows = (Score,)

    sample: SampleRef
    options: FitOptions
    models: dict[str, str]  # of the items that name theirs
    # These three serve model = "auto", and are empty without it.
    multiple_choice: tuple[str, ...] = ()
    banked: dict[str, bool] = field(default_factory=dict)  # whether each item of the bank has guessing
    earlier: Ref | None = None  # the same for the items of all earlier cycles

    @classmethod
    def plan(cls, plan: Plan) -> None:
        table = plan.inputs.items
        for name, analysis in plan.inputs.study.analyses.items():
            banked = _banked_guessing(plan.inputs.banks.get(name))
            for domain, scores in scores_by_domain(plan).items():
                models, earlier = table.models(domain), None
                multiple_choice = dict.fromkeys([*table.keyed(domain), *table.options(domain)], True)
                for cycle, score in scores.items():
                    step = cls(
                        key=Key(name, domain, cycle),
                        sample=score.sample,
                        options=analysis.fit,
                        models=score.of_items(models),
                    )
                    if "auto" in (analysis.model, *models.values()):
                        step = replace(
                            step,
                            multiple_choice=tuple(score.of_items(multiple_choice)),
                            banked=score.of_items(banked),
                            earlier=earlier,
                        )
                    earlier = plan.add(step).ref("guessing")

    @property
    def settings(self) -> dict[str, Any]:
        settings = asdict(self.options) | {"cycle": self.cycle, "models": self.models}
        formats = {"multiple_choice": self.multiple_choice, "banked": self.banked}
        return settings | {name: value for name, value in formats.items() if value}

    def run(self, job: Job) -> StepOutput:
        from irt_core.calibration.summary import fit_cycle

        earlier = {} if self.earlier is None else job.load(self.earlier)
        fit = fit_cycle(
            self.cycle,
            self.sample.load(job),
            self.options,
            self.models,
            job.threads,
            earlier=earlier | self.banked,
            multiple_choice=self.multiple_choice,
        )
        guessing = dict(sorted((fit.guessing | earlier).items()))
        return StepOutput({"fit": fit, "guessing": guessing})


def _banked_guessing(bank: pl.DataFrame | None) -> dict[str, bool]:
    if bank is None:
        return {}
    from irt_core.data.bank import banked_guessing

    return banked_guessing(bank)
