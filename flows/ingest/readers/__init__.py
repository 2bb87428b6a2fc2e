"""From files of any format to tables of cells."""

from trendlink.flows.ingest.readers.formats import open_table
from trendlink.flows.ingest.readers.settings import read_bank, read_item_table

__all__ = ["open_table", "read_bank", "read_item_table"]
