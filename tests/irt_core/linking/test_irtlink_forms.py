"""The forms of call in irtlink's manual."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from irt_core import Covariance, IrtError, link_groups, linking_error
from support.linking import covariance_for, figures, simulated


@pytest.fixture(scope="module")
def case():
    parameters = simulated(3, 6, missing=0.15, seed=1)
    vcov = covariance_for(parameters)
    blocks = []
    for block in vcov.blocks:
        rows = [k for k, (_, _, name) in enumerate(block.labels) if name in "ab"]
        names = ["{1}_{2}".format(*block.labels[k]) for k in rows]
        scale = np.linspace(1, 2, len(rows))  # so that the order matters
        blocks.append((names, block.matrix[np.ix_(rows, rows)] * np.outer(scale, scale)))
    labelled = Covariance.from_blocks(
        ([(group, *name.split("_")) for name in names], matrix)
        for group, (names, matrix) in zip(parameters.groups, blocks, strict=True)
    )
    return parameters.table, labelled, blocks


def sampling(table, vcov):
    return linking_error(link_groups(table, vcov=vcov)).sampling


def test_a_covariance_without_labels_follows_the_rows_of_the_table(case):
    table, labelled, _ = case
    expected = sampling(table, labelled)
    assert_allclose(sampling(table, labelled.matrix), expected, atol=1e-12)
    backwards = np.arange(2 * table.height).reshape(-1, 2)[::-1].ravel()
    assert_allclose(
        sampling(table.reverse(), labelled.matrix[np.ix_(backwards, backwards)]), expected, atol=1e-12
    )


def test_a_covariance_may_come_by_group(case):
    table, labelled, blocks = case
    frames = [pl.DataFrame(matrix[::-1, ::-1], names[::-1], orient="row") for names, matrix in blocks]
    for vcov in ([matrix for _, matrix in blocks], frames, {3: frames[2], 1: blocks[0][1], 2: frames[1]}):
        assert_allclose(sampling(table, vcov), sampling(table, labelled), atol=1e-12)


def test_without_labels_guessing_and_thresholds_follow_a_and_b():
    parameters = simulated(2, 6, mixed=True)
    blocks = []
    for block in covariance_for(parameters).blocks:
        steps = dict(zip(parameters.items, parameters.n_steps[0], strict=True))
        rows = [k for k, (_, item, name) in enumerate(block.labels) if name != "tau1" or steps[item] > 1]
        blocks.append(([block.labels[k] for k in rows], block.matrix[np.ix_(rows, rows)]))
    link = link_groups(parameters, method="haebara")
    expected = linking_error(link, vcov=Covariance.from_blocks(blocks)).sampling
    assert_allclose(linking_error(link, vcov=[matrix for _, matrix in blocks]).sampling, expected, atol=1e-12)


def test_a_covariance_that_does_not_fit_is_refused(case):
    table, _, blocks = case
    matrices = [matrix for _, matrix in blocks]
    misspelt = pl.DataFrame(blocks[0][1], ["I99_a", *blocks[0][0][1:]], orient="row")
    for vcov, message in (
        (np.eye(5), f"needs {2 * table.height} rows"),
        (matrices[:2], "lists 2 matrices"),
        ({1: matrices[0], 7: matrices[1]}, "has matrices for 1, 7"),
        ([misspelt, *matrices[1:]], "I99_a"),
        ([-matrices[0], *matrices[1:]], "negative variance"),
        ("vcov.csv", "must be a matrix of numbers"),
    ):
        with pytest.raises(IrtError, match=message):
            link_groups(table, vcov=vcov)


@pytest.mark.parametrize("approach", ["joint", "joint_restricted"])
def test_simultaneous_stocking_lord_is_the_pairwise_criterion(approach):
    links = [link_groups(simulated(), approach, "sl", variant=v) for v in ("simultaneous", "pairwise")]
    assert_allclose(*map(figures, links))


def test_without_a_linking_error_the_standard_error_remains(case):
    link = link_groups(case[0], vcov=case[1])
    none, usual = (linking_error(link, method).changes for method in ("none", None))
    assert none["standard_error"].to_list() == usual["standard_error"].to_list()
    assert all(none[name].is_null().all() for name in ("raw", "corrected", "total_error", "lower"))
    assert set(none["reason"]) == {'not computed: errors = "none"'}
