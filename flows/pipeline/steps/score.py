"""Scores one domain of a cycle by the keys and the rules for missing answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from trendlink.flows.ingest.coverage import require_forms_found, require_items_found
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.read import Read
from trendlink.schemas.items import Rules
from trendlink.schemas.study import Cycle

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
    version = 2
    follows = (Read,)
    checks_input = True

    read_id: Ref
    rules: Rules
    labels: dict[str, dict[str, str]]  # the study's own, by role and value

    @classmethod
    def plan(cls, plan: Plan) -> None:
        table, reads = plan.inputs.items, plan.of(Read)
        if all(read.record for read in reads):
            _require_items_and_forms(plan, reads)
        for domain in table.domains:
            for read in reads:
                dropped = plan.inputs.decisions.on_items("drop", read.cycle)
                in_files = read.facts.get("items", table.of_cycle(read.cycle))
                rules = table.rules(read.cycle, domain, [item for item in in_files if item not in dropped])
                if rules["items"]:
                    key, labels = Key(None, domain, read.cycle), _stated_labels(read.layout)
                    plan.add(cls(key=key, read_id=read.ref("id"), rules=rules, labels=labels))

    @property
    def settings(self) -> dict[str, Any]:
        public = {name: value for name, value in self.rules.items() if name not in ("items", "other_items")}
        return public | {"labels": self.labels}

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
        from trendlink.flows.ingest.scoring import group_labels, score_cycle

        scored = score_cycle(job.store.cycle_file(job.load(self.read_id)), self.rules)
        sample = scored.sample
        if not sample.responses.items:
            return StepOutput({}, {"items": []})
        columns = {"form": scored.forms, "senate": scored.strata}
        sorting = pl.DataFrame({name: column for name, column in columns.items() if column is not None})
        parts = {
            "responses": {"responses": sample.responses, "scoring": sample.scoring, "senate": sample.senate},
            "design": sample.design,
            "persons": scored.persons(),
            "groups": scored.groups,
            "group_labels": group_labels(scored, self.labels),
            "quantiles": {name: tuple(grouping) for name, grouping in scored.quantiles.items()},
            "covariates": scored.covariates,
            "schools": scored.schools,
            # For the review.
            "answers": {"outcomes": scored.outcomes, "codes": scored.codes},
            "sorting": {"persons": sorting, "value_labels": scored.value_labels},
            "positions": scored.positions,
        }
        return StepOutput(parts, {"items": sample.responses.items, "n_cells": sample.responses.scores.size})


def scores_by_domain(plan: Plan) -> dict[str, dict[str, Score]]:
    """For each domain, the steps of the cycles that have it, or may turn out to."""
    scores: dict[str, dict[str, Score]] = {}
    for step in plan.of(Score):
        if step.facts.get("items", True):
            scores.setdefault(str(step.key.domain), {})[step.cycle] = step
    return scores


def _stated_labels(cycle: Cycle) -> dict[str, dict[str, str]]:
    return {
        role: labels for role, column in cycle.group_columns.items() if (labels := cycle.labels_of(column))
    }


def _require_items_and_forms(plan: Plan, reads: list[Read]) -> None:
    require_items_found(plan.inputs.items, [read.facts["items"] for read in reads])
    require_forms_found(plan.inputs.items, {read.cycle: read.facts.get("forms", ()) for read in reads})
