"""What sets each domain's scale: its reference, a bank, published cycles, a release, and bridges."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from irt_core.options.scale import LinkKind, Matched
from trendlink.flows.pipeline.inputs import Inputs
from trendlink.schemas.items import ONE_DOMAIN
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.published import ALL
from trendlink.schemas.study import Study
from trendlink.schemas.study_file import Scale

Moments = dict[str, tuple[float, float]]  # by cycle: the whole population's mean and SD, in points


def published_cycles(inputs: Inputs, domain: str) -> list[str]:
    """The cycles with published figures or plausible values, in order."""
    names = {cycle for cycle, domains in inputs.study.published_values.items() if domain in domains}
    names |= set(inputs.published.filter(domain=domain)["cycle"])
    return [name for name in inputs.study.cycle_names if name in names]


def whole_moments(estimates: pl.DataFrame) -> Moments:
    """Those of the cycles for which rows of `estimates` give both."""
    rows = estimates.filter(grouping=ALL).drop_nulls("estimate")
    means, sds = (dict(rows.filter(statistic=name)["cycle", "estimate"].rows()) for name in ("mean", "sd"))
    return {cycle: (means[cycle], sds[cycle]) for cycle in means if cycle in sds}


def reporting_scale(inputs: Inputs, domain: str, of_values: Moments) -> Scale:
    """The constants that turn the trend's units into points.

    Where the study states none, the first published cycle gives them. `of_values` has the moments of
    published plausible values.
    """
    scale = inputs.study.scale(domain)
    moments = whole_moments(inputs.published.filter(domain=domain)) | of_values
    first = next((moments[cycle] for cycle in inputs.study.cycle_names if cycle in moments), None)
    if first is None or (scale.mean, scale.sd) != (0, 1):
        return scale
    # Rounded, since a publication shows the constants. The figures do not depend on them.
    return scale.model_copy(update={"mean": float(f"{first[0]:.4g}"), "sd": float(f"{first[1]:.4g}")})


def matched_cycles(
    inputs: Inputs, analysis: str, domain: str, cycles: Sequence[str], of_values: Moments
) -> dict[str, Matched]:
    """Those of the `cycles` that keep a published or released mean and SD, in the trend's units."""
    scale = reporting_scale(inputs, domain, of_values)
    published = whole_moments(inputs.published.filter(domain=domain)) | of_values
    moments = whole_moments(inputs.carried.of(analysis, domain).estimates) | published
    return {
        cycle: Matched(
            (moments[cycle][0] - scale.mean) / scale.sd,
            moments[cycle][1] / scale.sd,
            LinkKind.PUBLISHED if cycle in published else LinkKind.CARRIED,
        )
        for cycle in cycles
        if cycle in moments
    }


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
        tying = {cycle for cycle, domains in study.published_values.items() if domain in domains}
        tying |= whole_moments(inputs.published.filter(domain=domain)).keys()
        for cycle in published:
            if cycle in cycles and cycle not in tying:
                rule = f'the cycle "{cycle}" has responses, but no published mean and sd{of_domain}'
                yield Problem(
                    file=study.published,
                    rule=rule,
                    fix="Add both, for the whole population, or remove its other rows.",
                )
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
