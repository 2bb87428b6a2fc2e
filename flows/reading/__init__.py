"""From files of any format to tables of cells."""

from trendlink.flows.reading.formats import open_table
from trendlink.flows.reading.settings import read_bank, read_item_table

__all__ = ["open_table", "read_bank", "read_item_table"]
