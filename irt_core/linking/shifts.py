"""Shift each group so that the cells of every item agree: the problem inside each linear link.

With z_ig = y_ig + x_i δ_g and δ_0 = 0, minimise Σ_i w_i F_i. Simultaneous: F_i = min over α of
Σ_g ρ(z_ig − α). Pairwise: F_i = Σ_{g<h} ρ(z_ig − z_ih).

A loss that is not convex has a local minimum near every cluster of items. With two groups the whole line is
scanned, which finds the global one. With more, so is the line along which a set of groups moves against the
rest, until no such move helps, from several starts.

The kernels work in units of √ε, in which every basin is about 1 wide.
"""

from functools import cache

import numpy as np
from numba import njit

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.linking.losses import Loss, Shape, evaluate

kernel = njit(cache=True, nogil=True, error_model="numpy")

Problem = tuple[FloatArray, FloatArray, FloatArray, Shape, bool]  # y, x, w, the loss, whether pairwise
_TABLE_STEP, _TABLE_SIZE = 1 / 32, 8192
_LATTICE = 0.3  # the scan's spacing
_SCAN_ERROR = 0.03  # more than a scanned height is ever off by, for weights near 1
_JOLTED_CELLS = 6000
_REACH = 4.0  # a minimum needs a residual in the convex middle of the loss, so it lies this near to one


def fit_shifts(
    y: FloatArray, x: FloatArray, w: FloatArray, loss: Loss, pairwise: bool, near: FloatArray | None = None
) -> tuple[FloatArray, BoolArray]:
    """Return δ (n_fits, n_groups) and whether each fit converged.

    `w` is (n_fits, n_items). `x` broadcasts to it, and `y` to (n_fits, n_items, n_groups), NaN if absent.
    """
    if loss.quadratic:
        return _least_squares(y, x, w, pairwise), np.ones(len(w), dtype=bool)
    cells, slopes = np.array(y / loss.width, order="C", ndmin=3), np.array(x, order="C", ndmin=2)
    moves = _moves(y.shape[-1])[: 0 if loss.convex else None]

    def search(starts: FloatArray, n_tries: int) -> tuple[FloatArray, FloatArray]:
        weights = np.array(np.broadcast_to(w, (max(len(w), len(starts)), w.shape[1])), order="C")
        found = _search_all(
            cells, slopes, weights, loss.shape, pairwise, starts, moves, _tables(loss.shape), n_tries
        )
        return found[0], found[1]

    start = _least_squares(y, x, w, pairwise) if near is None else near[None]
    shifts, lowest = search(start / loss.width, 6 if near is None else 2)
    while near is None and len(w) == 1 and not loss.convex:
        trials, values = search(shifts + _jolts(cells[0] + slopes.T * shifts), 3)
        best = np.argmax(values <= values.min() + 1e-9)
        if not values[best] < lowest[0] - 1e-9:
            break
        shifts, lowest = trials[best, None], values[best, None]
    return shifts * loss.width, np.isfinite(lowest)


