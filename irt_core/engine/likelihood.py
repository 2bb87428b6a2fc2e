"""One cycle's marginal log-likelihood, with its derivatives."""

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core.engine import kernels
from irt_core.engine.cycle_data import CycleData
from irt_core.engine.parameterization import intercepts
from irt_core.engine.posterior import block_counts


def likelihood(
    data: CycleData, params: FloatArray, observed: bool, gradient: FloatArray, band: FloatArray
) -> float:
    """Return the log-likelihood, and fill `gradient` and `band` as `kernels.add_derivatives` does.

    Blocks without guessing take the shortcut of `kernels.geometric_expectations`.
    """
    layout, nodes, prior = data.layout, data.nodes, data.log_prior(params)
    curves, (plain, with_guessing) = kernels.item_curves(layout, params, nodes), data.blocks_by_guessing
    if len(with_guessing):
        value, counts, everyone = block_counts(data, params, curves, np.exp(prior), with_guessing)
        points = np.arange(counts.shape[1], dtype=float) @ counts
        expected = kernels.Expectations(counts.sum(axis=1), points, points @ nodes, everyone)
        # `add_derivatives` takes these terms off for all blocks.
        item, score, position = intercepts(layout)
        value += counts.sum(axis=2)[item, score] @ (params[position] * ~layout.guessing[item])
    else:
        value, seen = 0.0, np.zeros(curves.normaliser.shape)
        expected = kernels.Expectations(seen, seen[:0], np.zeros(len(seen)), np.zeros(len(nodes)))
    value += kernels.geometric_expectations(
        data.patterns, plain, data.weights, curves, nodes, prior, expected
    )
    return float(
        value
        + kernels.add_derivatives(
            data.counts, layout, nodes, prior, params, curves, expected, observed, gradient, band
        )
    )
