"""Assessments with known trends. Only numpy and polars are used, so no code is shared with the estimators.

Slopes are lognormal(0.1, 0.3) and difficulties normal. Each cycle keeps the newest `link_items` items of
the cycle before and replaces the rest. Drift acts at every step and accumulates. All figures are in SDs of
the first cycle, whose mean is 0.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl


@dataclass(frozen=True)
class Drift:
    """What happens to the link items between two cycles. The parts add up."""

    sd: float = 0.0  # of every difficulty
    t_df: float | None = (
        None  # that drift follows Student's t, scaled to the same SD; by default it is normal
    )
    testlet_sd: float = 0.0  # shared by the items of a testlet
    slope_sd: float = 0.0  # of every log slope
    share: float = 0.0  # of the link items, at least one, that move by `shift` and by `slope_factor`
    most: int | None = None  # a limit on their number
    shift: float = 0.0  # negative: they become easier
    slope_factor: float = 1.0


@dataclass(frozen=True)
class Conditions:
    cycles: int = 2
    persons: int = 1000
    link_items: int = 20
    new_items: int = 10  # a test has link_items + new_items
    change: float = 0.3  # of the mean, from the first cycle to the last
    sd_change: float = 0.1
    skewness: float = 0.0  # of ability, which is then a shifted lognormal
    drift: Drift = Drift()
    testlet_size: int = 1
    mean_difficulty: float = 0.0
    guessing: float = 0.0
    guessing_share: float = 1.0  # of the binary items
    partial_credit_share: float = 0.0  # of the items; they have two or three steps
    school_size: int = 1
    school_icc: float = 0.2
    weight_sd: float = 0.0  # of the schools' log weights
    group_means: tuple[float, ...] = (0.0,)  # of equally likely groups, in SDs of the cycle, around its mean
    lasting_dif_sd: float = 0.0  # of a testlet's difficulty in a group, the same in every cycle
    group_drift_sd: float = 0.0  # the same, drawn anew in every cycle after the first


@dataclass(frozen=True)
class Assessment:
    """Mappings are by cycle, named "1", "2", ..., and their arrays have one entry a person."""

    responses: dict[str, pl.DataFrame]
    weights: dict[str, np.ndarray]
    schools: dict[str, np.ndarray]  # numbered from 0; school // 2 and school % 2 serve as JK2 zone and half
    groups: dict[str, np.ndarray]  # positions in `group_means`
    abilities: dict[str, np.ndarray]
    testlets: dict[str, str]
    guessing_items: tuple[str, ...]
    slopes_and_difficulties: pl.DataFrame  # item, a and b, as they are in the last cycle
    mean: np.ndarray  # (n_cycles,)
    sd: np.ndarray  # (n_cycles,)
    group_mean: np.ndarray  # (n_cycles, n_groups); each group is normal
    group_sd: np.ndarray  # (n_cycles,), the same in every group


def simulate(conditions, seed):
    """One assessment. `seed` is anything that numpy's default_rng takes."""
    rng, c = np.random.default_rng(seed), conditions
    length = c.link_items + c.new_items
    n_items = length + (c.cycles - 1) * c.new_items
    names = np.array([f"I{i:03d}" for i in range(n_items)])
    # The first new items fill testlets of their own, so that a testlet boundary lies where the link begins.
    testlet = (np.arange(n_items) + -c.new_items % c.testlet_size) // c.testlet_size
    a, b = rng.lognormal(0.1, 0.3, n_items), rng.normal(c.mean_difficulty, 1, n_items)
    n_steps = np.where(_evenly(n_items, c.partial_credit_share), rng.integers(2, 4, n_items), 1)
    guessing = np.zeros(n_items)
    guessing[n_steps == 1] = c.guessing * _evenly(np.sum(n_steps == 1), c.guessing_share)

    progress = np.linspace(0, 1, c.cycles)
    mean, sd = c.change * progress, 1 + c.sd_change * progress
    offsets = np.array(c.group_means) - np.mean(c.group_means)
    within = np.sqrt(1 - offsets.var())
    lasting_dif = _by_group(rng, c.lasting_dif_sd, len(offsets), testlet)

    cycles = {field: {} for field in ("responses", "weights", "schools", "groups", "abilities")}
    for t in range(c.cycles):
        items = np.arange(length) + t * c.new_items
        dif = lasting_dif
        if t:
            _move(rng, c.drift, a, b, items[: c.link_items], testlet)
            dif = dif + _by_group(rng, c.group_drift_sd, len(offsets), testlet)
        school, group = np.arange(c.persons) // c.school_size, rng.integers(len(offsets), size=c.persons)
        icc = c.school_icc if c.school_size > 1 else 0
        z = np.sqrt(icc) * rng.normal(size=school[-1] + 1)[school]
        z += np.sqrt(1 - icc) * rng.normal(size=c.persons)
        theta = mean[t] + sd[t] * (offsets[group] + within * _skewed(z, c.skewness))
        distance = theta[:, None] - b[items] - dif[:, items][group]
        scores = _scores(rng, distance, a[items], guessing[items], n_steps[items])
        weights = np.exp(rng.normal(0, c.weight_sd, school[-1] + 1))[school]
        frame = pl.DataFrame(scores, schema=names[items].tolist(), orient="row")
        for field, value in zip(cycles.values(), (frame, weights, school, group, theta), strict=True):
            field[str(t + 1)] = value
    return Assessment(
        **cycles,
        testlets={str(name): f"T{k:03d}" for name, k in zip(names, testlet, strict=True)},
        guessing_items=tuple(names[guessing > 0].tolist()),
        slopes_and_difficulties=pl.DataFrame({"item": names, "a": a, "b": b}),
        mean=mean,
        sd=sd,
        group_mean=mean[:, None] + sd[:, None] * offsets,
        group_sd=sd * within,
    )


