"""The figures of a finished plan, as the views show them."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from trendlink.flows.pipeline.derived import international, with_derived
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.scales import reported_scales
from trendlink.flows.pipeline.step import Job, Key, Step
from trendlink.flows.pipeline.steps.link import LinkCycles
from trendlink.flows.pipeline.steps.pool import PoolJurisdictions
from trendlink.flows.pipeline.steps.score import Score
from trendlink.flows.warehouse.disclosure import suppress_small
from trendlink.schemas.published import ALL
from trendlink.schemas.results import TABLES
from trendlink.schemas.study_file import Scale

# irt_core calls a cycle a group where its names follow irtlink's.
_CYCLES = {"group": "cycle", "from_group": "from_cycle", "to_group": "to_cycle"}


def figure_tables(plan: Plan) -> dict[str, pl.DataFrame]:
    """The tables that the plan's steps publish, with the rows of all analyses, domains and jurisdictions."""
    pieces, by_scope = defaultdict(list), _tables_by_scope(plan)
    scales = {(scale.key.analysis, scale.name): scale for scale in reported_scales(plan)}
    points = {link.key: link.scale for link in plan.of(LinkCycles)}
    for key, tables in by_scope.items():
        if scale := points.get(key._replace(jurisdiction=None)):
            for pool in plan.of(PoolJurisdictions, **key._asdict()):
                scale, tables = _anchored(scale, pool), international(tables)
            tables = {name: _in_points(name, rows, scale) for name, rows in tables.items()}
        if "estimates" in tables:
            reported = scales[key.analysis, str(key.domain)]
            samples = by_scope[key._replace(domain=reported.domains[0])]["trend"]
            tables = with_derived(tables, reported.reference, samples)
        for name, rows in tables.items():
            pieces[name].append(labelled(rows, plan, key))
    tables = {name: pl.concat(rows, how="diagonal_relaxed").fill_nan(None) for name, rows in pieces.items()}
    tables |= {
        name: _with_group_labels(tables[name], plan) for name in ("estimates", "changes") if name in tables
    }
    return suppress_small(tables, plan.inputs.study.population.min_persons)


def _tables_by_scope(plan: Plan) -> dict[Key, dict[str, pl.DataFrame]]:
    """By analysis, domain and jurisdiction. A shared step's rows are repeated for each analysis."""
    analyses, job = list(plan.inputs.study.analyses), Job(plan.store, 1)
    pieces: dict[Key, dict[str, list[pl.DataFrame]]] = {}
    for step in plan.steps:
        for name, jurisdiction, rows in _published(step, job):
            for_each = step.key.analysis is None and "analysis" in TABLES[name].columns
            for analysis in analyses if for_each else [step.key.analysis]:
                of_scope = pieces.setdefault(Key(analysis, step.key.domain, None, jurisdiction), {})
                of_scope[name] = [*([] if step.replaces_tables else of_scope.get(name, [])), rows]
    return {
        key: {name: pl.concat(rows, how="diagonal_relaxed") for name, rows in pieces[key].items()}
        for key in sorted(pieces, key=lambda key: [None, *analyses].index(key.analysis))
    }


def _published(step: Step, job: Job) -> Iterator[tuple[str, str | None, pl.DataFrame]]:
    """Each of a step's tables, cut by jurisdiction."""
    names = (name for name in step.tables if step.record and name in step.record.digests)
    tables = {name: job.load(step.ref(name)).rename(_CYCLES, strict=False) for name in names}
    # A jurisdiction with one cycle has no changes, and still needs their table.
    named = [rows["jurisdiction"] for rows in tables.values() if "jurisdiction" in rows.columns]
    for name, rows in tables.items():
        if step.key.cycle is not None:
            rows = rows.with_columns(cycle=pl.lit(step.key.cycle))
        if "jurisdiction" not in rows.columns:
            yield name, step.key.jurisdiction, rows
            continue
        parts = rows.partition_by("jurisdiction", as_dict=True, include_key=False)
        for each in pl.concat(named).unique(maintain_order=True):
            yield name, None if each == ALL else each, parts.get((each,), rows.drop("jurisdiction").clear())


def _anchored(scale: Scale, pool: PoolJurisdictions) -> Scale:
    """The constants that turn the units of the international link into points."""
    shift, stretch = pool.rescaling
    return scale.model_copy(update={"mean": scale.mean + scale.sd * shift, "sd": scale.sd * stretch})


def labelled(table: pl.DataFrame, plan: Plan, key: Key) -> pl.DataFrame:
    """Add the cycles' order, and the parts of the key that are given and that the rows do not name."""
    table, (analysis, domain, _, jurisdiction) = ordered(table, plan), key
    if "jurisdiction" not in table.columns:
        table = table.with_columns(jurisdiction=pl.lit(jurisdiction or ALL))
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
    scores = {
        (step.cycle, step.key.jurisdiction or ALL): step for step in plan.of(Score) if step.facts.get("items")
    }
    labels = pl.concat(
        plan.store.load(str(step.id), "group_labels").with_columns(
            cycle=pl.lit(cycle), jurisdiction=pl.lit(name)
        )
        for (cycle, name), step in scores.items()
    )
    of_any = labels.unique(["cycle", "grouping", "group_value"], keep="first", maintain_order=True)
    of_averages = (of_any.with_columns(jurisdiction=pl.lit(name)) for name in plan.inputs.study.averages)
    labels, keys = pl.concat([labels, *of_averages]), ["jurisdiction", "grouping", "group_value"]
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
