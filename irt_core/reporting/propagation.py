"""A person's posterior in several dimensions: expectation propagation, and draws from it.

The prior is N(μ, SΣS), with S the diagonal matrix of the person's scale factors. Expectation propagation
(Minka, 2001) replaces the likelihood of each dimension by a normal *site* exp(−τθ²/2 + νθ), chosen so that
the posterior keeps its mean and variance. `sites[p]` holds a person's τ in row 0 and ν in row 1. The
likelihood of person p in dimension d is `table[rows[p, d]]`, or 1 where that row is negative.

No kernel inverts Σ, so it may be nearly singular.
"""

import numpy as np
from numpy.typing import NDArray

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.compiled import kernel, subroutine

METROPOLIS_STEPS = 5
# The proposal's variance in excess of the normal approximation's, shared among the dimensions. It reaches
# the long tail that guessing, or a perfect score, gives a posterior.
PROPOSAL_EXCESS = 0.5
# Values that were drawn before count as measured with this error variance, since two nearly singular
# models need not agree on the plane in which the abilities lie.
GIVEN_VARIANCE = 0.003


@subroutine(fastmath=True, forceinline=True)
def _multiply(
    mean: FloatArray, covariance: FloatArray, d: int, tau: float, nu: float, column: FloatArray
) -> None:
    """Multiply a normal density by a site of dimension d, in place. `column` is working space."""
    gain = 1 / (1 + tau * covariance[d, d])
    shift = gain * (nu - tau * mean[d])
    for i in range(len(mean)):
        column[i] = covariance[d, i]
    for i in range(len(mean)):
        mean[i] += shift * column[i]
        factor = gain * tau * column[i]
        for j in range(len(mean)):
            covariance[i, j] -= factor * column[j]


@subroutine(fastmath=True, forceinline=True)
def _approximate(
    prior_mean: FloatArray,
    scale: FloatArray,
    sigma: FloatArray,
    site: FloatArray,
    mean: FloatArray,
    covariance: FloatArray,
    column: FloatArray,
) -> None:
    """Set `mean` and `covariance` to those of the prior times the sites."""
    for i in range(len(mean)):
        mean[i] = prior_mean[i]
        for j in range(len(mean)):
            covariance[i, j] = scale[i] * sigma[i, j] * scale[j]
    for d in range(len(mean)):
        if site[0, d] > 0:
            _multiply(mean, covariance, d, site[0, d], site[1, d], column)
    # Under guessing τ can be negative. Such sites come last, and are dropped where the prior has since
    # become too wide for them.
    for d in range(len(mean)):
        if site[0, d] * covariance[d, d] < -0.9:
            site[0, d], site[1, d] = 0.0, 0.0
        if site[0, d] <= 0:
            _multiply(mean, covariance, d, site[0, d], site[1, d], column)


@subroutine(fastmath=True, forceinline=True)
def _matching_site(
    likelihood: NDArray[np.float32], nodes: FloatArray, mean: float, variance: float
) -> tuple[float, float]:
    """τ and ν of the site that gives N(mean, variance) the moments that the likelihood gives it.

    The normal density runs outwards from its mode by products, with no exponential for a node, and stops
    where the rest cannot matter: the likelihood is at most 1.
    """
    spacing = nodes[1] - nodes[0]
    variance = max(variance, spacing * spacing)  # a narrower density would fall between the nodes
    mean = min(max(mean, nodes[0]), nodes[-1])
    centre = int((mean - nodes[0]) / spacing + 0.5)
    curvature = spacing * spacing / variance
    decay = np.exp(-curvature)
    upwards = np.exp(-curvature * ((nodes[centre] - mean) / spacing + 0.5))
    total, first, second = float(likelihood[centre]), 0.0, 0.0
    above, below, ratio_above, ratio_below, distance = 1.0, 1.0, upwards, decay / upwards, 0.0
    for k in range(1, len(nodes)):
        above *= ratio_above
        below *= ratio_below
        ratio_above *= decay
        ratio_below *= decay
        distance += 1.0
        upper = above * likelihood[np.uint64(centre + k)] if centre + k < len(nodes) else 0.0
        lower = below * likelihood[np.uint64(centre - k)] if k <= centre else 0.0
        total += upper + lower
        first += (upper - lower) * distance
        second += (upper + lower) * distance * distance
        if above + below < 1e-7 * total:
            break
    first /= total
    precision = 1 / (spacing * spacing * max(second / total - first * first, 0.05))
    return precision - 1 / variance, precision * (nodes[centre] + spacing * first) - mean / variance


