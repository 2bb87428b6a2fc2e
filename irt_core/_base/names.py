"""How names are ordered, and which columns of a table hold item parameters."""

import re

PARAMETER_COLUMN = re.compile(r"a|c|[bd]([1-9][0-9]*)?|tau[1-9][0-9]*")


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts wave2 before wave10."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name
