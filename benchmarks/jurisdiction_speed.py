"""The speed of jurisdictions' trends, as ratios within one run.

    python benchmarks/jurisdiction_speed.py [scaling] [fit]

`fit` needs `pip install mirt`. Times are CPU seconds on one thread, after a warm-up.
"""

import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"

import sys
from functools import partial

import numpy as np
from scipy.special import expit
from timing import best_of, print_table

import irt_core

N_PERSONS, N_ITEMS, N_BLOCKS = 2000, 100, 10


def cycle(n_jurisdictions, seed):
    """Scores with −1 for missing, on three of ten blocks for each person; and the persons' jurisdictions."""
    items, rng = np.random.default_rng(0), np.random.default_rng(seed)
    a, b = items.lognormal(0, 0.3, N_ITEMS), items.normal(0, 1, N_ITEMS)
    labels = np.repeat(np.arange(n_jurisdictions), N_PERSONS)
    theta = rng.normal(np.linspace(-0.8, 0.8, n_jurisdictions)[labels], 0.9)
    scores = rng.random((len(theta), N_ITEMS)) < expit(a * (theta[:, None] - b))
    block = (
        np.arange(N_ITEMS) * N_BLOCKS // N_ITEMS - rng.integers(N_BLOCKS, size=(len(theta), 1))
    ) % N_BLOCKS
    return np.where(np.isin(block, [0, 1, 3]), scores, -1), labels


def trend(cycles, **options):
    data, labels = ({str(c): each[k] for c, each in enumerate(cycles)} for k in (0, 1))
    return irt_core.estimate_trend(data, jurisdictions=labels, **options).changes


def scaling():
    trend([cycle(2, 1), cycle(2, 2)])
    few, many = (best_of(partial(trend, [cycle(n, 1), cycle(n, 2)]), 2)[0] for n in (8, 80))
    row = ("Two cycles with all errors", f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}")
    print_table(("Work", "8 jurisdictions", "80", "Ratio"), [row])


def fit():
    from mirt.multigroup import fit_multigroup

    scores, labels = cycle(20, 1)
    ours, _ = best_of(partial(trend, [(scores, labels)], model="2pl", unique="none"))
    theirs, _ = best_of(partial(fit_multigroup, scores, labels, "2PL", invariance="scalar", n_quadpts=41), 1)
    row = ("20 jurisdictions, ours with all errors", f"{ours:.3f}", f"{theirs:.1f}", f"{theirs / ours:.0f}")
    print_table(("Work", "trendlink s", "PyPI mirt s", "Ratio"), [row])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scaling, fit)}
    if not set(sys.argv[1:]) <= parts.keys():
        raise SystemExit(__doc__)
    for name in sys.argv[1:] or parts:
        parts[name]()
