"""An update publishes the right figures, computes only what is new, and leaves no trace of refused input."""

import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import irt_core
from support import ROOT
from support.warehouse import (
    add_lines,
    change_key,
    contents,
    edit,
    hold_back,
    newest_version,
    rewrite,
    trendlink,
    update,
    view,
)
from trendlink.flows import check
from trendlink.flows.pipeline import inputs
from trendlink.flows.warehouse.store import OpenStep
from trendlink.schemas.results import FIGURES

GENERATOR = runpy.run_path(ROOT / "data" / "generate.py")
OF_ALL_CYCLES = {"link (main)", "compare (main)", "review (main)", "tabulate (main)"}
OF_2023 = {"score 2023", "calibrate 2023 (main)", "draw 2023 (main)", "estimate 2023 (main)"}
OF_2023 |= {"describe 2023", "screen 2023", "examine 2023 (main)"}


def assert_same_figures(one, other, **tolerance):
    for name in FIGURES:
        tables = (view(study, name).drop("version") for study in (one, other))
        assert_frame_equal(*tables, **tolerance or {"check_exact": True})


def test_example_files_are_what_their_script_writes(tmp_path):
    GENERATOR["write_example"](tmp_path)
    GENERATOR["write_programme"](tmp_path / "programme")
    assert contents(tmp_path).items() <= contents(ROOT / "data").items()


def test_example_recovers_its_true_trend_and_gap(example):
    trend, truth = view(example, "trend"), np.array(list(GENERATOR["CYCLES"].values()))
    assert (abs(trend["change"].to_numpy() - 100 * truth[:, 0]) <= 2 * trend["total_error"].to_numpy()).all()
    assert trend["sd"].to_numpy() == pytest.approx(100 * truth[:, 1], abs=8)
    gaps = view(example, "estimates").filter(grouping="sex", statistic="mean").drop_nulls("versus")
    assert (abs(abs(gaps["estimate"]) - 100 * GENERATOR["GAP"]) < 2.5 * gaps["standard_error"]).all()


@pytest.mark.slow
def test_programme_example_recovers_each_states_change_and_names_its_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = trendlink("demo", "--programme", "--direct").out.split()[-1]
    assert "Example mathematics programme" in (tmp_path / report).read_text(encoding="utf-8")
    study = tmp_path / "trendlink-programme"
    trend = view(study, "trend").filter(cycle="2023")
    assert set(trend["domain"]) == {"math", "math/number", "math/geometry"}
    for state, means in GENERATOR["STATES"].items():
        row = trend.filter(domain="math", jurisdiction=state).row(0, named=True)
        assert row["change"] == pytest.approx(100 * (means[-1] - means[-2]), abs=row["total_error"])
    assert {"girls", "boys"} <= set(view(study, "estimates")["group_label"])
    slopes = view(study, "answers").filter(term="ses")["estimate"]
    assert slopes.mean() == pytest.approx(0.35 * 100 * GENERATOR["STATE_SD"], abs=4)


@pytest.mark.slow
def test_views_hold_what_the_library_gives_for_the_same_scores(unpublished):
    edit(unpublished / "study.toml", 'weight = "weight"\ncluster = "school"\n', "")
    update(unpublished)
    scores = {}
    for (cycle,), items in pl.read_csv(unpublished / "items.csv").group_by("cycle", maintain_order=True):
        codes = pl.read_csv(unpublished / "incoming" / f"{cycle}.csv", infer_schema=False)
        codes = codes.with_columns(pl.col(items["item"]).replace({"9": "0", "8": None}))
        scores[str(cycle)] = codes.select(
            (pl.col(item) == key if key else pl.col(item)).cast(int)
            for item, key in items["item", "key"].rows()
        )
    expected, trend = irt_core.estimate_trend(scores).table, view(unpublished, "trend")
    assert trend["mean"].to_numpy() == pytest.approx(500 + 100 * expected["mean"].to_numpy(), abs=1e-3)
    for column in ("sd", "standard_error"):
        assert trend[column].to_numpy() == pytest.approx(100 * expected[column].to_numpy(), abs=1e-3)


