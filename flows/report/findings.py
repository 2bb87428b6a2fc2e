"""What the review noticed, and what was decided."""

from collections.abc import Iterator

import polars as pl

from irt_core.review.findings import Severity
from trendlink.flows.report.blocks import Block, Folded, Table
from trendlink.flows.report.scope import Views, capital, listed
from trendlink.schemas.published import ALL

MOST_UNFOLDED = 15  # rows


def in_summary(views: Views) -> Iterator[str]:
    """A reader of the summary must learn that the data were published against a finding."""
    accepted = views["findings"].filter(severity=Severity.STOP.value)
    if len(accepted):
        cycles = listed(accepted["cycle"].drop_nulls().unique(maintain_order=True).to_list())
        yield (
            f"The review of the data questioned {cycles}, and the data were accepted as they are. "
            "The section on the review gives each finding, and the reason."
        )


def findings(views: Views) -> Iterator[Block]:
    if "review" not in views["lineage"]["step"]:
        yield "This version was published before trendlink reviewed deliveries."
        return
    rows = views["findings"]
    is_decided = pl.col("decision").is_not_null()
    parts = {
        "Findings with a decision": rows.filter(is_decided),
        "Warnings": rows.filter(~is_decided, severity=Severity.WARNING.value),
        "Notes": rows.filter(~is_decided, severity=Severity.NOTE.value),
    }
    yield (
        "Each cycle was checked for signs of a broken delivery, and each item for its key, fit and drift. "
        + ("Warnings and notes do not stop an update." if len(rows) else "The review has no finding.")
    )
    for caption, part in parts.items():
        if len(part):
            table = _table(caption, part)
            yield table if len(table.rows) <= MOST_UNFOLDED or part["decision"].count() else Folded(table)


def _table(caption: str, findings: pl.DataFrame) -> Table:
    """Items with the same finding share a row."""
    keys = ["cycle", "jurisdiction", "domain", "message", "decision"]
    merged = findings.group_by(keys, maintain_order=True).agg("item")
    has_decisions = bool(findings["decision"].count())
    rows = [
        [
            ", ".join(name for name in place if name not in (None, ALL)),
            ", ".join(filter(None, items)),
            f"{capital(message)}.",
            *([decision] if has_decisions else []),
        ]
        for *place, message, decision, items in merged.rows()
    ]
    return Table(caption, ["Cycle", "Items", "Finding", *(["Decision"] if has_decisions else [])], rows)
