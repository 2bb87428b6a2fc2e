"""The chart of a trend."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from irt_core.plots.canvas import (
    BLUE,
    GREY,
    legend,
    name_columns,
    panel,
    styled,
    values,
)


@styled
def trend(table: pl.DataFrame, reference: str) -> Figure:
    """`table` has group, mean, and lower and upper: the interval of the change from the reference.

    So a bar that misses the reference's line is a change that is significant.
    """
    figure, axes = panel(3.3)
    cycles, mean = table["group"].to_list(), values(table, "mean")
    level, x = mean[cycles.index(reference)], np.arange(len(table))
    line = axes.axhline(level, color=GREY, linestyle="--", linewidth=1)
    reach = np.array([mean - level - values(table, "lower"), level + values(table, "upper") - mean])
    bars = axes.errorbar(x, mean, np.abs(reach), fmt="none", ecolor=BLUE, capsize=4, elinewidth=1.3)
    axes.plot(x, mean, marker="o", color=BLUE, linewidth=2)
    for place in np.flatnonzero(np.isfinite(mean) & (len(table) <= 8)):
        # To the right of the bar, on the side that the line leaves free.
        side = -1 if place + 1 < len(mean) and mean[place + 1] > mean[place] else 1
        text = f"{mean[place]:z.2f}".replace("-", "−")
        offset, size = (4, 8 * side), 9 if len(table) <= 5 else 8
        axes.annotate(text, (place, mean[place]), offset, textcoords="offset points", va="center", size=size)
    name_columns(axes, cycles)
    axes.set_xlim(right=len(table) - (0.6 if len(table) <= 4 else 0.3))
    axes.margins(y=0.12)
    axes.set_ylabel("Mean")
    axes.grid(axis="y")
    entries = [(line, f"Mean of {reference}"), (bars, "95% interval of the change")]
    legend(figure, entries if np.isfinite(reach).any() else entries[:1])
    return figure
