"""A study with jurisdictions, against known truth and against irt_core."""

import multiprocessing
import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import irt_core
from support.review import accept_all
from support.warehouse import add_lines, edit, exported, trendlink, update, view
from trendlink import flows
from trendlink.flows import Refusal, open_warehouse
from trendlink.flows.ingest.assemble import read_cycle
from trendlink.flows.ingest.readers import read_item_table
from trendlink.flows.pipeline import run
from trendlink.flows.warehouse.publication import publication
from trendlink.flows.warehouse.results import open_results
from trendlink.schemas.results import FIGURES, TABLES
from trendlink.schemas.study import load_study

MEANS = {"A": -0.5, "B": 0.0, "C": 0.5}
SD = (5 / 6) ** 0.5  # so that the three together have an SD of 1
ITEMS = [f"I{i:02}" for i in range(20)]
SLOPES, DIFFICULTIES = np.tile([0.9, 1.2, 1.5, 1.1], 5), np.linspace(-1.8, 1.8, 20)
WHOLE = {"grouping": "all", "statistic": "mean"}
NO_FIGURE = ("EXACT", "EXCLUSION")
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
    computed = update(study).steps
    assert {step for step in computed if step.startswith(("score", "describe", "screen"))} == {
        "score 2023 D",
        "describe 2023 D",
        "screen 2023 D",
    }
    assert view(study, "changes").drop("version")["estimate"].to_list() == pytest.approx(
        before["estimate"].to_list()
    )
    (late,) = view(study, "trend").filter(domain="all", jurisdiction="D").rows(named=True)
    assert (late["mean"], late["change"]) == (pytest.approx(600, abs=12), None)
    assert "reference cycle 2019" in late["reason"]
    assert view(study, "unique_parameters").filter(jurisdiction="D")["item"].to_list() == ["I03"]
    assert "Nothing new" in update(study).out + update(study).err
    assert "the same" in trendlink("verify", study).out


@pytest.mark.parametrize(
    "correction",
    [
        pl.when(country="B", id=7).then(1 - pl.col("I03")).otherwise("I03").alias("I03"),
        pl.when(country="B", id=7).then(59).otherwise("school").alias("school"),
        pl.when(country="B", id=7).then(2.0).otherwise("w").alias("w"),
    ],
)
def test_one_corrected_cell_changes_the_content_of_its_jurisdiction_alone(tmp_path, correction):
    edit(write_study(tmp_path) / "study.toml", 'person = "id"', 'person = "id"\nweight = "w"')
    rows, contents = pl.read_csv(tmp_path / "2023.csv").with_columns(w=1.5), []
    for table in (rows, rows.with_columns(correction).reverse()):
        table.write_csv(tmp_path / "2023.csv")
        study = load_study(tmp_path)
        contents.append(read_cycle(study.cycles[1], read_item_table(study)).contents())
    assert [name for name in MEANS if contents[0][name] != contents[1][name]] == ["B"]


@pytest.mark.slow
def test_a_jurisdiction_that_delivers_again_is_revised_alone(study):
    """B's corrected sample of the reference cycle is 30 points better, and has a misprinted item."""
    trendlink("release", "first", study)
    before = {name: view(study, name).drop("version") for name in ("trend", "estimates", "changes")}
    others = pl.read_csv(study / "2019.csv").filter(pl.col("country") != "B")
    pl.concat([others, persons(5, "B", 0.3, ["I06"])]).write_csv(study / "2019.csv")
    with pytest.raises(Refusal, match="would move figures") as refusal:
        flows.update(study)
    assert ", B, " in str(refusal.value)
    flows.update(study, revise="B delivered again")
    for name, rows in before.items():
        is_other = pl.col("jurisdiction").is_in(["A", "C"])
        assert_frame_equal(
            view(study, name).drop("version").filter(is_other), rows.filter(is_other), check_exact=True
        )
    steps = [
        set(view(study, "lineage", version).filter(jurisdiction="A")["step", "step_id"].rows())
        for version in (1, 2)
    ]
    assert {step for step, _ in steps[1] - steps[0]} == set()
    revised = means(study, cycle="2019")
    assert (revised["B"]["estimate"], revised["three"]["estimate"]) == pytest.approx((530, 510), abs=9)
    assert "I06" in view(study, "unique_parameters").filter(jurisdiction="B", cycle="2019")["item"]
    assert flows.update(study).summary is None
    assert flows.verify(study).reproduced
    assert "earlier delivery of B" in trendlink("erase", 1, study, "--reason", "consent", status=1).err


