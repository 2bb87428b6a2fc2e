"""Cut a design into the steps that are fitted one by one, and fit them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.data.connectivity import unreachable
from irt_core.data.parameters import ItemParameters
from irt_core.linking.covariance import IndexedCovariance
from irt_core.linking.equations import Criterion, LinkSolution
from irt_core.linking.losses import Loss, eps_for_level
from irt_core.linking.methods.bisquare import Bisquare
from irt_core.linking.methods.mad import MadRule
from irt_core.linking.methods.moments import Haberman, MeanMean, MeanSigma
from irt_core.linking.methods.pairwise import PairwiseCurves
from irt_core.linking.methods.precision import CellPrecision
from irt_core.linking.methods.simultaneous import SimultaneousCurves
from irt_core.options.conventions import Conventions
from irt_core.options.link import LinkOptions


@dataclass(frozen=True, eq=False)
class LinkStep:
    """One fit: a step of a chain, a window of a restricted link, or the whole of a joint link."""

    name: str
    cycles: IntArray  # positions among the link's cycles, in the criterion's order
    items: IntArray  # positions among the link's items
    criterion: Criterion
    solution: LinkSolution

    @property
    def irls(self) -> bool:
        """Whether derivatives hold a robust loss's weights fixed.

        The exact derivative of a robust minimum depends on the few items in the narrow middle of the loss. It
        describes changes far smaller than sampling noise, and errors built on it are erratic.
        """
        options = self.criterion.options
        exact = options.loss == "mad" or Conventions.named(options.conventions).jackknife_for_robust
        return options.robust and not exact

    @cached_property
    def retained(self) -> BoolArray:
        """(n_items, n_cycles): the cells that the criterion did not remove as outliers."""
        return self.criterion.retained(self.solution)

    @cached_property
    def columns(self) -> IntArray:
        """The columns of the criterion's derivatives that belong to linked cells."""
        return np.flatnonzero(np.repeat(self.criterion.present.ravel(), self.criterion.n_parameters))

    def entries(self, shape: tuple[int, ...]) -> IntArray:
        """Where `columns` lie in the flattened ItemParameters.stacked of that shape."""
        cell = self.cycles * shape[1] + self.items[:, None]
        entries = cell[:, :, None] * shape[2] + np.arange(self.criterion.n_parameters)
        return np.asarray(entries.ravel()[self.columns])

    def derivative_at(self, solution: LinkSolution, weights: FloatArray) -> FloatArray:
        """(2 n_cycles, n_columns): the derivative of the linking constants by the item parameters."""
        terms = self.criterion.terms(solution, weights, self.irls)
        return self.criterion.derivative(terms)[:, self.columns]

    @cached_property
    def derivative(self) -> FloatArray:
        return self.derivative_at(self.solution, np.ones(len(self.items)))

    def refit(self, stacked: FloatArray) -> FloatArray:
        """The linking constants under other values of the same cells."""
        values = _cell_values(stacked, self.cycles, self.items, self.criterion.present)
        if not (values[self.criterion.present, 0] > 0).all():
            raise IrtError(f"An item of {self.name} has lost its estimate or its positive slope.")
        values = values[:, :, : self.criterion.values.shape[2]].copy()
        # A replicate of one cycle leaves most steps as they are.
        if values.tobytes() == self.criterion.values.tobytes():
            return self.solution.constants
        return _solve(self.criterion.with_values(values), self.name, self.solution).constants


