"""Characteristic curves on a transformed grid, and the loss of their differences with its derivatives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.compiled import kernel
from irt_core.linking.losses import Loss

_kernel = kernel(fastmath={"reassoc", "contract", "arcp"})

# The variables of a curve, in order: the grid's shift and log scale, then a, b, c and the thresholds.
N_TRANSFORM = 2
_LOG_SCALE, _A, _B, _C, _TAU = 1, 2, 3, 4, 5


@dataclass(frozen=True, eq=False)
class CurveFeatures:
    """Some items' features at the abilities exp(`log_scale`) θ + `shift`.

    The features are the rows of `basis` applied to the category probabilities: single categories for
    Haebara, the expected score for Stocking-Lord.
    """

    values: FloatArray  # (n_items, 3 + most steps)
    n_steps: IntArray  # (n_items,)
    basis: FloatArray  # (n_features, 1 + most steps)
    theta: FloatArray  # (n_nodes,)
    shift: float = 0.0
    log_scale: float = 0.0

    def transformed(self, shift: float, log_scale: float) -> "CurveFeatures":
        return CurveFeatures(self.values, self.n_steps, self.basis, self.theta, shift, log_scale)

    @cached_property
    def _evaluated(self) -> tuple[FloatArray, FloatArray]:
        points = np.exp(self.log_scale) * self.theta + self.shift
        return _probabilities(self.values, self.n_steps, self.basis, points)

    @property
    def features(self) -> FloatArray:
        """(n_items, n_features, n_nodes)."""
        return self._evaluated[1]

    def derivatives(self, n_variables: int, multipliers: FloatArray) -> tuple[FloatArray, FloatArray]:
        """By the first `n_variables`: the features' slopes, and the Hessian of Σ `multipliers` · features.

        The shapes are (n_items, n_variables, n_features · n_nodes) and (n_items, n_variables, n_variables).
        """
        scaled_theta = np.exp(self.log_scale) * self.theta
        slopes, hessian = _derivatives(
            self.values,
            self.n_steps,
            self.basis,
            scaled_theta,
            self.shift,
            self._evaluated[0],
            multipliers,
            n_variables,
        )
        return slopes.reshape(len(slopes), n_variables, self.features[0].size), hessian


def curve_losses(
    sides: tuple[CurveFeatures, CurveFeatures],
    n_variables: tuple[int, int],
    node_weights: FloatArray,
    loss: Loss,
    test_weights: FloatArray | None,
    irls: bool = False,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each item's share of the loss, of its gradient and of its Hessian, by both sides' variables in turn.

    With `test_weights` the items' differences are added before the loss acts (Stocking-Lord). An item's
    gradient is then its difference times the whole test's slope, and only the grid's rows have a meaning.
    """
    differences = sides[0].features - sides[1].features
    n_items = len(differences)
    residuals = differences if test_weights is None else (test_weights @ differences[:, 0])[None, None]
    if loss.quadratic:  # most of the time goes into passes over these arrays, and squares need fewer
        weight = curvature = node_weights
        multipliers = residuals * weight
        share = np.einsum("ifq,ifq->i", multipliers, residuals) / 2
    else:
        value, weight, curvature = loss(residuals, irls)
        weight, curvature = weight * node_weights, (curvature * node_weights)[:, None]
        multipliers, share = residuals * weight, value.sum(axis=1) @ node_weights
    if test_weights is not None:
        share = np.full(n_items, share[0] / max(test_weights.sum(), 1e-300))
    size = sum(n_variables)
    hessian, blocks = np.zeros((n_items, size, size)), []
    if not size:
        return share, np.zeros((n_items, 0)), hessian
    for side, sign, count, start in zip(sides, (1, -1), n_variables, (0, n_variables[0]), strict=True):
        if count:
            slopes, second = side.derivatives(count, multipliers)
            blocks.append(slopes if sign > 0 else -slopes)
            if not irls:
                hessian[:, start : start + count, start : start + count] = sign * second
    slopes = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
    rows = slopes if test_weights is None else np.tensordot(test_weights, slopes, 1)[None]
    gradient = np.vecdot(
        rows, (multipliers if test_weights is None else weight * differences).reshape(n_items, 1, -1)
    )
    weighted = rows.reshape(len(rows), size, -1, len(node_weights)) * curvature
    hessian += np.vecdot(weighted.reshape(len(rows), size, 1, -1), slopes[:, None])
    return share, gradient, hessian


