"""`analyze`: any question to a table of plausible values, with the errors of its sampling design."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from irt_core._base.arrays import FloatArray
from irt_core._base.display import Result
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_frame
from irt_core.options.question import QuestionOptions
from irt_core.options.validation import Count, checked, refuse_unused
from irt_core.reporting.averages import combine_samples
from irt_core.reporting.change_errors import VariableTrend
from irt_core.reporting.changes import changes_table, estimates_table
from irt_core.reporting.crossing import classify_column, levels_of, without_blanks
from irt_core.reporting.expressions import require_column
from irt_core.reporting.figures import CycleEstimates
from irt_core.reporting.formulas import Factor, Question
from irt_core.reporting.groups import members_of, school_numbers
from irt_core.reporting.models import R_SQUARED
from irt_core.reporting.multiplicity import adjust_p_values
from irt_core.reporting.nulls import REASON_COLUMNS, NullCode
from irt_core.reporting.questions import VERSUS, Categories, pairs_of, sample_figures
from irt_core.reporting.sample_data import SampleData
from irt_core.reporting.subsamples import Subsample
from irt_core.sampling import SamplingDesign, independent

AVERAGE = "average"
_RESULT_COLUMNS = (
    *("term", "n_persons", "estimate", "standard_error", "degrees_of_freedom", "lower", "upper", "p_value"),
    *("p_adjusted", "sampling_variance", "imputation_variance", "is_difference", "row", *REASON_COLUMNS),
)


@dataclass(frozen=True, eq=False, repr=False)
class Answer(Result):
    question: str
    table: pl.DataFrame  # one row for each cell and term
    differences: pl.DataFrame  # one row for each difference and term; none unless they were asked for
    changes: pl.DataFrame  # the rows of both for each pair of cycles; none without cycles
    notes: tuple[str, ...] = ()

    def _display(self) -> tuple[str, pl.DataFrame]:
        table = self.table.drop(
            "sampling_variance", "imputation_variance", "degrees_of_freedom", "reason_code"
        )
        shown = table.select(column for column in table if column.null_count() < len(column))
        return "\n".join([self.question, *self.notes]), shown


def analyze(
    frame: Any,
    question: str,
    *,
    values: Mapping[str, Sequence[str]] | None = None,
    design: SamplingDesign | None = None,
    by: Sequence[str] | Mapping[str, str] = (),
    jurisdiction: str | None = None,
    schools: ArrayLike | None = None,
    threads: int = 1,
    **options: Any,
) -> Answer:
    """Means, SDs, percentiles, shares, correlations and regressions, under each replicate and value.

    `frame` has one row a person. `values` names each variable's columns of plausible values, and `design`
    says how the persons were sampled: by default independently, with equal weights. `question` is "math",
    "cor(math, read)", "math ~ escs + C(sex)" or "logit(math >= 550) ~ escs". `by` lists the groupings to
    cross: columns, conditions, cut(age, 14, 16) or quantiles(escs, 4). `jurisdiction` names a column whose
    groups are independent samples; they get their average too. `schools` are the ids that `min_schools`
    counts. `options` are those of `QuestionOptions`.
    """
    table, values = as_frame(frame, "frame"), values or {}
    design = independent(np.ones(len(table))) if design is None else design
    if not isinstance(design, SamplingDesign) or len(design.weights) != len(table):
        raise IrtError(
            f"design must be one of irt_core.sampling, with a weight for each of the {len(table)} rows."
        )
    if not isinstance(values, Mapping) or any(isinstance(columns, str) for columns in values.values()):
        raise IrtError('values lists each variable\'s columns, as in {"math": ["pv1", "pv2"]}.')
    parsed = Question.parse(question, by, dict.fromkeys([*values, *table.columns]))
    settings = resolve_options(parsed, options, [design], jurisdiction)
    observed = [name for name in parsed.names if name not in values]
    if jurisdiction is not None:
        require_column(jurisdiction, table.columns)
        observed.append(jurisdiction)
    data = SampleData(
        pl.DataFrame([without_blanks(table[name]) for name in dict.fromkeys(observed)]),
        _plausible_values(table, {name: values[name] for name in parsed.names if name in values}, settings),
        design,
        None if schools is None else school_numbers(schools, len(table)),
    )
    categories, population = Categories.of(parsed, [data]), data.population()
    threads = checked("threads", threads, Count)

    def figures(persons: Subsample) -> CycleEstimates:
        return sample_figures(parsed, categories, data, persons, settings, threads=threads)

    if jurisdiction is None:
        estimates = figures(population)
        _refuse_collinear(parsed, [estimates])
        tables = _split(_table(parsed.kind, estimates), settings)
    else:
        names = levels_of(Factor.parse(jurisdiction, [jurisdiction]), [data.frame])
        codes = classify_column(data.frame[jurisdiction][population.persons], names).codes[0]
        members = members_of(codes, len(names))
        names = names.filter([len(persons) > 0 for persons in members]).cast(pl.String).alias(jurisdiction)
        if AVERAGE in names or not len(names):
            raise IrtError(f'{jurisdiction} must name the jurisdictions, and none of them "{AVERAGE}".')
        samples = [figures(population.part(persons)) for persons in members if len(persons)]
        _refuse_collinear(parsed, samples)
        tables = _over_jurisdictions(parsed, samples, names, settings)
    return Answer(question, *tables, pl.DataFrame(), answer_notes(parsed, settings, [design]))


def cycle_estimates(
    question: Question,
    categories: Categories,
    samples: Mapping[str, SampleData],
    anchored: Sequence[str],
    options: QuestionOptions,
    threads: int = 1,
) -> dict[str, CycleEstimates]:
    """The figures in each cycle, with their gradients in the means and SDs of the `anchored` variables."""
    cycles = {
        cycle: sample_figures(
            question, categories, data, data.population(), options, anchored=list(anchored), threads=threads
        )
        for cycle, data in samples.items()
    }
    _refuse_collinear(question, list(cycles.values()))
    return cycles


def cycle_tables(
    kind: str, cycles: Mapping[str, CycleEstimates], trends: Sequence[VariableTrend], options: QuestionOptions
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The three tables of an `Answer` to a question of this `kind`. `trends` are the anchored variables'."""
    by_cycle = [
        _split(_table(kind, estimates).select(pl.lit(cycle).alias("cycle"), pl.all()), options)
        for cycle, estimates in cycles.items()
    ]
    listed = {cycle: estimates.figures.with_row_index("row") for cycle, estimates in cycles.items()}
    changes = changes_table(listed, cycles, trends)
    families = changes.partition_by("from_cycle", "to_cycle", "is_difference", maintain_order=True)
    return (
        pl.concat(table for table, _ in by_cycle),
        pl.concat(differences for _, differences in by_cycle),
        pl.concat(_adjusted(family, options) for family in families or [changes]).drop("is_difference"),
    )


