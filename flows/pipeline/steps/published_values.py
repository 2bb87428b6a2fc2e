"""Stores the plausible values that other software has published for a cycle."""

from dataclasses import dataclass
from typing import Any

from trendlink.flows.pipeline.inputs import InputFile, require_unchanged
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.read import Read
from trendlink.schemas.study import Cycle


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PublishedValues(Step):
    kind = "published_values"
    version = 1
    follows = (Read,)
    reads_data = True
    checks_input = True

    read_id: Ref
    layout: Cycle
    hashed: dict[str, InputFile]
    columns: dict[str, tuple[str, ...]]  # names or patterns, by domain

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for read in plan.of(Read):
            if columns := plan.inputs.study.published_values.get(read.cycle):
                step = cls(
                    key=read.key,
                    files=read.files,
                    read_id=read.ref("id"),
                    layout=read.layout,
                    hashed=read.hashed,
                    columns=columns,
                )
                plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return {"published_values": self.columns}

    def values(self, domain: str, jurisdiction: str | None = None) -> Ref:
        """(n_persons, n_values), in points."""
        return self.ref(part_name("values", domain, jurisdiction))

    def run(self, job: Job) -> StepOutput:
        from trendlink.flows.ingest.published_values import read_published_values
        from trendlink.flows.ingest.stored import read_stored

        stored = read_stored(job.cycle_file(self.read_id), items=())
        parts, jurisdictions = dict[str, Any](), stored.jurisdictions
        for domain, patterns in self.columns.items():
            values = read_published_values(self.layout, stored, domain, patterns)
            parts |= {
                part_name("values", domain, name): values[rows.to_numpy()]
                for name, rows in jurisdictions.items()
            }
        require_unchanged(self.layout.folder, self.hashed)
        return StepOutput(parts)
