"""Each pair of jurisdictions, and each against an average, in one figure: a mean, or its change."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.jurisdictions.pool import JurisdictionCycle
from irt_core.jurisdictions.trends import JurisdictionTrends, Weights
from irt_core.reporting.multiplicity import adjust_p_values
from irt_core.uncertainty import LEVEL, difference_variances, satterthwaite, total_errors

# For each average and each cycle that has all its members, their weights. Those sum to 1.
AverageWeights = Mapping[str, Weights]
Means = Mapping[JurisdictionCycle, tuple[float, float, float]]  # estimate, standard error, degrees of freedom
SCHEMA = pl.Schema(
    dict.fromkeys(("from_cycle", "cycle", "jurisdiction", "versus"), pl.String)
    | {"versus_average": pl.Boolean, "n_persons": pl.Int64}
    | dict.fromkeys(
        ("estimate", "standard_error", "linking_error", "total_error", "degrees_of_freedom"), pl.Float64
    )
    | dict.fromkeys(("lower", "upper", "p_value", "p_holm", "p_bh"), pl.Float64)
    | dict.fromkeys(("rank", "best_rank", "worst_rank"), pl.Int64)
)


class Compared(NamedTuple):
    """One figure of some jurisdictions, and then of some averages."""

    names: Sequence[str]
    n_jurisdictions: int
    estimates: FloatArray  # (n,)
    sampling: FloatArray  # (n, n) covariances, as are the next two
    raw: FloatArray
    corrected: FloatArray
    sampling_df: FloatArray  # (n,)
    linking_df: FloatArray  # (n,)
    n_persons: IntArray  # (n,): the fewest behind any of its means


def comparisons(
    trends: JurisdictionTrends, averages: AverageWeights, means: Means | None = None
) -> pl.DataFrame:
    """The differences in each cycle's mean, and in its change from each earlier cycle.

    Within a cycle the items count as fixed, as in the programmes' reports, so there is no linking error.
    `means` has the cells to compare, if those are not the trend's own: those of plausible values, or without
    the suppressed ones.
    """
    tables, pool = [pl.DataFrame(schema=SCHEMA)], trends.pool
    weights: dict[str, Weights] = {
        name: {cycle: {name: 1.0} for cycle in cycles if means is None or (name, cycle) in means}
        for name, cycles in trends.fits.items()
    }
    weights |= {
        name: {
            cycle: shares
            for cycle, shares in cycles.items()
            if all(cycle in weights.get(member, ()) for member in shares)
        }
        for name, cycles in averages.items()
    }
    for earlier, later in [*((None, cycle) for cycle in trends.cycles), *combinations(trends.cycles, 2)]:
        signs = {later: 1} if earlier is None else {later: 1, earlier: -1}
        compared = {
            name: {
                (member, cycle): sign * w for cycle, sign in signs.items() for member, w in own[cycle].items()
            }
            for name, own in weights.items()
            if signs.keys() <= own.keys()
        }
        if len(compared) < 2:
            continue
        figures = _compared(trends, compared, means, is_change=earlier is not None)
        if earlier is None:
            figures = figures._replace(raw=0 * figures.sampling, corrected=0 * figures.sampling)
        elif (trends.cycles.index(earlier), trends.cycles.index(later)) in pool.international.not_estimable:
            figures = figures._replace(raw=np.nan * figures.raw, corrected=np.nan * figures.raw)
        table = difference_table(figures).with_columns(
            from_cycle=pl.lit(earlier, pl.String), cycle=pl.lit(later)
        )
        tables.append(table.select(SCHEMA.names()).cast(SCHEMA))
    return pl.concat(tables)


def difference_table(compared: Compared) -> pl.DataFrame:
    """Each jurisdiction less each other one and each average, with its rank among the jurisdictions.

    The pairs of jurisdictions are one family of tests, and the tests against each average another. A range of
    ranks spans the jurisdictions that do not differ from this one at 5% after Holm's adjustment.
    """
    n = compared.n_jurisdictions
    sampling, raw, corrected = (
        difference_variances(matrix)[:n] for matrix in (compared.sampling, compared.raw, compared.corrected)
    )
    variances, sampling_df = np.diag(compared.sampling), compared.sampling_df
    degrees = satterthwaite(
        variances[:n, None] + variances,
        (variances[:n, None], sampling_df[:n, None]),
        (variances, sampling_df),
    )
    linking_df = np.minimum.outer(compared.linking_df[:n], compared.linking_df)
    errors = total_errors(sampling, np.maximum(raw, 0), corrected, linking_df, degrees)
    differences = compared.estimates[:n, None] - compared.estimates
    p_values, pairs, adjusted = errors.p_value(differences), np.triu_indices(n, 1), {}
    for method in ("holm", "bh"):
        adjusted[method] = values = np.full(p_values.shape, np.nan)
        values[pairs] = values[pairs[::-1]] = adjust_p_values(p_values[pairs], method)
        for average in range(n, len(compared.names)):
            values[:, average] = adjust_p_values(p_values[:, average], method)
    ahead, differs = differences[:, :n], adjusted["holm"][:, :n] < 1 - LEVEL
    ranks = {
        "rank": 1 + (ahead < 0).sum(axis=1),
        "best_rank": 1 + (differs & (ahead < 0)).sum(axis=1),
        "worst_rank": n - (differs & (ahead > 0)).sum(axis=1),
    }
    untested = np.isnan(p_values[pairs]).any()
    first, second = np.nonzero(~np.eye(n, len(compared.names), dtype=bool))
    columns = {
        "estimate": differences,
        "standard_error": errors.standard_error,
        "linking_error": errors.linking_error,
        "total_error": errors.total_error,
        **errors.tests(differences),
        "p_holm": adjusted["holm"],
        "p_bh": adjusted["bh"],
    }
    names = pl.Series(compared.names, dtype=pl.String)
    return pl.DataFrame(
        {"jurisdiction": names[first], "versus": names[second], "versus_average": second >= n}
        | {"n_persons": np.minimum(compared.n_persons[first], compared.n_persons[second])}
        | {name: values[first, second] for name, values in columns.items()}
        | {name: values[first] for name, values in ranks.items()},
        nan_to_null=True,
    ).with_columns(pl.when(not untested).then(pl.col("best_rank", "worst_rank")))


def _compared(
    trends: JurisdictionTrends,
    weights: Mapping[str, Mapping[JurisdictionCycle, float]],
    means: Means | None,
    is_change: bool,
) -> Compared:
    """`weights` has that of each cell's mean in each name's figure."""
    places = {
        cell: k for k, cell in enumerate(dict.fromkeys(cell for own in weights.values() for cell in own))
    }
    picks, fits = (
        np.zeros((len(places), 2, len(weights))),
        [trends.fits[name][cycle] for name, cycle in places],
    )
    for column, own in enumerate(weights.values()):
        picks[[places[cell] for cell in own], 0, column] = list(own.values())
    estimates, (sampling, raw, corrected, _), *_ = trends.sums(list(places), picks)
    picks, sampling_df = picks[:, 0].T, np.array([fit.sampling_df for fit in fits], float)
    variances = np.array([(trends.own_deviations(*cell)[:, 0] ** 2).sum() for cell in places])
    if means is not None:
        reported, errors, degrees = np.array([means[cell] for cell in places], float).T
        estimates = picks @ reported
        if not is_change:
            sampling, variances, sampling_df = picks * errors**2 @ picks.T, errors**2, degrees
    parts = picks**2 * variances
    with np.errstate(divide="ignore", invalid="ignore"):
        degrees = np.nan_to_num(
            parts.sum(axis=1) ** 2 / (parts**2 / sampling_df).sum(axis=1), nan=np.inf, posinf=np.inf
        )
    n_persons = np.array([fit.n_persons for fit in fits])
    by_cycle = [
        np.where(sign * picks > 0, n_persons, 0).sum(axis=1) for sign in ((1, -1) if is_change else (1,))
    ]
    return Compared(
        list(weights),
        sum(name in trends.fits for name in weights),
        estimates,
        sampling,
        raw,
        corrected,
        degrees,
        np.where(picks != 0, [len(fit.units) - 1 for fit in fits], 0).max(axis=1).astype(float),
        np.min(by_cycle, axis=0),
    )
