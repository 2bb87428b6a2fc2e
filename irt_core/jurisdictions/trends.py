"""Every jurisdiction's mean and SD in every cycle, with their joint sampling and linking covariances.

A jurisdiction lies z SDs from the pooled mean of its cycle, so it moves with the international link as
dM + z·dS. Its own sample and its own DIF move z. Jackknifing all testlets gives the latter part, in which
lasting DIF cancels on the testlets that two cycles share.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import FloatArray, Frozen, IntArray
from irt_core._base.errors import IrtError
from irt_core.jurisdictions.national import NationalFit
from irt_core.jurisdictions.samples import mixture, pooled_rows
from irt_core.options.jurisdictions import Average
from irt_core.options.validation import suggestion
from irt_core.trend.result import TrendErrors
from irt_core.uncertainty import difference_variances, satterthwaite

# A larger share of cells with unique parameters is gross misfit, which does not come and go by chance.
MOST_FREED_BY_CHANCE = 0.04


class CycleMembers(NamedTuple):
    """A cycle's jurisdictions, and the linear map from its calibration to the trend's scale."""

    fits: Mapping[str, NationalFit]
    calibrated: Sequence[str]  # those that were in the calibration, in its order
    shift: float
    stretch: float


class Anchor(NamedTuple):
    """These jurisdictions of this cycle, each with the same weight, are to have this mean and SD."""

    cycle: str
    jurisdictions: Sequence[str]
    mean: float = 0.0
    sd: float = 1.0


@dataclass(frozen=True, eq=False)
class JurisdictionTrends(Frozen):
    """A figure is the mean or SD of one jurisdiction in one cycle: number 2k or 2k + 1 for `cells[k]`."""

    cycles: tuple[str, ...]
    cells: tuple[tuple[str, str], ...]  # jurisdiction and cycle
    estimates: FloatArray  # (n_figures,)
    maps: FloatArray  # (n_cycles, 2): shift and stretch from each calibration's scale
    sampling: FloatArray  # (n_figures, n_figures), as are the next three
    raw: FloatArray  # linking, with the sampling noise still in it
    corrected: FloatArray
    raw_international: FloatArray  # the part of `raw` that comes from the international link
    units: tuple[str, ...]
    unit_shifts: FloatArray  # (n_units, n_figures)
    international: TrendErrors
    # For each cell, (rows of its `spread`, 2 · its jurisdiction's cycles): how its sampling moves them.
    deviations: tuple[FloatArray, ...]
    sampling_df: FloatArray  # (n_cells,)
    sampling_methods: tuple[str, ...]
    n_persons: IntArray  # (n_cells,)
    total_weights: FloatArray  # (n_cells,)
    n_units: IntArray  # (n_cells,): the testlets that tie each to the international scale

    @cached_property
    def places(self) -> dict[str, dict[str, int]]:
        """For each jurisdiction, its cycles in order, with their places in `cells`."""
        places: dict[str, dict[str, int]] = {}
        for k, (jurisdiction, cycle) in enumerate(self.cells):
            places.setdefault(jurisdiction, {})[cycle] = k
        return places

    def scaled(self, shift: float, stretch: float) -> "JurisdictionTrends":
        """The same on the scale shift + stretch · this one."""
        return replace(
            self,
            estimates=stretch * self.estimates + np.tile([shift, 0], len(self.cells)),
            maps=stretch * self.maps + [shift, 0],
            unit_shifts=stretch * self.unit_shifts,
            deviations=tuple(stretch * rows for rows in self.deviations),
            **{
                name: stretch**2 * getattr(self, name)
                for name in ("sampling", "raw", "corrected", "raw_international")
            },
        )

    def average_weights(
        self, name: str, average: Average, by_default: Sequence[str]
    ) -> dict[str, dict[str, float]]:
        """The members' weights in each cycle that has them all."""
        members = average.members or by_default
        if name in self.places:
            raise IrtError(f"The average {name} has the name of a jurisdiction. Rename it.")
        if unknown := [member for member in members if member not in self.places]:
            raise IrtError(
                f"The average {name} names {unknown[0]}, which is no jurisdiction with responses. "
                f"{suggestion(unknown[0], self.places)}Correct its members."
            )
        weights = {}
        for cycle in self.cycles:
            if all(cycle in self.places[member] for member in members):
                sizes = self.total_weights[[self.places[member][cycle] for member in members]]
                sizes = sizes if average.weights == "population" else np.ones(len(members))
                weights[cycle] = dict(zip(members, (sizes / sizes.sum()).tolist(), strict=True))
        return weights

    def combination(self, weights: Mapping[str, Mapping[str, float]]) -> tuple[FloatArray, TrendErrors]:
        """The (2, n_cycles) means and SDs of a weighted sum of jurisdictions, and their errors.

        `weights` has, for each of the sum's cycles, the weight of each jurisdiction.
        """
        n, cycles = len(weights), [self.cycles.index(cycle) for cycle in weights]
        terms = [
            (c, self.places[name][cycle], w)
            for c, cycle in enumerate(weights)
            for name, w in weights[cycle].items()
        ]
        row, cell, weight = map(np.array, zip(*terms, strict=True))
        figures = np.concatenate([2 * cell, 2 * cell + 1])
        picks = np.zeros((2 * n, len(figures)))
        picks[np.concatenate([row, n + row]), np.arange(len(figures))] = np.tile(weight, 2)
        sampling, raw, corrected, common = (
            picks @ matrix[np.ix_(figures, figures)] @ picks.T
            for matrix in (self.sampling, self.raw, self.corrected, self.raw_international)
        )
        pairs, international = np.ix_(cycles, cycles), self.international
        n_units = np.array([self.n_units[cell[row == c]].min() for c in range(n)])
        common_part = _variances_of_changes(common[:n, :n])
        own_part = np.maximum(_variances_of_changes(raw[:n, :n]) - common_part, 0)
        own_df = np.maximum.outer(n_units, n_units) - 1
        linking_df = satterthwaite(
            common_part + own_part, (common_part, international.linking_df[pairs]), (own_part, own_df)
        )
        errors = replace(
            international,
            sampling=sampling,
            raw=raw,
            corrected=corrected,
            n_units=international.n_units[pairs],
            linking_df=linking_df,
            not_estimable={
                (cycles.index(first), cycles.index(second)): why
                for (first, second), why in international.not_estimable.items()
                if first in cycles and second in cycles
            },
            units=self.units,
            unit_shifts=self.unit_shifts[:, figures] @ picks.T,
            deviations=tuple(
                np.sqrt(np.diag(sampling).clip(0)) * (np.arange(2 * n) % n == c)[None] for c in range(n)
            ),
            sampling_df=np.bincount(row, self.sampling_df[cell]).astype(float),
            sampling_methods=tuple(
                ", ".join(dict.fromkeys(self.sampling_methods[k] for k in cell[row == c])) for c in range(n)
            ),
        )
        return (picks @ self.estimates[figures]).reshape(2, n), errors

    def of(self, jurisdiction: str) -> tuple[FloatArray, TrendErrors]:
        """One jurisdiction's (2, n_cycles) means and SDs over its own cycles, and their errors."""
        places = self.places[jurisdiction]
        moments, errors = self.combination({cycle: {jurisdiction: 1.0} for cycle in places})
        return moments, replace(errors, deviations=tuple(self.deviations[k] for k in places.values()))


