"""The update as a Prefect flow."""

import json
import re
from contextvars import ContextVar
from pathlib import Path
from typing import Any, cast

from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.runtime import flow_run
from prefect.states import Completed

from trendlink.flows.orchestration.redaction import RedactedRun, redacting
from trendlink.flows.orchestration.tasks import CallersTaskRunner, PrefectRunner
from trendlink.flows.pipeline.inputs import Unsettled
from trendlink.flows.pipeline.publish import UpdateResult, run_update
from trendlink.flows.warehouse.files import now
from trendlink.flows.warehouse.results import warehouse_folder
from trendlink.schemas.study import load_study

# Set by the command line. Any other server can have readers who may not see unreleased figures.
ON_OWN_SERVER = ContextVar("on_own_server", default=False)


def _folder_name(study: Path | str) -> str:
    path = Path(study).absolute()
    return (path.parent if path.suffix == ".toml" else path).name


def _run_name() -> str:
    return f"update {_folder_name(flow_run.parameters['study'])} {now():%Y-%m-%d %H:%M:%S}"


@flow(name="trendlink-update", flow_run_name=_run_name, task_runner=CallersTaskRunner(), persist_result=False)
def update_flow(
    study: Path | str,
    warehouse: Path | str | None = None,
    revise: str | None = None,
    remove: list[str] | None = None,
    recompute: bool = False,
    threads: int | None = None,
    settle: float | None = None,
) -> UpdateResult:
    """Check and store the study's new cycles, calibrate and link them, and publish a version of the trend.

    The arguments are those of `update`. With `settle`, the run ends as Waiting, without a result, while an
    input file is younger than that many seconds.
    """

    def run() -> UpdateResult:
        runner = PrefectRunner(threads)
        options: dict[str, Any] = {
            "revise": revise,
            "remove": remove or (),
            "recompute": recompute,
            "settle": settle,
        }
        try:
            result = run_update(Path(study).absolute(), warehouse_folder(study, warehouse), runner, **options)
        except Unsettled as reason:
            runner.report(text := reason.without_values().replace("\n", " "))
            return cast(UpdateResult, Completed(name="Waiting", message=text))
        finally:
            _await_records(runner)
        # A caller has the result, and a scheduled run only its log.
        (get_run_logger().info if settle is None else runner.report)(str(result))
        if result.summary is not None and _may_attach_trend(study):
            _attach_trend(result, _folder_name(study))
        return result

    return redacting(run, RedactedRun)


def _await_records(runner: PrefectRunner) -> None:
    if ON_OWN_SERVER.get():
        runner.await_records()


def _may_attach_trend(study: Path | str) -> bool:
    # Apart from the flow, which Dask pickles with every global that it names.
    return ON_OWN_SERVER.get() or load_study(study).figures_to_prefect


def _attach_trend(result: UpdateResult, study: str) -> None:
    trend = result.trend.filter("is_headline")
    figures = ("mean", "sd", "change", "standard_error", "linking_error", "total_error")
    table = trend.select(
        "domain", "jurisdiction", "cycle", "n_persons", *(trend[name].round(3) for name in figures)
    )
    key = re.sub("[^a-z0-9]+", "-", f"trend {study}".lower())
    description = f"The headline trend of version {result.version}"
    create_table_artifact(json.loads(table.write_json()), key=key, description=description)
