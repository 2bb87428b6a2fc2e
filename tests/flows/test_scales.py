"""Subscales, composites, the background and their export, on one study with known abilities."""

import json
import shutil
import subprocess

import numpy as np
import polars as pl
import pyreadstat
import pytest

from support.population import figure
from support.review import accept_all
from support.warehouse import edit, rewrite, trendlink, update, view

N = 1600
STUDY = """
[data]
files = "20*.csv"
person = "id"
weight = "w"
replicates = { method = "jk2-full", zone = "zone", half = "half" }
groups = { sex = "sex" }
labels = { sex = { 1 = "girl", 2 = "boy" }, books = { 1 = "few", 2 = "many" } }
background = ["escs", "books", "ort *"]

[scale]
mean = 500
sd = 100

[scale.domains.math]
subscales = ["Content area"]

[scale.composites.total]
weights = { math = 0.7, reading = 0.3 }
levels = [500]

[population]
plausible_values = 5

[analyses.main]
model = "2pl"
link = "mgm"
"""
# In 2023 algebra rises by half an SD and the rest stays. Two items of math are in no subscale.
AREAS = ["algebra"] * 12 + ["geometry"] * 12 + [None] * 2 + [None] * 14
TRAIT = np.repeat([0, 1, 1, 2], [12, 12, 2, 14])
ITEMS = [f"Q{i:02d}" for i in range(len(AREAS))]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("scales"), np.random.default_rng(1)
    domains = np.where(TRAIT == 2, "reading", "math")
    table = {"item": ITEMS, "max_score": 1, "domain": domains, "Content area": AREAS}
    pl.DataFrame(table).write_csv(folder / "items.csv")
    a, b = rng.uniform(1.2, 2, len(ITEMS)), rng.normal(0, 0.7, len(ITEMS))
    for cycle, rise in (("2020", 0), ("2023", 0.5)):
        escs, number = rng.normal(size=N), np.arange(N)
        general = 0.4 * escs + 0.8 * rng.normal(size=N)
        theta = general[:, None] + [0.35, 0.35, 0.5] * rng.normal(size=(N, 3)) + [rise, 0, 0]
        scores = 1.0 * (rng.logistic(size=(N, len(ITEMS))) < a * (theta[:, TRAIT] - b))
        # Half lack reading: at random in 2020, and those of a low status in 2023.
        scores[np.ix_(escs < 0 if rise else number % 2 == 0, TRAIT == 2)] = np.nan
        persons = {
            "id": number,
            "w": rng.uniform(1, 2, N).round(3),
            "zone": number // 40,
            "half": number // 20 % 2,
            "sex": rng.integers(1, 3, N),
            "escs": escs.round(3),
            "books": 1 + (escs > rng.normal(size=N)),
            "ort größe": rng.choice(["Dorf", "Stadt"], N),
            "true_reading": theta[:, 2],
            "later": rng.normal(size=N).round(3),
        }
        answers = pl.DataFrame(scores, ITEMS, nan_to_null=True).fill_nan(None).cast(pl.Int8)
        pl.DataFrame(persons).hstack(answers).write_csv(folder / f"{cycle}.csv")
    (folder / "study.toml").write_text(STUDY)
    update(folder)
    return folder


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study, tmp_path / "study")


@pytest.fixture(scope="module")
def export(study, tmp_path_factory):
    out = tmp_path_factory.mktemp("export")
    trendlink("export", study, "--out", out, "--plausible-values")
    return out


def values_of(export, domain, cycle="2023"):
    rows = pl.read_csv(export / "plausible_values.csv").filter(domain=domain, cycle=int(cycle))
    return rows, rows.select(r"^pv\d+$").to_numpy()


def status_correlation(study):
    """With the true ability in reading in 2020. Status has an SD of 1, so this is the slope in SDs too."""
    return pl.read_csv(study / "2020.csv").select(pl.corr("escs", "true_reading")).item()


def test_each_subscale_has_its_own_change_and_linking_error(study):
    changes = view(study, "changes")
    algebra, geometry, math = (
        figure(changes, domain=name) for name in ("math/algebra", "math/geometry", "math")
    )
    assert algebra["lower"] < 53 < algebra["upper"]
    assert geometry["lower"] < 0 < geometry["upper"]
    # The domain's items disagree on its change, and those of each subscale agree.
    assert math["linking_error"] > 2 * max(algebra["linking_error"], geometry["linking_error"])
    trend = view(study, "trend").filter(domain="math/algebra")
    assert trend["mean"][0] == pytest.approx(500)
    assert trend["change"].to_list() == pytest.approx([0, algebra["estimate"]])
    assert trend["total_error"].to_list() == pytest.approx([0, algebra["total_error"]])
    assert figure(changes, "p90", "1", domain="math/algebra")["total_error"] > 0


