"""Averages the jurisdictions' means and SDs in a domain, and compares them with each other and those."""

from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from irt_core.options.jurisdictions import Average
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.align import Align
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.merge import Merge
from trendlink.flows.pipeline.steps.tabulate import Tabulate
from trendlink.schemas.published import ALL


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Contrast(Step):
    kind = "contrast"
    version = 1
    follows = (Merge,)
    tables = ("estimates", "changes", "trend", "comparisons")

    trends: Ref
    estimates: dict[str, Ref]  # by jurisdiction
    averages: dict[str, Average]  # with their members filled in
    scale_sd: float

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for align in plan.of(Align):
            link, scope = (
                plan.at(LinkCycles, align.key),
                {"analysis": align.key.analysis, "domain": align.key.domain},
            )
            estimates = {
                str(step.key.jurisdiction): step.ref("estimates")
                for step in (*plan.of(Tabulate, **scope), *plan.of(Merge, **scope))
            }
            by_default = tuple(
                align.calibrated.get(link.reference) or align.calibrated[link.definition.reference]
            )
            averages = {
                name: Average(average.members or by_default, average.weights)
                for name, average in plan.inputs.study.averages.items()
                if set(average.members) <= estimates.keys()
            }
            step = cls(
                key=align.key,
                trends=align.ref("trends"),
                estimates=estimates,
                averages=averages,
                scale_sd=link.scale.sd,
            )
            plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "averages": {name: asdict(each) for name, each in self.averages.items()},
            "scale_sd": self.scale_sd,
        }

    def run(self, job: Job) -> StepOutput:
        from irt_core.jurisdictions.reported import reported_contrasts

        figures = pl.concat(
            (
                job.load(ref)
                .filter(pl.col("statistic").is_in(["mean", "sd"]), grouping=ALL)
                .with_columns(jurisdiction=pl.lit(name))
                for name, ref in self.estimates.items()
            ),
            how="diagonal_relaxed",
        )
        tables = reported_contrasts(job.load(self.trends).scaled(0, self.scale_sd), figures, self.averages)
        return StepOutput({name: rows for name, rows in tables._asdict().items() if rows is not None})
