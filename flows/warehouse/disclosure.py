"""How many persons stand behind each row of the views, and NULL in place of figures on too few.

It follows from a table's columns: a row rests on the persons of each cycle, group and item that it names.
"""

import json
from collections.abc import Iterator, Mapping

import polars as pl

from irt_core.reporting.nulls import NullCode
from trendlink.flows.warehouse.results import Results
from trendlink.schemas.results import FIGURES, TABLES
from trendlink.schemas.results.rounding import Rounding

Tables = Mapping[str, pl.DataFrame]

_SCOPE = ("analysis", "domain", "jurisdiction")
_CYCLES = ("cycle", "from_cycle", "to_cycle")
_GROUPS = ("group_value", "versus")
_SIZES = ("n_persons", "from_n_persons")
_AVERAGED = ("trend", "estimates", "changes", "answers", "answer_changes")
_OF_THE_CYCLE = ("n_persons", "mean", "sd")  # beside `change`, the other figures compare with the reference


def figures_of(results: Results) -> dict[str, pl.DataFrame]:
    """A version's figures under today's rule of suppression, which format 2 applied only to some views."""
    setting = results.view("settings").filter(subject="population", setting="min_persons")
    tables = {name: results.view(name) for name in FIGURES}
    return suppress_small(tables, json.loads(setting["value"][0]))


def suppress_small(tables: Tables, min_persons: int) -> dict[str, pl.DataFrame]:
    """Set to NULL every figure on a suppressed cycle, and on fewer than `min_persons` persons.

    Groups and gaps are suppressed where they are estimated, since there one can reveal another.
    """
    cycles = _suppressed_cycles(tables)
    items = _item_sizes(tables, cycles)
    too_few = {
        "reason": f"suppressed: fewer than {min_persons} persons",
        "reason_code": NullCode.TOO_FEW_PERSONS.value,
    }
    shown = dict(tables)
    for name, rows in tables.items():
        if "grouping" in rows.columns:
            continue
        is_small = pl.min_horizontal(min_persons, *_sizes(rows, items, tables)) < min_persons
        reasons = {
            key: pl.coalesce(*_look_up(rows, cycles, key), pl.when(is_small).then(pl.lit(text)))
            for key, text in too_few.items()
        }
        is_hidden = reasons["reason"].is_not_null()
        # A comparison with a figure that is hidden would give that figure back.
        base_is_hidden = pl.min_horizontal(min_persons, *_look_up(rows, items, "n_before")) < min_persons
        if "change" in rows.columns:
            reference = _reference_of(rows, tables["trend"])
            base = {key: pl.coalesce(_look_up(reference, cycles, key)) for key in reasons}
            base_is_hidden = base["reason"].is_not_null()
            reasons = {key: pl.coalesce(reasons[key], base[key]) for key in reasons}
        shown[name] = rows.with_columns(_nulled(name, rows, is_hidden, base_is_hidden, reasons))
    return shown


def persons_behind(tables: Tables, name: str, with_before: bool = False) -> pl.Series:
    """For each row of a table, the fewest persons in any cycle, group or item that it rests on; else null.

    `with_before` adds the cycle in which the row's item was last given.
    """
    rows, items = tables[name], _item_sizes(tables, _suppressed_cycles(tables))
    sizes = list(_sizes(rows, items, tables))
    if with_before:
        sizes += _look_up(rows, items, "n_before")
    for source in ("trend", "calibrations"):
        sizes += _look_up(rows, _by(tables[source], "cycle", "n_persons"), "n_persons")
    if "versus" in rows.columns and "grouping" in rows.columns:
        groups = tables["estimates"].filter(pl.col("versus").is_null(), statistic="mean")
        groups = _by(groups, "cycle", "grouping", "group_value", "n_persons")
        for column in _GROUPS:
            sizes += _look_up(rows.with_columns(group_value=column), groups, "n_persons")
    if "versus_average" in rows.columns:
        subtracted = rows.with_columns(jurisdiction="versus")
        sizes += _look_up(subtracted, _by(tables["trend"], "cycle", "n_persons"), "n_persons")
    unknown = pl.repeat(None, len(rows), dtype=pl.Int64)
    return pl.select(pl.min_horizontal(unknown, *sizes)).to_series()


