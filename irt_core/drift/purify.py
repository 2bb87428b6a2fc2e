"""Flagging, and the purification of the anchor round by round."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.drift.evidence import Evidence, Findings, critical
from irt_core.drift.parameters import LinkedItems
from irt_core.drift.ratio import RatioTests
from irt_core.drift.responses import data_rmsd
from irt_core.options.conventions import Conventions
from irt_core.options.drift import DifOptions

# Drifting items pull the link, which makes sound ones seem to drift a little. So a stepwise round flags
# only the items whose drift is at least this share of the worst.
WORST_SHARE = 0.75

# Takes the anchor, and whether every item's statistic is needed or only those of the worst.
Test = Callable[[BoolArray, bool], Findings]


class Verdict(NamedTuple):
    """Each array is (n_groups, n_items), and NaN outside the candidates."""

    statistic: str
    value: FloatArray
    limit: FloatArray
    p: FloatArray  # adjusted
    excess: FloatArray  # in units of the limit where the cell drifts, and otherwise 0


class Round(NamedTuple):
    findings: dict[str, Findings]  # under "parameter", "data", "lrt" or "wald"
    verdict: Verdict
    flagged: BoolArray  # (n_items,), in this round


class Purification:
    def __init__(self, evidence: Evidence, options: DifOptions) -> None:
        self.evidence, self.options, self._rules = evidence, options, Conventions.named(options.conventions)
        self._least = 1 if self._rules.anchor_counted_overall else options.min_anchor
        links = evidence.links(self._least)
        self._shared = np.array([evidence.common[g] & evidence.common[h] for g, h in links])
        self._tests = _tests(evidence, options, links)
        self.deciding = options.flag_on or next(iter(self._tests))

    def run(self, known: Collection[str] = ()) -> tuple[list[Round], BoolArray]:
        """Return the rounds and the anchor. The `known` items leave first, if the links can spare them."""
        options, anchor, rounds = self.options, self.evidence.full_anchor, list[Round]()
        anchor &= ~self.leaving(np.isin(self.evidence.parameters.items, list(known)) * 1.0 * anchor, anchor)
        stepwise = options.procedure == "stepwise"
        # irtlink does not count the data RMSD's first round.
        most = (options.max_iter or 0) + (options.max_iter is None or self.deciding == "data")
        for number in range(1, most + 1):
            for complete in (
                (False, True) if stepwise and self.deciding == "lrt" and number < most else (True,)
            ):
                findings = self._tests[self.deciding](anchor, complete)
                verdict = self.judge(findings, anchor)
                excess = verdict.excess.max(axis=0)
                flagged = self.leaving(excess, anchor)
                if flagged.any():
                    break
            if stepwise:
                flagged &= excess >= WORST_SHARE * excess[flagged].max(initial=0)
            rounds.append(Round({self.deciding: findings}, verdict, flagged))
            tested, anchor = anchor, anchor & ~flagged
            if not flagged.any():
                break
        for name in self._tests.keys() - {self.deciding}:
            rounds[-1].findings[name] = self._tests[name](tested, True)
        return rounds, anchor

    def judge(self, findings: Findings, anchor: BoolArray, cutoff: float | None = None) -> Verdict:
        options, candidates = self.options, anchor & self.evidence.candidates
        tested = ~np.isnan(findings.value) & candidates
        n_tests = 1
        if options.alpha_adjust == "bonferroni":
            each = options.dif_method == "rmsd"
            n_tests = int((self._cells() if each else self.evidence.candidates).sum())
        p = np.where(tested, np.minimum(findings.p * n_tests, 1), np.nan)
        significant = (p < options.alpha) | (options.alpha == 1)
        if options.dif_method != "rmsd":
            value = np.where(tested, findings.value, np.nan)
            limit = critical(options.alpha / n_tests, findings.df, self.evidence.degrees_of_freedom)
            excess = np.sqrt(value / np.maximum(limit, 1e-9))
            return Verdict(
                f"{self.deciding}_chisq", value, limit, p, np.where(tested & significant, excess, 0)
            )
        name = f"rmsd_{self.deciding}"
        value = np.where(tested, findings.corrected if options.bias_corrected else findings.value, np.nan)
        if options.cutoff is not None:
            name, bound = name + "_bc" * bool(options.bias_corrected), cutoff or options.cutoff[0]
        else:
            name, bound, value = name + "_z", options.tau or 0, _robust_z(value, self._rules.two_sided_z)
        excess = np.where(significant & (value > bound), value / bound, 0)
        return Verdict(name, value, np.where(tested, bound, np.nan), p, excess)

    def leaving(self, excess: FloatArray, anchor: BoolArray) -> BoolArray:
        """The drifting items, worst first and then by name, for as long as every link keeps enough."""
        names, leaving = self.evidence.parameters.items, np.zeros(len(anchor), bool)
        counts, total = (self._shared & anchor).sum(axis=1), anchor.sum()
        for i in sorted(np.flatnonzero(excess > 0), key=lambda i: (-excess[i], names[i])):
            if total > self.options.min_anchor and (counts[self._shared[:, i]] > self._least).all():
                leaving[i], counts, total = True, counts - self._shared[:, i], total - 1
        return leaving

    def _cells(self) -> BoolArray:
        """The cells that have an RMSD."""
        common = self.evidence.common
        cells = common if self.options.rmsd_target == "pooled" else common & (common.cumsum(axis=0) > 1)
        return cells[self.evidence.first_tested :]


def _tests(evidence: Evidence, options: DifOptions, links: list[tuple[int, int]]) -> dict[str, Test]:
    if options.dif_method == "lrt":
        return {"lrt": RatioTests(evidence, evidence.cycles(), links, options.dif_type)}
    tests: dict[str, Test] = {}
    if options.link_method is not None:
        linked = LinkedItems(evidence, options, links)
        if options.dif_method == "wald":
            return {"wald": lambda anchor, _: linked.wald(anchor)}
        tests["parameter"] = lambda anchor, _: linked.rmsd(anchor)
    if options.needs_responses:
        cycles, pooled = evidence.cycles(), options.rmsd_target == "pooled"
        tests["data"] = lambda anchor, _: data_rmsd(evidence, cycles, anchor, pooled)
    return tests


def _robust_z(values: FloatArray, two_sided: bool) -> FloatArray:
    """Within each group, the distance from the median in scaled median absolute deviations."""
    z = np.full(values.shape, np.nan)
    for row, own in zip(z, values, strict=True):
        if (tested := ~np.isnan(own)).any():
            distance = own[tested] - np.median(own[tested])
            spread = 1.4826 * np.median(np.abs(distance))
            row[tested] = distance / spread if spread else 0
    return np.abs(z) if two_sided else z
