"""Flagging, and the purification of the anchor round by round."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.drift.comparison import Comparison, DriftStatistics, critical
from irt_core.drift.likelihood_ratio import LikelihoodRatioTests
from irt_core.drift.parameters import LinkedItems
from irt_core.drift.responses import data_rmsd
from irt_core.options.conventions import Conventions
from irt_core.options.drift import DifOptions

# Drifting items pull the link, which makes sound ones seem to drift a little. So a stepwise round flags
# only the items whose drift is at least this share of the worst.
WORST_SHARE = 0.75

# Takes the anchor, and whether every item's statistic is needed or only those of the worst.
Test = Callable[[BoolArray, bool], DriftStatistics]


class Flags(NamedTuple):
    """Each array is (n_cycles, n_items), and NaN outside the candidates."""

    statistic: str
    value: FloatArray
    limit: FloatArray
    p: FloatArray  # adjusted
    excess: FloatArray  # in units of the limit where the cell drifts, and otherwise 0


class Round(NamedTuple):
    statistics: dict[str, DriftStatistics]  # under "parameter", "data", "lrt" or "wald"
    flags: Flags
    flagged: BoolArray  # (n_items,), in this round


class Purification:
    def __init__(self, comparison: Comparison, options: DifOptions) -> None:
        self.comparison, self.options, self._rules = (
            comparison,
            options,
            Conventions.named(options.conventions),
        )
        self._least = 1 if self._rules.anchor_counted_overall else options.min_anchor
        links = comparison.links(self._least)
        self._shared = np.array([comparison.common[g] & comparison.common[h] for g, h in links])
        self._tests = _tests(comparison, options, links)
        self.deciding: str = options.flag_on or next(iter(self._tests))

    def run(self, known: Collection[str] = ()) -> tuple[list[Round], BoolArray]:
        """Return the rounds and the anchor. The `known` items leave first, if the links can spare them."""
        options, anchor, rounds = self.options, self.comparison.full_anchor, list[Round]()
        anchor &= ~self.leaving(np.isin(self.comparison.parameters.items, list(known)) * 1.0 * anchor, anchor)
        stepwise = options.procedure == "stepwise"
        # irtlink does not count the data RMSD's first round.
        most = (options.max_iter or 0) + (options.max_iter is None or self.deciding == "data")
        for number in range(1, most + 1):
            # Likelihood-ratio tests are costly, so a round fits all items only if the worst give no flag.
            worst_first = stepwise and self.deciding == "lrt" and number < most
            for complete in (False, True) if worst_first else (True,):
                statistics = self._tests[self.deciding](anchor, complete)
                flags = self.flag(statistics, anchor)
                excess = flags.excess.max(axis=0)
                flagged = self.leaving(excess, anchor)
                if flagged.any():
                    break
            if stepwise:
                flagged &= excess >= WORST_SHARE * excess[flagged].max(initial=0)
            rounds.append(Round({self.deciding: statistics}, flags, flagged))
            tested, anchor = anchor, anchor & ~flagged
            if not flagged.any():
                break
        for name in self._tests.keys() - {self.deciding}:
            rounds[-1].statistics[name] = self._tests[name](tested, True)
        return rounds, anchor

    def flag(self, statistics: DriftStatistics, anchor: BoolArray, cutoff: float | None = None) -> Flags:
        """Compare the anchor's statistics with their cutoff or critical value."""
        options, candidates = self.options, anchor & self.comparison.candidates
        tested = ~np.isnan(statistics.value) & candidates
        n_tests = 1
        if options.alpha_adjust == "bonferroni":
            per_cell = options.dif_method == "rmsd"
            n_tests = int((self._cells() if per_cell else self.comparison.candidates).sum())
        p = np.where(tested, np.minimum(statistics.p * n_tests, 1), np.nan)
        significant = (p < options.alpha) | (options.alpha == 1)
        if options.dif_method != "rmsd":
            value = np.where(tested, statistics.value, np.nan)
            limit = critical(options.alpha / n_tests, statistics.df, self.comparison.degrees_of_freedom)
            excess = np.sqrt(value / np.maximum(limit, 1e-9))
            return Flags(f"{self.deciding}_chisq", value, limit, p, np.where(tested & significant, excess, 0))
        name = f"rmsd_{self.deciding}"
        value = np.where(tested, statistics.corrected if options.bias_corrected else statistics.value, np.nan)
        if options.cutoff is not None:
            name, bound = f"{name}_bc" if options.bias_corrected else name, cutoff or options.cutoff[0]
        else:
            name, bound, value = name + "_z", options.tau or 0, _robust_z(value, self._rules.two_sided_z)
        excess = np.where(significant & (value > bound), value / bound, 0)
        return Flags(name, value, np.where(tested, bound, np.nan), p, excess)

    def leaving(self, excess: FloatArray, anchor: BoolArray) -> BoolArray:
        """The drifting items, worst first and then by name, for as long as every link keeps enough."""
        names, leaving = self.comparison.parameters.items, np.zeros(len(anchor), bool)
        counts, total = (self._shared & anchor).sum(axis=1), anchor.sum()
        for i in sorted(np.flatnonzero(excess > 0), key=lambda i: (-excess[i], names[i])):
            if total > self.options.min_anchor and (counts[self._shared[:, i]] > self._least).all():
                leaving[i], counts, total = True, counts - self._shared[:, i], total - 1
        return leaving

    def _cells(self) -> BoolArray:
        """The cells that have an RMSD."""
        common = self.comparison.common
        cells = common if self.options.rmsd_target == "pooled" else common & (common.cumsum(axis=0) > 1)
        return cells[self.comparison.first_tested :]


def _tests(comparison: Comparison, options: DifOptions, links: list[tuple[int, int]]) -> dict[str, Test]:
    if options.dif_method == "lrt":
        return {"lrt": LikelihoodRatioTests(comparison, comparison.cycles(), links, options.dif_type)}
    tests: dict[str, Test] = {}
    if options.link_method is not None:
        linked = LinkedItems(comparison, options, links)
        if options.dif_method == "wald":
            return {"wald": lambda anchor, _: linked.wald(anchor)}
        tests["parameter"] = lambda anchor, _: linked.rmsd(anchor)
    if options.needs_responses:
        cycles, pooled = comparison.cycles(), options.rmsd_target == "pooled"
        tests["data"] = lambda anchor, _: data_rmsd(comparison, cycles, anchor, pooled)
    return tests


def _robust_z(values: FloatArray, two_sided: bool) -> FloatArray:
    """Within each cycle, the distance from the median in scaled median absolute deviations."""
    z = np.full(values.shape, np.nan)
    for row, rmsds in zip(z, values, strict=True):
        if (tested := ~np.isnan(rmsds)).any():
            distance = rmsds[tested] - np.median(rmsds[tested])
            mad = 1.4826 * np.median(np.abs(distance))
            row[tested] = distance / mad if mad else 0
    return np.abs(z) if two_sided else z
