"""The item table as it is held: which row applies to a cycle and form, and the scoring rules it gives."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, Literal

from trendlink.schemas.study_file import Settings, Treatments

ONE_DOMAIN = "all"
OTHER_FORMS = ""  # stands for every form that no row names, and for a cycle without forms

Rules = dict[str, Any]  # see ItemTable.rules


class ItemLocation(Settings):
    """Where a row of the item table finds its responses."""

    cycle: str | None  # None: every cycle whose files have the column
    column: str
    forms: tuple[str, ...] = ()  # as spelling.form_key gives them; empty for every form
    character: int | None = None  # its place, from 1, in a column that holds a string of answers

    @property
    def place(self) -> tuple[str, int | None]:
        return self.column, self.character

    def is_on(self, form: str) -> bool:
        return not self.forms or form in self.forms


class Item(ItemLocation):
    """One used row of the item table."""

    item: str
    row: int
    domain: str | None
    testlet: str | None
    model: str | None
    max_score: int
    scores: dict[str, int]  # by code; empty where the codes are the scores
    missing: dict[str, str]  # by code, one of MISSING_KINDS
    # A code of `missing`, such as NA, that may only be how a program wrote an empty cell of this table.
    unsure_blank: str | None
    notes: dict[str, str]  # the cells of all other columns
    key: tuple[str, ...] = ()
    options: int | None = None
    block: str | None = None
    position: int | None = None


class ItemTable(Settings):
    """The used rows, with the study's settings for scoring. It is stored, so new fields need defaults."""

    file: str
    rows: tuple[Item, ...]
    missing: dict[str, Treatments]  # for "calibration" and for "scoring"
    same_persons: bool
    blank: Literal["not_administered", "omitted"] = "not_administered"
    derive_not_reached: bool | str = False  # a name is the column that divides a form into timed parts
    unused: tuple[ItemLocation, ...] = ()  # the rows with `use` 0, in a table that names forms

    @cached_property
    def domains(self) -> tuple[str, ...]:
        return tuple(sorted({row.domain or ONE_DOMAIN for row in self.rows}))

    def by_form(self, cycle: str) -> dict[str, dict[str, Item]]:
        """The items, by name, of each form that a row names and of OTHER_FORMS.

        Where rows claim one item or one column, the cycle's own row wins, and then the form's own.
        """
        rows = [row for row in (*self.unused, *self.rows) if row.cycle in (None, cycle)]
        rows = [row for row in rows if isinstance(row, Item) or row.forms]
        rows.sort(key=lambda row: (row.cycle is None, not row.forms, not isinstance(row, Item)))
        forms = sorted({OTHER_FORMS}.union(*(row.forms for row in rows)))
        return {form: _first_claims(row for row in rows if row.is_on(form)) for form in forms}

    def rows_of(self, cycle: str) -> list[Item]:
        """The rows that apply to some form of this cycle."""
        rows = {row.row: row for items in self.by_form(cycle).values() for row in items.values()}
        return sorted(rows.values(), key=lambda row: (row.item, row.forms))

    def of_cycle(self, cycle: str) -> dict[str, Item]:
        """The items that this cycle may have, by name, each with the first of its rows."""
        items: dict[str, Item] = {}
        for row in self.rows_of(cycle):
            items.setdefault(row.item, row)
        return items

    def rules(self, cycle: str, domain: str, found: Collection[str] | None = None) -> Rules:
        """All that scoring a cycle's domain depends on, as JSON can hold it. `found` limits the items.

        "items" holds the answer keys. "other_items" has the missing codes of the other domains, since a
        person is absent, and an item not reached, with respect to the whole test.
        """
        by_form, known = self.by_form(cycle), None if found is None else set(found)
        items: dict[str, Any] = {}
        others: dict[str, Any] = {}
        for form, rows in by_form.items():
            for name, row in rows.items():
                if known is not None and name not in known:
                    continue
                rule = {
                    "missing": row.missing,
                    "named": bool(row.forms),
                    "position": row.position,
                    "character": row.character,
                    "part": self.part_of(row),
                }
                if (row.domain or ONE_DOMAIN) == domain:
                    item = items.setdefault(name, {"max_score": row.max_score, "forms": {}})
                    item["options"] = item.get("options") or row.options
                    item["forms"][form] = rule | {"scores": row.scores}
                else:
                    others.setdefault(name, {"forms": {}})["forms"][form] = rule
        return {
            "items": dict(sorted(items.items())),
            "other_items": dict(sorted(others.items())),
            "forms": list(by_form),
            "missing": {use: treatments.model_dump() for use, treatments in self.missing.items()},
            "blank": self.blank,
            "derive_not_reached": bool(self.derive_not_reached),
            "same_persons": self.same_persons,
        }

    def part_of(self, row: Item) -> str | None:
        """The separately timed part of its form that a row is in; "" where forms have one part."""
        column = self.derive_not_reached
        if not isinstance(column, str):
            return ""
        return getattr(row, column) if column in ("block", "domain", "testlet") else row.notes.get(column)

    def items(self, domain: str) -> tuple[str, ...]:
        return tuple(self._values(domain, "item"))

    def testlets(self, domain: str) -> dict[str, str]:
        """The testlet of each item that has one."""
        return self._values(domain, "testlet")

    def blocks(self, domain: str) -> dict[str, str]:
        """The block of each item that has one; the last in alphabetical order, if it has several."""
        return self._values(domain, "block")

    def models(self, domain: str) -> dict[str, str]:
        """The model, in lower case, of each item that names its own."""
        return self._values(domain, "model")

    def options(self, domain: str) -> dict[str, int]:
        """The number of options of each item that states it."""
        return self._values(domain, "options")

    def keyed(self, domain: str) -> frozenset[str]:
        """The items that have a `key` in some row."""
        return frozenset(self._values(domain, "key"))

    def _values(self, domain: str, column: str) -> dict[str, Any]:
        rows = [row for row in self.rows if (row.domain or ONE_DOMAIN) == domain]
        return dict(sorted((row.item, getattr(row, column)) for row in rows if getattr(row, column)))


def _first_claims(rows: Iterable[ItemLocation]) -> dict[str, Item]:
    """The first row for each item and each place. An unused row only keeps its place from later rows."""
    items: dict[str, Item] = {}
    places = set()
    for row in rows:
        if not isinstance(row, Item):
            places.add(row.place)
        elif row.item not in items and row.place not in places:
            items[row.item] = row
            places.add(row.place)
    return dict(sorted(items.items()))
