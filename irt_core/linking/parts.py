"""Cut a design into the steps or windows that are fitted one by one, and fit them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.data.connectivity import cut_off
from irt_core.data.parameters import ItemParameters
from irt_core.linking.covariance import Sampling
from irt_core.linking.equations import Criterion, Fit
from irt_core.linking.linear import Haberman, MeanMean, MeanSigma
from irt_core.linking.losses import Loss, eps_for_level
from irt_core.linking.outliers import WithoutOutliers
from irt_core.linking.pairwise import PairwiseCurves
from irt_core.linking.simultaneous import SimultaneousCurves
from irt_core.options.conventions import Conventions
from irt_core.options.link import LinkOptions


@dataclass(frozen=True, eq=False)
class Part:
    """One step of a chain, one window of a restricted link, or the whole of a joint link."""

    name: str
    groups: IntArray  # positions among the link's groups, in the criterion's order
    items: IntArray  # positions among the link's items
    criterion: Criterion
    fit: Fit

    @property
    def smoothed(self) -> bool:
        """Whether derivatives hold a robust loss's weights fixed.

        The exact derivative of a robust minimum hangs on the few items in the narrow middle of the loss. It
        describes changes far smaller than sampling noise, and errors built on it are erratic.
        """
        options = self.criterion.options
        exact = options.loss == "mad" or Conventions.named(options.conventions).jackknife_for_robust
        return options.robust and not exact

    @cached_property
    def cells(self) -> IntArray:
        """The columns of the criterion's derivatives that belong to linked cells."""
        return np.flatnonzero(np.repeat(self.criterion.present.ravel(), self.criterion.n_parameters))

    def entries(self, shape: tuple[int, ...]) -> IntArray:
        """Where `cells` lie in the flattened ItemParameters.stacked of that shape."""
        cell = self.groups * shape[1] + self.items[:, None]
        return np.asarray(
            (cell[:, :, None] * shape[2] + np.arange(self.criterion.n_parameters)).ravel()[self.cells]
        )

    def derivative_at(self, fit: Fit, weights: FloatArray) -> FloatArray:
        """(2 n_groups, n_cells): how the placement follows the item parameters."""
        terms = self.criterion.terms(fit, weights, self.smoothed)
        return self.criterion.derivative(terms)[:, self.cells]

    @cached_property
    def derivative(self) -> FloatArray:
        return self.derivative_at(self.fit, np.ones(len(self.items)))

    def refit(self, stacked: FloatArray) -> FloatArray:
        """The placement under other values of the same cells."""
        values = _values(stacked, self.groups, self.items, self.criterion.present)
        if not (values[self.criterion.present, 0] > 0).all():
            raise IrtError(f"An item of {self.name} has lost its estimate or its positive slope.")
        values = values[:, :, : self.criterion.values.shape[2]].copy()
        # A replicate of one cycle leaves most steps as they are.
        if values.tobytes() == self.criterion.values.tobytes():
            return self.fit.placement
        return _solve(self.criterion.with_values(values), self.name, self.fit).placement


def fit_parts(
    parameters: ItemParameters,
    options: LinkOptions,
    usable: BoolArray,
    dropped: Mapping[str, Collection[str]],
    sampling: Sampling | None,
) -> tuple[Part, ...]:
    names, stacked, n_steps = parameters.groups, parameters.stacked, parameters.n_steps
    # Sorted by name, so that not even rounding depends on the order of the rows.
    by_name = np.array(sorted(range(len(parameters.items)), key=parameters.items.__getitem__))
    parts = []
    for groups in _windows(options, len(names)):
        ends = names if options.approach == "joint" else [names[groups.max()]]
        out = {item for end in ends for item in dropped.get(end, ())}
        cells = usable[groups] & np.array([item not in out for item in parameters.items])
        items = by_name[cells.sum(axis=0)[by_name] > 1]
        present = cells[:, items].T
        _check_connected(names, groups, present, options.approach)
        values = _values(stacked, groups, items, present)
        steps = np.where(present, n_steps[np.ix_(groups, items)].T, 0)
        _check_items(values, steps, [names[g] for g in groups], [parameters.items[i] for i in items])
        values = values[:, :, : 3 + steps.max()].copy()
        name = f"the link from {names[groups.min()]} to {names[groups.max()]}"
        eps = [options.eps if isinstance(options.eps, float) else 1.0] * 2
        if options.eps == "auto":
            eps = _data_driven_eps(_criterion(values, options, eps), name, groups, items, sampling)
        criterion = _criterion(values, options, eps)
        parts.append(Part(name, groups, items, criterion, _solve(criterion, name)))
    return tuple(parts)


def _windows(options: LinkOptions, n_groups: int) -> list[IntArray]:
    if options.approach == "chain":
        # A criterion's grid lies on its second group, so "from" is "to" with the groups exchanged.
        return [
            np.array([t, t - 1] if options.theta_metric == "from" else [t - 1, t]) for t in range(1, n_groups)
        ]
    return [np.arange(end + 1) for end in range(n_groups - 1 if options.approach == "joint" else 1, n_groups)]


