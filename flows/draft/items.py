"""Drafts the item table: which columns are items, and which are the same item in other cycles."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

from trendlink.flows.draft import names
from trendlink.flows.draft.codes import Scoring, from_codes, from_labels
from trendlink.flows.draft.profile import ColumnProfile, Profile
from trendlink.schemas.spelling import code, folded

SMALLEST_FAMILY = 3
NO_ITEMS = "no items"  # the reason for leaving out the columns that may be background

KeyStrings = list[tuple[str, list[str]]]  # each string of keys, with its form where a file names one


@dataclass
class DraftItem:
    """A row of the drafted item table."""

    cycle: str
    column: ColumnProfile
    scoring: Scoring
    name: str
    stem: str = ""  # the item's name without its part letter
    domain: str = ""
    testlet: str = ""
    forms: tuple[str, ...] = ()
    note: str = ""  # why it is not used

    def ask(self, question: str) -> None:
        self.scoring.questions.append(question)


def cycle_items(
    cycle: str, files: Sequence[Profile], programme: str | None
) -> tuple[list[DraftItem], dict[str, list[str]]]:
    """A cycle's items, and its other columns by the reason that they are no items."""
    roles, is_long = set(map(folded, names.ROLES)), files[0].long is not None
    columns = _merged(column for file in files for column in file.candidates)
    keys = {string: _key_strings(files, string) for file in files for string in file.strings}
    characters = [column for column in columns if column.character]
    items = [item for column in characters for item in _string_items(cycle, column, keys[column.name])]
    columns = [column for column in columns if not column.character and folded(column.name) not in roles]
    labelled = {column.name: scoring for column in columns if (scoring := from_labels(column))}
    scorings = {column.name: labelled.get(column.name) or from_codes(column) for column in columns}
    pattern = names.ITEMS.get(programme or "", "$^")
    matches = {column.name: re.fullmatch(pattern, column.name, re.I) for column in columns}
    families = Counter(_family(name) for name, scoring in scorings.items() if scoring)
    # Where labels, strings or a programme's names mark the items, no other column's codes make it one.
    are_marked = bool(labelled or items) or any(matches.values())
    marked_families = {_family(name) for name in labelled if not matches[name]}
    left_out = defaultdict(list)
    for column in columns:
        scoring, match, counts = scorings[column.name], matches[column.name], column.counts
        parts = {key: text.upper() for key, text in match.groupdict("").items()} if match else {}
        family_size = families[_family(column.name)]
        if counts is not None and not counts.keys() - _not_administered(scoring):
            left_out["empty"].append(column.name)
        elif parts.get("marker"):
            left_out["second markers and their flags"].append(column.name)
        elif match and (scoring is None or counts is None or _is_process_data(parts)):
            left_out["times, actions and raw answers"].append(column.name)
        elif scoring is None or counts is None:
            left_out[NO_ITEMS].append(column.name)
        elif match:
            items.append(_programme_item(cycle, column, scoring, parts))
        elif column.name in labelled or is_long or _family(column.name) in marked_families:
            items.append(DraftItem(cycle, column, scoring, column.name))
        elif not are_marked and (family_size >= SMALLEST_FAMILY or counts.keys() & {"0", "FALSE"}):
            items.append(DraftItem(cycle, column, scoring, column.name))
            if family_size < max(SMALLEST_FAMILY, max(families.values()) / 4):
                items[-1].ask("Is this column an item? If not, set `use` to 0.")
        else:
            left_out[NO_ITEMS].append(column.name)
    for item in items:
        if re.search(r"\bexcluded\b", item.column.variable.label, re.I):
            item.ask("Its label says that the programme excluded it. Set `use` to 0 to do the same.")
    return items, dict(left_out)


