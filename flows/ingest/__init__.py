"""From a cycle's files to one checked DuckDB file of persons and raw codes."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from trendlink.flows.ingest.layout import placements
from trendlink.schemas.items import ItemTable
from trendlink.schemas.study import Cycle

if TYPE_CHECKING:
    from trendlink.flows.ingest.stored import RawCycle


def ingest_settings(cycle: Cycle, item_table: ItemTable) -> dict[str, Any]:
    """All that an ingest depends on besides the files' bytes. It holds no key and no absolute path."""
    required = sorted({row.column for row in item_table.rows_of(cycle.name) if row.cycle is not None})
    layout = cycle.model_dump(mode="json", exclude={"name", "folder", "labels", "background"})
    return layout | {"items": placements(cycle, item_table), "required": required}


def ingest_cycle(cycle: Cycle, item_table: ItemTable, target: Path) -> "RawCycle":
    """Check the cycle's files and write `target`, which must not exist. A refusal writes nothing."""
    # Imported here, so that planning an update does not load pandera.
    from trendlink.flows.ingest.assemble import read_cycle
    from trendlink.flows.ingest.stored import write_cycle

    write_cycle(raw := read_cycle(cycle, item_table), target)
    return raw
