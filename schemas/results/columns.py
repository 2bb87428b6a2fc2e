"""The columns that several stored tables have."""

import polars as pl

from trendlink.schemas.results.rounding import Rounding
from trendlink.schemas.results.table import count, flag, nonnegative, number, proportion, text, typed

ANALYSIS = {
    "analysis": text("The analysis, as the study file names it."),
    "is_headline": flag("Whether this is the study's first analysis."),
}
DOMAIN = {"domain": text("The domain; all where the item table names none.")}
JURISDICTION = {
    "jurisdiction": text(
        "The jurisdiction or average; all in a study without any, and for what they share.", default="all"
    )
}
SCOPE = ANALYSIS | DOMAIN | JURISDICTION
CYCLE = {"cycle": text("The cycle's name."), "cycle_order": count("Its place in the study, from 1.")}
ANY_CYCLE = {
    "cycle": text("The cycle's name; NULL for what belongs to no single cycle.", nullable=True),
    "cycle_order": count("Its place in the study, from 1.", nullable=True),
}
PAIR = {
    "from_cycle": text("The earlier cycle."),
    "from_cycle_order": count("Its place in the study, from 1."),
    "to_cycle": text("The later cycle."),
    "to_cycle_order": count("Its place in the study, from 1."),
}
ITEM = {"item": text("The item's name.")}
FIGURE = {
    "grouping": text("The name of the grouping; all for the whole population."),
    "group_value": text("The group; all for the whole population."),
    "versus": text("For a gap, the group that is subtracted; otherwise NULL.", nullable=True),
    "statistic": text(
        "mean, sd, a percentile such as p10, or a share from 0 to 1: share_below_X, share_at_X (from that "
        "level to the next) or share_at_or_above_X."
    ),
}
GROUP_LABEL = {
    "group_label": text(
        "The group's label, from `labels` or the data files; NULL without one.", nullable=True
    )
}
CHANGE_ERRORS = {
    "standard_error": nonnegative(
        "The sampling error of the change, with the items recalibrated.", rounding=Rounding.ERROR
    ),
    "linking_error": nonnegative("The bias-corrected linking error of the change.", rounding=Rounding.ERROR),
    "total_error": nonnegative("The root of the sum of the two squared errors.", rounding=Rounding.ERROR),
}
INTERVAL = {
    "degrees_of_freedom": typed(
        pl.Float64, "Those of the t distribution behind the interval.", rounding=Rounding.DIGITS
    ),
    "lower": number("The lower end of the 95% interval.", rounding=Rounding.FIGURE),
    "upper": number("The upper end of the 95% interval.", rounding=Rounding.FIGURE),
}
TEST = {
    "p_value": proportion(
        "Two-sided, against no change, with no adjustment for multiple tests.", rounding=Rounding.P_VALUE
    )
}
MOMENTS = {
    "mean": number(
        "The population's mean on the reporting scale.", rounding=Rounding.FIGURE, on_scale="location"
    ),
    "sd": nonnegative(
        "Its standard deviation on the reporting scale.", rounding=Rounding.FIGURE, on_scale="difference"
    ),
    "change": number("The mean less the reference cycle's.", rounding=Rounding.FIGURE, on_scale="difference"),
}
TRUNCATED = {
    "truncated": flag("Whether the corrected linking variance was below 0, and counts as 0.", nullable=True)
}
SOURCE = {
    "source": text(
        "computed, published (by other software), or carried (from a release, where today's would differ).",
        default="computed",
    )
}
SAMPLING = {
    "sampling_method": text("Which sampling error the cycle's design gives; published without responses.")
}
REASON = {"reason": text("Why a figure in this row is NULL.", nullable=True)}
CODED_REASON = REASON | {"reason_code": text("A code for that reason.", nullable=True)}
CODE = {
    "trendlink_version": text("The release of trendlink."),
    "code_version": text("A hash of the source code. It is provenance, and no id rests on it."),
    "libraries": text("JSON: the versions of Python and of the libraries."),
    "prefect_run": text("The id of the Prefect flow run; NULL under --direct.", nullable=True),
}
