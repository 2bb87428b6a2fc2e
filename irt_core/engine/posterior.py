"""Each person's likelihood and posterior on a grid."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.special import expit

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.engine import kernels
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.parameterization import from_parameters
from irt_core.engine.patterns import Patterns, blocks, find_patterns
from irt_core.engine.products import OMISSION, score_chances, visit_posteriors


def posteriors(
    data: CycleData, params: FloatArray
) -> Iterator[tuple[slice, IntArray, np.ndarray, FloatArray]]:
    """For each block: what `patterns.blocks` gives, and the (persons, n_nodes) posteriors."""
    of_blocks = person_posteriors(
        data.patterns, data.layout, params, data.nodes, np.exp(data.log_prior(params))
    )
    for block, (_, posterior) in zip(blocks(data.patterns), of_blocks, strict=True):
        yield *block, posterior


def expected_counts(data: CycleData, params: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The E-step's (n_items, highest score + 1, n_nodes) weights on each score, and the mean posterior."""
    curves = kernels.item_curves(data.layout, params, data.nodes)
    every = np.arange(len(data.patterns.item_start) - 1)
    _, counts, density = block_counts(data, params, curves, np.exp(data.log_prior(params)), every)
    return counts, density / density.sum()


def block_counts(
    data: CycleData, params: FloatArray, curves: kernels.ItemCurves, prior: FloatArray, numbers: IntArray
) -> tuple[float, FloatArray, FloatArray]:
    """Of the blocks with these `numbers`: the log-likelihood, the weights on each score, and on each node."""
    patterns, n_scores = data.patterns, data.counts.shape[1]
    chances = _chances(patterns, data.layout, params, curves)
    sums = np.zeros((len(chances) + 1, max(n_scores, chances.shape[1]), chances.shape[2]))
    value = visit_posteriors(
        patterns, numbers, data.layout.steps, chances, prior, data.weights, sums, np.empty((0, 0))
    )
    counts = sums[:-1, :, : len(prior)]
    if len(fractional := (patterns.score_unit < 1).nonzero()[0]):
        # An omission with fractional credit counts for both scores.
        credit, omitted = patterns.score_unit[fractional, None], counts[fractional, OMISSION]
        counts[fractional, :3] += np.stack([(1 - credit) * omitted, credit * omitted, -omitted], axis=1)
    return value, counts[:, :n_scores], sums[-1, 0, : len(prior)]


def person_posteriors(
    patterns: Patterns, layout: kernels.ItemLayout, params: FloatArray, nodes: FloatArray, prior: FloatArray
) -> Iterator[tuple[slice, FloatArray]]:
    """For each block: its place in `patterns.rows`, and its posteriors under any node weights."""
    chances = _chances(patterns, layout, params, kernels.item_curves(layout, params, nodes))
    for block, (first, end) in enumerate(pairwise(patterns.person_start.tolist())):
        posterior = np.empty((end - first, len(nodes)))
        visit_posteriors(
            patterns, np.array([block]), layout.steps, chances, prior, np.empty(0), chances[:0], posterior
        )
        yield slice(first, end), posterior


def _chances(
    patterns: Patterns, layout: kernels.ItemLayout, params: FloatArray, curves: kernels.ItemCurves
) -> FloatArray:
    guessing = np.where(layout.guessing, expit(params[layout.first[1:] - 1]), 0)
    return np.asarray(score_chances(curves.probability, layout.steps, guessing, patterns.score_unit))


def aligned(
    responses: Responses, parameters: ItemParameters, cycle: str
) -> tuple[kernels.ItemLayout, FloatArray]:
    """A cycle's item parameters as `params`, in the order of the responses. Unknown items are left out."""
    stacked = parameters.stacked[parameters.groups.index(cycle)]
    position = {item: i for i, item in enumerate(parameters.items)}
    padded = np.vstack([stacked, np.full(stacked.shape[1], np.nan)])
    layout, params = from_parameters(padded[[position.get(item, -1) for item in responses.items]])
    highest = responses.scores.max(axis=0, initial=0)
    too_high = (highest > layout.steps) & (layout.steps > 0)
    if too_high.any():
        i = too_high.argmax()
        raise IrtError(
            f"Item {responses.items[i]} has a score of {highest[i]} in group {cycle}, but its parameters "
            f"reach only to {layout.steps[i]}. Check the item's scoring."
        )
    return layout, params


def person_likelihoods(
    responses: Responses, parameters: ItemParameters, cycle: str, nodes: FloatArray
) -> FloatArray:
    """(n_persons, n_nodes): each person's likelihood, scaled to a maximum of 1; all 1 without a response."""
    patterns, nodes = find_patterns(responses), np.array(nodes, float)
    values, flat = np.ones((len(responses.scores), len(nodes))), np.ones(len(nodes))
    for persons, part in person_posteriors(patterns, *aligned(responses, parameters, cycle), nodes, flat):
        part *= 1 / part.max(axis=1, keepdims=True)
        values[patterns.rows[persons]] = part
    return values
