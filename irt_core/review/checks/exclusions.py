"""A finding for each item that the link leaves out."""

from collections.abc import Iterator

import polars as pl

from irt_core.options.reasons import Exclusion
from irt_core.review.checks.limits import FEWEST_PERSONS
from irt_core.review.findings import Finding, Severity

# The design or the study file says so, or another finding has named the item already.
_EXPECTED = {
    Exclusion.NO_OTHER_CYCLE,
    Exclusion.NO_NEIGHBOUR,
    Exclusion.NOT_IN_ANCHOR,
    Exclusion.FREE_ITEM,
    Exclusion.EXCLUDED_ELSEWHERE,
    Exclusion.CONSTANT,
    Exclusion.EMPTY_CATEGORY,
    Exclusion.UNLINKED,
    Exclusion.SET_ASIDE,
}
_CHOSEN = {Exclusion.LISTED, Exclusion.REGULARIZED}


def excluded_items(parameters: pl.DataFrame) -> Iterator[Finding]:
    """`parameters` is `Trend.item_parameters`. The finding's code is that of the exclusion."""
    yield from _set_aside(parameters)
    rows = parameters.drop_nulls("exclusion")["group", "item", "n_persons", "exclusion", "excluded_because"]
    for cycle, item, n_persons, code, reason in rows.rows():
        if code in _EXPECTED:
            continue
        sentence, is_shown = f"{reason[:1].upper()}{reason[1:]}.", n_persons >= FEWEST_PERSONS
        yield Finding(
            code,
            Severity.NOTE if code in _CHOSEN else Severity.WARNING,
            "it is left out of the link",
            "It still scores persons."
            if code in _CHOSEN
            else "It still scores persons. If it is faulty, drop it.",
            item=item,
            cycle=cycle,
            statistics=sentence if is_shown else None,
            detail=None if is_shown else sentence,
        )


def _set_aside(parameters: pl.DataFrame) -> Iterator[Finding]:
    """The bisquare sets about one sound item in a hundred aside, so this stops nothing."""
    aspects = {"location": "difficulty", "slope": "slope", "both": "difficulty and slope"}
    fewest = pl.min_horizontal("n_persons", pl.col("n_persons").shift().over("item"))
    rows = parameters.with_columns(n_persons=fewest).drop_nulls("set_aside")
    for cycle, item, n_persons, aspect, drift in rows[
        "group", "item", "n_persons", "set_aside", "dif_effect"
    ].rows():
        is_shown = drift is not None and n_persons >= FEWEST_PERSONS
        yield Finding(
            Exclusion.SET_ASIDE.value,
            Severity.WARNING,
            f"the link gives its {aspects[aspect]} no weight, for drifting far more than the other items",
            "Check whether the item, its position or its scoring has changed.",
            item=item,
            statistics=f"Its difficulty has moved by {drift:+.2f} SD." if is_shown else None,
            cycle=cycle,
        )
