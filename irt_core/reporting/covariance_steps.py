"""Updates of a latent regression's two covariance matrices, which keep them positive definite."""

from functools import cache

import numpy as np

from irt_core._base.arrays import FloatArray

# The prior on the residual covariance is PRIOR_WEIGHT (log det Σ − trace Σ), about a fifth of a person. It
# keeps Σ off singularity, and makes two dimensions that nobody took together independent given the others.
PRIOR_WEIGHT = 0.1


def residual_covariance_step(sigma: FloatArray, score: FloatArray, information: FloatArray) -> FloatArray:
    """Return Σ after a Fisher scoring step that is confined to the positive definite matrices.

    `score` is (D, D) and `information` (D², D²). The quadratic that they define, plus the prior, is maximised
    by Newton's method. Where the maximum lies near the boundary, as it does for closely related subscales,
    the weight of log det Σ starts high and falls to the prior's (an interior-point method).
    """
    size = len(sigma)
    basis, identity = _symmetric_basis(size), np.eye(size)

    def newton(matrix: FloatArray, barrier: float) -> tuple[FloatArray, float]:
        """The step, and the largest share by which it would change the variance in any direction."""
        inverse = np.linalg.inv(matrix)
        gradient = (score + barrier * inverse - PRIOR_WEIGHT * identity).ravel()
        gradient -= information @ (matrix - sigma).ravel()
        curvature = (inverse[:, None, :, None] * inverse[:, None]).reshape(information.shape)
        hessian = basis.T @ (information + barrier * curvature) @ basis
        step = (basis @ np.linalg.solve(hessian, basis.T @ gradient)).reshape(size, size)
        return step, float(abs(np.linalg.eigvals(inverse @ step)).max())

    target, barrier = sigma, PRIOR_WEIGHT
    step, share = newton(target, barrier)
    if share > 0.5:
        target, barrier = sigma + 0.1 * identity, max(1e-3 * information.max(), PRIOR_WEIGHT)
        for _ in range(200):
            step, share = newton(target, barrier)
            if share < 0.01 and barrier == PRIOR_WEIGHT:
                break
            target = target + step * 0.7 / max(share, 0.7)
            if share < 0.4:
                barrier = max(barrier / 3, PRIOR_WEIGHT)
    target = target + step * 0.7 / max(share, 0.7)
    # The variances move on the log scale, on which their likelihood is nearer to a quadratic.
    variances = sigma.diagonal() * np.exp(np.minimum(target.diagonal() / sigma.diagonal() - 1, 1))
    factors = np.sqrt(variances / target.diagonal())
    return np.asarray(target * np.outer(factors, factors))


@cache
def _symmetric_basis(size: int) -> FloatArray:
    """(D², D (D + 1) / 2): the duplication matrix."""
    rows, columns = np.tril_indices(size)
    basis = np.zeros((size, size, len(rows)))
    basis[rows, columns, np.arange(len(rows))] = basis[columns, rows, np.arange(len(rows))] = 1
    return basis.reshape(size * size, -1)


def component_posteriors(
    omega: FloatArray, information: FloatArray, variances: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """B and v such that component k's coefficients have the posterior covariance B diag(v[k]) B′.

    Their prior is N(0, variances[k] Ω), and all have the same (D, D) `information`. B′Ω⁻¹B = I.
    """
    root = np.linalg.cholesky(omega)
    eigenvalues, vectors = np.linalg.eigh(root.T @ information @ root)
    return root @ vectors, 1 / (eigenvalues + 1 / variances[:, None])


def shrinkage_step(
    omega: FloatArray, guess: FloatArray, evidence: FloatArray, information: FloatArray, variances: FloatArray
) -> FloatArray:
    """Move Ω, the prior covariance of the background's coefficients, towards its empirical Bayes estimate.

    `evidence` is (n_components, D): the information times each component's unshrunk estimate. `guess` counts
    as one more component. The steps are those of an MM algorithm, since EM crawls where Ω is small.
    """
    for _ in range(15):
        basis, posterior = component_posteriors(omega, information, variances)
        means = evidence @ basis * posterior
        inverse = np.linalg.inv(basis)
        squares = (means.T / variances) @ means + inverse @ guess @ inverse.T
        root = np.sqrt(1 + (1 - posterior / variances[:, None]).sum(axis=0))
        eigenvalues, vectors = np.linalg.eigh(squares * np.outer(root, root))
        half = (basis / root) @ vectors * eigenvalues**0.25
        omega = half @ half.T
    return omega
