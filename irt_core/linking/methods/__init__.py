"""The linking methods. Each is a `Criterion`: estimating equations with one term for each item."""
