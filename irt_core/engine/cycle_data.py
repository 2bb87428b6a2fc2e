"""One group's data as the engine sees them, and its quadrature grid."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.engine.kernels import Layout, most_information
from irt_core.engine.parameterization import make_layout
from irt_core.engine.patterns import Patterns, category_counts

MOST_NODES = 601


@dataclass(frozen=True, eq=False)
class CycleData:
    name: str
    items: tuple[str, ...]
    max_scores: IntArray  # (n_items,)
    patterns: Patterns
    weights: FloatArray  # follows `patterns.rows`
    counts: FloatArray  # (n_items, highest score + 1), weighted
    layout: Layout
    nodes: FloatArray  # equally spaced

    def with_layout(self, steps: IntArray, guessing: BoolArray) -> "CycleData":
        return replace(self, layout=make_layout(steps, guessing & (self.max_scores == 1)))

    def weighted(self, weights: FloatArray) -> "CycleData":
        return replace(self, weights=weights, counts=category_counts(self.patterns, weights, self.max_scores))

    def in_fit_weights(self, matrix: sparse.csr_array, given: FloatArray) -> sparse.csc_array:
        """Cut an (n_rows, all persons) matrix to `patterns.rows`, and rescale it like `given` weights."""
        own, given = sparse.csc_array(matrix)[:, self.patterns.rows], given[self.patterns.rows]
        factor = np.divide(self.weights, given, out=np.zeros(len(given)), where=given > 0)
        own.data = own.data * np.repeat(factor, np.diff(own.indptr))
        return own


def normal_grid(mean: float = 0.0, sd: float = 1.0, spacing: float = np.inf) -> FloatArray:
    """Nodes on mean ± 6 SD: 61, or as many more as `spacing` needs."""
    n_nodes = int(np.clip(np.ceil(12 * sd / spacing) + 1, 61, MOST_NODES))
    return np.linspace(mean - 6 * sd, mean + 6 * sd, n_nodes)


def following_grid(group: CycleData, params: FloatArray) -> CycleData:
    """Return `group` itself if its grid covers the distribution and resolves every posterior.

    A spacing of 1.2 posterior SDs errs by 2·exp(−2π²/1.2²), or 2e-6, in a person's likelihood.
    """
    mean, sd, nodes = params[-2], np.exp(params[-1]), group.nodes
    narrowest = (most_information(group.patterns, group.layout, params, nodes) + sd**-2) ** -0.5
    covers = nodes[0] <= mean - 5.5 * sd and nodes[-1] >= mean + 5.5 * sd
    if covers and (nodes[1] - nodes[0] <= 1.2 * narrowest or len(nodes) == MOST_NODES):
        return group
    return replace(group, nodes=normal_grid(mean, sd, narrowest))
