"""Questions to a warehouse: from stored values, from values drawn for them, and declared in the study."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

from support.population import figure
from support.warehouse import add_lines, contents, edit, exported, format_2_study, trendlink, view
from trendlink.flows import Refusal, analyze, open_warehouse, update

N = 1200
ITEMS = [f"{domain}{number:02d}" for domain in "mr" for number in range(12)]
STUDY = """
[data]
files = "2*.csv"
person = "id"
weight = "w"
replicates = { method = "jk2-half", zone = "zone", half = "half" }
groups = { sex = "SEX", place = "place", escs = { column = "ESCS", quantiles = 3 } }
background = ["books"]

[scale]
mean = 500
sd = 100

[scale.domains.math]
subscales = ["content"]

[scale.composites.total]
weights = { math = 0.6, read = 0.4 }

[population]
plausible_values = 5

[analyses.main]
model = "2pl"

[answers.slopes]
question = "math ~ ESCS"
by = ["sex"]
differences = ["sex"]
adjust = "holm"
"""
FIGURE = ("estimate", "standard_error")
CHANGE = (*FIGURE, "linking_error", "degrees_of_freedom")


def persons(seed):
    """`hobby` is in no setting of the study. It explains a quarter of the variance of mathematics."""
    rng, number = np.random.default_rng(seed), np.arange(N)
    sex, escs, hobby = rng.integers(2, size=N), rng.normal(size=N), rng.normal(size=N)
    common = 0.3 * (sex - 0.5) + 0.3 * escs + 0.5 * hobby + 0.6 * rng.normal(size=N)
    theta = np.repeat(common[:, None] + 0.5 * rng.normal(size=(N, 2)), 12, axis=1)
    scores = (
        rng.logistic(size=theta.shape) < 1.2 * theta - np.resize(np.linspace(-1.5, 1.5, 12), 24)
    ).astype(int)
    columns = {
        "id": number,
        "w": rng.uniform(1, 2, N),
        "zone": number // 120,
        "half": number // 60 % 2,
        "SEX": sex + 1,
        "place": np.where(number % 100 == 0, "isle", np.array(["city", "town", "land"])[number % 3]),
        "ESCS": escs,
        "books": rng.integers(1, 4, N),
        "hobby": hobby,
    }
    return pl.DataFrame(columns).hstack(pl.DataFrame(scores, ITEMS, orient="row")), theta[:, 0]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    for year in (2020, 2024):
        persons(year)[0].write_csv(folder / f"{year}.csv")
    items = {"item": ITEMS, "max_score": 1, "domain": ["math"] * 12 + ["read"] * 12}
    pl.DataFrame(items | {"content": ["number", "algebra"] * 6 + [None] * 12}).write_csv(folder / "items.csv")
    (folder / "study.toml").write_text(STUDY, encoding="utf-8")
    update(folder)
    return folder


def values_of(row, names):
    return [row[name] for name in names]


@pytest.mark.parametrize(
    ("scale", "grouping"), [("math", "sex"), ("total", "sex"), ("math/algebra", "sex"), ("read", "escs")]
)
def test_a_question_within_the_model_agrees_with_the_views(study, scale, grouping):
    answer = analyze(
        study, scale, by=[grouping], statistics=["mean", "sd"], percentiles=[10], differences=grouping
    )
    assert set(answer.table["plausible_values"]) == {"stored"}
    estimates, changes = (
        view(study, name).filter(domain=scale, grouping=grouping) for name in ("estimates", "changes")
    )
    for row in pl.concat([answer.table, answer.differences.filter(term="mean")], how="diagonal").to_dicts():
        expected = figure(
            estimates, row["term"], row[grouping], row[f"versus_{grouping}"], cycle=row["cycle"]
        )
        assert values_of(row, FIGURE) == pytest.approx(values_of(expected, FIGURE), rel=1e-9)
    for row in answer.changes.filter(
        pl.col(f"versus_{grouping}").is_null() | (pl.col("term") == "mean")
    ).to_dicts():
        expected = figure(changes, row["term"], row[grouping], row[f"versus_{grouping}"])
        assert values_of(row, CHANGE) == pytest.approx(values_of(expected, CHANGE), rel=1e-6)


def test_a_composite_s_slope_on_an_indicator_changes_as_its_gap_does(study):
    slope = analyze(study, "total ~ C(SEX, 2)").changes.row(1, named=True)
    gap = figure(view(study, "changes").filter(domain="total", grouping="sex"), "mean", "1", "2")
    assert values_of(slope, CHANGE) == pytest.approx(values_of(gap, CHANGE), rel=1e-3)


@pytest.mark.parametrize("scale", ["math", "`math/number`"])
def test_a_column_that_was_never_conditioned_on_gets_its_own_values_and_its_whole_slope(study, scale):
    before, answer = contents(study), analyze(study, f"{scale} ~ hobby")
    assert answer.table["plausible_values", "jurisdiction"].unique().rows() == [("drawn", "all")]
    (first, theta), slopes = persons(2020), answer.table.filter(term="hobby")
    truth = 100 * np.polyfit(first["hobby"], theta / theta.std(), 1)[0]
    # The stored values would give about 0.7 of it.
    assert slopes["estimate"][0] == pytest.approx(truth, rel=0.1)
    assert contents(study) == before


def test_drawn_values_repeat_and_are_on_the_same_scale(study):
    table = analyze(study, "math", by=["books"]).table.filter(cycle="2024")
    shares = persons(2024)[0].group_by("books").agg(pl.col("w").sum()).sort("books")["w"]
    whole = figure(view(study, "estimates").filter(domain="math"), cycle="2024")
    assert analyze(study, "math", by=["books"], threads=1).table.filter(cycle="2024").equals(table)
    assert set(table["plausible_values"]) == {"drawn"}
    assert np.average(table["estimate"], weights=shares) == pytest.approx(whole["estimate"])


def test_an_answer_reveals_no_group_that_the_views_hide(study):
    in_views = view(study, "estimates").filter(
        pl.col("versus").is_null(), domain="math", grouping="place", statistic="mean"
    )
    hidden = analyze(study, "math", by=["place"]).table.filter(pl.col("estimate").is_null())
    assert (
        hidden["cycle", "place"].rows()
        == in_views.filter(pl.col("estimate").is_null())["cycle", "group_value"].rows()
    )
    # The cells of the group that protects the isle would add up to it.
    crossed = analyze(study, "math", by=["place", "sex"]).table.filter(cycle="2020")
    for place in hidden.filter(cycle="2020")["place"]:
        assert crossed.filter(place=place)["estimate"].has_nulls()
    with pytest.raises(Refusal, match="cannot set min_persons"):
        analyze(study, "math", by=["place"], min_persons=1)


def test_a_column_of_a_file_that_has_changed_is_refused(study, tmp_path):
    moved = shutil.copytree(study, tmp_path / "moved")
    edit(moved / "2024.csv", "city", "town")
    assert len(analyze(moved, "cor(math, read)").table) == 2
    with pytest.raises(Refusal, match="no longer that of the version"):
        analyze(moved, "math ~ hobby")


def test_the_command_prints_the_answer(study):
    printed = trendlink(
        "analyze", "math", study, "--by", "sex", "--versus", "sex=1", "--changes", "--format", "json"
    )
    changes = analyze(study, "math", by=["sex"], versus={"sex": 1}).changes
    assert json.loads(printed.out) == changes.drop_nulls("versus_sex").to_dicts()
    assert "stored plausible values" in printed.err
    assert 'Did you mean "books"' in trendlink("analyze", "math ~ book", study, status=1).err


def test_a_declared_question_is_answered_in_sql_and_left_out_of_a_publication(study, tmp_path):
    answer = analyze(study, "math ~ ESCS", by=["sex"], differences="sex", adjust="holm")
    columns = ["estimate", "standard_error", "p_adjusted"]
    assert view(study, "answers")[columns].equals(
        pl.concat([answer.table[columns], answer.differences[columns]])
    )
    changes = view(study, "answer_changes")
    assert changes[columns].equals(answer.changes[columns])
    assert changes.filter(term="ESCS")["group_value", "versus"].rows() == [
        ("1", None),
        ("2", None),
        ("1", "2"),
    ]
    with open_warehouse(study) as warehouse:
        slopes = warehouse.sql("regressions").filter(term="ESCS", cycle="2024")
        assert slopes["change"].to_list() == changes.filter(term="ESCS")["estimate"][:2].to_list()
        assert set(warehouse.sql("subscale_changes")["subscale"]) == {"math/algebra", "math/number"}
    trendlink("export", study, "--out", tmp_path / "public")
    assert pl.read_csv(tmp_path / "public" / "answers.csv").is_empty()


@pytest.mark.slow
def test_a_question_that_says_so_is_published_rounded(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "study")
    asked = 'publish = true\n[answers.means]\nquestion = "math"\nby = ["sex"]\ndifferences = ["sex"]\n'
    edit(copy / "study.toml", 'adjust = "holm"\n', f'adjust = "holm"\n{asked}')
    update(copy)
    assert set(exported(copy, tmp_path / "one")["answers"]["name"]) == {"slopes"}
    add_lines(copy / "study.toml", "publish = true")
    assert update(copy).version == 3
    public = exported(copy, tmp_path / "both")
    # One figure has one rounding: two would tell more than either.
    of_view = public["estimates"].filter(domain="math", grouping="sex", statistic="mean")
    assert public["answers"].filter(name="means")[FIGURE].sort(FIGURE).equals(of_view[FIGURE].sort(FIGURE))
    for name in ("answers", "answer_changes"):
        exact, rounded = (rows.filter(term="ESCS") for rows in (view(copy, name), public[name]))
        assert (rounded["estimate"] % 1 == 0).all()
        assert ((rounded["estimate"] - exact["estimate"]).abs() < exact["standard_error"] / 3).all()
        assert ((rounded["p_adjusted"] < 0.05) == (exact["p_adjusted"] < 0.05)).all()


@pytest.mark.slow
def test_published_values_are_used_as_they_are(tmp_path):
    listed = ""
    for year in (2016, 2020, 2024):
        frame, theta = persons(year)
        values = 500 + 100 * (theta[:, None] + 0.3 * np.random.default_rng(year).normal(size=(N, 3)))
        frame.hstack(pl.DataFrame(values, ["PV1", "PV2", "PV3"], orient="row")).write_csv(
            tmp_path / f"{year}.csv"
        )
        listed += f'[[cycles]]\nfile = "{year}.csv"\n' + (
            'published_values = { math = "PV*" }\n' if year < 2024 else ""
        )
        if year == 2020:
            slope = np.polyfit(frame["hobby"], values.mean(axis=1), 1)[0]
    pl.DataFrame({"item": ITEMS[:12], "max_score": 1, "domain": "math"}).write_csv(tmp_path / "items.csv")
    (tmp_path / "study.toml").write_text(
        f'[data]\nperson = "id"\n{listed}[analyses.main]\nmodel = "2pl"', encoding="utf-8"
    )
    update(tmp_path)
    answer = analyze(tmp_path, "score ~ hobby")
    slopes, changes = (table.filter(term="hobby") for table in (answer.table, answer.changes))
    assert slopes["plausible_values"].to_list() == ["published", "published", "drawn"]
    assert slopes["estimate"][1] == pytest.approx(slope)
    assert changes["reason_code"].to_list() == ["no_linking_error", "no_linking_error", None]


@pytest.mark.slow
def test_a_version_of_an_earlier_release_is_analysed_again(tmp_path):
    study = format_2_study(tmp_path)
    expected = view(study, "trend").filter("is_headline")
    answer = analyze(study, expected["domain"][0])
    assert "earlier methods" in answer.notes[0]
    assert answer.table["estimate"].to_list() == pytest.approx(
        expected["mean"][: len(answer.table)].to_list(), abs=0.02 * expected["sd"][0]
    )
