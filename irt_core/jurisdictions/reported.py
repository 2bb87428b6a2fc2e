"""Averages and comparisons of the jurisdictions' reported figures, which may be suppressed or published."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from irt_core.jurisdictions.comparisons import comparisons
from irt_core.jurisdictions.trends import JurisdictionTrends
from irt_core.options.jurisdictions import Average
from irt_core.reporting.nulls import NullCode
from irt_core.trend.result import trend_changes
from irt_core.uncertainty import total_errors

_WHOLE = {"grouping": pl.lit("all"), "group_value": pl.lit("all"), "versus": pl.lit(None, pl.String)}
_SHARES = pl.Schema(
    {"average": pl.String, "cycle": pl.String, "jurisdiction": pl.String, "share": pl.Float64}
)


class ReportedContrasts(NamedTuple):
    """The first three have the averages' rows, and are None without any."""

    estimates: pl.DataFrame | None
    changes: pl.DataFrame | None
    trend: pl.DataFrame | None  # only the number of persons and the sampling method
    comparisons: pl.DataFrame
    shares: pl.DataFrame  # average, cycle, jurisdiction and its share, for the cycles that have all members


def reported_contrasts(
    trends: JurisdictionTrends, figures: pl.DataFrame, averages: Mapping[str, Average]
) -> ReportedContrasts:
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
    shares = pl.DataFrame(
        [
            (name, cycle, *member)
            for name in weights
            for cycle, own in weights[name].items()
            for member in own.items()
        ],
        _SHARES,
        orient="row",
    )
    if not weights:
        return ReportedContrasts(None, None, None, compared, shares)
    changes, trend = zip(
        *(_changes(trends, name, cycles, sizes) for name, cycles in weights.items()), strict=True
    )
    of_averages = averaged(rows, shares, ["statistic"]).with_columns(**_WHOLE)
    return ReportedContrasts(
        of_averages, pl.concat(changes, how="diagonal_relaxed"), pl.concat(trend), compared, shares
    )


def averaged(figures: pl.DataFrame, shares: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """The averages' rows of a table of jurisdictions' figures, for each cycle and value of `keys`.

    `shares` is as in `ReportedContrasts`. Jurisdictions are independent samples, so their variances add up.
    """
    members = shares.with_columns(n_members=pl.len().over("average", "cycle"))
    variance = (pl.col("share") * pl.col("standard_error")) ** 2
    rows = (
        members.join(figures, ["cycle", "jurisdiction"], maintain_order="left_right")
        .group_by(pl.col("average").alias("jurisdiction"), "cycle", *keys, maintain_order=True)
        .agg(
            pl.col("n_persons").sum(),
            estimate=(pl.col("share") * pl.col("estimate")).sum(),
            variance=variance.sum(),
            noise=(variance**2 / pl.col("degrees_of_freedom")).sum(),
            is_whole=(pl.col("estimate") + pl.col("standard_error")).count() == pl.col("n_members").first(),
            is_tested=pl.col("p_value").is_not_null().any(),
        )
    )
    estimate, variances, noise = rows["estimate", "variance", "noise"].to_numpy().T
    degrees = np.divide(variances**2, noise, out=np.full(len(rows), np.inf), where=noise > 0)
    errors = total_errors(variances, 0.0, 0.0, 1.0, degrees)
    lower, upper = errors.interval(estimate)
    numbers = {
        "standard_error": errors.standard_error,
        "degrees_of_freedom": degrees,
        "lower": lower,
        "upper": upper,
    }
    rows = rows.hstack(pl.DataFrame(numbers | {"p_value": errors.p_value(estimate)}, nan_to_null=True))
    is_whole = pl.col("is_whole")
    return rows.select(
        "jurisdiction",
        "cycle",
        *keys,
        pl.when(is_whole).then(pl.col("n_persons", "estimate", *numbers)),
        pl.when(is_whole & pl.col("is_tested")).then("p_value"),
        reason=pl.when(~is_whole).then(pl.lit("no average: one of its members has no figure")),
        reason_code=pl.when(~is_whole).then(pl.lit(NullCode.NOT_ESTIMABLE.value)),
    )


def _changes(
    trends: JurisdictionTrends,
    name: str,
    weights: Mapping[str, Mapping[str, float]],
    sizes: Mapping[tuple[str, str], int],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """An average's changes, and its rows of `trend`."""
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
    return changes.with_columns(named), trend.with_columns(named)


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