@kernel(fastmath=True)
def update_sites(
    table: NDArray[np.float32],
    rows: IntArray,
    nodes: FloatArray,
    prior_means: FloatArray,
    scales: FloatArray,
    sigma: FloatArray,
    sites: FloatArray,
    means: FloatArray,
    covariances: FloatArray,
) -> None:
    """One sweep of expectation propagation. It updates `sites`, and sets the posterior moments."""
    column = np.empty(len(sigma))
    for p in range(len(rows)):
        site, mean, covariance = sites[p], means[p], covariances[p]
        _approximate(prior_means[p], scales[p], sigma, site, mean, covariance, column)
        for d in range(len(sigma)):
            cavity_precision = 1 / covariance[d, d] - site[0, d]
            if rows[p, d] < 0 or cavity_precision <= 0:
                continue
            cavity_mean = (mean[d] / covariance[d, d] - site[1, d]) / cavity_precision
            tau, nu = _matching_site(table[rows[p, d]], nodes, cavity_mean, 1 / cavity_precision)
            _multiply(mean, covariance, d, tau - site[0, d], nu - site[1, d], column)
            site[0, d], site[1, d] = tau, nu


@kernel(fastmath=True)
def differentiate(
    sites: FloatArray,
    means: FloatArray,
    covariances: FloatArray,
    weights: FloatArray,
    scales: FloatArray,
    sigma: FloatArray,
    mean_scores: FloatArray,
    mean_informations: FloatArray,
    scale_scores: FloatArray,
    scale_informations: FloatArray,
    sigma_scores: FloatArray,
) -> FloatArray:
    """Set the last five arrays to each person's weighted derivatives in μ, log S (if it has rows) and Σ.

    In μ the score is r = ν − τm and the negative Hessian is W = T − TVT, with T = diag τ. In the prior
    covariance the score is (rr′ − W) / 2. Informations leave out the sites whose τ is negative, and so are
    positive semidefinite. Returns √w SWS as (n_persons, D²), whose cross-products give Σ's information.
    """
    size = len(sigma)
    standardised = np.empty((len(means), size * size))
    score, column, unused = np.empty(size), np.empty(size), np.zeros(size)
    covariance, information, product = np.empty((size, size)), np.empty((size, size)), np.empty((size, size))
    for p in range(len(means)):
        weight, root = weights[p], np.sqrt(weights[p])
        for i in range(size):
            score[i] = sites[p, 1, i] - sites[p, 0, i] * means[p, i]
            mean_scores[p, i] = weight * score[i]
        for i in range(size):
            for j in range(size):
                covariance[i, j] = covariances[p, i, j]
                hessian = sites[p, 0, i] * ((i == j) - covariance[i, j] * sites[p, 0, j])
                sigma_scores[p, i, j] = (
                    weight * scales[p, i] * scales[p, j] * (score[i] * score[j] - hessian) / 2
                )
        for d in range(size):
            if sites[p, 0, d] < 0:
                _multiply(unused, covariance, d, -sites[p, 0, d], 0.0, column)
        for i in range(size):
            for j in range(size):
                entry = max(sites[p, 0, i], 0.0) * ((i == j) - covariance[i, j] * max(sites[p, 0, j], 0.0))
                mean_informations[p, i, j] = weight * entry
                information[i, j] = scales[p, i] * entry * scales[p, j]
                standardised[p, i * size + j] = root * information[i, j]
        if len(scale_scores):
            for i in range(size):
                score[i] *= scales[p, i]
                total = 0.0
                for j in range(size):
                    total += sigma_scores[p, i, j] * sigma[i, j]
                scale_scores[p, i] = 2 * total
            _scale_information(score, information, sigma, weight, column, product, scale_informations[p])
    return standardised


@subroutine(fastmath=True)
def _scale_information(
    score: FloatArray,
    information: FloatArray,
    sigma: FloatArray,
    weight: float,
    residual: FloatArray,
    product: FloatArray,
    out: FloatArray,
) -> None:
    """A person's information on log S, from Sr and SWS: the mean of the expected and the average information.

    The expected information alone overshoots for a few extreme persons, and the average one can vanish.
    """
    size = len(sigma)
    for i in range(size):
        residual[i] = 0.0
        for j in range(size):
            residual[i] += sigma[i, j] * score[j]  # the posterior mean of the residual
            total = 0.0
            for k in range(size):
                total += information[i, k] * sigma[j, k]
            product[j, i] = total  # ΣW
    for i in range(size):
        for j in range(size):
            explained = 0.0  # ΣWΣ
            for k in range(size):
                explained += product[i, k] * sigma[j, k]
            first, second = residual[i], residual[j]
            expected = product[i, j] * product[j, i] + information[i, j] * explained
            average = first * (information[i, j] * second + product[j, i] * score[j])
            average += score[i] * (product[i, j] * second + explained * score[j])
            out[i, j] = weight * (expected + average / 2) / 2