def test_one_quantity_has_one_value(example):
    trend = view(example, "trend")
    whole, changes = (view(example, name).filter(grouping="all") for name in ("estimates", "changes"))
    for statistic in ("mean", "sd"):
        assert whole.filter(statistic=statistic)["estimate"].to_list() == trend[statistic].to_list()
    changes = changes.filter(from_cycle="2017", statistic="mean").rename({"estimate": "change"})
    columns = ["change", "standard_error", "linking_error", "total_error", "lower", "upper", "p_value"]
    assert_frame_equal(changes[columns], trend[1:][columns], rel_tol=1e-9)
    errors = view(example, "linking_errors").filter(from_cycle="2017", statistic="mean")
    assert errors["corrected"].to_list() == pytest.approx(trend["linking_error"][1:].to_list())
    same_method = view(example, "sensitivity").filter(method="bisquare chain")
    assert same_method["mean"].to_list() == pytest.approx(trend["mean"].to_list())


@pytest.mark.slow
def test_nothing_new_computes_nothing_and_loads_no_numerical_code(published):
    add_lines(published / "study.toml", 'link = "bisquare"  # the default, written out')
    before = contents(published / "warehouse")
    script = "import sys; from trendlink.flows.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    for words in (["update"], ["update", "--direct"], ["trend"]):
        ran = subprocess.run(
            [sys.executable, "-P", "-c", script, *words, published], capture_output=True, text=True
        )
        assert "version 1" in ran.stdout
        assert not {"numba", "scipy", "prefect", "pandera"} & set(ran.stdout.split())
    after = contents(published / "warehouse")
    assert {path.name for path, hashed in after.items() if before.get(path) != hashed} <= {inputs.HASHES}


@pytest.mark.slow
@pytest.mark.parametrize("by_cycle", [True, False], ids=["items listed by cycle", "item table grows"])
def test_a_new_cycle_computes_only_that_cycle(example, unpublished, by_cycle, monkeypatch):
    deliver, items = hold_back(unpublished, "2023"), pl.read_csv(unpublished / "items.csv")

    def list_items(until):
        if not by_cycle:
            items.filter(pl.col("cycle") <= until).drop("cycle").unique().write_csv(unpublished / "items.csv")

    list_items(2020)
    update(unpublished)
    deliver()
    list_items(2023)
    loaded, load = set(), OpenStep.load
    monkeypatch.setattr(
        OpenStep, "load", lambda step, part: loaded.add((step.step_id, part)) or load(step, part)
    )
    assert update(unpublished).steps - {"scan 2023"} == {"read 2023", *OF_2023, *OF_ALL_CYCLES}
    assert len({step_id for step_id, part in loaded if part == "responses"}) == 1
    assert_same_figures(example, unpublished)


@pytest.mark.slow
def test_an_item_that_is_listed_later_is_found_without_a_second_scan(example, unpublished):
    items = pl.read_csv(unpublished / "items.csv").drop("cycle").unique().sort("item")
    for path in (unpublished / "incoming").iterdir():
        # A title with more words than the header would win if no name were expected.
        path.write_text(",".join(f"word{k}" for k in range(99)) + "\n" + path.read_text())
    items.filter(pl.col("item") != "R01").write_csv(unpublished / "items.csv")
    update(unpublished)
    items.write_csv(unpublished / "items.csv")
    having = set(view(example, "item_parameters").filter(item="R01")["cycle"])
    steps = update(unpublished).steps
    assert {step for step in steps if step.startswith(("scan", "read"))} == {
        f"read {name}" for name in having
    }
    assert 0 < len(having) < 3
    assert_same_figures(example, unpublished)


@pytest.mark.slow
def test_a_changed_key_reads_no_file_and_its_undoing_computes_nothing(example, published):
    change_key(published)
    assert "1 to compute (2023)" in check(published).plan
    assert update(published).steps == OF_2023 | OF_ALL_CYCLES
    shutil.copy(example / "items.csv", published)
    assert update(published).steps == set()
    assert newest_version(published) == 3
    assert_same_figures(example, published)


@pytest.mark.slow
def test_the_same_data_in_another_order_are_not_calibrated_again(example, published):
    path = published / "incoming" / "2020.csv"
    pl.read_csv(path, infer_schema=False).reverse().write_csv(path, separator=";")
    assert update(published).steps == {"read 2020", "score 2020", "describe 2020", "screen 2020"}
    assert_same_figures(example, published)


