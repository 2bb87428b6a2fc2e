"""The latent regression: each person's prior is normal, with a mean and a log SD that are linear.

Abilities are in units of the population's SD here, so that the priors below suit any scale.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from irt_core._base.arrays import FloatArray, Frozen
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads, slices

Likelihoods = NDArray[np.float32]  # (n_persons, n_nodes), positive

# The SDs of normal priors on the coefficients. They settle collinear columns and groups of a few persons,
# and weigh about as much as a tenth of a person for a mean and three persons for an SD.
MEAN_PRIOR_SD = 3.0
LOG_SD_PRIOR_SD = 0.5
TOLERANCE = 5e-4  # root mean square step in the persons' means and log SDs
MOST_ITERATIONS = 300
CHUNK = 50_000  # persons whom a thread takes at once


@dataclass(frozen=True, eq=False)
class Predictor(Frozen):
    """One of the two linear predictors at its estimate."""

    columns: sparse.csr_array  # (n_persons, n_coefficients)
    values: FloatArray  # (n_persons,)
    scores: FloatArray  # (n_persons,): the weighted log-likelihood's derivatives in `values`
    information: SuperLU  # of the coefficients

    def draw(self, noise: FloatArray) -> FloatArray:
        """The values under coefficients drawn from their sandwich covariance; `noise` is standard normal."""
        return np.asarray(
            self.values + self.columns @ self.information.solve(self.columns.T @ (self.scores * noise))
        )


def fit_regression(
    likelihoods: Likelihoods,
    nodes: FloatArray,
    weights: FloatArray,
    for_mean: sparse.csr_array,
    for_sd: sparse.csr_array,
    threads: int = 1,
) -> tuple[Predictor, Predictor]:
    """Return the predictors of the mean and of the log SD, by Fisher scoring of the marginal likelihood."""
    columns = (for_mean, for_sd)
    ridges = (_ridge(for_mean, weights, MEAN_PRIOR_SD), _ridge(for_sd, weights, LOG_SD_PRIOR_SD))
    coefficients = [np.zeros(x.shape[1]) for x in columns]
    values = [np.zeros(len(weights)), np.zeros(len(weights))]
    size = np.inf
    for iteration in range(MOST_ITERATIONS):
        sd = np.exp(values[1])
        first, second = posterior_moments(likelihoods, nodes, values[0], sd, threads)
        scores = (weights * first / sd, weights * (second - 1))
        if size > 0.05 or iteration % 10 == 0:  # otherwise the information has hardly moved
            reliability = np.maximum(1 - second + first**2, 0.02)
            # For the log SD, halfway between the expected and the observed information: the first alone
            # overshoots for a few extreme persons, and the second alone can vanish.
            curvatures = (reliability / sd**2, reliability * (reliability + first**2))
            products = in_threads(
                lambda pair: _gram(pair[0], weights * pair[1]), zip(columns, curvatures, strict=True), threads
            )
            # Factored here, since SuperLU's memory belongs to the thread that asked for it.
            informations = [
                splu(sparse.csc_array(product + sparse.diags_array(ridge)))
                for product, ridge in zip(products, ridges, strict=True)
            ]
        steps = [
            informations[k].solve(columns[k].T @ scores[k] - ridges[k] * coefficients[k]) for k in (0, 1)
        ]
        moves = [x @ step for x, step in zip(columns, steps, strict=True)]
        size = max(np.sqrt(np.mean(move**2)) for move in moves)
        for k, longest in enumerate((2.0, 0.5)):
            length = longest / max(np.abs(moves[k]).max(), longest)
            coefficients[k] += length * steps[k]
            values[k] += length * moves[k]
        if size < TOLERANCE:
            mean, log_sd = (Predictor(columns[k], values[k], scores[k], informations[k]) for k in (0, 1))
            return mean, log_sd
    raise IrtError(
        "The latent regression for the plausible values does not converge. "
        "Condition on fewer columns, or merge groups of very few persons."
    )


def _gram(columns: sparse.csr_array, weights: FloatArray) -> sparse.csc_array:
    return sparse.csc_array(columns.T @ (columns * weights[:, None]))


def _ridge(columns: sparse.csr_array, weights: FloatArray, prior_sd: float) -> FloatArray:
    """In units of the weight of a column's own persons, so that a small country is not shrunk the more."""
    squares = columns.power(2).T
    total = squares @ weights
    own_weight = np.divide(squares @ weights**2, total, out=np.ones(len(total)), where=total > 0)
    return np.asarray(own_weight / prior_sd**2)


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _posterior(likelihood: np.ndarray, nodes: FloatArray, mean: float, sd: float, out: FloatArray) -> None:
    """Prior times likelihood. The prior runs outwards from its mode by products, with no exp for a node."""
    spacing = nodes[1] - nodes[0]
    centre = min(max(round((mean - nodes[0]) / spacing), 0), len(nodes) - 1)
    step = min(spacing / sd, 2.0)  # a narrower prior would fall between the nodes
    offset = min(max((nodes[centre] - mean) / spacing, -20.0), 20.0)
    reach = int(9 / step) + 1
    shrink = np.exp(-step * step)
    out[:] = 0.0
    prior = 1.0
    ratio = upwards = np.exp(-step * step * (offset + 0.5))
    for k in range(centre, min(centre + reach, len(nodes))):
        out[k] = prior * likelihood[k]
        prior *= ratio
        ratio *= shrink
    prior, ratio = 1.0, shrink / upwards
    for k in range(centre - 1, max(centre - reach, -1), -1):
        prior *= ratio
        ratio *= shrink
        out[k] = prior * likelihood[k]


