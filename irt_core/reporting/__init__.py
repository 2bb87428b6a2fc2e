"""Plausible values and the figures that an assessment publishes."""
