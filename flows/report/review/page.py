"""The review page: findings, flagged items, each domain's link and reliability, and the other items.

A study has hundreds of items, which matplotlib would need a minute for, so the template draws the charts.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from operator import itemgetter
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from irt_core.review.checks.agreement import link_difficulties
from irt_core.review.checks.fitted import LARGE_DIF, RMSD_LIMIT
from irt_core.review.findings import Severity
from trendlink.flows.pipeline.gate import ReviewedFinding
from trendlink.flows.pipeline.trial import ItemReview

MOST_GROUPS = 6  # whose DIF is shown for an item and cycle: those with the largest
MOST_NAMED = 5  # items that are named in a chart of the link

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class ItemInCycle:
    cycle: str
    figures: dict[str, Any]  # its rows of item_statistics, item_parameters and item_fit in one
    categories: Rows
    options: Rows
    curves: dict[int, Rows]  # by score
    dif: Rows


@dataclass(frozen=True)
class ItemCard:
    anchor: str
    item: str
    domain: str
    label: str
    findings: list[ReviewedFinding]
    cycles: list[ItemInCycle]

    @property
    def rank(self) -> int:
        """Its gravest finding's place among the severities; past them if it has none."""
        return min(
            (list(Severity).index(each.finding.severity) for each in self.findings), default=len(Severity)
        )


@dataclass(frozen=True)
class LinkChart:
    cycle: str
    before: str
    points: Rows  # item, x, y, is_named
    extent: int  # both axes run from minus this to this
    correlation: float


def render(review: ItemReview) -> str:
    cards = sorted(_cards(review), key=lambda card: card.rank)
    domains = sorted({card.domain for card in cards})
    by_code = defaultdict(list)
    for card in cards:
        for code in dict.fromkeys(each.finding.code for each in card.findings):
            by_code[code].append(card)
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent.parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"fixed": _fixed, "percent": _percent}
    return templates.get_template("review/page.html").render(
        review=review,
        general=[each for each in review.findings if each.finding.item is None],
        flagged=[card for card in cards if card.findings],
        others=[card for card in cards if not card.findings],
        anchors={card.item: card.anchor for card in cards},
        flagged_items={card.item for card in cards if card.findings},
        links={domain: list(_link_charts(review, domain)) for domain in domains},
        by_code=by_code,
        rmsd_limit=RMSD_LIMIT,
        dif_limit=LARGE_DIF,
        n_stopping=sum(each.stops for each in review.findings),
        has_positions=any(
            each.figures.get("position_effect") is not None for card in cards for each in card.cycles
        ),
    )


def _cards(review: ItemReview) -> Iterator[ItemCard]:
    findings = defaultdict(list)
    for reviewed in review.findings:
        # A finding on many items names them in its evidence.
        for item in [reviewed.finding.item] if reviewed.finding.item else reviewed.finding.evidence:
            findings[item].append(reviewed)
    fitted = {name: _by(rows, "cycle", "item") for name, rows in review.fitted.items()}
    cycles = defaultdict(list)
    for cycle, summary in review.summaries.items():
        for name, domain in summary.domains.items():
            categories = _by(domain.categories, "item")
            options = {} if domain.distractors is None else _by(domain.distractors, "item")
            for figures in domain.items.rows(named=True):
                item = figures["item"]
                rows = {view: by_item.get((cycle, item), []) for view, by_item in fitted.items()}
                for row in (*rows.get("item_parameters", []), *rows.get("item_fit", [])):
                    figures = row | figures
                curves = defaultdict(list)
                for point in rows.get("item_curves", []):
                    curves[point["score"]].append(point)
                dif = _largest_dif(rows.get("item_dif", []))
                cycles[name, item].append(
                    ItemInCycle(cycle, figures, categories[item,], options.get((item,), []), curves, dif)
                )
    for number, ((domain_name, item), in_cycles) in enumerate(sorted(cycles.items()), 1):
        yield ItemCard(
            f"item-{number}", item, domain_name, review.labels.get(item, ""), findings[item], in_cycles
        )


def _largest_dif(rows: Rows) -> Rows:
    """Of two groups only the first, which the second mirrors."""
    by_grouping = defaultdict(list)
    for row in rows:
        if row["dif"] is not None:
            by_grouping[row["grouping"]].append(row)
    shown = [row for each in by_grouping.values() for row in (each[:1] if len(each) == 2 else each)]
    return sorted(shown, key=lambda row: -abs(row["dif"]))[:MOST_GROUPS]


def _link_charts(review: ItemReview, name: str) -> Iterator[LinkChart]:
    domains = {cycle: each.domains[name] for cycle, each in review.summaries.items() if name in each.domains}
    for before, cycle in pairwise(domains):
        common = link_difficulties(domains[cycle], domains[before])
        if len(common) < 3:
            continue
        x, y = (pl.col(column) - pl.col(column).mean() for column in ("difficulty_before", "difficulty"))
        distance = (x - y).abs()
        is_named = (distance.rank("ordinal", descending=True) <= MOST_NAMED) & (distance > 0.5)
        points = common.select("item", x=x, y=y, is_named=is_named)
        extent = ceil(max(abs(points["x", "y"].to_numpy()).max(), 1))
        # Of two names that would print over each other, the first stays.
        names, rows = list[dict[str, Any]](), points.rows(named=True)
        for row in filter(itemgetter("is_named"), rows):
            near = (
                abs(row["y"] - name["y"]) < extent / 12 and abs(row["x"] - name["x"]) < extent / 2
                for name in names
            )
            row["is_named"] = not any(near)
            names.append(row)
        yield LinkChart(cycle, before, rows, extent, points.select(pl.corr("x", "y")).item())


def _by(table: pl.DataFrame, *keys: str) -> dict[tuple[str, ...], Rows]:
    rows = defaultdict(list)
    for row in table.rows(named=True):
        rows[tuple(row[key] for key in keys)].append(row)
    return dict(rows)


def _fixed(value: float | None, digits: int = 2) -> str:
    return "" if value is None or value != value else f"{value:z,.{digits}f}".replace("-", "−")


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.0%}"
