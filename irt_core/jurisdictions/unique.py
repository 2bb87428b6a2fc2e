"""The search for items that need parameters of their own in a jurisdiction."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray
from irt_core._base.errors import IrtError
from irt_core.data.item_response import category_probabilities, expected_scores
from irt_core.engine.parameterization import to_parameters
from irt_core.engine.posterior import expected_counts
from irt_core.jurisdictions.multigroup import MultigroupFit, answered

# PISA's rule: its limit for the RMSD and |MD| falls over the rounds, and needs this many responses.
RMSD_LIMITS = (0.3, 0.25, 0.2, 0.15, 0.12)
FEWEST_RESPONSES = 250
# The test of a shift in difficulty, against its sampling error and the ordinary DIF of the other cells.
CRITICAL_Z = 3.0
SMALLEST_SHIFT = 0.25  # in logits
WEAKEST_SLOPE = 0.2  # below it a shift in difficulty has no meaning
MOST_ROUNDS = 12
NEGLIGIBLE_MOVE = 0.03  # of any parameter, in logits
_MEDIAN_SQUARE = 0.455  # of a standard normal variable


@dataclass(frozen=True, eq=False)
class UniqueParameters(Frozen):
    """An item that has parameters of its own in one language of a jurisdiction."""

    language: str | None
    item: str
    number: int  # jurisdictions with the same number for an item share these parameters


class CellFit(NamedTuple):
    """(n_groups, n_items), against the parameters that each group uses. NaN where it lacks the item."""

    n_persons: FloatArray
    rmsd: FloatArray
    md: FloatArray  # above 0: easier than modelled
    shift: FloatArray  # how much harder than modelled, on the ability scale
    shift_variance: FloatArray
    slope: FloatArray


def cell_fit(fit: MultigroupFit, groups: Iterable[int] | None = None) -> CellFit:
    """RMSD and MD as PISA defines them, and the shift in difficulty that matches each cell's mean score.

    If `groups` are given, the others' rows are NaN.
    """
    values = np.full((len(CellFit._fields), *fit.sets.shape), np.nan)
    for g in range(len(fit.groups)) if groups is None else groups:
        group, data, seen = fit.groups[g], fit.data(g), answered(fit.data(g))
        items, steps = to_parameters(data.layout, fit.params[g])[seen], data.layout.steps[seen]
        probabilities = category_probabilities(items, data.nodes)
        counts, density = expected_counts(data, fit.params[g])
        counts, scores = counts[seen, : probabilities.shape[1]], np.arange(probabilities.shape[1])
        totals = counts.sum(axis=1)
        residuals = counts / np.maximum(totals, 1e-300)[:, None] - probabilities
        rmsd = np.sqrt((residuals**2).sum(axis=1) @ density / (steps + 1))
        variance = (totals * (scores**2 @ probabilities - (scores @ probabilities) ** 2)).sum(axis=1)
        shift, derivative = _matching_shift(items, data.nodes, totals, counts.sum(axis=2) @ scores)
        kish = data.weights @ data.weights / data.weights.sum()
        n_persons, md = group.prepared.persons_by_item[seen], residuals @ density @ scores / steps
        values[:, g, seen] = n_persons, rmsd, md, shift, kish * variance / derivative**2, items[:, 0]
    return CellFit(*values)


def with_unique_parameters(fit: MultigroupFit, rule: str) -> MultigroupFit:
    """Free the cells that misfit, the worst first, and refit roughly until none does.

    Groups that misfit in the same direction share a set, and one that misfits that too gets its own.
    """
    if rule == "none" or (len(fit.groups) < 2 and not fit.held.any()):
        return fit
    direction = np.zeros(fit.sets.shape)  # of each cell's misfit when it joined a shared set
    cells, examined_at = cell_fit(fit, ()), np.full(fit.params.shape, np.inf)
    for _ in range(MOST_ROUNDS):
        # Among many groups, most have hardly moved since the round before.
        moved = abs(fit.params - examined_at).max(axis=1) > NEGLIGIBLE_MOVE
        cells = CellFit(*np.where(moved[:, None], cell_fit(fit, np.flatnonzero(moved).tolist()), cells))
        examined_at[moved] = fit.params[moved]
        severity, sign = _rmsd_misfit(cells)
        if rule == "auto":
            z = np.nan_to_num(_shift_statistics(cells, fit)) / CRITICAL_Z
            severity, sign = np.maximum(severity, abs(z)), np.where(abs(z) > severity, -np.sign(z), sign)
        severity *= _can_be_freed(fit)
        # Misfit spills over to the group's other items and the item's other groups. So a cell's limit falls
        # step by step, as the worst of those are freed.
        worst = np.maximum(severity.max(axis=0), severity.max(axis=1, keepdims=True))
        limits = np.array(RMSD_LIMITS) / RMSD_LIMITS[-1]
        limit = limits[np.minimum((worst[..., None] <= limits).sum(axis=2), len(limits) - 1)]
        sets = _freed(fit, np.where(severity > limit, severity, 0), sign, direction)
        if np.array_equal(sets, fit.sets):
            sets = _freed(fit, np.where(severity > 1, severity, 0), sign, direction)
        if np.array_equal(sets, fit.sets):
            break
        fit = fit.refitted(sets)
    return fit


def decided_sets(fit: MultigroupFit, decided: Collection[tuple[str, str]]) -> IntArray:
    """The fit's sets, and one more for each of these (jurisdiction, item) that it has."""
    sets, estimable = fit.sets.copy(), estimable_cells(fit)
    for jurisdiction, item in sorted(decided):
        cells = np.outer(
            [group.jurisdiction == jurisdiction for group in fit.groups], np.array(fit.items) == item
        )
        if (cells & np.array([answered(group.prepared.data) for group in fit.groups])).any() and not (
            cells & estimable
        ).any():
            raise IrtError(
                f"Item {item} has an empty category in {jurisdiction}, so it cannot be unique there. Drop it."
            )
        # The last group to have an item keeps what are then its own parameters, and the international ones.
        if (estimable & (sets == 0) & ~cells)[:, cells.any(axis=0)].any() or fit.held[cells].any():
            sets[cells & estimable & (sets == 0)] = sets[:, cells.any(axis=0)].max(initial=0) + 1
    return sets


