"""The update's own plan, carried out in a store that is thrown away: `check`, and the item review."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from trendlink.flows.pipeline.gate import (
    ReviewedFinding,
    Stopped,
    findings_table,
    lesser_lines,
    reviewed_findings,
)
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.publish import next_plan
from trendlink.flows.pipeline.run import Runner, carry_out
from trendlink.flows.pipeline.step import Key
from trendlink.flows.pipeline.steps import make_plan
from trendlink.flows.pipeline.steps.describe import Describe
from trendlink.flows.pipeline.steps.examine import Examine
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.score import jurisdictions
from trendlink.flows.pipeline.steps.screen import Screen
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.results import TABLES

if TYPE_CHECKING:
    from irt_core.review.summary import CycleSummary


@dataclass(frozen=True, eq=False)
class CheckResult:
    """Its tables are for the owner: nothing in them is suppressed."""

    refusal: Refusal | None  # what `update` would raise for the findings
    findings: pl.DataFrame  # as in the view
    cycles: pl.DataFrame  # one row for each domain and cycle
    links: pl.DataFrame  # one row for each domain and pair of cycles: their common items
    item_statistics: pl.DataFrame
    remarks: tuple[str, ...]  # the lesser findings and the notes on the files; they can give a key away
    plan: str  # what an update would compute

    @property
    def stops(self) -> bool:
        return self.refusal is not None

    def __str__(self) -> str:
        n_open = len(self.findings.filter(pl.col("decision").is_null(), severity="stop"))
        counts = {kind: len(self.findings.filter(severity=kind)) for kind in ("warning", "note")}
        lesser = " and ".join(f"{n} {kind}{'' if n == 1 else 's'}" for kind, n in counts.items())
        if n_open:
            subject = "1 finding stops" if n_open == 1 else f"{n_open} findings stop"
            return f"{subject} an update. The review also has {lesser}."
        return f"No finding stops an update. The review has {lesser}."


@dataclass(frozen=True, eq=False)
class ItemReview:
    """All of a study's review under one analysis, with the tables that give keys away."""

    study: str
    analysis: str
    findings: list[ReviewedFinding]
    summaries: Mapping[str, "CycleSummary"]  # by cycle
    # item_parameters, item_fit, item_curves and item_dif, with domain and cycle; absent if nothing was fitted
    fitted: Mapping[str, pl.DataFrame]
    labels: Mapping[str, str]  # the item table's column `label`, by item
    failure: str | None  # why a fit has no result


def check_study(study: Path, warehouse: Path, runner: Runner) -> CheckResult:
    """Bad input raises Refusal. A finding that would stop the update is part of the result."""
    stored, number, is_current = next_plan(study, warehouse)
    with _trial(stored, runner, gated=True) as (plan, refusal):
        if refusal is not None and not isinstance(refusal, Stopped):
            raise refusal
        findings, summaries = reviewed_findings(plan), _summaries(plan)
        cycles = _cycle_table(summaries)
    items = [
        domain.items.select(
            pl.lit(name).alias("domain"),
            *(pl.lit(text).alias(field) for field, text in _place(key).items()),
            pl.all(),
        )
        for key, summary in summaries.items()
        for name, domain in summary.domains.items()
    ]
    statistics = pl.concat(items).sort("domain", maintain_order=True)
    notes = [f"Note: {note}" for step in plan.steps for note in step.facts.get("notes", ())]
    return CheckResult(
        refusal,
        findings_table(findings),
        cycles,
        _shared_items(statistics),
        statistics.select(name for name in statistics.columns if name in TABLES["item_statistics"].columns),
        (*lesser_lines(findings), *notes),
        f"Nothing new: version {number} is current."
        if is_current
        else f"Plan for version {number + 1}:\n{stored}",
    )


