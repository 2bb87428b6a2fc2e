"""What a statistic of plausible values is, and the mean, SD, percentiles and shares at levels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from scipy import special

from irt_core._base.arrays import FloatArray, IntArray
from irt_core.reporting.nulls import NullReason
from irt_core.reporting.subsamples import Subsample

_WOODRUFF_Z = float(special.ndtri(0.975))


@dataclass(frozen=True, eq=False)
class Variables:
    """The data of a statistic. The last axis of every array runs over the persons."""

    plausible: Mapping[str, FloatArray]  # (n_draws, n)
    observed: Mapping[str, np.ndarray] = field(default_factory=dict)  # (n,)
    predictors: FloatArray | None = None  # (n_columns, n): a regression's columns, less its plausible values

    def take(self, persons: IntArray, draws: slice = slice(None)) -> "Variables":
        def cut(array: np.ndarray) -> np.ndarray:
            return array if len(persons) == array.shape[-1] else array.take(persons, axis=-1)

        return Variables(
            {name: cut(values[draws]) for name, values in self.plausible.items()},
            {name: cut(column) for name, column in self.observed.items()},
            None if self.predictors is None else cut(self.predictors),
        )


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A statistic's terms in one subsample. A term that does not exist there is NaN."""

    draws: FloatArray  # (n_draws, n_terms)
    deviations: FloatArray  # (n_draws, n_terms, n_rows): sampling deviations
    problem: NullReason | None = None  # why a term or its deviations are NaN


class Statistic(Protocol):
    @property
    def terms(self) -> Sequence[str]: ...

    def evaluate(self, variables: Variables, subsample: Subsample) -> Evaluation:
        """`variables` holds the subsample's persons alone."""


