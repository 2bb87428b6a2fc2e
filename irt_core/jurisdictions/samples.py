"""A cycle's sample, split into independent jurisdictions and pooled again under senate weights."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from scipy import sparse

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.names import natural
from irt_core._base.threads import unlocked_property
from irt_core.data.sample import MISSING, Responses, Sample
from irt_core.sampling import MOST_UNITS, SamplingDesign

# A language with fewer persons joins its jurisdiction's main one, as in PISA.
FEWEST_SPEAKERS = 250
PILOT_PERSONS = 40_000
FEWEST_IN_PILOT = 30  # persons with each score of each item
Cell = tuple[str, str | None, str]  # jurisdiction, language and item


@dataclass(frozen=True, eq=False)
class JurisdictionSample(Frozen):
    sample: Sample
    languages: tuple[str | None, ...] = (None,)  # each has an ability distribution of its own
    language_of: IntArray | None = None  # (n_persons,): a place in `languages`, if there are several

    def speakers(self, language: str | None) -> BoolArray:
        if self.language_of is None:
            return np.ones(len(self.sample.design.weights), bool)
        return np.asarray(self.language_of == self.languages.index(language))

    def of_items(self, items: Collection[str]) -> "JurisdictionSample":
        sample = self.sample
        columns = np.flatnonzero(np.isin(sample.responses.items, list(items)))
        scoring = sample.scoring and sample.scoring.take(items=columns)
        return replace(
            self, sample=replace(sample, responses=sample.responses.take(items=columns), scoring=scoring)
        )


@dataclass(frozen=True, eq=False)
class PooledDesign(SamplingDesign):
    """Independent samples side by side. Their replicates are linearised: refits would grow with J²."""

    designs: tuple[SamplingDesign, ...] = field(kw_only=True)
    factors: tuple[float, ...] = field(kw_only=True)  # of each one's weights

    @property
    def degrees_of_freedom(self) -> int:
        return sum(design.degrees_of_freedom for design in self.designs)

    @property
    def is_pooled(self) -> bool:
        return False

    def spread(self) -> sparse.csr_array:
        return self._spread

    @unlocked_property
    def _spread(self) -> sparse.csr_array:
        spreads = [sparse.coo_array(design.spread()) for design in self.designs]
        places, n_rows = pooled_rows([spread.shape[0] for spread in spreads])
        blocks = [
            sparse.csc_array(
                (spread.data * factor, (rows[spread.row], spread.col)), (n_rows, spread.shape[1])
            )
            for spread, factor, rows in zip(spreads, self.factors, places, strict=True)
        ]
        return sparse.csr_array(sparse.hstack(blocks))


def rows_by_label(labels: pl.Series, what: str) -> dict[str, IntArray]:
    """The rows of each label, in the labels' natural order."""
    if labels.has_nulls():
        raise IrtError(f"Every person needs a {what}, and row {labels.is_null().arg_max()} has none.")
    rows = labels.cast(pl.String).to_frame("label").with_row_index().group_by("label").agg("index")
    by_label = dict(zip(rows["label"], rows["index"], strict=True))
    return {label: by_label[label].to_numpy().astype(np.int64) for label in sorted(by_label, key=natural)}


def split(
    sample: Sample, jurisdictions: pl.Series, languages: pl.Series | None = None
) -> dict[str, JurisdictionSample]:
    """Each jurisdiction that has a response, with its own replicates or clusters."""
    if any(
        labels is not None and len(labels) != len(sample.design.weights)
        for labels in (jurisdictions, languages)
    ):
        raise IrtError("There must be one jurisdiction, and one language if any, for each person.")
    if sample.design.keys is not None:
        raise IrtError("Jurisdictions are independent samples, so the same persons cannot recur in them.")
    answered, parts = sample.responses.answered & (sample.design.weights > 0), {}
    for name, rows in rows_by_label(jurisdictions, "jurisdiction").items():
        if answered[rows].any():
            design = _design_of(name, sample.design, rows)
            part = Sample(sample.responses.take(rows), design, sample.scoring and sample.scoring.take(rows))
            parts[name] = with_languages(part, None if languages is None else languages[rows])
    return parts


def with_languages(sample: Sample, languages: pl.Series | None) -> JurisdictionSample:
    if languages is None:
        return JurisdictionSample(sample)
    rows = rows_by_label(languages, "language")
    counted = sample.responses.answered & (sample.design.weights > 0)
    sizes = {language: int(counted[speakers].sum()) for language, speakers in rows.items()}
    main = max(sizes, key=sizes.__getitem__)
    kept = [language for language in rows if language == main or sizes[language] >= FEWEST_SPEAKERS]
    language_of = np.full(len(languages), kept.index(main))
    for place, language in enumerate(kept):
        language_of[rows[language]] = place
    return JurisdictionSample(sample, tuple(kept), language_of if len(kept) > 1 else None)


def pooled_rows(n_rows: Sequence[int]) -> tuple[list[IntArray], int]:
    """Where each jurisdiction's rows of deviations lie among the pooled ones, and how many those are.

    Beyond MOST_UNITS rows they wrap around, which leaves each variance unbiased.
    """
    starts, total = np.cumsum([0, *n_rows]), min(sum(n_rows), max(MOST_UNITS, *n_rows))
    return [(start + np.arange(n)) % total for start, n in zip(starts, n_rows, strict=False)], total


