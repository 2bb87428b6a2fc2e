"""The likelihood engine: one marginal likelihood, under constraints and penalties."""
