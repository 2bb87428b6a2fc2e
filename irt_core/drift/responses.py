"""The RMSD of the observed item curves from those of a concurrent calibration."""

from dataclasses import replace

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.calibration.prepare import PreparedCycle
from irt_core.data.item_response import category_probabilities
from irt_core.drift.evidence import Evidence, Findings, rmsd
from irt_core.engine import kernels
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.parameterization import to_parameters
from irt_core.engine.posterior import posteriors


class _Observed:
    """One group's posteriors, on a grid that all groups share."""

    def __init__(self, cycle: PreparedCycle, group: CycleData, params: FloatArray) -> None:
        self._group = group
        self._scores = cycle.sample.responses.scores
        self._curves = category_probabilities(to_parameters(group.layout, params), group.nodes)
        self._posterior = np.vstack([posterior for *_, posterior in posteriors(group, params)])
        self.prior = np.exp(kernels.log_prior(group.nodes, params[-2], params[-1]))
        self._spread = group.in_fit_weights(cycle.sample.design.spread(), cycle.sample.design.weights)

    def residuals(self, item: str) -> tuple[FloatArray, FloatArray]:
        """Observed less fitted curves, (curves, nodes), and their deviations by the design's rows."""
        group, i = self._group, self._group.items.index(item)
        scores, steps = self._scores[group.patterns.rows, i], group.layout.steps[i]
        fitted = self._curves[i, : steps + 1]
        counts, deviations = np.empty_like(fitted), np.empty((self._spread.shape[0], *fitted.shape))
        for score in range(steps + 1):
            persons = np.flatnonzero(scores == score)
            posterior = self._posterior[persons]
            counts[score], deviations[:, score] = (
                group.weights[persons] @ posterior,
                self._spread[:, persons] @ posterior,
            )
        total = counts.sum(axis=0)
        size = np.maximum(total, 1e-10)
        own = slice(int(steps == 1), None)  # one curve tells all of a binary item
        deviations = deviations[:, own] - counts[own] / size * deviations.sum(axis=1, keepdims=True)
        return (counts - total * fitted)[own] / size, deviations / size


def data_rmsd(evidence: Evidence, cycles: list[PreparedCycle], anchor: BoolArray, pooled: bool) -> Findings:
    """The RMSD of the anchor's items, with all others free."""
    stage, found = evidence.concurrent(cycles, anchor), Findings.empty(evidence)
    grids = [group.nodes for group in stage.model.cycles]
    low, high, spacing = min(n[0] for n in grids), max(n[-1] for n in grids), min(n[1] - n[0] for n in grids)
    nodes = np.linspace(low, high, round((high - low) / spacing) + 1)
    observed = [
        _Observed(cycle, replace(group, nodes=nodes), stage.params[stage.model.part(g)])
        for g, (cycle, group) in enumerate(zip(cycles, stage.model.cycles, strict=True))
    ]
    dependent = all(cycle.sample.design.keys is not None for cycle in cycles)
    for i in np.flatnonzero(anchor & evidence.candidates):
        item, groups = evidence.parameters.items[i], np.flatnonzero(evidence.common[:, i])
        earlier = None if pooled else observed[groups[0]].residuals(item)
        for g, _ in evidence.contrasts(groups, pooled):
            differences, noise = observed[g].residuals(item)
            if earlier is not None:
                differences = differences - earlier[0]
                same_rows = dependent and len(noise) == len(earlier[1])
                noise = noise - earlier[1] if same_rows else np.vstack([noise, earlier[1]])
            scale = np.sqrt(observed[g].prior / len(differences))
            found.value[g, i], found.corrected[g, i], found.p[g, i] = rmsd(
                (differences * scale).ravel(),
                (noise * scale).reshape(len(noise), -1),
                evidence.degrees_of_freedom,
            )
    return found
