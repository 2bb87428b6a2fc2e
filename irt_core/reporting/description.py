"""What a population model holds and explains, and whether those who lack a dimension are like the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from irt_core.reporting.plausible import PopulationModel
from irt_core.sampling import SamplingDesign

_SCHEMA = {
    **dict.fromkeys(("domain", "role", "variable", "kind"), pl.String),
    **dict.fromkeys(("n_contrasts", "n_components", "n_persons", "n_answered"), pl.Int64),
    **dict.fromkeys(("variance_kept", "explained", "reliability", "correlation"), pl.Float64),
}
# A difference counts from this many SDs, and at this two-sided level over all pairs of dimensions.
LEAST_DIFFERENCE, LEVEL = 0.1, 0.002
LEAST_PERSONS = 30  # on each side of a comparison


def conditioning_table(model: PopulationModel, dimensions: Sequence[str]) -> pl.DataFrame:
    """For each of these dimensions a row for the whole model, its variables, and its other dimensions."""
    counted = model.answered[model.weights > 0].astype(float)
    answered, covariance = (counted.T @ counted).astype(int), model.population_covariance
    correlations = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    terms = [vars(term) for term in model.terms]
    whole = {
        "role": "model",
        "n_contrasts": sum(term.n_contrasts for term in model.terms),
        "n_components": len(model.regression.predictors.components.variances),
    }
    rows: list[dict[str, Any]] = []
    for d in map(model.dimensions.index, dimensions):
        fit = {"explained": min(model.explained[d], 1), "reliability": model.reliability[d]}
        others = [
            {
                "role": "dimension",
                "variable": name,
                "n_answered": answered[d, e],
                "correlation": correlations[d, e],
            }
            for e, name in enumerate(model.dimensions)
            if e != d
        ]
        scope = {"domain": model.dimensions[d], "n_persons": len(counted)}
        rows += [scope | row for row in (whole | fit | {"n_answered": answered[d, d]}, *terms, *others)]
    return pl.DataFrame(rows, pl.Schema(_SCHEMA)).fill_nan(None)


@dataclass(frozen=True)
class SelectiveDomain:
    """The persons without a response in one dimension, compared in another with those who have one."""

    lacking: str
    compared_in: str
    share: float  # of the weight of all who took part
    difference: float  # those who lack it less the others: of posterior means, in SDs of the population


def selective_dimensions(model: PopulationModel, design: SamplingDesign) -> Iterator[SelectiveDomain]:
    """For each dimension whose takers are no random part of the sample, the largest difference.

    A trend rests on a domain's takers, and the values of everyone are mapped to it. That is right only if
    those who lack the domain are like them.
    """
    answered = model.answered & (model.weights > 0)[:, None]
    weights, size = design.weights[model.took_part], len(model.dimensions)
    sds = np.sqrt(model.population_covariance.diagonal()) / model.likelihoods.unit
    abilities = model.regression.derivatives.posterior_means / sds
    limit = -special.stdtrit(design.degrees_of_freedom, LEVEL / 2 / max(size * (size - 1), 1))
    largest: dict[int, SelectiveDomain] = {}
    for d, e in permutations(range(size), 2):
        sides = answered[:, e] & ~answered[:, d], answered[:, e] & answered[:, d]
        if min(side.sum() for side in sides) < LEAST_PERSONS:
            continue
        difference, influence = 0.0, np.zeros(len(model.took_part))
        for side, sign in zip(sides, (1, -1), strict=True):
            mean = np.average(abilities[side, e], weights=weights[side])
            difference += sign * mean
            influence[model.took_part] += sign * side * (abilities[:, e] - mean) / weights[side].sum()
        to_beat = abs(largest[d].difference) if d in largest else LEAST_DIFFERENCE
        if abs(difference) > max(to_beat, limit * np.linalg.norm(design.deviations(influence))):
            share = float(weights[~answered[:, d]].sum() / weights.sum())
            largest[d] = SelectiveDomain(model.dimensions[d], model.dimensions[e], share, difference)
    yield from largest.values()
