"""The order of ids, and how to tell that a program has rounded them."""

import re
from collections.abc import Collection
from decimal import Decimal

import polars as pl

from trendlink.flows.ingest.readers.cells import tidied
from trendlink.schemas.spelling import EXPONENT

DOUBLE_DIGITS = 15  # that a double, and so a spreadsheet, always keeps
# A spreadsheet saves a number of 12 or more digits with six of them, as in 1.23457E+11.
SAVED_DIGITS, SHORTEST_SAVED_ROUNDED = 6, 12


def in_id_order(columns: Collection[str]) -> list[pl.Expr]:
    """Sort keys that put numbers in their own order, whether or not they have leading zeros."""
    digits = [pl.col(name).str.strip_chars_start("0") for name in columns]
    return [*(key for each in digits for key in (each.str.len_bytes(), each)), *map(pl.col, columns)]


def rounded(cells: pl.Series, labels: pl.Series, is_id: bool) -> pl.Series:
    """A mask of the cells that have lost digits. `labels` is the column as `cells.labels` reads it.

    Trailing zeros count as a sign only in ids: the codes of regions may well end in them.
    """
    if cells.dtype.is_float():
        mask = cells.abs() >= (2**24 if cells.dtype == pl.Float32 else 2**53)
    else:
        text = tidied(cells, ())
        mask = text.is_in(_rounded_exponents(text))
    if is_id and (labels.str.len_bytes() >= SHORTEST_SAVED_ROUNDED).any() and _all_rounded(labels):
        mask |= labels.is_not_null()
    return mask.fill_null(False)


def _rounded_exponents(text: pl.Series) -> list[str]:
    """The numbers with an exponent that have more digits than the column shows of any."""
    is_power = text.str.contains(f"^{EXPONENT}$")
    if not is_power.any():
        return []
    powers = {power: Decimal(power.replace(",", ".")) for power in text.filter(is_power).unique()}
    precision = min(max(len(number.as_tuple().digits) for number in powers.values()), DOUBLE_DIGITS)
    longest_plain = (
        text.filter(text.str.contains("^[0-9]+$"))
        .str.len_bytes()
        .append(pl.Series([0], dtype=pl.UInt32))
        .max()
    )

    def is_exact(power: str, n_digits: int) -> bool:
        # R writes 100000 as 1e+05, since that is shorter, and its neighbours in full.
        is_from_r = len(power) < n_digits <= int(str(longest_plain)) + 1 and "e" in power
        return n_digits <= precision or (is_from_r and n_digits < SHORTEST_SAVED_ROUNDED)

    return [power for power, number in powers.items() if not is_exact(power, number.adjusted() + 1)]


def _all_rounded(labels: pl.Series) -> bool:
    """Whether long ids all look rounded and then written out in full."""
    ids = labels.drop_nulls().unique()
    if not ids.str.contains(f"^[1-9][0-9]{{{SHORTEST_SAVED_ROUNDED - 1},40}}$").all():
        return False
    if (ids.str.strip_chars_end("0").str.len_bytes() <= SAVED_DIGITS).all():
        return True
    # A few long ids could end in zeros, or be doubles, by chance.
    return len(ids) >= 5 and all(map(_went_through_a_double, ids))


def _went_through_a_double(digits: str) -> bool:
    if re.fullmatch(f"[0-9]{{{DOUBLE_DIGITS}}}0+", digits):
        return True
    double = float(digits)
    return double > 2**53 and int(digits) in (int(double), int(Decimal(repr(double))))
