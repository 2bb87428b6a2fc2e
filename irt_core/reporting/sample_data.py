"""The data behind a question, and its expressions and factors as numbers and categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.reporting import crossing
from irt_core.reporting.crossing import Classification
from irt_core.reporting.expressions import Expression
from irt_core.reporting.formulas import Factor
from irt_core.reporting.models import numbers_of
from irt_core.reporting.residuals import UnitResiduals
from irt_core.reporting.statistics import Variables
from irt_core.reporting.subsamples import Subsample
from irt_core.sampling import SamplingDesign


@dataclass(frozen=True, eq=False)
class SampleData:
    """One cycle's persons."""

    frame: pl.DataFrame  # the observed columns, with null for a blank
    values: Mapping[str, FloatArray]  # (n_draws, n_persons), NaN for a person without
    design: SamplingDesign
    schools: IntArray | None = None  # numbered from 0; by default the design's primary units
    published: Sequence[pl.Series] = ()  # groupings whose figures are known: no answer may complete them
    residuals: Mapping[str, UnitResiduals] = field(default_factory=dict)  # by variable
    composites: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # weights of other variables
    answered: Sequence[BoolArray] = ()  # for each scale, who has an answer on it; the others are imputed

    def is_observed(self, expression: Expression) -> bool:
        """Whether it has no plausible values."""
        return self.values.keys().isdisjoint(expression.names)

    def variables(self, names: Sequence[str]) -> Variables:
        """Of all persons. A composite comes with its parts."""
        parts = [part for name in names for part in self.composites.get(name, ())]
        columns = [self.frame[name] for name in names if name not in self.values]
        return Variables(
            {name: self.values[name] for name in (*names, *parts) if name in self.values},
            {c.name: (c if c.dtype == pl.String else c.cast(pl.Float64)).to_numpy() for c in columns},
        )

    def population(self) -> Subsample:
        """The persons with a weight and with plausible values."""
        counted = self.design.weights > 0
        for values in self.values.values():
            counted &= ~np.isnan(values[0])
        if not counted.any():
            raise IrtError(
                f"No person with a weight has values of {' and '.join(self.values)}. Check the columns."
            )
        return Subsample.of(self.design, np.flatnonzero(counted))

    def complete(self, names: Sequence[str], population: Subsample) -> BoolArray:
        """Which of the persons have no blank among the observed columns of these names."""
        complete = np.ones(len(population.persons), bool)
        for name in names:
            if name not in self.values and self.frame[name].has_nulls():
                complete &= self.frame[name].is_not_null().to_numpy()[population.persons]
        return complete

    def numbers(self, expression: Expression, population: Subsample) -> FloatArray:
        """(n_draws, n): the expression's values; NaN for a person with a blank in it."""
        values = numbers_of(expression, self.variables(expression.names).take(population.persons))
        complete = self.complete(expression.names, population)
        if n_undefined := np.count_nonzero(complete & ~np.isfinite(values).all(axis=0)):
            raise IrtError(
                f"{expression.text} is infinite or undefined for {n_undefined} of the persons, as the "
                "logarithm of 0 is. Change the expression, or make those values blank."
            )
        return values if complete.all() else np.where(complete, values, np.nan)

    def classify(
        self, factor: Factor, levels: pl.Series, population: Subsample, recut: bool = False
    ) -> Classification:
        if factor.function in (None, "C") and factor.expression.column:
            return crossing.classify_column(self.frame[factor.expression.column][population.persons], levels)
        return crossing.classify_numbers(
            factor, self.numbers(factor.expression, population), population, recut
        )
