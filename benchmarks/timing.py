"""What the speed benchmarks share: workloads, clocks and tables."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from make_workloads import WORKLOADS, write

COMMAND = ["-m", "trendlink.flows.cli"]


def workload(name, folder):
    """Write a workload unless it is there, and return its cycles' files."""
    if not (Path(folder) / name / "study.toml").exists():
        write(name, WORKLOADS[name], Path(folder), seed=1)
    return sorted((Path(folder) / name).glob("2*.csv"))


def read_cycle(path, n_rows=None):
    """Return a cycle's whole table, and its items' scores."""
    table = pl.read_csv(path, infer_schema_length=None, n_rows=n_rows)
    return table, table.select(pl.col(r"^I\d+$").cast(pl.Int64))


def best_of(work, times=3, clock=time.process_time):
    """Return the least seconds of several runs, and the last result."""
    seconds = []
    for _ in range(times):
        start = clock()
        result = work()
        seconds.append(clock() - start)
    return min(seconds), result


def trendlink(*words, cores=None, **environment):
    """Return a command's wall seconds, and the CPU seconds and peak gigabytes of all its processes."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *COMMAND, *map(str, words)],
        stdout=subprocess.DEVNULL,
        env=os.environ | environment,
        preexec_fn=cores and (lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])),
    )
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(True))))
        time.sleep(min(0.5, (time.perf_counter() - start) / 50))
    _, status, usage = ended
    assert status == 0, words
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e9


def fit_with_mirt(scores, model="2PL"):
    """PyPI mirt at its fastest, on an integer array with -1 for missing."""
    from mirt import fit_mirt

    options = {"n_quadpts": 61, "compute_standard_errors": False, "accelerate": "squarem"}
    if scores.max() > 1:
        model, options["n_categories"] = "GPCM", (np.max(scores, axis=0) + 1).tolist()
    return fit_mirt(scores, model=model, **options)


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
