"""The tables of items and calibrations."""

import polars as pl

from trendlink.schemas.results.columns import CYCLE, ITEM, SAMPLING, SCOPE
from trendlink.schemas.results.rounding import Rounding
from trendlink.schemas.results.table import (
    count,
    flag,
    nonnegative,
    number,
    persons,
    proportion,
    table,
    text,
    typed,
)

TABLES = {
    "item_parameters": table(
        "One row for each cycle and item: its parameters, and its part in the link.",
        ["cycle", "item"],
        SCOPE | CYCLE | ITEM,
        {
            "model": text("1PL, 2PL, 3PL, PCM or GPCM."),
            "unit": text("The testlet or item that it counts under in the linking error."),
            "n_persons": persons("Persons with a score on it."),
            "a": number("The slope on the scale of the cycle's calibration, with D = 1."),
            "b": number("The difficulty on that scale; for partial credit, the mean of the steps."),
            "c": proportion("The lower asymptote; 0 without guessing."),
            "thresholds": typed(pl.List(pl.Float64), "For partial credit, each step less b."),
            "D": typed(
                pl.Float64,
                "The metric: P = logistic(D · a · (θ − b)). Always 1.",
                default=1.0,
                rounding=Rounding.EXACT,
            ),
            "a_se": nonnegative("The standard error of a; NULL where it is fixed."),
            "b_se": nonnegative("The standard error of b."),
            "c_se": nonnegative("The standard error of c."),
            "thresholds_se": typed(pl.List(pl.Float64), "The standard errors of the thresholds."),
            "linked_a": number("The slope on the scale where the reference cycle has mean 0 and SD 1."),
            "linked_b": number("The difficulty on that scale."),
            "dif_effect": number(
                "How much harder it is, on that scale, than when it was last given.", since_before=True
            ),
            "dif_effect_se": nonnegative("The standard error of dif_effect.", since_before=True),
            "in_link": flag("Whether the link uses it in this cycle."),
            "links_back": flag("Whether it ties this cycle to earlier ones, or to the bank."),
            "link_weight": proportion(
                "The bisquare's weight of its change in location since it was last given: from 1, if it "
                "agrees with the other items, to 0. NULL under other links.",
                rounding=Rounding.WITHHELD,
                since_before=True,
            ),
            "set_aside": text(
                "What the bisquare gave no weight in that step: location, slope or both.",
                nullable=True,
                since_before=True,
            ),
            "exclusion": text("A code for why the link does not use it.", nullable=True),
            "excluded_because": text(
                "Why the link does not use it.", rounding=Rounding.EXCLUSION, nullable=True
            ),
        },
    ),
    "item_drift": table(
        "One row for each cycle, common item, round and statistic of the search for drift.",
        ["cycle", "item", "round", "statistic"],
        SCOPE | CYCLE | ITEM,
        {
            "round": count("The round of purification."),
            "statistic": text("The name of the drift statistic."),
            "value": number("Its value.", rounding=Rounding.DRIFT, since_before=True),
            "cutoff": typed(pl.Float64, "The value above which an item is flagged.", rounding=Rounding.EXACT),
            "p_value": proportion(
                "Against no drift, where the statistic has a test.",
                rounding=Rounding.WITHHELD,
                since_before=True,
            ),
            "flagged": flag('Whether it is flagged. It leaves the link only under dif = "purify".'),
        },
    ),
    "item_statistics": table(
        "One row for each cycle and item: classical statistics, the same under every analysis.",
        ["cycle", "item"],
        SCOPE | CYCLE | ITEM,
        {
            "max_score": count("The highest score."),
            "n_presented": persons("Persons who were given the item."),
            "n_persons": persons("Persons with a score under the rules for calibration."),
            "n_omitted": persons("Persons who omitted it."),
            "n_not_reached": persons("Persons who did not reach it."),
            "omitted_rate": proportion("The weighted share of n_presented who omitted it."),
            "not_reached_rate": proportion("The weighted share of n_presented who did not reach it."),
            "mean_score": nonnegative("The weighted mean score.", rounding=Rounding.PROPORTION),
            "facility": proportion("mean_score as a share of max_score."),
            "item_rest_correlation": number(
                "The score's correlation with the person's other answers.", rounding=Rounding.PROPORTION
            ),
        },
    ),
    "calibrations": table(
        "One row for each cycle: its calibration, and the map from its scale to the trend's.",
        ["cycle"],
        SCOPE | CYCLE,
        {
            "n_persons": persons("Persons with a response and a weight above 0."),
            "n_without_response": persons("Persons without one, who are left out."),
            "n_items": count("Calibrated items."),
            "log_likelihood": number("With the weights rescaled to n_persons.", rounding=Rounding.WITHHELD),
            "latent_mean": number("The mean of ability on the calibration's scale."),
            "latent_sd": nonnegative("Its SD on that scale."),
            "shift": number("shift + stretch * ability is on the scale of linked_a and linked_b."),
            "stretch": nonnegative("See shift."),
            "n_nodes": count("Quadrature nodes.", reproducible=False),
            "iterations": count(
                "Evaluations of the likelihood.", rounding=Rounding.WITHHELD, reproducible=False
            ),
            "max_gradient": nonnegative(
                "The largest gradient at the solution.", rounding=Rounding.WITHHELD, reproducible=False
            ),
        },
        SAMPLING,
        {
            "n_replicates": count("Replicate weights under which the cycle was recalibrated."),
            "note": text("What a reader of this calibration should know.", nullable=True),
        },
    ),
}
