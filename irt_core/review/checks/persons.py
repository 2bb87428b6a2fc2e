"""Checks of who took the test, and of how much of it they answered."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.options.validation import listed
from irt_core.review.checks.limits import CERTAIN, FEWEST_PERSONS, SURE
from irt_core.review.findings import Finding, Severity
from irt_core.review.summary import SENATE, CycleSummary, Share

# Changes of a share between cycles: for a warning, and for a stop.
ABSENCE_JUMP = (0.03, 0.08)
UNANSWERED_JUMP = (0.05, 0.17)  # coded answers count by the study's rules, and a harder test has more
BLANK_JUMP = 0.08  # for a stop: blank answers are ignored, which raises the scores of those who skip
GROUP_SHIFT = (0.10, 0.25)
ZERO_HEAP = (0.005, 0.02)
ROTATION_CHANGE = 0.15  # of the share of persons who have a domain
LARGE_GROUP = 0.08
# A weight dominates if it is this many times the median, and this many times the next lower weight.
WEIGHT_RATIO, WEIGHT_GAP = 25, 6


def dominating_weights(weights: FloatArray, senate: pl.Series | None) -> Iterator[Finding]:
    """A few weights that stand apart from all others, and cost a fifth of the effective sample size.

    Strata of the senate weights may have weights of quite different sizes, so each is judged alone.
    """
    strata = (
        [weights]
        if senate is None
        else [weights[(senate == each).to_numpy()] for each in senate.unique().sort()]
    )
    for stratum in strata:
        ordered = np.sort(stratum[stratum > 0])[::-1]
        if len(ordered) < FEWEST_PERSONS:
            continue
        top, median = ordered[: len(ordered) // 20 + 1], np.median(ordered)
        apart = (top >= WEIGHT_GAP * ordered[1 : len(top) + 1]) & (top >= WEIGHT_RATIO * median)
        n_large = int(np.flatnonzero(apart).max(initial=-1)) + 1
        large = ordered[:n_large]
        if large @ large > (ordered @ ordered) / 5:
            yield Finding(
                "dominating_weight",
                Severity.STOP,
                "one person's weight dominates the sample"
                if n_large == 1
                else "a few weights dominate the sample",
                "If that is a missing code or a misplaced decimal mark, correct the weight.",
                detail=f"Found {listed((f'{weight:g}' for weight in large), 5)} where the median is "
                f"{median:g}. That is {large.sum() / ordered.sum():.1%} of all weight.",
            )
            return


def zero_heap(credit_counts: IntArray) -> Iterator[Finding]:
    """More persons without any credit than the numbers with credit on one and two items make likely."""
    none, one, two, n_persons = credit_counts.tolist()
    # A hard test piles up at 0 by degrees, so the step from 2 to 1 is carried on, up to a doubling.
    expected = max(one * min(one / max(two, 1), 2), one, 1)
    excess, error = none - expected, np.sqrt(none + expected)
    if none > 1.5 * expected and excess > max(SURE * error, ZERO_HEAP[0] * n_persons):
        stops = none > 2.5 * expected and excess > max(CERTAIN * error, ZERO_HEAP[1] * n_persons)
        yield Finding(
            "zero_scores",
            Severity.STOP if stops else Severity.WARNING,
            "far more persons score 0 on every item than the other scores make likely",
            "If they were absent, their cells must be blank or have a `not_administered` code.",
            statistics=f"{none:,} persons ({none / n_persons:.1%}) do, and {one / n_persons:.1%} score 1.",
        )


def absence_jump(summary: CycleSummary, earlier: Mapping[str, CycleSummary]) -> Iterator[Finding]:
    if jump := _jump(summary.absent, {name: each.absent for name, each in earlier.items()}, ABSENCE_JUMP):
        severity, versus = jump
        yield Finding(
            "absence_jump",
            Severity.WARNING if _rotation_changed(summary, earlier[versus]) else severity,
            f"the share of absent persons, who gave no answer, differs from that of {versus}",
            "Check that all item columns were read, and that the weights allow for those who were absent.",
            statistics=f"It is {summary.absent.value:.0%} of {summary.n_persons:,}, after "
            f"{earlier[versus].absent.value:.0%}. They are left out.",
            versus=versus,
        )


def _rotation_changed(*cycles: CycleSummary) -> bool:
    """Whether the booklets share out the domains anew. Some may hold only domains that the study lacks."""
    names = {name for cycle in cycles for name in cycle.domains}
    coverage = [
        [cycle.domains[name].n_persons if name in cycle.domains else 0 for name in sorted(names)]
        for cycle in cycles
    ]
    n_present = [[max(cycle.n_persons - cycle.n_absent, 1)] for cycle in cycles]
    return len(names) > 1 and bool(np.ptp(np.divide(coverage, n_present), axis=0).max() > ROTATION_CHANGE)


def unanswered_jump(summary: CycleSummary, earlier: Mapping[str, CycleSummary]) -> Iterator[Finding]:
    """A jump in the cells that are omitted, not reached or blank, or a move between coded and blank."""
    # In an adaptive test most cells are blank by design.
    counts_blanks = all(each.blank_rate < 0.3 for each in earlier.values())

    def without_answer(cycle: CycleSummary) -> Share:
        blank = cycle.blank_rate if counts_blanks else 0
        return Share(blank + (1 - blank) * cycle.unanswered.value, cycle.unanswered.variance)

    def blanks_differ(cycle: CycleSummary) -> bool:
        coded, blank = (
            summary.unanswered.value - cycle.unanswered.value,
            summary.blank_rate - cycle.blank_rate,
        )
        have_swapped = coded * blank < 0 and min(abs(coded), abs(blank)) > 0.025
        return counts_blanks and (have_swapped or abs(blank) > BLANK_JUMP)

    jump = _jump(
        without_answer(summary),
        {name: without_answer(each) for name, each in earlier.items()},
        UNANSWERED_JUMP,
    )
    if earlier and all(blanks_differ(each) for each in earlier.values()):
        jump = Severity.STOP, list(earlier)[-1]
    if jump:
        severity, versus = jump
        message = f"the share of unanswered items differs from that of {versus}"
        statistics = f"{summary.unanswered.value:.0%} are omitted or not reached, after "
        statistics += f"{earlier[versus].unanswered.value:.0%}."
        if counts_blanks and abs(summary.blank_rate - earlier[versus].blank_rate) > 0.01:
            statistics += f" {summary.blank_rate:.0%} are blank, after {earlier[versus].blank_rate:.0%}."
        remedy = "Check the missing codes and `blank`: a skipped answer must count alike in all cycles."
        yield Finding("unanswered_jump", severity, message, remedy, statistics=statistics, versus=versus)


def population_change(summary: CycleSummary, earlier: CycleSummary, versus: str) -> Iterator[Finding]:
    """Senate strata that come or go, and large groups that come, go or change their share."""
    for grouping in summary.composition["grouping"].unique(maintain_order=True):
        now, then = (
            each.composition.filter(grouping=grouping).drop_nulls("value") for each in (summary, earlier)
        )
        # A column that is mostly blank says little about who is in the population.
        if min(now["share"].sum(), then["share"].sum()) < 0.5:
            continue
        values = (
            now.join(then, "value", how="full", coalesce=True, suffix="_before").fill_null(0).sort("value")
        )
        sizes = float(now["n_persons"].sum()), float(then["n_persons"].sum())
        if finding := _changed_groups(grouping, values, sizes[0] / sizes[1], versus):
            yield finding


def _changed_groups(grouping: str, values: pl.DataFrame, size_ratio: float, versus: str) -> Finding | None:
    is_new, is_gone = pl.col("n_persons_before") == 0, pl.col("n_persons") == 0
    change = (pl.col("share") - pl.col("share_before")).abs()
    # A group that one sample lacks has the variance there that the other sample suggests.
    variance = pl.max_horizontal("variance", pl.col("variance_before") / size_ratio)
    variance += pl.max_horizontal("variance_before", pl.col("variance") * size_ratio)
    sure = (change > CERTAIN * variance.sqrt()) & (
        pl.max_horizontal("n_persons", "n_persons_before") >= FEWEST_PERSONS
    )
    counts = pl.lit(True) if grouping == SENATE else sure & (change >= LARGE_GROUP)
    new, gone = (values.filter(which, counts)["value"].to_list() for which in (is_new, is_gone))
    shifted = values.filter(sure, change >= GROUP_SHIFT[0], ~is_new, ~is_gone)
    if not (new or gone or len(shifted)):
        return None
    kinds = {"new": new, "gone": gone, "of another size": shifted["value"].to_list()}
    parts = [
        f"{listed(names)} {'is' if len(names) == 1 else 'are'} {state}"
        for state, names in kinds.items()
        if names
    ]
    shares = [
        f"{value} has {share:.0%} of the weight, after {before:.0%}."
        for value, share, before in values.filter(sure, change >= LARGE_GROUP)[
            "value", "share", "share_before"
        ].rows()
    ]
    # Groups that take the place of others were renamed, merged or split; so were those that turn blank.
    balance = values.select(
        pl.col("share").filter(is_new).sum() - pl.col("share_before").filter(is_gone).sum()
    ).item()
    turned_blank = float((values["share"] - values["share_before"]).sum())
    stops = bool(new or gone) and (grouping == SENATE or abs(balance - turned_blank) >= LARGE_GROUP)
    stops |= not (new or gone) and shifted.select(change.max()).item() - abs(turned_blank) >= GROUP_SHIFT[1]
    return Finding(
        "population_change",
        Severity.STOP if stops else Severity.WARNING,
        f'the population differs from that of {versus} in "{grouping}": {"; ".join(parts)}',
        "A trend needs one population. Check that the delivery is whole, and coded as before.",
        statistics=" ".join(shares) or None,
        versus=versus,
        evidence=(grouping, *new, *gone, *shifted["value"]),
    )


def _jump(
    share: Share, earlier: Mapping[str, Share], limits: tuple[float, float]
) -> tuple[Severity, str] | None:
    """A jump is from the nearest of the earlier cycles, so that a return to an earlier level is none."""
    if not earlier:
        return None
    versus = min(reversed(list(earlier)), key=lambda name: abs(share.value - earlier[name].value))
    size, error = abs(share.value - earlier[versus].value), np.sqrt(share.variance + earlier[versus].variance)
    if size > max(limits[1], CERTAIN * error):
        return Severity.STOP, versus
    return (Severity.WARNING, versus) if size > max(limits[0], SURE * error) else None
