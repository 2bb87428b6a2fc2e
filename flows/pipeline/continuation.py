"""What sets each domain's scale: its reference, a bank, published cycles, a release, and bridges."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from math import sqrt
from statistics import fmean

import polars as pl

from irt_core.options.scale import LinkKind, Matched
from trendlink.flows.pipeline.inputs import Inputs
from trendlink.schemas.items import ONE_DOMAIN
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.published import ALL
from trendlink.schemas.study import Study
from trendlink.schemas.study_file import Scale

Moments = dict[str, tuple[float, float]]  # by cycle: the whole population's mean and SD, in points
ValueMoments = dict[str, dict[str | None, tuple[float, float]]]  # by cycle and jurisdiction


def published_cycles(inputs: Inputs, domain: str) -> list[str]:
    """The cycles with published figures or plausible values, in order."""
    names = {cycle for cycle, domains in inputs.study.published_values.items() if domain in domains}
    names |= set(inputs.published.filter(domain=domain)["cycle"])
    return [name for name in inputs.study.cycle_names if name in names]


def whole_moments(estimates: pl.DataFrame) -> Moments:
    """Those of the cycles for which rows of `estimates` give both, with equal weights for jurisdictions."""
    return {cycle: mixture(list(each.values())) for cycle, each in _by_jurisdiction(estimates).items()}


def _by_jurisdiction(estimates: pl.DataFrame) -> ValueMoments:
    if estimates.is_empty():  # as it mostly is, and planning asks often
        return {}
    whole = estimates.filter(
        pl.col("statistic").is_in(["mean", "sd"]), pl.col("estimate").is_not_null(), grouping=ALL
    )
    figures = {
        (row["cycle"], row.get("jurisdiction", ALL), row["statistic"]): row["estimate"]
        for row in whole.to_dicts()
    }
    moments: ValueMoments = {}
    for (cycle, name, statistic), mean in figures.items():
        if statistic == "mean" and (cycle, name, "sd") in figures:
            moments.setdefault(cycle, {})[None if name == ALL else name] = mean, figures[cycle, name, "sd"]
    return moments


def mixture(moments: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The mean and SD of equally weighted populations with these means and SDs."""
    centre = fmean(mean for mean, _ in moments)
    return centre, sqrt(fmean(sd**2 + (mean - centre) ** 2 for mean, sd in moments))


def reporting_scale(inputs: Inputs, domain: str, of_values: ValueMoments) -> Scale:
    """The constants that turn the trend's units into points.

    Where the study states none, the first published cycle gives them. `of_values` has the moments of
    published plausible values.
    """
    scale = inputs.study.scale(domain)
    moments = whole_moments(inputs.published.filter(domain=domain))
    moments |= {cycle: mixture(list(each.values())) for cycle, each in of_values.items()}
    first = next((moments[cycle] for cycle in inputs.study.cycle_names if cycle in moments), None)
    if first is None or (scale.mean, scale.sd) != (0, 1):
        return scale
    # Rounded, since a publication shows the constants. The figures do not depend on them.
    return scale.model_copy(update={"mean": float(f"{first[0]:.4g}"), "sd": float(f"{first[1]:.4g}")})


def matched_cycles(
    inputs: Inputs,
    analysis: str,
    domain: str,
    members: Mapping[str, Collection[str | None]],
    of_values: ValueMoments,
) -> tuple[dict[str, Matched], list[str]]:
    """The cycles that keep a published or released mean and SD, in the trend's units, and who ties them.

    `members` has the jurisdictions of each cycle with responses. Where there are any, the last such cycle
    ties the scale: through those that the next cycle has too or, if there are none, through all.
    """
    scale, matched, tying = reporting_scale(inputs, domain, of_values), {}, list[str | None]()
    of_table = _by_jurisdiction(inputs.published.filter(domain=domain))
    carried = _by_jurisdiction(inputs.carried.of(analysis=analysis, domain=domain).estimates)
    for cycle, following in pairwise([*members, None]):
        published = of_table.get(str(cycle), {}) | of_values.get(str(cycle), {})
        moments = carried.get(str(cycle), {}) | published
        if names := [name for name in members[str(cycle)] if name in moments]:
            tying = [name for name in names if following and name in members[following]] or names
            mean, sd = mixture([moments[name] for name in tying])
            kind = LinkKind.PUBLISHED if published else LinkKind.CARRIED
            matched[str(cycle)] = Matched((mean - scale.mean) / scale.sd, sd / scale.sd, kind)
    if inputs.study.has_jurisdictions:
        matched = dict(list(matched.items())[-1:])
    return matched, list(filter(None, tying))


