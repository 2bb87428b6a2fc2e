"""Averages and comparisons of the jurisdictions' reported figures, which may be suppressed or published."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from irt_core.jurisdictions.comparisons import comparisons
from irt_core.jurisdictions.trends import JurisdictionTrends
from irt_core.options.jurisdictions import Average
from irt_core.reporting.nulls import NullCode
from irt_core.trend.result import trend_changes
from irt_core.uncertainty import satterthwaite, total_errors

_WHOLE = {"grouping": pl.lit("all"), "group_value": pl.lit("all"), "versus": pl.lit(None, pl.String)}
Figures = Mapping[tuple[str, str, str], dict[str, Any]]  # by jurisdiction, cycle and statistic


class Contrasts(NamedTuple):
    """The first three have the averages' rows, and are None without any."""

    estimates: pl.DataFrame | None
    changes: pl.DataFrame | None
    trend: pl.DataFrame | None  # only the number of persons and the sampling method
    comparisons: pl.DataFrame


def reported_contrasts(
    trends: JurisdictionTrends, figures: pl.DataFrame, averages: Mapping[str, Average]
) -> Contrasts:
    """`figures` has the jurisdictions' rows of `estimates` for the mean and SD, in the units of `trends`.

    A figure that is missing or has no standard error is in no comparison, and its cycle in no average.
    """
    rows = figures.drop_nulls(["estimate", "standard_error"]).fill_nan(None).drop_nulls("estimate")
    rows = rows.with_columns(pl.col("degrees_of_freedom").fill_null(np.inf))
    by_place = {(row["jurisdiction"], row["cycle"], row["statistic"]): row for row in rows.rows(named=True)}
    shown = {
        cell: k for k, cell in enumerate(trends.cells) if {(*cell, "mean"), (*cell, "sd")} <= by_place.keys()
    }
    estimates = trends.estimates.copy()
    for cell, k in shown.items():
        estimates[2 * k : 2 * k + 2] = [
            by_place[*cell, statistic]["estimate"] for statistic in ("mean", "sd")
        ]
    trends = replace(trends, estimates=estimates)
    weights = {
        name: {
            cycle: shares
            for cycle, shares in trends.average_weights(name, average, ()).items()
            if all((member, cycle) in shown for member in shares)
        }
        for name, average in averages.items()
    }
    weights = {name: cycles for name, cycles in weights.items() if cycles}
    sizes = {cell: int(trends.n_persons[k]) for cell, k in shown.items()}
    sizes |= {
        (name, cycle): sum(sizes[member, cycle] for member in shares)
        for name, cycles in weights.items()
        for cycle, shares in cycles.items()
    }
    columns = ("estimate", "standard_error", "degrees_of_freedom")
    means: dict[Any, Any] = {
        cell: tuple(by_place[*cell, "mean"][column] for column in columns) for cell in shown
    }
    compared = _with_sizes(comparisons(trends, weights, means), sizes)
    tables = [_average(trends, by_place, name, cycles, sizes) for name, cycles in weights.items()]
    if not tables:
        return Contrasts(None, None, None, compared)
    of_averages, changes, trend = (
        pl.concat(each, how="diagonal_relaxed") for each in zip(*tables, strict=True)
    )
    return Contrasts(of_averages, changes, trend, compared)


def _average(
    trends: JurisdictionTrends,
    figures: Figures,
    name: str,
    weights: Mapping[str, Mapping[str, float]],
    sizes: Mapping[tuple[str, str], int],
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The jurisdictions are independent samples, so within a cycle their variances add up."""
    rows = []
    for cycle, shares in weights.items():
        for statistic in ("mean", "sd"):
            members = [(share, figures[member, cycle, statistic]) for member, share in shares.items()]
            parts = [
                (np.array((share * row["standard_error"]) ** 2), row["degrees_of_freedom"])
                for share, row in members
            ]
            variance, estimate = (
                sum(part for part, _ in parts),
                sum(share * row["estimate"] for share, row in members),
            )
            errors = total_errors(np.array(variance), 0.0, 0.0, 1.0, satterthwaite(variance, *parts))
            numbers = estimate, errors.standard_error, errors.degrees_of_freedom, *errors.interval(estimate)
            rows.append((cycle, statistic, sizes[name, cycle], *map(float, numbers)))
    columns = [
        "cycle",
        "statistic",
        "n_persons",
        "estimate",
        "standard_error",
        "degrees_of_freedom",
        "lower",
        "upper",
    ]
    blank = pl.lit(None, pl.String)
    estimates = pl.DataFrame(rows, columns, orient="row").with_columns(
        **_WHOLE, p_value=pl.lit(None, pl.Float64), reason=blank, reason_code=blank
    )
    (moments, of_trend), n_persons = (
        trends.combination(weights),
        {cycle: sizes[name, cycle] for cycle in weights},
    )
    changes = trend_changes(list(weights), moments, of_trend).rename(
        {"from_group": "from_cycle", "to_group": "to_cycle", "change": "estimate"}
    )
    changes = changes.with_columns(
        **_WHOLE,
        n_persons=pl.col("to_cycle").replace_strict(n_persons, return_dtype=pl.Int64),
        from_n_persons=pl.col("from_cycle").replace_strict(n_persons, return_dtype=pl.Int64),
        reason_code=pl.when(pl.col("reason").is_not_null()).then(pl.lit(NullCode.NOT_ESTIMABLE.value)),
    )
    trend = pl.DataFrame(
        {
            "cycle": list(weights),
            "n_persons": list(n_persons.values()),
            "sampling_method": of_trend.sampling_methods,
        }
    )
    named = pl.lit(name).alias("jurisdiction")
    return estimates.with_columns(named), changes.with_columns(named), trend.with_columns(named)


def _with_sizes(compared: pl.DataFrame, sizes: Mapping[tuple[str, str], int]) -> pl.DataFrame:
    """Add the fewest persons in any of the means behind each row."""
    known = pl.DataFrame(
        [(*cell, n) for cell, n in sizes.items()],
        {"name": pl.String, "cycle": pl.String, "n": pl.Int64},
        orient="row",
    )
    counts = (
        compared.select(name=name, cycle=cycle)
        .join(known, ["name", "cycle"], "left", maintain_order="left")["n"]
        .alias(name + cycle)
        for name in ("jurisdiction", "versus")
        for cycle in ("from_cycle", "cycle")
    )
    return compared.with_columns(n_persons=pl.min_horizontal(*counts))
