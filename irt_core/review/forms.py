"""The forms of a test: who took which, their reliability, and each item's facility on each."""

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray, ScoreArray
from irt_core.data.sample import MISSING, Responses
from irt_core.review.classical import tally
from irt_core.review.delivery import Delivery
from irt_core.review.pairs import packed

NO_FORM = -1
FEWEST_PERSONS = 20  # with one set of items, for it to count as a form
MOST_FORMS = 300


def find_forms(delivery: Delivery) -> tuple[tuple[str, ...], IntArray]:
    """Return the forms' names, and each person's form or NO_FORM.

    Where the study names no forms, they are the frequent sets of presented items, numbered by their first
    items. A person who left items blank has the most frequent form that holds all the others.
    """
    if delivery.forms is not None:
        names = delivery.forms.drop_nulls().unique().sort()
        stated = delivery.forms.cast(pl.Enum(names)).to_physical().cast(pl.Int64).fill_null(NO_FORM)
        return tuple(names), stated.to_numpy()
    words = np.hstack([packed(answers.outcomes != MISSING) for answers in delivery.domains.values()])
    rows = np.ascontiguousarray(words).view(f"V{8 * words.shape[1]}").ravel()
    _, first, pattern, sizes = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    patterns, form_of, forms = words[first], np.full(len(first), NO_FORM), list[int]()
    unassigned = np.asarray(patterns.any(axis=1))
    for candidate in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= FEWEST_PERSONS)].tolist():
        if unassigned[candidate] and len(forms) < MOST_FORMS:
            within = unassigned & ~(patterns & ~patterns[candidate]).any(axis=1)
            form_of[within], unassigned[within] = candidate, False
            forms.append(candidate)
    numbers = np.full(len(first) + 1, NO_FORM)
    numbers[sorted(forms, reverse=True)] = np.arange(len(forms))
    return tuple(f"pattern {number + 1}" for number in range(len(forms))), numbers[form_of][pattern]


def form_tables(
    responses: Responses, weights: FloatArray, names: tuple[str, ...], forms: IntArray
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each form's reliability, and each item's persons and facility on each form.

    Cronbach's alpha is k·c / (v + (k − 1)·c), with the mean variance v and mean covariance c of the form's k
    items. Both means are over the answers that there are, so a few blanks cost no person.
    """
    reliabilities, facilities = [], []
    answered = responses.answered
    for number, name in enumerate(names):
        rows = np.flatnonzero((forms == number) & answered)
        scores, form_weights = responses.scores[rows], weights[rows]
        scores.flags.writeable = form_weights.flags.writeable = False  # as `tally` was compiled for
        persons, weight = tally(scores, form_weights)
        # A stray answer, such as one entered in the wrong column, does not make its item part of the form.
        on_form = (persons.sum(axis=1) > len(rows) / 20) & (weight.sum(axis=1) > 0)
        if not on_form.any():
            continue
        values = np.arange(weight.shape[1])
        means = np.where(on_form, weight @ values / np.maximum(weight.sum(axis=1), 1e-300), np.nan)
        variance, covariance = _mean_moments(scores[:, on_form], form_weights, means[on_form])
        k = int(on_form.sum())
        total = variance + (k - 1) * covariance
        reliabilities.append(
            (name, len(rows), k, k * covariance / total if k > 1 and total > 1e-12 else None)
        )
        n_persons = persons.sum(axis=1)
        facilities += [
            (
                name,
                responses.items[i],
                int(n_persons[i]),
                persons[i] @ values / n_persons[i] / responses.max_scores[i],
            )
            for i in np.flatnonzero(on_form)
        ]
    counts = dict.fromkeys(("n_persons", "n_items"), pl.Int64)
    by_form = pl.Schema({"form": pl.String, **counts, "alpha": pl.Float64})
    by_item = pl.Schema({"form": pl.String, "item": pl.String, "n_persons": pl.Int64, "facility": pl.Float64})
    return pl.DataFrame(reliabilities, by_form, orient="row"), pl.DataFrame(facilities, by_item, orient="row")


def _mean_moments(scores: ScoreArray, weights: FloatArray, means: FloatArray) -> tuple[float, float]:
    """The mean variance and mean covariance of the items."""
    deviations, n = (scores - means) * (scores >= 0), np.count_nonzero(scores >= 0, axis=1)
    squares = np.einsum("pi,pi->p", deviations, deviations)
    products = deviations.sum(axis=1) ** 2 - squares
    variance = weights @ squares / max(weights @ n, 1e-300)
    covariance = weights @ products / max(weights @ (n * (n - 1)), 1e-300)
    return variance, covariance
