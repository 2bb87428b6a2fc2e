"""Drafts study.toml and items.csv from data files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trendlink.flows.draft import roles
from trendlink.flows.draft.background import (
    ValueColumns,
    background_columns,
    person_columns,
    plausible_values,
)
from trendlink.flows.draft.items import (
    NO_ITEMS,
    DraftItem,
    cycle_items,
    key_column,
    match_items,
    take_attributes,
)
from trendlink.flows.draft.profile import Profile, profile
from trendlink.flows.draft.questions import layout_questions, published_questions
from trendlink.flows.draft.writing import ITEM_FILE, item_table_text, study_text
from trendlink.schemas.problems import Problem, Problems, Refusal, some
from trendlink.schemas.spelling import folded, natural
from trendlink.schemas.study import STUDY_FILE, cycle_name


@dataclass(frozen=True)
class Draft:
    study: str  # the text of the study file
    items: str  # the text of the item table
    summary: tuple[str, ...]
    questions: tuple[str, ...]  # of both files


def write_draft(paths: Sequence[Path], folder: Path, encoding: str | None = None) -> Draft:
    """Draft a study in `folder`, which must not hold one."""
    fix = "Move it away, or name another folder with --out."
    Problems(
        Problem(file=str(folder / name), rule="it exists already, and a draft replaces nothing", fix=fix)
        for name in (STUDY_FILE, ITEM_FILE)
        if os.path.lexists(folder / name)
    ).refuse_any()
    drafted = draft(paths, folder, encoding)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # With a byte-order mark, Excel reads the table as UTF-8.
        (folder / ITEM_FILE).write_text(drafted.items, encoding="utf-8-sig")
        (folder / STUDY_FILE).write_text(drafted.study, encoding="utf-8")
    except OSError as error:
        rule = f"the draft cannot be written ({error.strerror})"
        raise Refusal(Problem(file=str(folder), rule=rule, fix="Name another folder with --out.")) from None
    return drafted


@dataclass(frozen=True, eq=False)
class _DraftCycle:
    name: str
    files: list[Profile]  # those with responses
    keys: dict[str, Any]  # of its table in the study file
    items: list[DraftItem]
    left_out: dict[str, list[str]]  # its other columns, by the reason
    scales: ValueColumns


def draft(paths: Sequence[Path], folder: Path, encoding: str | None = None) -> Draft:
    """The texts of a study in `folder`, with a question for each guess."""
    problems, profiles = Problems(), []
    for path in dict.fromkeys(paths):
        with problems.gathering():
            profiles.append(profile(path, encoding))
    problems.refuse_any()
    programme = roles.programme(profiles)
    questions: list[str] = []
    by_cycle = _cycles(profiles, questions)
    jurisdictions = roles.jurisdiction_columns(by_cycle.values())
    cycles = [
        _draft_cycle(name, files, programme, jurisdictions, folder, questions)
        for name, files in by_cycle.items()
    ]
    items = [item for cycle in cycles for item in cycle.items]
    match_items(items, programme, questions)
    unweighted = [cycle.name for cycle in cycles if "weight" not in cycle.keys]
    if unweighted and (programme or len(unweighted) < len(cycles)):
        questions.append(f"No weight was found for {some(unweighted)}. Should its persons count equally?")
    for cycle in cycles:
        used = [item for item in cycle.items if not item.note]
        questions += layout_questions(cycle.files[0], used, cycle.keys)
        questions += published_questions(cycle.name, cycle.scales, used or cycle.items)
    questions = list(dict.fromkeys(questions))
    return Draft(
        study_text(folder.resolve().name, [cycle.keys for cycle in cycles], questions),
        item_table_text(items),
        tuple(line for cycle in cycles for line in _summary(cycle)),
        (*(f"{STUDY_FILE}: {question}" for question in questions), *_item_questions(items)),
    )


def _draft_cycle(
    name: str,
    profiles: list[Profile],
    programme: str | None,
    jurisdictions: Sequence[str],
    folder: Path,
    questions: list[str],
) -> _DraftCycle:
    files = [file for file in profiles if cycle_items(name, [file], programme)[0]]
    students = [file for file in profiles if file not in files]
    if not files:
        fix = (
            "Leave it out or, if it is a student file, put its cycle's year in both files' names. For an "
            "unusual layout, write the study by hand: `long`, `positions` and `character` describe most."
        )
        rule = "no column looks like an item, with scores, options or labelled codes"
        raise Refusal(Problem(file=some(str(file.path) for file in profiles), rule=rule, fix=fix))
    items, left_out = cycle_items(name, files, programme)
    attributes = take_attributes(items, files)
    if "domain" in attributes and len(domains := sorted({item.domain for item in items} - {""})) > 1:
        questions.append(
            f"Is each of {some(domains)} a domain with a scale of its own, as drafted from the column "
            f"{attributes['domain']}? If they are parts of one scale, rename `domain` in the item table, and "
            "name that column in `subscales` under [scale]."
        )
    keys: dict[str, Any] = {"name": name, "file" if len(files) == 1 else "files": _relative(files, folder)}
    if students:
        keys["students"] = _relative(students, folder)
    keys |= roles.data_keys(files, students, jurisdictions, questions)

    described, scales = students or files, plausible_values(profiles)
    accounted = {item.column.name for item in items} | {name for names in left_out.values() for name in names}
    accounted -= set(left_out.pop(NO_ITEMS, ()))
    accounted |= {key_column(file, string) or "" for file in files for string in file.strings}
    accounted |= {*keys.get("long", {}).values(), *(name for names in scales.values() for name in names)}
    known = set(map(folded, {*accounted, *attributes.values()}))
    columns = {
        key: column.name for file in profiles for key, column in file.columns.items() if key not in known
    }
    others = [column for column in columns.values() if not roles.is_used(column, keys)]
    candidates = person_columns(described[0], others, keys, {item.column.name for item in items})
    background, measures = background_columns(described, candidates, scales)
    if background:
        keys["background"] = background
    left_out["measures of achievement"] = measures
    left_out["neither items nor background"] = [
        name for name in others if name not in {*background, *measures}
    ]
    return _DraftCycle(name, files, keys, items, left_out, scales)


def _summary(cycle: _DraftCycle) -> Iterator[str]:
    used = {item.name for item in cycle.items if not item.note}
    n_unused = sum(bool(item.note) for item in cycle.items)
    yield f"{cycle.name}: {len(used)} items, and {n_unused} with `use` 0"
    if background := cycle.keys.get("background"):
        yield f"{cycle.name}: background: {some(background, 6)}"
    for reason, columns in cycle.left_out.items():
        if columns:
            yield f"{cycle.name}: left out as {reason}: {some(columns, 6)}"


def _cycles(profiles: list[Profile], questions: list[str]) -> dict[str, list[Profile]]:
    """The files of each cycle, in order: by the years in their names, by their numbers, or as given."""
    names = [cycle_name(file.path) for file in profiles]
    years = [re.findall(r"(?<![0-9])(?:19|20)[0-9]{2}(?![0-9])", name) for name in names]
    numbered = len({re.sub("[0-9]+", "#", name) for name in names}) == 1
    if dated := all(len(each) == 1 for each in years):
        names = [each[0] for each in years]
    elif len(set(names)) < len(names):
        names, numbered = [f"{number} {name}" for number, name in enumerate(names, 1)], False
    cycles = defaultdict(list)
    for name, file in zip(names, profiles, strict=True):
        cycles[name].append(file)
    for name, files in cycles.items():
        if len(files) > 1:
            questions.append(f"Are {some(file.path.name for file in files)} together the cycle {name}?")
    if dated or numbered:
        return {name: cycles[name] for name in sorted(cycles, key=natural)}
    questions.append(f"Is each file a cycle, and is their order in time {some(cycles, 20)}?")
    return cycles


def _relative(files: Sequence[Profile], folder: Path) -> str | list[str]:
    """Paths from the study file, or from the root for files that lie nowhere near it."""
    start, paths = folder.resolve(), []
    for path in (file.path.absolute().parent.resolve() / file.path.name for file in files):
        near = path.parts[:2] == start.parts[:2]
        paths.append((Path(os.path.relpath(path, start)) if near else path).as_posix())
    return paths[0] if len(paths) == 1 else paths


def _item_questions(items: list[DraftItem]) -> Iterator[str]:
    asked = defaultdict(list)
    for item in items:
        for question in item.scoring.questions:
            asked[question].append(item.column.item_name)
    for question, columns in asked.items():
        yield f"{ITEM_FILE}, {some(dict.fromkeys(columns), 4)}: {question}"
