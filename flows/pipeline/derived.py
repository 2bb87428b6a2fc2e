"""The columns of the views that repeat a figure of `estimates` or `changes`, so that it has one value."""

import polars as pl

from irt_core.options.scale import LinkKind
from irt_core.reporting.nulls import REASON_COLUMNS, NullCode
from trendlink.schemas.published import ALL

Tables = dict[str, pl.DataFrame]
DERIVED = ("trend", "linking_errors", "scale_links", "sensitivity")
_ERRORS = ("standard_error", "linking_error", "total_error")


def with_derived(tables: Tables, reference: str, samples: pl.DataFrame) -> Tables:
    """One analysis and domain's tables, in points, with every cycle that `estimates` has.

    `samples` is the trend of the link: the domain's own, or that of a domain that it rests on.
    """
    tables = tables | {
        name: tables[name].with_columns(source=pl.lit("computed"))
        for name in ("estimates", "changes")
        if "source" not in tables[name].columns
    }
    tables["trend"] = _trend(tables, reference, samples)
    derive = {"linking_errors": _linking_errors, "scale_links": _scale_links, "sensitivity": _sensitivity}
    return tables | {name: derive[name](tables) for name in derive if name in tables}


def international(tables: Tables) -> Tables:
    """The tables of the jurisdictions' common link. Their pool is no population, and so has no trend."""
    rows = tables["sensitivity"]
    change = pl.col("mean") - pl.col("mean").filter(pl.col("cycle") == pl.col("tie")).first().over("method")
    return {name: rows for name, rows in tables.items() if name != "trend"} | {
        "sensitivity": rows.with_columns(change=change).drop("tie")
    }


def _whole(rows: pl.DataFrame, statistic: str) -> pl.DataFrame:
    return rows.filter(grouping=ALL, statistic=statistic)


def _changes_both_ways(changes: pl.DataFrame) -> pl.DataFrame:
    """The changes of the whole population's mean, also from each later cycle to each earlier one."""
    forwards = _whole(changes, "mean")
    backwards = forwards.with_columns(
        from_cycle="to_cycle",
        to_cycle="from_cycle",
        estimate=-pl.col("estimate"),
        lower=-pl.col("upper"),
        upper=-pl.col("lower"),
    )
    return pl.concat([forwards, backwards]).rename({"to_cycle": "cycle", "estimate": "change"})


def _trend(tables: Tables, reference: str, samples: pl.DataFrame) -> pl.DataFrame:
    means, sds = (_whole(tables["estimates"], statistic) for statistic in ("mean", "sd"))
    tested = ("change", *_ERRORS, "degrees_of_freedom", "lower", "upper", "p_value", *REASON_COLUMNS)
    changes = _changes_both_ways(tables["changes"]).filter(from_cycle=reference).select("cycle", *tested)
    samples = samples["cycle", "n_persons", "sampling_method"]
    is_reference, is_computed = pl.col("cycle") == reference, pl.col("source") == "computed"
    is_base = is_reference & pl.col("mean").is_not_null()
    absent = {
        "reason": pl.lit(f"no change: it has no figure for the reference cycle {reference}"),
        "reason_code": pl.lit(NullCode.NOT_ESTIMABLE.value),
    }
    return (
        means.select("cycle", "source", mean="estimate", n_estimated="n_persons")
        .join(sds.select("cycle", sd="estimate"), "cycle", "left", maintain_order="left")
        .join(samples, "cycle", "left", maintain_order="left")
        .join(changes, "cycle", "left", maintain_order="left")
        .with_columns(
            *(pl.when(is_base).then(0.0).otherwise(name).alias(name) for name in ("change", *_ERRORS)),
            pl.col("sampling_method").fill_null(LinkKind.PUBLISHED.value),
            n_persons=pl.when(is_computed & ("trend" in tables)).then("n_persons").otherwise("n_estimated"),
            is_reference=is_reference,
            **({} if reference in means["cycle"] else absent),
        )
        .drop("n_estimated")
    )


def _linking_errors(tables: Tables) -> pl.DataFrame:
    """A pair whose error is published, carried or assumed has no raw error and no units of today's link."""
    pair = ["from_cycle", "to_cycle", "statistic"]
    changes = pl.concat(_whole(tables["changes"], statistic) for statistic in ("mean", "sd"))
    computed = tables["linking_errors"].select(*pair, "raw", "n_units", ours="corrected")
    rows = changes.join(computed, pair, "left", maintain_order="left").rename({"linking_error": "corrected"})
    is_ours = pl.col("corrected").is_close(pl.col("ours"), rel_tol=1e-6).fill_null(pl.col("ours").is_null())
    return rows.select(
        *pair,
        pl.when(is_ours).then(pl.col("raw", "n_units")),
        "corrected",
        "truncated",
        "standard_error",
        reason=pl.when(pl.col("corrected").is_null() | pl.col("standard_error").is_null()).then("reason"),
    )


def _scale_links(tables: Tables) -> pl.DataFrame:
    """Add the cycles without responses. A published cycle's link is that to the published one before it."""
    is_fixed = pl.col("source") != "computed"
    previous = pl.when(is_fixed).then("cycle").shift().forward_fill()
    rows = tables["trend"]["cycle", "source"].join(
        tables["scale_links"], "cycle", "left", maintain_order="left"
    )
    rows = rows.with_columns(
        pl.coalesce("kind", "source"), from_cycle=pl.when(is_fixed).then(previous).otherwise("from_cycle")
    )
    errors = _changes_both_ways(tables["changes"]).select("from_cycle", "cycle", *_ERRORS, "reason")
    rows = rows.join(errors, ["from_cycle", "cycle"], "left", suffix="_of_change", maintain_order="left")
    return rows.with_columns(
        pl.when(pl.col("from_cycle").is_null()).then(name).otherwise(f"{name}_of_change").alias(name)
        for name in (*_ERRORS, "reason")
    ).drop("source", "^.*_of_change$")


def _sensitivity(tables: Tables) -> pl.DataFrame:
    """The methods differ from each cycle's `tie` on. Up to there, the figures and errors are the trend's."""
    trend, rows = tables["trend"], tables["sensitivity"]
    ties = trend.select(tie="cycle", tie_error="linking_error", tie_reason="reason")
    fixed = trend.filter(pl.col("source") != "computed").select("cycle", fixed_mean="mean", fixed_sd="sd")
    rows = rows.join(ties, "tie", "left", maintain_order="left").join(
        fixed, "cycle", "left", maintain_order="left"
    )
    error = (pl.col("linking_error") ** 2 + pl.col("tie_error") ** 2).sqrt()
    mean = pl.coalesce("fixed_mean", "mean")
    return rows.select(
        "method",
        "cycle",
        mean=mean,
        sd=pl.coalesce("fixed_sd", "sd"),
        change=mean - pl.lit(trend.filter("is_reference")["mean"].first(), pl.Float64),
        linking_error=error,
        reason=pl.coalesce("reason", pl.when(error.is_null()).then("tie_reason")),
    )
