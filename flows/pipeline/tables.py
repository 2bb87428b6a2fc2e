"""The figures of a finished plan, as the views show them."""

from collections import defaultdict

import polars as pl

from trendlink.flows.pipeline.derived import with_derived
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.scales import reported_scales
from trendlink.flows.pipeline.steps.link import Link
from trendlink.flows.pipeline.steps.score import Score
from trendlink.flows.warehouse.disclosure import suppress_small
from trendlink.schemas.results import TABLES
from trendlink.schemas.study_file import Scale

# irt_core calls a cycle a group where its names follow irtlink's.
_CYCLES = {"group": "cycle", "from_group": "from_cycle", "to_group": "to_cycle"}


def figure_tables(plan: Plan) -> dict[str, pl.DataFrame]:
    """The tables that the plan's steps publish, with the rows of all analyses and domains."""
    pieces, by_scope = defaultdict(list), _tables_by_scope(plan)
    scales = {(scale.key.analysis, scale.name): scale for scale in reported_scales(plan)}
    points = {link.key.domain: link.scale for link in plan.of(Link)}
    for (analysis, domain), tables in by_scope.items():
        if domain in points:
            tables = {name: _in_points(name, rows, points[domain]) for name, rows in tables.items()}
        if scale := scales.get((analysis, str(domain))):
            samples = by_scope[analysis, scale.domains[0]]["trend"]
            tables = with_derived(tables, scale.reference, samples)
        for name, rows in tables.items():
            pieces[name].append(labelled(rows, plan, analysis, domain))
    tables = {name: pl.concat(rows, how="diagonal_relaxed").fill_nan(None) for name, rows in pieces.items()}
    tables |= {
        name: _with_group_labels(tables[name], plan) for name in ("estimates", "changes") if name in tables
    }
    return suppress_small(tables, plan.inputs.study.population.min_persons)


def _tables_by_scope(plan: Plan) -> dict[tuple[str | None, str | None], dict[str, pl.DataFrame]]:
    """By analysis and domain. A table with the column `analysis` repeats a shared step's rows for each."""
    analyses = list(plan.inputs.study.analyses)
    pieces: dict[tuple[str | None, str | None], dict[str, list[pl.DataFrame]]] = {}
    for step in plan.steps:
        stored = plan.store.check(str(step.id)).digests if step.tables else {}
        for name in (name for name in step.tables if name in stored):
            rows = plan.store.load(str(step.id), name).rename(_CYCLES, strict=False)
            if step.key.cycle is not None:
                rows = rows.with_columns(cycle=pl.lit(step.key.cycle))
            for_each = step.key.analysis is None and "analysis" in TABLES[name].columns
            for analysis in analyses if for_each else [step.key.analysis]:
                of_scope = pieces.setdefault((analysis, step.key.domain), {})
                of_scope[name] = [*([] if step.replaces_tables else of_scope.get(name, [])), rows]
    return {
        scope: {name: pl.concat(rows, how="diagonal_relaxed") for name, rows in pieces[scope].items()}
        for scope in sorted(pieces, key=lambda scope: [None, *analyses].index(scope[0]))
    }


def labelled(table: pl.DataFrame, plan: Plan, analysis: str | None, domain: str | None) -> pl.DataFrame:
    """Add the cycles' order, and the analysis and domain where they are given and the rows name none."""
    table = ordered(table, plan)
    if analysis is not None:
        is_headline = analysis == next(iter(plan.inputs.study.analyses))
        table = table.with_columns(analysis=pl.lit(analysis), is_headline=pl.lit(is_headline))
    return table if domain is None or "domain" in table.columns else table.with_columns(domain=pl.lit(domain))


def ordered(table: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    order = {name: place for place, name in enumerate(plan.inputs.study.cycle_names, 1)}
    return table.with_columns(
        pl.col(name)
        .cast(pl.String)
        .replace_strict(order, default=None, return_dtype=pl.Int64)
        .alias(f"{name}_order")
        for name in _CYCLES.values()
        if name in table.columns
    )


def _with_group_labels(table: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """Add each group's label in its cycle; for a change, in the later cycle or else the earlier."""
    scores = {step.cycle: step for step in plan.of(Score) if step.facts.get("items")}
    labels = pl.concat(
        plan.store.load(str(step.id), "group_labels").with_columns(cycle=pl.lit(cycle))
        for cycle, step in scores.items()
    )
    keys = ["grouping", "group_value"]
    by_cycle = [
        table.join(
            labels, how="left", left_on=[cycle, *keys], right_on=["cycle", *keys], maintain_order="left"
        )
        for cycle in ("cycle", "to_cycle", "from_cycle")
        if cycle in table.columns
    ]
    return table.with_columns(group_label=pl.coalesce(rows["group_label"] for rows in by_cycle))


def _in_points(name: str, table: pl.DataFrame, scale: Scale) -> pl.DataFrame:
    return table.with_columns(
        pl.col(key) * scale.sd + (scale.mean if column.on_scale == "location" else 0)
        for key, column in TABLES[name].columns.items()
        if column.on_scale and key in table.columns
    )
