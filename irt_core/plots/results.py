"""The charts behind `.plot()`, where a result does not hold the chart's table already."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from irt_core._base.errors import IrtError
from irt_core.plots import items, series

if TYPE_CHECKING:
    from irt_core.linking.link import Link
    from irt_core.trend.result import Trend


def plot_trend(trend: "Trend") -> Figure:
    means = trend.changes.filter(statistic="mean")
    later = means.filter(from_group=trend.reference).select("lower", "upper", group="to_group")
    earlier = means.filter(to_group=trend.reference).select(
        lower=-pl.col("upper"), upper=-pl.col("lower"), group="from_group"
    )
    table = trend.table.join(pl.concat([earlier, later]), on="group", how="left", maintain_order="left")
    return series.trend(table, trend.reference)


def plot_link(link: "Link", pars: str) -> Figure:
    if pars not in items.PARAMETERS:
        raise IrtError(f'pars = {pars!r} is unknown. Use "b" for difficulties or "a" for slopes.')
    parameters = link.parameters
    g, i = np.nonzero(parameters.present)
    table = pl.DataFrame(
        {
            "group": np.array(link.groups)[g],
            "order": g,
            "item": np.array(parameters.items)[i],
            "linked_a": parameters.a[g, i] / link.sigma[g],
            "linked_b": link.mu[g] + link.sigma[g] * parameters.b[g, i],
            "links_back": link.links_back[g, i],
        },
        nan_to_null=True,
    )
    pairs = items.successive(table, neighbours=link.options.approach == "chain")
    return items.parameters(pairs, pars)
