"""Links between separately calibrated groups, and their errors."""