def pooled(members: Mapping[str, JurisdictionSample], without: Collection[Cell] = ()) -> Sample:
    """One sample in which each jurisdiction has the same weight. The cells `without` are left blank."""
    samples = [member.sample for member in members.values()]
    items = tuple(dict.fromkeys(item for sample in samples for item in sample.responses.items))
    designs = tuple(sample.design for sample in samples)
    factors = tuple(1 / sample.design.weights[sample.responses.answered].sum() for sample in samples)
    design = PooledDesign(
        np.concatenate([each.weights * factor for each, factor in zip(designs, factors, strict=True)]),
        ", ".join(dict.fromkeys(each.method for each in designs)),
        designs=designs,
        factors=factors,
    )

    def stacked(parts: Sequence[Responses]) -> Responses:
        responses, start = _stacked(parts, items), 0
        scores = responses.scores.copy()
        for name, member in members.items():
            for _, language, item in (cell for cell in without if cell[0] == name and cell[2] in items):
                scores[start + np.flatnonzero(member.speakers(language)), items.index(item)] = MISSING
            start += len(member.sample.design.weights)
        return replace(responses, scores=scores)

    rescored = any(sample.scoring for sample in samples)
    return Sample(
        stacked([sample.responses for sample in samples]),
        design,
        stacked([sample.scoring or sample.responses for sample in samples]) if rescored else None,
        np.repeat(np.arange(len(samples)), [len(sample.design.weights) for sample in samples]),
    )


def pilot_sample(members: Mapping[str, JurisdictionSample]) -> Sample:
    """The pooled sample, thinned to about PILOT_PERSONS. It settles the items' models and starting values.

    Whoever has a score that the thinned sample would hardly hold is kept, so no category is lost.
    """
    sample = pooled(members)
    responses, weights, strata = sample.responses, sample.design.weights, np.asarray(sample.senate)
    if len(weights) <= PILOT_PERSONS:
        return sample
    rates = np.minimum(PILOT_PERSONS / len(members) / np.bincount(strata), 1)[strata]
    rates[weights == 0] = 0
    for score in range(responses.max_scores.max() + 1):
        has_score = responses.scores == score
        counts = has_score[weights > 0].view(np.uint8).sum(axis=0, dtype=np.uint32)
        rates[has_score[:, counts * rates[weights > 0].min() < FEWEST_IN_PILOT].any(axis=1)] = 1
    rows = np.flatnonzero(np.random.default_rng(0).random(len(rates)) < rates)
    design = SamplingDesign(weights[rows] / rates[rows], sample.design.method)
    return Sample(responses.take(rows), design, senate=strata[rows])


def with_items(responses: Responses, items: tuple[str, ...], max_scores: IntArray) -> Responses:
    """The responses to these items, in this order. An item that the sample lacks is blank."""
    if responses.items == items:
        return responses
    place = {item: i for i, item in enumerate(responses.items)}
    columns = np.array([place.get(item, -1) for item in items])
    taken, lacking = responses.take(items=columns), columns < 0
    return Responses(
        items,
        np.where(lacking, np.int8(MISSING), taken.scores),
        np.where(lacking, max_scores, taken.max_scores),
        None if taken.fractions is None else np.where(lacking, 0, taken.fractions),
        None if taken.omitted is None else taken.omitted & ~lacking,
    )


def mixture(shares: FloatArray, moments: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The mean and SD of a mixture of (n, 2) means and SDs, and their (n, 3, 2) derivatives.

    Those are in each component's mean, its SD, and the relative change of its weight.
    """
    shares, (means, sds) = shares / shares.sum(), moments.T
    centred = means - shares @ means
    sd = np.sqrt(shares @ (sds**2 + centred**2))
    of_mean = [np.ones(len(shares)), np.zeros(len(shares)), centred]
    of_sd = [centred / sd, sds / sd, (sds**2 + centred**2 - sd**2) / (2 * sd)]
    return np.array([shares @ means, sd]), np.array([of_mean, of_sd]).T * shares[:, None, None]


def _stacked(parts: Sequence[Responses], items: tuple[str, ...]) -> Responses:
    highest = {item: top for part in parts for item, top in zip(part.items, part.max_scores, strict=True)}
    max_scores = np.array([highest[item] for item in items])
    parts = [with_items(part, items, max_scores) for part in parts]
    scores, fractions = (
        np.vstack([part.scores for part in parts]),
        [p.fractions for p in parts if p.fractions is not None],
    )
    if not fractions:
        return Responses(items, scores, max_scores)
    omitted = [np.zeros(part.scores.shape, bool) if part.omitted is None else part.omitted for part in parts]
    return Responses(items, scores, max_scores, np.max(fractions, axis=0), np.vstack(omitted))


def _design_of(name: str, design: SamplingDesign, rows: IntArray) -> SamplingDesign:
    """Replicates that move none of these persons, such as another jurisdiction's zones, are dropped."""
    part = replace(design, weights=design.weights[rows])
    if design.changes is not None:
        changes, columns = design.changes_by_column
        used, places = np.unique(columns[rows], return_inverse=True)
        cut = changes[:, used] if isinstance(changes, np.ndarray) else sparse.csr_array(changes[:, used])
        moving = np.unique(cut.nonzero()[0]).astype(np.int64)
        strata = design.strata and design.strata * len(moving) // design.n_replicates
        part = replace(
            part, changes=cut[moving], strata=strata, columns=None if design.columns is None else places
        )
        n_units = strata or len(moving)
    elif design.clusters is not None:
        units, clusters = np.unique(design.clusters[rows], return_inverse=True)
        part, n_units = replace(part, clusters=clusters), len(units)
    else:
        n_units = len(rows)
    if n_units < 2:
        raise IrtError(
            f"{name} has only one cluster or replicate, which gives no sampling error. Check its design."
        )
    return part
