"""Drafts study.toml and items.csv from data files."""

import csv
import io
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trendlink.flows.draft import roles
from trendlink.flows.draft.codes import MISSING
from trendlink.flows.draft.items import Row, cycle_rows, match
from trendlink.flows.draft.profile import Profile, profile
from trendlink.schemas.problems import Problem, Problems, Refusal, some
from trendlink.schemas.spelling import folded, natural
from trendlink.schemas.study import STUDY_FILE, cycle_name

ITEM_FILE = "items.csv"


@dataclass(frozen=True)
class Draft:
    study: str  # the text of the study file
    items: str  # the text of the item table
    summary: tuple[str, ...]
    questions: tuple[str, ...]  # of both files


def write_draft(paths: Sequence[Path], folder: Path) -> Draft:
    """Draft a study in `folder`, which must not hold one."""
    fix = "Move it away, or name another folder with --out."
    Problems(
        Problem(file=str(folder / name), rule="it exists already, and a draft replaces nothing", fix=fix)
        for name in (STUDY_FILE, ITEM_FILE)
        if os.path.lexists(folder / name)
    ).refuse_any()
    drafted = draft(paths, folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # With a byte-order mark, Excel reads the table as UTF-8.
        (folder / ITEM_FILE).write_text(drafted.items, "utf-8-sig")
        (folder / STUDY_FILE).write_text(drafted.study, "utf-8")
    except OSError as error:
        rule = f"the draft cannot be written ({error.strerror})"
        raise Refusal(Problem(file=str(folder), rule=rule, fix="Name another folder with --out.")) from None
    return drafted


def draft(paths: Sequence[Path], folder: Path) -> Draft:
    problems, profiles = Problems(), []
    for path in dict.fromkeys(paths):
        with problems.gathering():
            profiles.append(profile(path))
    problems.refuse_any()
    programme = roles.programme(profiles)
    known = (
        *roles.PERSONS,
        *roles.SCHOOLS,
        *roles.COUNTRIES,
        *roles.WEIGHTS,
        *roles.SEXES,
        "JKZONE",
        "JKREP",
    )
    taken = {folded(name) for name in known}
    questions: list[str] = []
    summary, rows, cycles = [], [], []
    for name, own in _cycles(profiles, questions).items():
        files = [file for file in own if cycle_rows(name, [file], programme, taken)[0]]
        students = [file for file in own if not any(file is other for other in files)]
        if not files:
            fix = "Leave it out. If it is a student file, put its cycle's year in both files' names."
            rule = "no column looks like an item, with scores, options or labelled codes"
            raise Refusal(Problem(file=some(str(file.path) for file in own), rule=rule, fix=fix))
        found, left = cycle_rows(name, files, programme, taken)
        rows += found
        keys = {"name": name, "file" if len(files) == 1 else "files": _relative(files, folder)}
        keys |= {"students": _relative(students, folder)} if students else {}
        cycles.append(keys | roles.data_keys(files, students, questions))
        summary += [f"{name}: left out as {reason}: {some(names, 6)}" for reason, names in left.items()]
    match(rows, programme, questions)
    unweighted = [str(cycle["name"]) for cycle in cycles if "weight" not in cycle]
    if unweighted and (programme or len(unweighted) < len(cycles)):
        questions.append(f"No weight was found for {some(unweighted)}. Should its persons count equally?")
    for cycle in cycles:
        own_rows = [row for row in rows if row.cycle == cycle["name"]]
        n_used = sum(not row.note for row in own_rows)
        summary.append(f"{cycle['name']}: {n_used} items, and {len(own_rows) - n_used} with `use` 0")
    questions = list(dict.fromkeys(questions))
    return Draft(
        "\n".join(_study_lines(folder.resolve().name, cycles, questions)) + "\n",
        _item_table(rows),
        tuple(summary),
        (*(f"{STUDY_FILE}: {question}" for question in questions), *_item_questions(rows)),
    )


def _cycles(profiles: list[Profile], questions: list[str]) -> dict[str, list[Profile]]:
    """The files of each cycle, in order: by the years in their names, by their numbers, or as given."""
    names = [cycle_name(file.path) for file in profiles]
    years = [re.findall(r"(?<![0-9])(?:19|20)[0-9]{2}(?![0-9])", name) for name in names]
    numbered = len({re.sub("[0-9]+", "#", name) for name in names}) == 1
    if dated := all(len(found) == 1 for found in years):
        names = [found[0] for found in years]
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


def _study_lines(name: str, cycles: list[dict[str, Any]], questions: list[str]) -> Iterator[str]:
    yield f"name = {_toml(name or 'study')}"
    yield f"items = {_toml(ITEM_FILE)}"
    if questions:
        yield "\n# The study runs once each question is settled and deleted from this list."
        yield from ("questions = [", *(f"    {_toml(question)}," for question in questions), "]")
    common = {
        key: value
        for key, value in cycles[0].items()
        if key not in ("name", "file", "files", "students") and all(own.get(key) == value for own in cycles)
    }
    for title, keys in (("[data]", common), *(("[[cycles]]", cycle) for cycle in cycles)):
        if keys:
            yield f"\n{title}"
            yield from (f"{key} = {_toml(keys[key])}" for key in keys if keys is common or key not in common)
    yield "\n[scale]  # of the first cycle\nmean = 500\nsd = 100"
    yield '\n[analyses.main]\nmodel = "2pl"'


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(entry)}" for key, entry in value.items()) + " }"
    # JSON's strings, numbers and lists are TOML's too, but for one control character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _item_table(rows: list[Row]) -> str:
    records = [_record(row) for row in rows]
    always = ("max_score", "key", "score_map", "testlet", "use", *MISSING)
    columns = [key for key in records[0] if key in always or any(record[key] for record in records)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    # A space keeps a spreadsheet from running a name as a formula, and does not count when it is read.
    writer.writerows([re.sub(r"^(?=[=+@]|-\D)", " ", record[key]) for key in columns] for record in records)
    return text.getvalue()


def _record(row: Row) -> dict[str, str]:
    scoring = row.scoring
    missing = sorted(scoring.missing, key=natural)
    return {
        "cycle": row.cycle,
        "column": row.column.name,
        "item": row.item,
        "domain": row.domain,
        "testlet": row.testlet,
        "max_score": str(scoring.max_score),
        "key": scoring.key,
        "score_map": " ".join(
            f"{code}:{scoring.scores[code]}" for code in sorted(scoring.scores, key=natural)
        ),
        **{kind: " ".join(code for code in missing if scoring.missing[code] == kind) for kind in MISSING},
        "use": "0" if row.note else "1",
        "question": " ".join(scoring.questions),
        "note": row.note,
        "label": row.column.variable.label.strip(),
    }


def _item_questions(rows: list[Row]) -> Iterator[str]:
    asked = defaultdict(list)
    for row in rows:
        for question in row.scoring.questions:
            asked[question].append(row.column.name)
    for question, columns in asked.items():
        yield f"{ITEM_FILE}, {some(dict.fromkeys(columns), 4)}: {question}"
