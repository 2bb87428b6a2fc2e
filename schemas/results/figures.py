"""The tables of reported figures."""

from trendlink.schemas.results.columns import (
    CHANGE_ERRORS,
    CODED_REASON,
    CYCLE,
    FIGURE,
    GROUP_LABEL,
    INTERVAL,
    MOMENTS,
    PAIR,
    SAMPLING,
    SCOPE,
    SOURCE,
    TEST,
    TRUNCATED,
)
from trendlink.schemas.results.rounding import Rounding
from trendlink.schemas.results.table import amended, flag, nonnegative, number, persons, proportion, table

TABLES = {
    "trend": table(
        "One row for each cycle: its mean and SD, and its change from the reference cycle with all errors.",
        ["cycle"],
        SCOPE | CYCLE,
        {
            "is_reference": flag("Whether the changes are measured from this cycle."),
            "n_persons": persons("Persons with a response and a weight above 0; NULL if suppressed."),
        },
        amended(MOMENTS | amended(CHANGE_ERRORS, on_scale="difference"), frozen=True),
        INTERVAL | TEST | SAMPLING | CODED_REASON | SOURCE,
    ),
    "estimates": table(
        "One row for each cycle, group or gap, and statistic, from plausible values.",
        ["cycle", *FIGURE],
        SCOPE | CYCLE | FIGURE | GROUP_LABEL,
        {
            "n_persons": persons("Persons behind the figure; NULL if suppressed."),
            "estimate": number(
                "The figure, on the reporting scale or as a share.", rounding=Rounding.FIGURE, frozen=True
            ),
            "standard_error": nonnegative(
                "Its sampling and imputation error, with the items held fixed.",
                rounding=Rounding.ERROR,
                frozen=True,
            ),
        },
        INTERVAL
        | {"p_value": proportion("For a gap: two-sided, against no gap.", rounding=Rounding.P_VALUE)}
        | CODED_REASON
        | SOURCE,
    ),
    "changes": table(
        "One row for each pair of cycles, group or gap, and statistic: its change with all errors.",
        ["from_cycle", "to_cycle", *FIGURE],
        SCOPE | PAIR | FIGURE | GROUP_LABEL,
        {
            "n_persons": persons("Persons behind the later figure; NULL if suppressed."),
            "from_n_persons": persons("Persons behind the earlier figure."),
            "estimate": number("The later figure less the earlier.", rounding=Rounding.FIGURE, frozen=True),
        },
        amended(CHANGE_ERRORS, frozen=True) | TRUNCATED | INTERVAL | TEST | CODED_REASON | SOURCE,
    ),
}
