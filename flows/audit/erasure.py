"""Deletes the private data of old versions, which keep their figures and their integrity."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from trendlink.flows.audit.integrity import erasure_id, require_intact, table_digests
from trendlink.flows.warehouse.files import now
from trendlink.flows.warehouse.results import Results, append, open_results, publishing
from trendlink.flows.warehouse.store import OVERLAY, Store, writing
from trendlink.schemas.problems import Problem, Refusal, some


@dataclass(frozen=True)
class Erasure:
    versions: tuple[int, ...]
    n_files: int  # deleted
    kept: tuple[int, ...]  # the versions that still have their private data

    def __str__(self) -> str:
        of_versions = f"only version {some(map(str, self.versions), 30)} or " if self.versions else ""
        return (
            f"Deleted {self.n_files:,} private files that {of_versions}no version used. "
            f"Versions that still have their private data: {some(map(str, self.kept), 30)}."
        )


def erase_versions(warehouse: Path, versions: Collection[int | str], reason: str) -> Erasure:
    """Delete every stored step that no other version uses, including those of refused updates."""
    if not reason.strip():
        raise Refusal(Problem(rule="an erasure needs its reason", fix="Say why, without naming a person."))
    with open_results(warehouse):
        pass  # It refuses a warehouse without a version before anything is created.
    with writing(warehouse) as store:
        with open_results(warehouse) as newest:
            named = sorted({newest.at(version).version for version in versions})
            if newest.version in named:
                rule = f"version {newest.version} is the newest, and the next update builds on its data"
                fix = "Take the data out of the study's files, update, and then erase this version."
                raise Refusal(Problem(rule=rule, fix=fix))
            before = set(newest.view("erasures")["version"].drop_nulls())
            kept = [number for number in range(1, newest.version + 1) if number not in {*before, *named}]
            fresh = [number for number in named if number not in before]
            _require_deliveries_unused(newest, kept)
            for number in fresh:
                _seal_tables(newest.at(number), store)
            needless = _needless_files(newest, store, kept)
        # Recorded first: a version without its files and without this record would look tampered with.
        if fresh or needless:
            rows = pl.Series("version", fresh if fresh else [None], pl.Int64).to_frame()
            record = rows.with_columns(erased_at=now(), reason=pl.lit(reason.strip()), n_files=len(needless))
            with store.scratch() as scratch, publishing(warehouse, scratch) as draft:
                append(draft, {"erasures": record})
        for path in needless:
            path.unlink()
        # What a killed `check` or `verify` has left.
        for folder in store.private.glob(f"{OVERLAY}*"):
            shutil.rmtree(folder)
    return Erasure(tuple(named), len(needless), tuple(kept))


def _require_deliveries_unused(newest: Results, kept: list[int]) -> None:
    """A calibration may keep a delivery that only erased versions have published, with all its persons."""
    keeping = newest.query(
        "WITH kept AS (FROM stored.lineage WHERE version IN ?) "
        "SELECT version, cycle, jurisdiction FROM kept WHERE step = 'superseded' "
        "AND NOT list_has_all((SELECT list(DISTINCT step_id) FROM kept), input_ids) ORDER BY 1 DESC, 2, 3",
        kept,
    )
    if len(keeping):
        version, cycle, name = keeping.row(0)
        rule = (
            f'the calibration of "{cycle}" in version {version} still rests on an earlier delivery of {name}'
        )
        fix = (
            "Update with --recompute, which calibrates today's files and may need --revise. Then erase "
            f"version {version} too."
        )
        raise Refusal(Problem(rule=rule, fix=fix))


def _seal_tables(results: Results, store: Store) -> None:
    """Keep a sealed hash of the version's tables, which is all that its integrity will rest on."""
    require_intact(results, store)
    store.save(erasure_id(results, store), {}, {"tables": table_digests(results)}, {})


def _needless_files(newest: Results, store: Store, kept: list[int]) -> list[Path]:
    lineage = newest.query("SELECT step_id, input_ids FROM stored.lineage WHERE version IN ?", kept)
    needed = {*lineage["step_id"], *lineage["input_ids"].explode().drop_nulls()}
    for number in range(1, newest.version + 1):
        # A stored study holds the settings and the item table, and no person.
        needed.add(newest.at(number).view("versions")["study_id"][0])
        if number not in kept:
            needed.add(erasure_id(newest.at(number), store))
    return [path for path in store.files() if path.stem not in needed]
