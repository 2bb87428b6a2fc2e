"""The tables of the link: its errors, and what they rest on."""

from dataclasses import replace
from typing import Any

from trendlink.schemas.results.columns import (
    CHANGE_ERRORS,
    CODED_REASON,
    CYCLE,
    MOMENTS,
    PAIR,
    REASON,
    SCOPE,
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

_ERROR: dict[str, Any] = {"rounding": Rounding.ERROR, "on_scale": "difference"}
_POINTS: dict[str, Any] = {"rounding": Rounding.DIAGNOSTIC, "on_scale": "difference"}

TABLES = {
    "linking_errors": table(
        "One row for each pair of cycles and statistic: the errors of its change, on the reporting scale.",
        ["from_cycle", "to_cycle", "statistic"],
        SCOPE | PAIR,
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
            "n_units": count(
                "The testlets or items that the pair's link rests on; NULL if its error is not computed.",
                nullable=True,
            ),
            "standard_error": replace(CHANGE_ERRORS["standard_error"], on_scale="difference"),
        },
        REASON,
    ),
    "scale_links": table(
        "One row for each cycle: its linear map onto the reporting scale, and the errors of that link.",
        ["cycle"],
        SCOPE | CYCLE,
        {
            "kind": text("reference, bank, common_items, equivalent_groups, published, carried or headline."),
            "from_cycle": text("The cycle that the link leads from, if any.", nullable=True),
            "intercept": number(
                "score = intercept + slope * ability in the cycle's calibration; NULL without responses.",
                rounding=Rounding.FIGURE,
                on_scale="location",
            ),
            "slope": nonnegative("See intercept.", rounding=Rounding.FIGURE, on_scale="difference"),
            "standard_error": nonnegative(
                "The sampling error of the mean against from_cycle's, or against the bank.", **_ERROR
            ),
            "linking_error": nonnegative("Its linking error.", **_ERROR),
            "total_error": replace(CHANGE_ERRORS["total_error"], on_scale="difference"),
            "mode_effect": number(
                "For a bridge: how many points harder the common items are than in from_cycle.", **_POINTS
            ),
        },
        REASON,
    ),
    "mode_effects": table(
        "One row for each bridge and common item, and one for its test: the mode effect in points.",
        ["cycle", "item"],
        SCOPE | CYCLE,
        {
            "from_cycle": text("The cycle that the bridge is equivalent to."),
            "item": text("The item's name; NULL for the test.", nullable=True),
            "mode_effect": number("How many points harder it is in the bridge.", **_POINTS),
            "standard_error": nonnegative("Its sampling error, from both samples.", **_POINTS),
            "linking_error": nonnegative("For the test: the linking error.", **_POINTS),
        },
        REASON,
    ),
    "unit_influence": table(
        "One row for each cycle and testlet or item of the link: how the trend moves without it.",
        ["cycle", "unit"],
        SCOPE | CYCLE,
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
        SCOPE | CYCLE | {"method": text("The linking method.")},
        amended(MOMENTS, rounding=Rounding.DIAGNOSTIC),
        {"linking_error": replace(CHANGE_ERRORS["linking_error"], on_scale="difference")} | CODED_REASON,
    ),
}
