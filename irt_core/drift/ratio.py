"""Likelihood-ratio tests, each a few Newton steps from one concurrent fit."""

import numpy as np
from scipy import sparse

from irt_core.arrays import BoolArray, FloatArray
from irt_core.calibration.covariance import Sandwich
from irt_core.calibration.cycle import Cycle
from irt_core.calibration.stages import Curvature, Fitted, Place
from irt_core.drift.evidence import Evidence, Findings, tail
from irt_core.engine.optimize import Solution, maximise

# A fit stops this far below its maximum and adds the rest, which it knows to within a third.
SHORTFALL = 5e-4
# Unless all are asked for, only the items whose score test has this share of the largest are fitted.
LEADING = 0.45

Direction = dict[int, int]  # slots and their coefficients


class RatioTests:
    """The anchor may only shrink from one call to the next."""

    def __init__(
        self, evidence: Evidence, cycles: list[Cycle], links: list[tuple[int, int]], kind: str | None
    ) -> None:
        self._evidence, self._links, self._kind = evidence, links, kind
        self._anchor = evidence.common.any(axis=0)
        stage = evidence.concurrent(cycles, self._anchor)
        self._curvature, self._null, self._found = stage.curvature, stage.solution, Findings.empty(evidence)
        homes = tuple(Place(0, g) for g in range(len(cycles)))
        self._sandwich = Sandwich(Fitted(tuple(cycles), (stage,), homes, homes))

    def __call__(self, anchor: BoolArray, complete: bool) -> Findings:
        evidence = self._evidence
        if (anchor != self._anchor).any():
            freed = [
                d for i in np.flatnonzero(self._anchor & ~anchor) for d in self._directions(i, "both", 0)
            ]
            self._curvature = self._curvature.released(self._columns(freed))
            self._null = self._refit(self._curvature, 1e-7)
            self._anchor, self._found = anchor, Findings.empty(evidence)
        testable = anchor & evidence.candidates
        for g, h in self._links:
            shared = anchor & evidence.common[g] & evidence.common[h]
            testable &= ~shared | (shared.sum() > 1)  # a link's only item cannot be told from the trend
        tests = {i: self._directions(i, self._kind, evidence.first_tested) for i in np.flatnonzero(testable)}
        tests = {i: directions for i, directions in tests.items() if directions}
        scores, effects = self._score_tests(list(tests.values())) if tests else np.zeros((2, 0))
        for (i, directions), score, effect in zip(tests.items(), scores, effects, strict=True):
            cell = np.flatnonzero(evidence.common[:, i])[-1], i
            if np.isnan(self._found.value[cell]) and (complete or score >= LEADING * scores.max()):
                fit = self._refit(self._curvature.released(self._columns(directions)), SHORTFALL)
                gain = fit.point.value + fit.shortfall - self._null.point.value - self._null.shortfall
                self._found.value[cell], self._found.df[cell] = max(2 * gain, 0) / effect, len(directions)
        return self._found._replace(p=tail(self._found.value, self._found.df, evidence.degrees_of_freedom))

    def _directions(self, i: int, kind: str | None, first_tested: int) -> list[Direction]:
        """What an item's test frees in each later group. Guessing, which rests on its prior, stays common."""
        model, item, directions = self._curvature.model, self._evidence.parameters.items[i], []
        for g in np.flatnonzero(self._evidence.common[:, i])[1:]:
            if g < first_tested:
                continue
            slope, *intercepts = model.item_slots((g, item))[: 1 + self._evidence.parameters.n_steps[g, i]]
            if kind != "uniform" and item not in model.constraints.unit_slopes:
                directions.append({slope: 1})
            if kind == "uniform":
                directions.append({slot: m + 1 for m, slot in enumerate(intercepts)})
            elif kind == "both":
                directions += [{slot: 1} for slot in intercepts]
        return directions

    def _columns(self, directions: list[Direction]) -> sparse.csr_array:
        entries = [(slot, k, value) for k, own in enumerate(directions) for slot, value in own.items()]
        slots, columns, values = np.array(entries, np.int32).T
        shape = len(self._null.point.slots), len(directions)
        return sparse.csr_array((values.astype(float), (slots, columns)), shape=shape)

    def _refit(self, curvature: Curvature, shortfall: float) -> Solution:
        model, _, inverse = curvature
        x = inverse @ (model.design.T @ self._null.point.slot_gradient)
        x /= max(np.abs(x).max(), 1)
        x[: len(self._null.point.x)] += self._null.point.x
        return maximise(model, x, inverse=inverse, shortfall=shortfall)

    def _score_tests(self, tests: list[list[Direction]]) -> FloatArray:
        """(2, n_tests): the score statistic over about its critical value, and the mean design effect.

        Weights, clusters and recurring persons multiply a χ² by that effect (Rao and Scott's correction).
        """
        model, hessians, inverse = self._curvature
        columns = self._columns([direction for test in tests for direction in test])
        efficient = columns.toarray() - model.design @ (
            inverse @ (model.design.T @ model.times(hessians, columns))
        )
        information = columns.T @ model.times(hessians, efficient)
        covariance, gradient = (
            self._sandwich.covariance({0: efficient.T}),
            self._null.point.slot_gradient @ efficient,
        )
        results, start = np.empty((2, len(tests))), 0
        for k, df in enumerate(map(len, tests)):
            own, start = slice(start, start + df), start + df
            solved = np.linalg.solve(
                information[own, own], np.column_stack([covariance[own, own], gradient[own]])
            )
            effect = np.trace(solved) / df
            results[:, k] = gradient[own] @ solved[:, -1] / effect / (df + 3 * np.sqrt(df)), effect
        return results
