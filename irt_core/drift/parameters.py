"""Drift in separately calibrated item parameters, once they are linked: the RMSD and the Wald test."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from irt_core._base import derivatives
from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.data.item_response import category_probabilities, intercepts
from irt_core.data.parameters import ItemParameters
from irt_core.drift.comparison import Comparison, DriftStatistics, p_value, rmsd
from irt_core.linking.covariance import IndexedCovariance
from irt_core.linking.link import Link, fit_link
from irt_core.options.conventions import Conventions
from irt_core.options.drift import DifOptions
from irt_core.options.link import LinkOptions


class Batch(NamedTuple):
    """Items with the same cycles and the same number of steps, on the first cycle's scale."""

    items: IntArray
    cycles: IntArray
    values: FloatArray  # (n_items, n_cycles, 3 + steps): a, b, c and the thresholds
    deviations: FloatArray  # (n_items, k, n_cycles, 3 + steps): their outer products sum to the covariance

    def linearised(self, function: Callable[[np.ndarray], np.ndarray]) -> tuple[FloatArray, FloatArray]:
        """A function of each cell's parameters, (items, cycles, n), and its errors like `deviations`."""
        values = function(self.values)
        if not self.deviations.shape[1]:
            return values, np.zeros((len(values), 0, *values.shape[1:]))
        slopes = derivatives.jacobian(function, self.values).swapaxes(-1, -2)
        return values, (self.deviations.swapaxes(1, 2) @ slopes).swapaxes(1, 2)


