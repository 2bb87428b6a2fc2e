"""How often the 95% intervals for changes in subscales and composites hold the true change.

It calls what a study's steps call, since hundreds of warehouses would take hours.
"""

import numpy as np
import polars as pl
from replications import accuracy, coverage, judged, parser_of, publish, run_all
from scipy import stats

import irt_core
from irt_core import sampling
from irt_core.options.population import PopulationOptions
from irt_core.reporting.change_errors import VariableTrend
from irt_core.reporting.changes import scale_tables
from irt_core.reporting.estimates import ScalePart, estimate_scale
from irt_core.reporting.likelihoods import Dimension
from irt_core.reporting.plausible import draw_plausible_values, fit_population_model, sd_ratio
from irt_core.reporting.residuals import unit_residuals
from irt_core.trend.subscales import subscale_trends, with_own_spread

PERSONS, SCHOOL_SIZE, ITEMS, COMMON, DRIFT_SD = 1200, 20, 16, 12, 0.15
TRAITS, CYCLES, DESIGNS = ("a", "b", "c"), ("1", "2"), ("subscales", "composite")
CORRELATIONS = 0.85 + 0.15 * np.eye(3)
MEANS, SDS, GAPS = np.array([0.4, 0.0, 0.2]), np.array([1.1, 1.0, 1.05]), (0.3, 0.5)
WEIGHTS, LEVEL, OPTIONS = np.array([0.4, 0.3, 0.3]), 0.5, PopulationOptions.of(percentiles=[10])
PREAMBLE = """# Coverage of 95% intervals for subscales and composites

`python benchmarks/subscale_coverage.py --replications {replications} --seed {seed}`

Two cycles of 1,200 persons in 60 schools, under the default link. Three traits correlate 0.85, and their
means change by 0.4, 0 and 0.2. Each has 16 2PL items, of which 12 recur and drift with SD 0.15. They are the
subscales of one domain, or the domains of a composite; there half the persons lack the last. Coverage is in
percent, ± its Monte Carlo standard error. A data set gives three intervals for subscales."""


def assessment(design, rng):
    """Each cycle's scores and groups, and the items of each trait."""
    n_items = 2 * ITEMS - COMMON
    trait, place = np.divmod(np.arange(3 * n_items), n_items)
    a, b = rng.lognormal(0.3, 0.25, len(trait)), rng.normal(0, 0.8, len(trait))
    names, school = np.array([f"Q{i:02d}" for i in range(len(trait))]), np.arange(PERSONS) // SCHOOL_SIZE
    scores, groups = {}, {}
    for t, given in enumerate((place < ITEMS, place >= ITEMS - COMMON)):
        z = np.sqrt(0.2) * rng.normal(size=(school[-1] + 1, 3))[school]
        z = (z + np.sqrt(0.8) * rng.normal(size=(PERSONS, 3))) @ np.linalg.cholesky(CORRELATIONS).T
        sex = rng.integers(2, size=PERSONS)
        theta = t * MEANS + SDS**t * z + GAPS[t] * (sex[:, None] - 0.5)
        drifted = b + t * rng.normal(0, DRIFT_SD, len(b))
        answers = 1 * (rng.logistic(size=(PERSONS, len(a))) < a * (theta[:, trait] - drifted))
        if design == "composite":
            answers[np.ix_(rng.random(PERSONS) < 0.5, trait == 2)] = -1
        scores[CYCLES[t]] = pl.DataFrame(answers[:, given], names[given].tolist())
        groups[CYCLES[t]] = pl.DataFrame({"sex": sex})
    return scores, groups, {name: set(names[trait == k].tolist()) for k, name in enumerate(TRAITS)}


