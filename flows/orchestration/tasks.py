"""One Prefect task for each kind of step, and one for publishing, on the flow's task runner."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

from prefect import Task, get_client, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import TERMINAL_STATES
from prefect.context import FlowRunContext, TaskRunContext
from prefect.futures import PrefectFuture
from prefect.runtime import flow_run
from prefect.states import State
from prefect.task_runners import ThreadPoolTaskRunner

from trendlink.flows.orchestration.redaction import Redacted, redacting
from trendlink.flows.pipeline.run import RETRY_SECONDS, Runner, Submitted, Work, is_transient

RECORDING_SECONDS = 10


class CallersTaskRunner(ThreadPoolTaskRunner[Any]):
    """In a subflow, the task runner of the calling flow. Otherwise threads."""

    def duplicate(self) -> Any:
        caller = FlowRunContext.get()
        # A task that waited for further tasks of its own runner could take its last worker.
        if caller is None or TaskRunContext.get() is not None:
            return ThreadPoolTaskRunner()
        # Prefect enters what it gets here. The caller's runner has been entered, and must outlast this flow.
        return nullcontext(caller.task_runner)


class PrefectRunner(Runner):
    """Submits work as tasks of the running flow."""

    def __init__(self, threads: int | None) -> None:
        super().__init__(threads)
        context = FlowRunContext.get()
        assert context is not None
        self.prefect_run = str(flow_run.id)
        self.shares_memory = isinstance(context.task_runner, ThreadPoolTaskRunner)
        self.futures: dict[str, PrefectFuture[Any]] = {}

    def submit(self, work: Work) -> Submitted:
        upstream = list(
            dict.fromkeys(self.futures[parent] for parent in work.parents if parent in self.futures)
        )
        # Prefect walks through a task's arguments, but not into those of a function.
        future = task_of(work.kind).submit(work.label, work.call, return_state=False, wait_for=upstream)
        self.futures |= dict.fromkeys(work.ids, future)
        return future

    def result(self, submitted: Submitted) -> Any:
        try:
            return submitted.result()
        except Redacted as redacted:
            raise redacted.original or redacted from None

    def report(self, progress: str) -> None:
        super().report(progress)
        get_run_logger().info(progress)

    def await_records(self) -> None:
        """Prefect records task runs in the background, so a server that stops now loses the last ones."""
        this_run = FlowRunFilter.model_validate({"id": {"any_": [self.prefect_run]}})
        deadline, n_tasks = time.monotonic() + RECORDING_SECONDS, len(set(self.futures.values()))
        ended = TaskRunFilter.model_validate({"state": {"type": {"any_": list(TERMINAL_STATES)}}})
        with get_client(sync_client=True) as client:
            while n_tasks and time.monotonic() < deadline:
                if client.read_task_runs(flow_run_filter=this_run, task_run_filter=ended, offset=n_tasks - 1):
                    return
                time.sleep(0.1)


@cache
def task_of(kind: str) -> Task[[str, Callable[[], Any]], Any]:
    task = Task(
        _perform,
        name=kind,
        task_run_name="{label}",
        cache_policy=NO_CACHE,  # The store decides what is current; a second cache could disagree with it.
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_is_transient,
    )
    task.task_key = f"trendlink-{kind}"  # Prefect derives it from the function, which all kinds share.
    return task


def _perform(label: str, call: Callable[[], Any]) -> Any:
    return redacting(call, Redacted)


def _is_transient(task: Any, task_run: Any, state: State[Any]) -> bool:
    return is_transient(getattr(state.result(raise_on_failure=False), "original", None))
