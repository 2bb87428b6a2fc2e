"""Released figures that an upgrade or a further grouping would move, and that are carried forward."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from irt_core.options.analysis import Analysis
from irt_core.options.population import PopulationOptions
from irt_core.options.scale import LinkKind
from trendlink.flows.pipeline.inputs import Carried, Inputs
from trendlink.flows.pipeline.step import kinds_behind
from trendlink.flows.pipeline.steps import kinds
from trendlink.flows.pipeline.steps.merge import Merge
from trendlink.flows.warehouse.results import Results
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.items.subscales import subscales_of
from trendlink.schemas.study import Cycle, Study

# These name things, or are compared by themselves.
_FREE_IN_LAYOUT = {"folder", "files", "students", "labels", "groups", "background", "conditioning"}
# These only add rows.
_FREE_IN_POPULATION = ("percentiles", "gaps", "versus")
_ITEM_FIELDS = {
    "column",
    "character",
    "forms",
    "domain",
    "testlet",
    "model",
    "max_score",
    "options",
    "scores",
    "missing",
}
_SCOPE = ["analysis", "domain"]


def with_carried(inputs: Inputs, last: Results | None, store: Store) -> Inputs:
    """Add the figures of the released cycles whose data and stated settings are the same, if they would move.

    They come from the newest version, which the guard on releases has kept at the released values. A cycle is
    carried only with all cycles before it, since its place on the scale rests on theirs.
    """
    if last is None or last.view("releases").is_empty():
        return inputs
    stated = Study.from_json(store.load(last.view("versions")["study_id"][0], "study"))
    would_move = _is_upgrade(inputs.study, stated, last) or _conditions_on_more(inputs.study, stated, last)
    if not would_move and Merge.kind not in last.view("lineage")["step"]:
        return inputs
    before = Inputs.restored(last, store)
    carried = _released(last) if would_move else before.carried
    same = pl.DataFrame(
        list(_unchanged(inputs, replace(before, study=stated), last, carried)),
        dict.fromkeys([*_SCOPE, "cycle"], pl.String),
        orient="row",
    )
    return replace(inputs, carried=_of_cycles(carried, same))


def _is_upgrade(now: Study, then: Study, last: Results) -> bool:
    """Whether a method behind the figures, or a default, is not that of the newest version."""
    behind = kinds_behind(Merge)
    for kind, version in last.view("lineage")["step", "method_version"].unique().rows():
        if kind not in kinds() or (kind in behind and kinds()[kind].version != version):
            return True
    for name, settings in _resolved(last).items():
        is_as_stated = now.analysis_keys.get(name) == then.analysis_keys[name]
        if is_as_stated and Analysis.of(**settings) != now.analyses[name]:
            return True
    population = last.view("settings").filter(subject="population")["setting", "value"].rows()
    resolved = PopulationOptions.of(**{key: json.loads(value) for key, value in population})
    return now.population_keys == then.population_keys and resolved != now.population


def _conditions_on_more(now: Study, then: Study, last: Results) -> bool:
    """Whether a released cycle has gained columns for its population model, which would move its values."""
    released = last.query("SELECT cycle FROM stored.trend SEMI JOIN stored.releases USING (version)")["cycle"]
    before = {cycle.name: _conditioned(cycle) for cycle in then.cycles if cycle.name in released}
    return any(cycle.name in before and before[cycle.name] < _conditioned(cycle) for cycle in now.cycles)


def _conditioned(cycle: Cycle) -> set[tuple[str, object]]:
    lists = {"background": cycle.background, **cycle.conditioning.model_dump()}
    return {*cycle.groups.items(), *((f"[{use}]", name) for use, names in lists.items() for name in names)}


def _resolved(last: Results) -> dict[str, dict[str, Any]]:
    return {name: json.loads(text) for name, text in last.view("analyses")["analysis", "settings"].rows()}


def _released(last: Results) -> Carried:
    """The newest version's rows of every cycle that a release has."""
    cycles = last.query(
        "SELECT DISTINCT analysis, domain, cycle FROM stored.estimates "
        "SEMI JOIN stored.releases USING (version)"
    )
    is_published = pl.col("source") == LinkKind.PUBLISHED.value
    source = pl.when(is_published).then("source").otherwise(pl.lit(LinkKind.CARRIED.value))
    views = (last.view(name).drop("version").with_columns(source=source) for name in ("estimates", "changes"))
    return _of_cycles(Carried(*views), cycles)


def _of_cycles(carried: Carried, cycles: pl.DataFrame) -> Carried:
    def rows_with(rows: pl.DataFrame, column: str) -> pl.DataFrame:
        return rows.join(cycles.rename({"cycle": column}), [*_SCOPE, column], "semi", maintain_order="left")

    changes = rows_with(rows_with(carried.changes, "from_cycle"), "to_cycle")
    return Carried(rows_with(carried.estimates, "cycle"), changes)


