"""Checks of one domain's items before any fit: their scores, their keys, and copies."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from irt_core.options.validation import listed
from irt_core.review.checks.limits import CERTAIN, FEWEST_PERSONS, SURE, many
from irt_core.review.findings import Finding, Severity
from irt_core.review.summary import DomainSummary

WEAK_CORRELATION = 0.1
OMISSION_JUMP = 0.10
FEWEST_ITEMS = 3  # that a calibration needs
# With fewer persons, an easy item is constant, or a rare score is missing, by chance.
PERSONS_FOR_CONSTANT, PERSONS_FOR_EMPTY = 50, 200


def degenerate_items(domain: DomainSummary) -> Iterator[Finding]:
    """Items that are constant or have an empty score category, which cannot be calibrated in full."""
    used = pl.col("share").fill_null(0) > 0
    items = domain.categories.group_by("item", maintain_order=True).agg(
        pl.col("n_persons").sum(), seen=pl.col("score").filter(used), empty=pl.col("score").filter(~used)
    )
    faults, n_telling, n_usable = {}, 0, len(items)
    remedy = "Check `max_score`, `key` and `score_map` in the item table against the codes in the file."
    for item, n_persons, seen, empty in items.filter(pl.col("empty").list.len() > 0).rows():
        code, state, fault = (
            "empty_category",
            "has an empty category",
            f"nobody scored {listed(map(str, empty), 5)}",
        )
        if len(seen) < 2:
            code, state = "constant_item", "is constant"
            fault = f"every score is {seen[0]}" if seen else "nobody has a score"
        is_lost = len(seen) < 2 or empty[0] < seen[-1]
        message = f"it {state}, so " + ("the data give it no parameters" if is_lost else "it cannot link")
        sentence = f"{fault.capitalize()}."
        statistics, detail = (sentence, None) if n_persons >= FEWEST_PERSONS else (None, sentence)
        yield Finding(
            code, Severity.WARNING, message, remedy, item=item, statistics=statistics, detail=detail
        )
        faults[item] = f"{item}: {fault}"
        n_usable -= is_lost
        n_telling += n_persons >= (
            PERSONS_FOR_CONSTANT if len(seen) < 2 or empty[0] == 0 else PERSONS_FOR_EMPTY
        )
    if many(n_telling, len(items)) or n_usable < min(FEWEST_ITEMS, len(items)):
        message = (
            f"{len(faults)} of {len(items)} items are constant or have an empty category: {listed(faults)}"
        )
        detail = f"{listed(faults.values())}."
        yield Finding(
            "degenerate_items", Severity.STOP, message, remedy, detail=detail, evidence=tuple(faults)
        )


def miskeyed_items(
    domain: DomainSummary, efficiency: float, before: pl.DataFrame | None
) -> Iterator[Finding]:
    """Items whose credit goes to weaker persons, or that have lost the discrimination that they had.

    `before` has each item's row of a summary from when it was last given, with that cycle.
    """
    items = domain.items.filter(pl.col("n_persons") >= FEWEST_PERSONS).drop_nulls("discrimination")
    items = items.with_columns(n_effective=pl.col("n_persons") * efficiency)
    better = _better_options(domain.distractors, efficiency)
    collapsed = {} if before is None else _collapsed(items, before, efficiency)
    remedy, suspects = (
        "Check the key or score map, also on each form, and that the column holds this item.",
        [],
    )
    for item, r, n in items["item", "discrimination", "n_effective"].rows():
        detail, statistics = None, f"Its item-rest correlation is {r:.2f}."
        if r < WEAK_CORRELATION and item in better:
            message = "those who chose a wrong option do better on the other items than those with credit"
            detail = f"That option is {better[item]}."
        elif r * np.sqrt(n) < -SURE:
            message = "higher scores go with lower scores on the other items"
        elif item in collapsed:
            message = "it no longer discriminates as it did"
            statistics = collapsed[item]
        else:
            continue
        suspects.append(item)
        yield Finding(
            "wrong_key", Severity.WARNING, message, remedy, item=item, statistics=statistics, detail=detail
        )

    remedy = (
        "Check the keys and score maps, the order of the columns, and whether forms have keys of their own."
    )
    unpopular = _unpopular_keys(domain.distractors)
    typical = float(np.median(items["discrimination"])) if len(items) >= 5 else 1.0
    if many(len(suspects), len(items)):
        message = f"{len(suspects)} of {len(items)} items seem to be miskeyed: {listed(suspects)}"
        yield Finding("miskeyed_items", Severity.STOP, message, remedy, evidence=tuple(suspects))
    elif unpopular and typical < 2 * WEAK_CORRELATION:
        message = f"on most items a wrong option is chosen twice as often as the key: {listed(unpopular)}"
        yield Finding("miskeyed_items", Severity.STOP, message, remedy, evidence=tuple(unpopular))
    elif typical + CERTAIN / np.sqrt(max(float(items["n_effective"].sum()), 1)) < WEAK_CORRELATION:
        message, statistics = (
            "the items hardly correlate with each other",
            f"The median item-rest correlation is {typical:.2f}.",
        )
        remedy = "Check the keys, and that no column was sorted apart from the others."
        yield Finding("miskeyed_items", Severity.STOP, message, remedy, statistics=statistics)


def copied_columns(domain: DomainSummary) -> Iterator[Finding]:
    if pairs := [f"{other} = {item}" for item, other in domain.copied_items["item", "other"].rows()]:
        message = f"these items have the same answers as each other: {listed(pairs)}"
        remedy = "Export the file again. If one item of a pair is derived from the other, drop it."
        yield Finding("copied_columns", Severity.STOP, message, remedy, evidence=tuple(pairs))


def omission_jumps(domain: DomainSummary, before: pl.DataFrame) -> Iterator[Finding]:
    """Items omitted far more or less often than when they were last given.

    `before` has item, cycle, omitted_rate and n_presented, from cycles that tell omitted from wrong.
    """
    if not domain.items["n_omitted"].sum():
        return
    both = domain.items.join(before, "item", suffix="_before", maintain_order="left")
    columns = "item", "omitted_rate", "n_presented", "cycle", "omitted_rate_before", "n_presented_before"
    for item, rate, n, cycle, earlier, n_earlier in both.select(columns).drop_nulls().rows():
        error = np.sqrt(abs(rate * (1 - rate) / n + earlier * (1 - earlier) / n_earlier))
        if min(n, n_earlier) >= FEWEST_PERSONS and abs(rate - earlier) > max(OMISSION_JUMP, SURE * error):
            message = f"it is omitted far {'more' if rate > earlier else 'less'} often than in {cycle}"
            statistics = f"{rate:.0%} omit it, after {earlier:.0%}."
            remedy = "Check its codes, its position and its layout."
            yield Finding(
                "omission_jump",
                Severity.WARNING,
                message,
                remedy,
                item=item,
                statistics=statistics,
                versus=cycle,
            )


def _better_options(distractors: pl.DataFrame | None, efficiency: float) -> dict[str, str]:
    """By item: an option without credit whose choosers surely have higher rest scores than the key's."""
    if distractors is None:
        return {}
    options = distractors.drop_nulls("mean_rest_score").filter(pl.col("n_persons") > 1)
    n, place = pl.col("n_persons"), ["item", "form"]
    credited = options.filter(pl.col("score") > 0).group_by(place)
    keys = credited.agg(n_key=n.sum(), key_mean=(pl.col("mean_rest_score") * n).sum() / n.sum())
    lead = (pl.col("mean_rest_score") - pl.col("key_mean")) / (
        (1 / n + 1 / pl.col("n_key")) / efficiency
    ).sqrt()
    wrong = options.filter(score=0).join(keys, place, nulls_equal=True).with_columns(lead=lead)
    return {
        item: code if form is None else f"{code} on form {form}"
        for item, form, code in wrong.filter(pl.col("lead") > SURE)
        .sort("lead", "code")["item", "form", "code"]
        .rows()
    }