def test_a_composite_is_the_weighted_sum_and_has_the_domains_errors(study, export):
    changes = view(study, "changes")
    total, math, reading = (figure(changes, domain=name) for name in ("total", "math", "reading"))
    assert total["estimate"] == pytest.approx(0.7 * math["estimate"] + 0.3 * reading["estimate"])
    linking = np.hypot(0.7 * math["linking_error"], 0.3 * reading["linking_error"])
    assert total["linking_error"] == pytest.approx(linking, rel=0.02)
    parts = 0.7 * math["standard_error"], 0.3 * reading["standard_error"]
    assert 1.05 * np.hypot(*parts) < total["standard_error"] < sum(parts)
    values = {name: values_of(export, name)[1] for name in ("total", "math", "reading")}
    assert values["total"] == pytest.approx(0.7 * values["math"] + 0.3 * values["reading"])
    scales = view(study, "scales").rows_by_key("domain", named=True, unique=True)
    assert [scales[name]["parent"] for name in ("math", "math/algebra")] == [None, "math"]
    assert json.loads(scales["total"]["weights"]) == {"math": 0.7, "reading": 0.3}


def test_everyone_has_values_that_keep_the_correlations_and_the_slope(study, export):
    rows, reading = values_of(export, "reading", "2020")
    assert np.isfinite(reading).all()
    assert figure(view(study, "estimates"), domain="reading", cycle="2020")["n_persons"] == N
    for name, truth in (("math", 0.84), ("math/algebra", 0.81)):
        values = values_of(export, name, "2020")[1]
        correlation = np.mean([np.corrcoef(values[:, m], reading[:, m])[0, 1] for m in range(5)])
        assert correlation == pytest.approx(truth, abs=0.04)
    slope = np.polyfit(rows["escs"], reading.mean(axis=1) / 100, 1)[0]
    assert slope == pytest.approx(status_correlation(study), abs=0.04)


