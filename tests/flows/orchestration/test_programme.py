"""A small `programme` workload gives the same figures on threads, on processes and on a Dask cluster."""

import re
import runpy
import shutil

import psutil
import pytest
from polars.testing import assert_frame_equal

from support import ROOT
from support.warehouse import finished, own_prefect, started, update, view
from trendlink.flows.pipeline import run
from trendlink.schemas.results import FIGURES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def programme(tmp_path_factory):
    """The study after an update on one thread, and its true changes."""
    script, folder = (
        runpy.run_path(ROOT / "benchmarks/make_programme.py"),
        tmp_path_factory.mktemp("programme"),
    )
    size = script["Programme"](jurisdictions=2, cycles=2, persons=1200, cluster_size=6, background=6)
    means = script["write"](folder, size)
    update(folder, "--threads", 1)
    return folder, script["true_changes"](means)


@pytest.fixture
def unpublished(programme, tmp_path):
    return shutil.copytree(programme[0], tmp_path / "study", ignore=shutil.ignore_patterns("warehouse"))


def assert_same_figures(study, expected):
    """A process that has just compiled the kernels differs in the 13th digit from one that loads them."""
    for name in FIGURES:
        assert_frame_equal(view(study, name), view(expected, name), rel_tol=1e-10, abs_tol=1e-10)


def test_the_changes_are_the_true_ones(programme):
    study, truth = programme
    trend = view(study, "trend").filter(cycle="2003").sort("jurisdiction", "domain")[:6]
    assert (abs(trend["change"].to_numpy() - truth[1].ravel()) < 3 * trend["total_error"].to_numpy()).all()


def test_batches_in_processes_give_the_same_figures_and_show_their_progress(
    programme, unpublished, monkeypatch
):
    monkeypatch.setattr(run, "MANY_STEPS", 12)
    monkeypatch.setattr(run, "HEARTBEAT", 0.05)
    ran = update(unpublished, "--threads", 2)
    assert "score math 2000 C00 and 5 more" in ran.steps
    shares = [int(share) for share in re.findall(r"^([0-9]+)% done", ran.err, re.M)]
    assert shares == sorted(shares)
    assert shares[0] < 20 < 80 < shares[-1] < 100
    assert_same_figures(unpublished, programme[0])


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_figures(programme, unpublished, tmp_path):
    distributed = pytest.importorskip("distributed")
    environment = own_prefect(tmp_path / "prefect", DO_NOT_TRACK="1")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "env": environment}
    with (
        distributed.LocalCluster(
            2, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
        ) as cluster,
        started("update", unpublished, "--dask", cluster.scheduler_address, env=environment) as process,
    ):
        assert any(line.startswith("calibrate") for line in process.stderr)
        victim = psutil.Process(cluster.workers[0].pid)
        victim.kill()
        ran = finished(process)
    assert (ran.status, victim.is_running()) == (0, False), ran.err
    assert_same_figures(unpublished, programme[0])
