"""Fits one jurisdiction's mean and SD in a cycle, in a domain and its subscales, with the items held."""

from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from irt_core.options.analysis import Analysis
from irt_core.options.validation import listed
from irt_core.review.findings import Finding, Severity
from trendlink.flows.pipeline.gate import findings_facts
from trendlink.flows.pipeline.members import MemberRef
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.calibrate import Calibrate
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.link_subscales import LinkSubscales
from trendlink.flows.pipeline.steps.score import SampleRef, cycle_scores


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlaceJurisdiction(Step):
    kind = "place"
    version = 1
    follows = (LinkSubscales,)
    tables = ("unique_parameters",)

    member: MemberRef
    parameters: dict[str, Ref]  # by scale: first the domain's, and then those of its subscales
    subscales: dict[str, list[str]]  # the items of each that the jurisdiction was given
    unique: Ref | None  # those that the calibration found; None if the jurisdiction was not in it
    decided: tuple[str, ...]
    analysis: Analysis
    models: dict[str, str]
    testlets: dict[str, str]
    has_languages: bool

    @classmethod
    def plan(cls, plan: Plan) -> None:
        inputs, scores = plan.inputs, cycle_scores(plan)
        with_languages = {cycle.name for cycle in inputs.study.cycles if cycle.language}
        for link in plan.of(LinkCycles) if inputs.study.has_jurisdictions else ():
            domain = str(link.key.domain)
            models = inputs.items.models(domain)
            testlets = inputs.items.testlets(domain) if link.analysis.units == "testlet" else {}
            for cycle, members in scores[domain].items():
                calibration = plan.at(Calibrate, link.key._replace(cycle=cycle))
                for name, score in members.items():
                    parameters, subscales = {domain: link.parameters(cycle)}, {}
                    for links in plan.of(LinkSubscales, **link.key._asdict()):
                        for subscale, items in links.subscales.items():
                            if own := list(score.of_items(dict.fromkeys(items.get(cycle, ())))):
                                parameters[subscale], subscales[subscale] = (
                                    links.parameters(subscale, cycle),
                                    own,
                                )
                    is_calibrated = name in calibration.jurisdictions
                    step = cls(
                        key=calibration.key._replace(jurisdiction=name),
                        member=MemberRef.of(score),
                        parameters=parameters,
                        subscales=subscales,
                        unique=calibration.ref(part_name("unique", name)) if is_calibrated else None,
                        decided=()
                        if is_calibrated
                        else tuple(score.of_items(inputs.decisions.on_items("unique", cycle, name))),
                        analysis=link.analysis,
                        models=score.of_items(models),
                        testlets=score.of_items(testlets),
                        has_languages=cycle in with_languages,
                    )
                    plan.add(step)

    @property
    def rule(self) -> str:
        """The search for unique parameters, which the calibration has done for its own jurisdictions."""
        assert self.analysis.jurisdictions is not None
        return "none" if self.unique else self.analysis.jurisdictions.unique

    @property
    def settings(self) -> dict[str, Any]:
        own = {
            name: getattr(self, name)
            for name in ("subscales", "decided", "models", "testlets", "has_languages")
        }
        place = {"cycle": self.cycle, "jurisdiction": self.key.jurisdiction, "placed": self.unique is None}
        return (
            asdict(self.analysis.fit)
            | {"calibration": self.analysis.calibration, "unique": self.rule}
            | place
            | own
        )

    @property
    def sample(self) -> SampleRef:
        """The responses that the part `parameters` holds for."""
        sample = self.member.sample
        return sample._replace(responses=self.ref("responses")) if self.has_languages else sample

    def run(self, job: Job) -> StepOutput:
        from irt_core.jurisdictions.estimate import on_scale_of_link
        from irt_core.jurisdictions.international import UniqueParameters
        from irt_core.jurisdictions.national import fit_jurisdiction, in_one_language

        name, domain, member = str(self.key.jurisdiction), str(self.key.domain), self.member.load(job)
        method = self.analysis.fit, self.models, self.testlets
        unique = on_scale_of_link(job.load(self.unique), self.analysis) if self.unique else ()
        whole = fit_jurisdiction(
            name,
            member,
            job.load(self.parameters[domain]),
            *method,
            unique=unique,
            rule=self.rule,
            decided=self.decided,
        )
        own, fits = whole.items.drop_nulls("unique_set"), {domain: (member, whole)}
        cells = [UniqueParameters(*row) for row in own["language", "item", "unique_set"].rows()]
        for subscale, items in self.subscales.items():
            part, parameters = member.of_items(items), job.load(self.parameters[subscale])
            fits[subscale] = part, fit_jurisdiction(name, part, parameters, *method, unique=cells)
        parts: dict[str, Any] = {"unique_parameters": own.drop("rmsd", "md")}
        for scale, (part, fit) in fits.items():
            sample, parts[part_name("parameters", scale)] = in_one_language(part, fit, self.cycle)
            parts[part_name("fit", scale)] = fit
            if self.has_languages and scale == domain:
                parts["responses"] = {"responses": sample.responses, "scoring": sample.scoring}
        moments = dict(zip(("own_mean", "own_sd"), whole.moments.tolist(), strict=True))
        return StepOutput(parts, moments | findings_facts(_findings(own, whole.items["item"].n_unique())))


def _findings(own: pl.DataFrame, n_items: int) -> list[Finding]:
    if not (items := own["item"].unique().sort().to_list()):
        return []
    message = f"{len(items)} of {n_items} items have parameters of their own: {listed(items)}"
    remedy = "They score its persons, and do not tie it to the others. Check their translation and scoring."
    severity = Severity.WARNING if 3 * len(items) > n_items else Severity.NOTE
    return [Finding("unique_parameters", severity, message, remedy)]
