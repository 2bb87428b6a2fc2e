"""Every table of trends.duckdb, described once.

A later format may add tables and columns, and never renames or drops one: see flows/warehouse/migrate.py.
"""

from trendlink.schemas.results import (
    answers,
    figures,
    items,
    jurisdictions,
    link,
    population,
    provenance,
    review,
)

# Those that steps compute, and that `verify` computes again.
FIGURES = figures.TABLES | link.TABLES | items.TABLES | review.FIGURES | population.TABLES | answers.TABLES
FIGURES |= jurisdictions.TABLES
TABLES = FIGURES | review.RECORDS | provenance.TABLES