def resolve_options(
    question: Question,
    stated: Mapping[str, Any],
    designs: Sequence[SamplingDesign],
    jurisdiction: str | None = None,
) -> QuestionOptions:
    """The options, less any that this question or its designs could not honour."""
    options = QuestionOptions.of(**stated)
    used = {
        key
        for key, value in stated.items()
        if value is not None and getattr(options, key) != getattr(QuestionOptions, key)
    }
    if question.kind != "distribution":
        refuse_unused(used & {"statistics", "percentiles", "levels"}, "in a correlation or a regression")
    if not options.percentiles:
        refuse_unused(used & {"percentile_method", "percentile_errors"}, "without percentiles")
    if not any(factor.function == "quantiles" for factor in question.by.values()):
        refuse_unused(used & {"cuts"}, "without quantile groups in by")
    for key in ("cuts", "percentile_errors"):
        if getattr(options, key) == "replicates" and not all(design.n_replicates for design in designs):
            raise IrtError(f'{key} = "replicates" needs a design with replicate weights. Remove it.')
    groupings = [*question.by, *([] if jurisdiction is None else [jurisdiction])]
    for name in groupings:
        if name in _RESULT_COLUMNS or name.startswith(VERSUS) or groupings.count(name) > 1:
            raise IrtError(
                f'The answer has another column "{name}". Name the grouping, as in by={{"group": "{name}"}}.'
            )
    differences = tuple(dict.fromkeys([*options.differences, *dict(options.versus)]))
    for name in differences:
        if name not in groupings:
            raise IrtError(
                f'"{name}" has no groups to compare, since it is not in by ({", ".join(groupings)}). Add it.'
            )
    return replace(options, differences=differences)


def _plausible_values(
    table: pl.DataFrame, columns: Mapping[str, Sequence[str]], options: QuestionOptions
) -> dict[str, FloatArray]:
    values = {}
    for variable, names in columns.items():
        values[variable] = draws = np.empty((len(names), len(table)))
        for draw, name in zip(draws, names, strict=True):
            require_column(name, table.columns)
            if not table[name].dtype.is_numeric():
                raise IrtError(f"The column {name} holds text, and not plausible values. Read it as numbers.")
            draw[:] = table[name].cast(pl.Float64).to_numpy()
        if len(set(names)) != len(names) or not names:
            raise IrtError(f"values needs one or more columns for {variable}, each once.")
        incomplete = draws[:, ~np.isfinite(draws.sum(axis=0))]
        if n_partial := np.count_nonzero(~np.isnan(incomplete).all(axis=0)):
            raise IrtError(
                f"{n_partial} of the persons have only some of the values of {variable}, or an infinite one. "
                "A person needs all, or none."
            )
    counts = {len(draws) for draws in values.values()}
    if len(counts) > 1:
        raise IrtError(
            f"{' and '.join(values)} need equally many plausible values: they are paired by position."
        )
    if options.sampling_values and options.sampling_values > max(counts, default=1):
        raise IrtError(
            f"sampling_values = {options.sampling_values} is more than there are plausible values."
        )
    return values


