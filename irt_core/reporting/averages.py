"""Averages and differences of figures from independent samples, such as jurisdictions."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.reporting.figures import CycleEstimates, Variance


def combine_samples(
    samples: Sequence[CycleEstimates], rows: np.ndarray, keys: pl.DataFrame, coefficients: FloatArray
) -> CycleEstimates:
    """Linear combinations of independent samples' figures: each row of `coefficients` for all `rows`.

    `keys` names the combinations. Their variances are those of the samples times the squared coefficients.
    """

    def summed(arrays: list[FloatArray], power: int) -> FloatArray:
        """A sample without the figure spoils only the combinations that use it."""
        stacked = np.array(arrays)[:, rows]
        total = coefficients**power @ np.nan_to_num(stacked)
        return np.where((coefficients != 0) @ np.isnan(stacked), np.nan, total).ravel()

    sampling = summed([sample.variance.sampling for sample in samples], 2)
    noise = summed([sample.variance.sampling**2 / sample.sampling_df for sample in samples], 4)
    figures = pl.concat(sample.figures[rows] for sample in samples)
    used = (coefficients != 0)[:, :, None]
    has_reason = figures["reason"].is_not_null().to_numpy().reshape(len(samples), -1)
    # The first sample that has a reason, or else the first that is used.
    source = (used * (1 + has_reason)).argmax(axis=1) * len(rows) + np.arange(len(rows))
    counts = figures["n_persons"].cast(pl.Float64).to_numpy().reshape(len(samples), -1)
    n_persons = np.where(
        used[..., 0] @ np.isnan(counts), np.nan, used[..., 0] @ np.nan_to_num(counts)
    ).ravel()
    table = keys[np.repeat(np.arange(len(keys)), len(rows))].hstack(figures[source.ravel()])
    return CycleEstimates(
        table.with_columns(n_persons=pl.Series(n_persons, nan_to_null=True).cast(pl.Int64)),
        summed([sample.estimate for sample in samples], 1),
        Variance(sampling, summed([sample.variance.imputation for sample in samples], 2)),
        np.divide(sampling**2, noise, out=np.ones(len(noise)), where=noise > 0),
        samples[0].n_draws,
        None,
    )
