"""The terms of a question that a conditioning model lacks.

Plausible values shrink any relation that their model does not hold, so such a question needs values of its
own.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.reporting.crossing import combinations, two_classes
from irt_core.reporting.formulas import Factor, Question
from irt_core.reporting.groups import BLANK, Grouping
from irt_core.reporting.questions import Categories
from irt_core.reporting.sample_data import SampleData
from irt_core.reporting.subsamples import Subsample

MOST_SLOPES = 500


class MissingTerms(NamedTuple):
    """Columns to add to the model's groups and covariates. Both are empty if it holds the question."""

    groups: list[pl.Series]
    covariates: list[pl.Series]


def missing_terms(
    question: Question, data: SampleData, groups: pl.DataFrame, covariates: pl.DataFrame
) -> MissingTerms:
    """What the model with these `groups` and `covariates` lacks.

    The cells of `by` must have their own means and SDs, and every observed term its own effect in each cell.
    Background components do not count, since they are shrunk.
    """
    if not any(name in data.values for name in question.names):
        return MissingTerms([], [])
    categories, n_persons = Categories.of(question, [data]), len(data.design.weights)
    everyone = Subsample.of(data.design, np.arange(n_persons))
    grouped = [
        data.classify(factor, categories.by[name], everyone).codes[0]
        for name, factor in question.by.items()
        if data.is_observed(factor.expression)
    ]
    cells, missing = combinations(grouped, n_persons), MissingTerms([], [])
    held = [Grouping.of(column).codes for column in groups]
    if not _is_coarser(cells, held):
        missing.groups.append(_as_text(cells, "question cells"))
    held += [cells, *(Grouping.of(column).codes for column in covariates if not column.dtype.is_numeric())]
    linear = [column.cast(pl.Float64).to_numpy() for column in covariates if column.dtype.is_numeric()]

    for t, term in enumerate(_observed_terms(question, data)):
        codes, factors = [cells], []
        for factor in term:
            if factor.text in categories.factors:
                codes.append(data.classify(factor, categories.factors[factor.text], everyone).codes[0])
            else:
                factors.append(data.numbers(factor.expression, everyone)[0])
        numbers = np.prod([np.ones(n_persons), *factors], axis=0)
        if not np.any(codes) and any(np.array_equal(numbers, column, equal_nan=True) for column in linear):
            continue
        if (indicator := two_classes(numbers)) is None:
            missing.covariates.extend(_slopes(numbers, combinations(codes, n_persons), f"question term {t}"))
        elif not _is_coarser(classes := combinations([*codes, indicator], n_persons), held):
            missing.covariates.append(_as_text(classes, f"question term {t}"))
    if len(missing.covariates) > MOST_SLOPES:
        raise IrtError(
            f"The question's plausible values would need {len(missing.covariates):,} slopes, and may have "
            f"{MOST_SLOPES}. Use fewer groups or predictors."
        )
    return missing


def _observed_terms(question: Question, data: SampleData) -> Iterator[list[Factor]]:
    """The terms less their plausible values, and any observed outcome."""
    for term in question.terms:
        if factors := [factor for factor in term if data.is_observed(factor.expression)]:
            yield factors
    expressions = [
        *question.outcomes,
        *(factor.expression for factor in (*question.factors, *question.by.values())),
    ]
    for expression in expressions:
        if data.is_observed(expression):
            if expression in question.outcomes:
                yield [Factor(expression.text, expression)]
            continue
        for name in expression.names:
            if name not in data.values:
                raise IrtError(
                    f"{expression.text} mixes plausible values with the column {name}, whose part in their "
                    f"model is then unknown. Write a product as a term, as in math:{name}."
                )


def _is_coarser(codes: IntArray, groupings: list[IntArray]) -> bool:
    """Whether each of these classes is a union of one grouping's groups, with the blanks as a group."""
    if np.ptp(codes) == 0:
        return True
    return any(
        len(np.unique((finer - BLANK) * (codes.max() + 2) + codes - BLANK)) == len(np.unique(finer))
        for finer in groupings
    )


def _as_text(codes: IntArray, name: str) -> pl.Series:
    return pl.Series(name, codes).replace(BLANK, None).cast(pl.String)


def _slopes(numbers: FloatArray, classes: IntArray, name: str) -> list[pl.Series]:
    """A slope and an intercept in each class."""
    known = np.where(np.isnan(numbers), BLANK, classes)
    columns = [_as_text(known, name)] if np.ptp(known) else []
    for code in np.unique(known[known != BLANK]):
        inside = known == code
        columns.append(
            pl.Series(f"{name} slope {code}", np.where(inside, numbers - numbers[inside].mean(), 0))
        )
    return columns
