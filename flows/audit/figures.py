"""Which figures differ between two versions."""

from typing import Any

import polars as pl

from trendlink.flows.warehouse.results import Results
from trendlink.schemas.published import FIGURE
from trendlink.schemas.results import TABLES

PLACE = ("view", "analysis", "domain", "jurisdiction", "from_cycle", "cycle", *FIGURE, "figure")


def published_figures(results: Results) -> pl.DataFrame:
    """Each number that a release freezes: PLACE, value, and unit (the scale's SD, or 1 for a share)."""
    tables = []
    for view, description in TABLES.items():
        keys, figures = (
            description.unique[1:],
            [name for name, column in description.columns.items() if column.frozen],
        )
        if not figures:
            continue
        table = results.view(view).select(*keys, *figures).with_row_index("row")
        table = table.unpivot(figures, index=["row", *keys], variable_name="figure")
        table = table.sort("row", maintain_order=True).rename({"to_cycle": "cycle"}, strict=False)
        tables.append(table.with_columns(view=pl.lit(view)))
    sds = dict(results.view("scales").select("domain", "sd").rows())
    is_share = pl.col("statistic").str.starts_with("share_")
    unit = (
        pl.when(is_share).then(1.0).otherwise(pl.col("domain").replace_strict(sds, return_dtype=pl.Float64))
    )
    return pl.concat(tables, how="diagonal").select(*PLACE, "value", unit=unit)


def moved(before: pl.DataFrame, after: pl.DataFrame, tolerance: float) -> pl.DataFrame:
    """The figures of `before` that move by more than `tolerance` units, vanish, or are no longer NULL."""
    both = before.rename({"value": "before"}).join(
        after.select(*PLACE, after="value"), on=PLACE, how="left", nulls_equal=True, maintain_order="left"
    )
    difference = pl.col("after") - pl.col("before")
    differs = (difference.abs() > tolerance * pl.col("unit")).fill_null(
        pl.col("before").ne_missing(pl.col("after"))
    )
    return both.filter(differs).select(*PLACE, "before", "after", difference=difference)


def counts_by_view(figures: pl.DataFrame) -> str:
    return ", ".join(
        f"{n:,} in {view}" for view, n in figures.group_by("view", maintain_order=True).len().rows()
    )


def described(row: dict[str, Any]) -> str:
    """A row of `moved` in words."""
    cycles = " to ".join(filter(None, [row["from_cycle"], row["cycle"]]))
    group = "" if row["grouping"] in (None, "all") else f"{row['grouping']} {row['group_value']}"
    group = group and group + (f" less {row['versus']}" if row["versus"] else "")
    scope = [row["analysis"], row["domain"], row["jurisdiction"] != "all" and row["jurisdiction"]]
    place = filter(None, [*scope, cycles, group, row["statistic"], row["figure"]])
    before, after = ("NULL" if row[key] is None else f"{row[key]:.4f}" for key in ("before", "after"))
    return f"{row['view']}: {', '.join(place)}: {before} -> {after}"
