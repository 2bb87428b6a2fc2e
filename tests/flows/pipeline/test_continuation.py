"""Studies that continue a published scale, and releases that are carried across an upgrade."""

import shutil
import tarfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import irt_core
from support import ROOT
from support.warehouse import add_lines, change_key, edit, rewrite, trendlink, update, view
from trendlink.flows.ingest.readers.published import read_linking_errors, read_published
from trendlink.schemas.problems import Refusal
from trendlink.schemas.study import load_study

STUDY = """
[data]
person = "student"
weight = "weight"
groups = { sex = "sex" }
labels = { sex = { girl = "Girls", boy = "Boys" } }
[population]
plausible_values = 3
percentiles = [10]
[scale]
published = "published.csv"
linking_errors = "errors.csv"
[analyses.main]
model = "2pl"
link = "mgm"
[[cycles]]
name = "2011"
[[cycles]]
name = "2014"
[[cycles]]
file = "incoming/2017.csv"
published_values = "PV*"
[[cycles]]
file = "incoming/2020.csv"
"""
BANKED = """
cycles = [
    { file = "incoming/2017.csv" },
    { file = "incoming/2020.csv" },
    { file = "incoming/2023.csv", equivalent_to = "2020" },
]
data = { person = "student", groups = { sex = "sex" } }
scale = { mean = 500, sd = 80 }
population = { plausible_values = 2, percentiles = [] }
[analyses]
main = { model = "2pl", calibration = "fixed", bank = "bank.csv" }
other = { model = "2pl", link = "mgm" }
"""
PUBLISHED = """cycle,grouping,group_value,statistic,estimate,standard_error
2011,,,mean,470.5,3
2014,,,mean,480.25,4
2014,,,sd,88,2
2014,sex,girl,mean,490,6
2014,sex,boys,mean,471,5
"""
FROZEN = {
    "trend": [
        "cycle",
        "mean",
        "sd",
        "change",
        "standard_error",
        "linking_error",
        "total_error",
        "lower",
        "p_value",
    ],
    "estimates": [
        "cycle",
        "grouping",
        "group_value",
        "versus",
        "statistic",
        "estimate",
        "standard_error",
        "lower",
    ],
    "changes": ["to_cycle", "group_value", "versus", "statistic", "estimate", "linking_error", "total_error"],
}


def write_study(folder):
    trendlink("demo", folder, "--copy-only")
    for name, text in {
        "study.toml": STUDY,
        "published.csv": PUBLISHED,
        "errors.csv": "from_cycle,to_cycle,linking_error\n2017,2014,2.5\n",
    }.items():
        (folder / name).write_text(text)
    # A tenth has no response, and has plausible values all the same.
    for cycle in ("2017", "2020"):
        rewrite(
            folder / f"incoming/{cycle}.csv",
            pl.when(pl.int_range(pl.len()) % 10 > 0).then(pl.col("^R[0-9]+$")),
        )
    persons = pl.read_csv(folder / "incoming/2017.csv", infer_schema=False)
    values = np.random.default_rng(1).normal(490, 90, (len(persons), 3))
    persons.hstack(pl.DataFrame(values, ["PV1", "PV2", "PV3"])).write_csv(folder / "incoming/2017.csv")
    return values, persons["weight"].cast(pl.Float64).to_numpy()


def figure(study, name, statistic="mean", group_value="all", **cycles):
    rows = view(study, name).filter(
        pl.col("versus").is_null(), statistic=statistic, group_value=group_value, **cycles
    )
    return rows.row(0, named=True)


@pytest.fixture(scope="module")
def continued(tmp_path_factory):
    study = tmp_path_factory.mktemp("continued")
    values, weights = write_study(study)
    update(study)
    return study, values, weights


@pytest.mark.slow
def test_published_figures_stand_unchanged_and_new_cycles_are_tied_to_them(continued):
    study, values, weights = continued
    trend = view(study, "trend")
    assert trend["source"].to_list() == ["published"] * 3 + ["computed"]
    assert trend["mean", "sd", "n_persons"].rows()[:2] == [(470.5, None, None), (480.25, 88, None)]
    assert trend["mean", "n_persons"].row(2) == pytest.approx(
        (np.average(values.mean(1), weights=weights), 1500)
    )
    girls = figure(study, "estimates", group_value="girl", cycle="2014")
    assert (girls["estimate"], girls["standard_error"], girls["upper"]) == (
        490,
        6,
        pytest.approx(490 + 1.96 * 6, abs=0.01),
    )
    assert (
        figure(study, "estimates", group_value="boy", cycle="2014")["estimate"] == 471
    )  # written by its label
    assert figure(study, "estimates", "p10", cycle="2014")["reason_code"] == "not_published"

    answered = np.arange(len(values)) % 10 > 0
    links = view(study, "scale_links")
    assert links["kind"].to_list() == ["published"] * 3 + ["common_items"]
    assert links["intercept"][2] == pytest.approx(
        np.average(values[answered].mean(1), weights=weights[answered])
    )
    assert links["linking_error"].to_list()[1:3] == [None, 2.5]
    methods = view(study, "sensitivity").filter(method="mean-geometric-mean chain")
    assert methods["mean"].to_list() == pytest.approx(trend["mean"].to_list()[2:])


