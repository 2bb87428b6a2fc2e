"""Checks for rows and cycles that were copied."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl
from scipy import special

from irt_core._base.arrays import FloatArray, IntArray, ScoreArray
from irt_core.data.sample import row_hashes
from irt_core.review.checks.limits import FEWEST_PERSONS
from irt_core.review.findings import Finding, Severity
from irt_core.review.pairs import passes
from irt_core.review.summary import CycleSummary

RARE = 0.1  # a row is telling if chance would give it fewer equals than this
COPIED_SHARE = 0.03  # of the telling rows


def copied_cycle(summary: CycleSummary, earlier: CycleSummary, versus: str) -> Iterator[Finding]:
    """Domains in which every common item has exactly the counts that it had in the earlier cycle."""
    for name in [name for name in summary.domains if name in earlier.domains]:
        both = summary.domains[name].categories.join(earlier.domains[name].categories, ["item", "score"])
        items = both.group_by("item").agg(
            pl.col("n_persons").sum(), same=(pl.col("n_persons") == pl.col("n_persons_right")).all()
        )
        items = items.filter(pl.col("n_persons") >= FEWEST_PERSONS)
        # A few items may have been scored otherwise, or edited.
        if len(items) >= 3 and (n_same := int(items["same"].sum())) >= max(3, 0.75 * len(items)):
            message = f"it is a copy of {versus}: {n_same} of {len(items)} common items have the same counts"
            remedy = "Put the right file in its place, or take the copy out of the study."
            yield Finding("copied_cycle", Severity.STOP, message, remedy, name, versus=versus)


def copied_rows(
    outcomes: Mapping[str, ScoreArray],
    weights: FloatArray,
    summary: CycleSummary,
    source: CycleSummary,
    versus: str | None,
) -> Iterator[Finding]:
    """Rows of `source` that recur among a cycle's `outcomes`, on the common items, far beyond chance.

    Without `versus`, the source is the cycle itself. Short tests repeat rows by chance, so only rows that
    are improbable count: among all persons, or among the few who have the same weight.
    """
    rng = np.random.default_rng(0)
    hashes, sampled_hashes = (
        np.zeros(len(weights), np.uint64),
        np.zeros(len(source.sampled_weights), np.uint64),
    )
    shared = []
    for name in [name for name in summary.domains if name in source.domains]:
        domain, other = summary.domains[name], source.domains[name]
        _, here, there = np.intersect1d(domain.items["item"], other.items["item"], return_indices=True)
        keys = rng.integers(2**63, size=len(here))
        hashes += row_hashes(outcomes[name][:, here], keys)
        sampled_hashes += row_hashes(other.sampled[:, there], keys)
        shared.append((other.sampled[:, there], other.items[there]))
    itself = int(versus is None)
    if not shared or np.count_nonzero(_n_equal(hashes, sampled_hashes) > itself) < 5:
        return
    probabilities = np.exp(sum(_log_probabilities(*domain) for domain in shared))
    weight_bits, sampled_bits = weights.view(np.uint64), source.sampled_weights.view(np.uint64)
    for marks, sampled_marks in ((weight_bits * 0, sampled_bits * 0), (weight_bits, sampled_bits)):
        recurs = _n_equal(hashes + marks, sampled_hashes + sampled_marks) > itself
        chance = (_n_equal(marks, sampled_marks) - itself) * probabilities
        telling = chance < RARE
        observed, expected = np.count_nonzero(recurs & telling), chance[telling].sum()
        if observed - 2 * expected > max(COPIED_SHARE * telling.sum(), 5 * np.sqrt(expected) + 5):
            statistics = f"That holds for about {observed / telling.sum():.0%} of them."
            message = "many persons have the very same answers as another person"
            if versus is not None:
                message = f"many rows of {versus} are here again, with the very same answers"
            remedy = "Look for rows that were exported twice, filled down, or left from another file."
            yield Finding("copied_rows", Severity.STOP, message, remedy, statistics=statistics, versus=versus)
            return


def _n_equal(values: np.ndarray, wanted: np.ndarray) -> IntArray:
    ordered = np.sort(values)
    return np.asarray(np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted))


def _log_probabilities(outcomes: ScoreArray, items: pl.DataFrame) -> FloatArray:
    """Of each row's passes and fails under the Rasch model, at the ability that makes them likeliest.

    That overstates the chance that another person has the same answers. Items that do not discriminate would
    make common rows look improbable, and are left out.
    """
    is_sound = (items["discrimination"].fill_null(0) > 0.1).to_numpy()
    outcomes, items = outcomes[:, is_sound], items.filter(is_sound)
    if not len(items):
        return np.zeros(len(outcomes))
    passed = passes(outcomes, items["max_score"].to_numpy())
    logits = np.linspace(-8, 8, 65) - items["difficulty"].to_numpy()[:, None]
    failed = (outcomes >= 0) & ~passed
    return np.asarray((passed @ special.log_expit(logits) + failed @ special.log_expit(-logits)).max(axis=1))
