"""The latent regression in several dimensions, by Fisher scoring of the weighted marginal likelihood.

A person's abilities are N(μ, SΣS). μ is linear in the direct columns and the background's components, and
log S in the reporting groups, centred on 0. With the sites of expectation propagation held, the model is
linear and normal, so one sweep gives every score and information. Abilities are in standard units here, and
the priors therefore suit any scale.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, SuperLU, cg

from irt_core._base.arrays import FloatArray, Frozen
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads, slices
from irt_core.reporting import propagation
from irt_core.reporting.conditioning import Columns, Components
from irt_core.reporting.covariance_steps import component_posteriors, residual_covariance_step, shrinkage_step
from irt_core.reporting.likelihoods import CHUNK, Likelihoods

# The SDs of the normal priors on the direct coefficients. They settle collinear columns and groups of a few
# persons, and weigh about as much as a tenth of a person for a mean and three persons for an SD.
MEAN_PRIOR_SD = 4.0
LOG_SD_PRIOR_SD = 0.5
# Of a coefficient between dimensions, so that a group that lacks a domain is placed by the others.
PRIOR_CORRELATION = 0.8
TOLERANCE = 1e-3  # of a step: its root mean square in μ and log S, and its largest entry in Σ
STEP_TOLERANCE = 0.1  # of the equations for a step, relative to its scores
MOST_ITERATIONS = 300


@dataclass(frozen=True, eq=False)
class Predictors(Frozen):
    direct: Columns  # of the mean
    components: Components  # of the mean, shrunk
    groups: Columns  # of the log SD

    @property
    def weights(self) -> FloatArray:
        return self.direct.weights


@dataclass(frozen=True, eq=False)
class Parameters(Frozen):
    """With the persons' priors that follow from them."""

    coefficients: FloatArray  # (direct columns + components, D)
    scale_coefficients: FloatArray  # (group columns, D)
    sigma: FloatArray  # (D, D)
    omega: FloatArray  # (D, D): the prior covariance of a component's coefficients, over its variance
    means: FloatArray  # (n_persons, D): μ
    log_scales: FloatArray  # (n_persons, D): log S


@dataclass(frozen=True, eq=False)
class Derivatives(Frozen):
    """Of each person's log-likelihood, times their weight, with the posterior that gives them."""

    posterior_means: FloatArray  # (n_persons, D)
    posterior_covariances: FloatArray  # (n_persons, D, D)
    mean_scores: FloatArray  # (n_persons, D)
    mean_informations: FloatArray  # (n_persons, D, D)
    scale_scores: FloatArray  # (n_persons, D); no rows without groups
    scale_informations: FloatArray  # (n_persons, D, D); likewise
    sigma_scores: FloatArray  # (n_persons, D²)
    sigma_information: FloatArray  # (D², D²), summed over the persons


