"""One group's scored responses, with how its persons were sampled."""

from dataclasses import dataclass

from irt_core._base.arrays import BoolArray, Frozen, IntArray, ScoreArray
from irt_core.sampling import SamplingDesign

MISSING = -1
MOST_STEPS = 100  # scores are held in one signed byte


@dataclass(frozen=True, eq=False)
class Responses(Frozen):
    items: tuple[str, ...]
    scores: ScoreArray  # (n_persons, n_items), MISSING where there is no answer
    max_scores: IntArray  # (n_items,), from the items' definition

    @property
    def answered(self) -> BoolArray:
        """(n_persons,): who has any response. The others are left out of every fit."""
        return self.scores.max(axis=1, initial=MISSING) > MISSING


@dataclass(frozen=True, eq=False)
class Sample(Frozen):
    responses: Responses  # scored by the rules for calibration
    design: SamplingDesign
    # The same persons and items under the rules for scoring; None if those give the same scores.
    scoring: Responses | None = None
    # (n_persons,) strata, numbered from 0, that count equally in calibration: senate weights.
    senate: IntArray | None = None
