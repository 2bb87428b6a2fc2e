"""Compares a cycle's answers with its calibrated curves: item fit, DIF and position effects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from trendlink.flows.pipeline.gate import findings_facts
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.series import domain_series
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.align import Align
from trendlink.flows.pipeline.steps.score import SampleRef
from trendlink.schemas.items import OTHER_FORMS

if TYPE_CHECKING:
    from irt_core._base.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Examine(Step):
    kind = "examine"
    version = 1
    follows = (Align,)
    effort = 8
    tables = ("item_fit", "item_curves", "item_dif")

    sample: SampleRef
    parameters: Ref
    positions: Ref
    sorting: Ref
    groups: Ref
    schools: Ref
    mean: float  # the population's, on the scale of the parameters
    sd: float
    min_persons: int
    min_schools: int

    @classmethod
    def plan(cls, plan: Plan) -> None:
        options = plan.inputs.study.population
        for series in domain_series(plan):
            for cycle, (score, dimension, moments) in series.cycles.items():
                step = cls(
                    key=series.key._replace(cycle=cycle),
                    after=(series.after,),
                    sample=dimension.sample,
                    parameters=dimension.parameters,
                    positions=score.ref("positions"),
                    sorting=score.ref("sorting"),
                    groups=score.ref("groups"),
                    schools=score.ref("schools"),
                    mean=moments["own_mean"],
                    sd=moments["own_sd"],
                    min_persons=options.min_persons,
                    min_schools=options.min_schools,
                )
                plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {"cycle": self.cycle} | {
            name: getattr(self, name) for name in ("mean", "sd", "min_persons", "min_schools")
        }

    def run(self, job: Job) -> StepOutput:
        from irt_core.review import dif
        from irt_core.review.checks import fitted as checks
        from irt_core.review.fit import fitted_cycle, item_fit
        from irt_core.review.summary import SENATE

        sample, persons = self.sample.load(job), job.load(self.sorting)["persons"]
        responses, design = sample.responses, sample.design
        fitted = fitted_cycle(
            responses, design.weights, job.load(self.parameters), self.cycle, self.mean, self.sd
        )
        fit, curves = item_fit(fitted, self.min_persons)
        columns = job.load(self.groups).get_columns()
        senate = persons.get_column("senate", default=None)
        if senate is not None and not any(
            senate.equals(column) or column.name == SENATE for column in columns
        ):
            columns.append(senate.alias(SENATE))
        group_dif = dif.hide_small(
            dif.group_dif(fitted, design, columns, job.load(self.schools)), self.min_persons, self.min_schools
        )
        findings = [*checks.misfit(fit), *checks.large_dif(group_dif)]
        positions = job.load(self.positions)
        if "form" in persons.columns and len(positions):
            effects, overall = dif.position_effects(
                fitted, design, *_by_form(persons["form"], positions, responses.items)
            )
            fit = fit.join(effects, "item", maintain_order="left")
            findings += checks.position_effect(*overall)
        else:
            fit = fit.with_columns(
                pl.lit(None, pl.Float64).alias(name) for name in ("position_effect", "position_effect_se")
            )
        return StepOutput(
            {"item_fit": fit, "item_curves": curves, "item_dif": group_dif}, findings_facts(findings)
        )


def _by_form(
    forms: pl.Series, positions: pl.DataFrame, items: tuple[str, ...]
) -> tuple["IntArray", "FloatArray"]:
    """Each person's form as a number, and the (n_forms, n_items) positions."""
    import numpy as np

    names = [OTHER_FORMS, *sorted(set(positions["form"]) - {OTHER_FORMS})]
    numbers, places = ({name: number for number, name in enumerate(each)} for each in (names, items))
    matrix = np.full((len(names), len(items)), np.nan)
    for form, item, position in positions["form", "item", "position"].rows():
        matrix[numbers[form], places[item]] = position
    return forms.replace_strict(numbers, default=0, return_dtype=pl.Int64).fill_null(0).to_numpy(), matrix