def item_review(
    study: Path, warehouse: Path, runner: Runner, analysis: str | None, jurisdiction: str | None = None
) -> ItemReview:
    """It goes on past findings that stop an update, since it is needed to decide on them."""
    stored = next_plan(study, warehouse)[0]
    names = list(stored.inputs.study.analyses)
    if (analysis := analysis or names[0]) not in names:
        raise Refusal(Problem(rule=f'there is no analysis "{analysis}"', fix=f"Name one of {some(names)}."))
    with _trial(stored, runner, gated=False) as (plan, refusal):
        if refusal is not None and not all(step.record for step in plan.of(Screen) or plan.steps):
            raise refusal
        _require_jurisdiction(jurisdiction, jurisdictions(plan))
        pieces: dict[str, list[pl.DataFrame]] = {}
        for step in (
            *plan.of(LinkCycles, analysis=analysis),
            *plan.of(Examine, analysis=analysis, jurisdiction=jurisdiction),
        ):
            for name in ("item_parameters", *Examine.tables):
                if step.record and name in step.record.digests:
                    rows = plan.store.load(str(step.id), name)
                    cycle = pl.lit(step.key.cycle) if step.key.cycle else pl.col("group")
                    pieces.setdefault(name, []).append(
                        rows.with_columns(domain=pl.lit(step.key.domain), cycle=cycle)
                    )
        return ItemReview(
            ", ".join(filter(None, [plan.inputs.study.name, jurisdiction])),
            analysis,
            [each for each in reviewed_findings(plan) if each.finding.jurisdiction in (None, jurisdiction)],
            {
                str(key.cycle): each
                for key, each in _summaries(plan).items()
                if key.jurisdiction == jurisdiction
            },
            {name: pl.concat(tables, how="diagonal_relaxed") for name, tables in pieces.items()},
            {row.item: row.notes["label"] for row in plan.inputs.items.rows if "label" in row.notes},
            str(refusal) if refusal else None,
        )


@contextmanager
def _trial(stored: Plan, runner: Runner, gated: bool) -> Iterator[tuple[Plan, Refusal | None]]:
    """The plan as far as it gets, and what ended it early."""
    with stored.store.overlay() as store:
        try:
            plan, refusal = carry_out(stored.inputs, store, runner, gated=gated)[0], None
        except Refusal as error:
            plan, refusal = make_plan(stored.inputs, store), error
        yield plan, refusal


def _require_jurisdiction(name: str | None, known: list[str | None]) -> None:
    if name not in known:
        rule = (
            "the item review is of one jurisdiction" if name is None else f'there is no jurisdiction "{name}"'
        )
        fix = (
            f"Name one of {some(filter(None, known), 30)} with --jurisdiction."
            if any(known)
            else "Leave it out."
        )
        raise Refusal(Problem(rule=rule, fix=fix))


def _place(key: Key) -> dict[str, str]:
    return {field: text for field in ("jurisdiction", "cycle") if (text := getattr(key, field))}


def _summaries(plan: Plan) -> dict[Key, "CycleSummary"]:
    return {step.key: plan.store.load(str(step.id), "summary") for step in plan.of(Describe)}


def _cycle_table(summaries: Mapping[Key, "CycleSummary"]) -> pl.DataFrame:
    rows = []
    for key, summary in summaries.items():
        values = summary.composition.drop_nulls("value").group_by("grouping", maintain_order=True)
        groups = "; ".join(f"{grouping}: {some(rows['value'], 4)}" for (grouping,), rows in values)
        for name, domain in summary.domains.items():
            row = {
                "domain": name,
                **_place(key),
                "n_persons": domain.n_persons,
                "n_without_response": summary.n_persons - domain.n_persons,
                "n_absent": summary.n_absent,
                "n_items": len(domain.items),
                "fewest_per_item": domain.items["n_persons"].min(),
                "sampling": summary.sampling,
                "groups": groups,
            }
            rows.append(row)
    return pl.DataFrame(rows).sort("domain", maintain_order=True)


def _shared_items(statistics: pl.DataFrame) -> pl.DataFrame:
    answered = (
        statistics.filter(pl.col("n_persons") > 0)
        .group_by("domain", "cycle", maintain_order=True)
        .agg(pl.col("item").unique())
    )
    rows = [
        (domain, cycle, later, len(set(items) & set(later_items)))
        for (domain, cycle, items), (other, later, later_items) in combinations(answered.rows(), 2)
        if domain == other
    ]
    schema = dict.fromkeys(("domain", "from_cycle", "to_cycle"), pl.String)
    return pl.DataFrame(rows, pl.Schema({**schema, "n_items": pl.Int64}), orient="row")
