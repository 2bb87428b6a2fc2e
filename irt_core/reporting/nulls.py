"""Why a figure is NULL: a code for programs, and a sentence for readers."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

import polars as pl


class NullCode(StrEnum):
    """The values of the column `reason_code`."""

    TOO_FEW_PERSONS = "too_few_persons"
    TOO_FEW_SCHOOLS = "too_few_schools"
    COMPLEMENTARY = "complementary"  # suppressed, so that a smaller group cannot be found by subtraction
    ABSENT_GROUP = "absent_group"
    TOO_MANY_GROUPS = "too_many_groups"
    COLLINEAR = "collinear"
    NOT_PUBLISHED = "not_published"
    NOT_ESTIMABLE = "not_estimable"
    NO_LINKING_ERROR = "no_linking_error"
    NO_VARIATION = "no_variation"


SUPPRESSED = (NullCode.TOO_FEW_PERSONS, NullCode.TOO_FEW_SCHOOLS, NullCode.COMPLEMENTARY)
REASON_COLUMNS = ("reason", "reason_code")


class NullReason(NamedTuple):
    """The columns `reason` and `reason_code` of one row."""

    text: str
    code: NullCode


def reason_table(reasons: Iterable[NullReason | None]) -> pl.DataFrame:
    """The two columns, with nulls where there is no reason."""
    rows = [(reason.text, reason.code.value) if reason else (None, None) for reason in reasons]
    return pl.DataFrame(rows, dict.fromkeys(REASON_COLUMNS, pl.String), orient="row")
