"""Place separately calibrated cycles on one scale."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.display import Result
from irt_core._base.errors import IrtError
from irt_core.data.parameters import Covariance, ItemParameters
from irt_core.linking.chains import Chain
from irt_core.linking.covariance import IndexedCovariance
from irt_core.linking.effects import dif_effects
from irt_core.linking.inputs import LinkInput, read_input
from irt_core.linking.steps import fit_steps
from irt_core.options.link import LinkOptions
from irt_core.options.reasons import Exclusion, Reason

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Link(Result):
    """Ability θ on a cycle's own scale is `sigma` θ + `mu` on the reference cycle's."""

    parameters: ItemParameters
    options: LinkOptions
    mu: FloatArray  # (n_cycles,), 0 for the reference
    sigma: FloatArray  # (n_cycles,), 1 for the reference
    usable: BoolArray  # (n_cycles, n_items): the cells that were allowed to enter
    in_link: BoolArray  # (n_cycles, n_items): those that the link uses
    outliers: BoolArray  # (n_cycles, n_items): those that only the bisquare or the MAD rule kept out
    chain: Chain
    input: LinkInput

    @property
    def groups(self) -> tuple[str, ...]:
        return self.parameters.groups

    @property
    def reference(self) -> str:
        return self.groups[self.chain.reference]

    @property
    def links_back(self) -> BoolArray:
        """(n_cycles, n_items): the cells that tie their cycle to earlier ones, in the fit that places it."""
        tied = np.zeros_like(self.in_link)
        for step in self.chain.steps:
            used, placed = step.retained.T, self._placed
            tied[np.ix_(step.cycles[placed], step.items)] = (used & (used.cumsum(axis=0) > 1))[placed]
        return np.asarray(tied & (self.robustness_weights[1] != 0))

    @property
    def _placed(self) -> slice:
        """The cycles of a step that get their μ and σ from it."""
        return slice(1 if self.options.approach == "joint" else -1, None)

    @cached_property
    def robustness_weights(self) -> FloatArray:
        """(2, n_cycles, n_items): the bisquare's weights of each cell's log slope, then of its location.

        They fall from 1, for a cell that agrees with the item's last one, to 0 for one that is set aside.
        NaN under other methods, and where there is nothing to compare.
        """
        weights = np.full((2, *self.in_link.shape), np.nan)
        for step in self.chain.steps:
            of_step = step.criterion.robustness_weights(step.solution).swapaxes(1, 2)
            weights[:, step.cycles[self._placed, None], step.items] = of_step[:, self._placed]
        weights.flags.writeable = False
        return weights

    @property
    def set_aside(self) -> dict[tuple[str, str], str]:
        """By (cycle, item), what the bisquare gave no weight: "location", "slope" or "both"."""
        slope, location = self.robustness_weights == 0
        what = np.select([slope & location, slope], ["both", "slope"], "location")
        cells = np.argwhere(slope | location)
        return {(self.groups[g], self.parameters.items[i]): str(what[g, i]) for g, i in cells}

    @property
    def testlets(self) -> Mapping[str, str]:
        return self.input.testlets

    @property
    def eps(self) -> tuple[float, ...]:
        """Under a loss with an ε, its value for the locations or curves in each step or window."""
        which = 0 if self.options.method in ("haebara", "sl") else 1
        losses = [step.criterion.losses[which] for step in self.chain.steps if step.criterion.losses]
        return tuple(loss.width**2 for loss in losses if not loss.quadratic)

    @property
    def table(self) -> pl.DataFrame:
        """One row for each group: group, mu, sigma, and n_items, the number of its items in the link."""
        columns = {"mu": self.mu, "sigma": self.sigma, "n_items": self.in_link.sum(axis=1)}
        return pl.DataFrame({"group": self.groups, **columns})

    @property
    def excluded(self) -> pl.DataFrame:
        """One row for each item and group that was kept out of a step: group, item, reason."""
        reasons = dict(self.input.exclusions)
        code = Exclusion.SET_ASIDE if self.options.method == "bisquare" else Exclusion.OUTLIER
        for g, i in np.argwhere(self.outliers | (self.robustness_weights[1] == 0)):
            reasons[self.groups[g], self.parameters.items[i]] = Reason.of(code)
        schema = dict.fromkeys(("group", "item", "reason"), pl.String)
        return pl.DataFrame(
            [(*cell, reason.message) for cell, reason in sorted(reasons.items())], schema, orient="row"
        )

    @cached_property
    def dif(self) -> pl.DataFrame:
        """How each item's linked difficulty and log slope differ from those in the last cycle that had it."""
        vcov = self.covariance()
        errors = None if vcov is None else (self.indexed(vcov), self.jacobian)
        fixed_scale, weights = self.options.fixed_scale, self.robustness_weights
        return dif_effects(self.parameters, self.mu, self.sigma, self.in_link, weights, fixed_scale, errors)

    def refit(self, parameters: ItemParameters) -> tuple[FloatArray, FloatArray]:
        """`mu` and `sigma` from the same cells under other values."""
        if (parameters.groups, parameters.items) != (self.groups, self.parameters.items):
            raise IrtError("A refit needs the same groups and items as the link, in the same order.")
        stacked = parameters.stacked
        return self.chain.compose(np.concatenate([step.refit(stacked) for step in self.chain.steps]))

    @cached_property
    def jacobian(self) -> FloatArray:
        """(2 n_cycles, *parameters.stacked.shape): the derivative of `mu`, then `sigma`; 0 where unused.

        Under a robust loss, it holds the items' weights ρ′(r) / r fixed.
        """
        chain, shape = self.chain, self.parameters.stacked.shape
        jacobian = chain.jacobian(chain.factors())
        out = np.zeros((len(jacobian), np.prod(shape)))
        out[:, self.entries] = self.chain_rule(jacobian, [step.derivative for step in chain.steps])
        out.flags.writeable = False
        return out.reshape(-1, *shape)

    @cached_property
    def _columns(self) -> tuple[IntArray, list[IntArray]]:
        shape = self.parameters.stacked.shape
        by_step = [step.entries(shape) for step in self.chain.steps]
        entries = np.unique(np.concatenate(by_step))
        return entries, [np.searchsorted(entries, of_step) for of_step in by_step]

    @property
    def entries(self) -> IntArray:
        """The positions in the flattened `parameters.stacked` that the link reads."""
        return self._columns[0]

    def chain_rule(self, jacobian: FloatArray, derivatives: Sequence[FloatArray]) -> FloatArray:
        """(2 n_cycles, n_entries): `jacobian`, by the steps' constants, times each step's `derivatives`."""
        out = np.zeros((len(self.entries), len(jacobian)))
        for columns, span, derivative in zip(self._columns[1], self.chain.spans, derivatives, strict=True):
            out[columns] += derivative.T @ jacobian[:, span].T
        return out.T

    def covariance(self, vcov: Any = None) -> Covariance | None:
        """`vcov` as a Covariance or, without one, that which came with the parameters."""
        return self.input.covariance(vcov)

    def indexed(self, vcov: Covariance) -> IndexedCovariance:
        """`vcov` indexed like the parameters. It must cover every parameter that the link reads."""
        indexed = IndexedCovariance(vcov, self.parameters)
        for step in self.chain.steps:
            item, cycle = np.nonzero(step.criterion.present)
            fixed = step.criterion.options.fixed_scale
            indexed.require(step.cycles[cycle], step.items[item], step.criterion.n_parameters, fixed)
        return indexed

    @property
    def title(self) -> str:
        text = self.options.describe()
        return f"{text[0].upper()}{text[1:]}, on the scale of group {self.reference}"

    def plot(self, pars: str = "b") -> "Figure":
        """For each step, the common items' linked difficulties ("b") or slopes ("a") against each other."""
        from irt_core.plots.results import plot_link

        return plot_link(self, pars)

    def _display(self) -> tuple[str, pl.DataFrame]:
        left_out = self.excluded["item"].n_unique()
        return self.title + (f"; items kept out: {left_out} (see .excluded)" if left_out else ""), self.table


