"""When two spellings are the same name or the same code."""

import re
import unicodedata
from decimal import Decimal

from irt_core._base import names

BLANKS = ("NA", "N/A", "#N/A", "NaN", "NULL", ".")
PACKED = (".gz", ".bz2", ".xz", ".zip")
INVISIBLE = "\ufeff\u200b"
SYSTEM_MISSING = "."  # as SPSS, Stata and SAS show it
# 3.6E6 and 4e+06 are numbers, and 4E6 is a name.
EXPONENT = r"-?[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]{1,3}"
# What a spreadsheet leaves where a formula failed. #N/A is one of the BLANKS.
ERROR_CELL = r"(?i)#[^#\s]+[!?]|#{3,}|#GETTING_DATA|#ERROR|Err:5[0-9]{2}|=FORMULA WITHOUT A VALUE"
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)?[.,][0-9]+|-?[0-9](?:[.,][0-9]+)?E-[0-9]{2}")
_WHOLE = re.compile(r"(-?[0-9]+)[.,]0+")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},000")


def tidy(text: str) -> str:
    """Text without padding, and with its accents in one form."""
    return unicodedata.normalize("NFC", text).strip().strip(INVISIBLE).strip()


def folded(name: str) -> str:
    """What a header is matched by: letter case, padding and the width of characters do not count."""
    return " ".join(unicodedata.normalize("NFKC", tidy(name)).casefold().split())


def column_key(name: str) -> str:
    """What a column of a small table, such as the item table, is known by: "Max score" is max_score."""
    return re.sub("[ -]", "_", folded(name))


def label(text: str) -> str:
    """A name or id, where 7.0 and 7.0E+00 are 7, and 007 stays 007."""
    text = " ".join(tidy(text).split())
    if re.fullmatch(EXPONENT, text) and (number := Decimal(text.replace(",", "."))) == int(number):
        return str(int(number))
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole and not _THOUSANDS.fullmatch(text) else text


def code(text: str) -> str:
    """A response code, where also b is B, and 0,50 is 0.5."""
    text = label(unicodedata.normalize("NFKC", text).replace("−", "-")).upper()
    if not _DECIMAL.fullmatch(text):
        return text
    return f"{Decimal(text.replace(',', '.')):f}".rstrip("0").rstrip(".")


def form_key(text: str) -> str:
    """A form's name, where also 02 is 2."""
    return re.sub("^0+(?=[0-9])", "", code(text))


def natural(name: str) -> tuple[list[str | int], str]:
    """The natural order of files and columns, in which letter case does not count."""
    return names.natural(name.casefold())[0], name
