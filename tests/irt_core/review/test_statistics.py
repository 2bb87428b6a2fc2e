import numpy as np
import polars as pl
import pytest
from scipy import special, stats

from irt_core import sampling
from irt_core.data.sample import MISSING, Responses
from irt_core.review import dif, pairs
from irt_core.review.classical import distractor_table, item_tables
from irt_core.review.delivery import NOT_REACHED, OMITTED, Answers, Choices
from irt_core.review.fit import NODES, fitted_cycle, item_fit
from irt_core.review.summary import summarise
from support.review import (
    BLOCKS,
    DIFFICULTIES,
    N_ITEMS,
    PARAMETERS,
    SLOPES,
    delivery_of,
    draw_scores,
    responses_of,
)

WEIGHTS = np.random.default_rng(2).integers(1, 4, 1500)


def fitted(scores, weights=None):
    weights = np.ones(len(scores)) if weights is None else weights.astype(float)
    return fitted_cycle(responses_of(scores), weights, PARAMETERS, "a", 0.0, 1.0)


def test_counts_and_weighted_rates_by_hand():
    outcomes = np.array([[1, 0], [0, 1], [OMITTED, 1], [NOT_REACHED, 0], [MISSING, 1]], np.int8)
    items, categories, _ = item_tables(Answers(responses_of(outcomes), outcomes), np.array([1.0, 2, 3, 4, 5]))
    row = items.row(0, named=True)
    assert (row["n_presented"], row["n_persons"], row["n_omitted"], row["n_not_reached"]) == (4, 3, 1, 1)
    assert (row["facility"], row["omitted_rate"], row["not_reached_rate"]) == pytest.approx((1 / 6, 0.3, 0.4))
    assert categories["share"].to_list() == pytest.approx([5 / 6, 1 / 6, 5 / 15, 10 / 15])


def test_on_complete_data_the_statistics_are_the_textbook_ones_with_weights_as_copies():
    scores = draw_scores(1)[:, :10] + draw_scores(1)[:, 10:20]
    options = np.where(scores[:, 0] > 0, scores[:, 0] + 1, np.arange(1500) % 2)
    answers = Answers(responses_of(scores, 2), scores)
    items, categories, rest = item_tables(answers, WEIGHTS.astype(float))
    listed = pl.DataFrame({"item": "i00", "form": None, "code": list("ABCD"), "score": [0, 0, 1, 2]})
    distractors = distractor_table(Choices(listed, np.arange(1500), options), WEIGHTS.astype(float), rest)

    scores, options = np.repeat(scores, WEIGHTS, axis=0), np.repeat(options, WEIGHTS)
    others = scores.sum(axis=1, keepdims=True) - scores
    assert items["item_rest_correlation"].to_numpy() == pytest.approx(
        stats.pearsonr(scores, others).statistic
    )
    for table, values in ((categories.filter(item="i00"), scores[:, 0]), (distractors, options)):
        for value, row in enumerate(table.rows(named=True)):
            assert row["share"] == pytest.approx(np.mean(values == value))
            assert row["point_biserial"] == pytest.approx(
                stats.pointbiserialr(values == value, others[:, 0])[0]
            )
            assert row["mean_rest_score"] == pytest.approx(stats.zscore(others[:, 0])[values == value].mean())


def test_booklets_are_found_despite_blanks_and_each_has_cronbachs_alpha():
    scores = draw_scores(1, design="booklets")
    expected = []
    for booklet in range(3):
        rows = np.repeat(scores[booklet::3][:, booklet != BLOCKS], WEIGHTS[booklet::3], axis=0)
        expected.append(24 / 23 * (1 - rows.var(axis=0).sum() / rows.sum(axis=1).var()))
    reliability = summarise(delivery_of(scores, WEIGHTS)).domains["all"].reliability
    assert sorted(reliability["alpha"]) == pytest.approx(sorted(expected))

    scores[np.random.default_rng(0).random(scores.shape) < 0.05] = MISSING
    summary = summarise(delivery_of(scores, WEIGHTS))
    assert summary.domains["all"].reliability["n_persons", "n_items"].rows() == [(500, 24)] * 3
    assert sorted(summary.domains["all"].reliability["alpha"]) == pytest.approx(sorted(expected), abs=0.01)
    assert summary.blank_rate == pytest.approx(0.05, abs=0.01)


@pytest.mark.slow
def test_pairwise_difficulties_do_not_depend_on_who_took_an_item():
    rng = np.random.default_rng(0)
    ability = rng.normal(size=20_000)
    scores = (rng.logistic(size=(20_000, N_ITEMS)) < ability[:, None] - DIFFICULTIES).astype(np.int8)
    scores[np.where(ability > 0, 1, 2)[:, None] == BLOCKS] = MISSING
    difficulties, _ = pairs.pairwise_difficulties(pairs.count_pairs(scores, np.ones(N_ITEMS, int)))
    assert difficulties == pytest.approx(DIFFICULTIES, abs=0.1)


