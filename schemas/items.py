"""The item table: what is an item, where it is found, and how its codes are scored."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from irt_core._base.errors import IrtError
from irt_core.options.fit import check_priors
from trendlink.schemas import limits
from trendlink.schemas.problems import Problem, Problems, Refusal, some, suggestion
from trendlink.schemas.spelling import code, folded, label
from trendlink.schemas.study import Study, cycle_name
from trendlink.schemas.study_file import Settings, Treatments

REQUIRED = ("item", "max_score")
MISSING_KINDS = ("omitted", "not_reached", "not_administered")
COLUMNS = (
    *REQUIRED,
    "cycle",
    "column",
    "domain",
    "testlet",
    "model",
    "key",
    "score_map",
    *MISSING_KINDS,
    "use",
    "question",
)
MODELS = ("1pl", "2pl", "3pl", "pcm", "gpcm")
ONE_DOMAIN = "all"
YES, NO = ("1", "TRUE", "YES", "Y", "T"), ("0", "FALSE", "NO", "N", "F")

Rules = dict[str, Any]  # all that scoring a cycle's domain depends on, as JSON can hold it; has the keys


class Item(Settings):
    """One used row of the item table."""

    item: str
    row: int
    cycle: str | None  # None: every cycle whose files have the column
    column: str
    domain: str | None
    testlet: str | None
    model: str | None
    max_score: int
    scores: dict[str, int]  # by code; empty where the codes are the scores
    missing: dict[str, str]  # by code, one of MISSING_KINDS
    unsure_blank: str | None  # NA or the like, where it stands as the omitted or not-reached code
    notes: dict[str, str]


class ItemTable(Settings):
    file: str
    rows: tuple[Item, ...]
    missing: dict[str, Treatments]
    same_persons: bool

    @cached_property
    def domains(self) -> tuple[str, ...]:
        return tuple(sorted({row.domain or ONE_DOMAIN for row in self.rows}))

    def of_cycle(self, cycle: str) -> dict[str, Item]:
        """The items that this cycle may have, by name. A row for the cycle wins over one for all."""
        general = {row.item: row for row in self.rows if row.cycle is None}
        own = {row.item: row for row in self.rows if row.cycle == cycle}
        taken = {row.column for row in own.values()}
        return dict(sorted(({k: v for k, v in general.items() if v.column not in taken} | own).items()))

    def rules(self, cycle: str, domain: str) -> Rules:
        return {
            "items": {
                name: {"max_score": row.max_score, "scores": row.scores, "missing": row.missing}
                for name, row in self.of_cycle(cycle).items()
                if (row.domain or ONE_DOMAIN) == domain
            },
            "missing": {use: treatments.model_dump() for use, treatments in self.missing.items()},
            "same_persons": self.same_persons,
        }

    def items(self, domain: str) -> tuple[str, ...]:
        return tuple(self._described(domain, "item"))

    def testlets(self, domain: str) -> dict[str, str]:
        """The testlet of each item that has one."""
        return self._described(domain, "testlet")

    def models(self, domain: str) -> dict[str, str]:
        """The model, in lower case, of each item that names its own."""
        return self._described(domain, "model")

    def _described(self, domain: str, key: str) -> dict[str, str]:
        rows = [row for row in self.rows if (row.domain or ONE_DOMAIN) == domain]
        return dict(sorted((row.item, getattr(row, key)) for row in rows if getattr(row, key)))


def item_table(study: Study, rows: Sequence[tuple[int, Mapping[str, str]]]) -> ItemTable:
    """Check the table's rows, each a row number and its cells that are not empty, against the study."""
    problems = Problems(
        Problem(file=study.file.name, rule="a question is open", hint=question, fix=_SETTLE_STUDY)
        for question in study.questions
    )
    blanks = {code(blank) for blank in study.blanks}
    cycles = _cycle_names(study, {folded(label(cells.get("cycle", ""))) for _, cells in rows})
    items, unused, questions = [], set(), defaultdict(list)
    for number, written in rows:
        cells = {key: text for key, text in written.items() if key == "item" or code(text) not in blanks}
        if "question" in cells:
            questions[cells["question"]].append(number)
        if "cycle" in cells:
            cycle = label(cells["cycle"])
            cells["cycle"] = cycles.get(cycle, cycles.get(folded(cycle), cycle))
        unsure = [code(written[key]) for key in MISSING_KINDS[:2] if key in written and key not in cells]
        try:
            if _is_used(cells):
                items.append(_item(number, cells, unsure[0] if unsure else None))
            else:
                unused.add(label(cells.get("item", "")))
        except Refusal as refusal:
            problems.extend(replace(problem, file=study.items, row=number) for problem in refusal.problems)
    for question, numbers in questions.items():
        rule = f"a question is open on row{'s' * (len(numbers) > 1)} {some(map(str, numbers), 20)}"
        problems.append(Problem(file=study.items, rule=rule, hint=question, fix=_SETTLE_ITEM))
    problems.refuse_any()
    table = ItemTable(
        file=study.items, rows=tuple(items), missing=study.missing, same_persons=study.same_persons
    )
    problems.extend(replace(problem, file=study.items) for problem in _disagreements(table, study))
    problems.extend(replace(problem, file=study.file.name) for problem in _unknown(table, study, unused))
    problems.refuse_any()
    return table


