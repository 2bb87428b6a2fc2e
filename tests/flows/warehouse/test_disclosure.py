"""What a reader of the publications can work out about one person."""

import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from support.warehouse import add_lines, edit, exported, rewrite, update, view
from trendlink.flows.warehouse.publication import figure_step
from trendlink.schemas.results import TABLES
from trendlink.schemas.results.rounding import Rounding

SD = 100
STUDENT = "S2023-0701"


def test_no_count_of_persons_is_published_exactly():
    columns = [(name, column) for table in TABLES.values() for name, column in table.columns.items()]
    kinds = {column.rounded for name, column in columns if name.endswith("n_persons")}
    assert kinds - {Rounding.WITHHELD} == {Rounding.PERSONS}


@pytest.mark.parametrize("sd", [1, 15, 50, 100])
def test_a_step_hides_a_person_and_is_small_beside_the_sampling_error(sd):
    n = np.arange(30, 40_000, 10.0)
    step = figure_step(n, np.full(len(n), sd))
    assert (n * step >= 4 * sd - 1e-9).all()
    # The SD of the rounding error, against the smallest standard error that a sample of this size has.
    assert (step / np.sqrt(12) < np.maximum(0.5 * sd / np.sqrt(n), 0.01 * sd)).all()


def test_figures_are_rounded_and_not_altered(example, tmp_path):
    public = exported(example, tmp_path)
    for name in ("estimates", "changes"):
        exact, shown = view(example, name), public[name]
        points = pl.when(pl.col("statistic").str.starts_with("share")).then(SD).otherwise(1)
        off = shown.select((pl.col("estimate") - exact["estimate"]).abs() * points).to_series()
        assert off.filter(exact["grouping"] == "all").max() <= 0.5
        assert off.max() <= 1
        assert ((shown["p_value"] < 0.05) == (exact["p_value"] < 0.05)).all()
        assert (shown["n_persons"] % 10 == 0).all()
    # These held the link's results, and the length of a withdrawn row, with every digit.
    assert public["lineage"]["settings"].is_null().all()
    assert public["inputs"]["n_bytes"].is_null().all()
    assert (tmp_path / "trend.parquet").stat().st_mode & 0o004


@pytest.mark.slow
def test_two_publications_do_not_give_a_withdrawn_student_away(published, tmp_path):
    before = exported(published, tmp_path / "before")
    path = published / "incoming" / "2023.csv"
    pl.read_csv(path, infer_schema=False).filter(pl.col("student") != STUDENT).write_csv(path)
    update(published)
    after = exported(published, tmp_path / "after")
    # With every digit, the difference shows which 16 items she took, and how she did on each.
    exact = [view(published, "item_statistics", version)["mean_score"] for version in (1, 2)]
    assert ((exact[0] - exact[1]).abs() > 1e-9).sum() == 16
    for name in ("item_statistics", "item_parameters", "item_drift", "calibrations", "unit_influence"):
        assert_frame_equal(before[name].drop("version"), after[name].drop("version"))
    assert before["estimates"]["n_persons"].equals(after["estimates"]["n_persons"])
    # Her score is 1,500 times the first mean less 1,499 times the second, so a step leaves it open by 15 SD.
    assert all(mean == round(mean) for tables in (before, after) for mean in tables["trend"]["mean"])
    assert before["trend"].equals(exported(published, tmp_path / "again", "--version", 1)["trend"])


@pytest.mark.slow
def test_three_groupings_do_not_give_the_student_between_them_away(unpublished, tmp_path):
    """Each pair of groupings is harmless, and the population less three groups is one student."""
    languages, number = ("german", "french", "italian"), pl.int_range(pl.len())
    for path in (unpublished / "incoming").iterdir():
        speaks = {name: (number % 3 == k) & (number != 700) for k, name in enumerate(languages)}
        rewrite(
            path,
            *(
                pl.when(yes).then(pl.lit("yes")).otherwise(pl.lit("no")).alias(name)
                for name, yes in speaks.items()
            ),
        )
        rewrite(path, pl.lit("1").alias("weight"))
    edit(
        unpublished / "study.toml", 'region = "region"', ", ".join(f'{name} = "{name}"' for name in languages)
    )
    update(unpublished)
    exact, public = view(unpublished, "estimates"), exported(unpublished, tmp_path / "out")["estimates"]

    def left_over(estimates):
        """By a reader who knows the exact counts from elsewhere."""
        rows = estimates.with_columns(exact["n_persons"]).filter(
            pl.col("versus").is_null(), pl.col("group_value").is_in(["all", "yes"]), statistic="mean"
        )
        sign = pl.when(pl.col("grouping") == "all").then(1).otherwise(-1)
        total = sign * pl.col("n_persons") * pl.col("estimate")
        return rows.group_by("cycle", maintain_order=True).agg(score=total.sum())["score"].to_numpy()

    values = exported(unpublished, tmp_path / "own", "--plausible-values")["plausible_values"]
    student = values.filter(pl.col("person").str.ends_with("-0701")).select(pl.col(r"^pv\d+$"))
    scores = student.mean_horizontal().to_numpy()
    assert left_over(exact) == pytest.approx(scores)
    assert np.sqrt(np.mean((left_over(public) - scores) ** 2)) > SD / 2


@pytest.mark.slow
def test_an_item_of_one_student_shows_nothing(published):
    only_first = pl.when(pl.int_range(pl.len()) == 0).then(pl.lit("1"))
    rewrite(published / "incoming" / "2023.csv", only_first.alias("BRAILLE"))
    add_lines(published / "items.csv", "BRAILLE,2023,,1,,9,8")
    update(published)
    for name in ("item_statistics", "item_parameters"):
        row = view(published, name).filter(item="BRAILLE")
        assert len(row) == 1
        assert figures_in(name, row) == set()
    assert "score" not in view(published, "item_parameters").filter(item="BRAILLE")["excluded_because"][0]


@pytest.mark.slow
def test_a_cycle_of_four_schools_shows_nothing_in_any_view(published):
    path = published / "incoming" / "2023.csv"
    students = pl.read_csv(path, infer_schema=False)
    shutil.rmtree(published / "warehouse")
    students.filter(pl.col("school").is_in(students["school"].unique().sort()[:4].to_list())).write_csv(path)
    update(published)
    assert view(published, "trend")["reason_code"].to_list() == [None, None, "too_few_schools"]
    for name, table in TABLES.items():
        for column in {"cycle", "to_cycle"} & set(table.columns):
            assert figures_in(name, view(published, name).filter(pl.col(column) == "2023")) <= {
                "from_n_persons"
            }
    assert figures_in("calibrations", view(published, "calibrations").filter(cycle="2020"))


def figures_in(name, rows):
    """The numeric columns with a value that rests on persons."""
    return {
        key
        for key, column in TABLES[name].columns.items()
        if column.dtype != pl.String and column.rounded is not Rounding.EXACT and column.nullable
        if rows[key].is_not_null().any()
    }
