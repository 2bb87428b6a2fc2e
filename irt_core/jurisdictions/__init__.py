"""Countries or states: one multiple-group calibration a cycle, and a trend for each jurisdiction."""
