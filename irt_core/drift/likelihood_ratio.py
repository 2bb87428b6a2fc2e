"""Likelihood-ratio tests, each a few Newton steps from one concurrent fit."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.calibration.covariance import Sandwich
from irt_core.calibration.prepare import PreparedCycle
from irt_core.calibration.stages import Fitted, Information, Place, Stage
from irt_core.drift.comparison import Comparison, DriftStatistics, critical, p_value
from irt_core.engine.optimize import Solution, maximise
from irt_core.engine.parameterization import rescaled

# A fit stops this far below its maximum log-likelihood, and adds the quadratic estimate of the rest.
SHORTFALL = 5e-4
# Unless all are asked for, only the items whose score test has this share of the largest are fitted.
LEADING = 0.6
# Their fits may also fall short by this share of the χ², which leaves it about three right digits.
ROUGH = 1e-3

Direction = dict[int, int]  # params and their coefficients


class LikelihoodRatioTests:
    """Tests each anchor item against the invariant fit. The anchor may only shrink from call to call."""

    def __init__(
        self,
        comparison: Comparison,
        cycles: list[PreparedCycle],
        links: list[tuple[int, int]],
        kind: str | None,
    ) -> None:
        self._comparison, self._links = comparison, links
        self._anchor, self._steps = comparison.full_anchor, comparison.parameters.n_steps
        self._null = comparison.concurrent(cycles, self._anchor).solution
        candidates = np.flatnonzero(comparison.candidates).tolist()
        self._tests = {i: self._directions(i, kind, comparison.first_tested) for i in candidates}
        unconstrained = _at_separate_estimates(self._null, cycles)
        self._curvature = unconstrained.curvature._replace(model=self._null.model)
        self._effects = self._design_effects(unconstrained, cycles)

    def __call__(self, anchor: BoolArray, complete: bool) -> DriftStatistics:
        if (anchor != self._anchor).any():
            self._shrink(anchor)
        comparison, statistics, items = (
            self._comparison,
            DriftStatistics.empty(self._comparison),
            self._testable(),
        )
        shortfalls = dict.fromkeys(items, SHORTFALL) if complete or not items else self._leading(items)
        for i, shortfall in shortfalls.items():
            cell, directions = (np.flatnonzero(comparison.common[:, i])[-1], i), self._tests[i]
            fit = self._refit(self._curvature.released(self._columns(directions)), shortfall)
            gain = fit.point.value + fit.shortfall - self._null.point.value - self._null.shortfall
            statistics.value[cell], statistics.df[cell] = max(2 * gain, 0) / self._effects[i], len(directions)
        return statistics._replace(p=p_value(statistics.value, statistics.df, comparison.degrees_of_freedom))

    def _design_effects(self, stage: Stage, cycles: list[PreparedCycle]) -> dict[int, float]:
        """Rao and Scott's design effect of each χ², from weights, clusters and recurring persons."""
        if not (items := self._testable()):
            return {}
        columns, adjustment, information = self._profiled(items)
        item_places = tuple(Place(0, g) for g in range(len(cycles)))
        efficient = columns.toarray() - stage.model.design @ adjustment
        covariance = Sandwich(Fitted(tuple(cycles), (stage,), item_places, item_places)).covariance(
            {0: efficient.T}
        )
        return {
            i: np.trace(np.linalg.solve(block, covariance[span, span])) / len(block)
            for i, (span, block) in zip(items, information, strict=True)
        }

    def _shrink(self, anchor: BoolArray) -> None:
        leaving = np.flatnonzero(self._anchor & ~anchor).tolist()
        freed = [direction for i in leaving for direction in self._directions(i, "both", 0)]
        model, hessians, inverse = self._curvature.released(self._columns(freed))
        # Rounding errors that are not symmetric grow with each further bordering.
        self._curvature = Information(model, hessians, (inverse + inverse.T) / 2)
        self._anchor, self._null = anchor, self._refit(self._curvature, 1e-5)

    def _testable(self) -> list[int]:
        testable, common = self._anchor.copy(), self._comparison.common
        for g, h in self._links:
            shared = self._anchor & common[g] & common[h]
            testable &= ~shared | (shared.sum() > 1)  # a link's only item cannot be told from the trend
        return [i for i, directions in self._tests.items() if directions and testable[i]]

    def _directions(self, i: int, kind: str | None, first_tested: int) -> list[Direction]:
        """What an item's test frees in each later cycle. Guessing, which rests on its prior, stays common."""
        model, parameters, directions = self._null.model, self._comparison.parameters, []
        later = np.flatnonzero(self._comparison.common[:, i])[1:]
        for g in later[later >= first_tested]:
            slope, *intercepts = model.item_positions((g, parameters.items[i]))[: 1 + self._steps[g, i]]
            if kind != "uniform" and parameters.items[i] not in model.constraints.unit_slopes:
                directions.append({slope: 1})
            if kind == "uniform":
                directions.append({position: m + 1 for m, position in enumerate(intercepts)})
            elif kind == "both":
                directions += [{position: 1} for position in intercepts]
        return directions

    def _columns(self, directions: list[Direction]) -> sparse.csr_array:
        entries = [
            (position, k, value)
            for k, direction in enumerate(directions)
            for position, value in direction.items()
        ]
        params, columns, values = np.array(entries, np.int32).T
        shape = len(self._null.point.params), len(directions)
        return sparse.csr_array((values.astype(float), (params, columns)), shape=shape)

    def _refit(self, curvature: Information, shortfall: float) -> Solution:
        model, _, inverse = curvature
        x = inverse @ (model.design.T @ self._null.point.params_gradient)
        x /= max(np.abs(x).max(), 1)
        x[: len(self._null.point.x)] += self._null.point.x
        return maximise(model, x, inverse=inverse, shortfall=shortfall)

    def _profiled(
        self, items: list[int]
    ) -> tuple[sparse.csr_array, FloatArray, list[tuple[slice, FloatArray]]]:
        """The tests' directions, how the other parameters follow them, and each test's information."""
        model, hessians, inverse = self._curvature
        columns = self._columns([direction for i in items for direction in self._tests[i]])
        product = model.times(hessians, columns)
        border, direct = model.design.T @ product, columns.T @ product
        adjustment, ends = inverse @ border, np.cumsum([0, *(len(self._tests[i]) for i in items)])
        spans = map(slice, ends[:-1], ends[1:])
        return columns, adjustment, [(k, direct[k, k] - border[:, k].T @ adjustment[:, k]) for k in spans]

    def _leading(self, items: list[int]) -> dict[int, float]:
        """The items with the largest score tests, which need no fit, and their fits' shortfalls."""
        columns, _, information = self._profiled(items)
        gradient = self._null.point.params_gradient @ columns
        scores = np.array(
            [gradient[span] @ np.linalg.solve(block, gradient[span]) for span, block in information]
        )
        limits = critical(0.05, np.array([len(self._tests[i]) for i in items], float), np.inf)
        excess = scores / limits / [self._effects[i] for i in items]
        return {
            items[k]: SHORTFALL + ROUGH * scores[k] for k in np.flatnonzero(excess >= LEADING * excess.max())
        }


def _at_separate_estimates(invariant: Solution, cycles: list[PreparedCycle]) -> Stage:
    """The invariant model at the separate calibrations' values, moved to its scale.

    There the information is positive whichever items are freed. At the invariant fit it need not be.
    """
    model, params = invariant.model, []
    for g, cycle in enumerate(cycles):
        mean, log_sd = invariant.point.params[model.part(g)][-2:]
        stretch = 1.0 if cycle.unit_slopes else np.exp(log_sd - cycle.params[-1])
        params.append(rescaled(cycle.data.layout, cycle.params, mean, stretch))
    model = replace(model, fixed=np.concatenate(params))
    point = model.evaluate(np.zeros(len(invariant.point.x)))
    return Stage(tuple(range(len(cycles))), replace(invariant, model=model, point=point))
