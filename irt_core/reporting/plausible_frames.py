"""`plausible_values`: a latent regression and its draws, from frames and without a study."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from pydantic import Field

from irt_core import sampling
from irt_core._base.arrays import FloatArray
from irt_core._base.display import Result
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_frame
from irt_core.data.frames import to_responses
from irt_core.data.parameter_table import read_parameters
from irt_core.options.population import PopulationOptions
from irt_core.options.validation import Whole, checked, expecting
from irt_core.reporting.conditioning import as_categories
from irt_core.reporting.groups import BLANK, Grouping, columns_of, school_numbers
from irt_core.reporting.likelihoods import Dimension
from irt_core.reporting.plausible import PopulationModel, draw_plausible_values, fit_population_model

# Unshrunk coefficients inflate the values' SD by about a seventh of their number over that of the persons.
PERSONS_PER_DIRECT_COLUMN = 100
ALWAYS_DIRECT = 10


class ByDimension(dict[str, FloatArray]):
    """Names are text. A dimension that the item table numbers can be looked up by its number too."""

    def __missing__(self, name: Any) -> FloatArray:
        if isinstance(name, str):
            raise KeyError(name)
        return self[str(name)]


@dataclass(frozen=True, eq=False, repr=False)
class PlausibleValues(Result):
    """Everything is on the scale of the item parameters. Arrays are in the order of `dimensions`."""

    values: Mapping[Any, FloatArray]  # for each dimension (n_persons, n); NaN without any response
    model: PopulationModel
    variables: tuple[pl.Series, ...]  # all that was conditioned on, for the persons who took part

    @property
    def dimensions(self) -> tuple[str, ...]:
        return self.model.dimensions

    @property
    def covariance(self) -> FloatArray:
        """(n_dimensions, n_dimensions): the residual covariance."""
        return self.model.covariance

    @property
    def terms(self) -> tuple[str, ...]:
        """The intercept, each number, and each category but its variable's first."""
        return tuple(self._terms)

    @cached_property
    def coefficients(self) -> FloatArray:
        """(n_terms, n_dimensions), in the variables' own units, also for those that entered as components."""
        root = np.sqrt(self.model.weights)[:, None]
        columns = np.column_stack(list(self._terms.values())) * root
        lengths = np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
        predicted = self.model.on_item_scales(self.model.predicted)[self.model.took_part]
        return np.asarray(np.linalg.lstsq(columns / lengths, predicted * root)[0] / lengths[:, None])

    @property
    def posterior_mean(self) -> FloatArray:
        """(n_persons, n_dimensions), at the estimates."""
        return self.model.on_item_scales(self.model.regression.derivatives.posterior_means)

    @property
    def posterior_covariance(self) -> FloatArray:
        """(n_persons, n_dimensions, n_dimensions), at the estimates."""
        model, unit = self.model, self.model.likelihoods.unit
        whole = np.full((len(model.took_part), len(unit), len(unit)), np.nan)
        whole[model.took_part] = model.regression.derivatives.posterior_covariances * np.outer(unit, unit)
        return whole

    @property
    def table(self) -> pl.DataFrame:
        """One row for each dimension: its takers, the population's moments, and two shares of variance."""
        model = self.model
        columns = {
            "dimension": self.dimensions,
            "n_answered": model.answered.sum(axis=0),
            "mean": np.average(self.posterior_mean[model.took_part], axis=0, weights=model.weights),
            "sd": np.sqrt(model.population_covariance.diagonal()),
            "explained": model.explained,
            "reliability": model.reliability,
        }
        return pl.DataFrame(columns)

    @cached_property
    def _terms(self) -> dict[str, FloatArray]:
        terms = {"intercept": np.ones(len(self.model.weights))}
        for variable in self.variables:
            if variable.dtype.is_numeric():
                numbers = variable.cast(pl.Float64).to_numpy()
                is_blank = ~np.isfinite(numbers)
                if not is_blank.all():
                    terms[variable.name] = np.where(is_blank, numbers[~is_blank].mean(), numbers)
            else:
                categories = Grouping.of(variable)
                is_blank = categories.codes == BLANK
                for code, label in enumerate(categories.labels[1:], 1):
                    terms[f"{variable.name}[{label}]"] = (categories.codes == code).astype(float)
            if is_blank.any() and not is_blank.all():
                terms[f"{variable.name}[blank]"] = is_blank.astype(float)
        return terms

    def _display(self) -> tuple[str, pl.DataFrame]:
        return f"Plausible values of {len(self.model.weights):,} persons", self.table