def test_rmsd_and_md_are_those_of_the_formula_and_show_a_shifted_item():
    scores = draw_scores(1, harder=0.8 * (np.arange(N_ITEMS) == np.argmin(abs(DIFFICULTIES))))
    fit, curves = item_fit(fitted(scores, WEIGHTS), 30)

    modelled = special.expit(SLOPES[:, None] * (NODES - DIFFICULTIES[:, None]))
    posterior = special.softmax(
        scores @ np.log(modelled) + (1 - scores) @ np.log1p(-modelled) - NODES**2 / 2, axis=1
    )
    mass = WEIGHTS @ posterior
    residuals = (scores.T * WEIGHTS) @ posterior / mass - modelled
    assert fit["rmsd"].to_numpy() == pytest.approx(np.sqrt(residuals**2 @ mass / mass.sum()))
    assert fit["md"].to_numpy() == pytest.approx(residuals @ mass / mass.sum())
    assert np.flatnonzero(fit["rmsd"] > 0.08).tolist() == [np.argmin(abs(DIFFICULTIES))]

    means = curves.group_by("item", maintain_order=True).agg(pl.col("observed").mean(), pl.len())
    assert means["observed"].to_numpy() == pytest.approx(np.average(scores, axis=0, weights=WEIGHTS))
    assert set(means["len"]) == {10}


def test_fractional_credit_counts_in_the_observed_curve():
    plain = responses_of(draw_scores(1))
    omitted = (plain.scores == 0) & (np.arange(1500) % 2 == 0)[:, None]
    responses = Responses(plain.items, plain.scores, plain.max_scores, np.full(N_ITEMS, 0.25), omitted)
    curves = item_fit(fitted_cycle(responses, np.ones(1500), PARAMETERS, "a", 0.0, 1.0), 30)[1]
    observed = curves.group_by("item", maintain_order=True).agg(pl.col("observed").mean())["observed"]
    assert observed.to_numpy() == pytest.approx((plain.scores + omitted / 4).mean(axis=0))


def test_routed_items_fit():
    assert item_fit(fitted(draw_scores(1, 4000, "routing")), 30)[0]["rmsd"].max() < 0.04


def test_dif_is_recovered_and_a_difference_in_ability_is_none():
    is_b = np.arange(20_000) % 2
    shifts = np.outer(is_b - 0.5, 0.6 * (np.arange(N_ITEMS) == 3) - 0.6 * (np.arange(N_ITEMS) == 4))
    cycle = fitted(draw_scores(1, 20_000, "booklets", is_b - 0.5, shifts))
    table = dif.group_dif(
        cycle, sampling.independent(np.ones(20_000)), [pl.Series("g", np.array(["a", "b"])[is_b])], None
    )
    a, b = (table.filter(group_value=value) for value in "ab")
    assert (abs(b["dif"].to_numpy() - 2 * shifts[1]) < 3.5 * b["standard_error"].to_numpy()).all()
    assert b["standard_error"].max() < 0.08
    assert a["dif"].to_numpy() == pytest.approx(-b["dif"].to_numpy())


def test_the_errors_of_dif_follow_the_sampling_design():
    """Schools have their own difficulties, which independent persons' errors would ignore."""
    school, rng = np.arange(4000) // 40, np.random.default_rng(3)
    weights = rng.lognormal(0, 0.5, 100)[school]
    region = [pl.Series("region", school // 2 % 2).cast(pl.String)]
    designs = {
        "persons": sampling.independent(weights),
        "clusters": sampling.clustered(weights, school),
        "jackknife": sampling.jackknife(weights, school // 2, school % 2, full=True),
    }
    ratios = {name: [] for name in designs}
    for seed in range(4):
        cycle = fitted(draw_scores(seed, 4000, harder=rng.normal(0, 0.6, (100, N_ITEMS))[school]), weights)
        for name, design in designs.items():
            table = dif.group_dif(cycle, design, region, school).filter(group_value="0")
            ratios[name] += (table["dif"] / table["standard_error"]).to_list()
    assert (np.std(ratios["clusters"]), np.std(ratios["jackknife"])) == pytest.approx((1, 1), abs=0.2)
    assert np.std(ratios["persons"]) > 1.5


def test_dif_of_too_few_persons_or_schools_is_null_on_both_sides():
    groupings = [
        pl.Series("few", ["x"] * 25 + ["y"] * 1475),
        pl.Series("one school", ["x"] * 50 + ["y"] * 1450),
    ]
    groupings.append(pl.Series("sex", ["f", "m"] * 750))
    table = dif.group_dif(
        fitted(draw_scores(1)), sampling.independent(np.ones(1500)), groupings, np.arange(1500) // 50
    )
    shown = (
        dif.hide_small(table, 30, 5)
        .select("grouping", pl.col("dif").is_null(), "reason")
        .unique()
        .sort("grouping")
    )
    assert shown.rows() == [
        ("few", True, "suppressed: fewer than 30 persons"),
        ("one school", True, "suppressed: fewer than 5 schools"),
        ("sex", False, None),
    ]


def test_a_position_effect_is_recovered():
    forms = np.arange(10_000) % 2
    positions = np.array([np.arange(N_ITEMS), np.arange(N_ITEMS)[::-1]], float)
    cycle = fitted(draw_scores(1, 10_000, harder=0.5 * (positions[forms] / 35 - 0.5)))
    table, (effect, error) = dif.position_effects(
        cycle, sampling.independent(np.ones(10_000)), forms, positions
    )
    assert effect == pytest.approx(0.5, abs=3 * error)
    assert error < 0.02
    expected = 0.5 * abs(positions[0] - positions[1]) / 35
    assert (
        abs(table["position_effect"].to_numpy() - expected) < 3.5 * table["position_effect_se"].to_numpy()
    ).all()
