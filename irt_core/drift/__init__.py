"""Item drift: its statistics, and the purification of the anchor."""
