"""The subscales that columns of the item table define, and the checks of subscales and composites."""

from collections.abc import Iterator

from trendlink.schemas.items.table import ONE_DOMAIN, Item, ItemTable
from trendlink.schemas.problems import Problem, some, suggestion
from trendlink.schemas.spelling import column_key, folded, label, natural
from trendlink.schemas.study import Study

# By classification and subscale, such as math/algebra: the items.
Subscales = dict[str, dict[str, tuple[str, ...]]]


def subscales_of(table: ItemTable, study: Study, domain: str) -> Subscales:
    """An item with a blank classification is in no subscale, and a classification without any is left out."""
    subscales: Subscales = {}
    for column in study.scale(domain).subscales:
        items: dict[str, set[str]] = {}
        for row, value in _classified(table, domain, column):
            items.setdefault(f"{domain}/{value}", set()).add(row.item)
        if items:
            subscales[column] = {name: tuple(sorted(items[name])) for name in sorted(items, key=natural)}
    return subscales


def classification_problems(table: ItemTable, study: Study) -> Iterator[Problem]:
    """What is wrong in the item table's columns of subscales."""
    for domain in table.domains:
        of_item: dict[tuple[str, str], tuple[Item, str]] = {}
        of_name: dict[str, tuple[Item, str, str]] = {}
        reported = set()
        for column in study.scale(domain).subscales:
            for row, value in _classified(table, domain, column):
                other, its_value = of_item.setdefault((column, row.item), (row, value))
                first, its_column, spelling = of_name.setdefault(folded(value), (row, column, value))
                if folded(its_value) != folded(value):
                    rule = f"row {other.row} puts item {row.item} in {its_value}"
                    fix = "Make the rows agree or, if the item has changed, give it a new name."
                elif its_column != column:
                    rule, fix = f"the column {its_column} has a subscale of this name too", "Rename one."
                elif spelling != value:
                    rule, fix = f'row {first.row} spells it "{spelling}"', "Use one spelling."
                elif f"{domain}/{value}" in (*table.domains, *study.composites):
                    rule, fix = f"{domain}/{value} also names a domain or composite", "Rename one."
                else:
                    continue
                if rule not in reported:
                    reported.add(rule)
                    yield Problem(row=row.row, column=column, value=value, rule=rule, fix=fix)


def scale_problems(table: ItemTable, study: Study) -> Iterator[Problem]:
    """Subscales and composites that the item table cannot give."""
    columns = {column for row in table.rows for column in row.notes}
    shared = study.common_scale.subscales
    for domain in table.domains:
        for column in study.scale(domain).subscales:
            # A column that [scale] names for all domains may be blank in some.
            domains = table.domains if column in shared else [domain]
            if not any(next(_classified(table, each, column), None) for each in domains):
                rule = f'subscales names "{column}", but no item of {some(domains)} has a value there'
                fix = f"{suggestion(column, columns)}Name a column of your own in {table.file}."
                yield Problem(rule=rule, fix=fix)
                return
    for name, composite in study.composites.items():
        if folded(name) in map(folded, table.domains):
            yield Problem(rule=f"[scale.composites.{name}] has the name of a domain", fix="Rename it.")
        for domain in composite.weights:
            if domain not in table.domains:
                rule = f'[scale.composites.{name}] weights "{domain}", which is no domain of {table.file}'
                yield Problem(rule=rule, fix=f"{suggestion(domain, table.domains)}Use {some(table.domains)}.")


def _classified(table: ItemTable, domain: str, column: str) -> Iterator[tuple[Item, str]]:
    key = column_key(column)
    for row in table.rows:
        if (row.domain or ONE_DOMAIN) == domain and (value := label(row.notes.get(key, ""))):
            yield row, value
