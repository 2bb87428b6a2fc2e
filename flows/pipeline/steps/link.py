"""Puts the cycles of a domain on one scale, with all errors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from irt_core.options.analysis import Analysis
from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.calibrate import Calibrate
from trendlink.flows.pipeline.steps.score import SampleRef, Score, scores_by_domain
from trendlink.schemas.items import ONE_DOMAIN
from trendlink.schemas.problems import Problem, Refusal, some

if TYPE_CHECKING:
    from irt_core.data.sample import Sample

# A longer chain sums in another order. Without these last digits, earlier cycles keep their estimates.
DIGITS = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Link(Step):
    kind = "link"
    version = 2
    follows = (Calibrate,)
    tables = ("calibrations", "item_parameters", "item_drift", "trend", "linking_errors", "unit_influence")

    fits: dict[str, Ref]  # by cycle
    samples: dict[str, SampleRef]
    analysis: Analysis
    reference: str
    testlets: dict[str, str]
    models: dict[str, str]
    bank: pl.DataFrame | None  # the id has the hash of its file

    @classmethod
    def plan(cls, plan: Plan) -> None:
        study, table = plan.inputs.study, plan.inputs.items
        for name, analysis in study.analyses.items():
            for domain, scores in scores_by_domain(plan).items():
                step = cls(
                    key=Key(name, domain),
                    files=(study.banks[name],) if name in study.banks else (),
                    fits={
                        fit.cycle: fit.ref("fit") for fit in plan.of(Calibrate, analysis=name, domain=domain)
                    },
                    samples={cycle: score.sample for cycle, score in scores.items()},
                    analysis=analysis,
                    reference=_reference(plan.inputs, domain, list(scores)),
                    testlets=_of_items(table.testlets(domain), scores),
                    models=_of_items(table.models(domain), scores),
                    bank=plan.inputs.banks.get(name),
                )
                plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return self.analysis.settings() | {
            "cycles": list(self.fits),
            "reference": self.reference,
            "testlets": self.testlets,
            "models": self.models,
        }

    def run(self, job: Job) -> StepOutput:
        from irt_core.trend.compose import compose

        trend = compose(
            {cycle: job.load(fit) for cycle, fit in self.fits.items()},
            _LazySamples(self.samples, job),
            self.analysis,
            reference=self.reference,
            testlets=self.testlets,
            models=self.models,
            bank=self.bank,
            threads=job.threads,
        )
        names = ("mean", "sd", "shift", "stretch", "own_mean", "own_sd")
        facts = {
            cycle: {name: round(float(getattr(trend, name)[place]), DIGITS) for name in names}
            for place, cycle in enumerate(trend.groups)
        }
        parts = {
            "trend": trend.table.with_columns(
                pl.Series(name, [moments[name] for moments in facts.values()]) for name in ("mean", "sd")
            ),
            "calibrations": trend.calibrations.with_columns(shift=trend.shift, stretch=trend.stretch),
            "linking_errors": trend.linking_errors,
            "item_parameters": trend.item_parameters,
            "item_drift": trend.item_drift,
            "unit_influence": trend.unit_influence,
            "errors": trend.errors,
        }
        parameters = {f"parameters:{cycle}": trend.parameters.of_group(cycle) for cycle in trend.groups}
        return StepOutput(parts | parameters, facts)

    def parameters(self, cycle: str) -> Ref:
        """The cycle's item parameters, on the scale of its calibration."""
        return self.ref(f"parameters:{cycle}")


def references(plan: Plan) -> dict[str, str]:
    """The reference cycle of each domain."""
    return {str(link.key.domain): link.reference for link in plan.of(Link)}


def _reference(inputs: Inputs, domain: str, cycles: list[str]) -> str:
    named = inputs.study.scale(domain).reference
    reference = named or inputs.references.get(domain) or cycles[0]
    if reference not in cycles:
        where = "[scale]" if domain == ONE_DOMAIN else f"[scale.domains.{domain}]"
        fault = f"has no item of the domain {domain}" if named else "is no longer in the study"
        fix = f"Name one of {some(cycles)} as reference under {where}."
        raise Refusal(Problem(rule=f'the reference cycle "{reference}" {fault}', fix=fix))
    return reference


def _of_items(described: Mapping[str, str], scores: Mapping[str, Score]) -> dict[str, str]:
    return {item: value for score in scores.values() for item, value in score.of_items(described).items()}


class _LazySamples(Mapping[str, "Sample"]):
    """Loads a cycle's responses only if the analysis asks for them."""

    def __init__(self, refs: Mapping[str, SampleRef], job: Job) -> None:
        self.refs, self.job = refs, job
        self.loaded: dict[str, Sample] = {}

    def __getitem__(self, cycle: str) -> "Sample":
        if cycle not in self.loaded:
            self.loaded[cycle] = self.refs[cycle].load(self.job)
        return self.loaded[cycle]

    def __iter__(self) -> Iterator[str]:
        return iter(self.refs)

    def __len__(self) -> int:
        return len(self.refs)