def with_effective_counts(tables: Tables, lineage: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The tables in which an average of k members counts k times the persons of its smallest one.

    One of those persons moves it by SD / (k n), however large the other members are. Rounded by the sum of
    their counts, it would give a small member's figure back with further digits.
    """
    members = lineage.filter(step="average").select(
        "analysis",
        "domain",
        average="jurisdiction",
        jurisdiction=pl.col("settings").str.json_path_match("$.members").str.json_decode(pl.List(pl.String)),
    )
    members, effective = members.explode("jurisdiction"), dict(tables)
    for name in _AVERAGED if len(members) else ():
        rows = tables[name]
        scope = [key for key in _SCOPE if key in rows.columns]
        keys = [key for key in TABLES[name].unique if key not in ("version", "jurisdiction")]
        counts = [key for key in _SIZES if key in rows.columns]
        bounds = (
            rows.join(members.select(*scope, "average").unique(), scope)
            .group_by(*keys, jurisdiction="average")
            .agg(pl.min(*counts) * pl.len())
        )
        keys.append("jurisdiction")
        bounds = rows[keys].join(bounds, keys, "left", nulls_equal=True, maintain_order="left")
        effective[name] = rows.with_columns(pl.min_horizontal(key, bounds[key]) for key in counts)
    return effective


def _sizes(rows: pl.DataFrame, items: pl.DataFrame, tables: Tables) -> Iterator[pl.Series]:
    """The rows' own counts of persons, and those of their items."""
    yield from (rows[column] for column in _SIZES if column in rows.columns)
    yield from _look_up(rows, items, "n_persons")
    # An item that was not calibrated stands only here.
    yield from _look_up(rows, _by(tables["item_statistics"], "cycle", "item", "n_persons"), "n_persons")


def _nulled(
    name: str, rows: pl.DataFrame, is_hidden: pl.Expr, base_is_hidden: pl.Expr, reasons: Mapping[str, pl.Expr]
) -> Iterator[pl.Expr]:
    for key, column in TABLES[name].columns.items():
        if key in reasons:
            yield (pl.coalesce(reasons[key], key) if key in rows.columns else reasons[key]).alias(key)
        elif key not in rows.columns:
            continue
        elif column.rounded is Rounding.EXCLUSION:
            yield pl.when(pl.col(key).is_not_null()).then(pl.coalesce(reasons["reason"], key)).alias(key)
        elif column.rounded is not Rounding.EXACT and column.nullable:
            compares = column.since_before or ("change" in rows.columns and key not in _OF_THE_CYCLE)
            yield pl.when(~(is_hidden | base_is_hidden) if compares else ~is_hidden).then(key).alias(key)


def _reference_of(rows: pl.DataFrame, trend: pl.DataFrame) -> pl.DataFrame:
    """Each row's scope, with its reference as `cycle`."""
    references = trend.filter("is_reference").unique(["analysis", "domain"])["analysis", "domain", "cycle"]
    return _by(rows).join(references, ["analysis", "domain"], "left", maintain_order="left")


def _suppressed_cycles(tables: Tables) -> pl.DataFrame:
    whole = tables["estimates"].filter(grouping="all", statistic="mean")
    is_suppressed = pl.col("estimate").is_null() & pl.col("n_persons").is_null()
    reasons = whole.with_columns(pl.when(is_suppressed).then(pl.col("reason", "reason_code")))
    return _by(reasons, "cycle", "reason", "reason_code")


def _item_sizes(tables: Tables, cycles: pl.DataFrame) -> pl.DataFrame:
    """Each item's persons in a cycle, and in the cycle that last gave it; 0 in a suppressed cycle."""
    items = tables["item_parameters"].sort("cycle_order", maintain_order=True)
    items = _by(items, "cycle", "item", "n_persons")
    (reason,) = _look_up(items, cycles, "reason")
    size = pl.when(reason.is_null()).then("n_persons").otherwise(0)
    history = [key for key in (*_SCOPE, "item") if key in items.columns]
    return items.with_columns(n_persons=size).with_columns(n_before=pl.col("n_persons").shift().over(history))


def _by(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
    return rows.select(*(key for key in _SCOPE if key in rows.columns), *columns)


def _look_up(rows: pl.DataFrame, source: pl.DataFrame, value: str) -> Iterator[pl.Series]:
    """The source's value for each row, once for each column that names a cycle.

    Where a row pools what the source keeps apart, such as jurisdictions, it gets the largest count, and a
    reason only if all its parts have one.
    """
    names = [key for key in ("item", "grouping", "group_value") if key in source.columns]
    if not set(names) <= set(rows.columns):
        return
    keys = [*(key for key in _SCOPE if key in rows.columns and key in source.columns), *names, "cycle"]
    values = pl.col(value)
    pooled = values.max() if source[value].dtype.is_numeric() else values.sort().first()
    source = source.group_by(keys).agg(pooled)
    for cycle in (column for column in _CYCLES if column in rows.columns):
        wanted = rows.select(*keys[:-1], cycle=cycle).cast(pl.String)
        yield wanted.join(source, keys, "left", maintain_order="left")[value].alias(f"{value} of {cycle}")
