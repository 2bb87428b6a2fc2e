"""versions, diff, lineage and verify."""

import json
import shutil
from dataclasses import replace

import duckdb
import polars as pl
import pytest

from support.warehouse import (
    add_lines,
    altered,
    change_key,
    contents,
    edit,
    hold_back,
    rewrite,
    trendlink,
    update,
    view,
)
from trendlink.flows import verify
from trendlink.flows.pipeline import environment
from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.step import StepOutput
from trendlink.flows.pipeline.steps.calibrate import Calibrate
from trendlink.flows.pipeline.steps.tabulate import Tabulate
from trendlink.flows.warehouse.files import sha256_of


def as_rows(*words):
    return json.loads(trendlink(*words, "--format", "json").out)


@pytest.mark.slow
def test_versions_and_diff_name_each_cause_and_the_figures_that_moved(published):
    change_key(published)
    update(published)
    add_lines(published / "study.toml", 'link = "mm"')
    rewrite(published / "incoming" / "2020.csv", pl.col("weight").cast(float) + 1)
    update(published)
    assert [row["summary"] for row in as_rows("versions", published)] == [
        "First version, of 2017, 2020, 2023.",
        "Changed the key or codes of item R33 in 2023.",
        "Changed errors of analysis main, link of analysis main, loss of analysis main, "
        "pow of analysis main, the file incoming/2020.csv.",
    ]
    rows = as_rows("diff", 1, 2, published)
    assert [row["kind"] for row in rows if row["kind"] != "figure"] == ["key"]
    assert {row["cycle"] for row in rows if row["kind"] == "figure"} == {"2023"}
    (mean,) = (row for row in rows if (row["view"], row["figure"]) == ("trend", "mean"))
    assert [mean["before"], mean["after"]] == [
        view(published, "trend", version)["mean"][2] for version in (1, 2)
    ]
    assert 'changed link of analysis main: "bisquare" -> "mm"' in trendlink("diff", published).out
    assert (
        trendlink("diff", published, 1).out
        == trendlink("diff", 1, 3, "--warehouse", published / "warehouse").out
    )
    assert "Figures that moved: none" in trendlink("diff", 2, 2, published).out


def test_other_source_code_recomputes_nothing(published, monkeypatch):
    later = environment.environment() | {"code_version": "later"}
    monkeypatch.setattr(environment, "environment", lambda: later)
    assert "Nothing new" in update(published).out


def test_a_new_method_recomputes_its_step_alone_and_is_named(published, monkeypatch):
    monkeypatch.setattr(Calibrate, "version", Calibrate.version + 1)
    assert update(published).steps == {f"calibrate {cycle} (main)" for cycle in (2017, 2020, 2023)}
    assert [(row["kind"], row["subject"]) for row in as_rows("diff", published)] == [
        ("method", "the method of the step calibrate")
    ]


@pytest.mark.slow
def test_recompute_computes_every_step_once_more_and_keeps_the_old_ones(published):
    before = contents(published / "warehouse" / "private" / "steps")
    assert len(update(published, "--recompute").steps) == len(view(published, "lineage"))
    assert view(published, "versions")["summary"][0] == "Recomputed every step."
    assert view(published, "trend").drop("version").equals(view(published, "trend", 1).drop("version"))
    assert before.items() < contents(published / "warehouse" / "private" / "steps").items()
    assert "Nothing new" in update(published).out


def test_lineage_leads_from_a_figure_to_the_files(example):
    text = trendlink("lineage", example, "--cycle", "2020").out
    assert f"mean = {view(example, 'trend')['mean'][1]:.3f}" in text
    assert all(sha256_of(path) in text for path in (example / "incoming").iterdir())
    assert all(
        word in text
        for word in ('link="bisquare"', environment.source_hash(), f"duckdb {duckdb.__version__}")
    )
    steps = as_rows("lineage", example, "--cycle", "2020", "--group", "girl", "--statistic", "p10")
    assert [(row["step"], row["cycle"]) for row in steps[:3]] == [
        ("estimate", "2020"),
        ("draw", "2020"),
        ("link", None),
    ]
    assert {parent for row in steps for parent in row["input_ids"]} <= {row["step_id"] for row in steps}
    assert "Name one of 2017, 2020, 2023" in trendlink("lineage", example, "--cycle", "1999", status=1).err