@pytest.mark.slow
def test_a_withdrawal_and_one_jurisdictions_decision_move_no_other(study):
    trendlink("release", "first", study)
    before = view(study, "changes").filter(jurisdiction="C").drop("version")
    pl.read_csv(study / "2023.csv").filter(pl.col("country") != "B").write_csv(study / "2023.csv")
    accept_all(study)
    unique = pl.DataFrame(
        [{"action": "unique", "cycle": "2023", "jurisdiction": "A", "item": "I01", "reason": "adapted"}]
    )
    pl.concat([pl.read_csv(study / "decisions.csv"), unique], how="diagonal").write_csv(
        study / "decisions.csv"
    )
    update(study, "--revise", "B is withdrawn")
    after = view(study, "changes").filter(jurisdiction="C").drop("version")
    assert_frame_equal(after, before, check_exact=True)
    assert set(means(study, cycle="2023")) == {"A", "C"}
    assert view(study, "unique_parameters").filter(jurisdiction="A")["item"].to_list() == ["I01"]


@pytest.mark.slow
def test_a_column_that_comes_in_a_new_file_adds_rows_and_moves_none(study):
    trendlink("release", "first", study)
    before = {name: view(study, name).drop("version", "source") for name in ("estimates", "changes")}
    for cycle in ("2019", "2023"):
        frame = pl.read_csv(study / f"{cycle}.csv")
        frame.with_columns(track=pl.col("books") > 0).reverse().write_csv(study / f"{cycle}.csv")
    edit(study / "study.toml", 'sex = "sex"', 'sex = "sex", track = "track"')
    update(study)
    # The carried figures outlast a further delivery, too.
    add_persons(study / "2023.csv", persons(2, "D", 1.0).with_columns(track=pl.col("books") > 0))
    update(study)
    for name, rows in before.items():
        after = view(study, name).filter(pl.col("jurisdiction") != "D").drop("version", "source")
        assert_frame_equal(after.filter(pl.col("grouping") != "track"), rows, check_exact=True)
        assert set(after.filter(grouping="track").drop_nulls("estimate")["jurisdiction"]) == {*MEANS, "three"}
    # Figures on a grouping that is corrected are no longer the released ones.
    frame = pl.read_csv(study / "2023.csv")
    frame.with_columns(
        sex=pl.when(pl.col("country") == "A").then(pl.col("sex").reverse()).otherwise("sex")
    ).write_csv(study / "2023.csv")
    assert ", A, 2023, sex" in update(study, status=1).err


@pytest.mark.slow
def test_a_carried_cycle_is_tied_through_the_corrected_delivery(study):
    trendlink("release", "first", study)
    first = pl.read_csv(study / "2023.csv")
    pl.concat([first.filter(pl.col("country") != "A"), persons(7, "A", 0.1)]).write_csv(study / "2023.csv")
    accept_all(study)
    update(study, "--revise", "A delivered again")
    # The next cycle repeats the calibrated responses, and a further column has the released ones carried.
    first.write_csv(study / "2027.csv")
    edit(study / "study.toml", '["books"]', '["books", "theta"]')
    accept_all(study)
    update(study)
    assert means(study, cycle="2023")["B"]["source"] == "carried"
    assert means(study, "changes", from_cycle="2023")["B"]["estimate"] == pytest.approx(0, abs=0.05)


