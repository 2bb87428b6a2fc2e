"""Kills, a full disk and other users of the warehouse, on real processes and files."""

import errno
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from polars.testing import assert_frame_equal

from support import ROOT
from support.warehouse import (
    add_lines,
    change_key,
    contents,
    finished,
    newest_version,
    started,
    steps_in,
    trendlink,
    update,
    view,
)
from trendlink.flows.ingest.readers import formats
from trendlink.flows.pipeline import inputs, run
from trendlink.flows.pipeline.steps import read
from trendlink.flows.warehouse import store
from trendlink.schemas import limits
from trendlink.schemas.results import FIGURES

N_STEPS = 11  # of a changed key


@pytest.mark.slow
@pytest.mark.parametrize("steps_before", [1, 4, N_STEPS])
def test_a_killed_update_is_finished_without_repeating_a_step(published, steps_before):
    change_key(published)
    old = {name: view(published, name) for name in FIGURES}
    with started("update", published, "--direct") as process:
        done = {step for _ in range(steps_before) for step in steps_in(process.stderr.readline())}
        process.kill()
    for name, table in old.items():
        assert_frame_equal(view(published, name, 1), table)
    assert not update(published).steps & done
    assert newest_version(published) == 2
    assert not (published / "warehouse" / "private" / store.DRAFTS).exists()
    trendlink("verify", published)


@pytest.mark.slow
@pytest.mark.parametrize("room", [20_000, 1_000_000], ids=["for a step", "for the results"])
def test_a_full_disk_keeps_the_old_version(published, room):
    change_key(published)
    before = contents(published / "warehouse")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # noqa: E731
    ran = finished(started("update", published, "--direct", preexec_fn=limit))
    assert (ran.status, "full disk" in ran.err, "Traceback" in ran.err) == (1, True, False)
    assert before.items() <= contents(published / "warehouse").items()
    assert len(ran.steps) + len(update(published).steps) == N_STEPS


@pytest.mark.long
def test_no_amount_of_free_space_spoils_the_warehouse_or_gives_a_traceback(published, tmp_path):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*own_mounts, "true"]).returncode:
        pytest.skip("this account cannot mount a small disk of its own")
    path = published / "incoming" / "2023.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    (disk := tmp_path / "disk").mkdir()
    command = [
        *own_mounts,
        sys.executable,
        "-P",
        Path(__file__).with_name("filling_disk.py"),
        published,
        disk,
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    said = json.loads(ran.stdout)
    assert len(said["update"]) > 6
    assert all("full disk" in message for message in said.pop("update"))
    assert all("No space left" in message for message in said.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (inputs, "sha256_of", OSError(errno.EIO, "Input/output error")),
        (formats, "unpacked", OSError(errno.ESTALE, "Stale file handle")),
        (read, "ingest_cycle", duckdb.IOException("Could not write file: Input/output error")),
    ],
    ids=["hashing", "reading", "DuckDB"],
)
def test_an_io_error_is_tried_again(published, monkeypatch, owner, name, error):
    sound, calls = getattr(owner, name), []

    def faulty(*arguments):
        calls.append(name)
        if len(calls) <= 2:
            raise error
        return sound(*arguments)

    monkeypatch.setattr(owner, name, faulty)
    monkeypatch.setattr(run, "RETRY_SECONDS", [0, 0])
    add_lines(published / "incoming" / "2023.csv", "")
    assert "Published version 2" in update(published).out


def test_running_out_of_memory_is_a_message(published, monkeypatch):
    def too_large(*arguments):
        raise duckdb.OutOfMemoryException("failed to allocate")

    monkeypatch.setattr(read, "ingest_cycle", too_large)
    add_lines(published / "incoming" / "2023.csv", "")
    assert "--threads 1" in update(published, status=1).err


def test_a_file_above_the_limit_is_refused_before_it_is_hashed(published, monkeypatch):
    monkeypatch.delattr(inputs, "sha256_of")
    os.truncate(published / "incoming" / "2023.csv", limits.FILE_BYTES + 1)
    assert "2023.csv: it is larger than the limit" in update(published, status=1).err
    os.truncate(published / "incoming" / "2023.csv", 0)


@pytest.mark.slow
def test_two_updates_at_once_publish_one_version(published):
    change_key(published)
    both = [finished(each) for each in [started("update", published, "--direct") for _ in range(2)]]
    assert sorted(len(ran.steps) for ran in both) == [0, N_STEPS]
    assert all(ran.status == 0 or "another update" in ran.err for ran in both)
    assert newest_version(published) == 2


def test_a_writer_that_stays_is_waited_for_and_then_refused(published, monkeypatch):
    monkeypatch.setattr(store, "PATIENCE", 0.1)
    with store.writing(published / "warehouse"):
        assert "another update" in update(published, status=1).err
        trendlink("trend", published)


ANALYST = """
import sys, duckdb
connection = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "True")
print("open", flush=True)
for line in sys.stdin:
    print(connection.execute(line).fetchall(), flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("read_only", [True, False])
def test_an_analyst_blocks_nothing_and_keeps_their_version(published, read_only):
    path = published / "warehouse" / "trends.duckdb"
    assert path.stat().st_mode & 0o777 == 0o440
    path.chmod(0o444 if read_only else 0o644)  # as it is to root
    command = [sys.executable, "-c", ANALYST, path, str(read_only)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as analyst:
        assert analyst.stdout.readline() == "open\n"
        change_key(published)
        update(published)
        assert newest_version(published) == 2
        assert analyst.communicate("SELECT DISTINCT version FROM trend\n")[0] == "[(1,)]\n"


@pytest.mark.slow
def test_nothing_is_published_beside_a_clients_log(published):
    path = published / "warehouse" / "trends.duckdb"
    path.chmod(0o644)
    change_key(published)
    with duckdb.connect(path) as client:
        client.execute("CREATE TABLE mine AS SELECT 1").fetchall()
        assert "trends.duckdb.wal" in update(published, status=1).err
    assert update(published).steps == set()
    assert newest_version(published) == 2
