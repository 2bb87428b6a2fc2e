"""Puts the cycles of a domain on one scale, with all errors."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import polars as pl

from irt_core.options.analysis import Analysis
from irt_core.options.scale import LinkKind, Matched, ScaleDefinition
from trendlink.flows.pipeline.continuation import (
    ValueMoments,
    is_on_bank,
    matched_cycles,
    reference_cycle,
    reporting_scale,
    scale_faults,
)
from trendlink.flows.pipeline.members import PooledRef, calibrated_scores, scale_scores
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.calibrate import Calibrate
from trendlink.flows.pipeline.steps.published import Published
from trendlink.flows.pipeline.steps.score import CycleScores, SampleRef, Score, cycle_scores
from trendlink.schemas.problems import Problems
from trendlink.schemas.study_file import Scale

if TYPE_CHECKING:
    from irt_core.data.sample import Sample
    from irt_core.trend.result import Trend

# A longer chain sums in another order. Without these last digits, earlier cycles keep their estimates.
DIGITS = 10
STANDARD = {
    "mean": 0.0,
    "sd": 1.0,
    "own_mean": 0.0,
    "own_sd": 1.0,
}  # for planning past a link that is yet to run


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinkCycles(Step):
    kind = "link"
    version = 3
    follows = (Calibrate, Published)
    effort = 3
    tables = (
        "calibrations",
        "item_parameters",
        "item_drift",
        "trend",
        "linking_errors",
        "unit_influence",
        "scale_links",
        "mode_effects",
    )

    fits: dict[str, Ref]  # by cycle
    samples: dict[str, SampleRef | PooledRef]
    analysis: Analysis
    reference: str  # changes are measured from it; it may be a published cycle without responses
    definition: ScaleDefinition
    tying: list[str]  # the jurisdictions whose published moments the matched cycle has
    scale: Scale  # points = scale.mean + scale.sd * the trend
    testlets: dict[str, str]
    models: dict[str, str]
    unlinked: tuple[tuple[str, str], ...]  # (cycle, item) that decisions keep out of the link
    bank: pl.DataFrame | None  # the id has the hash of its file

    @classmethod
    def plan(cls, plan: Plan) -> None:
        inputs, study, table = plan.inputs, plan.inputs.study, plan.inputs.items
        if all(score.record for score in plan.of(Score)):
            cycles = {domain: list(scores) for domain, scores in cycle_scores(plan).items()}
            Problems(scale_faults(inputs, cycles)).refuse_any()
        for name, analysis in study.analyses.items():
            for domain, scores in calibrated_scores(plan, name).items():
                fits = {fit.cycle: fit for fit in plan.of(Calibrate, analysis=name, domain=domain)}
                reference = reference_cycle(inputs, domain, list(scores))
                definition, tying, scale, after = _continued(plan, name, domain, reference)
                step = cls(
                    key=Key(name, domain),
                    files=(study.banks[name],) if name in study.banks else (),
                    after=after,
                    fits={cycle: fit.ref("fit") for cycle, fit in fits.items()},
                    samples={cycle: fit.linked_sample for cycle, fit in fits.items()},
                    analysis=analysis,
                    reference=reference,
                    definition=definition,
                    tying=tying,
                    scale=scale,
                    testlets=_of_items(table.testlets(domain), scores),
                    models=_of_items(table.models(domain), scores),
                    unlinked=_unlinked(plan, scores),
                    bank=inputs.banks.get(name),
                )
                plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return self.analysis.settings() | {
            "cycles": list(self.fits),
            **self.definition.settings(),
            "testlets": self.testlets,
            "models": self.models,
            "unlinked": self.unlinked,
        }

    def trend(self, job: Job) -> "Trend":
        from irt_core.trend.scale import trend_on_scale

        return trend_on_scale(
            {cycle: job.load(fit) for cycle, fit in self.fits.items()},
            _LazySamples(self.samples, job),
            self.analysis,
            self.definition,
            testlets=self.testlets,
            models=self.models,
            unlinked=self.unlinked,
            bank=self.bank,
            threads=job.threads,
        )

    def relinked(self, job: Job, cycles: Sequence[str], items: Collection[str] | None) -> "Trend":
        """The trend of some of the cycles when only these items, or all, link them."""
        fits = {cycle: self.fits[cycle] for cycle in cycles}
        cells = ((cycle, item) for cycle, fit in fits.items() for item in job.load(fit).parameters.items)
        unlinked = (*self.unlinked, *(cell for cell in cells if items is not None and cell[1] not in items))
        # A bank holds for the cycles before the first bridge.
        bank = self.bank if cycles[0] in self.definition.segments(list(self.fits))[0] else None
        definition = replace(self.definition.within(cycles, list(self.fits)), on_bank=bank is not None)
        return replace(self, fits=fits, definition=definition, unlinked=unlinked, bank=bank).trend(job)

    def run(self, job: Job) -> StepOutput:
        trend = self.trend(job)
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
            "scale_links": trend.scale_links,
            "mode_effects": trend.mode_effects,
            "errors": trend.errors,
        }
        parameters = {f"parameters:{cycle}": trend.parameters.of_group(cycle) for cycle in trend.groups}
        return StepOutput(parts | parameters, facts)

    @property
    def first_cycle(self) -> dict[str, Matched]:
        """The moments by which another method's trend comes onto this one's scale."""
        first = self.definition.reference
        moments = self.facts.get(first, {"mean": 0.0, "sd": 1.0})
        return {first: Matched(moments["mean"], moments["sd"], LinkKind.HEADLINE)}

    def parameters(self, cycle: str) -> Ref:
        """The cycle's item parameters, on the scale of its calibration."""
        return self.ref(f"parameters:{cycle}")