@dataclass(frozen=True, eq=False)
class LatentRegression(Frozen):
    """A fitted model."""

    predictors: Predictors
    parameters: Parameters
    derivatives: Derivatives
    sites: FloatArray  # (n_persons, 2, D)
    factors: tuple[SuperLU, SuperLU]  # of the direct and the group columns

    @property
    def shrunk_covariance(self) -> FloatArray:
        """(D, D): the posterior covariance that the shrunk coefficients give μ, as a mean over persons."""
        variances = self.predictors.components.variances
        if not len(variances):
            return np.zeros_like(self.parameters.sigma)
        information = self.derivatives.mean_informations.sum(axis=0)
        basis, posterior = component_posteriors(self.parameters.omega, information, variances)
        return np.asarray((basis * posterior.sum(axis=0)) @ basis.T)

    @property
    def noise_width(self) -> int:
        return 1 + len(self.parameters.sigma) if len(self.predictors.components.variances) else 1

    def draw_parameters(self, noise: FloatArray) -> Parameters:
        """Parameters from their sampling distribution, as Rubin's rules require.

        It is one scoring step in which each person's score is times a standard normal multiplier, so its
        covariance is the sandwich. The shrunk coefficients get their prior's noise too, which makes theirs
        a draw from the posterior. `noise` is (n_persons, noise_width), standard normal.
        """
        multipliers = noise[:, 0].copy()
        at, derivatives, components = self.parameters, self.derivatives, self.predictors.components
        scores = _mean_sums(self.predictors, derivatives.mean_scores * multipliers[:, None])
        if len(components.variances):
            # Through the persons, so that it depends neither on the components' signs nor on their order.
            root = np.sqrt(self.predictors.weights / self.predictors.weights.sum())[:, None]
            normal = components.sums(root * noise[:, 1:])
            prior_scores = np.linalg.solve(np.linalg.cholesky(at.omega).T, normal.T).T
            scores[self.predictors.direct.width :] += prior_scores / np.sqrt(components.variances[:, None])
        scale_scores = None
        if len(derivatives.scale_scores):
            scale_scores = self.predictors.groups.sums(derivatives.scale_scores * multipliers[:, None])
        sigma_score = _sigma_score(self) + (multipliers @ derivatives.sigma_scores).reshape(at.sigma.shape)
        return _scoring_step(self, scores, scale_scores, sigma_score)


def fit_regression(
    likelihoods: Likelihoods, predictors: Predictors, start: LatentRegression | None = None, threads: int = 1
) -> LatentRegression:
    """Fit the model. `start` is a fit that lacks the last direct columns; its shrinkage is kept."""
    n_persons, size = likelihoods.rows.shape
    direct, components = predictors.direct, predictors.components
    # Before the data are seen, the background is taken to explain 30% of the variance.
    guess = 0.3 * _prior_correlations(size) / max(components.variances.sum(), 1)
    if start is None:
        at = Parameters(
            coefficients=np.zeros((direct.width + len(components.variances), size)),
            scale_coefficients=np.zeros((predictors.groups.width, size)),
            sigma=0.7 * _prior_correlations(size),
            omega=guess,
            means=np.zeros((n_persons, size)),
            log_scales=np.zeros((n_persons, size)),
        )
        sites = np.zeros((n_persons, 2, size))
    else:
        added = [start.predictors.direct.width] * (direct.width - start.predictors.direct.width)
        at = replace(
            start.parameters, coefficients=np.insert(start.parameters.coefficients, added, 0, axis=0)
        )
        sites = start.sites.copy()
    factors = direct.factorise(), predictors.groups.factorise()
    change, length = np.inf, 1.0
    previous: list[FloatArray] = []
    for _ in range(MOST_ITERATIONS):
        derivatives = _sweep(likelihoods, predictors, at, sites, threads)
        if change < TOLERANCE:
            return LatentRegression(predictors, at, derivatives, sites, factors)
        scores = _mean_sums(predictors, derivatives.mean_scores)
        if start is None and len(components.variances):
            information = derivatives.mean_informations.sum(axis=0)
            evidence = at.coefficients[direct.width :] @ information + scores[direct.width :]
            at = replace(
                at, omega=shrinkage_step(at.omega, guess, evidence, information, components.variances)
            )
        fit = LatentRegression(predictors, at, derivatives, sites, factors)
        scores -= _mean_prior(fit)(at.coefficients)
        scale_scores = None
        if len(derivatives.scale_scores):
            scale_scores = predictors.groups.sums(derivatives.scale_scores)
            scale_scores -= _direct_prior(predictors.groups, size)(at.scale_coefficients)
        moved = _scoring_step(fit, scores, scale_scores, _sigma_score(fit))
        step = _difference(at, moved)
        change = float(max(np.linalg.norm(step[0]), np.linalg.norm(step[1]), abs(step[2]).max()))
        # A step that undoes most of the last one shows that the information is too small.
        if sum(np.vdot(last, new + 0.7 * last) for last, new in zip(previous, step, strict=False)) < 0:
            length /= 2
        at, previous = moved if length == 1 else _between(at, moved, length), step
    raise IrtError(
        "The latent regression for the plausible values does not converge. "
        "Condition on fewer columns, or merge groups of very few persons."
    )


