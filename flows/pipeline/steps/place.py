"""Fits one jurisdiction's mean and SD in a cycle, in a domain and its subscales, with the items held."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import polars as pl

from irt_core.options.analysis import Analysis
from irt_core.options.validation import listed
from irt_core.review.findings import Finding, Severity
from trendlink.flows.pipeline.gate import findings_facts
from trendlink.flows.pipeline.members import MemberRef, banked_items, decided_unique
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.calibrate import Calibrate
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.link_subscales import LinkSubscales
from trendlink.flows.pipeline.steps.score import SampleRef, Score, cycle_scores


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlaceJurisdiction(Step):
    kind = "place"
    version = 2
    follows = (LinkSubscales,)
    effort = 5
    tables = ("unique_parameters",)

    member: MemberRef
    parameters: dict[str, Ref]  # by scale: first the domain's, and then those of its subscales
    subscales: dict[str, list[str]]  # the items of each that the jurisdiction was given
    unique: Ref | None  # those that the calibration found; None if this delivery was not in it
    calibrated: Ref | None  # its fit there, unless the link has recalibrated the items
    decided: tuple[str, ...]
    banked: pl.DataFrame | None  # the bank's rows for it; the id has the hash of the file
    analysis: Analysis
    models: dict[str, str]
    testlets: dict[str, str]
    has_languages: bool

    @classmethod
    def plan(cls, plan: Plan) -> None:
        scores = cycle_scores(plan)
        for link in plan.of(LinkCycles) if plan.inputs.study.has_jurisdictions else ():
            of_domain = [
                score for members in scores[str(link.key.domain)].values() for score in members.values()
            ]
            for step in cls.of(plan, link, of_domain):
                plan.add(step)

    @classmethod
    def of(
        cls, plan: Plan, link: LinkCycles, scores: list[Score], superseded: bool = False
    ) -> Iterator["PlaceJurisdiction"]:
        """One for each of these deliveries: today's, or the `superseded` ones that calibrations keep."""
        inputs, domain = plan.inputs, str(link.key.domain)
        models, banked = inputs.items.models(domain), banked_items(plan, str(link.key.analysis))
        testlets = inputs.items.testlets(domain) if link.analysis.units == "testlet" else {}
        with_languages = {cycle.name for cycle in inputs.study.cycles if cycle.language}
        for score in scores:
            cycle, name = score.cycle, str(score.key.jurisdiction)
            calibration = plan.at(Calibrate, link.key._replace(cycle=cycle))
            parameters, subscales = {domain: link.parameters(cycle)}, {}
            for links in plan.of(LinkSubscales, **link.key._asdict()):
                for subscale, items in links.subscales.items():
                    if own := list(score.of_items(dict.fromkeys(items.get(cycle, ())))):
                        parameters[subscale], subscales[subscale] = links.parameters(subscale, cycle), own
            is_newer = not superseded and name in inputs.superseded.get(cycle, {}).get(domain, {})
            is_calibrated = name in calibration.jurisdictions and not is_newer
            is_final = is_calibrated and link.analysis.calibration == "separate"
            yield cls(
                key=calibration.key._replace(jurisdiction=name),
                files=link.files if name in banked else (),
                member=MemberRef.of(score),
                parameters=parameters,
                subscales=subscales,
                unique=calibration.ref(part_name("unique", name)) if is_calibrated else None,
                calibrated=calibration.ref(part_name("national", name)) if is_final else None,
                decided=() if is_calibrated else decided_unique(plan, score, superseded),
                banked=link.bank.filter(jurisdiction=name)
                if link.bank is not None and name in banked
                else None,
                analysis=link.analysis,
                models=score.of_items(models),
                testlets=score.of_items(testlets),
                has_languages=cycle in with_languages,
            )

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
        method = {
            "calibration": self.analysis.calibration,
            "unique": self.rule,
            "D": self.analysis.strategy.D,
        }
        return asdict(self.analysis.fit) | method | place | own

    @property
    def sample(self) -> SampleRef:
        """The responses that the part `parameters` holds for."""
        sample = self.member.sample
        return sample._replace(responses=self.ref("responses")) if self.has_languages else sample

    def run(self, job: Job) -> StepOutput:
        from irt_core.data.bank import national_banks
        from irt_core.jurisdictions.national import fit_jurisdiction, fit_subscale, in_one_language

        name, domain = str(self.key.jurisdiction), str(self.key.domain)
        member, banked = cache(lambda: self.member.load(job)), national_banks(self.banked).get(name)
        method = self.analysis.fit, self.models, self.testlets
        if self.calibrated:
            whole = job.load(self.calibrated)
        else:
            whole = fit_jurisdiction(
                name,
                member(),
                job.load(self.parameters[domain]),
                *method,
                unique=job.load(self.unique) if self.unique else (),
                rule=self.rule,
                decided=self.decided,
                banked=banked,
            )
        own, fits = whole.items.drop_nulls("unique_set"), {domain: (whole.parameters, whole.moments)}
        for subscale, items in self.subscales.items():
            part, parameters = member().of_items(items), job.load(self.parameters[subscale])
            fits[subscale] = fit_subscale(name, part, parameters, *method, whole, banked)
        parts: dict[str, Any] = {"unique_parameters": own, "own": whole.own}
        for scale, (parameters, moments) in fits.items():
            if self.has_languages:
                sample, parameters = in_one_language(member(), parameters, self.cycle)
                parts.setdefault("responses", {"responses": sample.responses, "scoring": sample.scoring})
            parts[part_name("parameters", scale)], parts[part_name("moments", scale)] = parameters, moments
        return StepOutput(parts, findings_facts(_findings(own, whole.items["item"].n_unique())))


def _findings(own: pl.DataFrame, n_items: int) -> list[Finding]:
    if not (items := own["item"].unique().sort().to_list()):
        return []
    message = f"{len(items)} of {n_items} items have parameters of their own: {listed(items)}"
    remedy = "They score its persons, and do not tie it to the others. Check their translation and scoring."
    severity = Severity.WARNING if 3 * len(items) > n_items else Severity.NOTE
    return [Finding("unique_parameters", severity, message, remedy)]
