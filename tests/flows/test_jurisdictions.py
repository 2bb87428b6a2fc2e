"""A study with jurisdictions, against known truth and against irt_core."""

import shutil

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import irt_core
from support.review import accept_all
from support.warehouse import add_lines, edit, exported, trendlink, update, view
from trendlink.flows import open_warehouse

MEANS = {"A": -0.5, "B": 0.0, "C": 0.5}
SD = (5 / 6) ** 0.5  # so that the three together have an SD of 1
ITEMS = [f"I{i:02}" for i in range(20)]
SLOPES, DIFFICULTIES = np.tile([0.9, 1.2, 1.5, 1.1], 5), np.linspace(-1.8, 1.8, 20)
WHOLE = {"grouping": "all", "statistic": "mean"}
STUDY = """
[data]
files = "20*.csv"
jurisdiction = "country"
person = "id"
cluster = "school"
groups = { sex = "sex" }
background = ["books"]

[scale]
mean = 500
sd = 100
subscales = ["half"]

[averages.three]

[analyses.main]
model = "2pl"
"""


def persons(seed, name, mean, harder=(), n=900):
    """Ids and schools start again in each jurisdiction."""
    rng = np.random.default_rng([seed, ord(name)])
    theta, b = rng.normal(mean, SD, n), DIFFICULTIES + 1.2 * np.isin(ITEMS, harder)
    scores = rng.random((n, len(ITEMS))) < expit(SLOPES * (theta[:, None] - b))
    about = {
        "id": np.arange(n),
        "school": np.arange(n) % 60,
        "sex": rng.choice(["f", "m"], n),
        "theta": theta,
    }
    about["books"] = theta + rng.normal(size=n)
    return (
        pl.DataFrame(about).with_columns(country=pl.lit(name)).hstack(pl.DataFrame(scores.astype(int), ITEMS))
    )


def write_study(folder):
    """A gains 30 points, and C gets a new translation of two items."""
    first = [persons(1, name, mean) for name, mean in MEANS.items()]
    second = [persons(2, "A", -0.2), persons(2, "B", 0), persons(2, "C", 0.5, ["I08", "I11"])]
    for cycle, frames in (("2019", first), ("2023", second)):
        pl.concat(frames).write_csv(folder / f"{cycle}.csv")
    pl.DataFrame({"item": ITEMS, "max_score": 1, "half": ["x", "y"] * 10}).write_csv(folder / "items.csv")
    (folder / "study.toml").write_text(STUDY)
    return folder


def add_persons(file, frame):
    pl.concat([pl.read_csv(file), frame], how="diagonal_relaxed").write_csv(file)


def means(study, name="estimates", **where):
    rows = view(study, name).filter(**{"domain": "all"} | WHOLE | where)
    return rows.rows_by_key("jurisdiction", named=True, unique=True)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    study = write_study(tmp_path_factory.mktemp("jurisdictions"))
    update(study)
    return study


@pytest.fixture
def study(published, tmp_path):
    return shutil.copytree(published, tmp_path / "study")


@pytest.mark.parametrize("domain", ["all", "all/x", "all/y"])
def test_each_jurisdiction_gets_its_true_mean_and_change(published, domain):
    first, changes = means(published, domain=domain, cycle="2019"), means(published, "changes", domain=domain)
    for name, change in {"A": 30, "B": 0, "C": 0}.items():
        assert first[name]["estimate"] == pytest.approx(
            500 + 100 * MEANS[name], abs=3 * first[name]["standard_error"]
        )
        assert changes[name]["estimate"] == pytest.approx(change, abs=2.5 * changes[name]["total_error"])
        assert 4 < changes[name]["total_error"] < 9


def test_the_views_have_the_figures_and_errors_of_irt_core(published):
    frames = {cycle: pl.read_csv(published / f"{cycle}.csv") for cycle in ("2019", "2023")}
    expected = irt_core.estimate_trend(
        {cycle: frame.select(ITEMS) for cycle, frame in frames.items()},
        jurisdictions={cycle: frame["country"] for cycle, frame in frames.items()},
        designs={
            cycle: irt_core.sampling.clustered(np.ones(len(frame)), frame["school"].to_numpy())
            for cycle, frame in frames.items()
        },
        averages={"three": {}},
        model="2pl",
    )
    trend = view(published, "trend").filter(domain="all")
    assert trend["jurisdiction", "cycle"].rows() == expected.table["jurisdiction", "group"].rows()
    for column in ("change", "sd", "standard_error", "linking_error"):
        assert trend[column].to_list() == pytest.approx((100 * expected.table[column]).to_list(), abs=0.02)


