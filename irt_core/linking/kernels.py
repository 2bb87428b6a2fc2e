"""The numba code of the robust losses, and of the search for their minima in `methods/shifts.py`.

They share a file because the search has the losses compiled in. It works in units of √ε, in which the basin
of every local minimum is about 1 wide.
"""

import math

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core._base.compiled import kernel, subroutine

SQUARE, POWER, LOG, RATIO, GAUSSIAN = range(5)
LossShape = tuple[int, float]  # one of the five above, and the power
ShiftProblem = tuple[FloatArray, FloatArray, FloatArray, LossShape, bool]  # y, x, w, loss, whether pairwise

TABLE_STEP, TABLE_SIZE = 1 / 32, 8192  # of the tabulated losses that the scan interpolates
SCAN_SPACING = 0.3
_SCAN_ERROR = 0.03  # a bound on the error of a scanned objective, for weights near 1
_SCAN_RADIUS = 4.0  # a minimum needs a residual in the convex middle of the loss, so it is this near to one


@subroutine
def _loss(shape: LossShape, u: float) -> tuple[float, float, float]:
    """ρ(u), ρ′(u) / u and ρ″(u) of a robust loss with ε = 1. Each is scaled to u² / 2 near 0."""
    kind, power = shape
    square = u * u
    if kind == GAUSSIAN:
        bell = math.exp(-square)
        return (square if square < 1e-8 else 1 - bell) / 2, bell, bell * (1 - 2 * square)
    inverse = 1 / (1 + square)
    if kind == RATIO:
        return square * inverse / 2, inverse**2, inverse**3 * (1 - 3 * square)
    if kind == LOG:
        return math.log1p(square) / 2, inverse, inverse**2 * (1 - square)
    if power == 1:
        raised = math.sqrt(1 + square)
    elif power == 0.5:
        raised = math.sqrt(math.sqrt(1 + square))
    else:
        raised = (1 + square) ** (power / 2)
    return (raised - 1) / power, raised * inverse, raised * inverse**2 * (1 + (power - 1) * square)


@kernel
def evaluate_losses(shape: LossShape, width: float, x: FloatArray) -> FloatArray:
    """(3, len(x)): ρ(x), ρ′(x) / x and ρ″(x) for ε = width²."""
    out = np.empty((3, len(x)))
    for k in range(len(x)):
        value, out[1, k], out[2, k] = _loss(shape, x[k] * (1 / width))
        out[0, k] = value * width**2
    return out


@subroutine
def _summed_loss(z: FloatArray, n: int, centre: float, shape: LossShape) -> tuple[float, float, float, float]:
    """The sums of ρ, ρ′, ρ′(r) / r and ρ″ over the residuals r = z[:n] − centre."""
    total = psi = weight = curvature = 0.0
    for k in range(n):
        value, irls_weight, second = _loss(shape, z[k] - centre)
        total += value
        psi += irls_weight * (z[k] - centre)
        weight += irls_weight
        curvature += second
    return total, psi, weight, curvature


@subroutine
def _local_effect(z: FloatArray, n: int, centre: float, shape: LossShape) -> tuple[float, float]:
    """The nearest local minimum and its loss, by Newton steps or, where they fail, by IRLS steps."""
    total, psi, weight, curvature = _summed_loss(z, n, centre, shape)
    for _ in range(200):
        if weight <= 0:
            break
        step = psi / (curvature if curvature > 0 else weight)
        if abs(step) < 1e-6:
            return centre + step, total
        trial = _summed_loss(z, n, centre + step, shape)
        while trial[0] > total + 1e-14 * (1 + total) and abs(step) > abs(psi / weight):
            step = step / 4 if abs(step) > 4 * abs(psi / weight) else psi / weight
            trial = _summed_loss(z, n, centre + step, shape)
        centre += step
        total, psi, weight, curvature = trial
    return centre, total


@subroutine
def _item_effect(z: FloatArray, n: int, shape: LossShape) -> float:
    """The α that minimises Σ ρ(z[:n] − α). Its local minima lie near the values and their mean."""
    mean = 0.0
    for k in range(n):
        mean += z[k] / n
    if n == 2 and (shape[1] >= 1 or abs(z[0] - mean) < 0.5):
        return mean
    if n == 2:
        return _local_effect(z, n, z[0], shape)[0]  # the other basin is its mirror image
    best, lowest = _local_effect(z, n, mean, shape)
    for k in range(n if shape[1] < 1 else 0):
        # A start gains less than n / 4 by settling, unless it slides into the basin of another cell.
        if abs(z[k] - best) > 0.3 and _summed_loss(z, n, z[k], shape)[0] < lowest + n / 4:
            centre, total = _local_effect(z, n, z[k], shape)
            if total < lowest - 1e-11:
                best, lowest = centre, total
    return best


