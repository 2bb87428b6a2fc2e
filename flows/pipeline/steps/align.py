"""Gives every jurisdiction its trend in a domain and its subscales, with all errors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from irt_core.options.scale import LinkKind
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.calibrate import Calibrate
from trendlink.flows.pipeline.steps.link import DIGITS, STANDARD, LinkCycles
from trendlink.flows.pipeline.steps.link_subscales import LinkSubscales
from trendlink.flows.pipeline.steps.place import PlaceJurisdiction

if TYPE_CHECKING:
    from irt_core.jurisdictions.trends import JurisdictionTrends

Anchor = tuple[str, list[str], float, float]  # the fields of irt_core's


class LinkedRun(NamedTuple):
    """A scale's cycles that one link joins."""

    errors: Ref  # of the international trend
    fits: dict[str, dict[str, Ref]]  # by cycle and jurisdiction
    maps: dict[str, tuple[float, float]]  # by cycle: the shift and stretch from its calibration


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Align(Step):
    kind = "align"
    version = 1
    follows = (PlaceJurisdiction,)
    tables = ("trend", "linking_errors", "unit_influence")

    runs: dict[str, tuple[LinkedRun, ...]]  # by scale: first the domain, which has one
    calibrated: dict[str, list[str]]  # by cycle
    anchor: Anchor | None  # None where a bank sets the scale

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for link in plan.of(LinkCycles) if plan.inputs.study.has_jurisdictions else ():
            scope, after = {"analysis": link.key.analysis, "domain": link.key.domain}, [link.ref()]
            places, domain = plan.of(PlaceJurisdiction, **scope), str(link.key.domain)
            moments = {cycle: link.facts.get(cycle, STANDARD) for cycle in link.fits}
            runs: dict[str, tuple[LinkedRun, ...]] = {
                domain: (_run(domain, link.ref("errors"), moments, places),)
            }
            for links in plan.of(LinkSubscales, **scope):
                after.append(links.ref())
                for name in links.subscales:
                    runs[name] = tuple(
                        _run(
                            name,
                            links.errors(name, run),
                            {cycle: links.moments(name, cycle) for cycle in run},
                            places,
                        )
                        for run in links.runs(name)
                    )
            calibrated = {step.cycle: step.jurisdictions for step in plan.of(Calibrate, **scope)}
            plan.add(
                cls(
                    key=link.key,
                    after=tuple(after),
                    runs=runs,
                    calibrated=calibrated,
                    anchor=_anchor(link, calibrated),
                )
            )

    @property
    def settings(self) -> dict[str, Any]:
        maps = {name: [run.maps for run in runs] for name, runs in self.runs.items()}
        return {"calibrated": self.calibrated, "anchor": self.anchor, "maps": maps}

    @property
    def rescaling(self) -> tuple[float, float]:
        """The shift and stretch from the scale of the link to that on which the anchor holds."""
        shift, stretch = self.facts["rescaling"]
        return shift, stretch

    def moments(self, scale: str, jurisdiction: str, cycle: str) -> dict[str, float]:
        return dict(self.facts["moments"][scale][jurisdiction][cycle] if self.record else STANDARD)

    def errors(self, scale: str, jurisdiction: str, first_cycle: str) -> Ref:
        return self.ref(part_name("errors", scale, jurisdiction, first_cycle))

    def run(self, job: Job) -> StepOutput:
        (domain, (whole,)), *subscales = self.runs.items()
        trends = self._trends(job, whole, self.anchor)
        (before, unit), (shift, stretch) = next(iter(whole.maps.values())), trends.maps[0].tolist()
        rescaling = shift - before * stretch / unit, stretch / unit
        by_scale = [(domain, trends)]
        by_scale += [
            (name, self._trends(job, run, None).scaled(*rescaling))
            for name, runs in subscales
            for run in runs
        ]
        parts: dict[str, Any] = {"trends": trends, **_tables(trends)}
        moments: dict[str, Any] = {}
        for scale, each in by_scale:
            for name, places in each.places.items():
                (means, sds), parts[part_name("errors", scale, name, next(iter(places)))] = each.of(name)
                for cycle, mean, sd in zip(places, means, sds, strict=True):
                    of_cycle = {"mean": round(float(mean), DIGITS), "sd": round(float(sd), DIGITS)}
                    moments.setdefault(scale, {}).setdefault(name, {})[cycle] = of_cycle
        return StepOutput(parts, {"moments": moments, "rescaling": rescaling})

    def _trends(self, job: Job, run: LinkedRun, anchor: Anchor | None) -> "JurisdictionTrends":
        from irt_core.jurisdictions import trends

        cycles = {
            cycle: trends.CycleMembers(
                {name: job.load(fit) for name, fit in fits.items()},
                [name for name in self.calibrated[cycle] if name in fits],
                *run.maps[cycle],
            )
            for cycle, fits in run.fits.items()
        }
        return trends.jurisdiction_trends(cycles, job.load(run.errors), anchor and trends.Anchor(*anchor))


def _run(
    scale: str, errors: Ref, moments: dict[str, dict[str, float]], places: list[PlaceJurisdiction]
) -> LinkedRun:
    fits: dict[str, dict[str, Ref]] = {cycle: {} for cycle in moments}
    for place in places:
        if place.cycle in fits and scale in place.parameters:
            fits[place.cycle][str(place.key.jurisdiction)] = place.ref(part_name("fit", scale))
    maps = {}
    for cycle, each in moments.items():
        stretch = each["sd"] / each["own_sd"]
        maps[cycle] = each["mean"] - stretch * each["own_mean"], stretch
    return LinkedRun(errors, fits, maps)


def _anchor(link: LinkCycles, calibrated: dict[str, list[str]]) -> Anchor | None:
    definition = link.definition
    for cycle, matched in definition.matched.items():
        return None if matched.kind is LinkKind.HEADLINE else (cycle, link.tying, matched.mean, matched.sd)
    return None if definition.on_bank else (definition.reference, calibrated[definition.reference], 0.0, 1.0)


def _tables(trends: "JurisdictionTrends") -> dict[str, pl.DataFrame]:
    from irt_core.trend.result import influence_table, linking_error_table, trend_changes, trend_table

    tables = []
    for name, places in trends.places.items():
        cycles, (moments, errors) = list(places), trends.of(name)
        of_jurisdiction = (
            trend_table(cycles, moments, errors, trends.n_persons[list(places.values())].tolist(), cycles[0]),
            linking_error_table(trend_changes(cycles, moments, errors)),
            influence_table(cycles, errors),
        )
        tables.append([rows.with_columns(jurisdiction=pl.lit(name)) for rows in of_jurisdiction])
    return {
        view: pl.concat(rows, how="diagonal_relaxed")
        for view, rows in zip(Align.tables, zip(*tables, strict=True), strict=True)
    }
