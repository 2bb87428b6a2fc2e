"""Recognises long files, strings of answers and fixed-width files by what they hold."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

import polars as pl

from trendlink.flows.draft import names
from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.table import CellTable
from trendlink.schemas.spelling import BLANKS, folded

LONGEST_LINE = 32_767
MOST_LONG_COLUMNS = 20
MOST_RESPONSE_COLUMNS = 3  # of a long file: the answer, its score, and perhaps a flag
SHORTEST_STRING = 5
# Ids and dates use all ten digits, and names many letters; answers use the options and a few missing codes.
MOST_SYMBOLS = 9

_ROLES = frozenset(map(folded, names.ROLES))


class LongColumns(NamedTuple):
    item: str
    response: str
    is_guess: bool  # from the cells, and not from the columns' names


def long_columns(table: CellTable, few_codes: Collection[str]) -> LongColumns | None:
    """The columns of a long file. `few_codes` are the columns with few enough values to hold responses."""
    by_name = {folded(name): name for name in table.columns if name}

    def named(candidates: Sequence[str]) -> str | None:
        return next((by_name[folded(name)] for name in candidates if folded(name) in by_name), None)

    item, response = named(names.LONG_ITEMS), named(names.LONG_RESPONSES)
    if item and response:
        return LongColumns(item, response, is_guess=False)
    if len(by_name) > MOST_LONG_COLUMNS:
        return None
    # Each person has several rows, which one column tells apart, and in which few columns of codes vary.
    numbers = {name: str(table.columns.index(name)) for name in by_name.values()}
    person = named(names.PERSONS) or next(iter(numbers))
    rows = table.read([int(number) for number in numbers.values()])
    n_persons = rows[numbers[person]].n_unique()
    if not 1 < n_persons <= len(rows) / 2:
        return None
    n_pairs = {
        name: rows.n_unique([numbers[person], number])
        for name, number in numbers.items()
        if name != person and folded(name) not in _ROLES
    }
    n_values = {name: rows[numbers[name]].n_unique() for name in n_pairs}
    distinguishing = [name for name in n_pairs if n_pairs[name] >= 0.99 * len(rows) >= 2 * n_values[name]]
    # A column of positions tells the rows apart as well, but is a number where the items' names are not.
    distinguishing.sort(key=lambda name: cells.numbers(rows[numbers[name]], BLANKS, None)[0].count() > 0)
    item = item or next(iter(distinguishing), None)
    varying = [name for name in n_pairs if name in few_codes and n_pairs[name] > n_persons]
    varying = [name for name in varying if name != item and name not in distinguishing]
    if item is None or not (response or 0 < len(varying) <= MOST_RESPONSE_COLUMNS):
        return None
    return LongColumns(item, response or min(varying, key=n_values.__getitem__), is_guess=True)


def is_answer_string(name: str, values: pl.Series) -> bool:
    """Whether a column holds many different strings of one length and few symbols, which vary everywhere."""
    if values.dtype != pl.String or folded(name) in _ROLES or re.search(names.KEYS, name):
        return False
    head = values.drop_nulls().head(2000)
    if not (head.str.len_chars() >= SHORTEST_STRING).any():
        return False
    texts = head.filter(cells.tidied(head, BLANKS).is_not_null()).to_list()
    return len(set(texts)) >= min(10, max(len(texts) // 2, 3)) and _are_answers(texts)


def fixed_width_columns(lines: pl.Series) -> dict[str, tuple[int, int]]:
    """Names and positions for the fields of these lines; none if they have a header or are ragged."""
    texts = lines.head(2000).to_list()
    width = max(map(len, texts))
    if len(texts) < 3 or Counter(map(len, texts)).most_common(1)[0][1] < len(texts) / 2:
        return {}
    # A header has letters where the lines below it have none.
    symbols = [set(column) for column in zip(*(text.ljust(width) for text in texts[1:]), strict=True)]
    if any(sign.isalpha() and not any(map(str.isalpha, symbols[at])) for at, sign in enumerate(texts[0])):
        return {}
    spans = []
    for is_filled, run in groupby(range(width), lambda at: symbols[at] != {" "}):
        places = list(run)
        if is_filled:
            spans += _split_at_answers(places[0], places[-1] + 1, symbols)
    positions: dict[str, tuple[int, int]] = {}
    for number, (start, end) in enumerate(spans, 1):
        fields = [text[start:end] for text in texts]
        if _are_answers(fields) and (positions or len(spans) == 1):
            name = "answers" if "answers" not in positions else f"answers{number}"
        else:
            name = "id" if not positions and len(set(fields)) == len(fields) else f"field{number}"
        positions[name] = (start + 1, end)
    if "id" in positions and len(spans) > 1:
        positions["id"] = (1, spans[1][0])  # later lines may have longer ids
    return positions


def _split_at_answers(start: int, end: int, symbols: Sequence[set[str]]) -> list[tuple[int, int]]:
    """A field without a gap may be an id and then the answers: its last places with few symbols each."""
    has_letters = any(map(str.isalpha, symbols[end - 1]))
    first = end
    while first > start and 2 <= len(symbols[first - 1]) <= MOST_SYMBOLS:
        if has_letters and not any(map(str.isalpha, symbols[first - 1])):
            break
        first -= 1
    return [(start, first), (first, end)] if start < first <= end - SHORTEST_STRING else [(start, end)]


def _are_answers(texts: Sequence[str]) -> bool:
    length, n_usual = Counter(map(len, texts)).most_common(1)[0]
    places = [{text[at : at + 1] for text in texts} for at in range(length)]
    n_symbols = len(set("".join(texts).upper()) - {" "})
    varies = sum(len(place) > 1 for place in places) >= 0.8 * length
    return length >= SHORTEST_STRING and n_usual >= len(texts) / 4 and n_symbols <= MOST_SYMBOLS and varies
