"""Persons' residuals on each testlet, from which a group gets a linking error of its own.

A person's residual on a testlet is the derivative in θ of its log-likelihood, at their plausible values. In a
group in which the testlet works as calibrated it has mean 0 at every θ. Summed over a group, it gives one
Newton step of the jackknife: how the group's mean and SD move when the testlet is deleted and the items stay
fixed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irt_core._base.arrays import FloatArray, Frozen, IntArray, ScoreArray
from irt_core._base.compiled import kernel
from irt_core.data.item_response import category_probabilities
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Sample
from irt_core.reporting.statistics import moments

# The sample is split into this many random groups of primary units. How a sum varies between them gives its
# sampling noise, which the linking error must not count again.
N_RANDOM_GROUPS = 20
# Further draws would lower a residual's noise by a few per cent at most.
_MOST_DRAWS = 4
_NODES = np.linspace(-6, 6, 241)  # in SDs of the population


@dataclass(frozen=True, eq=False)
class UnitResiduals(Frozen):
    """In SDs of the population. Column u · N_RANDOM_GROUPS + q holds unit u in random group q.

    A group's mean moves by its weighted sum of `shift` over that of `reliability`, and its log SD likewise
    by `stretch` and the squared `reliability`. The jackknife's factor is included.
    """

    units: tuple[str, ...]  # testlets, and items outside any
    shift: sparse.csr_array  # (n_persons, n_units · N_RANDOM_GROUPS)
    stretch: sparse.csr_array  # the same times the standardised plausible value
    reliability: FloatArray  # (n_persons,): of the person's own responses, relative to the population's mean
    mean_reliability: float

    def group_shifts(
        self, persons: IntArray, weights: FloatArray, basis: FloatArray, fitted: FloatArray, variance: float
    ) -> FloatArray:
        """(n_basis + 1, n_columns): the steps of a latent regression on `basis`, and of its log residual SD.

        `basis` is (n_basis, n). `fitted` (n,) and `variance` are the regression's fit to the standardised
        plausible values.
        """
        shift, stretch, reliability = self.shift[persons], self.stretch[persons], self.reliability[persons]
        information = (basis * (weights * reliability)) @ basis.T
        sums = np.vstack([basis * weights, fitted * weights]) @ shift
        scale = self.mean_reliability * (weights @ reliability**2) * variance
        of_sd = (weights @ stretch - sums[-1]) / (scale or np.inf)
        return np.vstack([np.linalg.pinv(information, rtol=1e-12, hermitian=True) @ sums[:-1], of_sd])


def unit_columns(units: Sequence[str], among: Sequence[str], width: int = 1) -> IntArray:
    """The columns of `units` in an array that has `width` columns for each unit of `among`."""
    place = {unit: u for u, unit in enumerate(among)}
    return (np.array([place[unit] for unit in units], np.int64)[:, None] * width + np.arange(width)).ravel()


def unit_residuals(
    sample: Sample,
    parameters: ItemParameters,
    cycle: str,
    values: FloatArray,
    units: Mapping[str, str],
    items: Collection[str] | None = None,
) -> UnitResiduals:
    """`values` is (n_persons, n_draws) on the scale of `parameters`, NaN for persons who are left out.

    `units` maps items to testlets; any other item is its own unit. `items` are those behind the values, by
    default all that have parameters.
    """
    responses, design = sample.scoring or sample.responses, sample.design
    stacked = dict(zip(parameters.items, parameters.stacked[parameters.groups.index(cycle)], strict=True))
    used = sorted(
        (units.get(item, item), item, column)
        for column, item in enumerate(responses.items)
        if item in stacked and not np.isnan(stacked[item][1]) and (items is None or item in items)
    )
    names, unit_of_item = np.unique([unit for unit, _, _ in used], return_inverse=True)
    known = ~np.isnan(values[:, 0]) & (design.weights > 0)
    weights = np.where(known, design.weights, 0) / design.weights[known].sum()
    mean, sd = (moment.mean() for moment in moments(values[known].T, weights[known]))
    standardised = np.where(known[:, None], (values[:, :_MOST_DRAWS] - mean) / sd, 0)
    nodes = np.clip(np.rint((standardised - _NODES[0]) / (_NODES[1] - _NODES[0])), 0, len(_NODES) - 1)

    probabilities = category_probabilities(
        np.array([stacked[item] for _, item, _ in used]), mean + sd * _NODES
    )
    score_functions = np.gradient(np.log(np.maximum(probabilities, 1e-300)), _NODES, axis=2)
    information = (probabilities * score_functions**2).sum(axis=1)
    columns, scores = np.array([column for _, _, column in used]), responses.scores
    if responses.fractions is not None and responses.omitted is not None:
        # A fractionally correct omission is one more score.
        credit = responses.fractions[columns, None, None]
        omission = (1 - credit) * score_functions[:, :1] + credit * score_functions[:, 1:2]
        scores = np.where(responses.omitted, np.int8(score_functions.shape[1]), scores)
        score_functions = np.concatenate([score_functions, omission], axis=1)
    starts, unit, shift, stretch, reliability, unit_share, lost = _person_residuals(
        scores,
        columns,
        unit_of_item,
        nodes.astype(np.int64),
        _NODES,
        score_functions,
        information,
        weights,
    )
    # Without the unit a mean has the reliability that is left. 1 − share is the jackknife's factor.
    whole = weights @ reliability
    factor = -np.sqrt(np.maximum(1 - unit_share / whole, 0)) / np.maximum(whole - lost, 0.05 * whole)
    places = unit * N_RANDOM_GROUPS + np.repeat(_random_groups(sample, values), np.diff(starts))
    shape, factors = (len(values), len(names) * N_RANDOM_GROUPS), factor.astype(np.float32)[unit]
    return UnitResiduals(
        tuple(names.tolist()),
        sparse.csr_array((shift * factors, places, starts), shape=shape),
        sparse.csr_array((stretch * factors, places, starts), shape=shape),
        reliability / whole,
        float(whole),
    )


def _random_groups(sample: Sample, values: FloatArray) -> np.ndarray:
    """Of whole primary units. Independent persons are dealt by their values, whatever their order."""
    units = sample.design.primary_units()
    if units is None or units.max() + 1 < N_RANDOM_GROUPS:
        units = np.argsort(np.argsort(values[:, -1]))
    return (units % N_RANDOM_GROUPS).astype(np.int32)


@kernel
def _person_residuals(
    scores: ScoreArray,
    columns: IntArray,
    unit_of_item: IntArray,
    nodes: IntArray,
    theta: FloatArray,
    score_functions: FloatArray,
    information: FloatArray,
    weights: FloatArray,
) -> tuple[IntArray, np.ndarray, np.ndarray, np.ndarray, FloatArray, FloatArray, FloatArray]:
    """How far each unit pulls each person's posterior mean, in compressed rows, as a mean over the draws.

    With test information I, of which the unit has I_u, that is its residual over 1 + I − I_u. Also returns
    the persons' reliabilities I / (1 + I), and each unit's share in their mean and what is lost without it.
    """
    (n_persons, n_draws), n_units = nodes.shape, unit_of_item[-1] + 1
    starts = np.zeros(n_persons + 1, np.int64)
    for p in range(n_persons):
        count, last = 0, -1
        for i in range(len(columns) if weights[p] > 0 else 0):
            if scores[p, columns[i]] >= 0 and unit_of_item[i] != last:
                count, last = count + 1, unit_of_item[i]
        starts[p + 1] = starts[p] + count
    unit = np.empty(starts[-1], np.int32)
    shift, stretch = np.zeros(starts[-1], np.float32), np.zeros(starts[-1], np.float32)
    reliability, share, lost = np.zeros(n_persons), np.zeros(n_units), np.zeros(n_units)
    residual, of_unit, total = np.empty((n_units, n_draws)), np.empty((n_units, n_draws)), np.empty(n_draws)
    for p in range(n_persons):
        k, last = -1, -1
        for m in range(n_draws):
            total[m] = 1.0
        for i in range(len(columns) if weights[p] > 0 else 0):
            score = scores[p, columns[i]]
            if score < 0:
                continue
            if unit_of_item[i] != last:
                k, last = k + 1, unit_of_item[i]
                unit[starts[p] + k] = last
                for m in range(n_draws):
                    residual[k, m] = of_unit[k, m] = 0.0
            for m in range(n_draws):
                residual[k, m] += score_functions[i, score, nodes[p, m]]
                of_unit[k, m] += information[i, nodes[p, m]]
                total[m] += information[i, nodes[p, m]]
        for m in range(n_draws):
            variance = 1 / total[m]
            reliability[p] += (1 - variance) / n_draws
            for j in range(k + 1):
                entry, without = starts[p] + j, 1 / (total[m] - of_unit[j, m])
                shift[entry] += residual[j, m] * without / n_draws
                stretch[entry] += residual[j, m] * without * theta[nodes[p, m]] / n_draws
                share[unit[entry]] += weights[p] * of_unit[j, m] * variance / n_draws
                lost[unit[entry]] += weights[p] * (without - variance) / n_draws
    return starts, unit, shift, stretch, reliability, share, lost