def unique_parameters(fit: MultigroupFit, jurisdiction: str) -> tuple[UniqueParameters, ...]:
    return tuple(
        UniqueParameters(fit.groups[g].language, fit.items[i], int(fit.sets[g, i]))
        for g in fit.groups_of(jurisdiction)
        for i in np.flatnonzero(fit.sets[g])
    )


def estimable_cells(fit: MultigroupFit) -> BoolArray:
    """(n_groups, n_items): where every category of the item was seen."""
    seen = np.array([(group.prepared.data.counts > 0).sum(axis=1) for group in fit.groups])
    return np.asarray((seen > fit.layout.steps) & (fit.layout.steps > 0))


def _matching_shift(
    items: FloatArray, nodes: FloatArray, totals: FloatArray, observed: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The shift of b that gives the observed sum of scores, by Newton's method, and the sum's derivative."""
    shift, derivatives = np.zeros(len(items)), []
    for _ in range(3):
        curves = expected_scores(items + np.outer(shift, np.arange(items.shape[1]) == 1), nodes)
        derivatives.append(np.maximum((totals * np.gradient(curves, nodes, axis=1)).sum(axis=1), 1e-9))
        shift += np.clip(((totals * curves).sum(axis=1) - observed) / derivatives[-1], -1, 1)
    return shift, derivatives[0]


def _rmsd_misfit(cells: CellFit) -> tuple[FloatArray, FloatArray]:
    """The larger of RMSD and |MD| as a multiple of the last limit, and the sign of MD."""
    size = np.where(cells.n_persons >= FEWEST_RESPONSES, np.maximum(cells.rmsd, abs(cells.md)), 0)
    return size / RMSD_LIMITS[-1], np.sign(np.nan_to_num(cells.md))


def _shift_statistics(cells: CellFit, fit: MultigroupFit) -> FloatArray:
    """z values of the cells' shifts, which shifted items cannot drag.

    Those items pull a group's mean and the international difficulty towards them, so each shift is taken from
    its group's median and then its item's.
    """
    testable = cells.slope > WEAKEST_SLOPE
    shift = np.ma.masked_array(cells.shift, ~testable)
    linking = testable & (fit.sets == 0)
    shift = shift - _median(shift, linking, axis=1)
    peers = np.maximum(linking.sum(axis=0), 2)
    # Of two groups, each shows half of their difference.
    inflation = np.where(fit.held.any(axis=0), 1, peers / (peers - 1))
    excess = shift**2 * inflation / _MEDIAN_SQUARE - cells.shift_variance
    ordinary_dif = max(float(np.ma.filled(_median(excess, linking), 0).item()), 0.0)
    centre = np.where(linking & ~fit.held, np.ma.filled(_median(shift, linking, axis=0), 0), 0)
    shift = (shift - centre) * np.where(peers == 2, np.sqrt(inflation), 1)
    z = shift / np.sqrt(cells.shift_variance + ordinary_dif)
    return np.asarray(np.ma.filled(z * (abs(shift * cells.slope) > SMALLEST_SHIFT), np.nan))


def _median(values: np.ma.MaskedArray, counted: BoolArray, axis: int | None = None) -> np.ma.MaskedArray:
    return np.ma.median(np.ma.masked_where(~counted, values), axis=axis, keepdims=True)


def _can_be_freed(fit: MultigroupFit) -> BoolArray:
    """A cell that shares its parameters, or has held ones, and whose own could be estimated."""
    estimable = estimable_cells(fit)
    sharing = np.zeros(fit.sets.shape, int)
    for number in np.unique(fit.sets):
        members = estimable & (fit.sets == number)
        sharing += members * members.sum(axis=0)
    return np.asarray(estimable & ((sharing > 1) | (fit.held & (fit.sets == 0))))


def _freed(fit: MultigroupFit, severity: FloatArray, sign: FloatArray, direction: FloatArray) -> IntArray:
    """The sets after freeing the cells with a severity, and `direction` updated in place.

    Half of a group's items keep their international parameters, and so does some group for each item.
    """
    sets, estimable = fit.sets.copy(), estimable_cells(fit)
    order = np.argsort(-severity, axis=None, kind="stable")[: np.count_nonzero(severity)]
    for g, i in zip(*np.unravel_index(order, severity.shape), strict=True):
        if (estimable[:, i] & (sets[:, i] == sets[g, i])).sum() < 2 and not fit.held[g, i]:
            continue
        if sets[g, i]:
            sets[g, i], direction[g, i] = sets[:, i].max() + 1, 0
        elif 2 * ((estimable[g] & (sets[g] == 0)).sum() - 1) >= estimable[g].sum():
            alike = sets[direction[:, i] == sign[g, i], i]
            sets[g, i], direction[g, i] = (
                alike[0] if len(alike) and sign[g, i] else sets[:, i].max() + 1,
                sign[g, i],
            )
    return sets
