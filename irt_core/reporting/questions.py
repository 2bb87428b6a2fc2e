"""A question's figures in one independent sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse

from irt_core._base.arrays import IntArray
from irt_core._base.errors import IrtError
from irt_core.options.question import QuestionOptions
from irt_core.options.validation import suggestion
from irt_core.reporting import crossing
from irt_core.reporting.cells import Cells
from irt_core.reporting.figures import CycleEstimates, estimate_figures
from irt_core.reporting.formulas import Factor, Question
from irt_core.reporting.groups import (
    MOST_COMPARED,
    compared_pairs,
)
from irt_core.reporting.model_matrix import ModelMatrix, model_matrix
from irt_core.reporting.models import Correlation, Regression, numbers_of
from irt_core.reporting.nulls import NullCode
from irt_core.reporting.relative import Anchors
from irt_core.reporting.sample_data import SampleData
from irt_core.reporting.statistics import Distribution, Statistic
from irt_core.reporting.subsamples import Subsample

MOST_CELLS = 20_000
MOST_FRACTIONAL_GROUPS = (
    100  # a column with more different fractions is a measure, and its values are persons'
)
VERSUS = "versus_"  # before a grouping's name: the column of the group that is subtracted


@dataclass(frozen=True, eq=False)
class Categories:
    """The levels of a question's groupings and categorical factors, which are the same in all its samples."""

    by: Mapping[str, pl.Series]  # by the grouping's name
    factors: Mapping[str, pl.Series]  # by the factor's text

    @classmethod
    def of(cls, question: Question, samples: Sequence[SampleData]) -> "Categories":
        frames = [sample.frame for sample in samples]
        by = {name: crossing.levels_of(factor, frames).alias(name) for name, factor in question.by.items()}
        for grouping, levels in by.items():
            if levels.dtype.is_float() and (levels % 1 != 0).sum() > MOST_FRACTIONAL_GROUPS:
                column = question.by[grouping].expression.text
                raise IrtError(
                    f"{column} is continuous, with {len(levels):,} different values. Form groups, as in "
                    f"quantiles({column}, 4) or cut({column}, 0), or make it a predictor after ~."
                )
        n_cells = np.prod([len(levels) for levels in by.values()], dtype=float)
        if not 0 < n_cells <= MOST_CELLS:
            raise IrtError(
                f"{' by '.join(by)} has {n_cells:,.0f} cells, and may have from 1 to {MOST_CELLS:,}. Check "
                "that no column is blank throughout, and group numbers by cut(...) or quantiles(...)."
            )
        factors = {}
        for factor in question.factors:
            name = factor.expression.column
            if factor.function or any(frame.schema.get(name or "") == pl.String for frame in frames):
                if not samples[0].is_observed(factor.expression):
                    raise IrtError(
                        f"{factor.text} makes categories of plausible values, which a predictor cannot. "
                        f"Group by it, or use conditions such as I({factor.expression.text} >= 500)."
                    )
                factors[factor.text] = crossing.levels_of(factor, frames)
        return cls(by, factors)


def pairs_of(name: str, levels: pl.Series, options: QuestionOptions) -> tuple[pl.DataFrame, sparse.csr_array]:
    """A grouping's keys in a table of differences, and their (n_keys, n_levels) coefficients."""
    if name not in options.differences:
        return levels.to_frame(name), sparse.eye_array(len(levels), format="csr")
    labels, versus = crossing.labels_of(levels), dict(options.versus).get(name)
    if versus is not None and versus not in labels:
        remedy = suggestion(versus, labels) or f"Its groups are {', '.join(labels[:12])}."
        raise IrtError(f'versus names the group "{versus}", which {name} does not have. {remedy}'.strip())
    if not (pairs := compared_pairs(labels, versus)):
        raise IrtError(
            f"{name} has {len(labels)} groups, and from 2 to {MOST_COMPARED} can be compared in pairs. For "
            "more, name one under versus."
        )
    first, second = np.transpose(pairs)
    rows, signs = np.repeat(np.arange(len(pairs)), 2), np.tile([1.0, -1.0], len(pairs))
    keys = pl.DataFrame({name: levels[first], VERSUS + name: levels[second]})
    return keys, sparse.csr_array((signs, (rows, np.ravel(pairs))), shape=(len(pairs), len(levels)))


def sample_figures(
    question: Question,
    categories: Categories,
    data: SampleData,
    population: Subsample,
    options: QuestionOptions,
    *,
    anchored: Sequence[str] = (),
    threads: int = 1,
) -> CycleEstimates:
    """The question's cells, then its differences, among the persons of `population`.

    `figures` has their keys, `is_difference` and n_persons. `anchored` names the variables whose trends the
    changes will follow, if changes are wanted.
    """
    complete = data.complete(question.statistic_names, population)
    recut = options.cuts != "fixed" and population.is_replicated
    classified = [
        data.classify(factor, categories.by[name], population, recut) for name, factor in question.by.items()
    ]
    statistic, matrix = _statistic(question, categories, data, population, options)
    variables = data.variables(question.statistic_names)
    if matrix is not None:
        predictors = matrix.columns
        if len(population.persons) < len(data.design.weights):
            predictors = np.zeros((len(predictors), len(data.design.weights)))
            predictors[:, population.persons] = matrix.columns
        variables = replace(variables, predictors=predictors)
    cells = Cells(categories.by, classified, population, complete)
    groups = cells.reported(data, options)
    if matrix is not None and (options.min_persons or options.min_schools):
        classes = _term_classes(question, categories, data, population)
        groups = [
            cells.with_small_terms_withheld(cell, group, matrix, classes, data, options)
            for cell, group in enumerate(groups)
        ]
    keys, contrasts = _list_figures(categories, statistic, cells.sizes, options)
    values = {name: data.values[name] for name in anchored}
    estimates = estimate_figures(
        keys,
        contrasts,
        statistic,
        variables,
        groups,
        anchors=Anchors(values, data.residuals, population, data.composites) if anchored else None,
        sampling_draws=options.sampling_values,
        threads=threads,
    )
    is_empty = (pl.col("reason_code") == NullCode.ABSENT_GROUP.value) & ~pl.col("is_difference")
    return replace(
        estimates,
        figures=estimates.figures.with_columns(n_persons=pl.when(is_empty).then(0).otherwise("n_persons")),
    )


