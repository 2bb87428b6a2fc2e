"""Write the `programme` workload: python benchmarks/make_programme.py FOLDER [--jurisdictions N] ...

An international study as PISA runs it. Each booklet has two clusters of each of two domains, out of three.
A third of the items are multiple choice with guessing, and each cycle replaces one cluster of each domain.
Items drift between cycles and keep a DIF of their own in each jurisdiction. Schools are sampled in pairs,
for Fay's replicates. It shares no code with trendlink.
"""

import argparse
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import polars as pl

DOMAINS = ("math", "reading", "science")
CLUSTERS, N_REPLICATES = 6, 80
DIF_SD, DRIFT_SD = 0.15, 0.05
STUDY = """name = "programme"

[data]
jurisdiction = "country"
person = "person"
weight = "weight"
school = "school"
replicates = {{ method = "fay", columns = "rep*" }}
groups = {{ sex = "sex"{regions} }}
background = ["bg*"]

{cycles}
[scale]
mean = 500
sd = 100
levels = [400, 475, 550, 625]

[averages.all_members]
"""


@dataclass(frozen=True)
class Programme:
    jurisdictions: int = 80
    cycles: int = 8
    persons: int = 6000  # in each jurisdiction and cycle
    cluster_size: int = 14
    background: int = 100
    regions: int = 0  # a second grouping, of schools


def balanced_signs():
    """(replicates, zones): Paley's Hadamard matrix of order 80, without its constant column."""
    q = N_REPLICATES - 1
    is_square = np.isin(np.arange(q), np.arange(q) ** 2 % q)
    return np.vstack([np.where(is_square, 1, -1)[(np.arange(q)[:, None] - np.arange(q)) % q], -np.ones(q)])


def write(folder, size, seed=1):
    """Write the study, with one file a cycle. Return the true means, (cycles, jurisdictions, domains)."""
    rng = np.random.default_rng(seed)
    shape = (len(DOMAINS), CLUSTERS + size.cycles - 1, size.cluster_size)
    names = np.array([f"{DOMAINS[d][0].upper()}{k:02d}{i:02d}" for d, k, i in np.ndindex(shape)]).reshape(
        shape
    )
    choice = rng.random(shape) < 1 / 3
    a, b, c = rng.lognormal(0.2, 0.25, shape), rng.normal(0, 0.9, shape), 0.2 * choice
    dif = rng.normal(0, DIF_SD, (size.jurisdictions, *shape))
    steps = rng.normal(0, 0.07, (size.cycles, size.jurisdictions, len(DOMAINS)))
    means = rng.normal(0, 0.4, (size.jurisdictions, 1)) + np.cumsum(steps, axis=0)
    loadings = rng.uniform(0, 0.7, size.background)

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    years = [str(2000 + 3 * cycle) for cycle in range(size.cycles)]
    for cycle, year in enumerate(years):
        used, drifted = np.s_[:, cycle : cycle + CLUSTERS], b + rng.normal(0, DRIFT_SD, shape)
        with (folder / f"{year}.csv").open("wb") as file:
            for j in range(size.jurisdictions):
                persons, theta = sample(rng, size, means[cycle, j], loadings)
                scores = answers(rng, theta, a[used], (drifted + dif[j])[used], c[used])
                responses = pl.DataFrame(scores, schema=list(names[used].ravel()), orient="row")
                table = persons.hstack(responses.select(pl.all().replace(-1, None)))
                table.insert_column(0, pl.Series("country", [f"C{j:02d}"] * size.persons))
                table.write_csv(file, include_header=j == 0)
    pl.DataFrame(
        {
            "item": names.ravel(),
            "max_score": 1,
            "domain": np.repeat(DOMAINS, names[0].size),
            "testlet": [f"{name[:3]}{int(name[3:]) // 3}" for name in names.ravel()],
            "options": [5 if has_options else None for has_options in choice.ravel()],
        }
    ).write_csv(folder / "items.csv")
    cycles = "".join(f'[[cycles]]\nname = "{year}"\nfiles = "{year}*.csv"\n\n' for year in years)
    regions = ', region = "region"' if size.regions else ""
    (folder / "study.toml").write_text(STUDY.format(cycles=cycles, regions=regions))
    return means


def true_changes(means):
    """Of these means, in points from the first cycle, whose jurisdictions together have an SD of 100."""
    within = 0.4**2 + 0.35**2 + 0.65**2 + 0.05**2 + 0.35**2  # the parts of `sample`'s abilities
    return 100 * (means - means[0]) / np.sqrt(within + means[0].var(axis=0))


def sample(rng, size, means, loadings):
    """One jurisdiction's persons in one cycle, and their abilities."""
    n, n_schools = size.persons, min(150, size.persons // 20 * 2)
    school, sex, status = np.arange(n) * n_schools // n, rng.integers(2, size=n), rng.normal(size=n)
    general = 0.4 * rng.normal(size=n_schools)[school] + 0.35 * status + 0.65 * rng.normal(size=n)
    theta = means + (general + 0.1 * (sex - 0.5))[:, None] + 0.35 * rng.normal(size=(n, len(DOMAINS)))
    weight = rng.lognormal(3, 0.3, n_schools).round(2)
    half = np.where(np.arange(n_schools) % 2, 0.5, -0.5)
    replicates = (weight * (1 + half * balanced_signs()[:, np.arange(n_schools) // 2])).round(3)
    traits = status[:, None] * loadings + rng.normal(size=(n, len(loadings)))
    missing = rng.random(traits.shape) < 0.03
    # A third of the background are indices, and the rest questions with four answers.
    background = [
        pl.Series(f"bg{k:03d}", trait.round(2) if k % 3 == 0 else np.digitize(trait, [-0.8, 0, 0.8]) + 1)
        for k, trait in enumerate(traits.T)
    ]
    columns = {"person": np.arange(n), "school": school, "sex": sex + 1, "weight": weight[school]}
    columns["region"] = school % max(size.regions, 1)
    columns |= {f"rep{r + 1:02d}": weights[school] for r, weights in enumerate(replicates)}
    blanked = [
        column.scatter(np.flatnonzero(at), None) for column, at in zip(background, missing.T, strict=True)
    ]
    return pl.DataFrame(columns).hstack(blanked), theta


def answers(rng, theta, a, b, c):
    """(persons, items): scores, and -1 outside the person's booklet."""
    persons, booklet = np.arange(len(theta)), rng.integers(len(DOMAINS) * CLUSTERS, size=len(theta))
    scores = np.full((len(theta), *a.shape), -1, np.int8)
    for part in range(4):
        domain = (booklet + part // 2) % len(DOMAINS)
        cluster = (booklet // len(DOMAINS) + (0, 1, 0, 2)[part]) % CLUSTERS
        at = domain, cluster
        chance = c[at] + (1 - c[at]) / (1 + np.exp(-a[at] * (theta[persons, domain][:, None] - b[at])))
        scores[persons, domain, cluster] = rng.random(chance.shape) < chance
    return scores.reshape(len(theta), -1)


def add_sizes(parser):
    for field in fields(Programme):
        parser.add_argument(f"--{field.name.replace('_', '-')}", type=int, default=field.default)


def sizes_of(arguments):
    return Programme(**{field.name: getattr(arguments, field.name) for field in fields(Programme)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    add_sizes(parser)
    arguments = parser.parse_args()
    write(arguments.folder, sizes_of(arguments))
