"""Carries a plan out: compute what is missing, plan again, and so on until nothing is."""

import logging
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from multiprocessing import current_process
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from trendlink.flows.pipeline.gate import require_accepted
from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.plan import Plan, ReadSteps, turn
from trendlink.flows.pipeline.progress import Progress
from trendlink.flows.pipeline.step import Step
from trendlink.flows.pipeline.steps import make_plan, planned_further
from trendlink.flows.pipeline.workers import in_process, perform, process_pool
from trendlink.flows.warehouse.files import TRANSIENT
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Problem, Problems, Refusal, some

logger = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = [1.0, 10.0]  # the waits after a transient I/O error
HEARTBEAT = 10  # seconds between reports of the share done
# Steps side by side share this much memory, by the rough costs below. One step may always run.
MEMORY = 5 * 2**30
MEMORY_PER_FILE_BYTE = 4
MEMORY_PER_CELL = 10
# From this many steps in one turn on, they run in batches, and the rest of the update in processes.
MANY_STEPS = 96
BATCH = 12
Batch = tuple[Step, ...]


@dataclass(frozen=True)
class Work:
    """A step, a batch of steps, or publishing, as a runner sees it."""

    kind: str
    label: str
    ids: tuple[str, ...]
    parents: tuple[str, ...]  # the ids of the work that it builds on; all of it is finished
    call: Callable[[], Any]  # can be pickled


class Submitted(Protocol):
    def add_done_callback(self, fn: Callable[[Any], None], /) -> None: ...

    def result(self) -> Any: ...


class Runner:
    """Runs work in threads of this process. The Prefect flow has a subclass that submits tasks."""

    prefect_run: str | None = None
    shares_memory = True  # not so on a cluster, which queues the work itself

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise Refusal(
                Problem(rule=f"threads cannot be {threads}", fix="Give a whole number of at least 1.")
            )
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.threads = threads or cores or 1

    def submit(self, work: Work) -> Submitted:
        pool = ThreadPoolExecutor(1)
        future = pool.submit(retrying, work.call)
        pool.shutdown(wait=False)
        return future

    def result(self, submitted: Submitted) -> Any:
        """Wait for the work, and return its value or raise its error."""
        return submitted.result()

    def report(self, progress: str) -> None:
        logger.info(progress)


