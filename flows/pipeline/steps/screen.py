"""Checks a cycle, alone and against the earlier ones, before anything is fitted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from irt_core.review.findings import Finding
from trendlink.flows.pipeline.gate import findings_facts
from trendlink.flows.pipeline.history import CycleHistory, PublishedDelivery
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.describe import Describe
from trendlink.flows.pipeline.steps.read import Read
from trendlink.flows.pipeline.steps.score import Score, jurisdictions
from trendlink.schemas.items import ONE_DOMAIN
from trendlink.schemas.published import ALL

if TYPE_CHECKING:
    from irt_core.review.summary import CycleSummary


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Screen(Step):
    kind = "screen"
    version = 1
    follows = (Describe,)
    effort = 4
    checks_input = True
    without_inputs = ("expected",)

    # By cycle: the earlier ones, and last this one.
    summaries: dict[str, Ref]
    sortings: dict[str, Ref]
    persons: dict[str, Ref]  # only where the same persons recur
    design: Ref
    answers: dict[str, Ref]  # by domain
    expected: dict[str, dict[str, Any]]  # by domain: the fields of ExpectedItems but `published`
    history: PublishedDelivery  # as far as it had more than today's
    gone: tuple[str, ...]  # the jurisdictions that the cycle has lost; the first of the others reports them
    labelled: tuple[str, ...]  # the groupings whose labels the study file gives

    @classmethod
    def plan(cls, plan: Plan) -> None:
        expected = cache(partial(_expected_items, plan))
        for jurisdiction in jurisdictions(plan):
            cls._plan_cycles(plan, plan.of(Describe, jurisdiction=jurisdiction), expected)

    @classmethod
    def _plan_cycles(cls, plan: Plan, described: list[Describe], expected: Callable[..., Any]) -> None:
        study = plan.inputs.study
        persons = {
            step.cycle: score.ref("persons")
            for step in (described if study.same_persons else ())
            for score in plan.of(Score, cycle=step.cycle)
            if score.key.domain in step.samples
        }
        for place, describe in enumerate(described, 1):
            [read] = plan.of(Read, cycle=describe.cycle)
            so_far = {step.cycle: step for step in described[:place]}
            jurisdiction = describe.key.jurisdiction
            deliveries = plan.inputs.histories.get(read.cycle, CycleHistory()).deliveries
            dropped = plan.inputs.decisions.on_items("drop", read.cycle, jurisdiction)
            scores = plan.of(Score, cycle=read.cycle, jurisdiction=jurisdiction)
            is_first = jurisdiction is not None and describe is plan.of(Describe, cycle=read.cycle)[0]
            step = cls(
                key=describe.key,
                after=(read.ref(),),
                summaries={cycle: step.ref("summary") for cycle, step in so_far.items()},
                sortings={cycle: step.sorting for cycle, step in so_far.items()},
                persons={cycle: persons[cycle] for cycle in so_far if cycle in persons},
                design=next(iter(describe.samples.values())).design,
                answers=describe.answers,
                expected=expected(read, frozenset(dropped)),
                history=_losses(deliveries.get(jurisdiction or ALL, PublishedDelivery()), scores),
                gone=tuple(sorted(deliveries.keys() - {ALL, *read.jurisdictions})) if is_first else (),
                labelled=tuple(
                    role.partition(":")[2]
                    for role, column in read.layout.group_columns.items()
                    if column in read.layout.labels
                ),
            )
            plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {"cycles": list(self.summaries)}

    @property
    def private_settings(self) -> Any:
        return [self.expected, self.history.n_persons, self.history.items, self.gone, self.labelled]

    def run(self, job: Job) -> StepOutput:
        from irt_core.review.checks import losses
        from irt_core.review.checks.screen import screen

        earlier = {cycle: job.load(ref) for cycle, ref in self.summaries.items()}
        summary, weights = earlier.pop(self.cycle), job.load(self.design).weights
        sortings = {cycle: job.load(ref) for cycle, ref in self.sortings.items()}
        senate = sortings[self.cycle]["persons"].get_column("senate", default=None)
        outcomes = {domain: job.load(ref)["outcomes"] for domain, ref in self.answers.items()}
        n_persons = {name: domain.n_persons for name, domain in summary.domains.items()}
        findings = [
            *screen(outcomes, weights, senate, summary, earlier),
            *losses.shrunken_cycle(n_persons, self.history.n_persons),
            *losses.lost_jurisdictions(self.gone),
            *self._lost_items(summary, earlier),
            *self._changed_labels(sortings),
        ]
        if self.persons:
            ids = {cycle: job.load(ref)["person"] for cycle, ref in self.persons.items()}
            findings += losses.unrepeated_persons(ids.pop(self.cycle), ids)
        return StepOutput({}, findings_facts(findings))

    def _lost_items(self, summary: "CycleSummary", earlier: dict[str, "CycleSummary"]) -> Iterator[Finding]:
        from irt_core.review.checks.losses import ExpectedItems, lost_items

        for domain, fields in self.expected.items():
            expected = ExpectedItems(**fields, published=self.history.items)
            yield from lost_items(domain, expected, summary, next(reversed(earlier.values()), None))

    def _changed_labels(self, sortings: dict[str, dict[str, Any]]) -> Iterator[Finding]:
        """Each file's value labels against those of the last file before it that has any."""
        from irt_core.review.checks.labels import changed_labels

        last: dict[str, tuple[str, str, dict[str, str]]] = {}
        for cycle, sorting in sortings.items():
            by_file = sorting["value_labels"].group_by("grouping", "file", maintain_order=True)
            for (column, file), rows in by_file:
                labels = dict(rows["value", "label"].rows())
                if cycle == self.cycle and column in last:
                    versus, source, before = last[column]
                    yield from changed_labels(column, labels, before, source, versus, column in self.labelled)
                last[column] = cycle, file, labels


def _losses(published: PublishedDelivery, scores: list[Score]) -> PublishedDelivery:
    """So that one jurisdiction's delivery does not make the others be screened again."""
    sizes = {score.key.domain: score.facts.get("n_persons", 0) for score in scores}
    given = {item for score in scores for item in score.facts.get("items", ())}
    return PublishedDelivery(
        n_persons={domain: n for domain, n in published.n_persons.items() if n > sizes.get(domain, 0)},
        items=tuple(item for item in published.items if item not in given),
    )


def _expected_items(plan: Plan, read: Read, dropped: frozenset[str]) -> dict[str, dict[str, Any]]:
    expected: dict[str, dict[str, Any]] = {}
    in_files = {"in_files": read.facts.get("items", ()), "unread": read.facts.get("unread", ())}
    # Items that are listed for a later cycle must not change this step's id.
    reads = plan.of(Read)
    known = {item for each in reads[: reads.index(read) + 1] for item in each.facts.get("items", ())}
    for delivery in plan.inputs.histories.get(read.cycle, CycleHistory()).deliveries.values():
        known.update(delivery.items)
    for item, row in plan.inputs.items.of_cycle(read.cycle).items():
        if item not in dropped and (row.cycle or item in known):
            fields = expected.setdefault(row.domain or ONE_DOMAIN, {"columns": {}, "stated": [], **in_files})
            fields["columns"][item] = row.column
            if row.cycle:
                fields["stated"].append(item)
    return expected
