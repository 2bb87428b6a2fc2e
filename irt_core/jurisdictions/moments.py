"""One jurisdiction's mean and SD in one cycle, and how its sampling and each testlet move them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from irt_core._base.arrays import FloatArray, Frozen
from irt_core.engine.parameterization import intercepts
from irt_core.jurisdictions.multigroup import MultigroupFit, ProfiledDerivatives, answered
from irt_core.jurisdictions.samples import mixture


@dataclass(frozen=True, eq=False)
class NationalMoments(Frozen):
    """On the scale of the international parameters, with their own errors left out."""

    moments: FloatArray  # (2,): mean and SD
    n_persons: int
    total_weight: float
    # (rows of the design's `spread`, 3): the sampling deviations of the mean, the SD and the relative weight.
    deviations: FloatArray
    sampling_df: int
    sampling_method: str
    units: tuple[str, ...]  # the testlets or items that tie it to the international scale
    unit_shifts: FloatArray  # (n_units, 2): how the two move without each, times the jackknife's factor
    unit_noise: FloatArray  # (n_units, 2, 2): the sampling covariance of those shifts
    unit_information: FloatArray  # (n_units,): about each one's difficulty, for a total weight of 1
    n_cells: int  # of a language and an item
    n_unique: int  # those with parameters of their own


def national_moments(
    fit: MultigroupFit,
    jurisdiction: str,
    derivatives: Sequence[ProfiledDerivatives],
    units: Mapping[str, str],
) -> NationalMoments:
    """`derivatives` are those of the jurisdiction's groups, and `units` maps items to their testlets."""
    groups = fit.groups_of(jurisdiction)
    given, is_unique = np.array([answered(fit.data(g)) for g in groups]), fit.sets[groups] > 0
    linking, unit_of = given & ~is_unique, np.array([units.get(item, item) for item in fit.items])
    names, shares = np.unique(unit_of[linking.any(axis=0)]), np.array([fit.groups[g].share for g in groups])
    moments, jacobians = mixture(shares, fit.moments[groups])
    deviations, shifts, information = [], [], np.zeros(len(names))
    for k, (g, own) in enumerate(zip(groups, derivatives, strict=True)):
        to_mixture = jacobians[k, :2] * [[1], [fit.moments[g, 1]]]
        rows = np.linalg.solve(own.information[-2:, -2:], own.deviations[:, -2:].T).T @ to_mixture
        rows += np.outer(own.weight_deviations, jacobians[k, 2])
        deviations.append(np.column_stack([rows, own.weight_deviations * shares[k] / shares.sum()]))
        directions = _unit_directions(fit, g, (unit_of == names[:, None]) & linking[k])
        steps, of_units = _steps_without_units(own, directions)
        shifts.append(steps @ to_mixture)
        information += of_units / shares.sum()
    shift_rows, design = np.sum(shifts, axis=0), fit.groups[groups[0]].prepared.sample.design
    weights = design.weights[np.concatenate([fit.data(g).patterns.rows for g in groups])]
    return NationalMoments(
        moments,
        int(np.count_nonzero(weights)),
        float(weights.sum()),
        np.sum(deviations, axis=0),
        design.degrees_of_freedom,
        design.method,
        tuple(names.tolist()),
        shift_rows[:, 0],
        shift_rows[:, 1:].transpose(0, 2, 1) @ shift_rows[:, 1:],
        information,
        int(given.sum()),
        int((given & is_unique).sum()),
    )


def _unit_directions(fit: MultigroupFit, g: int, members: np.ndarray) -> FloatArray:
    """(n_units, n_params, 2): how `params` moves when a unit's θ is shifted, or stretched about its mean."""
    layout, params = fit.layout, fit.params[g]
    item, score, position = intercepts(layout)
    slopes = params[layout.first[item]]
    directions = np.zeros((len(members), len(params), 2))
    directions[:, position, 0] = -score * slopes * members[:, item]
    if not fit.groups[g].prepared.unit_slopes:
        directions[:, position, 1] = -params[-2] * directions[:, position, 0]
        directions[:, layout.first[item], 1] = slopes * members[:, item]
    return directions


def _steps_without_units(
    derivatives: ProfiledDerivatives, directions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """One Newton step of the jackknife. A unit that is free to shift and stretch says nothing of the scale.

    Return the (n_units, 1 + rows, 2) steps of the mean and log SD, first for the gradient and then for its
    sampling deviations, and each unit's information about its own shift.
    """
    n_units, n_params, _ = directions.shape
    basis = np.concatenate([np.broadcast_to(np.eye(n_params)[:, -2:], directions.shape), directions], axis=2)
    columns = basis.transpose(1, 0, 2).reshape(n_params, -1)
    information = basis.transpose(0, 2, 1) @ (derivatives.information @ columns).reshape(
        n_params, n_units, 4
    ).transpose(1, 0, 2)
    gradients = (
        (np.vstack([derivatives.gradient, derivatives.deviations]) @ columns)
        .reshape(-1, n_units, 4)
        .transpose(1, 0, 2)
    )
    inverse = np.linalg.inv(derivatives.information[-2:, -2:])
    steps = (
        gradients @ np.linalg.pinv(information, rtol=1e-10, hermitian=True)[:, :, :2]
        - gradients[..., :2] @ inverse
    )
    # A unit's leverage h is the mean's derivative in its shift. The jackknife's factor for it is 1 − h.
    leverage = np.clip(information[:, 2, :2] @ inverse[0], 0, 1)
    return steps * np.sqrt(1 - leverage)[:, None, None], np.maximum(information[:, 2, 2], 0)
