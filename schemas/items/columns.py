"""The columns of the item table, and how a misspelt one is told from a note."""

import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher

REQUIRED = ("item", "max_score")
MISSING_KINDS = ("omitted", "not_reached", "not_administered")
CODE_COLUMNS = ("key", "score_map", *MISSING_KINDS)
COLUMNS = (
    *REQUIRED,
    "cycle",
    "form",
    "column",
    "character",
    "domain",
    "testlet",
    "block",
    "position",
    "model",
    "options",
    *CODE_COLUMNS,
    "use",
    "question",
)
MODELS = ("auto", "1pl", "2pl", "3pl", "pcm", "gpcm")

# Words that people put around a column's name, as in testlet_id, answer_key and n_options.
_AFFIXES = re.compile(r"^(item|answer|correct|irt|n|num)_|_?(id|name|codes?|no|number)$")
_NUMBERED = re.compile(r".*([0-9]|_.)")  # option_a and key2 are one of several, and so notes
_ABBREVIATIONS = {"omit": "omitted", "omission": "omitted", "omissions": "omitted", "char": "character"}


def misspelt_columns(header: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each unknown name that is near a column which the header lacks, with that column."""
    # A column `question` only holds a study up, so a note that resembles it does no harm.
    absent = [column for column in COLUMNS if column not in header and column != "question"]
    for name in header:
        if name not in COLUMNS and not _NUMBERED.fullmatch(name):
            stem = _AFFIXES.sub("", name)
            meant = [
                column
                for column in absent
                if _is_near(name, column) or _ABBREVIATIONS.get(stem, stem) == column
            ]
            if meant:
                yield name, meant[0]


def _is_near(name: str, column: str) -> bool:
    """Whether the two differ by punctuation, by the order of their letters, or by a letter or two."""
    name, column = (re.sub(r"[\W_]", "", text) for text in (name, column))
    most_added = 2 if len(column) > 4 else 1  # "format" is no "form"
    similar = (
        abs(len(name) - len(column)) <= most_added and SequenceMatcher(None, name, column).ratio() >= 0.8
    )
    return similar or sorted(name) == sorted(column)