def jurisdiction_trends(
    cycles: Mapping[str, CycleMembers], international: TrendErrors, anchor: Anchor | None
) -> JurisdictionTrends:
    """`international` has the errors of the pooled cycles' trend. Without an anchor, its scale stays."""
    cells = [(name, cycle) for cycle, members in cycles.items() for name in members.fits]
    fits = [cycles[cycle].fits[name] for name, cycle in cells]
    ends = 2 * np.cumsum([0, *(len(members.fits) for members in cycles.values())])
    spans, n_figures = [slice(*ends[c : c + 2]) for c in range(len(cycles))], 2 * len(cells)
    units = tuple(dict.fromkeys([*international.units, *(unit for fit in fits for unit in fit.units)]))
    place_of_unit = {unit: u for u, unit in enumerate(units)}

    estimates, by_trend = np.empty(n_figures), np.zeros((n_figures, 2 * len(cycles)))
    own_shifts, noise = np.zeros((len(units), n_figures)), np.zeros((n_figures, n_figures))
    own_rows = []
    for c, (members, span) in enumerate(zip(cycles.values(), spans, strict=True)):
        moments = np.array([fit.moments for fit in members.fits.values()])
        estimates[span] = (members.stretch * moments + [members.shift, 0]).ravel()
        standardised, rows, places = _standardised(members)
        by_trend[span, c], by_trend[span, len(cycles) + c] = np.tile([1, 0], len(moments)), standardised
        own_rows.append((members.stretch * rows, places))
        shifts, cycle_noise = _own_shifts(members, place_of_unit)
        factor = members.stretch * _selection_factor(members)
        own_shifts[:, span], noise[span, span] = factor * shifts, factor**2 * cycle_noise

    sampling = by_trend @ international.sampling @ by_trend.T
    for (rows, _), pooled, span in zip(own_rows, international.deviations, spans, strict=True):
        cross = rows[: len(pooled)].T @ pooled @ by_trend.T
        sampling[span] += cross
        sampling[:, span] += cross.T
        sampling[span, span] += rows.T @ rows
    link_shifts = np.zeros_like(own_shifts)
    link_shifts[: len(international.units)] = international.unit_shifts @ by_trend.T
    # The two parts cancel where a change of members moves the international parameters.
    cross = own_shifts.T @ (link_shifts + own_shifts / 2)
    common = by_trend @ international.raw @ by_trend.T
    raw = common + cross + cross.T
    corrected = by_trend @ international.corrected @ by_trend.T + cross + cross.T - noise

    rescale = _Rescaling.of(anchor, cells, estimates)
    figures_of: dict[str, list[int]] = {}
    for k, (name, _) in enumerate(cells):
        figures_of.setdefault(name, []).append(2 * k)
    deviations = []
    for (rows, places), pooled, span, members in zip(
        own_rows, international.deviations, spans, cycles.values(), strict=True
    ):
        # The trend's figures, then this cycle's, as a basis in which all figures' deviations are linear.
        basis = np.hstack([np.pad(pooled, ((0, len(rows) - len(pooled)), (0, 0))), rows])
        loadings = rescale.deviations(np.hstack([by_trend, np.eye(n_figures)[:, span]]))
        for name, place in zip(members.fits, places, strict=True):
            deviations.append(basis[place] @ loadings[[*figures_of[name], *np.add(figures_of[name], 1)]].T)
    maps = np.array([[members.shift, members.stretch] for members in cycles.values()])
    sampling, raw, corrected, common = (
        rescale.deviations(rescale.deviations(matrix).T) for matrix in (sampling, raw, corrected, common)
    )
    return JurisdictionTrends(
        tuple(cycles),
        tuple(cells),
        rescale.moments(estimates.reshape(-1, 2)).ravel(),
        rescale.moments(maps),
        sampling,
        raw,
        corrected,
        common,
        units,
        rescale.deviations((link_shifts + own_shifts).T).T,
        international,
        tuple(deviations),
        np.array([fit.sampling_df for fit in fits], float),
        tuple(fit.sampling_method for fit in fits),
        np.array([fit.n_persons for fit in fits]),
        np.array([fit.total_weight for fit in fits]),
        np.array([len(fit.units) for fit in fits]),
    )


