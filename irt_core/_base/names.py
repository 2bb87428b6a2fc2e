"""How names are ordered, and which columns of a table hold item parameters."""

import re

PARAMETER_COLUMN = re.compile(r"a|c|[bd]([1-9][0-9]*)?|tau[1-9][0-9]*")
# With their standard errors, and the metric D.
NUMERIC_COLUMN = re.compile(rf"(se_)?({PARAMETER_COLUMN.pattern})(_se)?|D")


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts wave2 before wave10."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name
