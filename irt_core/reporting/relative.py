"""How a figure depends on the trend, and how it varies when the trend is held fixed.

A trend sets each cycle's population mean and SD, and has their errors. A figure's change adds the errors of
the figure *relative* to those two: from the sampling of persons, from the draws, and from the choice of
testlets.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core.reporting.residuals import N_RANDOM_GROUPS, UnitResiduals, unit_columns
from irt_core.reporting.statistics import Distribution, Evaluation, Statistic, Variables
from irt_core.reporting.subsamples import Subsample

# Central differences take steps of this many SDs, on this many draws. A statistic may hold a threshold,
# across which a small step would move too few persons.
_STEP, _DIFFERENCED_DRAWS = 0.2, 3


@dataclass(frozen=True, eq=False)
class RelativeTerms:
    """A statistic's terms in one group, less what follows from the population's means and SDs."""

    gradient: FloatArray  # (n_terms, 2 n_variables): derivatives in each variable's population mean and SD
    draws: FloatArray  # (n_draws, n_terms)
    deviations: FloatArray  # (n_draws, n_terms, n_rows)
    unit_shifts: FloatArray  # (n_terms, n_units · N_RANDOM_GROUPS): as the columns of `UnitResiduals`


class Anchors:
    """The population's mean and SD of each variable that follows a trend, with all that moves them."""

    def __init__(
        self,
        values: Mapping[str, FloatArray],
        residuals: Mapping[str, UnitResiduals],
        population: Subsample,
        composites: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        """`values` are (n_draws, n_persons). A variable without `residuals` has no linking error by group.

        `composites` has, for each further variable that is a weighted sum of these, its weights.
        """
        self.weights = {name: {name: 1.0} for name in values} | dict(composites or {})
        self.names, self.residuals, self.n_rows = tuple(values), residuals, population.n_rows
        self.units = tuple(sorted({unit for part in residuals.values() for unit in part.units}))
        variables = Variables(values).take(population.persons)
        evaluations = [Distribution(name).evaluate(variables, population) for name in self.names]
        self.draws = np.hstack([part.draws for part in evaluations])
        self.deviations = np.concatenate([part.deviations for part in evaluations], axis=1)
        self.moments = dict(zip(self.names, self.draws.mean(axis=0).reshape(-1, 2), strict=True))
        constant, shifts = np.ones((1, len(population.persons))), []
        for name, (_, sd) in self.moments.items():
            fit = _LinearFit.of(variables.plausible[name], constant, population.weights)
            shifts.append(self._unit_shifts(name, fit, population) * [[1], [sd]])
        self.unit_shifts = np.vstack(shifts)

    def relative(
        self, statistic: Statistic, variables: Variables, subsample: Subsample, evaluation: Evaluation
    ) -> RelativeTerms:
        """`variables` and `evaluation` are those of the subsample."""
        basis, n_terms = np.ones((1, len(subsample.persons))), len(statistic.terms)
        if variables.predictors is not None:
            basis = np.vstack([basis, variables.predictors[np.ptp(variables.predictors, axis=1) > 0]])
        by_variable = np.zeros((n_terms, len(self.names), 2))
        unit_shifts = np.zeros((n_terms, self.unit_shifts.shape[1]))
        weights: Mapping[str, float] = {}
        if isinstance(statistic, Distribution) and statistic.variable in self.weights:
            weights, total = self.weights[statistic.variable], variables.plausible[statistic.variable]
            of_total = statistic.derivatives(variables, subsample, evaluation.draws.mean(axis=0))
            evaluation = _with_shape_averaged(evaluation, of_total)
        for v, (name, (mean, sd)) in enumerate(self.moments.items()):
            if name not in variables.plausible:
                continue
            fit = _LinearFit.of(variables.plausible[name], basis, subsample.weights)
            if name in weights:
                # A domain moves a composite's mean by its weight, and its log SD by its share of variance.
                values = variables.plausible[name]
                slope = 1.0 if values is total else _slope(values, total, subsample.weights)
                derivatives = weights[name] * of_total * [1, slope]
            else:
                shares = {total: parts[name] for total, parts in self.weights.items() if name in parts}
                derivatives = _central_differences(statistic, variables, subsample, name, shares, fit, sd)
            # Stretching the population about its mean stretches the group's fit and its residuals alike.
            about_mean = np.append(fit.coefficients, 1.0)
            about_mean[0] -= mean
            by_variable[:, v] = np.column_stack([derivatives[:, 0], derivatives @ about_mean / sd])
            unit_shifts += derivatives @ self._unit_shifts(name, fit, subsample)
        gradient = by_variable.reshape(n_terms, -1)
        return RelativeTerms(
            gradient,
            evaluation.draws - self.draws @ gradient.T,
            evaluation.deviations - gradient @ self.deviations,
            unit_shifts - gradient @ self.unit_shifts,
        )

    def unknown(self, evaluation: Evaluation) -> RelativeTerms:
        """For a group that plausible values define: the link also moves persons in and out of it."""
        n_terms = evaluation.draws.shape[1]
        unit_shifts = np.full((n_terms, self.unit_shifts.shape[1]), np.nan)
        gradient = np.zeros((n_terms, 2 * len(self.names)))
        return RelativeTerms(gradient, evaluation.draws, evaluation.deviations, unit_shifts)

    def _unit_shifts(self, name: str, fit: "_LinearFit", subsample: Subsample) -> FloatArray:
        """(n_basis + 1, n_columns): how the fit's coefficients and log residual SD move without each unit."""
        shifts = np.zeros((len(fit.basis) + 1, len(self.units) * N_RANDOM_GROUPS))
        if name in self.residuals:
            residuals, (mean, sd) = self.residuals[name], self.moments[name]
            shifts[:, unit_columns(residuals.units, self.units, N_RANDOM_GROUPS)] = residuals.group_shifts(
                subsample.persons,
                subsample.weights,
                fit.basis,
                (fit.fitted - mean) / sd,
                fit.variance / sd**2,
            )
            shifts[:-1] *= sd
        return shifts


@dataclass(frozen=True, eq=False)
class _LinearFit:
    """Plausible values regressed on a constant and a statistic's observed predictors."""

    basis: FloatArray  # (n_basis, n)
    coefficients: FloatArray  # (n_basis,)
    fitted: FloatArray  # (n,)
    variance: float  # of the residuals

    @classmethod
    def of(cls, values: FloatArray, basis: FloatArray, weights: FloatArray) -> "_LinearFit":
        weighted = basis * (weights / weights.sum())
        inverse = np.linalg.pinv(weighted @ basis.T, rtol=1e-12, hermitian=True)
        coefficients = inverse @ (weighted @ values.mean(axis=0))
        fitted = coefficients @ basis
        return cls(
            basis,
            coefficients,
            fitted,
            float(np.mean([(draw - fitted) ** 2 @ weighted[0] for draw in values])),
        )


def _slope(values: FloatArray, total: FloatArray, weights: FloatArray) -> float:
    """Of the regression of (n_draws, n) `values` on `total`."""
    centred = total - (total @ weights / weights.sum())[:, None]
    return float(((values * centred) @ weights).sum() / (((centred**2) @ weights).sum() or np.inf))


def _with_shape_averaged(evaluation: Evaluation, derivatives: FloatArray) -> Evaluation:
    """Average over the draws the shape of percentiles and shares: the part beyond the mean and SD.

    Rubin's rules hold for what the latent regression estimates. The shape it assumes to be normal, so the
    draws' mean varies less than the shape of true abilities would: by U − B + B / M, and not U + B + B / M
    (the imputer is superefficient: Meng, 1994). The deviations' mean over the draws has just that variance.
    """
    if len(derivatives) <= 2:
        return evaluation
    sd = evaluation.draws[:, 1].mean()
    loadings = derivatives / [1, sd or np.inf]

    def averaged(array: FloatArray) -> FloatArray:
        located = loadings @ array[:, :2]
        return np.asarray(located + (array - located).mean(axis=0))

    return replace(
        evaluation,
        draws=averaged(evaluation.draws[..., None])[..., 0],
        deviations=averaged(evaluation.deviations),
    )


def _central_differences(
    statistic: Statistic,
    variables: Variables,
    subsample: Subsample,
    name: str,
    weights: Mapping[str, float],
    fit: _LinearFit,
    sd: float,
) -> FloatArray:
    """(n_terms, n_basis + 1): derivatives in the fit's coefficients and in its log residual SD.

    `weights` has the weight of `name` in each variable that moves with it: itself, and the composites.
    """
    plausible = {key: values[:_DIFFERENCED_DRAWS] for key, values in variables.plausible.items()}
    values, full_sample = plausible[name], subsample.without_replicates()

    def at(move: FloatArray) -> FloatArray:
        changed = replace(
            variables, plausible={key: old + weights.get(key, 0) * move for key, old in plausible.items()}
        )
        return np.asarray(statistic.evaluate(changed, full_sample).draws.mean(axis=0))

    derivatives = []
    for direction in (*fit.basis, values - _LinearFit.of(values, fit.basis, subsample.weights).fitted):
        step = _STEP * sd / (np.sqrt(np.mean(direction**2)) or 1.0)
        derivatives.append((at(step * direction) - at(-step * direction)) / (2 * step))
    return np.column_stack(derivatives)
