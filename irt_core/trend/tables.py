"""A trend's tables of items and units."""

from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from irt_core.options.analysis import Analysis
from irt_core.options.reasons import Exclusion, Reason, Reasons, reason_columns
from irt_core.trend.placement import PlacedCycles

NO_DRIFT = pl.Schema(
    {
        "group": pl.String,
        "item": pl.String,
        "round": pl.Int64,
        "statistic": pl.String,
        "value": pl.Float64,
        "cutoff": pl.Float64,
        "p_value": pl.Float64,
        "flagged": pl.Boolean,
    }
)


def item_parameters(
    placement: PlacedCycles,
    analysis: Analysis,
    units: Mapping[str, str],
    excluded: Reasons,
    dropped: Mapping[str, Collection[str]],
) -> pl.DataFrame:
    parameters, listed = placement.parameters, placement.items
    place = {item: i for i, item in enumerate(parameters.items)}
    g = np.array([parameters.groups.index(cycle) for cycle in listed["group"]])
    i = np.array([place[item] for item in listed["item"]])
    values, errors, steps = (
        parameters.stacked[g, i],
        placement.standard_errors[g, i],
        parameters.n_steps[g, i],
    )
    shift, stretch = placement.maps[:, g]
    in_link = placement.in_link[g, i]

    drifting = {item for items in dropped.values() for item in items}
    left_out = {item for _, item in excluded}
    link = placement.link
    outliers = set(np.array(parameters.items)[link.outliers.any(axis=0)]) if link else set()
    set_aside = link.set_aside if link else {}
    elsewhere = listed["item"].is_duplicated()
    reasons = []
    for (cycle, item, code, problem), used, shared in zip(
        listed["group", "item", "exclusion", "problem"].rows(), in_link, elsewhere, strict=True
    ):
        if used:
            reason = None
        elif (cycle, item) in excluded:
            reason = excluded[cycle, item]
        elif code is not None:
            reason = Reason(Exclusion(code), problem)
        else:
            reason = Reason.of(_link_exclusion(item, shared, analysis, drifting, outliers, left_out))
        reasons.append(reason_columns(reason))

    def thresholds(table: np.ndarray) -> pl.Series:
        rows = [row[3 : 3 + n].tolist() if n > 1 else None for row, n in zip(table, steps, strict=True)]
        return pl.Series(rows, dtype=pl.List(pl.Float64)).list.eval(pl.element().fill_nan(None))

    table = pl.DataFrame(
        {
            **listed["group", "item", "model"].to_dict(),
            "unit": [units[item] for item in listed["item"]],
            "n_persons": listed["n_persons"],
            "a": values[:, 0],
            "b": values[:, 1],
            "c": np.where(steps > 0, values[:, 2], np.nan),
            "thresholds": thresholds(values),
            "a_se": errors[:, 0],
            "b_se": errors[:, 1],
            "c_se": errors[:, 2],
            "thresholds_se": thresholds(errors),
            "linked_a": values[:, 0] / stretch,
            "linked_b": shift + stretch * values[:, 1],
        },
        nan_to_null=True,
    )
    return _with_dif_effects(table, placement).with_columns(
        in_link=in_link,
        links_back=placement.links_back[g, i],
        link_weight=pl.Series(link.robustness_weights[1, g, i] if link else np.full(len(g), np.nan)).fill_nan(
            None
        ),
        set_aside=pl.Series(
            [set_aside.get(cell) for cell in listed["group", "item"].rows()], dtype=pl.String
        ),
        exclusion=pl.Series([code for code, _ in reasons], dtype=pl.String),
        excluded_because=pl.Series([message for _, message in reasons], dtype=pl.String),
    )


def _link_exclusion(
    item: str, shared: bool, analysis: Analysis, drifting: set[str], outliers: set[str], left_out: set[str]
) -> Exclusion:
    """Why an item that is sound in its own cycle does not link there."""
    anchor = analysis.link.anchor if analysis.link else None
    bisquare = analysis.link is not None and analysis.link.method == "bisquare"
    for applies, reason in (
        (not shared, Exclusion.NO_OTHER_CYCLE),
        (item in drifting, Exclusion.DRIFT),
        (item in outliers, Exclusion.SET_ASIDE if bisquare else Exclusion.OUTLIER),
        (anchor is not None and item not in anchor, Exclusion.NOT_IN_ANCHOR),
        (item in analysis.strategy.free_items, Exclusion.FREE_ITEM),
        (item in left_out, Exclusion.EXCLUDED_ELSEWHERE),
        (analysis.calibration == "regularized", Exclusion.REGULARIZED),
    ):
        if applies:
            return reason
    return Exclusion.NO_NEIGHBOUR


def _with_dif_effects(table: pl.DataFrame, placement: PlacedCycles) -> pl.DataFrame:
    if placement.link is None:
        return table.with_columns(dif_effect=pl.lit(None, pl.Float64), dif_effect_se=pl.lit(None, pl.Float64))
    unit = placement.maps[1, 0] / placement.link.sigma[0]  # from the link's scale to the trend's
    effects = placement.link.dif.select("group", "item", pl.col("dif_effect", "dif_effect_se") * unit)
    return table.join(effects, on=["group", "item"], how="left", maintain_order="left", validate="1:1")
