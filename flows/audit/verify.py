"""Computes a version again from the warehouse alone, and compares."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.plan import label_of
from trendlink.flows.pipeline.run import Runner, carry_out
from trendlink.flows.pipeline.tables import MADE_BY, figure_tables
from trendlink.flows.warehouse.results import Results, open_results
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Problem, Problems, Refusal
from trendlink.schemas.results import FIGURES

# Relative, or absolute below 1. Another processor may round otherwise, and a fit may then stop elsewhere.
TOLERANCE = 1e-5
NO_FIGURES = ("version", "iterations", "max_gradient", "n_nodes")


def verify(warehouse: Path, version: str | None, runner: Runner) -> str:
    """Say what was verified, or refuse with each step whose file was altered or whose figures differ."""
    with open_results(warehouse, version) as results, TemporaryDirectory() as folder:
        store, lineage, about = Store.of(warehouse), results.view("lineage"), results.view("versions")
        stored = {"the stored study": about["study_id"][0]}
        for row in lineage.unique("step_id", keep="first", maintain_order=True).rows(named=True):
            stored[f'the step "{_label(row["step"], row)}"'] = row["step_id"]
        Problems(_altered(store, stored)).refuse_any()

        # Only the cycles' raw codes are taken over. Everything else is computed anew.
        fresh = replace(store, private=Path(folder) / "private")
        fresh.make_folders()
        read = dict(lineage.filter(step="read").select("cycle", "step_id").rows())
        for step_id in set(read.values()):
            shutil.copyfile(store.step_file(step_id), fresh.step_file(step_id))
            fresh.cycle_file(step_id).symlink_to(store.cycle_file(step_id))
        plan, computed = carry_out(Inputs.restored(store, about["study_id"][0]), fresh, runner, read)
        tables = figure_tables(plan, fresh)
        Problems(
            problem for view, table in tables.items() for problem in _differing(results, view, table)
        ).refuse_any()
    n_rows = sum(map(len, tables.values()))
    return (
        f"Version {results.version} is verified: its {len(stored)} stored steps are intact, and "
        f"{len(computed)} steps computed anew give the same {n_rows:,} rows."
    )


def _label(kind: str, row: dict) -> str:
    domain = row["domain"] if kind not in ("scan", "read") else None
    analysis = row["analysis"] if kind not in ("scan", "read", "score") else None
    return label_of(kind, analysis, domain, row.get("cycle"))


def _altered(store: Store, stored: dict[str, str]) -> Iterator[Problem]:
    for name, step_id in stored.items():
        try:
            store.check(step_id)
        except Refusal as refusal:
            yield from (replace(problem, rule=f"{problem.rule}, for {name}") for problem in refusal.problems)


def _differing(results: Results, view: str, again: pl.DataFrame) -> Iterator[Problem]:
    """The first difference in each analysis and domain."""
    keys = [key for key in FIGURES[view].unique or () if key != "version"]
    stored = results.view(view)
    columns = [
        name for name, kind in stored.schema.items() if kind != pl.String and name not in (*keys, *NO_FIGURES)
    ]
    again = again.select(*keys, *columns).cast({name: stored.schema[name] for name in (*keys, *columns)})
    both = stored.join(
        again, keys, "full", suffix=" again", nulls_equal=True, coalesce=True, maintain_order="left"
    )
    first = pl.coalesce(pl.when(_differs(name, stored.schema[name])).then(pl.lit(name)) for name in columns)
    faulty = both.with_columns(column=first).drop_nulls("column")
    for _, rows in faulty.group_by("analysis", "domain", maintain_order=True):
        row = rows.row(0, named=True)
        kind, column = MADE_BY[view], row["column"]
        step = _label(kind, row if kind == "score" else row | {"cycle": None})
        place = ", ".join(str(row[key]) for key in keys[2:] if row[key] is not None)
        yield Problem(
            rule=f'the step "{step}" gives other figures than the view {view} holds: {column} of {place} is '
            f"{row[column]} there, and {row[f'{column} again']} when computed anew",
            fix="Either trends.duckdb was altered, or the release that made it computed otherwise.",
            others=len(rows) - 1,
        )


def _differs(name: str, kind: pl.DataType) -> pl.Expr:
    old, new = pl.col(name), pl.col(f"{name} again")
    if isinstance(kind, pl.List):
        alike = old.list.len() == new.list.len()
        largest = (
            (pl.when(alike).then(old) - pl.when(alike).then(new)).list.eval(pl.element().abs()).list.max()
        )
        size = old.list.eval(pl.element().abs()).list.max().clip(1)
        return (largest > TOLERANCE * size).fill_null(False) | old.list.len().ne_missing(new.list.len())
    if kind == pl.Float64:
        # Degrees of freedom can be vast or infinite, and matter only by their inverse.
        old, new = (1 / old, 1 / new) if name == "degrees_of_freedom" else (old, new)
        return old.ne_missing(new) & ~((old - new).abs() <= TOLERANCE * old.abs().clip(1)).fill_null(False)
    return old.ne_missing(new)
