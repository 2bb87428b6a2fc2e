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
import polars as pl
from scipy.special import expit
from timing import best_of, print_table

import irt_core
from irt_core.calibration.prepare import prepare
from irt_core.data.frames import to_samples
from irt_core.jurisdictions.multigroup import ROUGH, fit_multigroup
from irt_core.jurisdictions.samples import split
from irt_core.options.fit import FitOptions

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
    return np.where(np.isin(block, [0, 1, 3]), scores, -1).astype(np.int8), labels


def trend(cycles, **options):
    data, labels = ({str(c): each[k] for c, each in enumerate(cycles)} for k in (0, 1))
    return irt_core.estimate_trend(data, jurisdictions=labels, **options).changes


def scaling():
    trend([cycle(2, 1), cycle(2, 2)])
    few, many = (best_of(partial(trend, [cycle(n, 1), cycle(n, 2)]), 2)[0] for n in (8, 80))
    row = ("Two cycles with all errors", f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}")
    print_table(("Work", "8 jurisdictions", "80", "Ratio"), [row])


def bare_fit(scores, labels):
    """Common 2PL items and each jurisdiction's mean and SD, from the arrays and without errors."""
    (sample,) = to_samples([scores]).values()
    items = prepare("cycle", sample, FitOptions.of(model="2pl"), {})
    fit = fit_multigroup(split(sample, pl.Series(labels)), items, ROUGH)
    return fit.solution.point.log_likelihoods.sum()


def fit():
    from mirt import multigroup

    scores, labels = cycle(20, 1)
    bare, ours = best_of(partial(bare_fit, scores, labels), 6)
    whole, _ = best_of(partial(trend, [(scores, labels)], model="2pl", unique="none"))
    peer = partial(
        multigroup.fit_multigroup, scores.astype(int), labels, "2PL", invariance="scalar", n_quadpts=41
    )
    theirs, result = best_of(peer, 1)
    # A time counts only if the fit is as good.
    assert ours > result.log_likelihood - 0.15, (ours, result.log_likelihood)
    rows = [
        (work, f"{seconds:.3f}", f"{theirs:.1f}", f"{theirs / seconds:.0f}")
        for work, seconds in (("20 jurisdictions, the fit alone", bare), ("Ours with all errors", whole))
    ]
    print_table(("Work", "trendlink s", "PyPI mirt s", "Ratio"), rows)
    print(f"Log-likelihoods: {ours:.2f}, and mirt's {result.log_likelihood:.2f}.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scaling, fit)}
    if not set(sys.argv[1:]) <= parts.keys():
        raise SystemExit(__doc__)
    for name in sys.argv[1:] or parts:
        parts[name]()