def plausible_values(
    responses: Any,
    items: Any,
    *,
    covariates: Any = None,
    weights: ArrayLike | None = None,
    n: int = 10,
    seed: int = 0,
    groups: Any = None,
    background: Any = None,
    schools: Any = None,
    D: float = 1.0,
) -> PlausibleValues:
    """Draw `n` plausible values a person in all dimensions together, under one latent regression.

    `responses` has a row for each person and a column of scores for each item. `items` has a row for each
    item: `item`, `dimension` (without it there is one, "all"), and the fixed parameters `a`, `b`, `c`,
    `tau1`, ... on the metric `D`.

    The other tables have a row for each person, and numeric columns enter linearly. `groups` are categories
    that get their own means and SDs. `covariates` enter the means directly and `background` as shrunk
    principal components; covariates with more than one column for every 100 persons are treated as
    background. With the ids of `schools`, those keep their share of the variance.
    """
    n = checked("n", n, Annotated[Whole, Field(ge=1), expecting("a whole number of at least 1")])
    options = replace(PopulationOptions.of(seed=seed), plausible_values=n)
    dimensions = _dimensions(responses, as_frame(items, "items"), D)
    n_persons = len(dimensions[0].responses.scores)
    design = _design(weights, schools, n_persons)
    tables = {"groups": groups, "covariates": covariates, "background": background}
    groupings, direct, shrunk = (
        columns_of(None if table is None else as_frame(table, name), n_persons, np.arange(n_persons))
        for name, table in tables.items()
    )
    groupings = list(map(as_categories, groupings))
    variables = [*groupings, *direct, *shrunk]
    names = [variable.name for variable in variables]
    if len(set(names)) < len(names):
        twice = max(names, key=names.count)
        raise IrtError(f"The column {twice} is given twice. Keep it in one of {', '.join(tables)}.")
    n_direct = sum(1 if column.dtype.is_numeric() else column.n_unique() - 1 for column in direct)
    if n_direct > max(n_persons / PERSONS_PER_DIRECT_COLUMN, ALWAYS_DIRECT):
        direct, shrunk = [], [*direct, *shrunk]
    model = fit_population_model(
        dimensions, design, pl.DataFrame(groupings), pl.DataFrame(direct), pl.DataFrame(shrunk)
    )
    if not model.took_part.all():
        variables = [variable.filter(model.took_part) for variable in variables]
    return PlausibleValues(ByDimension(draw_plausible_values(model, options)), model, tuple(variables))


def _dimensions(responses: Any, items: pl.DataFrame, D: float) -> list[Dimension]:
    parameters = read_parameters(items.drop("dimension", strict=False).with_columns(group=pl.lit("all")), D)
    names = items["item"].cast(pl.String).str.strip_chars()
    if isinstance(responses, Mapping) or hasattr(responses, "columns"):
        responses = as_frame(responses, "responses")
        # Other columns can be no misspelt items if every item is there.
        if set(parameters.items) <= set(responses.columns):
            responses = responses[list(parameters.items)]
    elif np.shape(responses)[1:] == (len(items),):
        responses = pl.DataFrame(dict(zip(names, np.transpose(responses), strict=True)))
    else:
        raise IrtError(f"responses needs a row for each person, and a column for each of {len(items)} items.")
    if unknown := [name for name in responses.columns if name not in parameters.items]:
        raise IrtError(
            f"The responses have columns that items does not list: {', '.join(unknown[:5])}. "
            "Pass the items' scores under the names in the column `item`."
        )
    scored = to_responses("all", responses)
    labels = Grouping.of(items.get_column("dimension", default=pl.Series(["all"] * len(items))))
    if (labels.codes == BLANK).any():
        raise IrtError(f"Item {names[int(labels.codes.argmin())]} has no dimension. Name one.")
    dimensions = []
    for code, name in enumerate(labels.labels):
        members = set(names.filter(labels.codes == code))
        dimensions.append(Dimension(name, scored, parameters).of_items(name, members))
    return dimensions


def _design(weights: ArrayLike | None, schools: Any, n_persons: int) -> sampling.SamplingDesign:
    try:
        numbers = np.ones(n_persons) if weights is None else np.asarray(weights, float)
    except (TypeError, ValueError):
        raise IrtError("weights must be numbers, one for each person.") from None
    if numbers.shape != (n_persons,):
        raise IrtError(f"There are {n_persons} persons, but {numbers.size} weights. Give one for each.")
    if schools is None:
        return sampling.independent(numbers)
    return sampling.clustered(numbers, school_numbers(schools, n_persons))
