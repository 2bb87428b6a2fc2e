import numpy as np
import polars as pl
import pytest
from scipy import stats

from irt_core import IrtError, sampling
from irt_core.reporting.estimates import to_reporting_scale
from support.population import estimated, fay_weights, figure, made_up_values, plainly, table_of

rng = np.random.default_rng(1)
SCHOOLS = np.repeat(np.arange(120), 30)
N = len(SCHOOLS)
SEX = rng.choice(["f", "m"], N)
WEIGHTS = rng.lognormal(0, 0.3, N)
VALUES = made_up_values(0.5 * rng.normal(size=120)[SCHOOLS] + rng.normal(size=N) + 0.4 * (SEX == "f"), rng)
EVERY_GAP = ["mean", "sd", "percentiles", "levels"]


@pytest.mark.parametrize("scheme", ["fay", "jackknife"])
def test_figures_and_errors_are_those_of_recomputing_under_each_replicate_and_draw(scheme):
    zones, halves = SCHOOLS // 2, SCHOOLS % 2
    design = {
        "fay": sampling.fay(WEIGHTS, fay_weights(WEIGHTS, zones, halves)),
        "jackknife": sampling.jackknife(WEIGHTS, zones, halves, full=False),
    }[scheme]
    table = table_of(estimated(VALUES, design, {"sex": SEX}, percentiles=[10, 50], gaps=EVERY_GAP))
    values = to_reporting_scale(VALUES, WEIGHTS, 500, 100)
    every = [WEIGHTS, *(design.replicate(r) for r in range(design.n_replicates))]

    def recomputed(statistic, group):
        own = (group == SEX) | (group == "all")
        if not statistic.startswith("p"):
            return np.array([[plainly(statistic, v, w[own]) for v in values[own].T] for w in every])
        # Woodruff's method replicates the share below a percentile, and maps its interval back.
        results = []
        for draw in values[own].T:
            order = np.argsort(draw)
            middles = (np.cumsum(WEIGHTS[own][order]) - WEIGHTS[own][order] / 2) / WEIGHTS[own].sum()
            cut = np.interp(float(statistic[1:]) / 100, middles, draw[order])
            below = np.array([np.average(draw <= cut, weights=w[own]) for w in every])
            margin = stats.norm.ppf(0.975) * np.sqrt(design.factor * ((below - below[0]) ** 2).sum())
            lower, upper = np.interp([below[0] - margin, below[0] + margin], middles, draw[order])
            results.append(cut - (below - below[0]) * (upper - lower) / (2 * margin))
        return np.transpose(results)

    for statistic in table["statistic"].unique():
        groups = {group: recomputed(statistic, group) for group in ("all", "f", "m")}
        for row in table.filter(statistic=statistic).to_dicts():
            results = groups[row["group_value"]] - groups.get(row["versus"], 0)
            within = design.factor * ((results[1:] - results[0]) ** 2).sum(axis=0).mean()
            error = np.sqrt(within + 1.2 * results[0].var(ddof=1))
            assert (row["estimate"], row["standard_error"]) == pytest.approx((results[0].mean(), error))


def test_errors_of_independent_normal_scores_are_the_textbook_s():
    scores = np.random.default_rng(2).normal(size=(40_000, 8))
    estimates = estimated(scores, sampling.independent(np.ones(len(scores))))
    table = table_of(estimates).with_columns(standard_error=np.sqrt(estimates.variance.sampling))
    textbook = {"mean": 100, "sd": 70.71, "p50": 125.33, "p90": 170.94, "share_at_or_above_560": 0.4461}
    for statistic, error in textbook.items():
        assert figure(table, statistic)["standard_error"] == pytest.approx(error / 200, rel=0.05)


