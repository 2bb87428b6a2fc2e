"""The scales that a plan reports: domains, their subscales, and composites of domains.

Each is a weighted sum of *parts* that have plausible values and a trend. A domain or subscale is its own
only part, so one pair of steps estimates and tabulates all three.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Key, Ref, Step
from trendlink.flows.pipeline.steps.draw import DimensionRef, Draw
from trendlink.flows.pipeline.steps.draw_subscales import DrawSubscales
from trendlink.flows.pipeline.steps.link import Link
from trendlink.flows.pipeline.steps.link_subscales import LinkSubscales
from trendlink.flows.pipeline.steps.score import Score
from trendlink.schemas.problems import Problem, Refusal, some


class PartValues(NamedTuple):
    """A part in one cycle."""

    values: Ref
    dimension: DimensionRef
    after: tuple[Ref, ...]  # the steps whose facts give the mean and SD
    settings: dict[str, Any]  # weight; mean and sd on the reporting scale; testlets; a subscale's items


class PartTrend(NamedTuple):
    """A part's errors in the cycles that one link joins."""

    errors: Ref
    after: tuple[Ref, ...]
    settings: dict[str, Any]  # the cycles of `errors`; scale_sd; a subscale's sd_ratios and sd_variances


@dataclass(frozen=True)
class ReportedScale:
    key: Key  # its domain is the scale's name
    reference: str
    mean: float  # a domain's constants; for a composite their weighted sums
    sd: float
    levels: tuple[float, ...]
    cycles: dict[str, dict[str, PartValues]]  # by cycle and part
    runs: list[tuple[list[str], dict[str, PartTrend]]]  # cycles that have changes between them, and the parts
    parent: str | None = None  # a subscale's domain
    classification: str | None = None
    weights: dict[str, float] = field(default_factory=dict)  # a composite's

    @property
    def name(self) -> str:
        return str(self.key.domain)

    @property
    def domains(self) -> list[str]:
        """Those that it rests on."""
        return list(self.weights) or [self.parent or self.name]


def reported_scales(plan: Plan) -> list[ReportedScale]:
    """For each analysis: each domain with its subscales, and then the composites."""
    scales = []
    for analysis in plan.inputs.study.analyses:
        domains = {}
        for link in plan.of(Link, analysis=analysis):
            domains[link.key.domain] = domain = _domain(plan, link)
            scales.append(domain)
            for links in _at(plan, LinkSubscales, link.key):
                scales += _subscales(plan, links, domain)
        for name, composite in plan.inputs.study.composites.items():
            parts = [(weight, domains.get(domain)) for domain, weight in sorted(composite.weights.items())]
            scales.append(_composite(name, parts, composite.levels))
    return scales


def _at(plan: Plan, kind: type[Step], key: Key) -> list[Any]:
    return plan.of(kind, **key._asdict())


def _domain(plan: Plan, link: Link) -> ReportedScale:
    name = str(link.key.domain)
    scale, cycles = link.scale, {}
    for cycle in link.fits:
        (draw,) = _at(plan, Draw, link.key._replace(domain=None, cycle=cycle))
        (score,) = _at(plan, Score, link.key._replace(analysis=None, cycle=cycle))
        moments = link.facts.get(cycle, {"mean": 0.0, "sd": 1.0})
        settings = {
            "weight": 1.0,
            "mean": scale.mean + scale.sd * moments["mean"],
            "sd": scale.sd * moments["sd"],
            "testlets": score.of_items(link.testlets) if link.analysis.units == "testlet" else {},
        }
        cycles[cycle] = {name: PartValues(draw.values(name), draw.domains[name], (link.ref(),), settings)}
    trend = PartTrend(link.ref("errors"), (), {"cycles": list(cycles), "scale_sd": scale.sd})
    runs = [(list(cycles), {name: trend})]
    return ReportedScale(link.key, link.reference, scale.mean, scale.sd, scale.levels, cycles, runs)


def _subscales(plan: Plan, links: LinkSubscales, domain: ReportedScale) -> Iterator[ReportedScale]:
    for column, subscales in links.classifications.items():
        for name in filter(subscales.get, subscales):
            cycles, runs = {}, []
            for run in links.runs(name):
                ratios, variances, after = [], [], [links.ref()]
                for cycle in run:
                    (draw,) = _at(plan, DrawSubscales, links.key._replace(cycle=cycle))
                    moments, (ratio, variance) = links.moments(name, cycle), draw.spread(name)
                    # The subscale's link may have recalibrated the cycle, on a scale of its own.
                    units = links.link.facts.get(cycle, {"own_sd": 1.0})["own_sd"] / moments["own_sd"]
                    ratios.append(ratio * units)
                    variances.append(variance * (units * moments["sd"]) ** 2)
                    after.append(draw.ref())
                    subscale = draw.classifications[column][name]
                    testlets = domain.cycles[cycle][domain.name].settings["testlets"]
                    settings = {
                        "weight": 1.0,
                        "mean": domain.mean + domain.sd * moments["mean"],
                        "sd": domain.sd * moments["sd"] * ratios[-1],
                        "testlets": {item: testlets[item] for item in subscale.items if item in testlets},
                        "items": subscale.items,
                    }
                    facts = links.ref(), draw.ref()
                    cycles[cycle] = {name: PartValues(draw.values(name), subscale.dimension, facts, settings)}
                spread = {"sd_ratios": ratios, "sd_variances": variances}
                settings = {"cycles": run, "scale_sd": domain.sd} | spread
                runs.append((run, {name: PartTrend(links.errors(name, run), tuple(after), settings)}))
            reference = domain.reference if domain.reference in cycles else next(iter(cycles))
            constants = domain.mean, domain.sd, domain.levels
            key = domain.key._replace(domain=name)
            yield ReportedScale(key, reference, *constants, cycles, runs, domain.name, column)


def _composite(
    name: str, weighted: list[tuple[float, ReportedScale | None]], levels: tuple[float, ...]
) -> ReportedScale:
    parts = [(weight, domain) for weight, domain in weighted if domain]
    shared = (
        [cycle for cycle in parts[0][1].cycles if all(cycle in part.cycles for _, part in parts)]
        if parts
        else []
    )
    if len(parts) < len(weighted) or not shared:
        rule = f"no cycle has all domains of [scale.composites.{name}]"
        fix = (
            f"Weight only domains that are given together. The cycles have {some(d.name for _, d in parts)}."
        )
        raise Refusal(Problem(rule=rule, fix=fix))
    cycles: dict[str, dict[str, PartValues]] = {cycle: {} for cycle in shared}
    for weight, domain in parts:
        for cycle in shared:
            part = domain.cycles[cycle][domain.name]
            cycles[cycle][domain.name] = part._replace(settings=part.settings | {"weight": weight})
    first = parts[0][1]
    return ReportedScale(
        key=first.key._replace(domain=name),
        reference=first.reference if first.reference in shared else shared[0],
        mean=sum(weight * domain.mean for weight, domain in parts),
        sd=sum(weight * domain.sd for weight, domain in parts),
        levels=levels,
        cycles=cycles,
        runs=[(shared, {domain.name: domain.runs[0][1][domain.name] for _, domain in parts})],
        weights={domain.name: weight for weight, domain in parts},
    )