@pytest.mark.slow
def test_changes_use_the_published_errors_and_an_unknown_one_is_never_zero(continued):
    study = continued[0]
    ours, back = (figure(study, "changes", from_cycle=cycle, to_cycle="2020") for cycle in ("2017", "2014"))
    tie = figure(study, "estimates", cycle="2017")
    assert back["estimate"] == pytest.approx(figure(study, "estimates", cycle="2020")["estimate"] - 480.25)
    assert back["linking_error"] == pytest.approx(np.hypot(2.5, ours["linking_error"]))
    assert back["standard_error"] ** 2 == pytest.approx(
        ours["standard_error"] ** 2 - tie["standard_error"] ** 2 + 16
    )
    between = figure(study, "changes", from_cycle="2014", to_cycle="2017")
    assert between["total_error"] == pytest.approx(np.sqrt(16 + tie["standard_error"] ** 2 + 2.5**2))
    for unknown in (
        figure(study, "changes", from_cycle="2011", to_cycle="2020"),
        figure(study, "changes", "sd", from_cycle="2014", to_cycle="2020"),
    ):
        assert unknown["standard_error"] > 0
        assert (unknown["total_error"], unknown["p_value"], unknown["reason_code"]) == (
            None,
            None,
            "no_linking_error",
        )


@pytest.mark.slow
def test_such_a_study_verifies_and_its_report_and_export_have_what_was_published(continued, tmp_path):
    assert "Version 1 is verified" in trendlink("verify", continued[0]).out
    trendlink("report", continued[0], "--out", tmp_path / "report.html")
    assert "as they were published" in (tmp_path / "report.html").read_text()
    trendlink("export", continued[0], "--plausible-values", "--format", "parquet", "--out", tmp_path / "out")
    exported = pl.read_parquet(tmp_path / "out/plausible_values.parquet").filter(cycle="2017")
    np.testing.assert_allclose(exported["pv1", "pv2", "pv3"], continued[1])


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("published.csv", "2011,", "2001,", 'row 2, column "cycle": found "2001", but that is no cycle'),
        ("published.csv", "sd,88", "share_at_400,88", "a share from 0 to 1"),
        ("published.csv", "sd,88", "median,88", 'found "median", but that is no statistic'),
        ("published.csv", "sd,88", "mean,88", "row 4: an earlier row is for the same figure"),
        ("published.csv", "sex,girl", "gender,girl", "no grouping of the study"),
        ("published.csv", "470.5", "470*", "it must be a number"),
        ("published.csv", "standard_error", "se", 'column "se": the column is unknown'),
        ("errors.csv", "2.5", "", "a linking error must be a number of 0 or more"),
        ("study.toml", 'name = "2011"', 'name = "2011"\nequivalent_to = "2014"', "has no file"),
        ("study.toml", '2020.csv"', '2020.csv"\nequivalent_to = "2014"', "no earlier cycle with responses"),
    ],
)
def test_a_faulty_published_table_is_refused_by_its_row(tmp_path, file, old, new, message):
    write_study(tmp_path)
    edit(tmp_path / file, old, new)

    def read():
        study = load_study(tmp_path)
        return read_published(study, ["all"]), read_linking_errors(study, ["all"])

    with pytest.raises(Refusal) as refusal:
        read()
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('published_values = "PV*"', "", "nothing ties the others to its scale"),
        ('"PV*"', '{ math = "PV*" }', 'the domain "math"'),
        (
            'name = "2011"',
            'name = "2008"\n[[cycles]]\nname = "2011"',
            '"2008" has no file and no published figure',
        ),
        ('"PV*"', '["PV1", "weight"]', "no values of one variable"),
    ],
)
def test_a_scale_that_cannot_be_continued_is_refused(tmp_path, old, new, message):
    write_study(tmp_path)
    edit(tmp_path / "study.toml", old, new)
    assert message in update(tmp_path, status=1).err


@pytest.mark.slow
def test_a_group_that_is_published_by_its_code_and_by_its_label_is_refused(continued, tmp_path):
    study = shutil.copytree(continued[0], tmp_path / "study")
    add_lines(study / "published.csv", "2014,sex,Girls,mean,495,6")
    assert '"Girls", but 2014 has the mean of this group twice' in update(study, status=1).err


