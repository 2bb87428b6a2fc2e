"""A guard against tables whose items are misnamed, or whose locations have the wrong sign."""

from collections.abc import Collection

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core._base.errors import IrtError
from irt_core.data.parameters import ItemParameters

LEAST_SPREAD = 0.25  # of the difficulties, in logits, below which they need not correlate


def require_correlated(first: FloatArray, second: FloatArray, names: tuple[str, str]) -> None:
    """Refuse two sets of (n_items, 2) slopes and difficulties that cannot be those of the same items.

    The correlation must reach 0.5, or with few items the 5% quantile that a true one of 0.8 would give.
    Ranks count too, so that one wild estimate refuses nothing.
    """
    usable = (first[:, 0] > 0) & (second[:, 0] > 0) & np.isfinite(first[:, 1] + second[:, 1])
    slopes, difficulties = np.array([first[usable], second[usable]]).transpose(2, 0, 1)
    n = int(usable.sum())
    if n < 4 or (difficulties.std(axis=1) * np.median(slopes, axis=1)).min() < LEAST_SPREAD:
        return
    ranks = difficulties.argsort(axis=1).argsort(axis=1)
    correlation = max(np.corrcoef(difficulties)[0, 1], np.corrcoef(ranks)[0, 1])
    if correlation < min(0.5, np.tanh(np.arctanh(0.8) - 1.645 / np.sqrt(n - 3))):
        cause = (
            "one side gives easiness, or intercepts as `b`"
            if correlation < -0.5
            else "the names differ in meaning"
        )
        raise IrtError(
            f"The difficulties of the {n} items common to {names[0]} and {names[1]} correlate at only "
            f"{correlation:.2f}, so they cannot carry a link. Check whether {cause}."
        )


def require_correlated_cycles(parameters: ItemParameters, excluded: Collection[tuple[str, str]]) -> None:
    """Compare each cycle's items with their last earlier values, apart from the `excluded` (cycle, item)."""
    values, usable = parameters.stacked[..., :2], parameters.present
    for cycle, item in excluded:
        usable[parameters.groups.index(cycle), parameters.items.index(item)] = False
    compared = np.zeros_like(usable)
    for later in range(1, len(values)):
        for earlier in reversed(range(later)):
            common = usable[earlier] & usable[later] & ~compared[later]
            compared[later] |= common
            names = parameters.groups[earlier], parameters.groups[later]
            require_correlated(values[earlier, common], values[later, common], names)
