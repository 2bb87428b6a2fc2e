"""Plausible values: draws from each person's posterior under a latent regression."""

from zlib import crc32

import numpy as np
import polars as pl
from numba import njit
from scipy import sparse

from irt_core._base.arrays import FloatArray, IntArray, ScoreArray
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads, slices
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses, Sample
from irt_core.engine.posterior import log_likelihoods
from irt_core.options.population import PopulationOptions
from irt_core.reporting.groups import BLANK, Grouping, columns_of
from irt_core.reporting.regression import (
    CHUNK,
    Likelihoods,
    fit_regression,
    posterior_moments,
    posterior_quantiles,
)

PILOT_PERSONS = 1000  # enough to place the grid
REACH = 6.0  # of the grid, in SDs of the population
MOST_NODES = 161


def draw_plausible_values(
    sample: Sample,
    parameters: ItemParameters,
    group: str,
    groups: pl.DataFrame | None,
    covariates: pl.DataFrame | None,
    options: PopulationOptions,
    threads: int = 1,
) -> FloatArray:
    """(n_persons, plausible values) on the scale of `parameters`; NaN for a person without a response.

    The prior mean depends on `groups`, `covariates` and the person's schoolmates, and the prior SD on
    `groups`. A numeric covariate enters linearly and any other as categories. Each draw has its own
    coefficients, as Rubin's rules require. The order of the persons and of the items changes nothing.
    """
    responses, design = sample.scoring or sample.responses, sample.design
    rows = np.flatnonzero(responses.answered)
    if not design.weights[rows].any():
        raise IrtError(f"Group {group} has no person with a response and a weight. Check its data.")
    weights = design.weights[rows] / design.weights[rows].mean()
    item_keys = np.array([crc32(item.encode()) for item in responses.items], np.uint64)
    keys = _pattern_keys(responses.scores, item_keys)[rows]

    pilot = rows[np.argsort(keys)[:: max(len(rows) // PILOT_PERSONS, 1)]]
    centre, spread, nodes = _place_grid(responses, pilot, parameters, group)
    likelihoods = _likelihoods(responses, rows, parameters, group, centre + spread * nodes, threads)

    n_persons = len(design.weights)
    # Each person's group in each grouping, with 0 for a blank. The first grouping is the whole population.
    codes = [np.zeros(len(rows), np.int64)]
    codes += [Grouping.of(column).codes - BLANK for column in columns_of(groups, n_persons, rows)]
    for_sd = [_indicators(own) for own in codes]
    for_mean = for_sd + [_predictors(column) for column in columns_of(covariates, n_persons, rows)]
    mean, log_sd = fit_regression(likelihoods, nodes, weights, _joined(for_mean), _joined(for_sd), threads)
    schools = design.primary_units()
    if schools is not None:
        sd = np.exp(log_sd.values)
        residuals = sd * posterior_moments(likelihoods, nodes, mean.values, sd, threads)[0]
        for_mean += [_peers(residuals, weights, schools[rows] * (own.max() + 1) + own) for own in codes]
        mean, log_sd = fit_regression(
            likelihoods, nodes, weights, _joined(for_mean), _joined(for_sd), threads
        )

    # Random numbers go to the persons by what is known of them, and not by their place in the file.
    rank = np.empty(len(rows), np.int64)
    rank[np.lexsort((weights, mean.values.round(9), keys))] = np.arange(len(rows))
    rng = np.random.default_rng([options.seed, int(keys.sum())])
    values = np.full((n_persons, options.plausible_values), np.nan)

    def draw(noise: tuple[FloatArray, ...]) -> FloatArray:
        of_mean, of_sd, shares = (numbers[rank] for numbers in noise)
        means, sds = mean.draw(of_mean), np.exp(log_sd.draw(of_sd))
        return centre + spread * posterior_quantiles(likelihoods, nodes, means, sds, shares)

    for batch in slices(options.plausible_values, threads):
        size, turns = len(rows), range(batch.start, batch.stop)
        noises = [(rng.standard_normal(size), rng.standard_normal(size), rng.random(size)) for _ in turns]
        values[rows, batch] = np.transpose(in_threads(draw, noises, threads))
    return values


@njit(cache=True, nogil=True)
def _pattern_keys(scores: ScoreArray, item_keys: np.ndarray) -> np.ndarray:
    """(n_persons,): a number that is equal for equal answers to equally named items."""
    squares = item_keys * item_keys  # checksums of similar names are linearly related; their squares are not
    keys = np.zeros(len(scores), np.uint64)
    # Strips of persons are quick to read whether the matrix is stored by rows or by columns.
    for start in range(0, len(scores), 128):
        strip, own = scores[start : start + 128], keys[start : start + 128]
        for item in range(len(squares)):
            for p in range(len(own)):
                own[p] += squares[item] * np.uint64(strip[p, item] + 1)
    return keys


def _likelihoods(
    responses: Responses,
    rows: IntArray,
    parameters: ItemParameters,
    group: str,
    nodes: FloatArray,
    threads: int = 1,
) -> Likelihoods:
    values = np.empty((len(rows), len(nodes)), np.float32)

    def fill(chunk: slice) -> None:
        part = Responses(responses.items, responses.scores[rows[chunk]], responses.max_scores)
        own = log_likelihoods(part, parameters, group, nodes).astype(np.float32)
        np.exp(np.maximum(own, -80, out=own), out=values[chunk])

    in_threads(fill, slices(len(rows), CHUNK), threads)
    return values


def _place_grid(
    responses: Responses, pilot: IntArray, parameters: ItemParameters, group: str
) -> tuple[float, float, FloatArray]:
    """The population's rough mean and SD, and nodes in those units that resolve the sharpest posteriors."""
    row = parameters.groups.index(group)
    # The scale may be a bank's or another cycle's, so the search starts from the items.
    centre, spread = float(np.nanmedian(parameters.b[row])), 1 / float(np.nanmedian(abs(parameters.a[row])))
    nodes, ones = np.linspace(-2 * REACH, 2 * REACH, 193), np.ones(len(pilot))
    likelihoods = _likelihoods(responses, pilot, parameters, group, centre + spread * nodes)
    mean, sd = 0.0, 1.0
    for _ in range(12):
        first, second = posterior_moments(likelihoods, nodes, mean * ones, sd * ones)
        mean, sd = mean + sd * first.mean(), max(sd * np.sqrt(second.mean() - first.mean() ** 2), 0.2)
    sharpest = np.sqrt(max(np.quantile(second - first**2, 0.05), 1e-6))
    n_nodes = min(int(2 * REACH / min(sharpest, 0.2)) + 1, MOST_NODES)
    return centre + spread * mean, spread * sd, np.linspace(-REACH, REACH, n_nodes)


def _indicators(codes: IntArray) -> sparse.csr_array:
    entries = (np.ones(len(codes)), codes, np.arange(len(codes) + 1))
    return sparse.csr_array(entries, shape=(len(codes), int(codes.max()) + 1))


def _predictors(column: pl.Series) -> sparse.csr_array:
    """A covariate's columns. A blank number counts as the mean, and has an indicator of its own."""
    if not column.dtype.is_numeric():
        return _indicators(Grouping.of(column).codes - BLANK)
    numbers = column.cast(pl.Float64).to_numpy()
    known = np.isfinite(numbers)
    scaled = np.zeros(len(numbers))
    if known.any() and np.ptp(numbers[known]) > 0:
        scaled[known] = (numbers[known] - numbers[known].mean()) / numbers[known].std()
    return sparse.csr_array(np.column_stack([scaled, ~known]))


def _joined(blocks: list[sparse.csr_array]) -> sparse.csr_array:
    return sparse.csr_array(sparse.hstack(blocks, format="csr"))


def _peers(residuals: FloatArray, weights: FloatArray, cells: IntArray) -> sparse.csr_array:
    """A column of how far the others in each person's school and group lie above their prior means.

    Without it the draws shrink the differences between schools, and with them the sampling errors.
    """
    cells = np.unique(cells, return_inverse=True)[1]
    # The mean of few peers is mostly noise. Adding 3 to their number shrinks it about as much as an
    # intraclass correlation of a quarter would, so that one coefficient suits schools of every size.
    others = (np.bincount(cells, residuals)[cells] - residuals) / (np.bincount(cells)[cells] - 1 + 3)
    # Where schools are themselves groups their residuals sum to 0, and the others only mirror the person.
    return sparse.csr_array(others[:, None] * ((weights * residuals) @ others > 0))
