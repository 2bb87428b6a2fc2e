"""One cycle's sample, made ready for any strategy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.data.sample import Responses, Sample
from irt_core.engine.cycle_data import CycleData, normal_grid
from irt_core.engine.parameterization import copy_items, make_layout, starting_values
from irt_core.engine.patterns import category_counts, find_patterns
from irt_core.options.conventions import Conventions
from irt_core.options.fit import FitOptions, family
from irt_core.options.reasons import Exclusion, Reason


@dataclass(frozen=True, eq=False)
class PreparedCycle:
    """A sample with its items' models, and starting values for a fit."""

    sample: Sample
    options: FitOptions
    families: tuple[str, ...]  # (n_items,): "1pl", "2pl", "3pl" or "auto", as the user stated them
    guessing: BoolArray  # (n_items,): the items that are fitted by the 3PL
    data: CycleData  # laid out for a fit of this cycle alone
    params: FloatArray  # the best values so far for that layout
    problems: Mapping[str, Reason]  # the items that cannot link

    @property
    def name(self) -> str:
        return self.data.name

    @property
    def unit_slopes(self) -> frozenset[str]:
        items = zip(self.data.items, self.families, self.data.layout.steps, strict=True)
        return frozenset(item for item, kind, steps in items if kind == "1pl" and steps)

    @property
    def in_logits(self) -> bool:
        """Whether unit slopes set the scale, so that the SD is estimated."""
        return self.options.free_sigma and bool(self.unit_slopes)

    @property
    def has_reporting_fit(self) -> bool:
        """Whether the reported population has other scores or weights than the calibration."""
        return self.sample.scoring is not None or self.sample.senate is not None

    @property
    def persons_by_item(self) -> IntArray:
        patterns = self.data.patterns
        sizes = np.repeat(np.diff(patterns.person_start), np.diff(patterns.item_start))
        return np.bincount(patterns.item_index, sizes, len(self.data.items)).astype(np.int64)

    def with_guessing(self, guessing: BoolArray) -> "PreparedCycle":
        """The cycle with other 3PL items. An item whose model stays keeps its starting values."""
        data = self.data.with_layout(self.data.layout.steps, guessing)
        params = starting_values(data.layout, data.counts)
        copy_items(self.data.layout, self.params, data.layout, params)
        return replace(self, guessing=guessing, data=data, params=params)


def fit_weights(
    sample: Sample, options: FitOptions, rows: IntArray, weights: FloatArray, senate: bool
) -> FloatArray:
    """The weights of the persons in `rows`, from the design's full or replicate `weights`."""
    weights = weights[rows]
    if senate and sample.senate is not None:
        strata = sample.senate[rows]
        totals = np.bincount(strata, sample.design.weights[rows])
        weights = weights / np.where(totals > 0, totals, 1)[strata]
    elif Conventions.named(options.conventions).weights_as_given:
        return weights
    if not weights.any():
        raise IrtError("All persons with a response have the weight 0. Check the weights and replicates.")
    return np.asarray(weights * (len(weights) / weights.sum()))


def cycle_data(
    name: str, sample: Sample, responses: Responses, options: FitOptions, senate: bool
) -> CycleData:
    """Arrange responses for the engine, with every category of every item and no guessing."""
    patterns = find_patterns(responses)
    if not len(patterns.rows):
        raise IrtError(f"Nobody in {name} has a response. Check the items and their codes.")
    weights = fit_weights(sample, options, patterns.rows, sample.design.weights, senate)
    max_scores = np.array(responses.max_scores, np.int64)
    span, n_nodes = options.theta_range, options.theta_nodes
    return CycleData(
        name,
        responses.items,
        max_scores,
        patterns,
        weights,
        category_counts(patterns, weights, max_scores),
        make_layout(max_scores, np.zeros(len(max_scores), bool)),
        np.linspace(*span, n_nodes) if span and n_nodes else normal_grid(),
    )


def prepare(name: str, sample: Sample, options: FitOptions, models: Mapping[str, str]) -> PreparedCycle:
    """Find the items that can be calibrated. `models` has the items whose model is not that of `options`.

    An item under "auto" starts without guessing; `separate.fit_alone` decides.
    """
    data = cycle_data(name, sample, sample.responses, options, senate=True)
    families = tuple(family(models[item]) if item in models else options.model for item in data.items)
    for item, kind, top in zip(data.items, families, data.max_scores, strict=True):
        if item in models and kind == "3pl" and top > 1:
            raise IrtError(
                f"Item {item} is scored 0 to {top}, but the 3PL is for binary items. Use the GPCM."
            )

    seen = data.counts > 0
    steps, problems = estimable_steps(seen), {}
    for i in np.flatnonzero(seen.any(axis=1) & (steps < data.max_scores)):
        if seen[i].sum() == 1:
            problems[data.items[i]] = Reason.of(Exclusion.CONSTANT, score=seen[i].argmax())
        else:
            problems[data.items[i]] = Reason.of(Exclusion.EMPTY_CATEGORY, score=seen[i].argmin())
    needed = 2 if all(kind == "1pl" for kind in families) else 3
    if (steps > 0).sum() < needed:
        raise IrtError(
            f"{name} has {(steps > 0).sum()} items that can be calibrated, and its model needs {needed}. "
            "An item needs answers in each of its categories; check the scoring and the highest scores."
        )
    guessing = np.array(families) == "3pl"
    data = data.with_layout(steps, guessing)
    return PreparedCycle(
        sample, options, families, guessing, data, starting_values(data.layout, data.counts), problems
    )


def estimable_steps(seen: BoolArray) -> IntArray:
    """Each item's highest observed score, or 0 if a lower one is empty. `seen` is (n_items, scores)."""
    count = seen.sum(axis=1)
    unbroken = np.cumprod(seen, axis=1).sum(axis=1) == count
    return np.where(unbroken, np.maximum(count - 1, 0), 0)
