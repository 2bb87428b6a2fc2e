"""The speed of calibration, as ratios to peers in the same run.

    python benchmarks/calibration_speed.py [fits] [strategies] [replicates] [scaling] [--rscript PATH]

`fits` needs `pip install mirt`; TAM's rows need R with TAM and MASS. Times are CPU seconds on one thread,
from responses in memory to the optimum, the best of three after a warm-up (slow peers run once).
"""

import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"

import argparse
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from timing import best_of, fit_with_mirt, print_table, read_cycle, workload

import irt_core
from irt_core import sampling

PEER_MEMORY, PEER_SECONDS = 16 * 2**30, 3600
TAM = """
suppressMessages(library(TAM))
arguments <- commandArgs(TRUE)
cycles <- lapply(arguments[-1], function(file) { x <- read.csv(file); x[grepl("^I[0-9]+$", names(x))] })
control <- list(nodes = seq(-6, 6, length.out = 61), progress = FALSE)
fit <- function(x, ...) tam.mml.2pl(x, control = control, verbose = FALSE, ...)$deviance
if (arguments[1] == "concurrent") {
  items <- unique(unlist(lapply(cycles, names)))
  all <- do.call(rbind, lapply(cycles, function(x) { x[setdiff(items, names(x))] <- NA; x[items] }))
  group <- rep(seq_along(cycles), sapply(cycles, nrow))
  seconds <- system.time(deviance <- fit(all, group = group))
} else {
  seconds <- system.time(deviance <- sum(sapply(cycles, fit)))
}
cat("\n", seconds[1] + seconds[2], -deviance / 2, "\n")
"""


def fits(args):
    rows = []
    # mirt puts no prior on guessing, so the 3PL is also fitted with a nearly flat one.
    for name, model, options in (
        ("study", "2PL", {}),
        ("national", "2PL", {}),
        ("mixed", "2PL", {}),
        ("national", "3PL", {}),
        ("national", "3PL", {"prior_c": (1.1, 1.1)}),
    ):
        scores = read_cycle(workload(name, args.workloads)[0])[1].fill_null(-1).to_numpy(order="c")
        irt_core.calibrate([scores], model), fit_with_mirt(scores[:300, :20].clip(0), model)
        ours, fit = best_of(partial(irt_core.calibrate, [scores], model, **options))
        if not options:
            theirs, peer = best_of(partial(fit_with_mirt, scores, model), 1 if model == "3PL" else 3)
        likelihoods = f"{fit.log_likelihood:,.2f}", f"{peer.log_likelihood:,.2f}"
        label = model + ", flat prior" * bool(options)
        rows.append((name, label, f"{ours:.4f}", f"{theirs:.3f}", f"{theirs / ours:.0f}", *likelihoods))
    print_table(
        ("Workload", "Model", "trendlink s", "PyPI mirt s", "Ratio", "Our log-likelihood", "mirt's"), rows
    )


def defaults(args):
    """What choosing the models costs where there is no guessing, and the WLE against the EAP."""
    rows = []
    for name in ("national", "mixed"):
        data = [read_cycle(workload(name, args.workloads)[0])[1].fill_null(-1).to_numpy(order="c")]
        (auto, fit), (plain, _) = (
            best_of(partial(irt_core.calibrate, data, model)) for model in ("auto", "2pl")
        )
        wle, eap = (best_of(partial(irt_core.person_scores, fit, method))[0] for method in ("wle", "eap"))
        rows += [(f"{name}: auto against 2PL", auto, plain), (f"{name}: WLE against EAP", wle, eap)]
    print_ratios(rows)


def strategies(args):
    data = {name: scores for name, (_, scores) in national(args.workloads).items()}
    irt_core.calibrate(data, calibration="concurrent")
    separate, apart = best_of(lambda: irt_core.calibrate(data))
    concurrent, fit = best_of(lambda: irt_core.calibrate(data, calibration="concurrent"))
    tests, _ = best_of(lambda: irt_core.detect_dif(apart, method="lrt"), 2)
    rows = [
        ("Concurrent fit against the four separate ones", concurrent, separate),
        ("Likelihood-ratio tests against one concurrent fit", tests, concurrent),
    ]
    if args.rscript:
        seconds, likelihood = tam(args, "concurrent")
        label = f"TAM's concurrent fit ({likelihood:,.2f}) against ours ({fit.log_likelihood:,.2f})"
        rows.append((label, seconds, concurrent))
    print_ratios(rows)


def replicates(args):
    cycles = national(args.workloads)
    data = {name: scores for name, (_, scores) in cycles.items()}
    designs = {
        name: sampling.jackknife(table["weight"], table["jkzone"], table["jkrep"], full=True)
        for name, (table, _) in cycles.items()
    }
    one, two = (
        best_of(
            lambda n=n: irt_core.estimate_trend(data, designs=designs, threads=n), clock=time.perf_counter
        )
        for n in (1, 2)
    )
    assert one[1].changes.equals(two[1].changes)
    rows = [("Trend with 4 × 150 recalibrations, one thread against two (wall)", one[0], two[0])]

    def each_alone(threads):
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda n: irt_core.estimate_trend([data[n]], designs=[designs[n]]), data))

    alone = [best_of(partial(each_alone, n), clock=time.perf_counter)[0] for n in (1, 2)]
    rows.append(("The recalibrations without the link, one thread against two (wall)", *alone))
    if args.rscript:
        rows.append(("TAM's four fits against that trend on one thread", tam(args, "separate")[0], one[0]))
    print_ratios(rows)


def scaling(args):
    def seconds(n_groups=3, N=10_000, I=30):  # noqa: E741
        data = irt_core.sim_trend_data(n_groups, N, I, mu=np.zeros(n_groups), dif="random", seed=1)
        return best_of(lambda: irt_core.calibrate(data))[0], best_of(
            lambda: irt_core.estimate_trend(data), 2
        )[0]

    seconds(N=500)
    base, rows = seconds(), []
    for what, larger in (("persons", {"N": 100_000}), ("items", {"I": 300}), ("cycles", {"n_groups": 30})):
        for work, large, small in zip(("Fits", "Trend with errors"), seconds(**larger), base, strict=True):
            rows.append((f"{work}, ten times the {what}", large, small))
    print_ratios(rows)


@cache
def national(folder):
    return {path.stem: read_cycle(path) for path in workload("national", folder)}


def tam(args, kind):
    """Return TAM's CPU seconds and log-likelihood."""
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder) / "fit.R").write_text(TAM)
        done = subprocess.run(
            [args.rscript, script, kind, *workload("national", args.workloads)],
            capture_output=True,
            text=True,
            check=True,
            timeout=PEER_SECONDS,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (PEER_MEMORY, PEER_MEMORY)),
        )
    return tuple(map(float, done.stdout.split()[-2:]))


def print_ratios(rows):
    cells = [
        (label, f"{first:.3f}", f"{second:.3f}", f"{first / second:.2f}") for label, first, second in rows
    ]
    print_table(("Work", "Seconds", "Against", "Ratio"), cells)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fits, defaults, strategies, replicates, scaling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--workloads", default=Path(tempfile.gettempdir()) / "trendlink-workloads")
    parser.add_argument("--rscript", help="an Rscript that has TAM; without it TAM is left out")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
