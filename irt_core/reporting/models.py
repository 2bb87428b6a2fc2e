"""Correlations, and linear and logistic regressions, refitted under each replicate and draw."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.reporting.expressions import Expression
from irt_core.reporting.nulls import NullCode, NullReason
from irt_core.reporting.statistics import Evaluation, Variables
from irt_core.reporting.subsamples import Subsample

R_SQUARED = "r2"
_MOST_NEWTON_STEPS = 30


def numbers_of(expression: Expression, variables: Variables) -> FloatArray:
    """(n_draws, n), with one draw if the expression has no plausible values."""
    return np.atleast_2d(expression.evaluate({**variables.observed, **variables.plausible}))


@dataclass(frozen=True, eq=False)
class Correlation:
    """Pearson's, pooled over the draws without a transformation."""

    first: Expression
    second: Expression
    terms = ("correlation",)

    def evaluate(self, variables: Variables, subsample: Subsample) -> Evaluation:
        pair = np.broadcast_arrays(numbers_of(self.first, variables), numbers_of(self.second, variables))
        x, y = (values - values[:, :1] for values in pair)  # so that a constant has no variance at all

        def products(chunk: slice) -> list[FloatArray]:
            u, v = x[:, chunk], y[:, chunk]
            return [u, v, u * u, v * v, u * v]

        mx, my, xx, yy, xy = np.split(subsample.means(products), 5, axis=1)
        scale = np.sqrt(np.maximum((xx - mx**2) * (yy - my**2), 0))
        correlations = ((xy - mx * my) / np.where(scale > 0, scale, np.nan))[..., None]
        problem = "not estimable: a variable does not vary in this group, or under one of its replicates"
        return Evaluation(
            correlations[0], subsample.deviations(correlations), NullReason(problem, NullCode.NOT_ESTIMABLE)
        )


@dataclass(frozen=True, eq=False)
class Regression:
    """Weighted least squares with its R², or logistic regression. The predictors are those of `Variables`."""

    outcome: Expression
    columns: tuple[str, ...]
    plausible_factors: tuple[tuple[Expression, ...], ...]  # that multiply each column
    logistic: bool

    @property
    def terms(self) -> tuple[str, ...]:
        return self.columns if self.logistic else (*self.columns, R_SQUARED)

    def model_matrix(self, variables: Variables) -> FloatArray:
        """(n_draws, n_columns, n), with one draw if no predictor has plausible values."""
        assert variables.predictors is not None
        if not any(self.plausible_factors):
            return variables.predictors[None]
        n_draws = len(next(iter(variables.plausible.values())))
        matrix = np.tile(variables.predictors, (n_draws, 1, 1))
        for column, factors in enumerate(self.plausible_factors):
            for factor in factors:
                matrix[:, column] *= numbers_of(factor, variables)
        return matrix

    def evaluate(self, variables: Variables, subsample: Subsample) -> Evaluation:
        x, y = self.model_matrix(variables), numbers_of(self.outcome, variables)
        y = np.broadcast_to(y, (max(len(x), len(y)), y.shape[1]))
        fits, collinear = (_logistic if self.logistic else _least_squares)(x, y, subsample)
        if collinear.any():
            names = ", ".join(np.array(self.columns)[collinear])
            problem = f"not estimable: collinear or empty in this group: {names}"
        elif np.isnan(fits[0]).any() and self.logistic:
            problem = "not estimable: the outcome does not vary in this group, or the predictors separate it"
        elif np.isnan(fits[0]).any():
            problem = "not estimable: the outcome does not vary in this group"
        else:
            problem = "no standard error: the term cannot be estimated under one of the replicates"
        code = NullCode.COLLINEAR if collinear.any() else NullCode.NOT_ESTIMABLE
        return Evaluation(fits[0], subsample.deviations(fits), NullReason(problem, code))


