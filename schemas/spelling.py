"""When two spellings are the same name or the same code."""

import re
import unicodedata

from irt_core._base import names

BLANKS = ("NA", "N/A", "#N/A", "NaN", "NULL", ".")
PACKED = (".gz", ".bz2", ".xz", ".zip")
INVISIBLE = "\ufeff\u200b"
EXPONENT = r"-?[0-9](?:[.,][0-9]+)?[eE]\+(?:0?[0-9]|10)"
# From twelve digits on, a spreadsheet shows and saves a number rounded.
ROUNDED_ID = r"[0-9](?:[.,][0-9]+)?[eE]\+(?:1[1-9]|[2-9][0-9])"
_WHOLE = re.compile(r"(-?[0-9]+)[.,]0+")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},000")


def tidy(text: str) -> str:
    """Text without padding, and with its accents in one form."""
    return unicodedata.normalize("NFC", text).strip().strip(INVISIBLE).strip()


def folded(name: str) -> str:
    """What a header is matched by: letter case, padding and the width of characters do not count."""
    return " ".join(unicodedata.normalize("NFKC", tidy(name)).casefold().split())


def label(text: str) -> str:
    """A name or id, where 7.0 and 7.0E+00 are 7, and 007 stays 007."""
    text = " ".join(tidy(text).split())
    if re.fullmatch(EXPONENT, text) and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole and not _THOUSANDS.fullmatch(text) else text


def code(text: str) -> str:
    """A response code, where also b is B."""
    return label(unicodedata.normalize("NFKC", text).replace("−", "-")).upper()


def natural(name: str) -> tuple[list[str | int], str]:
    """The natural order of files and columns, in which letter case does not count."""
    return names.natural(name.casefold())[0], name
