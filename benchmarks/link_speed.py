"""The speed and memory of links with their errors.

    python benchmarks/link_speed.py [--rscript PATH]

The comparison needs R with sirt. Times are CPU seconds on one thread, the best of three after a warm-up.
"""

import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"

import argparse
import resource
import shutil
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from timing import best_of, print_table

import irt_core

SIRT = """
suppressMessages(library(sirt))
x <- read.csv(commandArgs(TRUE)[1])
a <- tapply(x$a, x[c("item", "group")], c); b <- tapply(x$b, x[c("item", "group")], c)
last_mean <- function(items) {
  mu <- 0; sigma <- 1
  for (g in 2:ncol(a)) {
    pars <- data.frame(a1 = a[items, g - 1], b1 = b[items, g - 1], a2 = a[items, g], b2 = b[items, g])
    step <- linking_2groups(pars, method = "Hae")$par
    mu <- mu + sigma * step[1]; sigma <- sigma * step[2]
  }
  mu
}
n <- nrow(a)
seconds <- system.time({ full <- last_mean(1:n); without <- sapply(1:n, function(i) last_mean(-i)) })
cat(seconds[1] + seconds[2], full, sqrt((n - 1) / n * sum((without - full)^2)))
"""


def drifting_items(n_groups, n_items):
    """Every item in every group, which is the most work, in testlets of five."""
    rng, shape = np.random.default_rng(1), (n_groups, n_items)
    mu, sigma = np.linspace(0, 0.6, n_groups)[:, None], np.linspace(1, 1.2, n_groups)[:, None]
    a = rng.uniform(0.7, 1.6, n_items) * np.exp(rng.normal(0, 0.1, shape)) * sigma
    b = (rng.normal(0, 1, n_items) + rng.normal(0, 0.2, shape) - mu) / sigma
    group, item = np.indices(shape).reshape(2, -1)
    return pl.DataFrame(
        {"group": group + 1, "item": item, "a": a.ravel(), "b": b.ravel(), "testlet": item // 5}
    )


def dense_covariance(table):
    blocks = []
    for (group,), rows in table.group_by("group", maintain_order=True):
        labels = tuple((str(group), str(item), name) for item in rows["item"] for name in "ab")
        blocks.append((labels, 0.003 * np.eye(len(labels)) + 0.0005))
    return irt_core.Covariance.from_blocks(blocks)


def timed(work):
    work()
    return best_of(work)


def against_sirt(rscript):
    table = drifting_items(4, 60).drop("testlet")
    ours, errors = timed(lambda: irt_core.linking_error(irt_core.link_groups(table, method="haebara")))
    rows = [("trendlink", f"{ours:.3f}", "1", f"{errors.link.mu[3]:.5f}", f"{errors.raw[3, 3] ** 0.5:.5f}")]
    if rscript:
        with tempfile.TemporaryDirectory() as folder:
            script, file = Path(folder) / "link.R", Path(folder) / "items.csv"
            script.write_text(SIRT)
            table.write_csv(file)
            output = subprocess.run(
                [rscript, script, file], capture_output=True, text=True, check=True
            ).stdout
        seconds, mean, error = map(float, output.split())
        rows.append(("sirt", f"{seconds:.3f}", f"{seconds / ours:.0f}", f"{mean:.5f}", f"{error:.5f}"))
    print("A Haebara chain of 4 groups and 60 items, with its item jackknife.")
    print("" if rscript else "Rscript was not found, so sirt is left out.\n")
    print_table(("program", "seconds", "times trendlink's", "last mean", "its linking error"), rows)


def joint_with_errors(table, vcov):
    return irt_core.linking_error(irt_core.link_groups(table, "joint", "haberman", vcov=vcov))


def common_calls():
    small, large = drifting_items(2, 20), drifting_items(8, 500)
    vcov = dense_covariance(large)
    calls = {
        "bisquare, 2 groups, 20 items": lambda: irt_core.link_groups(small),
        "mean-geometric-mean, 2 groups, 20 items": lambda: irt_core.link_groups(small, method="mgm"),
        "the same with the L0 ratio loss": lambda: irt_core.link_groups(small, loss="ratio"),
        "joint Haberman, 8 groups, 500 items, corrected testlet jackknife": lambda: joint_with_errors(
            large, vcov
        ),
    }
    print_table(
        ("link", "milliseconds"), [(name, f"{1000 * timed(work)[0]:.1f}") for name, work in calls.items()]
    )


def largest():
    table = drifting_items(30, 500)
    vcov = dense_covariance(table)
    seconds, _ = best_of(lambda: joint_with_errors(table, vcov), times=1)
    return f"{seconds:.1f}", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rscript", default=shutil.which("Rscript"), help="default: from PATH")
    rscript = parser.parse_args().rscript
    # First and in a process of its own, so that the peak is this link's alone.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        row = pool.submit(largest).result()
    print("A joint Haberman link of 30 groups and 500 items, with its corrected testlet jackknife.\n")
    print_table(("seconds", "peak MB, with 229 MB of covariance"), [row])
    against_sirt(rscript)
    common_calls()


if __name__ == "__main__":
    main()
