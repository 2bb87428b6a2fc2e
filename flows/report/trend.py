"""The trend, where its uncertainty comes from, and how it depends on the method."""

from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from irt_core.plots import series
from trendlink.flows.report.blocks import Block, Bullets, CaptionedChart, Cell, Exhibit, SmallPrint, Table
from trendlink.flows.report.continuation import bridges, is_standardised, scale_sentences
from trendlink.flows.report.scope import (
    WHOLE,
    Scope,
    ViewRow,
    counted,
    is_significant,
    missing,
    number,
    persons_cell,
    with_unit,
)


def mean_changes(scope: Scope) -> dict[tuple[str, str], ViewRow]:
    rows = scope.view("changes", statistic="mean", **WHOLE).iter_rows(named=True)
    return {(row["from_cycle"], row["to_cycle"]): row for row in rows}


def headline(scope: Scope) -> list[str]:
    """The latest mean, and its changes."""
    last = scope.view("trend", cycle=scope.cycles[-1]).row(0, named=True)
    if last["mean"] is None:
        return [f"The mean of {last['cycle']} is not shown ({last['reason']})."]
    level = f"The mean in {last['cycle']} was {scope.points(last['mean'])} points"
    is_set = last["is_reference"] and is_standardised(scope) and not scope.has_jurisdictions
    level += ", which is set by the scale." if is_set else "."
    if not scope.main_pairs:
        return [level, "There is one cycle so far, and so no trend yet."]
    changes = mean_changes(scope)
    return [level, *(change_in_words(scope, changes[pair]) for pair in scope.main_pairs)]


def change_in_words(scope: Scope, row: ViewRow) -> str:
    span = f"From {row['from_cycle']} to {row['to_cycle']}"
    if bridges(scope).get(row["to_cycle"]) == row["from_cycle"]:
        return f"{span} there is no change by definition: they are two samples of one population."
    if row["estimate"] is None:
        return f"{span} no change is shown ({row['reason']})."
    change = with_unit(scope.points(row["estimate"], signed=True))
    if row["p_value"] is None:
        return f"{span} the mean differs by {change}, but this cannot be tested ({row['reason']})."
    interval = f"95% interval {scope.interval(row)}"
    if not is_significant(row):
        return f"{span} the change of {change} is not distinguishable from zero ({interval})."
    moved = f"{'rose' if row['estimate'] > 0 else 'fell'} by {change.lstrip('+−')}"
    return f"{span} the mean {moved}, which is distinguishable from zero ({interval})."


def trend(scope: Scope) -> Iterator[Block]:
    changes = mean_changes(scope)
    pairs = dict.fromkeys([*scope.main_pairs, *reversed(list(pairwise(scope.cycles)))])
    sentences = [change_in_words(scope, changes[pair]) for pair in pairs]
    yield Bullets(sentences[:3])
    rows, means = scope.view("trend"), scope.view("estimates", statistic="mean", **WHOLE)
    by_cycle = means.rows_by_key("cycle", named=True, unique=True, include_key=True)
    head = ["Cycle", "Persons", "Mean", "SD", f"Change from {scope.reference}", "95% interval of the change"]
    width = len(head) if changes else 4
    key = "In brackets: the standard error within that cycle."
    key = " ".join([key, *scale_sentences(scope)])
    table = Table(
        "Mean and standard deviation (SD) in each cycle",
        head[:width],
        [_trend_row(scope, row, by_cycle[row["cycle"]])[:width] for row in rows.iter_rows(named=True)],
        key,
    )
    if changes and rows["change"].is_not_null().any():
        figure = series.trend(rows.rename({"cycle": "group"}), scope.reference, scope.digits)
        caption = (
            "The mean in each cycle. A bar that does not reach the dashed line marks a change from "
            f"{scope.reference} that is distinguishable from zero."
        )
        yield Exhibit([CaptionedChart(figure, caption)], table)
    else:
        yield table
    yield Bullets(sentences[3:])


