"""The RMSD of the observed item curves from those of a concurrent calibration."""

from dataclasses import replace

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.calibration.prepare import PreparedCycle
from irt_core.data.item_response import category_probabilities
from irt_core.drift.comparison import Comparison, DriftStatistics, rmsd
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.parameterization import to_parameters
from irt_core.engine.posterior import posteriors


class _Observed:
    """One cycle's posteriors, on a grid that all cycles share."""

    def __init__(self, cycle: PreparedCycle, data: CycleData, params: FloatArray) -> None:
        self._data = data
        self._responses = cycle.sample.responses
        self._curves = category_probabilities(to_parameters(data.layout, params), data.nodes)
        self._posterior = np.vstack([posterior for *_, posterior in posteriors(data, params)])
        self.prior = np.exp(data.log_prior(params))
        self._weight_deviations = data.in_fit_weights(
            cycle.sample.design.spread(), cycle.sample.design.weights
        )

    def residuals(self, item: str) -> tuple[FloatArray, FloatArray]:
        """Observed less fitted curves, (curves, nodes), and their deviations by the design's rows."""
        data, i = self._data, self._data.items.index(item)
        points, steps = self._responses.points(i)[data.patterns.rows], data.layout.steps[i]
        fitted = self._curves[i, : steps + 1]
        counts, deviations = (
            np.empty_like(fitted),
            np.empty((self._weight_deviations.shape[0], *fitted.shape)),
        )
        for score in range(steps + 1):
            # An omission with fractional credit counts in both scores, by those shares.
            share = np.maximum(1 - np.abs(points - score), 0)
            persons = np.flatnonzero(share)
            posterior = self._posterior[persons] * share[persons, None]
            counts[score] = data.weights[persons] @ posterior
            deviations[:, score] = self._weight_deviations[:, persons] @ posterior
        total = counts.sum(axis=0)
        size = np.maximum(total, 1e-10)
        compared = slice(int(steps == 1), None)  # a binary item needs only one curve
        deviations = deviations[:, compared] - counts[compared] / size * deviations.sum(axis=1, keepdims=True)
        return (counts - total * fitted)[compared] / size, deviations / size


def data_rmsd(
    comparison: Comparison, cycles: list[PreparedCycle], anchor: BoolArray, pooled: bool
) -> DriftStatistics:
    """The RMSD of the anchor's items, with all others free."""
    stage, statistics = comparison.concurrent(cycles, anchor), DriftStatistics.empty(comparison)
    grids = [data.nodes for data in stage.model.cycles]
    low, high, spacing = min(n[0] for n in grids), max(n[-1] for n in grids), min(n[1] - n[0] for n in grids)
    nodes = np.linspace(low, high, round((high - low) / spacing) + 1)
    observed = [
        _Observed(cycle, replace(data, nodes=nodes), stage.params[stage.model.part(g)])
        for g, (cycle, data) in enumerate(zip(cycles, stage.model.cycles, strict=True))
    ]
    dependent = all(cycle.sample.design.keys is not None for cycle in cycles)
    for i in np.flatnonzero(anchor & comparison.candidates):
        item, members = comparison.parameters.items[i], np.flatnonzero(comparison.common[:, i])
        earlier = None if pooled else observed[members[0]].residuals(item)
        for g, _ in comparison.contrasts(members, pooled):
            differences, noise = observed[g].residuals(item)
            if earlier is not None:
                differences = differences - earlier[0]
                same_rows = dependent and len(noise) == len(earlier[1])
                noise = noise - earlier[1] if same_rows else np.vstack([noise, earlier[1]])
            scale = np.sqrt(observed[g].prior / len(differences))
            statistics.value[g, i], statistics.corrected[g, i], statistics.p[g, i] = rmsd(
                (differences * scale).ravel(),
                (noise * scale).reshape(len(noise), -1),
                comparison.degrees_of_freedom,
            )
    return statistics
