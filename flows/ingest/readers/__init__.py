"""From files of any format to tables of cells."""

from trendlink.flows.ingest.readers.formats import open_cycle_file, open_table
from trendlink.flows.ingest.readers.item_table import read_item_table
from trendlink.flows.ingest.readers.parameters import read_bank

__all__ = ["open_cycle_file", "open_table", "read_bank", "read_item_table"]
