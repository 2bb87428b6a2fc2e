"""Charts of figures: over the cycles, side by side, and as parts of a whole."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure

from irt_core.plots.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    ROW,
    SERIES,
    legend,
    name_columns,
    name_rows,
    panel,
    styled,
    values,
)
from irt_core.reporting.nulls import SUPPRESSED


@styled
def trend(table: pl.DataFrame, reference: str, digits: int = 2) -> Figure:
    """`table` has group, mean, and lower and upper: the interval of the change from the reference.

    So a bar that misses the reference's line is a change that is distinguishable from zero.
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
        text = f"{mean[place]:z.{digits}f}".replace("-", "−")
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


@styled
def lines(table: pl.DataFrame, label: str, zero: bool = False) -> Figure:
    """`table` has name, cycle, estimate, lower and upper, with a row for each name and cycle."""
    figure, axes = panel(3.4)
    series, entries = table.partition_by("name"), []
    for k, rows in enumerate(series):
        colour, marker = SERIES[k % len(SERIES)]
        x = np.arange(len(rows)) + (k - (len(series) - 1) / 2) * min(0.012 * len(rows), 0.3 / len(series))
        axes.vlines(x, values(rows, "lower"), values(rows, "upper"), color=colour, linewidth=1.1)
        stroke = ("-", "--", ":")[k // len(SERIES) % 3]
        (line,) = axes.plot(x, values(rows, "estimate"), color=colour, marker=marker, linestyle=stroke)
        entries.append((line, rows["name"][0]))
    if zero:
        axes.axhline(0, color=GREY, linestyle="--", linewidth=1)
    name_columns(axes, series[0]["cycle"].to_list())
    axes.set_ylabel(label)
    axes.grid(axis="y")
    legend(figure, entries)
    return figure


@styled
def intervals(table: pl.DataFrame, label: str, names: Sequence[str], line: float | None = None) -> Figure:
    """A row for each name, with estimate, lower, upper and reason_code, and optionally an `earlier` value.

    `names` are the legend's words for the estimates, then for the earlier values or the vertical `line`.
    """
    figure, axes = panel(1.1 + ROW * len(table))
    y = np.arange(len(table))
    axes.hlines(y, values(table, "lower"), values(table, "upper"), color=BLUE, linewidth=1.3)
    handles = axes.plot(values(table, "estimate"), y, "o", color=BLUE, zorder=3)
    if "earlier" in table.columns:
        handles += axes.plot(values(table, "earlier"), y, "D", color=INK, fillstyle="none", markersize=4.5)
    if line is not None:
        handles.append(axes.axvline(line, color=GREY, linestyle="--", linewidth=1))
    for row in table["estimate"].is_null().arg_true():
        place = axes.get_yaxis_transform()
        word = "suppressed" if table["reason_code"][row] in SUPPRESSED else "no figure"
        axes.text(0.01, row, word, transform=place, va="center", color=GREY, size=8, style="italic")
    name_rows(axes, table["name"].to_list(), label)
    legend(figure, zip(handles, names, strict=False))
    return figure


@styled
def bars(table: pl.DataFrame, label: str) -> Figure:
    """A row for each name, with a bar for each of the one or two other columns."""
    columns = table.drop("name").columns
    figure, axes = panel(1.1 + ROW * len(table) * (1 + 0.4 * (len(columns) - 1)))
    height, entries = 0.72 / len(columns), []
    for k, (column, colour) in enumerate(zip(columns, (BLUE, ORANGE), strict=False)):
        y = np.arange(len(table)) + (k - (len(columns) - 1) / 2) * height
        entries.append((axes.barh(y, values(table, column), height, color=colour), column))
    axes.axvline(0, color=GREY, linewidth=0.8)
    name_rows(axes, table["name"].to_list(), label)
    legend(figure, entries if len(entries) > 1 else [])
    return figure


@styled
def shares(table: pl.DataFrame) -> Figure:
    """`table` has name, cycle and estimate, in per cent. The names are ordered levels that fill a cycle."""
    levels = table.partition_by("name")
    cycles = levels[0]["cycle"].to_list()
    figure, axes = panel(1.1 + 0.07 * len(levels) + 0.36 * len(cycles))
    left, entries = np.zeros(len(cycles)), []
    for rows, depth in zip(levels, np.linspace(0.12, 0.95, len(levels)), strict=True):
        width, colour = values(rows, "estimate"), colormaps["Blues"](depth)
        drawn = axes.barh(range(len(cycles)), width, 0.7, left=left, color=colour, edgecolor="white")
        for row in np.flatnonzero(width >= 4.5).tolist():
            middle, ink = left[row] + width[row] / 2, "white" if depth > 0.6 else INK
            axes.text(middle, row, f"{width[row]:.0f}", ha="center", va="center", color=ink, size=8.5)
        entries.append((drawn, rows["name"][0]))
        left = left + width
    name_rows(axes, cycles, "Per cent of the population")
    axes.set_xlim(0, 100)
    legend(figure, entries)
    return figure
