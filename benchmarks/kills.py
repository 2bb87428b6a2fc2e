"""Kill an update at random moments, and check what is left: python benchmarks/kills.py [--kills 100]

Each round starts from the example's first two cycles, delivers the third, and sends SIGKILL. Half of the
moments are spread over the whole update, and half over its publishing, where a fault would cost most.
"""

import argparse
import io
import multiprocessing
import random
import re
import shutil
import sys
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from timing import print_table

from trendlink.flows.cli import main

VIEWS = ("trend", "estimates", "changes", "item_parameters", "linking_errors", "sensitivity")
# The processes start with their libraries loaded, so that no kill is spent on an import.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "trendlink.flows.api.operations",
        "irt_core.trend.scale",
        "irt_core.reporting.results",
        "pandera.polars",
    ]
)


def trendlink(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(word) for word in words])
    assert status == 0, err.getvalue()
    return out.getvalue(), err.getvalue()


def figures(study):
    with duckdb.connect(study / "warehouse" / "trends.duckdb", read_only=True) as connection:
        return [connection.execute(f"FROM history.{view}").fetchall() for view in VIEWS]


def steps_in(progress):
    return set(re.findall(r"^(\w.*): [0-9.]+ s$", progress, re.M))


def logged_update(study, log):
    with log.open("a") as file, redirect_stdout(file), redirect_stderr(file):
        main(["update", str(study), "--direct"])


def interrupted(study, seconds, n_steps):
    """Kill an update so long after it has reported that many steps. Returns its progress."""
    (log := study / "log").touch()
    process = PROCESSES.Process(target=logged_update, args=(study, log))
    process.start()
    while len(steps_in(log.read_text())) < n_steps and process.is_alive():
        time.sleep(0.01)
    start = time.monotonic()
    process.join(seconds)
    process.kill()
    process.join()
    return log.read_text(), time.monotonic() - start, process.exitcode != 0


def run(n_kills, seed, folder):
    start, rng, outcomes = folder / "start", random.Random(seed), Counter()
    trendlink("demo", start, "--copy-only")
    aside = (start / "incoming" / "2023.csv").rename(folder / "2023.csv")
    trendlink("update", start, "--direct")
    aside.rename(start / "incoming" / "2023.csv")

    def fresh():
        shutil.rmtree(folder / "study", ignore_errors=True)
        return shutil.copytree(start, folder / "study")

    progress, whole, _ = interrupted(fresh(), None, 0)
    n_steps = len(steps_in(progress))
    spans = {0: whole, n_steps: interrupted(fresh(), None, n_steps)[1]}
    old, new = figures(start), figures(folder / "study")
    while outcomes.total() < n_kills:
        study, after = fresh(), n_steps if outcomes.total() % 2 else 0
        progress, seconds, was_killed = interrupted(study, rng.uniform(0, spans[after]), after)
        if not was_killed:
            spans[after] = 1.1 * seconds
            continue
        left = figures(study)
        repeated = steps_in(progress) & steps_in(trendlink("update", study, "--direct")[1])
        state = "old" if left == old else "new" if left == new else "BROKEN"
        outcome = "publishing" if after else "whole update", state, len(repeated), figures(study) == new
        outcomes[outcome] += 1
        print(f"Kill {outcomes.total()}: {outcome}", file=sys.stderr, flush=True)
    header = [
        "Killed during",
        "Version left",
        "Steps repeated",
        "Next update gives the same figures",
        "Kills",
    ]
    print_table(header, [(*outcome, count) for outcome, count in sorted(outcomes.items())])
    return all(state != "BROKEN" and not repeated and same for _, state, repeated, same in outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        sys.exit(not run(arguments.kills, arguments.seed, Path(scratch)))
