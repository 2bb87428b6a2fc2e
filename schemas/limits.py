"""How large input may be. Each limit is well above an international assessment."""

FILE_BYTES = 8 * 2**30  # one data file, after unpacking
# Assessment data pack about 5 to 50 times. Far more is no data file, and is refused before it is unpacked.
PACKING_RATIO = 300
PACKING_FREE_BYTES = 128 * 2**20  # the ratio does not apply below this size
SETTINGS_BYTES = 64 * 2**20  # the study file, the item table or an item bank
COLUMNS = 20_000
ROWS = 200_000_000
CELLS = 8_000_000_000  # rows times columns of a file, and persons times items of a cycle
SHEET_CELLS = 200_000_000
CELL_LENGTH = 32_767
CODES = 1_000  # different codes of one item
MAX_SCORE = 100
OPTIONS = 100  # of a multiple-choice item
GROUPS = 1_000  # different values of one reporting group or conditioning category
HEADER_ROW = 50  # the header is looked for down to this row
