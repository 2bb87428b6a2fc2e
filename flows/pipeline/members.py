"""The jurisdictions that enter a cycle's calibration, and their samples."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref
from trendlink.flows.pipeline.steps.read import Read
from trendlink.flows.pipeline.steps.score import CycleScores, SampleRef, Score, cycle_scores, jurisdictions
from trendlink.schemas.problems import Problem, Problems, Refusal, some, suggestion
from trendlink.schemas.published import ALL

if TYPE_CHECKING:
    from irt_core.data.sample import Sample
    from irt_core.jurisdictions.samples import JurisdictionSample


class MemberRef(NamedTuple):
    sample: SampleRef
    languages: Ref

    @classmethod
    def of(cls, score: Score) -> "MemberRef":
        return cls(score.sample, score.ref("languages"))

    def load(self, job: Job) -> "JurisdictionSample":
        from irt_core.jurisdictions.samples import with_languages

        languages = job.load(self.languages)
        return with_languages(self.sample.load(job), None if languages is None else languages.to_series())


class PooledRef(NamedTuple):
    """A calibration's jurisdictions as one sample, less the responses that unique parameters hold for."""

    members: dict[str, MemberRef]
    unique_cells: Ref | None = None

    def load_members(self, job: Job) -> dict[str, "JurisdictionSample"]:
        return {name: member.load(job) for name, member in self.members.items()}

    def load(self, job: Job) -> "Sample":
        from irt_core.jurisdictions.samples import pooled

        return pooled(self.load_members(job), job.load(self.unique_cells) if self.unique_cells else ())


def calibrated_scores(plan: Plan, analysis: str) -> dict[str, dict[str, CycleScores]]:
    """By domain and cycle, without the placed jurisdictions and those that came after its release."""
    options, scores = plan.inputs.study.analyses[analysis].jurisdictions, cycle_scores(plan)
    if options is None:
        return scores
    for cycles in scores.values():
        for cycle, members in cycles.items():
            in_time = plan.inputs.released.get(cycle, members)
            kept = {
                name: score
                for name, score in members.items()
                if name in in_time and name not in options.placed
            }
            if not kept and all(score.record for score in members.values()):
                rule = f'every jurisdiction of "{cycle}" is placed or late, so none is left to calibrate it'
                raise Refusal(Problem(rule=rule, fix="Take one out of `placed`."))
            cycles[cycle] = CycleScores(kept or members)
    return scores


def sample_of(scores: CycleScores) -> SampleRef | PooledRef:
    if None in scores:
        return scores[None].sample
    return PooledRef({str(name): MemberRef.of(score) for name, score in scores.items()})


def require_named_jurisdictions(plan: Plan) -> None:
    """Refuse a name that no cycle has, as soon as all are read."""
    if plan.inputs.study.has_jurisdictions and all(read.record for read in plan.of(Read)):
        Problems(_unknown(plan, [str(name) for name in jurisdictions(plan)])).refuse_any()


def _unknown(plan: Plan, known: list[str]) -> Iterator[Problem]:
    inputs, study = plan.inputs, plan.inputs.study
    named: Mapping[tuple[str | None, str], list[str]] = {
        **{
            (study.file.name, f"`placed` of [analyses.{name}]"): list(analysis.jurisdictions.placed)
            for name, analysis in study.analyses.items()
            if analysis.jurisdictions
        },
        **{
            (study.file.name, f"[averages.{name}]"): list(each.members)
            for name, each in study.averages.items()
        },
        (study.decisions, "a decision"): [
            row.jurisdiction for row in inputs.decisions.rows if row.jurisdiction and row.action != "accept"
        ],
        (study.published, "a row"): inputs.published["jurisdiction"].unique().sort().to_list(),
    }
    for (file, place), names in named.items():
        for name in dict.fromkeys(name for name in names if name not in known):
            rule = f'{place} names "{name}", which is no jurisdiction of any cycle\'s files'
            yield Problem(file=file, rule=rule, fix=f"{suggestion(name, known)}Name only {some(known)}.")
    for name in (name for name in study.averages if name in (*known, ALL)):
        rule = f"the name of [averages.{name}] is taken"
        yield Problem(file=study.file.name, rule=rule, fix="Give the average another.")