@pytest.mark.slow
def test_a_bank_sets_the_scale_of_every_analysis_and_a_bridge_carries_it_on(tmp_path):
    trendlink("demo", tmp_path, "--copy-only")
    scores = pl.read_csv(tmp_path / "incoming/2017.csv", infer_schema=False)
    items = pl.read_csv(tmp_path / "items.csv", infer_schema=False).filter(cycle="2017", max_score="1")
    scores = scores.select(
        pl.when(pl.col(item) != "8").then(pl.col(item) == (key or "1")).cast(pl.Int8)
        for item, key in items["item", "key"].rows()
    )
    # The first cycle lies half an SD below the bank's origin.
    bank = irt_core.calibrate({"bank": scores}, "2pl").parameters.table.select("item", "a", pl.col("b") - 0.5)
    bank.write_csv(tmp_path / "bank.csv")
    (tmp_path / "study.toml").write_text(BANKED)
    update(tmp_path)
    main, other = (rows["mean"].to_list() for rows in view(tmp_path, "trend").partition_by("analysis"))
    assert main[0] == pytest.approx(500 - 0.5 * 80, abs=1)
    assert other[0] == pytest.approx(main[0])
    assert (main[2], other[2]) == (main[1], other[1])
    assert view(tmp_path, "sensitivity").filter(cycle="2017")["mean"].to_numpy() == pytest.approx(main[0])
    assert view(tmp_path, "scale_links").filter(cycle="2017")["kind"].to_list() == ["bank", "headline"]
    across = figure(tmp_path, "changes", analysis="main", from_cycle="2020", to_cycle="2023")
    samples = [
        figure(tmp_path, "estimates", analysis="main", cycle=cycle)["standard_error"]
        for cycle in ("2020", "2023")
    ]
    assert (across["estimate"], across["total_error"]) == pytest.approx((0, np.hypot(*samples)))
    trendlink("report", tmp_path, "--out", tmp_path / "report.html")
    assert "an effect of the mode" in (tmp_path / "report.html").read_text()

    (tmp_path / "study.toml").write_text(BANKED.replace("sd = 80", 'sd = 80, reference = "2017"'))
    update(tmp_path)
    assert view(tmp_path, "trend").filter(cycle="2017")["mean"].to_list() == pytest.approx([500, 500])
    assert view(tmp_path, "versions")["summary"][-1] == "Changed origin of scale all."


@pytest.mark.slow
def test_an_upgrade_carries_a_release_forward_and_ties_a_new_cycle_to_it(tmp_path):
    with tarfile.open(ROOT / "tests/flows/warehouse/format002.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    before = {name: view(tmp_path, name)[columns] for name, columns in FROZEN.items()}
    # The new cycle is another sample of the last one's population, on the same items.
    items = pl.read_csv(tmp_path / "items.csv", infer_schema=False)
    pl.concat([items, items.filter(cycle="2023").with_columns(cycle=pl.lit("2026"))]).write_csv(
        tmp_path / "items.csv"
    )
    persons = pl.read_csv(ROOT / "data/incoming/2023.csv", infer_schema=False)
    persons.gather_every(3, 1).write_csv(tmp_path / "incoming/2026.csv")
    update(tmp_path)
    for name, rows in before.items():
        now = view(tmp_path, name).filter(pl.col(rows.columns[0]) != "2026")
        assert_frame_equal(now[rows.columns], rows, abs_tol=1e-9)
    assert view(tmp_path, "trend")["source"].to_list() == ["carried", "carried", "computed"]
    released, new, whole = (
        figure(tmp_path, "changes", from_cycle=first, to_cycle=second)
        for first, second in [("2020", "2023"), ("2023", "2026"), ("2020", "2026")]
    )
    assert abs(new["estimate"]) < 3 * new["total_error"]
    assert whole["linking_error"] == pytest.approx(np.hypot(released["linking_error"], new["linking_error"]))
    assert "Nothing new" in update(tmp_path).out
    assert "steps computed anew give the same" in trendlink("verify", tmp_path).out

    # Carrying must not hide a change that the user has made.
    study = (tmp_path / "study.toml").read_text()
    add_lines(tmp_path / "study.toml", "seed = 7")
    assert "would move figures that are released" in update(tmp_path, status=1).err
    (tmp_path / "study.toml").write_text(study)
    change_key(tmp_path, "A")
    update(tmp_path, "--revise", "one right answer")
    assert view(tmp_path, "trend")["source"].to_list() == ["carried", "computed", "computed"]
    update(tmp_path, "--recompute", "--revise", "today's methods")
    assert set(view(tmp_path, "estimates")["source"]) == {"computed"}
    assert "Nothing new" in update(tmp_path).out
