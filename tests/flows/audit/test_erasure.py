from zipfile import ZipFile, is_zipfile

import duckdb
import polars as pl
import pytest

from support.warehouse import altered, contents, format_2_study, trendlink, update, view
from trendlink.flows.warehouse.codec import read_frame

STUDENT = "S2023-0701"


def files_with(study, person):
    """The private files whose tables name a person."""
    holding = []
    for path in (study / "warehouse" / "private").rglob("*"):
        tables = []
        if path.suffix == ".duckdb":
            with duckdb.connect(path, read_only=True) as connection:
                tables = [connection.sql("FROM persons").pl()]
        elif is_zipfile(path):
            with ZipFile(path) as archive:
                names = [name for name in archive.namelist() if name.endswith((".parquet", ".arrows"))]
                tables = [read_frame(name, archive) for name in names]
        if any(person in table.write_ndjson() for table in tables):
            holding.append(path)
    return holding


def withdraw(study):
    path = study / "incoming" / "2023.csv"
    pl.read_csv(path, infer_schema=False).filter(pl.col("student") != STUDENT).write_csv(path)


@pytest.mark.slow
def test_a_withdrawn_student_is_erased_and_the_release_stays(published, tmp_path, monkeypatch):
    trendlink("release", "first", published)
    released = view(published, "estimates")
    withdraw(published)
    update(published, "--revise", "a withdrawal")
    assert files_with(published, STUDENT)

    trendlink("erase", "first", published, "--reason", "consent withdrawn")
    assert not files_with(published, STUDENT)
    assert files_with(published, "S2023-0702")
    assert view(published, "erasures")["version", "reason"].rows() == [(1, "consent withdrawn")]
    assert view(published, "estimates", "first").equals(released)
    assert "were erased" in trendlink("verify", published, "--version", "first").out
    assert "Nothing new" in update(published).out
    # Erasing can reach only private/, so `verify` may put no student into the system's temporary folder.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert "Version 2 is verified:" in trendlink("verify", published).out
    words = ("export", published, "--version", 1, "--out", tmp_path / "out")
    assert "were erased" in trendlink(*words, "--plausible-values", status=1).err
    trendlink(*words)

    altered(published, "UPDATE stored.trend SET mean = mean + 1 WHERE version = 1")
    assert "the view trend was altered" in trendlink("verify", published, "--version", 1, status=1).err


@pytest.mark.slow
def test_a_refused_delivery_is_erased(published):
    trendlink("release", "first", published)
    path, before = published / "incoming" / "2023.csv", contents(published / "warehouse" / "private")
    path.write_text(path.read_text().replace("S2023-", "WRONG-").replace(",A,", ",B,", 200))
    update(published, status=1)
    assert files_with(published, "WRONG-0701")
    trendlink("erase", published, "--reason", "the wrong file")
    assert not files_with(published, "WRONG-0701")
    assert before.keys() <= contents(published / "warehouse" / "private").keys()
    assert "the wrong file" in trendlink("sql", "FROM history.erasures", published).out


def test_the_newest_version_is_not_erased(published):
    before = contents(published)
    assert "is the newest" in trendlink("erase", 1, published, "--reason", "why", status=1).err
    assert 'no version "7"' in trendlink("erase", 7, published, "--reason", "why", status=1).err
    assert contents(published) == before


@pytest.mark.slow
def test_a_version_of_format_2_keeps_its_integrity(tmp_path):
    study = format_2_study(tmp_path)
    before = contents(study / "warehouse" / "private")
    trendlink("erase", 1, study, "--reason", "why")
    assert before.keys() - contents(study / "warehouse" / "private").keys()
    assert "were erased" in trendlink("verify", study, "--version", 1).out
