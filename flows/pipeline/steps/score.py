"""Scores one domain of a cycle by the keys and the rules for missing answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import polars as pl

from trendlink.flows.ingest.coverage import require_forms_found, require_items_found
from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.read import Read
from trendlink.flows.warehouse import codec
from trendlink.schemas.items import ItemTable, Rules
from trendlink.schemas.spelling import natural
from trendlink.schemas.study import Cycle

if TYPE_CHECKING:
    from irt_core.data.sample import Sample

T = TypeVar("T")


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
    effort = 8
    checks_input = True
    without_inputs = ("rules",)

    content: Ref
    rules: Rules
    rules_hash: str  # made once for all jurisdictions
    labels: dict[str, dict[str, str]]  # the study's own, by role and value

    @classmethod
    def plan(cls, plan: Plan) -> None:
        table, reads = plan.inputs.items, plan.of(Read)
        if all(read.record for read in reads):
            _require_items_and_forms(plan, reads)
        for domain in table.domains:
            for read in reads:
                in_files, labels = (
                    read.facts.get("items", table.of_cycle(read.cycle)),
                    _stated_labels(read.layout),
                )
                rules = cache(partial(_hashed_rules, table, read.cycle, domain))
                for jurisdiction in read.jurisdictions:
                    dropped = plan.inputs.decisions.on_items("drop", read.cycle, jurisdiction)
                    kept, hashed = rules(tuple(item for item in in_files if item not in dropped))
                    if kept["items"]:
                        key = Key(None, domain, read.cycle, jurisdiction)
                        plan.add(
                            cls(
                                key=key,
                                content=read.content(jurisdiction),
                                rules=kept,
                                rules_hash=hashed,
                                labels=labels,
                            )
                        )

    @classmethod
    def inputs_after(cls, plan: Plan) -> Inputs:
        """Now a delivery can be compared with the last one: the other kinds that store data come earlier."""
        return plan.inputs.earlier.settled(plan) if plan.inputs.earlier else plan.inputs

    @property
    def settings(self) -> dict[str, Any]:
        public = {name: value for name, value in self.rules.items() if name not in ("items", "other_items")}
        return public | {"labels": self.labels, "jurisdiction": self.key.jurisdiction}

    @property
    def private_settings(self) -> Any:
        return self.rules_hash

    @property
    def sample(self) -> SampleRef:
        return SampleRef(self.ref("responses"), self.ref("design"))

    def of_items(self, described: Mapping[str, T]) -> dict[str, T]:
        """The entries for the items that anyone in the cycle was given."""
        return {item: described[item] for item in self.facts.get("items", ()) if item in described}

    def run(self, job: Job) -> StepOutput:
        from trendlink.flows.ingest.scoring import group_labels, items_read, score
        from trendlink.flows.ingest.stored import open_stored, read_opened

        # A batch has some jurisdictions of one cycle, and each one's domains in a row.
        connection = job.reused(open_stored, job.cycle_file(self.content))
        raw = job.reused(read_opened, connection, items_read(self.rules), self.key.jurisdiction)
        scored = score(raw, self.rules)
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
            "languages": None if scored.languages is None else scored.languages.to_frame(),
            # For the review.
            "answers": {"outcomes": scored.outcomes, "codes": scored.codes},
            "sorting": {"persons": sorting, "value_labels": scored.value_labels},
            "positions": scored.positions,
        }
        facts: dict[str, Any] = {"items": sample.responses.items, "n_cells": sample.responses.scores.size}
        if self.key.jurisdiction is not None:
            # One that is too small to be reported stays out of the calibration.
            counted = sample.responses.answered & (sample.design.weights > 0)
            facts["n_persons"] = int(counted.sum())
            if (
                schools := sample.design.primary_units() if scored.schools is None else scored.schools
            ) is not None:
                facts["n_schools"] = len(set(schools[counted].tolist()))
        return StepOutput(parts, facts)


class CycleScores(dict[str | None, Score]):
    """One domain of a cycle, by jurisdiction; under None in a study without any."""

    @cached_property
    def given(self) -> list[str]:
        """The items that anyone was given."""
        return list(dict.fromkeys(item for score in self.values() for item in score.facts.get("items", ())))

    def of_items(self, described: Mapping[str, T]) -> dict[str, T]:
        return {item: described[item] for item in self.given if item in described}


def jurisdictions(plan: Plan) -> list[str | None]:
    """Those of all cycles; None alone in a study without any."""
    names = {name for read in plan.of(Read) for name in read.jurisdictions}
    return sorted(names, key=lambda name: natural(name or ""))


def scores_by_domain(plan: Plan, jurisdiction: str | None = None) -> dict[str, dict[str, Score]]:
    """For each domain, a jurisdiction's steps in the cycles that have it, or may turn out to."""
    scores: dict[str, dict[str, Score]] = {}
    for step in plan.of(Score, jurisdiction=jurisdiction):
        if step.facts.get("items", True):
            scores.setdefault(str(step.key.domain), {})[step.cycle] = step
    return scores


def cycle_scores(plan: Plan) -> dict[str, dict[str, CycleScores]]:
    """The same for all jurisdictions, by domain and cycle."""
    scores: dict[str, dict[str, CycleScores]] = {}
    for step in plan.of(Score):
        if step.facts.get("items", True):
            of_cycle = scores.setdefault(str(step.key.domain), {}).setdefault(step.cycle, CycleScores())
            of_cycle[step.key.jurisdiction] = step
    return scores


def _hashed_rules(table: ItemTable, cycle: str, domain: str, items: tuple[str, ...]) -> tuple[Rules, str]:
    return (rules := table.rules(cycle, domain, items)), codec.digest(rules)


def _stated_labels(cycle: Cycle) -> dict[str, dict[str, str]]:
    return {
        role: labels for role, column in cycle.group_columns.items() if (labels := cycle.labels_of(column))
    }


def _require_items_and_forms(plan: Plan, reads: list[Read]) -> None:
    require_items_found(plan.inputs.items, [read.facts["items"] for read in reads])
    require_forms_found(plan.inputs.items, {read.cycle: read.facts.get("forms", ()) for read in reads})
