"""demo, trend and sql, and the example queries."""

import io
import json
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from support.warehouse import change_key, contents, edit, trendlink, update, view
from trendlink.flows.api.reading import example_queries


def answer(study, query, *words):
    return pl.DataFrame(json.loads(trendlink("sql", query, study, "--format", "json", *words).out))


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from trendlink.flows.cli import parsers; parsers()[0].format_help(); print(*sys.modules)"
    )
    modules = subprocess.run(
        [sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"prefect", "numba", "polars", "duckdb"} & set(modules.split())


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["trends"],
        ["sql"],
        ["update", "--threads", "0"],
        ["update", "--revise", " "],
        ["update", "--direct", "--dask", "2"],
    ],
)
def test_a_wrong_call_exits_with_2(words):
    assert "usage" in trendlink(*words, status=2).err


def test_reading_before_any_update_says_what_to_do(unpublished):
    for words in (["trend"], ["sql", "FROM trend"], ["versions"], ["verify"], ["release", "first"]):
        assert "trendlink update" in trendlink(*words, unpublished, status=1).err
    assert not (unpublished / "warehouse").exists()


def test_demo_replaces_no_file(published):
    assert "Nothing new" in trendlink("demo", published).out
    edit(published / "study.toml", "mean = 500", "mean = 250")
    before = contents(published)
    assert "has been edited" in trendlink("demo", published, status=1).err
    assert contents(published) == before


def test_demo_keeps_a_page_that_is_not_its_report(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "not a trendlink report" in trendlink("demo", tmp_path, status=1).err
    assert [file.name for file in tmp_path.iterdir()] == ["report.html"]


def test_trend_prints_the_view_in_each_format(example, monkeypatch):
    monkeypatch.chdir(example)
    expected = view(example, "trend")
    assert json.loads(trendlink("trend", "--format", "json").out) == expected.to_dicts()
    csv = trendlink("trend", example / "study.toml", "--format", "csv").out
    assert_frame_equal(pl.read_csv(io.StringIO(csv), schema=expected.schema), expected, check_exact=True)
    text = trendlink("trend").out
    assert f"{expected['mean'][2]:.1f}" in text
    assert "Sampling errors: cluster sandwich" in text
    assert "Name one of main" in trendlink("trend", "--analysis", "other", status=1).err


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM stored.trend",
        "CREATE TEMP TABLE mine AS FROM trend",
        "COPY trend TO 'out.csv'",
        "EXPLAIN ANALYZE COPY trend TO 'out.csv'",
        "ATTACH 'other.duckdb'",
        "SELECT 1; SELECT 2",
        "FROM read_csv('items.csv')",
        "SELECT nothing FROM trend",
        "SELEC 1",
    ],
)
def test_sql_only_reads_the_views(example, query, monkeypatch):
    monkeypatch.chdir(example)
    before = contents(example)
    assert trendlink("sql", query, status=1).out == ""
    assert contents(example) == before


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_sql_prints_whatever_duckdb_gives(example, form):
    kinds = "now(), INTERVAL 1 DAY, {'a': [1]}, 1.5::DECIMAL, sum(1), NULL, uuid(), 'x'::BLOB, 1 AS a, 2 AS a"
    for query in (
        f"SELECT {kinds}",
        "DESCRIBE trend",
        "SHOW TABLES",
        "PIVOT trend ON cycle USING sum(mean) GROUP BY domain",
    ):
        assert trendlink("sql", query, example, "--format", form).out


def test_a_sum_is_a_number_in_json(example):
    assert answer(example, "SELECT sum(n_persons) AS n FROM trend")["n"].to_list() == [4500]


def test_sql_shows_an_earlier_version_and_the_moves_since_a_release(published):
    trendlink("release", "first", published)
    change_key(published)
    update(published, "--revise", "a key")
    old, new = (view(published, "trend", version)["mean"] for version in (1, 2))
    assert answer(published, "SELECT mean FROM trend", "--version", "first")["mean"].equals(old)
    assert answer(published, "since_release")["difference"].to_list() == (new - old).to_list()


def linking(study):
    return view(study, "item_parameters").filter("in_link")


# For each example: a column of its answer, and the same from the views by other means.
EXPECTED = {
    "significant_changes": ("change", lambda study: view(study, "trend")["mean"].diff()[1:]),
    "error_sources": (
        "linking_share",
        lambda study: (
            view(study, "linking_errors")
            .filter(statistic="mean")
            .select(1 / (1 + (pl.col("standard_error") / pl.col("corrected")) ** 2))
            .to_series()
        ),
    ),
    "gaps": (
        "gap",
        lambda study: view(study, "estimates").filter(statistic="mean").drop_nulls("versus")["estimate"],
    ),
    "group_changes": (
        "change",
        lambda study: view(study, "changes").filter(
            pl.col("versus").is_null(),
            pl.col("grouping") != "all",
            from_cycle="2017",
            to_cycle="2023",
            statistic="mean",
        )["estimate"],
    ),
    "low_performers": (
        "percent",
        lambda study: (
            100
            - 100
            * view(study, "estimates").filter(grouping="all", statistic="share_at_or_above_400")["estimate"]
        ),
    ),
    "percentile_changes": (
        "change",
        lambda study: view(study, "changes").filter(
            pl.col("statistic").str.starts_with("p"), grouping="all", from_cycle="2017"
        )["estimate"],
    ),
    "items_left_out": ("n_items", lambda study: [1, 8, 8]),  # R23 is set aside
    "drifting_items": (
        "dif_effect",
        lambda study: sorted(linking(study)["dif_effect"].drop_nulls(), key=abs)[-10:],
    ),
    "influential_units": (
        "mean_shift",
        lambda study: [
            max(view(study, "unit_influence").filter(cycle=cycle)["mean_shift"], key=abs)
            for cycle in ("2020", "2023")
        ],
    ),
    "method_spread": (
        "highest",
        lambda study: [
            view(study, "sensitivity").filter(cycle=cycle)["change"].max() for cycle in ("2020", "2023")
        ],
    ),
}


@pytest.mark.parametrize(
    "name", sorted(example_queries().keys() - {"since_release", "ranks", "regressions", "subscale_changes"})
)
def test_example_query_answers_its_question(example, name):
    column, expected = EXPECTED[name]
    assert sorted(answer(example, name)[column]) == pytest.approx(sorted(expected(example)))
    assert name in trendlink("sql", "--examples").out


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP"])
def test_an_infinite_date_is_a_message(example, kind):
    assert "Cast it to VARCHAR" in trendlink("sql", f"SELECT 'infinity'::{kind}", example, status=1).err
