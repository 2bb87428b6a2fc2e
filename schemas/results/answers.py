"""The answers to the questions that a study declares."""

from trendlink.schemas.results.columns import (
    ANALYSIS,
    CHANGE_ERRORS,
    CODED_REASON,
    CYCLE,
    INTERVAL,
    JURISDICTION,
    PAIR,
    TRUNCATED,
)
from trendlink.schemas.results.rounding import Rounding
from trendlink.schemas.results.table import amended, nonnegative, number, persons, proportion, table, text

_QUESTION = {
    "name": text("The question's name in the study file."),
    "question": text("Its formula."),
}
_FIGURE = {
    "grouping": text("The names in its `by`, joined by /; all without any."),
    "group_value": text("The cell's groups, joined likewise."),
    "versus": text(
        "For a difference, the cell that is subtracted; otherwise NULL. Where several groupings are "
        "compared, the row is a difference of differences, and this is its opposite cell.",
        nullable=True,
    ),
    "term": text("A statistic as in `estimates`, correlation, a regression's coefficient, or r2."),
}
_TESTS = {
    "p_value": proportion("Two-sided, against 0; NULL for a single group's mean, SD, percentile or share."),
    "p_adjusted": proportion("Adjusted for the tests in its family; NULL unless the question sets `adjust`."),
}

TABLES = {
    "answers": table(
        "One row for each declared question, cycle, cell or difference, and term. A publication "
        "has only the questions with publish = true.",
        ["name", "cycle", *_FIGURE],
        ANALYSIS | JURISDICTION | _QUESTION | CYCLE | _FIGURE,
        {
            "plausible_values": text(
                "Which were used: stored, drawn for the question, published, none, or those of the members."
            ),
            "n_persons": persons("Persons who have every variable of the question; NULL if suppressed."),
            "estimate": number(
                "The figure. Plausible values are on the reporting scale.", rounding=Rounding.FIGURE
            ),
            "standard_error": nonnegative(
                "Its sampling and imputation error, with the items held fixed.", rounding=Rounding.ERROR
            ),
        },
        INTERVAL | amended(_TESTS, rounding=Rounding.P_VALUE) | CODED_REASON,
    ),
    "answer_changes": table(
        "One row for each row of `answers` and pair of cycles: its change with all errors. A publication "
        "has only the questions with publish = true.",
        ["name", "from_cycle", "to_cycle", *_FIGURE],
        ANALYSIS | JURISDICTION | _QUESTION | PAIR | _FIGURE,
        {
            "n_persons": persons("Persons behind the later figure; NULL if suppressed."),
            "from_n_persons": persons("Persons behind the earlier figure."),
            "estimate": number("The later figure less the earlier.", rounding=Rounding.FIGURE),
        },
        CHANGE_ERRORS | TRUNCATED | INTERVAL,
        amended(_TESTS | {"p_value": proportion("Two-sided, against no change.")}, rounding=Rounding.P_VALUE),
        CODED_REASON,
    ),
}