_SETTLE_STUDY = "Settle it, then delete it from `questions`."
_SETTLE_ITEM = "Settle it, then empty its cells in the column `question`."


def _cycle_names(study: Study, written: set[str]) -> dict[str, str]:
    """The cycle for each spelling. A drafted cycle that is renamed keeps the rows under its file's name."""
    renamed = [cycle for cycle in study.cycles if folded(cycle.name) not in written]
    names = {folded(cycle_name(cycle.files[0])): cycle.name for cycle in renamed}
    names |= {folded(cycle.name): cycle.name for cycle in study.cycles}
    return names | {cycle.name: cycle.name for cycle in study.cycles}


def _refusal(cells: Mapping[str, str], column: str, rule: str, fix: str) -> Refusal:
    return Refusal(Problem(column=column, value=cells.get(column), rule=rule, fix=fix))


def _is_used(cells: Mapping[str, str]) -> bool:
    use = code(cells.get("use", "1"))
    if use not in YES + NO:
        raise _refusal(cells, "use", "an item is either used or not", "Write 1 or 0.")
    return use in YES


def _item(row: int, cells: Mapping[str, str], unsure_blank: str | None) -> Item:
    if "item" not in cells:
        raise _refusal(cells, "item", "the item has no name", "Name it, or delete the row.")
    top = code(cells.get("max_score", ""))
    if not re.fullmatch("[0-9]{1,3}", top) or not 1 <= int(top) <= limits.MAX_SCORE:
        rule = f"the highest score must be a whole number from 1 to {limits.MAX_SCORE}"
        raise _refusal(cells, "max_score", rule, "Correct it, or set `use` to 0 if this is no item.")
    max_score, model = int(top), cells.get("model", "").lower() or None
    if model not in (None, *MODELS):
        raise _refusal(cells, "model", f"the models are {', '.join(MODELS)}", "Name one, or leave it empty.")
    if model == "3pl" and max_score > 1:
        raise _refusal(cells, "model", "a 3PL item is scored 0 or 1", "Use gpcm, or leave it empty.")
    missing: dict[str, str] = {}
    for kind in MISSING_KINDS:
        for each in _codes(cells.get(kind, "")):
            if missing.setdefault(each, kind) != kind:
                raise _refusal(cells, kind, f"{missing[each]} has the same code", "List each code once.")
    scores = _scores(cells, max_score, missing)
    for each in missing.keys() & (scores or map(str, range(max_score + 1))):
        fix = "Give each code one meaning. With a `score_map`, only the codes that it lists have a score."
        raise _refusal(cells, missing[each], "that code also has a score", fix)
    return Item(
        item=label(cells["item"]),
        row=row,
        cycle=cells.get("cycle"),
        column=label(cells.get("column", cells["item"])),
        domain=label(cells.get("domain", "")) or None,
        testlet=label(cells.get("testlet", "")) or None,
        model=model,
        max_score=max_score,
        scores=dict(sorted(scores.items())),
        missing=dict(sorted(missing.items())),
        unsure_blank=unsure_blank,
        notes={key: text for key, text in cells.items() if key not in COLUMNS},
    )


def _codes(text: str) -> list[str]:
    """The codes in a list. A lone 9,0 is 9 with a decimal comma, and no list of 9 and 0."""
    return [code(part) for part in re.split(r"[\s;,|]+", code(text)) if part]


