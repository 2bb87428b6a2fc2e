"""Updates through real Prefect servers. Each takes seconds to start, so each test asks much of its own."""

import base64
import errno
import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import httpx
import pytest
from polars.testing import assert_frame_equal

from support.warehouse import (
    change_key,
    edit,
    finished,
    hold_back,
    newest_version,
    own_prefect,
    started,
    trendlink,
    update,
    view,
    wait_for,
)
from trendlink.schemas.results import FIGURES

# Every Python process that finds this on its path notes where it connects and listens.
WATCHER = """
import os, sys

def note(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.getaddrinfo"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if isinstance(address, tuple):
            with open(os.environ["HOSTS_FILE"], "a") as file:
                print(event, address[0].decode() if isinstance(address[0], bytes) else address[0], file=file)

sys.addaudithook(note)
"""
pytestmark = pytest.mark.slow
LOOPBACK = {"127.0.0.1", "localhost", "::1"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefect")
    (folder / "sitecustomize.py").write_text(WATCHER)
    return folder


@pytest.fixture
def environment(home, tmp_path):
    path = os.pathsep.join(filter(None, [str(home), os.environ.get("PYTHONPATH")]))
    yield own_prefect(home, PYTHONPATH=path, HOSTS_FILE=str(tmp_path / "hosts"))
    assert {
        line for line in (tmp_path / "hosts").read_text().splitlines() if line.split()[-1] not in LOOPBACK
    } == set()


def records(home, query, *parameters):
    with closing(sqlite3.connect(home / "prefect.db", timeout=60)) as database:
        return database.execute(query, parameters).fetchall()


def everything_in(home):
    """Prefect's database and files, with its pickles decoded."""
    pickles = [base64.b64decode(path.read_bytes()) for path in home.glob("storage/*")]
    return b"".join([*pickles, *(path.read_bytes() for path in home.glob("prefect.db*"))])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_refusal_reaches_the_terminal_whole_and_prefect_without_values(published, home, environment):
    edit(published / "incoming" / "2020.csv", "S2020-0002", "S2020-0001")
    ran = finished(started("update", published, env=environment))
    assert (ran.status, ran.err.count("S2020-0001"), "Traceback" in ran.err) == (1, 1, False)
    [(state, reason)] = records(
        home, "SELECT type, message FROM flow_run_state ORDER BY timestamp DESC LIMIT 1"
    )
    assert state == "FAILED"
    assert "2020.csv, row 3" in reason
    assert records(home, "SELECT state_type, run_count FROM task_run WHERE name = 'read 2020'") == [
        ("FAILED", 1)
    ]
    assert b"S2020-" not in everything_in(home)


def test_two_dask_processes_give_the_same_figures(example, unpublished, home, environment):
    pytest.importorskip("distributed")
    ran = finished(started("update", unpublished, "--dask", 2, env=environment))
    assert ran.status == 0, ran.err
    for name in FIGURES:
        assert_frame_equal(view(unpublished, name), view(example, name), check_exact=True)
    (run,) = set(view(unpublished, "lineage")["prefect_run"])
    assert records(home, "SELECT state_type FROM flow_run WHERE id = ?", run) == [("COMPLETED",)]


def test_a_users_flow_runs_every_task_on_its_own_runner(unpublished, environment):
    program = Path(__file__).with_name("users_flow.py")
    ran = subprocess.run(
        [sys.executable, "-P", program, unpublished], env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    seen, lineage = json.loads(ran.stdout), view(unpublished, "lineage")
    names, keys, _ = zip(*seen["tasks"].values(), strict=True)
    assert sorted(names) == sorted([*lineage["step"], "publish"])
    assert len(set(keys)) == len(set(names))
    assert "calibrate 2020 (main)" in seen["tasks"]["link (main)"][2]
    assert "tabulate (main)" in seen["tasks"]["publish version 1"][2]
    assert (seen["version"], seen["deployed"]) == (1, "Nothing new: version 1 is current.")
    # An I/O error is tried again, and a full disk is not.
    assert seen["attempts"] == [errno.EIO, errno.EIO, errno.ENOSPC]
    assert "full disk" in seen["refusal"]


WITHOUT_PASSWORD = """
import httpx
from trendlink.flows.cli.process import set_up_process
set_up_process()
from trendlink.flows.cli.prefect_server import prefect_server
from prefect import get_client

with prefect_server(print), get_client(sync_client=True) as client:
    client.read_flow_runs()
    print(httpx.post(f"{client.api_url}artifacts/filter", trust_env=False).status_code)
"""


def test_the_server_of_an_update_answers_only_that_update(environment):
    ran = subprocess.run(
        [sys.executable, "-c", WITHOUT_PASSWORD], env=environment, capture_output=True, text=True
    )
    assert ran.stdout.splitlines() == ["Starting Prefect.", "401"], ran.stderr


def test_serve(unpublished, tmp_path, home, environment):
    study, port, path = unpublished, free_port(), unpublished / "incoming" / "2023.csv"
    api, lines = f"http://127.0.0.1:{port}/api", path.read_text().splitlines(keepends=True)
    hold_back(study, "2023")
    update(study)

    def ask(what, **filters):
        return httpx.post(f"{api}/{what}/filter", json=filters, timeout=60, trust_env=False).json()

    def runs(name=None):
        assert server.poll() is None, log.read_text()
        begun = {"deployment_id": {"is_null_": False}, "state": {"type": {"not_any_": ["SCHEDULED"]}}}
        return [run for run in ask("flow_runs", flow_runs=begun) if name in (None, run["state_name"])]

    log, words = tmp_path / "log", ("--cron", "* * * * * */4", "--settle", 0, "--port", port)
    with (
        log.open("w") as output,
        started("serve", study, *words, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            with path.open("w") as arriving:
                arriving.writelines(lines[:800])
                arriving.flush()
                wait_for(lambda: "Serving" in log.read_text() or server.poll() is not None)
                wait_for(lambda: runs("Waiting"))
                arriving.writelines([*lines[800:], lines[1]])
            failed = wait_for(lambda: runs("Failed"))
            assert "this person is already in row 2" in failed[0]["state"]["message"]
            assert newest_version(study) == 1
            path.write_text("".join(lines))
            wait_for(lambda: newest_version(study) == 2)
            run = {"id": {"any_": view(study, "versions")["prefect_run"].to_list()}}
            (artifact,) = wait_for(lambda: ask("artifacts", flow_runs=run))
            assert [row["mean"] for row in json.loads(artifact["data"])] == view(study, "trend")[
                "mean"
            ].round(3).to_list()
            wait_for(
                lambda: "calibrate 2023 (main)" in {task["name"] for task in ask("task_runs", flow_runs=run)}
            )
            spans = sorted(
                (own["start_time"], own["end_time"]) for own in runs() if own["run_count"] and own["end_time"]
            )
            assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
            assert runs("Cancelled")

            # To other commands this is a configured server.
            (deployment,) = ask("deployments")
            httpx.post(f"{api}/deployments/{deployment['id']}/pause_deployment", timeout=60, trust_env=False)
            configured = environment | {"PREFECT_API_URL": api}
            change_key(study)
            ran = finished(started("update", study, env=configured))
            assert (ran.status, "Starting Prefect" in ran.err) == (0, False)
            assert ask(
                "flow_runs", flow_runs={"id": {"any_": view(study, "versions")["prefect_run"].to_list()}}
            )
        finally:
            server.terminate()
    assert (server.returncode, is_listening(port)) == (0, False)
    assert b"S2023-" not in everything_in(home) + log.read_bytes()
    assert "Traceback" not in log.read_text()


def test_the_server_ends_with_a_starter_that_is_killed(published, environment):
    port = free_port()
    with started("serve", published, "--cron", "0 2 * * *", "--port", port, env=environment) as server:
        wait_for(lambda: is_listening(port))
        server.kill()
    wait_for(lambda: not is_listening(port))


def test_a_schedule_that_is_none_is_a_wrong_call(example):
    ran = finished(started("serve", example, "--cron", "every night"))
    assert (ran.status, "no cron schedule" in ran.err) == (2, True)
    assert (
        "no time zone"
        in trendlink("serve", example, "--cron", "0 2 * * *", "--timezone", "Mars", status=2).err
    )