def is_on_bank(study: Study, domain: str) -> bool:
    """Whether the headline analysis puts the domain on its bank's metric. irtlink always standardises."""
    name, headline = next(iter(study.analyses.items()))
    return name in study.banks and not study.scale(domain).reference and headline.fit.conventions != "irtlink"


def reference_cycle(inputs: Inputs, domain: str, cycles: Sequence[str]) -> str:
    """The cycle that changes are measured from: the named, the pinned or the first, published or not."""
    known = [
        name for name in inputs.study.cycle_names if name in (*cycles, *published_cycles(inputs, domain))
    ]
    named = inputs.study.scale(domain).reference
    reference = named or inputs.references.get(domain) or known[0]
    if reference not in known:
        where = "[scale]" if domain == ONE_DOMAIN else f"[scale.domains.{domain}]"
        fault = f"has no item of the domain {domain}" if named else "is no longer in the study"
        fix = f"Name one of {some(known)} as reference under {where}."
        raise Refusal(Problem(rule=f'the reference cycle "{reference}" {fault}', fix=fix))
    return reference


def scale_faults(inputs: Inputs, cycles_by_domain: Mapping[str, Sequence[str]]) -> Iterator[Problem]:
    """What keeps a domain's cycles with responses from a place on its published scale."""
    study = inputs.study
    for domain, cycles in cycles_by_domain.items():
        of_domain = "" if domain == ONE_DOMAIN else f" of {domain}"
        published = published_cycles(inputs, domain)
        yield from _moment_faults(inputs, domain, cycles)
        if published and set(published).isdisjoint(cycles) and not is_on_bank(study, domain):
            rule = f"no published cycle{of_domain} has responses, so nothing ties the others to its scale"
            fix = (
                f'Give the cycle "{published[-1]}" its file, or give the first analysis the published item '
                "parameters as a bank, with the published constants and no reference under [scale]."
            )
            yield Problem(file=study.file.name, rule=rule, fix=fix)
        for bridge, earlier in study.bridges.items():
            # Otherwise common items would link the cycles on both sides, and the mode effect become a trend.
            order = study.cycle_names.index
            sides = {order(cycle) >= order(bridge) for cycle in cycles}
            if len(sides) > 1 and not {bridge, earlier} <= set(cycles):
                rule = f'the bridge from "{earlier}" to "{bridge}" needs responses{of_domain} in both samples'
                yield Problem(
                    file=study.file.name, rule=rule, fix="Add its items, or put it in a study of its own."
                )


def part_faults(
    inputs: Inputs, name: str, cycles: Sequence[str], domains: Sequence[str]
) -> Iterator[Problem]:
    """What keeps a subscale with these cycles, or a composite, from its published scale."""
    study, published = inputs.study, published_cycles(inputs, name)
    unbanked = [domain for domain in domains if not is_on_bank(study, domain)]
    file = study.published or study.file.name
    if name in study.composites:
        if published and (untied := [domain for domain in unbanked if not published_cycles(inputs, domain)]):
            rule = f"the composite {name} is published, but nothing ties {some(untied)} to its scale"
            fix = "Add each of its domains' published mean and sd in a cycle with responses."
            yield Problem(file=file, rule=rule, fix=fix)
        return
    yield from _moment_faults(inputs, name, cycles)
    if published and unbanked and set(published).isdisjoint(cycles):
        rule = f"no published cycle of {name} has responses, so nothing ties the others to its scale"
        fix = "Add its published mean and sd in a cycle with responses, or remove its rows."
        yield Problem(file=file, rule=rule, fix=fix)


def _moment_faults(inputs: Inputs, name: str, cycles: Sequence[str]) -> Iterator[Problem]:
    tying = {cycle for cycle, names in inputs.study.published_values.items() if name in names}
    tying |= whole_moments(inputs.published.filter(domain=name)).keys()
    for cycle in published_cycles(inputs, name):
        if cycle in cycles and cycle not in tying:
            of_scale = "" if name == ONE_DOMAIN else f" of {name}"
            rule = f'the cycle "{cycle}" has responses, but no published mean and sd{of_scale}'
            fix = "Add both, for the whole population, or remove its other rows."
            yield Problem(file=inputs.study.published, rule=rule, fix=fix)
