"""What the review noticed. Planning reads findings, so this module imports no numerical code."""

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    STOP = "stop"  # the delivery is probably broken: nothing is published until it is mended or accepted
    WARNING = "warning"  # probably a fault, of too little reach to stop for
    NOTE = "note"  # no fault, but part of the record


@dataclass(frozen=True)
class Finding:
    """Its texts have three audiences.

    `message` and `remedy` go into reports and logs, so they name items and groups, and hold no statistic of
    persons. `statistics` stands in the warehouse, and rests on many persons. `detail` is for the owner alone:
    it may give a key away, or rest on one person.
    """

    code: str  # stored, and part of the finding's id, so it never changes
    severity: Severity
    message: str  # a clause without a full stop
    remedy: str  # whole sentences
    domain: str | None = None
    item: str | None = None
    statistics: str | None = None  # whole sentences
    detail: str | None = None  # whole sentences
    cycle: str | None = None  # by default that of the step which reports it
    jurisdiction: str | None = None  # likewise
    versus: str | None = None  # the earlier cycle that it was compared with
    # What an acceptance covers besides the files: names, and coarse figures. It enters the id.
    evidence: tuple[str, ...] = ()
