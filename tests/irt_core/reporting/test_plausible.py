from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from irt_core import sampling
from irt_core.data.frames import to_samples
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.options.population import PopulationOptions
from irt_core.reporting import plausible, regression
from irt_core.reporting.plausible import draw_plausible_values
from support.irt import answer, make_items, marginal
from support.population import estimated, figure, table_of

ITEMS = make_items(14, partial_credit=2, guessing=2)


def parameters(shift=0.0, stretch=1.0):
    rows = [
        [
            item["a"] / stretch,
            shift + stretch * item["b"],
            item["c"],
            *stretch * np.array([*item["tau"], np.nan])[:2],
        ]
        for item in ITEMS.values()
    ]
    return ItemParameters.from_stacked(["1"], list(ITEMS), np.array([rows]))


def sample_of(scores, design=None):
    return to_samples([scores], designs=design and [design])["1"]


def drawn(sample, groups=None, covariates=None, scale=(0.0, 1.0), **options):
    frames = [None if table is None else pl.DataFrame(table) for table in (groups, covariates)]
    return draw_plausible_values(sample, parameters(*scale), "1", *frames, PopulationOptions.of(**options))


def test_groups_keep_their_means_sds_and_tails_even_with_a_tiny_weight():
    rng = np.random.default_rng(1)
    wide = np.arange(12_000) < 6000
    theta = np.where(wide, -0.5, 0.6) + np.where(wide, 1.3, 0.6) * rng.normal(size=len(wide))
    sample = sample_of(answer(ITEMS, theta, rng), sampling.independent(np.where(wide, 1e-4, 1)))
    values = drawn(sample, {"kind": wide})
    for own in (wide, ~wide):
        assert values[own].mean() == pytest.approx(theta[own].mean(), abs=0.03)
        assert values[own].std() == pytest.approx(theta[own].std(), abs=0.04)
        assert np.quantile(values[own], 0.1) == pytest.approx(np.quantile(theta[own], 0.1), abs=0.06)


def test_draws_have_the_mean_and_sd_of_maximum_likelihood():
    from scipy.optimize import minimize

    rng = np.random.default_rng(2)
    scores, weights = answer(ITEMS, rng.normal(0.7, 1.2, 500), rng, missing=0.3), rng.lognormal(0, 0.5, 500)
    best = minimize(lambda x: -weights @ marginal(scores, ITEMS, *x), [0.7, 1.2], tol=1e-2).x
    values = drawn(sample_of(scores, sampling.independent(weights)), plausible_values=400).ravel()
    repeated = np.repeat(weights, 400)
    assert np.average(values, weights=repeated) == pytest.approx(best[0], abs=0.008)
    assert np.sqrt(np.cov(values, aweights=repeated)) == pytest.approx(best[1], abs=0.012)


def test_covariates_keep_their_relation_to_ability_despite_blanks_and_twins():
    rng = np.random.default_rng(3)
    status, track = rng.normal(size=6000), rng.integers(2, size=6000)
    theta = 0.6 * status + 0.5 * track + 0.6 * rng.normal(size=6000)
    known = np.arange(6000) >= 600
    columns = {
        "status": np.where(known, 50 + 10 * status, np.nan),
        "twin": np.where(known, -status, np.nan),
        "constant": np.ones(6000),
        "empty": [None] * 6000,
        "track": [("general", "academic")[k] if i % 10 else None for i, k in enumerate(track)],
    }
    sample = sample_of(answer(ITEMS, theta, rng))

    def slopes(values):
        return np.linalg.lstsq(np.column_stack([status, track, np.ones(6000)])[known], values[known])[0][:2]

    assert slopes(drawn(sample, covariates=columns).mean(axis=1)) == pytest.approx(slopes(theta), abs=0.04)
    assert slopes(drawn(sample).mean(axis=1))[0] < 0.5


def test_schools_keep_their_differences_so_that_the_error_is_not_too_small():
    rng = np.random.default_rng(4)
    schools = np.arange(6000) // 30
    theta = 0.6 * rng.normal(size=200)[schools] + 0.8 * rng.normal(size=6000)
    design = sampling.clustered(np.ones(6000), schools)
    scores = answer(ITEMS, theta, rng)
    values = drawn(sample_of(scores, design))
    error = figure(table_of(estimated(values, design, sd=theta.std())))["standard_error"]
    if_seen = theta.reshape(200, 30).mean(axis=1).std(ddof=1) / np.sqrt(200)
    # The test's error variance, about 0.4, adds to that of the sample.
    assert error == pytest.approx(np.sqrt(if_seen**2 + 0.4 / 6000), rel=0.04)
    blind = drawn(sample_of(scores))
    assert figure(table_of(estimated(blind, design, sd=theta.std())))["standard_error"] < 0.9 * if_seen


def test_schools_as_groups_and_groups_of_one_extreme_person_do_no_harm():
    rng = np.random.default_rng(5)
    schools = np.arange(1500) // 50
    theta = np.concatenate([[9, -9], rng.normal(size=1498)])
    sample = sample_of(answer(ITEMS, theta, rng), sampling.clustered(np.ones(1500), schools))
    values = drawn(sample, {"school": schools, "rare": np.minimum(np.arange(1500), 2)})
    assert values[2:].std() == pytest.approx(1, abs=0.07)
    assert np.abs(values[:2]).max() < 8


@pytest.fixture(scope="module")
def small():
    rng = np.random.default_rng(6)
    scores = answer(ITEMS, rng.normal(size=400), rng, missing=0.1)
    return scores, rng.lognormal(0, 0.3, 400), rng.choice(["f", "m"], 400)


def test_the_order_of_rows_and_columns_and_the_unit_of_weights_change_nothing(small):
    scores, weights, sex = small
    order = np.random.default_rng(7).permutation(400)
    values = drawn(sample_of(scores, sampling.independent(weights)), {"sex": sex})
    shuffled = sample_of(
        scores[order].select(scores.columns[::-1]), sampling.independent(80 * weights[order])
    )
    assert drawn(shuffled, {"sex": sex[order]}) == pytest.approx(values[order], abs=1e-5)


def test_the_seed_changes_the_draws_and_the_scale_only_moves_them(small):
    sample = sample_of(small[0])
    values = drawn(sample)
    assert np.abs(drawn(sample, seed=1) - values).mean() > 0.2
    assert drawn(sample, scale=(500, 100)) == pytest.approx(500 + 100 * values, abs=0.01)


def test_the_rules_for_scoring_count_and_a_person_without_answers_gets_none(small):
    sample = sample_of(small[0])
    harsher = np.maximum(sample.responses.scores, 0)
    harsher[0] = -1
    values = drawn(
        replace(sample, scoring=Responses(sample.responses.items, harsher, sample.responses.max_scores))
    )
    assert np.isnan(values[0]).all()
    assert values[1:].mean() < drawn(sample).mean() - 0.1


def test_threads_and_chunks_change_no_draw(monkeypatch):
    rng = np.random.default_rng(4)
    design = sampling.clustered(rng.lognormal(0, 0.3, 900), np.arange(900) // 20)
    sample = sample_of(answer(ITEMS, rng.normal(size=900), rng), design)
    groups, options = pl.DataFrame({"g": rng.integers(3, size=900)}), PopulationOptions.of()
    alone = draw_plausible_values(sample, parameters(), "1", groups, None, options)
    for module in (plausible, regression):
        monkeypatch.setattr(module, "CHUNK", 128)
    shared = draw_plausible_values(sample, parameters(), "1", groups, None, options, threads=3)
    np.testing.assert_array_equal(alone, shared)
