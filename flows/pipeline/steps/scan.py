"""Notes the names in a wide file's header, so that a growing item table does not make it be read again."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from trendlink.flows.pipeline.inputs import InputFile, require_unchanged
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Step, StepOutput
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Refusal
from trendlink.schemas.spelling import folded
from trendlink.schemas.study import Cycle


@lru_cache(maxsize=2**16)
def header_hash(store: Store, cell: str) -> str:
    """Keyed hash of a header cell, which could hold a student's name."""
    return store.keyed(folded(cell))[:10]


def layout_settings(layout: Cycle) -> dict[str, Any]:
    return layout.model_dump(
        mode="json", exclude={"name", "folder", "labels", "background"}, exclude_defaults=True
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scan(Step):
    kind = "scan"
    version = 2
    reads_data = True
    checks_input = True

    layout: Cycle
    hashed: dict[str, InputFile]

    @classmethod
    def plan(cls, plan: Plan) -> None:
        for cycle in plan.inputs.study.cycles:
            items = plan.inputs.items.rows_of(cycle.name)
            if not cycle.long and any(item.cycle is None for item in items):
                hashed = {name: plan.inputs.files[name] for name in cycle.files}
                plan.add(cls(key=Key(cycle=cycle.name), files=cycle.files, layout=cycle, hashed=hashed))

    @property
    def settings(self) -> dict[str, Any]:
        return layout_settings(self.layout)

    def run(self, job: Job) -> StepOutput:
        from trendlink.flows.ingest.readers import open_cycle_file

        layout, names = self.layout, set[str]()
        # Reading will refuse too, and report all of the cycle's faults together.
        with suppress(Refusal):
            tables = (open_cycle_file(layout, name, header_only=True) for name in layout.files)
            names = {header_hash(job.store, name) for table in tables for name in table.possible_names}
        require_unchanged(layout.folder, self.hashed)
        return StepOutput({}, {"names": sorted(names)})
