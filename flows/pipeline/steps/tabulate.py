"""Joins the cycles' figures on one scale, and computes their changes with every source of error."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from irt_core.reporting.nulls import NullCode
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.scales import PartTrend, reported_scales
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.estimate import Estimate

if TYPE_CHECKING:
    from irt_core.reporting.change_errors import VariableTrend
    from irt_core.reporting.figures import CycleEstimates


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tabulate(Step):
    kind = "tabulate"
    version = 2
    follows = (Estimate,)
    tables = ("estimates", "changes")

    estimates: dict[str, Ref]  # by cycle
    runs: tuple[tuple[list[str], dict[str, PartTrend]], ...]  # as in ReportedScale

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for scale in reported_scales(plan):
            cycles = plan.of(
                Estimate, analysis=scale.key.analysis, domain=scale.name, jurisdiction=scale.key.jurisdiction
            )
            estimates = {estimate.cycle: estimate.ref("estimates") for estimate in cycles}
            plan.add(cls(key=scale.key, estimates=estimates, runs=tuple(scale.runs)))

    @property
    def settings(self) -> dict[str, Any]:
        runs = [
            {"cycles": cycles, "parts": {name: part.settings for name, part in parts.items()}}
            for cycles, parts in self.runs
        ]
        return {"runs": runs}

    def run(self, job: Job) -> StepOutput:
        runs = [
            (
                {cycle: job.load(self.estimates[cycle]) for cycle in cycles},
                [load_trend(job, part) for part in parts.values()],
            )
            for cycles, parts in self.runs
        ]
        return StepOutput(dict(zip(self.tables, joined_tables(runs), strict=True)))


def joined_tables(
    runs: list[tuple[dict[str, "CycleEstimates"], list["VariableTrend"]]],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`estimates` and `changes`, from the figures and the trends of each run of linked cycles."""
    from irt_core.reporting.changes import scale_tables

    estimates, changes = map(pl.concat, zip(*(scale_tables(*run) for run in runs), strict=True))
    unlinked = [
        _without_change(estimates, *pair)
        for (earlier, _), (later, _) in combinations(runs, 2)
        for pair in product(earlier, later)
    ]
    return estimates, pl.concat([changes, *unlinked], how="diagonal")


def _without_change(estimates: pl.DataFrame, earlier: str, later: str) -> pl.DataFrame:
    return estimates.filter(cycle=later).select(
        "grouping",
        "group_value",
        "versus",
        "statistic",
        from_cycle=pl.lit(earlier),
        to_cycle=pl.lit(later),
        reason=pl.lit("no change: the subscale's items do not link these cycles"),
        reason_code=pl.lit(NullCode.NOT_ESTIMABLE.value),
    )


def load_trend(job: Job, part: PartTrend) -> "VariableTrend":
    from irt_core.reporting.change_errors import VariableTrend
    from irt_core.trend.maps import mapped_errors
    from irt_core.trend.subscales import with_own_spread

    errors, settings = job.load(part.errors), part.settings
    if "sd_ratios" in settings:
        errors = with_own_spread(errors, settings["sd_ratios"], settings["sd_variances"])
    for gradient in settings.get("gradients", ()):
        errors = mapped_errors(errors, np.array(gradient))
    return VariableTrend(settings["cycles"], errors, settings["scale_sd"])
