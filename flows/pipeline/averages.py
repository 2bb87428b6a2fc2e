"""The study's averages over jurisdictions, as a plan has them on one scale."""

from collections.abc import Iterator
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from irt_core.options.jurisdictions import Average
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.scales import ReportedScale
from trendlink.flows.pipeline.step import Job, Key
from trendlink.flows.pipeline.steps.align import TrendsRef, trends_of
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.pool import PoolJurisdictions

if TYPE_CHECKING:
    from irt_core.jurisdictions.averages import AverageEstimates
    from irt_core.reporting.figures import CycleEstimates


class PlannedAverage(NamedTuple):
    average: Average  # with its members filled in
    trends: dict[str, tuple[TrendsRef, ...]]  # by domain or subscale: one for each run of cycles

    @property
    def settings(self) -> dict[str, Any]:
        runs = {part: [[run.cycles, run.scale_sd] for run in runs] for part, runs in self.trends.items()}
        return {"members": self.average.members, "weights": self.average.weights, "runs": runs}

    def estimates(
        self, job: Job, members: dict[str, dict[str, "CycleEstimates"]], parts: list[str]
    ) -> Iterator["AverageEstimates"]:
        """For each run of the cycles that all members have. `parts` are the variables of the gradients."""
        from irt_core.jurisdictions.averages import average_estimates

        runs: dict[tuple[int, ...], list[str]] = {}
        for cycle in next(iter(members.values())):
            if all(cycle in own for own in members.values()):
                places = ([cycle in run.cycles for run in self.trends[part]].index(True) for part in parts)
                runs.setdefault(tuple(places), []).append(cycle)
        for numbers, cycles in runs.items():
            trends = [self.trends[part][run].load(job) for part, run in zip(parts, numbers, strict=True)]
            weights = trends[0].average_weights(self.average)
            yield average_estimates(members, trends, {cycle: weights[cycle] for cycle in cycles})


def averages_of(plan: Plan, domain: Key) -> dict[str, Average]:
    """By default an average's members are those of the reference cycle's calibration in this domain."""
    link, calibrated = plan.at(LinkCycles, domain), plan.at(PoolJurisdictions, domain).calibrated
    by_default = tuple(calibrated.get(link.reference) or calibrated[link.definition.reference])
    return {
        name: Average(average.members or by_default, average.weights)
        for name, average in plan.inputs.study.averages.items()
    }


def plan_averages(plan: Plan, parts: list[ReportedScale]) -> dict[str, PlannedAverage]:
    """On these domains or subscales of one analysis. The first sets the members."""
    if not plan.inputs.study.averages:
        return {}
    domains = [Key(part.key.analysis, part.domains[0]) for part in parts]
    return {
        name: PlannedAverage(
            average,
            {
                part.name: tuple(
                    _mapped(run, part)
                    for run in trends_of(plan, domain, part.name, list(average.members), part.sd)
                )
                for part, domain in zip(parts, domains, strict=True)
            },
        )
        for name, average in averages_of(plan, domains[0]).items()
    }


def _mapped(run: TrendsRef, part: ReportedScale) -> TrendsRef:
    """A subscale that is tied to published figures has a further map, whose slope all jurisdictions share."""
    trends = (trends[part.name] for cycles, trends in part.runs if cycles[0] in run.cycles)
    slopes = (gradient[0][0] for trend in trends for gradient in trend.settings.get("gradients", ()))
    return run._replace(scale_sd=run.scale_sd * prod(slopes))
