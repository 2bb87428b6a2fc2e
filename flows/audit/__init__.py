"""Where a figure came from, why it moved, and whether it can be reproduced."""
