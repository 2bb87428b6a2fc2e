"""Plausible values without a test behind them, and figures computed the slow, plain way."""

import numpy as np
import polars as pl

from irt_core.options.population import PopulationOptions
from irt_core.reporting.changes import cycle_table
from irt_core.reporting.estimates import estimate_cycle

LEVELS = (420.0, 560.0)


def made_up_values(theta, rng, n_draws=5):
    measured = theta + 0.4 * rng.normal(size=len(theta))
    return measured[:, None] + 0.35 * rng.normal(size=(len(theta), n_draws))


def estimated(values, design, groups=None, schools=None, mean=500.0, sd=100.0, **options):
    frame = None if groups is None else pl.DataFrame(groups)
    settings = PopulationOptions.of(plausible_values=values.shape[1], **options)
    return estimate_cycle(values, design, frame, schools, mean, sd, LEVELS, settings)


def figure(table, statistic="mean", group="all", versus=None, **where):
    """The one row of a table with these keys."""
    rows = table.filter(pl.col("versus").eq_missing(versus), statistic=statistic, group_value=group, **where)
    (row,) = rows.to_dicts()
    return row


def table_of(estimates):
    return cycle_table(estimates).with_columns(df=pl.Series(estimates.sampling_df, nan_to_null=True))


def plainly(statistic, values, weights):
    """A statistic of one draw."""
    mean = np.average(values, weights=weights)
    if statistic == "mean":
        return mean
    if statistic == "sd":
        return np.sqrt(np.average((values - mean) ** 2, weights=weights))
    if statistic.startswith("p"):
        return np.quantile(values, float(statistic[1:]) / 100, weights=weights, method="inverted_cdf")
    level = float(statistic.rsplit("_", 1)[1])
    inside = {
        "share_below": values < level,
        "share_at_or_above": values >= level,
        "share_at": (values >= level) & (values < min([x for x in LEVELS if x > level], default=np.inf)),
    }
    return np.average(inside[statistic.rsplit("_", 1)[0]], weights=weights)


def fay_weights(weights, zones, halves, factor=0.5):
    """(n_persons, 64) replicate weights from a Hadamard matrix, for up to 63 zones."""
    from scipy.linalg import hadamard

    signs = hadamard(64)[1 + zones] * np.where(halves == 1, 1, -1)[:, None]
    return weights[:, None] * (1 + (1 - factor) * signs)