@pytest.mark.slow
def test_nothing_gives_away_a_jurisdiction_that_is_too_small(published, tmp_path):
    (study := tmp_path / "study").mkdir()
    write_study(study)
    for seed, cycle, n in ((1, "2019", 12), (2, "2023", 200)):
        add_persons(study / f"{cycle}.csv", persons(seed, "T", 1.0, n=n))
    add_lines(study / "study.toml", '[averages.with_it]\nmembers = ["A", "T"]')
    accept_all(study)
    update(study)
    # The others' figures of that cycle are those of a study without it, and so say nothing of it.
    for name, row in means(published, cycle="2019").items():
        assert means(study, cycle="2019")[name]["estimate"] == pytest.approx(row["estimate"], abs=1e-6)
    public = exported(study, tmp_path)
    for name in FIGURES:
        for rows in (view(study, name), public.get(name, pl.DataFrame())):
            cycles = [column for column in ("cycle", "from_cycle") if column in rows.columns]
            names = [column for column in ("jurisdiction", "versus") if column in rows.columns]
            if cycles and names:
                rows = rows.filter(
                    pl.any_horizontal(pl.col(cycles).cast(pl.String) == "2019"),
                    pl.any_horizontal(pl.col(names).cast(pl.String).is_in(["T", "with_it"])),
                )
                figures = [
                    key
                    for key, column in TABLES[name].columns.items()
                    if column.rounded.name not in NO_FIGURE
                ]
                shown = [key for key in figures if key in rows.columns and rows[key].count()]
                assert shown == (["n_persons"] if name == "changes" else []), name  # that is of 2023
    later = public["trend"].filter(jurisdiction="T", domain="all").row(-1, named=True)
    assert (later["mean"] % 2, later["mean"], later["change"]) == (0, pytest.approx(600, abs=25), None)
    assert view(study, "unit_influence").filter(jurisdiction="T", cycle="2023")["mean_shift"].count()
    # Twice the average less A is T, so the average is rounded by twice T's persons, and not by the sum.
    with open_results(study / "warehouse") as results:
        rounded = publication(results)
    rows = rounded.tables["estimates"].with_columns(step=rounded.steps["estimates"])
    rows = rows.filter(domain="all", cycle="2023", grouping="sex", statistic="mean").drop_nulls("estimate")
    steps = {name: rows.filter(jurisdiction=name)["step"].to_list() for name in ("A", "T", "with_it")}
    assert steps == {"A": [1, 1, 1], "T": [5, 5, 5], "with_it": [2, 5, 5]}  # T has 110 f and 90 m


@pytest.mark.parametrize("domain", ["all", "all/x"])
def test_an_average_has_every_figure_of_its_members(published, domain):
    keys = ["grouping", "group_value", "versus", "statistic"]
    for name, cycles in (("estimates", ["cycle"]), ("changes", ["from_cycle", "to_cycle"])):
        rows = view(published, name).filter(domain=domain)
        members = (
            rows.filter(pl.col("jurisdiction") != "three")
            .group_by(*cycles, *keys, maintain_order=True)
            .agg(pl.col("estimate").mean(), (pl.col("standard_error") ** 2).sum().sqrt() / 3)
        )
        average = rows.filter(jurisdiction="three").select(members.columns)
        assert average["statistic"].n_unique() > 2
        assert_frame_equal(average.drop("standard_error"), members.drop("standard_error"))
        # Changes also share the sampling error of the item parameters.
        tolerance = 0.2 if name == "changes" else 1e-9
        assert average["standard_error"].to_list() == pytest.approx(
            members["standard_error"].to_list(), rel=tolerance
        )


@pytest.mark.slow
def test_a_jurisdiction_without_an_answer_is_named_also_by_a_process_that_may_start_none(study, monkeypatch):
    monkeypatch.setattr(run, "MANY_STEPS", 3)
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    cycles = pl.concat(pl.read_csv(study / f"{cycle}.csv") for cycle in ("2019", "2023"))
    least = cycles.filter(country="A")["books"].min()
    add_lines(study / "study.toml", f'[answers.log]\nquestion = "score ~ log(books - ({least + 0.01}))"')
    ran = update(study, "--threads", 2)
    assert "A has no answer to log." in ran.out + ran.err
    assert "A" not in view(study, "answers")["jurisdiction"]


