"""The figures of a finished plan, as the views show them."""

from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from trendlink.flows.pipeline.plan import Plan, Step
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.study_file import Scale

# The kind of step whose part each view shows.
MADE_BY = {
    "item_statistics": "score",
    **dict.fromkeys(("calibrations", "item_parameters", "item_drift", "trend", "linking_errors"), "link"),
    "unit_influence": "link",
    "sensitivity": "compare",
    "estimates": "tabulate",
    "changes": "tabulate",
}
# Their columns that are in SDs of the reference cycle. A mean is shifted as well.
_IN_SDS = {
    "trend": ("mean", "sd", "change", "standard_error", "linking_error", "total_error"),
    "sensitivity": ("mean", "sd", "change", "linking_error"),
    "linking_errors": ("raw", "corrected", "standard_error"),
    "unit_influence": ("mean_shift", "sd_shift"),
}
_CYCLES = {"group": "cycle", "from_group": "from_cycle", "to_group": "to_cycle"}


def figure_tables(plan: Plan, store: Store) -> dict[str, pl.DataFrame]:
    for step_id in {step.id for step in plan.steps if step.kind in MADE_BY.values()}:
        store.check(str(step_id))
    study, pieces = plan.inputs.study, defaultdict(list)
    for analysis in study.analyses:
        for domain in plan.cycles:
            tables = {
                name: _in_points(
                    name, _part(store, plan.find(kind, analysis, domain), name), study.scale(domain)
                )
                for name, kind in MADE_BY.items()
            }
            tables["trend"] = _with_intervals(tables["trend"], tables["changes"], plan.references[domain])
            for name, table in _suppressed(tables, plan.references[domain]).items():
                pieces[name].append(labelled(table, plan, analysis, domain))
    return {name: pl.concat(own, how="vertical_relaxed").fill_nan(None) for name, own in pieces.items()}


def labelled(table: pl.DataFrame, plan: Plan, analysis: str, domain: str) -> pl.DataFrame:
    is_headline = analysis == next(iter(plan.inputs.study.analyses))
    return ordered(table, plan).with_columns(
        analysis=pl.lit(analysis), is_headline=pl.lit(is_headline), domain=pl.lit(domain)
    )


def ordered(table: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    order = {cycle.name: place for place, cycle in enumerate(plan.inputs.study.cycles, 1)}
    return table.with_columns(
        pl.col(name)
        .cast(pl.String)
        .replace_strict(order, default=None, return_dtype=pl.Int64)
        .alias(f"{name}_order")
        for name in _CYCLES.values()
        if name in table.columns
    )


def _part(store: Store, steps: Iterable[Step], name: str) -> pl.DataFrame:
    tables = [(step.cycle, store.load(str(step.id), name)) for step in steps]
    joined = pl.concat(table.with_columns(cycle=pl.lit(cycle)) if cycle else table for cycle, table in tables)
    return joined.rename(_CYCLES, strict=False)


def _in_points(name: str, table: pl.DataFrame, scale: Scale) -> pl.DataFrame:
    columns = _IN_SDS.get(name, ())
    return table.with_columns(
        pl.col(column) * scale.sd + (scale.mean if column == "mean" else 0) for column in columns
    )


def _with_intervals(trend: pl.DataFrame, changes: pl.DataFrame, reference: str) -> pl.DataFrame:
    """They come from `changes`, so that one quantity has one value."""
    means, test = changes.filter(grouping="all", statistic="mean"), ("degrees_of_freedom", "p_value")
    later = means.filter(from_cycle=reference).select(
        pl.col("to_cycle").alias("cycle"), "lower", "upper", *test
    )
    earlier = means.filter(to_cycle=reference).select(
        pl.col("from_cycle").alias("cycle"),
        (-pl.col("upper")).alias("lower"),
        (-pl.col("lower")).alias("upper"),
        *test,
    )
    trend = trend.drop("lower", "upper", *test, strict=False)
    return trend.join(
        pl.concat([later, earlier]), on="cycle", how="left", maintain_order="left"
    ).with_columns(
        change=pl.col("mean") - pl.col("mean").filter(pl.col("cycle") == reference).first(),
        is_reference=pl.col("cycle") == reference,
    )


def _suppressed(tables: dict[str, pl.DataFrame], reference: str) -> dict[str, pl.DataFrame]:
    """A cycle too small for `estimates` shows no mean or SD elsewhere, and none is compared with it."""
    whole = tables["estimates"].filter(pl.col("estimate").is_null(), grouping="all", statistic="mean")
    reasons = dict(whole.select("cycle", "reason").rows())
    if not reasons:
        return tables
    own = pl.col("cycle").replace_strict(reasons, default=None, return_dtype=pl.String)
    either = pl.coalesce(own, pl.lit(reasons.get(reference), pl.String))

    def hidden(table: pl.DataFrame) -> pl.DataFrame:
        figures = [name for name, kind in table.schema.items() if kind.is_numeric()]
        return table.with_columns(
            *(
                pl.when((own if name in ("n_persons", "mean", "sd") else either).is_null()).then(name)
                for name in figures
            ),
            reason=pl.coalesce(either, "reason"),
        )

    return tables | {name: hidden(tables[name]) for name in ("trend", "sensitivity")}
