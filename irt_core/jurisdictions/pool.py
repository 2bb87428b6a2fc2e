"""What all jurisdictions' trends have in common, and how any sum of their figures depends on it.

A jurisdiction lies z SDs from the pooled mean of its cycle, so it moves with the international link as
dM + z·dS. Its own sample and its own DIF move z. Jackknifing all testlets gives the latter part, in which
lasting DIF cancels on the testlets that two cycles share.

The pool rests on the calibrated jurisdictions alone, and a jurisdiction's errors on the pool and its own
fits. So their cost is linear in the jurisdictions, and one that is placed moves no other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import FloatArray, Frozen, IntArray
from irt_core.jurisdictions.moments import NationalMoments
from irt_core.jurisdictions.samples import mixture, pooled_rows
from irt_core.trend.result import TrendErrors

# A larger share of cells with unique parameters is gross misfit, which does not come and go by chance.
MOST_FREED_BY_CHANCE = 0.04
JurisdictionCycle = tuple[str, str]


class CycleMembers(NamedTuple):
    """A cycle's calibrated jurisdictions, and the linear map from its calibration to the link's scale."""

    fits: Mapping[str, NationalMoments]  # of those that have items on this scale
    n_rows: Mapping[str, int]  # of the deviations of all, in the calibration's order
    shift: float
    stretch: float


class Anchor(NamedTuple):
    """These jurisdictions of this cycle, each with the same weight, are to have this mean and SD."""

    cycle: str
    fits: Mapping[str, NationalMoments]
    mean: float = 0.0
    sd: float = 1.0


@dataclass(frozen=True, eq=False)
class PooledCycle(Frozen):
    shift: float  # as in `CycleMembers`
    stretch: float
    moments: FloatArray  # (2,): the pooled mean and SD, on the calibration's scale
    deviations: FloatArray  # (n_rows, 2): their sampling deviations
    spans: dict[str, tuple[int, int]]  # each member's first row among those, and its number of rows
    selection_factor: float
    unit_information: FloatArray  # (n_units,): the members' sum
    # What the members' jackknife shifts have in common. That is in the international parameters already.
    centre: FloatArray  # (n_units, 2)
    centre_noise: FloatArray  # (n_units, 2, 2)

    def rows_of(self, name: str, fit: NationalMoments) -> IntArray | None:
        """Where a member's deviations lie among the pooled ones; None for a sample that is not in them."""
        first, n = self.spans.get(name, (0, 0))
        return (first + np.arange(n)) % len(self.deviations) if n == len(fit.deviations) else None


@dataclass(frozen=True, eq=False)
class Influence(Frozen):
    """How m weighted sums of jurisdictions' means and SDs move, on the scale of the link."""

    cells: tuple[JurisdictionCycle, ...]
    weights: FloatArray  # (n_cells, 2, m): of each cell's mean and SD
    # (n_cells, 2, 2) covariances that a cell shares with no other: of its sampling, unless that is in `rows`;
    # and of the noise in its jackknife shifts.
    own_sampling: FloatArray
    own_noise: FloatArray
    by_trend: FloatArray  # (2 n_cycles, m): derivatives in the international means and SDs
    shifts: FloatArray  # (n_units, m): the jackknife's, with the link held
    # These three are by cycle.
    rows: dict[str, FloatArray]  # (n_rows, m): the sampling deviations, with the link held
    by_centre: dict[str, FloatArray]  # (n_units, 2, m): the weight of `centre` in `shifts`, negated
    with_centre: dict[str, FloatArray]  # (n_units, 2, m): the covariance of their noise


class Covariances(NamedTuple):
    sampling: FloatArray
    raw: FloatArray  # linking, with the sampling noise still in it
    corrected: FloatArray
    raw_international: FloatArray  # the part of `raw` that comes from the international link