def _variances_of_changes(covariance: FloatArray) -> FloatArray:
    return np.maximum(difference_variances(covariance), 0)


def _standardised(members: CycleMembers) -> tuple[FloatArray, FloatArray, list[IntArray]]:
    """The figures in SDs of the pooled cycle, their deviations from it, and each jurisdiction's rows.

    The deviations are on the calibration's scale. The rows of placed jurisdictions follow the pooled ones.
    """
    fits = members.fits
    placed = [name for name in fits if name not in members.calibrated]
    places, n_pooled = pooled_rows([len(fits[name].deviations) for name in members.calibrated])
    further, n_further = pooled_rows([len(fits[name].deviations) for name in placed]) if placed else ([], 0)
    rows_of = dict(
        zip([*members.calibrated, *placed], [*places, *(n_pooled + rows for rows in further)], strict=True)
    )
    (mean, sd), jacobians = mixture(
        np.ones(len(places)), np.array([fits[name].moments for name in members.calibrated])
    )
    pooled = np.zeros((n_pooled + n_further, 2))
    for name, jacobian in zip(members.calibrated, jacobians, strict=True):
        pooled[rows_of[name]] += fits[name].deviations @ jacobian
    standardised = np.concatenate([(fit.moments - [mean, 0]) / sd for fit in fits.values()])
    rows = -np.outer(pooled[:, 0], np.tile([1, 0], len(fits))) - np.outer(pooled[:, 1], standardised)
    for k, (name, fit) in enumerate(fits.items()):
        rows[rows_of[name], 2 * k : 2 * k + 2] += fit.deviations[:, :2]
    return standardised, rows, [rows_of[name] for name in fits]