def _sweep(
    likelihoods: Likelihoods, predictors: Predictors, at: Parameters, sites: FloatArray, threads: int
) -> Derivatives:
    """Update `sites`, and differentiate the normal model that they define."""
    n_persons, size = at.means.shape
    n_scaled = n_persons if predictors.groups.width > 1 else 0
    means, scores, scale_scores = (np.empty((n, size)) for n in (n_persons, n_persons, n_scaled))
    covariances, informations, sigma_scores, scale_informations = (
        np.empty((n, size, size)) for n in (n_persons, n_persons, n_persons, n_scaled)
    )

    def sweep(chunk: slice) -> FloatArray:
        scales, weights = np.exp(at.log_scales[chunk]), predictors.weights[chunk]
        posterior = sites[chunk], means[chunk], covariances[chunk]
        table = likelihoods.table, likelihoods.rows[chunk], likelihoods.nodes
        propagation.update_sites(*table, at.means[chunk], scales, at.sigma, *posterior)
        outputs = scores, informations, scale_scores, scale_informations, sigma_scores
        standardised = propagation.differentiate(
            *posterior, weights, scales, at.sigma, *(output[chunk] for output in outputs)
        )
        return np.asarray(standardised.T @ standardised)

    products = np.sum(in_threads(sweep, slices(n_persons, CHUNK), threads), axis=0)
    sigma_information = products.reshape([size] * 4).transpose(0, 2, 1, 3).reshape(products.shape) / 2
    return Derivatives(
        means,
        covariances,
        scores,
        informations,
        scale_scores,
        scale_informations,
        sigma_scores.reshape(n_persons, -1),
        sigma_information,
    )


def _sigma_score(fit: LatentRegression) -> FloatArray:
    """The score of Σ, with the shrunk coefficients integrated out as in restricted maximum likelihood.

    Without that, hundreds of components make Σ too small.
    """
    derivatives = fit.derivatives
    score = np.ones(len(derivatives.sigma_scores)) @ derivatives.sigma_scores
    score += derivatives.sigma_information @ fit.shrunk_covariance.ravel()
    return np.asarray(score.reshape(fit.parameters.sigma.shape))


def _scoring_step(
    fit: LatentRegression, scores: FloatArray, scale_scores: FloatArray | None, sigma_score: FloatArray
) -> Parameters:
    """The parameters after a step with these scores. No prior mean moves by over 2, or log SD by over 0.5."""
    at, predictors, derivatives = fit.parameters, fit.predictors, fit.derivatives
    step = solve_mean_information(fit, scores)
    move = _mean_times(predictors, step)
    length = 2 / max(abs(move).max(), 2)
    at = replace(
        at,
        coefficients=at.coefficients + length * step,
        means=at.means + length * move,
        sigma=residual_covariance_step(at.sigma, sigma_score, derivatives.sigma_information),
    )
    if scale_scores is None:
        return at
    groups, weights = predictors.groups, predictors.weights
    prior = _direct_prior(groups, len(at.sigma))
    inverse = _mean_inverse(derivatives.scale_informations, weights)
    step = _conjugate_gradients(
        lambda x: (
            groups.sums(propagation.products(derivatives.scale_informations, groups.times(x))) + prior(x)
        ),
        lambda x: fit.factors[1].solve(x) @ inverse,
        scale_scores,
    )
    move = groups.times(step)
    move -= weights @ move / weights.sum()  # Σ holds what all persons share
    length = 0.5 / max(abs(move).max(), 0.5)
    return replace(
        at, scale_coefficients=at.scale_coefficients + length * step, log_scales=at.log_scales + length * move
    )