def _jolts(cells: FloatArray) -> FloatArray:
    """Fixed offsets from which to search again, up to the size of the residuals."""
    n_groups = cells.shape[1]
    if n_groups == 2:
        return np.array([[0, -_LATTICE], [0, _LATTICE]])  # for two minima too close for the scan to part
    residuals = (cells - item_effects(cells, Loss())[:, None])[~np.isnan(cells)]
    # Many items make the objective smooth, and each search dear.
    count = int(np.clip(_JOLTED_CELLS // len(residuals), 4, 48))
    offsets = np.random.default_rng(0).normal(size=(count, n_groups)) * np.linspace(0.3, 2, count)[:, None]
    return np.asarray((offsets - offsets[:, :1]) * np.abs(residuals).mean())


def item_effects(z: FloatArray, loss: Loss) -> FloatArray:
    """The α that minimises Σ_g ρ(z_g − α) over the last axis, in which NaN is absent."""
    if loss.quadratic:
        return np.asarray(np.nansum(z, axis=-1) / (~np.isnan(z)).sum(axis=-1))
    rows = np.ascontiguousarray(z / loss.width).reshape(-1, z.shape[-1])
    return np.asarray(_centres(rows, loss.shape).reshape(z.shape[:-1]) * loss.width)


def _least_squares(y: FloatArray, x: FloatArray, w: FloatArray, pairwise: bool) -> FloatArray:
    """In closed form, so that the default links compile nothing. Pairs weight an item by its cell count."""
    present = ~np.isnan(y.reshape(-1, *y.shape[-2:])[0])
    counts, later = present.sum(axis=1), present[:, 1:].astype(float)
    w = w * counts if pairwise else w
    residuals = np.where(present, y - item_effects(y, Loss())[..., None], 0)[..., 1:]
    weighted = (w * x**2)[:, None] * later.T
    normal = weighted.sum(axis=2)[:, :, None] * np.eye(later.shape[1]) - weighted @ (later / counts[:, None])
    shifts = np.zeros((len(w), y.shape[-1]))
    shifts[:, 1:] = -np.linalg.solve(normal, ((w * x)[:, None] @ residuals).swapaxes(1, 2))[:, :, 0]
    return shifts


@cache
def _moves(n_groups: int) -> FloatArray:
    """The sets of groups that move together: all sets while they are few, then single groups and tails."""
    if n_groups <= 6:
        return (2 * np.arange(1, 2 ** (n_groups - 1))[:, None] >> np.arange(n_groups) & 1).astype(float)
    return np.vstack([np.eye(n_groups)[1:-1], np.triu(np.ones((n_groups, n_groups)))[1:]])


@cache
def _tables(shape: Shape) -> FloatArray:
    """The cost of a gap between two cells, for the scan: directly, and with an item effect between them."""
    loss, gap = Loss(shape), np.arange(_TABLE_SIZE, dtype=np.float64) * _TABLE_STEP
    effect = item_effects(np.column_stack([0 * gap, gap]), loss)
    return np.stack([loss(gap)[0], loss(effect)[0] + loss(gap - effect)[0]])


@kernel
def _spread(z: FloatArray, n: int, centre: float, shape: Shape) -> tuple[float, float, float, float]:
    total = pull = weight = curvature = 0.0
    for k in range(n):
        value, secant, second = evaluate(shape, z[k] - centre)
        total += value
        pull += secant * (z[k] - centre)
        weight += secant
        curvature += second
    return total, pull, weight, curvature


@kernel
def _settle(z: FloatArray, n: int, centre: float, shape: Shape) -> tuple[float, float]:
    """The local minimum below `centre`: by Newton steps, or by reweighting, which cannot go uphill."""
    total, pull, weight, curvature = _spread(z, n, centre, shape)
    for _ in range(200):
        if weight <= 0:
            break
        step = pull / (curvature if curvature > 0 else weight)
        if abs(step) < 1e-6:
            return centre + step, total
        trial = _spread(z, n, centre + step, shape)
        while trial[0] > total + 1e-14 * (1 + total) and abs(step) > abs(pull / weight):
            step = step / 4 if abs(step) > 4 * abs(pull / weight) else pull / weight
            trial = _spread(z, n, centre + step, shape)
        centre += step
        total, pull, weight, curvature = trial
    return centre, total


@kernel
def _centre(z: FloatArray, n: int, shape: Shape) -> float:
    """An item's effect. Its basins lie near its cells and their mean."""
    mean = 0.0
    for k in range(n):
        mean += z[k] / n
    if n == 2 and (shape[1] >= 1 or abs(z[0] - mean) < 0.5):
        return mean
    if n == 2:
        return _settle(z, n, z[0], shape)[0]  # the other basin is its mirror image
    best, lowest = _settle(z, n, mean, shape)
    for k in range(n if shape[1] < 1 else 0):
        # A start gains less than n / 4 by settling, unless it slides into the basin of another cell.
        if abs(z[k] - best) > 0.3 and _spread(z, n, z[k], shape)[0] < lowest + n / 4:
            centre, total = _settle(z, n, z[k], shape)
            if total < lowest - 1e-11:
                best, lowest = centre, total
    return best


@kernel
def _centres(rows: FloatArray, shape: Shape) -> FloatArray:
    out, z = np.empty(len(rows)), np.empty(rows.shape[1])
    for i in range(len(rows)):
        n = 0
        for g in range(rows.shape[1]):
            if not np.isnan(rows[i, g]):
                z[n] = rows[i, g]
                n += 1
        out[i] = _centre(z, n, shape)
    return out


@kernel
def _objective(problem: Problem, shift: FloatArray) -> tuple[float, FloatArray, FloatArray]:
    """The objective, its gradient, and two curvatures: the Hessian and that of the reweighted squares."""
    y, x, w, shape, pairwise = problem
    size = len(shift)
    total, gradient, curvature = 0.0, np.zeros(size), np.zeros((2, size, size))
    work, group = np.empty((3, size)), np.empty(size, np.int64)
    z = work[2]
    for i in range(len(w)):
        n = 0
        for g in range(size if w[i] > 0 else 0):
            if not np.isnan(y[i, g]):
                z[n], group[n] = y[i, g] + x[i] * shift[g], g
                n += 1
        second_sum = secant_sum = 1e-300
        if n and not pairwise:
            centre = _centre(z, n, shape)
            for k in range(n):
                value, work[1, k], work[0, k] = evaluate(shape, z[k] - centre)
                total += w[i] * value
                gradient[group[k]] += w[i] * x[i] * work[1, k] * (z[k] - centre)
                second_sum += work[0, k]
                secant_sum += work[1, k]
        for k in range(n):
            for j in range(k):
                if pairwise:
                    value, secant, second = evaluate(shape, z[k] - z[j])
                    total += w[i] * value
                    gradient[group[k]] += w[i] * x[i] * secant * (z[k] - z[j])
                    gradient[group[j]] -= w[i] * x[i] * secant * (z[k] - z[j])
                else:
                    second = work[0, k] * work[0, j] / second_sum
                    secant = work[1, k] * work[1, j] / secant_sum
                curvature[0, group[k], group[j]] -= w[i] * x[i] ** 2 * second
                curvature[1, group[k], group[j]] -= w[i] * x[i] ** 2 * secant
    for kind in range(2):
        for g in range(size):
            for h in range(g):
                curvature[kind, g, g] -= curvature[kind, g, h]
                curvature[kind, h, h] -= curvature[kind, g, h]
    return total, gradient, curvature


@kernel
def _newton(lower: FloatArray, gradient: FloatArray) -> tuple[FloatArray, float]:
    """The step with the first group held, and its length: NaN unless the matrix is positive definite.

    Factors the lower triangle in place. LAPACK would take longer to call, and raises where this reports.
    """
    size, step = len(gradient), np.zeros(len(gradient))
    for g in range(1, size):
        step[g] = -gradient[g]
        for h in range(1, g + 1):
            for k in range(1, h):
                lower[g, h] -= lower[g, k] * lower[h, k]
            if h < g:
                lower[g, h] /= lower[h, h]
                step[g] -= lower[g, h] * step[h]
        if not lower[g, g] > 0:
            return step, np.nan
        lower[g, g] = np.sqrt(lower[g, g])
        step[g] /= lower[g, g]
    length = 0.0
    for g in range(size - 1, 0, -1):
        for h in range(g + 1, size):
            step[g] -= lower[h, g] * step[h]
        step[g] /= lower[g, g]
        length += abs(step[g])
    return step, length


@kernel
def _moved(shift: FloatArray, distance: float, direction: FloatArray) -> FloatArray:
    out = np.empty(len(shift))
    for g in range(len(shift)):
        out[g] = shift[g] + distance * direction[g]
    return out


@kernel
def _descend(problem: Problem, shift: FloatArray) -> tuple[FloatArray, float]:
    """The local minimum below `shift` and its objective, which is infinite if none was reached."""
    total, gradient, curvature = _objective(problem, shift)
    for _ in range(300):
        step, length = _newton(curvature[0], gradient)
        if length < 1e-6:
            return _moved(shift, 1.0, step), total
        distance, accepted = 1.0, False
        while length >= 0 and distance > 0.05 and not accepted:
            trial = _objective(problem, _moved(shift, distance, step))
            accepted = trial[0] <= total + 1e-13 * (1 + total)
            distance /= 1 if accepted else 4
        if not accepted:
            step, length = _newton(curvature[1], gradient)
            if not length > 1e-12:
                break
            distance, trial = 1.0, _objective(problem, _moved(shift, 1.0, step))
            while distance < 1e6:  # reweighting creeps, so stride on while that helps
                further = _objective(problem, _moved(shift, 2 * distance, step))
                if not further[0] < trial[0]:
                    break
                distance, trial = 2 * distance, further
        shift = _moved(shift, distance, step)
        total, gradient, curvature = trial
    return shift, np.inf


@kernel
def _gaps(problem: Problem, shift: FloatArray, move: FloatArray) -> tuple[FloatArray, bool]:
    """A row for each pair of cells that `move` parts: the distance that closes it, x, weight and table.

    Also whether the rows' costs add up to the objective itself, and not only to a guide to its minima.
    """
    y, x, w, _, pairwise = problem
    rows, n, exact = np.empty((len(w) * (len(shift) ** 2 // 4), 4)), 0, True
    for i in range(len(w)):
        cells = 0
        for g in range(len(shift)):
            cells += not np.isnan(y[i, g])
        for g in range(len(shift) if w[i] > 0 else 0):
            for h in range(len(shift)):
                if move[g] > move[h] and not np.isnan(y[i, g] + y[i, h]):
                    rows[n, 0] = (y[i, h] - y[i, g]) / x[i] + shift[h] - shift[g]
                    rows[n, 1], rows[n, 3] = x[i], 0 if pairwise else 1
                    rows[n, 2] = w[i] if pairwise else w[i] / (cells - 1)
                    exact &= pairwise or cells == 2
                    n += 1
    return rows[:n], exact


@kernel
def _scan(rows: FloatArray, shape: Shape, tables: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The local minima of the rows' summed cost along the line, and their heights."""
    steepest, flattest, first, last = 1e-9, 1e9, np.inf, -np.inf
    for r in range(len(rows)):
        steepest, flattest = max(steepest, rows[r, 1]), min(flattest, rows[r, 1])
        first, last = min(first, rows[r, 0]), max(last, rows[r, 0])
    spacing = _LATTICE / steepest
    reach = min(_REACH / flattest, 200 * spacing)
    points, n = np.empty(len(rows) * (int(3 * reach / spacing) + 2)), 0
    point = first - reach
    while point <= last + reach and n < len(points):
        nearest = np.inf  # of the rows that are not yet out of reach
        for r in range(len(rows)):
            if rows[r, 0] + reach >= point:
                nearest = min(nearest, rows[r, 0])
        point = max(point, nearest - reach)
        while point <= nearest + 2 * reach and n < len(points):
            points[n], n, point = point, n + 1, point + spacing
    cost = np.zeros(n)
    for r in range(len(rows)):
        zero, scale, weight, table = rows[r, 0], rows[r, 1] / _TABLE_STEP, rows[r, 2], int(rows[r, 3])
        for k in range(n):
            at = abs(points[k] - zero) * scale
            if at < _TABLE_SIZE - 1:
                cell = np.uint64(at)
                low = tables[table, cell]
                cost[k] += weight * (low + (at - cell) * (tables[table, cell + np.uint64(1)] - low))
            else:
                cost[k] += weight * evaluate(shape, at * _TABLE_STEP)[0]
    places, heights, found = np.empty(n), np.empty(n), 0
    for k in range(1, n - 1):
        if cost[k] < cost[k - 1] and cost[k] <= cost[k + 1]:
            slope = (cost[k + 1] - cost[k - 1]) / 2
            offset = -slope / (cost[k + 1] + cost[k - 1] - 2 * cost[k])
            places[found], heights[found] = points[k] + offset * spacing, cost[k] + slope * offset / 2
            found += 1
    return places[:found], heights[:found]


@kernel
def _search_all(
    y: FloatArray,
    x: FloatArray,
    w: FloatArray,
    shape: Shape,
    pairwise: bool,
    starts: FloatArray,
    moves: FloatArray,
    tables: FloatArray,
    n_tries: int,
) -> tuple[FloatArray, FloatArray]:
    """For each fit: descend, then try the lowest minima along each move until a round brings nothing."""
    shifts, lowest = np.empty((len(w), y.shape[2])), np.empty(len(w))
    for fit in range(len(w)):
        problem = (y[fit % len(y)], x[fit % len(x)], w[fit], shape, pairwise)
        shift, lowest[fit] = _descend(problem, starts[fit % len(starts)])
        idle = turn = 0
        while idle < len(moves):
            move, origin = moves[turn % len(moves)], shift
            idle, turn = idle + 1, turn + 1
            rows, exact = _gaps(problem, origin, move)
            places, heights = _scan(rows, shape, tables)
            settled, limit = lowest[fit] < np.inf, np.inf
            for _ in range(len(places) if exact else min(n_tries, len(places))):
                k = 0
                for j in range(len(places)):
                    if heights[j] < heights[k] - 1e-9:  # the first of a tie, whatever the rounding
                        k = j
                if heights[k] > limit:
                    break
                if exact:
                    limit = min(limit, heights[k] + _SCAN_ERROR)
                heights[k] = np.inf
                if not settled or abs(places[k]) > _LATTICE:
                    trial, value = _descend(problem, _moved(origin, places[k], move))
                    if value < lowest[fit] - 1e-9:
                        shift, lowest[fit], idle = trial, value, 1
        for g in range(len(shift)):
            shifts[fit, g] = shift[g]
    return shifts, lowest
