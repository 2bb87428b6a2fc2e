"""The item table: what is an item, where it is found, and how its codes are scored."""

from trendlink.schemas.items.columns import COLUMNS, MISSING_KINDS, MODELS, REQUIRED
from trendlink.schemas.items.rows import item_table
from trendlink.schemas.items.table import ONE_DOMAIN, OTHER_FORMS, Item, ItemTable, Rules

__all__ = [
    "COLUMNS",
    "MISSING_KINDS",
    "MODELS",
    "ONE_DOMAIN",
    "OTHER_FORMS",
    "REQUIRED",
    "Item",
    "ItemTable",
    "Rules",
    "item_table",
]
