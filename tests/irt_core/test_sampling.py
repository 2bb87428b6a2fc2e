import numpy as np
import pytest

from irt_core import IrtError, sampling
from support.population import fay_weights

rng = np.random.default_rng(1)
SCHOOLS = np.repeat(np.arange(100), 12)
ZONES, HALVES = SCHOOLS // 2, SCHOOLS % 2
WEIGHTS = rng.lognormal(0, 0.3, len(SCHOOLS))
SCORES = rng.normal(size=100)[SCHOOLS] + rng.normal(size=len(SCHOOLS))
MEAN = np.average(SCORES, weights=WEIGHTS)
INFLUENCE = (SCORES - MEAN) / WEIGHTS.sum()
REPLICATED = {
    "half": sampling.jackknife(WEIGHTS, ZONES, HALVES, full=False),
    "full": sampling.jackknife(WEIGHTS, ZONES, HALVES, full=True),
    "fay": sampling.fay(WEIGHTS, fay_weights(WEIGHTS, ZONES, HALVES)),
    "gentle fay": sampling.fay(WEIGHTS, fay_weights(WEIGHTS, ZONES, HALVES, 0.9), 0.9),
}


def variance(design, influence=INFLUENCE):
    return ((design.spread() @ influence) ** 2).sum()


@pytest.mark.parametrize("design", REPLICATED.values(), ids=REPLICATED)
def test_every_paired_scheme_gives_the_variance_of_a_sample_of_two_schools_a_stratum(design):
    totals = np.bincount(SCHOOLS, WEIGHTS * INFLUENCE)
    assert variance(design) == pytest.approx(((totals[::2] - totals[1::2]) ** 2).sum())
    again = [np.average(SCORES, weights=design.replicate(r)) for r in range(design.n_replicates)]
    assert variance(design) == pytest.approx(design.factor * ((again - MEAN) ** 2).sum(), rel=0.01)


@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS[::12][SCHOOLS]], ids=["own", "by school"])
@pytest.mark.parametrize("factor", [0.5, 0.0])
def test_replicates_keep_their_weights_however_they_are_held(weights, factor):
    replicates = fay_weights(weights, ZONES, HALVES, factor)
    design, some = sampling.fay(weights, replicates, factor), np.arange(5, 900, 7)
    assert design.changes.shape[1] == len(np.unique(weights))
    np.testing.assert_allclose(
        [design.replicate(r) for r in range(design.n_replicates)], replicates.T, atol=1e-12
    )
    spread = (replicates.T - weights) * np.sqrt(design.factor)
    assert design.spread().toarray() == pytest.approx(spread)
    assert design.deviations(SCORES[some], some) == pytest.approx(spread[:, some] @ SCORES[some])
    assert (
        len(set(zip(design.primary_units(), SCHOOLS, strict=True))) == len(set(design.primary_units())) == 100
    )


def test_the_published_factors_and_degrees_of_freedom():
    assert sampling.fay(np.ones(4), np.tile([[0.5, 1.5], [1.5, 0.5]], (2, 40))).factor == pytest.approx(0.05)
    assert [REPLICATED[name].factor for name in ("half", "full")] == [1, 0.5]
    assert [REPLICATED[name].n_replicates for name in ("half", "full")] == [50, 100]
    assert [REPLICATED[name].degrees_of_freedom for name in ("half", "full")] == [50, 50]


def test_a_jackknife_doubles_half_1_and_drops_half_0():
    design = sampling.jackknife([1, 2, 3, 4], ["x", "x", "y", "y"], [1, 0, 0, 1], full=True)
    assert [design.replicate(r).tolist() for r in range(4)] == [
        [2, 0, 3, 4],
        [1, 2, 0, 8],
        [0, 4, 3, 4],
        [1, 2, 6, 0],
    ]


def test_equal_clusters_give_the_variance_of_the_mean_of_their_means():
    design = sampling.clustered(np.ones(len(SCHOOLS)), [f"school {k}" for k in SCHOOLS])
    expected = SCORES.reshape(100, 12).mean(axis=1).var(ddof=1) / 100
    assert variance(design, (SCORES - SCORES.mean()) / len(SCORES)) == pytest.approx(expected)
    assert design.degrees_of_freedom == 99


def test_many_persons_are_pooled_without_losing_their_variance():
    scores = np.random.default_rng(2).normal(size=30_000)
    design = sampling.independent(np.ones(len(scores)))
    assert design.spread().shape[0] == sampling.MOST_UNITS
    # A variance from 4000 rows has a relative SD of 2.2%.
    assert variance(design, (scores - scores.mean()) / 30_000) == pytest.approx(1 / 30_000, rel=0.07)


@pytest.mark.parametrize("design", REPLICATED.values(), ids=REPLICATED)
def test_replicates_give_away_the_primary_units(design):
    assert (
        len(set(zip(design.primary_units(), SCHOOLS, strict=True))) == 100 == design.primary_units().max() + 1
    )


def test_primary_units_survive_an_adjustment_of_each_replicate():
    replicates = np.array([REPLICATED["half"].replicate(r) for r in range(50)]).T
    adjusted = replicates * np.random.default_rng(3).uniform(0.95, 1.05, replicates.shape)
    assert sampling.replicated(WEIGHTS, adjusted, 1).primary_units().max() + 1 == 100


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sampling.independent([1, -1]), "not negative"),
        (lambda: sampling.independent([1, np.nan]), "finite"),
        (lambda: sampling.independent([0, 0]), "not all zero"),
        (lambda: sampling.clustered([1, 1], [7, 7]), "one cluster"),
        (lambda: sampling.clustered([1, 1], [7]), "one cluster for each weight"),
        (lambda: sampling.replicated([1, 1], [[1, 1], [1, 1]], 1), "equals the full weight"),
        (lambda: sampling.replicated([1, 1], [[1, 2], [1, -1]], 1), "not negative"),
        (lambda: sampling.replicated([1, 1], [[1, 2], [1, 0]], 0), "must be positive"),
        (lambda: sampling.fay([1, 1], [[1, 2], [1, 0]], 1), "below 1"),
        (lambda: sampling.jackknife([1, 1], [1, 2], [1, 2], full=True), "0 or 1"),
        (lambda: sampling.jackknife([1, 1], [1, 1], [1, 0], full=True), "one jackknife zone"),
    ],
)
def test_a_design_without_meaning_is_refused(make, message):
    with pytest.raises(IrtError, match=message):
        make()
