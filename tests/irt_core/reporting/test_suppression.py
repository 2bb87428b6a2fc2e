from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irt_core import sampling
from irt_core.reporting.estimates import to_reporting_scale
from support.population import estimated, figure, made_up_values, table_of


def sample(cells, groupings):
    """`cells` maps each combination of groups to its number of persons."""
    rows = [labels for labels, size in cells.items() for _ in range(size)]
    groups = pl.DataFrame(rows, dict.fromkeys(groupings, pl.String), orient="row")
    rng = np.random.default_rng(1)
    return made_up_values(rng.normal(size=len(rows)), rng, 2), groups


def published(cells, groupings=("region",), design=None, schools=None, **options):
    values, groups = sample(cells, groupings)
    design = design or sampling.independent(np.ones(len(values)))
    return table_of(estimated(values, design, groups, schools, **options))


def hidden(table):
    return set(table.filter(pl.col("estimate").is_null(), pl.col("versus").is_null())["group_value"])


def test_a_small_group_takes_the_next_smallest_with_it_and_leaves_no_count_or_gap():
    table = published({("a",): 29, ("b",): 200, ("c",): 30, ("d",): 100})
    assert hidden(table) == {"a", "c"}
    assert "fewer than 30 persons" in figure(table, group="a")["reason"]
    assert [figure(table, group=group)["reason_code"] for group in "ac"] == [
        "too_few_persons",
        "complementary",
    ]
    touched = pl.col("group_value").is_in(["a", "c"]) | pl.col("versus").is_in(["a", "c"]).fill_null(False)
    numbers = ["n_persons", "estimate", "standard_error"]
    assert table.filter(touched).select(pl.col(numbers).is_null().all()).row(0) == (True, True, True)
    assert table.filter(touched)["reason"].null_count() == 0
    assert table.filter(~touched)[numbers].null_count().row(0) == (0, 0, 0)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"a": 30, "b": 30}, set()),
        ({"a": 20, "b": 20, "c": 50, "d": 90}, {"a", "b"}),
        ({"a": 5, "b": 5, "c": 50, "d": 90}, {"a", "b", "c"}),
        ({"a": 5, None: 60, "c": 50, "d": 90}, {"a"}),
        ({None: 20, "c": 50, "d": 90}, set()),
        ({"a": 5, None: 3, "c": 50, "d": 90}, {"a", "c"}),
        ({None: 200}, set()),
        ({"a": 10, "b": 10}, {"all", "a", "b"}),
    ],
)
def test_what_is_hidden_together_is_large_enough(sizes, expected):
    assert hidden(published({(label,): size for label, size in sizes.items()})) == expected


def test_the_study_sets_the_thresholds():
    cells = {("a",): 50, ("b",): 200, ("c",): 70, ("d",): 3}
    assert hidden(published(cells, min_persons=62)) == {"a", "c", "d"}
    assert hidden(published(cells, min_persons=0)) == set()


@pytest.mark.parametrize("source", ["ids", "clusters", "replicates"])
def test_a_group_in_four_schools_is_suppressed(source):
    cells, schools, ones = {("a",): 80, ("b",): 100, ("c",): 220}, np.arange(400) // 20, np.ones(400)
    design = {
        "ids": sampling.independent(ones),
        "clusters": sampling.clustered(ones, schools),
        "replicates": sampling.jackknife(ones, schools // 2, schools % 2, full=True),
    }[source]
    table = published(cells, design=design, schools=schools if source == "ids" else None)
    assert hidden(table) == {"a", "b"}
    assert "fewer than 5 schools" in figure(table, group="a")["reason"]


def test_a_small_state_is_not_its_region_less_the_other_state():
    cells = {("north", "n1"): 10, ("north", "n2"): 300, ("south", "s1"): 25, ("south", "s2"): 200}
    cells |= {("west", "w1"): 40, ("west", "w2"): 45}
    assert hidden(published(cells, ("region", "state"))) == {"n1", "n2", "s1", "s2"}


def test_two_groupings_that_differ_by_a_few_persons_do_not_give_them_away():
    cells = {("city", "urban"): 200, ("town", "urban"): 4, ("town", "rural"): 300}
    assert len(hidden(published(cells, ("place", "kind")))) == 2


def test_an_unrelated_grouping_loses_nothing():
    cells = {(region, sex): size for region, size in (("a", 4), ("b", 100), ("c", 150)) for sex in "fm"}
    assert hidden(published(cells, ("region", "sex"))) == {"a", "b"}


def test_a_blank_is_in_no_group_however_heavy_and_weak():
    values, groups = sample({("east",): 500, ("island",): 150, ("west",): 480, (None,): 1}, ["region"])
    weights = np.where(groups["region"].eq_missing("island"), 1.0, 25.0)
    values[-1] = -3
    table = table_of(estimated(values, sampling.independent(weights), groups))
    scores = to_reporting_scale(values, weights, 500, 100)
    assert figure(table)["n_persons"] == 1131
    for region in ("east", "island", "west"):
        inside, row = groups["region"].eq_missing(region).to_numpy(), figure(table, group=region)
        assert (row["n_persons"], row["estimate"]) == (inside.sum(), pytest.approx(scores[inside].mean()))


def test_blanks_inside_a_nested_grouping_hide_nothing():
    cells = {("north", "n1"): 90, ("north", "n2"): 300, ("north", None): 2, ("south", "s1"): 200}
    assert hidden(published(cells | {(None, None): 3}, ("region", "state"))) == set()


def test_a_small_group_stays_protected_when_another_grouping_is_blank_for_it():
    cells = {("a", None): 5, ("b", "f"): 60, ("b", "m"): 60, ("c", "f"): 90, ("c", "m"): 90}
    assert {"a", "b"} <= hidden(published(cells, ("region", "sex")))


@given(st.lists(st.sampled_from([0, 0, 0, 3, 12, 40, 70]), min_size=9, max_size=9).filter(any))
def test_no_small_union_of_cells_is_a_sum_of_published_groups(sizes):
    crossed = [(row, column) for row in "abc" for column in "xyz"]
    cells = {cell: size for cell, size in zip(crossed, sizes, strict=True) if size}
    shown = published(cells, ("row", "column")).drop_nulls("estimate")["group_value"].unique()
    basis = np.array([[group in (*cell, "all") for cell in cells] for group in shown]).reshape(-1, len(cells))
    for size in range(1, len(cells) + 1):
        for union in combinations(cells, size):
            if sum(cells[cell] for cell in union) < 30:
                with_union = np.vstack([basis, [cell in union for cell in cells]]).astype(float)
                assert np.linalg.matrix_rank(with_union) > (len(basis) and np.linalg.matrix_rank(basis * 1.0))
