"""The jurisdictions that enter a cycle's calibration, and their samples."""

from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from irt_core._base.errors import IrtError
from irt_core.options.jurisdictions import calibrated_members, name_faults
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref
from trendlink.flows.pipeline.steps.read import Read
from trendlink.flows.pipeline.steps.score import CycleScores, SampleRef, Score, cycle_scores, jurisdictions
from trendlink.schemas.problems import Problem, Problems, Refusal
from trendlink.schemas.spelling import natural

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


def scale_scores(plan: Plan) -> dict[str, dict[str, CycleScores]]:
    """By domain and cycle, the deliveries that the scale may rest on.

    Those of a released cycle are the ones that it was released with. A jurisdiction whose figures are
    suppressed is left out, since the scale's constants and the others' figures would give them away.
    """
    inputs, scores = plan.inputs, cycle_scores(plan)
    if not inputs.study.has_jurisdictions:
        return scores
    for domain, cycles in scores.items():
        for cycle, members in cycles.items():
            in_time, any_score = inputs.released.get(cycle, members), next(iter(members.values()))
            kept = {name: score for name, score in members.items() if name in in_time}
            for name, delivery in inputs.superseded.get(cycle, {}).get(domain, {}).items():
                key, record = Key(None, domain, cycle, name), plan.store.record(delivery.score_id)
                kept[name] = replace(any_score, key=key, id=delivery.score_id, record=record)
            kept = (
                {name: score for name, score in kept.items() if is_reported(plan, score)} or kept or members
            )
            cycles[cycle] = CycleScores({name: kept[name] for name in sorted(map(str, kept), key=natural)})
    return scores


def calibrated_scores(plan: Plan, analysis: str) -> dict[str, dict[str, CycleScores]]:
    """The same without the placed jurisdictions."""
    study, scores = plan.inputs.study, scale_scores(plan)
    options = study.analyses[analysis].jurisdictions
    if options is None or not all(step.record for step in plan.of(Score)):
        return scores
    try:
        calibrated = {
            domain: calibrated_members(cycles, options.placed, study.bridges)
            for domain, cycles in scores.items()
        }
    except IrtError as error:
        raise Refusal(Problem(rule=f"[analyses.{analysis}] cannot be used", fix=str(error))) from None
    return {
        domain: {cycle: CycleScores(members) for cycle, members in cycles.items()}
        for domain, cycles in calibrated.items()
    }


def decided_unique(plan: Plan, score: Score, as_calibrated: bool) -> tuple[str, ...]:
    """The items that decisions make unique in a jurisdiction: today, or in the calibrated delivery."""
    _, domain, cycle, name = score.key
    delivery = plan.inputs.superseded.get(str(cycle), {}).get(str(domain), {}).get(str(name))
    if delivery and as_calibrated:
        return tuple(score.of_items(dict.fromkeys(delivery.unique)))
    return tuple(score.of_items(plan.inputs.decisions.on_items("unique", score.cycle, name)))


def banked_items(plan: Plan, analysis: str) -> dict[str, dict[str, None]]:
    """By jurisdiction: the items for which the analysis's bank gives it parameters of its own."""
    bank, items = plan.inputs.banks.get(analysis), dict[str, dict[str, None]]()
    if bank is not None and "jurisdiction" in bank.columns:
        for name, item in bank["jurisdiction", "item"].drop_nulls().rows():
            items.setdefault(name, {})[item] = None
    return items


def sample_of(scores: CycleScores) -> SampleRef | PooledRef:
    if None in scores:
        return scores[None].sample
    return PooledRef({str(name): MemberRef.of(score) for name, score in scores.items()})


def require_named_jurisdictions(plan: Plan) -> None:
    """Refuse a name that no cycle has, as soon as all are read."""
    inputs, study = plan.inputs, plan.inputs.study
    banked = {study.banks[name]: list(items) for name in study.banks if (items := banked_items(plan, name))}
    if not study.has_jurisdictions:
        rule, fix = "it has rows for single jurisdictions, and the study has none", "Remove those rows."
        Problems(Problem(file=file, rule=rule, fix=fix) for file in banked).refuse_any()
    elif all(read.record for read in plan.of(Read)):
        decided = [row.jurisdiction for row in inputs.decisions.rows if row.action != "accept"]
        named = [
            *(
                (study.file.name, f"`placed` of [analyses.{name}]", analysis.jurisdictions.placed)
                for name, analysis in study.analyses.items()
                if analysis.jurisdictions
            ),
            *((study.file.name, f"[averages.{name}]", each.members) for name, each in study.averages.items()),
            *((file, f"the bank {file}", names) for file, names in banked.items()),
            (study.decisions, "a decision", list(filter(None, decided))),
            (study.published, "a row", inputs.published["jurisdiction"].unique().sort().to_list()),
        ]
        files: dict[str | None, str | None] = {place: file for file, place, _ in named}
        known = [str(name) for name in jurisdictions(plan)]
        Problems(
            Problem(file=files.get(place, study.file.name), rule=rule, fix=fix)
            for place, rule, fix in name_faults(
                {place: names for _, place, names in named}, study.averages, known
            )
        ).refuse_any()


def is_reported(plan: Plan, score: Score) -> bool:
    """Whether a jurisdiction has enough persons and schools for its figures to be shown."""
    options, facts = plan.inputs.study.population, score.facts
    return bool(
        facts.get("n_persons", inf) >= options.min_persons
        and facts.get("n_schools", inf) >= options.min_schools
    )
