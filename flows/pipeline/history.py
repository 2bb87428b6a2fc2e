"""What earlier versions have published of each cycle, as far as the review needs to know."""

from collections.abc import Mapping

import polars as pl
from pydantic import Field

from trendlink.flows.warehouse.results import Results
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.items import ItemTable
from trendlink.schemas.published import ALL
from trendlink.schemas.study_file import Settings


class PublishedDelivery(Settings):
    n_persons: dict[str, int] = Field(default_factory=dict)  # by domain
    items: tuple[str, ...] = ()


class CycleHistory(Settings):
    """Publishing a delivery does not change its history, so the next update finds nothing new."""

    # By jurisdiction: the last published one with other files than today's.
    deliveries: dict[str, PublishedDelivery] = Field(default_factory=dict)
    # Whether today's files, under today's keys, were published by a release that had no review.
    predates_review: bool = False


def cycle_histories(
    last: Results | None, store: Store, hashes: Mapping[str, list[str]], items: ItemTable
) -> dict[str, CycleHistory]:
    """`hashes` has the sorted hashes of each cycle's files."""
    if last is None:
        return {}
    deliveries = last.query(
        "SELECT cycle, version, list_sort(list(hash)) AS hashes FROM stored.inputs "
        "WHERE role IN ('responses', 'students') GROUP BY cycle, version ORDER BY version"
    )
    unreviewed = last.query(
        "SELECT max(version) AS version, arg_max(study_id, version) FROM stored.versions "
        "WHERE version NOT IN (SELECT version FROM stored.lineage WHERE step = 'review')"
    )
    unreviewed_version, study_id = unreviewed.row(0)
    # Its private data may have been erased. The files' hashes must then suffice.
    has_table = study_id is not None and store.step_file(study_id).exists()
    table = ItemTable.model_validate_json(store.load(study_id, "items")) if has_table else items
    histories = {}
    for cycle, today in hashes.items():
        by_version = dict(deliveries.filter(cycle=cycle)["version", "hashes"].rows())
        other = max((version for version in by_version if by_version[version] != today), default=None)
        # Taking a whole file out of the study is a choice, which --remove has confirmed if it is gone.
        if other is not None and set(today) < set(by_version[other]):
            other = None
        predates = by_version.get(unreviewed_version) == today and _scored_alike(cycle, table, items)
        history = CycleHistory(predates_review=predates)
        histories[cycle] = history if other is None else _with_delivery(history, last, other, cycle, items)
    return histories


def released_jurisdictions(last: Results) -> dict[str, list[str]]:
    """Each released cycle's, in the first release that has it."""
    rows = last.query(
        "SELECT DISTINCT cycle, jurisdiction FROM ("
        "FROM stored.lineage SEMI JOIN stored.releases USING (version) WHERE step = 'score' "
        "AND jurisdiction <> ? QUALIFY version = min(version) OVER (PARTITION BY cycle)) ORDER BY ALL",
        ALL,
    )
    return dict(rows.group_by("cycle", maintain_order=True).agg("jurisdiction").rows())


def _with_delivery(
    history: CycleHistory, last: Results, version: int, cycle: str, table: ItemTable
) -> CycleHistory:
    sizes, names = (
        last.query(
            f"SELECT DISTINCT jurisdiction, {columns} WHERE version = ? AND cycle = ? AND is_headline "
            "ORDER BY ALL",
            version,
            cycle,
        )
        for columns in (
            "domain, n_persons FROM (FROM stored.calibrations UNION ALL BY NAME "
            "FROM stored.trend WHERE jurisdiction <> 'all' AND source = 'computed')",
            "item FROM stored.item_statistics",
        )
    )
    sizes = sizes.drop_nulls().filter(pl.col("domain").is_in(table.domains))
    deliveries = {
        str(name): PublishedDelivery(
            n_persons=dict(sizes.filter(jurisdiction=name)["domain", "n_persons"].rows()),
            items=tuple(rows["item"]),
        )
        for (name,), rows in names.group_by("jurisdiction", maintain_order=True)
    }
    return history.model_copy(update={"deliveries": deliveries})


def _scored_alike(cycle: str, then: ItemTable, now: ItemTable) -> bool:
    before, after = then.of_cycle(cycle), now.of_cycle(cycle)
    return all(
        getattr(before[item], name) == getattr(after[item], name)
        for item in before.keys() & after.keys()
        for name in ("column", "max_score", "scores")
    )
