"""Carries a plan out: compute what is missing, plan again, and so on until nothing is."""

import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from irt_core._base.errors import IrtError
from trendlink.flows.pipeline.environment import stamp
from trendlink.flows.pipeline.gate import require_accepted
from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.plan import Plan, ReadSteps
from trendlink.flows.pipeline.step import Job, Step
from trendlink.flows.pipeline.steps import make_plan
from trendlink.flows.warehouse.files import TRANSIENT, disk_faults
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Problem, Problems, Refusal, some

logger = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = [1.0, 10.0]  # the waits after a transient I/O error
HEARTBEAT = 10  # seconds of silence before the running steps are named
# Steps side by side share this much memory, by the rough costs below. One step may always run.
MEMORY = 3 * 2**30
MEMORY_PER_FILE_BYTE = 5
MEMORY_PER_CELL = 6


@dataclass(frozen=True)
class Work:
    """A step, or publishing, as a runner sees it."""

    kind: str
    label: str
    id: str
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
    computed: list[Step] = []
    try:
        while steps := (plan := make_plan(inputs, store, read_steps)).next_steps():
            if gated and not steps[0].checks_input:
                require_accepted(plan)
            computed += steps
            _side_by_side(steps, plan, runner)
        if gated:
            require_accepted(plan)
    except Refusal:
        # An overlay is thrown away whole, once its caller has read what there is.
        if store.base is None and all(step.checks_input for step in computed):
            for step in computed:
                store.discard(str(step.id))
        raise
    return plan, computed


def perform(step: Step, store: Store, threads: int, prefect_run: str | None, checked: set[str]) -> float:
    """Compute a step and store it. Return the seconds that it took."""
    start = time.monotonic()
    _limit_blas()
    try:
        with disk_faults():
            output = step.run(Job(store, threads, checked))
    except IrtError as error:
        raise Refusal(Problem(rule=f'the step "{step.label}" has no result', fix=str(error))) from None
    store.save(str(step.id), output.parts, output.facts, stamp(prefect_run))
    return time.monotonic() - start


@cache
def _limit_blas() -> None:
    """A threaded BLAS sums in an order that depends on the machine's cores."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")


def _largest_step_bytes(plan: Plan) -> int:
    sizes = [sum(plan.inputs.files[name].n_bytes for name in step.files) for step in plan.steps]
    cells = [step.facts.get("n_cells", 0) for step in plan.steps]
    return int(max(MEMORY_PER_FILE_BYTE * max(sizes), MEMORY_PER_CELL * max(cells), 1))


def _side_by_side(steps: list[Step], plan: Plan, runner: Runner) -> None:
    """Run independent steps. Spare threads work within them, and all refusals are reported together."""
    at_once, threads = len(steps), 1
    if runner.shares_memory:
        at_once = min(at_once, runner.threads, max(MEMORY // _largest_step_bytes(plan), 1))
        threads = runner.threads // at_once
    waiting, running, finished = steps[::-1], dict[Step, Submitted](), SimpleQueue[Step]()
    refusals: dict[Step, Refusal] = {}
    checked: set[str] = set()  # shared, or each jurisdiction's step would hash its whole cycle again

    def start(step: Step) -> None:
        call = partial(perform, step, plan.store, threads, runner.prefect_run, checked)
        running[step] = runner.submit(Work(step.kind, step.label, str(step.id), step.parents, call))
        running[step].add_done_callback(lambda _: finished.put(step))

    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                start(waiting.pop())
            try:
                step = finished.get(timeout=HEARTBEAT)
                runner.report(f"{step.label}: {runner.result(running.pop(step)):.1f} s")
            except Empty:
                runner.report(f"still running: {some(step.label for step in running)}")
            except Refusal as refusal:
                refusals[step] = refusal
    finally:
        # The caller releases the warehouse's lock next, so no step may still be writing.
        for _ in running:
            finished.get()
    Problems(
        problem for step in steps if step in refusals for problem in refusals[step].problems
    ).refuse_any()
