"""The problem inside each moment link: shift the cycles so that every item's values agree.

With z_ig = y_ig + x_i δ_g and δ_0 = 0, minimise Σ_i w_i F_i. Simultaneous: F_i = min over α of
Σ_g ρ(z_ig − α). Pairwise: F_i = Σ_{g<h} ρ(z_ig − z_ih).

A loss that is not convex has a local minimum near every cluster of items. With two cycles the whole line is
scanned, which finds the global one. With more, so is each line along which a set of cycles moves against the
rest, until no such move helps, from several starts.
"""

from functools import cache

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.linking import kernels
from irt_core.linking.losses import Loss

_CELLS_IN_ALL_RESTARTS = 6000


def fit_shifts(
    y: FloatArray, x: FloatArray, w: FloatArray, loss: Loss, pairwise: bool, start: FloatArray | None = None
) -> tuple[FloatArray, BoolArray]:
    """Return δ (n_fits, n_cycles) and whether each fit converged.

    `w` is (n_fits, n_items). `x` broadcasts to it, and `y` to (n_fits, n_items, n_cycles), NaN if absent.
    """
    if loss.quadratic:
        return _least_squares(y, x, w, pairwise), np.ones(len(w), dtype=bool)
    cells, slopes = np.array(y / loss.width, order="C", ndmin=3), np.array(x, order="C", ndmin=2)

    def search(starts: FloatArray, n_tries: int) -> tuple[FloatArray, FloatArray]:
        weights = np.array(np.broadcast_to(w, (max(len(w), len(starts)), w.shape[1])), order="C")
        shifts = np.array(np.broadcast_to(starts, (len(weights), y.shape[-1])), order="C")
        problems = cells, slopes, weights, loss.shape, pairwise, shifts
        objectives = kernels.descend_shifts(*problems)
        if not loss.convex:
            kernels.search_shifts(
                *problems, objectives, _scan_directions(y.shape[-1]), _loss_tables(loss.shape), n_tries
            )
        return shifts, objectives

    if start is not None:
        shifts, lowest = search(start[None] / loss.width, 2)
        return shifts * loss.width, np.isfinite(lowest)
    shifts, lowest = search(_least_squares(y, x, w, pairwise) / loss.width, 6)
    while len(w) == 1 and not loss.convex:
        trials, objectives = search(shifts + _restart_offsets(cells[0] + slopes.T * shifts), 3)
        best = np.argmax(objectives <= objectives.min() + 1e-9)
        if not objectives[best] < lowest[0] - 1e-9:
            break
        shifts, lowest = trials[best, None], objectives[best, None]
    return shifts * loss.width, np.isfinite(lowest)


def item_effects(z: FloatArray, loss: Loss) -> FloatArray:
    """The α that minimises Σ_g ρ(z_g − α) over the last axis, in which NaN is absent."""
    if loss.quadratic:
        return np.asarray(np.nansum(z, axis=-1) / (~np.isnan(z)).sum(axis=-1))
    rows = np.ascontiguousarray(z / loss.width).reshape(-1, z.shape[-1])
    return np.asarray(kernels.item_effects(rows, loss.shape).reshape(z.shape[:-1]) * loss.width)


def _least_squares(y: FloatArray, x: FloatArray, w: FloatArray, pairwise: bool) -> FloatArray:
    """In closed form, which compiles nothing. The pairwise form weights an item by its number of cycles."""
    present = ~np.isnan(y.reshape(-1, *y.shape[-2:])[0])
    counts, later = present.sum(axis=1), present[:, 1:].astype(float)
    w = w * counts if pairwise else w
    residuals = np.where(present, y - item_effects(y, Loss())[..., None], 0)[..., 1:]
    weighted = (w * x**2)[:, None] * later.T
    normal = weighted.sum(axis=2)[:, :, None] * np.eye(later.shape[1]) - weighted @ (later / counts[:, None])
    shifts = np.zeros((len(w), y.shape[-1]))
    shifts[:, 1:] = -np.linalg.solve(normal, ((w * x)[:, None] @ residuals).swapaxes(1, 2))[:, :, 0]
    return shifts


def _restart_offsets(cells: FloatArray) -> FloatArray:
    """Fixed offsets from which to search again, up to the size of the residuals."""
    n_cycles = cells.shape[1]
    if n_cycles == 2:
        # The scan cannot separate two minima that are closer than its spacing.
        return np.array([[0, -kernels.SCAN_SPACING], [0, kernels.SCAN_SPACING]])
    residuals = (cells - item_effects(cells, Loss())[:, None])[~np.isnan(cells)]
    # Use fewer restarts with many items: the objective is then smoother, and each search costs more.
    count = int(np.clip(_CELLS_IN_ALL_RESTARTS // len(residuals), 4, 48))
    offsets = np.random.default_rng(0).normal(size=(count, n_cycles)) * np.linspace(0.3, 2, count)[:, None]
    return np.asarray((offsets - offsets[:, :1]) * np.abs(residuals).mean())


@cache
def _scan_directions(n_cycles: int) -> FloatArray:
    """The sets of cycles that move together: every set up to six cycles, then single cycles and tails."""
    if n_cycles <= 6:
        return (2 * np.arange(1, 2 ** (n_cycles - 1))[:, None] >> np.arange(n_cycles) & 1).astype(float)
    return np.vstack([np.eye(n_cycles)[1:-1], np.triu(np.ones((n_cycles, n_cycles)))[1:]])


@cache
def _loss_tables(shape: kernels.LossShape) -> FloatArray:
    """The loss of a difference between two cells, for the scan: pairwise, and around an item effect."""
    loss, difference = Loss(shape), np.arange(kernels.TABLE_SIZE, dtype=np.float64) * kernels.TABLE_STEP
    effect = item_effects(np.column_stack([0 * difference, difference]), loss)
    return np.stack([loss(difference)[0], loss(effect)[0] + loss(difference - effect)[0]])
