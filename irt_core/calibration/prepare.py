"""One group's sample, made ready for any strategy."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.data.sample import Responses, Sample
from irt_core.engine.cycle_data import CycleData, normal_grid
from irt_core.engine.parameterization import make_layout, starting_values
from irt_core.engine.patterns import category_counts, find_patterns
from irt_core.options.conventions import Conventions
from irt_core.options.fit import FitOptions, family
from irt_core.options.reasons import Exclusion, Reason


@dataclass(frozen=True, eq=False)
class PreparedCycle:
    sample: Sample
    options: FitOptions
    families: tuple[str, ...]  # (n_items,): "1pl", "2pl" or "3pl"
    data: CycleData  # laid out for a fit of this group alone
    params: FloatArray  # the best values so far for that layout
    problems: Mapping[str, Reason]  # the items that cannot link, and why

    @property
    def name(self) -> str:
        return self.data.name

    @property
    def unit_slopes(self) -> frozenset[str]:
        pairs = zip(self.data.items, self.families, self.data.layout.steps, strict=True)
        return frozenset(item for item, kind, steps in pairs if kind == "1pl" and steps)

    @property
    def guessing(self) -> BoolArray:
        return np.array(self.families) == "3pl"

    @property
    def has_reporting_fit(self) -> bool:
        """Whether the reported population has other scores or weights than the calibration."""
        return self.sample.scoring is not None or self.sample.senate is not None

    @property
    def persons_by_item(self) -> IntArray:
        patterns = self.data.patterns
        sizes = np.repeat(np.diff(patterns.person_start), np.diff(patterns.item_start))
        return np.bincount(patterns.item_index, sizes, len(self.data.items)).astype(np.int64)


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


def make_group(
    name: str, sample: Sample, responses: Responses, options: FitOptions, senate: bool
) -> CycleData:
    """A group whose layout has every item in full."""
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
    group = make_group(name, sample, sample.responses, options, senate=True)
    families = tuple(family(models[item]) if item in models else options.model for item in group.items)
    for item, kind, top in zip(group.items, families, group.max_scores, strict=True):
        if item in models and kind == "3pl" and top > 1:
            raise IrtError(
                f"Item {item} is scored 0 to {top}, but the 3PL is for binary items. Use the GPCM."
            )

    seen = group.counts > 0
    steps, problems = estimable_steps(seen), {}
    for i in np.flatnonzero(seen.any(axis=1) & (steps < group.max_scores)):
        if seen[i].sum() == 1:
            problems[group.items[i]] = Reason.of(Exclusion.CONSTANT, score=seen[i].argmax())
        else:
            problems[group.items[i]] = Reason.of(Exclusion.EMPTY_CATEGORY, score=seen[i].argmin())
    needed = 2 if all(kind == "1pl" for kind in families) else 3
    if (steps > 0).sum() < needed:
        raise IrtError(
            f"{name} has {(steps > 0).sum()} items that can be calibrated, and its model needs {needed}. "
            "An item needs answers in each of its categories; check the scoring and the highest scores."
        )
    group = group.with_layout(steps, (np.array(families) == "3pl"))
    return PreparedCycle(
        sample, options, families, group, starting_values(group.layout, group.counts), problems
    )


def estimable_steps(seen: BoolArray) -> IntArray:
    """From (n_items, scores) seen or not: the highest score, or 0 if a lower one is empty."""
    count = seen.sum(axis=1)
    unbroken = np.cumprod(seen, axis=1).sum(axis=1) == count
    return np.where(unbroken, np.maximum(count - 1, 0), 0)
