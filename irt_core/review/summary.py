"""All that the checks and the item review need of a cycle before any fit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, Frozen, IntArray, ScoreArray
from irt_core.data.sample import MISSING
from irt_core.review import pairs
from irt_core.review.classical import distractor_table, item_tables, rest_scores
from irt_core.review.delivery import Answers, Delivery
from irt_core.review.forms import find_forms, form_tables
from irt_core.sampling import SamplingDesign

N_SAMPLED = 1500  # rows that are looked for among other rows
SENATE = "senate"  # the name of the senate strata beside the groupings


@dataclass(frozen=True)
class Share:
    value: float
    variance: float  # under the sampling design


@dataclass(frozen=True, eq=False)
class DomainSummary(Frozen):
    # The view item_statistics, and for the checks difficulty and median_correlation with
    # their variances (see pairs.py), and discrimination (the item-rest correlation, allowing for routing).
    items: pl.DataFrame
    categories: pl.DataFrame
    distractors: pl.DataFrame | None  # gives the keys away
    reliability: pl.DataFrame
    form_items: pl.DataFrame  # form, item, n_persons, facility (unweighted)
    copied_items: pl.DataFrame
    n_persons: int  # with a response and a weight above 0
    credit_counts: IntArray  # (4,): see `_credit_counts`
    sampled: ScoreArray  # (n_sampled, n_items): the outcomes of the same persons in every domain


@dataclass(frozen=True, eq=False)
class CycleSummary(Frozen):
    """Shares are weighted, and of the whole test."""

    domains: Mapping[str, DomainSummary]
    n_persons: int
    n_absent: int
    sampling: str  # the design's method
    efficiency: float  # Kish's effective sample size, as a share of n_persons
    absent: Share  # of persons, who gave no answer
    unanswered: Share  # of the other persons' cells, omitted or not reached
    blank_rate: float  # see `pairs.blank_rate`
    test_length: float  # the mean number of items that those persons were given
    credit_counts: IntArray
    sampled_weights: FloatArray  # of the persons in each domain's `sampled`
    # grouping, value (null for blank), n_persons, share, variance: of those who were not absent
    composition: pl.DataFrame


def summarise(delivery: Delivery) -> CycleSummary:
    design, weights = delivery.design, delivery.design.weights
    counts = {name: _person_counts(answers) for name, answers in delivery.domains.items()}
    presented, answered, scored, credited = np.sum(list(counts.values()), axis=0)
    present = answered > 0
    sampled = np.flatnonzero(present)[pairs.spread_sample(int(present.sum()), N_SAMPLED)]
    form_names, forms = find_forms(delivery)
    domains, blank_rates = {}, []
    for name, answers in delivery.domains.items():
        responses = answers.responses
        items, categories, rest = item_tables(answers, weights)
        pair_counts = pairs.count_pairs(answers.outcomes, responses.max_scores)
        difficulties, variances = pairs.pairwise_difficulties(pair_counts)
        centres = pairs.average_scores(difficulties, pair_counts) * responses.max_scores
        correlations, correlation_variances = pairs.median_correlations(pair_counts)
        blank_rates.append(pairs.blank_rate(pair_counts))
        domains[name] = DomainSummary(
            items.with_columns(
                difficulty=difficulties,
                difficulty_variance=variances,
                median_correlation=pl.Series(correlations).fill_nan(None),
                correlation_variance=np.minimum(correlation_variances, 1),
                discrimination=pl.Series(rest_scores(responses, weights, centres).correlations).fill_nan(
                    None
                ),
            ),
            categories,
            None if answers.choices is None else distractor_table(answers.choices, weights, rest),
            *form_tables(responses, weights, form_names, forms),
            pairs.copied_items(pair_counts, responses.items),
            int(np.count_nonzero(responses.answered & (weights > 0))),
            _credit_counts(*counts[name][2:]),
            answers.outcomes[sampled],
        )
    return CycleSummary(
        domains,
        len(weights),
        int(np.count_nonzero(~present)),
        design.method,
        float(weights.sum() ** 2 / (weights @ weights) / len(weights)),
        _share(~present, np.ones(len(weights)), design),
        _share((presented - answered) * present, presented * present, design),
        float(np.average(blank_rates, weights=[len(domain.items) for domain in domains.values()])),
        float(presented[present].mean()) if present.any() else 0.0,
        _credit_counts(scored, credited),
        weights[sampled],
        _composition(groupings(delivery.groups, delivery.senate), present, design),
    )


def groupings(groups: pl.DataFrame, senate: pl.Series | None) -> list[pl.Series]:
    """The groupings, and the senate strata under the name SENATE."""
    if senate is None:
        return groups.get_columns()
    return [*groups.drop(SENATE, strict=False).get_columns(), senate.alias(SENATE)]


def _person_counts(answers: Answers) -> IntArray:
    """(4, n_persons): the items that each person was given, answered, has a score on, and has credit on."""
    outcomes, scores = answers.outcomes, answers.responses.scores
    masks = (outcomes != MISSING, outcomes >= 0, scores >= 0, outcomes > 0)
    return np.array([np.bitwise_count(pairs.packed(mask)).sum(axis=1, dtype=np.int64) for mask in masks])


def _credit_counts(scored: IntArray, credited: IntArray) -> IntArray:
    """Of the persons with five scores or more: those with credit on 0, 1 and 2 items, and all."""
    credited = credited[scored >= 5]
    return np.array([*np.bincount(credited, minlength=3)[:3], len(credited)], np.int64)


def _share(part: np.ndarray, whole: np.ndarray, design: SamplingDesign) -> Share:
    """A ratio of weighted sums, with its linearised variance."""
    weights = design.weights
    total = weights @ whole
    if total == 0:
        return Share(0.0, 0.0)
    value = weights @ part / total
    variance = np.square(design.deviations((part - value * whole) / total)).sum()
    # Linearisation overlooks how far one dominating weight can move a share.
    return Share(float(value), float(max(variance, (weights.max() / weights.sum() / 2) ** 2)))


def _composition(columns: list[pl.Series], present: np.ndarray, design: SamplingDesign) -> pl.DataFrame:
    rows = []
    for column in columns:
        persons = pl.DataFrame({"value": column, "weight": design.weights}).filter(present)
        totals = persons.group_by("value").agg(pl.len(), pl.col("weight").sum()).sort("value")
        for value, n_persons, weight in totals.rows():
            # Only large groups are tested, and a grouping may have thousands of small ones.
            share = Share(weight / max(persons["weight"].sum(), 1e-300), 0.0)
            if share.value >= 0.02:
                share = _share(column.eq_missing(value).to_numpy() & present, present, design)
            rows.append((column.name, value, n_persons, round(share.value, 12), share.variance))
    texts, numbers = (
        dict.fromkeys(("grouping", "value"), pl.String),
        dict.fromkeys(("share", "variance"), pl.Float64),
    )
    return pl.DataFrame(rows, pl.Schema({**texts, "n_persons": pl.Int64, **numbers}), orient="row")
