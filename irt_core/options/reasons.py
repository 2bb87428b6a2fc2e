"""Why an item is left out of a calibration or a link: a code for programs, and a message for people."""

from dataclasses import dataclass
from enum import StrEnum


class Exclusion(StrEnum):
    """The values of the column `exclusion`. They are stored, so they never change."""

    # Seen in the item's own cycle
    CONSTANT = "constant"
    EMPTY_CATEGORY = "empty_category"
    UNDETERMINED = "undetermined"
    LISTED = "listed"
    UNLINKED = "unlinked"
    LOW_SLOPE = "low_slope"
    INFINITE_SLOPE = "infinite_slope"
    UNUSABLE_IN_BANK = "unusable_in_bank"

    # Decided by the link
    NO_OTHER_CYCLE = "no_other_cycle"
    NO_NEIGHBOUR = "no_neighbour"
    DRIFT = "drift"
    OUTLIER = "outlier"
    SET_ASIDE = "set_aside"
    NOT_IN_ANCHOR = "not_in_anchor"
    FREE_ITEM = "free_item"
    EXCLUDED_ELSEWHERE = "excluded_elsewhere"
    REGULARIZED = "regularized"


_MESSAGES = {
    Exclusion.CONSTANT: "constant: every score is {score}",
    Exclusion.EMPTY_CATEGORY: "empty category: nobody scored {score}",
    Exclusion.UNDETERMINED: "the data do not determine its parameters",
    Exclusion.LISTED: "listed in exclude",
    Exclusion.UNLINKED: "unlinked by a decision",
    Exclusion.LOW_SLOPE: "slope {slope:.3g} is below min_slope {min_slope:g}{hint}",
    Exclusion.INFINITE_SLOPE: "slope has no finite estimate, and is held near {limit:g}",
    Exclusion.UNUSABLE_IN_BANK: "in the bank, {cause}",
    Exclusion.NO_OTHER_CYCLE: "in no other cycle",
    Exclusion.NO_NEIGHBOUR: "in no neighbouring cycle",
    Exclusion.DRIFT: "flagged for drift",
    Exclusion.OUTLIER: "an outlier by the MAD rule",
    Exclusion.SET_ASIDE: "set aside by the bisquare: it moved unlike the other items",
    Exclusion.NOT_IN_ANCHOR: "not in anchor",
    Exclusion.FREE_ITEM: "listed in free_items",
    Exclusion.EXCLUDED_ELSEWHERE: "left out in the cycles that it would link to",
    Exclusion.REGULARIZED: "freed by the regularisation, or in no neighbouring cycle",
}


@dataclass(frozen=True)
class Reason:
    """Logic reads `code`. `message` is only ever shown."""

    code: Exclusion
    message: str

    @classmethod
    def of(cls, code: Exclusion, **facts: object) -> "Reason":
        """The code with its standard message, filled in from `facts`."""
        return cls(code, _MESSAGES[code].format(**facts))

    def __str__(self) -> str:
        return self.message


Reasons = dict[tuple[str, str], Reason]  # by (cycle, item)


def reason_columns(reason: Reason | None) -> tuple[str | None, str | None]:
    """A reason as the cells `exclusion` and `excluded_because` of a table."""
    return (None, None) if reason is None else (reason.code.value, reason.message)
