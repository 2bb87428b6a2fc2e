"""Checks for persons and items that a delivery should have, and lacks."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from irt_core.options.validation import listed
from irt_core.review.checks.limits import many
from irt_core.review.findings import Finding, Severity
from irt_core.review.summary import CycleSummary

SHRINKAGE = (0.01, 0.05)  # of a published cycle's persons: for a warning, and for a stop
FEWEST_LOST = 10  # persons, for a stop


@dataclass(frozen=True)
class ExpectedItems:
    """What the item table, the files' headers and the last publication say of one domain of a cycle."""

    columns: Mapping[str, str]  # of each item that the cycle may have
    stated: Collection[str]  # the items that the item table lists for this very cycle
    in_files: Collection[str]  # those that have a column, even a blank one
    published: Collection[str]  # those that an earlier delivery of the cycle had
    unread: Collection[str]  # the files' columns that the study does not use


def shrunken_cycle(n_persons: Mapping[str, int], published: Mapping[str, int]) -> Iterator[Finding]:
    """Compare a cycle's persons with those of its last published delivery. Both are by domain."""
    losses = {domain: before - n_persons.get(domain, 0) for domain, before in published.items() if before}
    if not losses:
        return
    domain = max(losses, key=lambda domain: losses[domain] / published[domain])
    share = losses[domain] / published[domain]
    if share >= SHRINKAGE[0]:
        yield Finding(
            "shrunken_cycle",
            Severity.STOP if share >= SHRINKAGE[1] and losses[domain] >= FEWEST_LOST else Severity.WARNING,
            "it has fewer persons than when it was published",
            "Check that every file is whole, and has finished arriving.",
            domain,
            statistics=f"It had {published[domain]:,}, and has lost {share:.0%}.",
        )


def lost_jurisdictions(names: Collection[str]) -> Iterator[Finding]:
    if names:
        message = f"the cycle was published with {listed(names)}, which its files no longer have"
        remedy = "Check that every file is whole, and that the jurisdictions are spelt as before."
        yield Finding("lost_jurisdictions", Severity.STOP, message, remedy, evidence=tuple(names))


def lost_items(
    domain: str, expected: ExpectedItems, summary: CycleSummary, previous: CycleSummary | None
) -> Iterator[Finding]:
    """Items without any answer that the cycle was probably meant to have. Others are taken to be retired."""

    def items_of(cycle: CycleSummary | None) -> set[str]:
        return set(cycle.domains[domain].items["item"]) if cycle and domain in cycle.domains else set()

    present, before = items_of(summary), items_of(previous)
    missing = [item for item in expected.columns if item not in present]
    unread = {column: _name_parts(column) for column in expected.unread} if missing else {}
    renamed = {}
    for item in missing:
        name = _name_parts(expected.columns[item])
        if similar := [
            column for column, parts in unread.items() if name in parts and re.search("[^ 0-9]", name)
        ]:
            renamed[item] = similar[0]
    lost = [
        item for item in missing if item in renamed or item in expected.stated or item in expected.published
    ]

    # Retired items are replaced, or leave the files. A test that is much shorter beside blank columns, or
    # beside as many unknown ones, has lost them.
    gone = [item for item in missing if item in before]
    if previous is not None and gone and not many(len(lost), len(lost) + len(present)):
        has_traces = 2 * (len(unread) + sum(item in expected.in_files for item in gone)) >= len(gone)
        if summary.test_length < (0.75 if has_traces else 0.45) * previous.test_length:
            lost = sorted({*lost, *gone})
    if lost:
        stops = many(len(lost), len(lost) + len(present))
        yield Finding(
            "lost_items",
            Severity.STOP if stops else Severity.WARNING,
            f"{len(lost)} of {len(lost) + len(present)} items have no answer at all: {listed(lost)}",
            "Check the columns' names against the item table. If the items were not given, drop them.",
            domain,
            detail=f"These columns are not read: {listed(renamed.values())}." if renamed else None,
            evidence=tuple(lost),
        )


def unrepeated_persons(ids: Collection[str], earlier: Mapping[str, Collection[str]]) -> Iterator[Finding]:
    """A cycle that shares no person with the earlier ones, in a study that says the same persons recur."""

    def plain(names: Collection[str]) -> set[str]:
        return {re.sub("(^|/)0+", r"\1", name) for name in names}

    if earlier and plain(ids).isdisjoint(name for names in earlier.values() for name in plain(names)):
        message = f"same_persons is set, but none of its ids is in {listed(earlier)}"
        yield Finding("unrepeated_persons", Severity.WARNING, message, "Check `person`.")


def _name_parts(column: str) -> str:
    """Its words and numbers between spaces, so that " r 17 " is found in R017_r, and not in R170."""
    parts = re.findall(r"[^\W\d_]+|\d+", column.casefold())
    return f" {' '.join(part.lstrip('0') or '0' for part in parts)} "
