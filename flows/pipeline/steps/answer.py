"""Answers the questions that the study declares, for those who have only trends.duckdb."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from irt_core._base.errors import IrtError
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.questions import PlannedQuestion, plan_question
from trendlink.flows.pipeline.step import Job, Key, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.merge import Merge

if TYPE_CHECKING:
    from irt_core.reporting.analysis import Answer


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnswerQuestions(Step):
    kind = "answer"
    version = 2
    follows = (Merge,)
    tables = ("answers", "answer_changes")

    questions: dict[str, PlannedQuestion]
    published: tuple[str, ...] = ()  # a setting only so that a change of it makes a new version

    @classmethod
    def plan(cls, plan: Plan) -> None:
        study = plan.inputs.study
        for analysis in study.analyses:
            by_jurisdiction: dict[str | None, dict[str, PlannedQuestion]] = {}
            for name, declared in study.answers.items():
                if analysis == (declared.analysis or next(iter(study.analyses))):
                    for each in plan_question(
                        plan, analysis, declared.question, declared.by, declared.options
                    ):
                        by_jurisdiction.setdefault(each.jurisdiction, {})[name] = each
            for jurisdiction, questions in by_jurisdiction.items():
                published = tuple(name for name in questions if study.answers[name].publish)
                plan.add(
                    cls(
                        key=Key(analysis, jurisdiction=jurisdiction), questions=questions, published=published
                    )
                )

    @property
    def settings(self) -> dict[str, Any]:
        return {
            name: planned.settings | {"jurisdiction": planned.jurisdiction, "publish": name in self.published}
            for name, planned in self.questions.items()
        }

    def run(self, job: Job) -> StepOutput:
        from trendlink.flows.pipeline.answering import answer_in

        answers, parts, failures = {}, dict[str, Any](), {}
        for name, planned in self.questions.items():
            try:
                answer, estimates = answer_in(planned, job)
            except IrtError as error:
                if planned.jurisdiction is None:
                    raise IrtError(f"In [answers.{name}]: {error}") from None
                # Only a question that no jurisdiction can answer is at fault.
                failures[name], estimates = str(error), None
            else:
                answers[name] = answer, list(planned.asked.by)
            if planned.jurisdiction is not None:
                parts[part_name("estimates", name)] = estimates and tuple(estimates)
        facts: dict[str, Any] = {"failures": failures}
        for name, why in failures.items():
            facts.setdefault("notes", []).append(f"{self.key.jurisdiction} has no answer to {name}. {why}")
        return StepOutput(as_views(answers) | parts, facts)


def as_views(answers: Mapping[str, tuple["Answer", list[str]]]) -> dict[str, pl.DataFrame]:
    """The rows of the two views, from each question's answer and groupings."""
    if not answers:
        return {}
    figures, changes = [], []
    for name, (answer, by) in answers.items():
        figures.append(
            _as_view(name, answer, by, pl.concat([answer.table, answer.differences], how="diagonal"))
        )
        changes.append(_as_view(name, answer, by, answer.changes))
    return {
        "answers": pl.concat(figures, how="diagonal"),
        "answer_changes": pl.concat(changes, how="diagonal"),
    }


def _as_view(name: str, answer: "Answer", by: list[str], table: pl.DataFrame) -> pl.DataFrame:
    """With the groupings in one column, as in `estimates`."""
    from irt_core.reporting.crossing import labels_of
    from irt_core.reporting.questions import VERSUS
    from trendlink.flows.ingest.groups import SEPARATOR

    def crossed(columns: list[str]) -> pl.Expr:
        texts = [pl.lit(pl.Series(labels_of(table[column]), dtype=pl.String)) for column in columns]
        return pl.concat_str(texts, separator=SEPARATOR)

    subtracted = [VERSUS + grouping for grouping in by if VERSUS + grouping in table.columns]
    versus = [VERSUS + grouping if VERSUS + grouping in subtracted else grouping for grouping in by]
    keys = table.select(
        group_value=crossed(by) if by else pl.repeat("all", pl.len()),
        versus=crossed(versus) if subtracted else pl.repeat(None, pl.len(), dtype=pl.String),
    )
    rest = pl.DataFrame([column for column in table if column.name not in (*by, *subtracted)])
    return rest.hstack(keys).with_columns(
        pl.col("p_adjusted")
        if "p_adjusted" in table.columns
        else pl.lit(None, pl.Float64).alias("p_adjusted"),
        name=pl.lit(name),
        question=pl.lit(answer.question),
        grouping=pl.lit(SEPARATOR.join(by) or "all"),
    )