def is_transient(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in TRANSIENT


def retrying(call: Callable[[], T]) -> T:
    """Retry after a transient I/O error, as Prefect does for what runs as a task."""
    for seconds in RETRY_SECONDS:
        try:
            return call()
        except OSError as error:
            if not is_transient(error):
                raise
            logger.info(f"An I/O error ({error.strerror}). Trying again in {seconds:g} s.")
            time.sleep(seconds)
    return call()


def carry_out(
    inputs: Inputs, store: Store, runner: Runner, read_steps: ReadSteps | None = None, gated: bool = False
) -> tuple[Plan, list[Step]]:
    """Return the finished plan, and the steps that were missing. Refused input leaves nothing behind.

    If it is `gated`, a finding that stops it is refused as soon as all input is checked.
    """
    plan = make_plan(inputs, store, read_steps)
    run = _Run(runner, Progress(plan))
    try:
        while steps := plan.next_steps():
            if gated and not steps[0].checks_input:
                require_accepted(plan)
            plan = planned_further(run.take_turn(plan, steps))
        if gated:
            require_accepted(plan)
    except Refusal:
        # An overlay is thrown away whole, once its caller has read what there is.
        if store.base is None and all(step.checks_input for step in run.started.values()):
            for step_id in run.started:
                store.discard(step_id)
        raise
    finally:
        if run.pool:
            run.pool.shutdown()
    return plan, list(run.started.values())


class _Run:
    """Hands one update's steps to the runner."""

    def __init__(self, runner: Runner, progress: Progress) -> None:
        self.runner, self.progress, self.name = runner, progress, secrets.token_hex(8)
        self.started: dict[str, Step] = {}
        self.pool: Executor | None = None
        self.last_progress = time.monotonic()

    def take_turn(self, plan: Plan, steps: list[Step]) -> Plan:
        """Run the steps side by side, and those of their turn that wait for them. Return the latest plan.

        Spare threads work within the steps, and all refusals are reported together.
        """
        runner, now = self.runner, turn(type(steps[0]))
        self.progress.begin(plan, steps)
        waiting, running, finished = self._batches(steps), dict[Batch, Submitted](), SimpleQueue[Batch]()
        at_once, threads, memory = len(plan.steps), 1, _memory_of(plan, runner)
        if runner.shares_memory:
            at_once = min(len(waiting), runner.threads, max(MEMORY // min(map(memory, waiting)), 1))
            threads = runner.threads // at_once
            # A daemon, such as the worker of a caller's own pool, may start no processes.
            may_start = self.pool is None and runner.threads > 1 and not current_process().daemon
            if may_start and len(steps) >= MANY_STEPS:
                self.pool = process_pool(runner.threads)
        refusals: dict[Step, Refusal] = {}
        try:
            while waiting or running:
                while len(running) < at_once and (batch := _first_that_fits(waiting, running, memory)):
                    waiting.remove(batch)
                    running[batch] = runner.submit(self._work(batch, plan.store, threads))
                    running[batch].add_done_callback(partial(_put, finished, batch))
                try:
                    batch = finished.get(timeout=HEARTBEAT)
                    seconds = runner.result(running.pop(batch))
                except Empty:
                    runner.report(f"{self.progress}; still running: {some(map(_label, running))}")
                    continue
                except Refusal as refusal:
                    refusals[batch[0]] = refusal
                    continue
                self.progress.finish(batch)
                runner.report(f"{_label(batch)}: {seconds:.1f} s")
                if time.monotonic() - self.last_progress > HEARTBEAT:
                    self.last_progress = time.monotonic()
                    runner.report(str(self.progress))
                if not (waiting or refusals) and any(not s.id and turn(type(s)) == now for s in plan.steps):
                    plan = planned_further(plan)
                    ready = (step for step in plan.next_steps() if turn(type(step)) == now)
                    waiting = self._batches([step for step in ready if step.id not in self.started])
        finally:
            # The caller releases the warehouse's lock next, so no step may still be writing.
            for _ in running:
                finished.get()
        refused = (refusals[step] for step in self.started.values() if step in refusals)
        Problems(problem for refusal in refused for problem in refusal.problems).refuse_any()
        return plan

    def _batches(self, steps: list[Step]) -> list[Batch]:
        """Each step by itself or, if they are many, with others of its kind, cycle and jurisdiction."""
        self.started |= {str(step.id): step for step in steps}
        if len(steps) < MANY_STEPS:
            return [(step,) for step in steps]
        steps = sorted(steps, key=lambda step: (step.kind, step.key.cycle or "", step.key.jurisdiction or ""))
        alike = (tuple(same) for _, same in groupby(steps, lambda step: (step.kind, step.key.cycle)))
        return [same[start : start + BATCH] for same in alike for start in range(0, len(same), BATCH)]

    def _work(self, batch: Batch, store: Store, threads: int) -> Work:
        call: Callable[[], float] = partial(
            perform, batch, store, threads, self.runner.prefect_run, self.name
        )
        if self.pool:
            call = partial(in_process, self.pool, call)
        parents = tuple(dict.fromkeys(parent for step in batch for parent in step.parents))
        return Work(batch[0].kind, _label(batch), tuple(str(step.id) for step in batch), parents, call)


def _put(finished: SimpleQueue[Batch], batch: Batch, future: Any) -> None:
    finished.put(batch)


def _label(batch: Batch) -> str:
    return batch[0].label if len(batch) == 1 else f"{batch[0].label} and {len(batch) - 1} more"


def _memory_of(plan: Plan, runner: Runner) -> Callable[[Batch], int]:
    """Roughly the bytes that a batch takes of this machine's memory."""
    of_sample = MEMORY_PER_CELL * max(step.facts.get("n_cells", 1) for step in plan.steps)

    def memory(batch: Batch) -> int:
        of_files = MEMORY_PER_FILE_BYTE * sum(plan.inputs.files[name].n_bytes for name in batch[0].files)
        return max(of_files, of_sample, 1) if runner.shares_memory else 0

    return memory


def _first_that_fits(
    waiting: Iterable[Batch], running: Collection[Batch], memory: Callable[[Batch], int]
) -> Batch:
    """Empty if none does."""
    free = MEMORY - sum(map(memory, running))
    return next((batch for batch in waiting if not running or memory(batch) <= free), ())
