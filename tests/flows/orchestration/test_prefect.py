"""Updates through real Prefect servers. Each takes seconds to start, so each test asks much of its own."""

import base64
import errno
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import httpx
import psutil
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
from trendlink.flows.warehouse.store import writing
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
NEW_YEAR = "0 0 1 1 *"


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


@pytest.mark.long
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
    assert seen["stranger"] == 401


class Served:
    """`serve` in a process group of its own, and its server as the owner sees it."""

    def __init__(self, study, cron, port, environment):
        self.api, self.log = f"http://127.0.0.1:{port}/api", study / "serve.log"
        words = ("serve", study, "--cron", cron, "--settle", 0, "--port", port)
        with self.log.open("w") as output:
            self.process = started(*words, env=environment, stdout=output, stderr=output, process_group=0)

    def __enter__(self):
        self.wait_for_line("Serving")
        self.password = Path(re.search("password is in (.*)", self.log.read_text())[1])
        return self

    def __exit__(self, *error):
        self.process.terminate()
        self.process.wait(60)

    def wait_for_line(self, text):
        wait_for(lambda: text in self.log.read_text() or self.process.poll() is not None)
        assert text in self.log.read_text()

    def send(self, path, body, **options):
        options = {"auth": tuple(self.password.read_text().split(":"))} | options
        return httpx.post(f"{self.api}/{path}", json=body, timeout=60, trust_env=False, **options)

    def ask(self, what, **filters):
        assert self.process.poll() is None, self.log.read_text()
        return self.send(f"{what}/filter", filters).json()

    def runs(self, state):
        (deployment,) = self.ask("deployments", limit=1, sort="UPDATED_DESC")
        wanted = {"deployment_id": {"any_": [deployment["id"]]}, "state": {"name": {"any_": [state]}}}
        return self.ask("flow_runs", flow_runs=wanted)


def test_serve(unpublished, home, environment):
    study, port, path = unpublished, free_port(), unpublished / "incoming" / "2023.csv"
    lines = path.read_text().splitlines(keepends=True)
    hold_back(study, "2023")
    update(study)
    with path.open("w") as arriving, Served(study, NEW_YEAR, port, environment) as served:
        wait_for(lambda: served.runs("Waiting"))
        arriving.writelines([*lines, lines[1]])
        arriving.close()

        # Only the owner can start a run, and only from the server's own page.
        (deployment,) = served.ask("deployments", limit=1, sort="UPDATED_DESC")
        start = f"deployments/{deployment['id']}/create_flow_run"
        assert served.password.stat().st_mode & 0o777 == 0o600
        assert served.send(start, {}, auth=None).status_code == 401
        assert served.send(start, {}, headers={"Origin": "http://example.org"}).status_code == 403
        assert served.send(start, {}, headers={"Origin": f"http://localhost:{port}"}).is_success
        (failed,) = wait_for(lambda: served.runs("Failed"))
        assert "this person is already in row 2" in failed["state"]["message"]

        # Not even the owner can pass a parameter, whether or not the server checks them.
        path.write_text("".join(lines))
        for parameters in ({"revise": "why"}, {"remove": ["2020"]}, {"study": "other"}):
            assert served.send(start, {"parameters": parameters}).is_client_error
        unchecked = {"parameters": {"revise": "why"}, "enforce_parameter_schema": False}
        assert served.send(start, unchecked).is_success
        served.wait_for_line("takes no parameters")
        assert newest_version(study) == 1

        served.send(start, {})
        wait_for(lambda: newest_version(study) == 2)
        run = {"id": {"any_": view(study, "versions")["prefect_run"].to_list()}}
        (artifact,) = wait_for(lambda: served.ask("artifacts", flow_runs=run))
        means = view(study, "trend")["mean"].round(3).to_list()
        assert [row["mean"] for row in json.loads(artifact["data"])] == means
        wait_for(
            lambda: "calibrate 2023 (main)" in {t["name"] for t in served.ask("task_runs", flow_runs=run)}
        )

        # To another command this is a server that a profile names, which gets no figures.
        profiles = study / "profiles.toml"
        profiles.write_text(f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{served.api}"\n')
        configured = environment | {
            "PREFECT_PROFILES_PATH": str(profiles),
            "PREFECT_API_AUTH_STRING": served.password.read_text(),
        }
        change_key(study)
        ran = finished(started("update", study, env=configured))
        assert (ran.status, "Starting Prefect" in ran.err) == (0, False)
        assert f'server at 127.0.0.1:{port}, which the Prefect profile "team" names' in ran.err
        run = {"id": {"any_": view(study, "versions")["prefect_run"].to_list()}}
        assert (len(served.ask("flow_runs", flow_runs=run)), served.ask("artifacts", flow_runs=run)) == (
            1,
            [],
        )
    assert (served.process.returncode, is_listening(port)) == (0, False)
    assert b"S2023-" not in everything_in(home) + served.log.read_bytes()
    assert "Traceback" not in served.log.read_text()


@pytest.mark.long
def test_serve_goes_on_after_it_was_killed_during_a_run(unpublished, environment):
    study, port, deliver = unpublished, free_port(), hold_back(unpublished, "2023")
    update(study)
    # While this test holds the warehouse's lock, a run stays at its start.
    with writing(study / "warehouse"):
        for send, number in ((os.kill, signal.SIGKILL), (os.killpg, signal.SIGTERM)):
            with Served(study, NEW_YEAR, port, environment) as served:
                served.wait_for_line("Waiting for another update")
                processes = psutil.Process(served.process.pid).children(recursive=True)
                send(served.process.pid, number)
                served.process.wait(15)
                wait_for(partial(have_ended, processes), seconds=15)
            assert "Traceback" not in served.log.read_text()
    assert served.process.returncode == 0
    with Served(study, "* * * * * */5", port, environment) as served:
        served.wait_for_line("Nothing new")
        assert len(served.runs("Crashed")) == 2
        deliver()
        wait_for(lambda: newest_version(study) == 2)


def have_ended(processes):
    with suppress(psutil.NoSuchProcess):
        return all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes)


def test_a_schedule_that_is_none_is_a_wrong_call(example):
    ran = finished(started("serve", example, "--cron", "every night"))
    assert (ran.status, "no cron schedule" in ran.err) == (2, True)
    assert (
        "no time zone"
        in trendlink("serve", example, "--cron", "0 2 * * *", "--timezone", "Mars", status=2).err
    )
