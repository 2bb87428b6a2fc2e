"""Jurisdictions' means and SDs in every cycle, and the errors of any weighted sum of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core.jurisdictions.moments import NationalMoments
from irt_core.jurisdictions.pool import Covariances, Influence, JurisdictionCycle, Pool, loadings
from irt_core.jurisdictions.samples import pooled_rows
from irt_core.options.jurisdictions import Average
from irt_core.trend.result import TrendErrors
from irt_core.uncertainty import difference_variances, satterthwaite

Weights = Mapping[str, Mapping[str, float]]  # by cycle and jurisdiction


class Sums(NamedTuple):
    """m weighted sums of means and SDs. The first three are on the trend's scale."""

    estimates: FloatArray  # (m,)
    covariances: Covariances  # (m, m) each
    unit_shifts: FloatArray  # (n_units, m)
    influence: Influence
    on_anchor: FloatArray  # (2, m): their loadings on its mean and SD


@dataclass(frozen=True, eq=False)
class JurisdictionTrends:
    """Any of the jurisdictions, on the scale of a pool."""

    pool: Pool
    fits: Mapping[str, Mapping[str, NationalMoments]]  # by jurisdiction, and then in the order of its cycles

    @cached_property
    def cycles(self) -> tuple[str, ...]:
        return tuple(self.pool.cycles)

    def moments(self, jurisdiction: str, cycle: str) -> FloatArray:
        """(2,): the mean and SD."""
        on_link = self.pool.on_link(cycle, self.fits[jurisdiction][cycle])
        return self.pool.stretch * on_link + [self.pool.shift, 0]

    def own_deviations(self, jurisdiction: str, cycle: str) -> FloatArray:
        """(n_rows, 2): the sampling deviations of those two, with the items and the scale held."""
        stretch = self.pool.stretch * self.pool.cycles[cycle].stretch
        return stretch * self.fits[jurisdiction][cycle].deviations[:, :2]

    def average_weights(self, average: Average) -> dict[str, dict[str, float]]:
        """The members' weights in each cycle that has them all."""
        weights, fits = {}, [self.fits.get(member, {}) for member in average.members]
        for cycle in (cycle for cycle in self.cycles if all(cycle in own for own in fits)):
            sizes = np.array(
                [own[cycle].total_weight if average.weights == "population" else 1 for own in fits]
            )
            weights[cycle] = dict(zip(average.members, (sizes / sizes.sum()).tolist(), strict=True))
        return weights

    def sums(self, cells: list[JurisdictionCycle], weights: FloatArray) -> Sums:
        """`weights` is (n_cells, 2, m): those of each cell's mean and SD in each sum."""
        pool, fits = self.pool, {(name, cycle): self.fits[name][cycle] for name, cycle in cells}
        estimates = np.einsum("ka,kam->m", np.array([self.moments(*cell) for cell in cells]), weights)
        own, on_anchor = pool.influence(fits, weights), np.zeros(weights.shape[1:])
        covariances, shifts = np.array(pool.covariances(own, own)), own.shifts + pool.link_shifts(own)
        if (anchor := pool.anchor) is not None and pool.anchor_moments is not None:
            # The anchor's mean and SD are fixed, so every figure takes on their errors.
            for ((_, cycle), fit), weight in zip(fits.items(), weights, strict=True):
                on_anchor += loadings(pool.on_link(cycle, fit), pool.anchor_moments) @ weight
            cross = np.array(pool.covariances(own, anchor)) @ on_anchor
            covariances += on_anchor.T @ self._of_anchor @ on_anchor - cross - cross.transpose(0, 2, 1)
            shifts = shifts - (anchor.shifts + pool.link_shifts(anchor)) @ on_anchor
        return Sums(
            estimates, Covariances(*pool.stretch**2 * covariances), pool.stretch * shifts, own, on_anchor
        )

    def combination(self, weights: Weights) -> tuple[FloatArray, TrendErrors]:
        """The (2, n_cycles) means and SDs of a weighted sum of jurisdictions, and their errors."""
        n, cycles = len(weights), [self.cycles.index(cycle) for cycle in weights]
        cells = [(name, cycle) for cycle in weights for name in weights[cycle]]
        columns = {cycle: np.eye(2 * n)[[c, n + c]] for c, cycle in enumerate(weights)}
        sums = self.sums(cells, np.array([weights[cycle][name] * columns[cycle] for name, cycle in cells]))
        sampling, raw, corrected, common = sums.covariances
        fits = [[self.fits[name][cycle] for name in weights[cycle]] for cycle in weights]
        pairs, international = np.ix_(cycles, cycles), self.pool.international
        n_units = np.array([min(len(fit.units) for fit in of_cycle) for of_cycle in fits])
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
            units=self.pool.units,
            unit_shifts=sums.unit_shifts,
            deviations=tuple(
                self._deviations(sums, cycle, weights[cycle], columns[cycle]) for cycle in weights
            ),
            sampling_df=np.array([sum(fit.sampling_df for fit in of_cycle) for of_cycle in fits], float),
            sampling_methods=tuple(
                ", ".join(dict.fromkeys(fit.sampling_method for fit in of_cycle)) for of_cycle in fits
            ),
        )
        return sums.estimates.reshape(2, n), errors

    def of(self, jurisdiction: str) -> tuple[FloatArray, TrendErrors]:
        """One jurisdiction's (2, n_cycles) means and SDs over its own cycles, and their errors."""
        return self.combination({cycle: {jurisdiction: 1.0} for cycle in self.fits[jurisdiction]})

    @cached_property
    def _of_anchor(self) -> FloatArray:
        assert self.pool.anchor is not None
        return np.array(self.pool.covariances(self.pool.anchor, self.pool.anchor))

    def _deviations(
        self, sums: Sums, cycle: str, weights: Mapping[str, float], columns: FloatArray
    ) -> FloatArray:
        """How the sampling of these jurisdictions in a cycle moves the sums, as in `TrendErrors`.

        For one calibrated jurisdiction that includes its effect on the items and the scale.
        """
        pool, (name, *others) = self.pool, weights
        rows = None if others else pool.cycles[cycle].rows_of(name, self.fits[name][cycle])
        if rows is None:
            parts = [weight * self.own_deviations(member, cycle) for member, weight in weights.items()]
            places, n_rows = pooled_rows([len(part) for part in parts])
            deviations = np.zeros((n_rows, 2))
            for place, part in zip(places, parts, strict=True):
                deviations[place] += part
            return deviations @ columns

        def moved(influence: Influence) -> FloatArray:
            through_link = pool.link_deviations(influence, cycle)[rows]
            return through_link + influence.rows[cycle][rows] if cycle in influence.rows else through_link

        of_anchor = 0.0 if pool.anchor is None else moved(pool.anchor) @ sums.on_anchor
        return pool.stretch * (moved(sums.influence) - of_anchor)


def _variances_of_changes(covariance: FloatArray) -> FloatArray:
    return np.maximum(difference_variances(covariance), 0)