@pytest.mark.slow
def test_analyses_share_their_calibrations_and_plausible_values(published):
    add_lines(published / "study.toml", '[analyses.joint]\napproach = "joint"')
    assert {step.split()[0] for step in update(published).steps} == {
        "link",
        "compare",
        "review",
        "estimate",
        "tabulate",
    }
    assert view(published, "trend")["analysis", "is_headline"].unique().sort("analysis").rows() == [
        ("joint", False),
        ("main", True),
    ]


@pytest.mark.slow
def test_strategies_that_need_responses_and_a_bank_publish_and_verify(published):
    first = view(published, "item_parameters").filter(cycle="2017", model="2PL")
    first.select("item", "a", "b").write_csv(published / "bank.csv")
    strategies = '[analyses.concurrent]\ncalibration = "concurrent"\n[analyses.purified]\ndif = "purify"'
    add_lines(
        published / "study.toml", f'{strategies}\n[analyses.fixed]\ncalibration = "fixed"\nbank = "bank.csv"'
    )
    update(published)
    last = view(published, "trend").filter(cycle="2023")
    assert len(last) == 4
    assert last["mean"].to_numpy() == pytest.approx(last["mean"][0], abs=5)
    (published / "bank.csv").unlink()
    trendlink("verify", published)


@pytest.mark.slow
def test_threads_change_no_figure(unpublished, tmp_path):
    for path in (unpublished / "incoming").iterdir():
        rewrite(
            path,
            (pl.col("school").cast(int) % 8).alias("zone"),
            (pl.col("school").cast(int) // 8 % 2).alias("half"),
        )
    replicates = 'replicates = { method = "jk2-full", zone = "zone", half = "half" }'
    edit(unpublished / "study.toml", 'cluster = "school"', replicates)
    other = shutil.copytree(unpublished, tmp_path / "other")
    update(unpublished, "--threads", 1)
    update(other, "--threads", 6)
    assert view(other, "calibrations")["n_replicates"].to_list() == [16] * 3
    assert_same_figures(unpublished, other)


@pytest.mark.slow
def test_an_earlier_cycle_rebases_nothing_unless_it_is_named(unpublished):
    deliver = hold_back(unpublished, "2017")
    update(unpublished)
    deliver()
    update(unpublished)
    trend = view(unpublished, "trend")
    assert trend["mean"][1:].to_list() == pytest.approx(
        view(unpublished, "trend", 1)["mean"].to_list(), abs=1e-6
    )
    assert trend["is_reference"].to_list() == [False, True, False]
    assert (trend["lower"][0] + trend["upper"][0]) / 2 == pytest.approx(trend["change"][0])
    edit(unpublished / "study.toml", "[scale]", '[scale]\nreference = "2017"')
    update(unpublished)
    assert view(unpublished, "trend")["mean"][0] == 500


@pytest.mark.slow
def test_domains_are_scaled_apart_over_the_cycles_that_have_them(unpublished):
    late = pl.col("item") >= "R33"
    rewrite(
        unpublished / "items.csv", pl.when(late).then(pl.lit("new")).otherwise(pl.lit("old")).alias("domain")
    )
    add_lines(unpublished / "study.toml", "[scale.domains.new]\nmean = 250\nsd = 50")
    update(unpublished)
    trend = view(unpublished, "trend")
    assert trend.filter(domain="new")["cycle", "cycle_order"].rows() == [("2020", 2), ("2023", 3)]
    assert trend.filter("is_reference")["cycle", "mean", "sd"].rows() == [
        ("2020", 250, 50),
        ("2017", 500, 100),
    ]
    edit(unpublished / "study.toml", "[scale]", '[scale]\nreference = "2017"')
    assert "[scale.domains.new]" in update(unpublished, status=1).err


@pytest.mark.slow
def test_a_cycle_that_is_too_small_is_suppressed_in_every_view(published):
    rewrite(published / "incoming" / "2023.csv", pl.col("school").cast(int) % 4)
    update(published)
    for name in ("trend", "sensitivity"):
        table = view(published, name)
        assert table["mean"].is_null().to_list() == (table["cycle"] == "2023").to_list()
        assert table.filter(cycle="2023")["reason"].str.contains("schools").all(ignore_nulls=False)


def in_row(row, column, value):
    return (
        pl.when(pl.int_range(pl.len()) == row - 2)
        .then(pl.lit(value, pl.String))
        .otherwise(column)
        .alias(column)
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (in_row(7, "R19", "7"), ["2023.csv, row 7", '"R19"', '"7"']),
        (in_row(7, "student", "S2023-0001"), ["row 7", "already in row 2"]),
        (in_row(7, "weight", "-1"), ["row 7", '"-1"']),
        (in_row(7, "weight", None), ["row 7", "empty"]),
        ("weight", ['"weight" is missing']),
        (None, ["lnik", 'Did you mean "link"?']),
    ],
    ids=["code", "repeated person", "negative weight", "missing weight", "missing column", "unknown setting"],
)
def test_bad_input_gets_one_message_and_leaves_the_warehouse_as_it_was(published, change, words):
    before, path = contents(published / "warehouse"), published / "incoming" / "2023.csv"
    if change is None:
        add_lines(published / "study.toml", 'lnik = "mm"')
    elif isinstance(change, str):
        pl.read_csv(path, infer_schema=False).drop(change).write_csv(path)
    else:
        rewrite(path, change)
    ran = update(published, status=1)
    assert [ran.err.count(word) for word in words] == [1] * len(words)
    assert contents(published / "warehouse") == before


