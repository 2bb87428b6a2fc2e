"""Carries a plan out: compute what is missing, plan again, and so on until nothing is."""

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass

from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.plan import CHECKING, Plan, Step, make_plan
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Problems, Refusal

HEARTBEAT = 10  # seconds of silence before the running steps are named
# Steps side by side share this much memory, by the rough costs below. One step may always run.
MEMORY = 3 * 2**30
MEMORY_PER_FILE_BYTE = 5
MEMORY_PER_CELL = 6


def perform_here(step: Step, store: Store, threads: int, prefect_run: str | None = None) -> None:
    # Imported late: an update with nothing new needs neither numba nor scipy.
    from trendlink.flows.pipeline.steps import perform

    perform(step, store, threads, prefect_run)


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Runner:
    """How steps are run, and where that is told."""

    say: Callable[[str], None] = lambda text: None
    threads: int | None = None  # None: one for each core
    perform: Callable[[Step, Store, int], None] = perform_here
    prefect_run: str | None = None
    shares_memory: bool = True  # not so on a cluster


def carry_out(
    inputs: Inputs, store: Store, runner: Runner, read: Mapping[str, str] | None = None
) -> tuple[Plan, list[Step]]:
    """The finished plan, and the steps that were missing. Input that is refused leaves nothing behind."""
    computed: list[Step] = []
    try:
        while steps := (plan := make_plan(inputs, store, read)).next_steps():
            if steps[0].kind not in CHECKING:
                _require_items(plan)
            computed += steps
            _side_by_side(steps, store, runner, _memory(plan))
        _require_items(plan)
    except Refusal:
        if all(step.kind in CHECKING for step in computed):
            for step in computed:
                store.discard(str(step.id))
        raise
    return plan, computed


def _require_items(plan: Plan) -> None:
    found = [step.facts["items"] for step in plan.steps if step.kind == "read"]
    everywhere = {item for items in found for item in items}
    if any(row.cycle is None and row.item not in everywhere for row in plan.inputs.items.rows):
        from trendlink.flows.ingest.scoring import require_items_found

        require_items_found(plan.inputs.items, found)


def _memory(plan: Plan) -> int:
    """Roughly what the largest step needs."""
    sizes = [sum(plan.inputs.files[name].n_bytes for name in step.files) for step in plan.steps]
    cells = [step.facts.get("n_cells", 0) for step in plan.steps]
    return int(max(MEMORY_PER_FILE_BYTE * max(sizes), MEMORY_PER_CELL * max(cells), 1))


def _side_by_side(steps: list[Step], store: Store, runner: Runner, memory: int) -> None:
    """Threads beyond one a step work within the steps. All refusals are reported together."""
    threads = runner.threads or available_threads()
    at_once = min(threads, len(steps), max(MEMORY // memory, 1) if runner.shares_memory else threads)

    def timed(step: Step) -> None:
        start = time.monotonic()
        runner.perform(step, store, threads // at_once if runner.shares_memory else 1)
        runner.say(f"{step.label}: {time.monotonic() - start:.1f} s")

    problems, pool = Problems(), ThreadPoolExecutor(at_once)
    try:
        futures: dict[Future[None], Step] = {
            pool.submit(copy_context().run, timed, step): step for step in steps
        }
        waiting = set(futures)
        while waiting:
            finished, waiting = wait(waiting, HEARTBEAT, FIRST_COMPLETED)
            if not finished:
                running = ", ".join(step.label for future, step in futures.items() if future.running())
                runner.say(f"still running: {running}")
            for future in finished:
                if not isinstance(future.exception(), Refusal):
                    future.result()
    finally:
        pool.shutdown(cancel_futures=True)
    for future in futures:
        with problems.gathering():
            future.result()
    problems.refuse_any()
