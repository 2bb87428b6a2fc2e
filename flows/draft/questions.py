"""The questions about a cycle's layout, blanks, forms and plausible values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from trendlink.flows.draft.background import ValueColumns, overall_scales
from trendlink.flows.draft.items import DraftItem
from trendlink.flows.draft.profile import Profile
from trendlink.flows.draft.roles import id_columns
from trendlink.flows.ingest.readers import cells
from trendlink.schemas.items import ONE_DOMAIN
from trendlink.schemas.problems import some
from trendlink.schemas.spelling import BLANKS

# Booklets give many persons the same pattern of blanks. Skipping gives many persons a pattern of their own.
RARE_PATTERN, MOST_WITH_RARE_PATTERNS, FEWEST_PERSONS = 3, 0.01, 30


def layout_questions(file: Profile, items: Sequence[DraftItem], keys: Mapping[str, Any]) -> Iterator[str]:
    """What was guessed about how a file holds its answers."""
    if file.table.source.positions:
        yield "Are the files of fixed width without a header, and are `positions` right? Name their columns."
    if file.long and file.long.is_guess:
        yield f"Is the file long, with items in {file.long.item} and responses in {file.long.response}?"
    for name in file.strings:
        yield f"Does {name} hold a string of answers, with one character for each item, as drafted?"
    if "form" in keys and any(item.scoring.needs_key for item in items):
        yield (
            f"Do keys or the order of items differ between the forms in {keys['form']}? If so, give an item "
            "a row for each, and name them in the item table's `form`."
        )
    if not any("omitted" in item.scoring.missing.values() for item in items) and _has_skips(
        file, items, keys
    ):
        yield (
            "Some answers are blank or have no row, in no pattern of booklets. If they were skipped, set "
            'blank = "omitted" under [missing]; otherwise they count as not administered.'
        )


def published_questions(cycle: str, scales: ValueColumns, items: Sequence[DraftItem]) -> Iterator[str]:
    if not scales:
        return
    domains = sorted({item.domain or ONE_DOMAIN for item in items})
    patterns = overall_scales(scales, domains) or {"DOMAIN": "PATTERN"}
    pairs = ", ".join(
        f'"{domain}" = "{pattern}"' if " " in domain else f'{domain} = "{pattern}"'
        for domain, pattern in patterns.items()
    )
    yield (
        f"{cycle} has plausible values ({some(scales, 4)}). Were its figures published from them? If so, add "
        f"published_values = {{ {pairs} }} to the cycle and delete `mean` and `sd` under [scale]: those "
        "figures then stand, and later cycles continue their scale."
    )


def _has_skips(file: Profile, items: Sequence[DraftItem], keys: Mapping[str, Any]) -> bool:
    """Whether the persons' blanks fall in many rare patterns."""
    if file.long:
        if not (ids := id_columns(file, keys)):
            return False
        rows = file.labels(*ids, file.long.item, file.long.response)
        *person, item, response = rows.columns
        patterns = rows.drop_nulls(response).group_by(person).agg(pl.col(item).sort().str.join(" "))[item]
    else:
        answered = {}
        for number, column in enumerate(item.column for item in items):
            if name := file.named(column.name):
                values = file.sample[str(file.table.columns.index(name))]
                if column.character:
                    values = values.cast(pl.String).str.slice(column.character - 1, 1)
                answered[str(number)] = cells.tidied(values, () if column.character else BLANKS).is_not_null()
        if not answered:
            return False
        patterns = pl.DataFrame(answered).hash_rows()
    sizes = patterns.alias("pattern").value_counts()["count"]
    n_rare = sizes.filter(sizes <= RARE_PATTERN).sum()
    return len(patterns) >= FEWEST_PERSONS and n_rare > MOST_WITH_RARE_PATTERNS * len(patterns)