def fixed_moments(
    plan: Plan, analysis: str, name: str, members: Mapping[str, Collection[str | None]]
) -> tuple[dict[str, Matched], list[str], Scale, tuple[Ref, ...]]:
    """`matched_cycles` of a domain or subscale, their units, and the steps whose facts they rest on."""
    inputs, published = plan.inputs, plan.of(Published, domain=name)
    of_values: ValueMoments = {}
    for step in published:
        moments = step.facts.get("mean", 0.0), step.facts.get("sd", 1.0)
        of_values.setdefault(step.cycle, {})[step.key.jurisdiction] = moments
    # A jurisdiction that joins a cycle late must not change the tie.
    cycles = {
        cycle: [member for member in names if member in inputs.released.get(cycle, names)]
        for cycle, names in members.items()
    }
    matched, tying = matched_cycles(inputs, analysis, name, cycles, of_values)
    return matched, tying, reporting_scale(inputs, name, of_values), tuple(step.ref() for step in published)


def _continued(
    plan: Plan, analysis: str, domain: str, reference: str
) -> tuple[ScaleDefinition, list[str], Scale, tuple[Ref, ...]]:
    """What sets the scale, who ties it, its constants, and the steps whose facts have gone into those."""
    study, cycles = plan.inputs.study, scale_scores(plan)[domain]
    matched, tying, scale, after = fixed_moments(plan, analysis, domain, cycles)
    bridges = {bridge: other for bridge, other in study.bridges.items() if {bridge, other} <= set(cycles)}
    origin = reference if reference in cycles else next(iter(matched or cycles))
    definition = ScaleDefinition(origin, False, matched, bridges)
    if matched or not is_on_bank(study, domain):
        return definition, tying, scale, after
    if analysis == next(iter(study.analyses)):
        return replace(definition, on_bank=True), tying, scale, after
    headline = plan.of(LinkCycles, domain=domain)[0]
    return replace(definition, matched=headline.first_cycle), tying, scale, (headline.ref(),)


def _unlinked(plan: Plan, scores: Mapping[str, CycleScores]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (cycle, item)
        for cycle, score in scores.items()
        for item in sorted(plan.inputs.decisions.on_items("unlink", cycle))
        if item in score.given
    )


def _of_items(described: Mapping[str, str], scores: Mapping[str, CycleScores]) -> dict[str, str]:
    return {item: value for score in scores.values() for item, value in score.of_items(described).items()}


class _LazySamples(Mapping[str, "Sample"]):
    """Loads a cycle's responses only if the analysis asks for them."""

    def __init__(self, refs: Mapping[str, SampleRef | PooledRef], job: Job) -> None:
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
