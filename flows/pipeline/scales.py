"""The scales that a plan reports: domains, their subscales, and composites of domains.

Each is a weighted sum of *parts* that have plausible values and a trend. A domain or subscale is its own
only part, so one pair of steps estimates and tabulates all three.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.series import DimensionRef, Series, domain_series, subscale_series
from trendlink.flows.pipeline.step import Key, Ref
from trendlink.flows.pipeline.steps.draw import Draw
from trendlink.flows.pipeline.steps.draw_subscales import DrawSubscales
from trendlink.flows.pipeline.steps.link import STANDARD
from trendlink.flows.pipeline.steps.link_subscales import LinkSubscales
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
    """For each analysis: each domain with its subscales, and then the composites; each by jurisdiction."""
    scales, by_domain = [], domain_series(plan)
    for analysis in plan.inputs.study.analyses:
        domains: dict[str | None, dict[str, ReportedScale]] = {}
        for series in (series for series in by_domain if series.key.analysis == analysis):
            domains.setdefault(series.key.jurisdiction, {})[str(series.key.domain)] = domain = _domain(
                plan, series
            )
            scales.append(domain)
            for links in plan.of(LinkSubscales, **series.link.key._asdict()):
                scales += _subscales(plan, links, domain)
        for name, composite in plan.inputs.study.composites.items():
            weights = sorted(composite.weights.items())
            composites = [
                _composite(name, [(weight, own.get(domain)) for domain, weight in weights], composite.levels)
                for own in domains.values()
            ]
            if not any(composites):
                given = dict.fromkeys(str(series.key.domain) for series in by_domain)
                fix = f"Weight only domains that are given together. The cycles have {some(given)}."
                raise Refusal(Problem(rule=f"no cycle has all domains of [scale.composites.{name}]", fix=fix))
            scales += filter(None, composites)
    return scales


def _domain(plan: Plan, series: Series) -> ReportedScale:
    name, link, scale, cycles = str(series.key.domain), series.link, series.link.scale, {}
    testlets = plan.inputs.items.testlets(name) if link.analysis.units == "testlet" else {}
    for cycle, linked in series.cycles.items():
        draw = plan.at(Draw, series.key._replace(domain=None, cycle=cycle))
        settings = {
            "weight": 1.0,
            "mean": scale.mean + scale.sd * linked.moments["mean"],
            "sd": scale.sd * linked.moments["sd"],
            "testlets": linked.score.of_items(testlets),
        }
        cycles[cycle] = {name: PartValues(draw.values(name), linked.dimension, (series.after,), settings)}
    trend = PartTrend(series.errors, (), {"cycles": list(cycles), "scale_sd": scale.sd})
    runs = [(list(cycles), {name: trend})]
    return ReportedScale(series.key, link.reference, scale.mean, scale.sd, scale.levels, cycles, runs)


def _subscales(plan: Plan, links: LinkSubscales, domain: ReportedScale) -> Iterator[ReportedScale]:
    is_national = domain.key.jurisdiction is not None
    by_name = subscale_series(plan, links, domain.key.jurisdiction)
    for column, subscales in links.classifications.items():
        for name in filter(by_name.get, subscales):
            cycles, runs = {}, []
            for series in by_name[name]:
                ratios, variances, after = [], [], [series.after]
                for cycle, linked in series.cycles.items():
                    draw, moments = plan.at(DrawSubscales, domain.key._replace(cycle=cycle)), linked.moments
                    # A link gives the domain's SD, and a jurisdiction's fit the subscale's own.
                    ratio, variance = (1.0, 0.0) if is_national else _spread(links, draw, name)
                    ratios.append(ratio)
                    variances.append(variance)
                    after.append(draw.ref())
                    subscale = draw.classifications[column][name]
                    testlets = domain.cycles[cycle][domain.name].settings["testlets"]
                    settings = {
                        "weight": 1.0,
                        "mean": domain.mean + domain.sd * moments["mean"],
                        "sd": domain.sd * moments["sd"] * ratio,
                        "testlets": {item: testlets[item] for item in subscale.items if item in testlets},
                        "items": subscale.items,
                    }
                    facts = series.after, draw.ref()
                    cycles[cycle] = {name: PartValues(draw.values(name), subscale.dimension, facts, settings)}
                run, spread = list(series.cycles), {"sd_ratios": ratios, "sd_variances": variances}
                settings = {"cycles": run, "scale_sd": domain.sd} | spread
                runs.append((run, {name: PartTrend(series.errors, tuple(after), settings)}))
            reference = domain.reference if is_national or domain.reference in cycles else next(iter(cycles))
            constants = domain.mean, domain.sd, domain.levels
            key = domain.key._replace(domain=name)
            yield ReportedScale(key, reference, *constants, cycles, runs, domain.name, column)


def _spread(links: LinkSubscales, draw: DrawSubscales, subscale: str) -> tuple[float, float]:
    """The subscale's SD over that of its link, and the further variance of their product."""
    moments, (ratio, variance) = links.moments(subscale, draw.cycle), draw.spread(subscale)
    # The subscale's link may have recalibrated the cycle, on a scale of its own.
    units = links.link.facts.get(draw.cycle, STANDARD)["own_sd"] / moments["own_sd"]
    return ratio * units, variance * (units * moments["sd"]) ** 2


def _composite(
    name: str, weighted: list[tuple[float, ReportedScale | None]], levels: tuple[float, ...]
) -> ReportedScale | None:
    parts = [(weight, domain) for weight, domain in weighted if domain]
    shared = (
        [cycle for cycle in parts[0][1].cycles if all(cycle in part.cycles for _, part in parts)]
        if parts
        else []
    )
    if len(parts) < len(weighted) or not shared:
        return None
    cycles: dict[str, dict[str, PartValues]] = {cycle: {} for cycle in shared}
    for weight, domain in parts:
        for cycle in shared:
            part = domain.cycles[cycle][domain.name]
            cycles[cycle][domain.name] = part._replace(settings=part.settings | {"weight": weight})
    first = parts[0][1]
    return ReportedScale(
        key=first.key._replace(domain=name),
        reference=first.reference if first.key.jurisdiction or first.reference in shared else shared[0],
        mean=sum(weight * domain.mean for weight, domain in parts),
        sd=sum(weight * domain.sd for weight, domain in parts),
        levels=levels,
        cycles=cycles,
        runs=[(shared, {domain.name: domain.runs[0][1][domain.name] for _, domain in parts})],
        weights={domain.name: weight for weight, domain in parts},
    )
