"""The multiple-group model of one cycle: shared items, and a normal distribution for each language group.

An item with unique parameters is, to the engine, another item that only some groups took.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.calibration.gradients import gradient_deviations
from irt_core.calibration.prepare import PreparedCycle, cycle_data
from irt_core.calibration.stages import Fitted, Place, Stage
from irt_core.calibration.strategies import constrained_model, solve
from irt_core.data.connectivity import cut_off
from irt_core.data.sample import MISSING, Sample
from irt_core.engine import bands
from irt_core.engine.constraints import Constraints
from irt_core.engine.cycle_data import CycleData, normal_grid
from irt_core.engine.information import missing_information
from irt_core.engine.kernels import ItemLayout
from irt_core.engine.model import Model, Point
from irt_core.engine.optimize import Solution
from irt_core.jurisdictions.samples import JurisdictionSample, with_items

ROUGH = 0.01  # the tolerance of fits that are not the last


class LanguageGroup(NamedTuple):
    jurisdiction: str
    language: str | None
    cycle: str
    prepared: (
        PreparedCycle  # with all of the jurisdiction's persons, of whom only the speakers have responses
    )

    @property
    def share(self) -> float:
        return float(self.prepared.data.weights.sum())


class ProfiledDerivatives(NamedTuple):
    """Of one group's log-likelihood in its `params`, with its unique items' parameters profiled out."""

    information: FloatArray  # (n_params, n_params)
    gradient: FloatArray  # (n_params,)
    deviations: FloatArray  # (rows of the jurisdiction's `spread`, n_params): the gradient's
    weight_deviations: FloatArray  # (rows,): the relative change of the group's total weight


@dataclass(frozen=True, eq=False)
class MultigroupFit:
    """All groups have the same items and layout, so that their `params` are the rows of one array."""

    groups: tuple[LanguageGroup, ...]
    sets: IntArray  # (n_groups, n_items): 0 for the international parameters, else the number of a unique set
    held: BoolArray  # (n_groups, n_items): the cells whose parameters are not estimated
    solution: Solution

    @property
    def items(self) -> tuple[str, ...]:
        return self.groups[0].prepared.data.items

    @property
    def layout(self) -> ItemLayout:
        return self.groups[0].prepared.data.layout

    @property
    def params(self) -> FloatArray:
        """(n_groups, n_params)."""
        return self.solution.point.params.reshape(len(self.groups), -1)

    @property
    def moments(self) -> FloatArray:
        """(n_groups, 2): means and SDs."""
        return np.column_stack([self.params[:, -2], np.exp(self.params[:, -1])])

    @property
    def shares(self) -> FloatArray:
        return np.array([group.share for group in self.groups])

    def data(self, g: int) -> CycleData:
        """A group's data, on the grid of the solution."""
        return self.solution.model.cycles[g]

    def groups_of(self, jurisdiction: str) -> list[int]:
        return [g for g, group in enumerate(self.groups) if group.jurisdiction == jurisdiction]

    def refitted(self, sets: IntArray) -> "MultigroupFit":
        """A rough fit with other unique parameters."""
        return fit_groups(self.groups, sets, self.params, self.held & (sets == self.sets), ROUGH)

    def derivatives(self, g: int) -> ProfiledDerivatives:
        group, data, part = self.groups[g], self.data(g), self.solution.model.part(g)
        stage = Stage(tuple(range(len(self.groups))), self.solution)
        fitted = Fitted(tuple(each.prepared for each in self.groups), (stage,), (), ())
        point, design = self._observed, group.prepared.sample.design
        information = bands.dense(point.band[part]) - missing_information(data, point.params[part])
        rows = np.vstack([point.params_gradient[part], gradient_deviations(fitted, Place(0, g)).totals])
        unique = np.flatnonzero(np.repeat((self.sets[g] > 0) & answered(data), np.diff(self.layout.first)))
        if len(unique):
            information, rows = profiled(information, rows, unique)[:2]
        counted = np.zeros(len(design.weights))
        counted[data.patterns.rows] = 1 / design.weights[data.patterns.rows].sum()
        return ProfiledDerivatives(information, rows[0], rows[1:], design.deviations(counted))

    @cached_property
    def _observed(self) -> Point:
        return self.solution.model.evaluate(self.solution.point.x, observed=True)


def fit_multigroup(
    members: Mapping[str, JurisdictionSample], like: PreparedCycle, tolerance: float | None = None
) -> MultigroupFit:
    """The model in which all groups share all items, from the items' models and values in `like`."""
    groups = language_groups(members, like)
    start = np.tile(like.params, (len(groups), 1))
    # To first order, a group's mean score less the pooled one is its mean times the curves' slopes.
    counts, scores = like.data.counts, np.arange(like.data.counts.shape[1])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    means, variances = shares @ scores, shares @ scores**2 - (shares @ scores) ** 2
    for row, group in zip(start, groups, strict=True):
        own = group.prepared.data.counts[:, : len(scores)]
        excess = (own @ scores - own.sum(axis=1) * means).sum() / (own.sum(axis=1) @ variances + 1e-9)
        row[-2] += np.clip(1.2 * excess, -3, 3)
    sets = np.zeros((len(groups), len(like.data.items)), np.int64)
    return fit_groups(groups, sets, start, sets > 0, tolerance)