def test_a_refused_first_update_leaves_no_warehouse(unpublished):
    rewrite(unpublished / "incoming" / "2023.csv", in_row(7, "R19", "7"))
    update(unpublished, status=1)
    assert not (unpublished / "warehouse").exists()


def test_an_item_that_no_cycle_has_is_refused(published):
    add_lines(published / "items.csv", "R99,,T99,1,,9,8")
    before = contents(published / "warehouse")
    assert "no cycle's file has the item R99" in update(published, status=1).err
    assert contents(published / "warehouse") == before


def test_a_disconnected_design_is_refused_naming_the_cycle(published):
    add_lines(published / "study.toml", f"exclude = {json.dumps([f'R{i}' for i in range(17, 41)])}")
    assert "2023" in update(published, status=1).err
    assert newest_version(published) == 1


@pytest.mark.slow
def test_a_vanished_file_removes_its_cycle_only_on_request(published):
    assert "has not left" in update(published, "--remove", "2023", status=1).err
    hold_back(published, "2023")
    assert '--remove "2023"' in update(published, status=1).err
    assert "Removed cycle 2023, the file incoming/2023.csv.\n" in update(published, "--remove", "2023").out
    assert [len(view(published, "trend", version)) for version in (1, 2)] == [3, 2]
    hold_back(published, "2017")
    assert 'reference cycle "2017" is no longer' in update(published, "--remove", "2017", status=1).err


@pytest.mark.slow
def test_a_vanished_part_of_a_cycle_is_refused(unpublished):
    rows = pl.read_csv(unpublished / "incoming" / "2017.csv", infer_schema=False)
    rows[:900].write_csv(unpublished / "part1.csv")
    rows[900:].write_csv(unpublished / "part2.csv")
    edit(unpublished / "study.toml", 'files = "incoming/*.csv"', "")
    add_lines(unpublished / "study.toml", '[[cycles]]\nname = "2017"\nfiles = "part*.csv"')
    update(unpublished)
    (unpublished / "part2.csv").unlink()
    assert "part2.csv" in update(unpublished, status=1).err
    update(unpublished, "--remove", "part2.csv")
    assert view(unpublished, "trend")["n_persons"].to_list() == [900]


@pytest.mark.slow
def test_a_remembered_hash_does_not_hide_an_edit_that_keeps_size_and_date(published, monkeypatch):
    monkeypatch.setattr(inputs, "CLOCK_TICK", 0)
    update(published)
    path = published / "incoming" / "2023.csv"
    assert "2023.csv" in (published / "warehouse" / "private" / inputs.HASHES).read_text()
    dated = shutil.copy2(path, published / "dated")
    edit(path, "S2023-0001", "S2023-9999")
    shutil.copystat(dated, path)
    assert "read 2023" in update(published).steps
