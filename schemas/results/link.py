"""The tables of the link: its errors, and what they rest on."""

from dataclasses import replace

from trendlink.schemas.results.columns import (
    ANALYSIS_AND_DOMAIN,
    CHANGE_ERRORS,
    CODED_REASON,
    CYCLE,
    MOMENTS,
    PAIR,
    REASON,
    TRUNCATED,
)
from trendlink.schemas.results.rounding import Rounding
from trendlink.schemas.results.table import (
    amended,
    count,
    nonnegative,
    number,
    table,
    text,
)

TABLES = {
    "linking_errors": table(
        "One row for each pair of cycles and statistic: the errors of its change, on the reporting scale.",
        ["from_cycle", "to_cycle", "statistic"],
        ANALYSIS_AND_DOMAIN | PAIR,
        {
            "statistic": text("mean or sd."),
            "raw": nonnegative(
                "The linking error with the item parameters' sampling noise still in it.",
                rounding=Rounding.ERROR,
                on_scale="difference",
            ),
            "corrected": nonnegative(
                "The linking error less that noise.", rounding=Rounding.ERROR, on_scale="difference"
            ),
        },
        TRUNCATED,
        {
            "n_units": count("The testlets or items that the pair's link rests on."),
            "standard_error": replace(CHANGE_ERRORS["standard_error"], on_scale="difference"),
        },
        REASON,
    ),
    "unit_influence": table(
        "One row for each cycle and testlet or item of the link: how the trend moves without it.",
        ["cycle", "unit"],
        ANALYSIS_AND_DOMAIN | CYCLE,
        {
            "unit": text("The testlet or item that leaves the link."),
            "mean_shift": number(
                "How the cycle's mean then moves, on the reporting scale.", on_scale="difference"
            ),
            "sd_shift": number("How its SD then moves.", on_scale="difference"),
        },
    ),
    "sensitivity": table(
        "One row for each cycle and linking method: the trend from the same calibrations, unpurified.",
        ["cycle", "method"],
        ANALYSIS_AND_DOMAIN | CYCLE | {"method": text("The linking method.")},
        amended(MOMENTS, rounding=Rounding.DIAGNOSTIC),
        {"linking_error": replace(CHANGE_ERRORS["linking_error"], on_scale="difference")} | CODED_REASON,
    ),
}