@dataclass(frozen=True, eq=False)
class Distribution:
    """The mean, SD and percentiles, the share in each band between levels, and at or above each level.

    The terms are in that order. The SD is left out if nothing but the mean is asked for.
    """

    variable: str | Callable[[Variables], FloatArray]  # plausible values by name, or any (n_draws, n) array
    percentiles: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()  # ascending
    with_sd: bool = True
    interpolate: bool = True  # between the middles of the persons' weights; or else a step function
    woodruff: bool = True  # or else percentiles are recomputed under each replicate

    @property
    def kinds(self) -> dict[str, str]:
        """Each term's kind, as the option `gaps` calls it."""
        levels = [f"{level:.12g}" for level in self.levels]
        shares = [f"share_below_{level}" for level in levels[:1]] + [f"share_at_{level}" for level in levels]
        shares += [f"share_at_or_above_{level}" for level in levels]
        kinds = {name: name for name in ("mean", "sd")[: self.n_moments]}
        kinds |= {f"p{percentile:g}": "percentiles" for percentile in self.percentiles}
        return kinds | dict.fromkeys(shares, "levels")

    @property
    def terms(self) -> list[str]:
        return list(self.kinds)

    @property
    def n_moments(self) -> int:
        return 2 if self.with_sd or self.percentiles or self.levels else 1

    def evaluate(self, variables: Variables, subsample: Subsample) -> Evaluation:
        values, weights = self._values(variables), subsample.weights
        n_draws, centre = len(values), values @ weights / weights.sum()
        probabilities, levels = np.array(self.percentiles) / 100, np.array(self.levels)
        functions = [QuantileFunction(draw, weights, self.interpolate) for draw in values if self.percentiles]
        quantiles = np.reshape([function(probabilities) for function in functions], (n_draws, -1))

        def terms(chunk: slice) -> list[np.ndarray]:
            part = values[:, chunk]
            distance = part - centre[:, None]
            powers = [distance, distance**2] if self.n_moments == 2 else [distance]
            return [
                *powers,
                *(part <= cut[:, None] for cut in quantiles.T),
                *(part >= level for level in levels),
            ]

        means = subsample.means(terms).reshape(1 + subsample.n_rows, -1, n_draws).transpose(0, 2, 1)
        moments, below, reached = np.split(
            means, [self.n_moments, self.n_moments + len(probabilities)], axis=2
        )
        if self.n_moments == 1:
            return Evaluation(centre[:, None], subsample.deviations(moments))
        moments[..., 1] = np.sqrt(np.maximum(moments[..., 1] - moments[..., 0] ** 2, 0))
        # Rounded so that a share of everyone is exactly 1, and has no rounding error to be tested.
        shares = self._shares(reached, 1.0)
        shares[0] = shares[0].round(14)
        certain = np.isin(shares[0], (0, 1))[..., None]
        deviations = [
            subsample.deviations(moments),
            self._percentile_deviations(values, functions, below, subsample),
            np.where(certain, 0, subsample.deviations(shares)),
        ]
        draws = np.column_stack([centre, moments[0, :, 1:], quantiles, shares[0]])
        return Evaluation(draws, np.concatenate(deviations, axis=1))

    def derivatives(self, variables: Variables, subsample: Subsample, estimates: FloatArray) -> FloatArray:
        """(n_terms, 2): how the terms move with the subsample's mean, and with the log of its SD."""
        if self.n_moments == 1:
            return np.array([[1.0, 0.0]])
        mean, sd, n_located = estimates[0], estimates[1], 2 + len(self.percentiles)
        located = np.column_stack([np.ones(n_located), estimates[:n_located] - mean])
        located[1] = 0, sd
        values, weights = self._values(variables), subsample.weights / subsample.weights.sum()
        # The window of the density narrows with the effective sample size.
        bandwidth = (weights @ weights) ** 0.2 * (sd or 1.0)
        near = [(abs(values - level) < bandwidth).mean(axis=0) @ weights for level in self.levels]
        reached = np.array(near) / (2 * bandwidth) * [np.ones(len(near)), np.array(self.levels) - mean]
        shares = self._shares(reached, 0.0).T
        shares[np.isin(estimates[n_located:], (0, 1))] = 0
        return np.vstack([located, shares])

    def _values(self, variables: Variables) -> FloatArray:
        if isinstance(self.variable, str):
            return variables.plausible[self.variable]
        return self.variable(variables)

    def _shares(self, reached: FloatArray, everyone: float) -> FloatArray:
        """All shares, from those at or above each level, along the last axis."""
        if not self.levels:
            return reached
        return np.concatenate([-np.diff(reached, prepend=everyone, append=0), reached], axis=-1)

    def _percentile_deviations(
        self, values: FloatArray, functions: list["QuantileFunction"], below: FloatArray, subsample: Subsample
    ) -> FloatArray:
        """`below` is (1 + n_rows, n_draws, n_percentiles): the shares at or below the full sample's."""
        if not self.woodruff and self.percentiles and subsample.n_rows:
            weightings, probabilities = [subsample.weights, *subsample.replicate_weights()], self.percentiles
            orders = np.argsort(values)
            recomputed = [
                [
                    QuantileFunction(draw[order], weights[order], self.interpolate)(
                        np.divide(probabilities, 100)
                    )
                    for draw, order in zip(values, orders, strict=True)
                ]
                for weights in weightings
            ]
            return subsample.deviations(np.array(recomputed))
        # Woodruff (1952): the quantile function maps the share's 95% interval onto the percentile's.
        deviations = subsample.deviations(below)
        for m, function in enumerate(functions):
            margin = _WOODRUFF_Z * np.linalg.norm(deviations[m], axis=1)
            lower, upper = np.clip(below[0, m] - margin, 0, 1), np.clip(below[0, m] + margin, 0, 1)
            deviations[m] *= -((function(upper) - function(lower)) / np.maximum(upper - lower, 1e-12))[
                :, None
            ]
        return deviations


class QuantileFunction:
    """The weighted quantiles of one variable; NaN if no person has a weight."""

    def __init__(self, values: FloatArray, weights: FloatArray, interpolate: bool) -> None:
        order = np.argsort(values)
        order = order[weights[order] > 0]
        self.values, self.interpolate = values[order], interpolate
        self.cumulative = np.cumsum(weights[order])
        total = self.cumulative[-1:].copy()
        if interpolate:
            self.cumulative -= weights[order] / 2
        self.cumulative /= total

    def __call__(self, probabilities: FloatArray) -> FloatArray:
        if not len(self.values):
            return np.full(len(probabilities), np.nan)
        if self.interpolate:
            return np.asarray(np.interp(probabilities, self.cumulative, self.values))
        # The smallest value whose cumulative weight reaches the probability, but for rounding.
        places = np.searchsorted(self.cumulative, probabilities - 1e-12)
        return np.asarray(self.values[np.minimum(places, len(self.values) - 1)])


def moments(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The weighted mean and SD of each row."""
    means = values @ weights / weights.sum()
    squares = [(row - mean) ** 2 @ weights for row, mean in zip(values, means, strict=True)]
    return means, np.sqrt(np.array(squares) / weights.sum())