@kernel
def item_effects(rows: FloatArray, shape: LossShape) -> FloatArray:
    """The item effect of each row, in which NaN is absent."""
    out, z = np.empty(len(rows)), np.empty(rows.shape[1])
    for i in range(len(rows)):
        n = np.int64(0)  # numba would compile the callees for the literal 0 as well
        for g in range(rows.shape[1]):
            if not np.isnan(rows[i, g]):
                z[n] = rows[i, g]
                n += 1
        out[i] = _item_effect(z, n, shape)
    return out


@subroutine
def _objective(problem: ShiftProblem, shift: FloatArray) -> tuple[float, FloatArray, FloatArray]:
    """The objective, its gradient, and the lower triangles of its Hessian and of the IRLS Hessian."""
    y, x, w, shape, pairwise = problem
    size = len(shift)
    total, gradient, curvature = 0.0, np.zeros(size), np.zeros((2, size, size))
    work, cycle = np.empty((3, size)), np.empty(size, np.int64)
    z = work[2]
    for i in range(len(w)):
        n = np.int64(0)
        for g in range(size if w[i] > 0 else 0):
            if not np.isnan(y[i, g]):
                z[n], cycle[n] = y[i, g] + x[i] * shift[g], g
                n += 1
        second_sum = weight_sum = 1e-300
        if n and not pairwise:
            centre = _item_effect(z, n, shape)
            for k in range(n):
                value, work[1, k], work[0, k] = _loss(shape, z[k] - centre)
                total += w[i] * value
                gradient[cycle[k]] += w[i] * x[i] * work[1, k] * (z[k] - centre)
                second_sum += work[0, k]
                weight_sum += work[1, k]
        for k in range(n):
            for j in range(k):
                if pairwise:
                    value, irls_weight, second = _loss(shape, z[k] - z[j])
                    total += w[i] * value
                    gradient[cycle[k]] += w[i] * x[i] * irls_weight * (z[k] - z[j])
                    gradient[cycle[j]] -= w[i] * x[i] * irls_weight * (z[k] - z[j])
                else:
                    second = work[0, k] * work[0, j] / second_sum
                    irls_weight = work[1, k] * work[1, j] / weight_sum
                curvature[0, cycle[k], cycle[j]] -= w[i] * x[i] ** 2 * second
                curvature[1, cycle[k], cycle[j]] -= w[i] * x[i] ** 2 * irls_weight
    for kind in range(2):
        for g in range(size):
            for h in range(g):
                curvature[kind, g, g] -= curvature[kind, g, h]
                curvature[kind, h, h] -= curvature[kind, g, h]
    return total, gradient, curvature