def link_groups(
    x: Any,
    approach: str = "chain",
    method: str | None = None,
    *,
    vcov: Any = None,
    groups: Sequence[str] | None = None,
    D: float = 1.0,
    min_slope: float | None = None,
    exclude: Collection[str] = (),
    conventions: str | None = None,
    **options: Any,
) -> Link:
    """Link a Calibration, ItemParameters, or a polars or pandas table with one row for each group and item.

    A table's groups are taken in natural order unless `groups` lists them, and `D` = 1.7 says that its slopes
    are on the normal metric. Items in `exclude`, and those with a slope below `min_slope` (0.3), stay out of
    the link. `method` is by default the bisquare, which weights the items by their precision if there is a
    covariance: a calibration's, or `vcov`. `options` are the fields of LinkOptions.
    """
    link_input = read_input(x, groups, D, min_slope, exclude, conventions, options.get("fixed_scale") is True)
    if options.get("fixed_scale") is None:
        options["fixed_scale"] = link_input.fixed_scale
    settings = LinkOptions.of(link_input.conventions, approach=approach, method=method, **options)
    if vcov is not None:
        link_input = replace(link_input, vcov=link_input.covariance(vcov))
    parameters, usable = link_input.parameters, link_input.parameters.present
    for cycle, item in link_input.exclusions:
        if item in parameters.items:
            usable[parameters.groups.index(cycle), parameters.items.index(item)] = False
    vcov = link_input.covariance() if settings.uses_covariance else None
    return replace(fit_link(parameters, settings, usable=usable, vcov=vcov), input=link_input)


def fit_link(
    parameters: ItemParameters,
    options: LinkOptions,
    *,
    usable: BoolArray | None = None,
    dropped: Mapping[str, Collection[str]] | None = None,
    vcov: Covariance | None = None,
) -> Link:
    """Link the `usable` cells, without `dropped[g]` in the step or window that ends in cycle g."""
    groups = parameters.groups
    if len(groups) < 2:
        raise IrtError(f"A link needs at least two groups, and there is only {', '.join(groups) or 'none'}.")
    if options.ref is not None and options.ref not in groups:
        raise IrtError(f'ref = "{options.ref}" is not a group. Use one of {", ".join(groups)}.')
    usable = parameters.present if usable is None else usable & parameters.present
    if options.anchor:
        if unknown := sorted(set(options.anchor) - set(parameters.items)):
            raise IrtError(
                f"`anchor` names items that no group has: {', '.join(unknown)}. Check the spelling."
            )
        usable = usable & np.isin(parameters.items, options.anchor)
    indexed = IndexedCovariance(vcov, parameters) if vcov is not None and options.uses_covariance else None
    steps = fit_steps(parameters, options, usable, dropped or {}, indexed)
    offered, in_link = np.zeros((2, *usable.shape), dtype=bool)
    for step in steps:
        cells = np.ix_(step.cycles, step.items)
        offered[cells] |= step.criterion.present.T
        in_link[cells] |= step.retained.T
    chain = Chain(steps, options.approach, len(groups), groups.index(options.ref or groups[0]))
    mu, sigma = chain.compose(chain.constants)
    link_input = LinkInput(parameters, options.conventions, vcov=vcov)
    return Link(parameters, options, mu, sigma, usable, in_link, offered & ~in_link, chain, link_input)
