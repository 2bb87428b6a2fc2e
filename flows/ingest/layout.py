"""Where the study says that things stand in a cycle's files: the persons' columns, and the items by form."""

from collections.abc import Collection
from typing import NamedTuple

from trendlink.schemas.items import OTHER_FORMS, Item, ItemTable
from trendlink.schemas.spelling import BLANKS, code
from trendlink.schemas.study import Cycle
from trendlink.schemas.study_file import Intervals


class Placement(NamedTuple):
    """A column, or a character of one, on one form. It holds no key, so a new key reads no file again."""

    item: str
    column: str
    character: int | None
    form: str | None  # None where the item table's row is for every form
    on_form: bool  # if not, the form has no item here, and scoring refuses any answer
    declared_blanks: tuple[str, ...]  # spellings of a blank that the item table declares as codes
    unsure_blank: str | None  # see Item


def named_roles(cycle: Cycle) -> dict[str, str]:
    """The column for each role (see schemas.cycle) but the replicate weights."""
    scheme = cycle.replicates
    lists = {"id": cycle.person, "cluster": cycle.cluster, "school": cycle.school}
    roles = {f"{role}:{at}": column for role, columns in lists.items() for at, column in enumerate(columns)}
    single = {"weight": cycle.weight, "senate": cycle.senate, "form": cycle.form}
    single |= {"jurisdiction": cycle.jurisdiction, "language": cycle.language}
    single |= {"zone": scheme.zone, "half": scheme.half} if scheme else {}
    roles |= {role: column for role, column in single.items() if column}
    roles |= cycle.group_columns
    roles |= {
        f"index:{name}": rule.column
        for name, rule in sorted(cycle.groups.items())
        if isinstance(rule, Intervals)
    }
    roles |= {f"number:{column}": column for column in sorted(cycle.conditioning.numbers)}
    return roles | {f"category:{column}": column for column in sorted(cycle.conditioning.categories)}


def placements(cycle: Cycle, table: ItemTable) -> dict[str, list[Placement]]:
    """For each form that the item table names, and for OTHER_FORMS, every place that has an item on any."""
    blanks = {code(blank) for blank in (*cycle.blanks, *BLANKS)}
    by_form = table.by_form(cycle.name)
    rows = {row.place: row for items in reversed(by_form.values()) for row in items.values()}
    unused = [row for row in table.unused if row.cycle in (None, cycle.name)]
    placed = {}
    for form, items in by_form.items():
        known = {row.place for row in items.values()} | {row.place for row in unused if row.is_on(form)}
        placed[form] = [_placement(row, form if row.forms else None, blanks) for row in items.values()]
        placed[form] += [
            Placement(row.item, *place, None if form == OTHER_FORMS else form, False, (), None)
            for place, row in rows.items()
            if place not in known
        ]
    return placed


def _placement(row: Item, form: str | None, blanks: Collection[str]) -> Placement:
    declared = tuple(sorted(each for each in (*row.scores, *row.missing) if each in blanks))
    return Placement(row.item, row.column, row.character, form, True, declared, row.unsure_blank)
