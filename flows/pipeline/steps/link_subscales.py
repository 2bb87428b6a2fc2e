"""Links a domain's cycles once more for each subscale, by that subscale's items alone."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from irt_core.review.findings import Finding, Severity
from trendlink.flows.pipeline.gate import findings_facts
from trendlink.flows.pipeline.members import calibrated_scores
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.link import DIGITS, STANDARD, LinkCycles
from trendlink.schemas.items.subscales import subscales_of

if TYPE_CHECKING:
    from irt_core.trend.result import Trend


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinkSubscales(Step):
    kind = "link_subscales"
    version = 2
    follows = (LinkCycles,)
    effort = 3

    link: LinkCycles
    link_inputs: dict[str, Ref]
    # By classification, subscale and cycle: the items that anyone was given. A cycle without any is left out.
    classifications: dict[str, dict[str, dict[str, list[str]]]]

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for link in plan.of(LinkCycles):
            domain = str(link.key.domain)
            if subscales := subscales_of(plan.inputs.items, plan.inputs.study, domain):
                scores = calibrated_scores(plan, str(link.key.analysis))[domain]
                given = {cycle: set(score.given) for cycle, score in scores.items()}
                classifications = {
                    column: {
                        name: {cycle: own for cycle in given if (own := sorted(given[cycle] & set(items)))}
                        for name, items in of_column.items()
                    }
                    for column, of_column in subscales.items()
                }
                step = cls(
                    key=link.key,
                    files=link.files,
                    after=(link.ref(),),
                    link=link,
                    link_inputs=link.inputs(),
                    classifications=classifications,
                )
                plan.add(step)

    @property
    def subscales(self) -> dict[str, dict[str, list[str]]]:
        """Those that some cycle has."""
        return {
            name: items for column in self.classifications.values() for name, items in column.items() if items
        }

    @property
    def settings(self) -> dict[str, Any]:
        return self.link.settings | {"link_version": self.link.version, "subscales": self.subscales}

    def runs(self, subscale: str) -> list[list[str]]:
        """The runs of cycles that the subscale's items link."""
        return list(self.facts["runs"][subscale] if self.record else [list(self.subscales[subscale])])

    def moments(self, subscale: str, cycle: str) -> dict[str, float]:
        """`mean` and `sd` in the units of the domain's trend, and `own_*` on the calibration's scale."""
        return dict(self.facts["moments"][subscale][cycle] if self.record else STANDARD)

    def parameters(self, subscale: str, cycle: str) -> Ref:
        return self.ref(f"parameters:{subscale}:{cycle}")

    def errors(self, subscale: str, run: list[str]) -> Ref:
        return self.ref(f"errors:{subscale}:{run[0]}")

    def run(self, job: Job) -> StepOutput:
        from irt_core.trend.subscales import subscale_trends

        @cache
        def link(cycles: tuple[str, ...], items: frozenset[str] | None) -> "Trend":
            return self.link.relinked(job, cycles, items)

        parts: dict[str, Any] = {}
        facts: dict[str, Any] = {"runs": {}, "moments": {}}
        findings = []
        for name, items in self.subscales.items():
            domain = {
                cycle: (self.link.facts[cycle]["mean"], self.link.facts[cycle]["sd"]) for cycle in items
            }
            trends = subscale_trends(link, {item for own in items.values() for item in own}, domain)
            facts["runs"][name] = runs = [list(trend.link.groups) for trend in trends]
            findings += [_unlinked(name, before[-1], after[0]) for before, after in pairwise(runs)]
            for run, trend in zip(runs, trends, strict=True):
                parts[f"errors:{name}:{run[0]}"] = trend.errors
                for c, cycle in enumerate(run):
                    parts[f"parameters:{name}:{cycle}"] = trend.link.parameters.of_group(cycle)
                    moments = {"mean": trend.mean[c], "sd": trend.sd[c]}
                    moments |= {"own_mean": trend.link.own_mean[c], "own_sd": trend.link.own_sd[c]}
                    rounded = {key: round(float(value), DIGITS) for key, value in moments.items()}
                    facts["moments"].setdefault(name, {})[cycle] = rounded
        return StepOutput(parts, facts | findings_facts(findings))


def _unlinked(subscale: str, earlier: str, later: str) -> Finding:
    return Finding(
        "subscale_not_linked",
        Severity.WARNING,
        f"the items of {subscale} do not link {later} to {earlier}, so it has no change between them",
        "A subscale's trend needs common items of its own. Check the classification, or merge subscales.",
        domain=subscale,
        cycle=later,
        versus=earlier,
    )
