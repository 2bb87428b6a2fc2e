"""The fit of one cycle alone, which settles the model of each of its items."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from irt_core._base.arrays import BoolArray
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads
from irt_core.calibration import strategies
from irt_core.calibration.guessing import improved_shape, log_bayes_factors, mixture
from irt_core.calibration.prepare import PreparedCycle, prepare
from irt_core.calibration.stages import Fitted, Place, Stage
from irt_core.data.frames import check_names
from irt_core.data.sample import Sample
from irt_core.engine.kernels import INTERCEPT_LIMIT
from irt_core.engine.model import Culprit, FitFailure
from irt_core.options.fit import FitOptions, check_priors
from irt_core.options.reasons import Exclusion, Reason
from irt_core.options.validation import ItemNames, checked, refuse_unused

T = TypeVar("T")

# Log Bayes factors of some guessing against none: at the fit without it, to try the 3PL; and to keep it.
WORTH_TRYING, CONVINCING = -1.0, 1.0
# These multiply an item's odds, once its test shows guessing. At even odds the many items that are too easy
# to tell would keep the 2PL: a third of those with guessing, whose bias in the SD would then stay.
MULTIPLE_CHOICE_ODDS, OTHER_ODDS = 20, 2
MOST_ROUNDS = 4
# Guessing must gain this many times the log-likelihood that a free shape of the distribution gains, or else
# be convincing under that shape too. With a skewness of 1 and no guessing, the ratio is about 1.
BEYOND_SHAPE = 1.1
SHAPE_ROUNDS = 5
ROUGH = 0.01  # the tolerance of the fits that only serve the choice


class SeparateFit(NamedTuple):
    cycle: PreparedCycle
    stage: Stage

    @property
    def log_likelihood(self) -> float:
        return float(self.stage.solution.point.log_likelihoods[0])

    @property
    def fitted(self) -> Fitted:
        return strategies.finished([self.cycle], [self.stage], [Place(0, 0)])

    @property
    def guessing(self) -> dict[str, bool]:
        """For each calibrated binary item, whether later cycles are to give it the 3PL."""
        cycle, data = self.cycle, self.cycle.data
        undetermined = {item for item, why in cycle.problems.items() if why.code is Exclusion.UNDETERMINED}
        binary = np.flatnonzero((data.max_scores == 1) & (data.layout.steps == 1))
        return {data.items[i]: bool(cycle.guessing[i]) or data.items[i] in undetermined for i in binary}


def fit_separately(
    samples: Mapping[str, Sample],
    options: FitOptions,
    models: Mapping[str, str],
    multiple_choice: Collection[str],
    banked: Mapping[str, bool],
    threads: int = 1,
) -> list[SeparateFit]:
    """Check a user's models, and fit each cycle alone.

    Under "auto" an item keeps the model that it has in the bank, or got in its first cycle.
    """
    multiple_choice = checked("multiple_choice", multiple_choice, ItemNames)
    check_names(samples, {"model": models, "multiple_choice": multiple_choice})
    cycles = [prepare(name, sample, options, models) for name, sample in samples.items()]
    families = {kind for cycle in cycles for kind in cycle.families}
    check_priors(options, families)
    if "auto" not in families:
        if multiple_choice:
            refuse_unused(["multiple_choice"], 'without model = "auto"')
        return in_threads(_determined, cycles, threads)
    fits, earlier = [], dict(banked)
    for cycle in cycles:
        fits.append(fit_alone(cycle, earlier, multiple_choice))
        earlier = fits[-1].guessing | earlier
    return fits


def fit_alone(
    cycle: PreparedCycle, earlier: Mapping[str, bool], multiple_choice: Collection[str]
) -> SeparateFit:
    """Fit a cycle. An item under "auto" has guessing if `earlier` says so or, if it is new, the data."""
    items = cycle.data.items
    automatic = (np.array(cycle.families) == "auto") & (cycle.data.max_scores == 1)
    inherited = automatic & np.array([earlier.get(item, False) for item in items])
    fit = _determined(cycle.with_guessing(cycle.guessing | inherited) if inherited.any() else cycle)
    automatic &= (cycle.data.layout.steps == 1) & ~np.isin(items, list(fit.cycle.problems))
    new = automatic & ~np.isin(items, list(earlier))
    if new.any():
        # A test on which the 3PL cannot be fitted keeps the 2PL.
        with suppress(IrtError):
            fit = _with_guessing_chosen(fit, automatic, new, np.isin(items, list(multiple_choice)))
    return fit


def without_failing_items(fit: SeparateFit, work: Callable[[SeparateFit], T]) -> T:
    """Do `work` on a fit. Where it fails over a 3PL item, take that item's guessing away and try again."""
    while True:
        try:
            return work(fit)
        except FitFailure as failure:
            fit = _determined(_demoted(fit.cycle, failure))