def _selection_factor(members: CycleMembers) -> float:
    """How much the search for unique parameters widens the jackknife's shifts.

    Leaving out the cells beyond c SDs gives a skipped mean. Those near c come and go by chance, which makes
    its error P / (P − 2cφ(c)) times that of the kept cells, for normal DIF and a kept share P.
    """
    sets = [members.fits[name].items["unique_set"] for name in members.calibrated]
    freed = min(sum(cells.count() for cells in sets) / sum(map(len, sets)), MOST_FREED_BY_CHANCE)
    if not freed:
        return 1.0
    normal = NormalDist()
    cut = normal.inv_cdf(1 - freed / 2)
    return (1 - freed) / (1 - freed - 2 * cut * normal.pdf(cut))


def _own_shifts(members: CycleMembers, place_of_unit: Mapping[str, int]) -> tuple[FloatArray, FloatArray]:
    """The (n_units, n_figures) jackknife shifts of one cycle, and the sampling noise in their cross-products.

    What the calibrated jurisdictions have in common is in the international parameters, and is taken off.
    """
    shape = len(place_of_unit), len(members.fits)
    shifts, noise, shares, has = (
        np.zeros((*shape, 2)),
        np.zeros((*shape, 2, 2)),
        np.zeros(shape),
        np.zeros(shape),
    )
    for k, (name, fit) in enumerate(members.fits.items()):
        units = [place_of_unit[unit] for unit in fit.units]
        shifts[units, k], noise[units, k], has[units, k] = fit.unit_shifts, fit.unit_noise, 1
        shares[units, k] = fit.unit_information * (name in members.calibrated)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    shifts -= has[..., None] * np.einsum("uk,uka->ua", shares, shifts)[:, None]
    of_centre = np.einsum("uk,ukab->uab", shares**2, noise)
    half = np.einsum(
        "uj,ukab->jakb",
        has,
        has[..., None, None] * of_centre[:, None] / 2 - shares[..., None, None] * noise,
        optimize=True,
    )
    half[np.arange(shape[1]), :, np.arange(shape[1])] += noise.sum(axis=0) / 2
    half = half.reshape(2 * shape[1], -1)
    return shifts.reshape(shape[0], -1), half + half.T


class _Rescaling(NamedTuple):
    """The linear map that gives the anchor its mean and SD, with the anchor's own errors passed on."""

    shift: float
    stretch: float
    loadings: FloatArray  # (n_figures, 2): of each figure on the anchor's mean and SD
    anchor: FloatArray  # (2, n_figures): the derivatives of those two

    @classmethod
    def of(
        cls, anchor: Anchor | None, cells: Sequence[tuple[str, str]], estimates: FloatArray
    ) -> "_Rescaling":
        moments, derivatives = estimates.reshape(-1, 2), np.zeros((len(cells), 2, 2))
        if anchor is None:
            return cls(0.0, 1.0, np.zeros((len(estimates), 2)), np.zeros((2, len(estimates))))
        places = [cells.index((name, anchor.cycle)) for name in anchor.jurisdictions]
        (mean, sd), jacobians = mixture(np.ones(len(places)), moments[places])
        derivatives[places] = jacobians[:, :2]
        loadings = np.column_stack([np.tile([1, 0], len(cells)), ((moments - [mean, 0]) / sd).ravel()])
        return cls(
            anchor.mean - anchor.sd * mean / sd, anchor.sd / sd, loadings, derivatives.reshape(-1, 2).T
        )

    def moments(self, values: FloatArray) -> FloatArray:
        """(n, 2) means and SDs, or shifts and stretches, on the new scale."""
        return np.asarray(self.stretch * values + [self.shift, 0])

    def deviations(self, columns: FloatArray) -> FloatArray:
        """(n_figures, n) deviations of the figures, on the new scale."""
        return self.stretch * (columns - self.loadings @ (self.anchor @ columns))
