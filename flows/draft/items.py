"""Drafts the item table: which columns are items, and which are the same item in other cycles."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from trendlink.flows.draft.codes import Scoring, from_codes, from_labels
from trendlink.flows.draft.profile import Column, Profile
from trendlink.schemas.spelling import folded

# A programme's name for an item has a subject and a number that last, and letters for the mode or the
# kind of coding that change. In TIMSS a further letter marks a second marker (R) or an agreement flag (I).
NAMES = {
    "TIMSS": r"(?P<subject>[MS])(?:[A-Z](?P<marker>[RI])?|0)(?P<unit>\d\d\w\d\d)(?P<part>[A-Z]{0,2})",
    "PISA": r"(?P<mode>[CDP])?(?P<subject>[MRSF])(?P<unit>\d\w\w)(?P<question>Q\d\d)(?P<part>[A-Z]{0,3})",
}
DOMAINS = {"M": "mathematics", "R": "reading", "S": "science", "F": "financial literacy"}
SMALLEST_FAMILY = 3


@dataclass
class Row:
    cycle: str
    column: Column
    scoring: Scoring
    item: str
    stem: str = ""  # the item's name without its part letter
    domain: str = ""
    testlet: str = ""
    note: str = ""  # why it is not used

    def ask(self, question: str) -> None:
        self.scoring.questions.append(question)


def cycle_rows(
    cycle: str, files: Sequence[Profile], programme: str | None, taken: Collection[str]
) -> tuple[list[Row], dict[str, list[str]]]:
    """A cycle's items, and its other columns by the reason that they are left out."""
    columns = _merged(column for file in files for column in file.long_items or file.columns.values())
    columns = [column for column in columns if folded(column.name) not in taken]
    labelled = {column.name: scoring for column in columns if (scoring := from_labels(column))}
    scorings = {column.name: labelled.get(column.name) or from_codes(column) for column in columns}
    names = {
        column.name: re.fullmatch(NAMES.get(programme or "", "$^"), column.name, re.I) for column in columns
    }
    families = Counter(_family(name) for name, scoring in scorings.items() if scoring)
    # Where labels or a programme's names mark the items, the codes of other columns do not make them items.
    marked = bool(labelled) or any(names.values())
    marked_families = {_family(name) for name in labelled if not names[name]}
    rows, left = [], defaultdict(list)
    for column in columns:
        scoring, name = scorings[column.name], names[column.name]
        parts = {key: text.upper() for key, text in name.groupdict("").items()} if name else {}
        counts = column.counts
        if counts is not None and not counts.keys() - _never_given(scoring):
            left["empty"].append(column.name)
        elif parts.get("marker"):
            left["second markers and their flags"].append(column.name)
        elif scoring is None or counts is None or _is_process_data(parts):
            left["no items"].append(column.name)
        elif name:
            rows.append(_programme_row(cycle, column, scoring, parts))
        elif column.name in labelled or files[0].long or _family(column.name) in marked_families:
            rows.append(Row(cycle, column, scoring, column.name))
        elif not marked and (families[_family(column.name)] >= SMALLEST_FAMILY or "0" in counts):
            rows.append(Row(cycle, column, scoring, column.name))
            if families[_family(column.name)] < max(SMALLEST_FAMILY, max(families.values()) / 4):
                rows[-1].ask("Is this column an item? If not, set `use` to 0.")
        else:
            left["no items"].append(column.name)
    for row in rows:
        if re.search(r"\bexcluded\b", row.column.variable.label, re.I):
            row.ask("Its label says that the programme excluded it. Set `use` to 0 to do the same.")
    return rows, dict(left)


def match(rows: list[Row], programme: str | None, questions: list[str]) -> None:
    """Give the same item one name in all cycles, and leave out what must not be scaled."""
    for same in _grouped(rows, lambda row: folded(row.item)):
        for row in same:
            row.item = same[0].item
    if programme == "PISA":
        # A part letter comes and goes between cycles where a question has only one part.
        for same in _grouped(rows, lambda row: row.stem or row.item):
            if len({row.cycle for row in same}) == len({(row.cycle, row.item) for row in same}):
                for row in same:
                    row.item = row.stem or row.item
    else:
        _leave_out_parts(rows)
    for same in _grouped(_used(rows), lambda row: (row.cycle, row.item)):
        best, *others = sorted(same, key=lambda row: len(row.scoring.questions))
        for row in others:
            row.note = f"the same item as {best.column.name}"
            if len(row.scoring.questions) == len(best.scoring.questions):
                best.ask("Another column has the same item, and is not used. Is this the right one?")
    for same in _grouped(_used(rows), lambda row: row.item):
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


def _merged(columns: Iterable[Column]) -> list[Column]:
    """The columns of a cycle's files, each once."""
    merged: dict[str, Column] = {}
    for column in columns:
        first = merged.setdefault(folded(column.name), column)
        if first is not column:
            counts = None if first.counts is None or column.counts is None else first.counts + column.counts
            merged[folded(column.name)] = Column(first.name, counts, first.variable)
    return list(merged.values())


def _family(name: str) -> str:
    """What the names of one kind of column share: q# for q1 and q12b."""
    return re.sub(r"\d.*", "#", name)


def _never_given(scoring: Scoring | None) -> set[str]:
    return (
        {code for code, kind in scoring.missing.items() if kind == "not_administered"} if scoring else set()
    )


def _is_process_data(parts: Mapping[str, str]) -> bool:
    """On computer, PISA's scored (S) and coded (C) columns stand beside times, actions and raw answers."""
    return parts.get("mode") in ("C", "D") and parts["part"][-1:] not in ("S", "C")


def _programme_row(cycle: str, column: Column, scoring: Scoring, parts: Mapping[str, str]) -> Row:
    testlet, part = parts["subject"] + parts["unit"], parts["part"]
    if "question" in parts:
        part = part[:-1] if parts["mode"] in ("C", "D") else part.removesuffix("T").removesuffix("D")
    stem = testlet + parts.get("question", "")
    return Row(cycle, column, scoring, stem + part, stem, DOMAINS[parts["subject"]], testlet)


def _leave_out_parts(rows: list[Row]) -> None:
    """A derived item repeats its parts, whose names are its own and a letter."""
    items = {row.item for row in rows}
    for row in rows:
        if re.search(r"\d[A-Za-z]{1,2}$", row.item) and row.item[:-1] in items:
            if row.stem:
                row.note = f"part of the derived item {row.item[:-1]}"
            else:
                row.ask(
                    "Its name is another item's and a letter. If that one is derived from it, set `use` to 0."
                )


def _question_links(cycles: Mapping[str, list[Row]], questions: list[str]) -> None:
    for (earlier, old), (later, new) in pairwise(cycles.items()):
        before = {row.item for row in old}
        shared = [row for row in new if row.item in before]
        if not shared:
            questions.append(
                f"{earlier} and {later} share no item. Give their common items one name in `item`."
            )
        # Forms often number their columns by position, and no statistic tells that from equal items.
        elif _is_numbered(old) and _is_numbered(new):
            questions.append(
                f"Are columns of one name, such as {shared[0].item}, the same item in every cycle? "
                "If they only number the places in a form, give the items their own names in `item`."
            )


def _is_numbered(rows: list[Row]) -> bool:
    """Whether names without labels count from the start, as q1, q2, q3 do."""
    if any(row.stem or row.column.variable.label for row in rows):
        return False
    numbers = {int(number) for row in rows for number in re.findall("[0-9]{1,6}", row.item)[-1:]}
    return {1, 2, 3} <= numbers


def _used(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if not row.note]


def _grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())
