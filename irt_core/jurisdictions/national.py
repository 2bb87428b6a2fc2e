"""One jurisdiction's mean and SD in one cycle, with the international item parameters held."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, Frozen
from irt_core.calibration.prepare import PreparedCycle, prepare
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import MISSING, Responses, Sample
from irt_core.engine.parameterization import (
    copy_items,
    from_parameters,
    intercepts,
    starting_values,
    to_parameters,
)
from irt_core.jurisdictions.international import UniqueParameters, decided_sets
from irt_core.jurisdictions.multigroup import (
    MultigroupFit,
    ProfiledDerivatives,
    answered,
    fit_groups,
    language_groups,
)
from irt_core.jurisdictions.samples import JurisdictionSample, mixture
from irt_core.jurisdictions.unique import cell_fit, with_unique_parameters
from irt_core.options.fit import FitOptions


@dataclass(frozen=True, eq=False)
class NationalFit(Frozen):
    """On the scale of the international parameters, with their own errors left out."""

    parameters: ItemParameters  # one row for each language, with the unique parameters in place
    moments: FloatArray  # (2,): mean and SD
    n_persons: int
    total_weight: float
    # (rows of the design's `spread`, 3): the sampling deviations of the mean, the SD and the relative weight.
    deviations: FloatArray
    sampling_df: int
    sampling_method: str
    units: tuple[str, ...]  # the testlets or items that tie it to the international scale
    unit_shifts: (
        FloatArray  # (n_units, 2): how the mean and SD move without each, times the jackknife's factor
    )
    unit_noise: FloatArray  # (n_units, 2, 2): the sampling covariance of those shifts
    unit_information: FloatArray  # (n_units,): about each one's difficulty, for a total weight of 1
    items: pl.DataFrame  # language, item, n_persons, unique_set, a, b, c, rmsd, md


def fit_jurisdiction(
    name: str,
    member: JurisdictionSample,
    international: ItemParameters,
    options: FitOptions,
    models: Mapping[str, str],
    units: Mapping[str, str],
    *,
    unique: Sequence[UniqueParameters] = (),
    rule: str = "none",
    decided: Collection[str] = (),
) -> NationalFit:
    """`unique` has the parameters that are known to be the jurisdiction's own.

    For one that was kept out of the calibration, `rule` searches for them, and `decided` names such items. An
    item without international parameters is estimated here.
    """
    like, start, is_international = _template(name, member, international, options, models)
    groups, layout = language_groups({name: member}, like), like.data.layout
    start, sets = (
        np.tile(start, (len(groups), 1)),
        np.tile(~is_international & (layout.steps > 0), (len(groups), 1)).astype(np.int64),
    )
    held = sets == 0
    for cell in (cell for cell in unique if cell.item in like.data.items):
        g, i = member.languages.index(cell.language), like.data.items.index(cell.item)
        sets[g, i], held[g, i] = cell.number, cell.values is not None
        if cell.values is not None:
            start[g, layout.first[i] : layout.first[i + 1]] = from_parameters(cell.values[None])[1][:-2]
    fit = fit_groups(groups, sets, start, held)
    if decided:
        fit = fit.refitted(decided_sets(fit, [(name, item) for item in decided]))
    fit = with_unique_parameters(fit, rule)
    items = _item_table(fit)
    if member.sample.scoring is not None:
        fit = fit_groups(
            language_groups({name: member}, like, for_scoring=True), fit.sets, fit.params, np.ones_like(held)
        )
    return _summary(fit, member, international.groups[0], units, items)


def in_one_language(
    member: JurisdictionSample, fit: NationalFit, cycle: str
) -> tuple[Sample, ItemParameters]:
    """The parameters of its largest language, and its sample less the responses that have others."""
    if member.language_of is None:
        return member.sample, fit.parameters
    stacked, items = fit.parameters.stacked, fit.parameters.items
    main = fit.parameters.groups.index(str(member.languages[np.bincount(member.language_of).argmax()]))
    differs = ~np.isclose(stacked, stacked[main], equal_nan=True).all(axis=2)
    rows = np.array([fit.parameters.groups.index(str(language)) for language in member.languages])

    def kept(responses: Responses) -> Responses:
        cells = np.array([np.isin(responses.items, np.array(items)[own]) for own in differs[rows]])
        return replace(
            responses, scores=np.where(cells[member.language_of], np.int8(MISSING), responses.scores)
        )

    sample = member.sample
    return (
        replace(sample, responses=kept(sample.responses), scoring=sample.scoring and kept(sample.scoring)),
        ItemParameters.from_stacked([cycle], items, stacked[main][None]),
    )


def _template(
    name: str,
    member: JurisdictionSample,
    international: ItemParameters,
    options: FitOptions,
    models: Mapping[str, str],
) -> tuple[PreparedCycle, FloatArray, np.ndarray]:
    """Its items under the international models, their `params`, and which are international."""
    like = prepare(international.groups[0], member.sample, options, models)
    place, stacked = {item: i for i, item in enumerate(international.items)}, international.stacked[0]
    padded = np.vstack([stacked, np.full(stacked.shape[1], np.nan)])
    known, values = from_parameters(padded[[place.get(item, -1) for item in like.data.items]])
    is_international = known.steps > 0
    data = like.data.with_layout(
        np.where(is_international, known.steps, like.data.layout.steps),
        np.where(is_international, known.guessing, like.guessing),
    )
    start = starting_values(data.layout, data.counts)
    copy_items(known, values, data.layout, start)
    return replace(like, data=data, guessing=data.layout.guessing), start, is_international


def _item_table(fit: MultigroupFit) -> pl.DataFrame:
    cells = cell_fit(fit)
    g, i = np.nonzero(~np.isnan(cells.n_persons))
    values = np.array([to_parameters(fit.layout, params) for params in fit.params])[g, i]
    return pl.DataFrame(
        {
            "language": pl.Series([fit.groups[row].language for row in g], dtype=pl.String),
            "item": pl.Series([fit.items[column] for column in i], dtype=pl.String),
            "n_persons": cells.n_persons[g, i].astype(np.int64),
            "unique_set": pl.Series(fit.sets[g, i]).replace(0, None),
            **dict(zip("abc", values.T, strict=False)),
            "rmsd": cells.rmsd[g, i],
            "md": cells.md[g, i],
        }
    )


def _summary(
    fit: MultigroupFit, member: JurisdictionSample, cycle: str, units: Mapping[str, str], items: pl.DataFrame
) -> NationalFit:
    linking = np.array([answered(fit.data(g)) for g in range(len(fit.groups))]) & (fit.sets == 0)
    unit_of = np.array([units.get(item, item) for item in fit.items])
    names = np.unique(unit_of[linking.any(axis=0)])
    moments, jacobians = mixture(fit.shares, fit.moments)
    deviations, shifts, information = [], [], np.zeros(len(names))
    for g, derivatives in enumerate(fit.derivatives()):
        to_mixture = jacobians[g, :2] * [[1], [fit.moments[g, 1]]]
        rows = (
            np.linalg.solve(derivatives.information[-2:, -2:], derivatives.deviations[:, -2:].T).T
            @ to_mixture
        )
        rows += np.outer(derivatives.weight_deviations, jacobians[g, 2])
        deviations.append(
            np.column_stack([rows, derivatives.weight_deviations * fit.shares[g] / fit.shares.sum()])
        )
        steps, of_units = _steps_without_units(
            derivatives, _unit_directions(fit, g, (unit_of == names[:, None]) & linking[g])
        )
        shifts.append(steps @ to_mixture)
        information += of_units / fit.shares.sum()
    shift_rows, design = np.sum(shifts, axis=0), member.sample.design
    stacked = np.array([to_parameters(fit.layout, params) for params in fit.params])
    labels = [cycle if len(stacked) == 1 else str(group.language) for group in fit.groups]
    return NationalFit(
        ItemParameters.from_stacked(labels, fit.items, stacked),
        moments,
        sum(int(np.count_nonzero(group.prepared.data.weights)) for group in fit.groups),
        float(design.weights[member.sample.responses.answered].sum()),
        np.sum(deviations, axis=0),
        design.degrees_of_freedom,
        design.method,
        tuple(names.tolist()),
        shift_rows[:, 0],
        shift_rows[:, 1:].transpose(0, 2, 1) @ shift_rows[:, 1:],
        information,
        items,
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
