"""Groups, gaps, percentiles and proficiency levels over the cycles."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from irt_core.plots import series
from irt_core.plots.canvas import SERIES
from trendlink.flows.report.blocks import (
    Block,
    Bullets,
    CaptionedChart,
    Cell,
    Exhibit,
    Folded,
    Section,
    Table,
)
from trendlink.flows.report.scope import (
    WHOLE,
    Scope,
    ViewRow,
    counted,
    errors_key,
    is_significant,
    listed,
    missing,
    persons_cell,
    with_unit,
)

KEYS = ["grouping", "group_value", "versus", "statistic"]
MOST_GAPS = 45  # every pair of ten groups; sixty groups have 1,770
_IS_GAP = pl.col("versus").is_not_null()


def groups(scope: Scope) -> Iterator[Section]:
    estimates = scope.view("estimates").filter(pl.col("grouping") != "all")
    for rows in estimates.partition_by("grouping"):
        yield Section(f"Groups by {rows['grouping'][0]}", list(_grouping(scope, rows)))


def _grouping(scope: Scope, rows: pl.DataFrame) -> Iterator[Block]:
    # A group has its latest label in every cycle, unless two groups would then have one name.
    labels = dict(rows.sort("cycle_order").select("group_value", "group_label").drop_nulls().iter_rows())
    labels = labels if len(set(labels.values())) == len(labels) else {}

    def named(column: str) -> pl.Expr:
        # A bare code such as 1 would read as a figure.
        name = pl.col(column).replace(labels)
        return pl.when(name.str.contains(r"^-?[\d.]+$")).then(pl.col("grouping") + " " + name).otherwise(name)

    grouping = rows["grouping"][0]
    rows = rows.with_columns(one=named("group_value"), other=named("versus"))
    of_groups = rows.filter(~_IS_GAP).with_columns(name="one")
    gaps = rows.filter(_IS_GAP).with_columns(name=pl.col("one") + " minus " + pl.col("other"))
    means, mean_gaps = of_groups.filter(statistic="mean"), gaps.filter(statistic="mean")
    yield Bullets(list(_moves_in_words(scope, means)))
    yield _over_time(scope, means, f"Mean by {grouping}", "Group", "Mean")
    n_gaps, n_groups = (len(table.select(KEYS[:3]).unique()) for table in (gaps, of_groups))
    in_full = n_gaps <= max(MOST_GAPS, n_groups)
    if len(mean_gaps) and in_full:
        yield Bullets(list(_gaps_in_words(scope, mean_gaps.filter(cycle=scope.cycles[-1]))))
        yield _over_time(scope, mean_gaps, f"Gaps between the means by {grouping}", "Gap", "Gap in points")
    if not in_full:
        yield (
            f"There are {n_gaps:,} gaps between these groups, too many to list. The export holds them "
            "all, and a study's setting “versus” names one group to compare the others with."
        )
        if len(mean_gaps):
            yield Folded(_standings(scope, means, mean_gaps))
    yield Folded(_all_statistics(scope, of_groups, f"All figures by {grouping}"))
    if in_full and (gaps["statistic"] != "mean").any():
        yield Folded(_all_statistics(scope, gaps, f"All gaps by {grouping}"))


def _changes(scope: Scope, rows: pl.DataFrame, pair: tuple[str, str]) -> pl.DataFrame:
    """The change of each named figure, in their order."""
    changes = scope.view("changes", from_cycle=pair[0], to_cycle=pair[1])
    figures = rows.select("name", *KEYS).unique(maintain_order=True)
    return figures.join(changes, on=KEYS, nulls_equal=True, maintain_order="left")


def _moves_in_words(scope: Scope, rows: pl.DataFrame, noun: str = "group") -> Iterator[str]:
    for pair in scope.main_pairs:
        changes = _changes(scope, rows, pair)
        tested = changes.drop_nulls("p_value").rows(named=True)
        significant = [row for row in tested if is_significant(row)]
        parts = [
            (word, listed(names, 6))
            for word, sign in (("rise", 1), ("fall", -1))
            if (names := [row["name"] for row in significant if sign * row["estimate"] > 0])
        ]
        text = f"From {pair[0]} to {pair[1]}, "
        if parts:
            text += "the {} is distinguishable from zero for {}".format(*parts[0])
            text += "".join(f"; so is the {word} for {names}" for word, names in parts[1:]) + "."
            if len(significant) < len(tested):
                text += f" No other {noun}'s change is."
        else:
            text += f"no {noun}'s change {'is distinguishable from zero' if tested else 'can be tested'}."
        if 0 < len(tested) < len(changes):
            text += f" {counted(len(changes) - len(tested), noun)} could not be tested."
        yield text


def _gaps_in_words(scope: Scope, gaps: pl.DataFrame) -> Iterator[str]:
    rows = gaps.drop_nulls("p_value").rows(named=True)
    if len(rows) > 3:
        n_significant = sum(map(is_significant, rows))
        count = f"{n_significant or 'none'} of the {len(rows)} gaps {'are' if n_significant > 1 else 'is'}"
        yield f"In {rows[0]['cycle']}, {count} distinguishable from zero."
        return
    for row in rows:
        if row["estimate"] == 0:
            yield f"In {row['cycle']} the gap between {row['one']} and {row['other']} rounds to zero."
            continue
        high, low = (row["one"], row["other"]) if row["estimate"] > 0 else (row["other"], row["one"])
        points = with_unit(scope.figure(row).text.lstrip("+−"))
        yield (
            f"In {row['cycle']} the mean for {high} was {points} above "
            f"that for {low}, which is {'' if is_significant(row) else 'not '}distinguishable from zero."
        )


def _table(scope: Scope, rows: pl.DataFrame, caption: str, what: str) -> Table:
    """A row for each figure: its value in every cycle, then its changes."""
    figures = rows.partition_by(KEYS)
    changes = [_changes(scope, rows, pair).rows(named=True) for pair in scope.main_pairs]
    return Table(
        caption,
        [what, *scope.cycles, *(f"Change since {start}" for start, _ in scope.main_pairs)],
        [
            [by_cycle["name"][0], *map(scope.figure, [*by_cycle.rows(named=True), *moves])]
            for by_cycle, *moves in zip(figures, *changes, strict=True)
        ],
        errors_key(bool(changes)),
    )


def _over_time(scope: Scope, rows: pl.DataFrame, title: str, what: str, label: str) -> Block:
    """The table with a line chart or, where the lines would be too many, a ranking of the latest cycle."""
    table, is_gap, last = _table(scope, rows, title, what), rows["versus"][0] is not None, scope.cycles[-1]
    if rows["estimate"].is_null().all():
        return table
    bars = "with 95% intervals within the cycle"
    if scope.main_pairs and len(table.rows) <= len(SERIES) * (2 if what == "Percentile" else 1):
        figure = series.lines(rows, label, zero=is_gap)
        return Exhibit([CaptionedChart(figure, f"{title}, {bars}. To judge a change, use the table.")], table)
    latest, key = rows.filter(cycle=last), [last]
    if scope.main_pairs:
        key.append(scope.main_pairs[-1][0])
        latest = latest.with_columns(earlier=rows.filter(cycle=key[1])["estimate"])
    latest = latest.sort("estimate", descending=True, nulls_last=True, maintain_order=True)
    figure = series.intervals(latest, label, key, line=0 if is_gap else None)
    return Exhibit([CaptionedChart(figure, f"{title} in {last}, from the highest, {bars}.")], table)


def _standings(scope: Scope, means: pl.DataFrame, gaps: pl.DataFrame) -> Table:
    last, outcomes = scope.cycles[-1], Counter[tuple[str, int]]()
    for row in gaps.filter(cycle=last).drop_nulls("p_value").iter_rows(named=True):
        direction = 1 if row["estimate"] > 0 else -1
        side = direction if is_significant(row) else 0
        outcomes.update([(row["group_value"], side), (row["versus"], -side)])
    rows = means.filter(cycle=last).sort("estimate", descending=True, nulls_last=True, maintain_order=True)

    def counts(row: ViewRow) -> list[Cell]:
        if row["estimate"] is None:
            return [missing(row)] * 3
        return [Cell(str(outcomes[row["group_value"], side])) for side in (1, 0, -1)]

    return Table(
        f"How each group compares with the others in {last}",
        ["Group", "Mean", "Above", "Not distinguishable from", "Below"],
        [[row["name"], scope.figure(row), *counts(row)] for row in rows.iter_rows(named=True)],
        "The last three columns count other groups. In brackets: the standard error.",
    )


def _all_statistics(scope: Scope, rows: pl.DataFrame, caption: str) -> Table:
    names = _statistic_names(rows)
    rows = rows.filter(~pl.col("statistic").str.starts_with("share_at_or_above"))
    shown = rows["statistic"].unique(maintain_order=True).to_list()
    records = rows.rows_by_key(["group_value", "versus", "cycle"], named=True, include_key=True)
    place = {name: k for k, name in enumerate(rows["name"].unique(maintain_order=True))}

    is_gap = rows["versus"][0] is not None

    def persons(row: ViewRow) -> list[Cell]:
        return [] if is_gap else [persons_cell(row)]

    return Table(
        caption,
        (["Gap", "Cycle"] if is_gap else ["Group", "Cycle", "Persons"])
        + [f"{names[name]}, %" if name.startswith("share") else names[name] for name in shown],
        [
            [figures[0]["name"], figures[0]["cycle"], *persons(figures[0]), *map(scope.figure, figures)]
            for figures in sorted(records.values(), key=lambda figures: place[figures[0]["name"]])
        ],
        "In brackets: the standard error.",
    )


def _statistic_names(rows: pl.DataFrame) -> dict[str, str]:
    statistics, names = rows["statistic"].unique(maintain_order=True), {"mean": "Mean", "sd": "SD"}
    bounds = [name.rpartition("_")[2] for name in statistics if name.startswith("share_at_or_above_")]
    for low, high in zip(bounds, [*bounds[1:], None], strict=False):
        names[f"share_below_{low}"] = f"Below {low}"
        names[f"share_at_{low}"] = f"{low} to {high}" if high else f"{low} and above"
        names[f"share_at_or_above_{low}"] = f"{low} and above"
    return names | {name: f"{_ordinal(name[1:])} percentile" for name in statistics if name[0] == "p"}


def _ordinal(digits: str) -> str:
    endings = {} if "." in digits or digits[-2:-1] == "1" else {"1": "st", "2": "nd", "3": "rd"}
    return digits + endings.get(digits[-1], "th")


def _of_population(scope: Scope, pattern: str) -> pl.DataFrame:
    rows = scope.view("estimates", **WHOLE)
    named = rows.with_columns(name=pl.col("statistic").replace(_statistic_names(rows)))
    return named.filter(pl.col("statistic").str.contains(pattern))


def percentiles(scope: Scope) -> Iterator[Block]:
    rows = _of_population(scope, r"^p\d").with_columns(pl.col("name").str.strip_suffix(" percentile"))
    if len(rows):
        yield "A percentile is the score below which that per cent of the population lies."
        yield Bullets(
            list(_moves_in_words(scope, rows.with_columns(name="the " + pl.col("name")), "percentile"))
        )
        yield _over_time(scope, rows, "Percentiles of the population", "Percentile", "Points")


def levels(scope: Scope) -> Iterator[Block]:
    rows = _of_population(scope, r"^share_(below|at)_[^o]")
    if rows.is_empty():
        return
    lowest = rows.filter(statistic=rows["statistic"][0])
    if (latest := lowest.row(-1, named=True))["estimate"] is not None:
        share = scope.figure(latest).text
        lines = [f"In {latest['cycle']}, {share}% of the population scored {latest['name'].lower()} points."]
        for pair in scope.main_pairs:
            if (change := _changes(scope, lowest, pair).row(0, named=True))["p_value"] is not None:
                lines.append(
                    f"Since {pair[0]} that share has changed by {scope.figure(change).text} percentage "
                    f"points, which is {'' if is_significant(change) else 'not '}distinguishable from zero."
                )
        yield Bullets(lines)
    table = _table(scope, rows, "Per cent at each level, with changes in percentage points", "Score")
    figure = series.shares(rows.with_columns(pl.col("estimate") * 100))
    yield Exhibit(
        [CaptionedChart(figure, "The population by proficiency level, from the lowest on the left.")], table
    )
    above = _of_population(scope, "^share_at_or_above")
    yield Folded(_table(scope, above, "Per cent at or above each level", "Score"))
