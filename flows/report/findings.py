"""What the review noticed, and what was decided."""

from collections.abc import Iterator

import polars as pl

from irt_core.review.findings import Severity
from trendlink.flows.report.blocks import Block, Row, Table, folded
from trendlink.flows.report.language import listed, noop, ntr, sentence, stored, tr
from trendlink.flows.report.scope import Views
from trendlink.schemas.published import ALL

MOST_UNFOLDED, MOST_ROWS = 10, 300  # of the findings that nobody has decided on
_ACTIONS = {
    "accept": noop("Accepted."),
    "unlink": noop("Taken out of the link."),
    "drop": noop("Not scored."),
    "unique": noop("Given parameters of its own."),
}


def findings(views: Views, jurisdiction: str | None) -> Iterator[Block]:
    """Those of one jurisdiction with those that all share, or every one."""
    if "review" not in views["lineage"]["step"]:
        yield tr("This version was published before trendlink reviewed deliveries.")
        return
    is_own = (
        pl.lit(True)
        if jurisdiction is None
        else pl.col("jurisdiction").fill_null(ALL).is_in([ALL, jurisdiction])
    )
    rows, is_decided = views["findings"].filter(is_own), pl.col("decision").is_not_null()
    text = tr(
        "Each cycle's responses were checked for signs of a broken delivery, and each item for its key "
        "and fit."
    )
    yield " ".join(
        [
            text,
            tr("Warnings and notes do not stop a publication.")
            if len(rows)
            else tr("The review has no finding."),
        ]
    )
    # A decision on an item needs no finding.
    decisions = views["decisions"].filter(is_own, pl.col("item").is_not_null())
    decisions = decisions.with_columns(
        decision=pl.format("{}: {}", "action", "reason"), message=pl.lit(None, pl.String)
    )
    unprompted = decisions.join(rows, ["item", "decision"], "anti", maintain_order="left")
    columns = ["cycle", "jurisdiction", "domain", "item", "message", "decision"]
    if len(decided := pl.concat([rows.filter(is_decided)[columns], unprompted[columns]])):
        yield _table(tr("Findings with a decision"), decided)
    for caption, severity in ((tr("Warnings"), Severity.WARNING), (tr("Notes"), Severity.NOTE)):
        if len(part := rows.filter(~is_decided, severity=severity.value)):
            table = _table(caption, part, MOST_ROWS)
            yield folded(table, MOST_UNFOLDED if severity is Severity.WARNING else 0)


def _table(caption: str, findings: pl.DataFrame, most: int | None = None) -> Table:
    """Items with the same finding share a row."""
    keys = ["cycle", "jurisdiction", "domain", "message", "decision"]
    merged = findings.group_by(keys, maintain_order=True).agg("item").rows()
    has_decisions = bool(findings["decision"].count())
    rows: list[Row] = [
        [
            ", ".join(stored(name) for name in place if name not in (None, ALL)) or tr("All"),
            listed(filter(None, items), 30),
            sentence(message) if message else "",
            *([_decision(decision)] if has_decisions else []),
        ]
        for *place, message, decision, items in merged[:most]
    ]
    more = len(merged) - len(rows)
    key = ntr("The export has {n} more row.", "The export has {n} more rows.", more) if more else ""
    return Table(
        caption,
        [tr("Where"), tr("Items"), tr("Finding"), *([tr("Decision")] if has_decisions else [])],
        rows,
        key,
    )


def _decision(text: str) -> str:
    action, _, reason = text.partition(": ")
    return f"{tr(_ACTIONS[action])} {sentence(reason)}" if action in _ACTIONS else sentence(text)