def _statistic(
    question: Question,
    categories: Categories,
    data: SampleData,
    population: Subsample,
    options: QuestionOptions,
) -> tuple[Statistic, ModelMatrix | None]:
    outcome, *others = question.outcomes
    outcomes = [data.numbers(expression, population) for expression in question.outcomes]
    if question.kind == "correlation":
        return Correlation(outcome, *others), None
    if question.kind == "distribution":
        name = outcome.column
        distribution = Distribution(
            name if name is not None and name in data.values else partial(numbers_of, outcome),
            options.percentiles,
            options.levels,
            with_sd="sd" in options.statistics,
            interpolate=options.percentile_method == "midpoint",
            woodruff=options.percentile_errors == "woodruff",
        )
        return distribution, None
    if question.kind == "logistic" and not np.isin(np.nan_to_num(outcomes[0]), (0, 1)).all():
        raise IrtError(
            f"logit needs an outcome of 0 or 1, which {outcome.text} is not. Use a condition, as in "
            f"logit({outcome.text} >= 550)."
        )
    codes, numbers = {}, {}
    for factor in question.factors:
        if factor.text in categories.factors:
            codes[factor.text] = np.maximum(
                data.classify(factor, categories.factors[factor.text], population).codes[0], 0
            )
        else:
            values = data.numbers(factor.expression, population)
            if data.is_observed(factor.expression):
                numbers[factor.text] = values[0]
    labels = {text: crossing.labels_of(levels) for text, levels in categories.factors.items()}
    matrix = model_matrix(question, labels, codes, numbers, len(population.persons))
    plausible = tuple(
        tuple(f.expression for f in term if not data.is_observed(f.expression)) for term in matrix.terms
    )
    return Regression(outcome, matrix.names, plausible, question.kind == "logistic"), matrix


def _term_classes(
    question: Question, categories: Categories, data: SampleData, population: Subsample
) -> dict[tuple[Factor, ...], IntArray]:
    """For each term with categories or two-valued numbers: the class of each person, whose mean it fits."""
    codes = {}
    for factor in question.factors:
        if factor.text in categories.factors:
            codes[factor] = data.classify(factor, categories.factors[factor.text], population).codes[0]
        elif (classes := crossing.two_classes(data.numbers(factor.expression, population)[0])) is not None:
            codes[factor] = classes
    return {
        term: crossing.combinations(
            [codes[factor] for factor in term if factor in codes], len(population.persons)
        )
        for term in question.terms
        if any(factor in codes for factor in term)
    }


def _list_figures(
    categories: Categories, statistic: Statistic, sizes: IntArray, options: QuestionOptions
) -> tuple[pl.DataFrame, sparse.csr_array]:
    terms = list(statistic.terms)
    if isinstance(statistic, Distribution):
        asked = options.statistics or (() if options.percentiles or options.levels else ("mean",))
        terms = [term for term in terms if term not in ("mean", "sd") or term in asked]
    choice = sparse.eye_array(len(statistic.terms), format="csr")[
        [statistic.terms.index(term) for term in terms]
    ]
    variants = [replace(options, differences=())]
    if set(options.differences) & set(categories.by):
        variants.append(options)
    tables, contrasts = [], []
    for is_difference, variant in enumerate(variants):
        pairs = [pairs_of(name, levels, variant) for name, levels in categories.by.items()]
        of_cells = sparse.csr_array([[1.0]])
        for _, matrix in pairs:
            of_cells = sparse.csr_array(sparse.kron(of_cells, matrix, format="csr"))
        if of_cells.shape[0] > 10 * MOST_CELLS:
            raise IrtError(f"The question has {of_cells.shape[0]:,} differences. Name a group under versus.")
        keys = pl.DataFrame({"is_difference": [bool(is_difference)]})
        for table, _ in pairs:
            keys = keys.join(table, how="cross", maintain_order="left_right")
        keys = keys.with_columns(n_persons=(abs(of_cells) @ sizes).astype(np.int64))
        tables.append(keys.join(pl.DataFrame({"term": terms}), how="cross", maintain_order="left_right"))
        contrasts.append(sparse.kron(of_cells, choice, format="csr"))
    order = [name for name in tables[-1].columns if name != "n_persons"]
    return pl.concat(tables, how="diagonal").select(*order, "n_persons"), sparse.csr_array(
        sparse.vstack(contrasts)
    )
