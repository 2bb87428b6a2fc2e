"""Scores one domain of a cycle by the keys and the rules for missing answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.read import Read
from trendlink.schemas.items import Rules

if TYPE_CHECKING:
    from irt_core.data.sample import Sample


class SampleRef(NamedTuple):
    responses: Ref
    design: Ref

    def load(self, job: Job) -> "Sample":
        from irt_core.data.sample import Sample

        return Sample(design=job.load(self.design), **job.load(self.responses))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Score(Step):
    kind = "score"
    version = 1
    follows = (Read,)
    tables = ("item_statistics",)
    checks_input = True

    read_id: Ref
    rules: Rules

    @classmethod
    def plan(cls, plan: Plan) -> None:
        table, reads = plan.inputs.items, plan.of(Read)
        if all(read.record for read in reads):
            _require_items(plan, [read.facts["items"] for read in reads])
        for domain in table.domains:
            for read in reads:
                rules = table.rules(read.cycle, domain)
                in_files = set(read.facts["items"] if read.record else rules["items"])
                rules["items"] = {item: rule for item, rule in rules["items"].items() if item in in_files}
                if rules["items"]:
                    plan.add(cls(key=Key(None, domain, read.cycle), read_id=read.ref("id"), rules=rules))

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.rules.items() if name != "items"}

    @property
    def private_settings(self) -> Any:
        return self.rules

    @property
    def sample(self) -> SampleRef:
        return SampleRef(self.ref("responses"), self.ref("design"))

    def of_items(self, described: Mapping[str, str]) -> dict[str, str]:
        """The entries for the items that anyone in the cycle was given."""
        return {item: described[item] for item in self.facts.get("items", ()) if item in described}

    def run(self, job: Job) -> StepOutput:
        from trendlink.flows.checks import item_statistics
        from trendlink.flows.ingest.scoring import score_cycle

        scored = score_cycle(job.store.cycle_file(job.load(self.read_id)), self.rules)
        sample = scored.sample
        if not sample.responses.items:
            return StepOutput({}, {"items": []})
        parts = {
            "responses": {"responses": sample.responses, "scoring": sample.scoring, "senate": sample.senate},
            "design": sample.design,
            "persons": scored.persons(),
            "groups": scored.groups,
            "covariates": scored.covariates,
            "schools": scored.schools,
            "item_statistics": item_statistics(scored),
        }
        return StepOutput(parts, {"items": sample.responses.items, "n_cells": sample.responses.scores.size})


def scores_by_domain(plan: Plan) -> dict[str, dict[str, Score]]:
    """For each domain, the steps of the cycles that have it, or may turn out to."""
    scores: dict[str, dict[str, Score]] = {}
    for step in plan.of(Score):
        if step.facts.get("items", True):
            scores.setdefault(str(step.key.domain), {})[step.cycle] = step
    return scores


def _require_items(plan: Plan, items_by_cycle: list[list[str]]) -> None:
    in_files = {item for items in items_by_cycle for item in items}
    if any(row.cycle is None and row.item not in in_files for row in plan.inputs.items.rows):
        from trendlink.flows.ingest.scoring import require_items_found

        require_items_found(plan.inputs.items, items_by_cycle)
