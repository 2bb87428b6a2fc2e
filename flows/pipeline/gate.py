"""The gate: a plan's findings with their ids and decisions, and the refusal while one of them stops it.

A step reports findings by `findings_facts`. All else follows from that.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

import polars as pl

from irt_core.options.validation import listed
from irt_core.review.findings import Finding, Severity
from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Step
from trendlink.flows.warehouse.codec import digest
from trendlink.schemas.decisions import Decisions
from trendlink.schemas.items import ONE_DOMAIN
from trendlink.schemas.problems import Problem, Refusal
from trendlink.schemas.published import ALL
from trendlink.schemas.study_file import DECISIONS_FILE

PREDATES_REVIEW = "accept: published before trendlink reviewed deliveries"
MOST_ALIKE = 3  # findings of one code, cycle and domain that are printed in full
_COLUMNS = (
    "finding",
    "code",
    "severity",
    "cycle",
    "jurisdiction",
    "domain",
    "item",
    "message",
    "statistics",
    "remedy",
    "decision",
)


@dataclass(frozen=True)
class ReviewedFinding:
    id: str
    finding: Finding
    decision: str | None  # the action and its reason

    @property
    def stops(self) -> bool:
        return self.finding.severity is Severity.STOP and self.decision is None

    @property
    def place(self) -> str:
        cycle, domain, item = self.finding.cycle, self.finding.domain, self.finding.item
        parts = [cycle, self.finding.jurisdiction, None if domain == ONE_DOMAIN else domain]
        return ", ".join(filter(None, [*parts, item and f"item {item}"]))

    def __str__(self) -> str:
        """For the owner: it can give a key away."""
        finding = self.finding
        answer = finding.remedy if self.decision is None else f"({self.decision})"
        statement = f"{self.place}: {finding.message}" if self.place else finding.message
        return " ".join(
            filter(None, [f"{statement} [{finding.code}].", finding.statistics, finding.detail, answer])
        )


class Stopped(Refusal):
    """Findings say that a delivery is probably broken."""


def findings_facts(findings: Iterable[Finding]) -> dict[str, Any]:
    """As a step's facts. A finding without a cycle or domain gets the step's."""
    return {"findings": [asdict(finding) for finding in findings]}


def reviewed_findings(plan: Plan) -> list[ReviewedFinding]:
    """The findings of the finished steps, and the decisions on items: the gravest first, then by cycle."""
    inputs, findings = plan.inputs, dict[str, ReviewedFinding]()
    acceptances = inputs.decisions.acceptances()
    for step in plan.steps:
        for finding in _reported(step):
            name = _finding_id(finding, inputs)
            if step.key.analysis not in (None, next(iter(inputs.study.analyses))):
                finding = replace(
                    finding, message=f"under the analysis {step.key.analysis}, {finding.message}"
                )
            decision = str(acceptances[name]) if name in acceptances else _implied_decision(finding, inputs)
            findings.setdefault(name, ReviewedFinding(name, finding, decision))
    # An unfinished plan may yet bring the finding.
    for name in acceptances.keys() - findings.keys() if plan.is_done else ():
        message = f"the accepted finding {name} does not arise from these data"
        remedy = f"An acceptance lapses with a new delivery. Delete it from {inputs.decisions.file}."
        lapsed = Finding("lapsed_acceptance", Severity.NOTE, message, remedy, evidence=(name,))
        findings[name] = ReviewedFinding(_finding_id(lapsed, inputs), lapsed, None)
    cycles = [*(cycle.name for cycle in inputs.study.cycles), None]

    def order(reviewed: ReviewedFinding) -> tuple[Any, ...]:
        finding = reviewed.finding
        place = cycles.index(finding.cycle) if finding.cycle in cycles else -1
        return (
            list(Severity).index(finding.severity),
            place,
            finding.jurisdiction or "",
            finding.domain or "",
            finding.code,
            finding.item or "",
            reviewed.id,
        )

    return sorted(findings.values(), key=order)


def require_accepted(plan: Plan) -> None:
    """Refuse a plan with a finding that stops it, and say which line would accept each."""
    if stopping := [reviewed for reviewed in reviewed_findings(plan) if reviewed.stops]:
        raise Stopped(*(_problem(reviewed, plan.inputs.decisions) for reviewed in stopping))


def findings_table(findings: list[ReviewedFinding]) -> pl.DataFrame:
    """The view `findings`, which has no finding's detail."""
    rows = [
        asdict(each.finding)
        | {"finding": each.id, "jurisdiction": each.finding.jurisdiction or ALL, "decision": each.decision}
        for each in findings
    ]
    return pl.DataFrame(
        [[row[name] and str(row[name]) for name in _COLUMNS] for row in rows],
        dict.fromkeys(_COLUMNS, pl.String),
        orient="row",
    )