@pytest.mark.slow
def test_verify_needs_only_the_warehouse(unpublished, tmp_path):
    deliver = hold_back(unpublished, "2017")
    update(unpublished)
    deliver()
    change_key(unpublished)
    edit(unpublished / "study.toml", "mean = 500", "mean = 250")
    update(unpublished)
    moved = (unpublished / "warehouse").rename(tmp_path / "moved")
    shutil.rmtree(unpublished)
    for version, n_cycles in ((1, 2), (2, 3)):
        ran = trendlink("verify", "--warehouse", moved, "--version", version)
        assert sum(step.startswith("calibrate") for step in ran.steps) == n_cycles


def flip(place):
    def damage(path):
        content = bytearray(path.read_bytes())
        content[int(place * (len(content) - 1))] ^= 1
        path.chmod(0o600)
        path.write_bytes(content)

    return damage


@pytest.mark.parametrize("damage", [flip(0), flip(0.5), flip(1), lambda path: path.unlink()])
@pytest.mark.parametrize(("step", "file"), [("calibrate", "steps/{}"), ("read", "cycles/{}.duckdb")])
def test_verify_names_the_step_whose_file_was_altered(published, step, file, damage):
    step_id = view(published, "lineage").filter(step=step, cycle="2020")["step_id"][0]
    damage(published / "warehouse" / "private" / file.format(step_id))
    error = trendlink("verify", published, status=1).err
    assert f'the step "{step} 2020' in error
    assert step_id in error


@pytest.mark.slow
def test_an_update_does_not_build_on_an_altered_step(published):
    step_id = view(published, "lineage").filter(step="calibrate", cycle="2017")["step_id"][0]
    flip(0.5)(path := published / "warehouse" / "private" / "steps" / step_id)
    change_key(published)
    assert "was altered" in update(published, status=1).err
    path.unlink()
    assert "calibrate 2017 (main)" in update(published).steps
    trendlink("verify", published, "--version", 1)


def test_verify_names_the_views_that_were_altered(published):
    altered(
        published,
        "UPDATE stored.trend SET mean = mean + 1e-9 WHERE cycle = '2020';"
        "UPDATE stored.item_parameters SET b = NULL WHERE item = 'R04';"
        "DELETE FROM stored.estimates WHERE group_value = 'north'",
    )
    error = trendlink("verify", published, status=1).err
    assert "the view trend was altered in mean" in error
    assert "the view item_parameters was altered in b." in error
    assert "rows of the view estimates were added or deleted" in error


@pytest.mark.slow
def test_verify_tells_a_changed_method_from_a_fault(example, monkeypatch):
    run = Tabulate.run

    def shifted(step, job):
        parts = dict(run(step, job).parts)
        parts["estimates"] = parts["estimates"].with_columns(pl.col("estimate") + 0.25)
        return StepOutput(parts)

    monkeypatch.setattr(Tabulate, "run", shifted)
    before = contents(example)
    assert 'intact, but the step "tabulate" now gives other' in trendlink("verify", example, status=1).err
    monkeypatch.setattr(Tabulate, "version", 99)
    text = trendlink("verify", example).out
    assert all(words in text for words in ("intact", "tabulate (method", "99 now", "by 0.25"))
    assert "altered" not in text
    assert contents(example) == before


@pytest.mark.slow
def test_verify_uses_the_settings_that_the_version_resolved(published):
    """As after a change of default: only the resolved settings name the link."""
    add_lines(published / "study.toml", 'link = "mm"')
    parts = Inputs.parts

    def without_keys(inputs):
        return parts(replace(inputs, study=inputs.study.model_copy(update={"analysis_keys": {"main": {}}})))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Inputs, "parts", without_keys)
        update(published)
    assert verify(published).reproduced
