"""Draws a domain's subscales in a cycle: one latent regression for each classification of its items."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import polars as pl

from irt_core.options.population import PopulationOptions
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.series import DimensionRef, subscale_series
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.draw import Draw, PersonsRef
from trendlink.flows.pipeline.steps.link_subscales import LinkSubscales
from trendlink.flows.pipeline.steps.score import jurisdictions


class SubscaleRef(NamedTuple):
    dimension: DimensionRef
    items: list[str]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DrawSubscales(Step):
    kind = "draw_subscales"
    version = 2
    follows = (Draw, LinkSubscales)
    effort = 20
    tables = ("conditioning",)

    classifications: dict[str, dict[str, SubscaleRef]]  # by column and subscale
    domains: dict[str, DimensionRef]  # all of the cycle's
    domain_values: dict[str, Ref]
    persons: PersonsRef
    draws: dict[str, Any]  # the settings of the domains' draw

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for links, jurisdiction in product(plan.of(LinkSubscales), jurisdictions(plan)):
            linked = {
                (name, cycle): each
                for name, runs in subscale_series(plan, links, jurisdiction).items()
                for series in runs
                for cycle, each in series.cycles.items()
            }
            for draw in plan.of(Draw, analysis=links.key.analysis, jurisdiction=jurisdiction):
                cycle = draw.cycle
                classifications = {
                    column: {
                        name: SubscaleRef(
                            own.dimension, sorted(own.score.of_items(dict.fromkeys(items[cycle])))
                        )
                        for name, items in subscales.items()
                        if (own := linked.get((name, cycle)))
                    }
                    for column, subscales in links.classifications.items()
                }
                step = cls(
                    key=draw.key._replace(domain=links.key.domain),
                    classifications={column: refs for column, refs in classifications.items() if refs},
                    domains=draw.domains,
                    domain_values={name: draw.values(name) for name in draw.domains},
                    persons=draw.persons,
                    draws=draw.settings,
                )
                if step.classifications:
                    plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        items = {
            column: {name: ref.items for name, ref in refs.items()}
            for column, refs in self.classifications.items()
        }
        return self.draws | {"subscales": items}

    def values(self, subscale: str) -> Ref:
        return self.ref(f"values:{subscale}")

    def spread(self, subscale: str) -> tuple[float, float]:
        """The subscale's SD over the domain's, on their calibrations' scales, and that ratio's variance."""
        ratio, variance = self.facts["spreads"][subscale] if self.record else (1.0, 0.0)
        return ratio, variance

    def run(self, job: Job) -> StepOutput:
        from irt_core.reporting.description import conditioning_table
        from irt_core.reporting.plausible import draw_plausible_values, sd_ratio

        domain, options = str(self.key.domain), PopulationOptions.of(**self.draws)
        dimensions = {name: ref.load(job, name) for name, ref in self.domains.items()}
        values = {name: job.load(ref) for name, ref in self.domain_values.items()}
        weights, whole = job.load(self.persons.design).weights, dimensions.pop(domain)
        parts: dict[str, Any] = {}
        tables, spreads = [], {}
        for refs in self.classifications.values():
            subscales = [
                ref.dimension.load(job, name).of_items(name, ref.items) for name, ref in refs.items()
            ]
            # Items in no subscale still tell of the persons, so they form a dimension that is not reported.
            unclassified = set(whole.parameters.items).difference(*(ref.items for ref in refs.values()))
            rest = [whole.of_items(f"{domain} (other items)", unclassified)] if unclassified else []
            model = self.persons.fit(job, [*dimensions.values(), *subscales, *rest])
            drawn = draw_plausible_values(model, options, [values[name] for name in dimensions], job.threads)
            tables.append(conditioning_table(model, list(refs)))
            for name in refs:
                parts[f"values:{name}"] = drawn[name]
                spreads[name] = sd_ratio(drawn[name], values[domain], weights)
        return StepOutput(parts | {"conditioning": pl.concat(tables)}, {"spreads": spreads})
