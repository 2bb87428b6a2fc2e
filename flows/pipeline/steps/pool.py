"""Sums up what the calibrated jurisdictions share in a domain and its subscales, and sets the scale."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from irt_core.options.scale import LinkKind
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.calibrate import Calibrate
from trendlink.flows.pipeline.steps.link import STANDARD, LinkCycles
from trendlink.flows.pipeline.steps.link_subscales import LinkSubscales
from trendlink.flows.pipeline.steps.place import PlaceJurisdiction
from trendlink.flows.pipeline.steps.superseded import PlaceSuperseded

if TYPE_CHECKING:
    from irt_core.jurisdictions.pool import Pool


class LinkedRun(NamedTuple):
    """A scale's cycles that one link joins."""

    errors: Ref  # of the international trend
    fits: dict[str, dict[str, Ref]]  # by cycle and calibrated jurisdiction
    maps: dict[str, tuple[float, float]]  # by cycle: the shift and stretch from its calibration


class AnchorRef(NamedTuple):
    """The fields of irt_core's `Anchor`."""

    cycle: str
    fits: dict[str, Ref]
    mean: float
    sd: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PoolJurisdictions(Step):
    kind = "pool"
    version = 1
    follows = (PlaceJurisdiction, PlaceSuperseded)

    runs: dict[str, tuple[LinkedRun, ...]]  # by scale: first the domain, which has one
    anchor: AnchorRef | None  # None where a bank sets the scale

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for link in plan.of(LinkCycles) if plan.inputs.study.has_jurisdictions else ():
            plan.add(cls._of(plan, link))

    @classmethod
    def _of(cls, plan: Plan, link: LinkCycles) -> "PoolJurisdictions":
        scope, after = {"analysis": link.key.analysis, "domain": link.key.domain}, [link.ref()]
        calibrated = {step.cycle: step.jurisdictions for step in plan.of(Calibrate, **scope)}
        today: dict[tuple[str, str | None], tuple[Step, PlaceJurisdiction]] = {
            (step.cycle, step.key.jurisdiction): (step, step) for step in plan.of(PlaceJurisdiction, **scope)
        }
        places = today | {
            (step.cycle, step.key.jurisdiction): (step, step.place)
            for step in plan.of(PlaceSuperseded, **scope)
        }

        def fits(scale: str, cycle: str, names: list[str], newest: bool = False) -> dict[str, Ref]:
            chosen = places | today if newest else places
            steps = {name: chosen[cycle, name] for name in names}
            part = part_name("moments", scale)
            return {
                name: step.ref(part) for name, (step, place) in steps.items() if scale in place.parameters
            }

        def run(scale: str, errors: Ref, moments: dict[str, dict[str, float]]) -> LinkedRun:
            of_cycles = {cycle: fits(scale, cycle, calibrated[cycle]) for cycle in moments}
            return LinkedRun(errors, of_cycles, {cycle: linear_map(each) for cycle, each in moments.items()})

        domain, definition = str(link.key.domain), link.definition
        moments = {cycle: link.facts.get(cycle, STANDARD) for cycle in link.fits}
        runs: dict[str, tuple[LinkedRun, ...]] = {domain: (run(domain, link.ref("errors"), moments),)}
        for links in plan.of(LinkSubscales, **scope):
            after.append(links.ref())
            for name in links.subscales:
                runs[name] = tuple(
                    run(
                        name,
                        links.errors(name, cycles),
                        {cycle: links.moments(name, cycle) for cycle in cycles},
                    )
                    for cycles in links.runs(name)
                )
        anchor = None
        for cycle, matched in definition.matched.items():
            if matched.kind is not LinkKind.HEADLINE:
                # Carried and published means go with the corrected deliveries, whichever were calibrated.
                tying = fits(domain, cycle, link.tying, newest=True)
                anchor = AnchorRef(cycle, tying, matched.mean, matched.sd)
        if not (definition.matched or definition.on_bank):
            cycle = definition.reference
            anchor = AnchorRef(cycle, fits(domain, cycle, calibrated[cycle]), 0.0, 1.0)
        return cls(key=link.key, after=tuple(after), runs=runs, anchor=anchor)

    @property
    def calibrated(self) -> dict[str, list[str]]:
        """By cycle."""
        return {cycle: list(fits) for cycle, fits in self.runs[str(self.key.domain)][0].fits.items()}

    @property
    def settings(self) -> dict[str, Any]:
        maps = {name: [run.maps for run in runs] for name, runs in self.runs.items()}
        anchor = self.anchor and [self.anchor.cycle, list(self.anchor.fits), self.anchor.mean, self.anchor.sd]
        return {"calibrated": self.calibrated, "anchor": anchor, "maps": maps}

    @property
    def rescaling(self) -> tuple[float, float]:
        """The shift and stretch from the scale of the link to that on which the anchor holds."""
        shift, stretch = self.facts["rescaling"]
        return shift, stretch

    def pool(self, scale: str, run: LinkedRun) -> Ref:
        return self.ref(part_name("pool", scale, next(iter(run.maps))))

    def run(self, job: Job) -> StepOutput:
        from irt_core.jurisdictions.pool import Anchor, CycleMembers, pool_of

        def loaded(fits: dict[str, Ref]) -> dict[str, Any]:
            return {name: job.load(fit) for name, fit in fits.items()}

        parts, n_rows = dict[str, "Pool"](), dict[str, dict[str, int]]()
        anchor = self.anchor and Anchor(self.anchor.cycle, loaded(self.anchor.fits), *self.anchor[2:])
        rescaling = None
        for scale, run in ((scale, run) for scale, runs in self.runs.items() for run in runs):
            cycles = {}
            for cycle, refs in run.fits.items():
                fits = loaded(refs)
                # The domain comes first, and has every member.
                n_rows.setdefault(cycle, {name: len(fit.deviations) for name, fit in fits.items()})
                cycles[cycle] = CycleMembers(fits, n_rows[cycle], *run.maps[cycle])
            pool = pool_of(cycles, job.load(run.errors), None if rescaling else anchor)
            pool = pool.scaled(*rescaling) if rescaling else pool
            parts[part_name("pool", scale, next(iter(run.maps)))] = pool
            rescaling = float(pool.shift), float(pool.stretch)
        return StepOutput(parts, {"rescaling": rescaling})


def linear_map(moments: dict[str, float]) -> tuple[float, float]:
    """The shift and stretch that take `own_mean` and `own_sd` to `mean` and `sd`."""
    stretch = moments["sd"] / moments["own_sd"]
    return moments["mean"] - stretch * moments["own_mean"], stretch
