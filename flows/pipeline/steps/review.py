"""Completes the review of a domain: the items that its link leaves out, and drift within groups.

Its id rests on the decisions, so a new one makes a new version.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from irt_core.options.validation import listed
from irt_core.review.findings import Finding, Severity
from trendlink.flows.pipeline.gate import findings_facts
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.examine import Examine
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.read import Read
from trendlink.schemas.decisions import Decisions


class DifRef(NamedTuple):
    key: Key
    table: Ref


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Review(Step):
    kind = "review"
    version = 1
    follows = (Examine,)

    parameters: Ref
    difs: dict[str, DifRef]  # by cycle and jurisdiction
    decisions: Decisions
    items: dict[str, list[str]]  # by cycle: the domain's items in its files, where a decision names them
    idle_cycles: list[str]  # that the item table has rows for, and the study no files

    @classmethod
    def plan(cls, plan: Plan) -> None:
        table, decisions = plan.inputs.items, plan.inputs.decisions
        names = {None, *plan.inputs.study.cycle_names}
        for link in plan.of(LinkCycles):
            in_domain = set(table.items(str(link.key.domain)))
            decided = in_domain.intersection(row.item for row in decisions.rows)
            step = cls(
                key=link.key,
                parameters=link.ref("item_parameters"),
                difs={
                    part_name(each.cycle, each.key.jurisdiction): DifRef(each.key, each.ref("item_dif"))
                    for each in plan.of(Examine, analysis=link.key.analysis, domain=link.key.domain)
                },
                decisions=decisions,
                items={
                    read.cycle: [item for item in read.facts.get("items", ()) if item in decided]
                    for read in plan.of(Read)
                },
                idle_cycles=sorted(
                    {str(row.cycle) for row in table.rows if row.cycle not in names and row.item in in_domain}
                ),
            )
            plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "cycles": list(self.difs),
            "decisions": {row.subject: row.reason for row in self.decisions.rows},
        }

    @property
    def private_settings(self) -> Any:
        return [self.items, self.idle_cycles]

    def run(self, job: Job) -> StepOutput:
        from irt_core.review.checks.exclusions import excluded_items
        from irt_core.review.checks.fitted import changed_dif

        findings = [*excluded_items(job.load(self.parameters)), *self._decided_items()]
        for (earlier, before), (key, table) in pairwise(self.difs.values()):
            if key.jurisdiction == earlier.jurisdiction:
                changed = changed_dif(job.load(table), job.load(before), str(key.cycle), str(earlier.cycle))
                findings += [replace(finding, jurisdiction=key.jurisdiction) for finding in changed]
        if self.idle_cycles:
            message = (
                f"the item table has rows for {listed(self.idle_cycles)}, which the study has no files for"
            )
            remedy = "That is in order for a cycle yet to come. Otherwise correct the name."
            findings.append(Finding("idle_rows", Severity.NOTE, message, remedy))
        return StepOutput({}, findings_facts(findings))

    def _decided_items(self) -> Iterator[Finding]:
        effects = {
            "drop": ("dropped", "is not scored"),
            "unlink": ("unlinked", "scores persons, and does not link"),
        }
        remedy = "To bring it back, delete the decision."
        for cycle, items in self.items.items():
            for row in self.decisions.rows:
                if row.action in effects and row.item in items and row.cycle in (None, cycle):
                    code, effect = effects[row.action]
                    place: dict[str, Any] = {
                        "item": row.item,
                        "cycle": cycle,
                        "jurisdiction": row.jurisdiction,
                    }
                    yield Finding(code, Severity.NOTE, f"by decision it {effect}", remedy, **place)