def test_a_median_s_shape_varies_as_its_posterior_mean_does_and_not_by_rubin_s_rule():
    rng, n, reliability = np.random.default_rng(3), 4000, 0.8
    values = np.sqrt(reliability) * rng.normal(size=(n, 1)) + np.sqrt(1 - reliability) * rng.normal(
        size=(n, 10)
    )
    estimates = estimated(values, sampling.independent(np.ones(n)), sd=1.0, percentiles=[50])
    # The influence of the median less the mean has variance π/2 − 1, and covariance asin ρ − ρ between draws.
    whole, between_draws = np.pi / 2 - 1, np.arcsin(reliability) - reliability
    variance = estimates.relative.variance
    assert n * (variance.sampling + variance.imputation)[2] == pytest.approx(
        between_draws + (whole - between_draws) / 10, rel=0.15
    )


def test_the_population_has_the_given_mean_and_sd_and_its_shares_add_up():
    table = table_of(estimated(3 * VALUES - 7, sampling.independent(WEIGHTS), mean=487.3, sd=91.2))
    share = dict(table["statistic", "estimate"].rows())
    assert (share["mean"], share["sd"]) == (487.3, 91.2)
    assert share["share_below_420"] + share["share_at_420"] + share["share_at_560"] == pytest.approx(1)
    assert share["share_at_420"] + share["share_at_560"] == pytest.approx(share["share_at_or_above_420"])


def test_the_gradient_says_how_each_figure_moves_with_the_trend():
    def part(mean=500, sd=100):
        return estimated(VALUES, sampling.independent(WEIGHTS), {"sex": SEX}, None, mean, sd, gaps=EVERY_GAP)

    gradient, is_share = (
        part().relative.gradient,
        part().figures["statistic"].str.starts_with("share").to_numpy(),
    )
    by_mean = (part(mean=520).estimate - part(mean=480).estimate) / 40
    by_sd = (part(sd=110).estimate - part(sd=90).estimate) / 20
    differences = np.column_stack([by_mean, by_sd])
    assert gradient[~is_share] == pytest.approx(differences[~is_share], abs=1e-9)
    assert gradient[is_share] == pytest.approx(differences[is_share], abs=3e-4)  # of up to 0.004


def test_persons_without_a_response_or_a_weight_are_left_out():
    values, weights = VALUES.copy(), WEIGHTS.copy()
    values[:60], weights[60:90] = np.nan, 0
    whole = table_of(estimated(values, sampling.independent(weights), {"sex": SEX}))
    rest = table_of(estimated(VALUES[90:], sampling.independent(WEIGHTS[90:]), {"sex": SEX[90:]}))
    for column in ("n_persons", "estimate", "standard_error"):
        assert whole[column].to_numpy() == pytest.approx(rest[column].to_numpy())


def test_a_group_in_few_schools_has_few_degrees_of_freedom():
    region = np.where(SCHOOLS < 6, "island", "mainland")
    table = table_of(estimated(VALUES, sampling.clustered(WEIGHTS, SCHOOLS), {"region": region}))
    rows = [figure(table), figure(table, group="island"), figure(table, group="island", versus="mainland")]
    assert [row["df"] for row in rows] == [119, 5, 5]


def test_gaps_are_every_pair_in_natural_order_or_against_the_named_group():
    def gaps(**options):
        table = estimated(
            VALUES, sampling.independent(WEIGHTS), {"grade": SCHOOLS % 3 + 8.0}, **options
        ).figures
        return table.drop_nulls("versus")["group_value", "versus"].rows()

    assert gaps() == [("8", "9"), ("8", "10"), ("9", "10")]
    assert gaps(versus={"grade": 9}) == [("8", "9"), ("10", "9")]
    assert gaps(gaps=[]) == []


@pytest.mark.parametrize(
    ("groups", "message"), [({"all": SEX}, "names the whole population"), ({"sex": SEX[1:]}, "3599 rows")]
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(IrtError, match=message):
        estimated(VALUES, sampling.independent(WEIGHTS), pl.DataFrame(groups))
