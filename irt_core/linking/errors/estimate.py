"""`linking_error`: combine the steps' deletions into the covariances of a whole link."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from irt_core._base.arrays import FloatArray
from irt_core._base.errors import IrtError
from irt_core.data.parameters import Covariance
from irt_core.linking.chains import Chain
from irt_core.linking.covariance import QuadraticForm
from irt_core.linking.errors import estimators
from irt_core.linking.errors.estimators import Deletions
from irt_core.linking.errors.result import LinkingError
from irt_core.linking.errors.units import LinkUnits, unit_keys
from irt_core.linking.link import Link
from irt_core.options.conventions import Conventions
from irt_core.options.link import ErrorOptions
from irt_core.uncertainty import jackknife_factor, not_computed, rests_on_one_unit

_CHUNK = 2_000_000  # numbers in the derivatives of the units that are corrected at a time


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

    `method` is "ajk" (the default for the bisquare), "bootstrap" (under another robust loss), "jackknife"
    (otherwise), "sandwich_esw", "sandwich_osw", "sandwich_bosw", or "none" for standard errors alone. `vcov`
    is by default the link's own. `cluster` maps items to testlets, by default as the linked table did; `{}`
    means single items.
    """
    settings = ErrorOptions.of(conventions or link.options.conventions, method=method, **options)
    if cluster is not None and not isinstance(cluster, Mapping):
        raise IrtError("`cluster` must map item names to testlet names, as a dict does.")
    testlets = {
        str(item): str(testlet)
        for item, testlet in (link.testlets if cluster is None else cluster).items()
        if testlet is not None and testlet == testlet  # NaN is pandas' blank
    }
    if unknown := sorted(set(testlets) - set(link.parameters.items)):
        raise IrtError(
            f"`cluster` names items that no group has: {', '.join(unknown[:10])}. Check the spelling."
        )
    return estimate_errors(
        link, settings, units=testlets, vcov=link.covariance(vcov), count_unused=vcov is None
    )


def estimate_errors(
    link: Link,
    options: ErrorOptions,
    *,
    units: Mapping[str, str],
    vcov: Covariance | None,
    count_unused: bool = True,
) -> LinkingError:
    """The errors of a link. `units` maps items to testlets; an item that it leaves out is its own unit.

    `count_unused` matters only under irtlink's conventions. Its jackknife counts common items that the link
    does not use, except in the form that is given a covariance.
    """
    options = options.for_link(link.options)
    rules, chain, estimator = Conventions.named(options.conventions), link.chain, options.estimator
    keys = unit_keys(link.parameters.items, units)
    link_units = LinkUnits(chain, keys)
    n_units, df = link_units.by_pair()
    counts = {segment: link_units.count(segment) for path in chain.paths for segment in path}
    if rules.count_all_units:
        with_unused = count_unused and estimator == "jackknife"
        n_all = _count_as_irtlink(link, keys) if with_unused else len(link_units.names)
        counts, n_units = dict.fromkeys(counts, n_all), np.full_like(n_units, n_all)

    def factors(name: str) -> FloatArray:
        return np.sqrt(chain.factors({segment: _factor(name, options, n) for segment, n in counts.items()}))

    def deleted_by(name: str) -> list[Deletions]:
        return [_deletions(link, link_units, step, name, rules) for step in range(len(chain.steps))]

    size = 2 * chain.n_cycles
    noise, sampling, covariance_of = np.zeros((size, size)), np.zeros((size, size)), None
    if vcov is not None:
        covariance_of = link.indexed(vcov).quadratic_form(link.entries)
        sampling = covariance_of(link.jacobian.reshape(size, 1, -1)[:, :, link.entries])
    if estimator == "none":
        skipped = not_computed(chain.n_cycles)
        return LinkingError(
            link, options, noise, noise, sampling, vcov is not None, n_units, df, skipped, (), noise[:0]
        )

    deletions = deleted_by("jackknife" if estimator == "bootstrap" else estimator)
    constants, failures = _all_constants(chain, link_units, deletions)
    linear = estimator.startswith("sandwich")
    if estimator == "bootstrap":
        draws = _bootstrap(chain, link_units, options.n_draws or 0, failures)
        changes = chain.changes(draws, factors(estimator)) / np.sqrt(len(draws))
    else:
        changes = _changes(chain, constants, factors(estimator), linear)
    raw = changes.T @ changes

    if covariance_of is not None:
        corrected_as, at = estimator, constants if estimator == "jackknife" else None
        if estimator == "bootstrap":
            # A bootstrap's draws carry the same noise as the units' terms in a sandwich.
            corrected_as = "sandwich_bosw"
            deletions = deleted_by(corrected_as)
        elif estimator == "ajk" and rules.refitted_ajk_correction:
            deletions = deleted_by("jackknife")
            at = _all_constants(chain, link_units, deletions)[0]
        noise = _noise(link, link_units, deletions, at, factors(corrected_as), covariance_of)
    by_name = sorted(range(len(link_units.names)), key=link_units.names.__getitem__)
    return LinkingError(
        link=link,
        options=options,
        raw=raw,
        corrected=raw - noise,
        sampling=sampling,
        has_vcov=vcov is not None,
        n_units=n_units,
        linking_df=df,
        not_estimable=_not_estimable(link, link_units, failures),
        unit_names=tuple(link_units.names[u] for u in by_name),
        unit_shifts=_changes(chain, constants, chain.factors(), linear)[by_name],
    )


def _factor(estimator: str, options: ErrorOptions, n: int) -> float:
    """What turns the sum of squared changes into a variance that is unbiased for a mean of n units."""
    if n < 2 or estimator in ("sandwich_osw", "sandwich_esw"):
        return 1.0
    if estimator == "bootstrap":
        return (n + 1) / (n - 1)
    return jackknife_factor(n) if options.jk_scale == "classical" else n / (n - 1)