@dataclass(frozen=True, eq=False)
class Pool(Frozen):
    cycles: dict[str, PooledCycle]
    international: TrendErrors  # of the pooled cycles' trend
    units: tuple[str, ...]  # first those of `international`
    shift: float = 0.0  # the trend's scale is shift + stretch · the link's
    stretch: float = 1.0
    anchor: Influence | None = None  # on its mean and SD
    anchor_moments: FloatArray | None = None  # (2,), on the link's scale

    @cached_property
    def _place_of_unit(self) -> dict[str, int]:
        return {unit: u for u, unit in enumerate(self.units)}

    def scaled(self, shift: float, stretch: float) -> "Pool":
        """The same on the scale shift + stretch · this one."""
        return replace(self, shift=shift + stretch * self.shift, stretch=stretch * self.stretch)

    def on_link(self, cycle: str, fit: NationalMoments) -> FloatArray:
        return self.cycles[cycle].stretch * fit.moments + [self.cycles[cycle].shift, 0]

    def influence(self, fits: Mapping[JurisdictionCycle, NationalMoments], weights: FloatArray) -> Influence:
        """`weights` is (n_fits, 2, m)."""
        n_cycles, n_units, m = len(self.cycles), len(self.units), weights.shape[2]
        by_trend, shifts = np.zeros((2, n_cycles, m)), np.zeros((n_units, m))
        own_sampling, own_noise = np.zeros((2, len(fits), 2, 2))
        places = {cycle: c for c, cycle in enumerate(self.cycles) if any(cycle == cell[1] for cell in fits)}
        rows = {cycle: np.zeros((len(self.cycles[cycle].deviations), m)) for cycle in places}
        by_centre, with_centre = ({cycle: np.zeros((n_units, 2, m)) for cycle in places} for _ in range(2))
        for k, ((name, cycle), fit) in enumerate(fits.items()):
            pooled, columns = self.cycles[cycle], np.flatnonzero(weights[k].any(axis=0))
            weight, factor = weights[k][:, columns], pooled.stretch * pooled.selection_factor
            by_trend[:, places[cycle], columns] += loadings(fit.moments, pooled.moments) @ weight
            deviations = pooled.stretch * fit.deviations[:, :2]
            if (own_rows := pooled.rows_of(name, fit)) is None:
                own_sampling[k] = deviations.T @ deviations
            else:
                rows[cycle][own_rows[:, None], columns] += deviations @ weight
            own = [u for u, unit in enumerate(fit.units) if unit in self._place_of_unit]
            units = np.array([self._place_of_unit[fit.units[u]] for u in own], int)
            shifts[units[:, None], columns] += factor * (fit.unit_shifts[own] - pooled.centre[units]) @ weight
            own_noise[k], at = (
                factor**2 * fit.unit_noise[own].sum(axis=0),
                np.ix_(units, np.arange(2), columns),
            )
            by_centre[cycle][at] += factor * weight
            if name in pooled.spans:
                shares = fit.unit_information[own] / np.maximum(pooled.unit_information[units], 1e-300)
                with_centre[cycle][at] += (
                    factor * shares.clip(0, 1)[:, None, None] * fit.unit_noise[own] @ weight
                )
        for cycle, c in places.items():
            rows[cycle] -= self.cycles[cycle].stretch * self.cycles[cycle].deviations @ by_trend[:, c]
        return Influence(
            tuple(fits),
            weights,
            own_sampling,
            own_noise,
            by_trend.reshape(-1, m),
            shifts,
            rows,
            by_centre,
            with_centre,
        )

    def link_shifts(self, influence: Influence) -> FloatArray:
        """(n_units, m): the jackknife's shifts through the international link."""
        shifts = self.international.unit_shifts @ influence.by_trend
        return np.pad(shifts, ((0, len(self.units) - len(shifts)), (0, 0)))

    def link_deviations(self, influence: Influence, cycle: str) -> FloatArray:
        """(n_rows, m): how a cycle's sampling moves the sums through the international link."""
        return self.international.deviations[list(self.cycles).index(cycle)] @ influence.by_trend

    def covariances(self, one: Influence, other: Influence) -> Covariances:
        """Of each of one's sums with each of the other's. It costs no more for many cells in the other."""
        errors, places = self.international, {cell: k for k, cell in enumerate(other.cells)}
        sampling, raw, corrected = (
            one.by_trend.T @ matrix @ other.by_trend
            for matrix in (errors.sampling, errors.raw, errors.corrected)
        )
        mine = [k for k, cell in enumerate(one.cells) if cell in places]
        theirs = other.weights[[places[one.cells[k]] for k in mine]]
        sampling += _inner(one.weights[mine], one.own_sampling[mine] @ theirs)
        noise = _inner(one.weights[mine], one.own_noise[mine] @ theirs)
        for cycle, pooled in self.cycles.items():
            if cycle in one.rows:
                sampling += one.rows[cycle].T @ self.link_deviations(other, cycle)
            if cycle in other.rows:
                sampling += self.link_deviations(one, cycle).T @ other.rows[cycle]
            if cycle in one.rows and cycle in other.rows:
                sampling += one.rows[cycle].T @ other.rows[cycle]
                noise += _inner(
                    one.by_centre[cycle],
                    pooled.centre_noise @ other.by_centre[cycle] - other.with_centre[cycle],
                )
                noise -= _inner(one.with_centre[cycle], other.by_centre[cycle])
        # The two kinds of shift cancel where a change of members moves the international parameters.
        own = one.shifts.T @ (other.shifts + self.link_shifts(other)) + self.link_shifts(one).T @ other.shifts
        return Covariances(sampling, raw + own, corrected + own - noise, raw)