def fit_steps(
    parameters: ItemParameters,
    options: LinkOptions,
    usable: BoolArray,
    dropped: Mapping[str, Collection[str]],
    covariance: IndexedCovariance | None,
) -> tuple[LinkStep, ...]:
    """Fit each step on its `usable` cells, without `dropped[name]` in the step that ends in that cycle."""
    names, stacked, max_scores = parameters.groups, parameters.stacked, parameters.n_steps
    # Sorted by name, so that not even rounding depends on the order of the rows.
    by_name = np.array(sorted(range(len(parameters.items)), key=parameters.items.__getitem__))
    steps = []
    for cycles in _cycles_of_steps(options, len(names)):
        ends = names if options.approach == "joint" else [names[cycles.max()]]
        left_out = {item for end in ends for item in dropped.get(end, ())}
        cells = usable[cycles] & np.array([item not in left_out for item in parameters.items])
        items = by_name[cells.sum(axis=0)[by_name] > 1]
        present = cells[:, items].T
        _check_connected(names, cycles, present, options.approach)
        values = _cell_values(stacked, cycles, items, present)
        scores = np.where(present, max_scores[np.ix_(cycles, items)].T, 0)
        _check_items(values, scores, [names[g] for g in cycles], [parameters.items[i] for i in items])
        values = values[:, :, : 3 + scores.max()].copy()
        name = f"the link from {names[cycles.min()]} to {names[cycles.max()]}"
        if options.method == "bisquare":
            criterion: Criterion = Bisquare(
                values, options, (), _precision(values, options, cycles, items, covariance)
            )
        elif options.eps == "auto":
            eps = _data_driven_eps(_criterion(values, options, [1.0, 1.0]), name, cycles, items, covariance)
            criterion = _criterion(values, options, eps)
        else:
            criterion = _criterion(values, options, [options.eps or 1.0] * 2)
        steps.append(LinkStep(name, cycles, items, criterion, _solve(criterion, name)))
    return tuple(steps)


def _cycles_of_steps(options: LinkOptions, n_cycles: int) -> list[IntArray]:
    if options.approach == "chain":
        # A criterion's grid lies on its second cycle, so "from" is "to" with the cycles exchanged.
        backwards = options.theta_metric == "from"
        return [np.array([t, t - 1] if backwards else [t - 1, t]) for t in range(1, n_cycles)]
    first_end = n_cycles - 1 if options.approach == "joint" else 1
    return [np.arange(end + 1) for end in range(first_end, n_cycles)]


def _cell_values(stacked: FloatArray, cycles: IntArray, items: IntArray, present: BoolArray) -> FloatArray:
    return np.where(present[:, :, None], stacked[cycles, items[:, None]], np.nan)


def _check_connected(names: tuple[str, ...], cycles: IntArray, present: BoolArray, approach: str) -> None:
    order = np.argsort(cycles)
    cut_off = cycles[order][unreachable(present[:, order].T @ present[:, order])]
    if len(cut_off):
        later = ", ".join(names[cycles.max() + 1 :])
        too = f", which cuts off {later} too" if later and approach == "chain" else ""
        wider = ' A link that skips a group needs approach = "joint".' if len(names) > len(cycles) else ""
        raise IrtError(
            f"The design is disconnected: no usable common item joins {', '.join(names[g] for g in cut_off)} "
            f"to {names[cycles.min()]}{too}. Check the items' names, and which items are excluded, not among "
            f"the anchors or too weak to link.{wider}"
        )


def _check_items(values: FloatArray, max_scores: IntArray, cycles: list[str], items: list[str]) -> None:
    a, b, c = values[:, :, 0], values[:, :, 1], values[:, :, 2]
    valid = np.isfinite(a + b) & (a > 0) & (c >= 0) & (c < 1) & ((c == 0) | (max_scores == 1))
    if (invalid := (max_scores > 0) & ~valid).any():
        i, g = np.argwhere(invalid)[0]
        raise IrtError(
            f"Item {items[i]} of group {cycles[g]} has a = {a[i, g]:g}, b = {b[i, g]:g} and c = {c[i, g]:g}. "
            "A link needs finite values, a > 0 and 0 ≤ c < 1, with c = 0 under partial credit. Check the "
            "item's key, or exclude it."
        )
    if (fewer := (max_scores > 0) & (max_scores < max_scores.max(axis=1, keepdims=True))).any():
        i, g = np.argwhere(fewer)[0]
        h = max_scores[i].argmax()
        raise IrtError(
            f"Item {items[i]} has {max_scores[i, g] + 1} categories in group {cycles[g]} but "
            f"{max_scores[i, h] + 1} in group {cycles[h]}. Score it alike in both, or exclude it."
        )


