"""The speed of `irt_core.analyze` against R's survey package.

    python benchmarks/analysis_speed.py [--rscript PATH]

100,000 persons in 20 countries, with 10 plausible values and 80 Fay replicates: the means of 40 cells, and
one regression on five predictors. The comparison needs R with survey and mitools. Times are CPU seconds on
one thread from data in memory: ours the best of five after a warm-up, and R's from one run.

Then a question that needs its own plausible values is timed against the report, on both example studies:
the CPU seconds of the whole command, with and without its imports, as the best of three.
"""

import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"

import argparse
import shutil
import subprocess
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
import polars as pl
from timing import best_of, print_table
from update_speed import trendlink

import irt_core
from irt_core import sampling
from trendlink.flows import open_warehouse
from trendlink.flows.cli import main

PREDICTORS = "female + escs + migrant + age + interest"
VALUES = {"score": [f"pv{m}" for m in range(1, 11)]}
DRAWN = {"example": ((), "score ~ sex * region"), "programme": (("--programme",), "score ~ ses * sex")}
SURVEY = f"""
suppressMessages({{library(survey); library(mitools)}})
x <- read.csv(commandArgs(TRUE)[1], colClasses = "numeric")
seconds <- function(work) sum(system.time(work)[1:2])
values <- paste0("pv", 1:10)
set_up <- seconds(design <- svrepdesign(
  data = x, weights = ~weight, repweights = "^rep[0-9]+$", type = "Fay", rho = 0.5, mse = TRUE))
means <- seconds(cells <- MIcombine(lapply(values, function(v)
  svyby(reformulate(v), ~country + female, design, svymean))))
regression <- seconds(fit <- MIcombine(lapply(values, function(v)
  svyglm(reformulate("{PREDICTORS}", v), design))))
figures <- c(coef(cells)[1], SE(cells)[1], coef(fit)[3], SE(fit)[3])
cat(set_up, means, regression, format(figures, digits = 12))
"""


def workload(seed=1):
    """Countries of 160 schools, two to a stratum."""
    rng, n = np.random.default_rng(seed), 100_000
    country, school = np.arange(n) // 5000, np.arange(n) % 5000 % 160
    advantage = rng.normal(size=(20, 160))[country, school]
    columns = {
        "female": rng.integers(2, size=n),
        "escs": 0.5 * advantage + 0.85 * rng.normal(size=n),
        "migrant": rng.binomial(1, 0.15, n),
        "age": rng.uniform(-0.5, 0.5, n),
        "interest": rng.normal(size=n),
    }
    score = np.dot([-8, 25, -20, 12, 10], list(columns.values())) + 25 * advantage
    score += rng.normal(480, 40, 20)[country] + rng.normal(0, 65, n)
    columns |= {name: score + rng.normal(0, 30, n) for name in VALUES["score"]}
    weight = rng.lognormal(3, 0.4, (20, 160))[country, school]
    # Paley's Hadamard matrix of order 80, from the quadratic residues of 79.
    hadamard, numbers = np.ones((80, 80)), np.arange(79)
    hadamard[1:, 1:] = 2 * np.isin(np.subtract.outer(numbers, numbers) % 79, numbers[1:] ** 2 % 79) - 1
    factors = 1 + 0.5 * (2 * (school % 2) - 1) * hadamard[school // 2].T
    replicates = {f"rep{r}": weight * factor for r, factor in enumerate(factors, 1)}
    return pl.DataFrame({"country": country + 1, "weight": weight} | columns | replicates)


def ours(frame):
    """The seconds of the set-up, the means and the regression, then two estimates with their errors."""

    def set_up():
        return sampling.fay(frame["weight"], frame.select(pl.col(r"^rep\d+$")))

    def ask(question, by=()):
        return irt_core.analyze(frame, question, values=VALUES, design=design, by=by).table

    # A design finds its primary units when it is first used, and keeps them.
    seconds, _ = best_of(lambda: set_up().primary_units(), 6)
    design = set_up()
    for_means, means = best_of(lambda: ask("score", ["country", "female"]), 6)
    for_regression, fit = best_of(lambda: ask(f"score ~ {PREDICTORS}"), 6)
    figures = [table["estimate", "standard_error"].row(row) for table, row in ((means, 0), (fit, 2))]
    return np.array([seconds, for_means, for_regression, *np.ravel(figures)])


def survey(frame, rscript):
    with tempfile.TemporaryDirectory() as folder:
        data, script = Path(folder) / "persons.csv", Path(folder) / "survey.R"
        frame.write_csv(data)
        script.write_text(SURVEY, encoding="utf-8")
        output = subprocess.run([rscript, script, data], capture_output=True, text=True, check=True).stdout
    return np.array(output.split(), float)


def quietly(words):
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        assert main(list(map(str, words))) == 0


def against_report():
    rows = []
    for name, (option, question) in DRAWN.items():
        with tempfile.TemporaryDirectory() as folder:
            study = Path(folder) / "study"
            trendlink("demo", study, "--direct", *option)
            with open_warehouse(study) as warehouse:
                assert "drawn" in warehouse.analyze(question).table["plausible_values"]
            commands = ("analyze", question, study), ("report", study, "--out", Path(folder) / "report.html")
            times = {
                "a new process": [min(trendlink(*words)[1] for _ in range(3)) for words in commands],
                "after a first call": [best_of(partial(quietly, words), 4)[0] for words in commands],
            }
        for start, (asked, report) in times.items():
            rows.append((name, question, start, f"{asked:.2f}", f"{report:.2f}", f"{asked / report:.2f}"))
    print_table(["Study", "Question", "In", "analyze", "report", "Ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rscript", default=shutil.which("Rscript"))
    rscript, persons = parser.parse_args().rscript, workload()
    results = {"trendlink": ours(persons)} | ({"survey": survey(persons, rscript)} if rscript else {})
    rows = [
        (name, *(f"{s:.3f}" for s in (*result[:3], result[:3].sum()))) for name, result in results.items()
    ]
    if rscript:
        np.testing.assert_allclose(results["trendlink"][3:], results["survey"][3:], rtol=1e-7)
        theirs, mine = (
            np.append(results[name][:3], results[name][:3].sum()) for name in ("survey", "trendlink")
        )
        rows.append(("ratio", *(f"{ratio:.0f}" for ratio in theirs / mine)))
    print_table(["", "Set-up", "Means", "Regression", "Total"], rows)
    against_report()
