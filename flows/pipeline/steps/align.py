"""Gives one jurisdiction its trend in a domain and its subscales, with all errors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.link import DIGITS, STANDARD
from trendlink.flows.pipeline.steps.place import PlaceJurisdiction
from trendlink.flows.pipeline.steps.pool import PoolJurisdictions
from trendlink.flows.pipeline.steps.score import jurisdictions

if TYPE_CHECKING:
    from irt_core._base.arrays import FloatArray
    from irt_core.jurisdictions.trends import JurisdictionTrends
    from irt_core.trend.result import TrendErrors


class NationalRun(NamedTuple):
    """The jurisdiction's cycles on a scale that one link joins."""

    pool: Ref
    fits: dict[str, Ref]  # by cycle


class TrendsRef(NamedTuple):
    """Several jurisdictions on a scale, in the cycles that one link joins."""

    pool: Ref
    fits: dict[str, Ref]  # by jurisdiction
    cycles: list[str]
    scale_sd: float

    def load(self, job: Job) -> "JurisdictionTrends":
        """In points, but for the scale's origin."""
        from irt_core.jurisdictions.trends import JurisdictionTrends

        fits = {
            name: {cycle: fit for cycle, fit in job.load(ref).items() if cycle in self.cycles}
            for name, ref in self.fits.items()
        }
        return JurisdictionTrends(job.load(self.pool).scaled(0, self.scale_sd), fits)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Align(Step):
    kind = "align"
    version = 2
    follows = (PoolJurisdictions,)
    tables = ("trend", "linking_errors", "unit_influence")

    runs: dict[str, tuple[NationalRun, ...]]  # by the scales that it has: first the domain, with one run

    @classmethod
    def plan(cls, plan: Plan) -> None:
        names = jurisdictions(plan)
        for pool, name in ((pool, name) for pool in plan.of(PoolJurisdictions) for name in names):
            scope = {"analysis": pool.key.analysis, "domain": pool.key.domain, "jurisdiction": name}
            places, runs = plan.of(PlaceJurisdiction, **scope), dict[str, tuple[NationalRun, ...]]()
            for scale, run in ((scale, run) for scale, of_scale in pool.runs.items() for run in of_scale):
                fits = {
                    place.cycle: place.ref(part_name("moments", scale))
                    for place in places
                    if place.cycle in run.maps and scale in place.parameters
                }
                if fits:
                    runs[scale] = (*runs.get(scale, ()), NationalRun(pool.pool(scale, run), fits))
            if runs:
                plan.add(cls(key=Key(**scope), runs=runs))

    @property
    def settings(self) -> dict[str, Any]:
        cycles = {scale: [list(run.fits) for run in runs] for scale, runs in self.runs.items()}
        return {"jurisdiction": self.key.jurisdiction, "cycles": cycles}

    def moments(self, scale: str, cycle: str) -> dict[str, float]:
        """`mean` and `sd` in the trend's units, and `own_*` under the jurisdiction's item parameters."""
        return dict(self.facts["moments"][scale][cycle] if self.record else STANDARD)

    def errors(self, scale: str, run: NationalRun) -> Ref:
        return self.ref(part_name("errors", scale, next(iter(run.fits))))

    def run(self, job: Job) -> StepOutput:
        from irt_core.jurisdictions.trends import JurisdictionTrends

        name, parts, facts = str(self.key.jurisdiction), dict[str, Any](), dict[str, Any]()
        for scale, run in ((scale, run) for scale, runs in self.runs.items() for run in runs):
            fits = {cycle: job.load(fit) for cycle, fit in run.fits.items()}
            moments, errors = JurisdictionTrends(job.load(run.pool), {name: fits}).of(name)
            parts[part_name("errors", scale, next(iter(fits)))] = errors
            # In one part, for the steps that need many jurisdictions.
            parts.setdefault(part_name("moments", scale), {}).update(fits)
            for (cycle, fit), values in zip(fits.items(), moments.T, strict=True):
                numbers = zip(("mean", "sd", "own_mean", "own_sd"), (*values, *fit.moments), strict=True)
                facts.setdefault(scale, {})[cycle] = {
                    key: round(float(value), DIGITS) for key, value in numbers
                }
            if scale == self.key.domain:
                parts |= _tables({cycle: fit.n_persons for cycle, fit in fits.items()}, moments, errors)
        return StepOutput(parts, {"moments": facts})


def trends_of(plan: Plan, domain: Key, scale: str, names: list[str], scale_sd: float) -> list[TrendsRef]:
    """Those of these jurisdictions that have a domain or one of its subscales: one for each run of cycles."""
    pool, part = plan.at(PoolJurisdictions, domain), part_name("moments", scale)
    steps = (
        step for name in names for step in plan.of(Align, **domain._replace(jurisdiction=name)._asdict())
    )
    fits = {str(step.key.jurisdiction): step.ref(part) for step in steps if scale in step.runs}
    return [TrendsRef(pool.pool(scale, run), fits, list(run.maps), scale_sd) for run in pool.runs[scale]]


def _tables(
    n_persons: dict[str, int], moments: "FloatArray", errors: "TrendErrors"
) -> dict[str, pl.DataFrame]:
    from irt_core.trend.result import influence_table, linking_error_table, trend_changes, trend_table

    cycles = list(n_persons)
    return {
        "trend": trend_table(cycles, moments, errors, list(n_persons.values()), cycles[0]),
        "linking_errors": linking_error_table(trend_changes(cycles, moments, errors)),
        "unit_influence": influence_table(cycles, errors),
    }