def invert(gram: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Generalised inverses of (..., k, k) cross-products, and the coefficients that are undetermined."""
    gram = np.nan_to_num(gram)
    norms = np.sqrt(np.maximum(np.diagonal(gram, axis1=-2, axis2=-1), 0))
    scale = np.where(norms > 0, norms, np.inf)
    scale = scale[..., :, None] * scale[..., None, :]
    eigenvalues, vectors = np.linalg.eigh(gram / scale)
    is_null = (eigenvalues < 1e-11)[..., None, :]
    inverse = (vectors / np.where(is_null, np.inf, eigenvalues[..., None, :])) @ np.swapaxes(vectors, -1, -2)
    return inverse / scale, (vectors**2 * is_null).sum(axis=-1) > 1e-8


def _least_squares(x: FloatArray, y: FloatArray, subsample: Subsample) -> tuple[FloatArray, BoolArray]:
    """(1 + n_rows, n_draws, n_columns + 1): coefficients and R² under all weights; collinear columns."""
    (n_draws, _), n_columns = y.shape, x.shape[1]
    weights = subsample.weights / subsample.weights.sum()
    weighted = x * weights
    gram = weighted @ x.transpose(0, 2, 1)
    inverse, undetermined = invert(gram)
    products = y @ weighted[0].T if len(x) == 1 else np.einsum("mkn,mn->mk", weighted, y)
    coefficients = (inverse @ products[..., None])[..., 0]
    # A linearised design needs only the scores: its deviations are those of the sandwich.
    rows, columns = np.triu_indices(n_columns if subsample.is_replicated else 0)

    def terms(chunk: slice) -> list[FloatArray]:
        predictors, outcome = x[:, :, chunk], y[:, chunk] - y[:, :1]
        fitted = (
            coefficients @ predictors[0] if len(x) == 1 else np.einsum("mk,mkn->mn", coefficients, predictors)
        )
        residuals, width = y[:, chunk] - fitted, outcome.shape[1]
        scores = (predictors * residuals[:, None]).reshape(-1, width)
        return [
            residuals**2,
            outcome,
            outcome**2,
            scores,
            (predictors[:, rows] * predictors[:, columns]).reshape(-1, width),
        ]

    means = subsample.means(terms)
    squares, first, second, scores, upper = np.split(means, np.cumsum([1, 1, 1, n_columns]) * n_draws, axis=1)
    scores, missing = scores.reshape(len(means), n_draws, n_columns), undetermined
    if subsample.is_replicated:
        grams = np.empty((len(means), *gram.shape))
        grams[..., rows, columns] = grams[..., columns, rows] = upper.reshape(len(means), len(x), -1)
        # A column that a replicate empties is left with rounding errors.
        emptied = np.diagonal(grams, axis1=-2, axis2=-1) < 1e-10 * np.diagonal(gram, axis1=-2, axis2=-1)
        inverse, missing = invert(np.where(emptied[..., None] | emptied[..., None, :], 0, grams))
    steps = (inverse @ scores[..., None])[..., 0]
    variance = second - first**2
    explained = 1 - (squares - (steps * scores).sum(axis=2)) / np.where(variance > 0, variance, np.nan)
    fits = np.dstack([np.where(missing | undetermined, np.nan, coefficients + steps), explained])
    return fits, np.asarray(undetermined.any(axis=0))


def _logistic(x: FloatArray, y: FloatArray, subsample: Subsample) -> tuple[FloatArray, BoolArray]:
    """(1 + n_rows, n_draws, n_columns): the coefficients under all weights; and the collinear columns."""
    weights = subsample.weights / subsample.weights.sum()
    undetermined = np.asarray(invert((x * weights) @ x.transpose(0, 2, 1))[1].any(axis=0))
    replicates = subsample.replicate_weights() if subsample.is_replicated else ()
    fits = np.full((1 + subsample.n_rows, len(y), x.shape[1]), np.nan)
    for m, outcome in enumerate(y):
        predictors = x[m % len(x)]
        fit = _newton(predictors, outcome, weights, np.zeros(len(predictors)))
        if fit is None:
            continue
        coefficients, inverse, _ = fit
        fits[0, m] = coefficients
        if subsample.is_replicated:
            for r, replicate in enumerate(replicates, 1):
                if refit := _newton(predictors, outcome, replicate, coefficients):
                    fits[r, m] = np.where(refit[2], np.nan, refit[0])
        else:
            scores = predictors * (outcome - special.expit(coefficients @ predictors))
            fits[:, m] = coefficients + _mean_scores(scores, subsample) @ inverse
    return np.where(undetermined, np.nan, fits), undetermined


def _mean_scores(scores: FloatArray, subsample: Subsample) -> FloatArray:
    return subsample.means(lambda chunk: [scores[:, chunk]])


def _newton(
    x: FloatArray, y: FloatArray, weights: FloatArray, coefficients: FloatArray
) -> tuple[FloatArray, FloatArray, BoolArray] | None:
    """The coefficients, their inverse information and the undetermined ones; None if they diverge."""
    logits = coefficients @ x
    for _ in range(_MOST_NEWTON_STEPS):
        fitted = special.expit(logits)
        inverse, undetermined = invert((x * (weights * fitted * (1 - fitted))) @ x.T)
        step = inverse @ (x @ (weights * (y - fitted)))
        coefficients, change = coefficients + step, step @ x
        logits = logits + change
        # Newton's method squares its error, so the next step would be below 1e-10.
        if np.abs(change).max() < 1e-5:
            # Under separation the information vanishes, and the steps with it.
            is_separated = (
                undetermined.sum() > invert((x * weights) @ x.T)[1].sum() if undetermined.any() else False
            )
            return None if is_separated else (coefficients, inverse, undetermined)
    return None
