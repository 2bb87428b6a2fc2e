"""Plausible values: joint draws from each person's posterior under a latent regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads
from irt_core.options.population import PopulationOptions
from irt_core.reporting.conditioning import Columns, as_categories, principal_components, school_means
from irt_core.reporting.groups import columns_of
from irt_core.reporting.likelihoods import Dimension, Likelihoods, tabulate_likelihoods
from irt_core.reporting.propagation import draw_abilities
from irt_core.reporting.regression import (
    LOG_SD_PRIOR_SD,
    MEAN_PRIOR_SD,
    LatentRegression,
    Predictors,
    fit_regression,
)
from irt_core.reporting.statistics import moments
from irt_core.sampling import SamplingDesign

MOST_DIMENSIONS = 24


@dataclass(frozen=True)
class Term:
    """Something that a model is conditioned on."""

    role: str  # group, covariate, background or school
    variable: str | None
    kind: str | None  # category or number
    n_contrasts: int
    variance_kept: float = 1.0


@dataclass(frozen=True, eq=False)
class PopulationModel(Frozen):
    """A cycle's fitted latent regression, for the persons with a response in any dimension."""

    dimensions: tuple[str, ...]
    took_part: BoolArray  # (n_persons,): the persons that the other fields have
    likelihoods: Likelihoods
    regression: LatentRegression  # in the standard units of `likelihoods`
    # (n_persons who took part, n_dimensions): the prior means before the schoolmates are taken into account.
    predicted: FloatArray
    terms: tuple[Term, ...]

    @property
    def weights(self) -> FloatArray:
        return self.regression.predictors.weights

    @property
    def answered(self) -> BoolArray:
        """(n_persons who took part, n_dimensions)."""
        return self.likelihoods.rows >= 0

    @property
    def covariance(self) -> FloatArray:
        """(n_dimensions, n_dimensions): the residual covariance, on the item parameters' scales."""
        return self.regression.parameters.sigma * np.outer(self.likelihoods.unit, self.likelihoods.unit)

    @cached_property
    def population_covariance(self) -> FloatArray:
        """That of the abilities, on the item parameters' scales."""
        posterior, unit = self.regression.derivatives, self.likelihoods.unit
        covariances = posterior.posterior_covariances
        if len(self.regression.predictors.components.variances):
            # A posterior mean follows its prior mean by I − VT, and so shares in its uncertainty.
            gains = np.eye(len(unit)) - covariances * self.regression.sites[:, :1]
            covariances = covariances + gains @ self.regression.shrunk_covariance @ gains.transpose(0, 2, 1)
        within = np.average(covariances, axis=0, weights=self.weights)
        return np.asarray((self._covariance(posterior.posterior_means) + within) * np.outer(unit, unit))

    @cached_property
    def reliability(self) -> FloatArray:
        """(n_dimensions,): the posterior means' share of the variance of ability."""
        return self._share(self._covariance(self.regression.derivatives.posterior_means))

    @cached_property
    def explained(self) -> FloatArray:
        """(n_dimensions,): the share of the variance that groups, covariates and background explain."""
        return self._share(self._covariance(self.predicted) + self.regression.shrunk_covariance)

    def _share(self, covariance: FloatArray) -> FloatArray:
        variances = covariance.diagonal() * self.likelihoods.unit**2
        return np.asarray(variances / self.population_covariance.diagonal())

    def _covariance(self, means: FloatArray) -> FloatArray:
        return np.atleast_2d(np.cov(means.T, aweights=self.weights, ddof=0))

    def on_item_scales(self, abilities: FloatArray) -> FloatArray:
        """(n_persons, n_dimensions) from standard units, with NaN for those who did not take part."""
        whole = np.full((len(self.took_part), len(self.dimensions)), np.nan)
        whole[self.took_part] = self.likelihoods.centre + self.likelihoods.unit * abilities
        return whole


