"""Regularised calibration: every common item has penalised offsets (Robitzsch, 2023)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.calibration import strategies
from irt_core.calibration.penalized import Iterate, PenalizedLikelihood, kept, with_offsets
from irt_core.calibration.penalties import LASSO, SBIC, SCAD, Tuning
from irt_core.calibration.prepare import PreparedCycle
from irt_core.calibration.stages import Selection, Stage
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
    base, start = strategies.concurrent_model(cycles, members, free)
    fit_options, first = cycles[0].options, dict[CycleItem, int]()
    for item, sharing in base.tied.items():
        first |= {(g, item): sharing[0] for g in sharing[1:]}
    rules = Conventions.named(fit_options.conventions)
    likelihood = PenalizedLikelihood(base, start, first, options.penalty != "sbic", fit_options)

    # Unequal weights carry less information than their sum says: Kish's effective sample size.
    weights = np.concatenate([data.weights for data in base.cycles])
    total = float(weights.sum())
    efficiency = 1.0 if rules.weights_as_given else total / float(weights @ weights)
    penalty_per_parameter = {"aic": 2.0, "bic": float(np.log(efficiency * total))}
    n_invariant = base.design.shape[1]

    def criteria(log_likelihood: float, n_offsets: float) -> dict[str, float]:
        n = n_invariant + n_offsets
        values = {
            name: per_parameter * n - 2 * efficiency * log_likelihood
            for name, per_parameter in penalty_per_parameter.items()
        }
        return {"log_likelihood": log_likelihood, "n_parameters": n, **values}

    refits: dict[frozenset[CycleItem], Solution] = {}

    def refitted(iterate: Iterate, tuning: Tuning) -> Solution:
        cells = _selected(likelihood, iterate, tuning)
        if cells not in refits:
            params = likelihood.profiled_params(iterate)
            refits[cells] = strategies.solve(
                with_offsets(likelihood.model, cells, params), params, fit_options
            )
        return refits[cells]

    criterion, rows, candidates = options.criterion or "bic", list[dict[str, Any]](), []
    for tunings in _paths(options, penalty_per_parameter["bic"] / (2 * efficiency), total / len(members)):
        previous, least = None, np.inf
        for tuning in tunings:
            iterate = likelihood.best(tuning, previous)
            if tuning.kind == SBIC:
                iterate = likelihood.maximise(iterate, tuning, tolerance=fit_options.conv)
            offsets = iterate.z[likelihood.offsets]
            if tuning.kind == SBIC and not rules.smooth_bic_selects:
                plain = refitted(iterate, tuning)
                row = criteria(float(plain.point.log_likelihoods.sum()), len(plain.model.offsets))
            else:
                remaining_gain = iterate.profiled_value - iterate.point.value
                row = criteria(
                    float(iterate.point.log_likelihoods.sum() + remaining_gain), _count(offsets, tuning)
                )
            means = likelihood.profiled_params(iterate)[likelihood.model.starts[1:] - 2]
            rows.append(_named(tuning) | row | {"mean": means.tolist()})
            candidates.append((tuning, iterate))
            previous, least = iterate, min(least, row[criterion])
            # A smaller λ frees more offsets, and no fit is better than the unpenalised one.
            bound = criteria(likelihood.unpenalised, _count(offsets, tuning))[criterion]
            if options.penalty != "sbic" and options.lam is None and bound > least:
                break

    # Among equals take the last, which is shrunk least.
    scores = np.array([row[criterion] for row in rows])
    chosen = int(np.flatnonzero(scores < scores.min() + 1e-6)[-1])
    tuning, iterate = candidates[chosen]
    iterate = likelihood.maximise(iterate, tuning, tolerance=fit_options.conv)
    selection = Selection(
        iterate.point.params,
        iterate.point.log_likelihoods,
        n_invariant + _count(iterate.z[likelihood.offsets], tuning),
        dict(zip(likelihood.cells, iterate.point.x[likelihood.offsets].tolist(), strict=True)),
        _named(tuning),
        pl.DataFrame(rows).with_columns(chosen=np.arange(len(rows)) == chosen),
    )
    return Stage(tuple(members), refitted(iterate, tuning), selection=selection)


def _paths(options: PenaltyOptions, per_parameter: float, cycle_size: float) -> list[list[Tuning]]:
    if options.eps is not None:
        return [[Tuning(SBIC, per_parameter, eps, 0.0, False) for eps in options.eps]]
    kind, local = SCAD if options.penalty == "scad" else LASSO, options.search == "local"
    return [
        [Tuning(kind, cycle_size, lam, a, local) for lam in options.lam or DEFAULT_PATH]
        for a in options.scad_a or (0.0,)
    ]


def _named(tuning: Tuning) -> dict[str, float]:
    names = {SBIC: ("eps",), SCAD: ("lam", "scad_a"), LASSO: ("lam",)}[tuning.kind]
    return dict(zip(names, (tuning.size, tuning.scad_a), strict=False))


def _count(offsets: FloatArray, tuning: Tuning) -> float:
    return float((offsets**2 / (offsets**2 + tuning.size) if tuning.kind == SBIC else offsets != 0).sum())


def _selected(likelihood: PenalizedLikelihood, iterate: Iterate, tuning: Tuning) -> frozenset[CycleItem]:
    """The offsets that the penalty kept, less the smallest of them where a cycle would be tied by no item."""
    offsets, tied = iterate.z[likelihood.offsets], likelihood.model.tied
    free = kept(offsets, tuning)
    cells = [likelihood.cells[j] for j in np.argsort(np.abs(offsets)) if free[j]]
    while True:
        with_offset, anchors = set(cells), [set[str]() for _ in likelihood.model.cycles]
        for item, members in tied.items():
            for g in members:
                if (g, item) not in with_offset:
                    anchors[g].add(item)
        if not (lost := cut_off(anchors)):
            return frozenset(cells)
        cells.remove(next((g, item) for g, item in cells if (g in lost) != (tied[item][0] in lost)))