@_kernel
def _probabilities(
    values: FloatArray, n_steps: IntArray, basis: FloatArray, points: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The category probabilities before guessing, and the features.

    The model is that of `data.item_response`, compiled because a link evaluates it thousands of times.
    """
    n_nodes = len(points)
    spacing, even = (points[-1] - points[0]) / (n_nodes - 1), True
    for q in range(n_nodes):
        even &= abs(points[0] + q * spacing - points[q]) < 1e-13
    p, features = (
        np.zeros((len(values), basis.shape[1], n_nodes)),
        np.zeros((len(values), len(basis), n_nodes)),
    )
    for i in range(len(values)):
        a, b, c, steps = values[i, 0], values[i, 1], values[i, 2], n_steps[i]
        if steps == 1:
            # On an evenly spaced grid, each node's odds are a fixed multiple of the last one's.
            logit = a * (b + values[i, 3] - points[0])
            geometric = even and abs(logit) + abs(a * spacing) * n_nodes < 500
            odds, ratio = np.exp(logit), np.exp(-a * spacing)
            for q in range(n_nodes):
                p[i, 0, q] = odds if geometric else np.exp(min(a * (b + values[i, 3] - points[q]), 500.0))
                odds *= ratio
            for q in range(n_nodes):
                p[i, 1, q] = 1 / (1 + p[i, 0, q])
                p[i, 0, q] = 1 - p[i, 1, q]
        for q in range(n_nodes if steps > 1 else 0):
            top = total = 0.0
            for k in range(1, steps + 1):
                p[i, k, q] = p[i, k - 1, q] + a * (points[q] - b - values[i, 2 + k])
                top = max(top, p[i, k, q])
            for k in range(steps + 1):
                p[i, k, q] = np.exp(p[i, k, q] - top)
                total += p[i, k, q]
            for k in range(steps + 1):
                p[i, k, q] /= total
        for f in range(len(basis)):
            for k in range(steps + 1):
                if basis[f, k]:
                    factor, floor = basis[f, k] * (1 - c), basis[f, k] * c * (k == 1)
                    for q in range(n_nodes):
                        features[i, f, q] += floor + factor * p[i, k, q]
    return p, features


@_kernel
def _derivatives(
    values: FloatArray,
    n_steps: IntArray,
    basis: FloatArray,
    scaled_theta: FloatArray,
    shift: float,
    p: FloatArray,
    multipliers: FloatArray,
    size: int,
) -> tuple[FloatArray, FloatArray]:
    """The features' first derivatives, and the Hessian of their sum under `multipliers` r.

    With logits z_k, u_k = dz_k − E dz and t_k = p_k (r_k − E r):
    dp_k = p_k u_k, and Σ r_k d²p_k = Σ t_k (u_k u_kᵀ + d²z_k).
    """
    n_nodes = len(scaled_theta)
    slopes, hessian = np.zeros((len(values), size, len(basis), n_nodes)), np.zeros((len(values), size, size))
    u, t = np.empty((size, basis.shape[1], n_nodes)), np.empty((basis.shape[1], n_nodes))
    mean, gradient = np.empty(n_nodes), np.empty(size)
    for i in range(len(values)):
        a, b, c, n_categories = values[i, 0], values[i, 1], values[i, 2], n_steps[i] + 1
        row = i % len(multipliers)
        for q in range(n_nodes):
            mean[q] = 0
        for k in range(n_categories):
            for q in range(n_nodes):
                t[k, q] = 0
            for f in range(len(basis)):
                factor = basis[f, k] * (1 - c)
                for q in range(n_nodes if factor else 0):
                    t[k, q] += factor * multipliers[row, f, q]
            for q in range(n_nodes):
                mean[q] += p[i, k, q] * t[k, q]
        for k in range(n_categories):
            for q in range(n_nodes):
                t[k, q] = p[i, k, q] * (t[k, q] - mean[q])

        for v in range(size):
            for q in range(n_nodes):
                mean[q] = 0
            threshold_sum = 0.0
            for k in range(n_categories):
                threshold_sum += values[i, 2 + k] if k else 0.0
                constant, coefficient = 0.0, 0.0  # dz_k = constant + coefficient · scaled_theta
                if v == 0:
                    constant = a * k
                elif v == _LOG_SCALE:
                    coefficient = a * k
                elif v == _A:
                    constant, coefficient = k * (shift - b) - threshold_sum, float(k)
                elif v == _B:
                    constant = -a * k
                elif v >= _TAU and k > v - _TAU:
                    constant = -a
                for q in range(n_nodes):
                    u[v, k, q] = constant + coefficient * scaled_theta[q]
                    mean[q] += p[i, k, q] * u[v, k, q]
            first = 0.0
            for k in range(n_categories):
                for q in range(n_nodes):
                    u[v, k, q] -= mean[q]
                    first += t[k, q] * u[v, k, q]
                for f in range(len(basis)):
                    factor = basis[f, k] * (1 - c)
                    if factor and v == _C and n_categories == 2:
                        for q in range(n_nodes):
                            slopes[i, v, f, q] += basis[f, k] * (k - p[i, k, q])
                    elif factor:
                        for q in range(n_nodes):
                            slopes[i, v, f, q] += factor * p[i, k, q] * u[v, k, q]
            gradient[v] = first
            for w in range(v + 1):
                second = 0.0
                for k in range(n_categories):
                    for q in range(n_nodes):
                        second += t[k, q] * u[v, k, q] * u[w, k, q]
                # The second derivatives of the logits, and those by c, are multiples of the first ones.
                if v == w == _LOG_SCALE:
                    second += gradient[v]
                elif v != w and (v == _C or w == _C):
                    second -= gradient[v + w - _C] / (1 - c)
                elif v != w and (v == _A or w == _A):
                    second += gradient[v + w - _A] / a
                hessian[i, v, w] = hessian[i, w, v] = second
    return slopes, hessian
