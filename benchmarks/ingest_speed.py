"""Time the ingest of one `international` cycle against polars' own reading of its file.

    python benchmarks/ingest_speed.py [WORKLOADS_DIR]

Each step runs in a process of its own, so that its peak memory is its own. Imports are not timed.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import polars as pl
from make_workloads import WORKLOADS, write
from timing import print_table

READ, INGEST, SCORE = "polars.read_csv", "ingest_cycle", "score"


def measure(step, folder, target):
    """Wall seconds, CPU seconds and peak GB of one step."""
    import pandera.polars  # noqa: F401

    from trendlink.flows.ingest import ingest_cycle
    from trendlink.flows.ingest.readers import read_item_table
    from trendlink.flows.ingest.scoring import score
    from trendlink.flows.ingest.stored import read_stored
    from trendlink.schemas.study import load_study

    study = load_study(folder)
    table, cycle = read_item_table(study), study.cycles[0]
    wall, cpu = time.perf_counter(), time.process_time()
    if step == READ:
        pl.read_csv(folder / cycle.files[0])
    elif step == INGEST:
        target.unlink(missing_ok=True)
        ingest_cycle(cycle, table, target)
    else:
        score(read_stored(target), table.rules(cycle.name, "all"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - wall, time.process_time() - cpu, peak / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="?", type=Path, help="default: write the one cycle afresh")
    workloads = parser.parse_args().workloads
    with (
        tempfile.TemporaryDirectory() as scratch,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        folder, target = (workloads or Path(scratch)) / "international", Path(scratch) / "cycle.duckdb"
        if not (folder / "study.toml").exists():
            folder = Path(scratch) / "international"
            pool.apply(write, (folder.name, replace(WORKLOADS[folder.name], cycles=1), folder.parent, 1))
        results = {}
        for step in (READ, INGEST, SCORE):
            walls, cpus, peaks = zip(
                *(pool.apply(measure, (step, folder, target)) for _ in range(3)), strict=True
            )
            results[step] = min(walls), min(cpus), max(peaks)
    base = results[READ]
    print_table(
        ["Step (best of 3)", "Wall s", "Times polars", "CPU s", "Times polars", "Peak GB"],
        [
            [step, *(f"{value:.2f}" for value in (wall, wall / base[0], cpu, cpu / base[1], peak))]
            for step, (wall, cpu, peak) in results.items()
        ],
    )


if __name__ == "__main__":
    main()
