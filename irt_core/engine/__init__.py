"""The likelihood engine: one marginal likelihood, maximised under linear constraints."""
