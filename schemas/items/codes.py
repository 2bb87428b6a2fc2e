"""The syntax of the item table's lists of codes and score maps.

Codes are separated by spaces, commas, semicolons or bars. One in double quotes may hold any of these, and
writes a quotation mark twice. `""` is the empty cell.
"""

import re
from collections.abc import Iterable, Mapping

from trendlink.schemas.spelling import code, natural

_GAP = r"[\s;,|]"
_QUOTED = r'"(?:[^"]|"")*+"'
_BARE = r'[^\s;,|"][^\s;,|]*'
_LISTED = re.compile(rf"({_QUOTED}|{_BARE})(?:{_GAP}+|\Z)")
# Before a colon, 0,5 can only be a decimal. A score may be written 1.0, or 1,0 where no code follows it.
_PAIR = re.compile(
    rf"({_QUOTED}|-?[0-9]+,[0-9]+|{_BARE}?)\s*:\s*([0-9]{{1,3}})(?:\.0+|,0+(?=\s+[^\s:]|[;|]|\Z))?(?:{_GAP}+|\Z)"
)


def parse_codes(text: str) -> list[str] | None:
    """The codes of a list; None if it is malformed. A lone 9,0 is 9 with a decimal comma."""
    if re.fullmatch("-?[0-9]+,0+", text):
        return [code(text)]
    matches = _tokens(_LISTED, text)
    return None if matches is None else [_unquoted(match[1]) for match in matches]


def parse_score_map(text: str) -> list[tuple[str, int]] | None:
    """The pairs of code and score; None if the map is malformed."""
    matches = _tokens(_PAIR, text)
    return None if matches is None else [(_unquoted(match[1]), int(match[2])) for match in matches]


def format_codes(codes: Iterable[str]) -> str:
    """A list that `parse_codes` reads back."""
    return " ".join(map(quoted, sorted(codes, key=natural)))


def format_score_map(scores: Mapping[str, int]) -> str:
    """A map that `parse_score_map` reads back."""
    return " ".join(f"{quoted(each)}:{scores[each]}" for each in sorted(scores, key=natural))


def quoted(text: str) -> str:
    """A code as the item table must write it."""
    return text if re.fullmatch(r'[^\s;,|":]+', text) else '"' + text.replace('"', '""') + '"'


def _tokens(pattern: re.Pattern[str], text: str) -> list[re.Match[str]] | None:
    """Successive matches that cover the whole text."""
    text, matches, start = re.sub(f"^{_GAP}+", "", text), [], 0
    while start < len(text):
        if (match := pattern.match(text, start)) is None:
            return None
        matches.append(match)
        start = match.end()
    return matches


def _unquoted(token: str) -> str:
    return code(token[1:-1].replace('""', '"') if token.startswith('"') else token)
