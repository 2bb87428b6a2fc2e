"""Reads an item's scoring from its value labels or, without them, from its codes."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from trendlink.flows.draft.profile import ColumnProfile
from trendlink.schemas.items import MISSING_KINDS
from trendlink.schemas.problems import some
from trendlink.schemas.spelling import natural

# What a value label says. The first that matches counts.
MEANINGS = {
    "not_reached": r"not\W*reached",
    "not_administered": r"not\W*(admin|applicable|presented)|valid skip|^n/a$|by design",
    "omitted": r"omit|no response|invalid|^missing$|multiple response",
    "key": r"\*$",
    "wrong": r"incorrect|not correct|no credit|\bwrong\b",
    "partial": r"partial|partly",
    "full": r"\bcorrect\b|full credit",
    "score": r"^score \d$",
}
# What such codes usually mean. These are guesses, and come with a question.
USUAL = {"9": "omitted", "99": "omitted", "6": "not_reached", "96": "not_reached", "8": "not_reached"}
USUAL |= {"7": "not_administered", "97": "not_administered"}
USUAL |= dict.fromkeys(".*-_?", "omitted")
TRUTH = {"FALSE": 0, "TRUE": 1}


@dataclass
class Scoring:
    """The drafted cells of an item's row."""

    max_score: int = 1
    key: tuple[str, ...] = ()
    options: int | None = None
    needs_key: bool = False  # its codes are options, and nothing says which is right
    scores: dict[str, int] = field(default_factory=dict)  # empty where the codes are the scores
    missing: dict[str, str] = field(default_factory=dict)
    questions: list[str] = field(default_factory=list)


def from_labels(column: ColumnProfile) -> Scoring | None:
    """None where the labels say nothing of credit."""
    labels = column.variable.value_labels
    meanings = {code: _meaning(text) for code, text in labels.items()}
    scoring = Scoring(missing={code: kind for code, kind in meanings.items() if kind in MISSING_KINDS})
    answers = {code: kind for code, kind in meanings.items() if kind not in MISSING_KINDS}
    credited = {code: kind for code, kind in answers.items() if kind}
    if keys := [code for code, kind in answers.items() if kind == "key"]:
        scoring.key, scoring.scores = tuple(keys), {code: int(code in keys) for code in answers}
        scoring.options = len(answers) if len(answers) > 1 and len(keys) == 1 else None
    elif set(credited.values()) == {"score"}:
        scoring.scores = {code: int(labels[code].strip()[-1]) for code in credited}
    elif set(credited.values()) & {"partial", "full"}:
        # Partial credit with one first digit is one level: 11 and 12 are two ways to earn it.
        levels = sorted({code[0] for code, kind in credited.items() if kind == "partial"})
        worth = {"wrong": 0, "full": len(levels) + 1}
        for code, kind in credited.items():
            if kind != "score":
                scoring.scores[code] = worth[kind] if kind in worth else levels.index(code[0]) + 1
        full = {code[0] for code, kind in credited.items() if kind == "full"}
        if len(levels) > 1 or len(full) != 1 or full & set(levels):
            scoring.questions.append("The labels leave the levels of credit open. Is `score_map` right?")
    else:
        return None
    scoring.max_score = max(1, *scoring.scores.values())
    if unknown := set(column.counts or ()) - scoring.scores.keys() - scoring.missing.keys():
        scoring.questions.append(f"No label says what the code {_listed(unknown)} earns. Declare it.")
    return scoring


def from_codes(column: ColumnProfile, key: str | None = None) -> Scoring | None:
    """None where the codes look like no item's. `key` is the right option, where the file gives it."""
    labels = column.variable.value_labels
    labelled = {code: kind for code, text in labels.items() if (kind := _meaning(text)) in MISSING_KINDS}
    codes = set(column.counts or ()) - labelled.keys()
    plausible = r"-?[0-9]{1,3}|[0-9]\.[0-9]{1,2}|\.?[A-Z]|TRUE|FALSE|[.*_?-]"
    if not codes or not all(re.fullmatch(plausible, code) for code in codes):
        return None
    scoring = Scoring(missing=dict(labelled))
    top = 0
    while str(top + 1) in codes:
        top += 1
    two_digits = {code for code in codes if re.fullmatch("[127][0-9]", code)}
    points = sorted((code for code in codes if re.fullmatch(r"[0-5](\.[0-9]+)?", code)), key=float)
    has_decimals = any(re.fullmatch(r"[0-9]\.[0-9]+", code) for code in codes)
    if key is not None:
        options = {
            code for code in codes if code.isalpha() == key.isalpha() and code.isalnum()
        } - USUAL.keys()
        scoring.key, scoring.scores = (key,), dict.fromkeys(options, 0) | {key: 1}
        codes -= scoring.scores.keys()
    elif codes & TRUTH.keys():
        scoring.scores = dict(TRUTH)
        scoring.questions.append(
            "Does TRUE mean a right answer, as drafted? If it is an option, give the `key`."
        )
        codes -= TRUTH.keys()
    elif has_decimals:
        if "0" not in points or not 2 < len(points) <= 7:
            return None
        scoring.scores, scoring.max_score = (
            {code: score for score, code in enumerate(points)},
            len(points) - 1,
        )
        scoring.questions.append("Is each level of the points one score category, as drafted?")
        codes -= scoring.scores.keys()
    elif two_digits and top < 9:
        none = {code for code in codes if re.fullmatch("0?[0-4]", code)}
        scoring.scores = dict.fromkeys(none, 0) | {code: int(code[0]) % 7 for code in two_digits}
        scoring.max_score = max(1, *scoring.scores.values())
        scoring.questions.append(
            "Do two-digit codes earn their first digit, and 7x and 0x nothing, as drafted?"
        )
        codes -= scoring.scores.keys()
    elif "0" in codes or (top <= 1 and not any(code.isalpha() for code in codes)):
        scoring.max_score = max(top, 1)
        codes -= {str(score) for score in range(top + 1)}
        if top > 4:
            scoring.questions.append("Are all the codes up to `max_score` scores, and none a missing code?")
    else:
        scoring.questions.append("The codes look like options. Give the `key`, or a `score_map`.")
        scoring.needs_key = True
        codes = {code for code in codes if code in USUAL and not (code.isdigit() and int(code) <= top)}
    guesses = {code: USUAL[code] for code in sorted(codes, key=natural) if code in USUAL}
    if guesses:
        scoring.missing |= guesses
        drafted = ", ".join(f"{code} {kind.replace('_', ' ')}" for code, kind in guesses.items())
        scoring.questions.append(f"Are the missing codes as drafted ({drafted})?")
    if unknown := codes - guesses.keys():
        scoring.questions.append(f"What does the code {_listed(unknown)} mean? Declare it.")
    return scoring


def _meaning(text: str) -> str:
    return next((kind for kind, pattern in MEANINGS.items() if re.search(pattern, text.strip(), re.I)), "")


def _listed(codes: Collection[str]) -> str:
    return some(sorted(codes, key=natural))
