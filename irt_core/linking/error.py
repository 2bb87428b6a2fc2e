"""A link's linking error, standard error and total error, as whole covariance matrices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.display import Result
from irt_core._base.errors import IrtError
from irt_core.data.parameters import Covariance
from irt_core.linking import estimators
from irt_core.linking.covariance import QuadraticForm
from irt_core.linking.estimators import Deletions
from irt_core.linking.link import Link
from irt_core.linking.routes import Routes
from irt_core.linking.units import Units, unit_keys
from irt_core.options.conventions import Conventions
from irt_core.options.link import ErrorOptions
from irt_core.uncertainty import total_errors

_CHUNK = 2_000_000  # numbers in the derivatives of the units that are corrected at a time


@dataclass(frozen=True, eq=False, repr=False)
class LinkingError(Result):
    """Covariances of (μ of each group, then σ of each), on the reference group's scale."""

    link: Link
    options: ErrorOptions
    raw: FloatArray  # (2 n_groups, 2 n_groups): over the choice of link items, with sampling noise in it
    corrected: FloatArray  # less that noise; signed, so a variance may be negative. `raw` without a vcov
    sampling: FloatArray  # over samples of persons; 0 without a vcov
    has_vcov: bool
    n_units: IntArray  # (n_groups, n_groups): the items or testlets that a pair's link rests on
    degrees_of_freedom: FloatArray  # (n_groups, n_groups), of a pair's linking variance
    not_estimable: Mapping[tuple[int, int], str]  # pairs (earlier, later) whose entries mean nothing, and why
    unit_names: tuple[str, ...]
    unit_shifts: FloatArray  # (n_units, 2 n_groups): how μ and σ move when a unit leaves the link

    @property
    def table(self) -> pl.DataFrame:
        """One row for each group and statistic (mu, sigma), with the errors against the reference group."""
        pairs = [(self.link.routes.reference, g) for g in range(len(self.link.groups))]
        table = self._contrasts(pairs).drop("from_group").rename({"to_group": "group"})
        return table.with_columns(estimate=np.concatenate([self.link.mu, self.link.sigma]))

    @property
    def changes(self) -> pl.DataFrame:
        """One row for each pair of groups and statistic: the difference, its errors and its 95% interval."""
        return self._contrasts(list(combinations(range(len(self.link.groups)), 2)), interval=True)

    def _contrasts(self, pairs: Sequence[tuple[int, int]], interval: bool = False) -> pl.DataFrame:
        names, identity = self.link.groups, np.eye(len(self.raw))
        start, end = np.array([*pairs, *pairs]).T
        offset = np.repeat([0, len(names)], len(pairs))
        rows = identity[end + offset] - identity[start + offset]
        estimate = rows @ np.concatenate([self.link.mu, self.link.sigma])
        reasons = [self.not_estimable.get((min(pair), max(pair))) for pair in pairs] * 2
        unknown = np.array([np.nan if reason else 0.0 for reason in reasons])
        sampling, raw, corrected = (
            (rows @ m * rows).sum(axis=1) for m in (self.sampling, self.raw, self.corrected)
        )
        freedom = self.degrees_of_freedom[start, end]
        errors = total_errors(sampling, raw + unknown, corrected + unknown, freedom, np.inf)
        with_vcov = {
            "corrected": errors.linking_error,
            "standard_error": errors.standard_error,
            "total_error": errors.total_error,
        }
        if interval:
            with_vcov |= dict(zip(("lower", "upper"), errors.interval(estimate), strict=True))
        absent = 0.0 if self.has_vcov else np.nan
        table = pl.DataFrame(
            {
                "from_group": [names[g] for g in start],
                "to_group": [names[g] for g in end],
                "statistic": ["mu"] * len(pairs) + ["sigma"] * len(pairs),
                "estimate": estimate,
                "raw": np.sqrt(np.maximum(raw, 0)) + unknown,
                **{name: values + absent for name, values in with_vcov.items()},
                "truncated": errors.truncated & self.has_vcov,
                "n_units": self.n_units[start, end],
                "reason": pl.Series(reasons, dtype=pl.String),
            }
        )
        return table.fill_nan(None)

    def _display(self) -> tuple[str, pl.DataFrame]:
        return f"Errors of the {self.link.options.describe()}, by {self.options.estimator}", self.table


