"""The file of results: its views, its format, and what it must not hold."""

import re
import shutil
from dataclasses import replace

import duckdb
import pandera.errors
import polars as pl
import pytest

from support.warehouse import add_lines, altered, change_key, contents, trendlink, update, view
from trendlink.flows import verify
from trendlink.flows.warehouse import migrate, results
from trendlink.flows.warehouse.files import sha256_of
from trendlink.schemas.results import TABLES
from trendlink.schemas.results.table import text


@pytest.mark.slow
def test_views_show_the_newest_version_and_history_all(published):
    trendlink("release", "first", published)
    change_key(published)
    update(published, "--revise", "a key")
    unused = {
        "erasures",
        "decisions",
        "mode_effects",
        "answers",
        "answer_changes",
        "comparisons",
        "unique_parameters",
    }
    with duckdb.connect(published / "warehouse" / "trends.duckdb", read_only=True) as connection:
        for name, schema in TABLES.items():
            newest, every = (connection.sql(f"FROM {place}.{name}").pl() for place in ("main", "history"))
            schema.validate(every)
            expected = (
                (set(), set()) if name in unused else ({1}, {1}) if name == "releases" else ({2}, {1, 2})
            )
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


@pytest.mark.slow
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
    shown = "".join(view(unpublished, name).write_json() for name in TABLES) + ran.out + ran.err
    assert not re.search(rf"RIGHT|S20\d\d-\d|{sha256_of(unpublished / 'items.csv')}|{unpublished}", shown)
    assert view(unpublished, "settings").filter(setting="scoring")["value"].is_unique().all()
    assert (unpublished / "warehouse" / "private").stat().st_mode & 0o077 == 0


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_later_format_is_applied_for_readers_and_by_the_next_update(published, monkeypatch):
    later = migrate.migrations() | {99: "UPDATE stored.trend SET remark = 'was ' || cycle"}
    monkeypatch.setattr(migrate, "migrations", lambda: later)
    columns = {**TABLES["trend"].columns, "remark": text("A later column.", default="new")}
    monkeypatch.setitem(TABLES, "trend", replace(TABLES["trend"], columns=columns))
    before, query = (
        contents(published),
        ("sql", "SELECT min(remark) AS r FROM trend", published, "--format", "csv"),
    )
    assert trendlink(*query).out == "r\nwas 2017\n"
    assert contents(published) == before
    add_lines(published / "study.toml", 'link = "mm"')
    update(published)
    assert trendlink(*query).out == "r\nnew\n"
    assert verify(published, version=1).reproduced
