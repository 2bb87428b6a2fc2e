"""A warehouse of any release opens whole."""

import tarfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from support.warehouse import altered, contents, trendlink, update, view
from trendlink.flows import open_warehouse, verify
from trendlink.schemas.results import TABLES

# Written by tests/support/format_fixture.py, and never rewritten once released: each is a study with its
# warehouse and exports, as a release left them.
FORMATS = sorted(Path(__file__).parent.glob("format*.tar.xz"))


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def old(request, tmp_path):
    with tarfile.open(request.param) as packed:
        packed.extractall(tmp_path / "study", filter="data")
    return tmp_path / "study"


@pytest.mark.parametrize("version", ["first", "2"])
def test_it_exports_what_it_did_then(old, tmp_path, version):
    words = "--internal", "--format", "parquet", "--person-scores", "--plausible-values"
    trendlink("export", old, "--version", version, "--out", tmp_path / "now", *words)
    exported = list((old / f"then-{version}").glob("*.parquet"))
    assert len(exported) > len(TABLES) / 2
    for path in exported:
        then = pl.read_parquet(path)
        assert_frame_equal(
            pl.read_parquet(tmp_path / "now" / path.name).select(then.columns), then, rel_tol=1e-4
        )


@pytest.mark.slow
def test_it_is_read_and_reported_without_a_change(old, tmp_path):
    before = contents(old)
    for command in ("trend", "versions", "diff", "lineage"):
        trendlink(command, old)
    trendlink("report", old, "--out", tmp_path / "report.html")
    assert f"was {view(old, 'trend')['mean'][1]:.0f} points" in (tmp_path / "report.html").read_text()
    with open_warehouse(old, "first") as warehouse:
        assert [len(sample.design.weights) for sample in warehouse.responses().values()] == [500, 500]
    assert contents(old) == before


@pytest.mark.slow
def test_it_verifies_before_and_after_an_update(old):
    verified = verify(old)
    # The link and calibration that it resolved still give its trend, whatever else has changed.
    assert verified.refusal is None
    assert [
        each for each in verified.differences if each.view == "trend" and each.column in ("mean", "sd")
    ] == []
    update(old, "--recompute", "--revise", "a later release")
    assert view(old, "releases")["name"].to_list() == ["first"]
    assert view(old, "trend", 1)["mean"].equals(pl.read_parquet(old / "then-first/trend.parquet")["mean"])
    assert "Version 1 is verified" in trendlink("verify", old, "--version", "first").out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("trend", "upper = upper + 0.001"),
        ("estimates", "estimate = NULL"),
        ("item_parameters", "in_link = false"),
    ],
)
def test_verify_notices_an_altered_figure(old, name, change):
    altered(old, f"UPDATE stored.{name} SET {change} WHERE cycle = '2023'")
    error = trendlink("verify", old, status=1).err
    assert all(words in error for words in ("not as it was published", name, change.split()[0]))
