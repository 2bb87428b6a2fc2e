"""Draws a cycle's plausible values in all its domains. Of the links they need only the item parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from irt_core.options.population import PopulationOptions
from irt_core.review.findings import Finding, Severity
from trendlink.flows.pipeline.gate import findings_facts
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.series import DimensionRef, LinkedCycle, domain_series
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.align import Align
from trendlink.flows.pipeline.steps.background import Background

if TYPE_CHECKING:
    from irt_core.reporting.description import SelectiveDomain
    from irt_core.reporting.likelihoods import Dimension
    from irt_core.reporting.plausible import PopulationModel


class PersonsRef(NamedTuple):
    """What a cycle's latent regressions are conditioned on. All its domains have the same persons."""

    design: Ref
    groups: Ref
    covariates: Ref
    background: Ref | None

    def fit(self, job: Job, dimensions: Sequence["Dimension"]) -> "PopulationModel":
        from irt_core.reporting.plausible import fit_population_model

        design, groups, covariates = map(job.load, (self.design, self.groups, self.covariates))
        background = job.load(self.background) if self.background else None
        return fit_population_model(dimensions, design, groups, covariates, background, job.threads)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Draw(Step):
    kind = "draw"
    version = 3
    follows = (Align, Background)
    effort = 20
    tables = ("conditioning",)

    domains: dict[str, DimensionRef]
    persons: PersonsRef
    n_values: int
    seed: int

    @classmethod
    def plan(cls, plan: Plan) -> None:
        options, by_key = plan.inputs.study.population, dict[Key, dict[str, LinkedCycle]]()
        for series in domain_series(plan):
            for cycle, linked in series.cycles.items():
                by_key.setdefault(series.key._replace(domain=None, cycle=cycle), {})[
                    str(series.key.domain)
                ] = linked
        for key, domains in by_key.items():
            first, columns = next(iter(domains.values())).score, part_name("columns", key.jurisdiction)
            background = next((step.ref(columns) for step in plan.of(Background, cycle=key.cycle)), None)
            step = cls(
                key=key,
                domains={domain: linked.dimension for domain, linked in domains.items()},
                persons=PersonsRef(
                    first.ref("design"), first.ref("groups"), first.ref("covariates"), background
                ),
                n_values=options.plausible_values,
                seed=options.seed,
            )
            plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {"plausible_values": self.n_values, "seed": self.seed}

    def values(self, domain: str) -> Ref:
        """(n_persons, n_values), on the scale of the cycle's calibration."""
        return self.ref(f"values:{domain}")

    def run(self, job: Job) -> StepOutput:
        from irt_core.reporting.description import conditioning_table, selective_dimensions
        from irt_core.reporting.plausible import draw_plausible_values

        model = self.persons.fit(job, [ref.load(job, domain) for domain, ref in self.domains.items()])
        values = draw_plausible_values(model, PopulationOptions.of(**self.settings), threads=job.threads)
        parts = {f"values:{domain}": values[domain] for domain in self.domains}
        selections = selective_dimensions(model, job.load(self.persons.design))
        return StepOutput(
            parts | {"conditioning": conditioning_table(model, model.dimensions)},
            findings_facts(map(_finding, selections)),
        )


def _finding(selection: "SelectiveDomain") -> Finding:
    domain, side = selection.lacking, "above" if selection.difference > 0 else "below"
    return Finding(
        "domain_not_at_random",
        Severity.WARNING,
        f"the persons who lack {domain} differ from the rest in {selection.compared_in}",
        f"The mean and SD of {domain} are those of the persons who took it, and may not hold for all. "
        "Check how the forms were assigned, and whether answers are missing.",
        domain=domain,
        statistics=f"They are {selection.share:.0%}, and lie {abs(selection.difference):.1f} SD {side}.",
    )
