import numpy as np
import polars as pl
import pytest

from irt_core import Covariance, IrtError, link_groups, linking_error

LABELS = [("1", "A", "b"), ("1", "B", "b")]


def test_blocks_give_the_standard_error_of_a_mean_difference():
    table = pl.DataFrame({"group": [1, 1, 2, 2], "item": list("ABAB"), "b": [0.1, 0.5, -0.2, 0.4]})
    matrices = {1: [[0.04, 0.01], [0.01, 0.02]], 2: np.diag([0.03, 0.05])}
    vcov = Covariance.from_blocks(([(g, item, "b") for item in "AB"], own) for g, own in matrices.items())
    errors = linking_error(link_groups(table, method="mgm", vcov=vcov, fixed_scale=True))
    assert errors.sampling[1, 1] == pytest.approx((0.08 + 0.08) / 4)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([(LABELS, np.eye(3))], "square matrix"),
        ([(LABELS, [[1, 0.5], [0, 1]])], "symmetric"),
        ([(LABELS, -np.eye(2))], "negative variance"),
        ([(LABELS, np.eye(2))] * 2, "label twice"),
    ],
)
def test_blocks_that_are_no_covariance_are_refused(blocks, message):
    with pytest.raises(IrtError, match=message):
        Covariance.from_blocks(blocks)
