"""A user's program, which runs updates from a flow and a deployment of its own. It prints what it saw."""

import errno
import json
import sys
from pathlib import Path

import httpx

from trendlink.flows.cli.process import set_up_process

set_up_process()

from prefect import flow, get_client  # noqa: E402
from prefect.events.worker import EventsWorker  # noqa: E402
from prefect.flows import load_flow_from_entrypoint  # noqa: E402
from prefect.logging.handlers import APILogWorker  # noqa: E402
from prefect.task_runners import ThreadPoolTaskRunner  # noqa: E402
from prefect.types.entrypoint import EntrypointType  # noqa: E402

from trendlink.flows import Refusal, update_flow  # noqa: E402
from trendlink.flows.cli.prefect_server import prefect_server  # noqa: E402
from trendlink.flows.pipeline.steps.link import LinkCycles  # noqa: E402

SEEN = {"tasks": {}, "attempts": []}


class Noting(ThreadPoolTaskRunner):
    def submit(self, task, parameters, wait_for=None, dependencies=None):
        future = super().submit(task, parameters, wait_for, dependencies)
        future.label = parameters["label"]
        SEEN["tasks"][future.label] = [task.name, task.task_key, [each.label for each in wait_for]]
        return future


def failing_once(number, run=LinkCycles.run):
    def link(step, job):
        SEEN["attempts"].append(number)
        if SEEN["attempts"].count(number) == 1:
            raise OSError(number, "a fault")
        return run(step, job)

    return link


@flow(task_runner=Noting())
def nightly(study: Path):
    LinkCycles.run = failing_once(errno.EIO)
    SEEN["version"] = update_flow(study).version


if __name__ == "__main__":
    study = Path(sys.argv[1])
    with prefect_server() as server, get_client(sync_client=True) as client:
        SEEN["stranger"] = httpx.post(f"{server.address}/api/artifacts/filter", trust_env=False).status_code
        nightly(study)
        deployment = update_flow.to_deployment(
            "mine", parameters={"study": study}, entrypoint_type=EntrypointType.MODULE_PATH
        )
        deployed = client.read_deployment(deployment.apply())
        SEEN["deployed"] = str(load_flow_from_entrypoint(deployed.entrypoint)(**deployed.parameters))
        LinkCycles.run, LinkCycles.version = failing_once(errno.ENOSPC), 99
        try:
            update_flow(study)
        except Refusal as refusal:
            SEEN["refusal"] = str(refusal)
        # Or Prefect would wait at exit for a server that has stopped.
        APILogWorker.drain_all()
        EventsWorker.drain_all()
    print(json.dumps(SEEN))