@pytest.mark.slow
def test_an_average_of_one_has_its_members_changes_in_the_views_and_in_answers(study):
    add_lines(
        study / "study.toml", '[averages.one]\nmembers = ["A"]\n[answers.slope]\nquestion = "score ~ books"'
    )
    update(study)
    for name in ("changes", "answer_changes"):
        one, member = (
            view(study, name)
            .filter(jurisdiction=each)["estimate", "standard_error", "linking_error"]
            .to_numpy()
            for each in ("one", "A")
        )
        assert len(one) > 2
        # An average's figures take the members' samples as moving themselves alone, and not the scale.
        assert one == pytest.approx(member, rel=0.05)
    slopes = (
        view(study, "answer_changes")
        .filter(term="books")
        .rows_by_key("jurisdiction", named=True, unique=True)
    )
    assert slopes["three"]["estimate"] == pytest.approx(np.mean([slopes[name]["estimate"] for name in MEANS]))
    with open_warehouse(study) as warehouse:
        asked = warehouse.analyze("score ~ books").changes.filter(term="books", jurisdiction="three")
    assert asked["total_error"].item() == pytest.approx(slopes["three"]["total_error"])


def test_the_national_link_is_the_trend_of_the_jurisdiction_alone(published):
    frames = {
        cycle: pl.read_csv(published / f"{cycle}.csv").filter(country="A") for cycle in ("2019", "2023")
    }
    alone = irt_core.estimate_trend(
        {cycle: frame.select(ITEMS) for cycle, frame in frames.items()}, model="2pl"
    )
    first, second = (
        view(published, "sensitivity").filter(jurisdiction="A", method="national link").rows(named=True)
    )
    assert first["mean"] == pytest.approx(means(published, cycle="2019")["A"]["estimate"])
    assert second["change"] == pytest.approx(first["sd"] * alone.mean[1], abs=0.5)
    assert second["sd"] == pytest.approx(first["sd"] * alone.sd[1], abs=0.5)
    assert second["linking_error"] == pytest.approx(first["sd"] * alone.table["linking_error"][1], abs=1)


@pytest.mark.slow
def test_a_bank_can_give_a_jurisdiction_parameters_of_its_own(study):
    """Eight of C's items are harder in both cycles, which only the bank can tell."""
    harder = ITEMS[4:12]
    for seed, cycle in ((1, "2019"), (2, "2023")):
        others = pl.read_csv(study / f"{cycle}.csv").filter(pl.col("country") != "C")
        pl.concat([others, persons(seed, "C", 0.5, harder)]).write_csv(study / f"{cycle}.csv")
    bank = pl.DataFrame({"item": ITEMS, "a": SLOPES, "b": DIFFICULTIES})
    own = bank.filter(pl.col("item").is_in(harder)).with_columns(pl.col("b") + 1.2, jurisdiction=pl.lit("C"))
    pl.concat([bank, own], how="diagonal").write_csv(study / "bank.csv")
    edit(study / "study.toml", 'model = "2pl"', 'calibration = "fixed"\nbank = "bank.csv"\nunique = "none"')
    accept_all(study)
    update(study)
    assert means(study, cycle="2019")["C"]["estimate"] == pytest.approx(550, abs=8)
    unique = view(study, "unique_parameters").filter(cycle="2023")
    assert unique["jurisdiction", "item", "unique_set"].rows() == [("C", item, 0) for item in harder]
    assert unique["b"].to_list() == pytest.approx(own["b"].to_list())
    edit(study / "bank.csv", ",C", ",Z")
    assert 'names "Z"' in update(study, status=1).err


