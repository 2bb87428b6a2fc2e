"""One cycle's responses as the engine takes them, and its quadrature grid."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.threads import unlocked_property
from irt_core.engine.kernels import ItemLayout, item_curves, log_prior
from irt_core.engine.parameterization import make_layout
from irt_core.engine.patterns import Patterns, category_counts

MOST_NODES = 601


@dataclass(frozen=True, eq=False)
class CycleData:
    """One sample with an ability distribution of its own: what multiple-group IRT calls a group."""

    name: str
    items: tuple[str, ...]
    max_scores: IntArray  # (n_items,)
    patterns: Patterns
    weights: FloatArray  # follows `patterns.rows`
    counts: FloatArray  # (n_items, highest score + 1), weighted
    layout: ItemLayout
    nodes: FloatArray  # equally spaced
    # (n_nodes,): the log ratio of the distribution's density to the normal one. Only tests of shape set it.
    shape: FloatArray | None = None

    @property
    def log_shape(self) -> FloatArray:
        return np.zeros(len(self.nodes)) if self.shape is None else self.shape

    @unlocked_property
    def blocks_by_guessing(self) -> tuple[IntArray, IntArray]:
        """The blocks of `patterns` without any 3PL item, and the others."""
        patterns = self.patterns
        has_guessing = np.logical_or.reduceat(
            self.layout.guessing[patterns.item_index], patterns.item_start[:-1]
        )
        return (~has_guessing).nonzero()[0], has_guessing.nonzero()[0]

    def log_prior(self, params: FloatArray) -> FloatArray:
        """The log of the node weights, which sum to 1."""
        return log_prior(self.nodes, params[-2], params[-1], self.log_shape)

    def with_layout(self, steps: IntArray, guessing: BoolArray) -> "CycleData":
        return replace(self, layout=make_layout(steps, guessing & (self.max_scores == 1)))

    def weighted(self, weights: FloatArray) -> "CycleData":
        return replace(self, weights=weights, counts=category_counts(self.patterns, weights, self.max_scores))

    def in_fit_weights(self, matrix: sparse.sparray, design_weights: FloatArray) -> sparse.csc_array:
        """Cut an (n_rows, all persons) matrix to `patterns.rows`, rescaled as the design's weights were."""
        rows = self.patterns.rows
        cut, original = sparse.csc_array(matrix)[:, rows], design_weights[rows]
        factor = np.divide(self.weights, original, out=np.zeros(len(rows)), where=original > 0)
        cut.data = cut.data * np.repeat(factor, np.diff(cut.indptr))
        return cut


def normal_grid(mean: float = 0.0, sd: float = 1.0, spacing: float = np.inf) -> FloatArray:
    """Nodes on mean ± 6 SD: 61, or as many more as `spacing` needs."""
    n_nodes = int(np.clip(np.ceil(12 * sd / spacing) + 1, 61, MOST_NODES))
    return np.linspace(mean - 6 * sd, mean + 6 * sd, n_nodes)


def most_information(patterns: Patterns, layout: ItemLayout, params: FloatArray, nodes: FloatArray) -> float:
    """The highest test information of any person at any node; guessing, which lowers it, is ignored."""
    slope, _, probability = item_curves(layout, params, nodes)
    scores = np.arange(probability.shape[1], dtype=float)
    information = slope[:, None] ** 2 * (scores**2 @ probability - (scores @ probability) ** 2)
    answered = np.ones(len(patterns.item_index)), patterns.item_index, patterns.item_start
    by_block = sparse.csr_array(answered, shape=(len(patterns.item_start) - 1, len(slope))) @ information
    return float(by_block.max(initial=0))


def adapted_grid(data: CycleData, params: FloatArray) -> CycleData:
    """Return `data` itself if its grid covers the distribution and resolves every posterior.

    A spacing of 1.2 posterior SDs errs by 2·exp(−2π²/1.2²), or 2e-6, in a person's likelihood.
    """
    mean, sd, nodes = params[-2], np.exp(params[-1]), data.nodes
    narrowest = (most_information(data.patterns, data.layout, params, nodes) + sd**-2) ** -0.5
    covers = nodes[0] <= mean - 5.5 * sd and nodes[-1] >= mean + 5.5 * sd
    if covers and (nodes[1] - nodes[0] <= 1.2 * narrowest or len(nodes) == MOST_NODES):
        return data
    return replace(data, nodes=normal_grid(mean, sd, narrowest))
