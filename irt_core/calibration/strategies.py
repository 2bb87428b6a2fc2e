"""The calibration strategies, each as stages of the one engine."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core._base.errors import IrtError
from irt_core.calibration.bounds import solve_above
from irt_core.calibration.prepare import PreparedCycle, cycle_data, estimable_steps
from irt_core.calibration.stages import Fitted, HeldParams, Place, Stage
from irt_core.data.connectivity import require_connected
from irt_core.data.parameters import ItemParameters
from irt_core.engine import parameterization
from irt_core.engine.constraints import Constraints, CycleItem
from irt_core.engine.cycle_data import CycleData, normal_grid
from irt_core.engine.kernels import GuessingPriors
from irt_core.engine.model import Model, build_model
from irt_core.engine.optimize import Solution, fit
from irt_core.options.fit import FitOptions

# Where "auto" gives an item the 3PL, these priors keep it determined, however few persons solve it.
WEAK_SLOPE_PRIOR = (1.2, 1.5)  # mean and SD
WEAK_INTERCEPT_SD = 5.0


@dataclass(frozen=True)
class Invariance:
    """What a fit of several cycles leaves free. Everything else is common to them."""

    untied: Set[tuple[str, str]] = frozenset()  # (cycle, item) with parameters of its own
    uniform_dif: Set[str] = frozenset()  # items with an intercept offset in every cycle after their first
    nonuniform_dif: Set[str] = frozenset()  # the same for the slope


def solve(model: Model, start: FloatArray, options: FitOptions, tolerance: float | None = None) -> Solution:
    """Fit a model from the `params` in `start`. A `tolerance` asks for a rough fit, on the grid as it is."""

    def unbounded(model: Model, start: FloatArray) -> Solution:
        return fit(
            model,
            model.nearest(start),
            adapt_grid=options.theta_nodes is None and tolerance is None,
            tolerance=tolerance or options.conv,
            most_evaluations=options.maxit,
        )

    if options.lower_a is None:
        return unbounded(model, start)
    return solve_above(model, start, options.lower_a, unbounded)


def constrained_model(
    cycles: Sequence[PreparedCycle], samples: Sequence[CycleData], constraints: Constraints, start: FloatArray
) -> Model:
    """Add what follows from the items' models to `constraints`, and build the model of `samples`."""
    options = cycles[0].options
    stated = {
        item for c in cycles for item, kind in zip(c.data.items, c.families, strict=True) if kind == "3pl"
    }
    constraints = replace(
        constraints,
        unit_slopes=frozenset().union(*(cycle.unit_slopes for cycle in cycles)),
        no_slope_prior=frozenset() if options.prior_a else stated,
        no_intercept_prior=stated,
    )
    mean, sd = options.prior_a or WEAK_SLOPE_PRIOR
    priors = GuessingPriors(*options.prior_c, mean, sd**-2, WEAK_INTERCEPT_SD**-2)
    return build_model(samples, constraints, start, priors)


def _standardised(cycles: Sequence[PreparedCycle], pinned_means: Set[int] = frozenset({0})) -> Constraints:
    """Unit slopes set the scale themselves; otherwise the first cycle's SD does."""
    in_logits = any(cycle.in_logits for cycle in cycles)
    return Constraints(pinned_means=pinned_means, pinned_sds=frozenset() if in_logits else {0})


def alone(cycles: Sequence[PreparedCycle], c: int, tolerance: float | None = None) -> Stage:
    """The fit of one cycle by itself."""
    cycle = cycles[c]
    model = constrained_model([cycle], [cycle.data], _standardised([cycle]), cycle.params)
    return Stage((c,), solve(model, cycle.params, cycle.options, tolerance))


def separate(cycles: Sequence[PreparedCycle], stages: Sequence[Stage]) -> Fitted:
    """Put the cycles' separate fits side by side."""
    numbered = [replace(stage, cycles=(c,)) for c, stage in enumerate(stages)]
    return finished(cycles, numbered, [Place(c, 0) for c in range(len(cycles))])


