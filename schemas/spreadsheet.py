"""Text that a spreadsheet would run as a formula, and how it is written so that it stays text."""

import polars as pl

_FORMULA = r"(?:\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-][0-9]+(\.[0-9]+)?$"


def defused(text: pl.Series) -> pl.Series:
    """With an apostrophe before each cell that starts like a formula."""
    is_formula = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(is_formula.fill_null(False), text).alias(text.name)


def restored(text: pl.Series) -> pl.Series:
    """Without the apostrophes that `defused` adds."""
    return text.str.replace(f"^'({_FORMULA})", "${1}")
