"""Linking errors and standard errors, written once against the estimating equations."""