def concurrent_model(
    cycles: Sequence[PreparedCycle], members: Sequence[int], free: Invariance, *, common_slopes: bool = False
) -> tuple[Model, FloatArray]:
    """Return the model of several cycles, and its starting values.

    With `common_slopes` every item has an intercept offset, and every mean is 0.
    """
    window = [cycles[c] for c in members]
    # Items that are tied need each category in one of their cycles only.
    seen: dict[str, np.ndarray] = {}
    candidates = [_tieable(cycle, free.untied) for cycle in window]
    for cycle, items in zip(window, candidates, strict=True):
        for item, i in items.items():
            scores = cycle.data.counts[i, : cycle.data.max_scores[i] + 1] > 0
            if len(scores) != len(seen.get(item, scores)):
                raise IrtError(
                    f"Item {item} has another highest score in {cycle.name} than before. Rename it."
                )
            seen[item] = seen.get(item, False) | scores
    steps_of = {item: 1 if len(s) == 2 else int(estimable_steps(s[None])[0]) for item, s in seen.items()}

    samples, unique, tied = [], set[CycleItem](), []
    for member, (cycle, items) in enumerate(zip(window, candidates, strict=True)):
        steps = cycle.data.layout.steps.copy()
        tied.append({item for item in items if steps_of[item]})
        for item in tied[member]:
            steps[items[item]] = steps_of[item]
        unique |= {(member, item) for item in cycle.data.items if item not in tied[member]}
        samples.append(cycle.data.with_layout(steps, cycle.guessing))
    require_connected([cycle.name for cycle in window], [items - free.uniform_dif for items in tied])

    known: dict[str, FloatArray] = {}
    starts = []
    for member, cycle in enumerate(window):
        samples[member], start = _roughly_linked(
            cycle, samples[member], known, tied[member] - free.uniform_dif, common_slopes
        )
        starts.append(start)
    cells = [(member, item) for member, items in enumerate(tied) for item in items]
    constraints = replace(
        _standardised(window, set(range(len(window) if common_slopes else 1))),
        unique=unique,
        uniform_dif={cell for cell in cells if common_slopes or cell[1] in free.uniform_dif},
        nonuniform_dif={cell for cell in cells if cell[1] in free.nonuniform_dif},
    )
    start = np.concatenate(starts)
    return constrained_model(window, samples, constraints, start), start


def concurrent_stage(
    cycles: Sequence[PreparedCycle], members: Sequence[int], free: Invariance, *, common_slopes: bool = False
) -> Stage:
    """The fit of the `members` with common item parameters."""
    model, start = concurrent_model(cycles, members, free, common_slopes=common_slopes)
    return Stage(tuple(members), solve(model, start, cycles[0].options))


def composed(
    cycles: Sequence[PreparedCycle], approach: str, fit_window: Callable[[Sequence[int]], Stage]
) -> Fitted:
    """One fit of all cycles (`joint`), or one for each: with the cycle before it, or with all before it."""
    n = len(cycles)
    if approach == "joint" and n > 1:
        return finished(cycles, [fit_window(range(n))], [Place(0, member) for member in range(n)])
    windows = [range(c - 1 if approach == "chain" else 0, c + 1) for c in range(1, n)]
    # The first cycle keeps its own fit, so that the second one's arrival revises nothing.
    stages = [alone(cycles, 0), *map(fit_window, windows)]
    return finished(cycles, stages, [Place(s, len(stages[s].cycles) - 1) for s in range(n)], windows=True)


def fixed(
    cycles: Sequence[PreparedCycle], untied: Set[tuple[str, str]], bank: ItemParameters | None
) -> Fitted:
    """Fit each cycle with the items of the bank and of the earlier cycles held. Its new items then join."""
    # For each banked item: its parameters, and the stage and positions that they came from, if any.
    known = {} if bank is None else dict(zip(bank.items, bank.stacked[0], strict=True))
    origin: dict[str, tuple[int, np.ndarray]] = {}
    stages = []
    for c, cycle in enumerate(cycles):
        items = _tieable(cycle, untied)
        held = {item: i for item, i in items.items() if item in known}
        if c == 0 and bank is None:
            stages.append(alone(cycles, 0))
        elif not held:
            source = "the earlier groups" if bank is None else "the item bank"
            raise IrtError(
                f"{cycle.name} shares no answered, usable item with {source}, so it cannot be placed on "
                "the scale. Check the items' names."
            )
        else:
            stages.append(_held_stage(cycle, c, held, known, origin))
        model = stages[c].model
        values = parameterization.to_parameters(model.cycles[0].layout, stages[c].params)
        for item, i in items.items():
            if item not in known and item not in cycle.problems:
                known[item], origin[item] = values[i], (c, model.item_positions((0, item)))
    return finished(cycles, stages, [Place(c, 0) for c in range(len(cycles))])


