"""From a study to the tables of a version: its inputs, the plan, and the steps."""
