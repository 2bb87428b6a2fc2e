"""Parses the cells of the item table's rows."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from trendlink.schemas import limits
from trendlink.schemas.items.codes import parse_codes, parse_score_map
from trendlink.schemas.items.columns import COLUMNS, MISSING_KINDS, MODELS
from trendlink.schemas.items.consistency import table_problems, unknown_names
from trendlink.schemas.items.table import Item, ItemLocation, ItemTable
from trendlink.schemas.problems import Problem, Problems, Refusal, some
from trendlink.schemas.spelling import ERROR_CELL, SYSTEM_MISSING, code, column_key, folded, form_key, label
from trendlink.schemas.study import Study, cycle_name

YES, NO = ("1", "TRUE", "YES", "Y", "T"), ("0", "FALSE", "NO", "N", "F")
_SETTLE_STUDY = "Settle it, then delete it from `questions`."
_SETTLE_ITEM = "Settle it, then empty its cells in the column `question`."

RowCells = Mapping[str, str]  # a row's cells that are not empty, by column


def item_table(study: Study, rows: Sequence[tuple[int, RowCells]]) -> ItemTable:
    """The table with these numbered rows, checked against the study."""
    problems = Problems(
        Problem(file=study.file.name, rule="a question is open", hint=question, fix=_SETTLE_STUDY)
        for question in study.questions
    )
    blanks = {code(blank) for blank in study.blanks}
    cycles = _cycle_names(study, {folded(label(cells.get("cycle", ""))) for _, cells in rows})
    dot_fills_cells = any(
        text == SYSTEM_MISSING and column not in MISSING_KINDS
        for _, written in rows
        for column, text in written.items()
    )
    items, unused, unused_names, questions = [], [], set(), defaultdict(list)
    for number, written in rows:
        cells = {key: text for key, text in written.items() if key == "item" or code(text) not in blanks}
        declared, unsure_blank = _blank_codes(written, blanks, dot_fills_cells, study)
        cells |= declared
        if "question" in cells:
            questions[cells["question"]].append(number)
        if "cycle" in cells:
            cycle = label(cells["cycle"])
            cells["cycle"] = cycles.get(cycle, cycles.get(folded(cycle), cycle))
        try:
            if _is_used(cells):
                items.append(_item(number, cells, unsure_blank))
            else:
                unused_names.add(label(cells.get("item", "")))
                unused.append(ItemLocation(**_location(cells)))
        except Refusal as refusal:
            problems.extend(replace(problem, file=study.items, row=number) for problem in refusal.problems)
    for question, numbers in questions.items():
        where = "rows" if len(numbers) > 1 else "row"
        rule = f"a question is open on {where} {some(map(str, numbers), 20)}"
        problems.append(Problem(file=study.items, rule=rule, hint=question, fix=_SETTLE_ITEM))
    problems.refuse_any()
    parts = study.derive_not_reached
    table = ItemTable(
        file=study.items,
        rows=tuple(items),
        missing=study.missing,
        same_persons=study.same_persons,
        blank=study.blank,
        derive_not_reached=column_key(parts) if isinstance(parts, str) else parts,
        unused=tuple(unused) if any(row.forms for row in (*items, *unused)) else (),
    )
    problems.extend(replace(problem, file=study.items) for problem in table_problems(table, study))
    problems.extend(
        replace(problem, file=study.file.name) for problem in unknown_names(table, study, unused_names)
    )
    problems.refuse_any()
    return table


def _blank_codes(
    written: RowCells, blanks: Collection[str], dot_fills_cells: bool, study: Study
) -> tuple[dict[str, str], str | None]:
    """The cells of a row that declare a lone NA or the like as a missing code, and the code that is in doubt.

    R and SAS write NA and "." for an empty cell of this table too. A word in two of the columns is such a
    filler, since a code has one meaning. A "." that fills no other column is a declaration. The data
    decide the rest.
    """
    words = {kind: code(written[kind]) for kind in MISSING_KINDS if code(written.get(kind, "")) in blanks}
    declared = {kind: word for kind, word in words.items() if list(words.values()).count(word) == 1}
    if study.blank == "not_administered":
        declared.pop("not_administered", None)  # which is what a blank means already
    unsure = [word for word in declared.values() if word != SYSTEM_MISSING or dot_fills_cells]
    return declared, unsure[0] if unsure else None


def _cycle_names(study: Study, written: set[str]) -> dict[str, str]:
    """The cycle for each spelling. A drafted cycle that is renamed keeps the rows under its file's name."""
    renamed = [cycle for cycle in study.cycles if folded(cycle.name) not in written]
    names = {folded(cycle_name(cycle.files[0])): cycle.name for cycle in renamed}
    names |= {folded(cycle.name): cycle.name for cycle in study.cycles}
    return names | {cycle.name: cycle.name for cycle in study.cycles}


def _refusal(cells: RowCells, column: str, rule: str, fix: str) -> Refusal:
    return Refusal(Problem(column=column, value=cells.get(column), rule=rule, fix=fix))


def _is_used(cells: RowCells) -> bool:
    use = code(cells.get("use", "1"))
    if use not in YES + NO:
        raise _refusal(cells, "use", "an item is either used or not", "Write 1 or 0.")
    return use in YES


