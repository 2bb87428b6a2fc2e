"""The text of a drafted study file and item table."""

from collections.abc import Sequence
from typing import Any

import polars as pl
import tomlkit

from trendlink.flows.draft.items import DraftItem
from trendlink.schemas.items import MISSING_KINDS
from trendlink.schemas.items.codes import format_codes, format_score_map
from trendlink.schemas.spreadsheet import defused

ITEM_FILE = "items.csv"
LINE_LENGTH = 100
# These stand in the item table also while empty, since a reviewer often fills them in.
ALWAYS = ("max_score", "key", "score_map", "testlet", "use", *MISSING_KINDS)


def study_text(name: str, cycles: Sequence[dict[str, Any]], questions: Sequence[str]) -> str:
    """The keys that all cycles share go under [data]."""
    document = tomlkit.document().add("name", name or "study").add("items", ITEM_FILE)
    if questions:
        document.add(tomlkit.nl())
        document.add(
            tomlkit.comment("The study runs once each question is settled and deleted from this list.")
        )
        document["questions"] = _value([_quoted(question) for question in questions], multiline=True)
    shared = {
        key: value
        for key, value in cycles[0].items()
        if key not in ("name", "file", "files", "students")
        and all(cycle.get(key) == value for cycle in cycles)
    }
    if shared:
        document["data"] = {key: _value(value) for key, value in shared.items()}
        document["data"].add(tomlkit.nl())
    document["cycles"] = tomlkit.aot()
    for cycle in cycles:
        table = tomlkit.table()
        table.update({key: _value(value) for key, value in cycle.items() if key not in shared})
        document["cycles"].append(table)
    document["scale"] = tomlkit.item({"mean": 500, "sd": 100}).comment("of the first cycle")
    document["analyses"] = {"main": {}}
    return tomlkit.dumps(document)


def item_table_text(items: Sequence[DraftItem]) -> str:
    table = pl.DataFrame([_cells(item) for item in items])
    columns = [defused(column) for column in table if column.name in ALWAYS or (column != "").any()]
    return pl.DataFrame(columns).select(pl.all().replace("", None)).write_csv()


def _quoted(question: str) -> Any:
    """Without backslashes where TOML allows, so that a line which the question suggests can be copied."""
    return tomlkit.string(
        question, literal='"' in question and "'" not in question and question.isprintable()
    )


def _value(value: Any, multiline: bool = False) -> Any:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(value)
        return array.multiline(multiline or len(str(value)) > LINE_LENGTH)
    return value


def _cells(item: DraftItem) -> dict[str, str]:
    scoring, column = item.scoring, item.column
    return {
        "cycle": item.cycle,
        "form": format_codes(item.forms),
        "column": column.name,
        "character": str(column.character or ""),
        "item": item.name,
        "domain": item.domain,
        "testlet": item.testlet,
        "max_score": str(scoring.max_score),
        "options": str(scoring.options or ""),
        "key": format_codes(scoring.key),
        "score_map": format_score_map(scoring.scores),
        **{
            kind: format_codes(code for code, meaning in scoring.missing.items() if meaning == kind)
            for kind in MISSING_KINDS
        },
        "use": "0" if item.note else "1",
        "question": " ".join(scoring.questions),
        "note": item.note,
        "label": column.variable.label.strip(),
    }
