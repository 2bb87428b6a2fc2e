"""Checks a cycle's files, and stores its persons and raw codes in a DuckDB file of their own."""

import errno
import os
from dataclasses import dataclass
from typing import Any

from trendlink.flows.ingest import ingest_cycle, ingest_settings
from trendlink.flows.pipeline.inputs import InputFile, require_unchanged
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput, part_name
from trendlink.flows.pipeline.steps.scan import Scan, header_hash, layout_settings
from trendlink.flows.warehouse.files import put_in_place, sha256_of
from trendlink.schemas.items import ItemTable
from trendlink.schemas.study import Cycle


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Read(Step):
    kind = "read"
    version = 3
    follows = (Scan,)
    effort = 18
    reads_data = True
    checks_input = True

    layout: Cycle
    hashed: dict[str, InputFile]
    items: ItemTable  # the rows that the cycle's files may have

    @classmethod
    def plan(cls, plan: Plan) -> None:
        table = plan.inputs.items
        for cycle in plan.inputs.study.cycles:
            rows, scans = table.rows_of(cycle.name), plan.of(Scan, cycle=cycle.name)
            if header := {name for scan in scans for name in scan.facts.get("names", ())}:
                # Where no item is found, reading says what is wrong.
                rows = [
                    row
                    for row in rows
                    if row.cycle or row.forms or header_hash(plan.store, row.column) in header
                ] or rows
            step = cls(
                key=Key(cycle=cycle.name),
                files=tuple(cycle.paths),
                after=tuple(scan.ref() for scan in scans),
                layout=cycle,
                hashed={name: plan.inputs.files[name] for name in cycle.paths},
                items=table.model_copy(update={"rows": tuple(rows)}),
            )
            plan.add(step)

    @property
    def settings(self) -> dict[str, Any]:
        return layout_settings(self.layout)

    @property
    def private_settings(self) -> Any:
        return ingest_settings(self.layout, self.items)

    @property
    def jurisdictions(self) -> list[str | None]:
        """None alone in a study without any. Until the cycle is read, an empty name stands for them."""
        return list(self.facts.get("jurisdictions", [""])) if self.layout.jurisdiction else [None]

    def content(self, jurisdiction: str | None) -> Ref:
        """For `Job.cycle_file`. Its digest stays the same when another jurisdiction delivers."""
        return self.ref("id" if jurisdiction is None else part_name("content", jurisdiction))

    def run(self, job: Job) -> StepOutput:
        target = job.store.cycle_file(str(self.id))
        with job.store.scratch() as folder:
            draft = folder / "cycle.duckdb"
            stored = ingest_cycle(self.layout, self.items, draft)
            # On a full disk DuckDB closes without a word, and leaves the rows in its log.
            if draft.with_suffix(".duckdb.wal").exists():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            require_unchanged(self.layout.folder, self.hashed)
            put_in_place(draft, target, 0o400)
        facts: dict[str, Any] = {
            "cycle_file": sha256_of(target),
            "items": stored.items,
            "forms": stored.forms,
        }
        facts["notes"] = [f"{self.cycle}: {note.message}" for note in stored.notes]
        facts["unread"] = stored.unread
        parts = {"id": self.id}
        if self.layout.jurisdiction:
            contents = stored.contents()
            facts["jurisdictions"] = list(contents)
            parts |= {part_name("content", name): content for name, content in contents.items()}
        return StepOutput(parts, facts)
