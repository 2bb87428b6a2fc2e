"""`estimate_population`: from a trend to the figures that an assessment publishes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core._base.display import Result
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_frame
from irt_core.data.frames import ByGroup, by_group
from irt_core.options.population import PopulationOptions
from irt_core.reporting.changes import population_tables
from irt_core.reporting.estimates import estimate_cycle, to_reporting_scale
from irt_core.reporting.groups import school_numbers
from irt_core.reporting.likelihoods import Dimension
from irt_core.reporting.plausible import draw_plausible_values, fit_population_model
from irt_core.reporting.residuals import unit_residuals
from irt_core.trend.result import Trend


@dataclass(frozen=True, eq=False, repr=False)
class Population(Result):
    """Everything is on the reporting scale."""

    estimates: pl.DataFrame  # one row for each cycle, group or gap, and statistic
    changes: pl.DataFrame  # the same for each pair of cycles
    plausible_values: Mapping[str, FloatArray]  # for each cycle (n_persons, n_draws); NaN without a response

    def _display(self) -> tuple[str, pl.DataFrame]:
        means = self.estimates.filter(statistic="mean")
        return "Population means", means.select(means.columns[: means.columns.index("standard_error") + 1])


def estimate_population(
    trend: Trend,
    groups: ByGroup | None = None,
    *,
    covariates: ByGroup | None = None,
    schools: ByGroup | None = None,
    mean: float = 0.0,
    sd: float = 1.0,
    levels: Sequence[float] = (),
    **options: Any,
) -> Population:
    """Means, SDs, percentiles, shares at levels and gaps, in each cycle and as changes between cycles.

    `groups` maps each cycle to a table with one row a person and one column a grouping. `covariates` does
    the same for further columns to condition on, and `schools` for one column of school ids, which only
    suppression needs. The reference cycle gets `mean` and `sd`, and `levels` are on that scale. `options`
    are those of a study's [population] table.
    """
    if not isinstance(trend, Trend):
        raise IrtError(
            "estimate_population takes the trend of one population. For jurisdictions, use a study."
        )
    settings = PopulationOptions.of(**options)
    if not (np.isfinite([mean, sd, *levels]).all() and sd > 0):
        raise IrtError("mean, sd and levels must be finite numbers, and sd above 0.")
    group_tables = _tables(groups, "groups", trend)
    covariate_tables = _tables(covariates, "covariates", trend)
    units = dict(trend.item_parameters["item", "unit"].iter_rows())
    ids = {} if schools is None else by_group(schools, "schools", trend.groups)
    cycles, plausible = {}, {}
    for g, name in enumerate(trend.groups):
        sample, cycle_groups = trend.samples[name], group_tables.get(name)
        dimension = Dimension(name, sample.scoring or sample.responses, trend.parameters.of_group(name))
        model = fit_population_model([dimension], sample.design, cycle_groups, covariate_tables.get(name))
        values = draw_plausible_values(model, settings)[name]
        moments = mean + sd * trend.mean[g], sd * trend.sd[g]
        numbers = school_numbers(ids[name], len(values), f" of {name}") if ids else None
        residuals = unit_residuals(sample, trend.parameters, name, values, units)
        cycles[name] = estimate_cycle(
            values, sample.design, cycle_groups, numbers, *moments, levels, settings, residuals=residuals
        )
        plausible[name] = to_reporting_scale(values, sample.design.weights, *moments)
    return Population(*population_tables(cycles, trend.errors, sd), plausible)


def _tables(by_cycle: ByGroup | None, what: str, trend: Trend) -> dict[str, pl.DataFrame]:
    tables = {} if by_cycle is None else by_group(by_cycle, what, trend.groups)
    for name, table in tables.items():
        if not hasattr(table, "columns") and not isinstance(table, Mapping):
            raise IrtError(f'{what} needs a table with named columns for {name}, such as {{"sex": [...]}}.')
        tables[name] = as_frame(table, what)
    return tables
