"""Averages every figure of some jurisdictions on one scale, and computes its changes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from trendlink.flows.pipeline.averages import PlannedAverage, plan_averages
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.scales import ReportedScale, reported_scales
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.merge import Merge
from trendlink.flows.pipeline.steps.tabulate import Tabulate, joined_tables
from trendlink.schemas.published import FIGURE

if TYPE_CHECKING:
    from irt_core.jurisdictions.trends import Weights


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AverageJurisdictions(Step):
    kind = "average"
    version = 1
    follows = (Merge,)
    tables = ("estimates", "changes", "trend")

    planned: PlannedAverage
    estimates: dict[str, dict[str, Ref]]  # by member and cycle
    # These two are set where any member has published or carried figures.
    reported: dict[str, Ref]  # the members' rows of `estimates`
    merge: Merge | None

    @classmethod
    def plan(cls, plan: Plan) -> None:
        scales: dict[Key, ReportedScale] = {}
        for scale in reported_scales(plan) if plan.inputs.study.averages else ():
            scales.setdefault(scale.key._replace(jurisdiction=None), scale)
        for key, scale in scales.items():
            parts = [scales[key._replace(domain=name)] for name in scale.weights] or [scale]
            for name, planned in plan_averages(plan, parts).items():
                keys = [key._replace(jurisdiction=member) for member in planned.average.members]
                tables = [step for member in keys for step in plan.of(Tabulate, **member._asdict())]
                if len(tables) < len(keys) or not set.intersection(*(set(step.estimates) for step in tables)):
                    continue
                merged = [step for member in keys for step in plan.of(Merge, **member._asdict())]
                merge = Merge.of(plan, key._replace(jurisdiction=name), tables[0]) if merged else None
                reported: list[Step] = [*tables, *merged] if merged else []
                step = cls(
                    key=key._replace(jurisdiction=name),
                    files=merge.files if merge else (),
                    planned=planned,
                    estimates={str(step.key.jurisdiction): step.estimates for step in tables},
                    reported={str(step.key.jurisdiction): step.ref("estimates") for step in reported},
                    merge=merge,
                )
                plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return self.planned.settings | (self.merge.settings if self.merge else {})

    @property
    def private_settings(self) -> Any:
        return self.merge and [self.merge.version, self.merge.private_settings]

    def run(self, job: Job) -> StepOutput:
        members = {
            name: {cycle: job.load(ref) for cycle, ref in cycles.items()}
            for name, cycles in self.estimates.items()
        }
        runs = list(self.planned.estimates(job, members, list(self.planned.trends)))
        estimates, changes = joined_tables([(run.cycles, run.trends) for run in runs])
        if self.merge:
            weights = {cycle: shares for run in runs for cycle, shares in run.weights.items()}
            estimates, changes = self.merge.merged(estimates, changes, [self._fixed(job, weights)])
        trend = pl.DataFrame(
            [
                (cycle, each.figures["n_persons"][0], method)
                for run in runs
                for (cycle, each), method in zip(
                    run.cycles.items(), run.trends[0].errors.sampling_methods, strict=True
                )
            ],
            {"cycle": pl.String, "n_persons": pl.Int64, "sampling_method": pl.String},
            orient="row",
        )
        return StepOutput({"estimates": estimates, "changes": changes, "trend": trend})

    def _fixed(self, job: Job, weights: "Weights") -> pl.DataFrame:
        """The average of the reported figures, where any of them is published or carried."""
        from irt_core.jurisdictions.averages import averaged_rows

        rows = pl.concat(
            (job.load(ref).with_columns(jurisdiction=pl.lit(name)) for name, ref in self.reported.items()),
            how="diagonal_relaxed",
        )
        shares = dict(weights)
        # A cycle without responses tells nothing of the populations' sizes.
        for (cycle,), of_cycle in rows.group_by("cycle") if self.planned.average.weights == "equal" else ():
            if of_cycle["jurisdiction"].n_unique() == len(self.reported):
                shares.setdefault(str(cycle), dict.fromkeys(self.reported, 1 / len(self.reported)))
        table = pl.DataFrame(
            [(cycle, *member) for cycle in sorted(shares) for member in shares[cycle].items()],
            ["cycle", "jurisdiction", "share"],
            orient="row",
        )
        fixed = averaged_rows(rows, table, FIGURE).drop_nulls("source")
        return fixed.filter(pl.col("estimate").is_not_null() | pl.col("cycle").is_in(list(weights)))