def take_attributes(items: Sequence[DraftItem], files: Sequence[Profile]) -> dict[str, str]:
    """Give the items the domains and testlets that long files state. Return the column of each."""
    columns = {}
    for file, (attribute, candidates) in product(files, names.ITEM_ATTRIBUTES.items()):
        if file.long and (column := file.named(*candidates)) and column not in file.long:
            pairs = file.labels(file.long.item, column).drop_nulls().unique()
            # A column that differs between an item's rows describes the persons or the forms.
            if len(values := dict(pairs.rows())) == len(pairs):
                columns[attribute] = column
                for item in items:
                    setattr(item, attribute, values.get(item.column.name, getattr(item, attribute)))
    return columns


def key_column(file: Profile, string: str) -> str | None:
    """The column with the keys to a string of answers: the n-th that is named so, for the n-th string."""
    keys = [column.name for column in file.columns.values() if re.search(names.KEYS, column.name)]
    keys = [name for name in keys if file.columns[folded(name)].counts]
    return (
        keys[file.strings.index(string)]
        if string in file.strings and len(keys) == len(file.strings)
        else None
    )


def _key_strings(files: Sequence[Profile], string: str) -> KeyStrings:
    frames = [
        file.labels(keys, *filter(None, [file.named(*names.FORMS)])).unique().drop_nulls()
        for file in files
        if (keys := key_column(file, string))
    ]
    return [(keys, forms) for frame in frames for keys, *forms in frame.iter_rows()]


def _string_items(cycle: str, column: ColumnProfile, key_strings: KeyStrings) -> Iterator[DraftItem]:
    """The item at one character of a string: a row for each key that it has on some forms."""
    forms_by_key: dict[str, set[str]] = defaultdict(set)
    for keys, forms in key_strings:
        forms_by_key[code(keys[(column.character or 1) - 1 :][:1])].update(forms)
    forms_by_key.pop("", None)
    n_forms = sum(map(len, forms_by_key.values()))
    if len(forms_by_key) > 1 and not 0 < n_forms == len(set().union(*forms_by_key.values())):
        forms_by_key.clear()  # the keys differ in a way that no column of forms explains
    for key, on_forms in sorted(forms_by_key.items()) or [("", set())]:
        scoring = from_codes(column, key or None) or Scoring(
            questions=["What do its codes mean? Declare them."]
        )
        item = DraftItem(cycle, column, scoring, column.item_name)
        if len(forms_by_key) > 1:
            item.forms = tuple(on_forms)
            item.ask("Its key differs by form. If the items' order does too, correct their names in `item`.")
        yield item


def match_items(rows: list[DraftItem], programme: str | None, questions: list[str]) -> None:
    """Give the same item one name in all cycles, and leave out what must not be scaled."""
    for same in _grouped(rows, lambda row: folded(row.name)):
        for row in same:
            row.name = same[0].name
    if programme == "PISA":
        # A part letter comes and goes between cycles where a question has only one part.
        for same in _grouped(rows, lambda row: row.stem or row.name):
            if len({row.cycle for row in same}) == len({(row.cycle, row.name) for row in same}):
                for row in same:
                    row.name = row.stem or row.name
    else:
        _leave_out_parts(rows)
    for same in _grouped(_used(rows), lambda row: (row.cycle, row.name, row.forms)):
        best, *others = sorted(same, key=lambda row: len(row.scoring.questions))
        for row in others:
            row.note = f"the same item as {best.column.name}"
            if len(row.scoring.questions) == len(best.scoring.questions):
                best.ask("Another column has the same item, and is not used. Is this the right one?")
    for same in _grouped(_used(rows), lambda row: row.name):
        top = max(row.scoring.max_score for row in same)
        if any(row.scoring.max_score < top for row in same):
            for row in same:
                row.scoring.max_score = top
                row.ask(
                    "Its highest score differs between cycles. If the item has changed, rename it in one."
                )
    cycles = list(dict.fromkeys(row.cycle for row in rows))
    domains = _grouped(_used(rows), lambda row: row.domain)
    alone = [same for same in domains if len({row.cycle for row in same}) == 1]
    for same in alone if len(alone) < len(domains) else ():
        name = same[0].domain or "a domain without a name"
        questions.append(f"Only {same[0].cycle} has {name}, so its items have `use` 0. Is that right?")
        for row in same:
            row.note = "its domain is in one cycle only"
    for row in _used(rows):
        if not row.domain and any(other[0].domain for other in domains):
            row.ask("Which `domain` is it in?")
    for row in rows:
        if row.note:
            row.scoring.questions.clear()
    _question_links(
        {cycle: [row for row in _used(rows) if row.cycle == cycle] for cycle in cycles}, questions
    )


