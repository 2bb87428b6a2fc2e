"""The scales that a plan reports: domains, their subscales, and composites of domains.

Each is a weighted sum of *parts* that have plausible values and a trend. A domain or subscale is its own
only part, so one pair of steps estimates and tabulates all three.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core.options.scale import ScaleDefinition
from irt_core.trend.maps import chain_maps
from irt_core.trend.placement import mapped_moments
from trendlink.flows.pipeline.continuation import mixture, part_faults
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.series import DimensionRef, Series, domain_series, subscale_series
from trendlink.flows.pipeline.step import Key, Ref
from trendlink.flows.pipeline.steps.draw import Draw
from trendlink.flows.pipeline.steps.draw_subscales import DrawSubscales
from trendlink.flows.pipeline.steps.link import DIGITS, STANDARD, LinkCycles, fixed_moments
from trendlink.flows.pipeline.steps.link_subscales import LinkSubscales
from trendlink.schemas.problems import Problem, Problems, Refusal, some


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
    settings: dict[str, Any]  # the cycles of `errors`; scale_sd; a subscale's own spread and maps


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
    return plan.once(_reported_scales)


def _reported_scales(plan: Plan) -> list[ReportedScale]:
    scales, by_domain = [], domain_series(plan)
    for analysis in plan.inputs.study.analyses:
        domains: dict[str | None, dict[str, ReportedScale]] = {}
        for link in plan.of(LinkCycles, analysis=analysis):
            of_link = [_domain(plan, series) for series in by_domain if series.link is link]
            for domain in of_link:
                domains.setdefault(domain.key.jurisdiction, {})[domain.name] = domain
            scales += of_link
            for links in plan.of(LinkSubscales, **link.key._asdict()):
                scales += _subscales(plan, links, of_link)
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
            Problems(part_faults(plan.inputs, name, (), list(composite.weights))).refuse_any()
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


def _subscales(plan: Plan, links: LinkSubscales, domains: list[ReportedScale]) -> list[ReportedScale]:
    """Of one domain in all jurisdictions, each tied to its own published or carried figures."""
    by_name: dict[str, list[ReportedScale]] = {}
    for scale in (scale for domain in domains for scale in _linked_subscales(plan, links, domain)):
        # With jurisdictions a bridge equates only their pool, which the link has done.
        bridges = {} if scale.key.jurisdiction else links.link.definition.equivalent
        by_name.setdefault(scale.name, []).append(_bridged(scale, bridges))
    return [scale for scales in by_name.values() for scale in _tied(plan, links, scales)]


def _linked_subscales(plan: Plan, links: LinkSubscales, domain: ReportedScale) -> Iterator[ReportedScale]:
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


def _bridged(scale: ReportedScale, bridges: Mapping[str, str]) -> ReportedScale:
    """A subscale whose own SD, and not only that of its link, is the same in both samples of a bridge."""
    for run, _ in scale.runs:
        if equivalent := _within(bridges, run):
            definition = ScaleDefinition(run[0], equivalent=equivalent)
            _, moments, gradient = chain_maps(_moments(scale, run).ravel(), run, definition)
            after = _facts(scale, [*equivalent, *equivalent.values()])
            scale = _with_moments(scale, run, moments, gradient, after)
    return scale


def _tied(plan: Plan, links: LinkSubscales, scales: list[ReportedScale]) -> Iterator[ReportedScale]:
    """One subscale in all jurisdictions, mapped to its own published or carried means and SDs.

    Its link gives it the domain's level, and the programme may have published another. As in TIMSS and NAEP,
    each subscale therefore has a map of its own.
    """
    name, by_member = scales[0].name, {scale.key.jurisdiction: scale for scale in scales}
    members = {
        cycle: [member for member, scale in by_member.items() if cycle in scale.cycles]
        for cycle in links.subscales[name]
    }
    Problems(part_faults(plan.inputs, name, list(members), scales[0].domains)).refuse_any()
    fixed, tying, units, after = fixed_moments(plan, str(links.key.analysis), name, members)
    maps = {}
    for run in links.runs(name):
        equivalent = _within(links.link.definition.equivalent, run)
        matched = {cycle: fixed[cycle] for cycle in run if cycle in fixed}
        for cycle, tie in ScaleDefinition(run[0], False, matched, equivalent).ties(run).items():
            tied_by = [by_member[member] for member in tying] or scales
            mean, sd = mixture([_moments(scale, [tie]).ravel().tolist() for scale in tied_by])
            slope = units.sd * fixed[tie].sd / sd
            maps[cycle] = units.mean + units.sd * fixed[tie].mean - slope * mean, slope
            after += tuple(ref for scale in tied_by for ref in _facts(scale, [tie]) if ref not in after)
    for scale in scales:
        for run in (run for run, _ in scale.runs if run[0] in maps):
            of_run = np.transpose([maps[cycle] for cycle in run])
            moments, gradient = mapped_moments(of_run, _moments(scale, run)), np.diag(np.tile(of_run[1], 2))
            scale = _with_moments(scale, run, moments, gradient, after)
        yield scale


def _within(bridges: Mapping[str, str], run: Sequence[str]) -> dict[str, str]:
    return {bridge: other for bridge, other in bridges.items() if {bridge, other} <= set(run)}


def _moments(scale: ReportedScale, cycles: Sequence[str]) -> FloatArray:
    """(2, n_cycles): a subscale's means and SDs."""
    settings = [scale.cycles[cycle][scale.name].settings for cycle in cycles]
    return np.array([[each[statistic] for each in settings] for statistic in ("mean", "sd")])


def _facts(scale: ReportedScale, cycles: Sequence[str]) -> tuple[Ref, ...]:
    return tuple(ref for cycle in cycles for ref in scale.cycles[cycle][scale.name].after)


def _with_moments(
    scale: ReportedScale, run: list[str], moments: FloatArray, gradient: FloatArray, after: tuple[Ref, ...]
) -> ReportedScale:
    """A subscale with other means and SDs in one run, which have this Jacobian by the old ones."""
    name, cycles, runs = scale.name, dict(scale.cycles), list(scale.runs)
    for cycle, (mean, sd) in zip(run, moments.reshape(2, -1).T.tolist(), strict=True):
        part = cycles[cycle][name]
        settings = part.settings | {"mean": round(mean, DIGITS), "sd": round(sd, DIGITS)}
        cycles[cycle] = {name: part._replace(after=(*part.after, *after), settings=settings)}
    place = [each for each, _ in runs].index(run)
    trend = runs[place][1][name]
    settings = trend.settings | {"gradients": [*trend.settings.get("gradients", ()), gradient.tolist()]}
    runs[place] = run, {name: trend._replace(after=(*trend.after, *after), settings=settings)}
    return replace(scale, cycles=cycles, runs=runs)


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
