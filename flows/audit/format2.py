"""The integrity of a format 2 version, which has no digests: its views against its sealed steps' tables."""

from collections.abc import Iterator

import polars as pl

from trendlink.flows.audit.differences import differences
from trendlink.flows.warehouse.results import Results
from trendlink.flows.warehouse.store import Store

ROUNDING = 1e-9
# For each view, the kind of step that holds its rows, and its columns that are in SDs there.
_VIEWS = {
    "estimates": ("tabulate", ()),
    "changes": ("tabulate", ()),
    "trend": ("link", ("mean", "sd", "change", "standard_error", "linking_error", "total_error")),
    "linking_errors": ("link", ("raw", "corrected", "standard_error")),
    "unit_influence": ("link", ("mean_shift", "sd_shift")),
    "item_parameters": ("link", ()),
    "item_drift": ("link", ()),
    "calibrations": ("link", ()),
    "item_statistics": ("score", ()),
    "sensitivity": ("compare", ("mean", "sd", "change", "linking_error")),
}
_CYCLES = {"group": "cycle", "from_group": "from_cycle", "to_group": "to_cycle"}


def altered_figures(results: Results, store: Store) -> Iterator[str]:
    sealed = {view: _sealed_rows(results, store, view).fill_nan(None) for view in _VIEWS}
    sealed["trend"] = _with_intervals(sealed["trend"], sealed["changes"], results.view("scales"))
    hidden = sealed["estimates"].filter(pl.col("estimate").is_null(), grouping="all", statistic="mean")
    for view, rows in sealed.items():
        published = results.view(view)
        if view in ("trend", "sensitivity") and len(hidden):
            rows = _with_nulls_of(published, rows)
        yield from map(str, differences(view, published, rows, ROUNDING))


def _sealed_rows(results: Results, store: Store, view: str) -> pl.DataFrame:
    kind, in_sds = _VIEWS[view]
    scales, tables = results.view("scales").rows_by_key("domain", named=True, unique=True), []
    for step in results.view("lineage").filter(step=kind).rows(named=True):
        scale = scales[step["domain"]]
        rows = store.load(step["step_id"], view).rename(_CYCLES, strict=False)
        tables.append(
            rows.with_columns(
                *(pl.col(name) * scale["sd"] + (scale["mean"] if name == "mean" else 0) for name in in_sds),
                **{
                    key: pl.lit(step[key])
                    for key in ("analysis", "is_headline", "domain", "cycle")
                    if step[key] is not None
                },
            )
        )
    return pl.concat(tables, how="vertical_relaxed")


def _with_intervals(trend: pl.DataFrame, changes: pl.DataFrame, scales: pl.DataFrame) -> pl.DataFrame:
    """The view took them from the change in the mean since the reference cycle."""
    keys, test = ["analysis", "domain"], ["degrees_of_freedom", "p_value"]
    means = changes.filter(grouping="all", statistic="mean").join(scales["domain", "reference"], "domain")
    later = means.filter(from_cycle=pl.col("reference")).select(
        *keys, *test, "lower", "upper", cycle="to_cycle"
    )
    earlier = means.filter(to_cycle=pl.col("reference")).select(
        *keys, *test, lower=-pl.col("upper"), upper=-pl.col("lower"), cycle="from_cycle"
    )
    return trend.join(pl.concat([later, earlier]), [*keys, "cycle"], "left", maintain_order="left")


def _with_nulls_of(published: pl.DataFrame, sealed: pl.DataFrame) -> pl.DataFrame:
    """A cycle with too few persons was suppressed in the view, and not in its step."""
    if len(published) != len(sealed):
        return sealed
    numbers = [
        name for name in published.columns if name in sealed.columns and sealed[name].dtype.is_numeric()
    ]
    return sealed.with_columns(pl.when(published[name].is_not_null()).then(name) for name in numbers)