def _location(cells: RowCells) -> dict[str, Any]:
    """The fields of an ItemLocation."""
    return {
        "cycle": cells.get("cycle"),
        "column": label(cells.get("column", cells.get("item", ""))),
        "forms": tuple(sorted({form_key(form) for form in _codes(cells, "form") if form})),
        "character": _whole_number(cells, "character", 1, limits.CELL_LENGTH),
    }


def _item(row: int, cells: RowCells, unsure_blank: str | None) -> Item:
    if "item" not in cells:
        raise _refusal(cells, "item", "the item has no name", "Name it, or delete the row.")
    if failed := [column for column in COLUMNS if re.fullmatch(ERROR_CELL, cells.get(column, ""))]:
        raise _refusal(cells, failed[0], "a formula has left no value here", "Correct the cell, or empty it.")
    top = code(cells.get("max_score", ""))
    if not re.fullmatch("[0-9]{1,3}", top) or not 1 <= int(top) <= limits.MAX_SCORE:
        rule = f"the highest score must be a whole number from 1 to {limits.MAX_SCORE}"
        raise _refusal(cells, "max_score", rule, "Correct it, or set `use` to 0 if this is no item.")
    max_score, model = int(top), cells.get("model", "").lower() or None
    if model not in (None, *MODELS):
        raise _refusal(cells, "model", f"the models are {', '.join(MODELS)}", "Name one, or leave it empty.")
    if model == "3pl" and max_score > 1:
        raise _refusal(cells, "model", "a 3PL item is scored 0 or 1", "Use gpcm, or leave it empty.")
    # Tables of mixed formats often have 0 options for a constructed response.
    options = (
        None if code(cells.get("options", "")) == "0" else _whole_number(cells, "options", 2, limits.OPTIONS)
    )
    missing: dict[str, str] = {}
    for kind in MISSING_KINDS:
        for each in _codes(cells, kind):
            if missing.setdefault(each, kind) != kind:
                raise _refusal(cells, kind, f"{missing[each]} has the same code", "List each code once.")
    keys = _codes(cells, "key")
    scores = _scores(cells, keys, max_score, options, missing)
    if scored := sorted(missing.keys() & (scores or map(str, range(max_score + 1)))):
        fix = "Give each code one meaning. With a `score_map`, only the codes that it lists have a score."
        raise _refusal(cells, missing[scored[0]], "that code also has a score", fix)
    return Item(
        **_location(cells),
        item=label(cells["item"]),
        row=row,
        domain=label(cells.get("domain", "")) or None,
        testlet=label(cells.get("testlet", "")) or None,
        block=label(cells.get("block", "")) or None,
        position=_whole_number(cells, "position", 1, 10**6),
        model=model,
        max_score=max_score,
        key=tuple(sorted(keys)),
        options=options,
        scores=dict(sorted(scores.items())),
        missing=dict(sorted(missing.items())),
        unsure_blank=unsure_blank,
        notes={key: text for key, text in cells.items() if key not in COLUMNS},
    )


def _whole_number(cells: RowCells, column: str, lowest: int, highest: int) -> int | None:
    if column not in cells:
        return None
    text = code(cells[column])
    if not re.fullmatch("[0-9]{1,9}", text) or not lowest <= int(text) <= highest:
        rule = f"it must be a whole number from {lowest} to {highest:,}"
        raise _refusal(cells, column, rule, "Correct or empty it. If the column only holds notes, rename it.")
    return int(text)


def _codes(cells: RowCells, column: str) -> list[str]:
    if (codes := parse_codes(cells.get(column, ""))) is None:
        rule = "a quotation mark is not closed, or text follows it"
        raise _refusal(cells, column, rule, 'Write the codes as in 9 "no answer".')
    return codes


def _scores(
    cells: RowCells, keys: list[str], max_score: int, options: int | None, missing: Collection[str]
) -> dict[str, int]:
    """The score of each code, from the row's score map or else its key."""
    if (pairs := parse_score_map(cells.get("score_map", ""))) is None:
        fix = 'Write it as 10:1 79:0, with double quotes around a code that holds a separator: "A;C":1.'
        raise _refusal(cells, "score_map", "a score map has code:score pairs", fix)
    scores = dict(pairs)
    if len(scores) < len(set(pairs)):
        raise _refusal(cells, "score_map", "one code has two scores", "List each code once.")
    if scores and max(scores.values()) > max_score:
        raise _refusal(cells, "score_map", f"max_score is {max_score}", "Correct one of the two.")
    if scores and keys and set(keys) != {each for each, score in scores.items() if score == max_score}:
        rule = "the score map gives full credit to other codes"
        raise _refusal(cells, "key", rule, "Make `key` and `score_map` agree, or empty one of them.")
    if scores or not keys:
        return scores
    if max_score > 1:
        raise _refusal(cells, "key", "a key scores 0 or 1", "Use `score_map` for partial credit.")
    distractors = [each for each in _implied_options(keys, options) if each not in missing]
    return dict.fromkeys(distractors, 0) | dict.fromkeys(keys, 1)


def _implied_options(keys: list[str], n_options: int | None) -> list[str]:
    """The options that a key implies. Other codes could be missing codes, which must never pass as wrong."""
    digits, letters = [str(number + 1) for number in range(max(n_options or 0, 9))], list(ascii_uppercase)
    for options in (digits, letters[: max(n_options or 0, 10)], ["TRUE", "FALSE"]):
        if set(keys) <= set(options):
            return options[: max(n_options or 5, max(map(options.index, keys)) + 1)]
    return []
