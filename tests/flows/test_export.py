import io
import shutil
from codecs import BOM_UTF8
from zipfile import ZipFile

import fastexcel
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from support.warehouse import change_key, contents, edit, exported, rewrite, trendlink, update, view
from trendlink.flows.export import files as export
from trendlink.schemas.results import TABLES

PERSONS = ("--person-scores", "--plausible-values")


def test_export_has_every_view_and_no_person_unless_asked(example, tmp_path):
    tables = exported(example, tmp_path, "--internal")
    assert tables.keys() == TABLES.keys()
    for name, table in tables.items():
        assert_frame_equal(table, view(example, name))
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o640}


def test_plausible_values_give_the_published_figures(example, tmp_path):
    values = exported(example, tmp_path, "--plausible-values")["plausible_values"]
    assert (tmp_path / "plausible_values.parquet").stat().st_mode & 0o077 == 0
    students = pl.read_csv(example / "incoming" / "2023.csv")
    girls = students.filter(sex="girl").join(values, left_on="student", right_on="person")
    assert girls["weight"].equals(girls["weight_right"])
    draws, figures = girls.select(pl.col(r"^pv\d+$")).to_numpy(), view(example, "estimates")
    figures = dict(
        figures.filter(pl.col("versus").is_null(), cycle="2023", group_value="girl")[
            "statistic", "estimate"
        ].rows()
    )
    assert np.average(draws.mean(axis=1), weights=girls["weight"]) == pytest.approx(figures["mean"])
    assert np.average((draws < 400).mean(axis=1), weights=girls["weight"]) == pytest.approx(
        figures["share_below_400"]
    )


def test_person_scores_are_on_the_reporting_scale(example, tmp_path):
    scores = exported(example, tmp_path, "--person-scores")["person_scores"]
    for cycle, mean, sd in view(example, "trend")["cycle", "mean", "sd"].rows():
        own = scores.filter(cycle=cycle)
        # At the likelihood's maximum the posteriors add up to the population.
        assert np.average(own["eap"], weights=own["weight"]) == pytest.approx(mean, abs=0.05)
        variance = np.average((own["eap"] - mean) ** 2 + own["eap_se"] ** 2, weights=own["weight"])
        assert variance**0.5 == pytest.approx(sd, abs=0.05)
        assert np.corrcoef(own["eap"], own["wle"])[0, 1] > 0.97


@pytest.mark.slow
def test_an_old_version_gives_its_own_scores_without_the_input_files(published, tmp_path):
    then = exported(published, tmp_path / "then", *PERSONS)
    change_key(published)
    update(published)
    shutil.rmtree(published / "incoming")
    now = exported(published, tmp_path / "now", "--version", 1, *PERSONS)
    assert all(table.equals(now[name]) for name, table in then.items())


@pytest.mark.slow
def test_text_never_becomes_a_formula(published, tmp_path):
    names = {"north": "=1+1", "centre": "{=2+2}", "south": "@ä"}
    for path in (published / "incoming").iterdir():
        rewrite(path, pl.col("region").replace(names))
    edit(published / "study.toml", "Example reading", "+Example'); --")
    update(published)
    trendlink("export", published, "--out", tmp_path / "csv")
    printed = trendlink("sql", "FROM estimates", published, "--format", "csv").out
    for source in (tmp_path / "csv" / "estimates.csv", io.StringIO(printed)):
        assert {"'=1+1", "'@ä"} < set(pl.read_csv(source)["group_value"])
    # Excel needs the mark to read ä.
    assert (tmp_path / "csv" / "estimates.csv").read_bytes().startswith(BOM_UTF8)
    assert pl.read_csv(tmp_path / "csv" / "versions.csv")["study"][0].startswith("'+Example'); --")
    trendlink("export", published, "--out", book := tmp_path / "results.xlsx", "--internal")
    with ZipFile(book) as archive:
        assert not any(b"<f" in archive.read(name) for name in archive.namelist() if "worksheets/" in name)
    sheet = fastexcel.read_excel(book).load_sheet("estimates").to_polars()
    assert set(names.values()) < set(sheet["group_value"])
    assert sheet["estimate"].to_list() == pytest.approx(view(published, "estimates")["estimate"].to_list())


@pytest.mark.slow
def test_nothing_is_replaced_or_cut_short(example, tmp_path, monkeypatch):
    (tmp_path / "trend.csv").write_text("mine")
    before = contents(tmp_path)
    assert "--overwrite" in trendlink("export", example, "--out", tmp_path, status=1).err
    monkeypatch.setattr(export, "EXCEL_ROWS", 100)
    assert "--format csv" in trendlink("export", example, "--out", tmp_path / "a.xlsx", status=1).err
    assert contents(tmp_path) == before
    trendlink("export", example, "--out", tmp_path, "--overwrite")
    assert len(pl.read_csv(tmp_path / "trend.csv")) == 3
