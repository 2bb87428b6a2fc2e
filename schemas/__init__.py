"""The study file, and the tables that trendlink reads and stores."""
