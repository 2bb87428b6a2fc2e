"""The table of item statistics, and what in it deserves a look before any fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.classical import item_scores, tally
from trendlink.flows.ingest.scoring import NOT_REACHED, OMITTED, ScoredCycle
from trendlink.flows.ingest.stored import RawCycle
from trendlink.schemas.problems import some

SURE = 3.0  # standard errors: a study has hundreds of items, and few should be flagged by chance
OMISSION_JUMP = 0.10
FEWEST_PERSONS = 30
WEAK_CORRELATION = 0.1
STATISTICS = pl.Schema(
    {"item": pl.String}
    | dict.fromkeys(("max_score", "n_presented", "n_persons", "n_omitted", "n_not_reached"), pl.Int64)
    | dict.fromkeys(("omitted_rate", "not_reached_rate", "mean_score", "facility"), pl.Float64)
    | {"item_rest_correlation": pl.Float64}
)


@dataclass(frozen=True)
class Finding:
    kind: str  # "wrong key", "omission jump", "zero scores" or "same persons"
    cycle: str
    item: str | None
    text: str  # can give a key away, so it is for the terminal


def item_statistics(scored: ScoredCycle) -> pl.DataFrame:
    """One row for each item, with no key in it. Counts are of persons; the rest is weighted.

    n_persons has a score under the rules for calibration, and the two rates are shares of n_presented.
    """
    responses, weights = scored.sample.responses, scored.sample.design.weights
    scores, (persons, weight) = item_scores(responses, weights), tally(scored.outcomes, weights)
    kinds = [OMITTED, NOT_REACHED]
    with np.errstate(invalid="ignore"):
        rates = weight[:, kinds].T / weight.sum(axis=1)
    columns = [list(responses.items), responses.max_scores, persons.sum(axis=1), scores.n_persons]
    columns += [*persons[:, kinds].T, *rates, scores.means, scores.means / responses.max_scores]
    table = pl.DataFrame(dict(zip(STATISTICS, [*columns, scores.correlations], strict=True)))
    return table.cast(STATISTICS).fill_nan(None)


def answered_items(statistics: pl.DataFrame) -> set[str]:
    return set(statistics.filter(pl.col("n_persons") > 0)["item"])


def shared_items(statistics: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """How many answered items each pair of cycles shares."""
    items = {cycle: answered_items(table) for cycle, table in statistics.items()}
    rows = [(one, other, len(items[one] & items[other])) for one, other in combinations(items, 2)]
    return pl.DataFrame(
        rows, {"from_cycle": pl.String, "to_cycle": pl.String, "n_items": pl.Int64}, orient="row"
    )


def wrong_keys(cycle: str, raw: RawCycle, scored: ScoredCycle) -> Iterator[Finding]:
    """Items whose credit goes to weaker persons, or to weaker persons than a code without credit."""
    scores = item_scores(scored.sample.responses, scored.sample.design.weights)
    weak = (scores.n_persons >= FEWEST_PERSONS) & (scores.correlations < WEAK_CORRELATION)
    for i in np.flatnonzero(weak).tolist():
        item, top, rest = scores.responses.items[i], scores.responses.max_scores[i], scores.rest(i)
        n, correlation = scores.n_persons[i], scores.correlations[i]
        codes = raw.codes.join(
            scored.codes.filter(pl.col("item") == item, pl.col("outcome") >= 0), ["item", "code"]
        )
        chosen = raw.responses.join(codes.select("code_id", "code", "outcome"), "code_id")
        chosen = chosen.with_columns(rest=rest[chosen["person"].to_numpy()]).drop_nans("rest")
        credited = chosen.filter(pl.col("outcome") == top)["rest"].to_numpy()
        wrong = chosen.filter(pl.col("outcome") == 0).partition_by("code", as_dict=True)
        leads = {code: _lead(rows["rest"].to_numpy(), credited) for (code,), rows in wrong.items()}
        best = max(leads, key=leads.__getitem__, default=None)
        if len(codes) > 2 and best is not None and leads[best] > SURE:
            text = f"those who chose {best} do better on the other items than those with full credit"
        elif correlation * np.sqrt(n) < -SURE:
            text = "higher scores go with lower scores on the other items"
        else:
            continue
        yield Finding(
            "wrong key", cycle, item, f"{text} (r = {correlation:.2f}). Check its key or score map."
        )


def omission_jumps(statistics: Mapping[str, pl.DataFrame]) -> Iterator[Finding]:
    """Items omitted far more or less often than when they were last given."""
    last: dict[str, tuple[str, float, int]] = {}
    for cycle, table in statistics.items():
        # A cycle whose files do not tell omitted from wrong has nothing to compare.
        if not table["n_omitted"].sum():
            continue
        for item, rate, n in table.select("item", "omitted_rate", "n_presented").drop_nulls().rows():
            earlier, before, n_before = last.get(item, (cycle, rate, n))
            error = np.sqrt(rate * (1 - rate) / n + before * (1 - before) / n_before)
            if abs(rate - before) > max(OMISSION_JUMP, SURE * error):
                text = (
                    f"{rate:.0%} omit it, after {before:.0%} in {earlier}. Check its codes, place and layout."
                )
                yield Finding("omission jump", cycle, item, text)
            last[item] = (cycle, rate, n)


def zero_heap(cycle: str, scored: ScoredCycle) -> Iterator[Finding]:
    """More persons without any point than the scores just above make likely: absent, perhaps."""
    scores = scored.sample.responses.scores
    long_enough = (scores >= 0).sum(axis=1) >= 5
    totals = np.maximum(scores, 0).sum(axis=1, dtype=np.int64)[long_enough]
    none, one, two = np.bincount(totals, minlength=3)[:3]
    # A hard test piles up at 0 by degrees, so the step from 2 to 1 is carried on, by at most a half.
    expected = max(one * min(one / max(two, 1), 1.5), one, 1)
    if none > 1.5 * expected and none - expected > max(SURE * np.sqrt(none + expected), 0.005 * len(totals)):
        text = (
            f"{none:,} persons ({none / len(totals):.1%}) score 0 on every item, and {one:,} score 1. "
            "If they were absent, their cells must be blank or have a `not_administered` code."
        )
        yield Finding("zero scores", cycle, None, text)


def unrepeated_persons(ids: Mapping[str, pl.Series]) -> Iterator[Finding]:
    """Cycles that share no person with another, in a study that says the same persons recur."""
    plain = {cycle: set(own.str.replace_all(r"(^|/)0+", "${1}")) for cycle, own in ids.items()}
    for cycle, own in plain.items():
        others = [other for other in plain if other != cycle]
        if others and all(own.isdisjoint(plain[other]) for other in others):
            text = f"same_persons is set, but none of its ids is in {some(others)}. Check `person`."
            yield Finding("same persons", cycle, None, text)


def _lead(one: FloatArray, other: FloatArray) -> float:
    """By how many standard errors the mean of `one` is above that of `other`."""
    if min(len(one), len(other)) < 2:
        return 0.0
    variance = np.concatenate([one - one.mean(), other - other.mean()]).var() * (
        1 / len(one) + 1 / len(other)
    )
    return float((one.mean() - other.mean()) / np.sqrt(variance)) if variance > 0 else 0.0
