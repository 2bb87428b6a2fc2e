"""The tables of the item review, and those of findings and decisions."""

from trendlink.schemas.results.columns import ANY_CYCLE, CYCLE, ITEM, JURISDICTION, REASON, SCOPE
from trendlink.schemas.results.rounding import Rounding
from trendlink.schemas.results.table import (
    amended,
    count,
    nonnegative,
    number,
    persons,
    proportion,
    table,
    text,
)

_ABOUT = {
    "domain": text("The domain; NULL for what concerns all.", nullable=True),
    "item": text("The item; NULL for what concerns no single one.", nullable=True),
}

FIGURES = {
    "item_categories": table(
        "One row for each cycle, item and score. The tables of options give keys away, and are not here.",
        ["cycle", "item", "score"],
        SCOPE | CYCLE | ITEM,
        {
            "score": count("The score."),
            "n_persons": persons("Persons with it, under the rules for calibration."),
            "share": proportion("Their weighted share of those with any score on the item."),
            "point_biserial": number(
                "The correlation of having this score with the other answers.", rounding=Rounding.PROPORTION
            ),
            "mean_rest_score": number("Their mean on the other answers, in SDs from the mean of all."),
        },
    ),
    "reliability": table(
        "One row for each cycle and form.",
        ["cycle", "form"],
        SCOPE | CYCLE,
        {
            "form": text("The form or, where the study names none, a frequent pattern of presented items."),
            "n_persons": persons("Its persons with a response in the domain."),
            "n_items": count("Its items in the domain."),
            "alpha": number("Cronbach's alpha, weighted.", rounding=Rounding.PROPORTION),
        },
    ),
    "item_fit": table(
        "One row for each cycle and item: how its answers fit the calibrated curves.",
        ["cycle", "item"],
        SCOPE | CYCLE | ITEM,
        {
            "n_persons": persons("Persons with a score on it."),
            "rmsd": proportion(
                "The root mean square distance of the observed curves from the modelled ones."
            ),
            "md": number(
                "Their mean distance, as a share of the highest score. Above 0 it is easier than modelled.",
                rounding=Rounding.PROPORTION,
            ),
            "position_effect": number("Logits by which it is harder at its last position than at its first."),
            "position_effect_se": nonnegative("The standard error of position_effect."),
        },
    ),
    "item_curves": table(
        "One row for each cycle, item, score above 0 and interval of ability: a point of the curves.",
        ["cycle", "item", "score", "ability_interval"],
        SCOPE | CYCLE | ITEM,
        {
            "score": count("The score."),
            "ability_interval": count("From 1. Intervals have equal weight, and at least min_persons each."),
        },
        amended(
            {
                "ability": number("Its mean ability, in SDs of the cycle from the cycle's mean."),
                "observed": proportion("The share with this score, from the persons' posteriors."),
                "modelled": proportion("The share that the item's parameters give."),
            },
            rounding=Rounding.WITHHELD,
        ),
    ),
    "item_dif": table(
        "One row for each cycle, group and item: differential item functioning against the other groups.",
        ["cycle", "grouping", "group_value", "item"],
        SCOPE | CYCLE,
        {
            "grouping": text("The name of the grouping; senate for the strata of the senate weights."),
            "group_value": text("The group."),
        },
        ITEM,
        amended(
            {
                "n_persons": persons("The group's persons with a score on the item."),
                "n_others": persons("Those of the other groups."),
                "dif": number("Logits by which it is harder for the group than for equally able others."),
                "standard_error": nonnegative("Its standard error under the sampling design."),
                "p_value": proportion("Two-sided, against no DIF, with no adjustment for multiple tests."),
            },
            rounding=Rounding.WITHHELD,
        ),
        REASON,
    ),
}
RECORDS = {
    "findings": table(
        "One row for each thing that the review noticed. What could give a key away is not here.",
        ["finding"],
        {
            "finding": text("Its id: the code, and a digest of the data behind it."),
            "code": text("Its kind."),
            "severity": text("stop (published only with a decision), warning or note."),
        },
        ANY_CYCLE,
        JURISDICTION,
        _ABOUT,
        {
            "message": text("What was noticed."),
            "statistics": text("The figures behind it.", nullable=True, rounding=Rounding.WITHHELD),
            "remedy": text("What to check or do."),
            "decision": text("The action that answers it and the reason, or NULL.", nullable=True),
        },
    ),
    "decisions": table(
        "One row for each decision in force.",
        ["action", "finding", "cycle", "item"],
        {
            "action": text("accept, unlink, drop or unique."),
            "finding": text("The id of the finding that it answers.", nullable=True),
            "cycle": text("The cycle; for an item, NULL means every cycle.", nullable=True),
            "jurisdiction": text("The jurisdiction; NULL means every one.", nullable=True),
        },
        _ABOUT,
        {"reason": text("Why.")},
    ),
}
