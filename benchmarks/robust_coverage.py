"""How often the 95% interval of a robust link covers the true mean.

    python benchmarks/robust_coverage.py [--replications 1000] [--out benchmarks/results/robust_coverage.md]

Item parameters are drawn directly, with the sampling covariance of about 1,000 persons a group.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl
from replications import coverage, judged, parser_of, publish, run_all

import irt_core

OWN, SHARED = 0.005, 0.001  # sampling variances: each parameter's own, and that common to a group's b
LOSSES = {
    "Haberman, p = 1": {"method": "haberman", "pow": 1},
    "Haberman, p = 0.5": {"method": "haberman", "pow": 0.5},
    "ratio": {"loss": "ratio"},
    "Gaussian, auto ε": {"loss": "gaussian", "eps": "auto"},
    "MAD": {"loss": "mad"},
}


@dataclass(frozen=True)
class Design:
    n_items: int
    drift: str  # none; normal (SD 0.3); sparse (each item ±0.8 with chance 0.2); testlet (in fours)
    errors: str | None = None
    n_groups: int = 2
    rasch: bool = True

    def __str__(self):
        model = "Rasch" if self.rasch else f"2PL, {self.n_groups} groups"
        return f"{self.n_items} items, {self.drift} drift, {model}, {self.errors or 'bootstrap'}"


GRID = [
    Design(10, "normal"),
    Design(20, "normal"),
    Design(40, "normal"),
    Design(20, "none"),
    Design(20, "sparse"),
    Design(40, "testlet"),
    Design(20, "normal", "jackknife"),
]
# Each with the share of the replications that it gets.
OTHERS = {
    "joint Haberman, p = 0.5": (
        Design(15, "normal", n_groups=3, rasch=False),
        {"approach": "joint", "pow": 0.5},
        0.3,
    ),
    "Haebara, p = 0.5": (
        Design(20, "normal", rasch=False),
        {"method": "haebara", "pow": 0.5, "theta": np.linspace(-4, 4, 21)},
        0.2,
    ),
}


def drift_of(rng, design):
    shape = (design.n_groups - 1, design.n_items)
    if design.drift == "sparse":
        return rng.choice([-0.8, 0, 0.8], shape, p=[0.1, 0.8, 0.1])
    if design.drift == "testlet":
        return rng.normal(0, 0.25, shape)[:, np.arange(design.n_items) // 4] + rng.normal(0, 0.15, shape)
    return rng.normal(0, 0.3 if design.drift == "normal" else 0, shape)


def covariance(groups, items, rasch):
    labels = [(item, name) for item in items for name in ("b" if rasch else "ab")]
    location = np.array([name == "b" for _, name in labels])
    matrix = OWN * np.eye(len(labels)) + SHARED * np.outer(location, location)
    return irt_core.Covariance.from_blocks(([(g, *label) for label in labels], matrix) for g in groups)


def simulate(row, link, seed, replications):
    """A record for each replication, on the last group's mean. `row` is a place in GRID, or None."""
    design, keys = OTHERS[link][:2] if row is None else (GRID[row], LOSSES[link])
    # Designs that differ only in their error estimator meet the same data.
    rng = np.random.default_rng([seed, *map(ord, str(design).rpartition(",")[0])])
    shape = (design.n_groups, design.n_items)
    groups, items = (tuple(map(str, range(size))) for size in shape)
    vcov, mu = covariance(groups, items, design.rasch), 0.3 * np.arange(design.n_groups)[:, None]
    testlets = {item: str(int(item) // 4) for item in items} if design.drift == "testlet" else {}
    cells, records = pl.DataFrame(list(product(groups, items)), ["group", "item"], orient="row"), []
    for _ in range(replications):
        noise = rng.normal(0, OWN**0.5, (2, *shape))
        a = np.ones(shape) if design.rasch else rng.uniform(0.8, 1.6, design.n_items) + noise[0]
        b = rng.normal(size=design.n_items) - mu + noise[1] + rng.normal(0, SHARED**0.5, mu.shape)
        b[1:] += drift_of(rng, design)
        table = cells.with_columns(a=a.ravel(), b=b.ravel())
        found = irt_core.link_groups(table, vcov=vcov, fixed_scale=design.rasch, **keys)
        changes = irt_core.linking_error(found, design.errors, cluster=testlets).changes
        change = changes.row(design.n_groups - 2, named=True)
        records.append(judged(change, change["estimate"], mu[-1, 0]))
    return records


def summary(runs):
    ratio = ((pl.col("error") ** 2).mean() / (pl.col("miss") ** 2).mean()).sqrt().round(2)
    return runs.select(pl.format("{} ({})", coverage(), ratio)).item()


def report(grid, others, replications):
    table = [
        {"design": str(design)} | {name: summary(runs) for name, runs in row.items()}
        for design, row in grid.items()
    ]
    rest = [
        {
            "link": name,
            "design": str(OTHERS[name][0]),
            "replications": runs.height,
            "without an interval": runs["covers"].null_count(),
            "coverage": summary(runs),
        }
        for name, runs in others.items()
    ]
    missing = sum(runs["covers"].null_count() for row in grid.values() for runs in row.values())
    return [
        "# Coverage under robust losses",
        f"`python benchmarks/robust_coverage.py`, {replications} replications a cell. Each entry is the "
        "percentage of 95% intervals for the last group's mean that cover ± its Monte Carlo standard error "
        "and, in brackets, the root mean square of the stated total error over that of the actual error. The "
        f"bootstrap is the default. Links without an interval in the first table: {missing}.",
        "Drift is normal (SD 0.3), sparse (each item ±0.8 with chance 0.2), or shared by testlets of four "
        "items (SD 0.25, and 0.15 within). Item parameters are drawn directly, with the sampling variance of "
        "about 1,000 persons a group. The ratio, Gaussian and MAD links are mean-mean links.",
        pl.DataFrame(table),
        pl.DataFrame(rest),
    ]


def main():
    given = parser_of(__doc__.splitlines()[0], 1000).parse_args()
    n, seed = given.replications, given.seed
    pieces = [(row, link, seed, n) for row in range(len(GRID)) for link in LOSSES]
    pieces += [(None, link, seed, max(int(share * n), 2)) for link, (_, _, share) in OTHERS.items()]
    runs = {piece[:2]: table for piece, table in zip(pieces, run_all(simulate, pieces, given), strict=True)}
    grid = {design: {link: runs[row, link] for link in LOSSES} for row, design in enumerate(GRID)}
    others = {link: runs[None, link] for link in OTHERS}
    publish(report(grid, others, n), given.out)


if __name__ == "__main__":
    main()