def linking_error(
    link: Link,
    method: str | None = None,
    vcov: Any = None,
    cluster: Mapping[str, str] | None = None,
    *,
    conventions: str | None = None,
    **options: Any,
) -> LinkingError:
    """How a link would vary over other link items and, given a covariance, over other persons.

    `method` is "jackknife" (the default), "ajk", "sandwich_esw", "sandwich_osw", "sandwich_bosw" or
    "bootstrap" (the default under a robust loss). `vcov` is a Covariance or a labelled table, by default the
    link's own. `cluster` maps items to testlets, by default as the linked table did; `{}` means single items.
    """
    settings = ErrorOptions.of(conventions or link.options.conventions, method=method, **options)
    if cluster is not None and not isinstance(cluster, Mapping):
        raise IrtError("`cluster` must map item names to testlet names, as a dict does.")
    testlets = {
        str(k): str(v)
        for k, v in (link.testlets if cluster is None else cluster).items()
        if v is not None and v == v
    }
    if unknown := sorted(set(testlets) - set(link.parameters.items)):
        raise IrtError(
            f"`cluster` names items that no group has: {', '.join(unknown[:10])}. Check the spelling."
        )
    return estimate_errors(link, settings, units=testlets, vcov=link.covariance(vcov))


def estimate_errors(
    link: Link, options: ErrorOptions, *, units: Mapping[str, str], vcov: Covariance | None
) -> LinkingError:
    """`units` maps items to testlets. An item that it leaves out is its own unit."""
    options = options.for_link(link.options)
    rules, routes = Conventions.named(options.conventions), link.routes
    if vcov is None and (options.method or "").endswith("_bc"):
        raise IrtError(
            f'The estimator "{options.method}" needs the item parameters\' covariance. Give `vcov`.'
        )
    sampling = None if vcov is None else link.sampling(vcov)
    keys = unit_keys(link.parameters.items, units)
    found = Units(routes, keys)
    n_units, freedom = found.behind_pairs()
    counts = {leg: found.count(leg) for legs in routes.legs for leg in legs}
    if rules.count_all_units:
        everything = _count_as_irtlink(link, keys) if options.method == "jackknife" else len(found.names)
        counts, n_units = dict.fromkeys(counts, everything), np.full_like(n_units, everything)

    def factors(estimator: str) -> FloatArray:
        return np.sqrt(routes.per_leg({leg: _factor(estimator, options, n) for leg, n in counts.items()}))

    # A bootstrap's draws carry the same noise as the units' terms, so it is corrected as a sandwich is.
    estimator = "sandwich_bosw" if options.estimator == "bootstrap" else options.estimator
    deletions = [_delete(link, found, p, estimator, rules) for p in range(len(routes.parts))]
    shown = deletions
    if options.estimator == "bootstrap":
        shown = [_delete(link, found, p, "jackknife", rules) for p in range(len(routes.parts))]
    placements, failures = _gather(routes, found, shown)
    linear = options.estimator.startswith("sandwich")
    if options.estimator == "bootstrap":
        draws = _bootstrap(routes, found, options.n_draws or 0, failures)
        moves = routes.moves(draws, factors("bootstrap")) / np.sqrt(len(draws))
    else:
        moves = _moves(routes, placements, factors(estimator), linear)
    raw = moves.T @ moves

    noise, variance = np.zeros_like(raw), np.zeros_like(raw)
    if sampling is not None:
        spread = sampling.over(link.entries)
        variance = spread(link.jacobian.reshape(len(raw), 1, -1)[:, :, link.entries])
        at = None
        if estimator == "jackknife":
            at = placements
        elif estimator == "ajk" and rules.refitted_ajk_correction:
            deletions = [_delete(link, found, p, "jackknife", rules) for p in range(len(routes.parts))]
            at = _gather(routes, found, deletions)[0]
        noise = _noise(link, found, deletions, at, factors(estimator), spread)
    by_name = sorted(range(len(found.names)), key=found.names.__getitem__)
    return LinkingError(
        link=link,
        options=options,
        raw=raw,
        corrected=raw - noise,
        sampling=variance,
        has_vcov=vcov is not None,
        n_units=n_units,
        degrees_of_freedom=freedom,
        not_estimable=_not_estimable(link, found, failures),
        unit_names=tuple(found.names[u] for u in by_name),
        unit_shifts=_moves(routes, placements, routes.per_leg(None), linear)[by_name],
    )


def _factor(estimator: str, options: ErrorOptions, n: int) -> float:
    """What turns the sum of squared changes into a variance that is unbiased for a mean of n units."""
    if n < 2 or estimator in ("sandwich_osw", "sandwich_esw"):
        return 1.0
    if estimator == "bootstrap":
        return (n + 1) / (n - 1)
    return (n - 1) / n if options.jk_scale == "classical" else n / (n - 1)


def _count_as_irtlink(link: Link, keys: Sequence[tuple[str, bool]]) -> int:
    """Its jackknife counts every anchor, or else every item in two groups, whether used or not."""
    counted = link.usable.sum(axis=0) >= (1 if link.options.anchor else 2)
    return len({keys[i] for i in np.flatnonzero(counted).tolist()})


