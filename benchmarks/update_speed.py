"""Time whole updates of the `international` workload: python benchmarks/update_speed.py [--persons N]

Needs PyPI mirt, and 3 GB of disk. Updates are timed by the wall clock, each as a process of its own.
"""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from make_workloads import WORKLOADS, write
from threadpoolctl import threadpool_limits
from timing import COMMAND, best_of, fit_with_mirt, print_table, read_cycle, trendlink

NAME, MIRT_ROWS = "international", 50_000


def heavy_imports(*words):
    command = [sys.executable, "-X", "importtime", *COMMAND, *map(str, words)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return ", ".join({"prefect", "numba"} & {line.split("|")[-1].strip() for line in lines}) or "neither"


def run(folder, persons):
    # In a process of its own, whose memory the updates' processes then do not inherit.
    script = f"from update_speed import *; write_workload(Path({str(folder)!r}), {persons})"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)
    study = folder / NAME
    *earlier, last = sorted(study.glob("2*.csv"))
    trendlink("demo", folder / "demo", "--direct")  # so that the kernels are compiled

    first = trendlink("update", study, "--direct")
    nothing = trendlink("update", study, "--direct")
    shutil.rmtree(study / "warehouse")

    # The eighth cycle brings its own items, so the item table grows with it.
    items = pl.read_csv(study / "items.csv")
    known = {column for path in earlier for column in pl.read_csv(path, n_rows=0).columns}
    items.filter(pl.col("item").is_in(known)).write_csv(study / "items.csv")
    aside = last.rename(folder / last.name)
    trendlink("update", study, "--direct")
    aside.rename(last)
    items.write_csv(study / "items.csv")
    eighth = trendlink("update", study, "--direct")

    scores = read_cycle(earlier[0], MIRT_ROWS)[1].fill_null(-1).to_numpy()
    with threadpool_limits(1):
        mirt = 2 * best_of(lambda: fit_with_mirt(scores))[0] * persons / len(scores)
    rows = [
        ("First update", first, (mirt, mirt), "two fits by mirt", "under 100%, and under 4 GB"),
        ("Adding the eighth cycle", eighth, first, "the first update", "at most 25%"),
        ("Nothing new", nothing, first, "the first update", "at most 3%"),
    ]
    print(f"8 cycles of {persons:,} persons on {len(os.sched_getaffinity(0))} cores. Two fits by PyPI mirt,")
    print(f"scaled from {len(scores):,} rows, take {mirt:.0f} CPU seconds.\n")
    print_table(
        ["Work", "Wall s", "CPU s", "Peak GB", "Wall share", "CPU share", "Of", "Target"],
        [
            (work, *(f"{each:.1f}" for each in own), *(f"{own[k] / base[k]:.1%}" for k in (0, 1)), *rest)
            for work, own, base, *rest in rows
        ],
    )
    print_table(
        ["Command", "Wall s", "Imports of Prefect or numba"],
        [
            (words[0], f"{trendlink(*words)[0]:.2f}", heavy_imports(*words))
            for words in (["--help"], ["trend", study])
        ],
    )


def write_workload(folder, persons):
    write(NAME, replace(WORKLOADS[NAME], persons=persons), folder, seed=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=WORKLOADS[NAME].persons, help="in each cycle")
    with TemporaryDirectory() as scratch:
        run(Path(scratch), parser.parse_args().persons)
