"""A version's integrity, and whether today's code gives its figures again from the warehouse alone."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import polars as pl

from trendlink.flows.audit.differences import Difference, differences
from trendlink.flows.audit.integrity import require_intact
from trendlink.flows.pipeline.derived import DERIVED
from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.plan import Plan, ReadSteps
from trendlink.flows.pipeline.run import Runner, carry_out
from trendlink.flows.pipeline.step import kinds_behind
from trendlink.flows.pipeline.steps import kinds, make_plan
from trendlink.flows.pipeline.tables import figure_tables
from trendlink.flows.warehouse.disclosure import figures_of
from trendlink.flows.warehouse.results import Results, open_results, require_unaltered
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Problem, Problems, Refusal

# Relative, or absolute below 1. Another processor may round otherwise, and a fit may then stop elsewhere.
TOLERANCE = 1e-5


@dataclass(frozen=True)
class MethodChange:
    step: str  # the kind
    then: int | None  # its method's version; None where that release had no such step
    now: int | None

    def __str__(self) -> str:
        if self.then is None or self.now is None:
            return f"{self.step} ({'new' if self.then is None else 'no longer a step'})"
        return f"{self.step} (method {self.then} then, {self.now} now)"


@dataclass(frozen=True)
class Verification:
    """An intact version. Its figures are reproduced unless a method has changed since."""

    version: int
    n_stored: int  # stored steps
    n_computed: int = 0  # steps computed anew
    n_rows: int = 0
    changed_methods: tuple[MethodChange, ...] = ()
    differences: tuple[Difference, ...] = ()  # the largest in each view, analysis, domain and column
    refusal: str | None = None  # why today's methods give no figures for it
    erased_at: datetime | None = None  # when its private data were erased

    @property
    def reproduced(self) -> bool:
        return not self.differences and self.refusal is None and self.erased_at is None

    def __str__(self) -> str:
        intact = f"its {self.n_stored} stored steps and its tables are intact"
        changed = f"Methods that have changed since: {', '.join(map(str, self.changed_methods))}."
        if self.erased_at is not None:
            erased = (
                f"Its private data were erased on {self.erased_at:%Y-%m-%d}, so it cannot be computed anew."
            )
            return f"Version {self.version} is verified as published: {intact}.\n{erased}"
        if self.reproduced:
            same = f"{self.n_computed} steps computed anew give the same {self.n_rows:,} rows"
            verdict = f"Version {self.version} is verified: {intact}, and {same}."
            return f"{verdict}\n{changed}" if self.changed_methods else verdict
        lines = [f"Version {self.version} is verified as published: {intact}.", changed]
        if self.refusal is not None:
            return "\n".join([*lines, "Today's methods give no figures for its data:", self.refusal])
        lines.append("Today's methods give other figures. The largest differences:")
        return "\n".join(lines + [f"  {difference}" for difference in self.differences])


def verify_version(warehouse: Path, version: int | str | None, runner: Runner) -> Verification:
    """Refuse a version that was altered, or whose figures differ while their methods are the same."""
    with open_results(warehouse, version) as results:
        store, lineage = Store.of(warehouse), results.view("lineage")
        n_stored = require_intact(results, store)
        require_unaltered(warehouse)
        if results.erased_at is not None:
            return Verification(results.version, n_stored, erased_at=results.erased_at)
        read_steps = _read_steps(lineage)
        # Under a mark of its own no stored step has the id of a planned one, so all are computed anew.
        inputs = replace(Inputs.restored(results, store), recomputation=secrets.token_hex())
        versions = dict(lineage.filter(~_reads_data())["step", "method_version"].rows())
        changed = _changed_methods(versions, {name for name in versions if name in kinds()})
        with store.overlay() as overlay:
            try:
                plan, computed = carry_out(inputs, overlay, runner, read_steps)
            except Refusal as refusal:
                if not changed:
                    raise
                return Verification(results.version, n_stored, changed_methods=changed, refusal=str(refusal))
            tables = figure_tables(plan)
        planned = {step.kind for step in computed}
        changed = _changed_methods(versions, planned)
        # A view that the version's format lacked has no rows to compare.
        stored = {name: rows for name, rows in figures_of(results).items() if name in tables and len(rows)}
        found = [each for name in stored for each in differences(name, stored[name], tables[name], TOLERANCE)]
        Problems(_unexplained(found, changed, planned, results)).refuse_any()
    n_rows = sum(map(len, stored.values()))
    return Verification(results.version, n_stored, len(computed), n_rows, changed, tuple(found))


def stored_plan(results: Results, store: Store) -> Plan:
    """A version's plan under today's methods. The steps whose methods have changed since are not finished."""
    inputs = replace(
        Inputs.restored(results, store), recomputation=results.view("versions")["recomputation"][0]
    )
    return make_plan(inputs, store, _read_steps(results.view("lineage")))


def _reads_data() -> pl.Expr:
    return pl.col("step").is_in([name for name, kind in kinds().items() if kind.reads_data])


def _read_steps(lineage: pl.DataFrame) -> ReadSteps:
    rows = lineage.filter(_reads_data())["step", "cycle", "step_id"].rows()
    return {(kind, cycle): step_id for kind, cycle, step_id in rows}


def _changed_methods(then: dict[str, int], planned: set[str]) -> tuple[MethodChange, ...]:
    now = {name: kind.version for name, kind in kinds().items() if name in planned}
    changes = (MethodChange(name, then.get(name), now.get(name)) for name in then | now)
    return tuple(change for change in changes if change.then != change.now)


def _unexplained(
    found: list[Difference], changed: tuple[MethodChange, ...], planned: set[str], results: Results
) -> Iterator[Problem]:
    """The first difference in each view that no change of a method accounts for."""
    made_with = results.view("versions")["libraries"][0]
    for view in dict.fromkeys(difference.view for difference in found):
        sources = {view, "estimates"} if view in DERIVED else {view}
        makers = [kind for name, kind in kinds().items() if name in planned and sources & set(kind.tables)]
        if all(kinds_behind(kind).isdisjoint(change.step for change in changed) for kind in makers):
            in_view = [difference for difference in found if difference.view == view]
            yield Problem(
                rule=f'the version is intact, but the step "{makers[-1].kind}" now gives other figures: '
                f"{in_view[0]}",
                fix=f"Its method has not changed, so compare the libraries. Then: {made_with}.",
                others=len(in_view) - 1,
            )
