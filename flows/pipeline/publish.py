"""An update: plan, compute the missing steps, and publish a version whole or not at all."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from trendlink.flows.audit.causes import causes, summary
from trendlink.flows.audit.integrity import table_digests
from trendlink.flows.audit.releases import require_releases_kept
from trendlink.flows.pipeline.carried import with_carried
from trendlink.flows.pipeline.environment import environment, stamp
from trendlink.flows.pipeline.gate import lesser_lines, reviewed_findings
from trendlink.flows.pipeline.inputs import gather, remember_hashes
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.provenance import as_columns, provenance_tables
from trendlink.flows.pipeline.run import Runner, Work, carry_out, retrying
from trendlink.flows.pipeline.steps import make_plan
from trendlink.flows.pipeline.tables import figure_tables
from trendlink.flows.warehouse.results import Results, append, newest, open_results, publishing
from trendlink.flows.warehouse.store import Store, writing
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.study import load_study

PUBLISH = "publish"  # as a kind of work, beside the kinds of step


@dataclass(frozen=True, eq=False)
class UpdateResult:
    version: int
    trend: pl.DataFrame  # that version's view `trend`
    findings: pl.DataFrame  # and its view `findings`
    summary: str | None = None  # what has changed; None if there was nothing new
    computed: tuple[str, ...] = ()  # the labels of the steps that were missing
    # A new version's findings, and notes on the files that were read. They can give a key away.
    remarks: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.summary is None:
            return f"Nothing new: version {self.version} is current."
        return f"Published version {self.version}. {self.summary}"


def run_update(
    study: Path,
    warehouse: Path,
    runner: Runner,
    *,
    revise: str | None = None,
    remove: Collection[str] = (),
    recompute: bool = False,
    settle: float | None = None,
) -> UpdateResult:
    """The arguments are those of `trendlink.flows.update`. Each file must have rested `settle` seconds."""
    if revise is not None and not revise.strip():
        raise Refusal(Problem(rule="a revision needs its reason", fix="Say why released figures may move."))
    remove = [remove] if isinstance(remove, str) else remove
    load_study(study)  # before a warehouse is made beside what is no study
    try:
        with writing(warehouse) as store:
            with newest(warehouse) as last:
                inputs = retrying(partial(gather, study, store, last, remove, settle, runner.threads))
                if not recompute:
                    inputs = with_carried(inputs, last, store)
                number, fingerprint = _identity(last)
            if recompute:
                # The same mark until it is published, so that an interrupted recomputation resumes.
                inputs = replace(inputs, recomputation=store.keyed([number, environment()])[:16])
            plan, computed = carry_out(inputs, store, runner, gated=True)
            changes = None
            if plan.fingerprint != fingerprint:
                number += 1
                call = partial(publish, plan, number, len(computed), revise, runner.prefect_run)
                steps = tuple(dict.fromkeys(str(step.id) for step in computed))
                work = Work(PUBLISH, f"publish version {number}", (plan.fingerprint,), steps, call)
                changes = runner.result(runner.submit(work))
            remember_hashes(store, inputs)
    except OSError as error:
        rule = f"the update stopped: {error.strerror or error}"
        fix = "Remove the cause, such as a full disk, and update again. Versions and finished steps are kept."
        raise Refusal(Problem(file=str(error.filename or warehouse), rule=rule, fix=fix)) from None
    except MemoryError:
        fix = "Update again with fewer threads (--threads 1), or with more memory. Finished steps are kept."
        raise Refusal(Problem(rule="the update ran out of memory", fix=fix)) from None
    fresh = {step.id for step in computed}
    notes = (
        f"Note: {note}" for step in plan.steps if step.id in fresh for note in step.facts.get("notes", ())
    )
    remarks = (*(lesser_lines(reviewed_findings(plan)) if changes else ()), *notes)
    labels = tuple(step.label for step in computed)
    return replace(result_of(warehouse, number), summary=changes, computed=labels, remarks=remarks)


def result_of(warehouse: Path, version: int) -> UpdateResult:
    """The result of an update that finds this version current."""
    with open_results(warehouse) as results:
        view = results.at(version).view
        return UpdateResult(version, view("trend"), view("findings"))


def next_plan(study: Path, warehouse: Path, remove: Collection[str] = ()) -> tuple[Plan, int, bool]:
    """Return the plan, the newest version's number or 0, and whether that is current. Nothing is written."""
    with newest(warehouse) as last:
        store = Store.of(warehouse)
        inputs = retrying(partial(gather, study, store, last, remove))
        plan = make_plan(with_carried(inputs, last, store), store)
        number, fingerprint = _identity(last)
    return plan, number, plan.is_done and plan.fingerprint == fingerprint


def publish(plan: Plan, number: int, n_computed: int, revise: str | None, prefect_run: str | None) -> str:
    """Add a finished plan's tables as this version, and say what has changed. The caller holds the lock."""
    study, store, made = plan.inputs.study, plan.store, stamp(prefect_run)
    study_id = store.keyed([plan.fingerprint, number, made])[:32]
    version = as_columns(made) | {
        "study": study.name,
        "revision_reason": revise,
        "n_steps": len({step.id for step in plan.steps}),
        "n_computed": n_computed,
        "fingerprint": plan.fingerprint,
        "study_id": study_id,
        "recomputation": plan.inputs.recomputation,
    }
    tables = figure_tables(plan) | provenance_tables(plan)
    tables["versions"] = pl.DataFrame([version]).rename({"computed_at": "created_at"})
    with store.scratch() as scratch, publishing(store.private.parent, scratch) as draft:
        if number == 1:
            changes = f"First version, of {some(study.cycle_names)}."
        else:
            changes = summary(causes(Results(draft, number - 1).view, tables.__getitem__))
        tables["versions"] = tables["versions"].with_columns(summary=pl.lit(changes))
        append(draft, {name: table.with_columns(version=number) for name, table in tables.items()})
        new = Results(draft, number)
        if revise is None:
            require_releases_kept(new)
        store.save(study_id, plan.inputs.parts(), {"tables": table_digests(new)}, made)
    return changes


def _identity(last: Results | None) -> tuple[int, str | None]:
    return (last.version, last.view("versions")["fingerprint"][0]) if last else (0, None)
