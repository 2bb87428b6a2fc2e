"""Checks the item table's rows against each other and against the study file."""

from collections import Counter
from collections.abc import Iterator

from irt_core._base.errors import IrtError
from irt_core.options.fit import check_priors
from trendlink.schemas.items.subscales import classification_problems, scale_problems
from trendlink.schemas.items.table import Item, ItemTable
from trendlink.schemas.problems import Problem, some, suggestion
from trendlink.schemas.spelling import folded
from trendlink.schemas.study import Study


def table_problems(table: ItemTable, study: Study) -> Iterator[Problem]:
    """What is wrong between rows, or between rows and the study's cycles."""
    yield from _repeated_rows(table)
    yield from _disagreements(table)
    yield from _cycle_problems(table, study)
    yield from classification_problems(table, study)
    is_fractional = any(treatments.omitted == "fractional" for treatments in table.missing.values())
    if is_fractional and not any(row.options and row.max_score == 1 for row in table.rows):
        rule = 'omitted = "fractional" needs the number of options, and no item that scores 0 or 1 has one'
        yield Problem(column="options", rule=rule, fix="Fill this column for the multiple-choice items.")
    if table.derive_not_reached:
        yield from _order_problems(table)


def _repeated_rows(table: ItemTable) -> Iterator[Problem]:
    first: dict[tuple[object, ...], Item] = {}
    for row in table.rows:
        clashes = [
            (column, other)
            for column, value in (("item", row.item), ("column", row.place))
            for form in row.forms or (None,)
            if (other := first.setdefault((column, row.cycle, form, value), row)) is not row
        ]
        if clashes:
            column, other = clashes[0]
            rule = f"row {other.row} has the same {column}"
            if column == "column" and row.character:
                rule += " and character"
            if scope := [name for name, stated in (("cycle", row.cycle), ("form", row.forms)) if stated]:
                rule += f" for this {' and '.join(scope)}"
            fix = "Delete one of the rows, or set its `use` to 0."
            if column == "column" and not row.character:
                fix += " If the column holds a string of answers, give each item's place in `character`."
            yield Problem(row=row.row, column=column, value=getattr(row, column), rule=rule, fix=fix)


def _disagreements(table: ItemTable) -> Iterator[Problem]:
    has_domains = any(row.domain for row in table.rows)
    first: dict[tuple[str, str], Item] = {}
    spellings: dict[tuple[str, str], Item] = {}
    for row in table.rows:
        if has_domains and not row.domain:
            yield Problem(row=row.row, column="domain", rule="the item has no domain", fix="Name its domain.")
        for column in ("max_score", "domain", "testlet", "model", "options"):
            if value := getattr(row, column):
                other = first.setdefault((column, row.item), row)
                if getattr(other, column) != value:
                    rule = f"row {other.row} gives item {row.item} the {column} {getattr(other, column)}"
                    fix = "Make the rows agree or, if the item has changed, give it a new name."
                    yield Problem(row=row.row, column=column, value=str(value), rule=rule, fix=fix)
        for column in ("item", "domain", "testlet"):
            if value := getattr(row, column):
                other = spellings.setdefault((column, folded(value)), row)
                if getattr(other, column) != value:
                    rule = f'row {other.row} spells it "{getattr(other, column)}"'
                    fix = "Use one spelling, or names that differ in more than letter case."
                    yield Problem(row=row.row, column=column, value=value, rule=rule, fix=fix)


def _cycle_problems(table: ItemTable, study: Study) -> Iterator[Problem]:
    # Rows may wait for a cycle's file. One or two under a name of their own are taken for a typing error.
    names = [cycle.name for cycle in study.cycles]
    sizes = Counter(row.cycle for row in table.rows)
    for row in table.rows:
        if row.cycle not in (None, *names) and sizes[row.cycle] <= 2:
            fix = "Correct the name or, if the cycle is yet to come, set `use` to 0 until then."
            yield Problem(
                row=row.row, column="cycle", value=row.cycle, rule=f"the cycles are {some(names)}", fix=fix
            )
    for cycle in study.cycles:
        rows = table.rows_of(cycle.name)
        if not rows:
            listed = some(sorted({row.cycle for row in table.rows if row.cycle}))
            fix = f"Add its items. The column `cycle` has {listed}." if listed else "Add a row for each item."
            yield Problem(rule=f'no item is listed for the cycle "{cycle.name}"', fix=fix)
        if not cycle.form and (numbers := [row.row for row in rows if row.forms]):
            rule = f'the row names a form, and the cycle "{cycle.name}" has no column for the persons\' forms'
            fix = (
                'Name it under [data], as in form = "BOOKID", or give the row the `cycle` that it is for. '
                "If `form` only holds notes, rename it."
            )
            yield Problem(row=min(numbers), column="form", rule=rule, fix=fix, others=len(numbers) - 1)
        if cycle.long and (numbers := [row.row for row in rows if row.character]):
            rule = f'the cycle "{cycle.name}" is `long`, with one response in a row and no strings of answers'
            fix = "Empty the cell, or give the row the `cycle` that it is for."
            yield Problem(row=min(numbers), column="character", rule=rule, fix=fix, others=len(numbers) - 1)


def _order_problems(table: ItemTable) -> Iterator[Problem]:
    """Deriving "not reached" needs each item's part of the form, and its place in that part."""
    if numbers := [row.row for row in table.rows if not (row.position or row.character)]:
        rule = "`derive_not_reached` needs each item's place in its form"
        fix = "Number the items of each form in the column `position`."
        yield Problem(row=numbers[0], column="position", rule=rule, fix=fix, others=len(numbers) - 1)
    if numbers := [row.row for row in table.rows if table.part_of(row) is None]:
        column = str(table.derive_not_reached)
        rule = "`derive_not_reached` takes the timed parts of a form from this column, and the row has none"
        fix = "Fill it for every item, or set derive_not_reached = true if a form has one part."
        yield Problem(row=numbers[0], column=column, rule=rule, fix=fix, others=len(numbers) - 1)


def unknown_names(table: ItemTable, study: Study, unused: set[str]) -> Iterator[Problem]:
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
    yield from scale_problems(table, study)
    for domain in study.domain_scales:
        if domain not in table.domains:
            rule = f"[scale.domains.{domain}] names no domain of {table.file}"
            yield Problem(rule=rule, fix=f"Use one of {some(table.domains)}.")