def posterior_moments(
    likelihoods: Likelihoods, nodes: FloatArray, mean: FloatArray, sd: FloatArray, threads: int = 1
) -> FloatArray:
    """(2, n_persons): the posterior mean and mean square of (θ − mean) / sd."""
    chunks = slices(len(mean), CHUNK)
    return np.hstack(
        in_threads(lambda own: _moments(likelihoods[own], nodes, mean[own], sd[own]), chunks, threads)
    )


@njit(cache=True, nogil=True, fastmath=True)
def _moments(
    likelihoods: Likelihoods, nodes: FloatArray, mean: FloatArray, sd: FloatArray
) -> tuple[FloatArray, FloatArray]:
    first, second, posterior = np.empty(len(mean)), np.empty(len(mean)), np.empty(len(nodes))
    for p in range(len(mean)):
        _posterior(likelihoods[p], nodes, mean[p], sd[p], posterior)
        total = linear = square = 0.0
        for k in range(len(nodes)):
            distance = nodes[k] - mean[p]
            total += posterior[k]
            linear += posterior[k] * distance
            square += posterior[k] * distance * distance
        first[p], second[p] = linear / (total * sd[p]), square / (total * sd[p] ** 2)
    return first, second


@njit(cache=True, nogil=True, fastmath=True)
def posterior_quantiles(
    likelihoods: Likelihoods, nodes: FloatArray, mean: FloatArray, sd: FloatArray, shares: FloatArray
) -> FloatArray:
    """For each person, the θ below which `shares` of the posterior lies, as a histogram around the nodes."""
    values, posterior = np.empty(len(mean)), np.empty(len(nodes))
    for p in range(len(mean)):
        _posterior(likelihoods[p], nodes, mean[p], sd[p], posterior)
        total = 0.0
        for k in range(len(nodes)):
            total += posterior[k]
        left, k = shares[p] * total, 0
        while k < len(nodes) - 1 and left >= posterior[k]:
            left -= posterior[k]
            k += 1
        within = left / posterior[k] if left < posterior[k] else 1.0
        values[p] = nodes[k] + (within - 0.5) * (nodes[1] - nodes[0])
    return values
