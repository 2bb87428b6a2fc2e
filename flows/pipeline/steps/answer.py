"""Answers the questions that the study declares, for those who have only trends.duckdb."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from irt_core._base.errors import IrtError
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.questions import PlannedQuestion, plan_question
from trendlink.flows.pipeline.step import Job, Key, Step, StepOutput
from trendlink.flows.pipeline.steps.contrast import Contrast

if TYPE_CHECKING:
    from irt_core.reporting.analysis import Answer


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnswerQuestions(Step):
    kind = "answer"
    version = 1
    follows = (Contrast,)
    tables = ("answers", "answer_changes")

    questions: dict[str, tuple[PlannedQuestion, ...]]
    published: tuple[str, ...] = ()  # a setting only so that a change of it makes a new version

    @classmethod
    def plan(cls, plan: Plan) -> None:
        study = plan.inputs.study
        for analysis in study.analyses:
            questions = {
                name: plan_question(plan, analysis, declared.question, declared.by, declared.options)
                for name, declared in study.answers.items()
                if analysis == (declared.analysis or next(iter(study.analyses)))
            }
            if questions:
                published = tuple(name for name in questions if study.answers[name].publish)
                plan.add(cls(key=Key(analysis), questions=questions, published=published))

    @property
    def settings(self) -> dict[str, Any]:
        asked = {name: [each.settings for each in planned] for name, planned in self.questions.items()}
        return asked | {name: [*asked[name], {"publish": True}] for name in self.published}

    def run(self, job: Job) -> StepOutput:
        from trendlink.flows.pipeline.answering import answer_question

        figures, changes = [], []
        for name, planned in self.questions.items():
            try:
                question, answer = planned[0], answer_question(planned, job)
            except IrtError as error:
                raise IrtError(f"In [answers.{name}]: {error}") from None
            figures.append(
                _as_view(
                    name, answer, question, pl.concat([answer.table, answer.differences], how="diagonal")
                )
            )
            changes.append(_as_view(name, answer, question, answer.changes))
        return StepOutput(
            {
                "answers": pl.concat(figures, how="diagonal"),
                "answer_changes": pl.concat(changes, how="diagonal"),
            }
        )


def _as_view(name: str, answer: "Answer", question: PlannedQuestion, table: pl.DataFrame) -> pl.DataFrame:
    """With the groupings in one column, as in `estimates`."""
    from irt_core.reporting.crossing import labels_of
    from irt_core.reporting.questions import VERSUS
    from trendlink.flows.ingest.groups import SEPARATOR

    def crossed(columns: list[str]) -> pl.Expr:
        texts = [pl.lit(pl.Series(labels_of(table[column]), dtype=pl.String)) for column in columns]
        return pl.concat_str(texts, separator=SEPARATOR)

    by = list(question.by)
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
