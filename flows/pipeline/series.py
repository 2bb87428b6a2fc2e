"""One population's trend on one scale, whichever steps have made it: the link alone, or a jurisdiction's."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, part_name
from trendlink.flows.pipeline.steps.align import Align
from trendlink.flows.pipeline.steps.link import STANDARD, LinkCycles
from trendlink.flows.pipeline.steps.link_subscales import LinkSubscales
from trendlink.flows.pipeline.steps.place import PlaceJurisdiction
from trendlink.flows.pipeline.steps.score import SampleRef, Score, jurisdictions

if TYPE_CHECKING:
    from irt_core.reporting.likelihoods import Dimension


class DimensionRef(NamedTuple):
    sample: SampleRef
    parameters: Ref

    def load(self, job: Job, name: str) -> "Dimension":
        from irt_core.reporting.likelihoods import Dimension

        sample = self.sample.load(job)
        return Dimension(name, sample.scoring or sample.responses, job.load(self.parameters))


class LinkedCycle(NamedTuple):
    score: Score
    dimension: DimensionRef
    moments: dict[str, float]  # mean and sd in the trend's units; own_mean and own_sd under the parameters


class Series(NamedTuple):
    """The cycles of a domain, or those of a subscale that one link joins."""

    key: Key  # its domain is the scale's name
    link: LinkCycles  # the domain's
    cycles: dict[str, LinkedCycle]
    errors: Ref
    after: Ref  # the step whose facts have the means and SDs


def domain_series(plan: Plan) -> list[Series]:
    """By analysis, domain and jurisdiction."""
    series, names = list[Series](), jurisdictions(plan)
    for link in plan.of(LinkCycles):
        for align in plan.of(Align, analysis=link.key.analysis, domain=link.key.domain):
            series += _national(plan, link, align, str(link.key.domain))
        if names == [None]:
            cycles = {
                cycle: _cycle(plan, link.key, cycle, link.parameters(cycle), link.facts.get(cycle, STANDARD))
                for cycle in link.fits
            }
            series.append(Series(link.key, link, cycles, link.ref("errors"), link.ref()))
    return series


def subscale_series(plan: Plan, links: LinkSubscales, jurisdiction: str | None) -> dict[str, list[Series]]:
    """By the subscales that the jurisdiction has: one for each run of cycles."""
    if jurisdiction is not None:
        align = plan.at(Align, links.key._replace(jurisdiction=jurisdiction))
        return {
            name: list(_national(plan, links.link, align, name))
            for name in links.subscales
            if name in align.runs
        }

    def of_run(name: str, run: list[str]) -> Series:
        cycles = {
            cycle: _cycle(plan, links.key, cycle, links.parameters(name, cycle), links.moments(name, cycle))
            for cycle in run
        }
        return Series(
            links.key._replace(domain=name), links.link, cycles, links.errors(name, run), links.ref()
        )

    return {name: [of_run(name, run) for run in links.runs(name)] for name in links.subscales}


def _cycle(plan: Plan, key: Key, cycle: str, parameters: Ref, moments: dict[str, float]) -> LinkedCycle:
    score = plan.at(Score, key._replace(analysis=None, cycle=cycle))
    return LinkedCycle(score, DimensionRef(score.sample, parameters), moments)


def _national(plan: Plan, link: LinkCycles, align: Align, scale: str) -> Iterator[Series]:
    def linked(cycle: str) -> LinkedCycle:
        place = plan.at(PlaceJurisdiction, align.key._replace(cycle=cycle))
        dimension = DimensionRef(place.sample, place.ref(part_name("parameters", scale)))
        score = plan.at(Score, place.key._replace(analysis=None))
        return LinkedCycle(score, dimension, align.moments(scale, cycle))

    for run in align.runs[scale]:
        cycles = {cycle: linked(cycle) for cycle in run.fits}
        yield Series(align.key._replace(domain=scale), link, cycles, align.errors(scale, run), align.ref())
