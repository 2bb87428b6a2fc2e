"""The tables that say what a version was made from. None of them gives an answer key away."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

import polars as pl

from trendlink.flows.pipeline.gate import findings_table, reviewed_findings
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.scales import ReportedScale, reported_scales
from trendlink.flows.pipeline.step import Step
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.review import Review
from trendlink.flows.pipeline.steps.score import Score
from trendlink.flows.pipeline.tables import labelled, ordered
from trendlink.schemas.decisions import Decision
from trendlink.schemas.published import ALL


def provenance_tables(plan: Plan) -> dict[str, pl.DataFrame]:
    study = plan.inputs.study
    analyses = [
        {
            "analysis": name,
            "is_headline": place == 1,
            "analysis_order": place,
            "summary": analysis.describe(_models(plan, name)),
            "settings": as_json(analysis.settings()),
        }
        for place, (name, analysis) in enumerate(study.analyses.items(), 1)
    ]
    settings = [
        {"subject": subject, "setting": setting, "value": as_json(value)}
        for subject, values in _settings(plan)
        for setting, value in values.items()
        if value is not None
    ]
    scales = _distinct_scales(plan)
    lineage = [
        labelled(
            _frame([_traced(step, plan) for step in _behind(plan, scale)]),
            plan,
            scale.key._replace(jurisdiction=None),
        )
        for scale in scales
    ]
    of_headline = {
        scale.name: _scale(scale) for scale in scales if scale.key.analysis == scales[0].key.analysis
    }
    return {
        "scales": _frame([{"domain": name} | scale for name, scale in of_headline.items()]),
        "analyses": _frame(analyses),
        "settings": _frame(settings),
        "inputs": ordered(_frame(list(_files(plan))), plan),
        "findings": ordered(findings_table(reviewed_findings(plan)), plan),
        "decisions": pl.DataFrame(
            [row.model_dump() for row in plan.inputs.decisions.rows],
            dict.fromkeys(Decision.model_fields, pl.String),
        ),
        "lineage": pl.concat(lineage, how="vertical_relaxed"),
    }


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_columns(made: dict[str, Any]) -> dict[str, Any]:
    """When and how a step was made."""
    return made | {
        "computed_at": datetime.fromisoformat(made["computed_at"]),
        "libraries": as_json(made["libraries"]),
    }


def _distinct_scales(plan: Plan) -> list[ReportedScale]:
    """Each scale of each analysis once, with the cycles of all its jurisdictions."""
    scales: dict[tuple[str | None, str], ReportedScale] = {}
    for scale in reported_scales(plan):
        first = scales.get((scale.key.analysis, scale.name), scale)
        scales[scale.key.analysis, scale.name] = replace(first, cycles=first.cycles | scale.cycles)
    return list(scales.values())


def _frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None)


def _scale(scale: ReportedScale) -> dict[str, Any]:
    return {
        "reference": scale.reference,
        "mean": scale.mean,
        "sd": scale.sd,
        "levels": list(scale.levels),
        "kind": "composite" if scale.weights else "subscale" if scale.parent else "domain",
        "parent": scale.parent,
        "classification": scale.classification,
        "weights": as_json(scale.weights) if scale.weights else None,
    }


def _models(plan: Plan, analysis: str) -> set[str]:
    """The models that the items of an analysis really have."""
    tables = (
        plan.store.load(str(link.id), "item_parameters") for link in plan.of(LinkCycles, analysis=analysis)
    )
    return {model for table in tables for model in table["model"]}


def _settings(plan: Plan) -> Iterator[tuple[str, dict[str, Any]]]:
    study, table = plan.inputs.study, plan.inputs.items
    rules = {
        f"{use}.{kind}": rule
        for use, treatments in study.missing.items()
        for kind, rule in treatments.model_dump().items()
    }
    rules |= study.model_dump(include={"blank", "derive_not_reached"}, exclude_defaults=True)
    orders = {"cycles": study.cycle_names, "headline": next(iter(study.analyses))}
    yield "study", {"name": study.name, **orders, "same_persons": study.same_persons} | rules
    for decision in plan.inputs.decisions.rows:
        yield f"decision to {decision.subject}", {"reason": decision.reason}
    for name, average in study.averages.items():
        yield f"average {name}", asdict(average)
    yield "population", study.population.settings()
    for name, declared in study.answers.items():
        yield f"answer {name}", declared.model_dump(mode="json")
    for cycle in study.cycles:
        # Unset keys of later releases are left out, so that an upgrade does not show as a change.
        unset = {
            key
            for key in ("form", "positions", "rename", "labels", "catalog", "background")
            if not getattr(cycle, key)
        }
        layout = cycle.model_dump(mode="json", exclude={"name", "folder", "files", "students", *unset})
        ties = {
            "published_values": study.published_values.get(cycle.name),
            "equivalent_to": study.bridges.get(cycle.name),
        }
        yield f"cycle {cycle.name}", layout | ties
    for scale in _distinct_scales(plan):
        if scale.key.analysis == orders["headline"]:
            # Naming the reference takes a scale off its bank, which no other setting would show.
            links = plan.of(LinkCycles, analysis=scale.key.analysis, domain=scale.name)
            origin = "bank" if any(link.definition.on_bank for link in links) else None
            yield f"scale {scale.name}", _scale(scale) | {"kind": None, "origin": origin}  # `kind` is implied
    for name, analysis in study.analyses.items():
        yield f"analysis {name}", analysis.settings()
    for row in {row.row: row for cycle in study.cycles for row in table.rows_of(cycle.name)}.values():
        subject = f"item {row.item}" + (f" in {row.cycle}" if row.cycle else "")
        subject += f" on form {' '.join(row.forms)}" if row.forms else ""
        # With the subject in the hash, items that have the same key do not show it.
        scoring = plan.store.keyed([subject, row.scores, row.missing])[:16]
        described = row.model_dump(include={"column", "domain", "testlet", "model", "max_score"})
        described |= row.model_dump(include={"character", "options", "block", "position"}, exclude_none=True)
        yield subject, described | {"scoring": scoring}


def _files(plan: Plan) -> Iterator[dict[str, Any]]:
    study = plan.inputs.study
    listed: list[tuple[str, str | None, str]] = [("study", None, study.file.name)]
    listed += [(role, None, name) for role, name in study.tables]
    for cycle in study.cycles:
        listed += [("responses", cycle.name, name) for name in cycle.files]
        listed += [("students", cycle.name, name) for name in cycle.students]
        listed += [("catalog", cycle.name, cycle.catalog)] if cycle.catalog else []
    for role, name_of_cycle, name in listed:
        file = plan.inputs.files[name]
        yield {"role": role, "cycle": name_of_cycle, "file": name, "hash": file.hash, "n_bytes": file.n_bytes}


def _behind(plan: Plan, scale: ReportedScale) -> list[Step]:
    """The steps behind a scale, in its cycles. A composite's domains list their own."""
    steps = [
        step
        for step in plan.steps
        if step.key.analysis in (None, scale.key.analysis) and step.key.cycle in (None, *scale.cycles)
    ]
    of_scale = {step.kind for step in steps if step.key.domain == scale.name}
    return [
        step
        for step in steps
        if step.key.domain in (None, scale.name)
        or (step.key.domain == scale.parent and step.kind not in of_scale)
    ]


def _traced(step: Step, plan: Plan) -> dict[str, Any]:
    assert step.record is not None
    study = plan.inputs.study
    files = [study.items] if isinstance(step, Score) else list(step.files)
    if isinstance(step, Review) and study.decisions:
        files.append(study.decisions)
    return {
        "step": step.kind,
        "cycle": step.key.cycle,
        "jurisdiction": step.key.jurisdiction or ALL,
        "method_version": step.version,
        "step_id": step.id,
        "input_ids": list(step.parents),
        "files": files,
        "file_hashes": [plan.inputs.files[name].hash for name in files],
        "settings": as_json(step.settings),
    } | as_columns(step.record.made)
