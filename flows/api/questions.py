"""`analyze`: a question to one version of a warehouse."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl
from threadpoolctl import threadpool_limits

from irt_core._base.errors import IrtError
from irt_core.options.scale import LinkKind
from irt_core.reporting.analysis import Answer
from trendlink.flows.pipeline.answering import answer_question
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.questions import PlannedQuestion, plan_question, question_averages
from trendlink.flows.pipeline.reproduce import stored_plan
from trendlink.flows.pipeline.run import Runner, carry_out
from trendlink.flows.pipeline.step import Job
from trendlink.flows.pipeline.steps.read import Read
from trendlink.flows.warehouse.files import sha256_of
from trendlink.flows.warehouse.results import Results, select_rows
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.published import ALL

RECOMPUTED = (
    "This version was made by earlier methods. Its stored data were analysed again by today's, so the answer "
    "can differ from its views."
)
CARRIED = (
    "The views carry {} from a release. This answer rests on today's plausible values, with the released "
    "mean and SD, so it can differ from the released figures."
)


def analyze_version(
    results: Results,
    store: Store,
    study_folder: Path,
    question: str,
    by: Sequence[str] | Mapping[str, str],
    analysis: str | None,
    jurisdiction: str | None,
    threads: int | None,
    options: Mapping[str, Any],
) -> Answer:
    results.require_private_data()
    by = [by] if isinstance(by, str) else by
    groupings = dict(by) if isinstance(by, Mapping) else {text: text for text in by}
    if not all(isinstance(text, str) for text in (question, *groupings.values())):
        fix = 'Ask as in analyze("math", by=["sex"]).'
        raise Refusal(Problem(rule="a question and its groupings are text", fix=fix))
    if fixed := sorted({"min_persons", "min_schools"} & set(options)):
        rule = f"a question cannot set {fixed[0]}, which is the study's"
        raise Refusal(Problem(rule=rule, fix="Remove it, or change it under [population]."))
    analysis = select_rows(results.view("analyses"), analysis=analysis)["analysis"][0]
    select_rows(results.view("trend"), analysis=analysis, jurisdiction=jurisdiction)
    runner, plan, notes = Runner(threads), stored_plan(results, store), []
    if len(carried := results.view("trend").filter(analysis=analysis, source=LinkKind.CARRIED.value)):
        notes.append(CARRIED.format(some(carried["cycle"].unique(maintain_order=True))))
    with ExitStack() as stack:
        if not plan.is_done:
            plan, _ = carry_out(plan.inputs, stack.enter_context(store.overlay()), runner, plan.read_steps)
            notes.append(RECOMPUTED)
        planned = plan_question(plan, analysis, question, groupings, options)
        averages = question_averages(plan, analysis, planned[0].asked)
        if jurisdiction is not None:
            averages = {name: each for name, each in averages.items() if name == jurisdiction}
            names = averages[jurisdiction].average.members if averages else (jurisdiction,)
            planned = tuple(each for each in planned if (each.jurisdiction or ALL) in names)
        words = _words(" ".join([question, *groupings.values()])) | {question, *groupings.values()}
        from_files = cache(partial(_from_files, plan, study_folder))

        def further(each: PlannedQuestion, cycle: str, stored: Collection[str]) -> Mapping[str, pl.Series]:
            return from_files(cycle, frozenset(words.difference(stored, each.scales))).get(
                each.jurisdiction, {}
            )

        try:
            with threadpool_limits(1, "blas"):
                answer = answer_question(planned, averages, Job(plan.store, runner.threads), further)
        except IrtError as error:
            raise Refusal(Problem(rule="the question has no answer", fix=str(error))) from None
    return replace(answer, notes=(*notes, *answer.notes))


def _words(text: str) -> set[str]:
    """All that could be a column's name."""
    return {quoted or plain for quoted, plain in re.findall(r"""`([^`]*)`|'[^']*'|"[^"]*"|([\w.]+)""", text)}


def _from_files(
    plan: Plan, folder: Path, cycle: str, names: frozenset[str]
) -> dict[str | None, dict[str, pl.Series]]:
    """By jurisdiction: the named columns that the study does not store, from the version's files."""
    (read,) = plan.of(Read, cycle=cycle)
    wanted = sorted(names & set(read.facts.get("unread", ())))
    if not wanted:
        return {}
    from trendlink.flows.ingest.background import read_background
    from trendlink.flows.ingest.stored import read_stored

    layout = read.layout.model_copy(update={"folder": folder, "background": tuple(wanted)})
    for name, path in layout.paths.items():
        if not path.is_file() or sha256_of(path) != plan.inputs.files[name].hash:
            rule = f'"{wanted[0]}" is not stored, and this file is gone or is no longer that of the version'
            fix = "Put the file back, or add the column to `background` and update."
            raise Refusal(Problem(file=name, rule=rule, fix=fix))
    stored = read_stored(plan.store.cycle_file(str(read.id)), items=())
    columns = read_background(layout, stored).columns
    return {name: columns[rows].to_dict() for name, rows in stored.jurisdictions.items()}