def _unchanged(now: Inputs, then: Inputs, last: Results, carried: Carried) -> Iterator[tuple[str, str, str]]:
    """(analysis, domain, cycle) for as long as everything that the user has stated is as it was."""
    if not _same_rules(now.study, then.study):
        return
    resolved, links = _resolved(last), last.view("scale_links")
    given = last.view("item_statistics").group_by("cycle", "domain").agg("item")
    items = {(cycle, domain): set(names) for cycle, domain, names in given.rows()}
    cycles = carried.estimates.group_by(_SCOPE, maintain_order=True).agg(
        pl.col("cycle").unique(maintain_order=True)
    )
    for analysis, domain, names in cycles.rows():
        if not _same_analysis(now, then, analysis, resolved[analysis]):
            continue
        # A subscale or a composite rests on other domains' items.
        domains = [domain] if domain in then.items.domains else then.items.domains
        was_on_bank = LinkKind.BANK in links.filter(is_headline=True)["kind"]
        if not all(_same_scale(now, then, each, last, was_on_bank) for each in {domain, *domains}):
            continue
        if _definition(now, domain, items) != _definition(then, domain, items):
            continue
        for name in names:
            if not (
                _same_cycle(now, then, name, names[0])
                and _same_published(now, then, name, domain, names)
                and all(_same_items(now, then, name, items.get((name, each), set())) for each in domains)
            ):
                break
            yield analysis, domain, name


def _definition(inputs: Inputs, scale: str, given: Mapping[tuple[str, str], set[str]]) -> Any:
    """A composite's weights and levels, or a subscale's items among those `given` in earlier cycles."""
    known = set[str]().union(*given.values())
    subscale = [
        known.intersection(of_column[scale])
        for domain in inputs.items.domains
        for of_column in subscales_of(inputs.items, inputs.study, domain).values()
        if scale in of_column
    ]
    composite = inputs.study.composites.get(scale)
    return subscale, composite and composite.model_dump()


def _same_rules(now: Study, then: Study) -> bool:
    def rules(study: Study) -> Any:
        population = {
            key: value for key, value in study.population_keys.items() if key not in _FREE_IN_POPULATION
        }
        return study.missing, study.blank, study.derive_not_reached, study.same_persons, population

    return bool(rules(now) == rules(then))


def _same_analysis(now: Inputs, then: Inputs, name: str, resolved: dict[str, Any]) -> bool:
    """An option that is newly stated at the value that it had is no change."""
    if name not in now.study.analyses:
        return False
    stated, before, today = (
        now.study.analysis_keys[name],
        then.study.analysis_keys[name],
        now.study.analyses[name],
    )
    changed = {key for key in stated.keys() | before.keys() if stated.get(key) != before.get(key)} - {"bank"}
    banks = [
        [inputs.files[file].hash for key, file in inputs.study.banks.items() if key == name]
        for inputs in (now, then)
    ]
    return banks[0] == banks[1] and all(
        key in resolved and today.settings().get(key) == resolved[key] for key in changed
    )


def _same_scale(now: Inputs, then: Inputs, domain: str, last: Results, was_on_bank: bool) -> bool:
    """Naming the reference that was pinned is no change, unless it takes the scale off a bank's metric."""
    scale, before = now.study.scale(domain), then.study.scale(domain)
    pinned = last.view("scales").filter(domain=domain)["reference"]
    if before.reference is None and not was_on_bank and scale.reference in pinned:
        scale = scale.model_copy(update={"reference": None})
    return all(getattr(scale, key) == getattr(before, key) for key in ("mean", "sd", "levels", "reference"))


def _same_cycle(now: Inputs, then: Inputs, name: str, first: str) -> bool:
    """Its files, their layout, and the cycles between it and the `first` that is released."""

    def described(inputs: Inputs) -> tuple[Cycle | None, Any]:
        order = inputs.study.cycle_names
        since = order[order.index(first) : order.index(name)] if {first, name} <= set(order) else None
        cycle = next((cycle for cycle in inputs.study.cycles if cycle.name == name), None)
        hashes = sorted(inputs.files[file].hash for file in cycle.paths) if cycle else None
        ties = inputs.study.bridges.get(name), inputs.study.published_values.get(name)
        return cycle, (since, hashes, ties, cycle and cycle.model_dump(exclude=_FREE_IN_LAYOUT))

    (cycle, today), (old, before) = described(now), described(then)
    return today == before and (not (cycle and old) or _conditioned(old) <= _conditioned(cycle))


def _same_published(now: Inputs, then: Inputs, name: str, domain: str, released: list[str]) -> bool:
    def rows(inputs: Inputs) -> Any:
        errors = inputs.linking_errors.filter(pl.col("from_cycle").is_in(released), to_cycle=name)
        errors = errors.filter(pl.col("domain").fill_null(domain) == domain)
        return set(inputs.published.filter(cycle=name, domain=domain).rows()), set(errors.rows())

    return bool(rows(now) == rows(then))


def _same_items(now: Inputs, then: Inputs, cycle: str, items: set[str]) -> bool:
    """The items' rows, in the fields that the earlier release knew, and the decisions on them."""
    before = [row for row in then.items.rows_of(cycle) if row.item in items]
    fields = {field for row in before for field in row.model_fields_set & _ITEM_FIELDS} | {"item"}
    if now.files[now.study.items].hash == then.files[then.study.items].hash:
        fields = {"item"}  # whatever else differs is due to the reader's method

    def described(inputs: Inputs) -> Any:
        rows = (row.model_dump(include=fields) for row in inputs.items.rows_of(cycle) if row.item in items)
        decided = [inputs.decisions.on_items(action, cycle).keys() & items for action in ("unlink", "drop")]
        national = [
            row.subject
            for row in inputs.decisions.rows
            if row.jurisdiction
            and row.action != "accept"
            and row.cycle in (None, cycle)
            and row.item in items
        ]
        return sorted(json.dumps(row, sort_keys=True) for row in rows), decided, national

    return bool(described(now) == described(then))