@kernel(fastmath=True)
def products(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Each person's matrix times their vector."""
    out = np.empty_like(vectors)
    for p in range(len(vectors)):
        for i in range(vectors.shape[1]):
            total = 0.0
            for j in range(vectors.shape[1]):
                total += matrices[p, i, j] * vectors[p, j]
            out[p, i] = total
    return out


@subroutine(fastmath=True, forceinline=True)
def _interpolate(table: NDArray[np.float32], row: int, position: float) -> float:
    """A row at a fractional column, by the parabola through the nearest three; constant beyond the ends."""
    position = min(max(position, 0.0), table.shape[1] - 1.0)
    k = min(max(int(position + 0.5), 1), table.shape[1] - 2)
    offset = position - k
    left, middle, right = float(table[row, k - 1]), float(table[row, k]), float(table[row, k + 1])
    return middle + 0.5 * offset * (right - left + offset * (right - 2 * middle + left))


@subroutine(fastmath=True, forceinline=True)
def _cholesky(matrix: FloatArray) -> None:
    """Overwrite the lower triangle with the Cholesky factor."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = np.sqrt(max(rest, 1e-12)) if i == j else rest / matrix[j, j]


def draw_abilities(
    log_table: NDArray[np.float32],
    rows: IntArray,
    nodes: FloatArray,
    prior_means: FloatArray,
    scales: FloatArray,
    sigma: FloatArray,
    sites: FloatArray,
    given: FloatArray,
    order: IntArray,
    rng: np.random.Generator,
) -> FloatArray:
    """(n_persons, n_dimensions): one draw from each posterior, by independence Metropolis steps.

    The chain starts in the normal approximation, which is also the proposal; the exact likelihood decides on
    acceptance and so restores the skew. `given` is (n_persons, n_given), the abilities in the first
    dimensions, on which the rest is conditioned. The persons take their random numbers in `order`.
    """
    ranks, shape = np.empty_like(order), (len(order), METROPOLIS_STEPS + 1)
    ranks[order] = np.arange(len(order))
    # The numbers are moved to the persons, since visiting the persons in that order would miss the cache.
    normals = rng.standard_normal((*shape, len(sigma))).take(ranks, axis=0)
    exponentials = rng.standard_exponential(shape).take(ranks, axis=0)
    return _metropolis(
        log_table, rows, nodes, prior_means, scales, sigma, sites, given, normals, exponentials
    )


@kernel(fastmath=True)
def _metropolis(
    log_table: NDArray[np.float32],
    rows: IntArray,
    nodes: FloatArray,
    prior_means: FloatArray,
    scales: FloatArray,
    sigma: FloatArray,
    sites: FloatArray,
    given: FloatArray,
    normals: FloatArray,
    exponentials: FloatArray,
) -> FloatArray:
    """The chains' last states, given each person's random numbers for each step."""
    size, n_given = len(sigma), given.shape[1]
    values = np.empty((len(rows), size))
    mean, factor, site = np.empty(size), np.empty((size, size)), np.empty((2, size))
    normal, theta = np.empty(size), np.empty(size)
    excess = PROPOSAL_EXCESS / (size - n_given)
    lowest, spacing = nodes[0], nodes[1] - nodes[0]
    for p in range(len(rows)):
        for d in range(size):
            site[0, d], site[1, d] = sites[p, 0, d], sites[p, 1, d]
        _approximate(prior_means[p], scales[p], sigma, site, mean, factor, theta)
        for d in range(n_given):
            factor[d, d] += GIVEN_VARIANCE
        _cholesky(factor)
        for d in range(n_given):
            values[p, d] = given[p, d]
            error = np.sqrt(GIVEN_VARIANCE) * normals[p, 0, d]
            standardised = (given[p, d] + error - mean[d]) / factor[d, d]
            for i in range(d + 1, size):
                mean[i] += factor[i, d] * standardised
        current, width = 0.0, 1.0
        for step in range(METROPOLIS_STEPS + 1):
            log_weight = 0.0  # of the posterior against the proposal
            for d in range(n_given, size):
                normal[d] = width * normals[p, step, d]
                ability = mean[d]
                for k in range(n_given, d + 1):
                    ability += factor[d, k] * normal[k]
                theta[d] = ability
                log_weight -= 0.5 * excess / (1 + excess) * normal[d] * normal[d]
                if rows[p, d] >= 0:
                    log_weight += _interpolate(log_table, rows[p, d], (ability - lowest) / spacing)
                    log_weight += ability * (0.5 * site[0, d] * ability - site[1, d])
            if step == 0 or log_weight + exponentials[p, step] > current:
                current = log_weight
                for d in range(n_given, size):
                    values[p, d] = theta[d]
            width = np.sqrt(1 + excess)
    return values
