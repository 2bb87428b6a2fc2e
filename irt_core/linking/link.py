"""Place separately calibrated groups on one scale."""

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
from irt_core.linking.covariance import Sampling
from irt_core.linking.effects import dif_effects
from irt_core.linking.parts import fit_parts
from irt_core.linking.routes import Routes
from irt_core.linking.source import Source, source_of
from irt_core.options.link import LinkOptions
from irt_core.options.reasons import Exclusion, Reason

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Link(Result):
    """Ability θ on a group's own scale is `sigma` θ + `mu` on the reference group's."""

    parameters: ItemParameters
    options: LinkOptions
    mu: FloatArray  # (n_groups,), 0 for the reference
    sigma: FloatArray  # (n_groups,), 1 for the reference
    usable: BoolArray  # (n_groups, n_items): the cells that were allowed to enter
    in_link: BoolArray  # (n_groups, n_items): those that the link uses
    outliers: BoolArray  # (n_groups, n_items): those that only the MAD rule kept out
    routes: Routes
    source: Source

    @property
    def groups(self) -> tuple[str, ...]:
        return self.parameters.groups

    @property
    def reference(self) -> str:
        return self.groups[self.routes.reference]

    @property
    def links_back(self) -> BoolArray:
        """(n_groups, n_items): the cells that tie their group to earlier ones, in the fit that places it."""
        tied = np.zeros_like(self.in_link)
        for part in self.routes.parts:
            used = part.criterion.present.T & part.criterion.kept()
            placed = slice(1 if self.options.approach == "joint" else -1, None)
            tied[np.ix_(part.groups[placed], part.items)] = (used & (used.cumsum(axis=0) > 1))[placed]
        return tied

    @property
    def testlets(self) -> Mapping[str, str]:
        return self.source.testlets

    @property
    def eps(self) -> tuple[float, ...]:
        """Under a loss with an ε, its value for the locations or curves in each step or window."""
        which = 0 if self.options.method in ("haebara", "sl") else 1
        losses = [part.criterion.losses[which] for part in self.routes.parts]
        return tuple(loss.width**2 for loss in losses if not loss.quadratic)

    @property
    def table(self) -> pl.DataFrame:
        """One row for each group: group, mu, sigma, and n_items, the number of its items in the link."""
        columns = {"mu": self.mu, "sigma": self.sigma, "n_items": self.in_link.sum(axis=1)}
        return pl.DataFrame({"group": self.groups, **columns})

    @property
    def excluded(self) -> pl.DataFrame:
        """One row for each item and group that a screen kept out: group, item, reason."""
        reasons = dict(self.source.exclusions)
        for g, i in np.argwhere(self.outliers):
            reasons[self.groups[g], self.parameters.items[i]] = Reason.of(Exclusion.OUTLIER)
        schema = dict.fromkeys(("group", "item", "reason"), pl.String)
        return pl.DataFrame(
            [(*cell, reason.message) for cell, reason in sorted(reasons.items())], schema, orient="row"
        )

    @cached_property
    def dif(self) -> pl.DataFrame:
        """How each item's linked difficulty and log slope differ from those in the last group that had it."""
        vcov = self.covariance()
        errors = None if vcov is None else (self.sampling(vcov), self.jacobian)
        return dif_effects(
            self.parameters, self.mu, self.sigma, self.in_link, self.options.fixed_scale, errors
        )

    def refit(self, parameters: ItemParameters) -> tuple[FloatArray, FloatArray]:
        """`mu` and `sigma` from the same cells under other values."""
        if (parameters.groups, parameters.items) != (self.groups, self.parameters.items):
            raise IrtError("A refit needs the same groups and items as the link, in the same order.")
        stacked = parameters.stacked
        return self.routes.compose(np.concatenate([part.refit(stacked) for part in self.routes.parts]))

    @cached_property
    def jacobian(self) -> FloatArray:
        """(2 n_groups, *parameters.stacked.shape): the derivative of `mu`, then `sigma`; 0 where unused.

        Under a robust loss, it holds the items' weights ρ′(r) / r fixed.
        """
        routes, shape = self.routes, self.parameters.stacked.shape
        slopes = routes.slopes(routes.placements[None], routes.per_leg(None))[0]
        out = np.zeros((len(slopes), np.prod(shape)))
        out[:, self.entries] = self.assemble(slopes, [part.derivative for part in routes.parts])
        out.flags.writeable = False
        return out.reshape(-1, *shape)

    @cached_property
    def _columns(self) -> tuple[IntArray, list[IntArray]]:
        shape = self.parameters.stacked.shape
        own = [part.entries(shape) for part in self.routes.parts]
        entries = np.unique(np.concatenate(own))
        return entries, [np.searchsorted(entries, part) for part in own]

    @property
    def entries(self) -> IntArray:
        """The positions in the flattened `parameters.stacked` that the link reads."""
        return self._columns[0]

    def assemble(self, slopes: FloatArray, derivatives: Sequence[FloatArray]) -> FloatArray:
        """(2 n_groups, n_entries): the chain rule through each part's placement."""
        out = np.zeros((len(self.entries), len(slopes)))
        for columns, span, derivative in zip(self._columns[1], self.routes.spans, derivatives, strict=True):
            out[columns] += derivative.T @ slopes[:, span].T
        return out.T

    def covariance(self, vcov: Any = None) -> Covariance | None:
        """`vcov` as a Covariance or, without one, that which came with the parameters."""
        return self.source.covariance(vcov)

    def sampling(self, vcov: Covariance) -> Sampling:
        sampling = Sampling(vcov, self.parameters)
        for part in self.routes.parts:
            item, group = np.nonzero(part.criterion.present)
            fixed = part.criterion.options.fixed_scale
            sampling.require(part.groups[group], part.items[item], part.criterion.n_parameters, fixed)
        return sampling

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
    the link. `options` are the fields of LinkOptions.
    """
    source = source_of(x, groups, D, min_slope, exclude, conventions, options.get("fixed_scale") is True)
    if options.get("fixed_scale") is None:
        options["fixed_scale"] = source.fixed_scale
    settings = LinkOptions.of(source.conventions, approach=approach, method=method, **options)
    if vcov is not None:
        source = replace(source, vcov=source.covariance(vcov))
    parameters, usable = source.parameters, source.parameters.present
    for group, item in source.exclusions:
        if item in parameters.items:
            usable[parameters.groups.index(group), parameters.items.index(item)] = False
    needed = source.covariance() if settings.eps == "auto" else None
    return replace(fit_link(parameters, settings, usable=usable, vcov=needed), source=source)


def fit_link(
    parameters: ItemParameters,
    options: LinkOptions,
    *,
    usable: BoolArray | None = None,
    dropped: Mapping[str, Collection[str]] | None = None,
    vcov: Covariance | None = None,
) -> Link:
    """Link the `usable` cells, without `dropped[g]` in the step or window that ends in group g."""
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
    sampling = Sampling(vcov, parameters) if vcov is not None and options.eps == "auto" else None
    parts = fit_parts(parameters, options, usable, dropped or {}, sampling)
    offered, in_link = np.zeros((2, *usable.shape), dtype=bool)
    for part in parts:
        cells = np.ix_(part.groups, part.items)
        offered[cells] |= part.criterion.present.T
        in_link[cells] |= part.criterion.present.T & part.criterion.kept()
    routes = Routes(parts, options.approach, len(groups), groups.index(options.ref or groups[0]))
    mu, sigma = routes.compose(routes.placements)
    source = Source(parameters, options.conventions, vcov=vcov)
    return Link(parameters, options, mu, sigma, usable, in_link, offered & ~in_link, routes, source)
