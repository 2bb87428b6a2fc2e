"""What each cell means under the item table's rules: a score, or one of three kinds of missing."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from irt_core.data.sample import MISSING
from irt_core.review.delivery import NOT_REACHED, OMITTED
from trendlink.schemas.items import OTHER_FORMS, Rules
from trendlink.schemas.items.codes import quoted
from trendlink.schemas.problems import Problem, Problems, some
from trendlink.schemas.spelling import ERROR_CELL

OUTCOMES = {"not_administered": MISSING, "omitted": OMITTED, "not_reached": NOT_REACHED}
# Formats with a type for truth values hold them as numbers.
_TRUTH_VALUES = {"1": "TRUE", "0": "FALSE"}


def coded_outcomes(codes: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """The codes of the domain's items, each with its outcome. An undeclared code is refused."""
    codes = _with_outcomes(codes, rules["items"])
    problems = Problems()
    undeclared = codes.filter(pl.col("outcome").is_null()).sort("file", "row", "item")
    # One code that is undeclared for many items is one mistake, and so are answers that a form lacks.
    mistake = pl.when("on_form").then("code").otherwise("form").alias("mistake")
    for _, cases in undeclared.group_by("on_form", mistake, maintain_order=True):
        case = cases.row(0, named=True)
        rule, fix = _explained(case, rules["items"][case["item"]])
        if others := [item for item in cases["item"].unique(maintain_order=True) if item != case["item"]]:
            fix += f" The same goes for {some(others)}."
        hint = None
        if (
            case["on_form"]
            and quoted(case["code"]) != case["code"]
            and not re.fullmatch(ERROR_CELL, case["code"])
        ):
            hint = f"The item table must write this code in double quotes: {quoted(case['code'])}."
        place = {key: case[key] for key in ("file", "row", "column")}
        n_others = int(cases["n"].sum()) - 1
        problems.append(Problem(**place, value=case["code"], rule=rule, hint=hint, fix=fix, others=n_others))
    problems.refuse_any()
    return codes


def other_outcomes(codes: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """The codes of the other domains' items. Any answer has the outcome 0: their keys are not needed."""
    return _with_outcomes(codes, rules["other_items"]).with_columns(pl.col("outcome").fill_null(0))


def meanings(item: Mapping[str, Any], form: str) -> dict[str, int]:
    """The outcome of each code that an item declares on a form."""
    rule = item["forms"][form]
    scores = rule.get("scores") or {str(score): score for score in range(item.get("max_score", -1) + 1)}
    return scores | {code: OUTCOMES[kind] for code, kind in rule["missing"].items()}


def _with_outcomes(codes: pl.DataFrame, items: Mapping[str, Any]) -> pl.DataFrame:
    codes = codes.filter(pl.col("item").is_in(list(items)))
    outcomes = []
    for name, form, on_form, code in codes.select("item", "form", "on_form", "code").iter_rows():
        item, form = items[name], form or OTHER_FORMS
        if on_form:
            outcomes.append(_outcome(code, meanings(item, form), bool(item["forms"][form].get("scores"))))
        else:
            # Scanners and programmes fill the columns that a form lacks with any of their missing codes.
            is_missing = any(code in rule["missing"] for rule in item["forms"].values())
            outcomes.append(MISSING if is_missing else None)
    return codes.with_columns(outcome=pl.Series(outcomes, dtype=pl.Int8))


def _outcome(code: str, declared: Mapping[str, int], is_mapped: bool) -> int | None:
    """A map's 01 or TRUE also covers the 1 that a numeric column makes of it. A cell's 01 is never 1."""
    if code in declared or not is_mapped or not re.fullmatch("0|[1-9][0-9]*", code):
        return declared.get(code)
    alike = {
        outcome
        for other, outcome in declared.items()
        if re.fullmatch(f"0+{code}", other) or other == _TRUTH_VALUES.get(code)
    }
    return alike.pop() if len(alike) == 1 else None


def _explained(case: Mapping[str, Any], item: Mapping[str, Any]) -> tuple[str, str]:
    """The rule that an undeclared code breaks, and the remedy."""
    if not case["on_form"]:
        form = "the person's form" if case["form"] is None else f"form {case['form']}"
        fix = (
            "Correct the person's form, or add the form to the row's `form`. To leave the answers out, add a "
            "row for this column and form with `use` 0."
        )
        return f"the item table does not put item {case['item']}, or any other, here on {form}", fix
    if re.fullmatch(ERROR_CELL, case["code"]):
        fix = "Correct the formula, and calculate and save the workbook in a spreadsheet."
        return f"a formula has left no value for item {case['item']}", fix
    is_mapped = item["forms"][case["form"] or OTHER_FORMS]["scores"]
    rule = "has no such code" if is_mapped else f"is scored 0 to {item['max_score']}"
    if case["form"]:
        rule += f" on form {case['form']}"
    fix = (
        "Correct the cell, or declare the code in the item table: "
        "under `omitted`, `not_reached`, `not_administered` or `score_map`."
    )
    return f"item {case['item']} {rule}", fix
