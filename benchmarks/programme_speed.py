"""Time the `programme` workload: python benchmarks/programme_speed.py [updates] [cores] [--rscript PATH]

`updates` is the first update, then a late jurisdiction and a new cycle after a release. It needs 10 GB of
disk, and R with Dire for its ratio. `cores` compares two cores with one, on half of the jurisdictions
and of the cycles.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from make_programme import add_sizes, sizes_of, true_changes, write
from timing import print_table, trendlink

from trendlink.flows import open_warehouse

REGRESSIONS = 30  # of Dire's, whose time is the target


def held_back(study, size):
    """Write one more cycle and jurisdiction than `size` has. Return the true means, and its deliveries."""
    means = write(study, replace(size, jurisdictions=size.jurisdictions + 1, cycles=size.cycles + 1))
    *_, last, new = files = sorted(study.glob("2*.csv"))
    is_late = pl.col("country") == f"C{size.jurisdictions:02d}"
    pl.scan_csv(last, infer_schema=False).filter(is_late).sink_csv(study / "late.held")
    for path in files[:-1]:
        pl.scan_csv(path, infer_schema=False).filter(~is_late).sink_csv(study / "rest")
        (study / "rest").replace(path)
    whole = {name: (study / name).read_text() for name in ("study.toml", "items.csv")}
    listed = f'[[cycles]]\nname = "{new.stem}"\nfiles = "{new.stem}*.csv"\n'
    (study / "study.toml").write_text(whole["study.toml"].replace(listed, ""))
    known = {column for path in files[:-1] for column in pl.read_csv(path, n_rows=0).columns}
    pl.read_csv(study / "items.csv").filter(pl.col("item").is_in(known)).write_csv(study / "items.csv")
    return means[: size.cycles, : size.jurisdictions], (
        lambda: (study / "late.held").rename(study / f"{last.stem}-late.csv"),
        lambda: [(study / name).write_text(text) for name, text in whole.items()],
    )


def print_coverage(study, truth):
    """How often an interval holds the true change from the cycle before."""
    with open_warehouse(study) as warehouse:
        changes = warehouse.table("changes").filter(grouping="all", statistic="mean")
    steps = changes.filter(pl.col("to_cycle_order") == pl.col("from_cycle_order") + 1)
    is_average, true_steps = pl.col("jurisdiction") == "all_members", np.diff(truth, axis=0)
    for name, rows, true in (
        ("jurisdictions'", steps.filter(~is_average), true_steps.ravel()),
        ("average's", steps.filter(is_average), true_steps.mean(axis=1).ravel()),
    ):
        lower, upper = rows.sort("to_cycle", "jurisdiction", "domain")["lower", "upper"].to_numpy().T
        print(f"{np.mean((lower < true) & (true < upper)):.1%} of the {name} {len(true)} intervals cover.")


def updates(study, size, rscript):
    (means, deliveries), times = held_back(study, size), [trendlink("update", study, "--direct")]
    print_coverage(study, true_changes(means))
    trendlink("release", "first", study)
    for deliver in deliveries:
        deliver()
        times.append(trendlink("update", study, "--direct"))
    names = ("First update", "A late jurisdiction", "A new cycle")
    rows = [
        (name, *(f"{each:.1f}" for each in own), f"{own[1] / times[0][1]:.1%}")
        for name, own in zip(names, times, strict=True)
    ]
    print_table(("Work", "Wall s", "CPU s", "Peak GB", "CPU, of the first"), rows)
    if rscript:
        from values_speed import SIZES, dire_seconds, workload

        dire = dire_seconds(rscript, *workload(*SIZES[0]))
        share = times[0][1] / (REGRESSIONS * dire)
        print(f"Dire takes {dire:.1f} s a regression. The first update takes {share:.0%} of {REGRESSIONS}.")


def cores(study, size, rscript):
    write(study, replace(size, jurisdictions=size.jurisdictions // 2, cycles=max(size.cycles // 2, 2)))
    seconds = []
    for n_cores in (1, 2):
        seconds.append(trendlink("update", study, "--direct", cores=n_cores)[0])
        shutil.rmtree(study / "warehouse")
    print(f"One core takes {seconds[0]:.0f} s, and two are {seconds[0] / seconds[1]:.2f} times as fast.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (updates, cores)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rscript", help="the Rscript of an R that has Dire")
    add_sizes(parser)
    arguments = parser.parse_args()
    for part in arguments.parts:
        with TemporaryDirectory() as scratch:
            trendlink("demo", Path(scratch, "demo"), "--programme", "--direct")  # compiles the kernels
            parts[part](Path(scratch, "programme"), sizes_of(arguments), arguments.rscript)
