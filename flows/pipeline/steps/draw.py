"""Draws a cycle's plausible values in all its domains. Of the links they need only the item parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from irt_core.options.population import PopulationOptions
from irt_core.review.findings import Finding, Severity
from trendlink.flows.pipeline.gate import findings_facts
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.background import Background
from trendlink.flows.pipeline.steps.link import Link
from trendlink.flows.pipeline.steps.score import SampleRef, scores_by_domain

if TYPE_CHECKING:
    from irt_core.reporting.description import Selection
    from irt_core.reporting.likelihoods import Dimension
    from irt_core.reporting.plausible import PopulationModel


class DimensionRef(NamedTuple):
    sample: SampleRef
    parameters: Ref

    def load(self, job: Job, name: str) -> "Dimension":
        from irt_core.reporting.likelihoods import Dimension

        sample = self.sample.load(job)
        return Dimension(name, sample.scoring or sample.responses, job.load(self.parameters))


class PersonsRef(NamedTuple):
    """What a cycle's latent regressions are conditioned on. All its domains have the same persons."""

    design: Ref
    groups: Ref
    covariates: Ref
    background: Ref | None

    def fit(self, job: Job, dimensions: Sequence["Dimension"]) -> "PopulationModel":
        from irt_core.reporting.plausible import fit_population_model

        design, groups, covariates, background = (ref and job.load(ref) for ref in self)
        return fit_population_model(dimensions, design, groups, covariates, background, job.threads)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Draw(Step):
    kind = "draw"
    version = 2
    follows = (Link, Background)
    tables = ("conditioning",)

    domains: dict[str, DimensionRef]
    persons: PersonsRef
    n_values: int
    seed: int

    @classmethod
    def plan(cls, plan: Plan) -> None:
        study, scores = plan.inputs.study, scores_by_domain(plan)
        for analysis in study.analyses:
            links = {link.key.domain: link for link in plan.of(Link, analysis=analysis)}
            for cycle in (cycle.name for cycle in study.cycles):
                scored = {domain: steps[cycle] for domain, steps in scores.items() if cycle in steps}
                if not scored:
                    continue
                first = next(iter(scored.values()))
                background = next((step.ref("columns") for step in plan.of(Background, cycle=cycle)), None)
                step = cls(
                    key=Key(analysis, None, cycle),
                    domains={
                        domain: DimensionRef(score.sample, links[domain].parameters(cycle))
                        for domain, score in scored.items()
                    },
                    persons=PersonsRef(*map(first.ref, ("design", "groups", "covariates")), background),
                    n_values=study.population.plausible_values,
                    seed=study.population.seed,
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


def _finding(selection: "Selection") -> Finding:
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