def _solved(cycle: PreparedCycle, tolerance: float | None = None) -> SeparateFit:
    stage = strategies.alone([cycle], 0, tolerance)
    return SeparateFit(replace(cycle, params=stage.params), stage)


def _determined(cycle: PreparedCycle) -> SeparateFit:
    """Fit a cycle, less the guessing of the items that the data do not determine with it."""
    while True:
        try:
            fit = _solved(cycle)
            _require_determined(fit)
        except FitFailure as failure:
            cycle = _demoted(cycle, failure)
        else:
            return fit


def _require_determined(fit: SeparateFit) -> None:
    """Fail over a 3PL item that has no finite difficulty, or makes the information singular."""
    data, band = fit.cycle.data, fit.stage.solution.point.band
    items = np.flatnonzero(data.layout.guessing)
    slopes = data.layout.first[items]
    diverged = items[abs(fit.stage.params[slopes + 1]) > INTERCEPT_LIMIT - 1]
    if len(diverged) and fit.cycle.options.conventions != "irtlink":
        culprit = Culprit(data.name, data.items[diverged[0]])
        raise FitFailure(f"The data do not determine {culprit}.", culprit)
    # The information is dear, so it is tested only if an intercept's variance would exceed 1 with θ known.
    if (band[slopes, 0] * band[slopes + 1, 0] - band[slopes, 1] ** 2 < band[slopes, 0]).any():
        fit.stage.curvature  # noqa: B018


def _demoted(cycle: PreparedCycle, failure: FitFailure) -> PreparedCycle:
    """Give the 3PL item of a failure the 2PL, and keep it out of the link. Raise any other failure."""
    item = failure.culprit and failure.culprit.item
    culprit = np.array(cycle.data.items) == item
    if item is None or not cycle.data.layout.guessing[culprit].any():
        raise failure
    problems = {**cycle.problems, item: Reason.of(Exclusion.UNDETERMINED)}
    return replace(cycle.with_guessing(cycle.guessing & ~culprit), problems=problems)


def _with_guessing_chosen(
    plain: SeparateFit, tested: BoolArray, new: BoolArray, multiple_choice: BoolArray
) -> SeparateFit:
    """Decide which `new` items have guessing, given a fit in which none of them has.

    Guessing on the other items distorts the scale of the 2PL, which hides an item's own. So all items of
    a suspect format get the 3PL, and then each keeps or loses it until the choice settles.
    """
    formats = [
        members for members in (tested & multiple_choice, tested & ~multiple_choice) if (members & new).any()
    ]
    settled = plain.cycle.guessing

    def judged(fit: SeparateFit) -> list[tuple[BoolArray, float, BoolArray]]:
        """For each format: its items, the evidence of guessing in it, and the items that seem to have it."""
        data, prior = fit.stage.model.cycles[0], fit.cycle.options.prior_c
        factors, verdicts = log_bayes_factors(data, fit.stage.params, tested, prior), []
        for members in formats:
            evidence, probability = mixture(factors[members])
            odds = np.where(multiple_choice[members], MULTIPLE_CHOICE_ODDS, OTHER_ODDS)
            likely = np.zeros_like(members)
            likely[members] = odds * probability > 1 - probability
            verdicts.append((members, evidence, likely))
        return verdicts

    formats = [members for members, evidence, _ in judged(plain) if evidence > WORTH_TRYING]
    fit, chosen = plain, np.any([np.zeros_like(new), *formats], axis=0) & new
    for _ in range(MOST_ROUNDS):
        if not chosen.any() or np.array_equal(settled | chosen, fit.cycle.guessing):
            break
        fit = _solved(fit.cycle.with_guessing(settled | chosen), ROUGH)
        chosen = np.zeros_like(new)
        for _, evidence, likely in judged(fit):
            if evidence > CONVINCING:
                chosen |= likely & new
    if not chosen.any():
        return plain
    fit = _solved(fit.cycle.with_guessing(settled | chosen))
    # An ability distribution that is skewed to the right looks like guessing too, and the 3PL would bias it.
    gain, reshaped = fit.log_likelihood - plain.log_likelihood, _with_free_shape(plain)
    explains_more = gain > BEYOND_SHAPE * (reshaped.log_likelihood - plain.log_likelihood)
    if gain > 0 and (explains_more or any(evidence > CONVINCING for _, evidence, _ in judged(reshaped))):
        return fit
    return plain


def _with_free_shape(fit: SeparateFit) -> SeparateFit:
    """Refit roughly under an ability distribution that need not be normal."""
    for _ in range(SHAPE_ROUNDS):
        data = fit.stage.model.cycles[0]
        reshaped = replace(data, shape=improved_shape(data, fit.stage.params))
        fit = _solved(replace(fit.cycle, data=reshaped), ROUGH)
    return fit
