"""Fits one cycle alone, with its sampling errors: as one population, or as a group for each jurisdiction."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import polars as pl

from irt_core.options.fit import FitOptions
from trendlink.flows.pipeline.members import (
    PooledRef,
    banked_items,
    calibrated_scores,
    decided_unique,
    require_named_jurisdictions,
    sample_of,
)
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.score import SampleRef, Score


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibrate(Step):
    kind = "calibrate"
    version = 5
    follows = (Score,)
    effort = 15

    sample: SampleRef | PooledRef
    options: FitOptions
    models: dict[str, str]  # of the items that name theirs
    # These three serve model = "auto", and are empty without it.
    multiple_choice: tuple[str, ...] = ()
    banked: dict[str, bool] = field(default_factory=dict)  # whether each item of the bank has guessing
    earlier: Ref | None = None  # the same for the items of all earlier cycles
    # For jurisdictions: the search for unique parameters, and the (jurisdiction, item) that are given.
    unique: str | None = None
    decided: tuple[tuple[str, str], ...] = ()
    testlets: dict[str, str] = field(default_factory=dict)  # the units of their own linking errors

    @classmethod
    def plan(cls, plan: Plan) -> None:
        require_named_jurisdictions(plan)
        table = plan.inputs.items
        for name, analysis in plan.inputs.study.analyses.items():
            banked, own_items = _banked_guessing(plan.inputs.banks.get(name)), banked_items(plan, name)
            for domain, scores in calibrated_scores(plan, name).items():
                models, earlier = table.models(domain), None
                testlets = (
                    table.testlets(domain) if analysis.jurisdictions and analysis.units == "testlet" else {}
                )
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
                            for item in dict.fromkeys(decided_unique(plan, score[member], as_calibrated=True))
                            | score[member].of_items(own_items.get(member, {}))
                        ),
                        testlets=score.of_items(testlets),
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
        formats["testlets"] = self.testlets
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
        from irt_core.jurisdictions.international import calibrate_international
        from irt_core.jurisdictions.samples import pilot_sample

        earlier, parts = {} if self.earlier is None else job.load(self.earlier), dict[str, Any]()
        members = self.sample.load_members(job) if isinstance(self.sample, PooledRef) else {}
        sample = pilot_sample(members) if members else self.sample.load(job)
        cycle = prepare(self.cycle, sample, self.options, self.models)
        alone = fit_alone(cycle, earlier | self.banked, self.multiple_choice)
        if members:
            international = calibrate_international(
                alone, members, str(self.unique), self.testlets, self.decided
            )
            parts = {part_name("unique", name): cells for name, cells in international.unique.items()}
            parts |= {part_name("national", name): each for name, each in international.national.items()}
            fit, parts["unique_cells"] = international.summary, tuple(international.unique_cells)
        else:
            fit = summarise_cycle(alone, job.threads)
        return StepOutput(parts | {"fit": fit, "guessing": dict(sorted((fit.guessing | earlier).items()))})


def _banked_guessing(bank: pl.DataFrame | None) -> dict[str, bool]:
    if bank is None:
        return {}
    from irt_core.data.bank import banked_guessing

    return banked_guessing(bank)