@pytest.mark.slow
def test_a_bridge_takes_a_mode_effect_out_of_every_trend(study):
    """On screen all items are 1.2 logits harder. C has no bridge sample."""
    pl.concat([persons(6, name, MEANS[name], ITEMS) for name in "AB"]).write_csv(study / "bridge.csv")
    pl.concat([persons(7, name, mean + 0.3, ITEMS) for name, mean in MEANS.items()]).write_csv(
        study / "2023.csv"
    )
    edit(study / "study.toml", 'files = "20*.csv"\n', "")
    cycles = ('file = "2019.csv"', 'file = "bridge.csv"\nequivalent_to = "2019"', 'file = "2023.csv"')
    add_lines(study / "study.toml", "".join(f"[[cycles]]\n{keys}\n" for keys in cycles))
    assert "lacks C" in update(study, status=1).err
    edit(study / "study.toml", 'model = "2pl"', 'model = "2pl"\nplaced = ["C"]')
    accept_all(study)
    update(study)
    changes = means(study, "changes", from_cycle="2019", to_cycle="2023")
    for name in MEANS:
        # A and B together have an SD of 0.95. The bridge's two samples add their errors to that of a change.
        assert changes[name]["estimate"] == pytest.approx(30 / 0.95, abs=2.5 * changes[name]["total_error"])
        assert 6 < changes[name]["total_error"] < 13
    national = view(study, "sensitivity").filter(method="national link", cycle="2023")
    assert national["change"].to_list() == [pytest.approx(30, abs=20), pytest.approx(30, abs=20), None]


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
    values = {"pv1": points - 0.1 * pl.col("books"), "pv2": points + 0.1 * pl.col("books")}
    frame.with_columns(**values).write_csv(study / "2019.csv")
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

    # A corrects its responses and its values together, by 48 points. That is no news about B.
    trendlink("release", "first", study)
    corrected = pl.concat([frame.filter(pl.col("country") != "A"), persons(7, "A", 0.1)])
    corrected.with_columns(**values).write_csv(study / "2019.csv")
    accept_all(study)
    update(study, "--revise", "A delivered again")
    assert means(study, cycle="2023")["B"]["estimate"] == pytest.approx(second["B"]["estimate"], abs=2)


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
        slopes = warehouse.analyze("score ~ theta", jurisdiction="B").table.filter(term="theta")
        assert (slopes["jurisdiction"].to_list(), slopes["estimate"].min() > 80) == (["B", "B"], True)
    assert dict(answer["jurisdiction", "estimate"].rows()) == pytest.approx(expected)
    tables = exported(published, tmp_path, "--plausible-values", "--person-scores", "--jurisdiction", "A")
    values = tables["plausible_values"].filter(cycle="2023", domain="all")
    assert values.select(pl.mean_horizontal("^pv[0-9]+$").mean()).item() == pytest.approx(expected["A"])
    assert tables["person_scores"].filter(cycle="2023")["eap"].mean() == pytest.approx(expected["A"], abs=0.1)
    assert set(tables["trend"]["jurisdiction"]) == set(tables["person_scores"]["jurisdiction"]) == {"A"}


@pytest.mark.slow
def test_score_does_not_mean_the_only_domain_of_a_jurisdiction(tmp_path):
    study = write_study(tmp_path)
    items = {"item": ITEMS, "max_score": 1, "domain": ["maths", "reading"] * 10}
    pl.DataFrame(items).write_csv(study / "items.csv")
    edit(study / "study.toml", 'subscales = ["half"]', "")
    for file in study.glob("20*.csv"):
        pl.read_csv(file).with_columns(pl.when(pl.col("country") != "C").then(pl.col(ITEMS[1::2]))).write_csv(
            file
        )
    update(study)
    with open_warehouse(study) as warehouse:
        assert warehouse.analyze("maths", jurisdiction="C").table["cycle"].to_list() == ["2019", "2023"]
        with pytest.raises(Refusal, match='no column "score"'):
            warehouse.analyze("score", jurisdiction="C")


def test_commands_choose_a_jurisdiction(published, tmp_path):
    assert "three" in trendlink("trend", published).out
    assert "three" not in trendlink("trend", published, "--jurisdiction", "A").out
    lineage = trendlink("lineage", published, "--domain", "all", "--jurisdiction", "C").out
    assert "cycle 2023, C: mean" in lineage
    assert "place 2019 C" in lineage
    assert "jurisdiction" in trendlink("check", published).out
    for words, expected in (((), "The ranking in 2023"), (("--jurisdiction", "C"), "Percentiles")):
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
