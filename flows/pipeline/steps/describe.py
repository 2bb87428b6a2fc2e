"""Computes a cycle's classical statistics, over all its domains: what the review knows before any fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.read import Read
from trendlink.flows.pipeline.steps.score import SampleRef, Score, scores_by_domain

if TYPE_CHECKING:
    from irt_core.review.delivery import Choices


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Describe(Step):
    kind = "describe"
    version = 1
    follows = (Score,)
    effort = 6
    tables = ("item_statistics", "item_categories", "reliability")
    checks_input = True

    content: Ref
    samples: dict[str, SampleRef]  # by domain
    answers: dict[str, Ref]
    sorting: Ref
    groups: Ref
    keyed: tuple[str, ...]  # the items that have a key

    @classmethod
    def plan(cls, plan: Plan) -> None:
        keyed = {
            read.cycle: {row.item for row in plan.inputs.items.rows_of(read.cycle) if row.key}
            for read in plan.of(Read)
        }
        for read, jurisdiction in ((each, name) for each in plan.of(Read) for name in each.jurisdictions):
            by_domain = scores_by_domain(plan, jurisdiction)
            scores = {domain: steps[read.cycle] for domain, steps in by_domain.items() if read.cycle in steps}
            if not scores:
                continue
            first = next(iter(scores.values()))  # every domain has all persons
            step = cls(
                key=Key(cycle=read.cycle, jurisdiction=jurisdiction),
                content=read.content(jurisdiction),
                samples={domain: score.sample for domain, score in scores.items()},
                answers={domain: score.ref("answers") for domain, score in scores.items()},
                sorting=first.ref("sorting"),
                groups=first.ref("groups"),
                keyed=tuple(sorted(keyed[read.cycle].intersection(read.facts.get("items", ())))),
            )
            plan.add(step)

    @property
    def private_settings(self) -> Any:
        return [self.keyed, self.key.jurisdiction]

    def run(self, job: Job) -> StepOutput:
        from irt_core.review.delivery import Answers, Delivery
        from irt_core.review.summary import summarise

        domains = {}
        for domain, ref in self.samples.items():
            sample, answers = ref.load(job), job.load(self.answers[domain])
            domains[domain] = Answers(
                sample.responses, answers["outcomes"], self._choices(job, answers["codes"])
            )
        persons = job.load(self.sorting)["persons"]
        summary = summarise(
            Delivery(
                domains,
                sample.design,
                job.load(self.groups),
                senate=persons.get_column("senate", default=None),
                forms=persons.get_column("form", default=None),
            )
        )
        tables = {
            view: pl.concat(
                getattr(each, field).with_columns(domain=pl.lit(domain))
                for domain, each in summary.domains.items()
            )
            for view, field in zip(self.tables, ("items", "categories", "reliability"), strict=True)
        }
        return StepOutput(tables | {"summary": summary})

    def _choices(self, job: Job, codes: pl.DataFrame) -> "Choices | None":
        """The raw answers to the items with a key, or with several codes for one score."""
        from irt_core.review.delivery import Choices
        from trendlink.flows.ingest.stored import read_stored

        options = (
            codes.filter(pl.col("outcome") >= 0)
            .select("code_id", "item", "form", "code", score=pl.col("outcome").cast(pl.Int64))
            .with_columns(is_keyed=pl.col("item").is_in(self.keyed))
            .filter(
                pl.col("is_keyed") | pl.struct("item", "form", "score").is_duplicated().any().over("item")
            )
        )
        if options.is_empty():
            return None
        raw = read_stored(job.cycle_file(self.content), options["item"].unique(), self.key.jurisdiction)
        cells = raw.responses.join(
            options.select("code_id").with_row_index("option"), "code_id", maintain_order="left"
        )
        # Sums over the answers must not depend on the order of the files' rows.
        cells = cells.sort("option", "person")
        return Choices(options.drop("code_id"), cells["person"].to_numpy(), cells["option"].to_numpy())
