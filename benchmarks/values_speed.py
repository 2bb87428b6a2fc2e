"""The speed of a latent regression with ten plausible values, as a ratio to Dire in the same run.

    python benchmarks/values_speed.py [--rscript PATH]

Dire's row needs R with Dire. Times are CPU seconds on one thread, from responses in memory to the values:
ours the best of five after a warm-up, and Dire's a single run. Only ours draws the model's parameters too.
"""

import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from timing import best_of, print_table

import irt_core

DIRE = """
suppressMessages(library(Dire))
folder <- commandArgs(TRUE)[1]
persons <- read.csv(file.path(folder, "persons.csv"))
items <- read.csv(file.path(folder, "items.csv"))
persons$person <- as.character(seq_len(nrow(persons)))
scores <- data.frame(person = persons$person, key = rep(items$item, each = nrow(persons)),
                     score = unlist(persons[items$item], use.names = FALSE))
scores <- scores[!is.na(scores$score), ]
parameters <- data.frame(ItemID = items$item, test = "all", subtest = paste0("d", items$dimension),
                         slope = items$a, difficulty = items$b, guessing = 0, D = 1)
scales <- data.frame(test = "all", subtest = unique(parameters$subtest), location = 0, scale = 1,
                     subtestWeight = 1 / 3)
covariates <- grep("^x", names(persons), value = TRUE)
seconds <- system.time({
  fit <- mml(reformulate(covariates, "all"), stuItems = scores, stuDat = persons[c("person", covariates)],
             idVar = "person", dichotParamTab = parameters, testScale = scales)
  values <- drawPVs(fit, 10L, verbose = FALSE)
})
cat("\n", seconds[1] + seconds[2], "\n")
"""
# Persons, covariates and dimensions. The first is the workload `latreg`, which Dire runs too.
SIZES = ((6_000, 50, 3), (6_000, 300, 3), (6_000, 50, 12), (60_000, 50, 3))


def workload(n_persons, n_covariates, n_dimensions):
    """Each dimension has four clusters of twelve 2PL items, of which a person sees one."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n_persons, n_covariates)).round(4)
    # Like principal components, the first covariates explain most. Together they explain 35%.
    slopes = rng.normal(size=(n_covariates, 1)) + 0.3 * rng.normal(size=(n_covariates, n_dimensions))
    slopes /= np.sqrt(np.arange(1, n_covariates + 1))[:, None]
    slopes *= np.sqrt(0.35 / (slopes**2).sum(axis=0))
    correlations = np.full((n_dimensions, n_dimensions), 0.75) + 0.25 * np.eye(n_dimensions)
    correlations[:3, :3] = [[1, 0.75, 0.8], [0.75, 1, 0.7], [0.8, 0.7, 1]]
    theta = (
        x @ slopes + rng.normal(size=(n_persons, n_dimensions)) @ np.linalg.cholesky(0.65 * correlations).T
    )
    n_items = 48 * n_dimensions
    a, b = rng.lognormal(0.1, 0.3, n_items).round(4), rng.normal(0, 1, n_items).round(4)
    dimension, cluster = np.divmod(np.arange(n_items) // 12, 4)
    seen = rng.integers(4, size=(n_persons, n_dimensions))[:, dimension] == cluster
    scores = np.where(seen, rng.logistic(size=seen.shape) < a * (theta[:, dimension] - b), np.nan)
    names = [f"I{i:03d}" for i in range(n_items)]
    return (
        pl.DataFrame(scores, names, orient="row").fill_nan(None).cast(pl.Int8),
        pl.DataFrame({"item": names, "dimension": dimension + 1, "a": a, "b": b}),
        pl.DataFrame(x, [f"x{j + 1:02d}" for j in range(n_covariates)], orient="row"),
    )


def dire_seconds(rscript, responses, items, covariates):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        covariates.hstack(responses).write_csv(folder / "persons.csv")
        items.write_csv(folder / "items.csv")
        (folder / "dire.R").write_text(DIRE)
        done = subprocess.run(
            [rscript, folder / "dire.R", folder], capture_output=True, text=True, check=True
        )
    return float(done.stdout.split()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rscript", help="the Rscript of an R that has Dire")
    rscript, rows = parser.parse_args().rscript, []
    for size in SIZES:
        responses, items, covariates = data = workload(*size)
        draw = partial(irt_core.plausible_values, responses, items, covariates=covariates)
        draw()
        ours, _ = best_of(draw, 5 if size == SIZES[0] else 2)
        dire = dire_seconds(rscript, *data) if rscript and size == SIZES[0] else None
        rows.append(
            [
                f"{size[0]:,}",
                *size[1:],
                f"{ours:.3f}",
                *([f"{dire:.1f}", f"{dire / ours:.0f}"] if dire else "––"),
            ]
        )
    print_table(["persons", "covariates", "dimensions", "trendlink", "Dire", "ratio"], rows)