@subroutine
def _newton_step(lower: FloatArray, gradient: FloatArray) -> tuple[FloatArray, float]:
    """The Newton step with the first cycle held, and its length: NaN unless the matrix is definite.

    Cholesky's method, in place. For so small a matrix LAPACK is slower, and numba's binding of it raises.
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


@subroutine
def _moved(shift: FloatArray, distance: float, direction: FloatArray) -> FloatArray:
    out = np.empty(len(shift))
    for g in range(len(shift)):
        out[g] = shift[g] + distance * direction[g]
    return out


@subroutine
def _descend(problem: ShiftProblem, shift: FloatArray) -> tuple[FloatArray, float]:
    """Descend from `shift` to a local minimum. The objective is infinite if none was reached."""
    total, gradient, curvature = _objective(problem, shift)
    for _ in range(300):
        step, length = _newton_step(curvature[0], gradient)
        if length < 1e-6:
            return _moved(shift, 1.0, step), total
        distance, accepted = 1.0, False
        while length >= 0 and distance > 0.05 and not accepted:
            trial = _objective(problem, _moved(shift, distance, step))
            accepted = trial[0] <= total + 1e-13 * (1 + total)
            distance /= 1 if accepted else 4
        if not accepted:
            step, length = _newton_step(curvature[1], gradient)
            if not length > 1e-12:
                break
            distance, trial = 1.0, _objective(problem, _moved(shift, 1.0, step))
            while distance < 1e6:  # IRLS steps are short: double them while the loss falls
                further = _objective(problem, _moved(shift, 2 * distance, step))
                if not further[0] < trial[0]:
                    break
                distance, trial = 2 * distance, further
        shift = _moved(shift, distance, step)
        total, gradient, curvature = trial
    return shift, np.inf


@subroutine
def _differences(problem: ShiftProblem, shift: FloatArray, direction: FloatArray) -> tuple[FloatArray, bool]:
    """The pairs of cells whose difference changes along `direction`.

    A row holds the distance at which the difference is 0, x, a weight, and which loss table applies. Also
    returns whether the rows' losses add up to the objective exactly, and are not just an approximation.
    """
    y, x, w, _, pairwise = problem
    rows, n, exact = np.empty((len(w) * (len(shift) ** 2 // 4), 4)), 0, True
    for i in range(len(w)):
        cells = 0
        for g in range(len(shift)):
            cells += not np.isnan(y[i, g])
        for g in range(len(shift) if w[i] > 0 else 0):
            for h in range(len(shift)):
                if direction[g] > direction[h] and not np.isnan(y[i, g] + y[i, h]):
                    rows[n, 0] = (y[i, h] - y[i, g]) / x[i] + shift[h] - shift[g]
                    rows[n, 1], rows[n, 3] = x[i], 0 if pairwise else 1
                    rows[n, 2] = w[i] if pairwise else w[i] / (cells - 1)
                    exact &= pairwise or cells == 2
                    n += 1
    return rows[:n], exact


@subroutine
def _scan(rows: FloatArray, shape: LossShape, tables: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The local minima of the rows' summed loss along the line, and its values there."""
    steepest, flattest, first, last = 1e-9, 1e9, np.inf, -np.inf
    for r in range(len(rows)):
        steepest, flattest = max(steepest, rows[r, 1]), min(flattest, rows[r, 1])
        first, last = min(first, rows[r, 0]), max(last, rows[r, 0])
    spacing = SCAN_SPACING / steepest
    radius = min(_SCAN_RADIUS / flattest, 200 * spacing)
    points, n = np.empty(len(rows) * (int(3 * radius / spacing) + 2)), 0
    point = first - radius
    while point <= last + radius and n < len(points):
        nearest = np.inf  # of the rows that are not yet left behind
        for r in range(len(rows)):
            if rows[r, 0] + radius >= point:
                nearest = min(nearest, rows[r, 0])
        point = max(point, nearest - radius)
        while point <= nearest + 2 * radius and n < len(points):
            points[n], n, point = point, n + 1, point + spacing
    cost = np.zeros(n)
    for r in range(len(rows)):
        zero, scale, weight, table = rows[r, 0], rows[r, 1] / TABLE_STEP, rows[r, 2], int(rows[r, 3])
        for k in range(n):
            at = abs(points[k] - zero) * scale
            if at < TABLE_SIZE - 1:
                cell = np.uint64(at)
                low = tables[table, cell]
                cost[k] += weight * (low + (at - cell) * (tables[table, cell + np.uint64(1)] - low))
            else:
                cost[k] += weight * _loss(shape, at * TABLE_STEP)[0]
    minima, objectives, n_minima = np.empty(n), np.empty(n), 0
    for k in range(1, n - 1):
        if cost[k] < cost[k - 1] and cost[k] <= cost[k + 1]:
            slope = (cost[k + 1] - cost[k - 1]) / 2
            offset = -slope / (cost[k + 1] + cost[k - 1] - 2 * cost[k])
            minima[n_minima], objectives[n_minima] = (
                points[k] + offset * spacing,
                cost[k] + slope * offset / 2,
            )
            n_minima += 1
    return minima[:n_minima], objectives[:n_minima]


@kernel
def descend_shifts(
    y: FloatArray, x: FloatArray, w: FloatArray, shape: LossShape, pairwise: bool, shifts: FloatArray
) -> FloatArray:
    """Move each fit's `shifts` to the nearest minimum, and return its objective."""
    lowest = np.empty(len(w))
    for fit in range(len(w)):
        shift, lowest[fit] = _descend(
            (y[fit % len(y)], x[fit % len(x)], w[fit], shape, pairwise), shifts[fit]
        )
        for g in range(len(shift)):
            shifts[fit, g] = shift[g]
    return lowest


@kernel
def search_shifts(
    y: FloatArray,
    x: FloatArray,
    w: FloatArray,
    shape: LossShape,
    pairwise: bool,
    shifts: FloatArray,
    lowest: FloatArray,
    directions: FloatArray,
    tables: FloatArray,
    n_tries: int,
) -> None:
    """Improve on `descend_shifts`: try the lowest minima along each direction until none is lower."""
    for fit in range(len(w)):
        problem = (y[fit % len(y)], x[fit % len(x)], w[fit], shape, pairwise)
        shift, n_unimproved, turn = shifts[fit], 0, 0
        while n_unimproved < len(directions):
            direction, origin = directions[turn % len(directions)], shift
            n_unimproved, turn = n_unimproved + 1, turn + 1
            rows, exact = _differences(problem, origin, direction)
            minima, objectives = _scan(rows, shape, tables)
            converged, limit = lowest[fit] < np.inf, np.inf
            for _ in range(len(minima) if exact else min(n_tries, len(minima))):
                k = 0
                for j in range(len(minima)):
                    if objectives[j] < objectives[k] - 1e-9:  # the first of a tie, whatever the rounding
                        k = j
                if objectives[k] > limit:
                    break
                if exact:
                    limit = min(limit, objectives[k] + _SCAN_ERROR)
                objectives[k] = np.inf
                if not converged or abs(minima[k]) > SCAN_SPACING:
                    trial, value = _descend(problem, _moved(origin, minima[k], direction))
                    if value < lowest[fit] - 1e-9:
                        shift, lowest[fit], n_unimproved = trial, value, 1
        for g in range(len(shift)):
            shifts[fit, g] = shift[g]
