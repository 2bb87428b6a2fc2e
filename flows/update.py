"""An update: plan, compute the missing steps, and publish a version whole or not at all."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from trendlink.flows.audit.causes import causes, summary
from trendlink.flows.audit.releases import require_releases_kept
from trendlink.flows.pipeline.code import stamp
from trendlink.flows.pipeline.inputs import gather, remember_hashes
from trendlink.flows.pipeline.plan import Plan, Step, make_plan
from trendlink.flows.pipeline.provenance import as_columns, provenance_tables
from trendlink.flows.pipeline.run import Runner, carry_out
from trendlink.flows.pipeline.tables import figure_tables
from trendlink.flows.warehouse.results import Results, append, newest, publishing
from trendlink.flows.warehouse.store import Store, writing
from trendlink.schemas.problems import Problem, Refusal, some


@dataclass(frozen=True)
class Outcome:
    version: int
    summary: str | None  # None if there was nothing new
    computed: tuple[str, ...] = ()  # the labels of the steps that were missing
    notes: tuple[str, ...] = ()  # on the files that were read; for the terminal, since they can quote them

    def __str__(self) -> str:
        if self.summary is None:
            return f"Nothing new: version {self.version} is current."
        return f"Published version {self.version}. {self.summary}"


def update(
    study: Path,
    warehouse: Path,
    runner: Runner,
    revise: str | None = None,
    remove: Collection[str] = (),
    settle: float | None = None,
) -> Outcome:
    """`revise` is the reason for moving released figures, and `remove` names cycles or files that may go."""
    try:
        with writing(warehouse, runner.say) as store:
            with newest(warehouse) as last:
                inputs = gather(study, store, last, remove, settle)
                number, fingerprint = _identity(last)
            plan, computed = carry_out(inputs, store, runner)
            changed = None
            if _fingerprint(plan, store) != fingerprint:
                number += 1
                changed = _publish(plan, store, number, len(computed), revise, runner.prefect_run)
            remember_hashes(store, inputs)
    except OSError as error:
        rule = f"the update stopped: {error.strerror or error}"
        fix = "Mend the cause, such as a full disk, and update again. Versions and finished steps are kept."
        raise Refusal(Problem(file=str(error.filename or warehouse), rule=rule, fix=fix)) from None
    return Outcome(number, changed, tuple(step.label for step in computed), _notes(plan, computed))


def survey(study: Path, warehouse: Path, remove: Collection[str] = ()) -> tuple[Plan, int, bool]:
    """The plan, the newest version's number (or 0), and whether that is current. It writes nothing."""
    with newest(warehouse) as last:
        store = Store.of(warehouse)
        plan = make_plan(gather(study, store, last, remove), store)
        number, fingerprint = _identity(last)
    return plan, number, plan.is_done and _fingerprint(plan, store) == fingerprint


def preview(study: Path, warehouse: Path) -> str:
    """What an update would do, in words."""
    plan, number, is_current = survey(study, warehouse)
    return str(Outcome(number, None)) if is_current else f"Plan for version {number + 1}:\n{plan}"


def _identity(last: Results | None) -> tuple[int, str | None]:
    return (last.version, last.view("versions")["fingerprint"][0]) if last else (0, None)


def _fingerprint(plan: Plan, store: Store) -> str:
    steps = [[step.analysis, step.domain, step.cycle, step.id] for step in plan.steps]
    return store.keyed([plan.inputs.study.name, steps])[:32]


def _notes(plan: Plan, computed: list[Step]) -> tuple[str, ...]:
    fresh = {step.id for step in computed}
    return tuple(note for step in plan.steps if step.id in fresh for note in step.facts.get("notes", ()))


def _publish(
    plan: Plan, store: Store, number: int, n_computed: int, revise: str | None, prefect_run: str | None
) -> str:
    study, made = plan.inputs.study, stamp(prefect_run)
    tables = figure_tables(plan, store) | provenance_tables(plan, store)
    fingerprint = _fingerprint(plan, store)
    study_id = store.keyed([fingerprint, number, made])[:32]
    version = as_columns(made) | {
        "version": number,
        "study": study.name,
        "summary": f"First version, of {some(cycle.name for cycle in study.cycles)}.",
        "revision_reason": revise,
        "n_steps": len({step.id for step in plan.steps}),
        "n_computed": n_computed,
        "fingerprint": fingerprint,
        "study_id": study_id,
    }
    version["created_at"] = version.pop("computed_at")
    with store.scratch() as scratch, publishing(store.private.parent, scratch) as draft:
        append(draft, {name: table.with_columns(version=number) for name, table in tables.items()})
        append(draft, {"versions": pl.DataFrame([version])})
        new = Results(draft, number)
        if revise is None:
            require_releases_kept(new)
        if number > 1:
            version["summary"] = summary(causes(new.at(number - 1), new))
            statement = "UPDATE stored.versions SET summary = ? WHERE version = ?"
            draft.execute(statement, [version["summary"], number]).fetchall()
        store.save(study_id, plan.inputs.parts(), {}, made)
    return str(version["summary"])
