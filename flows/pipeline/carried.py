"""Released figures that an upgrade or a further grouping would move, and that are carried forward."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from glob import has_magic
from typing import Any

import polars as pl

from irt_core.options.analysis import Analysis
from irt_core.options.population import PopulationOptions
from irt_core.options.scale import LinkKind
from trendlink.flows.pipeline.deliveries import KINDS, Earlier, Redelivery
from trendlink.flows.pipeline.inputs import Carried, Inputs
from trendlink.flows.pipeline.step import kinds_behind
from trendlink.flows.pipeline.steps import kinds
from trendlink.flows.pipeline.steps.merge import Merge
from trendlink.flows.pipeline.steps.score import Score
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
Given = Mapping[tuple[str, str], set[str]]  # the items of each cycle and domain


def with_carried(inputs: Inputs, last: Results | None, store: Store) -> Inputs:
    """Add the figures of the released cycles whose data and stated settings are the same, if they would move.

    They come from the newest version, which the guard on releases has kept at the released values. A cycle is
    carried only with all cycles before it, since its place on the scale rests on theirs. Where its files have
    changed, `Earlier` compares the data in them.
    """
    if last is None or last.view("releases").is_empty():
        return inputs
    before, stated = (
        Inputs.restored(last, store),
        Study.from_json(store.load(last.view("versions")["study_id"][0], "study")),
    )
    would_move = _is_upgrade(inputs.study, stated, last) or _conditions_on_more(inputs.study, stated, last)
    then, given = replace(before, study=stated), _given_items(last)

    def still_valid(carried: Carried) -> Carried:
        same = pl.DataFrame(
            list(_unchanged(inputs, then, last, carried, given)) if len(carried.estimates) else [],
            dict.fromkeys([*_SCOPE, "cycle"], pl.String),
            orient="row",
        )
        redefined = [
            name for name, each in stated.averages.items() if inputs.study.averages.get(name) != each
        ]
        return Carried(
            *(rows.filter(~pl.col("jurisdiction").is_in(redefined)) for rows in _of_cycles(carried, same))
        )

    carried = still_valid(_released(last) if would_move else before.carried)
    same_rules = frozenset(
        (cycle, domain)
        for (cycle, domain), items in given.items()
        if inputs.study.has_jurisdictions
        and _missing_rules(inputs.study) == _missing_rules(stated)
        and _same_items(inputs, then, cycle, items)
    )
    superseded = {
        cycle: kept
        for cycle, domains in before.superseded.items()
        if cycle in inputs.study.cycle_names
        and (kept := {domain: each for domain, each in domains.items() if (cycle, domain) in same_rules})
    }
    inputs = replace(inputs, carried=carried, superseded=superseded)
    if not (redelivered := _redelivered(inputs, then, last, given)):
        return inputs
    patterns = (
        name for cycle in inputs.study.cycles if cycle.name in redelivered for name in cycle.background
    )
    if_widened = still_valid(_released(last)) if not would_move and any(map(has_magic, patterns)) else carried
    return replace(inputs, earlier=Earlier(redelivered, before.decisions, same_rules, if_widened))


def _redelivered(now: Inputs, then: Inputs, last: Results, given: Given) -> dict[str, Redelivery]:
    """The released cycles whose files, their layout or one jurisdiction's decisions have changed."""

    def delivery(inputs: Inputs, name: str) -> Any:
        cycle = next(cycle for cycle in inputs.study.cycles if cycle.name == name)
        return inputs.file_hashes[name], cycle.model_dump(exclude=_FREE_IN_LAYOUT)

    def decided(inputs: Inputs, name: str) -> set[tuple[str, str, str | None]]:
        rows = (row for row in inputs.decisions.rows if row.action != "accept" and row.cycle in (None, name))
        return {(row.jurisdiction, row.action, row.item) for row in rows if row.jurisdiction}

    redelivered = {}
    for name in _released_cycles(last) & {cycle.name for cycle in now.study.cycles} & set(then.file_hashes):
        items = {item for (cycle, _), own in given.items() if cycle == name for item in own}
        redecided = frozenset(
            who for who, _, item in decided(now, name) ^ decided(then, name) if item in items
        )
        if redecided or delivery(now, name) != delivery(then, name):
            steps = last.view("lineage").filter(
                pl.col("step").is_in([kind.kind for kind in KINDS]), cycle=name
            )
            scores = steps.filter(step=Score.kind)["domain", "jurisdiction", "step_id"].rows()
            redelivered[name] = Redelivery(
                {(domain, who): step_id for domain, who, step_id in scores if (name, domain) in given},
                dict(steps["step", "step_id"].rows()),
                redecided,
            )
    return dict(sorted(redelivered.items()))