def _values(stacked: FloatArray, groups: IntArray, items: IntArray, present: BoolArray) -> FloatArray:
    return np.where(present[:, :, None], stacked[groups, items[:, None]], np.nan)


def _check_connected(names: tuple[str, ...], groups: IntArray, present: BoolArray, approach: str) -> None:
    order = np.argsort(groups)
    lost = groups[order][cut_off([set(map(str, np.flatnonzero(present[:, g]))) for g in order])]
    if len(lost):
        later = ", ".join(names[groups.max() + 1 :])
        too = f", which cuts off {later} too" if later and approach == "chain" else ""
        wider = ' A link that skips a group needs approach = "joint".' if len(names) > len(groups) else ""
        raise IrtError(
            f"The design is disconnected: no usable common item joins {', '.join(names[g] for g in lost)} to "
            f"{names[groups.min()]}{too}. Check the items' names, and which items are excluded, not among "
            f"the anchors or too weak to link.{wider}"
        )


def _check_items(values: FloatArray, steps: IntArray, groups: list[str], items: list[str]) -> None:
    a, b, c = values[:, :, 0], values[:, :, 1], values[:, :, 2]
    sound = np.isfinite(a + b) & (a > 0) & (c >= 0) & (c < 1) & ((c == 0) | (steps == 1))
    for i, g in np.argwhere((steps > 0) & ~sound)[:1]:
        raise IrtError(
            f"Item {items[i]} of group {groups[g]} has a = {a[i, g]:g}, b = {b[i, g]:g} and c = {c[i, g]:g}. "
            "A link needs finite values, a > 0 and 0 ≤ c < 1, with c = 0 under partial credit. Check the "
            "item's key, or exclude it."
        )
    for i, g in np.argwhere((steps > 0) & (steps < steps.max(axis=1, keepdims=True)))[:1]:
        h = steps[i].argmax()
        raise IrtError(
            f"Item {items[i]} has {steps[i, g] + 1} categories in group {groups[g]} but {steps[i, h] + 1} "
            f"in group {groups[h]}. Score it alike in both, or exclude it."
        )


def _criterion(values: FloatArray, options: LinkOptions, eps: list[float]) -> Criterion:
    method: type[Criterion] = Haberman
    if options.method == "haebara" and options.variant == "simultaneous":
        method = SimultaneousCurves
        if (
            Conventions.named(options.conventions).scale_from_slopes
            and np.nanmax(abs(values[:, :, 0] - 1)) == 0
        ):
            options = replace(options, fixed_scale=True)
    elif options.method in ("haebara", "sl"):
        method = PairwiseCurves
    elif options.method in ("mm", "ms") and not options.fixed_scale:
        method = MeanMean if options.method == "mm" else MeanSigma
    losses = tuple(Loss.named(options.loss, options.pow, value) for value in eps)
    if options.loss == "mad":
        return WithoutOutliers(values, options, losses, method)
    return method(values, options, losses)


def _data_driven_eps(
    criterion: Criterion, name: str, groups: IntArray, items: IntArray, sampling: Sampling | None
) -> list[float]:
    """For each loss, ε from the mean sampling variance of the difference between an item's cells."""
    if sampling is None:
        raise IrtError('eps = "auto" needs the covariance of the item parameters. Give `vcov`, or a number.')
    options, present = criterion.options, criterion.present
    fit = _solve(replace(criterion, losses=(Loss(), Loss())), name)
    item, group = np.nonzero(present)
    sampling.require(groups[group], items[item], criterion.n_parameters, options.fixed_scale)
    item, first, second = np.nonzero(np.triu(present[:, :, None] & present[:, None], 1))
    cells = np.column_stack([groups[first], groups[second]])
    covariance = sampling.of_cells(cells, items[item], criterion.n_parameters)
    eps = []
    for slopes in criterion.sensitivities(fit):
        rows = np.concatenate([slopes[item, first], -slopes[item, second]], axis=2)
        variance = float(np.sum(rows @ covariance * rows) / len(item))
        # Slopes that were not estimated have no noise, and no residual for a loss to act on.
        eps.append(eps_for_level(options.loss, variance, options.eps_level or 0) if variance > 0 else 1.0)
    if not variance > 0:
        raise IrtError(f'eps = "auto" needs sampling variances above 0, and the items of {name} have none.')
    return eps


def _solve(criterion: Criterion, name: str, near: Fit | None = None) -> Fit:
    fit = criterion.solve(np.ones((1, len(criterion.values))), near)[0]
    if not (fit.converged and np.isfinite(fit.placement).all()):
        cause = "its common items' difficulties do not vary" if criterion.options.method == "ms" else ""
        raise IrtError(
            f"No solution was found for {name}: {cause or 'the fit did not converge'}. Look for items with "
            "extreme parameters and exclude them, or use another method."
        )
    return fit
