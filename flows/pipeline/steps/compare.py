"""Links the same calibrations by the other methods."""

from dataclasses import dataclass, replace
from typing import Any

from irt_core.options.analysis import Analysis
from irt_core.options.scale import ScaleDefinition
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.draw import Draw
from trendlink.flows.pipeline.steps.link import LinkCycles


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Compare(Step):
    kind = "compare"
    version = 2
    # No step needs it, so it waits until a lone link or draw has had all threads.
    follows = (LinkCycles, Draw)
    tables = ("sensitivity",)

    fits: dict[str, Ref]  # by cycle
    analysis: Analysis
    definition: ScaleDefinition
    testlets: dict[str, str]
    unlinked: tuple[tuple[str, str], ...]

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for link in plan.of(LinkCycles):
            definition = link.definition
            if definition.on_bank:
                definition = replace(definition, on_bank=False, matched=link.first_cycle)
            plan.add(
                cls(
                    key=link.key,
                    fits=link.fits,
                    analysis=link.analysis,
                    after=(link.ref(),),
                    definition=definition,
                    testlets=link.testlets,
                    unlinked=link.unlinked,
                )
            )

    @property
    def settings(self) -> dict[str, Any]:
        design = {
            "cycles": list(self.fits),
            **self.definition.settings(),
            "testlets": self.testlets,
            "unlinked": self.unlinked,
        }
        return self.analysis.settings() | design

    def run(self, job: Job) -> StepOutput:
        from irt_core.trend.sensitivity import compare_methods

        fits = {cycle: job.load(fit) for cycle, fit in self.fits.items()}
        table = compare_methods(
            fits, self.analysis, self.definition, testlets=self.testlets, unlinked=self.unlinked
        )
        return StepOutput({"sensitivity": table})
