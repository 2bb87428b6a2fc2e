import numpy as np
import polars as pl
import pytest

import irt_core
from irt_core import sampling
from irt_core.data.frames import to_samples
from irt_core.data.parameters import ItemParameters
from irt_core.options.population import PopulationOptions
from irt_core.reporting import likelihoods, regression
from irt_core.reporting.likelihoods import Dimension
from irt_core.reporting.plausible import draw_plausible_values, fit_population_model, sd_ratio
from support.irt import answer, log_likelihoods, make_items, marginal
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


def drawn(sample, groups=None, covariates=None, scale=(0.0, 1.0), threads=1, **options):
    frames = [None if table is None else pl.DataFrame(table) for table in (groups, covariates)]
    dimension = Dimension("x", sample.responses, parameters(*scale))
    model = fit_population_model([dimension], sample.design, *frames, threads=threads)
    return draw_plausible_values(model, PopulationOptions.of(**options), threads=threads)["x"]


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
    values = drawn(sample_of(scores, sampling.independent(weights)), plausible_values=200).ravel()
    repeated = np.repeat(weights, 200)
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


def test_threads_change_no_draw(monkeypatch):
    rng = np.random.default_rng(4)
    design = sampling.clustered(rng.lognormal(0, 0.3, 900), np.arange(900) // 20)
    sample = sample_of(answer(ITEMS, rng.normal(size=900), rng), design)
    groups = {"g": rng.integers(3, size=900)}
    whole = drawn(sample, groups)
    for module in (likelihoods, regression):
        monkeypatch.setattr(module, "CHUNK", 128)
    np.testing.assert_array_equal(drawn(sample, groups), drawn(sample, groups, threads=3))
    assert drawn(sample, groups) == pytest.approx(whole, abs=1e-6)


def assessed(theta, rng, n_items=12, c=0.0):
    """Scores and their item table, for (n_persons, n_dimensions) abilities. Dimensions count from 0."""
    dimension = np.repeat(np.arange(theta.shape[1]), n_items)
    a, b = rng.uniform(1, 2.2, len(dimension)), rng.normal(0, 0.8, len(dimension))
    chance = c + (1 - c) / (1 + np.exp(-a * (theta[:, dimension] - b)))
    names = [f"I{i:03d}" for i in range(len(a))]
    items = pl.DataFrame({"item": names, "dimension": dimension, "a": a, "b": b, "c": c})
    return (rng.random(chance.shape) < chance).astype(float), items


def correlated(rng, n, size, correlation):
    return np.sqrt(correlation) * rng.normal(size=(n, 1)) + np.sqrt(1 - correlation) * rng.normal(
        size=(n, size)
    )


def stacked(result):
    """(n_dimensions, n_persons, n_values)."""
    return np.array([result.values[name] for name in result.dimensions])


def covariance_of(values):
    return np.mean([np.cov(values[:, :, m]) for m in range(values.shape[2])], axis=0)


def test_draws_have_the_exact_posteriors_skew_under_guessing():
    rng = np.random.default_rng(8)
    scores, items = assessed(correlated(rng, 3000, 2, 0.7), rng, n_items=5, c=0.25)
    result = irt_core.plausible_values(scores, items, n=30)
    nodes, frame = np.linspace(-6, 6, 81), pl.DataFrame(scores.astype(int), items["item"].to_list())
    first, second = (
        np.exp(
            log_likelihoods(frame, {row[0]: dict(zip("abc", row[2:], strict=True)) for row in rows}, nodes)
        )
        for rows in (items.rows()[:5], items.rows()[5:])
    )
    grid = np.stack(np.meshgrid(nodes, nodes, indexing="ij"), axis=-1) - result.coefficients[0]
    prior = np.exp(-0.5 * ((grid @ np.linalg.inv(result.covariance)) * grid).sum(axis=-1))
    posterior = first * (second @ prior.T)
    posterior /= posterior.sum(axis=1, keepdims=True)
    means = posterior @ nodes
    variance, third = ((posterior * (nodes - means[:, None]) ** k).sum(axis=1).mean() for k in (2, 3))
    deviations = result.values[0] - means[:, None]
    assert np.abs(result.posterior_mean[:, 0] - means).max() < 0.03
    assert np.mean(deviations**2) == pytest.approx(variance, rel=0.03)
    assert third < -0.03
    assert np.mean(deviations**3) == pytest.approx(third, rel=0.25)


def test_hundreds_of_covariates_and_a_missing_domain_leave_the_spread_and_correlation_alone():
    rng = np.random.default_rng(9)
    covariates = rng.normal(size=(2500, 200))
    theta = covariates @ correlated(rng, 200, 2, 0.8) * 0.04 + 0.8 * correlated(rng, 2500, 2, 0.8)
    scores, items = assessed(theta, rng)
    scores[::2, :12] = np.nan
    plain = irt_core.plausible_values(scores, items, n=1).model.population_covariance
    result = irt_core.plausible_values(scores, items, covariates=pl.DataFrame(covariates), n=30)
    values = stacked(result)
    assert np.isfinite(values).all()
    assert covariance_of(values) == pytest.approx(plain, abs=0.025)
    assert result.model.population_covariance == pytest.approx(covariance_of(values), abs=0.02)
    assert np.corrcoef(values[:, :, 0])[0, 1] == pytest.approx(np.corrcoef(theta.T)[0, 1], abs=0.04)
    assert result.table["explained"].to_numpy() == pytest.approx(1 / 3, abs=0.1)


def test_twelve_subscales_of_one_trait_have_a_nearly_singular_covariance():
    rng = np.random.default_rng(10)
    theta = np.repeat(rng.normal(size=(1200, 1)), 12, axis=1)
    result = irt_core.plausible_values(*assessed(theta, rng, n_items=6, c=0.2), n=4)
    assert 0 < np.linalg.eigvalsh(result.covariance)[0] < 0.01
    assert stacked(result).mean(axis=0).std() == pytest.approx(theta.std(), abs=0.03)
    assert np.corrcoef(stacked(result)[:, :, 0]).mean() > 0.93


def test_values_that_are_drawn_later_go_with_the_given_ones():
    rng = np.random.default_rng(11)
    result = irt_core.plausible_values(*assessed(correlated(rng, 3000, 2, 0.8), rng, n_items=6))
    options = PopulationOptions.of(seed=1)
    later = draw_plausible_values(result.model, options, given=[result.values[0]])
    assert list(later) == ["1"]
    together = covariance_of(np.array([result.values[0], later["1"]]))
    assert together == pytest.approx(covariance_of(stacked(result)), abs=0.03)
    apart = covariance_of(np.array([result.values[0], draw_plausible_values(result.model, options)["1"]]))
    assert apart[0, 1] < together[0, 1] - 0.08


def test_a_group_that_lacks_a_domain_is_placed_by_the_other_and_the_absent_get_no_values():
    rng = np.random.default_rng(12)
    ahead = np.arange(2000) < 300
    scores, items = assessed(correlated(rng, 2000, 2, 0.8) + ahead[:, None], rng)
    scores[ahead, :12], scores[-1] = np.nan, np.nan
    values = stacked(irt_core.plausible_values(scores, items, groups={"ahead": ahead}))
    assert np.isnan(values[:, -1]).all()
    assert values[0, ahead].mean() - values[0, 300:-1].mean() == pytest.approx(0.8, abs=0.2)


def test_coefficients_are_in_the_variables_own_units_with_or_without_components():
    rng = np.random.default_rng(13)
    age, track = rng.normal(180, 6, 4000), rng.choice(["a", "b", None], 4000)
    theta = 0.05 * (age - 180) + 0.5 * (track == "b") + 0.8 * rng.normal(size=4000)
    scores, items = assessed(theta[:, None], rng)
    frame = pl.DataFrame({"age": age, "track": track.tolist()})
    for role in ("covariates", "background"):
        result = irt_core.plausible_values(scores, items.drop("dimension"), n=1, **{role: frame})
        assert result.dimensions == ("all",)
        assert result.terms == ("intercept", "age", "track[b]", "track[blank]")
        assert result.coefficients[1, 0] == pytest.approx(0.05, abs=0.006)
        assert result.coefficients[2:, 0] == pytest.approx([0.5, 0], abs=0.09)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [1, 2]}, "50 persons, but 2 weights"),
        ({"n": 0}, "n cannot be 0"),
        ({"covariates": {"x": [1, 2]}}, "has 2 rows"),
        ({"groups": {"x": [1] * 50}, "covariates": {"x": [1] * 50}}, "x is given twice"),
        ({"schools": [None] * 50}, "schools needs one id"),
        ({"responses": {"I000": [0, 1], "I0001": [1, 0]}}, "does not list: I0001"),
        ({"responses": {"I000": [0, 1]}}, "Nobody with a weight has a response in 1"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    rng = np.random.default_rng(14)
    scores, items = assessed(rng.normal(size=(50, 2)), rng, n_items=3)
    with pytest.raises(irt_core.IrtError, match=message):
        irt_core.plausible_values(**{"responses": scores, "items": items} | change)


def test_a_ratio_of_sds_has_the_variance_of_drawing_its_values_again():
    rng, weights = np.random.default_rng(0), np.ones(200)
    means = rng.normal(size=(200, 1))
    ratios, variances = np.transpose(
        [
            sd_ratio(*(means + sd * rng.normal(size=(200, 5)) for sd in (0.6, 0.3)), weights)
            for _ in range(400)
        ]
    )
    assert ratios.mean() == pytest.approx(np.sqrt((means.var() + 0.36) / (means.var() + 0.09)), abs=0.005)
    assert variances.mean() == pytest.approx(ratios.var(), rel=0.2)
