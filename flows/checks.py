"""Classical item statistics, and what in them deserves a look before any fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from irt_core.arrays import FloatArray, IntArray
from trendlink.flows.ingest.stored import RawCycle
from trendlink.flows.scoring import NOT_REACHED, OMITTED, ScoredCycle
from trendlink.schemas.problems import some

SURE = 3.0  # standard errors: a study has hundreds of items, and few should be flagged by chance
OMISSION_JUMP = 0.10
FEWEST_PERSONS = 30


@dataclass(frozen=True)
class Finding:
    kind: str  # "wrong key", "omission jump", "zero scores" or "same persons"
    cycle: str
    item: str | None
    text: str  # can give a key away, so it is for the terminal


@dataclass(frozen=True, eq=False)
class _Answers:
    """One entry for each answer, so that no statistic needs a complete row."""

    persons: IntArray
    items: IntArray
    scores: FloatArray
    weights: FloatArray
    # A person's answers, each as a share of its maximum less the item's mean share, so that an easy
    # booklet does not pass for ability.
    residuals: FloatArray
    totals: FloatArray  # (n_persons,) of the residuals
    counts: IntArray  # (n_persons,)

    @classmethod
    def of(cls, scored: ScoredCycle) -> "_Answers":
        responses = scored.sample.responses
        n_persons, n_items = responses.scores.shape
        persons, items = np.nonzero(responses.scores >= 0)
        scores, weights = (
            responses.scores[persons, items].astype(float),
            scored.sample.design.weights[persons],
        )
        residuals = (scores - _means(scores, items, weights, n_items)[items]) / responses.max_scores[items]
        residuals = np.nan_to_num(residuals, copy=False)
        totals, counts = np.bincount(persons, residuals, n_persons), np.bincount(persons, minlength=n_persons)
        return cls(persons, items, scores, weights, residuals, np.asarray(totals, float), counts)

    @property
    def rest(self) -> FloatArray:
        """The mean residual of the person's other answers; 0 without any."""
        return (self.totals[self.persons] - self.residuals) / np.maximum(self.counts - 1, 1)[self.persons]


def item_statistics(scored: ScoredCycle) -> pl.DataFrame:
    """One row for each item, with no key in it. Counts are of persons; the rest is weighted.

    n_persons has a score under the rules for calibration, and the two rates are shares of n_presented.
    """
    responses, answers = scored.sample.responses, _Answers.of(scored)
    n_items, items = len(responses.items), answers.items
    mean = _means(answers.scores, items, answers.weights, n_items)
    n_persons = np.bincount(items, minlength=n_items)

    weights = answers.weights * (answers.counts > 1)[answers.persons]
    x, y = (each - _means(each, items, weights, n_items)[items] for each in (answers.scores, answers.rest))
    xy, xx, yy = (_means(a * b, items, weights, n_items) for a, b in ((x, y), (x, x), (y, y)))
    correlation = xy / np.sqrt(np.where(xx * yy > 1e-20, xx * yy, np.nan))

    counts, totals = {}, {}
    for name, outcome in (("omitted", OMITTED), ("not_reached", NOT_REACHED), ("scored", None)):
        rows, columns = np.nonzero(scored.outcomes >= 0 if outcome is None else scored.outcomes == outcome)
        counts[name] = np.bincount(columns, minlength=n_items)
        totals[name] = np.bincount(columns, scored.sample.design.weights[rows], n_items)
    presented = sum(totals.values(), np.zeros(n_items))
    presented[presented == 0] = np.nan
    return pl.DataFrame(
        {
            "item": pl.Series(responses.items, dtype=pl.String),
            "max_score": responses.max_scores,
            "n_presented": sum(counts.values()),
            "n_persons": n_persons,
            "n_omitted": counts["omitted"],
            "n_not_reached": counts["not_reached"],
            "omitted_rate": totals["omitted"] / presented,
            "not_reached_rate": totals["not_reached"] / presented,
            "mean_score": mean,
            "facility": mean / responses.max_scores,
            "item_rest_correlation": correlation,
        }
    ).fill_nan(None)


def answered_items(statistics: pl.DataFrame) -> set[str]:
    return set(statistics.filter(pl.col("n_persons") > 0)["item"])


def shared_items(statistics: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """How many answered items each pair of cycles shares."""
    items = {cycle: answered_items(table) for cycle, table in statistics.items()}
    rows = [(one, other, len(items[one] & items[other])) for one, other in combinations(items, 2)]
    return pl.DataFrame(
        rows, {"from_cycle": pl.String, "to_cycle": pl.String, "n_items": pl.Int64}, orient="row"
    )


def wrong_keys(cycle: str, raw: RawCycle, scored: ScoredCycle, statistics: pl.DataFrame) -> Iterator[Finding]:
    """Items whose credit goes to weaker persons, or to weaker persons than a code without credit."""
    answers, responses = _Answers.of(scored), scored.sample.responses
    suspects = statistics.with_row_index().filter(
        pl.col("n_persons") >= FEWEST_PERSONS, pl.col("item_rest_correlation") < 0.1
    )
    for at, item, n, correlation in suspects.select(
        "index", "item", "n_persons", "item_rest_correlation"
    ).rows():
        own = np.zeros(len(answers.totals))
        own[answers.persons[answers.items == at]] = answers.residuals[answers.items == at]
        rest = (answers.totals - own) / np.maximum(answers.counts - 1, 1)
        codes = raw.codes.join(
            scored.codes.filter(pl.col("item") == item, pl.col("outcome") >= 0), ["item", "code"]
        )
        chosen = raw.responses.join(codes.select("code_id", "code", "outcome"), "code_id")
        chosen = chosen.with_columns(rest=rest[chosen["person"].to_numpy()])
        credited = chosen.filter(pl.col("outcome") == responses.max_scores[at])["rest"].to_numpy()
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


def _means(values: FloatArray, items: IntArray, weights: FloatArray, n_items: int) -> FloatArray:
    total = np.bincount(items, weights, n_items)
    return np.bincount(items, weights * values, n_items) / np.where(total > 0, total, np.nan)


def _lead(one: FloatArray, other: FloatArray) -> float:
    """By how many standard errors the mean of `one` is above that of `other`."""
    if min(len(one), len(other)) < 2:
        return 0.0
    variance = np.concatenate([one - one.mean(), other - other.mean()]).var() * (
        1 / len(one) + 1 / len(other)
    )
    return float((one.mean() - other.mean()) / np.sqrt(variance)) if variance > 0 else 0.0
