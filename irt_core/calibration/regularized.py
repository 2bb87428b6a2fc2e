"""Regularised calibration: every common item may drift, at a price (Robitzsch, 2023)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.calibration import strategies
from irt_core.calibration.prepare import PreparedCycle
from irt_core.calibration.shrink import LASSO, SBIC, SCAD, Tuning
from irt_core.calibration.stages import Selection, Stage
from irt_core.calibration.surface import Position, Surface, kept, with_offsets
from irt_core.data.connectivity import cut_off
from irt_core.engine.constraints import CycleItem
from irt_core.engine.optimize import Solution
from irt_core.options.conventions import Conventions
from irt_core.options.penalty import PenaltyOptions

DEFAULT_PATH = tuple(np.geomspace(1, 1e-5, 61).tolist())


def regularized_stage(
    cycles: Sequence[PreparedCycle],
    members: Sequence[int],
    free: strategies.Invariance,
    options: PenaltyOptions,
) -> Stage:
    """The stage's `selection` is the penalised estimate; its `solution` refits the offsets that were kept."""
    base, start = strategies.together(cycles, members, free)
    fit_options, first = cycles[0].options, dict[CycleItem, int]()
    for item, groups in base.tied.items():
        first |= {(g, item): groups[0] for g in groups[1:]}
    rules = Conventions.named(fit_options.conventions)
    surface = Surface(base, start, first, options.penalty != "sbic", fit_options)

    # Unequal weights carry less information than their sum says: Kish's effective sample size.
    weights = np.concatenate([group.weights for group in base.cycles])
    total = float(weights.sum())
    efficiency = 1.0 if rules.weights_as_given else total / float(weights @ weights)
    prices = {"aic": 2.0, "bic": float(np.log(efficiency * total))}
    n_invariant = base.design.shape[1]

    def criteria(log_likelihood: float, n_offsets: float) -> dict[str, float]:
        n = n_invariant + n_offsets
        values = {name: price * n - 2 * efficiency * log_likelihood for name, price in prices.items()}
        return {"log_likelihood": log_likelihood, "n_parameters": n, **values}

    refits: dict[frozenset[CycleItem], Solution] = {}

    def refitted(position: Position, tuning: Tuning) -> Solution:
        cells = _selected(surface, position, tuning)
        if cells not in refits:
            params = surface.settled_params(position)
            refits[cells] = strategies.solve(with_offsets(surface.model, cells, params), params, fit_options)
        return refits[cells]

    criterion, rows, found = options.criterion or "bic", list[dict[str, Any]](), []
    for tunings in _paths(options, prices["bic"] / (2 * efficiency), total / len(members)):
        previous, least = None, np.inf
        for tuning in tunings:
            position = surface.best(tuning, previous)
            if tuning.kind == SBIC:
                position = surface.climb(position, tuning, tolerance=fit_options.conv)
            offsets = position.z[surface.offsets]
            if tuning.kind == SBIC and not rules.smooth_bic_selects:
                plain = refitted(position, tuning)
                row = criteria(float(plain.point.log_likelihoods.sum()), len(plain.model.offsets))
            else:
                still = position.settled - position.point.value
                row = criteria(float(position.point.log_likelihoods.sum() + still), _count(offsets, tuning))
            means = surface.settled_params(position)[surface.model.starts[1:] - 2]
            rows.append(_named(tuning) | row | {"mean": means.tolist()})
            found.append((tuning, position))
            previous, least = position, min(least, row[criterion])
            # A smaller λ frees more offsets, and no fit is better than the unpenalised one.
            bound = criteria(surface.unpenalised, _count(offsets, tuning))[criterion]
            if options.penalty != "sbic" and options.lam is None and bound > least:
                break

    # Among equals take the last, which is shrunk least.
    scores = np.array([row[criterion] for row in rows])
    chosen = int(np.flatnonzero(scores < scores.min() + 1e-6)[-1])
    tuning, position = found[chosen]
    position = surface.climb(position, tuning, tolerance=fit_options.conv)
    selection = Selection(
        position.point.params,
        position.point.log_likelihoods,
        n_invariant + _count(position.z[surface.offsets], tuning),
        dict(zip(surface.cells, position.point.x[surface.offsets].tolist(), strict=True)),
        _named(tuning),
        pl.DataFrame(rows).with_columns(chosen=np.arange(len(rows)) == chosen),
    )
    return Stage(tuple(members), refitted(position, tuning), selection=selection)


def _paths(options: PenaltyOptions, price: float, group_size: float) -> list[list[Tuning]]:
    if options.eps is not None:
        return [[Tuning(SBIC, price, eps, 0.0, False) for eps in options.eps]]
    kind, local = SCAD if options.penalty == "scad" else LASSO, options.search == "local"
    return [
        [Tuning(kind, group_size, lam, a, local) for lam in options.lam or DEFAULT_PATH]
        for a in options.scad_a or (0.0,)
    ]


def _named(tuning: Tuning) -> dict[str, float]:
    names = {SBIC: ("eps",), SCAD: ("lam", "scad_a"), LASSO: ("lam",)}[tuning.kind]
    return dict(zip(names, (tuning.size, tuning.scad_a), strict=False))


def _count(offsets: FloatArray, tuning: Tuning) -> float:
    return float((offsets**2 / (offsets**2 + tuning.size) if tuning.kind == SBIC else offsets != 0).sum())


def _selected(surface: Surface, position: Position, tuning: Tuning) -> frozenset[CycleItem]:
    """The offsets that the penalty kept, less the smallest of them where a group would be tied by no item."""
    offsets, tied = position.z[surface.offsets], surface.model.tied
    free = kept(offsets, tuning)
    cells = [surface.cells[j] for j in np.argsort(np.abs(offsets)) if free[j]]
    while True:
        shifted, level = set(cells), [set[str]() for _ in surface.model.cycles]
        for item, groups in tied.items():
            for g in groups:
                if (g, item) not in shifted:
                    level[g].add(item)
        if not (lost := cut_off(level)):
            return frozenset(cells)
        cells.remove(next((g, item) for g, item in cells if (g in lost) != (tied[item][0] in lost)))