def _delete(link: Link, units: Units, p: int, estimator: str, rules: Conventions) -> Deletions:
    part, members = link.routes.parts[p], units.members[p]
    if estimator == "jackknife":
        return estimators.refitted(part, units.deletions(p))
    if estimator == "ajk":
        return estimators.linearised(part, 1 - units.deletions(p), newton=True)
    plain = estimators.linearised(part, members.astype(float), False, not rules.uncentred_correction)
    if estimator != "sandwich_esw":
        return plain
    # Patterns over all groups would split, and change published errors, whenever a group is added.
    presence = link.usable[:, part.items].T if rules.count_all_units else part.criterion.present
    centred = estimators.linearised(part, estimators.within_patterns(members, presence), newton=False)
    return Deletions(centred.placements, plain.derivative) if rules.uncentred_correction else centred


def _gather(
    routes: Routes, units: Units, deletions: Sequence[Deletions]
) -> tuple[FloatArray, dict[int, str]]:
    """All parts' placements without each unit, and what went wrong in a part, if anything."""
    placements, failures = np.tile(routes.placements, (len(units.names), 1)), {}
    for p, (deleted, rows) in enumerate(zip(deletions, units.of_part, strict=True)):
        sound = np.isfinite(deleted.placements).all(axis=1)
        placements[rows[sound], routes.spans[p]] = deleted.placements[sound]
        if not sound.all():
            failures[p] = f"{routes.parts[p].name} has no solution without {units.names[rows[~sound][0]]}"
    return placements, failures


def _bootstrap(routes: Routes, units: Units, n_draws: int, failures: dict[int, str]) -> FloatArray:
    weights, draws = estimators.bootstrap_weights(len(units.names), n_draws), []
    for p, part in enumerate(routes.parts):
        fits = part.criterion.solve(weights[:, units.of_items[p]], part.fit)
        changes = np.where(fits.converged[:, None], fits.placement - part.fit.placement, 0)
        draws.append(part.fit.placement + estimators.tempered(changes))
        if not fits.converged.all():
            failures.setdefault(
                p, f"{part.name} has no solution in {np.sum(~fits.converged)} bootstrap draws"
            )
    return np.hstack(draws)


def _moves(routes: Routes, placements: FloatArray, factors: FloatArray, linear: bool) -> FloatArray:
    if linear:
        return (placements - routes.placements) @ routes.slopes(routes.placements[None], factors)[0].T
    return routes.moves(placements, factors)


def _noise(
    link: Link,
    units: Units,
    deletions: Sequence[Deletions],
    at: FloatArray | None,
    factors: FloatArray,
    spread: QuadraticForm,
) -> FloatArray:
    """Σ_u (U_u − U) V (U_u − U)ᵀ. The parts compose as they do `at` each unit's placements, or the link's."""
    routes, size = link.routes, 2 * len(link.groups)
    slopes = routes.slopes(routes.placements[None], factors)
    rows = [
        {unit: k for k, unit in enumerate(own.tolist()) if np.isfinite(deleted.placements[k]).all()}
        for own, deleted in zip(units.of_part, deletions, strict=True)
    ]
    whole, total = (
        link.assemble(slopes[0], [part.derivative for part in routes.parts]),
        np.zeros((size, size)),
    )
    length = max(1, _CHUNK // whole.size)
    for first in range(0, len(units.names), length):
        chunk = range(first, min(first + length, len(units.names)))
        composed = slopes if at is None else routes.slopes(at[chunk], factors)
        changes = np.empty((size, len(chunk), whole.shape[1]))
        for k, unit in enumerate(chunk):
            derivatives = [
                deleted.derivative(own[unit]) if unit in own else part.derivative
                for part, deleted, own in zip(routes.parts, deletions, rows, strict=True)
            ]
            changes[:, k] = link.assemble(composed[k % len(composed)], derivatives) - whole
        total += spread(changes)
    return total


def _not_estimable(link: Link, units: Units, failures: Mapping[int, str]) -> dict[tuple[int, int], str]:
    routes, reasons = link.routes, {}
    for pair in combinations(range(len(link.groups)), 2):
        for leg in routes.between(*pair):
            if bridges := units.bridges(leg):
                start, end = (link.groups[g] for g in sorted(routes.parts[leg[0]].groups[list(leg[1:])]))
                reasons[pair] = f"not estimable: the link from {start} to {end} rests on {bridges[0]} alone"
                break
            if leg[0] in failures:
                reasons[pair] = f"not estimable: {failures[leg[0]]}"
    return reasons
