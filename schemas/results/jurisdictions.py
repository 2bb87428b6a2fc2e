"""The tables that only a study with jurisdictions fills."""

from trendlink.schemas.results.columns import CYCLE, INTERVAL, ITEM, SCOPE
from trendlink.schemas.results.rounding import Rounding
from trendlink.schemas.results.table import count, flag, nonnegative, number, persons, proportion, table, text

TABLES = {
    "comparisons": table(
        "One row for each jurisdiction less another one or an average: in a mean, or in its change.",
        ["from_cycle", "cycle", "versus"],
        SCOPE,
        {
            "from_cycle": text("For a change, the earlier cycle; NULL for a mean.", nullable=True),
            "from_cycle_order": count("Its place in the study, from 1.", nullable=True),
        },
        CYCLE,
        {
            "versus": text("The jurisdiction or average that is subtracted."),
            "versus_average": flag("Whether that is an average."),
            "n_persons": persons("The fewest persons behind any of the means compared."),
            "estimate": number("The difference, on the reporting scale.", rounding=Rounding.FIGURE),
            "standard_error": nonnegative("Its sampling error.", rounding=Rounding.ERROR),
            "linking_error": nonnegative("Its linking error; 0 within a cycle.", rounding=Rounding.ERROR),
            "total_error": nonnegative("The root of the sum of their squares.", rounding=Rounding.ERROR),
        },
        INTERVAL,
        {
            "p_value": proportion("Two-sided, against no difference.", rounding=Rounding.P_VALUE),
            "p_holm": proportion(
                "With Holm's adjustment, over all pairs or over all tests against this average.",
                rounding=Rounding.P_VALUE,
            ),
            "p_bh": proportion("With Benjamini and Hochberg's.", rounding=Rounding.P_VALUE),
            "rank": count("The jurisdiction's rank, from 1 for the highest."),
            "best_rank": count("1, plus the jurisdictions above it at 5% by p_holm."),
            "worst_rank": count("The number of jurisdictions, less those below it at 5% by p_holm."),
        },
    ),
    "unique_parameters": table(
        "One row for each cycle, jurisdiction, language and item that has parameters of its own.",
        ["cycle", "language", "item"],
        SCOPE
        | CYCLE
        | {"language": text("The language; NULL if the study names none.", nullable=True)}
        | ITEM,
        {
            "unique_set": count("Calibrated jurisdictions with the same number share these. 0 is a bank's."),
            "n_persons": persons("Persons with a score on it."),
            "a": number("The slope, on the scale of a in item_parameters."),
            "b": number("The difficulty, likewise; for partial credit, the mean of the steps."),
            "c": proportion("The lower asymptote; 0 without guessing."),
        },
    ),
}
