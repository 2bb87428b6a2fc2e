"""One cycle's scored responses, with how its persons were sampled."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray, ScoreArray
from irt_core._base.errors import IrtError
from irt_core.sampling import SamplingDesign

MISSING = -1
MOST_STEPS = 100  # scores are held in one signed byte


def row_hashes(scores: ScoreArray, keys: IntArray) -> NDArray[np.uint64]:
    """(n_persons,): Σ key · (score − MISSING) modulo 2⁶⁴, which is equal for equal answers."""
    return np.asarray(np.einsum("pi,i->p", scores, keys) - (MISSING * keys).sum()).view(np.uint64)


@dataclass(frozen=True, eq=False)
class Responses(Frozen):
    """Item scores. An answer that is `omitted` contributes P^f · (1 − P)^(1 − f) to the likelihood."""

    items: tuple[str, ...]
    scores: ScoreArray  # (n_persons, n_items), MISSING where there is no answer
    max_scores: IntArray  # (n_items,), from the items' definition
    # Both are None unless some omissions are fractionally correct.
    fractions: FloatArray | None = None  # (n_items,): f = 1 / options for a binary item, or 0
    omitted: BoolArray | None = None  # (n_persons, n_items): the cells that count as f; their score is 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fractions is None and self.omitted is None:
            return
        if self.fractions is None or self.omitted is None or self.omitted.shape != self.scores.shape:
            raise IrtError("Fractional omissions need a fraction for each item, and a mark for each cell.")
        options = 1 / np.where(self.fractions > 0, self.fractions, 1)
        invalid = (abs(options - options.round()) > 1e-6) | (options > MOST_STEPS) | (options < 1.5)
        invalid = (self.fractions != 0) & (invalid | (self.max_scores > 1))
        if invalid.any():
            raise IrtError(
                f"Item {self.items[invalid.argmax()]} cannot give fractional credit. That needs a binary "
                f"item with 2 to {MOST_STEPS} options."
            )

    @property
    def answered(self) -> BoolArray:
        """(n_persons,): who has any response. The others are left out of every fit."""
        return self.scores.max(axis=1, initial=MISSING) > MISSING

    def take(
        self, persons: IntArray | slice = slice(None), items: IntArray | slice = slice(None)
    ) -> "Responses":
        """The responses of some persons to some items, both given by position."""
        return Responses(
            tuple(np.array(self.items, object)[items]),
            np.ascontiguousarray(self.scores[persons][:, items]),
            self.max_scores[items],
            None if self.fractions is None else self.fractions[items],
            None if self.omitted is None else self.omitted[persons][:, items],
        )

    def points(self, item: int) -> FloatArray:
        """(n_persons,): the scores on the item at this position, fractional credit included."""
        scores = self.scores[:, item].astype(float)
        if self.fractions is not None and self.omitted is not None:
            scores += self.fractions[item] * self.omitted[:, item]
        return scores


@dataclass(frozen=True, eq=False)
class Sample(Frozen):
    """Responses and their sampling design."""

    responses: Responses  # scored by the rules for calibration
    design: SamplingDesign
    # The same persons and items under the rules for scoring; None if those give the same scores.
    scoring: Responses | None = None
    # (n_persons,) strata, numbered from 0, that count equally in calibration: senate weights.
    senate: IntArray | None = None
