"""What a worker does with its steps, and the processes that a study of very many steps gets.

Such steps are small, and spend much of their time in Python, where threads would take turns.
"""

import gc
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor
from functools import cache, lru_cache
from typing import TypeVar

from irt_core._base.errors import IrtError
from trendlink.flows.pipeline.environment import stamp
from trendlink.flows.pipeline.step import Job, Step
from trendlink.flows.warehouse.files import disk_faults
from trendlink.flows.warehouse.store import Store
from trendlink.flows.warehouse.system import GARBAGE_THRESHOLDS
from trendlink.schemas.problems import Problem, Problems, Refusal

T = TypeVar("T")


def perform(steps: Sequence[Step], store: Store, threads: int, prefect_run: str | None, run: str) -> float:
    """Compute and store steps, and return the seconds that they took. `run` names the update."""
    start, problems, job = time.monotonic(), Problems(), Job(store, threads, _checked(run))
    _limit_blas()
    for step in steps:
        with problems.gathering():
            try:
                with disk_faults():
                    output = step.run(job)
            except IrtError as error:
                raise Refusal(
                    Problem(rule=f'the step "{step.label}" has no result', fix=str(error))
                ) from None
            store.save(str(step.id), output.parts, output.facts, stamp(prefect_run))
    job.recent.clear()  # a refusal's traceback would keep these files open
    problems.refuse_any()
    return time.monotonic() - start


def process_pool(n_processes: int) -> Executor:
    # Unlike multiprocessing, loky does not run the caller's script again in each worker.
    from loky import ProcessPoolExecutor

    environment = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    # loky replaces a worker that has kept this much memory, as after a large file. That is no news for users.
    environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e9"
    warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
    return ProcessPoolExecutor(
        n_processes, initializer=_follow_parent, initargs=(os.getpid(),), env=environment
    )


def in_process(pool: Executor, call: Callable[[], T]) -> T:
    try:
        return pool.submit(call).result()
    except BrokenExecutor:
        raise MemoryError from None  # the usual reason for the system to end a worker


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it: the warehouse's lock is then gone."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    gc.set_threshold(*GARBAGE_THRESHOLDS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@lru_cache(maxsize=4)
def _checked(run: str) -> set[str]:
    """The stored steps that this process has found intact, so that it hashes each once in an update."""
    return set()


@cache
def _limit_blas() -> None:
    """A threaded BLAS sums in an order that depends on the machine's cores."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")