def _held_stage(
    cycle: PreparedCycle,
    c: int,
    held: Mapping[str, int],
    known: Mapping[str, FloatArray],
    origin: Mapping[str, tuple[int, np.ndarray]],
) -> Stage:
    """The fit of one cycle whose `held` items keep their `known` parameters."""
    steps, guessing, values = cycle.data.layout.steps.copy(), cycle.guessing.copy(), {}
    for item, i in held.items():
        layout, values[item] = parameterization.from_parameters(known[item][None])
        steps[i], guessing[i] = layout.steps[0], layout.guessing[0]
        if steps[i] != cycle.data.max_scores[i] and (item in origin or cycle.data.max_scores[i] > 1):
            raise IrtError(
                f"Item {item} is scored 0 to {cycle.data.max_scores[i]} in {cycle.name}, but 0 to "
                f"{steps[i]} in the bank. Correct its highest score or its thresholds."
            )
        if steps[i] > cycle.data.max_scores[i]:
            raise IrtError(f"Item {item} is binary in {cycle.name}, but has {steps[i]} steps in the bank.")
    data = cycle.data.with_layout(steps, guessing)
    data, start = _roughly_linked(cycle, data, dict(known), held.keys(), False)
    held_from: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    for item, i in held.items():
        targets = np.arange(data.layout.first[i], data.layout.first[i + 1])
        start[targets] = values[item][:-2]
        if item in origin:
            held_from.setdefault(origin[item][0], []).append((origin[item][1], targets))
    model = constrained_model([cycle], [data], Constraints(fixed={(0, item) for item in held}), start)
    held_params = tuple(
        HeldParams(s, *map(np.concatenate, zip(*pairs, strict=True))) for s, pairs in held_from.items()
    )
    return Stage((c,), solve(model, start, cycle.options), held_params)


def finished(
    cycles: Sequence[PreparedCycle],
    stages: Sequence[Stage],
    item_places: Sequence[Place],
    *,
    windows: bool = False,
) -> Fitted:
    """Add, where the reported population has other scores or weights, its fit with the items held."""
    stages, population_places = list(stages), list(item_places)
    for c, (cycle, place) in enumerate(zip(cycles, item_places, strict=True)):
        if not cycle.has_reporting_fit:
            continue
        source, sample = stages[place.stage], cycle.sample
        part, calibrated = source.model.part(place.member), source.model.cycles[place.member]
        data = cycle_data(cycle.name, sample, sample.scoring or sample.responses, cycle.options, senate=False)
        data = replace(data, layout=calibrated.layout, nodes=calibrated.nodes)
        constraints, start = (
            Constraints(fixed={(0, item) for item in data.items}),
            source.solution.point.params[part],
        )
        targets = np.arange(len(start) - 2)
        solution = solve(constrained_model([cycle], [data], constraints, start), start, cycle.options)
        population_places[c] = Place(len(stages), 0)
        stages.append(
            Stage((c,), solution, (HeldParams(place.stage, targets + part.start, targets),), reporting=True)
        )
    fitted = Fitted(tuple(cycles), tuple(stages), tuple(item_places), tuple(population_places), windows)
    for name, sd in zip(fitted.names, fitted.moments(population_places, fitted.params)[1], strict=True):
        if not 0.05 < sd < 20:
            raise IrtError(f"The SD of ability in {name} comes out as {sd:.2g}. Check the items' scoring.")
    return fitted


def _tieable(cycle: PreparedCycle, untied: Set[tuple[str, str]]) -> dict[str, int]:
    """The items, with their places, that vary in this cycle and are not untied."""
    data, varies = cycle.data, (cycle.data.counts > 0).sum(axis=1) > 1
    return {item: i for i, item in enumerate(data.items) if varies[i] and (cycle.name, item) not in untied}


def _roughly_linked(
    cycle: PreparedCycle, data: CycleData, known: dict[str, FloatArray], tied: Set[str], centred: bool
) -> tuple[CycleData, FloatArray]:
    """Starting values: the separate fit and its grid, moved to the scale of the `known` items, which grow."""
    start = parameterization.starting_values(data.layout, data.counts)
    parameterization.copy_items(cycle.data.layout, cycle.params, data.layout, start)
    values = parameterization.to_parameters(data.layout, start)
    usable = {item: i for i, item in enumerate(data.items) if item in tied and values[i, 0] > 0.1}
    pairs = np.array([(*known[item][:2], *values[i, :2]) for item, i in usable.items() if item in known])
    if len(pairs):
        unit = 1.0 if cycle.unit_slopes else float(np.median(pairs[:, 2] / np.abs(pairs[:, 0])))
        origin = 0.0 if centred else float(np.median(pairs[:, 1] - unit * pairs[:, 3]))
        start = parameterization.rescaled(data.layout, start, origin, unit)
        values = parameterization.to_parameters(data.layout, start)
    for item, i in usable.items():
        known.setdefault(item, values[i])
    if cycle.options.theta_nodes is None:
        data = replace(data, nodes=normal_grid(start[-2], np.exp(start[-1])))
    return data, start
