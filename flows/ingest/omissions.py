"""Missing answers that no code marks: blanks on a person's own form, and items that were not reached."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, IntArray, ScoreArray
from irt_core.data.sample import MISSING
from trendlink.flows.ingest.outcomes import NOT_REACHED, OMITTED, meanings
from trendlink.flows.ingest.stored import ITEM_SET, RawCycle
from trendlink.schemas.items import OTHER_FORMS, Rules
from trendlink.schemas.problems import Problem, Refusal
from trendlink.schemas.spelling import form_key

BLANK = -4  # an empty cell, until its meaning is settled
# An item that fewer than this share of a form's persons have a code for may not be on that form.
STRAY_SHARE, FEWEST_PERSONS = 0.1, 20
# Skipping makes two items' blanks go together. Booklets keep them apart, by this ratio and this many SDs.
MOST_OVERLAP, SURE = 0.6, 5
MOST_COMPARED = 20_000  # persons

Items = Mapping[str, Mapping[str, Any]]  # the rules of a matrix's columns, in their order


def needs_whole_test(rules: Rules) -> bool:
    """Whether any blank or omitted cell can change its meaning."""
    declares_blank = any(
        "" in meanings(item, form) for item in rules["items"].values() for form in item["forms"]
    )
    return declares_blank or rules["blank"] == "omitted" or rules["derive_not_reached"]


def settle(outcomes: ScoreArray, items: Items, present: BoolArray, raw: RawCycle, rules: Rules) -> None:
    """Replace each BLANK of the persons who took part, in place, and derive "not reached" if asked to."""
    for form, rows in _forms(raw, present):
        named_form = form if form and form in rules["forms"] else OTHER_FORMS
        on_form = {
            name: item["forms"][named_form] for name, item in items.items() if named_form in item["forms"]
        }
        cells = outcomes[rows]
        blank_means = np.full(len(items), MISSING, np.int8)
        was_given = ((cells != BLANK) & (cells != MISSING)).any(axis=0)
        inferred = []
        for column, (name, item) in enumerate(items.items()):
            # An item for every form is on those forms on which anyone has a code for it.
            if name in on_form and (on_form[name]["named"] or was_given[column]):
                default = OMITTED if rules["blank"] == "omitted" else MISSING
                blank_means[column] = meanings(item, named_form).get("", default)
                if blank_means[column] != MISSING and not on_form[name]["named"]:
                    inferred.append(column)
        is_blank = (cells == BLANK) & _in_their_files(raw, rows, list(items))
        names = [list(items)[column] for column in inferred]
        if form is None:
            _require_one_form(cells[:, inferred] != BLANK, is_blank[:, inferred], names)
        else:
            _require_no_strays(cells[:, inferred] != BLANK, is_blank[:, inferred], names, form)
        cells = np.where(is_blank, blank_means, np.where(cells == BLANK, np.int8(MISSING), cells))
        if rules["derive_not_reached"]:
            for columns in _parts(cells, list(items), on_form):
                cells[:, columns] = with_not_reached(cells[:, columns])
        outcomes[rows] = cells


def with_not_reached(outcomes: ScoreArray) -> ScoreArray:
    """TIMSS's rule: an item is not reached if it, the one before it and all later ones are unanswered.

    The columns are one timed part of a form, in order. Items that a person was not given are skipped.
    """
    is_unanswered = (outcomes == OMITTED) | (outcomes == NOT_REACHED)
    has_later_answer = np.logical_or.accumulate(outcomes[:, ::-1] >= 0, axis=1)[:, ::-1]
    trailing = is_unanswered & ~has_later_answer
    return np.where(
        trailing & (np.cumsum(trailing, axis=1, dtype=np.int16) > 1), np.int8(NOT_REACHED), outcomes
    )


def _forms(raw: RawCycle, present: BoolArray) -> Iterator[tuple[str | None, IntArray]]:
    """Each form, with those who took it. None is the one form of a cycle without a column for them."""
    if "form" not in raw.persons.columns:
        yield None, np.flatnonzero(present)
        return
    written = raw.persons["form"].fill_null("")
    forms = written.replace_strict(
        {text: form_key(text) for text in written.unique()}, return_dtype=pl.String
    )
    if n_without := int(((forms == "").to_numpy() & present).sum()):
        rule = (
            f"{n_without:,} persons have answers and no form, so their blanks and omissions have no meaning"
        )
        raise Refusal(Problem(file=raw.codes["file"][0], rule=rule, fix="Fill in the column of `form`."))
    for form in forms.filter(present).unique().sort():
        yield form, np.flatnonzero((forms == form).to_numpy() & present)


def _in_their_files(raw: RawCycle, rows: IntArray, items: Sequence[str]) -> BoolArray:
    """Whether each person's file has a column for each item; it broadcasts to (len(rows), len(items))."""
    if ITEM_SET not in raw.persons.columns:
        return np.ones((1, len(items)), bool)
    has_item = np.array([np.isin(items, item_set) for item_set in raw.item_sets])
    return has_item[raw.persons[ITEM_SET].fill_null(0).to_numpy()[rows]]


