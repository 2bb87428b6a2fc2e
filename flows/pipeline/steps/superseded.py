"""Places a jurisdiction's earlier delivery, which a released calibration keeps, so the pool stays put."""

from dataclasses import dataclass
from typing import Any

from trendlink.flows.pipeline.members import scale_scores
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.link_subscales import LinkSubscales
from trendlink.flows.pipeline.steps.place import PlaceJurisdiction


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlaceSuperseded(Step):
    kind = "superseded"
    version = 1
    follows = (LinkSubscales,)

    place: PlaceJurisdiction
    place_inputs: dict[str, Ref]

    @classmethod
    def plan(cls, plan: Plan) -> None:
        if not plan.inputs.superseded:
            return
        scores = scale_scores(plan)
        for link in plan.of(LinkCycles):
            domain = str(link.key.domain)
            earlier = [
                score
                for cycle, members in scores[domain].items()
                for name, score in members.items()
                if name in plan.inputs.superseded.get(cycle, {}).get(domain, {})
            ]
            for place in PlaceJurisdiction.of(plan, link, earlier, superseded=True):
                plan.add(cls(key=place.key, files=place.files, place=place, place_inputs=place.inputs()))

    @property
    def settings(self) -> dict[str, Any]:
        return self.place.settings | {"place_version": self.place.version}

    def run(self, job: Job) -> StepOutput:
        parts = self.place.run(job).parts
        return StepOutput({name: part for name, part in parts.items() if name.startswith("moments")})