def test_the_new_translation_is_named(published):
    unique = view(published, "unique_parameters")
    assert set(unique["cycle", "jurisdiction", "item"].rows()) == {("2023", "C", "I08"), ("2023", "C", "I11")}
    (finding,) = view(published, "findings").filter(code="unique_parameters").rows(named=True)
    assert (finding["jurisdiction"], "I08, I11" in finding["message"]) == ("C", True)
    assert view(published, "item_fit").select("cycle", "jurisdiction", "item").n_unique() == 2 * 3 * 20


def test_averages_and_comparisons_follow_from_the_reported_means(published):
    rows, changes = means(published, cycle="2023"), means(published, "changes")
    estimates, errors = (
        np.array([rows[name][key] for name in MEANS]) for key in ("estimate", "standard_error")
    )
    assert rows["three"]["estimate"] == pytest.approx(estimates.mean())
    assert rows["three"]["standard_error"] == pytest.approx(np.linalg.norm(errors) / 3)
    assert means(published, cycle="2019")["three"]["estimate"] == pytest.approx(500)
    compared = view(published, "comparisons").filter(cycle="2023", jurisdiction="A")
    level = compared.filter(pl.col("from_cycle").is_null()).rows_by_key("versus", named=True, unique=True)
    assert level["C"]["estimate"] == pytest.approx(estimates[0] - estimates[2])
    assert level["C"]["total_error"] == pytest.approx(np.hypot(errors[0], errors[2]))
    # A is a third of the average that it is compared with.
    assert level["three"]["total_error"] == pytest.approx(np.linalg.norm(errors * [2, 1, 1]) / 3)
    assert (level["C"]["rank"], level["C"]["worst_rank"]) == (3, 3)
    change = compared.filter(from_cycle="2019", versus="B")["estimate"].item()
    assert change == pytest.approx(changes["A"]["estimate"] - changes["B"]["estimate"])


@pytest.mark.slow
def test_a_late_jurisdiction_is_placed_and_moves_no_released_figure(study):
    trendlink("release", "first", study)
    before = view(study, "changes").drop("version")
    add_persons(study / "2023.csv", persons(2, "D", 1.0, ["I03"]))
    update(study)
    assert view(study, "changes").drop("version")["estimate"].to_list() == pytest.approx(
        before["estimate"].to_list()
    )
    (late,) = view(study, "trend").filter(domain="all", jurisdiction="D").rows(named=True)
    assert (late["mean"], late["change"]) == (pytest.approx(600, abs=12), None)
    assert "reference cycle 2019" in late["reason"]
    assert view(study, "unique_parameters").filter(jurisdiction="D")["item"].to_list() == ["I03"]
    assert "Nothing new" in update(study).out + update(study).err
    assert "the same" in trendlink("verify", study).out


def test_a_jurisdiction_that_vanishes_from_a_cycle_stops_the_update(study):
    pl.read_csv(study / "2023.csv").filter(pl.col("country") != "B").write_csv(study / "2023.csv")
    assert "published with B" in update(study, status=1).err


@pytest.mark.slow
def test_decisions_can_name_a_jurisdiction(study):
    (study / "decisions.csv").write_text(
        "action,jurisdiction,item,reason\nunique,A,I01,adapted\ndrop,B,I02,misprint\n"
    )
    update(study)
    assert view(study, "unique_parameters").filter(jurisdiction="A")["item"].to_list() == ["I01", "I01"]
    assert set(view(study, "item_statistics").filter(item="I02")["jurisdiction"]) == {"A", "C"}


@pytest.mark.slow
def test_a_published_cycle_is_tied_through_the_jurisdictions_of_both_cycles(study):
    """X has left, and its published values are 300 points off, which would show in everyone's change."""
    add_persons(study / "2019.csv", persons(1, "X", 0))
    frame = pl.read_csv(study / "2019.csv")
    points = 450 + 80 * pl.col("theta") + 300 * (pl.col("country") == "X")
    frame.with_columns(pv1=points - 0.1 * pl.col("books"), pv2=points + 0.1 * pl.col("books")).write_csv(
        study / "2019.csv"
    )
    edit(study / "study.toml", 'files = "20*.csv"\n', "")
    edit(study / "study.toml", "[averages.three]", '[averages.three]\nmembers = ["A", "B", "C"]')
    add_lines(
        study / "study.toml",
        '[[cycles]]\nfile = "2019.csv"\npublished_values = "pv*"\n[[cycles]]\nfile = "2023.csv"',
    )
    shutil.rmtree(study / "warehouse")
    update(study)
    first, second = means(study, cycle="2019"), means(study, cycle="2023")
    assert first["B"]["estimate"] == pytest.approx(450 + 80 * frame.filter(country="B")["theta"].mean())
    assert (first["X"]["source"], second["B"]["source"]) == ("published", "computed")
    assert [second[name]["estimate"] for name in MEANS] == pytest.approx([434, 450, 490], abs=8)
    change = means(study, "changes")["three"]["estimate"]
    assert change == pytest.approx(second["three"]["estimate"] - first["three"]["estimate"])


