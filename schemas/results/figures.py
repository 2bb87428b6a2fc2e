"""The tables of reported figures."""

from trendlink.schemas.results.columns import (
    ANALYSIS_AND_DOMAIN,
    CHANGE_ERRORS,
    CODED_REASON,
    CYCLE,
    FIGURE,
    INTERVAL,
    MOMENTS,
    PAIR,
    REASON,
    SAMPLING,
    TEST,
    TRUNCATED,
)
from trendlink.schemas.results.table import amended, count, flag, nonnegative, number, proportion, table

TABLES = {
    "trend": table(
        "One row for each cycle: its mean and SD, and its change from the reference cycle with all errors.",
        ["cycle"],
        ANALYSIS_AND_DOMAIN | CYCLE,
        {
            "is_reference": flag("Whether this cycle defines the scale."),
            "n_persons": count(
                "Persons with a response and a weight above 0; NULL if suppressed.", nullable=True
            ),
        },
        amended(MOMENTS | amended(CHANGE_ERRORS, on_scale="difference"), frozen=True),
        INTERVAL | TEST | SAMPLING | REASON,
    ),
    "estimates": table(
        "One row for each cycle, group or gap, and statistic, from plausible values.",
        ["cycle", *FIGURE],
        ANALYSIS_AND_DOMAIN | CYCLE | FIGURE,
        {
            "n_persons": count("Persons behind the figure; NULL if suppressed.", nullable=True),
            "estimate": number("The figure, on the reporting scale or as a share.", frozen=True),
            "standard_error": nonnegative(
                "Its sampling and imputation error, with the items held fixed.", frozen=True
            ),
        },
        INTERVAL | {"p_value": proportion("For a gap: two-sided, against no gap.")} | CODED_REASON,
    ),
    "changes": table(
        "One row for each pair of cycles, group or gap, and statistic: its change with all errors.",
        ["from_cycle", "to_cycle", *FIGURE],
        ANALYSIS_AND_DOMAIN | PAIR | FIGURE,
        {
            "n_persons": count("Persons behind the later figure; NULL if suppressed.", nullable=True),
            "from_n_persons": count("Persons behind the earlier figure.", nullable=True),
            "estimate": number("The later figure less the earlier.", frozen=True),
        },
        amended(CHANGE_ERRORS, frozen=True) | TRUNCATED | INTERVAL | TEST | CODED_REASON,
    ),
}