def lesser_lines(findings: list[ReviewedFinding]) -> Iterator[str]:
    """The findings that do not stop an update, for the terminal. Many of one kind share a line."""

    def kind(reviewed: ReviewedFinding) -> tuple[Any, ...]:
        finding = reviewed.finding
        return (
            finding.severity,
            finding.cycle,
            finding.jurisdiction,
            finding.domain,
            finding.code,
            finding.item is None,
        )

    for (severity, *_), group in groupby((each for each in findings if not each.stops), kind):
        alike = list(group)
        label = "Accepted" if severity is Severity.STOP else severity.capitalize()
        n_in_full = 1 if len(alike) > MOST_ALIKE and alike[0].finding.item else len(alike)
        for reviewed in alike[:n_in_full]:
            yield f"{label}: {reviewed}"
        if others := alike[n_in_full:]:
            yield f"  The same finding for {listed((str(each.finding.item) for each in others), 10)}."


def _reported(step: Step) -> Iterator[Finding]:
    for fields in step.facts.get("findings", ()):
        finding = Finding(**fields)
        yield replace(
            finding,
            severity=Severity(finding.severity),
            cycle=finding.cycle or step.key.cycle,
            jurisdiction=finding.jurisdiction or step.key.jurisdiction,
            domain=finding.domain or step.key.domain,
            evidence=tuple(finding.evidence),
        )


def _finding_id(finding: Finding, inputs: Inputs) -> str:
    """The code, and a digest of the place, the evidence and the files of the cycles concerned.

    None of that is private, so the digest needs no secret, and `check` prints the id that `update` will use.
    """
    files = [inputs.file_hashes.get(str(cycle)) for cycle in (finding.cycle, finding.versus)]
    place = [finding.cycle, finding.domain, finding.item, *filter(None, [finding.jurisdiction])]
    return f"{finding.code}-{digest([finding.code, place, finding.evidence, files])[:8]}"


def _implied_decision(finding: Finding, inputs: Inputs) -> str | None:
    """A decision on the finding's item, or the publication of its cycles by a release without a review."""
    for action in ("drop", "unlink", "unique") if finding.item and finding.cycle else ():
        if decision := inputs.decisions.on_items(action, str(finding.cycle), finding.jurisdiction).get(
            str(finding.item)
        ):
            return str(decision)
    histories = [inputs.histories.get(cycle) for cycle in (finding.cycle, finding.versus) if cycle]
    predates = histories and all(history and history.predates_review for history in histories)
    return PREDATES_REVIEW if predates and finding.severity is Severity.STOP else None


def _problem(reviewed: ReviewedFinding, decisions: Decisions) -> Problem:
    finding = reviewed.finding
    cells = {
        "action": "accept",
        "finding": reviewed.id,
        "cycle": finding.cycle,
        "jurisdiction": finding.jurisdiction,
    }
    if decisions.file is None:
        how = f"write {DECISIONS_FILE} beside the study file, with this header and line"
    elif "finding" in decisions.header:
        how = f"add this line to {decisions.file}"
    else:
        decisions = decisions.model_copy(update={"header": (*decisions.header, "finding")})
        how = f"add the column `finding` to {decisions.file}, and this line"
    header = () if decisions.file else (decisions.separator.join(decisions.header),)
    return Problem(
        file=reviewed.place or None,
        rule=f"{finding.message} [{finding.code}]",
        hint=" ".join(filter(None, [finding.statistics, finding.detail])) or None,
        fix=f"{finding.remedy} If the data are right, {how}, and fill in your reason:",
        lines=(*header, decisions.line(cells)),
    )