def _merged(columns: Iterable[ColumnProfile]) -> list[ColumnProfile]:
    """The columns of a cycle's files, each once."""
    merged: dict[str, ColumnProfile] = {}
    for column in columns:
        first = merged.setdefault(folded(column.item_name), column)
        if first is not column:
            counts = None if first.counts is None or column.counts is None else first.counts + column.counts
            merged[folded(column.item_name)] = replace(first, counts=counts)
    return list(merged.values())


def _family(name: str) -> str:
    """What the names of one kind of column share: q# for q1 and q12b."""
    return re.sub(r"\d.*", "#", name)


def _not_administered(scoring: Scoring | None) -> set[str]:
    return (
        {code for code, kind in scoring.missing.items() if kind == "not_administered"} if scoring else set()
    )


def _is_process_data(parts: Mapping[str, str]) -> bool:
    """On computer, PISA's scored (S) and coded (C) columns stand beside times, actions and raw answers.

    VS is the number of short visits.
    """
    return parts.get("mode") in ("C", "D") and (parts["part"][-1:] not in ("S", "C") or parts["part"] == "VS")


def _programme_item(
    cycle: str, column: ColumnProfile, scoring: Scoring, parts: Mapping[str, str]
) -> DraftItem:
    testlet, part = parts["subject"] + parts["unit"], parts["part"]
    if "question" in parts:
        part = part[:-1] if parts["mode"] in ("C", "D") else part.removesuffix("T").removesuffix("D")
    elif part == "Z":
        part = ""
        scoring.questions.append("It is derived from its parts, which have `use` 0. Is it the coding to use?")
    stem = testlet + parts.get("question", "")
    return DraftItem(cycle, column, scoring, stem + part, stem, names.DOMAINS[parts["subject"]], testlet)


def _leave_out_parts(rows: list[DraftItem]) -> None:
    """A derived item repeats its parts, whose names are its own and a letter."""
    items = {row.name for row in rows}
    for row in rows:
        if re.search(r"\d[A-Za-z]{1,2}$", row.name) and row.name[:-1] in items:
            if row.stem:
                row.note = f"part of the derived item {row.name[:-1]}"
            else:
                row.ask(
                    "Its name is another item's and a letter. If that one is derived from it, set `use` to 0."
                )


def _question_links(cycles: Mapping[str, list[DraftItem]], questions: list[str]) -> None:
    for (earlier, old), (later, new) in pairwise(cycles.items()):
        before = {row.name for row in old}
        shared = [row for row in new if row.name in before]
        if not shared:
            questions.append(
                f"{earlier} and {later} share no item. Give their common items one name in `item`."
            )
        # Forms often number their columns by position, and no statistic tells that from equal items.
        elif _is_numbered(old) and _is_numbered(new):
            questions.append(
                f"Are columns of one name, such as {shared[0].name}, the same item in every cycle? "
                "If they only number the places in a form, give the items their own names in `item`."
            )


def _is_numbered(rows: list[DraftItem]) -> bool:
    """Whether names without labels count from the start, as q1, q2, q3 do."""
    if any(row.stem or row.column.variable.label for row in rows):
        return False
    numbers = {int(number) for row in rows for number in re.findall("[0-9]{1,6}", row.name)[-1:]}
    return {1, 2, 3} <= numbers


def _used(rows: Iterable[DraftItem]) -> list[DraftItem]:
    return [row for row in rows if not row.note]


def _grouped(rows: Iterable[DraftItem], key: Callable[[DraftItem], Hashable]) -> list[list[DraftItem]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())
