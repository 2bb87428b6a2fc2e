"""Computes a cycle's figures from its published plausible values, and the moments that tie the scale."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import polars as pl

from irt_core._base.errors import IrtError
from irt_core.options.population import PopulationOptions
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.published_values import PublishedValues
from trendlink.flows.pipeline.steps.score import SampleRef, Score, jurisdictions


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Published(Step):
    kind = "published"
    version = 2
    follows = (PublishedValues, Score)

    values: Ref
    sample: SampleRef
    groups: Ref
    quantiles: Ref
    schools: Ref
    levels: tuple[float, ...]
    options: PopulationOptions

    @classmethod
    def plan(cls, plan: Plan) -> None:
        study = plan.inputs.study
        for stored, jurisdiction in product(plan.of(PublishedValues), jurisdictions(plan)):
            scores = {
                step.key.domain: step
                for step in plan.of(Score, cycle=stored.cycle, jurisdiction=jurisdiction)
                if step.facts.get("items", True)
            }
            for domain in stored.columns if scores else ():
                # All domains have the cycle's persons and design.
                parent = domain if domain in scores else domain.partition("/")[0]
                score = scores.get(parent) or next(iter(scores.values()))
                scale = study.composites.get(domain) or study.scale(parent)
                step = cls(
                    key=Key(None, domain, stored.cycle, jurisdiction),
                    values=stored.values(domain, jurisdiction),
                    sample=score.sample,
                    groups=score.ref("groups"),
                    quantiles=score.ref("quantiles"),
                    schools=score.ref("schools"),
                    levels=scale.levels,
                    options=study.population,
                )
                plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {"cycle": self.cycle, "levels": list(self.levels), "population": self.options.settings()}

    def run(self, job: Job) -> StepOutput:
        import numpy as np

        from irt_core.reporting.changes import cycle_table
        from irt_core.reporting.estimates import ScalePart, estimate_scale
        from irt_core.reporting.groups import QuantileGrouping
        from irt_core.reporting.statistics import moments

        values, groups, schools = map(job.load, (self.values, self.groups, self.schools))
        sample = self.sample.load(job)
        quantiles = {name: QuantileGrouping(*stored) for name, stored in job.load(self.quantiles).items()}
        parts = [ScalePart(values, None, None)]
        estimates = estimate_scale(
            parts, sample.design, groups, schools, self.levels, self.options, job.threads, quantiles
        )
        # The calibration describes those who have responses, so the tie matches the same persons.
        both = (
            (sample.scoring or sample.responses).answered
            & ~np.isnan(values[:, 0])
            & (sample.design.weights > 0)
        )
        if both.sum() < 2:
            raise IrtError("Nobody has both responses and published values. Check `published_values`.")
        means, sds = moments(values[both].T, sample.design.weights[both])
        table = cycle_table(estimates).with_columns(cycle=pl.lit(self.cycle), source=pl.lit("published"))
        return StepOutput({"figures": table}, {"mean": float(means.mean()), "sd": float(sds.mean())})
