"""A trend with all its errors under each strategy: python benchmarks/trend_speed.py [ANALYSIS ...]

The four cycles of `mixed`, with weights and testlets, against PyPI mirt's bare fit of one of them
(`pip install mirt`). Times are CPU seconds on one thread, the best of two after a warm-up.
"""

import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"

import argparse
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
from timing import best_of, fit_with_mirt, print_table, read_cycle, workload

import irt_core
from irt_core import sampling

# The options, and the share of mirt's time that is the target.
ANALYSES = {
    "default": ({}, 0.2),
    **{link: ({"link": link}, 0.2) for link in ("mgm", "haberman", "haebara", "sl")},
    "fixed": ({"calibration": "fixed"}, 0.4),
    "concurrent": ({"calibration": "concurrent"}, 0.4),
    "3pl": ({"model": "3pl"}, 0.4),
    "regularized": ({"calibration": "regularized"}, 0.8),
}


def mixed(folder, n_rows=None):
    """Return the trend as a function of its options: with weights alone, and with 150 replicates."""
    cycles = {path.stem: read_cycle(path, n_rows) for path in workload("mixed", folder)}
    items = pl.read_csv(Path(folder) / "mixed" / "items.csv")
    data = {name: scores for name, (_, scores) in cycles.items()}
    trend = partial(irt_core.estimate_trend, data, testlets=dict(items.select("item", "testlet").iter_rows()))
    designs = {
        name: sampling.jackknife(table["weight"], table["jkzone"], table["jkrep"], full=True)
        for name, (table, _) in cycles.items()
    }
    weights = {name: table["weight"] for name, (table, _) in cycles.items()}
    return partial(trend, pweights=weights), partial(trend, designs=designs)


def main(names, folder):
    scores = read_cycle(workload("mixed", folder)[0])[1].fill_null(-1).to_numpy(order="c")
    peer, rows = best_of(partial(fit_with_mirt, scores), 2)[0], []
    for name in names:
        options, target = ANALYSES[name]
        mixed(folder, 2000)[0](**options)
        plain, replicated = (best_of(partial(trend, **options), 2)[0] for trend in mixed(folder))
        figures = (plain, plain / peer, target, replicated, replicated / plain)
        rows.append((name, *(f"{figure:.2f}" for figure in figures)))
    print(f"PyPI mirt fits one cycle in {peer:.1f} s.\n")
    print_table(("Analysis", "Seconds", "Of mirt's", "Target", "With 150 replicates", "Times as long"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("analyses", nargs="*", default=list(ANALYSES), help=", ".join(ANALYSES))
    parser.add_argument("--workloads", default=Path(tempfile.gettempdir()) / "trendlink-workloads")
    arguments = parser.parse_args()
    main(arguments.analyses, arguments.workloads)
