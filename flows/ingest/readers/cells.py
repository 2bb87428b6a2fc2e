"""From cells to labels and numbers."""

from collections.abc import Collection

import numpy as np
import polars as pl

from trendlink.flows.ingest.readers.table import Variable
from trendlink.schemas.spelling import EXPONENT, INVISIBLE, label

_UNTIDY = "[^!-~]"
_GROUPED = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_DECIMAL_MARK = r"([.,])[0-9]*(?:[eE][+-]?[0-9]+)?$"


def distinct(cells: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The different cells, with null as one of them, and each cell's place among them."""
    encoded = cells.rechunk().to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    different, places = pl.Series(cells.name, encoded.dictionary, cells.dtype), pl.Series(encoded.indices)
    if not cells.has_nulls():
        return different, places.to_numpy()
    return different.extend_constant(None, 1), places.fill_null(len(different)).to_numpy()


def tidied(cells: pl.Series, blanks: Collection[str]) -> pl.Series:
    """Text without padding, and null for every spelling of a blank."""
    text = (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)
    if text.str.contains(_UNTIDY).any():
        text = text.str.strip_chars().str.strip_chars(INVISIBLE).str.normalize("NFC")
    return _unless(text, text.str.to_uppercase().is_in(["", *(blank.upper() for blank in blanks)]))


def labels(cells: pl.Series, blanks: Collection[str]) -> pl.Series:
    """`spelling.label` for a column."""
    text = tidied(cells, blanks)
    if not text.str.contains(r"[\s.,+]").any():
        return text
    text = text.str.replace_all(r"\s+", " ")
    if len(powers := text.filter(text.str.contains(f"^{EXPONENT}$")).unique()):
        text = text.replace(powers, [label(power) for power in powers])
    whole = text.str.replace(r"^(-?[0-9]+)[.,]0+$", "${1}")
    return text.zip_with(text.str.contains(r"^-?[1-9][0-9]{0,2},000$").fill_null(False), whole)


def blank_texts(cells: pl.Series, values: pl.Series) -> pl.Series:
    """The text, such as NA, of the cells that are null in `values` and not empty; null elsewhere."""
    if cells.dtype != pl.String or values.null_count() == cells.null_count():
        return pl.repeat(None, len(cells), dtype=pl.String, eager=True)
    return _unless(tidied(cells, ()), values.is_not_null())


def without_missing(cells: pl.Series, variable: Variable | None) -> pl.Series:
    """Null for NaN, and for the codes that a statistics package declares missing."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    if variable is None:
        return cells
    for low, high in variable.missing:
        if isinstance(low, str) != cells.dtype.is_numeric():
            cells = _unless(cells, cells.is_between(pl.lit(low), pl.lit(high)))
    return cells if cells.dtype.is_numeric() else _unless(cells, cells.str.contains(r"^\.[A-Za-z_]$"))


def numbers(cells: pl.Series, blanks: Collection[str], decimal: str | None) -> tuple[pl.Series, pl.Series]:
    """The numbers, null where a cell has none, and a mask of the cells that could be read in two ways.

    A column's decimal mark is the one in its cells that cannot be thousands, such as 0,5 or 1.234,5.
    """
    if cells.dtype.is_numeric():
        return _one_zero(cells.cast(pl.Float64).fill_nan(None)), pl.repeat(False, len(cells), eager=True)
    # Replicate weights repeat within a school, so each different cell is parsed once.
    different, places = distinct(cells)
    if 4 * len(different) < len(cells):
        values, ambiguous = numbers(different, blanks, decimal)
        return values.gather(places), ambiguous.gather(places)
    text = tidied(cells, blanks)
    if text.str.contains(_UNTIDY).any():
        text = text.str.normalize("NFKC").str.replace("−", "-", literal=True)
    ambiguous = pl.repeat(False, len(cells), eager=True)
    if decimal is None:
        grouped = text.str.contains(_GROUPED).fill_null(False)
        marks = text.filter(~grouped).str.extract(_DECIMAL_MARK).drop_nulls()
        if marks.is_empty():
            marks = text.filter(grouped).str.extract(_DECIMAL_MARK)
            # 1,234 beside 987 may be thousands. Where every cell has three decimals, they are decimals.
            if (~grouped & text.is_not_null()).any():
                ambiguous = grouped
        decimal = "," if 2 * (marks == ",").sum() > len(marks) else "."
        # One 1,234 among cells such as 0.987 is as likely to be a slip as a thousand.
        ambiguous |= grouped & ~text.str.contains(decimal, literal=True).fill_null(False)
    other = "," if decimal == "." else "."
    thousands = rf"[{other} '’]"
    spaced = text.str.contains(rf"^[+-]?[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}})+([{decimal}][0-9]*)?$")
    if spaced.any():
        text = text.str.replace_all(thousands, "").zip_with(spaced.fill_null(False), text)
    if decimal == ",":
        text = _unless(text, text.str.contains(".", literal=True)).str.replace(",", ".", literal=True)
    return _one_zero(text.cast(pl.Float64, strict=False)), ambiguous


def _one_zero(values: pl.Series) -> pl.Series:
    """0 for -0, which rounding leaves in files. The two are equal, and would hash differently."""
    return values.set((values == 0).fill_null(False), 0.0)


def _unless(cells: pl.Series, mask: pl.Series) -> pl.Series:
    return cells.set(mask.fill_null(False), None) if mask.any() else cells