def _criterion(values: FloatArray, options: LinkOptions, eps: list[float]) -> Criterion:
    method: type[Criterion] = Haberman
    if options.method == "haebara" and options.variant == "simultaneous":
        method = SimultaneousCurves
        unit_slopes = np.nanmax(abs(values[:, :, 0] - 1)) == 0
        if unit_slopes and Conventions.named(options.conventions).scale_from_slopes:
            options = replace(options, fixed_scale=True)
    elif options.method in ("haebara", "sl"):
        method = PairwiseCurves
    elif options.method in ("mm", "ms") and not options.fixed_scale:
        method = MeanMean if options.method == "mm" else MeanSigma
    losses = tuple(Loss.named(options.loss or "lp", options.pow, value) for value in eps)
    if options.loss == "mad":
        return MadRule(values, options, losses, method)
    return method(values, options, losses)


def _precision(
    values: FloatArray,
    options: LinkOptions,
    cycles: IntArray,
    items: IntArray,
    covariance: IndexedCovariance | None,
) -> CellPrecision:
    if covariance is None:
        return CellPrecision.unknown(values)
    present = ~np.isnan(values[:, :, 1])
    item, cycle = np.nonzero(present)
    cells = cycles[cycle], items[item]
    covariance.require(*cells, 2, options.fixed_scale)
    # A table's covariance may cover a and b alone.
    with_guessing = np.nansum(values[:, :, 2]) > 0 and not len(
        covariance.lacking(*cells, 3, options.fixed_scale)
    )
    blocks = [
        covariance.within_cycle(cycle, items[column], 3 if with_guessing else 2)
        for cycle, column in zip(cycles.tolist(), present.T, strict=True)
    ]
    return CellPrecision.of(values, blocks, options.fixed_scale)


def _data_driven_eps(
    criterion: Criterion, name: str, cycles: IntArray, items: IntArray, covariance: IndexedCovariance | None
) -> list[float]:
    """For each loss, ε from the mean sampling variance of the difference between an item's cells."""
    if covariance is None:
        raise IrtError('eps = "auto" needs the covariance of the item parameters. Give `vcov`, or a number.')
    options, present = criterion.options, criterion.present
    solution = _solve(replace(criterion, losses=(Loss(), Loss())), name)
    item, cycle = np.nonzero(present)
    covariance.require(cycles[cycle], items[item], criterion.n_parameters, options.fixed_scale)
    item, first, second = np.nonzero(np.triu(present[:, :, None] & present[:, None], 1))
    pairs = np.column_stack([cycles[first], cycles[second]])
    blocks = covariance.of_cells(pairs, items[item], criterion.n_parameters)
    eps = []
    for gradients in criterion.residual_gradients(solution):
        rows = np.concatenate([gradients[item, first], -gradients[item, second]], axis=2)
        variance = float(np.sum(rows @ blocks * rows) / len(item))
        # Slopes that were not estimated have no noise, and no residual for a loss to act on.
        eps.append(
            eps_for_level(str(options.loss), variance, options.eps_level or 0) if variance > 0 else 1.0
        )
    if not variance > 0:
        raise IrtError(f'eps = "auto" needs sampling variances above 0, and the items of {name} have none.')
    return eps


def _solve(criterion: Criterion, name: str, start: LinkSolution | None = None) -> LinkSolution:
    solution = criterion.solve(np.ones((1, len(criterion.values))), start)[0]
    if not (solution.converged and np.isfinite(solution.constants).all()):
        mean_sigma = criterion.options.method == "ms"
        cause = "its common items' difficulties do not vary" if mean_sigma else "the fit did not converge"
        raise IrtError(
            f"No solution was found for {name}: {cause}. Look for items with extreme parameters and exclude "
            "them, or use another method."
        )
    return solution
