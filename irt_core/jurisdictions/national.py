"""One jurisdiction's fit in one cycle: its part of the calibration, or with the international items held."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, Frozen
from irt_core._base.errors import IrtError
from irt_core.calibration.prepare import PreparedCycle, prepare
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import MISSING, Responses, Sample
from irt_core.engine.parameterization import copy_items, from_parameters, starting_values, to_parameters
from irt_core.jurisdictions.moments import NationalMoments, national_moments
from irt_core.jurisdictions.multigroup import (
    MultigroupFit,
    ProfiledDerivatives,
    answered,
    fit_groups,
    language_groups,
)
from irt_core.jurisdictions.national_link import OwnCalibration, own_calibration
from irt_core.jurisdictions.samples import JurisdictionSample
from irt_core.jurisdictions.unique import UniqueParameters, cell_fit, decided_sets, with_unique_parameters
from irt_core.options.fit import FitOptions
from irt_core.trend.linked import stack_parameters

BANKED = 0  # in `unique_set`: a bank gives the jurisdiction these parameters


@dataclass(frozen=True, eq=False)
class NationalFit(Frozen):
    """On the scale of the international parameters, with their own errors left out."""

    parameters: ItemParameters  # one row for each language, with the unique parameters in place
    moments: NationalMoments
    items: pl.DataFrame  # language, item, n_persons, unique_set, a, b, c; and rmsd and md, if asked for
    own: OwnCalibration | None  # None if its responses do not determine one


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
    banked: ItemParameters | None = None,
    with_item_fit: bool = False,
) -> NationalFit:
    """`unique` has the parameters that are known to be the jurisdiction's own, and `banked` a bank's for it.

    For one that was kept out of the calibration, `rule` searches for them, and `decided` names such items. An
    item without international parameters is estimated here.
    """
    fit = held_fit(name, member, international, options, models, unique, banked)
    searched = fit.refitted(decided_sets(fit, [(name, item) for item in decided])) if decided else fit
    if (searched := with_unique_parameters(searched, rule)) is not fit:
        fit = fit_groups(fit.groups, searched.sets, searched.params, searched.held)
    reported = as_scored(fit, {name: member})
    derivatives = [reported.derivatives(g) for g in range(len(fit.groups))]
    national = national_fit(name, fit, reported, derivatives, units, with_item_fit)
    from_bank = pl.when(pl.col("item").is_in(banked.items if banked else [])).then(BANKED)
    return replace(national, items=national.items.with_columns(pl.coalesce("unique_set", from_bank)))


def fit_subscale(
    name: str,
    member: JurisdictionSample,
    international: ItemParameters,
    options: FitOptions,
    models: Mapping[str, str],
    units: Mapping[str, str],
    whole: NationalFit,
    banked: ItemParameters | None = None,
) -> tuple[ItemParameters, NationalMoments]:
    """The same for responses to some items alone. Those that are unique in the `whole` domain stay so."""
    own = whole.items.filter(pl.col("unique_set") != BANKED)["language", "item", "unique_set"]
    unique = [UniqueParameters(*row) for row in own.rows()]
    fit = as_scored(held_fit(name, member, international, options, models, unique, banked), {name: member})
    derivatives = [fit.derivatives(g) for g in range(len(fit.groups))]
    return _parameters(fit, name), national_moments(fit, name, derivatives, units)


def held_fit(
    name: str,
    member: JurisdictionSample,
    international: ItemParameters,
    options: FitOptions,
    models: Mapping[str, str],
    unique: Sequence[UniqueParameters],
    banked: ItemParameters | None,
) -> MultigroupFit:
    """The fit of a jurisdiction's distributions, and of the items whose parameters are not given."""
    like, start, is_given = _template(member, international, banked, options, models)
    groups, layout = language_groups({name: member}, like), like.data.layout
    start = np.tile(start, (len(groups), 1))
    sets = np.tile(~is_given & (layout.steps > 0), (len(groups), 1)).astype(np.int64)
    held = sets == 0
    for cell in unique:
        if cell.item in like.data.items and not (banked and cell.item in banked.items):
            g, i = member.languages.index(cell.language), like.data.items.index(cell.item)
            sets[g, i], held[g, i] = cell.number, False
    return fit_groups(groups, sets, start, held)