def fit_population_model(
    dimensions: Sequence[Dimension],
    design: SamplingDesign,
    groups: pl.DataFrame | None = None,
    covariates: pl.DataFrame | None = None,
    background: pl.DataFrame | None = None,
    threads: int = 1,
) -> PopulationModel:
    """Fit one latent regression over the dimensions, with their items fixed.

    The prior means depend directly on `groups`, `covariates` and the person's schoolmates, and on
    `background` through shrunk principal components. The prior SDs depend on `groups`. A numeric covariate or
    background column enters linearly, and any other as categories.
    """
    if len(dimensions) > MOST_DIMENSIONS:
        raise IrtError(
            f"The plausible values would have {len(dimensions)} dimensions, and may have {MOST_DIMENSIONS}. "
            "Merge domains or subscales."
        )
    answered = np.array([dimension.responses.answered for dimension in dimensions])
    for dimension, takers in zip(dimensions, answered, strict=True):
        if not design.weights[takers].any():
            raise IrtError(f"Nobody with a weight has a response in {dimension.name}. Check its items.")
        if not dimension.parameters.present.any():
            raise IrtError(
                f"No item of {dimension.name} has parameters. Check its items, or merge it with others."
            )
    took_part = np.asarray(answered.any(axis=0))
    persons = np.flatnonzero(took_part)
    # Weights that sum to the effective sample size give the priors their due weight.
    weights = design.weights[persons] / design.weights[persons].mean()
    weights /= np.mean(weights**2)
    groupings, direct_variables, background_variables = (
        columns_of(frame, len(took_part), persons) for frame in (groups, covariates, background)
    )
    groupings = list(map(as_categories, groupings))
    direct = Columns.of([*groupings, *direct_variables], weights, MEAN_PRIOR_SD)
    predictors = Predictors(
        direct,
        principal_components(background_variables, direct),
        Columns.of(groupings, weights, LOG_SD_PRIOR_SD),
    )
    likelihoods = tabulate_likelihoods(dimensions, answered[:, persons], persons, threads)
    regression = fit_regression(likelihoods, predictors, threads=threads)
    predicted = regression.parameters.means
    terms = [
        *map(_term, repeat("group"), groupings),
        *map(_term, repeat("covariate"), direct_variables),
        *map(_term, repeat("background"), background_variables, predictors.components.variance_kept),
    ]
    schools = design.primary_units()
    if schools is not None:
        residuals = regression.derivatives.posterior_means - predicted
        numbers = np.hstack([direct.numbers, school_means(residuals, weights, schools[persons], groupings)])
        predictors = replace(predictors, direct=replace(direct, numbers=numbers))
        regression = fit_regression(likelihoods, predictors, regression, threads)
        terms.append(Term("school", None, None, predictors.direct.width - direct.width))
    names = tuple(dimension.name for dimension in dimensions)
    return PopulationModel(names, took_part, likelihoods, regression, predicted, tuple(terms))


def _term(role: str, variable: pl.Series, variance_kept: float = 1.0) -> Term:
    if variable.dtype.is_numeric():
        return Term(role, variable.name, "number", 1 + variable.has_nulls(), float(variance_kept))
    return Term(role, variable.name, "category", variable.n_unique() - 1, float(variance_kept))


def draw_plausible_values(
    model: PopulationModel,
    options: PopulationOptions,
    given: Sequence[FloatArray] = (),
    threads: int = 1,
) -> Mapping[str, FloatArray]:
    """Each dimension's (n_persons, n_values), on its item parameters' scale; NaN without any response.

    Values of the same number belong together. Each number has its own draw of the model's parameters, as
    Rubin's rules require. `given` are the first dimensions' values, if an earlier model has drawn them: the
    others are then drawn to go with them. The order of the persons and of the items changes nothing.
    """
    likelihoods, regression = model.likelihoods, model.regression
    size, n_given = len(model.dimensions), len(given)
    order = _canonical_order(model)
    table = np.log(likelihoods.table), likelihoods.rows, likelihoods.nodes
    values = np.empty((size, len(model.took_part), options.plausible_values))

    def draw(number: int) -> None:
        rng = np.random.default_rng([options.seed, number, n_given, int(likelihoods.checksums.sum())])
        noise = np.empty((len(order), regression.noise_width))
        noise[order] = rng.standard_normal(noise.shape)
        parameters = regression.draw_parameters(noise)
        earlier = np.empty((len(order), n_given))
        for d, column in enumerate(given):
            earlier[:, d] = (column[model.took_part, number] - likelihoods.centre[d]) / likelihoods.unit[d]
        prior = parameters.means, np.exp(parameters.log_scales), parameters.sigma
        abilities = draw_abilities(*table, *prior, regression.sites, earlier, order, rng)
        values[:, :, number] = model.on_item_scales(abilities).T

    in_threads(draw, range(options.plausible_values), threads)
    return dict(zip(model.dimensions[n_given:], values[n_given:], strict=True))


def sd_ratio(values: FloatArray, others: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """The pooled SD of (n_persons, n_values) `values` over that of `others`, and its Monte Carlo variance.

    The ratio multiplies a link's SD, whose error already holds the measurement error of the same responses.
    Rubin's between-imputation variance would count that twice, so only the finite number of values adds any.
    """
    known = ~np.isnan(values[:, 0] + others[:, 0])
    first, second = (moments(each[known].T, weights[known])[1] for each in (values, others))
    return float(first.mean() / second.mean()), float((first / second).var(ddof=1) / len(first))


def _canonical_order(model: PopulationModel) -> IntArray:
    """Random numbers go to the persons by what is known of them, and not by their place in the file."""
    prior_means = model.regression.parameters.means[:, 0].round(6)
    return np.lexsort((model.weights.round(9), prior_means, model.likelihoods.checksums))