def _count_as_irtlink(link: Link, keys: Sequence[tuple[str, bool]]) -> int:
    """irtlink's jackknife counts every anchor, or else every item in two cycles, whether used or not."""
    counted = link.usable.sum(axis=0) >= (1 if link.options.anchor else 2)
    return len({keys[i] for i in np.flatnonzero(counted).tolist()})


def _deletions(link: Link, units: LinkUnits, number: int, estimator: str, rules: Conventions) -> Deletions:
    step, members = link.chain.steps[number], units.members[number]
    if estimator == "jackknife":
        return estimators.refitted(step, units.deletion_weights(number))
    if estimator == "ajk":
        weights = units.deletion_weights(number)
        one_step = estimators.linearised(step, 1 - weights, newton=True)
        # There is no Newton step without a unit that has all the weight, but a refit can turn to the others.
        return one_step if np.isfinite(one_step.constants).all() else estimators.refitted(step, weights)
    plain = estimators.linearised(step, members.astype(float), False, not rules.uncentred_correction)
    if estimator != "sandwich_esw":
        return plain
    # Patterns over all cycles would split, and change published errors, whenever a cycle is added.
    presence = link.usable[:, step.items].T if rules.count_all_units else step.criterion.present
    centred = estimators.linearised(step, estimators.centred_within_patterns(members, presence), newton=False)
    return Deletions(centred.constants, plain.derivative) if rules.uncentred_correction else centred


def _all_constants(
    chain: Chain, units: LinkUnits, deletions: Sequence[Deletions]
) -> tuple[FloatArray, dict[int, str]]:
    """(n_units, n_constants): all steps' constants without each unit. Also why a step failed, if one did."""
    constants, failures = np.tile(chain.constants, (len(units.names), 1)), {}
    for number, (deleted, rows) in enumerate(zip(deletions, units.of_step, strict=True)):
        solved = np.isfinite(deleted.constants).all(axis=1)
        constants[rows[solved], chain.spans[number]] = deleted.constants[solved]
        if not solved.all():
            unit = units.names[rows[~solved][0]]
            failures[number] = f"{chain.steps[number].name} has no solution without {unit}"
    return constants, failures


def _bootstrap(chain: Chain, units: LinkUnits, n_draws: int, failures: dict[int, str]) -> FloatArray:
    """(n_draws, n_constants): all steps' constants in each draw. Adds to `failures` where one fails."""
    weights, draws = estimators.bootstrap_weights(len(units.names), n_draws), []
    for number, step in enumerate(chain.steps):
        solutions = step.criterion.solve(weights[:, units.of_items[number]], step.solution)
        changes = np.where(solutions.converged[:, None], solutions.constants - step.solution.constants, 0)
        draws.append(step.solution.constants + estimators.scaled_to_mean_deviation(changes))
        if n_failed := np.sum(~solutions.converged):
            failures.setdefault(number, f"{step.name} has no solution in {n_failed} bootstrap draws")
    return np.hstack(draws)


def _changes(chain: Chain, constants: FloatArray, factors: FloatArray, linear: bool) -> FloatArray:
    if linear:
        return (constants - chain.constants) @ chain.jacobian(factors).T
    return chain.changes(constants, factors)


def _noise(
    link: Link,
    units: LinkUnits,
    deletions: Sequence[Deletions],
    at: FloatArray | None,
    factors: FloatArray,
    covariance_of: QuadraticForm,
) -> FloatArray:
    """The sampling noise in the raw linking variance, Σ_u (U_u − U) V (U_u − U)ᵀ.

    U is the link's derivative by the item parameters, and U_u that without unit u. The steps compose as they
    do `at` each unit's constants or, without those, at the link's.
    """
    chain, size = link.chain, 2 * len(link.groups)
    jacobian = chain.jacobian(factors)
    rows_by_step = [
        {unit: row for row, unit in enumerate(of_step.tolist()) if np.isfinite(deleted.constants[row]).all()}
        for of_step, deleted in zip(units.of_step, deletions, strict=True)
    ]
    whole = link.chain_rule(jacobian, [step.derivative for step in chain.steps])
    total, length = np.zeros((size, size)), max(1, _CHUNK // whole.size)
    for first in range(0, len(units.names), length):
        chunk = range(first, min(first + length, len(units.names)))
        jacobians = [jacobian] * len(chunk) if at is None else list(chain.jacobians(at[chunk], factors))
        changes = np.empty((size, len(chunk), whole.shape[1]))
        for k, unit in enumerate(chunk):
            derivatives = [
                deleted.derivative(rows[unit]) if unit in rows else step.derivative
                for step, deleted, rows in zip(chain.steps, deletions, rows_by_step, strict=True)
            ]
            changes[:, k] = link.chain_rule(jacobians[k], derivatives) - whole
        total += covariance_of(changes)
    return total


def _not_estimable(link: Link, units: LinkUnits, failures: Mapping[int, str]) -> dict[tuple[int, int], str]:
    chain, reasons = link.chain, {}
    for pair in combinations(range(len(link.groups)), 2):
        for segment in chain.between(*pair):
            if bridges := units.bridges(segment):
                cycles = chain.steps[segment.step].cycles[[segment.start, segment.end]]
                start, end = (link.groups[g] for g in sorted(cycles))
                reasons[pair] = rests_on_one_unit(f"from {start} to {end}", bridges[0])
                break
            if segment.step in failures:
                reasons[pair] = f"not estimable: {failures[segment.step]}"
    return reasons