def language_groups(
    members: Mapping[str, JurisdictionSample], like: PreparedCycle, *, for_scoring: bool = False
) -> tuple[LanguageGroup, ...]:
    """The groups, with the items and models of `like`. The jurisdictions' weights have the same sum."""
    groups, template = [], like.data
    tested = {name: member.sample.responses.answered for name, member in members.items()}
    n_persons = sum(map(np.count_nonzero, tested.values()))
    for name, member in members.items():
        design = member.sample.design
        responses = (for_scoring and member.sample.scoring) or member.sample.responses
        responses = with_items(responses, template.items, template.max_scores)
        factor = (
            n_persons
            / len(members)
            / design.weights[responses.answered if for_scoring else tested[name]].sum()
        )
        for language in member.languages:
            spoken = responses
            if member.language_of is not None:
                speakers = member.speakers(language)[:, None]
                spoken = replace(responses, scores=np.where(speakers, responses.scores, np.int8(MISSING)))
            label, sample = (
                " ".join(filter(None, [name, language, f"({template.name})"])),
                Sample(spoken, design),
            )
            data = cycle_data(label, sample, spoken, like.options, senate=False)
            weights = design.weights[data.patterns.rows] * factor
            counts = data.counts * (weights.sum() / data.weights.sum())
            data = replace(data, layout=template.layout, weights=weights, counts=counts)
            groups.append(
                LanguageGroup(name, language, template.name, replace(like, sample=sample, data=data))
            )
    return tuple(groups)


def fit_groups(
    groups: Sequence[LanguageGroup],
    sets: IntArray,
    start: FloatArray,
    held: BoolArray,
    tolerance: float | None = None,
) -> MultigroupFit:
    """Fit from the (n_groups, n_params) `start`; roughly, if there is a `tolerance`."""
    _require_connected(groups, sets, held)
    model, options = groups_model(groups, sets, start, held), groups[0].prepared.options
    return MultigroupFit(tuple(groups), sets, held, solve(model, start.ravel(), options, tolerance))


def groups_model(
    groups: Sequence[LanguageGroup], sets: IntArray, start: FloatArray, held: BoolArray
) -> Model:
    """Where no item is held at its `start`, the first group's moments are."""
    cycles, held_cells = [], set()
    for g, group in enumerate(groups):
        data = group.prepared.data
        names = list(data.items)
        for i in np.flatnonzero(sets[g]):
            names[i] += f" (unique {sets[g, i]})"
        if group.prepared.options.theta_nodes is None:
            data = replace(data, nodes=normal_grid(start[g, -2], np.exp(start[g, -1])))
        cycles.append(replace(group.prepared, data=replace(data, items=tuple(names))))
        held_cells |= {(g, names[i]) for i in np.flatnonzero(held[g])}
    pinned: frozenset[int] = frozenset(() if held.any() else {0})
    constraints = Constraints(
        fixed=held_cells, pinned_means=pinned, pinned_sds=frozenset() if cycles[0].in_logits else pinned
    )
    return constrained_model(cycles, [cycle.data for cycle in cycles], constraints, start.ravel())


def answered(data: CycleData) -> BoolArray:
    """(n_items,): the items with parameters to which anyone in the group responded."""
    return np.asarray(data.counts.any(axis=1) & (data.layout.steps > 0))


def profiled(
    information: FloatArray, gradients: FloatArray, nuisance: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Profile parameters out of an information and (n, n_params) gradients, by the Schur complement.

    Also return the inverse of their own information.
    """
    inverse = np.linalg.pinv(information[np.ix_(nuisance, nuisance)], rtol=1e-10, hermitian=True).astype(
        float
    )
    adjustment = inverse @ information[nuisance]
    return (
        information - information[:, nuisance] @ adjustment,
        gradients - gradients[:, nuisance] @ adjustment,
        inverse,
    )


def _require_connected(groups: Sequence[LanguageGroup], sets: IntArray, held: BoolArray) -> None:
    items = np.arange(sets.shape[1])
    linking = [
        set(items[answered(group.prepared.data) & (row == 0)].tolist())
        for group, row in zip(groups, sets, strict=True)
    ]
    # Held items set the scale. Without any, the group with the most items stands for it.
    scale = set(items[(held & (sets == 0)).any(axis=0)].tolist()) if held.any() else max(linking, key=len)
    # Most often each group has such an item itself, and no pairs of groups need comparing.
    if any(map(scale.isdisjoint, linking)) and (lost := cut_off([scale, *linking])):
        names = ", ".join(groups[g - 1].prepared.name for g in lost)
        raise IrtError(
            f"No item with international parameters joins {names} to the scale. Check the items' names "
            "there, and the decisions that drop items or make them unique."
        )
