"""A cycle's data as the review sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from irt_core._base.arrays import Frozen, IntArray, ScoreArray
from irt_core.data.sample import Responses
from irt_core.sampling import SamplingDesign

OMITTED, NOT_REACHED = -2, -3


@dataclass(frozen=True, eq=False)
class Choices:
    """The raw answers to the items that have more codes than scores."""

    options: pl.DataFrame  # item, form (null for all), code, score, is_keyed
    persons: IntArray  # (n_answers,)
    chosen: IntArray  # (n_answers,): a row of `options`


@dataclass(frozen=True, eq=False)
class Answers(Frozen):
    """One domain, with a row for every person of the cycle."""

    responses: Responses  # under the rules for calibration
    outcomes: ScoreArray  # like `responses.scores`: a score, MISSING, OMITTED or NOT_REACHED
    choices: Choices | None = None


@dataclass(frozen=True, eq=False)
class Delivery(Frozen):
    domains: Mapping[str, Answers]
    design: SamplingDesign
    groups: pl.DataFrame = field(default_factory=pl.DataFrame)  # text, one column for each grouping
    senate: pl.Series | None = None  # each person's stratum of the senate weights, as text
    forms: pl.Series | None = None  # each person's form, where the study names it
