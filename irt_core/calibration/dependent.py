"""The covariance of item parameters where the same persons are in several cycles."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.calibration.calibrate import Calibration
from irt_core.calibration.covariance import entries_of, entry_gradients, labels_of
from irt_core.calibration.gradients import gradient_sums
from irt_core.calibration.stages import refit, sensitivities
from irt_core.data.frames import ByGroup, with_ids
from irt_core.data.parameters import Covariance, CovarianceBlock
from irt_core.options.validation import checked


@dataclass(frozen=True, eq=False, repr=False)
class DependentCovariance(Covariance):
    """A `Covariance`, so it goes as it is to `linking_error` and `estimate_trend`."""

    overlap: IntArray  # (n_groups, n_groups): the persons in both
    independence: Covariance  # what independent samples would give
    n_discarded: int  # bootstrap draws in which an item lost a category or a fit failed


def dependent_vcov(
    x: Calibration, ids: ByGroup, method: str = "stacked", *, B: int | None = None, seed: int | None = None
) -> DependentCovariance:
    """The joint covariance of all groups' item parameters, given each group's person ids in row order.

    "stacked" is the sandwich over distinct persons. "bootstrap" redraws them `B` (200) times, each with
    all of their records, and recalibrates.
    """
    if not isinstance(x, Calibration):
        raise IrtError("dependent_vcov takes the result of calibrate.")
    checked("method", method, Literal["stacked", "bootstrap"])
    if method == "stacked" and (B, seed) != (None, None):
        raise IrtError('B and seed belong to method = "bootstrap".')
    if any(s.design.n_replicates or s.design.clusters is not None for s in x.samples.values()):
        raise IrtError("dependent_vcov samples persons. For replicates or clusters, pass ids to calibrate.")
    keys = [np.asarray(sample.design.keys) for sample in with_ids(x.samples, ids).values()]
    n_persons = max(int(persons.max()) for persons in keys) + 1
    entries = entries_of(x.parameters)

    if method == "stacked":
        sensitivity = sensitivities(x.fitted, entry_gradients(x.fitted, entries))
        influence = np.zeros((n_persons, len(entries)))
        for place in x.fitted.item_places:
            c = x.fitted.stages[place.stage].cycles[place.member]
            weights, shape = x.fitted.cycles[c].sample.design.weights, (n_persons, len(keys[c]))
            persons = sparse.csr_array((weights, (keys[c], np.arange(len(weights)))), shape=shape)
            gradients = gradient_sums(x.fitted, place, persons).totals
            influence += gradients @ sensitivity[place.stage][:, x.fitted.part(place)].T
        matrix, n_discarded = influence.T @ influence, 0
    else:
        matrix, n_discarded = _bootstrap(x, keys, entries, 200 if B is None else B, seed or 0)

    overlap = np.array([[np.isin(first, second).sum() for second in keys] for first in keys])
    block = CovarianceBlock(labels_of(x.parameters, entries), matrix)
    return DependentCovariance((block,), overlap, _as_independent(x).vcov, n_discarded)


def _as_independent(x: Calibration) -> Calibration:
    cycles = [
        replace(c, sample=replace(c.sample, design=replace(c.sample.design, keys=None)))
        for c in x.fitted.cycles
    ]
    return replace(x, fitted=replace(x.fitted, cycles=tuple(cycles)))


def _bootstrap(
    x: Calibration, keys: list[IntArray], entries: IntArray, n_draws: int, seed: int
) -> tuple[FloatArray, int]:
    fitted, rng, draws = x.fitted, np.random.default_rng(seed), []
    n_persons = max(int(persons.max()) for persons in keys) + 1
    for _ in range(n_draws):
        times = np.bincount(rng.integers(n_persons, size=n_persons), minlength=n_persons)
        weights = {c: cycle.sample.design.weights * times[keys[c]] for c, cycle in enumerate(fitted.cycles)}
        try:
            refits = refit(fitted, weights)
        except IrtError:
            continue
        counts = [
            (refits[s].cycles[g].counts, fitted.stages[s].model.cycles[g].counts)
            for s, g in fitted.item_places
        ]
        if all(np.array_equal(drawn > 0, full > 0) for drawn, full in counts):
            values = fitted.parameters([params for params, _ in refits]).stacked
            draws.append(values[tuple(entries.T)])
    # Past this the draws that remain are a selection, and understate the spread.
    if len(draws) < max(2, 0.8 * n_draws):
        raise IrtError(
            f"Only {len(draws)} of {n_draws} bootstrap draws could be calibrated; in the others an item lost "
            'a category or a fit failed. Use method = "stacked".'
        )
    return np.cov(draws, rowvar=False), n_draws - len(draws)