def test_the_view_says_what_the_model_holds_and_a_selective_domain_is_a_finding(study, export):
    rows = view(study, "conditioning").filter(domain="reading", cycle="2020")
    assert rows["role", "variable", "kind"].rows() == [
        ("model", None, None),
        ("group", "sex", "category"),
        ("background", "books", "category"),
        ("background", "escs", "number"),
        ("background", "ort größe", "category"),
        ("school", None, None),
        ("dimension", "math", None),
    ]
    assert rows["n_persons", "n_answered", "n_components"].row(0) == (N, N // 2, 3)
    persons, values = values_of(export, "reading", "2020")
    correlation = np.corrcoef(persons["escs"], values.T)[0, 1:].mean()
    assert rows["explained"][0] == pytest.approx(correlation**2, abs=0.025)
    findings = view(study, "findings").filter(code="domain_not_at_random")
    assert findings["cycle", "domain"].rows() == [("2023", "reading")]


@pytest.mark.parametrize("domain", ["reading", "math/geometry", "total"])
def test_the_export_gives_the_published_means_and_errors(study, export, domain):
    rows, values = values_of(export, domain)
    girls = (rows["label_sex"] == "girl").to_numpy()
    weights = rows.select("weight", r"^replicate\d+$").to_numpy()[girls]
    means = weights.T @ values[girls] / weights.sum(axis=0)[:, None]
    sampling = rows["replicate_factor"][0] * ((means[1:] - means[0]) ** 2).sum(axis=0).mean()
    published = figure(view(study, "estimates"), "mean", "1", domain=domain, cycle="2023")
    assert means[0].mean() == pytest.approx(published["estimate"])
    assert np.sqrt(sampling + 1.2 * means[0].var(ddof=1)) == pytest.approx(published["standard_error"])


def test_the_note_names_the_conditioning_and_its_r_code_gives_the_published_error(study, export):
    note = (export / "plausible_values_note.txt").read_text("utf-8")
    assert "3 principal components: books, escs, ort größe" in note
    assert ("books", "2", "many") in pl.read_csv(export / "plausible_values_labels.csv", infer_schema=False)[
        :, 1:
    ].rows()
    assert all(path.stat().st_mode & 0o077 == 0 for path in export.glob("plausible_values*"))
    probe = ["Rscript", "-e", "library(survey); library(mitools)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs R with survey and mitools")
    code = note[note.index("    library(survey)") :].split("\n\n")[0].replace("MIcombine", "m <- MIcombine")
    reading = 'persons <- read.csv("plausible_values.csv", fileEncoding = "UTF-8-BOM")'
    script = f"{reading}\n{code}\ncat(coef(m), SE(m))"
    done = subprocess.run(
        ["Rscript", "-"], input=script, cwd=export, capture_output=True, text=True, check=True
    )
    published = figure(view(study, "estimates"), domain="math", cycle="2020")
    assert list(map(float, done.stdout.split())) == pytest.approx(
        [published["estimate"], published["standard_error"]]
    )


@pytest.mark.parametrize("form", ["sav", "dta"])
def test_spss_and_stata_files_have_a_row_a_person_with_labels(study, export, tmp_path, form):
    trendlink("export", study, "--out", tmp_path, "--plausible-values", "--format", form)
    read = getattr(pyreadstat, f"read_{form}")
    table, about = read(tmp_path / f"plausible_values_2023.{form}", output_format="polars")
    rows, values = values_of(export, "math/algebra")
    assert table.select(r"^pv\d_math_algebra$").to_numpy() == pytest.approx(values)
    assert table["replicate80"].to_list() == pytest.approx(rows["replicate80"].to_list())
    assert about.variable_value_labels["group_sex"] == {1: "girl", 2: "boy"}
    name = next(name for name, text in about.column_names_to_labels.items() if text == "ort größe")
    assert [about.variable_value_labels[name][code] for code in table[name]] == rows["ort größe"].to_list()
    assert (tmp_path / "trend.csv").exists()
    assert (
        "add --plausible-values"
        in trendlink("export", study, "--out", tmp_path, "--format", form, status=2).err
    )


@pytest.mark.slow
def test_the_report_and_verify_cover_every_scale(study, tmp_path):
    trendlink("report", study, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Math: algebra" in page
    assert "sum of 0.7 times math and 0.3 times reading" in page
    trendlink("verify", study)


@pytest.mark.slow
def test_a_new_background_column_rereads_no_response(copy):
    edit(copy / "study.toml", '"escs", ', '"escs", "later", ')
    kinds = {label.split()[0] for label in update(copy).steps}
    assert {"background", "draw"} <= kinds
    assert not kinds & {"scan", "read", "score", "calibrate", "link", "link_subscales"}


@pytest.mark.slow
def test_released_figures_are_not_carried_under_another_definition_of_their_scale(copy):
    trendlink("release", "first", copy)
    edit(copy / "study.toml", '"escs", ', '"escs", "later", ')  # which alone would carry them all
    edit(copy / "study.toml", "math = 0.7, reading = 0.3", "math = 0.3, reading = 0.7")
    area = pl.when(item="Q24").then(pl.lit("algebra")).otherwise("Content area")
    rewrite(copy / "items.csv", area.alias("Content area"))
    update(copy, "--revise", "other definitions")
    assert dict(view(copy, "trend")["domain", "source"].rows()) == {
        "math": "carried",
        "math/algebra": "computed",
        "math/geometry": "carried",
        "reading": "carried",
        "total": "computed",
    }
    assert "The views carry 2020, 2023" in trendlink("analyze", "math", copy).err


@pytest.mark.slow
def test_a_subscale_without_common_items_has_no_change(copy):
    renamed = {item: f"{item}new" for item in ITEMS[12:24]}
    pl.read_csv(copy / "2023.csv").rename(renamed).write_csv(copy / "2023.csv")
    items = pl.read_csv(copy / "items.csv")
    pl.concat([items, items[12:24].with_columns(pl.col("item") + "new")]).write_csv(copy / "items.csv")
    accept_all(copy)
    update(copy)
    change = figure(view(copy, "changes"), domain="math/geometry")
    assert (change["estimate"], change["reason_code"]) == (None, "not_estimable")
    assert view(copy, "trend").filter(domain="math/geometry")["change"].to_list() == [0, None]
    assert view(copy, "findings").filter(code="subscale_not_linked")["domain"].to_list() == ["math/geometry"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["Content area"]', '["contnet_area"]', 'Did you mean "content_area"'),
        ("reading = 0.3", "readign = 0.3", 'Did you mean "reading"'),
        ("reading = 0.3", "reading = 0", "weights.reading cannot be 0"),
        ("composites.total", "composites.Math", "has the name of a domain"),
        ("levels = [500]", "level = [500]", 'Did you mean "levels"'),
    ],
)
def test_faults_in_the_study_file_are_refused(copy, old, new, message):
    edit(copy / "study.toml", old, new)
    assert message in update(copy, status=1).err


def test_a_subscale_in_two_spellings_is_refused(copy):
    area = pl.when(item="Q03").then(pl.lit("Algebra")).otherwise("Content area")
    rewrite(copy / "items.csv", area.alias("Content area"))
    assert 'row 2 spells it "algebra"' in update(copy, status=1).err
