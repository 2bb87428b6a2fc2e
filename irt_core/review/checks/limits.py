"""The limits that several checks share."""

FEWEST_PERSONS = 30  # behind an item or a group, for a check to judge it
SURE = (
    3.0  # standard errors, for a warning: a study has hundreds of items, and few should be flagged by chance
)
CERTAIN = 4.0  # standard errors, for a finding that stops an update


def many(n_faulty: int, n_items: int) -> bool:
    """Whether faulty items point to a fault of the delivery: a tenth and at least three, or a sixth."""
    return n_faulty >= max(3, min(n_items / 10, 20)) or n_faulty >= max(2, n_items / 6)
