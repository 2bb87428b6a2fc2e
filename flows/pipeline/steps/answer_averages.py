"""Averages the jurisdictions' answers to the questions that the study declares."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from trendlink.flows.pipeline.averages import PlannedAverage
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.questions import Asked, question_averages
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.answer import AnswerQuestions, as_views
from trendlink.schemas.problems import Problem, Refusal


class AveragedQuestion(NamedTuple):
    asked: Asked
    average: PlannedAverage
    members: dict[str, Ref]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnswerAverages(Step):
    kind = "answer_averages"
    version = 1
    follows = (AnswerQuestions,)
    tables = ("answers", "answer_changes")

    questions: dict[str, AveragedQuestion]

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for analysis in plan.inputs.study.analyses if plan.inputs.study.has_jurisdictions else ():
            steps = {str(step.key.jurisdiction): step for step in plan.of(AnswerQuestions, analysis=analysis)}
            by_average: dict[str, dict[str, AveragedQuestion]] = {}
            asked = next(iter(steps.values())).questions if steps else {}
            for name, question in asked.items():
                failures = [step.facts.get("failures", {}).get(name) for step in steps.values()]
                if all(failures):
                    raise Refusal(Problem(rule=f"[answers.{name}] has no answer", fix=failures[0]))
                for label, planned in question_averages(plan, analysis, question.asked).items():
                    if set(members := planned.average.members) <= steps.keys():
                        refs = {member: steps[member].ref(part_name("estimates", name)) for member in members}
                        by_average.setdefault(label, {})[name] = AveragedQuestion(
                            question.asked, planned, refs
                        )
            for label, questions in by_average.items():
                plan.add(cls(key=Key(analysis, jurisdiction=label), questions=questions))

    @property
    def settings(self) -> dict[str, Any]:
        return {name: each.average.settings | each.asked._asdict() for name, each in self.questions.items()}

    def run(self, job: Job) -> StepOutput:
        from trendlink.flows.pipeline.answering import average_answer

        answers = {}
        for name, (asked, average, refs) in self.questions.items():
            members = {member: job.load(ref) for member, ref in refs.items()}
            if answer := average_answer(str(self.key.jurisdiction), average, asked, members, job):
                answers[name] = answer, list(asked.by)
        return StepOutput(as_views(answers))
