"""Compares the jurisdictions' means in a domain, and their changes, with each other and with the averages."""

from dataclasses import asdict, dataclass
from math import inf
from typing import Any

import polars as pl

from irt_core.options.jurisdictions import Average
from trendlink.flows.pipeline.averages import averages_of
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.align import TrendsRef, trends_of
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.merge import Merge
from trendlink.flows.pipeline.steps.pool import PoolJurisdictions
from trendlink.flows.pipeline.steps.tabulate import Tabulate
from trendlink.schemas.published import ALL


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Contrast(Step):
    kind = "contrast"
    version = 2
    follows = (Merge,)
    tables = ("comparisons",)

    trends: TrendsRef
    estimates: dict[str, Ref]  # by jurisdiction
    averages: dict[str, Average]  # with their members filled in

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for key in (pool.key for pool in plan.of(PoolJurisdictions)):
            scope = {"analysis": key.analysis, "domain": key.domain}
            estimates = {
                str(step.key.jurisdiction): step.ref("estimates")
                for step in (*plan.of(Tabulate, **scope), *plan.of(Merge, **scope))
            }
            (trends,) = trends_of(
                plan, key, str(key.domain), list(estimates), plan.at(LinkCycles, key).scale.sd
            )
            plan.add(cls(key=key, trends=trends, estimates=estimates, averages=averages_of(plan, key)))

    @property
    def settings(self) -> dict[str, Any]:
        averages = {name: asdict(each) for name, each in self.averages.items()}
        return {"averages": averages, "scale_sd": self.trends.scale_sd}

    def run(self, job: Job) -> StepOutput:
        from irt_core.jurisdictions.comparisons import comparisons

        means, columns = {}, ("cycle", "estimate", "standard_error", "degrees_of_freedom")
        for name, ref in self.estimates.items():
            # A mean that is suppressed, or has no standard error, is in no comparison.
            rows = job.load(ref).filter(
                pl.col("standard_error").is_not_null(), grouping=ALL, statistic="mean"
            )
            for cycle, estimate, error, df in rows[columns].drop_nulls("estimate").rows():
                means[name, cycle] = estimate, error, df or inf
        trends = self.trends.load(job)
        averages = {name: trends.average_weights(average) for name, average in self.averages.items()}
        return StepOutput({"comparisons": comparisons(trends, averages, means)})