def _skewed(z, skewness):
    """Standard normal z as a standardised lognormal, whose skewness is v³ + 3v at a relative SD of v."""
    if not skewness:
        return z
    v = 2 * np.sinh(np.arcsinh(skewness / 2) / 3)
    s = np.sqrt(np.log1p(v**2))
    return np.expm1(s * z - s**2 / 2) / v


def _evenly(n, share):
    """A share of n places, evenly spaced."""
    return np.diff(np.floor(share * np.arange(n + 1) + 1e-9)) > 0


def _by_group(rng, sd, n_groups, testlet):
    """(n_groups, n_items): a normal effect for each group and testlet."""
    return rng.normal(0, sd, (n_groups, testlet[-1] + 1))[:, testlet]


def _move(rng, drift, a, b, items, testlet):
    """Let `items` drift, in place."""
    n = len(items)
    if drift.t_df is None:
        b[items] += rng.normal(0, drift.sd, n)
    else:
        b[items] += drift.sd * np.sqrt(1 - 2 / drift.t_df) * rng.standard_t(drift.t_df, n)
    b[items] += rng.normal(0, drift.testlet_sd, testlet[-1] + 1)[testlet[items]]
    a[items] *= np.exp(rng.normal(0, drift.slope_sd, n))
    if drift.share:
        moved = rng.choice(items, min(max(round(drift.share * n), 1), drift.most or n), replace=False)
        b[moved] += drift.shift
        a[moved] *= drift.slope_factor


def _scores(rng, distance, a, guessing, n_steps):
    """Draws from the 3PL or the generalised partial credit model, given ability less difficulty."""
    chance = rng.random(distance.shape)
    scores = (chance < guessing + (1 - guessing) / (1 + np.exp(-a * distance))).astype(np.int8)
    for i in np.flatnonzero(n_steps > 1):
        steps = np.linspace(-0.6, 0.6, n_steps[i])
        logits = np.cumsum(a[i] * (distance[:, i, None] - steps), axis=1)
        odds = np.exp(np.column_stack([np.zeros(len(logits)), logits])).cumsum(axis=1)
        scores[:, i] = (chance[:, i, None] * odds[:, -1:] > odds).sum(axis=1)
    return scores