def _scores(cells: Mapping[str, str], max_score: int, missing: Mapping[str, str]) -> dict[str, int]:
    keys = _codes(cells.get("key", ""))
    scores: dict[str, int] = {}
    for pair in _codes(re.sub(r"\s*:\s*", ":", cells.get("score_map", ""))):
        each, _, score = (code(part) for part in pair.rpartition(":"))
        if not each or not re.fullmatch("[0-9]{1,3}", score):
            raise _refusal(cells, "score_map", "a score map has code:score pairs", "Write it as 10:1 79:0.")
        if scores.setdefault(each, int(score)) != int(score):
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
    return {each: 0 for each in _options(keys) if each not in missing} | dict.fromkeys(keys, 1)


def _options(keys: list[str]) -> list[str]:
    """The options that a key implies. Others could be missing codes, which must never pass as wrong."""
    for options in (list("123456789"), list(ascii_uppercase[:10])):
        if set(keys) <= set(options):
            return options[: max(5, options.index(max(keys)) + 1)]
    return []


def _disagreements(table: ItemTable, study: Study) -> Iterator[Problem]:
    named = any(row.domain for row in table.rows)
    first: dict[tuple[str | None, ...], Item] = {}
    spellings: dict[tuple[str, str], Item] = {}
    for row in table.rows:
        if named and not row.domain:
            yield Problem(row=row.row, column="domain", rule="the item has no domain", fix="Name its domain.")
        for key in ("item", "column"):
            other = first.setdefault((key, row.cycle, getattr(row, key)), row)
            if other is not row:
                rule = f"row {other.row} has the same {key}" + " for this cycle" * bool(row.cycle)
                fix = "Delete one of the rows, or set its `use` to 0."
                yield Problem(row=row.row, column=key, value=getattr(row, key), rule=rule, fix=fix)
                break
        for key in ("max_score", "domain", "testlet", "model"):
            if value := getattr(row, key):
                other = first.setdefault((key, row.item), row)
                if getattr(other, key) != value:
                    rule = f"row {other.row} gives item {row.item} the {key} {getattr(other, key)}"
                    fix = "Make the rows agree or, if the item has changed, give it a new name."
                    yield Problem(row=row.row, column=key, value=str(value), rule=rule, fix=fix)
        for key in ("item", "domain", "testlet"):
            if value := getattr(row, key):
                other = spellings.setdefault((key, folded(value)), row)
                if getattr(other, key) != value:
                    rule = f'row {other.row} spells it "{getattr(other, key)}"'
                    fix = "Use one spelling, or names that differ in more than letter case."
                    yield Problem(row=row.row, column=key, value=value, rule=rule, fix=fix)
    # Rows may wait for a cycle's file. A row or two under a name of their own are a slip of the pen.
    names = [cycle.name for cycle in study.cycles]
    sizes = Counter(row.cycle for row in table.rows)
    for row in table.rows:
        if row.cycle not in (None, *names) and sizes[row.cycle] <= 2:
            fix = "Correct the name or, if the cycle is yet to come, set `use` to 0 until then."
            yield Problem(
                row=row.row, column="cycle", value=row.cycle, rule=f"the cycles are {some(names)}", fix=fix
            )
    for cycle in study.cycles:
        if not table.of_cycle(cycle.name):
            listed = some(sorted({row.cycle for row in table.rows if row.cycle}))
            fix = f"Add its items. The column `cycle` has {listed}." if listed else "Add a row for each item."
            yield Problem(rule=f'no item is listed for the cycle "{cycle.name}"', fix=fix)


def _unknown(table: ItemTable, study: Study, unused: set[str]) -> Iterator[Problem]:
    """Names in the study file that the item table does not have."""
    items = {row.item for row in table.rows}
    for name, analysis in study.analyses.items():
        for key, named in analysis.named_items.items():
            for item in named:
                # Excluding an item that is not used asks for what already holds.
                if item not in items and not (key == "exclude" and item in unused):
                    rule = f'{key} of [analyses.{name}] names "{item}", which is no item'
                    fix = f"{suggestion(item, items)}Use the names in the column `item` of {table.file}."
                    yield Problem(rule=rule, fix=fix)
        try:
            check_priors(analysis.fit, {analysis.model, *(row.model or "" for row in table.rows)})
        except IrtError as error:
            yield Problem(rule=f"[analyses.{name}] cannot be used", fix=str(error))
    for domain in study.domain_scales:
        if domain not in table.domains:
            rule = f"[scale.domains.{domain}] names no domain of {table.file}"
            yield Problem(rule=rule, fix=f"Use one of {some(table.domains)}.")
