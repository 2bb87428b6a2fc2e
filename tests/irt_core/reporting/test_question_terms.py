"""Which questions a conditioning model holds."""

import numpy as np
import polars as pl
import pytest

from irt_core import IrtError, sampling
from irt_core.reporting.formulas import Question
from irt_core.reporting.question_terms import missing_terms
from irt_core.reporting.sample_data import SampleData

rng = np.random.default_rng(1)
STATE = rng.integers(4, size=300)
FRAME = pl.DataFrame(
    {
        "sex": rng.choice(["f", "m"], 300),
        "state": STATE.astype(str),
        "region": np.where(STATE < 2, "north", "south"),
        "books": rng.choice(["few", "many"], 300),
        "escs": rng.normal(size=300),
        "age": rng.normal(size=300),
    }
)
DATA = SampleData(
    FRAME, dict.fromkeys(["math", "read"], np.zeros((2, 300))), sampling.independent(np.ones(300))
)


def missing(question, by=()):
    parsed = Question.parse(question, by, [*DATA.values, *FRAME.columns])
    return missing_terms(parsed, DATA, FRAME["sex", "state"], FRAME["books", "escs"])


@pytest.mark.parametrize(
    ("question", "by"),
    [
        ("math", ["sex"]),
        ("math", ["region"]),
        ("math ~ escs + sex + books + read", []),
        ("logit(math >= 1) ~ I(sex == 'f')", []),
        ("cor(math, escs)", []),
        ("age", ["sex", "books"]),
    ],
)
def test_a_question_within_the_model_needs_nothing(question, by):
    assert missing(question, by) == ([], [])


@pytest.mark.parametrize(
    ("question", "by", "cells", "n_slopes"),
    [
        ("math", ["sex", "region"], 4, 0),
        ("math", ["books"], 2, 0),  # a covariate's categories have no SDs of their own
        ("math", ["quantiles(escs, 4)"], 4, 0),
        ("math ~ age", [], 0, 1),
        ("age", ["math >= 0"], 0, 1),
        ("math ~ escs", ["sex"], 0, 2),
        ("math ~ escs * region", [], 0, 2),
        ("math ~ I(escs ** 2)", [], 0, 1),
        ("math ~ sex * books", [], 0, 0),
    ],
)
def test_any_other_gets_its_cells_and_a_slope_in_each(question, by, cells, n_slopes):
    groups, covariates = missing(question, by)
    assert groups or covariates
    assert sum(column.n_unique() for column in groups) == cells
    assert sum(column.dtype.is_numeric() for column in covariates) == n_slopes


def test_a_column_inside_an_expression_of_plausible_values_is_refused():
    with pytest.raises(IrtError, match="mixes plausible values with the column age"):
        missing("math ~ I(read * age)")