def _trend_row(scope: Scope, row: ViewRow, mean: ViewRow) -> list[Cell | str]:
    cells = [
        row["cycle"],
        persons_cell(mean if row["source"] != "computed" else row),
        scope.figure(mean),
        scope.cell(row["sd"], row),
    ]
    if row["is_reference"]:
        return [*cells, Cell("", "reference"), Cell("")]
    if row["change"] is None:
        return [*cells, missing(row), missing(row)]
    change = Cell(scope.points(row["change"], signed=True), strong=is_significant(row))
    return [*cells, change, missing(row) if row["lower"] is None else Cell(scope.interval(row))]


def uncertainty(scope: Scope) -> Iterator[Block]:
    if changes := mean_changes(scope):
        yield from _errors(scope, changes)
    for cycle, note in scope.view("calibrations").select("cycle", "note").drop_nulls().rows():
        yield SmallPrint(f"Technical note on {cycle}: {note}")


def _errors(scope: Scope, changes: dict[tuple[str, str], ViewRow]) -> Iterator[Block]:
    links = scope.view("linking_errors", statistic="mean")
    n_units = {(start, end): n for start, end, n in links["from_cycle", "to_cycle", "n_units"].rows() if n}
    text = (
        "A change is uncertain for two reasons. Other persons could have been sampled (the sampling error), "
        "and other items could have linked the cycles (the linking error). "
        "A larger sample reduces only the first."
    )
    pair = scope.main_pairs[-1]
    if (row := changes[pair])["total_error"]:
        gloss = " (sets of items that belong together)" if scope.unit == "testlet" else ""
        text += (
            f" From {pair[0]} to {pair[1]} the sampling error is {scope.error(row['standard_error'])} "
            f"points and the linking error {scope.error(row['linking_error'])}."
        )
        if pair in n_units:
            text += f" That link rests on {counted(n_units[pair], scope.unit)}{gloss}."
    yield text
    names = [f"{start} to {end}" for start, end in changes]
    table = Table(
        "The change of the mean between each pair of cycles, and its errors",
        [
            "Cycles",
            "Change",
            "95% interval",
            "Sampling error",
            "Linking error",
            "Total error",
            "Linking share",
            *([f"{scope.unit.title()}s"] if n_units else []),
        ],
        [
            [name, *_error_cells(scope, row), *([Cell(str(n_units.get(pair, "–")))] if n_units else [])]
            for name, (pair, row) in zip(names, changes.items(), strict=True)
        ],
        "Before rounding, the squares of the two errors add up to the square of the total error. "
        "The linking share is the linking error's part of that sum.",
    )
    errors = scope.view("changes", statistic="mean", **WHOLE).select(
        pl.Series("name", names),
        pl.col("standard_error").alias("Sampling error"),
        pl.col("linking_error").alias("Linking error"),
    )
    caption = "Sampling error (upper bar) and linking error (lower bar) of each change of the mean."
    yield Exhibit([CaptionedChart(series.bars(errors, "Points"), caption)], table)


def _error_cells(scope: Scope, row: ViewRow) -> list[Cell]:
    linking = scope.error_cell(row, "linking_error")
    if row["estimate"] is None:
        return [missing(row)] * 6
    if row["truncated"]:
        note = "the common items differ no more than sampling alone explains, so the estimate is 0"
        linking = Cell(linking.text, note=note)
    total = row["total_error"]
    return [
        Cell(scope.points(row["estimate"], signed=True), strong=is_significant(row)),
        missing(row) if row["lower"] is None else Cell(scope.interval(row)),
        scope.error_cell(row, "standard_error"),
        linking,
        scope.error_cell(row, "total_error"),
        Cell(f"{number(100 * (row['linking_error'] / total) ** 2, 0)}%") if total else missing(row),
    ]


def _methods(scope: Scope) -> pl.DataFrame:
    """This report's changes, then each linking method's."""
    columns = "cycle", "change", "linking_error", "reason", "reason_code"
    reported = scope.view("trend").select(pl.lit("This report").alias("name"), *columns)
    others = scope.view("sensitivity").select(pl.col("method").alias("name"), *columns)
    others = others.with_columns(pl.col("name").str.head(1).str.to_uppercase() + pl.col("name").str.slice(1))
    return pl.concat([reported, others]).filter(pl.col("cycle") != scope.reference)


