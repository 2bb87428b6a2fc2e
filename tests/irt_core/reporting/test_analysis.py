"""`analyze`, beyond the reference cases: other designs, missing data, suppression, and what it refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special

from irt_core import IrtError, adjust_p_values, analyze, sampling
from support.population import estimated, fay_weights, figure, made_up_values, table_of

rng = np.random.default_rng(1)
SCHOOLS = np.repeat(np.arange(60), 15)
N = len(SCHOOLS)
WEIGHTS, ESCS = rng.lognormal(0, 0.3, N), rng.normal(size=N)
MATH = 500 + 100 * made_up_values(
    0.4 * rng.normal(size=60)[SCHOOLS] + 0.4 * ESCS + 0.8 * rng.normal(size=N), rng, 3
)
FRAME = pl.DataFrame(
    {
        "sex": rng.choice(["f", "m"], N),
        "region": np.array(["north", "south", "west"])[SCHOOLS % 3],
        "escs": ESCS,
        "home language": rng.choice([1, 2], N),
    }
).hstack(pl.DataFrame(MATH, ["pv1", "pv2", "pv3"], orient="row"))
FAY = sampling.fay(WEIGHTS, fay_weights(WEIGHTS, SCHOOLS // 2, SCHOOLS % 2))
CLUSTERS = sampling.clustered(WEIGHTS, SCHOOLS)


def ask(question, frame=FRAME, design=FAY, **options):
    return analyze(frame, question, values={"math": ["pv1", "pv2", "pv3"]}, design=design, **options)


def row(table, term="mean", **keys):
    (only,) = table.filter(term=term, **keys).to_dicts()
    return only


def pair(row):
    return row["estimate"], row["standard_error"]


@pytest.mark.parametrize("design", [FAY, CLUSTERS], ids=["fay", "clusters"])
def test_an_answer_is_the_view_s_figure_and_a_gap_is_the_slope_on_its_indicator(design):
    view = table_of(estimated(MATH, design, FRAME.select("sex"), mean=None, sd=None, percentiles=[10]))
    answer = ask(
        "math",
        design=design,
        by=["sex"],
        statistics=["mean", "sd"],
        percentiles=[10],
        levels=[420, 560],
        differences="sex",
    )
    for term in answer.table["term"].unique():
        assert pair(row(answer.table, term, sex="f")) == pytest.approx(
            pair(figure(view, term, "f")), rel=1e-12
        )
    gap = row(answer.differences)
    assert (*pair(gap), gap["p_value"]) == pytest.approx(
        [figure(view, "mean", "f", "m")[key] for key in ("estimate", "standard_error", "p_value")]
    )
    assert pair(row(ask("math ~ C(sex, 'm')", design=design).table, "C(sex, 'm')[T.f]")) == pytest.approx(
        pair(gap), rel=1e-5
    )


@pytest.mark.parametrize("logistic", [False, True])
def test_a_cluster_design_gives_the_sandwich(logistic):
    x = np.column_stack([np.ones(N), ESCS, FRAME["sex"] == "m", ESCS * (FRAME["sex"] == "m").to_numpy()])
    fits, sandwiches = [], []
    for y in (MATH >= 520 if logistic else MATH).T:
        beta = np.zeros(4)
        for _ in range(8):
            fitted = special.expit(x @ beta) if logistic else x @ beta
            bread = np.linalg.inv(x.T * (WEIGHTS * (fitted * (1 - fitted) if logistic else 1)) @ x)
            beta = beta + bread @ x.T @ (WEIGHTS * (y - fitted))
        sums = (x * (WEIGHTS * (y - fitted))[:, None]).reshape(60, 15, 4).sum(axis=1) @ bread
        fits.append(beta)
        sandwiches.append(60 / 59 * (sums**2).sum(axis=0))
    table = ask(f"{'logit(math >= 520)' if logistic else 'math'} ~ escs * sex", design=CLUSTERS).table[:4]
    assert table["term"].to_list() == ["intercept", "escs", "sex[T.m]", "escs:sex[T.m]"]
    assert table["estimate"].to_numpy() == pytest.approx(np.mean(fits, axis=0))
    assert table["sampling_variance"].to_numpy() == pytest.approx(np.mean(sandwiches, axis=0), rel=1e-5)


def test_plausible_values_may_be_predictors_and_may_form_the_groups():
    slopes = [np.polyfit(draw / 100, ESCS, 1, w=np.sqrt(WEIGHTS))[0] for draw in MATH.T]
    assert row(ask("escs ~ I(math / 100)").table, "I(math / 100)")["estimate"] == pytest.approx(
        np.mean(slopes)
    )
    table = ask("escs", by={"level": "cut(math, 450, 550)"}).table
    assert table["level"].to_list() == ["below_450", "from_450_to_550", "from_550"]
    means = [np.average(ESCS, weights=WEIGHTS * (draw >= 550)) for draw in MATH.T]
    assert row(table, level="from_550")["estimate"] == pytest.approx(np.mean(means))
    assert row(table, level="from_550")["imputation_variance"] == pytest.approx(4 / 3 * np.var(means, ddof=1))


def test_quantile_groups_of_the_outcome_are_cut_again_within_each_value_replicate_and_sample():
    def top_half(draw, weights):
        cut = np.quantile(draw, 0.5, weights=weights, method="inverted_cdf")
        return np.average(draw, weights=weights * (draw > cut) * (FRAME["sex"] == "f").to_numpy())

    north = (FRAME["region"] == "north").to_numpy()
    results = np.array(
        [[top_half(draw, w * north) for draw in MATH.T] for w in (WEIGHTS, *map(FAY.replicate, range(64)))]
    )
    table = ask("math", by={"half": "quantiles(math, 2)", "sex": "sex"}, jurisdiction="region").table
    ours = row(table, half="q2", sex="f", region="north")
    assert ours["estimate"] == pytest.approx(results[0].mean())
    assert ours["sampling_variance"] == pytest.approx(
        FAY.factor * ((results - results[0]) ** 2).sum(axis=0).mean()
    )


def test_persons_with_a_blank_are_left_out_whichever_library_marks_it():
    blank = np.arange(N) % 7 == 0
    gaps = FRAME.with_columns(
        pl.when(pl.Series(blank)).then(None).otherwise("escs").alias("escs"),
        sex=pl.when(pl.int_range(N) == 1).then(pl.lit("")).otherwise("sex"),
    )
    kept = ~blank & (np.arange(N) != 1)
    design = sampling.fay(WEIGHTS[kept], fay_weights(WEIGHTS, SCHOOLS // 2, SCHOOLS % 2)[kept])
    expected = ask("math ~ escs + `home language`", FRAME.filter(kept), design, by=["sex"]).table
    for frame in (gaps, pd.DataFrame(gaps.to_dict(as_series=False))):
        table = ask("math ~ escs + `home language`", frame, by=["sex"]).table
        for column in ("n_persons", "estimate", "standard_error"):
            assert table[column].to_numpy() == pytest.approx(expected[column].to_numpy())


def test_empty_cells_and_terms_that_are_collinear_in_a_group_are_named():
    frame = FRAME.with_columns(sex=pl.when(region="west").then(pl.lit("f")).otherwise("sex"))
    empty = row(ask("math", frame, by=["region", "sex"]).table, region="west", sex="m")
    assert (empty["n_persons"], empty["estimate"], empty["reason_code"]) == (0, None, "absent_group")
    assert "region = west, sex = m" in empty["reason"]
    table = ask("math ~ sex + escs", frame, by=["region"]).table
    assert table.filter(pl.col("estimate").is_null())["region", "term"].rows() == [("west", "sex[T.m]")]
    assert "sex[T.m]" in row(table, "sex[T.m]", region="west")["reason"]
    alone = row(ask("math ~ escs", frame, by=["region"]).table, "escs", region="west")
    assert pair(row(table, "escs", region="west")) == pytest.approx(pair(alone))


def test_a_figure_that_one_replicate_loses_has_no_error():
    design = sampling.jackknife(WEIGHTS, SCHOOLS // 2, SCHOOLS % 2, full=True)
    frame = FRAME.with_columns(first=SCHOOLS == 0)
    for ours in (
        row(ask("math", frame, design, by=["first"]).table, first=True),
        row(ask("math ~ first", frame, design).table, "first"),
    ):
        assert ours["estimate"] is not None
        assert (ours["standard_error"], ours["reason_code"]) == (None, "not_estimable")


def test_codes_that_were_read_as_text_also_serve_as_numbers():
    as_text = FRAME.cast({"home language": pl.String})
    for question in ("math ~ I(`home language`)", "math ~ I(`home language` == 2)"):
        assert ask(question, as_text).table.equals(ask(question).table)


def test_separation_gives_no_coefficient():
    table = ask("logit(escs > 0) ~ escs").table
    assert table["estimate", "reason_code"].unique().rows() == [(None, "not_estimable")]


def test_small_cells_and_small_categories_of_a_regression_are_suppressed():
    frame = FRAME.with_columns(region=pl.when(pl.int_range(N) < 4).then(pl.lit("isle")).otherwise("region"))
    answer = ask("math", frame, by=["region"], differences="region", min_persons=30)
    assert answer.table["reason_code"].to_list() == ["too_few_persons", "complementary", None, None]
    assert answer.table["n_persons"].to_list() == [None, None, 300, 300]
    assert answer.differences.drop_nulls("estimate")["region", "versus_region"].rows() == [("south", "west")]
    table = ask("math ~ region + escs", frame, min_persons=30).table
    assert table.drop_nulls("estimate")["term"].to_list() == ["escs", "r2"]
    assert "a category of region has fewer than 30" in table["reason"][0]


def test_an_average_needs_all_of_its_jurisdictions():
    table = ask(
        "math",
        FRAME.with_columns(sex=pl.when(region="west").then(pl.lit("f")).otherwise("sex")),
        by=["sex"],
        jurisdiction="region",
    ).table
    assert row(table, region="average", sex="f")["estimate"] == pytest.approx(
        table.filter(sex="f")["estimate"][:3].mean()
    )
    assert row(table, region="average", sex="m")["estimate"] is None
    assert row(table, region="average", sex="m")["reason_code"] == "absent_group"


def test_the_differences_are_one_family_of_tests():
    differences = ask("math", by=["region", "sex"], differences=["region"], adjust="holm").differences
    assert len(differences) == 6
    assert differences["p_adjusted"].to_numpy() == pytest.approx(
        adjust_p_values(differences["p_value"], "holm")
    )
    assert adjust_p_values([0.01, np.nan, 0.04], "holm") == pytest.approx([0.02, np.nan, 0.04], nan_ok=True)


@pytest.mark.parametrize(
    "code",
    [
        "math ~ I(__import__('pathlib').Path('{path}').touch())",
        "math ~ {{open('{path}', 'w')}}",
        "math ~ C(sex, open('{path}', 'w'))",
        "I(escs.tofile('{path}'))",
        "math ~ I([open('{path}', 'w') for escs in sex])",
    ],
)
def test_a_formula_runs_no_code(code, tmp_path):
    with pytest.raises(IrtError):
        ask(code.format(path=tmp_path / "ran"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("question", "options", "message"),
    [
        ("math ~ ESCS", {}, 'no column "ESCS". Did you mean "escs"'),
        ("maths", {}, 'Did you mean "math"'),
        ("math", {"by": ["regoin"]}, 'Did you mean "region"'),
        ("math ~ escs + I(2 * escs) + sex", {}, r"escs, I\(2 \* escs\) are collinear"),
        ("math ~ log(escs)", {}, "undefined for 4"),
        ("math ~ escs > 0", {}, r"inside I\(\.\.\.\)"),
        ("math ~", {}, "one sum of terms"),
        ("math ~ poly(escs, 2)", {}, "not allowed in a formula"),
        ("math ~ C(region, 'nort')", {}, 'Did you mean "north"'),
        ("math ~ C(escs)", {}, "the limit is 200"),
        ("escs ~ cut(math, 500)", {}, "categories of plausible values"),
        ("logit(math) ~ escs", {}, "outcome of 0 or 1"),
        ("sex", {}, "sex is text"),
        ("math", {"by": ["math"]}, "has no categories"),
        ("math", {"by": ["escs"]}, r"continuous, with 900 different values.*quantiles\(escs, 4\)"),
        ("arithmetic", {}, "The columns are .*math"),
        ("math", {"by": ["cut(escs, 1, 0)"]}, "rising numbers"),
        ("math", {"by": ["sex"], "versus": {"sex": "x"}}, "Its groups are f, m"),
        ("math", {"differences": "sex"}, "not in by"),
        ("math", {"by": {"term": "sex"}}, "another column"),
        ("math ~ escs", {"percentiles": [10]}, "no effect in a correlation or a regression"),
        ("math", {"percentile": [10]}, 'Did you mean "percentiles"'),
        (
            "math",
            {"design": CLUSTERS, "by": ["quantiles(escs, 4)"], "cuts": "replicates"},
            "replicate weights",
        ),
        ("math", {"frame": FRAME[1:]}, "each of the 899 rows"),
        ("math", {"frame": FRAME.with_columns(pv2=pl.when(sex="f").then("pv2"))}, "only some of the values"),
    ],
)
def test_a_bad_question_gets_one_clear_message(question, options, message):
    with pytest.raises(IrtError, match=message):
        ask(question, **options)
