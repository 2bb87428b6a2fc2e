"""The checks. Each yields findings, and docs/review.md lists them with their limits."""