def _refuse_collinear(question: Question, samples: Sequence[CycleEstimates]) -> None:
    """Terms that are collinear in one group are NULL there. If they are in all, the formula is at fault."""
    figures = pl.concat(sample.figures for sample in samples).filter(
        ~pl.col("is_difference"),
        pl.col("reason_code").is_null() | (pl.col("reason_code") != NullCode.ABSENT_GROUP.value),
    )
    is_collinear = pl.col("reason_code").eq_missing(NullCode.COLLINEAR.value)
    terms = (
        figures.group_by("term", maintain_order=True)
        .agg(is_collinear.all().alias("always"))
        .filter("always")["term"]
    )
    if len(terms):
        fault = (
            f"the term {terms[0]} is 0 for everyone"
            if len(terms) == 1
            else f"the terms {', '.join(terms)} are collinear or empty"
        )
        raise IrtError(f'In "{question.text}" {fault}. Remove a predictor, or merge categories.')


def _table(kind: str, estimates: CycleEstimates) -> pl.DataFrame:
    is_difference = pl.col("is_difference")
    # A mean or an R² has no meaningful test against 0.
    is_tested = is_difference | (pl.lit(kind != "distribution") & (pl.col("term") != R_SQUARED))
    is_share = ~is_difference & pl.lit(kind == "distribution") & pl.col("term").str.starts_with("share")
    table = estimates_table(estimates.figures.with_row_index("row"), estimates, is_tested, is_share)
    variances = {
        "sampling_variance": estimates.variance.sampling,
        "imputation_variance": estimates.variance.imputation,
    }
    return (
        table.drop(REASON_COLUMNS)
        .hstack(pl.DataFrame(variances, nan_to_null=True))
        .hstack(table[REASON_COLUMNS])
    )


def _split(table: pl.DataFrame, options: QuestionOptions) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The cells and the differences, each one family of tests."""
    subtracted = [VERSUS + name for name in options.differences]
    cells = table.filter(~pl.col("is_difference")).drop("is_difference", *subtracted, strict=False)
    return _adjusted(cells, options), _adjusted(table.filter("is_difference").drop("is_difference"), options)


def _adjusted(table: pl.DataFrame, options: QuestionOptions) -> pl.DataFrame:
    if options.adjust == "none":
        return table
    adjusted = pl.Series(
        "p_adjusted", adjust_p_values(table["p_value"].to_numpy(), options.adjust), nan_to_null=True
    )
    return table.clone().insert_column(table.columns.index("p_value") + 1, adjusted)


def _over_jurisdictions(
    question: Question, samples: Sequence[CycleEstimates], names: pl.Series, options: QuestionOptions
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The samples' cells and their average, and the differences that were asked for."""
    with_average = np.vstack([np.eye(len(names)), np.full(len(names), 1 / len(names))])
    levels, is_difference = names.extend_constant(AVERAGE, 1), samples[0].figures["is_difference"].to_numpy()
    cells = combine_samples(samples, np.flatnonzero(~is_difference), levels.to_frame(), with_average)
    table, no_differences = _split(_table(question.kind, cells), options)
    if not options.differences:
        return table, no_differences
    keys, coefficients = pairs_of(names.name, levels, options)
    rows = np.flatnonzero(is_difference if is_difference.any() else ~is_difference)
    differences = combine_samples(samples, rows, keys, coefficients @ with_average)
    differences = replace(differences, figures=differences.figures.with_columns(is_difference=True))
    return table, _split(_table(question.kind, differences), options)[1]


def answer_notes(
    question: Question, options: QuestionOptions, designs: Sequence[SamplingDesign]
) -> tuple[str, ...]:
    notes = [f"Sampling errors: {', '.join(dict.fromkeys(design.method for design in designs))}."]
    if any(factor.function == "quantiles" for factor in question.by.values()):
        recut = options.cuts != "fixed" and all(design.n_replicates for design in designs)
        notes.append(
            "Quantile groups are cut again under each replicate."
            if recut
            else "The errors take the quantile groups' cuts as fixed."
        )
    return tuple(notes)
