"""All checks of a cycle's responses and persons that need no fit."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import polars as pl

from irt_core._base.arrays import FloatArray, ScoreArray
from irt_core.review.checks import agreement, copies, items, persons
from irt_core.review.findings import Finding, Severity
from irt_core.review.summary import CycleSummary


def screen(
    outcomes: Mapping[str, ScoreArray],
    weights: FloatArray,
    senate: pl.Series | None,
    summary: CycleSummary,
    earlier: Mapping[str, CycleSummary],
) -> Iterator[Finding]:
    """Check a cycle alone and against the `earlier` ones, which are in their order.

    `outcomes` is by domain, and `senate` has each person's stratum of the senate weights.
    """
    yield from persons.dominating_weights(weights, senate)
    yield from copies.copied_rows(outcomes, weights, summary, summary, None)
    for name, cycle in earlier.items():
        whole = list(copies.copied_cycle(summary, cycle, name))
        yield from whole or copies.copied_rows(outcomes, weights, summary, cycle, name)
    yield from persons.absence_jump(summary, earlier)
    yield from persons.unanswered_jump(summary, earlier)
    if earlier:
        previous = list(earlier)[-1]
        yield from persons.population_change(summary, earlier[previous], previous)
    heaps = list(persons.zero_heap(summary.credit_counts))
    yield from heaps
    for name, domain in summary.domains.items():
        yield from _in_domain(name, _screen_domain(name, summary, earlier))
        # Those who missed one session have zeros in one domain only.
        if len(summary.domains) > 1 and not any(heap.severity is Severity.STOP for heap in heaps):
            yield from _in_domain(name, persons.zero_heap(domain.credit_counts))


def _screen_domain(
    name: str, summary: CycleSummary, earlier: Mapping[str, CycleSummary]
) -> Iterator[Finding]:
    domain = summary.domains[name]
    earlier = {cycle: each for cycle, each in earlier.items() if name in each.domains}
    history = [each.domains[name].items.with_columns(cycle=pl.lit(cycle)) for cycle, each in earlier.items()]
    yield from items.degenerate_items(domain)
    yield from items.miskeyed_items(domain, summary.efficiency, _last_given(history))
    yield from items.copied_columns(domain)
    yield from agreement.disagreeing_forms(domain)
    # A cycle whose files do not tell omitted from wrong has no rates to compare.
    if (before := _last_given([table for table in history if table["n_omitted"].sum()])) is not None:
        yield from items.omission_jumps(domain, before)
    # Each item is compared with the cycle that last had it, since that is the link which it carries.
    compared: set[str] = set()
    for cycle in reversed(earlier):
        common = agreement.link_difficulties(domain, earlier[cycle].domains[name])
        if len(set(common["item"]) - compared) >= 3:
            yield from agreement.uncorrelated_link(common, cycle)
            compared |= set(common["item"])


def _last_given(history: list[pl.DataFrame]) -> pl.DataFrame | None:
    return pl.concat(history).unique("item", keep="last", maintain_order=True) if history else None


def _in_domain(name: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    return (replace(finding, domain=name) for finding in findings)