@pytest.mark.slow
def test_a_language_gets_parameters_of_its_own(study):
    for seed, cycle in ((3, "2019"), (4, "2023")):
        minority = persons(seed, "B", 0, ["I05", "I10"]).with_columns(
            pl.col("id") + 1000, language=pl.lit("fr")
        )
        pl.read_csv(study / f"{cycle}.csv").with_columns(language=pl.lit("en")).write_csv(
            study / f"{cycle}.csv"
        )
        add_persons(study / f"{cycle}.csv", minority)
    edit(study / "study.toml", 'person = "id"', 'person = "id"\nlanguage = "language"')
    accept_all(study)
    update(study)
    unique = view(study, "unique_parameters").filter(jurisdiction="B", cycle="2019")
    assert unique["language", "item"].rows() == [("fr", "I05"), ("fr", "I10")]
    assert means(study, cycle="2019")["B"]["estimate"] == pytest.approx(500, abs=7)


@pytest.mark.slow
def test_questions_and_exported_values_give_each_jurisdictions_figures(published, tmp_path):
    expected = {name: row["estimate"] for name, row in means(published, cycle="2023").items()}
    with open_warehouse(published) as warehouse:
        answer = warehouse.analyze("score").table.filter(cycle="2023")
        gaps = warehouse.analyze("score", by=["sex"], differences=["sex"]).differences.filter(cycle="2019")
        assert gaps["estimate"][-1] == pytest.approx(gaps["estimate"][:3].mean())
        assert gaps["standard_error"][-1] == pytest.approx(np.linalg.norm(gaps["standard_error"][:3]) / 3)
        assert warehouse.sql("ranks").filter(cycle="2019")["jurisdiction"].to_list() == ["C", "B", "A"]
        assert len(warehouse.responses("all", "B").persons["2019"]) == 900
        assert warehouse.analyze("score ~ theta").table.filter(term="theta")["estimate"].min() > 80
    assert dict(answer["jurisdiction", "estimate"].rows()) == pytest.approx(expected)
    tables = exported(published, tmp_path, "--plausible-values", "--person-scores", "--jurisdiction", "A")
    values = tables["plausible_values"].filter(cycle="2023", domain="all")
    assert values.select(pl.mean_horizontal("^pv[0-9]+$").mean()).item() == pytest.approx(expected["A"])
    assert tables["person_scores"].filter(cycle="2023")["eap"].mean() == pytest.approx(expected["A"], abs=0.1)
    assert set(tables["trend"]["jurisdiction"]) == set(tables["person_scores"]["jurisdiction"]) == {"A"}


@pytest.mark.slow
def test_commands_choose_a_jurisdiction(published, tmp_path):
    assert "three" in trendlink("trend", published).out
    assert "three" not in trendlink("trend", published, "--jurisdiction", "A").out
    lineage = trendlink("lineage", published, "--domain", "all", "--jurisdiction", "C").out
    assert "cycle 2023, C: mean" in lineage
    assert "place 2019 C" in lineage
    assert "jurisdiction" in trendlink("check", published).out
    for words, expected in (((), "Rank in 2023"), (("--jurisdiction", "C"), "Percentiles")):
        trendlink("report", published, "--out", tmp_path / "report.html", *words)
        assert expected in (tmp_path / "report.html").read_text()
    assert "A, B, C" in trendlink("review", published, "--out", tmp_path / "review.html", status=1).err
    trendlink("review", published, "--out", tmp_path / "review.html", "--jurisdiction", "B")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[averages.three]", '[averages.three]\nmembers = ["A", "Z"]', 'names "Z", which is no jurisdiction'),
        ("[averages.three]", "[averages.A]", "is taken"),
        ('model = "2pl"', 'placed = ["A", "B", "C"]', "none is left to calibrate"),
        ('person = "id"', 'person = "id"\nsenate = "country"', "take no senate"),
        ('jurisdiction = "country"', "", "needs jurisdictions"),
    ],
)
def test_settings_without_meaning_are_refused(study, old, new, message):
    edit(study / "study.toml", old, new)
    assert message in update(study, status=1).err


def test_init_drafts_the_jurisdictions(published, tmp_path):
    trendlink("init", published / "2019.csv", published / "2023.csv", "--out", tmp_path)
    assert 'jurisdiction = "country"' in (tmp_path / "study.toml").read_text()


@pytest.mark.slow
def test_a_simulated_study_gives_its_true_trends(tmp_path):
    trendlink(
        "simulate", tmp_path, "--jurisdictions", 3, "--cycles", 2, "--persons", 1000, "--school-size", 1
    )
    update(tmp_path)
    truth = pl.read_csv(tmp_path / "true_trend.csv").join(view(tmp_path, "trend"), ["jurisdiction", "cycle"])
    assert len(truth) == 6
    assert truth["mean_right"].to_list() == pytest.approx(truth["mean"].to_list(), abs=12)
