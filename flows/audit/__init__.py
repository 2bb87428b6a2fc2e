"""Where a figure came from, why it moved, and whether it is as it was published."""
