"""Recognises plausible values, and picks the background columns that hold no measure of achievement."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from trendlink.flows.draft import names
from trendlink.flows.draft.profile import Profile
from trendlink.flows.draft.roles import id_columns
from trendlink.flows.ingest.readers import cells
from trendlink.schemas.spelling import BLANKS, folded

FEWEST_VALUES = 2
# In PISA and TIMSS no questionnaire index correlates above 0.65 with achievement. A split of the values at
# their median does 0.8, and a split at their tenth percentile is told by its separation instead.
MOST_CORRELATION, MOST_SEPARATION = 0.7, 0.97
FEWEST_PERSONS = 30

ValueColumns = dict[
    str, list[str]
]  # the columns of each scale's plausible values, by a pattern for their names


def plausible_values(files: Sequence[Profile]) -> ValueColumns:
    scales: dict[str, dict[str, None]] = defaultdict(dict)
    for column in (column for file in files for column in file.columns.values()):
        matches = (re.fullmatch(pattern, column.name, re.I) for pattern in names.PLAUSIBLE_VALUES)
        # TIMSS's benchmarks are numbered like its values, but are whole numbers.
        is_continuous = column.counts is None or any("." in code for code in column.counts)
        if is_continuous and (match := next(filter(None, matches), None)):
            scales[f"{match['before']}*{match['after']}"][column.name] = None
    return {pattern: list(columns) for pattern, columns in scales.items() if len(columns) >= FEWEST_VALUES}


def overall_scales(scales: ValueColumns, domains: Collection[str]) -> dict[str, str]:
    """The pattern of each domain's plausible values, where their names tell."""
    if len(scales) == len(domains) == 1:
        return dict(zip(domains, scales, strict=True))
    return {
        domain: pattern
        for domain in domains
        for pattern in reversed(scales)
        if re.search(names.OVERALL_SCALES.get(domain, re.escape(domain)), pattern, re.I)
    }


def person_columns(
    file: Profile, columns: Sequence[str], keys: Mapping[str, Any], items: Collection[str]
) -> list[str]:
    """The columns that are about a person, and not about one response, as an item's time is."""
    if not file.long:
        return [name for name in columns if re.split("[_. ](?=[^_. ]*$)", name)[0] not in items]
    if not (ids := id_columns(file, keys)):
        return []
    columns = [name for name in columns if file.named(name) == name]
    rows = file.labels(*ids, *columns)
    person = rows.columns[: len(ids)]
    return [
        name
        for name, column in zip(columns, rows.columns[len(ids) :], strict=True)
        if rows.n_unique([*person, column]) == rows.n_unique(person)
    ]


def background_columns(
    files: Sequence[Profile], candidates: Iterable[str], scales: ValueColumns
) -> tuple[list[str], list[str]]:
    """The candidates that describe persons, and those that are left out as measures of achievement.

    Conditioning on published values, or on anything derived from them, would count the responses twice.
    """
    values = {folded(name) for columns in scales.values() for name in columns}
    chosen, measures = [], []
    for name in candidates:
        holders = [file for file in files if file.named(name)]
        if not holders or folded(name) in values or re.search(names.ADMINISTRATION, name):
            continue
        file = holders[0]
        column = file.columns[folded(name)]
        sample = file.sampled(column.name)
        numbers = cells.numbers(sample, BLANKS, None)[0]
        is_text = numbers.count() < cells.tidied(sample, BLANKS).count()
        if re.search(names.ACHIEVEMENT, name) or re.search(r"(?i)plausible|benchmark", column.variable.label):
            measures.append(name)
        elif is_text and column.counts is None:
            continue
        elif any(_is_derived(sample if is_text else numbers, each) for each in _achievement(file, scales)):
            measures.append(name)
        elif column.counts is None or len(column.counts) > 1:
            chosen.append(name)
    return chosen, measures


def _achievement(file: Profile, scales: ValueColumns) -> Iterable[pl.Series]:
    """Of each scale that the file has, the first plausible value and the mean of all."""
    for columns in scales.values():
        if spelt := [name for name in map(file.named, columns) if name]:
            values = pl.DataFrame([cells.numbers(file.sampled(name), BLANKS, None)[0] for name in spelt])
            yield from (values.to_series(), values.mean_horizontal())


def _is_derived(column: pl.Series, achievement: pl.Series) -> bool:
    """Whether a column follows the achievement more closely than anything that persons report."""
    pairs = pl.DataFrame({"x": column, "y": achievement}).drop_nulls()
    if len(pairs) < FEWEST_PERSONS or (n_values := pairs["x"].n_unique()) < 2:
        return False
    y = pairs["y"].to_numpy()
    if column.dtype == pl.String or n_values <= 12:
        # Categories: the correlation ratio.
        x = pairs.select(pl.col("y").mean().over("x")).to_series().to_numpy()
    else:
        x = pairs["x"].rank().to_numpy()
    if not (x.std() > 0 and y.std() > 0):
        return False
    is_high = x == x.max()
    if n_values == 2 and min(n_high := int(is_high.sum()), len(x) - n_high) >= 10:
        # The probability that a person of one category is above a person of the other (Mann and Whitney).
        rank_sum = pairs["y"].rank().to_numpy()[is_high].sum()
        if (rank_sum - n_high * (n_high + 1) / 2) / (n_high * (len(x) - n_high)) > MOST_SEPARATION:
            return True
    return bool(abs(np.corrcoef(x, y)[0, 1]) > MOST_CORRELATION)
