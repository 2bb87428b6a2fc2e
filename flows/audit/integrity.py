"""Whether a version's stored steps and published tables are as they were written. It needs no numerics."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from hashlib import sha256

import polars as pl

from trendlink.flows.audit.format2 import altered_figures
from trendlink.flows.warehouse.manifest import RESULTS
from trendlink.flows.warehouse.results import Results
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Problem, Problems, Refusal, some
from trendlink.schemas.results import TABLES

Digests = Mapping[str, Mapping[str, str]]  # by table and column


def table_digests(results: Results) -> Digests:
    """A hash of each column of a version's tables, so that a later format may add columns."""
    tables = {name: results.view(name) for name, table in TABLES.items() if not table.cumulative}
    return {name: {column.name: _digest(column) for column in rows} for name, rows in tables.items()}


def erasure_id(results: Results, store: Store) -> str:
    """The name in private/steps of the digests that an erased version keeps."""
    return store.keyed(["erasure", results.view("versions")["study_id"][0]])[:32]


def require_intact(results: Results, store: Store) -> int:
    """Refuse with each file and table that was altered. Return the number of the version's stored steps."""
    sealed_id, lineage = results.view("versions")["study_id"][0], results.view("lineage")
    names = {sealed_id: "the stored study"}
    if results.erased_at is not None:
        sealed_id = erasure_id(results, store)
        names[sealed_id] = "the record of the erasure"
        lineage = lineage.filter(pl.col("step_id").is_in([path.name for path in store.files()]))
    for step_id, kind, cycle in lineage["step_id", "step", "cycle"].rows():
        names.setdefault(step_id, f'the step "{kind} {cycle}"' if cycle else f'the step "{kind}"')
    Problems(_altered_files(store, names)).refuse_any()
    # The digests stand in a stored file, whose seal is keyed.
    published = store.check(sealed_id).facts.get("tables")
    faults = altered_figures(results, store) if published is None else _altered_tables(results, published)
    fix = "Restore it from a backup."
    rule = f"version {results.version} is not as it was published"
    Problems(Problem(file=RESULTS, rule=f"{rule}: {fault}", fix=fix) for fault in faults).refuse_any()
    return len(names)


def _altered_files(store: Store, names: Mapping[str, str]) -> Iterator[Problem]:
    for step_id, name in names.items():
        try:
            store.check(step_id)
        except Refusal as refusal:
            yield from (replace(problem, rule=f"{problem.rule}, for {name}") for problem in refusal.problems)


def _altered_tables(results: Results, published: Digests) -> Iterator[str]:
    current = table_digests(results)
    for name, digests in published.items():
        altered = [column for column, digest in digests.items() if current[name][column] != digest]
        if "version" in altered:
            yield f"rows of the view {name} were added or deleted"
        elif altered:
            yield f"the view {name} was altered in {some(altered)}"


def _digest(column: pl.Series) -> str:
    """It rests on the values alone, and not on how some library writes them."""
    content = sha256(column.is_null().to_numpy().tobytes())
    if column.dtype == pl.String:
        content.update(column.str.len_bytes().fill_null(0).to_numpy().astype("<u4").tobytes())
        content.update(column.str.join("").item().encode())
    elif column.dtype in (pl.Float64, pl.Int64, pl.Boolean):
        numbers = column.cast(pl.Int64) if column.dtype == pl.Boolean else column
        values = numbers.fill_null(0).to_numpy()
        content.update(values.astype(values.dtype.newbyteorder("<")).tobytes())
    else:
        content.update(json.dumps(column.to_list(), default=str).encode())
    return content.hexdigest()[:32]