def _collapsed(items: pl.DataFrame, before: pl.DataFrame, efficiency: float) -> dict[str, str]:
    """By item whose correlation with the others has surely halved: a sentence with the figures.

    Items with one fault hold up each other's item-rest correlation, and routing leaves little of the median.
    """
    # Near the floor and the ceiling a correlation falls with a true change of ability.
    both = items.join(before, "item", suffix="_before").filter(pl.col("facility").is_between(0.1, 0.9))
    rest_variance = (1 / pl.col("n_persons") + 1 / pl.col("n_persons_before")) / efficiency
    median_variance = pl.col("correlation_variance") + pl.col("correlation_variance_before")
    sentences = {}
    for column, name, least, variance in (
        ("median_correlation", "median correlation with the other items", 0.08, median_variance),
        ("discrimination", "item-rest correlation", 0.2, rest_variance),
    ):
        now, then = pl.col(column), pl.col(f"{column}_before")
        # A narrower population lowers all correlations alike, within bounds.
        expected = then * (now / then).quantile(0.7).clip(0.5, 1)
        fallen = both.filter(then > least).filter(now < expected / 2, expected - now > SURE * variance.sqrt())
        for item, cycle, r, earlier in fallen.select("item", "cycle", now, then).rows():
            sentences[item] = f"Its {name} is {r:.2f}, after {earlier:.2f} in {cycle}."
    return sentences


def _unpopular_keys(distractors: pl.DataFrame | None) -> list[str]:
    """The items whose key is chosen half as often as a wrong option, if they are most of the keyed items.

    When most keys are wrong, so is the rest score, and correlations tell nothing.
    """
    if distractors is None:
        return []
    share, score = pl.col("share"), pl.col("score")
    items = (
        distractors.filter("is_keyed")
        .group_by("item", maintain_order=True)
        .agg(
            pl.col("n_persons").sum(),
            unpopular=share.filter(score == 0).max() > 2 * share.filter(score > 0).sum(),
            n_options=pl.len(),
        )
        .filter(pl.col("n_persons") >= FEWEST_PERSONS, pl.col("n_options") > 2)
    )
    unpopular = items.filter("unpopular")["item"].to_list()
    return unpopular if len(unpopular) >= max(4, len(items) / 2) else []
