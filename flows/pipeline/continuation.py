"""What sets each domain's scale in a study."""

from collections.abc import Sequence

from trendlink.flows.pipeline.inputs import Inputs
from trendlink.schemas.items import ONE_DOMAIN
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.study import Study


def is_on_bank(study: Study, domain: str) -> bool:
    """Whether the headline analysis puts the domain on its bank's metric. irtlink always standardises."""
    name, headline = next(iter(study.analyses.items()))
    return name in study.banks and not study.scale(domain).reference and headline.fit.conventions != "irtlink"


def reference_cycle(inputs: Inputs, domain: str, cycles: Sequence[str]) -> str:
    """The cycle that changes are measured from: the named, the pinned, or the first."""
    known = list(cycles)
    named = inputs.study.scale(domain).reference
    reference = named or inputs.references.get(domain) or known[0]
    if reference not in known:
        where = "[scale]" if domain == ONE_DOMAIN else f"[scale.domains.{domain}]"
        fault = f"has no item of the domain {domain}" if named else "is no longer in the study"
        fix = f"Name one of {some(known)} as reference under {where}."
        raise Refusal(Problem(rule=f'the reference cycle "{reference}" {fault}', fix=fix))
    return reference