def _spreads(scope: Scope) -> list[ViewRow]:
    """The range of the methods in the latest cycle that has one, and in the cycle where it is widest."""
    change = pl.col("change")
    spreads = (
        _methods(scope)
        .drop_nulls("change")
        .group_by("cycle", maintain_order=True)
        .agg(pl.col("linking_error").first(), low=change.min(), high=change.max(), n=pl.len())
        .filter(pl.col("n") > 1)
        .with_columns(spread=pl.col("high") - pl.col("low"))
        .rows(named=True)
    )
    if not spreads:
        return []
    widest = max(reversed(spreads), key=lambda row: row["spread"])
    return [widest] if widest is spreads[-1] else [spreads[-1], widest]


def spread_in_words(scope: Scope) -> list[str]:
    sentences = []
    for row in _spreads(scope):
        low, high, error = (
            scope.points(row["low"], True),
            scope.points(row["high"], True),
            row["linking_error"],
        )
        difference = f"{row['cycle']} differs from {scope.reference} by"
        if row["spread"]:
            text = f"Depending on the linking method, {difference} {low} to {high} points. "
            text += f"The methods are up to {with_unit(scope.points(row['spread']))} apart"
        else:
            text = f"Under every linking method, {difference} {with_unit(low)}"
        text += "." if error is None else f", where the linking error is {scope.error(error)}."
        if row["low"] < 0 < row["high"]:
            text += " They disagree on the direction."
        sentences.append(text)
    return sentences


def sensitivity(scope: Scope) -> Iterator[Block]:
    if scope.view("sensitivity").is_empty():
        return
    yield Bullets(spread_in_words(scope))
    yield (
        "The intervals in this report take the method as given. Each method below is a reasonable way to "
        "link the same cycles, calibrated one by one, with no drifting item removed. Where the methods lie "
        "further apart than the linking error, the choice among them is an uncertainty of its own."
    )
    others = scope.views["trend"].filter(
        pl.col("analysis") != scope.analysis, pl.col("cycle") != scope.reference, domain=scope.domain
    )
    methods = _methods(scope)
    others = others.with_columns(name="Analysis " + pl.col("analysis")).select(methods.columns)
    every, charts = pl.concat([methods, others]), []
    for cycle in (row["cycle"] for row in _spreads(scope)):
        change, error = pl.col("change"), pl.col("linking_error")
        rows = every.filter(cycle=cycle).select(
            "name",
            "reason_code",
            estimate=change,
            lower=change - error,
            upper=change + error,
        )
        label, key = f"{cycle} less {scope.reference}, in points", ["Change ± linking error", "This report"]
        figure = series.intervals(rows, label, key, line=rows["estimate"][0])
        caption = f"How {cycle} differs from {scope.reference} under each method."
        charts.append(
            CaptionedChart(figure, f"{caption} The bars are not 95% intervals: they leave sampling out.")
        )
    cycles = [cycle for cycle in scope.cycles if cycle != scope.reference and cycle in scope.with_responses]
    note = "In brackets: the linking error."
    if len(others):
        note += " The study's other analyses, in the last rows, do not count in the range above."
    table = Table(
        f"The mean's change from {scope.reference} under each method",
        ["Method", *cycles],
        [
            [rows["name"][0], *(_method_cell(scope, rows.filter(cycle=cycle)) for cycle in cycles)]
            for rows in every.partition_by("name")
        ],
        note,
    )
    yield Exhibit(charts, table)


def _method_cell(scope: Scope, rows: pl.DataFrame) -> Cell:
    row = rows.row(0, named=True)
    if row["change"] is None:
        return missing(row)
    error = "" if row["linking_error"] is None else f"({scope.error(row['linking_error'])})"
    return Cell(scope.points(row["change"], signed=True), error, note=row["reason"])
