"""From a cycle's files to one checked DuckDB file of persons and raw codes."""

from pathlib import Path
from typing import Any

from trendlink.flows.ingest.layout import placements
from trendlink.schemas.items import ItemTable
from trendlink.schemas.study import Cycle


def ingest_settings(cycle: Cycle, item_table: ItemTable) -> dict[str, Any]:
    """All that an ingest depends on besides the files' bytes. It holds no key and no absolute path."""
    required = sorted({row.column for row in item_table.rows_of(cycle.name) if row.cycle is not None})
    layout = cycle.model_dump(mode="json", exclude={"name", "folder", "labels", "background"})
    return layout | {"items": placements(cycle, item_table), "required": required}


def ingest_cycle(cycle: Cycle, item_table: ItemTable, target: Path) -> None:
    """Check the cycle's files and write `target`, which must not exist. A refusal writes nothing."""
    # Imported here, so that planning an update does not load pandera.
    from trendlink.flows.ingest.assemble import read_cycle
    from trendlink.flows.ingest.stored import write_cycle

    write_cycle(read_cycle(cycle, item_table), target)
