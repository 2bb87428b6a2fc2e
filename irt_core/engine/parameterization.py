"""Conversions between `params` (slopes and intercepts) and reported parameters (a, b, c, thresholds)."""

import numpy as np
from scipy.special import expit, logit

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.engine.kernels import ItemLayout


def make_layout(steps: IntArray, guessing: BoolArray) -> ItemLayout:
    """Lay out items with these highest scores. Only a binary item can have guessing."""
    guessing = guessing & (steps == 1)
    sizes = np.where(steps > 0, steps + 1 + guessing, 0)
    return ItemLayout(steps.astype(np.int64), guessing, np.concatenate([[0], np.cumsum(sizes)]))


def n_params(layout: ItemLayout) -> int:
    return int(layout.first[-1]) + 2


def intercepts(layout: ItemLayout) -> tuple[IntArray, IntArray, IntArray]:
    """Return the item, the score m and the position of every intercept ν_m."""
    item, step = np.nonzero(np.arange(layout.steps.max()) < layout.steps[:, None])
    return item, step + 1, layout.first[item] + step + 1


def to_parameters(layout: ItemLayout, params: FloatArray) -> FloatArray:
    """(n_items, 3 + most steps): a, b, c and thresholds, as in `ItemParameters.stacked`."""
    values = np.full((len(layout.steps), 3 + max(layout.steps.max(), 1)), np.nan)
    fitted = np.flatnonzero(layout.steps)
    first, steps = layout.first[fitted], layout.steps[fitted]
    values[fitted, 0] = params[first]
    values[:, 2] = 0.0
    values[layout.guessing, 2] = expit(params[layout.first[:-1][layout.guessing] + 2])
    item, score, position = intercepts(layout)
    with np.errstate(divide="ignore", invalid="ignore"):
        values[fitted, 1] = params[first + steps] / (steps * params[first])
        step = (params[position] - np.where(score > 1, params[position - 1], 0)) / values[item, 0]
        values[item, 2 + score] = step - values[item, 1]
    return values


def from_parameters(values: FloatArray, mean: float = 0.0, sd: float = 1.0) -> tuple[ItemLayout, FloatArray]:
    """The inverse of `to_parameters`. An item without a location is left out."""
    steps = np.where(np.isnan(values[:, 1]), 0, (~np.isnan(values[:, 3:])).sum(axis=1))
    layout = make_layout(steps, values[:, 2] > 0)
    params = np.empty(n_params(layout))
    params[layout.first[:-1][steps > 0]] = values[steps > 0, 0]
    params[layout.first[:-1][layout.guessing] + 2] = logit(values[layout.guessing, 2])
    item, score, position = intercepts(layout)
    params[position] = (values[:, :1] * np.cumsum(values[:, 1:2] + values[:, 3:], axis=1))[item, score - 1]
    params[-2:] = mean, np.log(sd)
    return layout, params


def parameter_jacobian(layout: ItemLayout, params: FloatArray) -> FloatArray:
    """(n_items, 3 + most steps, n_params): the derivatives of `to_parameters`."""
    values = to_parameters(layout, params)
    jacobian = np.zeros((*values.shape, len(params)))
    for i in np.flatnonzero(layout.steps):
        first, steps = layout.first[i], layout.steps[i]
        a, b, c = values[i, :3]
        item = jacobian[i, :, first : layout.first[i + 1]]
        item[0, 0] = 1
        item[1, 0], item[1, steps] = -b / a, 1 / (steps * a)
        if layout.guessing[i]:
            item[2, 2] = c * (1 - c)
        thresholds = item[3 : 3 + steps]
        thresholds[:, 0] = -values[i, 3 : 3 + steps] / a
        thresholds[:, 1 : steps + 1] = (np.eye(steps) - np.eye(steps, k=-1)) / a
        thresholds[:, steps] -= 1 / (steps * a)
    return jacobian


def rescaled(layout: ItemLayout, params: FloatArray, origin: float, unit: float) -> FloatArray:
    """The same model on the scale origin + unit·θ."""
    moved = params.copy()
    moved[layout.first[:-1][layout.steps > 0]] /= unit
    item, score, position = intercepts(layout)
    moved[position] += score * moved[layout.first[item]] * origin
    moved[-2:] = origin + unit * params[-2], params[-1] + np.log(unit)
    return moved


def starting_values(layout: ItemLayout, counts: FloatArray) -> FloatArray:
    """Unit slopes, and intercepts from the marginal log odds, inflated for the spread of ability."""
    params = np.zeros(n_params(layout))
    params[layout.first[:-1][layout.steps > 0]] = 1.0
    smoothed = counts + counts.sum(axis=1, keepdims=True) * 1e-3 + 1e-300
    guessed = 0.2 * smoothed[:, 0] * layout.guessing
    smoothed[:, 1] = np.maximum(smoothed[:, 1] - guessed, smoothed[:, 1] / 4)
    item, score, position = intercepts(layout)
    params[position] = 1.2 * np.log(smoothed[item, 0] / smoothed[item, score])
    params[layout.first[:-1][layout.guessing] + 2] = logit(0.2)
    return params


def copy_items(source: ItemLayout, values: FloatArray, target: ItemLayout, params: FloatArray) -> None:
    """Overwrite `params` for the items that both layouts hold alike, and the mean and SD."""
    sizes = np.diff(source.first)
    alike = (source.steps == target.steps) & (source.guessing == target.guessing)
    params[:-2][np.repeat(alike, np.diff(target.first))] = values[:-2][np.repeat(alike, sizes)]
    params[-2:] = values[-2:]
