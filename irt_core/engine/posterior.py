"""Each person's likelihood and posterior on a grid."""

from collections.abc import Iterator

import numpy as np

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.engine import kernels
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.parameterization import from_parameters
from irt_core.engine.patterns import blocks, find_patterns


def posteriors(
    data: CycleData, params: FloatArray
) -> Iterator[tuple[slice, IntArray, np.ndarray, FloatArray]]:
    """For each block: what `patterns.blocks` gives, and the (persons, n_nodes) posteriors."""
    patterns, layout, nodes = data.patterns, data.layout, data.nodes
    curves = kernels.item_curves(layout, params, nodes)
    prior = data.log_prior(params)
    for block, (persons, items, scores) in enumerate(blocks(patterns)):
        posterior = kernels.block_log_likelihoods(patterns, block, layout, curves, nodes, prior)
        kernels.normalise(posterior)
        yield persons, items, scores, posterior


def expected_counts(data: CycleData, params: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The E-step's (n_items, highest score + 1, n_nodes) weights on each score, and the mean posterior."""
    counts, density = np.zeros((*data.counts.shape, len(data.nodes))), np.zeros(len(data.nodes))
    for persons, items, scores, posterior in posteriors(data, params):
        posterior *= data.weights[persons, None]
        density += posterior.sum(axis=0)
        for score in range(int(np.ceil(scores.max())) + 1):
            # An omission with fractional credit counts for both scores.
            counts[items, score] += np.maximum(1.0 - abs(scores - score), 0) @ posterior
    return counts, density / density.sum()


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


def log_likelihoods(
    responses: Responses, parameters: ItemParameters, cycle: str, nodes: FloatArray
) -> FloatArray:
    """(n_persons, n_nodes): each person's log-likelihood up to a constant; 0 without a response."""
    layout, params = aligned(responses, parameters, cycle)
    patterns, nodes = find_patterns(responses), np.array(nodes, float)
    curves, flat = kernels.item_curves(layout, params, nodes), np.zeros(len(nodes))
    values = np.zeros((len(responses.scores), len(nodes)))
    for block, (persons, _, _) in enumerate(blocks(patterns)):
        part = kernels.block_log_likelihoods(patterns, block, layout, curves, nodes, flat)
        values[patterns.rows[persons]] = part - part.max(axis=1, keepdims=True)
    return values