def as_scored(fit: MultigroupFit, members: Mapping[str, JurisdictionSample]) -> MultigroupFit:
    """The groups' distributions under the rules for scoring, with all items held."""
    if not any(member.sample.scoring for member in members.values()):
        return fit
    first = fit.groups[0].prepared
    like = replace(first, data=replace(first.data, name=fit.groups[0].cycle))
    groups = language_groups(members, like, for_scoring=True)
    return fit_groups(groups, fit.sets, fit.params, np.ones_like(fit.held))


def national_fit(
    name: str,
    fit: MultigroupFit,
    reported: MultigroupFit,
    derivatives: Sequence[ProfiledDerivatives],
    units: Mapping[str, str],
    with_item_fit: bool,
) -> NationalFit:
    """One jurisdiction of a fit. `derivatives` are those of its groups in `reported`, from `as_scored`."""
    moments, groups = national_moments(reported, name, derivatives, units), fit.groups_of(name)
    own = own_calibration(fit, groups, moments.moments)
    return NationalFit(_parameters(reported, name), moments, _item_table(fit, groups, with_item_fit), own)


def in_one_language(
    member: JurisdictionSample, parameters: ItemParameters, cycle: str
) -> tuple[Sample, ItemParameters]:
    """The parameters of its largest language, and its sample less the responses that have others."""
    if member.language_of is None:
        return member.sample, parameters
    stacked, items = parameters.stacked, parameters.items
    main = parameters.groups.index(str(member.languages[np.bincount(member.language_of).argmax()]))
    differs = ~np.isclose(stacked, stacked[main], equal_nan=True).all(axis=2)
    rows = np.array([parameters.groups.index(str(language)) for language in member.languages])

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
    member: JurisdictionSample,
    international: ItemParameters,
    banked: ItemParameters | None,
    options: FitOptions,
    models: Mapping[str, str],
) -> tuple[PreparedCycle, FloatArray, np.ndarray]:
    """Its items under the given parameters' models, their `params`, and which are given."""
    like = prepare(international.groups[0], member.sample, options, models)
    given = stack_parameters([international, *([banked] if banked else [])])
    stacked = np.where(given.present[-1, :, None], given.stacked[-1], given.stacked[0])
    place = {item: i for i, item in enumerate(given.items)}
    padded = np.vstack([stacked, np.full(stacked.shape[1], np.nan)])
    known, values = from_parameters(padded[[place.get(item, -1) for item in like.data.items]])
    for item, steps, top in zip(like.data.items, known.steps, like.data.max_scores, strict=True):
        if banked and item in banked.items and steps != top:
            raise IrtError(f"Item {item} is scored 0 to {top}, but 0 to {steps} in the bank. Correct it.")
    is_given = known.steps > 0
    data = like.data.with_layout(
        np.where(is_given, known.steps, like.data.layout.steps),
        np.where(is_given, known.guessing, like.guessing),
    )
    start = starting_values(data.layout, data.counts)
    copy_items(known, values, data.layout, start)
    return replace(like, data=data, guessing=data.layout.guessing), start, is_given


def _parameters(fit: MultigroupFit, name: str) -> ItemParameters:
    """Those of the jurisdiction's items."""
    groups = fit.groups_of(name)
    stacked = np.array([to_parameters(fit.layout, fit.params[g]) for g in groups])
    labels = [fit.groups[g].cycle if len(groups) == 1 else str(fit.groups[g].language) for g in groups]
    given = np.flatnonzero(np.any([fit.groups[g].prepared.persons_by_item for g in groups], axis=0))
    return ItemParameters.from_stacked(labels, [fit.items[i] for i in given], stacked[:, given])


def _item_table(fit: MultigroupFit, groups: list[int], with_item_fit: bool) -> pl.DataFrame:
    k, i = np.nonzero([answered(fit.data(g)) for g in groups])
    g, values = np.array(groups)[k], np.array([to_parameters(fit.layout, fit.params[g]) for g in groups])
    columns = {
        "language": pl.Series([fit.groups[row].language for row in g], dtype=pl.String),
        "item": pl.Series([fit.items[column] for column in i], dtype=pl.String),
        "n_persons": np.array([fit.groups[g].prepared.persons_by_item for g in groups])[k, i],
        "unique_set": pl.Series([n or None for n in fit.sets[g, i].tolist()], dtype=pl.Int64),
        **dict(zip("abc", values[k, i].T, strict=False)),
    }
    if with_item_fit:
        cells = cell_fit(fit, groups)
        columns |= {"rmsd": cells.rmsd[g, i], "md": cells.md[g, i]}
    return pl.DataFrame(columns)
