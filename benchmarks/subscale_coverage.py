"""How often the 95% intervals for changes in subscales and composites hold the true change."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish, run_all
from scipy import stats

from trendlink.flows import open_warehouse, update

PERSONS, SCHOOL_SIZE, N_COVARIATES, ITEMS, COMMON, DRIFT_SD = 2000, 20, 20, 16, 12, 0.15
# Of algebra, geometry, data and reading. The first three are the subscales of mathematics.
TRAITS = ("math/algebra", "math/geometry", "math/data", "reading")
CORRELATIONS = np.array(
    [[1, 0.85, 0.85, 0.75], [0.85, 1, 0.85, 0.75], [0.85, 0.85, 1, 0.75], [0.75, 0.75, 0.75, 1]]
)
MEANS, SDS, GAPS = np.array([0.4, 0.0, 0.2, -0.1]), np.array([1.1, 1.0, 1.0, 1.05]), (0.3, 0.5)
STUDY = """
[data]
files = "20*.csv"
cluster = "school"
groups = {{ sex = "sex" }}
background = ["x*"]

[population]
percentiles = [10]

{scales}

[analyses.main]
model = "2pl"
"""
DESIGNS = {
    "subscales": '[scale.domains.math]\nsubscales = ["area"]\nlevels = [0.5]',
    "composite": "[scale.composites.total]\nlevels = [0.5]\n"
    "weights = { algebra = 0.4, geometry = 0.3, reading = 0.3 }",
}
WEIGHTS = np.array([0.4, 0.3, 0, 0.3])
PREAMBLE = """# Coverage of 95% intervals for subscales and composites

`python benchmarks/subscale_coverage.py --replications {replications} --seed {seed}`

Studies of two cycles, each with 2,000 persons in 100 schools and 20 background variables, under the default
link. Four traits correlate 0.75 to 0.85, and their means change by 0.4, 0, 0.2 and -0.1. Each has 16 2PL
items, of which 12 recur and drift with SD 0.15. Half the persons lack the last trait. The first three are the
subscales of one domain or, in the other design, domains, of which two form a composite with the last.
Coverage is in percent, ± its Monte Carlo standard error; a study gives three intervals for subscales."""


def write_study(folder, design, rng):
    n_items = 2 * ITEMS - COMMON
    trait, place = np.divmod(np.arange(4 * n_items), n_items)
    a, b = rng.lognormal(0.3, 0.25, len(trait)), rng.normal(0, 0.8, len(trait))
    names, areas = (
        np.array([f"Q{i:02d}" for i in range(len(trait))]),
        np.array([t.split("/")[-1] for t in TRAITS]),
    )
    domains = np.where(trait == 3, "reading", "math") if design == "subscales" else areas[trait]
    items = pl.DataFrame({"item": names, "max_score": 1, "domain": domains, "area": areas[trait]})
    items.write_csv(folder / "items.csv")
    root, school = np.linalg.cholesky(CORRELATIONS), np.arange(PERSONS) // SCHOOL_SIZE
    slopes = np.linalg.qr(rng.normal(size=(N_COVARIATES, 4)))[0]
    for cycle, given in enumerate((place < ITEMS, place >= ITEMS - COMMON)):
        x, sex = rng.normal(size=(PERSONS, N_COVARIATES)), rng.integers(2, size=PERSONS)
        z = 0.5 * x @ slopes + np.sqrt(0.15) * rng.normal(size=(school[-1] + 1, 4))[school]
        z = (z + np.sqrt(0.6) * rng.normal(size=(PERSONS, 4))) @ root.T
        theta = cycle * MEANS + SDS**cycle * z + GAPS[cycle] * (sex[:, None] - 0.5)
        drifted = b + cycle * rng.normal(0, DRIFT_SD, len(b))
        scores = 1.0 * (rng.logistic(size=(PERSONS, len(a))) < a * (theta[:, trait] - drifted))
        scores[np.ix_(rng.random(PERSONS) < 0.5, trait == 3)] = np.nan
        persons = pl.DataFrame(x.round(3), [f"x{j}" for j in range(N_COVARIATES)]).with_columns(
            school=school, sex=sex
        )
        answers = pl.DataFrame(scores[:, given], names[given].tolist()).fill_nan(None).cast(pl.Int8)
        persons.hstack(answers).write_csv(folder / f"{2020 + 3 * cycle}.csv")
    (folder / "study.toml").write_text(STUDY.format(scales=DESIGNS[design]))


def true_changes(weights, unit):
    """Of a weighted sum of the traits. `unit` is a trait's first SD on the reporting scale."""
    grid, figures = np.linspace(-6, 6, 4001), []
    for cycle in (0, 1):
        loadings, gap = weights * SDS**cycle, GAPS[cycle]
        mean, within = cycle * weights @ MEANS, np.sqrt(loadings @ CORRELATIONS @ loadings)
        below = sum(stats.norm.cdf(grid, mean + side * gap, within) for side in (-0.5, 0.5)) / 2
        points = grid * unit / np.hypot(1, GAPS[0] / 2)
        factor = points[-1] / grid[-1]
        moments = [mean, np.hypot(within, gap / 2), mean + gap / 2, -gap]
        figures.append(
            [*np.multiply(moments, factor), np.interp(0.1, below, points), 1 - np.interp(0.5, points, below)]
        )
    return np.diff(figures, axis=0)[0]


FIGURES = {
    "mean": ("mean", "all", None),
    "SD": ("sd", "all", None),
    "a group's mean": ("mean", "1", None),
    "gap": ("mean", "0", "1"),
    "10th percentile": ("p10", "all", None),
    "share from 0.5 up": ("share_at_or_above_0.5", "all", None),
}


def replicate(design, number, seed):
    with TemporaryDirectory() as name:
        write_study(Path(name), design, np.random.default_rng([seed, list(DESIGNS).index(design), number]))
        update(name)
        with open_warehouse(name) as warehouse:
            changes = warehouse.table("changes").rows_by_key(
                ["domain", "statistic", "group_value", "versus"], named=True, unique=True
            )
    if design == "composite":
        truths = {"total": true_changes(WEIGHTS, 1.0)}
    else:
        # The unit of mathematics is about the SD of the mean of its three traits.
        between = (GAPS[0] / 2) ** 2
        unit = np.sqrt((1 + between) / (CORRELATIONS[:3, :3].mean() + between))
        truths = {name: true_changes(np.eye(4)[t], unit) for t, name in enumerate(TRAITS[:3])}
    for scale, truth in truths.items():
        for (figure, keys), change in zip(FIGURES.items(), truth, strict=True):
            row = changes[(scale, *keys)]
            yield {"design": design, "change in": figure} | judged(row, row["estimate"], change)


def simulate(design, seed, first, last):
    return [row for number in range(first, last) for row in replicate(design, number, seed)]


if __name__ == "__main__":
    given = parser_of(__doc__, replications=200).parse_args()
    starts = range(0, given.replications, 10)
    pieces = [
        (design, given.seed, start, min(start + 10, given.replications))
        for design in DESIGNS
        for start in starts
    ]
    groups = pl.concat(run_all(simulate, pieces, given)).group_by("design", "change in", maintain_order=True)
    table = groups.agg(intervals=pl.col("covers").count(), coverage=coverage(), **accuracy())
    publish([PREAMBLE.format(**vars(given)), table], given.out)