DESIGN = sampling.clustered(np.ones(PERSONS), np.arange(PERSONS) // SCHOOL_SIZE)


def linked(scores, **options):
    return irt_core.estimate_trend(scores, designs=dict.fromkeys(CYCLES, DESIGN), model="2pl", **options)


def drawn(trends, items, cycle, groups):
    """The values of one dimension for each trend, on these of its items."""
    dimensions = [
        Dimension(name, trend.samples[cycle].responses, trend.parameters.of_group(cycle)).of_items(
            name, items[name]
        )
        for name, trend in trends.items()
    ]
    return draw_plausible_values(fit_population_model(dimensions, DESIGN, groups[cycle]), OPTIONS)


def part(trend, cycle, values, items, mean, sd, weight=1.0):
    residuals = unit_residuals(trend.samples[cycle], trend.parameters, cycle, values, {}, items)
    return ScalePart(values, mean, sd, residuals, weight)


def changes_of(parts, groups, errors):
    cycles = {c: estimate_scale(parts[c], DESIGN, groups[c], None, [LEVEL], OPTIONS) for c in CYCLES}
    return scale_tables(cycles, [VariableTrend(CYCLES, each, 1.0) for each in errors])[1]


def composite(scores, groups, items):
    trends = {
        name: linked({c: scores[c].select(sorted(items[name] & set(scores[c].columns))) for c in CYCLES})
        for name in TRAITS
    }
    parts = {}
    for t, cycle in enumerate(CYCLES):
        values = drawn(trends, items, cycle, groups)
        parts[cycle] = [
            part(trend, cycle, values[name], None, trend.mean[t], trend.sd[t], weight)
            for weight, (name, trend) in zip(WEIGHTS, trends.items(), strict=True)
        ]
    yield changes_of(parts, groups, [trend.errors for trend in trends.values()]), true_changes(WEIGHTS, 1.0)


def subscales(scores, groups, items):
    domain, every = linked(scores), set().union(*items.values())
    moments = dict(zip(CYCLES, zip(domain.mean, domain.sd, strict=True), strict=True))

    def link(_, linking):
        return domain if linking is None else linked(scores, exclude=sorted(every - linking))

    trends = {name: subscale_trends(link, items[name], moments)[0] for name in TRAITS}
    links = {name: trend.link for name, trend in trends.items()}
    whole = {cycle: drawn({"all": domain}, {"all": every}, cycle, groups)["all"] for cycle in CYCLES}
    values = {cycle: drawn(links, items, cycle, groups) for cycle in CYCLES}
    # The domain's unit is about the SD of the mean of its traits.
    unit = np.sqrt((1 + GAPS[0] ** 2 / 4) / (CORRELATIONS.mean() + GAPS[0] ** 2 / 4))
    for k, (name, trend) in enumerate(trends.items()):
        ratios, variances = np.transpose(
            [sd_ratio(values[c][name], whole[c], DESIGN.weights) for c in CYCLES]
        )
        parts = {
            c: [part(trend.link, c, values[c][name], items[name], trend.mean[t], trend.sd[t] * ratios[t])]
            for t, c in enumerate(CYCLES)
        }
        errors = with_own_spread(trend.errors, ratios, variances * trend.sd**2)
        yield changes_of(parts, groups, [errors]), true_changes(np.eye(3)[k], unit)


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
            [
                *np.multiply(moments, factor),
                np.interp(0.1, below, points),
                1 - np.interp(LEVEL, points, below),
            ]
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
    data = assessment(design, np.random.default_rng([seed, DESIGNS.index(design), number]))
    for changes, truth in (subscales if design == "subscales" else composite)(*data):
        rows = changes.rows_by_key(["statistic", "group_value", "versus"], named=True, unique=True)
        for (figure, keys), change in zip(FIGURES.items(), truth, strict=True):
            yield {"design": design, "change in": figure} | judged(rows[keys], rows[keys]["estimate"], change)


def simulate(design, seed, first, last):
    return [row for number in range(first, last) for row in replicate(design, number, seed)]


if __name__ == "__main__":
    given = parser_of(__doc__, replications=400).parse_args()
    starts = range(0, given.replications, 10)
    pieces = [
        (design, given.seed, start, min(start + 10, given.replications))
        for start in starts
        for design in DESIGNS
    ]
    groups = pl.concat(run_all(simulate, pieces, given)).group_by("design", "change in", maintain_order=True)
    table = groups.agg(intervals=pl.col("covers").count(), coverage=coverage(), **accuracy())
    publish([PREAMBLE.format(**vars(given)), table], given.out)
