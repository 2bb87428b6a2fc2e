"""Checks that the item table's items and forms occur somewhere in the study's cycles."""

from collections.abc import Iterable, Mapping
from typing import Any

from trendlink.schemas.items import ItemTable
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.spelling import form_key


def require_items_found(item_table: ItemTable, found: Iterable[Iterable[str]]) -> None:
    """Refuse an item listed without a cycle that no cycle has. `found` has each cycle's items."""
    names = {item for items in found for item in items}
    if absent := [row for row in item_table.rows if row.cycle is None and row.item not in names]:
        rule = f"no cycle's file has the item {some(dict.fromkeys(row.column for row in absent))}"
        fix = "Correct the name, or set `use` to 0 until a cycle has the item."
        raise Refusal(Problem(file=item_table.file, row=absent[0].row, rule=rule, fix=fix))


def require_forms_found(item_table: ItemTable, forms: Mapping[str, Iterable[str]]) -> None:
    """Refuse a row for forms that nobody has, if others have a form that no row names: a likely misspelling.

    `forms` has each cycle's forms.
    """
    if not any(row.forms for row in item_table.rows):
        return
    keys = {cycle: set(map(form_key, names)) for cycle, names in forms.items()}
    unnamed = {cycle: keys[cycle] - item_table.by_form(cycle).keys() for cycle in keys}
    for row in item_table.rows:
        cycles = [cycle for cycle in keys if row.cycle in (None, cycle)] if row.forms else []
        others = sorted({form for cycle in cycles for form in unnamed[cycle]})
        if others and all(keys[cycle].isdisjoint(row.forms) for cycle in cycles):
            rule = "no person has this form, and some have a form that no row names"
            fix = "Correct the name, with double quotes if it holds a space, or delete the row."
            place: dict[str, Any] = {
                "file": item_table.file,
                "row": row.row,
                "column": "form",
                "value": " ".join(row.forms),
            }
            raise Refusal(Problem(**place, rule=rule, hint=f"They have {some(others)}.", fix=fix))
