"""Stores a cycle's background columns apart from its responses, so that a new one rereads none of those."""

from dataclasses import dataclass
from typing import Any

from trendlink.flows.pipeline.inputs import InputFile, require_unchanged
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.read import Read
from trendlink.schemas.study import Cycle


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Background(Step):
    kind = "background"
    version = 1
    follows = (Read,)
    effort = 10
    reads_data = True
    checks_input = True

    read_id: Ref  # it stands for the files' layout too
    layout: Cycle
    hashed: dict[str, InputFile]

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for read in plan.of(Read):
            if read.layout.background:
                plan.add(
                    cls(
                        key=read.key,
                        files=read.files,
                        read_id=read.ref("id"),
                        layout=read.layout,
                        hashed=read.hashed,
                    )
                )

    @property
    def settings(self) -> dict[str, Any]:
        return {"background": sorted(self.layout.background), "labels": self.layout.labels}

    def run(self, job: Job) -> StepOutput:
        from trendlink.flows.ingest.background import read_background
        from trendlink.flows.ingest.stored import read_stored

        stored = read_stored(job.cycle_file(self.read_id), items=())
        background = read_background(self.layout, stored)
        require_unchanged(self.layout.folder, self.hashed)
        parts = {
            **{
                part_name("columns", name): background.columns[rows]
                for name, rows in stored.jurisdictions.items()
            },
            "value_labels": background.value_labels,
            "variable_labels": background.variable_labels,
        }
        return StepOutput(parts, {"notes": [f"{self.cycle}: {note.message}" for note in background.notes]})