class LinkedItems:
    """The common items' parameters, linked anew on each anchor that is asked for."""

    def __init__(self, comparison: Comparison, options: DifOptions, links: list[tuple[int, int]]) -> None:
        self._comparison, self._options, self._rules = (
            comparison,
            options,
            Conventions.named(options.conventions),
        )
        self._needs_errors = options.dif_method == "wald" or options.alpha < 1 or bool(options.bias_corrected)
        self._columns = np.flatnonzero(comparison.full_anchor)
        calibrated, self._cells = comparison.parameters, comparison.common[:, self._columns]
        items = [calibrated.items[i] for i in self._columns]
        self._parameters = ItemParameters.from_stacked(
            calibrated.groups, items, calibrated.stacked[:, self._columns]
        )
        chain = all(h == g + 1 for g, h in links)
        self._link = LinkOptions.of(
            options.conventions,
            approach="chain" if chain else "joint",
            # Haberman's link is the mean-geometric mean link of more than two cycles.
            method="haberman" if options.link_method == "mgm" and not chain else options.link_method,
            fixed_scale=bool((calibrated.a[comparison.common] == 1).all())
            and not self._rules.scale_from_slopes,
        )

    def rmsd(self, anchor: BoolArray) -> DriftStatistics:
        """The RMSD of every common item, also of those outside the anchor."""
        comparison, link, statistics = (
            self._comparison,
            self._linked(anchor),
            DriftStatistics.empty(self._comparison),
        )
        mean, sd = link.mu + link.sigma * comparison.latent[0], link.sigma * comparison.latent[1]
        if self._rules.fixed_grid:
            nodes = np.linspace(-6, 6, 201)
        else:
            nodes = np.arange((mean - 5 * sd).min(), (mean + 5 * sd).max(), sd.min() / 6)
        weights = special.softmax(-0.5 * ((nodes - mean[:, None]) / sd[:, None]) ** 2, axis=1)
        pooled = self._options.rmsd_target == "pooled"
        for batch in self._batches(link):
            curves, errors = batch.linearised(lambda values: _curves(values, nodes))
            n_curves = curves.shape[-1] // len(nodes)
            target = _curves(batch.values.mean(axis=1), nodes) if pooled else curves[:, 0]
            for g, contrast in comparison.contrasts(batch.cycles, pooled):
                scale = np.tile(np.sqrt(weights[g] / n_curves), n_curves)
                differences = (curves[:, batch.cycles.searchsorted(g)] - target) * scale
                value, corrected, p = rmsd(
                    differences, contrast @ errors * scale, comparison.degrees_of_freedom
                )
                statistics.value[g, batch.items] = value
                if self._needs_errors:
                    statistics.corrected[g, batch.items], statistics.p[g, batch.items] = corrected, p
        return statistics

    def wald(self, anchor: BoolArray) -> DriftStatistics:
        """Lord's χ², with the link's own sampling error in the covariance."""
        comparison, kind, statistics = (
            self._comparison,
            self._options.dif_type,
            DriftStatistics.empty(self._comparison),
        )
        for batch in self._batches(self._linked(anchor)):
            contrasts = np.array([weights for _, weights in comparison.contrasts(batch.cycles, False)])
            if not len(contrasts):
                continue
            values, errors = batch.linearised(lambda values: _tested(values, kind))
            # A unit slope is no estimate, and differs between the cycles only by the link's own error.
            estimated = (comparison.parameters.a[np.ix_(batch.cycles, batch.items)] != 1).any(axis=0)
            errors[..., 0] *= (estimated | (kind == "uniform"))[:, None, None]
            differences = (contrasts @ values).reshape(len(values), -1)
            _, sizes, axes = np.linalg.svd(
                (contrasts @ errors).reshape(*errors.shape[:2], -1), full_matrices=False
            )
            varies = sizes > 1e-6
            z = (axes @ differences[..., None])[..., 0] / np.where(varies, sizes, np.inf)
            df, chi_square = varies.sum(axis=1), (z**2).sum(axis=1)
            cells = batch.cycles[-1], batch.items[df > 0]
            statistics.value[cells], statistics.df[cells] = chi_square[df > 0], df[df > 0]
            statistics.p[cells] = p_value(chi_square[df > 0], df[df > 0], comparison.degrees_of_freedom)
        return statistics

    def _linked(self, anchor: BoolArray) -> Link:
        return fit_link(self._parameters, self._link, usable=self._cells & anchor[self._columns])

    @cached_property
    def _covariance(self) -> tuple[IntArray, FloatArray]:
        """Each parameter's place in the matrix, and the matrix. What is not estimated has a row of 0."""
        parameters = self._parameters
        covariance = IndexedCovariance(self._comparison.vcov(), parameters)
        sampled = self._cells & (self._comparison.n_persons[:, self._columns] > 0)  # which a bank is not
        cycles, items = np.nonzero(sampled)
        covariance.require(cycles, items, 2, fixed_scale=True)
        entries = np.flatnonzero(~np.isnan(parameters.stacked) & covariance.labelled)
        where = np.full(parameters.stacked.shape, -1)
        where.flat[entries] = np.arange(len(entries))
        return where, np.pad(covariance.submatrix(entries), (0, 1))

    def _batches(self, link: Link) -> Iterator[Batch]:
        """The linked parameters, with a covariance that includes the link's error by the delta method."""
        stacked, n = self._parameters.stacked, len(link.mu)
        if self._needs_errors:
            where, matrix = self._covariance
            jacobian = np.zeros((2 * n, len(matrix)))
            jacobian[:, where[where >= 0]] = link.jacobian[:, where >= 0]
            cross = matrix @ jacobian.T
            of_link = jacobian @ cross
        kinds, kind_of = np.unique(self._cells * self._parameters.n_steps, axis=1, return_inverse=True)
        for k, steps in enumerate(kinds.T):
            items, cycles, width = np.flatnonzero(kind_of == k), np.flatnonzero(steps), 3 + steps.max()
            unlinked, sigma = stacked[cycles][:, items, :width].swapaxes(0, 1), link.sigma[cycles, None]
            power = np.array([-1, 1, 0] + [1] * (width - 3))
            values = unlinked * sigma**power
            values[..., 1] += link.mu[cycles]
            deviations = np.zeros((len(items), 0, *values.shape[1:]))
            if self._needs_errors:
                entries = where[cycles][:, items, :width].swapaxes(0, 1).reshape(len(items), -1)
                direct = (sigma**power).ravel()
                by_link = np.zeros((*values.shape, 2 * n))
                for place, g in enumerate(cycles):
                    by_link[:, place, 1, g] = 1
                    by_link[:, place, :, n + g] = unlinked[:, place] * power * link.sigma[g] ** (power - 1.0)
                by_link = by_link.reshape(len(items), -1, 2 * n)
                mixed = direct[:, None] * cross[entries] @ by_link.swapaxes(1, 2)
                covariance = matrix[entries[:, :, None], entries[:, None]] * np.outer(direct, direct)
                covariance += mixed + mixed.swapaxes(1, 2) + by_link @ of_link @ by_link.swapaxes(1, 2)
                variances, axes = np.linalg.eigh(covariance)
                deviations = (axes * np.sqrt(np.maximum(variances, 0))[:, None]).swapaxes(1, 2)
                deviations = deviations.reshape(len(items), -1, *values.shape[1:])
            yield Batch(self._columns[items], cycles, values, deviations)


def _curves(values: FloatArray, nodes: FloatArray) -> FloatArray:
    """The scores' probabilities at the nodes, end to end. A binary item needs only one curve."""
    probabilities = category_probabilities(values, nodes)
    if probabilities.shape[-2] == 2:
        return probabilities[..., 1, :]
    return probabilities.reshape(*values.shape[:-1], -1)


def _tested(values: FloatArray, kind: str | None) -> FloatArray:
    """The parameters that a Wald test compares. Intercepts are closer to normal than difficulties."""
    if kind == "both":
        return np.concatenate([values[..., :1], values[..., 2:3], intercepts(values)], axis=-1)
    return values[..., 1:2] if kind == "uniform" else values[..., :1]