def _require_one_form(has_code: BoolArray, is_blank: BoolArray, items: Sequence[str]) -> None:
    """Refuse to count blanks as omitted where they follow booklets. The masks are (n_persons, n_items)."""
    step = len(has_code) // MOST_COMPARED + 1
    offered = (has_code | is_blank)[::step].astype(np.float32)
    for mask in (has_code, is_blank):
        marked = mask[::step].astype(np.float32)
        # [i, j]: among those whose files have both items, how many are marked on item i.
        margins = marked.T @ offered
        observed, expected = marked.T @ marked, margins * margins.T / np.maximum(offered.T @ offered, 1)
        pairs = np.argwhere(
            observed < np.minimum(MOST_OVERLAP * expected, expected - SURE * np.sqrt(expected))
        )
        if len(pairs):
            first, second = (items[column] for column in pairs[0])
            rule = (
                f"blanks count as omitted, but the items {first} and {second} seem to be on different forms"
            )
            fix = (
                'Name the column of the persons\' forms under [data], as in form = "BOOKID". '
                'If persons choose between items, write "" under `not_administered` for those.'
            )
            raise Refusal(Problem(rule=rule, fix=fix))


def _require_no_strays(has_code: BoolArray, is_blank: BoolArray, items: Sequence[str], form: str) -> None:
    """One person with the wrong form would otherwise make all others on it omit that person's items."""
    n_offered = (has_code | is_blank).sum(axis=0)
    is_stray = (n_offered >= FEWEST_PERSONS) & (has_code.sum(axis=0) < STRAY_SHARE * n_offered)
    if is_stray.any():
        item = items[is_stray.argmax()]
        rule = f"blanks count as omitted, but only a few persons with form {form} have a code for item {item}"
        fix = (
            "Correct those persons' forms or, if the item is on this form, say so in the item table's `form`."
        )
        raise Refusal(Problem(rule=rule, fix=fix))


def _parts(cells: ScoreArray, names: Sequence[str], on_form: Mapping[str, Any]) -> Iterator[list[int]]:
    """The columns of each timed part of a form, in the order of their positions."""
    was_given = cells != MISSING
    by_part: dict[str, list[tuple[int, int]]] = {}
    for column, name in enumerate(names):
        if name in on_form and was_given[:, column].any():
            rule = on_form[name]
            by_part.setdefault(rule["part"], []).append((rule["position"] or rule["character"], column))
    for places in by_part.values():
        places.sort()
        for (position, first), (next_position, second) in pairwise(places):
            if position == next_position and (was_given[:, first] & was_given[:, second]).any():
                rule = f"the items {names[first]} and {names[second]} have the same place in a form"
                fix = (
                    "`derive_not_reached` needs their order: give each its own `position` in the item table."
                )
                raise Refusal(Problem(rule=rule, fix=fix))
        yield [column for _, column in places]
