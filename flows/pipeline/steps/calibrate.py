"""Fits one cycle alone, with its sampling errors: as one population, or as a group for each jurisdiction."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import polars as pl

from irt_core.options.fit import FitOptions
from trendlink.flows.pipeline.members import (
    PooledRef,
    calibrated_scores,
    require_named_jurisdictions,
    sample_of,
)
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.score import SampleRef, Score


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibrate(Step):
    kind = "calibrate"
    version = 3
    follows = (Score,)

    sample: SampleRef | PooledRef
    options: FitOptions
    models: dict[str, str]  # of the items that name theirs
    # These three serve model = "auto", and are empty without it.
    multiple_choice: tuple[str, ...] = ()
    banked: dict[str, bool] = field(default_factory=dict)  # whether each item of the bank has guessing
    earlier: Ref | None = None  # the same for the items of all earlier cycles
    # For jurisdictions: the search for unique parameters, and the (jurisdiction, item) that decisions name.
    unique: str | None = None
    decided: tuple[tuple[str, str], ...] = ()

    @classmethod
    def plan(cls, plan: Plan) -> None:
        require_named_jurisdictions(plan)
        table, decisions = plan.inputs.items, plan.inputs.decisions
        for name, analysis in plan.inputs.study.analyses.items():
            banked = _banked_guessing(plan.inputs.banks.get(name))
            for domain, scores in calibrated_scores(plan, name).items():
                models, earlier = table.models(domain), None
                multiple_choice = dict.fromkeys([*table.keyed(domain), *table.options(domain)], True)
                for cycle, score in scores.items():
                    step = cls(
                        key=Key(name, domain, cycle),
                        sample=sample_of(score),
                        options=analysis.fit,
                        models=score.of_items(models),
                        unique=analysis.jurisdictions.unique if analysis.jurisdictions else None,
                        decided=tuple(
                            (member, item)
                            for member in filter(None, score)
                            for item in score[member].of_items(decisions.on_items("unique", cycle, member))
                        ),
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
        formats: dict[str, Any] = {"multiple_choice": self.multiple_choice, "banked": self.banked}
        formats |= {"jurisdictions": self.jurisdictions, "unique": self.unique, "decided": self.decided}
        return settings | {name: value for name, value in formats.items() if value}

    @property
    def jurisdictions(self) -> list[str]:
        return list(self.sample.members) if isinstance(self.sample, PooledRef) else []

    @property
    def linked_sample(self) -> SampleRef | PooledRef:
        """The responses that the international parameters hold for."""
        if isinstance(self.sample, SampleRef):
            return self.sample
        return self.sample._replace(unique_cells=self.ref("unique_cells"))

    def run(self, job: Job) -> StepOutput:
        from irt_core.calibration.prepare import prepare
        from irt_core.calibration.separate import fit_alone
        from irt_core.calibration.summary import summarise_cycle
        from irt_core.jurisdictions.international import calibrate_groups, summarise_international

        earlier = {} if self.earlier is None else job.load(self.earlier)
        cycle = prepare(self.cycle, self.sample.load(job), self.options, self.models)
        alone, parts = fit_alone(cycle, earlier | self.banked, self.multiple_choice), dict[str, Any]()
        if isinstance(self.sample, SampleRef):
            fit = summarise_cycle(alone, job.threads)
        else:
            members = self.sample.load_members(job)
            groups = calibrate_groups(alone, members, str(self.unique), self.decided)
            international = summarise_international(alone, groups, members)
            parts = {part_name("unique", name): cells for name, cells in international.unique.items()}
            fit, parts["unique_cells"] = international.summary, tuple(international.unique_cells)
        return StepOutput(parts | {"fit": fit, "guessing": dict(sorted((fit.guessing | earlier).items()))})


def _banked_guessing(bank: pl.DataFrame | None) -> dict[str, bool]:
    if bank is None:
        return {}
    from irt_core.data.bank import banked_guessing

    return banked_guessing(bank)
