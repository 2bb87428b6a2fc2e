"""The table of the models behind the plausible values."""

from trendlink.schemas.results.columns import CYCLE, SCOPE
from trendlink.schemas.results.rounding import Rounding
from trendlink.schemas.results.table import count, number, persons, proportion, table, text

TABLES = {
    "conditioning": table(
        "One row for each cycle's latent regression in a domain or subscale, and one for each thing in it.",
        ["cycle", "role", "variable"],
        SCOPE | CYCLE,
        {
            "role": text(
                "model for the whole; group, covariate or school for what enters directly; background for "
                "what enters through principal components; dimension for another of its domains or "
                "subscales."
            ),
            "variable": text(
                "The grouping, column or other dimension; NULL for model and school.", nullable=True
            ),
            "kind": text("A variable's: category or number.", nullable=True),
            "n_contrasts": count("Its columns in the design, with a blank as a category.", nullable=True),
            "n_components": count("The model's principal components of the background.", nullable=True),
            "variance_kept": proportion("The share of a variable's variance that the model holds."),
            "n_persons": persons("The persons who took part, and have plausible values."),
            "n_answered": persons(
                "Those with a response in this dimension, or in both for the role dimension."
            ),
            "explained": proportion(
                "The share of the variance of ability that groups, covariates and background explain."
            ),
            "reliability": proportion("The share that the persons' posterior means have."),
            "correlation": number("Of the abilities in the two dimensions.", rounding=Rounding.PROPORTION),
        },
    ),
}