def solve_mean_information(
    fit: LatentRegression, scores: FloatArray, tolerance: float = STEP_TOLERANCE
) -> FloatArray:
    """Solve (Σ_n x_n x_n′ ⊗ W_n + prior) step = scores, without forming that matrix.

    The preconditioner is its inverse where every person has the mean information W.
    """
    predictors, informations = fit.predictors, fit.derivatives.mean_informations
    split, prior = predictors.direct.width, _mean_prior(fit)
    inverse = _mean_inverse(informations, predictors.weights)
    total = np.linalg.inv(inverse) * predictors.weights.sum()
    basis, posterior = component_posteriors(fit.parameters.omega, total, predictors.components.variances)
    return _conjugate_gradients(
        lambda x: (
            _mean_sums(predictors, propagation.products(informations, _mean_times(predictors, x))) + prior(x)
        ),
        lambda x: np.concatenate(
            [fit.factors[0].solve(x[:split]) @ inverse, (x[split:] @ basis * posterior) @ basis.T]
        ),
        scores,
        tolerance,
    )


def _conjugate_gradients(
    matrix: Callable[[FloatArray], FloatArray],
    preconditioner: Callable[[FloatArray], FloatArray],
    right: FloatArray,
    tolerance: float = STEP_TOLERANCE,
) -> FloatArray:
    def flat(function: Callable[[FloatArray], FloatArray]) -> LinearOperator:
        shape = (right.size, right.size)
        return LinearOperator(shape, lambda x: function(x.reshape(right.shape)).ravel(), dtype=float)

    solution, _ = cg(flat(matrix), right.ravel(), rtol=tolerance, maxiter=50, M=flat(preconditioner))
    return np.asarray(solution.reshape(right.shape))


def _mean_inverse(informations: FloatArray, weights: FloatArray) -> FloatArray:
    size = informations.shape[1]
    total = np.ones(len(weights)) @ informations.reshape(len(weights), -1)
    return np.linalg.inv(total.reshape(size, size) / weights.sum() + 1e-6 * np.eye(size))


def _mean_times(predictors: Predictors, coefficients: FloatArray) -> FloatArray:
    split = predictors.direct.width
    return predictors.direct.times(coefficients[:split]) + predictors.components.times(coefficients[split:])


def _mean_sums(predictors: Predictors, values: FloatArray) -> FloatArray:
    return np.concatenate([predictors.direct.sums(values), predictors.components.sums(values)])


def _prior_correlations(size: int) -> FloatArray:
    return PRIOR_CORRELATION + (1 - PRIOR_CORRELATION) * np.eye(size)


def _direct_prior(columns: Columns, size: int) -> Callable[[FloatArray], FloatArray]:
    """Multiplication by the prior precision."""
    precision = np.linalg.inv(_prior_correlations(size))
    return lambda coefficients: columns.ridge[:, None] * coefficients @ precision


def _mean_prior(fit: LatentRegression) -> Callable[[FloatArray], FloatArray]:
    split, variances = fit.predictors.direct.width, fit.predictors.components.variances[:, None]
    direct = _direct_prior(fit.predictors.direct, len(fit.parameters.sigma))
    precision = np.linalg.inv(fit.parameters.omega)
    return lambda x: np.concatenate([direct(x[:split]), x[split:] / variances @ precision])


def _difference(start: Parameters, end: Parameters) -> list[FloatArray]:
    """In μ and log S, scaled so that their norms are root mean squares, and in Σ."""
    root = np.sqrt(start.means.size)
    return [
        (end.means - start.means) / root,
        (end.log_scales - start.log_scales) / root,
        end.sigma - start.sigma,
    ]


def _between(start: Parameters, end: Parameters, share: float) -> Parameters:
    return Parameters(
        **{name: (1 - share) * value + share * vars(end)[name] for name, value in vars(start).items()}
    )
