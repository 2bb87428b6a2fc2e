"""A subscale's trend: the domain's calibrations, linked by the subscale's items alone.

A calibration that estimates an item in a cycle takes up the subscale's own change: if algebra improves more
than the rest, its items come out easier, and scoring with them gives the domain's change back. Linking by
those items recovers the subscale's change, and gives it its own linking error.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from irt_core._base.arrays import FloatArray, Frozen
from irt_core._base.errors import IrtError
from irt_core.trend.maps import mapped_errors
from irt_core.trend.result import Trend, TrendErrors

# The trend of some cycles when only these items link them; None stands for all items.
Linker = Callable[[tuple[str, ...], frozenset[str] | None], Trend]


@dataclass(frozen=True, eq=False)
class SubscaleTrend(Frozen):
    """Of consecutive cycles that the subscale's items link, in the units of the domain's trend."""

    link: Trend  # by the subscale's items. Its item parameters score the subscale
    mean: FloatArray  # (n_cycles,): the subscale's
    sd: FloatArray  # (n_cycles,): the domain's, as the subscale's items measure it
    errors: TrendErrors


def subscale_trends(
    link: Linker, items: Collection[str], domain: dict[str, tuple[float, float]]
) -> list[SubscaleTrend]:
    """Link the cycles in `domain`, which has the domain's mean and SD in each.

    Where the subscale's items cannot link a cycle to those before it, a new trend starts there.
    """
    trends, cycles = [], tuple(domain)
    while cycles:
        by_items = _longest_link(link, frozenset(items), cycles)
        by_all = link(by_items.groups, None)
        # Whatever puts the domain's link on the reporting scale, such as published moments, applies here too.
        mean, sd = np.transpose([domain[cycle] for cycle in by_items.groups])
        slope = sd / by_all.sd
        errors = mapped_errors(by_items.errors, np.diag(np.tile(slope, 2)))
        trends.append(
            SubscaleTrend(by_items, mean + slope * (by_items.mean - by_all.mean), slope * by_items.sd, errors)
        )
        cycles = cycles[len(by_items.groups) :]
    return trends


def _longest_link(link: Linker, items: frozenset[str], cycles: tuple[str, ...]) -> Trend:
    for length in range(len(cycles), 0, -1):
        with suppress(IrtError):
            return link(cycles[:length], items)
    # A bank has none of the items, so only the domain's others can place the cycle.
    return link(cycles[:1], None)


def with_own_spread(errors: TrendErrors, ratios: Sequence[float], variances: Sequence[float]) -> TrendErrors:
    """The errors of SDs that are `ratios` times the link's, where each product has this further variance."""
    errors = mapped_errors(errors, np.diag([1.0] * len(ratios) + list(ratios)))
    return replace(errors, sampling=errors.sampling + np.diag([0.0] * len(ratios) + list(variances)))
