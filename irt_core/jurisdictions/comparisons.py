"""Each pair of jurisdictions, and each against an average, in one figure: a mean, or its change."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.jurisdictions.trends import JurisdictionTrends
from irt_core.reporting.multiplicity import adjust_p_values
from irt_core.uncertainty import LEVEL, difference_variances, satterthwaite, total_errors

# For each average and each cycle that has all its members, their weights. Those sum to 1.
AverageWeights = Mapping[str, Mapping[str, Mapping[str, float]]]
SCHEMA = pl.Schema(
    dict.fromkeys(("from_cycle", "cycle", "jurisdiction", "versus"), pl.String)
    | {"versus_average": pl.Boolean}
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


def comparisons(
    trends: JurisdictionTrends,
    averages: AverageWeights,
    means: Mapping[tuple[str, str], tuple[float, float, float]] | None = None,
) -> pl.DataFrame:
    """The differences in each cycle's mean, and in its change from each earlier cycle.

    Within a cycle the items count as fixed, as in the programmes' reports, so there is no linking error.
    `means` has the (estimate, standard error, degrees of freedom) of the (jurisdiction, cycle) to compare, if
    those are not the trend's own: those of plausible values, or without the suppressed ones.
    """
    tables, shown = [pl.DataFrame(schema=SCHEMA)], set(trends.cells if means is None else means)
    weights = {
        name: {cycle: {name: 1.0} for cycle in cycles if (name, cycle) in shown}
        for name, cycles in trends.places.items()
    }
    for earlier, later in [*((None, cycle) for cycle in trends.cycles), *combinations(trends.cycles, 2)]:
        signs = {later: 1} if earlier is None else {later: 1, earlier: -1}
        names = [name for name, cycles in {**weights, **averages}.items() if signs.keys() <= cycles.keys()]
        cells = [(name, cycle) for cycle in signs for name in trends.places if cycle in trends.places[name]]
        picks = np.array(
            [
                [
                    signs[cycle] * (averages.get(name) or weights[name])[cycle].get(member, 0)
                    for member, cycle in cells
                ]
                for name in names
            ]
        )
        if len(names) > 1:
            compared = _compared(
                trends,
                names,
                sum(name in weights for name in names),
                cells,
                picks,
                None if earlier else means,
            )
            if earlier is None:
                compared = compared._replace(raw=0 * compared.raw, corrected=0 * compared.raw)
            elif (
                trends.cycles.index(earlier),
                trends.cycles.index(later),
            ) in trends.international.not_estimable:
                compared = compared._replace(raw=np.nan * compared.raw, corrected=np.nan * compared.raw)
            table = difference_table(compared).with_columns(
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
        | {name: values[first, second] for name, values in columns.items()}
        | {name: values[first] for name, values in ranks.items()},
        nan_to_null=True,
    ).with_columns(pl.when(not untested).then(pl.col("best_rank", "worst_rank")))


def _compared(
    trends: JurisdictionTrends,
    names: Sequence[str],
    n_jurisdictions: int,
    cells: Sequence[tuple[str, str]],
    picks: FloatArray,
    means: Mapping[tuple[str, str], tuple[float, float, float]] | None,
) -> Compared:
    """`picks` is (n_names, n_cells): the weight of each cell's mean in each name's figure."""
    places = np.array([trends.places[name][cycle] for name, cycle in cells])
    estimates, sampling_df = trends.estimates[2 * places], trends.sampling_df[places]
    sampling, raw, corrected = (
        matrix[np.ix_(2 * places, 2 * places)] for matrix in (trends.sampling, trends.raw, trends.corrected)
    )
    if means is not None:
        estimates, errors, sampling_df = np.array([means.get(cell, (0, 0, 1)) for cell in cells], float).T
        sampling = np.diag(errors**2)
    parts = picks**2 * np.diag(sampling)
    return Compared(
        names,
        n_jurisdictions,
        picks @ estimates,
        picks @ sampling @ picks.T,
        picks @ raw @ picks.T,
        picks @ corrected @ picks.T,
        satterthwaite(parts.sum(axis=1), *zip(parts.T, sampling_df, strict=True)),
        np.where(picks != 0, trends.n_units[places] - 1, 0).max(axis=1).astype(float),
    )