def _released_cycles(last: Results) -> set[str]:
    return set(
        last.query("SELECT DISTINCT cycle FROM stored.trend SEMI JOIN stored.releases USING (version)")[
            "cycle"
        ]
    )


def _given_items(last: Results) -> Given:
    given = last.query(
        "SELECT cycle, domain, list(DISTINCT item) FROM stored.item_statistics "
        "WHERE version = ? GROUP BY ALL",
        last.version,
    )
    return {(cycle, domain): set(names) for cycle, domain, names in given.rows()}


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
    released = _released_cycles(last)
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


def _unchanged(
    now: Inputs, then: Inputs, last: Results, carried: Carried, items: Given
) -> Iterator[tuple[str, str, str]]:
    """(analysis, domain, cycle) for as long as everything that the user has stated is as it was."""
    if not _same_rules(now.study, then.study):
        return
    resolved, links = _resolved(last), last.view("scale_links")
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


def _definition(inputs: Inputs, scale: str, given: Given) -> Any:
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
        return _missing_rules(study), study.same_persons, population

    return bool(rules(now) == rules(then))


def _missing_rules(study: Study) -> Any:
    return study.missing, study.blank, study.derive_not_reached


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
    """Its groupings, its ties, and the cycles between it and the `first` that is released."""

    def described(inputs: Inputs) -> tuple[Cycle | None, Any]:
        order = inputs.study.cycle_names
        since = order[order.index(first) : order.index(name)] if {first, name} <= set(order) else None
        cycle = next((cycle for cycle in inputs.study.cycles if cycle.name == name), None)
        ties = inputs.study.bridges.get(name), inputs.study.published_values.get(name)
        return cycle, (since, ties, cycle is None)

    (cycle, today), (old, before) = described(now), described(then)
    return today == before and (not (cycle and old) or _conditioned(old) <= _conditioned(cycle))


def _same_published(now: Inputs, then: Inputs, name: str, domain: str, released: list[str]) -> bool:
    def rows(inputs: Inputs) -> Any:
        errors = inputs.linking_errors.filter(pl.col("from_cycle").is_in(released), to_cycle=name)
        errors = errors.filter(pl.col("domain").fill_null(domain) == domain)
        return set(inputs.published.filter(cycle=name, domain=domain).rows()), set(errors.rows())

    return bool(rows(now) == rows(then))


def _same_items(now: Inputs, then: Inputs, cycle: str, items: set[str]) -> bool:
    """The items' rows, in the fields that the earlier release knew, and the common decisions on them."""
    before = [row for row in then.items.rows_of(cycle) if row.item in items]
    fields = {field for row in before for field in row.model_fields_set & _ITEM_FIELDS} | {"item"}
    if now.files[now.study.items].hash == then.files[then.study.items].hash:
        fields = {"item"}  # whatever else differs is due to the reader's method

    def described(inputs: Inputs) -> Any:
        rows = (row.model_dump(include=fields) for row in inputs.items.rows_of(cycle) if row.item in items)
        decided = [inputs.decisions.on_items(action, cycle).keys() & items for action in ("unlink", "drop")]
        return sorted(json.dumps(row, sort_keys=True) for row in rows), decided

    return bool(described(now) == described(then))
