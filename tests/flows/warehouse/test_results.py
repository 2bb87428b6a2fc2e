"""The file of results: its views, its format, and what it must not hold."""

import re
import shutil
import tarfile
from pathlib import Path

import duckdb
import pandera.errors
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from support.warehouse import change_key, contents, trendlink, update, view
from trendlink.flows.audit.verify import verify
from trendlink.flows.pipeline.run import Runner
from trendlink.flows.warehouse import results
from trendlink.flows.warehouse.files import sha256_of
from trendlink.schemas.problems import Refusal
from trendlink.schemas.results import TABLES

# Written by tests/support/format_fixture.py, and never rewritten: each is a study with its warehouse and
# exports, as a release left them.
FORMATS = sorted(Path(__file__).parent.glob("format*.tar.xz"))


def altered(study, sql):
    path = study / "warehouse" / "trends.duckdb"
    path.chmod(0o644)
    with duckdb.connect(path) as connection:
        connection.execute(sql).fetchall()


def test_views_show_the_newest_version_and_history_all(published):
    trendlink("release", "first", published)
    change_key(published)
    update(published, "--revise", "a key")
    with duckdb.connect(published / "warehouse" / "trends.duckdb", read_only=True) as connection:
        for name, schema in TABLES.items():
            newest, every = (connection.sql(f"FROM {place}.{name}").pl() for place in ("main", "history"))
            schema.validate(every)
            expected = ({1}, {1}) if name == "releases" else ({2}, {1, 2})
            assert (set(newest["version"]), set(every["version"])) == expected


def test_everything_has_a_comment_and_old_clients_can_open_it(example):
    with duckdb.connect(example / "warehouse" / "trends.duckdb", read_only=True) as connection:
        for kind in ("tables", "views", "columns"):
            assert (
                connection.execute(f"FROM duckdb_{kind}() WHERE NOT internal AND comment IS NULL").fetchall()
                == []
            )
        [(tags,)] = connection.execute("SELECT tags FROM duckdb_databases() WHERE NOT internal").fetchall()
        assert tags["storage_version"].startswith("v1.0.0")


def test_a_table_that_breaks_its_schema_is_not_stored(example, tmp_path):
    trend = view(example, "trend")
    for broken in (
        pl.concat([trend, trend]),
        trend.with_columns(sd=-1.0),
        trend.with_columns(mean=float("inf")),
    ):
        with (
            pytest.raises(pandera.errors.SchemaError),
            results.publishing(tmp_path, tmp_path / "..") as draft,
        ):
            results.append(draft, {"trend": broken})
        (tmp_path / ".." / results.RESULTS).unlink()
    assert not (tmp_path / results.RESULTS).exists()


def test_results_hold_no_id_and_no_key(unpublished):
    items = pl.read_csv(unpublished / "items.csv", infer_schema=False)
    scores = pl.format("RIGHT{}:1 ", "key") + pl.concat_str(
        pl.when(pl.col("key") != option).then(pl.lit(f"RIGHT{option}:0 ")).otherwise(pl.lit(""))
        for option in "ABCD"
    )
    items.with_columns(key="RIGHT" + pl.col("key"), score_map=scores, note=scores).write_csv(
        unpublished / "items.csv"
    )
    for path in (unpublished / "incoming").iterdir():
        path.write_text(re.sub(r"(?<=,)([ABCD])\b", r"RIGHT\1", path.read_text()))
    ran = update(unpublished)
    text = "".join(view(unpublished, name).write_json() for name in TABLES) + ran.out + ran.err
    assert not re.search(rf"RIGHT|S20\d\d-\d|{sha256_of(unpublished / 'items.csv')}|{unpublished}", text)
    assert view(unpublished, "settings").filter(setting="scoring")["value"].is_unique().all()
    assert (unpublished / "warehouse" / "private").stat().st_mode & 0o077 == 0


def test_ids_that_depend_on_keys_differ_between_warehouses(example, unpublished):
    update(unpublished)
    assert not set(view(example, "lineage")["step_id"]) & set(view(unpublished, "lineage")["step_id"])


def test_the_results_alone_can_be_read_but_not_updated(published):
    shutil.rmtree(published / "warehouse" / "private")
    for command in ("trend", "versions", "lineage"):
        trendlink(command, published)
    assert "restore private/" in update(published, status=1).err
    assert not (published / "warehouse" / "private").exists()


def test_a_newer_format_is_refused(published):
    altered(published, "INSERT INTO stored.migrations VALUES (999)")
    before = contents(published)
    for words in (["trend"], ["update"], ["update", "--direct"], ["release", "first"], ["verify"]):
        assert "Upgrade trendlink" in trendlink(*words, published, status=1).err
    assert contents(published) == before


def test_a_damaged_file_is_refused(published):
    (published / "warehouse" / "trends.duckdb").unlink()
    (published / "warehouse" / "trends.duckdb").write_text("not a database")
    assert "backup" in update(published, status=1).err


def test_a_later_migration_is_applied_for_readers_and_by_the_next_update(published, monkeypatch):
    later = [*results.migrations(), "CREATE VIEW main.later AS SELECT count(*) AS n FROM stored.versions"]
    monkeypatch.setattr(results, "migrations", lambda: later)
    before = contents(published)
    assert trendlink("sql", "FROM later", published, "--format", "csv").out == "n\n1\n"
    assert contents(published) == before
    change_key(published)
    update(published)
    assert trendlink("sql", "FROM later", published, "--format", "csv").out == "n\n2\n"


def test_todays_format_has_its_fixture():
    assert FORMATS[-1].name == f"format{len(results.migrations()):03}.tar.xz"


@pytest.mark.parametrize("archive", FORMATS, ids=lambda path: path.name)
def test_a_warehouse_of_an_earlier_release_opens_whole(archive, tmp_path):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    for version in ("first", "2"):
        out = tmp_path / f"now-{version}"
        trendlink(
            "export",
            tmp_path,
            "--version",
            version,
            "--out",
            out,
            "--format",
            "parquet",
            "--person-scores",
            "--plausible-values",
        )
        exported = list((tmp_path / f"then-{version}").iterdir())
        assert len(exported) > len(TABLES) / 2
        for path in exported:
            then = pl.read_parquet(path)
            assert_frame_equal(pl.read_parquet(out / path.name).select(then.columns), then, rel_tol=1e-4)
    for command in ("trend", "versions", "diff", "lineage"):
        trendlink(command, tmp_path)
    # A later release may compute other figures. It must still read every stored file, and go on.
    try:
        verify(tmp_path / "warehouse", None, Runner())
    except Refusal as refusal:
        assert all("gives other figures" in problem.rule for problem in refusal.problems)  # noqa: PT017
    change_key(tmp_path, "C")
    update(tmp_path, "--revise", "a later release")
    assert view(tmp_path, "releases")["name"].to_list() == ["first"]
    assert view(tmp_path, "trend", 1)["mean"].equals(
        pl.read_parquet(tmp_path / "then-first/trend.parquet")["mean"]
    )
