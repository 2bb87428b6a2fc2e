"""Links one jurisdiction's cycles directly, on its own item parameters."""

from dataclasses import dataclass
from typing import Any

from irt_core.options.analysis import Analysis
from irt_core.options.scale import ScaleDefinition
from trendlink.flows.pipeline.members import is_reported
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.align import Align
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.place import PlaceJurisdiction
from trendlink.flows.pipeline.steps.score import Score


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CompareNational(Step):
    kind = "compare_national"
    version = 1
    follows = (Align,)
    tables = ("sensitivity",)

    calibrations: dict[str, Ref]  # by cycle
    analysis: Analysis
    scale: ScaleDefinition  # in its reference it has the trend's `moments`
    cycles: list[str]  # of all jurisdictions, if there are bridges
    moments: tuple[float, float]
    testlets: dict[str, str]
    unlinked: tuple[tuple[str, str], ...]

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for align in plan.of(Align):
            analysis, domain, _, name = align.key
            link = plan.at(LinkCycles, align.key._replace(jurisdiction=None))
            places = plan.of(PlaceJurisdiction, analysis=analysis, domain=domain, jurisdiction=name)
            places = [
                each for each in places if is_reported(plan, plan.at(Score, each.key._replace(analysis=None)))
            ]
            if len(cycles := [place.cycle for place in places]) < 2:
                continue
            ties = (*link.definition.matched, link.definition.reference, *cycles)
            origin = next(cycle for cycle in ties if cycle in cycles)
            moments = align.moments(str(domain), origin)
            step = cls(
                key=align.key,
                after=(align.ref(),),
                calibrations={place.cycle: place.ref("own") for place in places},
                analysis=link.analysis,
                scale=ScaleDefinition(origin, equivalent=link.definition.equivalent),
                cycles=list(link.fits) if link.definition.equivalent else cycles,
                moments=(moments["mean"], moments["sd"]),
                testlets={item: unit for place in places for item, unit in place.testlets.items()},
                unlinked=link.unlinked,
            )
            plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("cycles", "moments", "testlets", "unlinked")}
        return self.analysis.settings() | self.scale.settings() | own

    def run(self, job: Job) -> StepOutput:
        from irt_core.jurisdictions.national_link import national_link

        calibrations = {cycle: job.load(ref) for cycle, ref in self.calibrations.items()}
        table = national_link(
            calibrations, self.analysis, self.scale, self.cycles, self.moments, self.testlets, self.unlinked
        )
        return StepOutput({"sensitivity": table})
