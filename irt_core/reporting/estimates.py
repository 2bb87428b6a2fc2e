"""One cycle's figures for the population, its reporting groups and their gaps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray
from irt_core._base.errors import IrtError
from irt_core.options.population import PopulationOptions
from irt_core.reporting.crossing import quantile_groups, recut_subsample
from irt_core.reporting.figures import CycleEstimates, ReportedGroup, estimate_figures
from irt_core.reporting.groups import (
    ALL,
    BLANK,
    Grouping,
    QuantileGrouping,
    columns_of,
    compared_pairs,
    group_degrees_of_freedom,
    labelled,
    members_of,
    number_groups,
)
from irt_core.reporting.nulls import NullReason
from irt_core.reporting.relative import Anchors
from irt_core.reporting.residuals import UnitResiduals
from irt_core.reporting.statistics import Distribution, Variables, moments
from irt_core.reporting.subsamples import Subsample
from irt_core.reporting.suppression import suppress, unmeasured
from irt_core.sampling import SamplingDesign

KEYS = ("grouping", "group_value", "versus", "statistic")
_SUM = "sum"


def to_reporting_scale(values: FloatArray, weights: FloatArray, mean: float, sd: float) -> FloatArray:
    """Plausible values, all moved by one linear map, so that their pooled mean and SD are the given ones."""
    known = ~np.isnan(values[:, 0])
    means, sds = moments(values[known].T, weights[known])
    return np.asarray(mean + sd / sds.mean() * (values - means.mean()))


@dataclass(frozen=True, eq=False)
class ScalePart(Frozen):
    """A domain or subscale in one cycle, with the arguments of `estimate_cycle`."""

    values: FloatArray
    mean: float | None
    sd: float | None
    residuals: UnitResiduals | None = None
    weight: float = 1.0  # in a composite
    answered: BoolArray | None = None  # (n_persons,): who has a response in it; by default all with values

    def in_points(self, weights: FloatArray) -> FloatArray:
        if self.mean is None or self.sd is None:
            return self.values
        return to_reporting_scale(self.values, weights, self.mean, self.sd)


def estimate_cycle(
    values: FloatArray,
    design: SamplingDesign,
    groups: pl.DataFrame | None,
    schools: IntArray | None,
    mean: float | None,
    sd: float | None,
    levels: Sequence[float],
    options: PopulationOptions,
    threads: int = 1,
    residuals: UnitResiduals | None = None,
) -> CycleEstimates:
    """Estimate from (n_persons, n_draws) plausible values on any scale, NaN for persons who are left out.

    `mean` and `sd` are the trend's for this cycle; they and `levels` are on the reporting scale. With None,
    the values are on that scale already. `schools` numbers the persons' schools from 0; without it, the
    design's primary units count as schools. `residuals` give each group's changes their own linking error.
    """
    part = ScalePart(values, mean, sd, residuals)
    return estimate_scale([part], design, groups, schools, levels, options, threads)


def estimate_scale(
    parts: Sequence[ScalePart],
    design: SamplingDesign,
    groups: pl.DataFrame | None,
    schools: IntArray | None,
    levels: Sequence[float],
    options: PopulationOptions,
    threads: int = 1,
    quantiles: Mapping[str, QuantileGrouping] | None = None,
) -> CycleEstimates:
    """The figures of a weighted sum of domains, formed within each plausible value, or of one part alone.

    `quantiles` has the numbers behind those of the `groups` that are quantile groups. They are cut among the
    persons with values, and again under each replicate.
    """
    draws = {str(k): np.ascontiguousarray(part.in_points(design.weights).T) for k, part in enumerate(parts)}
    weights = {name: part.weight for name, part in zip(draws, parts, strict=True)}
    residuals = {name: part.residuals for name, part in zip(draws, parts, strict=True) if part.residuals}
    is_sum = list(weights.values()) != [1]
    score = _SUM if is_sum else "0"
    variables = (
        draws | {_SUM: np.asarray(sum(weights[name] * draws[name] for name in draws))} if is_sum else draws
    )
    values = variables[score].T
    persons = np.flatnonzero(~np.isnan(values[:, 0]) & (design.weights > 0))
    groupings = [Grouping(ALL, (ALL,), np.zeros(len(persons), np.int64))]
    population, cut = Subsample.of(design, persons), {}
    for column in columns_of(groups, len(values), persons):
        if quantiles and (index := quantiles.get(column.name)):
            cut[column.name] = quantile_groups(
                index.values[None, persons], index.n_groups, population, population.is_replicated
            )
            column = labelled(index.labels, cut[column.name].codes[0]).alias(column.name)
        groupings.append(Grouping.of(column))
    if any(grouping.name == ALL for grouping in groupings[1:]):
        raise IrtError(f'"{ALL}" names the whole population. Give the grouping another name.')

    primary_units = design.primary_units()
    schools = primary_units if schools is None else schools
    memberships = number_groups(groupings)
    reasons = suppress(
        memberships, None if schools is None else schools[persons], options.min_persons, options.min_schools
    )
    df = group_degrees_of_freedom(
        design, None if primary_units is None else primary_units[persons], memberships
    )
    members = [
        positions for grouping in groupings for positions in members_of(grouping.codes, len(grouping.labels))
    ]

    answered = [part.answered[persons] for part in parts if part.answered is not None]
    reasons = [
        reason or unmeasured(answered, positions, options.min_persons)
        for reason, positions in zip(reasons, members, strict=True)
    ]
    # For each group, its level if it is a quantile group that is cut again under each replicate.
    levels_of_groups = [
        {cut[grouping.name]: int(label[1:]) - 1}
        if grouping.name in cut and population.is_replicated
        else None
        for grouping in groupings
        for label in grouping.labels
    ]

    def subsamples(g: int) -> list[Subsample]:
        if level := levels_of_groups[g]:
            return [recut_subsample(population, np.arange(len(persons)), level, 0)]
        return [population.part(members[g])]

    reported: list[ReportedGroup | NullReason] = [
        reason or ReportedGroup(partial(subsamples, g), df[g]) for g, reason in enumerate(reasons)
    ]
    statistic = Distribution(score, options.percentiles, tuple(sorted(set(map(float, levels)))))
    estimates = estimate_figures(
        *_list_figures(groupings, statistic, options),
        statistic,
        Variables(variables),
        reported,
        anchors=Anchors(draws, residuals, population, {_SUM: weights}),
        threads=threads,
    )
    pooled = estimates.estimate.copy()
    if reasons[0] is None and not is_sum and parts[0].mean is not None:
        pooled[:2] = parts[0].mean, parts[0].sd  # the trend's, to the last digit
    return replace(estimates, estimate=pooled, versus=options.versus)


def _list_figures(
    groupings: Sequence[Grouping], statistic: Distribution, options: PopulationOptions
) -> tuple[pl.DataFrame, sparse.csr_array]:
    """The keys and n_persons of each grouping's groups and then its gaps, and their contrasts."""
    terms, first_group = statistic.terms, 0
    compared = [t for t, kind in enumerate(statistic.kinds.values()) if kind in options.gaps]
    rows: list[tuple[str, str, str | None, str, int]] = []
    entries: list[tuple[int, int, float]] = []  # figure, term of a group, coefficient
    for grouping in groupings:
        labels, sizes = grouping.labels, np.bincount(grouping.codes[grouping.codes != BLANK]).tolist()
        for g, label in enumerate(labels):
            for t, term in enumerate(terms):
                entries.append((len(rows), (first_group + g) * len(terms) + t, 1.0))
                rows.append((grouping.name, label, None, term, sizes[g]))
        for g, h in compared_pairs(labels, dict(options.versus).get(grouping.name)):
            for t in compared:
                entries.append((len(rows), (first_group + g) * len(terms) + t, 1.0))
                entries.append((len(rows), (first_group + h) * len(terms) + t, -1.0))
                rows.append((grouping.name, labels[g], labels[h], terms[t], sizes[g] + sizes[h]))
        first_group += len(labels)
    figure, column, coefficient = zip(*entries, strict=True)
    contrasts = sparse.csr_array((coefficient, (figure, column)), shape=(len(rows), first_group * len(terms)))
    schema = dict.fromkeys(KEYS, pl.String) | {"n_persons": pl.Int64}
    return pl.DataFrame(rows, pl.Schema(schema), orient="row"), contrasts
