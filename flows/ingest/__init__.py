"""From a cycle's files to one checked DuckDB file of persons and raw codes."""

from pathlib import Path
from typing import Any

from trendlink.schemas.items import ItemTable
from trendlink.schemas.study import Cycle

FORMAT = 1  # of the stored file


def ingest_settings(cycle: Cycle, item_table: ItemTable) -> dict[str, Any]:
    """All that an ingest depends on besides the files' bytes. It holds no key and no absolute path."""
    items = {
        name: {"column": item.column, "required": item.cycle is not None, "unsure_blank": item.unsure_blank}
        for name, item in item_table.of_cycle(cycle.name).items()
    }
    return cycle.model_dump(mode="json", exclude={"name", "folder"}) | {"items": items, "format": FORMAT}


def ingest_cycle(cycle: Cycle, item_table: ItemTable, target: Path) -> None:
    """Check the cycle's files and write `target`, which must not exist. A refusal writes nothing."""
    # Imported here, so that planning an update loads neither pandera nor DuckDB.
    from trendlink.flows.ingest.assemble import read_cycle
    from trendlink.flows.ingest.stored import write_cycle

    write_cycle(read_cycle(cycle, item_table), target)