def pool_of(cycles: Mapping[str, CycleMembers], international: TrendErrors, anchor: Anchor | None) -> Pool:
    """`international` has the errors of the pooled cycles' trend. Without an anchor, its scale stays."""
    of_members = (unit for members in cycles.values() for fit in members.fits.values() for unit in fit.units)
    units = tuple(dict.fromkeys([*international.units, *of_members]))
    pool = Pool(
        {cycle: _pooled_cycle(members, units) for cycle, members in cycles.items()}, international, units
    )
    if anchor is None:
        return pool
    on_link = np.array([pool.on_link(anchor.cycle, fit) for fit in anchor.fits.values()])
    moments, jacobians = mixture(np.ones(len(on_link)), on_link)
    fits, stretch = {(name, anchor.cycle): fit for name, fit in anchor.fits.items()}, anchor.sd / moments[1]
    return replace(
        pool,
        shift=anchor.mean - stretch * moments[0],
        stretch=stretch,
        anchor=pool.influence(fits, jacobians[:, :2]),
        anchor_moments=moments,
    )


def loadings(moments: FloatArray, base: FloatArray) -> FloatArray:
    """(2, 2): how a mean and SD (columns) move with the `base` mean and SD (rows) of their scale."""
    return np.array([[1, 0], [(moments[0] - base[0]) / base[1], moments[1] / base[1]]])


def _pooled_cycle(members: CycleMembers, units: Sequence[str]) -> PooledCycle:
    fits, place_of_unit = members.fits, {unit: u for u, unit in enumerate(units)}
    places, n_rows = pooled_rows(list(members.n_rows.values()))
    rows_of = dict(zip(members.n_rows, places, strict=True))
    moments, jacobians = mixture(np.ones(len(fits)), np.array([fit.moments for fit in fits.values()]))
    deviations, information = np.zeros((n_rows, 2)), np.zeros(len(units))
    centre, noise = np.zeros((len(units), 2)), np.zeros((len(units), 2, 2))
    for (name, fit), jacobian in zip(fits.items(), jacobians, strict=True):
        deviations[rows_of[name]] += fit.deviations @ jacobian
        own = [place_of_unit[unit] for unit in fit.units]
        information[own] += fit.unit_information
        centre[own] += fit.unit_information[:, None] * fit.unit_shifts
        noise[own] += fit.unit_information[:, None, None] ** 2 * fit.unit_noise
    total = np.where(information > 0, information, 1)
    return PooledCycle(
        members.shift,
        members.stretch,
        moments,
        deviations,
        {name: (int(rows_of[name][0]), len(rows_of[name])) for name in fits},
        _selection_factor(list(fits.values())),
        information,
        centre / total[:, None],
        noise / total[:, None, None] ** 2,
    )


def _selection_factor(fits: Sequence[NationalMoments]) -> float:
    """How much the search for unique parameters widens the jackknife's shifts.

    Leaving out the cells beyond c SDs gives a skipped mean. Those near c come and go by chance, which makes
    its error P / (P − 2cφ(c)) times that of the kept cells, for normal DIF and a kept share P.
    """
    freed = min(sum(fit.n_unique for fit in fits) / sum(fit.n_cells for fit in fits), MOST_FREED_BY_CHANCE)
    if not freed:
        return 1.0
    normal = NormalDist()
    cut = normal.inv_cdf(1 - freed / 2)
    return (1 - freed) / (1 - freed - 2 * cut * normal.pdf(cut))


def _inner(one: FloatArray, other: FloatArray) -> FloatArray:
    """(m, n), from (..., m) and (..., n)."""
    return one.reshape(-1, one.shape[-1]).T @ other.reshape(-1, other.shape[-1])
